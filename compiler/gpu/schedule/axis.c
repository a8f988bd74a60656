#include "compiler/gpu/schedule/axis.h"

#include "compiler/graph/polynomial.h"

Axis axis_of(Shape shape, uint32_t mask, int fastest) {
    Axis axis = {.shape = shape};
    for (int i = 0; i < shape.rank; i++) {
        int dimension = i;
        if (fastest != NO_DIMENSION && i >= fastest) {
            dimension = i == shape.rank - 1 ? fastest : i + 1;
        }
        if (mask >> dimension & 1) {
            axis.dimensions[axis.count++] = dimension;
        }
    }
    return axis;
}

static const Expr *extent_of(const Axis *axis, int place) {
    return axis->shape.dims[axis->dimensions[place]];
}

const Expr *axis_size(ExprPool *pool, const Axis *axis) {
    const Expr *size = expr_size(pool, 1);
    for (int i = 0; i < axis->count; i++) {
        size = expr_multiply(pool, size, extent_of(axis, i));
    }
    return size;
}

bool axis_has_runs(ExprPool *pool, const Axis *axis, int lanes) {
    return axis->count > 0 &&
           expr_is(expr_remainder(pool, extent_of(axis, axis->count - 1), expr_size(pool, lanes)),
                   0);
}

const Expr *gpu_take_digit(ExprPool *pool, const Expr **number, const Expr *radix) {
    const Expr *digit = expr_remainder(pool, *number, radix);
    *number = expr_divide(pool, *number, radix);
    return digit;
}

const Expr *axis_place(ExprPool *pool, const Axis *axis, const Expr *run, int lanes,
                       const Expr **counters) {
    const Expr *lane = expr_counter(pool, OP_LANE, 0, expr_size(pool, lanes));
    if (!axis_has_runs(pool, axis, lanes)) {
        run = expr_add(pool, expr_times(pool, run, lanes), lane);
        lane = expr_size(pool, 0);
        lanes = 1;
    }
    const Expr *runs = expr_divide(pool, axis_size(pool, axis), expr_size(pool, lanes));
    const Expr *inside = expr_less(pool, run, runs);
    const Expr *rest = expr_select(pool, inside, run, expr_size(pool, 0));
    for (int left = axis->count; left > 0; left--) {
        int i = left - 1;
        int unit = left == axis->count ? lanes : 1;
        const Expr *radix = expr_divide(pool, extent_of(axis, i), expr_size(pool, unit));
        const Expr *digit = i > 0 ? gpu_take_digit(pool, &rest, radix) : rest;
        counters[axis->dimensions[i]] =
            unit > 1 ? expr_add(pool, expr_times(pool, digit, unit), lane) : digit;
    }
    return inside;
}

int gpu_contiguous_dimension(ExprPool *pool, const Expr *address, Op op, Shape shape) {
    for (int i = shape.rank - 1; i >= 0; i--) {
        const Expr *counter = expr_counter(pool, op, i, shape.dims[i]);
        const Expr *stride = counter->op == op ? polynomial_stride(pool, address, counter) : NULL;
        if (stride && expr_is(stride, 1)) {
            return i;
        }
    }
    return NO_DIMENSION;
}

static double estimate_of(Shape shape, uint32_t mask) {
    double elements = 1;
    for (int i = 0; i < shape.rank; i++) {
        elements *= mask >> i & 1 ? (double)expr_estimate(shape.dims[i]) : 1;
    }
    return elements;
}

const Expr *gpu_largest_load(ExprPool *pool, const Node *stage, const Expr *const *roots,
                             int count) {
    ExprList parts = {0};
    expr_list_parts(pool, roots, count, &parts);
    const Expr *largest = NULL;
    double most = 0;
    FOR_EACH (part, parts) {
        if ((*part)->op != OP_LOAD) {
            continue;
        }
        const Expr *address = (*part)->operands[0];
        double elements = estimate_of(stage->domain, address->indices) *
                          estimate_of(stage->steps, address->steps);
        if (elements > most) {
            most = elements;
            largest = *part;
        }
    }
    return largest;
}

const Expr *gpu_largest_address(ExprPool *pool, const Node *stage, const Expr *const *roots,
                                int count) {
    const Expr *load = gpu_largest_load(pool, stage, roots, count);
    return load ? load->operands[0] : expr_size(pool, 0);
}

const Expr *gpu_tile(Lowering *lowering, const Expr *tiles) {
    return lower_wrap_position(lowering, loop_builtin(lowering->kernel, BUILTIN_TILE), tiles);
}

const Expr *gpu_invocation(Lowering *lowering) {
    Value invocation = loop_builtin(lowering->kernel, BUILTIN_INVOCATION);
    return lower_wrap_position(lowering, invocation,
                               expr_size(lowering->pool, lowering->kernel->invocations));
}

const Expr *gpu_unrolled_for(Lowering *lowering, int64_t count) {
    const Expr *counter = lower_for(lowering, expr_size(lowering->pool, count));
    Kernel *kernel = lowering->kernel;
    kernel->open_controls[kernel->depth]->immediate = LOOP_UNROLLED;
    return counter;
}

void gpu_barrier(Lowering *lowering) {
    loop_barrier(lowering->kernel);
    lower_forget(lowering);
}

Value gpu_lane(Kernel *kernel, Value vector, int lane) {
    return vector->lanes == 1 ? vector : loop_shuffle(kernel, vector, NULL, &lane, 1);
}

Value gpu_fold_lanes(Kernel *kernel, Op op, Value state, Value vector) {
    for (int lane = 0; lane < vector->lanes; lane++) {
        Value item = gpu_lane(kernel, vector, lane);
        state = state ? loop_binary(kernel, op, item, state) : item;
    }
    return state;
}
