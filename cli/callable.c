#include "cli/callable.h"

#include <inttypes.h>
#include <stdlib.h>

#include "cli/model_choice.h"
#include "cli/pulled_graph.h"
#include "cli/pulling.h"
#include "compiler/reference/reference.h"
#include "runner/opening.h"
#include "submit/compiled.h"

static void take_graph_signature(Callable *callable, const Graph *graph) {
    Arena *arena = callable->invocation->arena;
    FOR_EACH (port, graph->arguments) {
        if (port->tensor->node->kind == NODE_INPUT) {
            PUSH(arena, &callable->input_types, (NamedType){port->name, port->type});
        }
    }
    FOR_EACH (port, graph->results) {
        PUSH(arena, &callable->result_types, (NamedType){port->name, port->type});
    }
}

static void take_plan_signature(Callable *callable) {
    Arena *arena = callable->invocation->arena;
    const Plan *plan = &callable->plan;
    callable->input_types = ports_of_plan(arena, plan->inputs.items, plan->inputs.count);
    callable->result_types = ports_of_plan(arena, plan->results.items, plan->results.count);
}

static Status take_values(Callable *callable, Error *error) {
    callable->results =
        NEW_ARRAY(callable->invocation->arena, HostTensor, callable->result_types.count);
    Feeds *feeds = &callable->feeds;
    TRY(feeds_open(feeds, callable->invocation->arena, callable->invocation->flags[FLAG_INFEED],
                   callable->invocation->flags[FLAG_OUTFEED], &callable->input_types,
                   &callable->result_types, error));
    NamedTypes inputs = {callable->input_types.items, feeds->own_inputs};
    NamedTypes results = {callable->result_types.items, feeds->own_results};
    // The inputs of one replica stand for those of all.
    int shared = inputs.count / model_replica_count(&callable->file.model);
    if (callable->invocation->flags[FLAG_INPUT].count == shared) {
        inputs.count = shared;
    }
    CallTexts texts = flag_call_texts(callable->invocation);
    TRY(call_values_read(&callable->values, callable->invocation->arena, &texts, &inputs, &results,
                         error));
    for (int i = 0; i < feeds->own_inputs; i++) {
        feeds->inputs[i] = callable->values.inputs[i % inputs.count];
    }
    return STATUS_OK;
}

static void forget_weight(void *owner, int32_t buffer, Bytes contents) {
    (void)buffer;
    FOR_EACH (mapped, ((ModelFile *)owner)->checkpoint.files) {
        file_forget(&mapped->file, contents);
    }
    file_forget(&((ModelFile *)owner)->file, contents);
    model_forget(&((ModelFile *)owner)->model, contents);
}

static Status compile_file(Callable *callable, const ModelFunction *function, Error *error) {
    const BuildRequest *request = &callable->choice.request;
    Device *device = request->device;
    const Target *target = request->forced ? request->forced : &device->target;
    CompiledFunction compiled;
    TRY(compiled_function_get(&callable->file, function, target, &compiled, error));
    callable->plan = compiled.plan;
    callable->target = target_text(target);
    TargetText missing;
    if (!target_fits(&compiled.demands, &device->target, &missing)) {
        return FAIL(error, STATUS_UNSUPPORTED, "unsupported on %s, which lacks %s",
                    device->hardware, missing.text);
    }
    Bytes *contents = NEW_ARRAY(callable->invocation->arena, Bytes, compiled.plan.buffers.count);
    for (int i = 0; i < compiled.plan.buffers.count; i++) {
        const PlanBuffer *buffer = &compiled.plan.buffers.items[i];
        if (buffer->kind == PLAN_BUFFER_WEIGHT) {
            ModelTensor weight;
            TRY(model_file_weight(&callable->file, buffer->name, &weight, error));
            contents[i] = weight.data;
        }
    }
    ProgramParts parts = {&callable->plan, compiled.variants, contents,
                          forget_weight,   &callable->file,   callable->copies_weights};
    return program_open(device, &parts, &callable->program, error);
}

