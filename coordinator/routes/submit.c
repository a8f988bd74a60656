// The routes that submit and rebuild a build. All of a submission is checked first, and then stored
// in one transaction.
#include <inttypes.h>
#include <string.h>

#include "artifacts/chunk.h"
#include "artifacts/recipe.h"
#include "base/integer.h"
#include "coordinator/names.h"
#include "coordinator/publish.h"
#include "coordinator/queue.h"
#include "coordinator/request.h"

enum {
    TARGET_LIMIT = 64,
    FUNCTION_LIMIT = 1024,
    TAG_LIMIT = 64,
    LABEL_LIMIT = 256,
    LABEL_VALUE_LIMIT_BYTES = 4096,
};

typedef struct {
    const char *function;
    Bytes bytes;
    Digest digest;
} SubmittedRecipe;

typedef struct {
    const char *name; // NULL for a build that only fills the cache
    PackedBlob source;
    LIST(SubmittedRecipe) recipes;
    LIST(const char *) targets;
    ManifestWeights weights;
    LineRuns lines;
    json_t *tags;
    json_t *labels;
    const char *quantize; // as its recipes say, or NULL
    int64_t rebuilt;      // the build whose winners it keeps, or 0;
    const char *retuned;  // but for this hardware, as JSON
} Submission;

static Status check_count(size_t count, size_t least, size_t most, const char *what, Error *error) {
    return count >= least && count <= most
               ? STATUS_OK
               : FAIL(error, STATUS_INVALID,
                      "a build must have from %zu to %zu %s, and this has %zu", least, most, what,
                      count);
}

static Status read_targets(Arena *arena, const json_t *list, Submission *submission, Error *error) {
    TRY(check_count(json_array_size(list), 1, TARGET_LIMIT, "targets", error));
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *given = NULL;
        TRY(json_read(json_array_get(list, i), "a target", error, "s", &given));
        Target target;
        TRY(target_parse(given, &target, error));
        const char *text = arena_format(arena, "%s", target_text(&target).text);
        bool repeated = false;
        FOR_EACH (earlier, submission->targets) {
            repeated |= strcmp(*earlier, text) == 0;
        }
        if (!repeated) {
            PUSH(arena, &submission->targets, text);
        }
    }
    return STATUS_OK;
}

static Status check_tags_and_labels(const Request *request, const Submission *submission,
                                    Error *error) {
    TRY(check_count(json_array_size(submission->tags), 0, TAG_LIMIT, "tags", error));
    for (size_t i = 0; i < json_array_size(submission->tags); i++) {
        const char *tag = NULL;
        TRY(json_read(json_array_get(submission->tags, i), "a tag", error, "s", &tag));
        TRY(name_check("tag", tag, error));
        TRY(access_check_tag(&request->identity, tag, error));
    }
    TRY(check_count(json_object_size(submission->labels), 0, LABEL_LIMIT, "labels", error));
    const char *key = NULL;
    json_t *label = NULL;
    json_object_foreach(submission->labels, key, label) {
        const char *value = NULL;
        TRY(json_read(label, "a label", error, "s", &value));
        TRY(text_check("a label's key", key, NAME_LIMIT_BYTES, error));
        TRY(text_check("a label's value", value, LABEL_VALUE_LIMIT_BYTES, error));
    }
    return STATUS_OK;
}

// The attachments are the packed source, and then each function's recipe.
static Status read_attachments(Request *request, Submission *submission, Error *error) {
    const Message *body = &request->body;
    TRY(check_count((size_t)larger(body->attachments.count - 1, 0), 1, FUNCTION_LIMIT, "functions",
                    error));
    submission->source.packed = body->attachments.items[0];
    size_t source_bytes = 0;
    TRY(chunk_plain_size(submission->source.packed, &source_bytes, error));
    TRY(request_reserve(request, (int64_t)source_bytes, error));
    SCOPED(Buffer) source = {0};
    TRY(chunk_unpack(submission->source.packed, &submission->source.digest, &source, error));
    for (int i = 1; i < body->attachments.count; i++) {
        Bytes bytes = body->attachments.items[i];
        if (bytes.size > MESSAGE_JSON_LIMIT_BYTES) {
            return FAIL(error, STATUS_TOO_LARGE, "a function's list of weights is too large");
        }
        Recipe recipe;
        TRY(recipe_decode(&request->arena, bytes, &recipe, error));
        if (!digest_equal(&recipe.source, &submission->source.digest)) {
            return FAIL(error, STATUS_INVALID,
                        "a function's recipe names another source than the one submitted");
        }
        const char *format = recipe.quantization.format;
        TRY(format ? name_check("quantization", format, error) : STATUS_OK);
        submission->quantize = format;
        PUSH(&request->arena, &submission->recipes,
             (SubmittedRecipe){recipe.function, bytes, digest_of(bytes)});
    }
    return STATUS_OK;
}

