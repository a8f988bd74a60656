#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "artifacts/reference.h"
#include "base/file.h"
#include "base/npy.h"
#include "base/stopwatch.h"
#include "tester/job_state.h"
#include "tester/remote_plan.h"
#include "tester/search.h"

enum {
    // A build that looks too slow is timed again, in turn with its baseline.
    MOST_ROUNDS = 5,
    LOCK_PAUSE_MICROSECONDS = 20000,
};

static void Job_release(Job *job) {
    FOR_EACH (path, job->files) {
        unlink(*path);
    }
    FOR_EACH (output, job->outputs) {
        NamedTensor_release(output);
    }
    FetchedTensors_release(&job->given);
    FetchedTensors_release(&job->agreed_results);
    FileLock_release(&job->turn);
    Message_release(&job->result);
    Arena_release(&job->arena);
}

static Status read_job(Job *job, json_t *offer, Error *error) {
    json_t *baseline = NULL;
    json_t *fields = NULL;
    const char *what = "the farm's job";
    TRY(json_read(offer, what, error, "{s:F, s:o}", "lease_seconds", &job->lease_seconds, "job",
                  &fields));
    TRY(json_read(fields, what, error, "{s?I, s:I, s:s, s:s, s:I, s:o, s:o, s:F}", "seed",
                  &job->seed, "run", &job->run, "build", &job->build, "function", &job->function,
                  "calls", &job->calls, "inputs", &job->input_types, "expected",
                  &job->expected_types, "tolerance", &job->checks.tolerance));
    TRY(json_read(fields, what, error, "{s:o, s:b, s:F, s:F, s:o, s:b}", "baseline", &baseline,
                  "needs_baseline", &job->needs_baseline, "max_slowdown_percent",
                  &job->max_slowdown_percent, "max_drift", &job->checks.max_drift, "agreed",
                  &job->agreed, "shares_results", &job->shares_results));
    job->baseline = json_string_value(baseline);
    job->new_tokens = json_integer_value(json_object_get(fields, "new_tokens"));
    // They become operands, where they must not pass for a flag or a file.
    TRY(reference_parse(job->build, &(Reference){0}, error));
    return job->baseline ? reference_parse(job->baseline, &(Reference){0}, error) : STATUS_OK;
}

// A farm that is away is no reason to stop: it may be back before the job ends. It allows for the
// silence while `busy_bytes` are sent or read.
static void beat(Job *job, size_t busy_bytes) {
    json_t *request = json_pack("{s:I}", "busy_bytes", (json_int_t)busy_bytes);
    SCOPED(Message) reply = {0};
    Error ignored;
    job->lost = job_post(job, "heartbeat", request, &reply, &ignored) == STATUS_OK &&
                !json_is_true(json_object_get(reply.json, "held"));
    job->last_beat = stopwatch_seconds();
}

Status job_keep_lease(Job *job, Error *error) {
    if (stopwatch_seconds() - job->last_beat >= job->lease_seconds / 4) {
        beat(job, 0);
    }
    return job->lost ? FAIL(error, STATUS_CONFLICT,
                            "the farm cancelled this run, or gave it to another runner")
                     : STATUS_OK;
}

// The runners of one home take turns, or each would time the other's work too.
static Status wait_for_turn(Job *job, Error *error) {
    const char *path = arena_format(&job->arena, "%s/turn", job->runner->home);
    Status status = STATUS_OK;
    while ((status = file_lock(path, LOCK_ALONE_IF_FREE, &job->turn, error)) == STATUS_CONFLICT) {
        TRY(job_keep_lease(job, error));
        usleep(LOCK_PAUSE_MICROSECONDS);
    }
    return status;
}

static const char *add_file(Job *job, const char *stem, int number, const char *extension) {
    const char *path =
        arena_format(&job->arena, "%s/%s-%d.%s", job->runner->home, stem, number, extension);
    PUSH(&job->arena, &job->files, path);
    return path;
}

Status job_post(Job *job, const char *route, json_t *request, Message *reply, Error *error) {
    json_object_set_new(request, "session", json_of_digest(&job->runner->session));
    return client_post(job->runner->client,
                       arena_format(&job->arena, "/v1/runs/%lld/%s", job->run, route), request,
                       reply, error);
}

static Status fetch_part(void *context, int64_t number, Message *part, Error *error) {
    Job *job = context;
    return job_post(job, "fetch",
                    json_pack("{s:I, s:I}", "of_run", job->fetching, "part", (json_int_t)number),
                    part, error);
}

static Status send_part(void *context, int64_t number, Message *part, Error *error) {
    Job *job = context;
    beat(job, part->attachments.items[0].size);
    part->json = json_pack("{s:o, s:I}", "session", json_of_digest(&job->runner->session), "part",
                           (json_int_t)number);
    SCOPED(Message) reply = {0};
    return client_call(job->runner->client, "POST",
                       arena_format(&job->arena, "/v1/runs/%lld/parts", job->run), part, &reply,
                       error);
}

