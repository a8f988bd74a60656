// What the server counts, for Prometheus and as Triton's statistics.
#include <inttypes.h>

#include "hosting/state.h"

#define PREFIX "croft_host_"

static const double BUCKET_SECONDS[LATENCY_BUCKETS] = {
    0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30};

static const char *const OUTCOMES[OUTCOME_COUNT] = {
    [OUTCOME_OK] = "ok",
    [OUTCOME_REFUSED] = "refused",
    [OUTCOME_BUSY] = "busy",
    [OUTCOME_FAILED] = "failed",
};

// Name, type, help, and its value for `model`.
#define SIMPLE_METRICS(X)                                                                          \
    X("build", "gauge", "The build that new requests go to.", model->served->usage.build)          \
    X("held_requests", "gauge", "Requests that are queued or running.", model->held)               \
    X("queue_seconds_total", "counter", "Time that answered requests waited for a call.",          \
      model->counts.queue_seconds)                                                                 \
    X("calls_total", "counter", "Calls of the model that succeeded.", model->counts.calls.calls)   \
    X("rows_total", "counter", "Rows in those calls.", model->counts.calls.rows)                   \
    X("call_seconds_total", "counter", "Time in calls of the model.", model->counts.calls.seconds) \
    X("loads_total", "counter", "Builds that were loaded and served.", model->counts.loads)        \
    X("update_failures_total", "counter",                                                          \
      "Failures to reach the farm or to load a new build, not counting repeats.",                  \
      model->counts.update_failures)

#define FOR_EACH_SERVED(model, hosting)                                           \
    for (const HostedModel *model = (hosting)->models;                            \
         (model) < (hosting)->models + (hosting)->options.model_count; (model)++) \
        if ((model)->served)

void metrics_count_request(ModelCounts *counts, Outcome outcome, double seconds) {
    counts->requests[outcome]++;
    counts->seconds[outcome] += seconds;
    for (int i = 0; outcome == OUTCOME_OK && i < LATENCY_BUCKETS; i++) {
        counts->latencies[i] += seconds <= BUCKET_SECONDS[i];
    }
}

static void print_heading(Buffer *text, const char *name, const char *type, const char *help) {
    buffer_format(text, "# HELP " PREFIX "%s %s\n# TYPE " PREFIX "%s %s\n", name, help, name, type);
}

// A model's name has no letter that a label escapes.
static void print_value(Buffer *text, const char *name, const HostedModel *model, double value) {
    buffer_format(text, PREFIX "%s{model=\"%s\"} %.15g\n", name, model->name, value);
}

static void print_latencies(Buffer *text, const HostedModel *model) {
    const ModelCounts *counts = &model->counts;
    for (int i = 0; i < LATENCY_BUCKETS; i++) {
        buffer_format(text, PREFIX "request_seconds_bucket{model=\"%s\",le=\"%g\"} %" PRId64 "\n",
                      model->name, BUCKET_SECONDS[i], counts->latencies[i]);
    }
    buffer_format(text, PREFIX "request_seconds_bucket{model=\"%s\",le=\"+Inf\"} %" PRId64 "\n",
                  model->name, counts->requests[OUTCOME_OK]);
    print_value(text, "request_seconds_sum", model, counts->seconds[OUTCOME_OK]);
    print_value(text, "request_seconds_count", model, (double)counts->requests[OUTCOME_OK]);
}

void metrics_print(const Hosting *hosting, Buffer *text) {
    print_heading(text, "requests_total", "counter", "Inference requests, by how they ended.");
    FOR_EACH_SERVED(model, hosting) {
        for (int i = 0; i < OUTCOME_COUNT; i++) {
            buffer_format(text, PREFIX "requests_total{model=\"%s\",outcome=\"%s\"} %" PRId64 "\n",
                          model->name, OUTCOMES[i], model->counts.requests[i]);
        }
    }
    print_heading(text, "request_seconds", "histogram",
                  "Time from a request's last byte to its response, if it was answered.");
    FOR_EACH_SERVED(model, hosting) {
        print_latencies(text, model);
    }
#define X(name, type, help, value)                       \
    print_heading(text, name, type, help);               \
    FOR_EACH_SERVED(model, hosting) {                    \
        print_value(text, name, model, (double)(value)); \
    }
    SIMPLE_METRICS(X)
#undef X
}

static json_t *duration(int64_t count, double seconds) {
    return json_pack("{s:I, s:I}", "count", (json_int_t)count, "ns", (json_int_t)(seconds * 1e9));
}

json_t *metrics_statistics(const HostedModel *model) {
    const ModelCounts *counts = &model->counts;
    int64_t answered = counts->requests[OUTCOME_OK];
    double seconds = counts->seconds[OUTCOME_OK];
    int64_t failed = 0;
    double failed_seconds = 0;
    for (int i = OUTCOME_OK + 1; i < OUTCOME_COUNT; i++) {
        failed += counts->requests[i];
        failed_seconds += counts->seconds[i];
    }
    json_t *times = json_pack("{s:o, s:o, s:o, s:o}", "success", duration(answered, seconds),
                              "fail", duration(failed, failed_seconds), "queue",
                              duration(answered, counts->queue_seconds), "compute_infer",
                              duration(answered, seconds - counts->queue_seconds));
    return json_pack("{s:s, s:s, s:I, s:I, s:o}", "name", model->name, "version",
                     model->served->build->interface.version, "inference_count",
                     (json_int_t)counts->calls.rows, "execution_count",
                     (json_int_t)counts->calls.calls, "inference_stats", times);
}
