// Computes sizes in a plan's registers.
#pragma once

#include "artifacts/plan.h"
#include "compiler/graph/graph.h"

typedef struct {
    Register value;
    int scope; // in which it was computed, counting from 1; 0 if it never was
} Computed;

typedef struct {
    const Graph *graph;
    ExprPool *pool;
    Plan *plan;
    int line;                // that new steps are blamed on
    LIST(Computed) computed; // by expression id
    LIST(bool) open_scopes;  // by scope number
    int scope;
    int failed_line; // where a size needed what a plan cannot do; 0 if none did
    bool failed;
} Registers;

Registers registers_start(const Graph *graph, Plan *plan);
Register registers_new(Registers *registers, int64_t first_value);
// From now on the symbol's value is in `value`.
void registers_define(Registers *registers, const Expr *symbol, Register value);
// Appends the steps that compute an expression over symbols, if any are needed.
Register registers_compute(Registers *registers, const Expr *size);
// Appends a step, and returns its number.
int registers_append(Registers *registers, PlanStep step);

// What is computed in a branch or a loop is forgotten when it ends. Pass `close` what `open` gave.
int registers_open_scope(Registers *registers);
void registers_close_scope(Registers *registers, int outer);
