#include "submit/submission.h"

#include <inttypes.h>
#include <string.h>

#include "base/stopwatch.h"
#include "submit/build.h"
#include "submit/tag_warning.h"
#include "submit/upload.h"

typedef struct {
    Connection *connection;
    const BuildOrder *order;
    json_t *fields; // of the request
    Arena arena;
    int64_t build;
    int64_t uploaded_bytes;
    double uploaded_at;
    TagWarning warning;
} Submission;

static bool tags_wait(const BuildOrder *order) {
    return order->tags.count > 0 && !order->detach;
}

static Submission submission_begin(Connection *connection, const BuildOrder *order) {
    json_t *fields =
        json_pack("{s:s, s:o, s:o, s:O, s:b, s:b}", "name", order->name, "targets",
                  json_of_texts(order->targets), "tags", json_of_texts(order->tags), "labels",
                  order->labels, "force", order->force, "tags_wait", tags_wait(order));
    Submission submission = {connection, order, fields, .uploaded_at = stopwatch_seconds()};
    if (tags_wait(order)) {
        tag_warning_arm(&submission.warning, order->name, order->tags);
    }
    return submission;
}

static void Submission_release(Submission *submission) {
    TagWarning_release(&submission->warning);
    Json_release(&submission->fields);
    Arena_release(&submission->arena);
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

static Status hand_over(Submission *submission, ModelFile *file, Error *error) {
    // A collection may take a chunk between "the farm has it" and the build that names it.
    enum { TRIES = 5 };
    json_object_set_new(submission->fields, "lines", describe_lines(file));
    Status status = STATUS_CONFLICT;
    for (int tried = 0; status == STATUS_CONFLICT && tried < TRIES; tried++) {
        ManifestWeights weights;
        TRY(upload_weights(submission->connection, file, &weights, &submission->uploaded_bytes,
                           error));
        submission->uploaded_at = stopwatch_seconds();
        if (json_object_set_new(submission->fields, "weights", json_of_weights(weights)) != 0) {
            return FAIL(error, STATUS_INVALID, "the name of a weight is not UTF-8");
        }
        status = build_submit(submission->connection, file, file->functions.items,
                              file->functions.count, submission->fields, &submission->build, error);
    }
    return status;
}

static Status move_tags(Submission *submission, Error *error) {
    const char *build =
        arena_format(&submission->arena, "%s@%" PRId64, submission->order->name, submission->build);
    TagWarning_release(&submission->warning);
    SCOPED(Message) reply = {0};
    const char *path = arena_format(&submission->arena, "/v1/models/%s/wanted-tags", build);
    Status status = client_post(submission->connection->client, path, json_object(), &reply, error);
    if (status == STATUS_NOT_FOUND && strstr(error->message, "has no route")) {
        error_set(error, STATUS_UNSUPPORTED,
                  "the farm is older than this croft, and moved the tags without checking that "
                  "their devices can use the build: upgrade the farm");
    }
    return status == STATUS_OK ? STATUS_OK : error_prefix(error, "%s is built", build);
}

// `file` may be NULL.
static Status conclude(Submission *submission, const ModelFile *file, json_t **summary,
                       Error *error) {
    *summary = json_pack("{s:I, s:s, s:s, s:I}", "build", (json_int_t)submission->build, "name",
                         submission->order->name, "state", "building", "uploaded_bytes",
                         (json_int_t)submission->uploaded_bytes);
    if (submission->order->detach) {
        return STATUS_OK;
    }
    SCOPED(Message) status = {0};
    TRY(build_await(submission->connection, file, submission->build, &status, error));
    TRY(tags_wait(submission->order) ? move_tags(submission, error) : STATUS_OK);
    json_int_t executables = 0;
    json_int_t compiled = 0;
    json_int_t cached = 0;
    double saved_seconds = 0;
    TRY(json_read(status.json, "the farm's reply", error, "{s:I, s:I, s:I, s:F}", "executables",
                  &executables, "compiled", &compiled, "cached", &cached, "saved_seconds",
                  &saved_seconds));
    json_object_update_new(*summary, json_pack("{s:s, s:I, s:I, s:I, s:f, s:f}", "state", "ready",
                                               "executables", executables, "compiled", compiled,
                                               "cached", cached, "compile_seconds",
                                               stopwatch_seconds() - submission->uploaded_at,
                                               "saved_seconds", saved_seconds));
    return STATUS_OK;
}

Status submit_model(Connection *connection, const BuildOrder *order, ModelFile *file,
                    json_t **summary, Error *error) {
    if (connection->embedded) {
        embedded_expect_source(connection->embedded, &file->functions.items[0].recipe.source);
    }
    SCOPED(Submission) submission = submission_begin(connection, order);
    TRY(hand_over(&submission, file, error));
    return conclude(&submission, file, summary, error);
}

Status submit_rebuild(Connection *connection, const BuildOrder *order, const char *reference,
                      json_t **summary, Error *error) {
    SCOPED(Submission) submission = submission_begin(connection, order);
    json_object_set_new(submission.fields, "retuned", json_of_texts(order->retuned));
    const char *path = arena_format(&submission.arena, "/v1/models/%s/rebuild", reference);
    SCOPED(Message) reply = {0};
    TRY(connection_explain(
        connection,
        client_post(connection->client, path, json_incref(submission.fields), &reply, error),
        error));
    json_int_t build = 0;
    TRY(json_read(reply.json, "the farm's reply", error, "{s:I}", "build", &build));
    submission.build = build;
    return conclude(&submission, NULL, summary, error);
}
