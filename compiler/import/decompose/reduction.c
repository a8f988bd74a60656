#include "compiler/import/decompose/reduction.h"

#include <math.h>

#include "compiler/graph/fold.h"
#include "compiler/import/decompose/formula.h"

enum {
    // Up to this many steps, an unusual combiner takes its items in order. Past it, the freedom
    // that every source format allows is worth more.
    MAX_STEPS_KEPT_IN_ORDER = 256,
    // A scan does this much work for each element, and scans the totals of its blocks again.
    SCAN_BLOCK = 16,
    // Where the length is dynamic, wider blocks of totals keep the levels few.
    DYNAMIC_SCAN_BLOCK = 64,
};

static ExprList leaves(Builder *builder, Op op, ExprList like) {
    ExprList list = LIST_WITH_ROOM(builder->arena, const Expr *, like.count);
    for (int i = 0; i < like.count; i++) {
        PUSH(builder->arena, &list, expr_leaf(builder->pool, op, like.items[i]->type, i));
    }
    return list;
}

static const Expr *plain_next(ExprPool *pool, Op op, ElementType type, int number) {
    return expr_binary(pool, op, expr_leaf(pool, OP_STATE, type, number),
                       expr_leaf(pool, OP_ITEM, type, number));
}

const Expr *reduction_identity(ExprPool *pool, Op op, ElementType type) {
    if (op == OP_ADD || op == OP_MULTIPLY) {
        return expr_integer(pool, type, op == OP_MULTIPLY);
    }
    if (type == ELEMENT_I1) {
        return expr_boolean(pool, op == OP_MINIMUM);
    }
    return expr_float(pool, type, op == OP_MAXIMUM ? -INFINITY : INFINITY);
}

Combiner build_combiner(Builder *builder, Op op, ElementType type, int count) {
    Combiner combiner = LIST_WITH_ROOM(builder->arena, const Expr *, count);
    for (int i = 0; i < count; i++) {
        PUSH(builder->arena, &combiner, plain_next(builder->pool, op, type, i));
    }
    return combiner;
}

static ExprList convert_each(Builder *builder, ExprList values, ExprList like) {
    ExprList converted = LIST_WITH_ROOM(builder->arena, const Expr *, values.count);
    for (int i = 0; i < values.count; i++) {
        PUSH(builder->arena, &converted,
             expr_convert(builder->pool, like.items[i]->type, values.items[i]));
    }
    return converted;
}

ExprList build_combine(Builder *builder, Combiner combiner, ExprList states, ExprList items) {
    Bindings bindings = {.states = convert_each(builder, states, combiner).items,
                         .items = convert_each(builder, items, combiner).items};
    ExprList results = LIST_WITH_ROOM(builder->arena, const Expr *, combiner.count);
    FOR_EACH (next, combiner) {
        PUSH(builder->arena, &results, expr_substitute(builder->pool, *next, bindings));
    }
    return results;
}

// Whether each state only meets its own item, in an operation whose order is free.
static bool is_plain(Builder *builder, Combiner combiner) {
    Node trial = {0};
    FOR_EACH (next, combiner) {
        PUSH(builder->arena, &trial.folds, (Fold){.next = *next});
    }
    return folds_are_simple(builder->pool, &trial);
}

// The same combiner, with its plain sums of 16-bit floats in f32.
static Combiner widened(Builder *builder, Combiner combiner) {
    if (!is_plain(builder, combiner)) {
        return combiner;
    }
    Combiner wide = LIST_WITH_ROOM(builder->arena, const Expr *, combiner.count);
    for (int i = 0; i < combiner.count; i++) {
        const Expr *next = combiner.items[i];
        ElementType type = next->op == OP_ADD ? element_widened(next->type) : next->type;
        PUSH(builder->arena, &wide, plain_next(builder->pool, next->op, type, i));
    }
    return wide;
}

static bool keeps_order(Builder *builder, Combiner combiner, Shape steps) {
    bool reads = false;
    FOR_EACH (next, combiner) {
        reads |= ((*next)->uses & ~(uint32_t)(USES_STATE | USES_ITEM)) != 0;
    }
    return reads || (!is_plain(builder, combiner) &&
                     shape_count(builder->pool, steps)->max <= MAX_STEPS_KEPT_IN_ORDER);
}

