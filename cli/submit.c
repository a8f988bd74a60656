// croft submit: verifies a model, uploads what the farm lacks, and waits for the build.
#include <inttypes.h>
#include <string.h>

#include "artifacts/reference.h"
#include "base/stopwatch.h"
#include "cli/build.h"
#include "cli/embedded.h"
#include "cli/upload.h"

static const char *const DEFAULT_TARGETS[] = {"x86-64-v2", "x86-64-v3", "x86-64-v4", "vulkan"};

static Status add_targets(const Invocation *invocation, const ModelFile *file, json_t *targets,
                          Error *error) {
    FOR_EACH (text, invocation->flags[FLAG_TARGET]) {
        Target target;
        TRY(model_file_target(file, *text, &target, error));
        json_array_append_new(targets, json_string(target_text(&target).text));
    }
    for (size_t i = 0; !flag_given(invocation, FLAG_TARGET) && i < COUNT_OF(DEFAULT_TARGETS); i++) {
        json_array_append_new(targets, json_string(DEFAULT_TARGETS[i]));
    }
    return STATUS_OK;
}

// What the command line says of the build, but for its targets, checked before any work is done.
static Status describe_build(const Invocation *invocation, json_t **fields, Error *error) {
    const char *name = flag_text(invocation, FLAG_NAME, NULL);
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
    *fields = json_pack("{s:s, s:[], s:[], s:{}}", "name", name, "targets", "tags", "labels");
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
} Receipt;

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

static Status report(const Invocation *invocation, const Receipt *receipt, json_t *status,
                     Error *error) {
    double seconds = stopwatch_seconds() - receipt->uploaded_at;
    json_int_t executables = 0;
    json_int_t compiled = 0;
    json_int_t cached = 0;
    TRY(json_read(status, "the farm's reply", error, "{s:I, s:I, s:I}", "executables", &executables,
                  "compiled", &compiled, "cached", &cached));
    const char *name = flag_text(invocation, FLAG_NAME, "");
    if (invocation->json) {
        return print_json(json_pack("{s:I, s:s, s:s, s:I, s:I, s:I, s:I, s:f}", "build",
                                    (json_int_t)receipt->build, "name", name, "state", "ready",
                                    "executables", executables, "compiled", compiled, "cached",
                                    cached, "uploaded_bytes", (json_int_t)receipt->uploaded_bytes,
                                    "compile_seconds", seconds),
                          error);
    }
    printf("%s@%" PRId64 " is ready: %lld executables; %lld variants compiled and %lld cached, in "
           "%.2f s; %s uploaded\n",
           name, receipt->build, executables, compiled, cached, seconds,
           size_text(receipt->uploaded_bytes).text);
    return STATUS_OK;
}

static Status report_detached(const Invocation *invocation, const Receipt *receipt, Error *error) {
    const char *name = flag_text(invocation, FLAG_NAME, "");
    if (invocation->json) {
        return print_json(json_pack("{s:I, s:s, s:s, s:I}", "build", (json_int_t)receipt->build,
                                    "name", name, "state", "building", "uploaded_bytes",
                                    (json_int_t)receipt->uploaded_bytes),
                          error);
    }
    printf("%s@%" PRId64 " is submitted; %s uploaded\n", name, receipt->build,
           size_text(receipt->uploaded_bytes).text);
    return STATUS_OK;
}

Status command_submit(const Invocation *invocation, Error *error) {
    SCOPED(Json) fields = NULL;
    TRY(describe_build(invocation, &fields, error));
    SCOPED(ModelFile) file = {0};
    TRY(model_file_open(&file, invocation, error));
    TRY(add_targets(invocation, &file, json_object_get(fields, "targets"), error));
    json_object_set_new(fields, "lines", describe_lines(&file));

    SCOPED(Connection) connection = {0};
    TRY(connection_open(&connection, invocation, error));
    if (connection.embedded) {
        embedded_expect_source(connection.embedded, &file.functions.items[0].recipe.source);
    }
    Receipt receipt = {0};
    TRY(hand_over(&connection, &file, fields, &receipt, error));
    if (flag_given(invocation, FLAG_DETACH)) {
        return report_detached(invocation, &receipt, error);
    }
    SCOPED(Message) status = {0};
    TRY(build_await(&connection, &file, receipt.build, &status, error));
    return report(invocation, &receipt, status.json, error);
}
