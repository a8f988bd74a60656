// croft winners: what tuning has found on a farm, and how that moves to another.
#include "base/file.h"
#include "cli/farm_choice.h"

static Status import(const Invocation *invocation, const char *path, Error *error) {
    SCOPED(Buffer) text = {0};
    SCOPED(Json) winners = NULL;
    TRY(file_read(path, &text, error));
    TRY(json_parse(bytes_without_mark(buffer_bytes(&text)), path, &winners, error));
    if (!json_is_array(winners)) {
        return FAIL(error, STATUS_INVALID, "%s is not the list that `croft winners --json` prints",
                    path);
    }
    SCOPED(Message) reply = {0};
    if (farm_request(invocation, "/v1/winners", json_pack("{s:O}", "winners", winners), &reply,
                     error) != STATUS_OK) {
        return error_prefix(error, "%s", path);
    }
    if (invocation->json) {
        return print_json(json_incref(reply.json), error);
    }
    printf(
        "imported tuning results for %zu kernels; `croft winners` lists those that became faster\n",
        json_array_size(winners));
    return STATUS_OK;
}

static Status command_winners(const Invocation *invocation, Error *error) {
    if (flag_given(invocation, FLAG_IMPORT)) {
        return import(invocation, flag_text(invocation, FLAG_IMPORT, ""), error);
    }
    SCOPED(Message) reply = {0};
    TRY(farm_request(invocation, "/v1/winners", NULL, &reply, error));
    // Where the cost model's schedule won, there is nothing to show, but that is worth exporting.
    SCOPED(Json) shown = json_array();
    for (size_t i = 0; i < json_array_size(reply.json); i++) {
        json_t *winner = json_array_get(reply.json, i);
        if (invocation->json || text_at(winner, "schedule")[0]) {
            json_array_append(shown, winner);
        }
    }
    return print_rows(
        shown, (const char *[]){"hardware", "target", "name", "default_ms", "ms", "schedule", NULL},
        invocation->json, error);
}

const Command COMMAND_WINNERS = {
    .name = "winners",
    .operands = "",
    .run = command_winners,
    .summary = "List, export or import the fastest kernel schedules that tuning has found.",
    .examples = "croft winners\n"
                "croft winners --json > winners.json\n"
                "croft winners --import=winners.json",
    .flags = FLAG_BIT(IMPORT) | FLAG_BIT(FARM),
};
