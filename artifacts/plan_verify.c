#include <inttypes.h>

#include "artifacts/plan.h"

static const PlanOpInfo OPS[PLAN_OP_COUNT] = {
    [PLAN_ADD] = {"add", 3, true},
    [PLAN_MULTIPLY] = {"multiply", 3, true},
    [PLAN_DIVIDE] = {"divide", 3, true},
    [PLAN_MODULO] = {"modulo", 3, true},
    [PLAN_MINIMUM] = {"minimum", 3, true},
    [PLAN_MAXIMUM] = {"maximum", 3, true},
    [PLAN_LESS] = {"less", 3, true},
    [PLAN_EQUAL] = {"equal", 3, true},
    [PLAN_MOVE] = {"move", 2, true},
    [PLAN_ASSERT] = {"assert", 1},
    [PLAN_ALLOCATE] = {"allocate", 1, false, 0, PLAN_NUMBER_BUFFER},
    [PLAN_COPY] = {"copy", 0, false, 2},
    [PLAN_READ] = {"read", 1, true, 1, PLAN_NUMBER_ELEMENT},
    [PLAN_DISPATCH] = {"dispatch", 2, false, -1, PLAN_NUMBER_EXECUTABLE},
    [PLAN_JUMP] = {"jump", 0, false, 0, PLAN_NUMBER_STEP},
    [PLAN_JUMP_IF_ZERO] = {"jump_if_zero", 1, false, 0, PLAN_NUMBER_STEP},
    [PLAN_CHECK] = {"check", 3, false, 1},
    [PLAN_SEED] = {"seed", 2, true},
    [PLAN_REUSE] = {"reuse", 2, true, 0, PLAN_NUMBER_STATE},
};

const PlanOpInfo *plan_op_info(PlanOp op) {
    return &OPS[op];
}

typedef struct {
    const Plan *plan;
    bool *claimed;  // for each buffer: by a port, or by the initializer that writes it
    bool *in_state; // for each buffer
    Error *error;
} Verifier;

static Status check_index(const Verifier *verifier, const char *what, int64_t index,
                          int64_t count) {
    if (index < 0 || index >= count) {
        return FAIL(verifier->error, STATUS_INVALID, "there is no %s %" PRId64, what, index);
    }
    return STATUS_OK;
}

static Status check_register(const Verifier *verifier, Register number) {
    return check_index(verifier, "register", number, verifier->plan->registers.count);
}

static Status require(const Verifier *verifier, bool holds, const char *fault) {
    return holds ? STATUS_OK : FAIL(verifier->error, STATUS_INVALID, "%s", fault);
}

static bool is_allocated(PlanBufferKind kind) {
    return kind == PLAN_BUFFER_WORK || kind == PLAN_BUFFER_RESULT;
}

static Status check_port(const Verifier *verifier, const PlanPort *port, PlanBufferKind kind) {
    const Plan *plan = verifier->plan;
    TRY(check_index(verifier, "buffer", port->buffer, plan->buffers.count));
    TRY(require(verifier,
                plan->buffers.items[port->buffer].kind == kind && !verifier->claimed[port->buffer],
                "its buffer is shared, or of the wrong kind"));
    verifier->claimed[port->buffer] = true;
    TRY(require(verifier, port->type.element != ELEMENT_INDEX, "no tensor holds indices"));
    TRY(check_index(verifier, "rank", port->type.rank, MAX_RANK + 1));
    for (int i = 0; i < port->type.rank; i++) {
        TRY(require(verifier, port->type.dims[i] >= DYNAMIC_SIZE, "a size is negative"));
        if (kind == PLAN_BUFFER_RESULT || port->type.dims[i] == DYNAMIC_SIZE) {
            TRY(check_register(verifier, port->sizes[i]));
        }
    }
    return STATUS_OK;
}

static Status check_number(const Verifier *verifier, const PlanStep *step) {
    const Plan *plan = verifier->plan;
    switch (OPS[step->op].number) {
    case PLAN_NUMBER_UNUSED:
        break;
    case PLAN_NUMBER_BUFFER:
        TRY(check_index(verifier, "buffer", step->number, plan->buffers.count));
        return require(verifier, is_allocated(plan->buffers.items[step->number].kind),
                       "only work and result buffers are allocated");
    case PLAN_NUMBER_ELEMENT:
        TRY(check_index(verifier, "element type", step->number, ELEMENT_TYPE_COUNT));
        ElementKind kind = element_info((ElementType)step->number)->kind;
        return require(verifier, kind != KIND_FLOAT && kind != KIND_COMPLEX,
                       "only integers are read");
    case PLAN_NUMBER_EXECUTABLE:
        return check_index(verifier, "executable", step->number, plan->executables.count);
    case PLAN_NUMBER_STEP:
        return check_index(verifier, "step", step->number, (int64_t)plan->steps.count + 1);
    case PLAN_NUMBER_STATE:
        return check_index(verifier, "state", step->number, plan->states.count);
    }
    return STATUS_OK;
}

static Status check_operands(const Verifier *verifier, const PlanStep *step) {
    TRY(check_index(verifier, "op", step->op, PLAN_OP_COUNT));
    const PlanOpInfo *info = &OPS[step->op];
    const Register operands[] = {step->a, step->b, step->c};
    for (size_t i = 0; i < COUNT_OF(operands) && (int)i < info->registers; i++) {
        TRY(check_register(verifier, operands[i]));
    }
    FOR_EACH (scalar, step->scalars) {
        TRY(check_register(verifier, *scalar));
    }
    TRY(require(verifier, info->views < 0 || info->views == step->views.count,
                "it has the wrong number of views"));
    FOR_EACH (view, step->views) {
        TRY(check_index(verifier, "buffer", view->buffer, verifier->plan->buffers.count));
        TRY(check_register(verifier, view->offset));
        TRY(check_register(verifier, view->length));
    }
    return check_number(verifier, step);
}

