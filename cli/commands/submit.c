// croft submit verifies a model, uploads what the farm lacks, and waits for the build. croft
// rebuild does the same from a build that the farm has.
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "artifacts/reference.h"
#include "base/stopwatch.h"
#include "cli/project.h"
#include "embedded/farm.h"
#include "submit/build.h"
#include "submit/ci_labels.h"
#include "submit/tag_warning.h"
#include "submit/upload.h"
#include "values/call_values.h"

static Status add_targets(const Invocation *invocation, const ModelFile *file, json_t *targets,
                          Error *error) {
    FOR_EACH (text, invocation->flags[FLAG_TARGET]) {
        Target target;
        TRY(model_file_target(file, *text, &target, error));
        json_array_append_new(targets, json_string(target_text(&target).text));
    }
    for (int i = 0; !flag_given(invocation, FLAG_TARGET) && target_base(i); i++) {
        json_array_append_new(targets, json_string(target_text(target_base(i)).text));
    }
    return STATUS_OK;
}

// What the command line says of the build, but for its targets, checked before any work is done.
static Status describe_build(const Invocation *invocation, const char *name, json_t **fields,
                             Error *error) {
    if (!name) {
        return FAIL(error, STATUS_USAGE, "submit needs --name");
    }
    TRY(as_usage(name_check("model's name", name, error), error));
    if (flag_given(invocation, FLAG_DETACH) && !connection_url(invocation)) {
        return FAIL(error, STATUS_USAGE, "--detach needs a farm that outlives this command");
    }
    FOR_EACH (text, invocation->flags[FLAG_TARGET]) {
        Target target;
        if (strcmp(*text, TARGET_FROM_SOURCE) != 0) {
            TRY(as_usage(target_parse(*text, &target, error), error));
        }
    }
    *fields = json_pack("{s:s, s:[], s:[], s:{}, s:b, s:b}", "name", name, "targets", "tags",
                        "labels", "force", flag_given(invocation, FLAG_FORCE), "tags_wait",
                        flag_given(invocation, FLAG_TAG) && !flag_given(invocation, FLAG_DETACH));
    FOR_EACH (tag, invocation->flags[FLAG_TAG]) {
        TRY(as_usage(name_check("tag", *tag, error), error));
        json_array_append_new(json_object_get(*fields, "tags"), json_string(*tag));
    }
    return flag_labels(invocation, json_object_get(*fields, "labels"), error);
}

static json_t *describe_lines(ModelFile *file) {
    LineRuns runs = {0};
    for (int line = 1; line <= file->source.lines.count; line++) {
        if (line == 1 || model_file_line(file, line) != model_file_line(file, line - 1) + 1) {
            PUSH(&file->arena, &runs, (LineRun){line, model_file_line(file, line)});
        }
    }
    return json_of_lines(runs);
}

typedef struct {
    int64_t build;
    int64_t uploaded_bytes;
    double uploaded_at;
    TagWarning warning;
} Receipt;

static void Receipt_release(Receipt *receipt) {
    TagWarning_release(&receipt->warning);
}

static bool tags_wait(const json_t *fields) {
    return json_is_true(json_object_get(fields, "tags_wait"));
}

static Receipt receipt_begin(const json_t *fields) {
    Receipt receipt = {.uploaded_at = stopwatch_seconds()};
    if (tags_wait(fields)) {
        tag_warning_arm(&receipt.warning, text_at(fields, "name"), json_object_get(fields, "tags"));
    }
    return receipt;
}

static Status move_tags(const Invocation *invocation, Connection *connection, const json_t *fields,
                        Receipt *receipt, Error *error) {
    const char *build =
        arena_format(invocation->arena, "%s@%" PRId64, text_at(fields, "name"), receipt->build);
    TagWarning_release(&receipt->warning);
    SCOPED(Message) reply = {0};
    const char *path = arena_format(invocation->arena, "/v1/models/%s/wanted-tags", build);
    Status status = client_post(connection->client, path, json_object(), &reply, error);
    if (status == STATUS_NOT_FOUND && strstr(error->message, "has no route")) {
        error_set(error, STATUS_UNSUPPORTED,
                  "the farm is older than this croft, and has moved the tags with no check of the "
                  "devices that follow them: upgrade the farm");
    }
    return status == STATUS_OK ? STATUS_OK : error_prefix(error, "%s is built", build);
}

