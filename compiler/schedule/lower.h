// Turns an executable's expressions into loop IR. A schedule opens loops, substitutes their
// counters (and the lane) for a stage's indices and steps, and lowers the result.
#pragma once

#include "compiler/graph/executable.h"
#include "compiler/loop/loop.h"

typedef struct {
    Kernel *kernel;
    ExprPool *pool;
    const Executable *executable;
    // Where not NULL, an i1 expression over the lane: other lanes touch no memory.
    const Expr *mask;
    // NULL, or by tensor id: NULL, or a variable that stands for the only element that is touched.
    Value *variables;

    // What each expression became, by id, for as long as nothing is stored and no block closes.
    struct Lowered *lowered;
    int lowered_capacity;
    int epoch;
} Lowering;

// Starts a kernel with a memory for each binding and local: memory N holds the tensor with id N.
// The schedule gives each local its size or offset.
Lowering lower_start(const Executable *executable, const Target *target);

// An expression that stands for a loop value which carries `type`.
const Expr *lower_wrap(Lowering *lowering, ElementType type, Value value);
// The same for a position with one lane, known to lie below `extent`.
const Expr *lower_wrap_position(Lowering *lowering, Value value, const Expr *extent);

// From now on, a symbol that is none of the dispatch's scalars stands for `value`.
void lower_define(Lowering *lowering, const Expr *symbol, const Expr *value);

// Opens a loop from 0 to `count`, and returns its counter. A count of 1 opens a block all the same.
const Expr *lower_for(Lowering *lowering, const Expr *count);
// The same from `first` to `end` by `stride`, where the counter stays in 0 to `extent`.
const Expr *lower_for_range(Lowering *lowering, const Expr *first, const Expr *end, int64_t stride,
                            const Expr *extent);
void lower_if(Lowering *lowering, const Expr *condition);
void lower_else(Lowering *lowering);
void lower_end(Lowering *lowering);

// `expr` has no indices, steps, states or items left. The value has one lane unless it depends on
// the lane, or on a value that has several. A load whose address is the lane plus something
// uniform is one vector load.
Value lower_expr(Lowering *lowering, const Expr *expr);
void lower_store(Lowering *lowering, const Tensor *tensor, const Expr *address, const Expr *guard,
                 Value value);
// Stores all of a stage's values under `bindings`, which give a compute stage's final states. For
// a scatter, it loads the old elements itself.
void lower_results(Lowering *lowering, const Node *stage, Bindings bindings);
// The same for several points of a compute stage, whose instructions take turns.
void lower_interleaved(Lowering *lowering, const Node *stage, const Bindings *points, int count);
// Later loads must see what was stored by other means than lower_store.
void lower_forget(Lowering *lowering);

// The stride of an address along `counter`, if it is -1, 2, 3 or 4, which a CPU loads as whole
// vectors. Otherwise 0.
int short_stride(ExprPool *pool, const Expr *address, const Expr *counter);
