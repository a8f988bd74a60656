// What the files of hosting/ share. A request is parsed by a thread of the HTTP server, waits in
// its model's queue, and is answered by one of the callers, of which each stream of the device has
// one.
#pragma once

#include <pthread.h>

#include "hosting/build.h"
#include "hosting/hosting.h"
#include "http/server.h"

enum {
    BODY_LIMIT_BYTES = 256 << 20,
    QUEUED_LIMIT_BYTES = 512 << 20, // of the bodies that all models hold
    LATENCY_BUCKETS = 16,
};

typedef enum {
    OUTCOME_OK,
    OUTCOME_REFUSED, // the client's fault
    OUTCOME_BUSY,    // the queue was full
    OUTCOME_FAILED,
} Outcome;

enum { OUTCOME_COUNT = OUTCOME_FAILED + 1 };

typedef struct {
    int64_t requests[OUTCOME_COUNT];
    double seconds[OUTCOME_COUNT];
    int64_t latencies[LATENCY_BUCKETS]; // of those that are ok: see metrics.c
    double queue_seconds;               // likewise
    CallCounts calls;
    int64_t loads, update_failures;
} ModelCounts;

// A build, for as long as it is its model's or has requests.
typedef struct {
    HostedBuild *build;
    int users;
    HostedUsage usage;
    // The best of its calls so far; 0 before the first.
    double least_call_seconds, row_bytes_per_second;
} Served;

typedef struct HostRequest HostRequest;

typedef struct {
    char name[NAME_LIMIT_BYTES + 1]; // "" until it has a build
    Served *served;                  // NULL until then
    HostRequest *first, *last;       // that wait for a caller
    int64_t held;                    // those, and the ones being parsed or answered
    ModelCounts counts;
} HostedModel;

// The state of an exchange.
struct HostRequest {
    Hosting *hosting;
    HttpExchange *exchange;
    bool is_counted;    // among Hosting.open_requests
    int refusal_code;   // of a failure whose status does not tell; or 0
    HostedModel *model; // these two are set while it uses the build
    Served *served;
    bool is_held; // in HostedModel.held, with its `bytes`
    int64_t bytes;
    double arrived, called; // on the stopwatch
    bool is_queued;         // it was, so `inference` has its outcome when the handler sees it next
    Inference inference;
    HostRequest *next;
};

struct Hosting {
    HostingOptions options;
    Arena arena;
    Listening listening;
    HttpServer *http;
    LIST(pthread_t) callers;

    pthread_mutex_t mutex; // guards the rest, the models, and what they serve
    pthread_cond_t queued;
    pthread_cond_t left; // a build that was replaced, or a server that is draining
    HostedModel *models;
    int next_model; // whose turn it is
    int64_t held_bytes;
    int open_requests; // that the handler has seen, and whose replies are not yet sent
    bool draining, closing;
};

// Holds the mutex until the end of a scope.
typedef Hosting *Locked;

static inline Locked hosting_lock(Hosting *hosting) {
    pthread_mutex_lock(&hosting->mutex);
    return hosting;
}

static inline void Locked_release(const Locked *locked) {
    pthread_mutex_unlock(&(*locked)->mutex);
}

// routes.c
HttpService routes_service(Hosting *hosting);

// queue.c

// Counts the request against its model's --queue, or fails if that is full.
Status queue_admit(HostRequest *request, int64_t bytes, Error *error);
// For http_lend. The exchange is returned with its inference's outcome.
void queue_add(HttpExchange *exchange);
// Gives up the request's place and its build, if it has them, and counts the request.
void queue_leave(HostRequest *request, Status status);
// A caller's thread, which runs until the server is closing.
void *queue_serve(void *hosting);

// metrics.c, whose callers hold the mutex.
void metrics_count_request(ModelCounts *counts, Outcome outcome, double seconds);
// In Prometheus's text format.
void metrics_print(const Hosting *hosting, Buffer *text);
// An entry of Triton's "model_stats".
json_t *metrics_statistics(const HostedModel *model);
