#include "compiler/import/decompose/window.h"

#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/reduction.h"
#include "compiler/import/decompose/scan.h"

Window build_unit_window(Builder *builder) {
    const Expr *zero = expr_size(builder->pool, 0);
    const Expr *one = expr_size(builder->pool, 1);
    return (Window){one, one, one, {zero, zero, one}};
}

const Expr *build_window_count(Builder *builder, const Window *window, const Expr *size) {
    ExprPool *pool = builder->pool;
    const Expr *extent = build_spread_size(builder, window->size, window->dilation);
    const Expr *count = expr_plus(pool, DIVIDE(SUBTRACT(size, extent), window->stride), 1);
    return expr_is(size, 0) ? size : MAXIMUM(count, expr_size(pool, 0));
}

const Expr *build_window_position(Builder *builder, const Window *window, const Expr *index,
                                  const Expr *step) {
    ExprPool *pool = builder->pool;
    return ADD(MULTIPLY(index, window->stride), MULTIPLY(step, window->dilation));
}

Tensor *build_window_padding(Builder *builder, Tensor *tensor, const Window *windows,
                             const Expr *value) {
    Padding padding[MAX_LOOPS];
    for (int i = 0; i < tensor->shape.rank; i++) {
        padding[i] = windows[i].padding;
    }
    return build_pad(builder, tensor, padding, value);
}

// The axis along which the windows are all the prefixes or all the suffixes, or -1.
static int cumulative_axis(Builder *builder, Shape shape, const Window *windows) {
    int axis = -1;
    for (int i = 0; i < shape.rank; i++) {
        Window window = windows[i];
        const Expr *margin = expr_plus(builder->pool, window.size, -1);
        bool one_sided = (window.padding.low == margin && expr_is(window.padding.high, 0)) ||
                         (window.padding.high == margin && expr_is(window.padding.low, 0));
        bool dense = expr_is(window.stride, 1) && expr_is(window.dilation, 1) &&
                     expr_is(window.padding.spacing, 1);
        bool slides = !expr_is(window.size, 1);
        if (!one_sided || !dense || (slides && (axis >= 0 || window.size != shape.dims[i]))) {
            return -1;
        }
        axis = slides ? i : axis;
    }
    return axis;
}

static Shape window_sizes(Builder *builder, int rank, const Window *windows) {
    Shape sizes = {0};
    for (int i = 0; i < rank; i++) {
        sizes = build_shape_plus(builder, sizes, windows[i].size);
    }
    return sizes;
}

TensorList build_reduce_window(Builder *builder, TensorList tensors, const Window *windows,
                               Combiner combiner, ExprList initial) {
    Shape shape = build_common_shape(builder, tensors);
    int axis = cumulative_axis(builder, shape, windows);
    if (axis >= 0 && shape.dims[axis]->max > SCAN_BLOCK) {
        return build_scan(builder, tensors, axis, expr_is(windows[axis].padding.low, 0), combiner,
                          initial);
    }
    TensorList padded = LIST_WITH_ROOM(builder->arena, Tensor *, tensors.count);
    for (int i = 0; i < tensors.count; i++) {
        Tensor *tensor = build_conform(builder, tensors.items[i], shape);
        tensor = build_convert(builder, tensor, initial.items[i]->type);
        PUSH(builder->arena, &padded,
             build_window_padding(builder, tensor, windows, initial.items[i]));
    }
    Shape steps = window_sizes(builder, shape.rank, windows);
    const Expr **position = build_steps(builder, steps);
    Shape domain = shape_of(builder->graph, shape.rank, padded.items[0]->shape.dims);
    for (int i = 0; i < shape.rank; i++) {
        domain.dims[i] = build_window_count(builder, &windows[i], domain.dims[i]);
        const Expr *index = expr_counter(builder->pool, OP_INDEX, i, domain.dims[i]);
        position[i] = build_window_position(builder, &windows[i], index, position[i]);
    }
    return build_fold(builder, domain, steps, combiner, initial,
                      build_read_each(builder, padded, position));
}