static Status open_file(Callable *callable, Error *error) {
    const ModelFunction *function = NULL;
    TRY(model_choice_open(&callable->file, callable->invocation, error));
    TRY(model_file_function(&callable->file, flag_text(callable->invocation, FLAG_FUNCTION, NULL),
                            &function, error));
    const char *target = flag_text(callable->invocation, FLAG_TARGET, NULL);
    TRY(target ? model_file_target(&callable->file, target, &callable->choice.forced, error)
               : STATUS_OK);
    take_graph_signature(callable, function->graph);
    TRY(take_values(callable, error));
    if (callable->choice.request.device) {
        return compile_file(callable, function, error);
    }
    callable->graph = function->graph;
    return STATUS_OK;
}

static Status load_build(void *context, PulledBuild *build, Error *error) {
    Callable *callable = context;
    const BuildRequest *request = &callable->choice.request;
    const char *wanted = flag_text(callable->invocation, FLAG_FUNCTION, NULL);
    if (!request->device) {
        PulledGraph opened = {0};
        TRY(pulled_graph_open(&request->cache, build, wanted, &callable->file.model, &opened,
                              error));
        callable->graph = opened.graph;
        callable->weights = opened.weights;
        take_graph_signature(callable, opened.graph);
        return STATUS_OK;
    }
    PulledFunction *function = NEW(&build->arena, PulledFunction);
    TRY(pulled_load_function(request, build, wanted, function, error));
    TRY(pulled_derive(request, build, function, error));
    callable->plan = function->plan;
    callable->target = target_text(&build->target->target);
    take_plan_signature(callable);
    ProgramParts parts = pulled_program_parts(build, function, callable->copies_weights);
    return program_open(request->device, &parts, &callable->program, error);
}

static Status ask_farm(void *context, const BuildRequest *request, Digest *manifest, Error *error) {
    return pull_ask_farm(((Callable *)context)->invocation, request, manifest, error);
}

static Status pull(void *context, const BuildRequest *request, Error *error) {
    return pull_from_farm(((Callable *)context)->invocation, request, &(PullReport){0}, error);
}

static void warn_of_old_build(void *context, const PulledBuild *build, const Error *error) {
    (void)context;
    fprintf(stderr, "croft: warning: running %s@%" PRId64 " as it was pulled: %s\n",
            build->manifest.name, build->manifest.build, error->message);
}

static Status open_build(Callable *callable, const char *operand, Error *error) {
    const Invocation *invocation = callable->invocation;
    BuildRequest *request = &callable->choice.request;
    static const Flag OF_FILES[] = {FLAG_WEIGHTS, FLAG_DIM, FLAG_REPLICAS};
    for (size_t i = 0; i < COUNT_OF(OF_FILES); i++) {
        if (flag_given(invocation, OF_FILES[i])) {
            return FAIL(error, STATUS_USAGE, "--%s is for a model's file; %s has its own",
                        flag_info(OF_FILES[i])->name, operand);
        }
    }
    if (!bundle_is_path(operand)) {
        TRY(as_usage(reference_parse(operand, &request->reference, error), error));
    }
    Opener opener = {farm_url(invocation), ask_farm, pull, warn_of_old_build, load_build, callable};
    TRY(build_open(request, operand, &opener, &callable->build, error));
    return take_values(callable, error);
}

Status callable_open(Callable *callable, const Invocation *invocation, Error *error) {
    const char *operand = invocation->operands.items[0];
    callable->invocation = invocation;
    callable->target = (TargetText){"reference"};
    callable->choice.runs_file = reference_is_path(operand) && !bundle_is_path(operand);
    int64_t seed = 0;
    TRY(flag_integer(invocation, FLAG_SEED, 0, INT64_MAX, &seed, error));
    callable->seed = (Seed){flag_given(invocation, FLAG_SEED), (uint64_t)seed};
    TRY(device_choice_open(&callable->choice, invocation, error));
    if (!callable->choice.request.device &&
        (flag_given(invocation, FLAG_TRACE) || flag_given(invocation, FLAG_PROFILE))) {
        return FAIL(error, STATUS_USAGE, "the reference device has no plan to trace or profile");
    }
    return callable->choice.runs_file ? open_file(callable, error)
                                      : open_build(callable, operand, error);
}

