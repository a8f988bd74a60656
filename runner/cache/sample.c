#include "runner/cache/sample.h"

#include "base/tolerance.h"

Status sample_explain_failure(Error *error) {
    // The message of a check in the model shows the value that failed it.
    return error->status == STATUS_INVALID
               ? FAIL(error, STATUS_FAILED,
                      "the model rejects its sample inputs: use `croft run` with the same inputs "
                      "to see why")
               : error_prefix(error, "the model fails on its sample inputs");
}

Status sample_check_result(const Sample *sample, const HostTensor *result, int number,
                           Error *error) {
    bool is_broken = tolerance_count_broken(result) > 0;
    FOR_EACH (input, sample->inputs) {
        is_broken = is_broken && tolerance_is_finite(&input->tensor);
    }
    return is_broken ? FAIL(error, STATUS_FAILED,
                            "result[%d] is NaN or infinite for its sample inputs, which are finite",
                            number)
                     : STATUS_OK;
}

// Leaves the sample empty if the build has none.
static Status read_sample(const Cache *cache, PulledBuild *build, Sample *sample, Error *error) {
    const ManifestWeight *file =
        manifest_weight(&build->manifest, MANIFEST_FILE_PREFIX SAMPLE_FILE);
    if (!file) {
        return STATUS_OK;
    }
    Bytes contents;
    TRY(pulled_load_weight(cache, build, file, &contents, error));
    return sample_decode(contents, sample, error);
}

// The default one, or the first where there is no default.
static const char *usual_function(const PulledBuild *build) {
    const ManifestFunction *function = build->target->functions.items;
    Error none;
    pulled_find_function(build, NULL, &function, &none);
    return function ? function->name : NULL;
}

static Status run_sample(Program *program, const Plan *plan, Sample *sample, Error *error) {
    if (sample->inputs.count != plan->inputs.count) {
        return FAIL(error, STATUS_INVALID, "the sample has %d inputs, but the model takes %d",
                    sample->inputs.count, plan->inputs.count);
    }
    HostTensor *inputs = NEW_ARRAY(&sample->arena, HostTensor, plan->inputs.count);
    for (int i = 0; i < plan->inputs.count; i++) {
        inputs[i] = sample->inputs.items[i].tensor;
    }
    HostTensor *results = NEW_ARRAY(&sample->arena, HostTensor, plan->results.count);
    if (program_call(program, inputs, results, NULL, error) != STATUS_OK) {
        return sample_explain_failure(error);
    }
    for (int i = 0; i < plan->results.count; i++) {
        TRY(sample_check_result(sample, &results[i], i, error));
    }
    return STATUS_OK;
}

Status sample_try_build(const BuildRequest *request, const Digest *manifest, Error *error) {
    if (!request->device) {
        return STATUS_OK;
    }
    SCOPED(PulledBuild) build = {0};
    SCOPED(Sample) sample = {0};
    TRY(pulled_read_manifest(&request->cache, manifest, &build, error));
    TRY(pulled_choose_target(request, false, &build, error));
    TRY(read_sample(&request->cache, &build, &sample, error));
    const char *name = sample.function ? sample.function : usual_function(&build);
    PulledFunction function;
    TRY(pulled_load_function(request, &build, name, &function, error));
    TRY(pulled_derive(request, &build, &function, error));
    ProgramParts parts = pulled_program_parts(&build, &function, false);
    SCOPED(OpenProgram) program = NULL;
    TRY(program_open(request->device, &parts, &program, error));
    return sample.function ? run_sample(program, &function.plan, &sample, error) : STATUS_OK;
}
