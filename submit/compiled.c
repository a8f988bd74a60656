#include "submit/compiled.h"

#include "compiler/variant.h"
#include "embedded/farm.h"
#include "submit/build.h"

static void map_lines(const ModelFile *file, Plan *plan) {
    FOR_EACH (executable, plan->executables) {
        // Only MLIR has lines. ONNX keeps the numbers of its nodes.
        executable->line =
            file->model.module ? model_file_line(file, executable->line) : executable->line;
    }
    FOR_EACH (step, plan->initializers) {
        step->line = model_file_line(file, step->line);
    }
    FOR_EACH (step, plan->steps) {
        step->line = model_file_line(file, step->line);
    }
}

static Status fill_cache(Connection *connection, const ModelFile *file,
                         const ModelFunction *function, const Target *target, Error *error) {
    TRY(embedded_serve(connection->embedded, &connection->address, error));
    embedded_start_worker(connection->embedded);
    TRY(client_open(&connection->address, &connection->client, error));
    SCOPED(Json) fields = json_pack("{s:[s]}", "targets", target_text(target).text);
    int64_t build = 0;
    TRY(build_submit(connection, file, function, 1, fields, &build, error));
    SCOPED(Message) status = {0};
    return build_await(connection, file, build, &status, error);
}

static Status read_or_compile(ModelFile *file, const ModelFunction *function, const Target *target,
                              StoredFunction *stored, Error *error) {
    SCOPED(Buffer) bytes = {0};
    TRY(recipe_encode(&function->recipe, &bytes, error));
    Digest recipe = digest_of(buffer_bytes(&bytes));
    Digest compiler = compiler_identity();
    SCOPED(Connection) connection = {0};
    TRY(embedded_open(&connection.embedded, error));
    Store *store = embedded_store(connection.embedded);
    Status status =
        store_read_function(store, &recipe, target, &compiler, &file->arena, stored, error);
    if (status != STATUS_NOT_FOUND) {
        return status;
    }
    TRY(fill_cache(&connection, file, function, target, error));
    return store_read_function(store, &recipe, target, &compiler, &file->arena, stored, error);
}

static void forget_weight(void *owner, int32_t buffer, Bytes contents) {
    (void)buffer;
    model_file_forget(owner, contents);
}

static Status find_weights(ModelFile *file, const Plan *plan, Bytes *contents, Error *error) {
    for (int i = 0; i < plan->buffers.count; i++) {
        const PlanBuffer *buffer = &plan->buffers.items[i];
        if (buffer->kind == PLAN_BUFFER_WEIGHT) {
            ModelTensor weight;
            TRY(model_file_weight(file, buffer->name, &weight, error));
            contents[i] = weight.data;
        }
    }
    return STATUS_OK;
}

Status compiled_function_get(ModelFile *file, const ModelFunction *function, const Target *target,
                             CompiledFunction *compiled, Error *error) {
    // What was just compiled may be collected, or found damaged, before it is read.
    enum { TRIES = 3 };
    StoredFunction stored;
    Status status = STATUS_NOT_FOUND;
    for (int tried = 0; status == STATUS_NOT_FOUND && tried < TRIES; tried++) {
        status = read_or_compile(file, function, target, &stored, error);
    }
    TRY(status);
    Plan *plan = NEW(&file->arena, Plan);
    TRY(plan_decode(&file->arena, stored.plan, plan, error));
    if (plan->executables.count != stored.variant_count) {
        return FAIL(error, STATUS_DAMAGED, "the store's index does not match a plan");
    }
    map_lines(file, plan);
    Bytes *contents = NEW_ARRAY(&file->arena, Bytes, plan->buffers.count);
    *compiled =
        (CompiledFunction){{plan, stored.variants, contents, forget_weight, file}, stored.demands};
    return find_weights(file, plan, contents, error);
}
