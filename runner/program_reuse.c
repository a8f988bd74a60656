// The interpreter's part in state: results that take over the memory of donated inputs.
#include <inttypes.h>

#include "base/integer.h"
#include "runner/program_state.h"

static Donation *donation_of(const ProgramCall *call, ptrdiff_t state) {
    return call->donations ? &call->donations[state] : NULL;
}

Status program_bind_states(Program *program, const ProgramCall *call, Error *error) {
    const Plan *plan = program->plan;
    FOR_EACH (state, plan->states) {
        const Donation *donation = donation_of(call, state - plan->states.items);
        if (state->axis == PLAN_NO_AXIS || !donation || !donation->spare) {
            continue;
        }
        Slot *slot = &program->slots[plan->inputs.items[state->input].buffer];
        slot->bytes = pitch_span_bytes(
            pitch_of(&call->inputs[state->input].type, state->axis, donation->spare));
        if (donation->spare > PLAN_MAX_SPARE || slot->bytes < 0 ||
            slot->bytes > slot->buffer->bytes) {
            return FAIL(error, STATUS_INVALID, "input %d cannot have %" PRId64 " spare positions",
                        state->input, donation->spare);
        }
        program->registers[state->input_spare] = donation->spare;
    }
    return STATUS_OK;
}

// Half as much again, so that all the moves of a growing cache add up to three times its last size
// at most. A GPU must still be able to bind it.
static int64_t room_to_grow(const Device *device, const TensorType *type, int axis) {
    int64_t spare = smaller(ceil_divide(type->dims[axis], 2), PLAN_MAX_SPARE);
    int64_t bytes = tensor_type_bytes(type);
    int64_t limit = device->target.binding_bytes;
    int64_t position_bytes = bytes / larger(type->dims[axis], 1);
    if (limit && position_bytes > 0) {
        spare = smaller(spare, larger(limit - bytes, 0) / position_bytes);
    }
    return spare;
}

Status program_reuse(Program *program, const PlanStep *step, const ProgramCall *call,
                     Error *error) {
    const PlanState *state = &program->plan->states.items[step->number];
    Donation *donation = donation_of(call, step->number);
    int32_t result = program->plan->results.items[state->result].buffer;
    const Slot *input = &program->slots[program->plan->inputs.items[state->input].buffer];
    int64_t *registers = program->registers;
    bool in_place = donation && donation->writable;
    int64_t bytes = input->bytes;
    if (state->axis != PLAN_NO_AXIS) {
        TensorType type = call->inputs[state->input].type;
        int64_t length = larger(registers[step->b], 0);
        int64_t added = length - type.dims[state->axis];
        type.dims[state->axis] = length;
        in_place = in_place && added >= 0 && added <= donation->spare;
        int64_t spare = in_place ? donation->spare - added : 0;
        if (!in_place && donation && donation->grows) {
            spare = room_to_grow(program->device, &type, state->axis);
        }
        registers[state->result_spare] = spare;
        bytes = pitch_span_bytes(pitch_of(&type, state->axis, spare));
    }
    registers[step->a] = !in_place;
    if (bytes < 0) {
        return FAIL(error, STATUS_TOO_LARGE, "a size does not fit in 64 bits");
    }
    if (in_place) {
        Slot *slot = &program->slots[result];
        *slot = (Slot){input->buffer, bytes, slot->owned, .state = state};
        return STATUS_OK;
    }
    if (donation) {
        donation->copied = true;
    }
    return program_allocate(program, result, bytes, call, error);
}
