#include "cli/device_choice.h"

#include <string.h>

#include "submit/model_file.h"

static Status force_target(DeviceChoice *choice, const Invocation *invocation, bool runs_file,
                           Error *error) {
    const char *text = flag_text(invocation, FLAG_TARGET, NULL);
    if (!text) {
        return STATUS_OK;
    }
    const Device *device = choice->request.device;
    // The model's own target takes the place of this one once its file is open.
    bool from_file = strcmp(text, TARGET_FROM_SOURCE) == 0 && runs_file;
    TRY(as_usage(target_parse(from_file ? "vulkan" : text, &choice->forced, error), error));
    if (!device || !target_same_family(&device->target, &choice->forced)) {
        return FAIL(error, STATUS_USAGE, "--device=%s does not run --target=%s", choice->name,
                    text);
    }
    choice->request.forced = &choice->forced;
    return STATUS_OK;
}

static Status read_flags(DeviceChoice *choice, const Invocation *invocation, Error *error) {
    Cache *cache = &choice->request.cache;
    TRY(cache_open_at_home(cache, error));
    int64_t threads = 0;
    TRY(flag_integer(invocation, FLAG_THREADS, 1, DEVICE_MAX_THREADS, &threads, error));
    choice->name = flag_text(invocation, FLAG_DEVICE, "cpu");
    choice->options = (DeviceOptions){
        .threads = (int)threads,
        .guard_pages = flag_given(invocation, FLAG_GUARD_PAGES),
        .cache_folder = arena_format(invocation->arena, "%s/pipelines", cache->folder),
    };
    return STATUS_OK;
}

static bool is_reference(const DeviceChoice *choice) {
    return strcmp(choice->name, "reference") == 0;
}

Status device_choice_open(DeviceChoice *choice, const Invocation *invocation, Error *error) {
    TRY(read_flags(choice, invocation, error));
    if (!is_reference(choice)) {
        TRY(device_open(choice->name, &choice->options, &choice->request.device, error));
    }
    return force_target(choice, invocation, false, error);
}

Status device_choice_open_in_library(DeviceChoice *choice, const Invocation *invocation,
                                     bool runs_file, bool copies_weights, Error *error) {
    TRY(read_flags(choice, invocation, error));
    if (!is_reference(choice)) {
        CroftOptions options = {choice->name, choice->options.threads, copies_weights};
        TRY(library_open_device(&options, choice->options.guard_pages, &choice->library, error));
        choice->request.device = device_share(library_device(choice->library));
    }
    return force_target(choice, invocation, runs_file, error);
}

TextList device_choice_flags(const Invocation *invocation) {
    static const Flag PASSED_ON[] = {FLAG_DEVICE, FLAG_TARGET, FLAG_THREADS};
    TextList words = {0};
    for (size_t i = 0; i < COUNT_OF(PASSED_ON); i++) {
        FOR_EACH (value, invocation->flags[PASSED_ON[i]]) {
            PUSH(invocation->arena, &words,
                 arena_format(invocation->arena, "--%s=%s", flag_info(PASSED_ON[i])->name, *value));
        }
    }
    return words;
}

void DeviceChoice_release(DeviceChoice *choice) {
    OpenDevice_release(&choice->request.device);
    croft_device_close(choice->library);
}
