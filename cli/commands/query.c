// croft query: read-only SQL over the farm's history.
#include "cli/farm_choice.h"

static Status command_query(const Invocation *invocation, Error *error) {
    json_t *request = json_pack("{s:s}", "sql", invocation->operands.items[0]);
    if (!request) {
        return FAIL(error, STATUS_USAGE, "the query is not UTF-8");
    }
    SCOPED(Message) reply = {0};
    TRY(farm_request(invocation, "/v1/query", request, &reply, error));
    json_t *columns = NULL;
    json_t *rows = NULL;
    TRY(json_read(reply.json, "the farm's reply", error, "{s:o, s:o}", "columns", &columns, "rows",
                  &rows));
    const char **keys = NEW_ARRAY(invocation->arena, const char *, json_array_size(columns) + 1);
    for (size_t i = 0; i < json_array_size(columns); i++) {
        keys[i] = text_of(json_array_get(columns, i));
    }
    return print_rows(rows, keys, invocation->json, error);
}

const Command COMMAND_QUERY = {
    .name = "query",
    .operands = "SQL",
    .run = command_query,
    .summary = "Run a read-only SQL query over the farm's history.",
    .details = "It takes one SELECT, in SQLite's dialect. The views are builds, labels, tags, "
               "tag_moves, stages, rollouts, executables, weights, files, pulls, devices, fleet, "
               "runners, runs, kernel_times, latency, tuned_kernels and timings.",
    .examples = "croft query \"SELECT name, build, who, time FROM tags WHERE tag = 'prod'\"",
    .flags = FLAG_BIT(FARM),
};
