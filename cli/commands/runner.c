// croft runner: offers one device to a farm, and takes the runs of `croft test` from it.
#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/random.h"
#include "base/stopwatch.h"
#include "cli/connection.h"
#include "cli/device_choice.h"
#include "runner/collect.h"
#include "runner/trust.h"
#include "tester/job.h"

enum { POLL_SECONDS = 10, FAREWELL_SECONDS = 2, DEFAULT_JOB_SECONDS = 600 };

static const int64_t DEFAULT_CACHE_BYTES = INT64_C(10) << 30;

static Status describe_runner(const Invocation *invocation, json_t **description, Error *error) {
    SCOPED(DeviceChoice) choice = {0};
    TRY(device_choice_open(&choice, invocation, error));
    const Device *device = choice.request.device;
    if (!device) {
        return FAIL(error, STATUS_USAGE, "a runner needs a CPU or a GPU, not the reference device");
    }
    char host[128] = {0};
    gethostname(host, sizeof host - 1);
    const char *device_name = flag_text(invocation, FLAG_DEVICE, "cpu");
    const char *name = flag_text(invocation, FLAG_NAME,
                                 arena_format(invocation->arena, "%s/%s", host, device_name));
    json_t *labels = flag_list(invocation, FLAG_RUNNER_LABEL);
    *description =
        json_pack("{s:o, s:s, s:o, s:s, s:s, s:i, s:o, s:s}", "name", json_of_text(name), "device",
                  device_name, "hardware", json_of_text(device->hardware), "offers",
                  target_text(&device->target).text, "forced",
                  choice.request.forced ? target_text(choice.request.forced).text : "", "threads",
                  device->threads, "labels", labels, "version", CROFT_VERSION);
    return STATUS_OK;
}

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

static Status prepare_children(const Invocation *invocation, const char *name, Runner *runner,
                               Error *error) {
    static const Flag PASSED_ON[] = {FLAG_DEVICE, FLAG_TARGET, FLAG_THREADS, FLAG_FARM};
    Arena *arena = invocation->arena;
    for (size_t i = 0; i < COUNT_OF(PASSED_ON); i++) {
        FOR_EACH (value, invocation->flags[PASSED_ON[i]]) {
            PUSH(arena, &runner->device_flags,
                 arena_format(arena, "--%s=%s", flag_info(PASSED_ON[i])->name, *value));
        }
    }
    TRY(make_home(arena, &runner->home, error));
    setenv("CROFT_HOME", runner->home, 1);
    setenv("CROFT_DEVICE_NAME", arena_format(arena, "runner:%s", name), 1);
    return STATUS_OK;
}

// Tells the farm that the runner has gone, so that no test waits for it.
typedef struct {
    FarmAddress address;
    Digest session;
    sigset_t signals;
    pthread_t thread;
    bool started;
} Farewell;

static void *await_signal(void *context) {
    const Farewell *farewell = context;
    int number = 0;
    sigwait(&farewell->signals, &number);
    SCOPED(OpenClient) client = NULL;
    SCOPED(Message) reply = {0};
    // Without this, the farm finds out a lease later.
    Error ignored;
    if (client_open(&farewell->address, &client, &ignored) == STATUS_OK) {
        client_post(
            client, "/v1/runs",
            json_pack("{s:o, s:b}", "session", json_of_digest(&farewell->session), "leaving", true),
            &reply, &ignored);
    }
    if (number != SIGUSR1) {
        _exit(0);
    }
    return NULL;
}

static Status farewell_start(Farewell *farewell, Error *error) {
    farewell->address.answer_seconds = FAREWELL_SECONDS;
    sigemptyset(&farewell->signals);
    sigaddset(&farewell->signals, SIGTERM);
    sigaddset(&farewell->signals, SIGINT);
    sigaddset(&farewell->signals, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &farewell->signals, NULL);
    errno = pthread_create(&farewell->thread, NULL, await_signal, farewell);
    farewell->started = errno == 0;
    return farewell->started ? STATUS_OK : error_from_errno(error, "cannot start a thread");
}

