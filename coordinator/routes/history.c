// The routes that read history.
#include <inttypes.h>

#include "coordinator/names.h"
#include "coordinator/query.h"
#include "coordinator/request.h"

enum { DEFAULT_ROWS = 100, MOST_ROWS = 100000, MOST_QUERIES = 4 };

static Status read_range(const Request *request, double *since, int64_t *limit, Error *error) {
    double rows_wanted = DEFAULT_ROWS;
    TRY(request_query_number(request, "limit", 1, MOST_ROWS, &rows_wanted, error));
    *limit = (int64_t)rows_wanted;
    const char *date = request_query(request, "since");
    if (!date) {
        return STATUS_OK;
    }
    SCOPED(Rows) parsed = SELECT(request->index, QUERY_PARSE_DATE, date);
    if (!rows_next(&parsed) || !rows_text(&parsed, 0)) {
        return FAIL(error, STATUS_INVALID,
                    "\"%.100s\" is not a date, such as 2030-01-31 or 2030-01-31T12:00:00", date);
    }
    *since = rows_real(&parsed, 0);
    return STATUS_OK;
}

// The builds that may pass the filters, through the narrowest index. `digest` may be NULL.
static Rows select_candidates(const Request *request, const char *name, json_t *labels,
                              const Digest *digest) {
    Database *index = request->index;
    if (digest) {
        return SELECT(index, QUERY_HISTORY_BY_DIGEST, digest);
    }
    void *label = json_object_iter(labels);
    if (label) {
        return SELECT(index, QUERY_HISTORY_BY_LABEL, json_object_iter_key(label),
                      json_string_value(json_object_iter_value(label)));
    }
    return name ? SELECT(index, QUERY_HISTORY_BY_NAME, name)
                : SELECT(index, QUERY_HISTORY_ALL, request->identity.prefix);
}

static Status handle_history(Request *request, Error *error) {
    double since = 0;
    int64_t limit = 0;
    TRY(read_range(request, &since, &limit, error));
    const char *name = NULL;
    TRY(request_query_model(request, &name, error));
    const char *labels_text = request_query(request, "labels");
    labels_text = labels_text ? labels_text : "{}";
    SCOPED(Json) labels = NULL;
    TRY(json_parse(bytes_of_text(labels_text), "labels", &labels, error));
    const char *digest_hex = request_query(request, "digest");
    Digest digest;
    TRY(digest_hex ? digest_read(digest_hex, &digest, error) : STATUS_OK);

    Database *index = request->index;
    json_t *list = request->reply.json = json_array();
    SCOPED(Rows) candidates = select_candidates(request, name, labels, digest_hex ? &digest : NULL);
    while ((int64_t)json_array_size(list) < limit && rows_next(&candidates)) {
        int64_t build = rows_integer(&candidates, 0);
        SCOPED(Rows)
        row = SELECT(index, QUERY_HISTORY_ROW, build, name, labels_text, since,
                     request->identity.prefix);
        json_array_append_new(list, rows_next_json(&row));
    }
    return STATUS_OK;
}

static void add_fields(json_t *object, Rows rows) {
    json_object_update_new(object, rows_next_json(&rows));
    Rows_release(&rows);
}

static Status handle_show(Request *request, Error *error) {
    Database *index = request->index;
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_READ);
    FoundBuild build;
    TRY(build_resolve(index, request->operand, &build, error));
    json_t *shown = request->reply.json = json_object();
    add_fields(shown, SELECT(index, QUERY_HISTORY_ROW, build.id, NO_TEXT, "{}", 0.0, ""));
    add_fields(shown, SELECT(index, QUERY_BUILD_STATUS, build.id));
    add_fields(shown, SELECT(index, QUERY_SHOW_BUILD, build.id));
    json_object_set_new(shown, "plans", rows_json_list(SELECT(index, QUERY_SHOW_PLANS, build.id)));
    json_object_set_new(shown, "winners",
                        rows_json_list(SELECT(index, QUERY_SHOW_WINNERS, build.id)));
    json_object_set_new(shown, "tag_moves",
                        rows_json_list(SELECT(index, QUERY_SHOW_TAG_MOVES, build.id)));
    json_object_set_new(shown, "pulls", rows_json_list(SELECT(index, QUERY_SHOW_PULLS, build.id)));
    json_t *weights = rows_json_list(SELECT(index, QUERY_SHOW_WEIGHTS, build.id));
    json_object_set_new(shown, "weights", weights);
    json_object_set_new(shown, "files", json_take_files(weights));
    json_object_set_new(shown, "runs",
                        rows_json_list(SELECT(index, QUERY_RUN_REPORTS, 0, build.id)));
    return STATUS_OK;
}

static Status handle_query(Request *request, Error *error) {
    const char *sql = NULL;
    TRY(json_read(request->body.json, "the request", error, "{s:s}", "sql", &sql));
    double seconds = QUERY_LIMIT_SECONDS;
    TRY(request_query_number(request, "seconds", 0, QUERY_LIMIT_SECONDS, &seconds, error));
    Coordinator *coordinator = request->coordinator;
    const char *path = database_pool_path(coordinator->options.store->index);
    Status status =
        ++coordinator->queries <= MOST_QUERIES
            ? query_run(path, request->identity.prefix, sql, seconds, &request->reply.json, error)
            : FAIL(error, STATUS_UNREACHABLE, "the farm is busy with other queries: try again");
    coordinator->queries--;
    return status;
}

static Status handle_audit(Request *request, Error *error) {
    double since = 0;
    int64_t limit = 0;
    TRY(read_range(request, &since, &limit, error));
    request->reply.json = rows_json_list(SELECT(request->index, QUERY_AUDIT_LIST, since, limit));
    return STATUS_OK;
}

const Route HISTORY_ROUTES[] = {
    {"GET", "/v1/builds", handle_history, SCOPE_READ, .filters = true},
    {"GET", "/v1/models/{reference}", handle_show, SCOPE_READ},
    {"POST", "/v1/query", handle_query, SCOPE_READ, SMALL_BODY, ROUTE_BORROWS_ITSELF,
     .filters = true},
    {"GET", "/v1/audit", handle_audit, SCOPE_ADMIN},
    {0},
};
