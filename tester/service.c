#include "tester/service.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "base/random.h"
#include "base/stopwatch.h"
#include "runner/collect.h"
#include "runner/trust.h"
#include "tester/job.h"

enum { POLL_SECONDS = 10, EXIT_NOTICE_SECONDS = 2 };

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

// Tells the farm that the runner has gone, so that no test waits for it.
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
    SCOPED(Message) reply = {0};
    // Without this, the farm finds out a lease later.
    Error ignored;
    if (client_open(&notice->address, &client, &ignored) == STATUS_OK) {
        client_post(
            client, "/v1/runs",
            json_pack("{s:o, s:b}", "session", json_of_digest(&notice->session), "leaving", true),
            &reply, &ignored);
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
    CachePolicy policy = {.now = time_now(), .max_bytes = service->options->cache_bytes};
    return cache_collect(runner->home, &policy, &(CacheUsage){0}, error);
}

// Once the farm has answered, the runner outlasts its absence and its faults.
static Status serve(Service *service, Error *error) {
    service->last_busy = stopwatch_seconds();
    TRY(take_job(service, 0, error));
    fprintf(stderr, "%s takes tests on %s\n",
            json_string_value(json_object_get(service->options->description, "name")),
            json_string_value(json_object_get(service->options->description, "hardware")));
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
    Service service = {{client, random_digest(), .device_flags = options->device_flags,
                        .job_seconds = options->job_seconds},
                       options};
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
