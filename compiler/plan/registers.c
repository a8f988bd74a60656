#include "compiler/plan/registers.h"

enum { OUTERMOST_SCOPE = 1 };

Registers registers_start(const Graph *graph, Plan *plan) {
    Registers registers = {graph, graph->pool, plan};
    PUSH(graph->arena, &registers.open_scopes, false);
    registers_open_scope(&registers);
    return registers;
}

Register registers_new(Registers *registers, int64_t first_value) {
    PUSH(expr_pool_arena(registers->pool), &registers->plan->registers, first_value);
    return registers->plan->registers.count - 1;
}

int registers_append(Registers *registers, PlanStep step) {
    step.line = registers->line;
    PUSH(expr_pool_arena(registers->pool), &registers->plan->steps, step);
    return registers->plan->steps.count - 1;
}

int registers_open_scope(Registers *registers) {
    int outer = registers->scope;
    registers->scope = registers->open_scopes.count;
    PUSH(expr_pool_arena(registers->pool), &registers->open_scopes, true);
    return outer;
}

void registers_close_scope(Registers *registers, int outer) {
    registers->open_scopes.items[registers->scope] = false;
    registers->scope = outer;
}

void registers_define(Registers *registers, const Expr *symbol, Register value) {
    while (registers->computed.count <= symbol->id) {
        PUSH(expr_pool_arena(registers->pool), &registers->computed, (Computed){0});
    }
    registers->computed.items[symbol->id] =
        (Computed){value, expr_is_constant(symbol) ? OUTERMOST_SCOPE : registers->scope};
}

static bool registers_know(const Registers *registers, const Expr *symbol) {
    return symbol->id < registers->computed.count &&
           registers->open_scopes.items[registers->computed.items[symbol->id].scope];
}

static Register apply(Registers *registers, PlanOp op, Register b, Register c) {
    Register a = registers_new(registers, 0);
    registers_append(registers, (PlanStep){.op = op, .a = a, .b = b, .c = c});
    return a;
}

static Register negation(Registers *registers, Register truth) {
    return apply(registers, PLAN_EQUAL, truth,
                 registers_compute(registers, expr_size(registers->pool, 0)));
}

static const struct {
    Op op;
    PlanOp plan_op;
    bool negated;
} STEPS[] = {
    {OP_ADD, PLAN_ADD},          {OP_MULTIPLY, PLAN_MULTIPLY},     {OP_DIVIDE, PLAN_DIVIDE},
    {OP_REMAINDER, PLAN_MODULO}, {OP_MINIMUM, PLAN_MINIMUM},       {OP_MAXIMUM, PLAN_MAXIMUM},
    {OP_LESS, PLAN_LESS},        {OP_EQUAL, PLAN_EQUAL},           {OP_AND, PLAN_MINIMUM},
    {OP_OR, PLAN_MAXIMUM},       {OP_NOT_EQUAL, PLAN_EQUAL, true}, {OP_XOR, PLAN_EQUAL, true},
};

static Register compute_anew(Registers *registers, const Expr *size) {
    if (expr_is_constant(size)) {
        return registers_new(registers, size->value);
    }
    if (graph_abbreviated(registers->graph, size)) {
        return registers_compute(registers, graph_abbreviated(registers->graph, size));
    }
    Register operands[3] = {0};
    bool possible = size->op >= OP_ADD && (size->type == ELEMENT_INDEX || size->type == ELEMENT_I1);
    for (int i = 0; possible && i < size->count; i++) {
        operands[i] = registers_compute(registers, size->operands[i]);
    }
    if (possible && size->op == OP_SELECT) {
        Register a = apply(registers, PLAN_MULTIPLY, operands[0], operands[1]);
        Register b = apply(registers, PLAN_MULTIPLY, negation(registers, operands[0]), operands[2]);
        return apply(registers, PLAN_ADD, a, b);
    }
    if (possible && size->op == OP_NOT) {
        return negation(registers, operands[0]);
    }
    if (possible && size->op == OP_CONVERT) {
        return negation(registers, negation(registers, operands[0]));
    }
    for (size_t i = 0; possible && i < COUNT_OF(STEPS); i++) {
        if (STEPS[i].op == size->op) {
            Register result = apply(registers, STEPS[i].plan_op, operands[0], operands[1]);
            return STEPS[i].negated ? negation(registers, result) : result;
        }
    }
    registers->failed_line = registers->failed ? registers->failed_line : registers->line;
    registers->failed = true;
    return registers_new(registers, 0);
}

Register registers_compute(Registers *registers, const Expr *size) {
    if (!registers_know(registers, size)) {
        registers_define(registers, size, compute_anew(registers, size));
    }
    return registers->computed.items[size->id].value;
}
