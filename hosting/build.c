#include "hosting/build.h"

#include <stdlib.h>

#include "artifacts/sample.h"
#include "base/integer.h"
#include "base/no_memory.h"
#include "base/stopwatch.h"
#include "runner/cache/sample.h"

// One call of a model. Start it with its `model`.
typedef struct {
    CroftModel *model;
    ArenaStart start;
    Arena arena;
    CroftTensor *inputs, *results;
    LIST(Buffer) storage; // for each port: an input's joined elements, or a result read from a GPU
} Call;

static void Call_release(Call *call) {
    for (int i = 0; call->results && i < croft_model_signature(call->model)->result_count; i++) {
        croft_buffer_release(call->results[i].buffer);
    }
    FOR_EACH (storage, call->storage) {
        Buffer_release(storage);
    }
    Arena_release(&call->arena);
}

static void call_begin(Call *call) {
    const CroftSignature *signature = croft_model_signature(call->model);
    int ports = signature->input_count + signature->result_count;
    call->arena = arena_in(&call->start);
    call->inputs = NEW_ARRAY(&call->arena, CroftTensor, signature->input_count);
    call->results = NEW_ARRAY(&call->arena, CroftTensor, signature->result_count);
    call->storage.items = NEW_ARRAY(&call->arena, Buffer, ports);
    call->storage.count = ports;
}

static CroftTensor library_tensor(const HostTensor *tensor) {
    CroftTensor made = {(CroftElement)tensor->type.element, tensor->type.rank,
                        .data = (void *)tensor->data, .bytes = host_tensor_bytes(tensor).size};
    memcpy(made.dims, tensor->type.dims, sizeof made.dims);
    return made;
}

static Status library_status(CroftStatus status, const CroftError *told, Error *error) {
    if (status == CROFT_OK) {
        return STATUS_OK;
    }
    Status other = status == CROFT_EXHAUSTED ? STATUS_EXHAUSTED : STATUS_FAILED;
    return FAIL(error, status == CROFT_INVALID ? STATUS_INVALID : other, "%s", told->message);
}

static Status call_make(Call *call, Error *error) {
    const CroftSignature *signature = croft_model_signature(call->model);
    CroftError told;
    return library_status(croft_model_call(call->model, call->inputs, signature->input_count,
                                           call->results, signature->result_count, &told),
                          &told, error);
}

static Status call_read_result(Call *call, int number, HostTensor *result, Error *error) {
    const CroftTensor *made = &call->results[number];
    *result =
        (HostTensor){{(ElementType)made->element, made->rank}, croft_buffer_data(made->buffer)};
    memcpy(result->type.dims, made->dims, sizeof made->dims);
    if (result->data) {
        return STATUS_OK;
    }
    Buffer *storage =
        &call->storage.items[croft_model_signature(call->model)->input_count + number];
    result->data = buffer_extend(storage, host_tensor_bytes(result).size);
    TRY(buffer_status(storage, error));
    CroftError told;
    return library_status(croft_buffer_read(made->buffer, storage->data, storage->size, &told),
                          &told, error);
}

// This also takes the cost of a first call off the first request.
static Status run_sample(CroftModel *model, Error *error) {
    const CroftFile *file = croft_model_file(model, SAMPLE_FILE);
    const CroftSignature *signature = croft_model_signature(model);
    SCOPED(Sample) sample = {0};
    TRY(file ? sample_decode((Bytes){file->data, file->bytes}, &sample, error) : STATUS_OK);
    if (!file || strcmp(sample.function, signature->function) != 0) {
        return STATUS_OK;
    }
    SCOPED(Call) call = {model};
    call_begin(&call);
    for (int i = 0; i < sample.inputs.count && i < signature->input_count; i++) {
        call.inputs[i] = library_tensor(&sample.inputs.items[i].tensor);
    }
    if (call_make(&call, error) != STATUS_OK) {
        return sample_explain_failure(error);
    }
    for (int i = 0; i < signature->result_count; i++) {
        HostTensor result;
        TRY(call_read_result(&call, i, &result, error));
        TRY(sample_check_result(&sample, &result, i, error));
    }
    return STATUS_OK;
}