static Status check_initializer(const Verifier *verifier, const PlanStep *step) {
    TRY(require(verifier, step->op == PLAN_DISPATCH, "it is not a dispatch"));
    TRY(check_operands(verifier, step));
    FOR_EACH (view, step->views) {
        PlanBufferKind kind = verifier->plan->buffers.items[view->buffer].kind;
        bool derived = kind == PLAN_BUFFER_DERIVED;
        if (view->written) {
            TRY(require(verifier, derived && !verifier->claimed[view->buffer],
                        "it writes a buffer that is not its own"));
        } else {
            TRY(require(verifier,
                        derived ? verifier->claimed[view->buffer]
                                : kind == PLAN_BUFFER_WEIGHT || kind == PLAN_BUFFER_CONSTANT,
                        "it reads a buffer that has no contents yet"));
        }
    }
    FOR_EACH (view, step->views) {
        verifier->claimed[view->buffer] |= view->written;
    }
    return STATUS_OK;
}

static Status check_step(const Verifier *verifier, const PlanStep *step) {
    TRY(check_operands(verifier, step));
    FOR_EACH (view, step->views) {
        PlanBufferKind kind = verifier->plan->buffers.items[view->buffer].kind;
        bool written = view->written || (step->op == PLAN_COPY && view != step->views.items);
        TRY(require(verifier, !written || is_allocated(kind), "it writes a read-only buffer"));
        TRY(require(verifier,
                    verifier->claimed[view->buffer] ||
                        (kind != PLAN_BUFFER_DERIVED && kind != PLAN_BUFFER_INPUT),
                    "it reads a buffer that nothing fills"));
    }
    return STATUS_OK;
}

static Status check_buffer(const Verifier *verifier, const PlanBuffer *buffer) {
    TRY(require(verifier, buffer->bytes >= 0, "its size is negative"));
    TRY(require(verifier, buffer->kind != PLAN_BUFFER_WEIGHT || buffer->name, "it has no name"));
    return require(verifier, buffer->kind != PLAN_BUFFER_CONSTANT || buffer->data || !buffer->bytes,
                   "it has no data");
}

static Status check_input(const Verifier *verifier, const PlanPort *port) {
    return check_port(verifier, port, PLAN_BUFFER_INPUT);
}

static Status check_result(const Verifier *verifier, const PlanPort *port) {
    return check_port(verifier, port, PLAN_BUFFER_RESULT);
}

static Status check_state(const Verifier *verifier, const PlanState *state) {
    const Plan *plan = verifier->plan;
    TRY(check_index(verifier, "input", state->input, plan->inputs.count));
    TRY(check_index(verifier, "result", state->result, plan->results.count));
    const PlanPort *input = &plan->inputs.items[state->input];
    const PlanPort *result = &plan->results.items[state->result];
    TRY(require(verifier, !verifier->in_state[input->buffer] && !verifier->in_state[result->buffer],
                "its input or its result is in an earlier state"));
    verifier->in_state[input->buffer] = verifier->in_state[result->buffer] = true;
    if (state->axis == PLAN_NO_AXIS) {
        return STATUS_OK;
    }
    TRY(require(verifier,
                input->type.element == result->type.element &&
                    input->type.rank == result->type.rank,
                "its result grows from an input of another element or rank"));
    TRY(check_index(verifier, "axis", state->axis, input->type.rank));
    TRY(check_register(verifier, state->input_spare));
    return check_register(verifier, state->result_spare);
}

static Status check_row_axis(const Verifier *verifier, const int32_t *axis) {
    const Plan *plan = verifier->plan;
    int inputs = plan->inputs.count;
    TRY(require(verifier, plan->row_axes.count == inputs + plan->results.count,
                "there is not one for each port"));
    ptrdiff_t number = axis - plan->row_axes.items;
    const PlanPort *port =
        number < inputs ? &plan->inputs.items[number] : &plan->results.items[number - inputs];
    return *axis == PLAN_NO_AXIS ? STATUS_OK
                                 : check_index(verifier, "axis", *axis, port->type.rank);
}

#define CHECK_EACH(verifier, list, what, check)                                         \
    FOR_EACH (item, list) {                                                             \
        if (check(verifier, item) != STATUS_OK) {                                       \
            return error_prefix((verifier)->error, "the plan is invalid: " what " %td", \
                                item - (list).items);                                   \
        }                                                                               \
    }

Status plan_verify(const Plan *plan, Error *error) {
    SCOPED(Arena) arena = {0};
    Verifier verifier = {plan, NEW_ARRAY(&arena, bool, plan->buffers.count),
                         NEW_ARRAY(&arena, bool, plan->buffers.count), error};
    CHECK_EACH(&verifier, plan->buffers, "buffer", check_buffer)
    CHECK_EACH(&verifier, plan->inputs, "input", check_input)
    CHECK_EACH(&verifier, plan->results, "result", check_result)
    CHECK_EACH(&verifier, plan->states, "state", check_state)
    CHECK_EACH(&verifier, plan->row_axes, "axis of rows", check_row_axis)
    CHECK_EACH(&verifier, plan->initializers, "initializer", check_initializer)
    CHECK_EACH(&verifier, plan->steps, "step", check_step)
    return STATUS_OK;
}