static Status read_submission(Request *request, Submission *submission, Error *error) {
    json_t *json = request->body.json;
    TRY(json_read(json, "the build", error, "{s?s, s?[], s?{}, s?[], s?[]}", "name",
                  &submission->name, "tags", "labels", "weights", "lines"));
    if (submission->name) {
        TRY(model_name_check(submission->name, error));
        TRY(access_check_name(&request->identity, submission->name, error));
        submission->tags = json_object_get(json, "tags");
        submission->labels = json_object_get(json, "labels");
        TRY(check_tags_and_labels(request, submission, error));
    }
    Arena *arena = &request->arena;
    TRY(read_targets(arena, json_object_get(json, "targets"), submission, error));
    TRY(json_read_weights(arena, json_object_get(json, "weights"), &submission->weights, error));
    TRY(json_read_lines(arena, json_object_get(json, "lines"), &submission->lines, error));
    TRY(json_read_digest(json_object_get(json, "source"), &submission->source.digest, error));
    return read_attachments(request, submission, error);
}

// Collection deletes chunks only while it holds the index's lock, as the caller now does. So those
// that are here now stay until the build names them.
static Status check_chunks(const Request *request, Database *index, ManifestWeights weights,
                           Error *error) {
    SCOPED(BorrowedDatabase) database = NULL;
    TRY(database_borrow(request->store->weights, &database, error));
    SCOPED(Transaction) transaction = transaction_begin(database, TRANSACTION_READ);
    FOR_EACH (weight, weights) {
        int64_t left = weight->bytes;
        FOR_EACH (chunk, weight->chunks) {
            BlobSizes sizes;
            if (!access_has_chunk(index, &request->identity, chunk) ||
                !blob_find(database, chunk, &sizes)) {
                TRY(database_status(database, error));
                return FAIL(error, STATUS_CONFLICT,
                            "the farm lacks a chunk of the weight %s: submit the model again",
                            weight->name);
            }
            if (sizes.plain_bytes != smaller(left, CHUNK_BYTES)) {
                return FAIL(error, STATUS_INVALID, "a chunk of the weight %s has the wrong size",
                            weight->name);
            }
            left -= sizes.plain_bytes;
        }
    }
    return STATUS_OK;
}

static Status add_weights(const Request *request, Database *index, ManifestWeights weights,
                          Digest *list, Error *error) {
    if (weights.count > 0) {
        TRY(check_chunks(request, index, weights, error));
    }
    SCOPED(Json) json = json_of_weights(weights);
    SCOPED(Buffer) text = {0};
    TRY(json_append(json, &text, error));
    TRY(blob_put_plain(index, buffer_bytes(&text), request->now, list, error));
    FOR_EACH (weight, weights) {
        Digest digest = manifest_weight_digest(weight);
        EXECUTE(index, QUERY_WEIGHT_TENSOR_ADD, list, weight->name, weight->type, weight->bytes,
                &digest);
        FOR_EACH (chunk, weight->chunks) {
            EXECUTE(index, QUERY_WEIGHT_CHUNK_ADD, list, chunk);
        }
    }
    return STATUS_OK;
}

