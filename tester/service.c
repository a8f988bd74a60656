#include "tester/service.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/random.h"
#include "base/stopwatch.h"
#include "runner/cache/collect.h"
#include "runner/cache/trust.h"
#include "tester/job.h"

enum { POLL_SECONDS = 10, EXIT_NOTICE_SECONDS = 2 };

static const double LOCAL_POLL_SECONDS = 0.25;

// Builds under test get a cache of their own, so that they never crowd out what the device runs.
// The two share their trusted keys.
static Status make_home(Arena *arena, const char **folder, Error *error) {
    Path home;
    TRY(path_of_home(&home, error));
    *folder = arena_format(arena, "%s/runner", home.text);
    Cache shared;
    Cache own;
    TRY(cache_open(home.text, &shared, error));
    TRY(cache_open(*folder, &own, error));
    return trust_share(&own, &shared, "../../device", error);
}

// So that no test waits for it. Without this, the farm finds out a lease later.
static void tell_of_leaving(Client *client, const Digest *session) {
    SCOPED(Message) reply = {0};
    Error ignored;
    client_post(client, "/v1/runs",
                json_pack("{s:o, s:b}", "session", json_of_digest(session), "leaving", true),
                &reply, &ignored);
}

typedef struct {
    FarmAddress address;
    Digest session;
    sigset_t signals;
    pthread_t thread;
    bool started;
} ExitNotice;

static void *await_signal(void *context) {
    const ExitNotice *notice = context;
    int number = 0;
    sigwait(&notice->signals, &number);
    SCOPED(OpenClient) client = NULL;
    Error ignored;
    if (client_open(&notice->address, &client, &ignored) == STATUS_OK) {
        tell_of_leaving(client, &notice->session);
    }
    if (number != SIGUSR1) {
        _exit(0);
    }
    return NULL;
}

static Status notice_start(ExitNotice *notice, Error *error) {
    notice->address.answer_seconds = EXIT_NOTICE_SECONDS;
    sigemptyset(&notice->signals);
    sigaddset(&notice->signals, SIGTERM);
    sigaddset(&notice->signals, SIGINT);
    sigaddset(&notice->signals, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &notice->signals, NULL);
    errno = pthread_create(&notice->thread, NULL, await_signal, notice);
    notice->started = errno == 0;
    return notice->started ? STATUS_OK : error_from_errno(error, "cannot start a thread");
}

static void ExitNotice_release(ExitNotice *notice) {
    if (notice->started) {
        pthread_kill(notice->thread, SIGUSR1);
        pthread_join(notice->thread, NULL);
    }
}

typedef struct {
    Runner runner;
    const RunnerOptions *options;
    int64_t runs;
    double last_busy;
} Service;

static Service service_begin(Client *client, const RunnerOptions *options) {
    Runner runner = {client, random_digest(), .device_flags = options->device_flags,
                     .job_seconds = options->job_seconds};
    runner.hardware = json_string_value(json_object_get(options->description, "hardware"));
    return (Service){runner, options};
}

static Status take_job(Service *service, double wait_seconds, Error *error) {
    const Runner *runner = &service->runner;
    SCOPED(Message) offer = {0};
    TRY(client_post(runner->client, "/v1/runs",
                    json_pack("{s:o, s:O, s:f, s:b}", "session", json_of_digest(&runner->session),
                              "runner", service->options->description, "wait_seconds", wait_seconds,
                              "checks_results", true),
                    &offer, error));
    if (!json_object_get(offer.json, "job")) {
        return STATUS_OK;
    }
    TRY(runner_do_job(runner, &offer, error));
    service->runs++;
    service->last_busy = stopwatch_seconds();
    CachePolicy policy = {
        .now = time_now(), .keep_seconds = INFINITY, .max_bytes = service->options->cache_bytes};
    return cache_collect(runner->home, &policy, &(CacheUsage){0}, error);
}

// Once the farm has answered, the runner outlasts its absence and its faults.
static Status serve(Service *service, Error *error) {
    service->last_busy = stopwatch_seconds();
    TRY(take_job(service, 0, error));
    fprintf(stderr, "%s takes tests on %s\n",
            json_string_value(json_object_get(service->options->description, "name")),
            service->runner.hardware);
    Status last = STATUS_OK;
    for (;;) {
        double left =
            service->last_busy + (double)service->options->idle_seconds - stopwatch_seconds();
        if (left <= 0) {
            return last;
        }
        Status status = take_job(service, fmin(left, POLL_SECONDS), error);
        bool may_pass =
            status == STATUS_UNREACHABLE || status == STATUS_EXHAUSTED || status == STATUS_FAILED;
        TRY(may_pass ? STATUS_OK : status);
        if (status != STATUS_OK) {
            if (last == STATUS_OK) {
                fprintf(stderr, "croft: warning: %s; still trying\n", error->message);
            }
            sleep(1);
        }
        last = status;
    }
}

Status runner_serve(const FarmAddress *address, Client *client, const RunnerOptions *options,
                    int64_t *runs, Error *error) {
    SCOPED(Arena) arena = {0};
    Service service = service_begin(client, options);
    TRY(make_home(&arena, &service.runner.home, error));
    const char *name = json_string_value(json_object_get(options->description, "name"));
    setenv("CROFT_HOME", service.runner.home, 1);
    setenv("CROFT_DEVICE_NAME", arena_format(&arena, "runner:%s", name), 1);
    SCOPED(ExitNotice) notice = {*address, service.runner.session};
    TRY(notice_start(&notice, error));
    TRY(serve(&service, error));
    *runs = service.runs;
    return STATUS_OK;
}

struct LocalRunner {
    Arena arena;
    OpenClient client;
    Service service;
    pthread_t thread;
    bool started;
    atomic_bool stops;
};

// If it fails, the farm fails its runs for the lack of a runner.
static void *serve_locally(void *context) {
    LocalRunner *local = context;
    Error failure;
    while (!local->stops) {
        if (take_job(&local->service, LOCAL_POLL_SECONDS, &failure) != STATUS_OK) {
            fprintf(stderr, "croft: warning: %s\n", failure.message);
            break;
        }
    }
    tell_of_leaving(local->client, &local->service.runner.session);
    return NULL;
}

Status local_runner_start(const FarmAddress *address, const RunnerOptions *options,
                          LocalRunner **runner, Error *error) {
    LocalRunner *local = *runner = calloc(1, sizeof *local);
    if (!local) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    TRY(client_open(address, &local->client, error));
    local->service = service_begin(local->client, options);
    local->service.runner.is_quiet = true;
    TRY(make_home(&local->arena, &local->service.runner.home, error));
    TRY(take_job(&local->service, 0, error));
    errno = pthread_create(&local->thread, NULL, serve_locally, local);
    local->started = errno == 0;
    return local->started ? STATUS_OK : error_from_errno(error, "cannot start a thread");
}

void OpenLocalRunner_release(OpenLocalRunner *runner) {
    LocalRunner *local = *runner;
    if (!local) {
        return;
    }
    local->stops = true;
    if (local->started) {
        pthread_join(local->thread, NULL);
    }
    OpenClient_release(&local->client);
    Arena_release(&local->arena);
    free(local);
    *runner = NULL;
}
