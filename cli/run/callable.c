#include "cli/run/callable.h"

#include "artifacts/generation.h"
#include "cli/pulling.h"
#include "compiler/import/foreign.h"
#include "submit/compiled.h"
#include "submit/declared.h"

static void take_graph_signature(Callable *callable, const Graph *graph) {
    declared_ports(callable->file.declared, graph, callable->invocation->arena,
                   &callable->input_types, &callable->result_types);
}

static Status take_values(Callable *callable, Error *error) {
    const Invocation *invocation = callable->invocation;
    callable->results = NEW_ARRAY(invocation->arena, HostTensor, callable->result_types.count);
    Feeds *feeds = &callable->feeds;
    TRY(feeds_open(feeds, invocation->arena, invocation->flags[FLAG_INFEED],
                   invocation->flags[FLAG_OUTFEED], &callable->input_types, &callable->result_types,
                   error));
    NamedTypes inputs = {callable->input_types.items, feeds->own_inputs};
    NamedTypes results = {callable->result_types.items, feeds->own_results};
    // The inputs of one replica stand for those of all.
    const Model *model = callable->build ? &callable->reference.source : &callable->file.model;
    int shared = inputs.count / model_replica_count(model);
    if (invocation->flags[FLAG_INPUT].count == shared) {
        inputs.count = shared;
    }
    CallTexts texts = flag_call_texts(invocation);
    TRY(call_values_read(&callable->values, invocation->arena, &texts, &inputs, &results, error));
    for (int i = 0; i < feeds->own_inputs; i++) {
        feeds->inputs[i] = callable->values.inputs[i % inputs.count];
    }
    return STATUS_OK;
}

static const Target *chosen_target(const Callable *callable) {
    const BuildRequest *request = &callable->choice.request;
    return request->forced ? request->forced : &request->device->target;
}

static Status compile_function(Callable *callable, const ModelFunction *function,
                               CompiledFunction *compiled, Error *error) {
    const Device *device = callable->choice.request.device;
    TRY(compiled_function_get(&callable->file, function, chosen_target(callable), compiled, error));
    TargetText missing;
    if (!target_fits(&compiled->demands, &device->target, &missing)) {
        return FAIL(error, STATUS_UNSUPPORTED, "unsupported on %s, which lacks %s",
                    device->hardware, missing.text);
    }
    return STATUS_OK;
}

static Status compile_file(Callable *callable, const ModelFunction *function, Error *error) {
    CompiledFunction compiled;
    TRY(compile_function(callable, function, &compiled, error));
    TRY(library_open_compiled(callable->choice.library, callable->file.path,
                              chosen_target(callable), &compiled.parts, &callable->library.model,
                              error));
    bool samples_on_gpu = prompts_are_given(callable->invocation) &&
                          !callable->choice.request.device->binds_host_memory;
    FOR_EACH (other, callable->file.functions) {
        if (samples_on_gpu && strcmp(other->recipe.function, SAMPLER_FUNCTION) == 0) {
            TRY(compile_function(callable, other, &compiled, error));
            library_set_sampler(callable->library.model, &compiled.parts);
        }
    }
    FOR_EACH (weight, callable->file.weights) {
        const char *name = manifest_file_name(weight->name);
        if (name) {
            library_add_file(callable->library.model,
                             (CroftFile){name, weight->data.data, weight->data.size});
        }
    }
    return STATUS_OK;
}

static Status list_given_inputs(void *context, GivenInputs *given, Error *error) {
    Callable *callable = context;
    const Invocation *invocation = callable->invocation;
    Arena *arena = invocation->arena;
    TRY(call_values_parse_inputs(&callable->values, arena, invocation->flags[FLAG_INPUT], error));
    FOR_EACH (value, callable->values.given_inputs.tensors) {
        const char *name =
            value->name.size ? arena_copy(arena, value->name.data, value->name.size) : "";
        PUSH(arena, given, (GivenInput){name, value->tensor.type.rank});
    }
    return STATUS_OK;
}

static Status open_file(Callable *callable, Error *error) {
    const ModelFunction *function = NULL;
    TRY(model_choice_open_for(&callable->file, callable->invocation,
                              (CallPreview){callable, list_given_inputs}, error));
    TRY(model_file_function(&callable->file, prompts_function(callable->invocation), &function,
                            error));
    const char *target = flag_text(callable->invocation, FLAG_TARGET, NULL);
    TRY(target ? model_file_target(&callable->file, target, &callable->choice.forced, error)
               : STATUS_OK);
    if (prompts_are_given(callable->invocation)) {
        return compile_file(callable, function, error);
    }
    take_graph_signature(callable, function->graph);
    TRY(take_values(callable, error));
    if (callable->choice.request.device) {
        return compile_file(callable, function, error);
    }
    callable->reference = (ReferenceModel){function->graph, &callable->file};
    return STATUS_OK;
}

