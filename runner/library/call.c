// A call of a model on the caller's memory and on buffers.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "base/no_memory.h"
#include "runner/library/state.h"
#include "runner/signature.h"

typedef struct {
    CroftModel *model;
    const CroftTensor *inputs;
    int input_count;
    CroftTensor *results;
    int result_count;
    Seat *seat;
    Device *device;
    bool too_small;
} Call;

static Status check_alignment(const char *what, int number, const void *data, ElementType element,
                              Error *error) {
    const ElementInfo *info = element_info(element);
    uintptr_t alignment = (uintptr_t)info->bytes >> (info->kind == KIND_COMPLEX);
    if ((uintptr_t)data & (alignment - 1)) {
        return FAIL(error, STATUS_INVALID, "%s %d is not aligned to %d bytes", what, number,
                    (int)alignment);
    }
    return STATUS_OK;
}

// `span` is where the host has it.
static Status take_input(const Call *call, int number, Span *span, Error *error) {
    const CroftTensor *input = &call->inputs[number];
    const PlanPort *port = &call->model->function.plan.inputs.items[number];
    HostTensor *tensor = &call->seat->inputs[number];
    if ((unsigned)input->element > CROFT_C128 || (unsigned)input->rank > CROFT_MAX_RANK) {
        return FAIL(error, STATUS_INVALID, "input %d has no valid element or rank", number);
    }
    tensor->type.element = (ElementType)input->element;
    tensor->type.rank = input->rank;
    memcpy(tensor->type.dims, input->dims, sizeof input->dims);
    TRY(signature_check_input(number, port->name, &port->type, &tensor->type, error));

    const CroftBuffer *buffer = input->buffer;
    if (buffer && buffer->device != call->model->device) {
        return FAIL(error, STATUS_INVALID, "input %d is on another device", number);
    }
    if (buffer && buffer_check_kept(buffer, error) != STATUS_OK) {
        return error_prefix(error, "input %d", number);
    }
    size_t bytes = (size_t)tensor_type_bytes(&tensor->type);
    size_t given = input->data ? input->bytes : 0;
    given = buffer ? (size_t)buffer->bytes : given;
    if (bytes > given) {
        return FAIL(error, STATUS_INVALID, "input %d is %s, which takes %zu bytes, and has %zu",
                    number, tensor_type_text(&tensor->type).text, bytes, given);
    }
    tensor->data = buffer ? buffer->memory->host : input->data;
    call->seat->resident[number] = buffer ? buffer->memory : NULL;
    uintptr_t start = (uintptr_t)tensor->data;
    *span = (Span){start, start ? start + bytes : 0, number};
    return check_alignment("input", number, tensor->data, tensor->type.element, error);
}

// A result of a static size is written no further than that.
static Status take_result(const Call *call, int number, Span *span, Error *error) {
    const CroftTensor *result = &call->results[number];
    const TensorType *type = &call->model->function.plan.results.items[number].type;
    size_t bytes = result->data ? result->bytes : 0;
    int64_t known = tensor_type_bytes(type);
    int64_t room = bytes > INT64_MAX ? INT64_MAX : (int64_t)bytes;
    room = known >= 0 ? smaller(room, known) : room;
    call->seat->borrowed[number] = (DeviceBuffer){room, result->data};
    uintptr_t start = (uintptr_t)result->data;
    *span = (Span){start, start + (uintptr_t)room, number, true};
    return check_alignment("result", number, result->data, type->element, error);
}

static int compare_spans(const void *a, const void *b) {
    uintptr_t first = ((const Span *)a)->start;
    uintptr_t second = ((const Span *)b)->start;
    return (first > second) - (first < second);
}

// Inputs may overlap each other.
static Status check_overlaps(Span *spans, int count, Error *error) {
    qsort(spans, (size_t)count, sizeof *spans, compare_spans);
    Span furthest = {0};
    Span furthest_result = {0};
    for (const Span *span = spans; span < spans + count; span++) {
        const Span *before = span->is_result ? &furthest : &furthest_result;
        if (span->start < span->end && span->start < before->end) {
            const Span *result = span->is_result ? span : before;
            const Span *other = span->is_result ? before : span;
            return FAIL(error, STATUS_INVALID, "result %d overlaps %s %d", result->number,
                        other->is_result ? "result" : "input", other->number);
        }
        furthest = span->end > furthest.end ? *span : furthest;
        furthest_result =
            span->is_result && span->end > furthest_result.end ? *span : furthest_result;
    }
    return STATUS_OK;
}

static Status place_result(void *context, int number, int64_t bytes, DeviceBuffer **buffer,
                           Error *error) {
    const Call *call = context;
    CroftTensor *result = &call->results[number];
    if (result->data) {
        DeviceBuffer *borrowed = &call->seat->borrowed[number];
        *buffer = call->device->binds_host_memory && bytes <= borrowed->bytes ? borrowed : NULL;
        return STATUS_OK;
    }
    if (!result->buffer || result->buffer->memory->bytes < bytes) {
        croft_buffer_release(result->buffer);
        result->buffer = NULL;
        TRY(spares_take(call->model->device, bytes, &result->buffer, error));
    }
    *buffer = result->buffer->memory;
    return STATUS_OK;
}

