// croft host: serves models over HTTP, each on the build that its reference stands for.
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

#include "cli/following.h"
#include "cli/serving.h"
#include "hosting/hosting.h"

#define KEY_VARIABLE "CROFT_API_KEY"

enum { DEFAULT_MAX_BATCH_ROWS = 32, DEFAULT_QUEUE_REQUESTS = 256, REFOLLOW_SECONDS = 30 };

// How a followed reference is getting on.
typedef struct {
    int model; // its number among the operands
    bool is_loaded;
    bool is_settled;    // the farm has had its say, so a request gets the build that it should
    bool awaits_repair; // what the device had does not load, and a pull is still to come
    Error failure;      // the last
} Progress;

// Start it with its invocation and its mutex.
typedef struct {
    const Invocation *invocation;
    pthread_mutex_t mutex; // guards the last two
    sigset_t stops;
    DeviceChoice choice;
    CroftDevice *device;
    Hosting *hosting;
    TextList followed;
    LIST(Progress) progress; // for each of those
    bool is_announced;
} Host;

static void Host_release(Host *host) {
    hosting_stop(host->hosting);
    croft_device_close(host->device);
    DeviceChoice_release(&host->choice);
}

static Status open_device(Host *host, Error *error) {
    TRY(device_choice_open(&host->choice, host->invocation, error));
    if (!host->choice.request.device) {
        return FAIL(error, STATUS_USAGE, "host cannot use --device=reference: use cpu or vulkan");
    }
    CroftOptions options = {host->choice.name, host->choice.options.threads, .copy_weights = true,
                            .farm = ""};
    CroftError told;
    return croft_device_open(&options, &host->device, &told) == CROFT_OK
               ? STATUS_OK
               : FAIL(error, STATUS_FAILED, "%s", told.message);
}

static Status start(Host *host, Error *error) {
    const Invocation *invocation = host->invocation;
    const char *key = getenv(KEY_VARIABLE);
    HostingOptions options = {.function = flag_text(invocation, FLAG_FUNCTION, NULL),
                              .model_count = invocation->operands.count,
                              .listen = flag_text(invocation, FLAG_HOST_LISTEN, "127.0.0.1:8000"),
                              .key = key && key[0] ? key : NULL,
                              .key_source = KEY_VARIABLE,
                              .max_batch_rows = DEFAULT_MAX_BATCH_ROWS,
                              .queue_requests = DEFAULT_QUEUE_REQUESTS};
    TRY(flag_integer(invocation, FLAG_MAX_BATCH, 1, 1 << 20, &options.max_batch_rows, error));
    TRY(flag_integer(invocation, FLAG_QUEUE, 1, 1 << 16, &options.queue_requests, error));
    TRY(serving_read_certificate(invocation, &options.certificate, &options.private_key, error));
    TRY(open_device(host, error));
    options.device = host->device;
    options.forced = host->choice.request.forced;
    return hosting_start(&options, &host->hosting, error);
}

static Status load(const Host *host, int model, const char *source, Error *error) {
    int64_t before = hosting_usage(host->hosting, model).build;
    TRY(hosting_load(host->hosting, model, source, error));
    HostedUsage now = hosting_usage(host->hosting, model);
    if (now.build != before) {
        fprintf(stderr, "%s: serving build %" PRId64 ", %s\n", source, now.build,
                now.batches ? "in batches" : "without batching");
    }
    return STATUS_OK;
}

// The caller holds the mutex.
static void announce_if_settled(Host *host) {
    bool settled = !host->is_announced;
    FOR_EACH (progress, host->progress) {
        settled &= progress->is_settled && progress->is_loaded;
    }
    if (settled) {
        host->is_announced = true;
        serving_announce(host->invocation, hosting_url(host->hosting), &(Error){0});
    }
}

// NULL unless a model has no build, and none is to be expected. The caller holds the mutex.
static const Error *find_fatal(const Host *host) {
    FOR_EACH (progress, host->progress) {
        if (progress->is_settled && !progress->is_loaded) {
            return &progress->failure;
        }
    }
    return NULL;
}

static void warn(const Host *host, int number) {
    const Progress *progress = &host->progress.items[number];
    fprintf(stderr, "croft: warning: %s: %s%s\n", host->followed.items[number],
            progress->failure.message,
            progress->is_loaded ? "; still serving the current build" : "");
}

static Status on_switch(void *context, int number, const PullReport *report, Error *error) {
    Host *host = context;
    Progress *progress = &host->progress.items[number];
    Status status = load(host, progress->model, reference_text(&report->reference).text, error);
    bool is_from_cache = !report->target.text[0];
    pthread_mutex_lock(&host->mutex);
    // The farm may have failed while the device's own build was loading.
    bool is_rescued = status == STATUS_OK && progress->is_settled && !progress->is_loaded;
    progress->is_loaded |= status == STATUS_OK;
    progress->is_settled |= !is_from_cache;
    progress->awaits_repair = is_from_cache && status != STATUS_OK;
    if (status != STATUS_OK) {
        progress->failure = *error;
    } else if (is_rescued && is_from_cache) {
        warn(host, number);
    }
    announce_if_settled(host);
    pthread_mutex_unlock(&host->mutex);
    return status;
}

