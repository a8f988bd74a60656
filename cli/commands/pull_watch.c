// croft pull --watch: keeps a device on the builds that some references stand for.
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "cli/commands/pull.h"
#include "cli/following.h"
#include "runner/cache/sample.h"

typedef struct {
    const Invocation *invocation;
    atomic_bool lost_output;
} Watch;

static Status print_switch(void *context, int number, const PullReport *report, Error *error) {
    (void)number;
    Watch *watch = context;
    flockfile(stdout);
    Status status = pull_print_report(watch->invocation, report, error);
    watch->lost_output = fflush(stdout) != 0 || ferror(stdout);
    funlockfile(stdout);
    return status;
}

static void warn(void *context, int number, const Error *error) {
    (void)context;
    (void)number;
    fprintf(stderr, "croft: warning: %s; still watching\n", error->message);
}

static bool has_lost_output(void *context) {
    return ((Watch *)context)->lost_output;
}

// A pull that is cut off changes nothing, so there is nothing to finish.
static void stop(int signal_number) {
    (void)signal_number;
    _exit(0);
}

Status pull_watch(const Invocation *invocation, Error *error) {
    SCOPED(DeviceChoice) choice = {0};
    TRY(device_choice_open(&choice, invocation, error));
    signal(SIGINT, stop);
    signal(SIGTERM, stop);
    Watch watch = {invocation};
    FollowHooks hooks = {&watch, print_switch, warn, .interruption = {has_lost_output, &watch}};
    TRY(following_run(invocation, &choice, invocation->operands, &hooks, error));
    return FAIL(error, STATUS_FAILED, "cannot write to standard output");
}

Status pull_try(const Invocation *invocation, Error *error) {
    SCOPED(DeviceChoice) choice = {0};
    Digest manifest;
    TRY(as_usage(digest_read(flag_text(invocation, FLAG_TRY, NULL), &manifest, error), error));
    TRY(device_choice_open(&choice, invocation, error));
    return sample_try_build(&choice.request, &manifest, error);
}
