// croft forget: retires a runner.
#include "cli/farm_choice.h"

static Status command_forget(const Invocation *invocation, Error *error) {
    const char *name = invocation->operands.items[0];
    SCOPED(Message) reply = {0};
    TRY(farm_request(invocation, "/v1/runners/forget",
                     json_pack("{s:o}", "runner", json_of_text(name)), &reply, error));
    if (invocation->json) {
        return print_json(json_incref(reply.json), error);
    }
    printf("forgot %s\n", name);
    return STATUS_OK;
}

const Command COMMAND_FORGET = {
    .name = "forget",
    .operands = "RUNNER",
    .run = command_forget,
    .summary = "Retire a runner that is offline, so that tests no longer need its kind.",
    .example = "croft forget kiosk-7/vulkan",
    .flags = FLAG_BIT(FARM),
};
