#include "cli/run/library_call.h"

#include <string.h>

Status library_outcome(CroftStatus status, const CroftError *told, Error *error) {
    return status == CROFT_OK ? STATUS_OK : FAIL(error, STATUS_FAILED, "%s", told->message);
}

static TensorType type_of(CroftElement element, int rank, const int64_t *dims) {
    TensorType type = {(ElementType)element, rank};
    memcpy(type.dims, dims, (size_t)rank * sizeof *dims);
    return type;
}

NamedTypes library_ports(Arena *arena, const CroftModel *model, const CroftPort *ports, int count) {
    NamedTypes types = {0};
    for (const CroftPort *port = ports; port < ports + count; port++) {
        NamedType described = {port->name, type_of(port->element, port->rank, port->dims)};
        for (int i = 0; i < port->rank; i++) {
            described.axes[i] = croft_model_axis_name(model, port, i);
        }
        PUSH(arena, &types, described);
    }
    return types;
}

static Status make_memory(LibraryCall *call, int result, int64_t bytes, Error *error) {
    if (bytes <= call->memory[result].buffer.bytes) {
        return STATUS_OK;
    }
    heap_free(&call->heap, &call->memory[result]);
    return heap_allocate(&call->heap, bytes, &call->memory[result], error);
}

// A result of dynamic size gets no memory, and so comes in a buffer.
Status library_call_prepare(LibraryCall *call, Arena *arena, Error *error) {
    const CroftSignature *signature = croft_model_signature(call->model);
    call->inputs = NEW_ARRAY(arena, CroftTensor, signature->input_count);
    call->results = NEW_ARRAY(arena, CroftTensor, signature->result_count);
    call->memory = NEW_ARRAY(arena, HeapBlock, signature->result_count);
    for (int i = 0; i < signature->result_count; i++) {
        const CroftPort *port = &signature->results[i];
        TensorType type = type_of(port->element, port->rank, port->dims);
        TRY(make_memory(call, i, tensor_type_bytes(&type), error));
    }
    return STATUS_OK;
}

void library_call_set_inputs(LibraryCall *call, const HostTensor *inputs) {
    for (int i = 0; i < croft_model_signature(call->model)->input_count; i++) {
        const TensorType *type = &inputs[i].type;
        call->inputs[i] =
            (CroftTensor){(CroftElement)type->element, type->rank, .data = (void *)inputs[i].data,
                          .bytes = host_tensor_bytes(&inputs[i]).size};
        memcpy(call->inputs[i].dims, type->dims, sizeof type->dims);
    }
}

static CroftStatus call_once(LibraryCall *call, Seed seed, bool into_memory, CroftError *told) {
    const CroftSignature *signature = croft_model_signature(call->model);
    for (int i = 0; i < signature->result_count; i++) {
        CroftTensor *result = &call->results[i];
        croft_buffer_release(result->buffer);
        result->data = into_memory ? call->memory[i].buffer.host : NULL;
        result->bytes = (size_t)call->memory[i].buffer.bytes;
    }
    if (seed.chosen) {
        croft_model_seed(call->model, seed.number);
    }
    return croft_model_call(call->model, call->inputs, signature->input_count, call->results,
                            signature->result_count, told);
}

Status library_call_make(LibraryCall *call, Seed seed, Error *error) {
    CroftError told;
    CroftStatus status = call_once(call, seed, !call->resident, &told);
    // A result's size may differ from call to call, if random ops decide it.
    status = status == CROFT_TOO_SMALL ? call_once(call, seed, false, &told) : status;
    return library_outcome(status, &told, error);
}

Status library_call_keep_on_device(LibraryCall *call, CroftDevice *device, Error *error) {
    call->resident = true;
    for (int i = 0; i < croft_model_signature(call->model)->input_count; i++) {
        CroftTensor *input = &call->inputs[i];
        CroftError told;
        TRY(library_outcome(
            croft_buffer_create(device, input->data, input->bytes, &input->buffer, &told), &told,
            error));
    }
    return STATUS_OK;
}

Status library_call_fetch(LibraryCall *call, HostTensor *results, Error *error) {
    for (int i = 0; i < croft_model_signature(call->model)->result_count; i++) {
        const CroftTensor *result = &call->results[i];
        const CroftBuffer *buffer = result->buffer;
        results[i] = (HostTensor){type_of(result->element, result->rank, result->dims),
                                  buffer ? croft_buffer_data(buffer) : result->data};
        if (buffer && !results[i].data) {
            size_t bytes = croft_buffer_bytes(buffer);
            TRY(make_memory(call, i, (int64_t)bytes, error));
            results[i].data = call->memory[i].buffer.host;
            CroftError told;
            TRY(library_outcome(
                croft_buffer_read(buffer, call->memory[i].buffer.host, bytes, &told), &told,
                error));
        }
    }
    return STATUS_OK;
}

void LibraryCall_release(LibraryCall *call) {
    const CroftSignature *signature = call->memory ? croft_model_signature(call->model) : NULL;
    for (int i = 0; signature && i < signature->input_count; i++) {
        croft_buffer_release(call->inputs[i].buffer);
    }
    for (int i = 0; signature && i < signature->result_count; i++) {
        croft_buffer_release(call->results[i].buffer);
        heap_free(&call->heap, &call->memory[i]);
    }
    croft_model_close(call->model);
}