// `next` is over states and steps. Returns the node, which has no values yet.
static Node *ordered_node(Builder *builder, Shape domain, Shape steps, ExprList initial,
                          ExprList next) {
    Node *node = graph_node(builder->graph, NODE_COMPUTE);
    node->domain = domain;
    node->steps = steps;
    node->ordered = true;
    for (int i = 0; i < next.count; i++) {
        PUSH(builder->arena, &node->folds, (Fold){initial.items[i], NULL, next.items[i]});
    }
    return node;
}

static TensorList yield_states(Builder *builder, Node *node, ExprList states) {
    FOR_EACH (state, states) {
        node_add_value(builder->graph, node, *state);
    }
    return tensors_range(node->results, 0, states.count);
}

TensorList build_fold(Builder *builder, Shape domain, Shape steps, Combiner combiner,
                      ExprList initial, ExprList items) {
    Combiner wide = widened(builder, combiner);
    ExprList states = leaves(builder, OP_STATE, wide);
    bool ordered = keeps_order(builder, wide, steps);
    items = convert_each(builder, items, wide);
    Node *node = ordered_node(builder, domain, steps, convert_each(builder, initial, wide),
                              ordered ? build_combine(builder, wide, states, items) : wide);
    node->ordered = ordered;
    for (int i = 0; i < items.count && !ordered; i++) {
        node->folds.items[i].item = items.items[i];
    }
    return yield_states(builder, node, convert_each(builder, states, combiner));
}

Array build_sum(Builder *builder, Shape domain, Shape steps, Number item) {
    int count = item.imaginary ? 2 : 1;
    const Expr *zero = expr_constant(builder->pool, item.real->type, 0);
    TensorList sums =
        build_fold(builder, domain, steps, build_combiner(builder, OP_ADD, zero->type, count),
                   (ExprList){(const Expr *[]){zero, zero}, count},
                   (ExprList){(const Expr *[]){item.real, item.imaginary}, count});
    return (Array){sums.items[0], item.imaginary ? sums.items[1] : NULL};
}

static Shape common_shape(Builder *builder, TensorList tensors) {
    Shape shape = tensors.items[0]->shape;
    FOR_EACH (tensor, tensors) {
        shape = build_equal_shape(builder, shape, (*tensor)->shape);
    }
    return shape;
}

TensorList build_reduce(Builder *builder, TensorList tensors, Integers axes, Combiner combiner,
                        ExprList initial) {
    Shape shape = common_shape(builder, tensors);
    Shape domain = {0};
    Shape steps = {0};
    const Expr *position[MAX_LOOPS];
    for (int i = 0; i < shape.rank; i++) {
        bool reduced = integers_find(axes, i) >= 0;
        Shape *grown = reduced ? &steps : &domain;
        position[i] =
            expr_counter(builder->pool, reduced ? OP_STEP : OP_INDEX, grown->rank, shape.dims[i]);
        *grown = build_shape_plus(builder, *grown, shape.dims[i]);
    }
    return build_fold(builder, domain, steps, combiner, initial,
                      build_read_each(builder, tensors, position));
}

static ExprList select_each(Builder *builder, const Expr *condition, ExprList a, ExprList b) {
    ExprList chosen = {0};
    for (int i = 0; i < a.count; i++) {
        PUSH(builder->arena, &chosen,
             expr_select(builder->pool, condition, a.items[i], b.items[i]));
    }
    return chosen;
}

static TensorList map_each(Builder *builder, Shape domain, ExprList values) {
    TensorList tensors = LIST_WITH_ROOM(builder->arena, Tensor *, values.count);
    FOR_EACH (value, values) {
        PUSH(builder->arena, &tensors, graph_map(builder->graph, domain, *value));
    }
    return tensors;
}

