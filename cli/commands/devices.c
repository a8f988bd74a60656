// croft devices: the hardware, and what it can run of any build or of one.
#include "cli/farm_choice.h"
#include "runner/cache/pull.h"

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

// Adds the variant that the device gets, and what it lacks for each one that it cannot run.
static void describe_fit(Device *device, PulledBuild *build, json_t *described) {
    json_t *lacks = json_object();
    FOR_EACH (built, build->manifest.targets) {
        TargetText missing;
        if (target_same_family(&built->target, &device->target) &&
            !target_fits(&built->demands, &device->target, &missing)) {
            json_object_set_new(lacks, target_text(&built->target).text, json_string(missing.text));
        }
    }
    Error none;
    bool fits =
        pulled_choose_target(&(BuildRequest){.device = device}, false, build, &none) == STATUS_OK;
    json_object_set_new(described, "target",
                        fits ? json_string(target_text(&build->target->target).text) : json_null());
    json_object_set_new(described, "lacks", lacks);
    json_object_set_new(described, "reason", fits ? json_null() : json_of_text(none.message));
}

// `build` may be NULL.
static Status describe(const char *name, PulledBuild *build, json_t *devices, Error *error) {
    SCOPED(OpenDevice) device = NULL;
    TRY(device_open(name, &(DeviceOptions){0}, &device, error));
    json_t *described =
        json_pack("{s:s, s:s, s:i, s:o}", "device", name, "hardware", device->hardware, "threads",
                  device->threads, "targets", list_targets(&device->target));
    if (build) {
        describe_fit(device, build, described);
    }
    json_array_append_new(devices, described);
    return STATUS_OK;
}

static void print_fit(const json_t *device) {
    const char *target = json_string_value(json_object_get(device, "target"));
    if (!target) {
        printf("%-12s gets nothing: %s\n", "",
               json_string_value(json_object_get(device, "reason")));
        return;
    }
    printf("%-12s gets %s\n", "", target);
    json_t *missing = NULL;
    json_object_foreach(json_object_get(device, "lacks"), target, missing) {
        printf("%-12s not %s: it lacks %s\n", "", target, json_string_value(missing));
    }
}

static void print_device(const json_t *device) {
    printf("%-10s %s", json_string_value(json_object_get(device, "device")),
           json_string_value(json_object_get(device, "hardware")));
    json_int_t threads = json_integer_value(json_object_get(device, "threads"));
    if (threads) {
        printf(", %lld thread%s", threads, threads == 1 ? "" : "s");
    }
    putchar('\n');
    if (json_object_get(device, "target")) {
        print_fit(device);
        return;
    }
    const json_t *targets = json_object_get(device, "targets");
    for (size_t i = 0; i < json_array_size(targets); i++) {
        printf("%-12s %s\n", "", json_string_value(json_array_get(targets, i)));
    }
}

// Nothing of the build runs, so its signature is not checked.
static Status read_build(const Invocation *invocation, PulledBuild *build, Error *error) {
    const char *operand = invocation->operands.items[0];
    SCOPED(Buffer) manifest = {0};
    if (bundle_is_path(operand)) {
        TRY(bundle_open(operand, &build->bundle, error));
        TRY(bundle_read_manifest(build->bundle, &manifest, error));
    } else {
        Reference reference;
        SCOPED(Connection) connection = {0};
        TRY(as_usage(reference_parse(operand, &reference, error), error));
        TRY(farm_connect(&connection, invocation, error));
        TRY(connection_explain(
            &connection,
            client_get_manifest(connection.client, operand, NULL, NULL, &manifest, error), error));
    }
    TRY(pulled_decode(buffer_bytes(&manifest), build, error));
    return model_name_check(build->manifest.name, error);
}

static Status command_devices(const Invocation *invocation, Error *error) {
    SCOPED(PulledBuild) read = {0};
    PulledBuild *build = invocation->operands.count ? &read : NULL;
    TRY(build ? read_build(invocation, build, error) : STATUS_OK);
    SCOPED(Json) devices = json_array();
    TRY(describe("cpu", build, devices, error));
    int number = 0;
    Error absence;
    while (describe(arena_format(invocation->arena, "vulkan:%d", number), build, devices,
                    &absence) == STATUS_OK) {
        number++;
    }
    if (number == 0 || absence.status != STATUS_NOT_FOUND) {
        fprintf(stderr, "croft: vulkan:%d is not available: %s\n", number, absence.message);
    }
    if (!build) {
        json_array_append_new(devices,
                              json_pack("{s:s, s:s, s:i, s:[]}", "device", "reference", "hardware",
                                        "an interpreter in plain C", "threads", 1, "targets"));
    }
    if (invocation->json) {
        return print_json(json_incref(devices), error);
    }
    for (size_t i = 0; i < json_array_size(devices); i++) {
        print_device(json_array_get(devices, i));
    }
    return STATUS_OK;
}

const Command COMMAND_DEVICES = {
    .name = "devices",
    .operands = "[REF|BUNDLE]",
    .run = command_devices,
    .summary = "List this machine's CPU and GPUs, and the targets that they support.",
    .details = "Given a build or a bundle, it shows which target each device would use, and which "
               "features it lacks for the others.",
    .examples = "croft devices\n"
                "croft devices resnet:prod",
    .flags = FLAG_BIT(FARM),
};