static Status find_weight(void *context, const char *name, int64_t bytes, const void **data,
                          Error *error) {
    Callable *callable = context;
    PulledBuild *build = &callable->build;
    ModelTensor weight = {0};
    if (!build->manifest.name) {
        TRY(model_file_weight(&callable->file, name, &weight, error));
        *data = weight.data.data;
        return STATUS_OK;
    }
    const ManifestWeight *listed = manifest_weight(&build->manifest, name);
    if (!listed || listed->bytes != bytes) {
        return FAIL(error, STATUS_INVALID, "the build has no weight '%s' of that size", name);
    }
    *data = callable->weights[listed - build->manifest.weights.items].data;
    return STATUS_OK;
}

static void free_reference_results(Callable *callable) {
    for (int i = 0; callable->graph && callable->results && i < callable->result_types.count; i++) {
        free((void *)callable->results[i].data);
        callable->results[i].data = NULL;
    }
}

static Status call_reference(Callable *callable, Error *error) {
    SCOPED(Arena) arena = {0};
    ReferenceTensor *inputs = NEW_ARRAY(&arena, ReferenceTensor, callable->input_types.count);
    ReferenceTensor *results = NEW_ARRAY(&arena, ReferenceTensor, callable->result_types.count);
    for (int i = 0; i < callable->input_types.count; i++) {
        const HostTensor *input = &callable->feeds.inputs[i];
        inputs[i] = (ReferenceTensor){input->type, (void *)input->data};
    }
    free_reference_results(callable);
    ReferenceCall call = {inputs, callable->input_types.count, find_weight, callable,
                          callable->seed};
    TRY(reference_run(callable->graph, &call, results, error));
    for (int i = 0; i < callable->result_types.count; i++) {
        callable->results[i] = (HostTensor){results[i].type, results[i].data};
    }
    return STATUS_OK;
}

Status callable_call(Callable *callable, const ProgramWatch *watch, Error *error) {
    if (callable->graph) {
        return call_reference(callable, error);
    }
    ProgramCall call = {callable->feeds.inputs, callable->resident, .watch = watch,
                        .seed = callable->seed};
    TRY(program_start(callable->program, &call, error));
    return program_finish(callable->program, callable->resident ? NULL : callable->results, error);
}

Status callable_keep_on_device(Callable *callable, Error *error) {
    Device *device = callable->choice.request.device;
    if (!device) {
        return STATUS_OK;
    }
    int count = callable->input_types.count;
    callable->resident = NEW_ARRAY(callable->invocation->arena, DeviceBuffer *, count);
    for (int i = 0; i < count; i++) {
        TRY(device->methods->import(device, host_tensor_bytes(&callable->feeds.inputs[i]),
                                    &callable->resident[i], error));
    }
    return device->methods->finish(device, error);
}

Status callable_fetch_results(Callable *callable, Error *error) {
    return callable->resident ? program_finish(callable->program, callable->results, error)
                              : STATUS_OK;
}

static void print_trace(void *context, const char *line) {
    (void)context;
    fprintf(stderr, "%s\n", line);
}

Status callable_call_first(Callable *callable, Error *error) {
    ProgramWatch watch = {flag_given(callable->invocation, FLAG_TRACE) ? print_trace : NULL};
    for (bool again = true; again;) {
        TRY(callable_call(callable, &watch, error));
        TRY(feeds_make_room(&callable->feeds, callable->results, &again, error));
    }
    return checkpoint_check_unchanged(&callable->file.checkpoint, error);
}

void Callable_release(Callable *callable) {
    free_reference_results(callable);
    OpenProgram_release(&callable->program);
    Device *device = callable->choice.request.device;
    for (int i = 0; callable->resident && i < callable->input_types.count; i++) {
        if (callable->resident[i]) {
            device->methods->release(device, callable->resident[i]);
        }
    }
    Feeds_release(&callable->feeds);
    CallValues_release(&callable->values);
    ModelFile_release(&callable->file);
    PulledBuild_release(&callable->build);
    DeviceChoice_release(&callable->choice);
}