static Status write_prompt(Job *job, const HostTensor *prompt, Error *error) {
    const char *path = add_file(job, "prompt", 0, "npy");
    PUSH(&job->arena, &job->input_flags, arena_format(&job->arena, "--tokens=@%s", path));
    PUSH(&job->arena, &job->input_flags,
         arena_format(&job->arena, "--new-tokens=%lld", job->new_tokens));
    return npy_write(path, prompt, error);
}

static Status fetch_given(Job *job, Error *error) {
    SCOPED(Json) types = json_copy(job->input_types);
    json_array_extend(types, job->expected_types);
    TRY(tensor_parts_fetch(types, fetch_part, job, add_file(job, "given", 0, "bin"), &job->given,
                           error));
    for (int i = 0; i < job->given.tensors.count; i++) {
        const HostTensor *tensor = job->given.tensors.items[i];
        if ((size_t)i >= json_array_size(job->input_types)) {
            PUSH(&job->arena, &job->checks.expected, tensor);
            continue;
        }
        if (!tensor) {
            return FAIL(error, STATUS_INVALID, "input %d has no type", i);
        }
        PUSH(&job->arena, &job->checks.inputs, tensor);
        if (job->new_tokens) {
            TRY(write_prompt(job, tensor, error));
            continue;
        }
        const char *path = add_file(job, "input", i, "bin");
        Bytes elements = host_tensor_bytes(tensor);
        TRY(file_write(path, &elements, 1, error));
        PUSH(&job->arena, &job->input_flags,
             arena_format(&job->arena, "--input=%s=@%s", tensor_type_text(&tensor->type).text,
                          path));
    }
    return STATUS_OK;
}

static Status fetch_agreed(Job *job, Error *error) {
    json_t *types = NULL;
    TRY(json_read(job->agreed, "the farm's job", error, "{s:I, s:s, s:o}", "run", &job->fetching,
                  "runner", &job->checks.agreed_runner, "results", &types));
    TRY(tensor_parts_fetch(types, fetch_part, job, add_file(job, "agreed", 0, "bin"),
                           &job->agreed_results, error));
    job->checks.agreed = job->agreed_results.tensors;
    return STATUS_OK;
}

TextList job_output_flags(Job *job, const char *stem, size_t count) {
    TextList flags = {0};
    for (int i = 0; (size_t)i < count; i++) {
        PUSH(&job->arena, &flags,
             arena_format(&job->arena, "--output=@%s", add_file(job, stem, i, "npy")));
    }
    return flags;
}

static void add_words(Job *job, TextList *words, const TextList *more) {
    FOR_EACH (word, *more) {
        PUSH(&job->arena, words, *word);
    }
}

static Status run_child(Job *job, const char *command, const char *build, const TextList *flags,
                        json_t **report, Error *error) {
    SCOPED(Child) child = {0};
    TextList words = {0};
    add_words(job, &words, &(TextList){(const char *[]){command, build, "--json"}, 3});
    add_words(job, &words, &job->runner->device_flags);
    add_words(job, &words, flags);
    TRY(child_start(&child, &words, add_file(job, "messages", 0, "txt"), error));
    while (!child_wait(&child, fmin(job->lease_seconds / 8, 0.5))) {
        TRY(job_keep_lease(job, error));
        if (stopwatch_seconds() > job->deadline) {
            return FAIL(error, STATUS_FAILED,
                        "it was stopped after %" PRId64
                        " seconds: raise --job-seconds on `croft runner`",
                        job->runner->job_seconds);
        }
    }
    TRY(child_outcome(&child, error));
    TRY(json_parse(buffer_bytes(&child.output), "the report of a child process", report, error));
    return job_keep_lease(job, error);
}

Status job_pull(Job *job, const char *build, json_t **report, Error *error) {
    return run_child(job, "pull", build, &(TextList){0}, report, error);
}

Status job_bench(Job *job, const char *build, int64_t calls, const TextList *outputs,
                 json_t **report, Error *error) {
    TextList flags = {0};
    PUSH(&job->arena, &flags, "--profile");
    PUSH(&job->arena, &flags, arena_format(&job->arena, "--function=%s", job->function));
    PUSH(&job->arena, &flags, arena_format(&job->arena, "--seed=%lld", job->seed));
    if (calls > 0) {
        PUSH(&job->arena, &flags, arena_format(&job->arena, "--calls=%" PRId64, calls));
    }
    add_words(job, &flags, &job->input_flags);
    add_words(job, &flags, outputs);
    return run_child(job, "bench", build, &flags, report, error);
}

static double median_of(const Job *job, const char *key) {
    const json_t *kept = json_object_get(job->result.json, key);
    return kept ? json_number_value(json_object_get(kept, "median_ms")) : INFINITY;
}

