// The plan interpreter. The plan is verified, so its numbers name things that exist; what depends
// on a register's value is checked here.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "base/placeholders.h"
#include "base/stopwatch.h"
#include "runner/program_state.h"
#include "runner/signature.h"

static Status bind_input(Program *program, int number, const ProgramCall *call, Error *error) {
    const HostTensor *input = &call->inputs[number];
    const PlanPort *port = &program->plan->inputs.items[number];
    TRY(signature_check_input(number, port->name, &port->type, &input->type, error));
    for (int i = 0; i < port->type.rank; i++) {
        if (port->type.dims[i] == DYNAMIC_SIZE) {
            program->registers[port->sizes[i]] = input->type.dims[i];
        }
    }
    Device *device = program->device;
    Bytes bytes = host_tensor_bytes(input);
    Slot *slot = &program->slots[port->buffer];
    if (call->resident && call->resident[number]) {
        *slot = (Slot){call->resident[number], (int64_t)bytes.size, slot->owned};
        return STATUS_OK;
    }
    if (device->binds_host_memory) {
        program->host_inputs[number] = (DeviceBuffer){(int64_t)bytes.size, (uint8_t *)bytes.data};
        *slot = (Slot){&program->host_inputs[number], (int64_t)bytes.size, slot->owned};
        return STATUS_OK;
    }
    TRY(program_resize(program, slot, (int64_t)bytes.size, error));
    return bytes.size ? device->methods->write(device, slot->buffer, bytes, error) : STATUS_OK;
}

// Puts the step's views in program->views.
static Status resolve_views(Program *program, const PlanStep *step, Error *error) {
    for (int i = 0; i < step->views.count; i++) {
        const PlanView *view = &step->views.items[i];
        const Slot *slot = &program->slots[view->buffer];
        int64_t length = program->registers[view->length];
        int64_t offset = length ? program->registers[view->offset] : 0;
        if (offset < 0 || length < 0 || length > slot->bytes - offset) {
            return FAIL(error, STATUS_INVALID,
                        "the plan views %" PRId64 " bytes at %" PRId64
                        " of buffer %d, which has %" PRId64,
                        length, offset, view->buffer, slot->bytes);
        }
        program->views[i] = (DeviceView){slot->buffer, offset, length, view->written};
    }
    return STATUS_OK;
}

static void count_use(const Program *program, const PlanStep *step, ProgramUsage *usage) {
    usage->count++;
    for (int i = 0; i < step->views.count; i++) {
        usage->view_bytes += program->views[i].length;
    }
}

Status program_dispatch(Program *program, const PlanStep *step, ProgramUsage *usage, Error *error) {
    const int64_t *registers = program->registers;
    if (registers[step->a] <= 0) {
        return STATUS_OK;
    }
    TRY(resolve_views(program, step, error));
    for (int i = 0; i < step->scalars.count; i++) {
        program->scalars[i] = registers[step->scalars.items[i]];
    }
    if (usage) {
        count_use(program, step, usage);
    }
    DeviceDispatch dispatch = {
        .kernel = program->kernels[step->number],
        .views = program->views,
        .view_count = step->views.count,
        .scalars = program->scalars,
        .scalar_count = step->scalars.count,
        .tiles = registers[step->a],
        .scratch_bytes = larger(registers[step->b], 0),
        .seconds = usage ? &usage->seconds : NULL,
    };
    return program->device->methods->dispatch(program->device, &dispatch, error);
}

static Status copy_views(Program *program, const PlanStep *step, ProgramUsage *usage,
                         Error *error) {
    Device *device = program->device;
    TRY(resolve_views(program, step, error));
    const DeviceView *from = &program->views[0];
    const DeviceView *to = &program->views[1];
    if (from->length != to->length ||
        (from->buffer == to->buffer && llabs(from->offset - to->offset) < from->length)) {
        return FAIL(error, STATUS_INVALID, "the plan copies between views that overlap or differ");
    }
    if (!from->length || !usage) {
        return from->length ? device->methods->copy(device, from, to, error) : STATUS_OK;
    }
    TRY(device->methods->finish(device, error));
    double start = stopwatch_seconds();
    TRY(device->methods->copy(device, from, to, error));
    TRY(device->methods->finish(device, error));
    usage->seconds += stopwatch_seconds() - start;
    count_use(program, step, usage);
    return STATUS_OK;
}