static Status hand_over(Connection *connection, ModelFile *file, json_t *fields, Receipt *receipt,
                        Error *error) {
    // A collection may take a chunk between "the farm has it" and the build that names it.
    enum { TRIES = 5 };
    Status status = STATUS_CONFLICT;
    for (int tried = 0; status == STATUS_CONFLICT && tried < TRIES; tried++) {
        ManifestWeights weights;
        TRY(upload_weights(connection, file, &weights, &receipt->uploaded_bytes, error));
        receipt->uploaded_at = stopwatch_seconds();
        if (json_object_set_new(fields, "weights", json_of_weights(weights)) != 0) {
            return FAIL(error, STATUS_INVALID, "the name of a weight is not UTF-8");
        }
        status = build_submit(connection, file, file->functions.items, file->functions.count,
                              fields, &receipt->build, error);
    }
    return status;
}

static void print_summary(const json_t *summary, FILE *stream) {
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

// Waits for the build unless --detach is given, and adds its summary to a list. `file` may be NULL.
static Status conclude(const Invocation *invocation, Connection *connection, const ModelFile *file,
                       const json_t *fields, Receipt *receipt, json_t *summaries, Error *error) {
    json_t *summary = json_pack("{s:I, s:s, s:s, s:I}", "build", (json_int_t)receipt->build, "name",
                                text_at(fields, "name"), "state", "building", "uploaded_bytes",
                                (json_int_t)receipt->uploaded_bytes);
    json_array_append_new(summaries, summary);
    if (!flag_given(invocation, FLAG_DETACH)) {
        SCOPED(Message) status = {0};
        TRY(build_await(connection, file, receipt->build, &status, error));
        TRY(tags_wait(fields) ? move_tags(invocation, connection, fields, receipt, error)
                              : STATUS_OK);
        json_int_t executables = 0;
        json_int_t compiled = 0;
        json_int_t cached = 0;
        double saved_seconds = 0;
        TRY(json_read(status.json, "the farm's reply", error, "{s:I, s:I, s:I, s:F}", "executables",
                      &executables, "compiled", &compiled, "cached", &cached, "saved_seconds",
                      &saved_seconds));
        json_object_update_new(summary, json_pack("{s:s, s:I, s:I, s:I, s:f, s:f}", "state",
                                                  "ready", "executables", executables, "compiled",
                                                  compiled, "cached", cached, "compile_seconds",
                                                  stopwatch_seconds() - receipt->uploaded_at,
                                                  "saved_seconds", saved_seconds));
    }
    // A CI job's log gets the summary even when a script takes the JSON.
    if (!invocation->json || ci_service_is_present()) {
        print_summary(summary, invocation->json ? stderr : stdout);
    }
    return STATUS_OK;
}

typedef struct {
    const Invocation *invocation;
    json_t *fields;
    ModelFile file;
} Candidate;

typedef LIST(Candidate) Candidates;

static void Candidates_release(Candidates *candidates) {
    FOR_EACH (candidate, *candidates) {
        Json_release(&candidate->fields);
        ModelFile_release(&candidate->file);
    }
}

// Such a build is valid, and fails only on a device, which then has too few inputs to give it.
static void warn_of_forgotten_weights(const Invocation *invocation, const ModelFile *file) {
    FOR_EACH (function, file->functions) {
        FOR_EACH (argument, function->graph->arguments) {
            if (!flag_given(invocation, FLAG_WEIGHTS) && argument->name &&
                argument->tensor->node->kind != NODE_WEIGHT &&
                name_looks_like_weight(argument->name)) {
                fprintf(stderr, "croft: warning: %s takes %s as an input: is --weights missing?\n",
                        file->path, argument->name);
                return;
            }
        }
    }
}

static Status verify(Candidate *candidate, Error *error) {
    const Invocation *invocation = candidate->invocation;
    TRY(describe_build(invocation, flag_text(invocation, FLAG_NAME, NULL), &candidate->fields,
                       error));
    ci_labels_add(json_object_get(candidate->fields, "labels"));
    TRY(model_file_open(&candidate->file, invocation, error));
    warn_of_forgotten_weights(invocation, &candidate->file);
    TRY(add_targets(invocation, &candidate->file, json_object_get(candidate->fields, "targets"),
                    error));
    json_object_set_new(candidate->fields, "lines", describe_lines(&candidate->file));
    return STATUS_OK;
}

static Status submit(Candidate *candidate, json_t *summaries, Error *error) {
    ModelFile *file = &candidate->file;
    SCOPED(Connection) connection = {0};
    TRY(connection_open(&connection, candidate->invocation, error));
    if (connection.embedded) {
        embedded_expect_source(connection.embedded, &file->functions.items[0].recipe.source);
    }
    SCOPED(Receipt) receipt = receipt_begin(candidate->fields);
    TRY(hand_over(&connection, file, candidate->fields, &receipt, error));
    return conclude(candidate->invocation, &connection, file, candidate->fields, &receipt,
                    summaries, error);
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
    SCOPED(Json) fields = NULL;
    TRY(describe_build(invocation, reference.name, &fields, error));
    FOR_EACH (text, invocation->flags[FLAG_TARGET]) {
        TRY(as_usage(target_parse(*text, &(Target){0}, error), error));
        json_array_append_new(json_object_get(fields, "targets"), json_string(*text));
    }
    const char *path = NULL;
    TRY(reference_path(invocation, "/rebuild", &path, error));
    SCOPED(Connection) connection = {0};
    TRY(connection_open(&connection, invocation, error));
    SCOPED(Receipt) receipt = receipt_begin(fields);
    SCOPED(Message) reply = {0};
    TRY(connection_explain(&connection,
                           client_post(connection.client, path, json_incref(fields), &reply, error),
                           error));
    json_int_t build = 0;
    TRY(json_read(reply.json, "the farm's reply", error, "{s:I}", "build", &build));
    receipt.build = build;
    SCOPED(Json) summaries = json_array();
    TRY(conclude(invocation, &connection, NULL, fields, &receipt, summaries, error));
    return invocation->json ? print_json(json_incref(json_array_get(summaries, 0)), error)
                            : STATUS_OK;
}

#define BUILD_LISTS (FLAG_BIT(TARGET) | FLAG_BIT(TAG) | FLAG_BIT(LABEL))
#define BUILD_FLAGS (BUILD_LISTS | FLAG_BIT(FORCE) | FLAG_BIT(DETACH) | FLAG_BIT(FARM))

const Command COMMAND_SUBMIT = {
    .name = "submit",
    .operands = "[MODEL]",
    .run = command_submit,
    .summary =
        "Build a model on the farm, under a name.\n"
        "It builds for x86-64-v2, x86-64-v3, x86-64-v4 and vulkan unless --target names others.\n"
        "MODEL may be a croft.json, which lists several; that is also the default.",
    .example = "croft submit model.mlir --weights=model.safetensors --name=resnet --tag=staging",
    .flags = BUILD_FLAGS | MODEL_FLAGS | FLAG_BIT(NAME),
    .repeats = BUILD_LISTS | MODEL_LISTS,
};

const Command COMMAND_REBUILD = {
    .name = "rebuild",
    .operands = "REF",
    .run = command_rebuild,
    .summary = "Make a new build from a stored one, with no upload.\n"
               "It has the old targets and labels and those given here, and the workers' present "
               "compiler.",
    .example = "croft rebuild resnet:prod --target=x86-64-v4+avx512vnni",
    .flags = BUILD_FLAGS,
    .repeats = BUILD_LISTS,
};