static Status open_build(Callable *callable, const char *operand, Error *error) {
    const Invocation *invocation = callable->invocation;
    BuildRequest *request = &callable->choice.request;
    TRY(model_choice_refuse_flags(invocation, error));
    if (!bundle_is_path(operand)) {
        TRY(as_usage(reference_parse(operand, &request->reference, error), error));
    }
    const char *function = prompts_function(invocation);
    FarmAccess farm = pull_farm_access(invocation);
    if (!request->device) {
        TRY(reference_model_open_build(&callable->reference, request, operand, function, &farm,
                                       error));
        callable->build = callable->reference.build.manifest.build;
        take_graph_signature(callable, callable->reference.graph);
        return take_values(callable, error);
    }
    TRY(library_open_build(callable->choice.library, operand, function, request->forced, &farm,
                           &callable->library.model, error));
    const CroftSignature *signature = croft_model_signature(callable->library.model);
    callable->build = signature->build;
    callable->input_types = library_ports(invocation->arena, callable->library.model,
                                          signature->inputs, signature->input_count);
    callable->result_types = library_ports(invocation->arena, callable->library.model,
                                           signature->results, signature->result_count);
    return prompts_are_given(invocation) ? STATUS_OK : take_values(callable, error);
}

static Status open_generation(Callable *callable, Error *error) {
    const Invocation *invocation = callable->invocation;
    Generation *generation = &callable->generation;
    TRY(generation_open(generation, invocation, callable->library.model, callable->stops, error));
    generation->wants_logits =
        flag_given(invocation, FLAG_OUTPUT) || flag_given(invocation, FLAG_EXPECTED_OUTPUT);
    callable->input_types = callable->result_types = (NamedTypes){0};
    PUSH(invocation->arena, &callable->result_types,
         (NamedType){"logits", generation->logits.type});
    TRY(take_values(callable, error));
    callable->results[0] = generation->logits;
    return STATUS_OK;
}

// Whether it runs through `library`, one call at a time.
static bool calls_library(const Callable *callable) {
    return callable->library.model && !callable->generation.generator;
}

Status callable_open(Callable *callable, const Invocation *invocation, Error *error) {
    const char *operand = invocation->operands.items[0];
    bool is_file = (reference_is_path(operand) && !bundle_is_path(operand)) ||
                   (foreign_has_ending(operand) && file_exists(operand));
    callable->invocation = invocation;
    int64_t seed = 0;
    TRY(flag_integer(invocation, FLAG_SEED, 0, INT64_MAX, &seed, error));
    callable->seed = (Seed){flag_given(invocation, FLAG_SEED), (uint64_t)seed};
    TRY(device_choice_open_in_library(&callable->choice, invocation, is_file,
                                      callable->copies_weights, error));
    if (!callable->choice.library &&
        (flag_given(invocation, FLAG_TRACE) || flag_given(invocation, FLAG_PROFILE))) {
        return FAIL(error, STATUS_USAGE,
                    "--trace and --profile do not work with --device=reference");
    }
    if (!callable->choice.library && prompts_are_given(invocation)) {
        return FAIL(error, STATUS_USAGE,
                    "--device=reference cannot generate tokens: use cpu or vulkan");
    }
    TRY(is_file ? open_file(callable, error)
                : model_choice_explain(invocation, open_build(callable, operand, error), error));
    const CroftModel *model = callable->library.model;
    callable->target = model ? croft_model_signature(model)->target : "reference";
    if (prompts_are_given(invocation)) {
        return open_generation(callable, error);
    }
    return model ? library_call_prepare(&callable->library, invocation->arena, error) : STATUS_OK;
}

Status callable_call_again(Callable *callable, Error *error) {
    if (callable->generation.generator) {
        return generation_run(&callable->generation, error);
    }
    return callable->library.model
               ? library_call_make(&callable->library, callable->seed, error)
               : reference_model_call(&callable->reference, callable->feeds.inputs,
                                      callable->input_types.count, callable->seed,
                                      callable->results, error);
}

Status callable_keep_on_device(Callable *callable, Error *error) {
    return calls_library(callable)
               ? library_call_keep_on_device(&callable->library, callable->choice.library, error)
               : STATUS_OK;
}

Status callable_fetch_results(Callable *callable, Error *error) {
    return calls_library(callable)
               ? library_call_fetch(&callable->library, callable->results, error)
               : STATUS_OK;
}

static void print_trace(void *context, const char *line) {
    (void)context;
    fprintf(stderr, "%s\n", line);
}

Status callable_call_first(Callable *callable, Error *error) {
    CroftModel *model = callable->library.model;
    bool traces = flag_given(callable->invocation, FLAG_TRACE);
    if (traces) {
        library_trace(model, print_trace, NULL);
    }
    for (bool again = true; again;) {
        if (calls_library(callable)) {
            library_call_set_inputs(&callable->library, callable->feeds.inputs);
        }
        TRY(callable_call_again(callable, error));
        TRY(callable_fetch_results(callable, error));
        TRY(feeds_make_room(&callable->feeds, callable->results, &again, error));
    }
    if (traces) {
        library_trace(model, NULL, NULL);
    }
    return checkpoint_check_unchanged(&callable->file.checkpoint, error);
}

void Callable_release(Callable *callable) {
    Feeds_release(&callable->feeds);
    CallValues_release(&callable->values);
    Generation_release(&callable->generation);
    LibraryCall_release(&callable->library);
    ReferenceModel_release(&callable->reference);
    ModelFile_release(&callable->file);
    DeviceChoice_release(&callable->choice);
}
