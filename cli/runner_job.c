#include "cli/runner_job.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "artifacts/chunk.h"
#include "artifacts/reference.h"
#include "base/file.h"
#include "base/stopwatch.h"
#include "cli/child.h"

enum {
    // A build that looks too slow is timed again, in turn with its baseline.
    MOST_ROUNDS = 5,
    RESULTS_LIMIT_BYTES = BLOB_LIMIT_BYTES - (1 << 20),
    LOCK_PAUSE_MICROSECONDS = 20000,
};

typedef struct {
    const Runner *runner;
    Arena arena;
    json_int_t run, calls;
    int result_count;
    const char *build, *baseline, *function; // `baseline` may be NULL
    double max_slowdown_percent;             // negative if any will do
    double lease_seconds, last_beat, deadline;
    bool lost; // the farm no longer wants it
    FileLock turn;
    TextList files; // that it made
    TextList input_flags, output_flags;
    Message result;
} Job;

static void Job_release(Job *job) {
    FOR_EACH (path, job->files) {
        unlink(*path);
    }
    FileLock_release(&job->turn);
    Message_release(&job->result);
    Arena_release(&job->arena);
}

static Status read_job(Job *job, json_t *offer, Error *error) {
    json_t *baseline = NULL;
    TRY(json_read(offer, "the farm's job", error, "{s:F, s:{s:I, s:s, s:o, s:s, s:I, s:i, s:F}}",
                  "lease_seconds", &job->lease_seconds, "job", "run", &job->run, "build",
                  &job->build, "baseline", &baseline, "function", &job->function, "calls",
                  &job->calls, "results", &job->result_count, "max_slowdown_percent",
                  &job->max_slowdown_percent));
    job->baseline = json_string_value(baseline);
    // They become operands, where they must not pass for a flag or a file.
    TRY(reference_parse(job->build, &(Reference){0}, error));
    return job->baseline ? reference_parse(job->baseline, &(Reference){0}, error) : STATUS_OK;
}

// A farm that is away is no reason to stop: it may be back before the job ends.
static void beat(Job *job, size_t upload_bytes) {
    char path[64];
    snprintf(path, sizeof path, "/v1/runs/%lld/heartbeat", job->run);
    json_t *request = json_pack("{s:o, s:I}", "session", json_of_digest(&job->runner->session),
                                "upload_bytes", (json_int_t)upload_bytes);
    SCOPED(Message) reply = {0};
    Error ignored;
    job->lost = client_post(job->runner->client, path, request, &reply, &ignored) == STATUS_OK &&
                !json_is_true(json_object_get(reply.json, "held"));
    job->last_beat = stopwatch_seconds();
}

static Status keep_lease(Job *job, Error *error) {
    if (stopwatch_seconds() - job->last_beat >= job->lease_seconds / 4) {
        beat(job, 0);
    }
    return job->lost ? FAIL(error, STATUS_CONFLICT, "the farm no longer wants it") : STATUS_OK;
}

// The runners of one home take turns, or each would time the other's work too.
static Status wait_for_turn(Job *job, Error *error) {
    const char *path = arena_format(&job->arena, "%s/turn", job->runner->home);
    Status status = STATUS_OK;
    while ((status = file_lock(path, LOCK_ALONE_IF_FREE, &job->turn, error)) == STATUS_CONFLICT) {
        TRY(keep_lease(job, error));
        usleep(LOCK_PAUSE_MICROSECONDS);
    }
    TRY(status);
    job->deadline = stopwatch_seconds() + (double)job->runner->job_seconds;
    return STATUS_OK;
}

static const char *add_file(Job *job, const char *stem, int number, const char *extension) {
    const char *path =
        arena_format(&job->arena, "%s/%s-%d.%s", job->runner->home, stem, number, extension);
    PUSH(&job->arena, &job->files, path);
    return path;
}

static Status place_values(Job *job, const Message *offer, Error *error) {
    const json_t *types = json_object_get(json_object_get(offer->json, "job"), "inputs");
    for (int i = 0; i < offer->attachments.count; i++) {
        const char *type = NULL;
        TRY(json_read(json_array_get(types, (size_t)i), "an input's type", error, "s", &type));
        const char *path = add_file(job, "input", i, "bin");
        TRY(file_write(path, &offer->attachments.items[i], 1, error));
        PUSH(&job->arena, &job->input_flags,
             arena_format(&job->arena, "--input=%s=@%s", type, path));
    }
    for (int i = 0; i < job->result_count; i++) {
        PUSH(&job->arena, &job->output_flags,
             arena_format(&job->arena, "--output=@%s", add_file(job, "result", i, "npy")));
    }
    return STATUS_OK;
}

