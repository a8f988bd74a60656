#include "compiler/import/decompose/indexing.h"

#include "compiler/import/decompose/formula.h"

static const Expr *clamped_start(Builder *builder, const Expr *start, const Expr *extent,
                                 const Expr *size) {
    ExprPool *pool = builder->pool;
    const Expr *zero = expr_size(pool, 0);
    build_check(builder, LESS_EQUAL(size, extent),
                "a slice of size {0} does not fit in a dimension of size {1}", EXPRS(size, extent));
    if (size == extent) {
        return zero;
    }
    return MAXIMUM(MINIMUM(expr_convert(pool, ELEMENT_INDEX, start), SUBTRACT(extent, size)), zero);
}

static const Expr **slice_position(Builder *builder, Shape whole, const Expr *const *starts,
                                   Shape sizes) {
    const Expr **position = build_indices(builder, sizes);
    for (int i = 0; i < sizes.rank; i++) {
        const Expr *start = clamped_start(builder, starts[i], whole.dims[i], sizes.dims[i]);
        position[i] = expr_add(builder->pool, start, position[i]);
    }
    return position;
}

Tensor *build_dynamic_slice(Builder *builder, Tensor *tensor, const Expr *const *starts,
                            Shape sizes) {
    return build_view(builder, tensor, sizes,
                      slice_position(builder, tensor->shape, starts, sizes));
}

Node *build_scatter_node(Builder *builder, TensorList tensors, const Expr *const *position,
                         ExprList values) {
    Node *node = graph_node(builder->graph, NODE_SCATTER);
    node->guard = expr_boolean(builder->pool, true);
    for (int i = 0; i < tensors.items[0]->shape.rank; i++) {
        PUSH(builder->arena, &node->position, position[i]);
    }
    for (int i = 0; i < values.count; i++) {
        PUSH(builder->arena, &node->operands, tensors.items[i]);
        PUSH(builder->arena, &node->values, values.items[i]);
        node_add_result(builder->graph, node, tensors.items[i]->type, tensors.items[i]->shape);
    }
    return node;
}

Tensor *build_place(Builder *builder, Tensor *tensor, Tensor *update, const Expr *const *position) {
    const Expr *value = build_element(builder, update);
    Node *node =
        build_scatter_node(builder, tensors_of(builder, tensor), position, (ExprList){&value, 1});
    node->domain = update->shape;
    return node->results.items[0];
}

Tensor *build_update_slice(Builder *builder, Tensor *tensor, Tensor *update,
                           const Expr *const *starts) {
    if (shape_equal(tensor->shape, update->shape)) {
        return update;
    }
    return build_place(builder, tensor, update,
                       slice_position(builder, tensor->shape, starts, update->shape));
}

Integers slice_map_sliced_axes(Arena *arena, const SliceMap *map, int operand_rank) {
    return integers_except(arena, operand_rank,
                           integers_join(arena, map->collapsed_axes, map->batch_axes));
}

// For each axis of the slices: the axis of the indices that it follows, or -1 in a window.
static Integers index_axes(Builder *builder, const SliceMap *map, int slices_rank) {
    Integers axes = {0};
    int64_t next = 0;
    for (int i = 0; i < slices_rank; i++) {
        next += next == map->vector_axis;
        PUSH(builder->arena, &axes, integers_find(map->window_axes, i) >= 0 ? -1 : next++);
    }
    return axes;
}

// The place in the operand of the element at `point` of the slices. With `sizes`, starts are
// clamped.
static const Expr **operand_position(Builder *builder, Shape operand, Tensor *indices,
                                     const SliceMap *map, ExprList point, const Shape *sizes) {
    ExprPool *pool = builder->pool;
    Integers follows = index_axes(builder, map, point.count);
    const Expr *in_indices[MAX_LOOPS];
    for (int i = 0; i < point.count; i++) {
        if (follows.items[i] >= 0) {
            in_indices[follows.items[i]] = point.items[i];
        }
    }
    Integers sliced = slice_map_sliced_axes(builder->arena, map, operand.rank);
    const Expr **position = NEW_ARRAY(builder->arena, const Expr *, operand.rank);
    for (int axis = 0; axis < operand.rank; axis++) {
        int window = integers_find(sliced, axis);
        int batch = integers_find(map->batch_axes, axis);
        int entry = integers_find(map->start_axes, axis);
        position[axis] =
            window < 0 ? expr_size(pool, 0) : point.items[map->window_axes.items[window]];
        if (batch >= 0) {
            int64_t partner = map->index_batch_axes.items[batch];
            build_equal_size(builder, operand.dims[axis], indices->shape.dims[partner]);
            position[axis] = in_indices[partner];
        } else if (entry >= 0) {
            in_indices[map->vector_axis] = expr_size(pool, entry);
            const Expr *start = build_read(builder, indices, in_indices);
            start = sizes ? clamped_start(builder, start, operand.dims[axis], sizes->dims[axis])
                          : expr_convert(pool, ELEMENT_INDEX, start);
            position[axis] = ADD(start, position[axis]);
        } else if (sizes) {
            position[axis] = ADD(
                clamped_start(builder, expr_size(pool, 0), operand.dims[axis], sizes->dims[axis]),
                position[axis]);
        }
    }
    return position;
}

