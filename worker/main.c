// croft-worker: the only program that links LLVM. `croft` starts it, having checked its flags.
#include <getopt.h>
#include <malloc.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "worker/confined.h"
#include "worker/job.h"
#include "worker/slots.h"

enum { MAX_SLOTS = 1024 };

static const struct option FLAGS[] = {
    {"farm", required_argument, NULL, 'f'},
    {"jobs", required_argument, NULL, 'j'},
    {"exit-when-idle", required_argument, NULL, 'i'},
    {"job-seconds", required_argument, NULL, 's'},
    {"job-memory", required_argument, NULL, 'm'},
    {"tied", no_argument, NULL, 't'},
    {"dump", no_argument, NULL, 'd'},
    {"confined", required_argument, NULL, 'c'},
    {0},
};

static Status dump(Error *error) {
    SCOPED(Buffer) wire = {0};
    TRY(file_read("/dev/stdin", &wire, error));
    SCOPED(Message) reply = {0};
    job_dump(buffer_bytes(&wire), &reply);
    buffer_clear(&wire);
    TRY(message_encode(&reply, &wire, error));
    return fwrite(wire.data, 1, wire.size, stdout) == wire.size && fflush(stdout) == 0
               ? STATUS_OK
               : error_from_errno(error, "cannot write to standard output");
}

static void take_option(int flag, int64_t number, WorkerOptions *options) {
    if (flag == 'f') {
        options->address.url = optarg;
    } else if (flag == 'j' && number <= MAX_SLOTS) {
        options->slots = (int)number;
    } else if (flag == 'i') {
        options->idle_seconds = (double)number;
    } else if (flag == 's') {
        options->job_seconds = (double)number;
    } else if (flag == 'm') {
        options->job_memory_bytes = number;
    } else if (flag == 't') {
        options->tied = true;
    }
}

static Status run(int argc, char **argv, Error *error) {
    WorkerOptions options = {farm_address_from_environment(getenv("CROFT_FARM")), .slots = 1,
                             .idle_seconds = INFINITY, .job_seconds = 600,
                             .job_memory_bytes = INT64_C(8) << 30};
    int flag = 0;
    while ((flag = getopt_long(argc, argv, "", FLAGS, NULL)) > 0 && flag != '?') {
        int64_t number = optarg ? strtoll(optarg, NULL, 10) : 0;
        take_option(flag, number, &options);
        if (flag == 'd') {
            return dump(error);
        }
        if (flag == 'c') {
            return confined_serve(number, error);
        }
    }
    if (flag == '?' || optind < argc || !options.address.url || options.slots < 1) {
        return FAIL(error, STATUS_USAGE, "start it with `croft worker`: see `croft worker --help`");
    }
    return slots_run(&options, error);
}

int main(int argc, char **argv) {
    signal(SIGPIPE, SIG_IGN);
    // A sandbox keeps its heap from job to job, and does not fault it in anew for each.
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_TOP_PAD, 4 << 20);
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 128 << 20);
    Error error = {0};
    Status status = run(argc, argv, &error);
    if (status != STATUS_OK) {
        fprintf(stderr, "croft-worker: error: %s\n", error.message);
    }
    _exit(status_info(status)->exit_status);
}