static Status read_integer(Program *program, const PlanStep *step, Error *error) {
    TRY(resolve_views(program, step, error));
    const ElementInfo *info = element_info((ElementType)step->number);
    DeviceView view = program->views[0];
    if (view.length < info->bytes) {
        return FAIL(error, STATUS_INVALID, "the plan reads an %s from a shorter view", info->name);
    }
    view.length = info->bytes;
    uint64_t bits = 0;
    TRY(program->device->methods->read(program->device, &view, &bits, error));
    TRY(checks_finish(&program->checks, program->device, error));
    int unused_bits = 64 - info->bits;
    if (info->kind == KIND_SIGNED) {
        program->registers[step->a] = (int64_t)(bits << unused_bits) >> unused_bits;
    } else {
        program->registers[step->a] = bits > INT64_MAX ? INT64_MAX : (int64_t)bits;
    }
    return STATUS_OK;
}

static Status fail_assertion(Program *program, const PlanStep *step, Error *error) {
    SCOPED(Buffer) text = {0};
    for (int i = 0; i < step->scalars.count; i++) {
        program->scalars[i] = program->registers[step->scalars.items[i]];
    }
    placeholders_fill(&text, step->message ? step->message : "", program->scalars,
                      step->scalars.count);
    return FAIL(error, STATUS_INVALID, "%s", buffer_text(&text));
}

static Status start_check(Program *program, const PlanStep *step, Error *error) {
    const int64_t *r = program->registers;
    TRY(resolve_views(program, step, error));
    Check check = {r[step->a], r[step->b], r[step->c], step->message ? step->message : ""};
    return checks_add(&program->checks, program->device, program->views, check, error);
}

static Status check_overflow(bool overflowed, Error *error) {
    return overflowed ? FAIL(error, STATUS_TOO_LARGE, "a size does not fit in 64 bits") : STATUS_OK;
}

static Status assign(int64_t *to, int64_t value) {
    *to = value;
    return STATUS_OK;
}

Status program_allocate(Program *program, int32_t number, int64_t bytes, const ProgramCall *call,
                        Error *error) {
    Slot *slot = &program->slots[number];
    DeviceBuffer *placed = NULL;
    if (call->place && program->result_numbers[number] >= 0) {
        TRY(call->place(call->context, program->result_numbers[number], bytes, &placed, error));
    }
    if (!placed) {
        return program_resize(program, slot, bytes, error);
    }
    *slot = (Slot){placed, bytes, slot->owned};
    return STATUS_OK;
}

// `next` comes in as the number of the following step.
static inline Status run_step(Program *program, const PlanStep *step, const ProgramCall *call,
                              int *next, Error *error) {
    ProgramUsage *usage = call->watch ? call->watch->usage : NULL;
    int64_t *r = program->registers;
    switch (step->op) {
    case PLAN_ADD:
        return check_overflow(__builtin_add_overflow(r[step->b], r[step->c], &r[step->a]), error);
    case PLAN_MULTIPLY:
        return check_overflow(__builtin_mul_overflow(r[step->b], r[step->c], &r[step->a]), error);
    case PLAN_DIVIDE:
        return assign(&r[step->a], floor_divide(r[step->b], larger(r[step->c], 1)));
    case PLAN_MODULO:
        return assign(&r[step->a], floor_modulo(r[step->b], larger(r[step->c], 1)));
    case PLAN_MINIMUM:
        return assign(&r[step->a], smaller(r[step->b], r[step->c]));
    case PLAN_MAXIMUM:
        return assign(&r[step->a], larger(r[step->b], r[step->c]));
    case PLAN_LESS:
        return assign(&r[step->a], r[step->b] < r[step->c]);
    case PLAN_EQUAL:
        return assign(&r[step->a], r[step->b] == r[step->c]);
    case PLAN_MOVE:
        return assign(&r[step->a], r[step->b]);
    case PLAN_ASSERT:
        return r[step->a] ? STATUS_OK : fail_assertion(program, step, error);
    case PLAN_ALLOCATE:
        return program_allocate(program, step->number, larger(r[step->a], 0), call, error);
    case PLAN_COPY:
        return copy_views(program, step, usage ? usage + program->plan->executables.count : NULL,
                          error);
    case PLAN_READ:
        return read_integer(program, step, error);
    case PLAN_DISPATCH:
        return program_dispatch(program, step, usage ? usage + step->number : NULL, error);
    case PLAN_CHECK:
        return start_check(program, step, error);
    case PLAN_SEED:
        return assign(&r[step->a], seed_word(&program->seed, r[step->b]));
    case PLAN_REUSE:
        return program_reuse(program, step, call, error);
    case PLAN_JUMP:
    case PLAN_JUMP_IF_ZERO:
        *next = step->op == PLAN_JUMP || r[step->a] == 0 ? step->number : *next;
        break;
    }
    return STATUS_OK;
}

