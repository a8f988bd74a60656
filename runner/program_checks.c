#include "runner/program_checks.h"

#include "base/placeholders.h"

static Status judge(const Check *check, int64_t number, Error *error) {
    if (number >= check->low && number < check->high) {
        return STATUS_OK;
    }
    SCOPED(Buffer) text = {0};
    placeholders_fill(&text, check->message, (int64_t[]){number, check->shown}, 2);
    return FAIL(error, STATUS_INVALID, "%s", buffer_text(&text));
}

Status checks_add(Checks *checks, Device *device, const DeviceView *view, Check check,
                  Error *error) {
    enum { BYTES = sizeof *checks->numbers };
    if (view->length != BYTES) {
        return FAIL(error, STATUS_INVALID, "the plan checks a view that is not one i64");
    }
    if (device->binds_host_memory) {
        int64_t number = 0;
        TRY(device->methods->read(device, view, &number, error));
        TRY(device->methods->finish(device, error));
        return judge(&check, number, error);
    }
    if (checks->count == MAX_WAITING_CHECKS) {
        TRY(checks_finish(checks, device, error));
    }
    if (!checks->aside) {
        TRY(device->methods->allocate(device, sizeof checks->numbers, &checks->aside, error));
    }
    DeviceView place = {checks->aside, (int64_t)checks->count * BYTES, BYTES, true};
    TRY(device->methods->copy(device, view, &place, error));
    checks->waiting[checks->count++] = check;
    return STATUS_OK;
}

Status checks_finish(Checks *checks, Device *device, Error *error) {
    int count = checks->count;
    checks->count = 0;
    DeviceView all = {checks->aside, 0, count * (int64_t)sizeof *checks->numbers};
    Error later;
    Status status = count ? device->methods->read(device, &all, checks->numbers, error) : STATUS_OK;
    Status finished = device->methods->finish(device, status == STATUS_OK ? error : &later);
    TRY(status);
    TRY(finished);
    for (int i = 0; i < count; i++) {
        TRY(judge(&checks->waiting[i], checks->numbers[i], error));
    }
    return STATUS_OK;
}

void checks_release(Checks *checks, Device *device) {
    if (checks->aside) {
        device->methods->release(device, checks->aside);
    }
    checks->aside = NULL;
    checks->count = 0;
}
