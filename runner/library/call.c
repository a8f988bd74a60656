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
    const bool *donated; // may be NULL
    int input_count;
    CroftTensor *results;
    int result_count;
    Instance *instance;
    Device *device;
    int entered; // so many inputs have their entry in instance->buffers
    bool too_small;
} Call;

// A tensor with no elements may lie anywhere.
static Status check_alignment(const char *what, const Span *span, ElementType element,
                              Error *error) {
    const ElementInfo *info = element_info(element);
    uintptr_t alignment = (uintptr_t)info->bytes >> (info->kind == KIND_COMPLEX);
    if (span->end > span->start && (span->start & (alignment - 1))) {
        return FAIL(error, STATUS_INVALID, "%s %d is not aligned to %d bytes", what, span->number,
                    (int)alignment);
    }
    return STATUS_OK;
}

static bool is_donated(const Call *call, int number) {
    return call->donated && call->donated[number];
}

// Leaves the buffers of a call's inputs at the end of a scope.
typedef Call *EnteredInputs;

static void EnteredInputs_release(const EnteredInputs *entered) {
    const Call *call = *entered;
    for (int i = 0; i < call->entered; i++) {
        CroftBuffer *buffer = call->inputs[i].buffer;
        if (call->instance->buffers[i] != buffer) {
            croft_buffer_release(call->instance->buffers[i]);
        }
        if (buffer) {
            buffer_leave(buffer);
        }
    }
}

static Status enter_buffer(const Call *call, int number, Error *error) {
    const CroftBuffer *buffer = call->inputs[number].buffer;
    if (buffer->device != call->model->device) {
        return FAIL(error, STATUS_INVALID, "input %d is on another device", number);
    }
    if (buffer_enter(buffer, is_donated(call, number), error) == STATUS_OK) {
        return STATUS_OK;
    }
    for (int i = 0; i < number; i++) {
        if (call->inputs[i].buffer == buffer) {
            return FAIL(error, STATUS_INVALID,
                        "inputs %d and %d are the same buffer, which is donated: give each its own",
                        i, number);
        }
    }
    return error_prefix(error, "input %d", number);
}

// Says what the plan may do with an input. Spare room that the plan cannot step over is removed.
static Status offer_input(const Call *call, int number, Error *error) {
    Instance *instance = call->instance;
    const CroftBuffer *buffer = instance->buffers[number];
    int state_number = call->model->input_states[number];
    int64_t spare = -1;
    if (state_number >= 0) {
        const PlanState *state = &call->model->function.plan.states.items[state_number];
        bool grows = is_donated(call, number) && !call->results[state->result].data;
        spare =
            buffer ? pitch_spare(buffer->pitch, &instance->inputs[number].type, state->axis) : -1;
        spare = spare <= PLAN_MAX_SPARE ? spare : -1;
        instance->donations[state_number] = (Donation){larger(spare, 0), grows && buffer, grows};
    }
    if (buffer && spare < 0 && pitch_has_gaps(buffer->pitch)) {
        call->model->copied_bytes += croft_buffer_bytes(buffer);
        return buffer_copy_dense(buffer, call->device, &instance->buffers[number], error);
    }
    return STATUS_OK;
}

// `span` is where the host has it.
static Status take_input(Call *call, int number, Span *span, Error *error) {
    const CroftTensor *input = &call->inputs[number];
    const PlanPort *port = &call->model->function.plan.inputs.items[number];
    Instance *instance = call->instance;
    HostTensor *tensor = &instance->inputs[number];
    if (!tensor_read_type(input, &tensor->type)) {
        return FAIL(error, STATUS_INVALID, "input %d has an invalid element type or rank", number);
    }
    TRY(signature_check_input(number, port->name, &port->type, &tensor->type, error));

    TRY(input->buffer ? enter_buffer(call, number, error) : STATUS_OK);
    instance->buffers[call->entered++] = input->buffer;
    if (input->buffer && buffer_check_kept(input->buffer, error) != STATUS_OK) {
        return error_prefix(error, "input %d", number);
    }
    size_t bytes = (size_t)tensor_type_bytes(&tensor->type);
    size_t given = input->data ? input->bytes : 0;
    given = input->buffer ? croft_buffer_bytes(input->buffer) : given;
    if (bytes > given) {
        return FAIL(error, STATUS_INVALID,
                    "input %d is %s, which needs %zu bytes, but has only %zu", number,
                    tensor_type_text(&tensor->type).text, bytes, given);
    }
    TRY(offer_input(call, number, error));
    DeviceBuffer *memory = input->buffer ? instance->buffers[number]->allocation->memory : NULL;
    tensor->data = memory ? memory->host : input->data;
    instance->resident[number] = memory;
    uintptr_t start = (uintptr_t)tensor->data;
    *span = (Span){start, start ? start + bytes : 0, number};
    return check_alignment("input", span, tensor->type.element, error);
}