static void check_vector_size(Builder *builder, const Tensor *indices, const SliceMap *map) {
    if (map->vector_axis < indices->shape.rank) {
        build_equal_size(builder, indices->shape.dims[map->vector_axis],
                         expr_size(builder->pool, map->start_axes.count));
    }
}

Tensor *build_gather(Builder *builder, Tensor *tensor, Tensor *indices, const SliceMap *map,
                     Shape sizes) {
    check_vector_size(builder, indices, map);
    int rank =
        map->window_axes.count + indices->shape.rank - (map->vector_axis < indices->shape.rank);
    Integers follows = index_axes(builder, map, rank);
    Integers sliced = slice_map_sliced_axes(builder->arena, map, tensor->shape.rank);
    Shape domain = {0};
    for (int i = 0; i < rank; i++) {
        int window = integers_find(map->window_axes, i);
        domain = build_shape_plus(builder, domain,
                                  window < 0 ? indices->shape.dims[follows.items[i]]
                                             : sizes.dims[sliced.items[window]]);
    }
    if (expr_is(shape_count(builder->pool, tensor->shape), 0)) {
        return build_zeros(builder, tensor->type, domain);
    }
    ExprList point = {build_indices(builder, domain), rank};
    return build_view(builder, tensor, domain,
                      operand_position(builder, tensor->shape, indices, map, point, &sizes));
}

// The axes of the updates along which two of them may meet in the operand.
static Integers meeting_axes(Builder *builder, Shape updates, Shape operand, const Tensor *indices,
                             const SliceMap *map) {
    Integers follows = index_axes(builder, map, updates.rank);
    Integers sliced = slice_map_sliced_axes(builder->arena, map, operand.rank);
    Integers axes = {0};
    bool several_starts = false;
    for (int i = 0; i < updates.rank; i++) {
        int window = integers_find(map->window_axes, i);
        if (window < 0) {
            build_equal_size(builder, updates.dims[i], indices->shape.dims[follows.items[i]]);
        }
        bool meets = window < 0 ? integers_find(map->index_batch_axes, follows.items[i]) < 0
                                : integers_find(map->start_axes, sliced.items[window]) >= 0;
        if (meets && !expr_is(updates.dims[i], 1)) {
            PUSH(builder->arena, &axes, i);
            several_starts |= window < 0;
        }
    }
    return several_starts ? axes : (Integers){0};
}

TensorList build_scatter(Builder *builder, TensorList tensors, Tensor *indices, TensorList updates,
                         const SliceMap *map, Combiner combiner, bool unique) {
    ExprPool *pool = builder->pool;
    Shape operand = tensors.items[0]->shape;
    Shape shape = updates.items[0]->shape;
    TensorList initial = LIST_WITH_ROOM(builder->arena, Tensor *, tensors.count);
    ExprList states = {0};
    for (int i = 0; i < tensors.count; i++) {
        ElementType type = combiner.items[i]->type;
        Tensor *tensor = build_conform(builder, tensors.items[i], operand);
        PUSH(builder->arena, &initial, build_convert(builder, tensor, type));
        PUSH(builder->arena, &states, expr_leaf(pool, OP_STATE, type, i));
        build_equal_shape(builder, shape, updates.items[i]->shape);
    }
    check_vector_size(builder, indices, map);
    Integers meeting = meeting_axes(builder, shape, operand, indices, map);
    Shape domain = {0};
    Shape steps = {0};
    for (int i = 0; i < shape.rank; i++) {
        Shape *grown = !unique && integers_find(meeting, i) >= 0 ? &steps : &domain;
        *grown = build_shape_plus(builder, *grown, shape.dims[i]);
    }
    const Expr **counters = build_steps(builder, steps);
    const Expr **free_counters = build_indices(builder, domain);
    ExprList point = {0};
    for (int i = 0; i < shape.rank; i++) {
        bool stepped = !unique && integers_find(meeting, i) >= 0;
        PUSH(builder->arena, &point, stepped ? *counters++ : *free_counters++);
    }
    const Expr **position = operand_position(builder, operand, indices, map, point, NULL);
    ExprList items = build_read_each(builder, updates, point.items);
    Node *node = build_scatter_node(builder, initial, position,
                                    build_combine(builder, combiner, states, items));
    node->domain = domain;
    node->steps = steps;
    return tensors_range(node->results, 0, tensors.count);
}
