#include "compiler/import/decompose/sorting.h"

#include "compiler/import/decompose/elementwise.h"
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/movement.h"
#include "compiler/import/decompose/ranking.h"
#include "compiler/import/decompose/top_k.h"

// Positions are i32, with room to round a length up.
enum { MAX_SORTED_LENGTH = 1 << 29 };

static Tensor *positions_along(Builder *builder, Shape shape, int axis) {
    const Expr *index = build_indices(builder, shape)[axis];
    return graph_map(builder->graph, shape, expr_convert(builder->pool, ELEMENT_I32, index));
}

// The keys are the tensors that `precedes` looks at, followed by the original positions.
typedef struct {
    int axis;
    const Expr *precedes;
    int tensor_count;
    Integers keys; // which tensors
} Order;

static const Expr *goes_before(Builder *builder, const Order *order, ExprList a, ExprList b) {
    const Expr **states = NEW_ARRAY(builder->arena, const Expr *, order->tensor_count);
    const Expr **items = NEW_ARRAY(builder->arena, const Expr *, order->tensor_count);
    for (int i = 0; i < order->keys.count; i++) {
        states[order->keys.items[i]] = a.items[i];
        items[order->keys.items[i]] = b.items[i];
    }
    return expr_substitute(builder->pool, order->precedes,
                           (Bindings){.states = states, .items = items});
}

// Each element meets the one whose position differs from its own in the bits of `mask`, if there
// is one. Both of a pair compute the same verdict, so nothing is lost or doubled.
static TensorList exchange(Builder *builder, const Order *order, TensorList keys,
                           const Expr *mask) {
    ExprPool *pool = builder->pool;
    Shape shape = keys.items[0]->shape;
    const Expr **position = build_indices(builder, shape);
    const Expr *own = expr_convert(pool, ELEMENT_I32, position[order->axis]);
    const Expr *other = BINARY(XOR, own, mask);
    ExprList mine = build_read_each(builder, keys, position);
    position[order->axis] = expr_convert(pool, ELEMENT_INDEX, other);
    ExprList theirs = build_read_each(builder, keys, position);

    const Expr *mine_first = goes_before(builder, order, mine, theirs);
    const Expr *theirs_first = goes_before(builder, order, theirs, mine);
    const Expr *mine_earlier = LESS(mine.items[keys.count - 1], theirs.items[keys.count - 1]);
    const Expr *mine_ahead =
        SELECT(BINARY(XOR, mine_first, theirs_first), mine_first, mine_earlier);
    const Expr *exists = LESS(position[order->axis], shape.dims[order->axis]);
    const Expr *swaps = AND(exists, BINARY(XOR, mine_ahead, LESS(own, other)));

    Node *node = graph_node(builder->graph, NODE_COMPUTE);
    node->domain = shape;
    for (int i = 0; i < keys.count; i++) {
        node_add_value(builder->graph, node, SELECT(swaps, theirs.items[i], mine.items[i]));
    }
    return tensors_range(node->results, 0, keys.count);
}

// A bitonic network whose comparisons all point one way, so that it sorts any length: the first
// pass of each merge mirrors a block, and the others halve the distance.
static TensorList run_network(Builder *builder, const Order *order, TensorList keys) {
    ExprPool *pool = builder->pool;
    OpenLoop merges = build_loop_begin(
        builder, build_ceiling_log2(builder, keys.items[0]->shape.dims[order->axis]), keys);
    OpenLoop passes = build_loop_begin(builder, expr_plus(pool, merges.counter, 1), merges.carried);
    const Expr *bit = expr_convert(pool, ELEMENT_I32, SUBTRACT(merges.counter, passes.counter));
    const Expr *distance = BINARY(SHIFT_LEFT, CONSTANT(bit, 1), bit);
    const Expr *mirrors = LESS(passes.counter, expr_size(pool, 1));
    const Expr *mask = SELECT(mirrors, OR(distance, PLUS(distance, -1)), distance);
    keys = build_loop_end(builder, &passes, exchange(builder, order, passes.carried, mask));
    return build_loop_end(builder, &merges, keys);
}

// The elements of `tensor` at `positions` along the axis.
static Tensor *permute(Builder *builder, Tensor *tensor, int axis, Tensor *positions) {
    const Expr **position = build_indices(builder, positions->shape);
    position[axis] =
        expr_convert(builder->pool, ELEMENT_INDEX, build_read(builder, positions, position));
    return build_view(builder, tensor, positions->shape, position);
}

static Order order_of(Builder *builder, int tensor_count, int axis, const Expr *precedes) {
    Order order = {axis, precedes, tensor_count};
    ExprList parts = {0};
    expr_list_parts(builder->pool, &precedes, 1, &parts);
    FOR_EACH (part, parts) {
        bool is_key = (*part)->op == OP_STATE || (*part)->op == OP_ITEM;
        if (is_key && integers_find(order.keys, (*part)->value) < 0) {
            PUSH(builder->arena, &order.keys, (*part)->value);
        }
    }
    return order;
}

