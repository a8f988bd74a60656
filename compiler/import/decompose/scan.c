#include "compiler/import/decompose/scan.h"

#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/movement.h"
#include "compiler/import/decompose/reduction.h"

// Where the length is dynamic, wider blocks of totals keep the levels few.
enum { DYNAMIC_SCAN_BLOCK = 64 };
// Where the later axes are long enough for vectors, the first levels take blocks so short that a
// schedule unrolls them, and their points share their sums.
enum { COLUMN_SCAN_BLOCK = 4, COLUMN_SCAN_LEVELS = 3 };

static TensorList map_each(Builder *builder, Shape domain, ExprList values) {
    TensorList tensors = LIST_WITH_ROOM(builder->arena, Tensor *, values.count);
    FOR_EACH (value, values) {
        PUSH(builder->arena, &tensors, graph_map(builder->graph, domain, *value));
    }
    return tensors;
}

// From tensors whose `axis` is cut into two, of blocks and within them, back to `shape`.
static TensorList join_blocks(Builder *builder, TensorList blocked, Shape shape, int axis,
                              int64_t block) {
    ExprPool *pool = builder->pool;
    const Expr **indices = build_indices(builder, shape);
    for (int i = shape.rank; i > axis; i--) {
        indices[i] = indices[i - 1];
    }
    indices[axis + 1] = expr_remainder(pool, indices[axis], expr_size(pool, block));
    indices[axis] = DIVIDE(indices[axis], expr_size(pool, block));
    return map_each(builder, shape, build_read_each(builder, blocked, indices));
}

static int64_t block_at(Builder *builder, Shape shape, int axis, int level) {
    const Expr *later = shape_count(builder->pool, shape_part(shape, axis + 1, shape.rank));
    if (level < COLUMN_SCAN_LEVELS && expr_estimate(later) >= SCAN_BLOCK) {
        return COLUMN_SCAN_BLOCK;
    }
    return level == 0 || expr_is_constant(shape.dims[axis]) ? SCAN_BLOCK : DYNAMIC_SCAN_BLOCK;
}

// The tensors and the identity have the combiner's types, and the axis is no longer than `most`.
// Each block starts from the scanned totals of those before it.
static TensorList scan_forward(Builder *builder, TensorList tensors, int axis, Combiner combiner,
                               ExprList identity, int64_t most, int level) {
    ExprPool *pool = builder->pool;
    Shape shape = tensors.items[0]->shape;
    const Expr *length = shape.dims[axis];
    int64_t block = block_at(builder, shape, axis, level);
    const Expr *blocks = most <= block ? expr_size(pool, 1) : expr_ceil_divide(pool, length, block);
    const Expr *width = expr_size(pool, block);
    TensorList totals = {0};
    if (most > block) {
        Shape whole = build_shape_with(builder, shape, axis, DIVIDE(length, width));
        Shape steps = shape_of(builder->graph, 1, &width);
        const Expr **at = build_indices(builder, whole);
        at[axis] = ADD(MULTIPLY(at[axis], width), build_steps(builder, steps)[0]);
        totals = build_fold(builder, whole, steps, combiner, identity,
                            build_read_each(builder, tensors, at));
        totals = scan_forward(builder, totals, axis, combiner, identity, most / block, level + 1);
    }

    // Steps of a static number are unrolled, and most of the work is at the first level.
    width = block == DYNAMIC_SCAN_BLOCK || most < block ? MINIMUM(length, width) : width;
    Shape steps = shape_of(builder->graph, 1, &width);
    Shape domain = build_shape_plus(builder, shape, width);
    for (int i = axis; i <= shape.rank; i++) {
        domain.dims[i] = i <= axis + 1 ? width : shape.dims[i - 1];
    }
    domain.dims[axis] = blocks;
    const Expr **indices = build_indices(builder, domain);
    const Expr *step = build_steps(builder, steps)[0];
    const Expr *at[MAX_LOOPS];
    for (int i = 0; i < shape.rank; i++) {
        at[i] = indices[i + (i > axis)];
    }
    at[axis] = ADD(expr_times(pool, indices[axis], block), step);
    ExprList items = build_select_each(builder, LESS_EQUAL(step, indices[axis + 1]),
                                       build_read_each(builder, tensors, at), identity);
    at[axis] = expr_plus(pool, indices[axis], -1);
    ExprList initial = totals.count
                           ? build_select_each(builder, LESS(at[axis], expr_size(pool, 0)),
                                               identity, build_read_each(builder, totals, at))
                           : identity;
    TensorList blocked = build_fold(builder, domain, steps, combiner, initial, items);
    return join_blocks(builder, blocked, shape, axis, block);
}

static TensorList reverse_each(Builder *builder, TensorList tensors, int64_t axis) {
    TensorList reversed = LIST_WITH_ROOM(builder->arena, Tensor *, tensors.count);
    FOR_EACH (tensor, tensors) {
        PUSH(builder->arena, &reversed, build_reverse(builder, *tensor, INTEGER_LIST(axis)));
    }
    return reversed;
}

TensorList build_scan(Builder *builder, TensorList tensors, int axis, bool backward,
                      Combiner combiner, ExprList identity) {
    Shape shape = build_common_shape(builder, tensors);
    const Expr **indices = build_indices(builder, shape);
    Combiner wide = combiner_widened(builder, combiner);
    tensors =
        map_each(builder, shape,
                 build_convert_each(builder, build_read_each(builder, tensors, indices), wide));
    if (backward) {
        // The elements keep their order in each combination.
        wide = build_combine(builder, wide, combiner_leaves(builder, OP_ITEM, wide),
                             combiner_leaves(builder, OP_STATE, wide));
        tensors = reverse_each(builder, tensors, axis);
    }
    tensors = scan_forward(builder, tensors, axis, wide,
                           build_convert_each(builder, identity, wide), shape.dims[axis]->max, 0);
    tensors = backward ? reverse_each(builder, tensors, axis) : tensors;
    return map_each(
        builder, shape,
        build_convert_each(builder, build_read_each(builder, tensors, indices), combiner));
}

Tensor *build_cumulative(Builder *builder, Tensor *tensor, int axis, Op op, bool backward) {
    const Expr *identity = reduction_identity(builder->pool, op, tensor->type);
    Combiner combiner = build_combiner(builder, op, tensor->type, 1);
    return build_scan(builder, tensors_of(builder, tensor), axis, backward, combiner,
                      (ExprList){&identity, 1})
        .items[0];
}
