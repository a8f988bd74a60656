// croft status: what a farm says of itself.
#include "cli/farm_choice.h"

static Status command_status(const Invocation *invocation, Error *error) {
    SCOPED(Message) reply = {0};
    TRY(farm_request(invocation, "/v1/farm?teams=1", NULL, &reply, error));
    if (invocation->json) {
        return print_json(json_incref(reply.json), error);
    }
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(reply.json, key, value) {
        if (json_is_string(value)) {
            printf("%-17s %s\n", key, json_string_value(value));
        } else {
            printf("%-17s %lld\n", key, json_integer_value(value));
        }
    }
    return STATUS_OK;
}

const Command COMMAND_STATUS = {
    .name = "status",
    .operands = "",
    .run = command_status,
    .summary = "Show the farm's version, queued jobs and idle workers.",
    .examples = "croft status",
    .flags = FLAG_BIT(FARM),
};
