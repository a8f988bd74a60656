// A request as its handler sees it, and the table of routes.
#pragma once

#include "coordinator/state.h"
#include "coordinator/tokens.h"

typedef struct Route Route;

typedef struct {
    Coordinator *coordinator;
    const Route *route;
    struct MHD_Connection *connection;
    Arena arena;
    Identity identity;
    const char *operand; // what stood for the braces in the route's path
    const char *key;     // the same in each try of one request; may be NULL
    double now;
    Message body;
    Database *index; // borrowed for the handler, if the route says so

    // The handler fills in one of these. The reply is {} if it fills in neither.
    Message reply;
    Buffer raw;
    const char *raw_type;

    int64_t reserved_bytes;
} Request;

// A failure of request->index takes the place of whatever the handler returns.
typedef Status Handler(Request *request, Error *error);

struct Route {
    const char *method;
    const char *path; // one of its parts may be in braces, and then matches any
    Handler *handle;
    Scope scope;
    int64_t body_limit_bytes;
    enum {
        ROUTE_PLAIN,
        ROUTE_BORROWS_ITSELF, // it waits or computes, and holds no connection meanwhile
        ROUTE_PUBLIC,         // it needs no token
        ROUTE_PAGE, // it holds no data, and is also the body of a 401, so that it can ask for a
                    // token
    } manner;
};

// STATUS_NOT_FOUND if there is none. The operand lives in `arena`.
Status route_find(const char *method, const char *path, Arena *arena, const Route **route,
                  const char **operand, Error *error);

// The value of a parameter in the URL; NULL if there is none.
const char *request_query(const Request *request, const char *key);
// Leaves `value` alone if there is no such parameter.
Status request_query_number(const Request *request, const char *key, double least, double most,
                            double *value, Error *error);
// The operand as the id of a build, a test or a run.
Status request_build(const Request *request, int64_t *build, Error *error);
// Whether the client has hung up.
bool request_abandoned(const Request *request);
// Takes memory from the budget that all requests share, until this one ends. It waits a while for
// it, so hold no database meanwhile.
Status request_reserve(Request *request, int64_t bytes, Error *error);
// Frees the body's attachments, and gives back all that was reserved: for a request that will wait.
void request_lighten(Request *request);
// Users' text must be short, and free of control characters, which a terminal would obey.
Status text_check(const char *what, const char *text, size_t limit_bytes, Error *error);
// Parses the first column of the next row, or of each row that is left. A missing row is NULL.
json_t *rows_next_json(Rows *rows);
json_t *rows_json_list(Rows rows);

enum { LONGEST_WAIT_SECONDS = 30 };

Handler handle_health, handle_openapi, handle_metrics, handle_farm;
Handler handle_dashboard, handle_overview;
Handler handle_get_blob, handle_missing_chunks, handle_put_chunks;
Handler handle_submit, handle_rebuild;
Handler handle_build_status, handle_cancel, handle_get_manifest, handle_pull;
Handler handle_work, handle_heartbeat;
Handler handle_tag, handle_rollback;
Handler handle_start_test, handle_test_status, handle_run_results, handle_verdict;
Handler handle_take_run, handle_run_heartbeat, handle_end_run, handle_forget_runner;
Handler handle_history, handle_show, handle_diff, handle_query, handle_audit;
Handler handle_create_token, handle_list_tokens, handle_revoke_token;
Handler handle_collect, handle_verify, handle_recheck, handle_recheck_results;