static Status add_plans(const Request *request, Database *index, const Submission *submission,
                        int64_t build, Error *error) {
    blob_put(index, &submission->source, request->now);
    FOR_EACH (recipe, submission->recipes) {
        TRY(blob_put_plain(index, recipe->bytes, request->now, &recipe->digest, error));
    }
    int position = 0;
    FOR_EACH (target, submission->targets) {
        FOR_EACH (recipe, submission->recipes) {
            EXECUTE(index, QUERY_PLAN_ADD, build, position, *target, recipe->function,
                    &recipe->digest);
            position++;
        }
    }
    queue_plan_build(index, build);
    return STATUS_OK;
}

static Status add_named_build(Request *request, Database *index, const Submission *submission,
                              const Digest *compiler, int64_t build, Error *error) {
    Digest weights;
    TRY(add_weights(request, index, submission->weights, &weights, error));
    SCOPED(Json) runs = json_of_lines(submission->lines);
    SCOPED(Buffer) lines = {0};
    TRY(json_append(runs, &lines, error));
    SCOPED(Buffer) tags = {0};
    TRY(submission->tags ? json_append(submission->tags, &tags, error) : STATUS_OK);
    const char *who = request->identity.name;
    EXECUTE(index, QUERY_BUILD_ADD, build, submission->name, compiler, request->coordinator->owner,
            request->now, who, request->key, &submission->source.digest, &weights,
            (const char *)tags.data, buffer_text(&lines));
    EXECUTE(index, QUERY_BUILD_SET_QUANTIZE, build, submission->quantize);
    EXECUTE(index, QUERY_BUILD_SET_TUNING, build, submission->rebuilt, submission->retuned);
    EXECUTE(index, QUERY_BUILD_INHERIT_WINNERS, build, submission->rebuilt, submission->retuned);
    const json_t *asked = request->body.json;
    EXECUTE(index, QUERY_BUILD_SET_TAGGING, build, json_is_true(json_object_get(asked, "force")),
            json_is_true(json_object_get(asked, "tags_wait")));
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(submission->labels, key, value) {
        EXECUTE(index, QUERY_LABEL_ADD, build, key, json_string_value(value));
    }
    EXECUTE(index, QUERY_AUDIT_ADD, request->now, who, "submit",
            arena_format(&request->arena, "%s@%" PRId64, submission->name, build));
    return STATUS_OK;
}

static Status add_build(Request *request, Database *index, const Submission *submission,
                        int64_t *build, Error *error) {
    Coordinator *coordinator = request->coordinator;
    TransactionKind kind = submission->name ? TRANSACTION_DURABLE : TRANSACTION_WRITE;
    SCOPED(Transaction) transaction = transaction_begin(index, kind);
    *build = SELECT_INTEGER(index, QUERY_BUILD_OF_REQUEST, request->key);
    if (*build) {
        return STATUS_OK;
    }
    Digest compiler = coordinator_choose_compiler(coordinator, index);
    if (submission->name) {
        *build = SELECT_INTEGER(index, QUERY_BUILD_NEXT_ID);
        TRY(add_named_build(request, index, submission, &compiler, *build, error));
    } else {
        *build = queue_add_unnamed_build(index, &compiler, coordinator->owner,
                                         &submission->source.digest, request->now);
        EXECUTE(index, QUERY_BUILD_SET_MADE_FOR, *build, request->identity.prefix);
    }
    TRY(add_plans(request, index, submission, *build, error));
    coordinator->had_builds = true;
    return transaction_commit(&transaction, error);
}

static Status take_in(Request *request, const Submission *submission, Error *error) {
    Coordinator *coordinator = request->coordinator;
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(coordinator->options.store->index, &index, error));
    int64_t build = 0;
    TRY(database_outcome(index, add_build(request, index, submission, &build, error), error));
    request->reply.json = json_pack("{s:I}", "build", (json_int_t)build);
    coordinator_log(coordinator, "build submitted",
                    json_pack("{s:I, s:s?, s:s}", "build", (json_int_t)build, "name",
                              submission->name, "who", request->identity.name));
    if (SELECT_INTEGER(index, QUERY_BUILD_WAITS, build)) {
        coordinator_announce_work(coordinator);
    }
    // The build is taken, whatever happens here. OpenSSL is slow to start, so the key is loaded
    // while the workers compile.
    Error later;
    const Signer *signer = NULL;
    if (submission->name) {
        coordinator_signer(coordinator, index, &signer, &later);
    }
    publish_drained_builds(coordinator, index, &later);
    return STATUS_OK;
}