// A result of a static size is written no further than that.
static Status take_result(const Call *call, int number, Span *span, Error *error) {
    const CroftTensor *result = &call->results[number];
    const TensorType *type = &call->model->function.plan.results.items[number].type;
    size_t bytes = result->data ? result->bytes : 0;
    int64_t known = tensor_type_bytes(type);
    int64_t room = bytes > INT64_MAX ? INT64_MAX : (int64_t)bytes;
    room = known >= 0 ? smaller(room, known) : room;
    call->instance->borrowed[number] = (DeviceBuffer){room, result->data};
    uintptr_t start = (uintptr_t)result->data;
    *span = (Span){start, start + (uintptr_t)room, number, true};
    return check_alignment("result", span, type->element, error);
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
        DeviceBuffer *borrowed = &call->instance->borrowed[number];
        *buffer = call->device->binds_host_memory && bytes <= borrowed->bytes ? borrowed : NULL;
        return STATUS_OK;
    }
    CroftDevice *device = call->model->device;
    TRY(result->buffer ? STATUS_OK : buffer_new(device, &result->buffer, error));
    Allocation **allocation = &result->buffer->allocation;
    if (!*allocation || (*allocation)->memory->bytes < bytes || device->facts.exact_buffers) {
        spares_give(device, *allocation);
        *allocation = NULL;
        TRY(spares_take(device, bytes, allocation, error));
    }
    *buffer = (*allocation)->memory;
    return STATUS_OK;
}

// A result that lies in a donated input has no allocation until hand_over gives it that one.
static Status keep_result(const Call *call, CroftTensor *result, const ProgramResult *made,
                          Error *error) {
    CroftDevice *device = call->model->device;
    TRY(result->buffer ? STATUS_OK : buffer_new(device, &result->buffer, error));
    CroftBuffer *buffer = result->buffer;
    buffer->pitch = made->pitch;
    if (made->in_place) {
        spares_give(device, buffer->allocation);
        buffer->allocation = NULL;
        return STATUS_OK;
    }
    return buffer->allocation ? STATUS_OK : spares_take(device, 0, &buffer->allocation, error);
}

// Ends a call that has succeeded. Nothing here can fail.
static void hand_over(const Call *call) {
    FOR_EACH (state, call->model->function.plan.states) {
        CroftBuffer *result = call->results[state->result].buffer;
        if (result && !result->allocation) {
            CroftBuffer *input = call->instance->buffers[state->input];
            result->allocation = input->allocation;
            input->allocation = NULL;
        }
    }
    for (int i = 0; i < call->input_count; i++) {
        CroftBuffer *buffer = call->inputs[i].buffer;
        if (buffer && is_donated(call, i)) {
            spares_give(buffer->device, buffer->allocation);
            buffer->allocation = NULL;
            buffer->pitch = pitch_dense(0);
        }
    }
}

static void count_copies(const Call *call) {
    const Plan *plan = &call->model->function.plan;
    for (int i = 0; i < plan->states.count; i++) {
        if (call->instance->donations[i].copied) {
            const HostTensor *input = &call->instance->inputs[plan->states.items[i].input];
            call->model->copied_bytes += (uint64_t)tensor_type_bytes(&input->type);
        }
    }
}

// A result that does not fit is noted, and the others go on, so that all have their sizes.
static Status deliver_result(Call *call, int number, Error *error) {
    CroftTensor *result = &call->results[number];
    ProgramResult made;
    TRY(program_result(call->instance->program, number, &made, error));
    TensorType type = made.type;
    DeviceView view = made.view;
    result->element = (CroftElement)type.element;
    result->rank = type.rank;
    memcpy(result->dims, type.dims, sizeof result->dims);
    if (!result->data) {
        return keep_result(call, result, &made, error);
    }
    if ((size_t)view.length > result->bytes && !call->too_small) {
        call->too_small = true;
        error_set(error, STATUS_INVALID,
                  "result %d is %s, which needs %" PRId64 " bytes, but has only %zu", number,
                  tensor_type_text(&type).text, view.length, result->bytes);
    }
    if (call->too_small || !view.length || view.buffer == &call->instance->borrowed[number]) {
        return STATUS_OK;
    }
    return call->device->methods->read(call->device, &view, result->data, error);
}