// Where `precedes` compares one function of each side, an integer over OP_STATEs that ascends in
// the same order. Otherwise NULL.
static const Expr *single_key(Builder *builder, TensorList tensors, const Expr *precedes) {
    ExprPool *pool = builder->pool;
    if (precedes->op != OP_LESS && precedes->op != OP_LESS_EQUAL) {
        return NULL;
    }
    const Expr **states = NEW_ARRAY(builder->arena, const Expr *, tensors.count);
    for (int i = 0; i < tensors.count; i++) {
        states[i] = expr_leaf(pool, OP_STATE, tensors.items[i]->type, i);
    }
    bool descends = precedes->operands[0]->uses & USES_ITEM;
    const Expr *key = precedes->operands[descends];
    const Expr *other = precedes->operands[!descends];
    if ((key->uses & USES_ITEM) || (other->uses & USES_STATE) || key->type == ELEMENT_INDEX ||
        key != expr_substitute(pool, other, (Bindings){.items = states})) {
        return NULL;
    }
    if (element_is_float(key->type)) {
        key = number_order_key(pool, SELECT(IS(key, 0), CONSTANT(key, 0), key));
    }
    return descends ? NOT(key) : key;
}

static void check_length(Builder *builder, const Expr *length) {
    ExprPool *pool = builder->pool;
    build_check(builder, LESS_EQUAL(length, expr_size(pool, MAX_SORTED_LENGTH)),
                "cannot sort an axis of {0} elements: the limit is 2^29", (ExprList){&length, 1});
}

// Comparisons run at the width of the positions that they choose between.
static Tensor *map_keys(Builder *builder, Shape shape, const Expr *key) {
    ElementType type = element_info(key->type)->bits < 32 ? ELEMENT_I32 : key->type;
    return graph_map(builder->graph, shape, expr_convert(builder->pool, type, key));
}

static Tensor *positions_by_key(Builder *builder, TensorList tensors, Shape shape, int axis,
                                const Expr *key) {
    ExprList elements = build_read_each(builder, tensors, build_indices(builder, shape));
    Tensor *keys = map_keys(
        builder, shape, expr_substitute(builder->pool, key, (Bindings){.states = elements.items}));
    Integers exchanged = integers_range(builder->arena, 0, shape.rank);
    exchanged.items[axis] = shape.rank - 1;
    exchanged.items[shape.rank - 1] = axis;
    Tensor *positions =
        build_ascending_positions(builder, build_transpose(builder, keys, exchanged));
    return build_transpose(builder, positions, exchanged);
}

static Tensor *positions_by_network(Builder *builder, TensorList tensors, Shape shape, int axis,
                                    const Expr *precedes) {
    Order order = order_of(builder, tensors.count, axis, precedes);
    TensorList keys = {0};
    FOR_EACH (key, order.keys) {
        PUSH(builder->arena, &keys, build_conform(builder, tensors.items[*key], shape));
    }
    PUSH(builder->arena, &keys, positions_along(builder, shape, axis));
    return run_network(builder, &order, keys).items[keys.count - 1];
}

TensorList build_sort(Builder *builder, TensorList tensors, int axis, const Expr *precedes) {
    Shape shape = build_common_shape(builder, tensors);
    check_length(builder, shape.dims[axis]);
    if (shape.dims[axis]->max <= 1) {
        return tensors;
    }
    const Expr *key = single_key(builder, tensors, precedes);
    Tensor *positions = key ? positions_by_key(builder, tensors, shape, axis, key)
                            : positions_by_network(builder, tensors, shape, axis, precedes);
    TensorList sorted = {0};
    FOR_EACH (tensor, tensors) {
        PUSH(builder->arena, &sorted, permute(builder, *tensor, axis, positions));
    }
    return sorted;
}

TensorList build_top_k(Builder *builder, Tensor *tensor, const Expr *count, bool largest) {
    ExprPool *pool = builder->pool;
    int axis = tensor->shape.rank - 1;
    const Expr *length = tensor->shape.dims[axis];
    check_length(builder, length);
    build_check(builder, LESS_EQUAL(count, length), "k is {0}, but the axis has only {1} elements",
                EXPRS(count, length));
    const Expr *key = number_order_key(pool, build_element(builder, tensor));
    Tensor *positions = build_smallest_positions(
        builder, map_keys(builder, tensor->shape, largest ? NOT(key) : key), count);
    TensorList results = tensors_of(builder, permute(builder, tensor, axis, positions));
    PUSH(builder->arena, &results, positions);
    return results;
}
