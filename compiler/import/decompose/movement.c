#include "compiler/import/decompose/movement.h"

#include "compiler/import/decompose/formula.h"

// A kernel on a GPU may have only 8 buffers.
enum { MAX_JOINED = 6 };

Tensor *build_broadcast(Builder *builder, Tensor *tensor, Shape shape, Integers axes) {
    ExprPool *pool = builder->pool;
    const Expr **indices = build_indices(builder, shape);
    const Expr *position[MAX_LOOPS];
    for (int i = 0; i < axes.count; i++) {
        const Expr *sizes[] = {tensor->shape.dims[i], shape.dims[axes.items[i]]};
        const Expr *stretches =
            sizes[0] == sizes[1] ? expr_boolean(pool, false) : EQUAL(sizes[0], expr_size(pool, 1));
        build_check(builder, OR(stretches, EQUAL(sizes[0], sizes[1])),
                    "an axis of size {0} cannot be broadcast to size {1}", (ExprList){sizes, 2});
        position[i] = SELECT(stretches, expr_size(pool, 0), indices[axes.items[i]]);
    }
    return build_view(builder, tensor, shape, position);
}

Tensor *build_reshape(Builder *builder, Tensor *tensor, Shape shape) {
    ExprPool *pool = builder->pool;
    const Expr *counts[] = {shape_count(pool, tensor->shape), shape_count(pool, shape)};
    build_check(builder, EQUAL(counts[0], counts[1]),
                "a tensor of {0} elements cannot be reshaped into {1} elements",
                (ExprList){counts, 2});
    const Expr *address = shape_address(pool, shape, build_indices(builder, shape));
    return build_view(builder, tensor, shape, shape_position(pool, tensor->shape, address));
}

Tensor *build_transpose(Builder *builder, Tensor *tensor, Integers order) {
    Shape shape = shape_of(builder->graph, order.count, tensor->shape.dims);
    const Expr *position[MAX_LOOPS];
    for (int i = 0; i < order.count; i++) {
        shape.dims[i] = tensor->shape.dims[order.items[i]];
        position[order.items[i]] = expr_counter(builder->pool, OP_INDEX, i, shape.dims[i]);
    }
    return build_view(builder, tensor, shape, position);
}

Tensor *build_reverse(Builder *builder, Tensor *tensor, Integers axes) {
    ExprPool *pool = builder->pool;
    const Expr **position = build_indices(builder, tensor->shape);
    FOR_EACH (axis, axes) {
        position[*axis] = SUBTRACT(expr_plus(pool, tensor->shape.dims[*axis], -1), position[*axis]);
    }
    return build_view(builder, tensor, tensor->shape, position);
}

Tensor *build_slice(Builder *builder, Tensor *tensor, Shape shape, const Expr *const *starts,
                    const Expr *const *strides) {
    ExprPool *pool = builder->pool;
    const Expr **position = build_indices(builder, shape);
    for (int i = 0; i < shape.rank; i++) {
        position[i] = ADD(starts[i], strides ? MULTIPLY(position[i], strides[i]) : position[i]);
    }
    return build_view(builder, tensor, shape, position);
}

Tensor *build_tile(Builder *builder, Tensor *tensor, Shape counts) {
    ExprPool *pool = builder->pool;
    Shape shape = shape_of(builder->graph, counts.rank, counts.dims);
    const Expr *position[MAX_LOOPS];
    for (int i = 0; i < shape.rank; i++) {
        const Expr *size = tensor->shape.dims[i];
        shape.dims[i] = MULTIPLY(counts.dims[i], size);
        position[i] = expr_remainder(pool, expr_counter(pool, OP_INDEX, i, shape.dims[i]), size);
    }
    return build_view(builder, tensor, shape, position);
}

static Tensor *join(Builder *builder, TensorList tensors, int axis) {
    ExprPool *pool = builder->pool;
    const Expr *total = expr_size(pool, 0);
    Shape shape = build_shape_with(builder, tensors.items[0]->shape, axis, total);
    FOR_EACH (tensor, tensors) {
        for (int i = 0; i < shape.rank; i++) {
            const Expr *size = i == axis ? shape.dims[i] : (*tensor)->shape.dims[i];
            shape.dims[i] = build_matching_size(builder, shape.dims[i], size,
                                                "shape mismatch: the tensors to concatenate have "
                                                "sizes {0} and {1} along another axis");
        }
        total = ADD(total, (*tensor)->shape.dims[axis]);
    }
    shape = build_shape_with(builder, shape, axis, total);
    const Expr **position = build_indices(builder, shape);
    const Expr *along = position[axis];
    const Expr *value = NULL;
    const Expr *end = total;
    for (int i = tensors.count - 1; i >= 0; i--) {
        const Expr *start = SUBTRACT(end, tensors.items[i]->shape.dims[axis]);
        position[axis] = SUBTRACT(along, start);
        const Expr *element = build_read(builder, tensors.items[i], position);
        if (start != end || (i == 0 && !value)) {
            value = value ? SELECT(LESS(along, end), element, value) : element;
        }
        end = start;
    }
    return graph_map(builder->graph, shape, value);
}