static void add_words(Job *job, TextList *words, const TextList *more) {
    FOR_EACH (word, *more) {
        PUSH(&job->arena, words, *word);
    }
}

static Status run_child(Job *job, const char *command, const char *build, const TextList *flags,
                        Child *child, Error *error) {
    TextList words = {0};
    add_words(job, &words, &(TextList){(const char *[]){command, build, "--json"}, 3});
    add_words(job, &words, &job->runner->device_flags);
    add_words(job, &words, flags);
    TRY(child_start(child, &words, add_file(job, "messages", 0, "txt"), error));
    while (!child_wait(child, fmin(job->lease_seconds / 8, 0.5))) {
        TRY(keep_lease(job, error));
        if (stopwatch_seconds() > job->deadline) {
            return FAIL(error, STATUS_FAILED,
                        "it was stopped after %" PRId64 " seconds: see the runner's --job-seconds",
                        job->runner->job_seconds);
        }
    }
    TRY(child_outcome(child, error));
    return keep_lease(job, error);
}

static double median_of(const Job *job, const char *key) {
    const json_t *kept = json_object_get(job->result.json, key);
    return kept ? json_number_value(json_object_get(kept, "median_ms")) : INFINITY;
}

// Keeps the build's best round under `key`: noise only ever adds time.
static Status measure(Job *job, const char *build, const char *key, const TextList *outputs,
                      Error *error) {
    if (!json_object_get(job->result.json, key)) {
        SCOPED(Child) pull = {0};
        TRY(run_child(job, "pull", build, &(TextList){0}, &pull, error));
    }
    TextList flags = {0};
    PUSH(&job->arena, &flags, "--profile");
    PUSH(&job->arena, &flags, arena_format(&job->arena, "--function=%s", job->function));
    if (job->calls > 0) {
        PUSH(&job->arena, &flags, arena_format(&job->arena, "--calls=%lld", job->calls));
    }
    add_words(job, &flags, &job->input_flags);
    add_words(job, &flags, outputs);
    SCOPED(Child) bench = {0};
    TRY(run_child(job, "bench", build, &flags, &bench, error));
    SCOPED(Json) report = NULL;
    TRY(json_parse(buffer_bytes(&bench.output), "the report of `croft bench`", &report, error));
    if (json_number_value(json_object_get(report, "median_ms")) < median_of(job, key)) {
        json_object_set(job->result.json, key, report);
    }
    return STATUS_OK;
}

static bool looks_too_slow(const Job *job) {
    return job->baseline && job->max_slowdown_percent >= 0 &&
           median_of(job, "measured") >
               median_of(job, "baseline") * (1 + (job->max_slowdown_percent / 100));
}

static Status attach_results(Job *job, Error *error) {
    size_t total_bytes = 0;
    FOR_EACH (flag, job->output_flags) {
        SCOPED(MappedFile) file = {0};
        TRY(file_map(strchr(*flag, '@') + 1, &file, error));
        total_bytes += file.bytes.size;
        if (total_bytes > RESULTS_LIMIT_BYTES) {
            return FAIL(error, STATUS_TOO_LARGE, "a test's results hold at most %d MiB",
                        RESULTS_LIMIT_BYTES >> 20);
        }
        message_attach_copy(&job->result, file.bytes);
    }
    beat(job, total_bytes);
    return STATUS_OK;
}

static Status perform(Job *job, const Message *offer, Error *error) {
    TRY(wait_for_turn(job, error));
    TRY(place_values(job, offer, error));
    for (int round = 0; round == 0 || (round < MOST_ROUNDS && looks_too_slow(job)); round++) {
        TRY(measure(job, job->build, "measured", &job->output_flags, error));
        if (job->baseline &&
            measure(job, job->baseline, "baseline", &(TextList){0}, error) != STATUS_OK) {
            return error_prefix(error, "cannot time the baseline %s", job->baseline);
        }
    }
    return attach_results(job, error);
}

Status runner_do_job(const Runner *runner, const Message *offer, Error *error) {
    SCOPED(Job) job = {runner, .last_beat = stopwatch_seconds()};
    TRY(read_job(&job, offer->json, error));
    job.result.json = json_pack("{s:o}", "session", json_of_digest(&runner->session));
    Error failure;
    if (perform(&job, offer, &failure) == STATUS_OK) {
        fprintf(stderr, "%s: median %.4g ms\n", job.build, median_of(&job, "measured"));
    } else {
        fprintf(stderr, "%s: %s\n", job.build, failure.message);
        json_object_set_new(job.result.json, "failure", json_of_text(failure.message));
        job.result.attachments.count = 0;
    }
    SCOPED(Message) reply = {0};
    return client_call(runner->client, "POST", arena_format(&job.arena, "/v1/runs/%lld", job.run),
                       &job.result, &reply, error);
}