static void on_failure(void *context, int number, const Error *error) {
    Host *host = context;
    Progress *progress = &host->progress.items[number];
    hosting_count_trouble(host->hosting, progress->model);
    pthread_mutex_lock(&host->mutex);
    progress->failure = *error;
    if (progress->is_loaded || progress->awaits_repair) {
        warn(host, number);
    }
    progress->is_settled |= !progress->awaits_repair;
    progress->awaits_repair = false;
    announce_if_settled(host);
    pthread_mutex_unlock(&host->mutex);
}

static Usage read_usage(void *context, int number) {
    const Host *host = context;
    HostedUsage usage = hosting_usage(host->hosting, host->progress.items[number].model);
    return (Usage){usage.build, usage.requests, usage.failures, usage.seconds};
}

static bool must_stop(void *context) {
    Host *host = context;
    sigset_t pending;
    sigpending(&pending);
    sigandset(&pending, &pending, &host->stops);
    pthread_mutex_lock(&host->mutex);
    bool stops = !sigisemptyset(&pending) || find_fatal(host);
    pthread_mutex_unlock(&host->mutex);
    return stops;
}

// A farm that turns the device away, as when its token expires, is no reason to turn clients away.
// Following ends only once each start from the cache has, so only then is a failure sure to be
// fatal.
static Status follow_until_stopped(Host *host, Error *error) {
    FollowHooks hooks = {host, on_switch, on_failure, read_usage, true, {must_stop, host}};
    struct timespec pause = {0};
    do {
        Status status =
            following_run(host->invocation, &host->choice, host->followed, &hooks, error);
        for (int i = 0; status != STATUS_OK && i < host->progress.count; i++) {
            host->progress.items[i].awaits_repair = false;
            on_failure(host, i, error);
        }
        const Error *fatal = find_fatal(host);
        if (fatal) {
            *error = *fatal;
            return error->status;
        }
        pause.tv_sec = status == STATUS_OK ? 0 : REFOLLOW_SECONDS;
    } while (sigtimedwait(&host->stops, NULL, &pause) < 0);
    return STATUS_OK;
}

static Status command_host(const Invocation *invocation, Error *error) {
    SCOPED(Host) host = {invocation, PTHREAD_MUTEX_INITIALIZER};
    sigemptyset(&host.stops);
    sigaddset(&host.stops, SIGTERM);
    sigaddset(&host.stops, SIGINT);
    serving_prepare_process(&host.stops);
    TRY(start(&host, error));
    for (int i = 0; i < invocation->operands.count; i++) {
        const char *operand = invocation->operands.items[i];
        if (bundle_is_path(operand)) {
            TRY(load(&host, i, operand, error));
        } else if (!strstr(operand, "://") && reference_is_path(operand)) {
            return FAIL(error, STATUS_USAGE,
                        "host serves builds, not files: run `croft submit %s --name=NAME`, then "
                        "`croft host NAME`",
                        operand);
        } else {
            PUSH(invocation->arena, &host.followed, operand);
            PUSH(invocation->arena, &host.progress, (Progress){i});
        }
    }
    if (host.followed.count > 0) {
        return follow_until_stopped(&host, error);
    }
    TRY(serving_announce(invocation, hosting_url(host.hosting), error));
    sigwait(&host.stops, &(int){0});
    return STATUS_OK;
}

static const FlagHelp HOST_HELP[] = {
    {FLAG_DEVICE, HELP_OF_REAL_DEVICE},
    {0},
};

const Command COMMAND_HOST = {
    .name = "host",
    .operands = "REF...",
    .run = command_host,
    .summary = "Serve models over HTTP, with the Triton and KServe v2 protocol.",
    .details = "Each model is served under its NAME, and switches to a new build when its tag "
               "moves. A bundle (.zip) works too; a model's file needs `croft submit` first. To "
               "listen on an address other than localhost, set CROFT_API_KEY.",
    .examples = "croft host embed:prod resnet:prod --listen=127.0.0.1:8000",
    .flags = DEVICE_FLAGS | FLAG_BIT(FUNCTION) | FLAG_BIT(HOST_LISTEN) | FLAG_BIT(MAX_BATCH) |
             FLAG_BIT(QUEUE) | FLAG_BIT(CERTIFICATE) | FLAG_BIT(PRIVATE_KEY) | FLAG_BIT(INTERVAL) |
             FLAG_BIT(FARM),
    .reworded = HOST_HELP,
};
