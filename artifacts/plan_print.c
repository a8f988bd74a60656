// A plan as text. Buffer 3 is b3, register 3 is r3, and a view is b3[offset +length], followed by
// "!" if it is written. A register that nothing assigns is shown as its value.
#include <inttypes.h>

#include "artifacts/plan.h"

static const char *const BUFFER_KINDS[] = {
    [PLAN_BUFFER_INPUT] = "input",       [PLAN_BUFFER_WEIGHT] = "weight",
    [PLAN_BUFFER_CONSTANT] = "constant", [PLAN_BUFFER_DERIVED] = "derived",
    [PLAN_BUFFER_WORK] = "work",         [PLAN_BUFFER_RESULT] = "result",
};

typedef struct {
    const Plan *plan;
    const int64_t *values; // NULL if none is known
    bool *varies;          // for each register; NULL if all values are known
    Buffer *text;
} Printer;

static void print_register(const Printer *printer, const char *before, Register number) {
    if (!printer->values || (printer->varies && printer->varies[number])) {
        buffer_format(printer->text, "%sr%d", before, number);
    } else {
        buffer_format(printer->text, "%s%" PRId64, before, printer->values[number]);
    }
}

static void print_number(const Printer *printer, const PlanStep *step) {
    switch (plan_op_info(step->op)->number) {
    case PLAN_NUMBER_UNUSED:
        break;
    case PLAN_NUMBER_BUFFER:
        buffer_format(printer->text, " b%d", step->number);
        break;
    case PLAN_NUMBER_ELEMENT:
        buffer_format(printer->text, " %s", element_info((ElementType)step->number)->name);
        break;
    case PLAN_NUMBER_EXECUTABLE:
        buffer_format(printer->text, " e%d %s", step->number,
                      printer->plan->executables.items[step->number].name);
        break;
    case PLAN_NUMBER_STEP:
        buffer_format(printer->text, " @%d", step->number);
        break;
    case PLAN_NUMBER_STATE:
        buffer_format(printer->text, " s%d", step->number);
        break;
    }
}

static void print_step(const Printer *printer, const PlanStep *step) {
    const PlanOpInfo *info = plan_op_info(step->op);
    Buffer *text = printer->text;
    if (info->assigns) {
        buffer_format(text, "r%d = ", step->a);
    }
    buffer_format(text, "%s", info->name);
    print_number(printer, step);
    const Register operands[] = {step->a, step->b, step->c};
    const char *labels[] = {" tiles=", " scratch=", " "};
    for (size_t i = info->assigns; i < COUNT_OF(operands) && (int)i < info->registers; i++) {
        print_register(printer, step->op == PLAN_DISPATCH ? labels[i] : " ", operands[i]);
    }
    FOR_EACH (view, step->views) {
        buffer_format(text, " b%d", view->buffer);
        print_register(printer, "[", view->offset);
        print_register(printer, " +", view->length);
        buffer_format(text, "]%s", view->written ? "!" : "");
    }
    if (step->message && step->message[0]) {
        buffer_format(text, " \"%s\"", step->message);
    }
    FOR_EACH (scalar, step->scalars) {
        print_register(printer, scalar == step->scalars.items ? " (" : ", ", *scalar);
    }
    buffer_format(text, "%s", step->scalars.count ? ")" : "");
    if (step->line) {
        buffer_format(text, "  // line %d", step->line);
    }
}

void plan_print_step(const Plan *plan, const PlanStep *step, const int64_t *registers,
                     Buffer *text) {
    print_step(&(Printer){plan, registers, NULL, text}, step);
}

static void print_steps(const Printer *printer, const char *title, const PlanSteps *steps) {
    buffer_format(printer->text, "%s:\n", title);
    FOR_EACH (step, *steps) {
        buffer_format(printer->text, "%5td  ", step - steps->items);
        print_step(printer, step);
        buffer_format(printer->text, "\n");
    }
}

static void print_port(const Printer *printer, const char *kind, const PlanPort *port) {
    buffer_format(printer->text, "%s b%d \"%s\" %s", kind, port->buffer,
                  port->name ? port->name : "", tensor_type_text(&port->type).text);
    for (int i = 0; i < port->type.rank; i++) {
        if (port->type.dims[i] == DYNAMIC_SIZE) {
            print_register(printer, " ?=", port->sizes[i]);
        }
    }
    buffer_format(printer->text, "\n");
}