// Keeps the build's best round under `key`: noise only ever adds time.
static Status measure(Job *job, const char *build, const char *key, const TextList *outputs,
                      Error *error) {
    if (!json_object_get(job->result.json, key)) {
        SCOPED(Json) pulled = NULL;
        TRY(job_pull(job, build, &pulled, error));
    }
    SCOPED(Json) report = NULL;
    TRY(job_bench(job, build, job->calls, outputs, &report, error));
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

// Its results may be more or fewer than the build's.
static Status measure_baseline(Job *job, Error *error) {
    if (!json_object_get(job->result.json, "baseline")) {
        SCOPED(Arena) arena = {0};
        Manifest manifest;
        Plan plan;
        TRY(remote_plan_read(job->runner->client, job->baseline, job->function, &arena, &manifest,
                             &plan, error));
        job->baseline_output_flags =
            job_output_flags(job, "baseline", job->new_tokens ? 1 : (size_t)plan.results.count);
    }
    return measure(job, job->baseline, "baseline", &job->baseline_output_flags, error);
}

static Status measure_both(Job *job, Error *error) {
    job->output_flags = job_output_flags(job, "result", json_array_size(job->expected_types));
    for (int round = 0; round == 0 || (round < MOST_ROUNDS && looks_too_slow(job)); round++) {
        TRY(measure(job, job->build, "measured", &job->output_flags, error));
        if (job->baseline && measure_baseline(job, error) != STATUS_OK) {
            if (job->needs_baseline || job->lost) {
                return error_prefix(error, "cannot time the baseline %s", job->baseline);
            }
            job->baseline = NULL;
            job->baseline_output_flags.count = 0;
        }
    }
    return STATUS_OK;
}

Status job_read_outputs(Job *job, const TextList *flags, NamedTensors *files, TensorList *tensors,
                        Error *error) {
    FOR_EACH (flag, *flags) {
        PUSH(&job->arena, files, (NamedTensor){0});
        NamedTensor *output = &files->items[files->count - 1];
        TRY(value_parse(strchr(*flag, '@'), output, error));
        HostTensor *tensor = NEW(&job->arena, HostTensor);
        *tensor = output->tensor;
        PUSH(&job->arena, tensors, tensor);
    }
    return STATUS_OK;
}

static Status check_results(Job *job, TensorList results, Error *error) {
    size_t bytes = 0;
    FOR_EACH (result, results) {
        bytes += host_tensor_bytes(*result).size;
    }
    beat(job, bytes);
    double drift = -1;
    Status status = result_checks_apply(&job->checks, results, &drift, error);
    if (drift >= 0 && isfinite(drift)) {
        json_object_set_new(job->result.json, "drift", json_real(drift));
    }
    return status;
}

// Only those that have no expected value.
static Status share_results(Job *job, TensorList results, Error *error) {
    for (int i = 0; i < results.count; i++) {
        results.items[i] = job->checks.expected.items[i] ? NULL : results.items[i];
    }
    TRY(tensor_parts_send(results, send_part, job, error));
    json_object_set_new(job->result.json, "shared", tensor_parts_types(results));
    return STATUS_OK;
}

static Status test(Job *job, Error *error) {
    TRY(json_is_object(job->agreed) ? fetch_agreed(job, error) : STATUS_OK);
    job->deadline = stopwatch_seconds() + (double)job->runner->job_seconds;
    TRY(measure_both(job, error));
    TensorList results = {0};
    TRY(job_read_outputs(job, &job->output_flags, &job->outputs, &results, error));
    TRY(job_read_outputs(job, &job->baseline_output_flags, &job->outputs, &job->checks.baseline,
                         error));
    TRY(check_results(job, results, error));
    TRY(job->shares_results ? share_results(job, results, error) : STATUS_OK);
    fprintf(stderr, "%s: median %.4g ms\n", job->build, median_of(job, "measured"));
    return STATUS_OK;
}

static Status perform(Job *job, json_t *fields, Error *error) {
    TRY(wait_for_turn(job, error));
    TRY(fetch_given(job, error));
    return json_object_get(fields, "tuning") ? search_run(job, fields, error) : test(job, error);
}

Status runner_do_job(const Runner *runner, const Message *offer, Error *error) {
    SCOPED(Job) job = {runner, .last_beat = stopwatch_seconds()};
    TRY(read_job(&job, offer->json, error));
    job.result.json = json_pack("{s:o}", "session", json_of_digest(&runner->session));
    Error failure;
    if (perform(&job, json_object_get(offer->json, "job"), &failure) != STATUS_OK) {
        if (!runner->is_quiet) {
            fprintf(stderr, "%s: %s\n", job.build, failure.message);
        }
        json_object_set_new(job.result.json, "failure", json_of_text(failure.message));
    }
    SCOPED(Message) reply = {0};
    return client_call(runner->client, "POST", arena_format(&job.arena, "/v1/runs/%lld", job.run),
                       &job.result, &reply, error);
}
