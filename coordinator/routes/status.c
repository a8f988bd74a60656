// The routes that describe the farm itself.
#include <inttypes.h>

#include "coordinator/fleet_metrics.h"
#include "coordinator/request.h"
#include "coordinator/server.h"

static Status handle_health(Request *request, Error *error) {
    SELECT_INTEGER(request->index, QUERY_BUILD_NEXT_ID);
    request->reply.json = json_pack("{s:s}", "status", "ok");
    return database_status(request->index, error);
}

static Status handle_openapi(Request *request, Error *error) {
    request->raw_type = "application/json";
    buffer_format(&request->raw, "%s", OPENAPI_TEXT);
    return buffer_status(&request->raw, error);
}

typedef struct {
    int64_t builds, waiting_jobs, leased_jobs, idle_workers;
} Load;

static Load measure_load(const Request *request) {
    Load load = {.idle_workers = worker_groups_count_idle(&request->coordinator->workers)};
    SCOPED(Rows) rows = SELECT(request->index, QUERY_LOAD, request->coordinator->owner);
    if (rows_next(&rows)) {
        load.builds = rows_integer(&rows, 0);
        load.waiting_jobs = rows_integer(&rows, 1);
        load.leased_jobs = rows_integer(&rows, 2);
    }
    return load;
}

static Status handle_farm(Request *request, Error *error) {
    // The deploy/nginx.conf of 0.1.0 asks this route, and then serves any blob that it holds.
    if (access_is_limited(&request->identity) && !request_query(request, "teams")) {
        return FAIL(error, STATUS_FORBIDDEN, "a token with a prefix must add ?teams=1");
    }
    const Signer *signer = NULL;
    TRY(coordinator_signer(request->coordinator, request->index, &signer, error));
    FarmKey key = signer_key(signer);
    Load load = measure_load(request);
    request->reply.json = json_pack(
        "{s:s, s:o, s:I, s:I, s:I, s:I}", "version", CROFT_VERSION, "key", json_of_digest(&key),
        "builds_in_flight", (json_int_t)load.builds, "waiting_jobs", (json_int_t)load.waiting_jobs,
        "leased_jobs", (json_int_t)load.leased_jobs, "idle_workers", (json_int_t)load.idle_workers);
    SCOPED(Rows) restore = SELECT(request->index, QUERY_FARM_RESTORE);
    json_object_update_new(request->reply.json, rows_next_json(&restore));
    return STATUS_OK;
}

static void add_metric(Buffer *text, const char *name, const char *type, const char *help,
                       int64_t value) {
    buffer_format(text, "# HELP croft_%s %s\n# TYPE croft_%s %s\ncroft_%s %" PRId64 "\n", name,
                  help, name, type, name, value);
}

static Status handle_metrics(Request *request, Error *error) {
    static const struct {
        const char *name, *help;
    } COUNTERS[COUNTER_COUNT] = {
        [COUNTER_REQUESTS] = {"requests_total", "Requests answered."},
        [COUNTER_REFUSED] = {"refused_requests_total",
                             "Requests with a missing, invalid or insufficient token."},
        [COUNTER_FAULTS] = {"failed_requests_total",
                            "Requests that failed inside the coordinator."},
        [COUNTER_RECEIVED_BYTES] = {"received_bytes_total", "Bytes in the bodies of requests."},
        [COUNTER_JOBS_DONE] = {"done_jobs_total", "Jobs that workers finished."},
        [COUNTER_JOBS_FAILED] = {"failed_jobs_total", "Jobs that failed."},
        [COUNTER_LEASES_LOST] = {"lost_leases_total",
                                 "Jobs requeued because their worker stopped responding."},
        [COUNTER_DAMAGED_BLOBS] = {"damaged_blobs_total", "Blobs found damaged."},
    };
    Buffer *text = &request->raw;
    request->raw_type = "text/plain; version=0.0.4";
    Coordinator *coordinator = request->coordinator;
    for (int i = 0; i < COUNTER_COUNT; i++) {
        add_metric(text, COUNTERS[i].name, "counter", COUNTERS[i].help, coordinator->counters[i]);
    }
    HttpServer *http = coordinator->server->http;
    add_metric(text, "sent_bytes_total", "counter", "Bytes in the bodies of replies.",
               http_server_sent_bytes(http));
    add_metric(text, "parked_requests", "gauge", "Long polls that are open.",
               parking_count(http_server_parking(http)));
    Load load = measure_load(request);
    const Store *store = coordinator->options.store;
    add_metric(text, "builds_in_flight", "gauge", "Builds in progress.", load.builds);
    add_metric(text, "waiting_jobs", "gauge", "Jobs that wait for a worker.", load.waiting_jobs);
    add_metric(text, "leased_jobs", "gauge", "Jobs that workers are running.", load.leased_jobs);
    add_metric(text, "idle_workers", "gauge", "Workers that wait for a job.", load.idle_workers);
    add_metric(text, "index_bytes", "gauge", "Size of index.db, with its log.",
               database_pool_bytes(store->index));
    add_metric(text, "weights_bytes", "gauge", "Size of weights.db, with its log.",
               database_pool_bytes(store->weights));
    // On a full disk, the devices' series are only a little behind.
    heartbeats_write(&coordinator->heartbeats, request->index, &(Error){0});
    return fleet_metrics_append(request->index, text, error);
}

const Route STATUS_ROUTES[] = {
    {"GET", "/healthz", handle_health, SCOPE_READ, 0, ROUTE_PUBLIC},
    {"GET", "/metrics", handle_metrics, SCOPE_READ},
    {"GET", "/v1/openapi.json", handle_openapi, SCOPE_READ, .filters = true},
    {"GET", "/v1/farm", handle_farm, SCOPE_READ, .filters = true},
    {0},
};
