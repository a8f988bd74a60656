// croft fleet: the devices of a farm, and how each fares.
#include <string.h>

#include "artifacts/reference.h"
#include "cli/farm_choice.h"

static bool is_wanted(const json_t *row, const Reference *wanted) {
    return (!wanted->tag[0] || strcmp(text_at(row, "tag"), wanted->tag) == 0) &&
           (!wanted->build || json_integer_value(json_object_get(row, "build")) == wanted->build);
}

// `from` comes in as the first device of the page, and leaves as that of the next, or as NULL.
static Status add_page(const Invocation *invocation, Client *client, const Reference *wanted,
                       const char **from, json_t *rows, Error *error) {
    SCOPED(Buffer) path = {0};
    buffer_format(&path, "/v1/fleet");
    client_add_query(&path, "from", *from);
    if (wanted->name[0]) {
        client_add_query(&path, "name", wanted->name);
    }
    TRY(buffer_status(&path, error));
    SCOPED(Message) reply = {0};
    TRY(client_call(client, "GET", buffer_text(&path), NULL, &reply, error));
    const json_t *devices = json_object_get(reply.json, "devices");
    for (size_t i = 0; i < json_array_size(devices); i++) {
        if (is_wanted(json_array_get(devices, i), wanted)) {
            json_array_append(rows, json_array_get(devices, i));
        }
    }
    const char *next = json_string_value(json_object_get(reply.json, "next"));
    *from = next ? arena_format(invocation->arena, "%s", next) : NULL;
    return STATUS_OK;
}

static Status command_fleet(const Invocation *invocation, Error *error) {
    Reference wanted = {0};
    FOR_EACH (operand, invocation->operands) {
        TRY(as_usage(reference_parse(*operand, &wanted, error), error));
    }
    SCOPED(Connection) connection = {0};
    TRY(farm_connect(&connection, invocation, error));
    SCOPED(Json) rows = json_array();
    for (const char *from = ""; from;) {
        TRY(add_page(invocation, connection.client, &wanted, &from, rows, error));
    }
    return print_rows(rows,
                      (const char *[]){"device", "name", "tag", "build", "target", "state",
                                       "last_seen", "latency_ms", "failures", "labels", "hardware",
                                       "error", NULL},
                      invocation->json, error);
}

const Command COMMAND_FLEET = {
    .name = "fleet",
    .operands = "[REF]",
    .run = command_fleet,
    .summary = "List devices, with the build that each runs and any error.",
    .details = "REF narrows the list to a model (NAME), a tag (NAME:TAG) or a build (NAME@BUILD).",
    .examples = "croft fleet resnet:prod",
    .flags = FLAG_BIT(FARM),
};