// For each window, the row-major number within it of the element that it picks, or -1.
static Tensor *pick_in_windows(Builder *builder, TensorList tensors, Shape domain,
                               const Window *windows, const Expr *keeps) {
    ExprPool *pool = builder->pool;
    Shape steps = window_sizes(builder, domain.rank, windows);
    const Expr **indices = build_indices(builder, domain);
    const Expr **position = build_steps(builder, steps);
    const Expr *number = expr_convert(pool, ELEMENT_I32, shape_address(pool, steps, position));
    const Expr *inside = expr_boolean(pool, true);
    for (int i = 0; i < domain.rank; i++) {
        position[i] = SUBTRACT(build_window_position(builder, &windows[i], indices[i], position[i]),
                               windows[i].padding.low);
        inside = AND(inside, expr_within(pool, position[i], tensors.items[0]->shape.dims[i]));
    }
    ExprList items = build_read_each(builder, tensors, position);
    ExprList initial = {0};
    FOR_EACH (item, items) {
        PUSH(builder->arena, &initial, CONSTANT(*item, 0));
    }
    PUSH(builder->arena, &items, number);
    PUSH(builder->arena, &initial, CONSTANT(number, -1));
    ExprList states = combiner_leaves(builder, OP_STATE, items);
    const Expr *picked = states.items[tensors.count];
    keeps = expr_substitute(pool, keeps, (Bindings){.items = items.items});
    const Expr *takes = AND(inside, OR(BELOW(picked, 0), NOT(keeps)));
    Node *node = build_ordered_node(builder, domain, steps, initial,
                                    build_select_each(builder, takes, items, states));
    return node_add_value(builder->graph, node, picked);
}

// Each element looks at the windows that cover it, so no two points write to one place.
TensorList build_select_and_scatter(Builder *builder, TensorList tensors, TensorList sources,
                                    const Window *windows, const Expr *keeps, Combiner combiner,
                                    ExprList initial) {
    ExprPool *pool = builder->pool;
    Shape shape = tensors.items[0]->shape;
    Shape counts = shape_of(builder->graph, shape.rank, sources.items[0]->shape.dims);
    Shape sizes = window_sizes(builder, shape.rank, windows);
    Shape steps = shape_of(builder->graph, shape.rank, sizes.dims);
    const Expr **indices = build_indices(builder, shape);
    const Expr *window[MAX_LOOPS];
    const Expr *offset[MAX_LOOPS];
    const Expr *covers = expr_boolean(pool, true);
    for (int i = 0; i < shape.rank; i++) {
        const Padding *padding = &windows[i].padding;
        const Expr *stride = windows[i].stride;
        const Expr *padded = ADD(shape.dims[i], ADD(padding->low, padding->high));
        counts.dims[i] = build_equal_size(builder, counts.dims[i],
                                          build_window_count(builder, &windows[i], padded));
        const Expr *most_back = DIVIDE(expr_plus(pool, sizes.dims[i], -1), stride);
        steps.dims[i] = expr_plus(pool, most_back, 1);
        const Expr *place = ADD(indices[i], padding->low);
        window[i] = ADD(SUBTRACT(DIVIDE(place, stride), most_back),
                        expr_counter(pool, OP_STEP, i, steps.dims[i]));
        offset[i] = SUBTRACT(place, MULTIPLY(window[i], stride));
        covers = AND(covers, AND(expr_within(pool, window[i], counts.dims[i]),
                                 LESS(offset[i], sizes.dims[i])));
    }
    Tensor *picks = pick_in_windows(builder, tensors, counts, windows, keeps);
    const Expr *own_number = expr_convert(pool, ELEMENT_I32, shape_address(pool, sizes, offset));
    const Expr *hit = AND(covers, EQUAL(build_read(builder, picks, window), own_number));
    Combiner wide = combiner_widened(builder, combiner);
    ExprList states = combiner_leaves(builder, OP_STATE, wide);
    ExprList next = build_combine(builder, wide, states, build_read_each(builder, sources, window));
    Node *node =
        build_ordered_node(builder, shape, steps, build_convert_each(builder, initial, wide),
                           build_select_each(builder, hit, next, states));
    return build_yield_states(builder, node, build_convert_each(builder, states, combiner));
}
