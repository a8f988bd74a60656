// croft forget: retires a runner or a device.
#include "cli/farm_choice.h"

static Status command_forget(const Invocation *invocation, Error *error) {
    const char *name = invocation->operands.items[0];
    SCOPED(Message) reply = {0};
    Status status = farm_request(invocation, "/v1/runners/forget",
                                 json_pack("{s:o}", "runner", json_of_text(name)), &reply, error);
    if (status == STATUS_NOT_FOUND || status == STATUS_INVALID) {
        status = farm_request(invocation, "/v1/fleet/forget",
                              json_pack("{s:o}", "device", json_of_text(name)), &reply, error);
    }
    if (status == STATUS_NOT_FOUND) {
        return FAIL(error, status, "the farm has no runner or device called %s", name);
    }
    TRY(status);
    if (invocation->json) {
        return print_json(json_incref(reply.json), error);
    }
    printf("forgot %s\n", name);
    return STATUS_OK;
}

const Command COMMAND_FORGET = {
    .name = "forget",
    .operands = "RUNNER|DEVICE",
    .run = command_forget,
    .summary = "Remove a retired device or runner from the farm.",
    .details =
        "A device leaves `croft fleet`, no longer blocks tag moves, and frees its name. `croft "
        "test` no longer needs a runner's hardware. Either comes back if it connects again.",
    .examples = "croft forget kiosk-7\n"
                "croft forget lab-2/vulkan",
    .flags = FLAG_BIT(FARM),
};
