// croft worker: checks the flags, and becomes croft-worker.
#include <inttypes.h>
#include <unistd.h>

#include "cli/farm_choice.h"
#include "embedded/worker_process.h"
#include "runner/cpu/probe.h"

static const struct {
    Flag flag;
    int64_t least, most;
} PASSED_ON[] = {
    {FLAG_JOBS, 1, MAX_WORKER_JOBS},
    {FLAG_EXIT_WHEN_IDLE, 0, INT32_MAX},
    {FLAG_JOB_SECONDS, 1, INT32_MAX},
    {FLAG_JOB_MEMORY, 1, INT64_C(1) << 50},
};

static Status command_worker(const Invocation *invocation, Error *error) {
    const char *url = farm_url(invocation);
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
            PUSH(arena, &words,
                 arena_format(arena, "--%s=%" PRId64, flag_info(PASSED_ON[i].flag)->name, value));
        }
    }
    PUSH(arena, &words, NULL);
    Path path;
    TRY(worker_program_path(&path, error));
    execv(path.text, words.items);
    return error_from_errno(error, "cannot start %s", path.text);
}

static const FlagHelp WORKER_HELP[] = {
    {FLAG_FARM, "the farm's URL (default: $CROFT_FARM)"},
    {0},
};

const Command COMMAND_WORKER = {
    .name = "worker",
    .operands = "",
    .run = command_worker,
    .summary = "Compile a farm's jobs on this machine.",
    .details = "CROFT_TOKEN must have the scope work.",
    .examples = "croft worker --farm=https://farm.example:7420 --exit-when-idle=300",
    .flags = FLAG_BIT(JOBS) | FLAG_BIT(EXIT_WHEN_IDLE) | FLAG_BIT(JOB_SECONDS) |
             FLAG_BIT(JOB_MEMORY) | FLAG_BIT(FARM),
    .reworded = WORKER_HELP,
};
