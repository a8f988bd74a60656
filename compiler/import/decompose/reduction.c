#include "compiler/import/decompose/reduction.h"
#include "compiler/import/decompose/formula.h"

// Up to this many steps, an unusual combiner takes its items in order. Past it, the freedom that
// every source format allows is worth more.
enum { MAX_STEPS_KEPT_IN_ORDER = 256 };
enum { LONG_ROW = 32 };

static bool keeps_order(Builder *builder, Combiner combiner, Shape steps) {
    bool reads = false;
    FOR_EACH (next, combiner) {
        reads |= ((*next)->uses & ~(uint32_t)(USES_STATE | USES_ITEM)) != 0;
    }
    return reads || (!combiner_is_plain(builder, combiner) &&
                     shape_count(builder->pool, steps)->max <= MAX_STEPS_KEPT_IN_ORDER);
}

Node *build_ordered_node(Builder *builder, Shape domain, Shape steps, ExprList initial,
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

TensorList build_yield_states(Builder *builder, Node *node, ExprList states) {
    FOR_EACH (state, states) {
        node_add_value(builder->graph, node, *state);
    }
    return tensors_range(node->results, 0, states.count);
}

TensorList build_fold(Builder *builder, Shape domain, Shape steps, Combiner combiner,
                      ExprList initial, ExprList items) {
    Combiner wide = combiner_widened(builder, combiner);
    ExprList states = combiner_leaves(builder, OP_STATE, wide);
    bool ordered = keeps_order(builder, wide, steps);
    items = build_convert_each(builder, items, wide);
    Node *node =
        build_ordered_node(builder, domain, steps, build_convert_each(builder, initial, wide),
                           ordered ? build_combine(builder, wide, states, items) : wide);
    node->ordered = ordered;
    for (int i = 0; i < items.count && !ordered; i++) {
        node->folds.items[i].item = items.items[i];
    }
    return build_yield_states(builder, node, build_convert_each(builder, states, combiner));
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

// OP_MAXIMUM or OP_MINIMUM, if the combiner is JAX's for a value and its index: it keeps a NaN, or
// else the better value, or else the lower index. Otherwise OP_ADD.
static Op extreme_with_index(Builder *builder, Combiner combiner) {
    ExprPool *pool = builder->pool;
    if (element_is_float(combiner.items[1]->type)) {
        return OP_ADD;
    }
    const Expr **kept = combiner_leaves(builder, OP_STATE, combiner).items;
    const Expr **met = combiner_leaves(builder, OP_ITEM, combiner).items;
    for (int largest = 0; largest < 2; largest++) {
        const Expr *better = largest ? LESS(met[0], kept[0]) : LESS(kept[0], met[0]);
        const Expr *stays = OR(better, NOT_EQUAL(kept[0], kept[0]));
        const Expr *earlier = AND(EQUAL(kept[0], met[0]), LESS(kept[1], met[1]));
        if (combiner.items[0] == SELECT(stays, kept[0], met[0]) &&
            combiner.items[1] == SELECT(OR(stays, earlier), kept[1], met[1])) {
            return largest ? OP_MAXIMUM : OP_MINIMUM;
        }
    }
    return OP_ADD;
}

const Expr *build_is_extreme(ExprPool *pool, const Expr *item, const Expr *extreme) {
    const Expr *equal = EQUAL(item, extreme);
    return element_is_float(item->type) ? OR(equal, NOT_EQUAL(item, item)) : equal;
}

// One fold for the value and one for its first index, since each of those can take vectors along
// its steps.
static TensorList find_extreme(Builder *builder, Shape domain, Shape steps, Op op, ExprList initial,
                               ExprList items) {
    ExprPool *pool = builder->pool;
    Tensor *values =
        graph_reduce(builder->graph, domain, steps, op, initial.items[0], items.items[0]);
    const Expr *extreme = build_element(builder, values);
    const Expr *none = reduction_identity(pool, OP_MINIMUM, items.items[1]->type);
    Tensor *indices = graph_reduce(
        builder->graph, domain, steps, OP_MINIMUM,
        SELECT(build_is_extreme(pool, initial.items[0], extreme), initial.items[1], none),
        SELECT(build_is_extreme(pool, items.items[0], extreme), items.items[1], none));
    TensorList results = tensors_of(builder, values);
    PUSH(builder->arena, &results, indices);
    return results;
}

TensorList build_reduce(Builder *builder, TensorList tensors, Integers axes, Combiner combiner,
                        ExprList initial) {
    Shape shape = build_common_shape(builder, tensors);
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
    ExprList items = build_read_each(builder, tensors, position);
    Op op = initial.count == 2 ? extreme_with_index(builder, combiner) : OP_ADD;
    bool has_long_rows =
        integers_find(axes, shape.rank - 1) >= 0 && shape.dims[shape.rank - 1]->max >= LONG_ROW;
    return op != OP_ADD && has_long_rows
               ? find_extreme(builder, domain, steps, op, initial, items)
               : build_fold(builder, domain, steps, combiner, initial, items);
}

Tensor *build_reduce_by(Builder *builder, Tensor *tensor, Integers axes, Op op) {
    const Expr *identity = reduction_identity(builder->pool, op, tensor->type);
    Combiner combiner = build_combiner(builder, op, tensor->type, 1);
    return build_reduce(builder, tensors_of(builder, tensor), axes, combiner,
                        (ExprList){&identity, 1})
        .items[0];
}
