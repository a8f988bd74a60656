// What changed from one build to another.
#include "coordinator/names.h"
#include "coordinator/request.h"

// The farm's lines are those of the canonical source, and users know those of their file.
static Status map_lines(Request *request, int64_t build, json_t *list, Error *error) {
    SCOPED(Rows) rows = SELECT(request->index, QUERY_BUILD_LINES, build);
    SCOPED(Json) runs = rows_next_json(&rows);
    LineRuns lines;
    TRY(json_read_lines(&request->arena, runs, &lines, error));
    lines_map_json(lines, list);
    return STATUS_OK;
}

static json_t *add_list(Request *request, const char *key, Query query, int64_t first,
                        int64_t second) {
    json_t *list = rows_json_list(SELECT(request->index, query, first, second));
    json_object_set_new(request->reply.json, key, list);
    return list;
}

static Status handle_diff(Request *request, Error *error) {
    const char *other = request_query(request, "to");
    if (!other) {
        return FAIL(error, STATUS_INVALID, "a diff needs ?to=REF");
    }
    TRY(access_check_reference(&request->identity, other, error));
    SCOPED(Transaction) transaction = transaction_begin(request->index, TRANSACTION_READ);
    FoundBuild first;
    FoundBuild second;
    TRY(build_resolve(request->index, request->operand, &first, error));
    TRY(build_resolve(request->index, other, &second, error));
    int64_t from = first.id;
    int64_t to = second.id;
    SCOPED(Rows) builds = SELECT(request->index, QUERY_DIFF_BUILDS, from, to);
    request->reply.json = rows_next_json(&builds);
    json_t *added = add_list(request, "executables_added", QUERY_DIFF_EXECUTABLES, from, to);
    json_t *removed = add_list(request, "executables_removed", QUERY_DIFF_EXECUTABLES, to, from);
    json_t *misses = add_list(request, "misses", QUERY_DIFF_MISSES, from, to);
    json_t *tensors = add_list(request, "tensors", QUERY_DIFF_TENSORS, from, to);
    json_object_set_new(request->reply.json, "files", json_take_files(tensors));
    json_t *names = json_array();
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        json_array_append(names, json_object_get(json_array_get(tensors, i), "name"));
    }
    json_object_set_new(request->reply.json, "tensors_changed", names);
    json_t *winners = add_list(request, "winners", QUERY_DIFF_WINNERS, from, to);
    json_object_set_new(request->reply.json, "tuning_changed",
                        json_boolean(json_array_size(winners) > 0));
    add_list(request, "labels", QUERY_DIFF_LABELS, from, to);
    add_list(request, "latency", QUERY_DIFF_LATENCY, from, to);
    TRY(map_lines(request, to, added, error));
    TRY(map_lines(request, from, removed, error));
    return map_lines(request, to, misses, error);
}

const Route DIFF_ROUTES[] = {
    {"GET", "/v1/models/{reference}/diff", handle_diff, SCOPE_READ},
    {0},
};
