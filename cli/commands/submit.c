// croft submit verifies a model, uploads what the farm lacks, and waits for the build. croft
// rebuild does the same from a build that the farm has.
#include <string.h>
#include <strings.h>

#include "artifacts/reference.h"
#include "cli/commands/tune.h"
#include "cli/farm_choice.h"
#include "cli/model_choice.h"
#include "cli/project.h"
#include "submit/ci_labels.h"
#include "submit/sample.h"
#include "submit/submission.h"
#include "submit/targets.h"

// What the command line says of the build, checked before any work is done.
static Status read_order(const Invocation *invocation, const char *name, BuildOrder *order,
                         Error *error) {
    *order = (BuildOrder){
        name,          invocation->flags[FLAG_TARGET],     invocation->flags[FLAG_TAG],
        json_object(), flag_given(invocation, FLAG_FORCE), flag_given(invocation, FLAG_DETACH)};
    if (!name) {
        return FAIL(error, STATUS_USAGE, "submit needs --name, as in --name=resnet");
    }
    TRY(as_usage(model_name_check(name, error), error));
    if (order->detach && !farm_url(invocation)) {
        return FAIL(error, STATUS_USAGE,
                    "--detach needs a farm that keeps running: give --farm or set CROFT_FARM");
    }
    FOR_EACH (text, order->targets) {
        if (invocation->command != &COMMAND_SUBMIT || strcmp(*text, TARGET_FROM_SOURCE) != 0) {
            TRY(as_usage(target_parse(*text, &(Target){0}, error), error));
        }
    }
    FOR_EACH (tag, order->tags) {
        TRY(as_usage(name_check("tag", *tag, error), error));
    }
    return flag_labels(invocation, order->labels, error);
}

static void BuildOrder_release(BuildOrder *order) {
    Json_release(&order->labels);
}

// A CI job's log gets it even when a script takes the JSON.
static void print_summary(const Invocation *invocation, const json_t *summary) {
    if (invocation->json && !ci_service_is_present()) {
        return;
    }
    FILE *stream = invocation->json ? stderr : stdout;
    SizeText uploaded = size_text(json_integer_value(json_object_get(summary, "uploaded_bytes")));
    fprintf(stream, "%s@%lld is ", text_at(summary, "name"),
            json_integer_value(json_object_get(summary, "build")));
    if (strcmp(text_at(summary, "state"), "building") == 0) {
        fprintf(stream, "submitted; %s uploaded\n", uploaded.text);
        return;
    }
    fprintf(stream,
            "ready: %lld executables; %lld variants compiled and %lld cached, in %.2f s; the cache "
            "saved %.2f s; %s uploaded\n",
            json_integer_value(json_object_get(summary, "executables")),
            json_integer_value(json_object_get(summary, "compiled")),
            json_integer_value(json_object_get(summary, "cached")),
            json_number_value(json_object_get(summary, "compile_seconds")),
            json_number_value(json_object_get(summary, "saved_seconds")), uploaded.text);
}

typedef struct {
    const Invocation *invocation;
    BuildOrder order;
    ModelFile file;
} Candidate;

typedef LIST(Candidate) Candidates;

static void Candidates_release(Candidates *candidates) {
    FOR_EACH (candidate, *candidates) {
        BuildOrder_release(&candidate->order);
        ModelFile_release(&candidate->file);
    }
}

// Such a build is valid, and fails only on a device, which then has too few inputs to give it.
static void warn_of_forgotten_weights(const Invocation *invocation, const ModelFile *file) {
    FOR_EACH (function, file->functions) {
        FOR_EACH (argument, function->graph->arguments) {
            if (!flag_given(invocation, FLAG_WEIGHTS) && argument->name &&
                argument->tensor->node->kind == NODE_INPUT &&
                name_looks_like_weight(argument->name)) {
                fprintf(stderr, "croft: warning: %s takes %s as an input: is --weights missing?\n",
                        file->path, argument->name);
                return;
            }
        }
    }
}

static Status check_tuning_flags(const Invocation *invocation, Error *error) {
    bool tunes = flag_given(invocation, FLAG_TUNE);
    for (Flag flag = 0; !tunes && (int)flag < FLAG_COUNT; flag++) {
        bool is_of_sample = flag == FLAG_FUNCTION && flag_given(invocation, FLAG_SAMPLE);
        if ((TUNING_FLAGS >> flag & 1) && flag_given(invocation, flag) && !is_of_sample) {
            return FAIL(error, STATUS_USAGE, "--%s needs --tune", flag_info(flag)->name);
        }
    }
    return tunes && flag_given(invocation, FLAG_DETACH)
               ? FAIL(error, STATUS_USAGE,
                      "--tune waits for the build, so it cannot be used with --detach")
               : STATUS_OK;
}