static Status get_ready(void *context, Error *error) {
    HostedBuild *build = context;
    const CroftSignature *signature = croft_model_signature(build->model);
    TRY(interface_of_plan(&build->arena, signature->name, signature->build,
                          library_plan(build->model), &build->interface, error));
    return run_sample(build->model, error);
}

Status hosted_build_open(CroftDevice *device, const char *source, const char *function,
                         const Target *forced, HostedBuild **opened, Error *error) {
    HostedBuild *build = *opened = calloc(1, sizeof *build);
    if (!build) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    TRY(library_open_build(device, source, function, forced, NULL, &build->model, error));
    return no_memory_catch(get_ready, build, error);
}

void hosted_build_close(HostedBuild *build) {
    if (build) {
        croft_model_close(build->model);
        Arena_release(&build->arena);
        free(build);
    }
}

// 0 unless the request is one of those that the compiler's proof is about.
static int64_t count_rows(const Interface *interface, const InferenceRequest *request) {
    int64_t rows = 0;
    for (int i = 0; i < interface->inputs.count; i++) {
        const HostTensor *input = &request->inputs.items[i].tensor;
        int axis = interface->inputs.items[i].row_axis;
        bool disagrees = axis != PLAN_NO_AXIS && rows && input->type.dims[axis] != rows;
        if (disagrees || host_tensor_count(input) == 0) {
            return 0;
        }
        rows = axis == PLAN_NO_AXIS ? rows : input->type.dims[axis];
    }
    return rows;
}

Status inference_prepare(const HostedBuild *build, Bytes body, const char *json_length,
                         Inference *inference, Error *error) {
    const Interface *interface = &build->interface;
    InferenceRequest *request = &inference->request;
    TRY(inference_request_parse(interface, body, json_length, request, error));
    inference->rows = count_rows(interface, request);
    for (int i = 0; i < interface->inputs.count; i++) {
        if (interface->inputs.items[i].row_axis != PLAN_NO_AXIS) {
            inference->row_bytes += tensor_type_bytes(&request->inputs.items[i].tensor.type);
        }
    }
    inference->results.items = NEW_ARRAY(&request->arena, NamedTensor, interface->outputs.count);
    inference->results.count = interface->outputs.count;
    return STATUS_OK;
}

bool inferences_fit(const HostedBuild *build, const Inference *a, const Inference *b) {
    bool fit = a->rows > 0 && b->rows > 0;
    for (int i = 0; fit && i < build->interface.inputs.count; i++) {
        const HostTensor *first = &a->request.inputs.items[i].tensor;
        const HostTensor *second = &b->request.inputs.items[i].tensor;
        int row_axis = build->interface.inputs.items[i].row_axis;
        for (int axis = 0; axis < first->type.rank; axis++) {
            fit &= axis == row_axis || first->type.dims[axis] == second->type.dims[axis];
        }
        fit = fit && (row_axis != PLAN_NO_AXIS ||
                      memcmp(first->data, second->data, host_tensor_bytes(first).size) == 0);
    }
    return fit;
}

void Inference_release(Inference *inference) {
    FOR_EACH (result, inference->results) {
        NamedTensor_release(result);
    }
    inference->results.count = 0;
    InferenceRequest_release(&inference->request);
}

typedef struct {
    const HostedBuild *build;
    Inference *const *inferences;
    int count;
    int64_t rows; // of all
} InferenceBatch;

// The product of the sizes before `axis`: the number of contiguous runs, each with a slice of every
// row.
static size_t count_runs(const TensorType *type, int axis) {
    size_t runs = 1;
    for (int i = 0; i < axis; i++) {
        runs *= (size_t)type->dims[i];
    }
    return runs;
}