static void Farewell_release(Farewell *farewell) {
    if (farewell->started) {
        pthread_kill(farewell->thread, SIGUSR1);
        pthread_join(farewell->thread, NULL);
    }
}

typedef struct {
    Runner runner;
    json_t *description;
    int64_t idle_seconds, cache_bytes;
    int64_t runs;
    double last_busy;
} Service;

static Status take_job(Service *service, double wait_seconds, Error *error) {
    const Runner *runner = &service->runner;
    SCOPED(Message) offer = {0};
    TRY(client_post(runner->client, "/v1/runs",
                    json_pack("{s:o, s:O, s:f, s:b}", "session", json_of_digest(&runner->session),
                              "runner", service->description, "wait_seconds", wait_seconds,
                              "checks_results", true),
                    &offer, error));
    if (!json_object_get(offer.json, "job")) {
        return STATUS_OK;
    }
    TRY(runner_do_job(runner, &offer, error));
    service->runs++;
    service->last_busy = stopwatch_seconds();
    CachePolicy policy = {.now = time_now(), .max_bytes = service->cache_bytes};
    return cache_collect(runner->home, &policy, &(CacheUsage){0}, error);
}

// Once the farm has answered, the runner outlasts its absence and its faults.
static Status serve(Service *service, Error *error) {
    service->last_busy = stopwatch_seconds();
    TRY(take_job(service, 0, error));
    fprintf(stderr, "%s takes tests on %s\n",
            json_string_value(json_object_get(service->description, "name")),
            json_string_value(json_object_get(service->description, "hardware")));
    Status last = STATUS_OK;
    for (;;) {
        double left = service->last_busy + (double)service->idle_seconds - stopwatch_seconds();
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

static Status command_runner(const Invocation *invocation, Error *error) {
    if (!connection_url(invocation)) {
        return FAIL(error, STATUS_USAGE, "a runner needs a farm: give --farm or set CROFT_FARM");
    }
    Service service = {{.session = random_digest(), .job_seconds = DEFAULT_JOB_SECONDS},
                       .idle_seconds = INT64_MAX,
                       .cache_bytes = DEFAULT_CACHE_BYTES};
    TRY(flag_integer(invocation, FLAG_JOB_SECONDS, 1, INT32_MAX, &service.runner.job_seconds,
                     error));
    TRY(flag_integer(invocation, FLAG_EXIT_WHEN_IDLE, 0, INT32_MAX, &service.idle_seconds, error));
    TRY(flag_integer(invocation, FLAG_CACHE_SIZE, 0, INT64_MAX, &service.cache_bytes, error));
    SCOPED(Json) description = NULL;
    TRY(describe_runner(invocation, &description, error));
    service.description = description;
    const char *name = json_string_value(json_object_get(description, "name"));
    TRY(prepare_children(invocation, name, &service.runner, error));
    SCOPED(Connection) connection = {0};
    TRY(connection_open(&connection, invocation, error));
    service.runner.client = connection.client;
    SCOPED(Farewell) farewell = {connection.address, service.runner.session};
    TRY(farewell_start(&farewell, error));
    TRY(serve(&service, error));
    return invocation->json ? print_json(json_pack("{s:s, s:I}", "runner", name, "runs",
                                                   (json_int_t)service.runs),
                                         error)
                            : STATUS_OK;
}

const Command COMMAND_RUNNER = {
    .name = "runner",
    .operands = "",
    .run = command_runner,
    .summary = "Take a farm's tests on this device. It needs a token with the scope run.",
    .example = "croft runner --device=vulkan --label=line-3",
    .flags = FLAG_BIT(NAME) | DEVICE_FLAGS | FLAG_BIT(RUNNER_LABEL) | FLAG_BIT(CACHE_SIZE) |
             FLAG_BIT(EXIT_WHEN_IDLE) | FLAG_BIT(JOB_SECONDS) | FLAG_BIT(FARM),
    .repeats = FLAG_BIT(RUNNER_LABEL),
};