// Tuning would refuse this only once the build is made.
static Status check_tuning_inputs(const Invocation *invocation, const ModelFile *file,
                                  Error *error) {
    if (!flag_given(invocation, FLAG_TUNE) || flag_given(invocation, FLAG_INPUT) ||
        prompts_are_given(invocation)) {
        return STATUS_OK;
    }
    const ModelFunction *function = NULL;
    TRY(model_file_function(file, prompts_function(invocation), &function, error));
    FOR_EACH (argument, function->graph->arguments) {
        if (tensor_type_bytes(&argument->type) < 0) {
            return FAIL(error, STATUS_USAGE,
                        "--tune needs a typical --input for each input, or a --prompt, since the "
                        "model has dynamic sizes");
        }
    }
    return STATUS_OK;
}

static Status verify(Candidate *candidate, Error *error) {
    const Invocation *invocation = candidate->invocation;
    TRY(read_order(invocation, flag_text(invocation, FLAG_NAME, NULL), &candidate->order, error));
    TRY(check_tuning_flags(invocation, error));
    ci_labels_add(candidate->order.labels);
    TRY(model_choice_open(&candidate->file, invocation, error));
    warn_of_forgotten_weights(invocation, &candidate->file);
    TRY(check_tuning_inputs(invocation, &candidate->file, error));
    if (flag_given(invocation, FLAG_SAMPLE)) {
        TRY(model_file_attach_sample(&candidate->file, flag_text(invocation, FLAG_FUNCTION, NULL),
                                     invocation->flags[FLAG_SAMPLE], error));
    }
    return targets_settle(&candidate->file, &candidate->order.targets, error);
}

static Status build(Candidate *candidate, json_t **summary, Error *error) {
    SCOPED(Connection) connection = {0};
    TRY(farm_connect(&connection, candidate->invocation, error));
    BuildOrder order = candidate->order;
    order.tags = flag_given(candidate->invocation, FLAG_TUNE) ? (TextList){0} : order.tags;
    return submit_model(&connection, &order, &candidate->file, summary, error);
}

// The summary gets the tuned build's number, and the figures of tuning.
static Status tune_new_build(const Invocation *submitted, json_t *summary, Error *error) {
    const char *reference = arena_format(submitted->arena, "%s@%lld", text_at(summary, "name"),
                                         json_integer_value(json_object_get(summary, "build")));
    Invocation invocation = *submitted;
    invocation.flags[FLAG_TARGET] = (TextList){0};
    SCOPED(Json) tuned = NULL;
    if (tune_build(&invocation, reference, &tuned, error) != STATUS_OK) {
        return error_prefix(error, "%s was built, but tuning failed", reference);
    }
    json_object_update(summary, tuned);
    return STATUS_OK;
}

static Status submit(Candidate *candidate, json_t *summaries, Error *error) {
    const Invocation *invocation = candidate->invocation;
    SCOPED(Json) summary = NULL;
    TRY(build(candidate, &summary, error));
    print_summary(invocation, summary);
    TRY(flag_given(invocation, FLAG_TUNE) ? tune_new_build(invocation, summary, error) : STATUS_OK);
    json_array_append(summaries, summary);
    return STATUS_OK;
}

// All are verified first, so that a fault in one leaves nothing on the farm.
static Status submit_all(const Invocation *models, int count, json_t *summaries, Error *error) {
    SCOPED(Candidates) candidates = {NEW_ARRAY(models->arena, Candidate, count), count};
    for (int i = 0; i < count; i++) {
        candidates.items[i].invocation = &models[i];
        if (verify(&candidates.items[i], error) != STATUS_OK) {
            return count > 1 && !error->located
                       ? error_prefix(error, "%s", flag_text(&models[i], FLAG_NAME, ""))
                       : error->status;
        }
    }
    FOR_EACH (candidate, candidates) {
        TRY(submit(candidate, summaries, error));
    }
    return STATUS_OK;
}

static Status command_submit(const Invocation *invocation, Error *error) {
    if (invocation->operands.count == 0 && !file_exists(PROJECT_FILE)) {
        return FAIL(error, STATUS_USAGE,
                    "submit needs MODEL, or a " PROJECT_FILE " in this folder");
    }
    const char *path = invocation->operands.count ? invocation->operands.items[0] : PROJECT_FILE;
    const char *extension = strrchr(path, '.');
    SCOPED(Json) summaries = json_array();
    if (!extension || strcasecmp(extension, ".json") != 0) {
        TRY(submit_all(invocation, 1, summaries, error));
        return invocation->json ? print_json(json_incref(json_array_get(summaries, 0)), error)
                                : STATUS_OK;
    }
    Invocations models = {0};
    TRY(project_read(path, invocation, &models, error));
    TRY(submit_all(models.items, models.count, summaries, error));
    return invocation->json ? print_json(json_incref(summaries), error) : STATUS_OK;
}

