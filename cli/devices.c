#include "cli/command.h"
#include "runner/device.h"

// The targets that `submit` builds by default, and then all that the device offers.
static json_t *list_targets(const Target *offered) {
    json_t *targets = json_array();
    bool listed = false;
    for (int i = 0; target_base(i); i++) {
        if (target_fits(target_base(i), offered, NULL)) {
            json_array_append_new(targets, json_string(target_text(target_base(i)).text));
            listed = target_fits(offered, target_base(i), NULL);
        }
    }
    if (!listed && json_array_size(targets)) {
        json_array_append_new(targets, json_string(target_text(offered).text));
    }
    return targets;
}

static Status describe(const char *name, json_t *devices, Error *error) {
    SCOPED(OpenDevice) device = NULL;
    TRY(device_open(name, &(DeviceOptions){0}, &device, error));
    json_array_append_new(devices, json_pack("{s:s, s:s, s:i, s:o}", "device", name, "hardware",
                                             device->hardware, "threads", device->threads,
                                             "targets", list_targets(&device->target)));
    return STATUS_OK;
}

static void print_device(const json_t *device) {
    printf("%-10s %s", json_string_value(json_object_get(device, "device")),
           json_string_value(json_object_get(device, "hardware")));
    json_int_t threads = json_integer_value(json_object_get(device, "threads"));
    if (threads) {
        printf(", %lld thread%s", threads, threads == 1 ? "" : "s");
    }
    putchar('\n');
    const json_t *targets = json_object_get(device, "targets");
    for (size_t i = 0; i < json_array_size(targets); i++) {
        printf("%-12s %s\n", "", json_string_value(json_array_get(targets, i)));
    }
}

Status command_devices(const Invocation *invocation, Error *error) {
    json_auto_t *devices = json_array();
    TRY(describe("cpu", devices, error));
    int number = 0;
    Error absence;
    while (describe(arena_format(invocation->arena, "vulkan:%d", number), devices, &absence) ==
           STATUS_OK) {
        number++;
    }
    if (number == 0 || absence.status != STATUS_NOT_FOUND) {
        fprintf(stderr, "croft: no vulkan:%d: %s\n", number, absence.message);
    }
    json_array_append_new(devices,
                          json_pack("{s:s, s:s, s:i, s:[]}", "device", "reference", "hardware",
                                    "an interpreter in plain C", "threads", 1, "targets"));
    if (invocation->json) {
        return print_json(json_incref(devices), error);
    }
    for (size_t i = 0; i < json_array_size(devices); i++) {
        print_device(json_array_get(devices, i));
    }
    return STATUS_OK;
}
