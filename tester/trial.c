#include "tester/trial.h"

#include <math.h>
#include <string.h>

#include "base/stopwatch.h"
#include "runner/cache/collect.h"
#include "runner/cache/record.h"
#include "tester/remote_plan.h"

enum { SAMPLE_MS = 100, MOST_CALLS = 2000 };
// A candidate has hung if it takes so much longer than any sample of the model did.
enum { HANG_FACTOR = 10, HANG_SECONDS = 10 };

// Past this, a kernel that uses fewer threads would win here, and lose on an idle machine.
static const double MOST_WAITING_SHARE = 0.05;

static Digest plan_for(const TrialBench *bench, const Manifest *manifest) {
    Digest plan = {0};
    FOR_EACH (built, manifest->targets) {
        if (strcmp(target_text(&built->target).text, bench->target) != 0 ||
            (built->hardware && strcmp(built->hardware, bench->job->runner->hardware) != 0)) {
            continue;
        }
        FOR_EACH (function, built->functions) {
            plan = strcmp(function->name, bench->function) == 0 ? function->plan : plan;
        }
    }
    return plan;
}

Status trial_bench_open(TrialBench *bench, Error *error) {
    Job *job = bench->job;
    job->deadline = stopwatch_seconds() + (double)job->runner->job_seconds;
    SCOPED(Json) pulled = NULL;
    TRY(job_pull(job, job->build, &pulled, error));
    TRY(json_read(pulled, "the report of `croft pull`", error, "{s:s}", "target", &bench->target));
    bench->target = arena_format(&job->arena, "%s", bench->target);
    Manifest manifest;
    Plan plan;
    TRY(remote_plan_read(job->runner->client, job->build, job->function, &job->arena, &manifest,
                         &plan, error));
    bench->function = plan.function;
    bench->given_plan = plan_for(bench, &manifest);
    job->output_flags = job_output_flags(job, "result", json_array_size(job->expected_types));
    return STATUS_OK;
}

static Status await_build(Trial *trial, json_int_t build, Error *error) {
    Job *job = trial->bench->job;
    const char *path = arena_format(&trial->arena, "/v1/builds/%lld?wait=%g", build,
                                    fmin(job->lease_seconds / 8, 1));
    double deadline = stopwatch_seconds() + (double)job->runner->job_seconds;
    const char *state = "building";
    while (strcmp(state, "building") == 0) {
        if (stopwatch_seconds() > deadline) {
            return FAIL(
                error, STATUS_FAILED,
                "no worker compiled the tuning candidate within the runner's --job-seconds");
        }
        TRY(job_keep_lease(job, error));
        TRY(client_call(job->runner->client, "GET", path, NULL, &trial->status, error));
        TRY(json_read(trial->status.json, "the farm's reply", error, "{s:s}", "state", &state));
    }
    return strcmp(state, "ready") == 0
               ? STATUS_OK
               : json_read_error(json_object_get(trial->status.json, "failure"), error);
}

static const json_t *reported(const Trial *trial, const char *part) {
    return json_object_get(json_object_get(trial->status.json, "schedules"), part);
}

Status trial_build(TrialBench *bench, RecipeSchedules schedules, Trial *trial, Error *error) {
    Job *job = bench->job;
    trial->bench = bench;
    SCOPED(Message) reply = {0};
    TRY(job_post(job, "trials",
                 json_pack("{s:s, s:s, s:o}", "target", bench->target, "function", bench->function,
                           "schedules", json_of_schedules(schedules)),
                 &reply, error));
    json_int_t build = 0;
    TRY(json_read(reply.json, "the farm's reply", error, "{s:I}", "build", &build));
    TRY(await_build(trial, build, error));
    TRY(json_read_digest(reported(trial, "passes"), &trial->passes, error));
    trial->reference = arena_format(&trial->arena, TRIAL_NAME "@%lld", -build);
    Manifest manifest;
    TRY(remote_plan_read(job->runner->client, trial->reference, bench->function, &trial->arena,
                         &manifest, &trial->plan, error));
    trial->plan_digest = plan_for(bench, &manifest);
    return STATUS_OK;
}

bool trial_took(const Trial *trial, const Digest *key) {
    const char *digest = NULL;
    json_t *taken = NULL;
    json_object_foreach((json_t *)reported(trial, "keys"), digest, taken) {
        if (json_is_string(taken) && strcmp(json_string_value(taken), digest_text(key).text) == 0) {
            return true;
        }
    }
    return false;
}