static void print_row_axes(const Plan *plan, Buffer *text) {
    if (plan->row_axes.count == 0) {
        return;
    }
    buffer_format(text, "independent rows along");
    for (int i = 0; i < plan->row_axes.count; i++) {
        int32_t axis = plan->row_axes.items[i];
        buffer_format(text, "%s", i == plan->inputs.count ? " ->" : "");
        buffer_format(text, axis == PLAN_NO_AXIS ? " none" : " %d", axis);
    }
    buffer_format(text, "\n");
}

static void print_state(const Plan *plan, const PlanState *state, Buffer *text) {
    buffer_format(text, "state s%td b%d -> b%d", state - plan->states.items,
                  plan->inputs.items[state->input].buffer,
                  plan->results.items[state->result].buffer);
    if (state->axis != PLAN_NO_AXIS) {
        buffer_format(text, ", grows along axis %d, spare r%d -> r%d", state->axis,
                      state->input_spare, state->result_spare);
    }
    buffer_format(text, "%s\n", state->awaits_checks ? ", awaits checks" : "");
}

static void print_buffer(const Plan *plan, const PlanBuffer *buffer, Buffer *text) {
    if (buffer->kind == PLAN_BUFFER_INPUT || buffer->kind == PLAN_BUFFER_RESULT) {
        return;
    }
    buffer_format(text, "%s b%td", BUFFER_KINDS[buffer->kind], buffer - plan->buffers.items);
    if (buffer->kind == PLAN_BUFFER_WEIGHT) {
        buffer_format(text, " \"%s\"", buffer->name);
    }
    if (buffer->kind != PLAN_BUFFER_WORK) {
        buffer_format(text, " %" PRId64 " bytes", buffer->bytes);
    }
    buffer_format(text, "%s\n", buffer->looked_up ? ", looked up" : "");
}

static void mark_varying_registers(const Plan *plan, bool *varies) {
    FOR_EACH (port, plan->inputs) {
        for (int i = 0; i < port->type.rank; i++) {
            if (port->type.dims[i] == DYNAMIC_SIZE) {
                varies[port->sizes[i]] = true;
            }
        }
    }
    FOR_EACH (state, plan->states) {
        if (state->axis != PLAN_NO_AXIS) {
            varies[state->input_spare] = varies[state->result_spare] = true;
        }
    }
    FOR_EACH (step, plan->steps) {
        if (plan_op_info(step->op)->assigns) {
            varies[step->a] = true;
        }
    }
}

void plan_print(const Plan *plan, Buffer *text) {
    SCOPED(Arena) arena = {0};
    const int64_t *values = plan->registers.items;
    Printer printer = {plan, values, NEW_ARRAY(&arena, bool, plan->registers.count), text};
    mark_varying_registers(plan, printer.varies);
    buffer_format(text, "plan @%s\n", plan->function ? plan->function : "");
    FOR_EACH (port, plan->inputs) {
        print_port(&printer, BUFFER_KINDS[PLAN_BUFFER_INPUT], port);
    }
    FOR_EACH (port, plan->results) {
        print_port(&printer, BUFFER_KINDS[PLAN_BUFFER_RESULT], port);
    }
    print_row_axes(plan, text);
    FOR_EACH (state, plan->states) {
        print_state(plan, state, text);
    }
    FOR_EACH (buffer, plan->buffers) {
        print_buffer(plan, buffer, text);
    }
    FOR_EACH (value, plan->registers) {
        if (printer.varies[value - values] && *value) {
            buffer_format(text, "register r%td = %" PRId64 "\n", value - values, *value);
        }
    }
    FOR_EACH (executable, plan->executables) {
        buffer_format(text, "executable e%td %s %.12s\n", executable - plan->executables.items,
                      executable->name, digest_text(&executable->digest).text);
    }
    print_steps(&(Printer){plan, values, NULL, text}, "initializers", &plan->initializers);
    print_steps(&printer, "steps", &plan->steps);
}
