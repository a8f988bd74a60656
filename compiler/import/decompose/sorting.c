#include "compiler/import/decompose/sorting.h"

#include "compiler/import/decompose/elementwise.h"
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/indexing.h"

// The least number of doublings that take 1 to `size` or past it.
static const Expr *ceiling_log2(ExprPool *pool, const Expr *size) {
    const Expr *doublings = expr_size(pool, 0);
    for (int bit = 0; bit < 31; bit++) {
        const Expr *past = LESS(expr_size(pool, (int64_t)1 << bit), size);
        doublings = SELECT(past, expr_size(pool, bit + 1), doublings);
    }
    return doublings;
}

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
    OpenLoop merges =
        build_loop_begin(builder, ceiling_log2(pool, keys.items[0]->shape.dims[order->axis]), keys);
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

TensorList build_sort(Builder *builder, TensorList tensors, int axis, const Expr *precedes) {
    Shape shape = tensors.items[0]->shape;
    FOR_EACH (tensor, tensors) {
        shape = build_equal_shape(builder, shape, (*tensor)->shape);
    }
    const Expr *length = shape.dims[axis];
    build_check(builder,
                expr_less(builder->pool, length, expr_size(builder->pool, (int64_t)1 << 31)),
                "a sort of {0} elements is past the limit of 2^31", (ExprList){&length, 1});
    if (length->max <= 1) {
        return tensors;
    }
    Order order = order_of(builder, tensors.count, axis, precedes);
    TensorList keys = {0};
    FOR_EACH (key, order.keys) {
        PUSH(builder->arena, &keys, build_conform(builder, tensors.items[*key], shape));
    }
    PUSH(builder->arena, &keys, positions_along(builder, shape, axis));
    keys = run_network(builder, &order, keys);
    TensorList sorted = {0};
    for (int i = 0; i < tensors.count; i++) {
        int key = integers_find(order.keys, i);
        PUSH(builder->arena, &sorted,
             key >= 0 ? keys.items[key]
                      : permute(builder, tensors.items[i], axis, keys.items[keys.count - 1]));
    }
    return sorted;
}

// For each row, the position of the largest key that comes after the one at `previous`.
static Tensor *next_largest(Builder *builder, Tensor *keys, const Expr *first, Tensor *previous) {
    ExprPool *pool = builder->pool;
    Shape rows = previous->shape;
    int axis = rows.rank - 1;
    Shape steps = shape_of(builder->graph, 1, &keys->shape.dims[axis]);
    const Expr **row = build_indices(builder, rows);
    const Expr *step = build_steps(builder, steps)[0];
    const Expr *place = expr_convert(pool, ELEMENT_I32, step);
    const Expr *key =
        build_read(builder, keys, build_position_with(builder, axis, row, axis, step));
    Tensor *previous_keys = permute(builder, keys, axis, previous);
    const Expr *previous_key = build_read(builder, previous_keys, row);
    const Expr *later = LESS(build_read(builder, previous, row), place);
    const Expr *open = OR(first, OR(LESS(key, previous_key), AND(EQUAL(key, previous_key), later)));

    const Expr *lowest = key->type == ELEMENT_I1 ? CONSTANT(key, 0) : CONSTANT(key, -INFINITY);
    Tensor *best =
        graph_reduce(builder->graph, rows, steps, OP_MAXIMUM, lowest, SELECT(open, key, lowest));
    const Expr *none = CONSTANT(place, INT32_MAX);
    const Expr *matches = AND(open, EQUAL(key, build_read(builder, best, row)));
    return graph_reduce(builder->graph, rows, steps, OP_MINIMUM, none,
                        SELECT(matches, place, none));
}

static Tensor *top_by_selection(Builder *builder, Tensor *keys, Shape shape) {
    ExprPool *pool = builder->pool;
    int axis = shape.rank - 1;
    Shape rows = build_shape_with(builder, shape, axis, expr_size(pool, 1));
    TensorList carried = tensors_of(builder, build_zeros(builder, ELEMENT_I32, shape));
    PUSH(builder->arena, &carried, build_zeros(builder, ELEMENT_I32, rows));
    OpenLoop loop = build_loop_begin(builder, shape.dims[axis], carried);
    Tensor *found =
        next_largest(builder, keys, LESS(loop.counter, expr_size(pool, 1)), loop.carried.items[1]);
    const Expr **position = build_indices(builder, rows);
    position[axis] = loop.counter;
    carried = tensors_of(builder, build_place(builder, loop.carried.items[0], found, position));
    PUSH(builder->arena, &carried, found);
    return build_loop_end(builder, &loop, carried).items[0];
}

static Tensor *top_by_sorting(Builder *builder, Tensor *keys, Shape shape) {
    ExprPool *pool = builder->pool;
    int axis = shape.rank - 1;
    const Expr *greater =
        LESS(expr_leaf(pool, OP_ITEM, keys->type, 0), expr_leaf(pool, OP_STATE, keys->type, 0));
    Order order = order_of(builder, 1, axis, greater);
    TensorList carried = tensors_of(builder, keys);
    PUSH(builder->arena, &carried, positions_along(builder, keys->shape, axis));
    Tensor *positions = run_network(builder, &order, carried).items[1];
    return build_view(builder, positions, shape, build_indices(builder, shape));
}

TensorList build_top_k(Builder *builder, Tensor *tensor, const Expr *count, bool largest) {
    ExprPool *pool = builder->pool;
    int axis = tensor->shape.rank - 1;
    const Expr *length = tensor->shape.dims[axis];
    build_check(builder,
                AND(LESS_EQUAL(count, length), LESS(length, expr_size(pool, (int64_t)1 << 31))),
                "the top {0} of {1} elements cannot be taken",
                (ExprList){(const Expr *[]){count, length}, 2});
    const Expr *element = build_read(builder, tensor, build_indices(builder, tensor->shape));
    const Expr *key = number_order_key(pool, element);
    Tensor *keys = graph_map(builder->graph, tensor->shape, largest ? key : NOT(key));
    Shape shape = build_shape_with(builder, tensor->shape, axis, count);
    // Selection makes two cheap passes for each result, and the network a costly one for each pair
    // of bits in the length.
    int64_t bits = ceiling_log2(pool, expr_size(pool, expr_estimate(length)))->value;
    Tensor *positions = count->max <= bits * bits / 2 ? top_by_selection(builder, keys, shape)
                                                      : top_by_sorting(builder, keys, shape);
    TensorList results = tensors_of(builder, permute(builder, tensor, axis, positions));
    PUSH(builder->arena, &results, positions);
    return results;
}