// The tensors and the identity have the combiner's types, and the axis is no longer than `most`.
// Each block starts from the scanned totals of those before it.
static TensorList scan_forward(Builder *builder, TensorList tensors, int axis, Combiner combiner,
                               ExprList identity, int64_t most, int64_t block) {
    ExprPool *pool = builder->pool;
    Shape shape = tensors.items[0]->shape;
    const Expr *length = shape.dims[axis];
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
        totals = scan_forward(builder, totals, axis, combiner, identity, most / block,
                              expr_is_constant(length) ? block : DYNAMIC_SCAN_BLOCK);
    }

    width = MINIMUM(length, width);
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
    ExprList items = select_each(builder, LESS_EQUAL(step, indices[axis + 1]),
                                 build_read_each(builder, tensors, at), identity);
    at[axis] = expr_plus(pool, indices[axis], -1);
    ExprList initial = totals.count ? select_each(builder, LESS(at[axis], expr_size(pool, 0)),
                                                  identity, build_read_each(builder, totals, at))
                                    : identity;
    TensorList blocked = build_fold(builder, domain, steps, combiner, initial, items);

    indices = build_indices(builder, shape);
    for (int i = shape.rank; i > axis; i--) {
        indices[i] = indices[i - 1];
    }
    indices[axis + 1] = expr_remainder(pool, indices[axis], expr_size(pool, block));
    indices[axis] = DIVIDE(indices[axis], expr_size(pool, block));
    return map_each(builder, shape, build_read_each(builder, blocked, indices));
}

static TensorList reverse_each(Builder *builder, TensorList tensors, int64_t axis) {
    TensorList reversed = LIST_WITH_ROOM(builder->arena, Tensor *, tensors.count);
    FOR_EACH (tensor, tensors) {
        PUSH(builder->arena, &reversed, build_reverse(builder, *tensor, (Integers){&axis, 1}));
    }
    return reversed;
}

TensorList build_scan(Builder *builder, TensorList tensors, int axis, bool backward,
                      Combiner combiner, ExprList identity) {
    Shape shape = common_shape(builder, tensors);
    const Expr **indices = build_indices(builder, shape);
    Combiner wide = widened(builder, combiner);
    tensors = map_each(builder, shape,
                       convert_each(builder, build_read_each(builder, tensors, indices), wide));
    if (backward) {
        // The elements keep their order in each combination.
        wide = build_combine(builder, wide, leaves(builder, OP_ITEM, wide),
                             leaves(builder, OP_STATE, wide));
        tensors = reverse_each(builder, tensors, axis);
    }
    tensors = scan_forward(builder, tensors, axis, wide, convert_each(builder, identity, wide),
                           shape.dims[axis]->max, SCAN_BLOCK);
    tensors = backward ? reverse_each(builder, tensors, axis) : tensors;
    return map_each(builder, shape,
                    convert_each(builder, build_read_each(builder, tensors, indices), combiner));
}

Window build_unit_window(Builder *builder) {
    const Expr *zero = expr_size(builder->pool, 0);
    const Expr *one = expr_size(builder->pool, 1);
    return (Window){one, one, one, {zero, zero, one}};
}

const Expr *build_window_count(Builder *builder, const Window *window, const Expr *size) {
    ExprPool *pool = builder->pool;
    const Expr *reach = build_spread_size(builder, window->size, window->dilation);
    const Expr *count = expr_plus(pool, DIVIDE(SUBTRACT(size, reach), window->stride), 1);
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
    Shape shape = common_shape(builder, tensors);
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
    ExprList states = leaves(builder, OP_STATE, items);
    const Expr *picked = states.items[tensors.count];
    keeps = expr_substitute(pool, keeps, (Bindings){.items = items.items});
    const Expr *takes = AND(inside, OR(BELOW(picked, 0), NOT(keeps)));
    Node *node =
        ordered_node(builder, domain, steps, initial, select_each(builder, takes, items, states));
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
    Combiner wide = widened(builder, combiner);
    ExprList states = leaves(builder, OP_STATE, wide);
    ExprList next = build_combine(builder, wide, states, build_read_each(builder, sources, window));
    Node *node = ordered_node(builder, shape, steps, convert_each(builder, initial, wide),
                              select_each(builder, hit, next, states));
    return yield_states(builder, node, convert_each(builder, states, combiner));
}