static Status handle_submit(Request *request, Error *error) {
    Submission submission = {0};
    TRY(read_submission(request, &submission, error));
    return take_in(request, &submission, error);
}

static Status read_stored_parts(Request *request, Database *index, int64_t build, json_t *stored,
                                Submission *submission, Error *error) {
    Arena *arena = &request->arena;
    SCOPED(Buffer) bytes = {0};
    TRY(json_read_digest(json_object_get(stored, "source"), &submission->source.digest, error));
    TRY(blob_get_packed(index, &submission->source.digest, &bytes, error));
    submission->source.packed = buffer_keep(&bytes, arena);
    SCOPED(Rows) recipes = SELECT(index, QUERY_RECIPES_OF_BUILD, build);
    while (rows_next(&recipes)) {
        Digest digest = rows_digest(&recipes, 1);
        Bytes recipe;
        TRY(blob_keep(index, &digest, arena, &recipe, error));
        PUSH(arena, &submission->recipes,
             (SubmittedRecipe){arena_format(arena, "%s", rows_text(&recipes, 0)), recipe, digest});
    }
    submission->quantize = json_string_value(json_object_get(stored, "quantize"));
    Digest list;
    TRY(json_read_digest(json_object_get(stored, "weights"), &list, error));
    return publish_read_weights(index, &list, arena, &submission->weights, error);
}

// The submission points into `stored`.
static Status read_stored(Request *request, json_t **stored, Submission *submission, Error *error) {
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(request->store->index, &index, error));
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_READ);
    FoundBuild build;
    TRY(database_outcome(index, build_resolve(index, request->operand, &build, error), error));
    submission->rebuilt = build.id;
    SCOPED(Rows) rows = SELECT(index, QUERY_BUILD_TO_REBUILD, build.id);
    *stored = rows_next_json(&rows);
    submission->name = json_string_value(json_object_get(*stored, "name"));
    submission->labels = json_object_get(*stored, "labels");
    json_object_set_new(submission->labels, "rebuild_of",
                        json_sprintf("%s@%" PRId64, build.name, build.id));
    Status status = read_stored_parts(request, index, build.id, *stored, submission, error);
    return database_outcome(index, status, error) == STATUS_OK
               ? STATUS_OK
               : error_prefix(
                     error,
                     "%s cannot be rebuilt from what the farm still has (submit its model again)",
                     request->operand);
}

// It submits a stored build again, with its labels and winners, and with the request's targets
// after its own.
static Status handle_rebuild(Request *request, Error *error) {
    json_t *json = request->body.json;
    TRY(json_read(json, "the request", error, "{s?[], s?[], s?{}, s?[]}", "targets", "tags",
                  "labels", "retuned"));
    SCOPED(Json) stored = NULL;
    Submission submission = {.tags = json_object_get(json, "tags"), .retuned = "[]"};
    const json_t *retuned = json_object_get(json, "retuned");
    TRY(retuned ? json_to_text(&request->arena, retuned, &submission.retuned, error) : STATUS_OK);
    TRY(read_stored(request, &stored, &submission, error));
    json_object_update(submission.labels, json_object_get(json, "labels"));
    TRY(check_tags_and_labels(request, &submission, error));
    json_t *targets = json_object_get(stored, "targets");
    json_array_extend(targets, json_object_get(json, "targets"));
    TRY(read_targets(&request->arena, targets, &submission, error));
    TRY(json_read_lines(&request->arena, json_object_get(stored, "lines"), &submission.lines,
                        error));
    return take_in(request, &submission, error);
}

const Route SUBMIT_ROUTES[] = {
    {"POST", "/v1/builds", handle_submit, SCOPE_SUBMIT, LARGE_BODY, ROUTE_BORROWS_ITSELF,
     .filters = true},
    {"POST", "/v1/models/{reference}/rebuild", handle_rebuild, SCOPE_SUBMIT, MEDIUM_BODY,
     ROUTE_BORROWS_ITSELF},
    {0},
};
