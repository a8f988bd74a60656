// The dashboard: one page that holds no data, and the route that it asks for the state of the farm.
#include "base/random.h"
#include "coordinator/request.h"

enum { SHOWN_BUILDS = 50, WORKER_MEMORY_SECONDS = 86400 };

// Defines `name` as the text of a file in coordinator/dashboard/.
#define EMBED(name, file)                                                                   \
    __asm__(".pushsection .rodata\n" #name ":\n.incbin \"" DASHBOARD_FOLDER "/" file "\"\n" \
            ".byte 0\n.popsection");                                                        \
    extern const char name[] __attribute__((visibility("hidden")))

EMBED(DASHBOARD_BODY, "body.html");
EMBED(DASHBOARD_STYLE, "style.css");
EMBED(DASHBOARD_FLEET_SCRIPT, "fleet.js");
EMBED(DASHBOARD_SCRIPT, "script.js");

// The policy lets the page load nothing, ask only its own farm, and never parse a text as markup.
static Status handle_dashboard(Request *request, Error *error) {
    DigestText nonce = random_text();
    request->raw_type = "text/html; charset=utf-8";
    buffer_format(&request->raw,
                  "<!doctype html>\n<html lang=\"en\">\n<head>\n"
                  "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
                  "script-src 'nonce-%s'; style-src 'nonce-%s'; img-src data:; connect-src 'self'; "
                  "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'\">\n"
                  "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                  "<title>croft</title>\n<link rel=\"icon\" href=\"data:,\">\n"
                  "<style nonce=\"%s\">\n%s</style>\n</head>\n<body>\n%s"
                  "<script nonce=\"%s\">\n%s%s</script>\n</body>\n</html>\n",
                  nonce.text, nonce.text, nonce.text, DASHBOARD_STYLE, DASHBOARD_BODY, nonce.text,
                  DASHBOARD_FLEET_SCRIPT, DASHBOARD_SCRIPT);
    return buffer_status(&request->raw, error);
}

static json_t *list_builds(Database *index, const char *name, const char *prefix) {
    json_t *list = json_array();
    SCOPED(Rows)
    ids = name ? SELECT(index, QUERY_HISTORY_BY_NAME, name)
               : SELECT(index, QUERY_HISTORY_ALL, prefix);
    while (json_array_size(list) < SHOWN_BUILDS && rows_next(&ids)) {
        int64_t id = rows_integer(&ids, 0);
        SCOPED(Rows) row = SELECT(index, QUERY_HISTORY_ROW, id, NO_TEXT, "{}", 0.0, prefix);
        SCOPED(Rows) counts = SELECT(index, QUERY_OVERVIEW_BUILD, id);
        json_t *build = rows_next_json(&row);
        json_object_update_new(build, rows_next_json(&counts));
        json_array_append_new(list, build);
    }
    return list;
}

static Status handle_overview(Request *request, Error *error) {
    Database *index = request->index;
    const char *name = NULL;
    TRY(request_query_model(request, &name, error));
    const char *prefix = request->identity.prefix;
    SCOPED(BorrowedDatabase) weights = NULL;
    TRY(database_borrow(request->store->weights, &weights, error));
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_READ);
    double now = request->now;
    request->reply.json = json_pack(
        "{s:o, s:o, s:o, s:o, s:o, s:o}", "builds", list_builds(index, name, prefix), "models",
        rows_json_list(SELECT(index, QUERY_OVERVIEW_MODELS, prefix)), "queue",
        rows_json_list(SELECT(index, QUERY_OVERVIEW_QUEUE, prefix)), "workers",
        rows_json_list(SELECT(index, QUERY_OVERVIEW_WORKERS, now - WORKER_MEMORY_SECONDS)),
        "runners", rows_json_list(SELECT(index, QUERY_OVERVIEW_RUNNERS, now, prefix)), "latency",
        rows_json_list(SELECT(index, QUERY_OVERVIEW_LATENCY, name, prefix)));
    // Their growth would tell a team whether the farm already had a chunk.
    if (!access_is_limited(&request->identity)) {
        json_object_update_new(request->reply.json,
                               json_pack("{s:I, s:I}", "index_bytes",
                                         (json_int_t)SELECT_INTEGER(index, QUERY_DATABASE_BYTES),
                                         "weights_bytes",
                                         (json_int_t)SELECT_INTEGER(weights, QUERY_CHUNK_BYTES)));
    }
    return database_status(weights, error);
}

const Route DASHBOARD_ROUTES[] = {
    {"GET", "/", handle_dashboard, SCOPE_READ, 0, ROUTE_PAGE, .filters = true},
    {"GET", "/v1/overview", handle_overview, SCOPE_READ, .filters = true},
    {0},
};