static void trace_step(const Program *program, int number, const ProgramWatch *watch) {
    SCOPED(Buffer) line = {0};
    buffer_format(&line, "%5d  ", number);
    plan_print_step(program->plan, &program->plan->steps.items[number], program->registers, &line);
    watch->trace(watch->context, buffer_text(&line));
}

static bool must_await_checks(const Program *program, const PlanStep *step) {
    FOR_EACH (view, step->views) {
        const PlanState *state = program->slots[view->buffer].state;
        if (view->written && state && state->awaits_checks) {
            return true;
        }
    }
    return false;
}

static Status run_steps(Program *program, const ProgramCall *call, Error *error) {
    const ProgramWatch *watch = call->watch;
    const PlanSteps *steps = &program->plan->steps;
    for (int next = 0; next < steps->count;) {
        if (watch && watch->trace) {
            trace_step(program, next, watch);
        }
        const PlanStep *step = &steps->items[next++];
        // A position that a check refuses must not cost the caller an element.
        if (program->checks.count && must_await_checks(program, step)) {
            TRY(checks_finish(&program->checks, program->device, error));
        }
        if (run_step(program, step, call, &next, error) != STATUS_OK) {
            // These may fail for an earlier check, whose message names its own node.
            bool settles_checks = step->op == PLAN_CHECK || step->op == PLAN_READ;
            return step->line && !settles_checks ? error_prefix(error, "line %d", step->line)
                                                 : error->status;
        }
    }
    return STATUS_OK;
}

static Status bind_and_run(Program *program, const ProgramCall *call, Error *error) {
    const Plan *plan = program->plan;
    if (plan->registers.count) {
        memcpy(program->registers, plan->registers.items,
               (size_t)plan->registers.count * sizeof(int64_t));
    }
    // The buffers that the last call placed may be gone.
    FOR_EACH (port, plan->results) {
        Slot *slot = &program->slots[port->buffer];
        *slot = (Slot){program->empty, 0, slot->owned};
    }
    for (int i = 0; i < plan->inputs.count; i++) {
        TRY(bind_input(program, i, call, error));
    }
    TRY(program_bind_states(program, call, error));
    program->seed = call->seed;
    return run_steps(program, call, error);
}

// Leaves nothing queued after a failure. An earlier check that does not hold may have caused it.
static Status drain_if_failed(Program *program, Status status, Error *error) {
    Error earlier;
    if (status != STATUS_OK &&
        checks_finish(&program->checks, program->device, &earlier) == STATUS_INVALID) {
        *error = earlier;
        return earlier.status;
    }
    return status;
}

Status program_start(Program *program, const ProgramCall *call, Error *error) {
    return drain_if_failed(program, bind_and_run(program, call, error), error);
}

Status program_result(const Program *program, int number, ProgramResult *result, Error *error) {
    const PlanPort *port = &program->plan->results.items[number];
    const Slot *slot = &program->slots[port->buffer];
    TensorType *type = &result->type;
    *type = port->type;
    for (int i = port->type.rank - 1; i >= 0; i--) {
        type->dims[i] = program->registers[port->sizes[i]];
        type->rank -= type->dims[i] == PLAN_NO_AXIS && type->rank == i + 1;
    }
    const PlanState *state = program->result_states[number];
    bool grows = state && state->axis != PLAN_NO_AXIS;
    result->pitch = grows ? pitch_of(type, state->axis, program->registers[state->result_spare])
                          : pitch_dense(tensor_type_bytes(type));
    result->in_place = slot->state != NULL;
    result->view = (DeviceView){slot->buffer, 0, pitch_span_bytes(result->pitch)};
    if (result->view.length < 0 || result->view.length > slot->bytes) {
        return FAIL(error, STATUS_INVALID, "result %d is a %s in a buffer of %" PRId64 " bytes",
                    number, tensor_type_text(type).text, slot->bytes);
    }
    return STATUS_OK;
}

static Status fetch_results(Program *program, HostTensor *results, Error *error) {
    for (int i = 0; results && i < program->plan->results.count; i++) {
        ProgramResult result;
        TRY(program_result(program, i, &result, error));
        results[i].type = result.type;
        TRY(program_fetch(program, &program->slots[program->plan->results.items[i].buffer],
                          result.view.length, &program->host_results[i], &results[i].data, error));
    }
    return STATUS_OK;
}

Status program_finish(Program *program, HostTensor *results, Error *error) {
    TRY(drain_if_failed(program, fetch_results(program, results, error), error));
    return checks_finish(&program->checks, program->device, error);
}

Status program_call(Program *program, const HostTensor *inputs, HostTensor *results,
                    const ProgramWatch *watch, Error *error) {
    TRY(program_start(program, &(ProgramCall){inputs, .watch = watch}, error));
    return program_finish(program, results, error);
}
