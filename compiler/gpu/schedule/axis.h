// Axes: several dimensions of a stage counted as one, so that they can be dealt out to invocations.
#pragma once

#include "compiler/schedule/lower.h"

// Neighbouring elements that one invocation takes at once: 128 bits of f32.
enum { GPU_LANES = 4, NO_DIMENSION = -1 };

typedef struct {
    Shape shape; // of the domain or the steps
    int count;
    int dimensions[MAX_LOOPS]; // the last varies fastest
} Axis;

// The dimensions in the mask, in order, except that `fastest` comes last if it is among them.
Axis axis_of(Shape shape, uint32_t mask, int fastest);
const Expr *axis_size(ExprPool *pool, const Axis *axis);
// Whether each run of `lanes` positions stays inside the fastest dimension.
bool axis_has_runs(ExprPool *pool, const Axis *axis, int lanes);
// Sets the counters of the axis's dimensions to run number `run` of `lanes` positions, and returns
// whether that is inside the axis. If not, they stand for a position that is, so loads stay safe.
const Expr *axis_place(ExprPool *pool, const Axis *axis, const Expr *run, int lanes,
                       const Expr **counters);

// The dimension along which `address` moves by one element. `op` is OP_INDEX or OP_STEP.
int gpu_contiguous_dimension(ExprPool *pool, const Expr *address, Op op, Shape shape);
// The load among `roots` that touches most elements, or NULL; and its address, or 0.
const Expr *gpu_largest_load(ExprPool *pool, const Node *stage, const Expr *const *roots,
                             int count);
const Expr *gpu_largest_address(ExprPool *pool, const Node *stage, const Expr *const *roots,
                                int count);

// Every schedule calls it first. It is in gpu.c.
void gpu_start_kernel(Lowering *lowering, int invocations);
const Expr *gpu_tile(Lowering *lowering, const Expr *tiles);
const Expr *gpu_invocation(Lowering *lowering);
// Takes the lowest digit, of base `radix`, off a number.
const Expr *gpu_take_digit(ExprPool *pool, const Expr **number, const Expr *radix);
// Like lower_for, for a loop that the driver should unroll.
const Expr *gpu_unrolled_for(Lowering *lowering, int64_t count);
void gpu_barrier(Lowering *lowering);
Value gpu_lane(Kernel *kernel, Value vector, int lane);
// Combines the lanes of a vector, and `state` unless that is NULL.
Value gpu_fold_lanes(Kernel *kernel, Op op, Value state, Value vector);