static Status command_rebuild(const Invocation *invocation, Error *error) {
    Reference reference;
    TRY(as_usage(reference_parse(invocation->operands.items[0], &reference, error), error));
    SCOPED(BuildOrder) order = {0};
    SCOPED(Connection) connection = {0};
    SCOPED(Json) summary = NULL;
    TRY(read_order(invocation, reference.name, &order, error));
    TRY(farm_connect(&connection, invocation, error));
    TRY(submit_rebuild(&connection, &order, invocation->operands.items[0], &summary, error));
    print_summary(invocation, summary);
    return invocation->json ? print_json(json_incref(summary), error) : STATUS_OK;
}

#define BUILD_LISTS (FLAG_BIT(TARGET) | FLAG_BIT(TAG) | FLAG_BIT(LABEL))
#define BUILD_FLAGS (BUILD_LISTS | FLAG_BIT(FORCE) | FLAG_BIT(DETACH) | FLAG_BIT(FARM))

static const FlagHelp SUBMIT_HELP[] = {
    {FLAG_NAME, "the model's name, such as resnet or vision/resnet (required, unless a JSON file "
                "names the models)"},
    {FLAG_TARGET,
     "compile for x86-64-v2, x86-64-v3, x86-64-v4, aarch64 or vulkan, with any +FEATURE; or "
     "from-source, for the Vulkan target that an MLIR file declares (default: all five, plus CPUs "
     "with int8 or bf16 instructions if the model can use those)"},
    {FLAG_FUNCTION, "the function that --sample or --tune is for (default: main, or the only one)"},
    {FLAG_INPUT, "with --tune, an input of a typical size, written as for `croft run`"},
    {FLAG_ON, "with --tune, use only runners with this label"},
    {FLAG_WITHOUT, "with --tune, skip this runner and others with the same hardware"},
    {FLAG_SECONDS, "with --tune, how long to tune on each kind of hardware (default: 60)"},
    {FLAG_AGAIN, "with --tune, keep searching for kernels that are already tuned"},
    {FLAG_PROMPT, "with --tune, a typical prompt as text"},
    {FLAG_TOKENS, "with --tune, a typical prompt as token ids"},
    {FLAG_NEW_TOKENS, "with --tune, the tokens to generate in each trial (default: 32)"},
    {FLAG_DEVICE, "with --tune and no farm, the device to tune for (default: cpu)"},
    {FLAG_THREADS,
     "with --tune and no farm, the CPU threads to tune for (default: one for each core)"},
    {0},
};

const Command COMMAND_SUBMIT = {
    .name = "submit",
    .operands = "[MODEL]",
    .run = command_submit,
    .summary = "Compile a model on the farm, and store it as a named build.",
    .details = "It uploads only the weights that the farm lacks, and compiles only the kernels "
               "that are not cached. MODEL may also be a JSON file that lists several models; the "
               "default is croft.json.",
    .examples =
        "croft submit model.onnx --name=resnet --tag=staging\n"
        "croft submit model.mlir --weights=model.safetensors --name=resnet --target=aarch64",
    .flags = BUILD_FLAGS | MODEL_FLAGS | FLAG_BIT(NAME) | FLAG_BIT(SAMPLE) | FLAG_BIT(TUNE) |
             TUNING_FLAGS,
    .repeats = BUILD_LISTS | MODEL_LISTS | FLAG_BIT(SAMPLE) | TUNING_LISTS,
    .reworded = SUBMIT_HELP,
};

static const FlagHelp REBUILD_HELP[] = {
    {FLAG_TARGET,
     "also compile for x86-64-v2, x86-64-v3, x86-64-v4, aarch64 or vulkan, with any +FEATURE"},
    {0},
};

const Command COMMAND_REBUILD = {
    .name = "rebuild",
    .operands = "REF",
    .run = command_rebuild,
    .summary = "Compile a stored build again, for more targets or with a newer compiler.",
    .details = "Nothing is uploaded. The new build keeps the old one's targets and labels.",
    .examples = "croft rebuild resnet:prod --target=x86-64-v4+avx512vnni",
    .flags = BUILD_FLAGS,
    .repeats = BUILD_LISTS,
    .reworded = REBUILD_HELP,
};