TextList trial_alternatives(const Trial *trial, const Digest *key, Arena *arena) {
    const json_t *listed = json_object_get(reported(trial, "alternatives"), digest_text(key).text);
    TextList alternatives = {0};
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const char *record = json_string_value(json_array_get(listed, i));
        PUSH(arena, &alternatives, arena_format(arena, "%s", record ? record : ""));
    }
    return alternatives;
}

// What is left after a failure here goes with the cache's next collection.
static Status evict(const Trial *trial, Error *error) {
    Cache cache;
    Reference reference;
    Target target;
    SCOPED(FileLock) lock = {0};
    TRY(cache_open_at_home(&cache, error));
    TRY(reference_parse(trial->reference, &reference, error));
    TRY(target_parse(trial->bench->target, &target, error));
    TRY(cache_lock(&cache, &lock, error));
    record_remove(&cache, &reference, target_device_kind(&target));
    return cache_sweep(&cache, error);
}

void Trial_release(Trial *trial) {
    if (trial->reference) {
        evict(trial, &(Error){0});
    }
    Message_release(&trial->status);
    Arena_release(&trial->arena);
}

static void NamedTensors_release(NamedTensors *tensors) {
    FOR_EACH (tensor, *tensors) {
        NamedTensor_release(tensor);
    }
}

static Status check_results(Job *job, Error *error) {
    SCOPED(NamedTensors) files = {0};
    TensorList results = {0};
    TRY(job_read_outputs(job, &job->output_flags, &files, &results, error));
    return result_checks_apply(&job->checks, results, &(double){0}, error);
}

static Status read_sample(const Trial *trial, json_t *report, TrialSample *sample, Error *error) {
    static const char WHAT[] = "the report of `croft bench`";
    json_t *profile = NULL;
    double waiting = 0;
    int threads = 0;
    *sample = (TrialSample){0};
    TRY(json_read(report, WHAT, error, "{s:F, s:F, s:i, s:o}", "median_ms", &sample->ms,
                  "waiting_threads", &waiting, "threads", &threads, "profile", &profile));
    sample->disturbed = threads > 0 && waiting > MOST_WAITING_SHARE * threads;
    for (size_t i = 0; i < json_array_size(profile); i++) {
        KernelSample kernel = {0};
        const char *digest = NULL;
        TRY(json_read(json_array_get(profile, i), WHAT, error, "{s:s, s:F, s:F}", "digest", &digest,
                      "dispatches", &kernel.dispatches, "ms", &kernel.ms));
        const char *key = json_string_value(json_object_get(reported(trial, "keys"), digest));
        TRY(digest_read(key ? key : digest, &kernel.key, error));
        PUSH(&trial->bench->job->arena, &sample->kernels, kernel);
    }
    return STATUS_OK;
}

Status trial_sample(const Trial *trial, ResultUse use, TrialSample *sample, Error *error) {
    TrialBench *bench = trial->bench;
    Job *job = bench->job;
    TextList outputs = use == RESULTS_CHECKED ? job->output_flags : (TextList){0};
    if (use == RESULTS_KEPT) {
        outputs = job_output_flags(job, "baseline", (size_t)job->output_flags.count);
    }
    double started = stopwatch_seconds();
    job->deadline =
        started + (use == RESULTS_CHECKED ? HANG_SECONDS + (HANG_FACTOR * bench->longest_seconds)
                                          : (double)job->runner->job_seconds);
    SCOPED(Json) report = NULL;
    TRY(job_bench(job, trial->reference, bench->calls ? bench->calls : 1, &outputs, &report,
                  error));
    TRY(read_sample(trial, report, sample, error));
    if (use == RESULTS_CHECKED) {
        return check_results(job, error);
    }
    bench->longest_seconds = fmax(bench->longest_seconds, stopwatch_seconds() - started);
    if (use == RESULTS_KEPT) {
        bench->calls = (int64_t)fmin(ceil(SAMPLE_MS / sample->ms), MOST_CALLS);
        job->checks.expected = (TensorList){0};
        TRY(job_read_outputs(job, &outputs, &job->outputs, &job->checks.expected, error));
    }
    return STATUS_OK;
}

double sample_kernel_ms(const TrialSample *sample, const Digest *key) {
    double ms = 0;
    FOR_EACH (kernel, sample->kernels) {
        ms += digest_equal(&kernel->key, key) ? kernel->ms : 0;
    }
    return ms;
}

double sample_own_ms(const TrialSample *sample, const TrialSample *other) {
    double ms = 0;
    FOR_EACH (kernel, sample->kernels) {
        bool is_shared = false;
        FOR_EACH (theirs, other->kernels) {
            is_shared |= digest_equal(&kernel->key, &theirs->key) &&
                         kernel->dispatches == theirs->dispatches;
        }
        ms += is_shared ? 0 : kernel->ms;
    }
    return ms;
}
