#include "cli/device_choice.h"

#include <string.h>

#include "submit/model_file.h"

static Status force_target(DeviceChoice *choice, const char *name, const char *text, Error *error) {
    const Device *device = choice->request.device;
    // The model's own target takes the place of this one once its file is open.
    bool from_file = strcmp(text, TARGET_FROM_SOURCE) == 0 && choice->runs_file;
    if (target_parse(from_file ? "vulkan" : text, &choice->forced, error) != STATUS_OK) {
        return error->status = STATUS_USAGE;
    }
    if (!device || !target_same_family(&device->target, &choice->forced)) {
        return FAIL(error, STATUS_USAGE, "--device=%s does not run --target=%s", name, text);
    }
    choice->request.forced = &choice->forced;
    return STATUS_OK;
}

Status device_choice_open(DeviceChoice *choice, const Invocation *invocation, Error *error) {
    BuildRequest *request = &choice->request;
    TRY(cache_open_at_home(&request->cache, error));
    int64_t threads = 0;
    TRY(flag_integer(invocation, FLAG_THREADS, 1, DEVICE_MAX_THREADS, &threads, error));
    choice->options = (DeviceOptions){
        .threads = (int)threads,
        .guard_pages = flag_given(invocation, FLAG_GUARD_PAGES),
        .cache_folder = arena_format(invocation->arena, "%s/pipelines", request->cache.folder),
    };
    const char *name = choice->name = flag_text(invocation, FLAG_DEVICE, "cpu");
    if (strcmp(name, "reference") != 0) {
        TRY(device_open(name, &choice->options, &request->device, error));
    }
    const char *target = flag_text(invocation, FLAG_TARGET, NULL);
    return target ? force_target(choice, name, target, error) : STATUS_OK;
}

Status device_choice_renew(DeviceChoice *choice, Error *error) {
    Device **device = &choice->request.device;
    return *device ? device_renew(choice->name, &choice->options, device, error) : STATUS_OK;
}

void DeviceChoice_release(DeviceChoice *choice) {
    OpenDevice_release(&choice->request.device);
}