static Status join_input(const InferenceBatch *batch, int port, Call *call, Error *error) {
    HostTensor joined = batch->inferences[0]->request.inputs.items[port].tensor;
    int axis = batch->build->interface.inputs.items[port].row_axis;
    if (batch->count > 1 && axis != PLAN_NO_AXIS) {
        Buffer *storage = &call->storage.items[port];
        joined.type.dims[axis] = batch->rows;
        uint8_t *next = buffer_extend(storage, host_tensor_bytes(&joined).size);
        TRY(buffer_status(storage, error));
        joined.data = next;
        size_t runs = count_runs(&joined.type, axis);
        for (size_t run = 0; run < runs; run++) {
            for (int i = 0; i < batch->count; i++) {
                Bytes own =
                    host_tensor_bytes(&batch->inferences[i]->request.inputs.items[port].tensor);
                next = mempcpy(next, own.data + (run * (own.size / runs)), own.size / runs);
            }
        }
    }
    call->inputs[port] = library_tensor(&joined);
    return STATUS_OK;
}

// Copies an inference's share of a result, which starts at `first_row` of the batch.
static Status take_share(const InferenceBatch *batch, const HostTensor *whole, int port,
                         int64_t first_row, Inference *inference, Error *error) {
    NamedTensor *share = &inference->results.items[port];
    Bytes all = host_tensor_bytes(whole);
    int axis = batch->build->interface.outputs.items[port].row_axis;
    share->tensor.type = whole->type;
    buffer_clear(&share->storage);
    if (batch->count == 1 || axis == PLAN_NO_AXIS) {
        buffer_append(&share->storage, all.data, all.size);
    } else {
        share->tensor.type.dims[axis] = whole->type.dims[axis] / batch->rows * inference->rows;
        size_t runs = all.size ? count_runs(&whole->type, axis) : 0;
        for (size_t run = 0; run < runs; run++) {
            size_t run_bytes = all.size / runs;
            size_t row_bytes = run_bytes / (size_t)batch->rows;
            buffer_append(&share->storage,
                          all.data + (run * run_bytes) + ((size_t)first_row * row_bytes),
                          (size_t)inference->rows * row_bytes);
        }
    }
    share->tensor.data = share->storage.data;
    return buffer_status(&share->storage, error);
}

static Status call_together(void *context, Error *error) {
    const InferenceBatch *batch = context;
    const Interface *interface = &batch->build->interface;
    SCOPED(Call) call = {batch->build->model};
    call_begin(&call);
    for (int port = 0; port < interface->inputs.count; port++) {
        TRY(join_input(batch, port, &call, error));
    }
    TRY(call_make(&call, error));
    HostTensor *results = NEW_ARRAY(&call.arena, HostTensor, interface->outputs.count);
    int64_t first_row = 0;
    for (int i = 0; i < batch->count; i++) {
        Inference *inference = batch->inferences[i];
        FOR_EACH (wanted, inference->request.outputs) {
            HostTensor *whole = &results[wanted->port];
            TRY(whole->data ? STATUS_OK : call_read_result(&call, wanted->port, whole, error));
            TRY(take_share(batch, whole, wanted->port, first_row, inference, error));
        }
        first_row += inference->rows;
    }
    return STATUS_OK;
}

void hosted_build_call(const HostedBuild *build, Inference *const *inferences, int count,
                       CallCounts *counts) {
    InferenceBatch batch = {build, inferences, count};
    for (int i = 0; i < count; i++) {
        batch.rows += inferences[i]->rows;
    }
    double start = stopwatch_seconds();
    Status status = no_memory_catch(call_together, &batch, &inferences[0]->outcome);
    double seconds = stopwatch_seconds() - start;
    counts->seconds += seconds;
    if (status != STATUS_OK && count > 1) {
        hosted_build_call(build, inferences, count / 2, counts);
        hosted_build_call(build, inferences + (count / 2), count - (count / 2), counts);
        return;
    }
    counts->calls += status == STATUS_OK;
    counts->rows += status == STATUS_OK ? larger(batch.rows, 1) : 0;
    for (int i = 0; i < count; i++) {
        inferences[i]->outcome.status = status;
        inferences[i]->call_seconds = seconds;
        counts->row_bytes += status == STATUS_OK ? inferences[i]->row_bytes : 0;
    }
}
