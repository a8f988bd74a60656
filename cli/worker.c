// croft worker: checks the flags, and becomes croft-worker.
#include <inttypes.h>
#include <unistd.h>

#include "cli/connection.h"
#include "cli/worker_process.h"
#include "runner/cpu/probe.h"

static const struct {
    Flag flag;
    const char *name;
    int64_t least, most;
} PASSED_ON[] = {
    {FLAG_JOBS, "jobs", 1, MAX_WORKER_JOBS},
    {FLAG_EXIT_WHEN_IDLE, "exit-when-idle", 0, INT32_MAX},
    {FLAG_JOB_SECONDS, "job-seconds", 1, INT32_MAX},
    {FLAG_JOB_MEMORY, "job-memory", 1, INT64_C(1) << 50},
};

Status command_worker(const Invocation *invocation, Error *error) {
    const char *url = connection_url(invocation);
    if (!url) {
        return FAIL(error, STATUS_USAGE, "a worker needs a farm: give --farm or set CROFT_FARM");
    }
    Arena *arena = invocation->arena;
    LIST(char *) words = {0};
    PUSH(arena, &words, "croft-worker");
    PUSH(arena, &words, arena_format(arena, "--farm=%s", url));
    for (size_t i = 0; i < COUNT_OF(PASSED_ON); i++) {
        int64_t value = PASSED_ON[i].flag == FLAG_JOBS ? probe_threads() : -1;
        TRY(flag_integer(invocation, PASSED_ON[i].flag, PASSED_ON[i].least, PASSED_ON[i].most,
                         &value, error));
        if (value >= 0) {
            PUSH(arena, &words, arena_format(arena, "--%s=%" PRId64, PASSED_ON[i].name, value));
        }
    }
    PUSH(arena, &words, NULL);
    Path path;
    TRY(worker_program_path(&path, error));
    execv(path.text, words.items);
    return error_from_errno(error, "cannot start %s", path.text);
}