static Status run_instance(Call *call, Error *error) {
    Instance *instance = call->instance;
    SCOPED(EnteredInputs) entered = call;
    for (int i = 0; i < call->input_count; i++) {
        TRY(take_input(call, i, &instance->spans[i], error));
    }
    for (int i = 0; i < call->result_count; i++) {
        TRY(take_result(call, i, &instance->spans[call->input_count + i], error));
    }
    TRY(check_overlaps(instance->spans, call->input_count + call->result_count, error));
    CroftModel *model = call->model;
    ProgramCall parts = {instance->inputs,   instance->resident,
                         place_result,       call,
                         &instance->watch,   .seed = {model->has_seed, model->seed, model->calls++},
                         instance->donations};
    TRY(program_start(instance->program, &parts, error));
    Status status = STATUS_OK;
    for (int i = 0; i < call->result_count && status == STATUS_OK; i++) {
        status = deliver_result(call, i, error);
    }
    Error later;
    Status finished = program_finish(instance->program, NULL, status == STATUS_OK ? error : &later);
    status = status == STATUS_OK ? finished : status;
    call->too_small &= status == STATUS_OK;
    TRY(call->too_small ? STATUS_INVALID : status);
    count_copies(call);
    hand_over(call);
    return STATUS_OK;
}

static Status run(void *context, Error *error) {
    Call *call = context;
    CroftDevice *device = call->model->device;
    SCOPED(TakenStream) stream = stream_take(device, ANY_STREAM);
    TRY(model_open_instance(call->model, &stream, error));
    call->instance = &call->model->instances[stream.number];
    call->device = call->instance->device;
    Status status = run_instance(call, error);
    program_give_back(call->instance->program);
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
                    "%s has %d input%s and %d result%s, but the call has %d and %d",
                    signature->name, signature->input_count, signature->input_count == 1 ? "" : "s",
                    signature->result_count, signature->result_count == 1 ? "" : "s", input_count,
                    result_count);
    }
    return STATUS_OK;
}

static Status make_call(Call *call, Error *error) {
    CroftTensor *results = call->results;
    for (int i = 0; results && i < call->result_count; i++) {
        results[i].buffer = NULL;
    }
    Status status = check_counts(call, error);
    status = status == STATUS_OK ? no_memory_catch(run, call, error) : status;
    for (int i = 0; status != STATUS_OK && results && i < call->result_count; i++) {
        croft_buffer_release(results[i].buffer);
        results[i].buffer = NULL;
    }
    return status;
}

Status model_call(CroftModel *model, const CroftTensor *inputs, const bool *donated,
                  CroftTensor *results, Error *error) {
    const CroftSignature *ports = &model->signature;
    return make_call(
        &(Call){model, inputs, donated, ports->input_count, results, ports->result_count}, error);
}

void croft_model_seed(CroftModel *model, uint64_t seed) {
    model->seed = seed;
    model->has_seed = true;
    model->calls = 0;
}

int croft_model_state_result(const CroftModel *model, int input) {
    int state =
        input >= 0 && input < model->signature.input_count ? model->input_states[input] : -1;
    return state < 0 ? -1 : model->function.plan.states.items[state].result;
}

const Plan *library_plan(const CroftModel *model) {
    return &model->function.plan;
}

uint64_t croft_model_copied_bytes(const CroftModel *model) {
    return model->copied_bytes;
}

CroftStatus croft_model_call(CroftModel *model, const CroftTensor *inputs, int input_count,
                             CroftTensor *results, int result_count, CroftError *error) {
    return croft_model_call_donating(model, inputs, NULL, input_count, results, result_count,
                                     error);
}

CroftStatus croft_model_call_donating(CroftModel *model, const CroftTensor *inputs,
                                      const bool *donated, int input_count, CroftTensor *results,
                                      int result_count, CroftError *error) {
    Error cause;
    Call call = {model, inputs, donated, input_count, results, result_count};
    Status status = make_call(&call, &cause);
    CroftStatus outcome = conclude(status, &cause, error);
    if (call.too_small && error) {
        error->status = CROFT_TOO_SMALL;
    }
    return call.too_small ? CROFT_TOO_SMALL : outcome;
}
