#include "worker/job.h"

#include <string.h>

#include "artifacts/chunk.h"
#include "artifacts/recipe.h"
#include "compiler/import/import.h"
#include "compiler/quantize/quantize.h"
#include "compiler/variant.h"
#include "worker/schedules.h"

static Status attach_packed(Message *result, Bytes plain, Error *error) {
    SCOPED(Buffer) packed = {0};
    TRY(chunk_pack(plain, 1, &packed, error));
    message_attach_copy(result, buffer_bytes(&packed));
    return STATUS_OK;
}

static Status set_output(Message *result, const Buffer *output, Error *error) {
    TRY(buffer_status(output, error));
    Digest digest = digest_of(buffer_bytes(output));
    result->json = json_pack("{s:o}", "output", json_of_digest(&digest));
    return attach_packed(result, buffer_bytes(output), error);
}

static Status bind_weights(Graph *graph, const Recipe *recipe, Error *error) {
    FOR_EACH (weight, recipe->weights) {
        bool exists = weight->argument >= 0 && weight->argument < graph->arguments.count;
        const Port *argument = exists ? &graph->arguments.items[weight->argument] : NULL;
        if (!argument || argument->tensor->node->kind != NODE_INPUT ||
            tensor_type_bytes(&argument->type) < 0) {
            return FAIL(error, STATUS_INVALID,
                        "argument %d is not an input of static shape, so the weight %s cannot be "
                        "bound to it",
                        weight->argument, weight->name);
        }
        graph_bind_weight(graph, weight->argument, weight->name);
    }
    return STATUS_OK;
}

static Status shard(Bytes input, Bytes packed_source, const Target *target, Message *result,
                    Error *error) {
    SCOPED(Arena) arena = {0};
    Recipe recipe;
    TRY(recipe_decode(&arena, input, &recipe, error));
    SCOPED(Buffer) source = {0};
    TRY(chunk_unpack(packed_source, &recipe.source, &source, error));
    SCOPED(Model) model = {0};
    TRY(model_parse(RECIPE_SOURCE_PATH, buffer_bytes(&source), &model, error));
    Graph *graph = NULL;
    TRY(model_import(&model, recipe.function, &arena, &graph, error));
    TRY(bind_weights(graph, &recipe, error));
    if (recipe.quantization.format) {
        quantize_prepare(graph);
        TRY(quantize_rewrite(graph, &recipe.quantization, error));
    }
    Shard made;
    SCOPED(Json) report = NULL;
    TRY(schedules_shard(graph, target, &recipe, &made, &report, error));

    SCOPED(Buffer) plan = {0};
    plan_encode(&made.plan, &plan);
    TRY(set_output(result, &plan, error));
    if (report) {
        json_object_set(result->json, "schedules", report);
    }
    json_t *targets = json_array();
    json_object_set_new(result->json, "targets", targets);
    for (int i = 0; i < made.plan.executables.count; i++) {
        Target least = compiler_least_target(made.executables[i], target);
        json_array_append_new(targets, json_string(target_text(&least).text));
        TRY(attach_packed(result, made.executables[i], error));
    }
    return STATUS_OK;
}

static Status compile(Bytes executable, const Target *target, Message *result, Error *error) {
    SCOPED(Buffer) code = {0};
    Target demands;
    TRY(compiler_variant(executable, target, NULL, &code, &demands, error));
    TRY(set_output(result, &code, error));
    json_object_set_new(result->json, "demands", json_string(target_text(&demands).text));
    return STATUS_OK;
}

static Status run(Bytes wire, Message *result, Error *error) {
    SCOPED(Message) job = {0};
    TRY(message_decode(wire, &job, error));
    const char *kind = NULL;
    const char *target_name = NULL;
    json_t *input_digest = NULL;
    TRY(json_read(job.json, "the job", error, "{s:{s:s, s:s, s:o}}", "job", "kind", &kind, "target",
                  &target_name, "input", &input_digest));
    bool shards = strcmp(kind, "shard") == 0;
    if (job.attachments.count != (shards ? 2 : 1)) {
        return FAIL(error, STATUS_INVALID, "the job came without its input");
    }
    Target target;
    TRY(target_parse(target_name, &target, error));
    Digest digest;
    TRY(json_read_digest(input_digest, &digest, error));
    SCOPED(Buffer) input = {0};
    TRY(chunk_unpack(job.attachments.items[0], &digest, &input, error));
    TRY(shards ? shard(buffer_bytes(&input), job.attachments.items[1], &target, result, error)
               : compile(buffer_bytes(&input), &target, result, error));
    size_t total = 0;
    FOR_EACH (attachment, result->attachments) {
        total += attachment->size + sizeof(uint32_t);
    }
    return total <= BLOB_LIMIT_BYTES / 2
               ? STATUS_OK
               : FAIL(error, STATUS_TOO_LARGE,
                      "the compiler's output is larger than the limit of %d bytes",
                      BLOB_LIMIT_BYTES / 2);
}

void job_fail(const Error *cause, Message *result) {
    Message_release(result);
    result->json = json_pack("{s:o}", "failure", json_of_error(cause));
}

void job_run(Bytes job, Message *result) {
    Error error;
    if (run(job, result, &error) != STATUS_OK) {
        job_fail(&error, result);
    }
}

typedef struct {
    const char *stage;
    int executable;
    json_t *parts;
    Message *reply;
} Dump;

static bool wants_stage(void *context, const char *name) {
    const Dump *dump = context;
    return strcmp(dump->stage, "all") == 0 || strcmp(dump->stage, name) == 0;
}

static void receive_stage(void *context, const char *name, Bytes text) {
    Dump *dump = context;
    json_array_append_new(dump->parts, json_pack("[i, s]", dump->executable, name));
    message_attach_copy(dump->reply, text);
}

static Status dump_all(Bytes wire, Message *reply, Error *error) {
    SCOPED(Message) request = {0};
    TRY(message_decode(wire, &request, error));
    Dump dump = {.parts = json_array(), .reply = reply};
    reply->json = json_pack("{s:o}", "parts", dump.parts);
    const char *target_name = NULL;
    TRY(json_read(request.json, "the request", error, "{s:s, s:s}", "target", &target_name, "stage",
                  &dump.stage));
    Target target;
    TRY(target_parse(target_name, &target, error));
    Listener listener = {wants_stage, receive_stage, &dump};
    for (; dump.executable < request.attachments.count; dump.executable++) {
        SCOPED(Buffer) code = {0};
        Target demands;
        if (compiler_variant(request.attachments.items[dump.executable], &target, &listener, &code,
                             &demands, error) != STATUS_OK) {
            return error_prefix(error, "executable %d", dump.executable);
        }
        if (wants_stage(&dump, "variant")) {
            receive_stage(&dump, "variant", buffer_bytes(&code));
        }
    }
    return STATUS_OK;
}

void job_dump(Bytes request, Message *reply) {
    Error error;
    if (dump_all(request, reply, &error) != STATUS_OK) {
        // The stages before the failure are what is wanted most.
        reply->json = reply->json ? reply->json : json_object();
        json_object_set_new(reply->json, "failure", json_of_error(&error));
    }
}
