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
        return FAIL(error, status, "the farm knows no runner called %s, and no such device", name);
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
    .summary = "Retire a runner or a device.\n"
               "Tests no longer need an offline runner's kind. A device leaves `croft fleet`, no\n"
               "longer holds back a tag, and frees its name, until it is heard again.",
    .example = "croft forget kiosk-7/vulkan",
    .flags = FLAG_BIT(FARM),
};
