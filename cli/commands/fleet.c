// croft fleet: the devices of a farm, and how each fares.
#include "artifacts/reference.h"
#include "cli/farm_choice.h"

// `from` comes in as the first device of the page, and leaves as that of the next, or as NULL.
static Status add_page(const Invocation *invocation, Client *client, const char **from,
                       json_t *rows, Error *error) {
    SCOPED(Buffer) path = {0};
    buffer_format(&path, "/v1/fleet");
    client_add_query(&path, "from", *from);
    FOR_EACH (name, invocation->operands) {
        client_add_query(&path, "name", *name);
    }
    TRY(buffer_status(&path, error));
    SCOPED(Message) reply = {0};
    TRY(client_call(client, "GET", buffer_text(&path), NULL, &reply, error));
    json_array_extend(rows, json_object_get(reply.json, "devices"));
    const char *next = json_string_value(json_object_get(reply.json, "next"));
    *from = next ? arena_format(invocation->arena, "%s", next) : NULL;
    return STATUS_OK;
}

static Status command_fleet(const Invocation *invocation, Error *error) {
    FOR_EACH (name, invocation->operands) {
        TRY(as_usage(model_name_check(*name, error), error));
    }
    SCOPED(Connection) connection = {0};
    TRY(farm_connect(&connection, invocation, error));
    SCOPED(Json) rows = json_array();
    for (const char *from = ""; from;) {
        TRY(add_page(invocation, connection.client, &from, rows, error));
    }
    return print_rows(rows,
                      (const char *[]){"device", "name", "tag", "build", "target", "state",
                                       "last_seen", "latency_ms", "failures", "labels", "hardware",
                                       "error", NULL},
                      invocation->json, error);
}

const Command COMMAND_FLEET = {
    .name = "fleet",
    .operands = "[NAME]",
    .run = command_fleet,
    .summary = "List devices, with the build that each runs and any error.",
    .details = "Given a model's NAME, it lists only the devices that use that model.",
    .examples = "croft fleet resnet",
    .flags = FLAG_BIT(FARM),
};