Tensor *build_concatenate(Builder *builder, TensorList tensors, int axis) {
    if (tensors.count <= MAX_JOINED) {
        return tensors.count == 1 ? tensors.items[0] : join(builder, tensors, axis);
    }
    TensorList groups = {0};
    for (int first = 0; first < tensors.count; first += MAX_JOINED) {
        int count = tensors.count - first < MAX_JOINED ? tensors.count - first : MAX_JOINED;
        PUSH(builder->arena, &groups,
             build_concatenate(builder, tensors_range(tensors, first, count), axis));
    }
    return build_concatenate(builder, groups, axis);
}

const Expr *build_spread_size(Builder *builder, const Expr *count, const Expr *spacing) {
    ExprPool *pool = builder->pool;
    const Expr *extent = expr_plus(pool, MULTIPLY(expr_plus(pool, count, -1), spacing), 1);
    return MAXIMUM(extent, expr_size(pool, 0));
}

Tensor *build_pad(Builder *builder, Tensor *tensor, const Padding *padding, const Expr *value) {
    ExprPool *pool = builder->pool;
    const Expr *zero = expr_size(pool, 0);
    Shape shape = shape_of(builder->graph, tensor->shape.rank, tensor->shape.dims);
    const Expr *position[MAX_LOOPS];
    const Expr *inside = expr_boolean(pool, true);
    bool changes = false;
    for (int i = 0; i < shape.rank; i++) {
        Padding pad = padding[i];
        const Expr *spread = build_spread_size(builder, shape.dims[i], pad.spacing);
        shape.dims[i] = MAXIMUM(ADD(spread, ADD(pad.low, pad.high)), zero);
        position[i] = expr_counter(pool, OP_INDEX, i, shape.dims[i]);
        if (expr_is(pad.low, 0) && expr_is(pad.high, 0) && expr_is(pad.spacing, 1)) {
            continue;
        }
        const Expr *offset = SUBTRACT(position[i], pad.low);
        const Expr *on_element = EQUAL(expr_remainder(pool, offset, pad.spacing), zero);
        inside = AND(inside, AND(expr_within(pool, offset, spread), on_element));
        position[i] = DIVIDE(offset, pad.spacing);
        changes = true;
    }
    if (!changes) {
        return tensor;
    }
    return graph_map(builder->graph, shape,
                     SELECT(inside, build_read(builder, tensor, position), value));
}

static const Expr *unsigned_bits(ExprPool *pool, const Expr *x) {
    return x->type == ELEMENT_I1 ? x : expr_bitcast(pool, element_as_integer(x->type, false), x);
}

static Tensor *split_elements(Builder *builder, Tensor *tensor, ElementType type) {
    ExprPool *pool = builder->pool;
    int bits = element_info(type)->bits;
    Shape shape = build_shape_plus(builder, tensor->shape,
                                   expr_size(pool, element_info(tensor->type)->bits / bits));
    const Expr **position = build_indices(builder, shape);
    const Expr *whole = unsigned_bits(pool, build_read(builder, tensor, position));
    const Expr *shift =
        expr_convert(pool, whole->type, expr_times(pool, position[shape.rank - 1], bits));
    const Expr *part = BINARY(SHIFT_RIGHT_LOGICAL, whole, shift);
    part = type == ELEMENT_I1 ? expr_convert(pool, type, WITH(AND, part, 1))
                              : expr_convert(pool, element_as_integer(type, false), part);
    return graph_map(builder->graph, shape, expr_bitcast(pool, type, part));
}

static Tensor *merge_elements(Builder *builder, Tensor *tensor, ElementType type) {
    ExprPool *pool = builder->pool;
    int bits = element_info(tensor->type)->bits;
    int count = element_info(type)->bits / bits;
    int last = tensor->shape.rank - 1;
    build_equal_size(builder, tensor->shape.dims[last], expr_size(pool, count));
    Shape shape = build_shape_without(builder, tensor->shape, last);
    const Expr **position = build_indices(builder, shape);
    const Expr *whole = expr_constant(pool, element_as_integer(type, false), 0);
    for (int i = 0; i < count; i++) {
        position[last] = expr_size(pool, i);
        const Expr *part = unsigned_bits(pool, build_read(builder, tensor, position));
        whole = OR(whole, WITH(SHIFT_LEFT, expr_convert(pool, whole->type, part), i * bits));
    }
    return graph_map(builder->graph, shape, expr_bitcast(pool, type, whole));
}

Tensor *build_bitcast(Builder *builder, Tensor *tensor, ElementType type) {
    int from = element_info(tensor->type)->bits;
    int to = element_info(type)->bits;
    if (from != to) {
        return from > to ? split_elements(builder, tensor, type)
                         : merge_elements(builder, tensor, type);
    }
    const Expr *element = build_element(builder, tensor);
    return graph_map(builder->graph, tensor->shape, expr_bitcast(builder->pool, type, element));
}
