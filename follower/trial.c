#include "follower/trial.h"

#include "base/memory_file.h"
#include "base/stopwatch.h"
#include "tester/child.h"

enum { TRIAL_SECONDS = 600 };

static Status run_child(const TextList *words, const char *messages_path,
                        const Interruption *interruption, Error *error) {
    SCOPED(Child) child = {0};
    TRY(child_start(&child, words, messages_path, error));
    double deadline = stopwatch_seconds() + TRIAL_SECONDS;
    while (!child_wait(&child, INTERRUPTION_POLL_SECONDS)) {
        TRY(interruption_check(interruption, error));
        if (stopwatch_seconds() > deadline) {
            return FAIL(error, STATUS_FAILED,
                        "loading it and running its sample took more than %d seconds",
                        TRIAL_SECONDS);
        }
    }
    return child_outcome(&child, error);
}

Status trial_run(const TextList *device_flags, const BuildRequest *request, const Digest *manifest,
                 Error *error) {
    SCOPED(Arena) arena = {0};
    TextList words = {0};
    PUSH(&arena, &words, "pull");
    PUSH(&arena, &words, request->reference.name);
    PUSH(&arena, &words, arena_format(&arena, "--try=%s", digest_text(manifest).text));
    FOR_EACH (flag, *device_flags) {
        PUSH(&arena, &words, *flag);
    }
    // In memory, since the disk may be full.
    SCOPED(MemoryFile) messages = memory_file_create();
    return messages.descriptor < 0
               ? error_from_errno(error, "cannot start a process")
               : run_child(&words, messages.path, &request->interruption, error);
}
