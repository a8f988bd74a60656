// croft pull --watch: keeps a device on the build that a reference stands for.
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/random.h"
#include "base/stopwatch.h"
#include "cli/commands/pull.h"
#include "runner/asking.h"

static const double DEFAULT_INTERVAL_SECONDS = 2;
static const double LONGEST_RETRY_SECONDS = 60;
static const double SILENCE_SECONDS = 30; // a watcher keeps nobody waiting

typedef struct {
    const Invocation *invocation;
    DeviceChoice *choice;
    const BuildRequest *request; // the choice's
    double interval_seconds;
    Digest reported; // the manifest of the build that was last printed
    int64_t epoch;   // of the farm's last answer
    // A build that cannot be pulled is tried less and less often, until the reference moves again.
    Digest failed;
    double retry_at, retry_seconds;
    Error warned;
} Watch;

static Status read_interval(const Invocation *invocation, double *seconds, Error *error) {
    const char *text = flag_text(invocation, FLAG_INTERVAL, NULL);
    char *end = "";
    *seconds = text ? strtod(text, &end) : DEFAULT_INTERVAL_SECONDS;
    if (*end || !(*seconds >= 0.01 && *seconds <= 86400)) {
        return FAIL(error, STATUS_USAGE, "--interval takes seconds, from 0.01 to 86400, not \"%s\"",
                    text);
    }
    return STATUS_OK;
}

// All zeros if the device has none.
static Digest current_manifest(const BuildRequest *request) {
    Record record;
    Error ignored;
    return record_find(&request->cache, &request->reference, build_request_kind(request), &record,
                       &ignored) == STATUS_OK
               ? record.manifest
               : (Digest){0};
}

static Status pull_and_report(Watch *watch, const Digest *newest, Error *error) {
    PullReport report;
    if (device_choice_renew(watch->choice, error) != STATUS_OK ||
        pull_from_farm(watch->invocation, watch->request, &report, error) != STATUS_OK) {
        bool again = digest_equal(newest, &watch->failed);
        watch->retry_seconds = again ? fmin(2 * watch->retry_seconds, LONGEST_RETRY_SECONDS) : 1;
        watch->retry_at = stopwatch_seconds() + watch->retry_seconds;
        watch->failed = *newest;
        return error->status;
    }
    watch->failed = (Digest){0};
    watch->reported = current_manifest(watch->request);
    TRY(pull_print_report(watch->invocation, watch->request->reference.name, &report, error));
    fflush(stdout);
    return STATUS_OK;
}

static Status ask(Watch *watch, Digest *newest, Error *error) {
    const BuildRequest *request = watch->request;
    const char *url = farm_url(watch->invocation);
    if (!url) {
        return pull_ask_farm(watch->invocation, request, newest, error);
    }
    FarmAddress address = farm_address_from_environment(url);
    address.answer_seconds = SILENCE_SECONDS;
    address.patience_seconds = 0;
    SCOPED(OpenClient) client = NULL;
    TRY(client_open(&address, &client, error));
    int64_t before = watch->epoch;
    Question question = {&request->cache, client, address.url, &request->reference, &watch->epoch};
    TRY(asking_poll(&question, newest, error));
    // A restored farm may not know that this device follows the tag, until it pulls again.
    if (watch->epoch != before) {
        watch->reported = (Digest){0};
    }
    return STATUS_OK;
}

// `hopeless` tells a failure that no waiting mends, such as a wrong URL or token.
static Status look(Watch *watch, bool *hopeless, Error *error) {
    Digest current = current_manifest(watch->request);
    Digest newest = current;
    Status status = ask(watch, &newest, error);
    *hopeless = status == STATUS_USAGE || status == STATUS_UNAUTHORIZED || status == STATUS_INVALID;
    TRY(status);
    if (digest_equal(&newest, &watch->failed) && stopwatch_seconds() < watch->retry_at) {
        return STATUS_OK;
    }
    if (!digest_equal(&newest, &current) || !digest_equal(&newest, &watch->reported)) {
        TRY(pull_and_report(watch, &newest, error));
    }
    watch->warned.status = STATUS_OK;
    return STATUS_OK;
}

// A pull that is cut off changes nothing, so there is nothing to finish.
static void stop(int signal_number) {
    (void)signal_number;
    _exit(0);
}

Status pull_watch(const Invocation *invocation, DeviceChoice *choice, Error *error) {
    Watch watch = {invocation, choice, &choice->request};
    TRY(read_interval(invocation, &watch.interval_seconds, error));
    signal(SIGINT, stop);
    signal(SIGTERM, stop);
    signal(SIGPIPE, SIG_IGN);
    while (!ferror(stdout)) {
        bool hopeless = false;
        Status status = look(&watch, &hopeless, error);
        if (hopeless) {
            return status;
        }
        // The cause of a failed connection has times in it, and so differs from try to try.
        if (status != STATUS_OK &&
            (status != watch.warned.status ||
             (status != STATUS_UNREACHABLE && strcmp(error->message, watch.warned.message) != 0))) {
            fprintf(stderr, "croft: warning: %s; still watching\n", error->message);
            watch.warned = *error;
        }
        // At random, so that devices that started together drift apart.
        double share = 0.75 + ((double)(random_integer() % 1000) / 4000);
        struct timespec pause = timespec_of_seconds(watch.interval_seconds * share);
        nanosleep(&pause, NULL);
    }
    return FAIL(error, STATUS_FAILED, "cannot write to standard output");
}