// A result that does not fit is noted, and the others go on, so that all have their sizes.
static Status deliver_result(Call *call, int number, Error *error) {
    CroftTensor *result = &call->results[number];
    TensorType type;
    DeviceView view;
    TRY(program_result(call->seat->program, number, &type, &view, error));
    result->element = (CroftElement)type.element;
    result->rank = type.rank;
    memcpy(result->dims, type.dims, sizeof result->dims);
    if (!result->data) {
        if (!result->buffer) {
            TRY(spares_take(call->model->device, 0, &result->buffer, error));
        }
        result->buffer->bytes = view.length;
        return STATUS_OK;
    }
    if ((size_t)view.length > result->bytes && !call->too_small) {
        call->too_small = true;
        error_set(error, STATUS_INVALID,
                  "result %d is %s, which takes %" PRId64 " bytes, and has %zu", number,
                  tensor_type_text(&type).text, view.length, result->bytes);
    }
    if (call->too_small || !view.length || view.buffer == &call->seat->borrowed[number]) {
        return STATUS_OK;
    }
    return call->device->methods->read(call->device, &view, result->data, error);
}

static Status run_seated(Call *call, Error *error) {
    Seat *seat = call->seat;
    for (int i = 0; i < call->input_count; i++) {
        TRY(take_input(call, i, &seat->spans[i], error));
    }
    for (int i = 0; i < call->result_count; i++) {
        TRY(take_result(call, i, &seat->spans[call->input_count + i], error));
    }
    TRY(check_overlaps(seat->spans, call->input_count + call->result_count, error));
    CroftModel *model = call->model;
    ProgramCall parts = {seat->inputs, seat->resident, place_result, call,
                         .seed = {model->has_seed, model->seed, model->calls++}};
    TRY(program_start(seat->program, &parts, error));
    Status status = STATUS_OK;
    for (int i = 0; i < call->result_count && status == STATUS_OK; i++) {
        status = deliver_result(call, i, error);
    }
    Error later;
    Status finished = program_finish(seat->program, NULL, status == STATUS_OK ? error : &later);
    status = status == STATUS_OK ? finished : status;
    call->too_small &= status == STATUS_OK;
    return call->too_small ? STATUS_INVALID : status;
}

static Status run(void *context, Error *error) {
    Call *call = context;
    CroftDevice *device = call->model->device;
    SCOPED(TakenLane) lane = lane_take(device, ANY_LANE);
    TRY(model_take_seat(call->model, &lane, error));
    call->seat = &call->model->seats[lane.number];
    call->device = call->seat->device;
    Status status = run_seated(call, error);
    program_give_back(call->seat->program);
    spares_keep(device, device->used_bytes + PROGRAM_KEPT_BYTES);
    return status;
}

static Status check_counts(const Call *call, Error *error) {
    int input_count = call->input_count;
    int result_count = call->result_count;
    if (!call->model || (input_count && !call->inputs) || (result_count && !call->results)) {
        return FAIL(error, STATUS_INVALID, "the model, the inputs or the results are NULL");
    }
    const CroftSignature *signature = &call->model->signature;
    if (input_count != signature->input_count || result_count != signature->result_count) {
        return FAIL(error, STATUS_INVALID,
                    "%s has %d input%s and %d result%s, and the call has %d and %d",
                    signature->name, signature->input_count, signature->input_count == 1 ? "" : "s",
                    signature->result_count, signature->result_count == 1 ? "" : "s", input_count,
                    result_count);
    }
    return STATUS_OK;
}

void croft_model_seed(CroftModel *model, uint64_t seed) {
    model->seed = seed;
    model->has_seed = true;
    model->calls = 0;
}

CroftStatus croft_model_call(CroftModel *model, const CroftTensor *inputs, int input_count,
                             CroftTensor *results, int result_count, CroftError *error) {
    Error cause;
    Call call = {model, inputs, input_count, results, result_count};
    for (int i = 0; results && i < result_count; i++) {
        results[i].buffer = NULL;
    }
    Status status = check_counts(&call, &cause);
    status = status == STATUS_OK ? no_memory_catch(run, &call, &cause) : status;
    for (int i = 0; status != STATUS_OK && results && i < result_count; i++) {
        croft_buffer_release(results[i].buffer);
        results[i].buffer = NULL;
    }
    CroftStatus outcome = conclude(status, &cause, error);
    if (call.too_small && error) {
        error->status = CROFT_TOO_SMALL;
    }
    return call.too_small ? CROFT_TOO_SMALL : outcome;
}
