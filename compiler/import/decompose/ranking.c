#include "compiler/import/decompose/ranking.h"

#include "compiler/import/decompose/choice.h"
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/movement.h"
#include "compiler/import/decompose/scan.h"

enum {
    // Comparing every pair of a run is plain vector work, and beats merging up to these lengths.
    MAX_COUNTED_LENGTH = 1024,
    RUN_BITS = 8,
    // Past these, a pass for each result is slower than finding the last one by bisection: where
    // the passes are over the best groups, and where they are over whole rows.
    MAX_SELECTED = 128,
    MAX_SELECTED_FROM_ALL = 32,
    MIN_GROUP = 16,
    DYNAMIC_GROUP = 32,
};

// Keys, and where each came from.
typedef struct {
    Tensor *keys, *places;
} Entries;

const Expr *build_ceiling_log2(Builder *builder, const Expr *size) {
    ExprPool *pool = builder->pool;
    const Expr *doublings = expr_size(pool, 0);
    for (int bit = 0; bit < 31; bit++) {
        const Expr *past = LESS(expr_size(pool, (int64_t)1 << bit), size);
        doublings = SELECT(past, expr_size(pool, bit + 1), doublings);
    }
    return doublings;
}

static const Expr *last_size(const Tensor *tensor) {
    return tensor->shape.dims[tensor->shape.rank - 1];
}

// The shape of `tensor` with another last size.
static Shape rows_of(Builder *builder, const Tensor *tensor, const Expr *size) {
    return build_shape_with(builder, tensor->shape, tensor->shape.rank - 1, size);
}

// The element at `place` of the row that `position` starts with.
static const Expr *in_row(Builder *builder, Tensor *tensor, const Expr *const *position,
                          const Expr *place) {
    int axis = tensor->shape.rank - 1;
    place = expr_convert(builder->pool, ELEMENT_INDEX, place);
    return build_read(builder, tensor, build_position_with(builder, axis, position, axis, place));
}

// Past its end, a row goes on with the largest key.
static const Expr *padded_key(Builder *builder, Tensor *keys, const Expr *const *position,
                              const Expr *place) {
    ExprPool *pool = builder->pool;
    const Expr *key = in_row(builder, keys, position, place);
    return SELECT(LESS(place, last_size(keys)), key, CONSTANT(key, INFINITY));
}

// Moves each entry to its rank in its row.
static Entries move_to_ranks(Builder *builder, Entries entries, Tensor *ranks) {
    Shape shape = ranks->shape;
    const Expr **position = build_indices(builder, shape);
    position[shape.rank - 1] =
        expr_convert(builder->pool, ELEMENT_INDEX, build_read(builder, ranks, position));
    Entries moved = {build_zeros(builder, entries.keys->type, shape)};
    moved.keys = build_place(builder, moved.keys, entries.keys, position);
    moved.places = build_zeros(builder, ELEMENT_I32, shape);
    moved.places = build_place(builder, moved.places, entries.places, position);
    return moved;
}

// For each key, how many of its run are smaller; with `placed`, plus where that run starts.
static Tensor *count_smaller(Builder *builder, Tensor *keys, const Expr *runs, const Expr *length,
                             bool placed) {
    ExprPool *pool = builder->pool;
    int axis = keys->shape.rank - 1;
    Shape domain = build_shape_plus(builder, rows_of(builder, keys, runs), length);
    Shape steps = shape_of(builder->graph, 1, &length);
    const Expr **at = build_indices(builder, domain);
    const Expr *start = MULTIPLY(at[axis], length);
    const Expr *own = in_row(builder, keys, at, ADD(start, at[axis + 1]));
    const Expr *other = in_row(builder, keys, at, ADD(start, build_steps(builder, steps)[0]));
    Tensor *counts = graph_reduce(builder->graph, domain, steps, OP_ADD,
                                  expr_convert(pool, ELEMENT_I32, expr_times(pool, start, placed)),
                                  expr_convert(pool, ELEMENT_I32, LESS(other, own)));
    return build_reshape(builder, counts, keys->shape);
}

// Sorts each run of `length` by counting the keys that go before each. Rows grow to whole runs.
static Entries sort_runs(Builder *builder, Tensor *keys, const Expr *runs, const Expr *length) {
    ExprPool *pool = builder->pool;
    int axis = keys->shape.rank - 1;
    Shape padded = rows_of(builder, keys, MULTIPLY(runs, length));
    const Expr **at = build_indices(builder, padded);
    Entries entries = {graph_map(builder->graph, padded, padded_key(builder, keys, at, at[axis]))};
    entries.places = graph_map(builder->graph, padded, expr_convert(pool, ELEMENT_I32, at[axis]));

    // Counting twice with one comparison is faster than once with three. The second count is over
    // the first and the positions, which settle ties.
    Tensor *smaller_keys = count_smaller(builder, entries.keys, runs, length, false);
    const Expr *tie_breaker =
        expr_convert(pool, ELEMENT_I32, expr_remainder(pool, at[axis], length));
    const Expr *distinct =
        ADD(TIMES(build_read(builder, smaller_keys, at), MAX_COUNTED_LENGTH), tie_breaker);
    Tensor *ranks =
        count_smaller(builder, graph_map(builder->graph, padded, distinct), runs, length, true);
    return move_to_ranks(builder, entries, ranks);
}

// Merges neighbouring runs of 2^bits. Each key finds by bisection how many of the other run go
// before it.
static Entries merge_runs(Builder *builder, Entries entries, const Expr *bits) {
    ExprPool *pool = builder->pool;
    Node *node = graph_node(builder->graph, NODE_COMPUTE);
    node->domain = entries.keys->shape;
    node->steps = build_shape_plus(builder, (Shape){0}, expr_plus(pool, bits, 1));
    node->ordered = true;
    const Expr **at = build_indices(builder, node->domain);
    const Expr *place = expr_convert(pool, ELEMENT_I32, at[node->domain.rank - 1]);
    const Expr *length =
        BINARY(SHIFT_LEFT, CONSTANT(place, 1), expr_convert(pool, ELEMENT_I32, bits));
    const Expr *other_start = AND(BINARY(XOR, place, length), NEGATE(length));
    const Expr *total = expr_convert(pool, ELEMENT_I32, last_size(entries.keys));
    const Expr *other_end = MINIMUM(ADD(other_start, length), total);

    const Expr *passed = expr_leaf(pool, OP_STATE, ELEMENT_I32, 0);
    const Expr *step = expr_convert(pool, ELEMENT_I32, build_steps(builder, node->steps)[0]);
    const Expr *probe = ADD(passed, BINARY(SHIFT_RIGHT_LOGICAL, length, step));
    const Expr *own = build_read(builder, entries.keys, at);
    const Expr *other = in_row(builder, entries.keys, at, PLUS(probe, -1));
    const Expr *before = OR(LESS(other, own), AND(EQUAL(other, own), LESS(other_start, place)));
    PUSH(builder->arena, &node->folds,
         (Fold){other_start, NULL,
                SELECT(AND(LESS_EQUAL(probe, other_end), before), probe, passed)});
    const Expr *rank = ADD(AND(place, NOT(length)), SUBTRACT(passed, other_start));
    return move_to_ranks(builder, entries, node_add_value(builder->graph, node, rank));
}

static Tensor *first_places(Builder *builder, Tensor *places, const Expr *count) {
    Shape shape = rows_of(builder, places, count);
    return build_view(builder, places, shape, build_indices(builder, shape));
}

Tensor *build_ascending_positions(Builder *builder, Tensor *keys) {
    ExprPool *pool = builder->pool;
    const Expr *length = last_size(keys);
    if (length->max <= MAX_COUNTED_LENGTH) {
        return sort_runs(builder, keys, expr_size(pool, 1), length).places;
    }
    const Expr *runs = expr_ceil_divide(pool, length, 1 << RUN_BITS);
    Entries entries = sort_runs(builder, keys, runs, expr_size(pool, 1 << RUN_BITS));
    OpenLoop loop = build_loop_begin(builder, build_ceiling_log2(builder, runs),
                                     (TensorList){(Tensor *[]){entries.keys, entries.places}, 2});
    entries = merge_runs(builder, (Entries){loop.carried.items[0], loop.carried.items[1]},
                         expr_plus(pool, loop.counter, RUN_BITS));
    TensorList merged =
        build_loop_end(builder, &loop, (TensorList){(Tensor *[]){entries.keys, entries.places}, 2});
    return first_places(builder, merged.items[1], length);
}

// For each row, the smallest entry that comes after `previous`.
static Entries next_smallest(Builder *builder, Entries entries, Entries previous) {
    ExprPool *pool = builder->pool;
    Shape rows = previous.keys->shape;
    Shape steps = build_shape_plus(builder, (Shape){0}, last_size(entries.keys));
    const Expr **row = build_indices(builder, rows);
    const Expr *step = build_steps(builder, steps)[0];
    const Expr *key = in_row(builder, entries.keys, row, step);
    const Expr *place = entries.places ? in_row(builder, entries.places, row, step)
                                       : expr_convert(pool, ELEMENT_I32, step);
    const Expr *previous_key = build_read(builder, previous.keys, row);
    const Expr *later = LESS(build_read(builder, previous.places, row), place);
    const Expr *open = OR(LESS(previous_key, key), AND(EQUAL(key, previous_key), later));

    const Expr *largest = CONSTANT(key, INFINITY);
    const Expr *none = CONSTANT(place, INT32_MAX);
    Entries next = {
        graph_reduce(builder->graph, rows, steps, OP_MINIMUM, largest, SELECT(open, key, largest))};
    const Expr *matches = AND(open, EQUAL(key, build_read(builder, next.keys, row)));
    next.places =
        graph_reduce(builder->graph, rows, steps, OP_MINIMUM, none, SELECT(matches, place, none));
    return next;
}

// One result at a time. With no `places`, each key's is its position.
static Tensor *select_smallest(Builder *builder, Entries entries, const Expr *count) {
    ExprPool *pool = builder->pool;
    Shape rows = rows_of(builder, entries.keys, expr_size(pool, 1));
    Tensor *carried[3];
    carried[0] = graph_map(builder->graph, rows, expr_float(pool, entries.keys->type, -INFINITY));
    carried[1] = graph_map(builder->graph, rows, expr_integer(pool, ELEMENT_I32, -1));
    carried[2] = build_zeros(builder, ELEMENT_I32, rows_of(builder, entries.keys, count));
    OpenLoop loop = build_loop_begin(builder, count, (TensorList){carried, 3});
    Entries found =
        next_smallest(builder, entries, (Entries){loop.carried.items[0], loop.carried.items[1]});
    const Expr **position = build_indices(builder, rows);
    position[rows.rank - 1] = loop.counter;
    Tensor *all = build_place(builder, loop.carried.items[2], found.places, position);
    return build_loop_end(builder, &loop,
                          (TensorList){(Tensor *[]){found.keys, found.places, all}, 3})
        .items[2];
}

// The smallest `count` keys lie in the `count` groups of neighbours with the smallest minima.
static Entries best_groups(Builder *builder, Tensor *keys, const Expr *count, int64_t group) {
    ExprPool *pool = builder->pool;
    int axis = keys->shape.rank - 1;
    Shape groups = rows_of(builder, keys, expr_ceil_divide(pool, last_size(keys), group));
    Shape steps = build_shape(builder, INTEGER_LIST(group));
    const Expr **at = build_indices(builder, groups);
    const Expr *key = padded_key(
        builder, keys, at, ADD(expr_times(pool, at[axis], group), build_steps(builder, steps)[0]));
    Tensor *minima =
        graph_reduce(builder->graph, groups, steps, OP_MINIMUM, CONSTANT(key, INFINITY), key);
    Tensor *chosen = select_smallest(builder, (Entries){minima}, count);

    Shape domain = build_shape_plus(builder, chosen->shape, steps.dims[0]);
    Shape flat = rows_of(builder, keys, expr_times(pool, count, group));
    at = build_indices(builder, domain);
    const Expr *number = expr_convert(pool, ELEMENT_INDEX, build_read(builder, chosen, at));
    const Expr *place = ADD(expr_times(pool, number, group), at[axis + 1]);
    Entries entries = {graph_map(builder->graph, domain, padded_key(builder, keys, at, place))};
    entries.places = graph_map(builder->graph, domain, expr_convert(pool, ELEMENT_I32, place));
    entries.keys = build_reshape(builder, entries.keys, flat);
    entries.places = build_reshape(builder, entries.places, flat);
    return entries;
}

// For each row, the largest of its `count` smallest keys, found bit by bit from the top.
static Tensor *last_key_taken(Builder *builder, Tensor *keys, const Expr *count) {
    ExprPool *pool = builder->pool;
    int bits = element_info(keys->type)->bits;
    Shape rows = rows_of(builder, keys, expr_size(pool, 1));
    Shape steps = build_shape_plus(builder, (Shape){0}, last_size(keys));
    const Expr **row = build_indices(builder, rows);
    Tensor *lowest = graph_map(builder->graph, rows, expr_float(pool, keys->type, -INFINITY));
    OpenLoop loop = build_loop_begin(builder, expr_size(pool, bits), tensors_of(builder, lowest));
    const Expr *known = build_read(builder, loop.carried.items[0], row);
    const Expr *bit =
        expr_convert(pool, keys->type, SUBTRACT(expr_size(pool, bits - 1), loop.counter));
    const Expr *tried = ADD(known, BINARY(SHIFT_LEFT, CONSTANT(known, 1), bit));
    const Expr *key = in_row(builder, keys, row, build_steps(builder, steps)[0]);
    Tensor *smaller =
        graph_reduce(builder->graph, rows, steps, OP_ADD, expr_integer(pool, ELEMENT_I32, 0),
                     expr_convert(pool, ELEMENT_I32, LESS(key, tried)));
    const Expr *too_few =
        LESS(build_read(builder, smaller, row), expr_convert(pool, ELEMENT_I32, count));
    Tensor *next = graph_map(builder->graph, rows, SELECT(too_few, tried, known));
    return build_loop_end(builder, &loop, tensors_of(builder, next)).items[0];
}

// For each element, how many of its row up to it meet the condition, which is over its indices.
static Tensor *running_count(Builder *builder, Shape shape, const Expr *condition) {
    Tensor *ones =
        graph_map(builder->graph, shape, expr_convert(builder->pool, ELEMENT_I32, condition));
    return build_cumulative(builder, ones, shape.rank - 1, OP_ADD, false);
}

// Takes the keys below the last one, and then as many as fit of those equal to it, and sorts only
// these.
static Tensor *bisect_smallest(Builder *builder, Tensor *keys, const Expr *count) {
    ExprPool *pool = builder->pool;
    int axis = keys->shape.rank - 1;
    const Expr **at = build_indices(builder, keys->shape);
    const Expr *key = build_read(builder, keys, at);
    const Expr *last =
        in_row(builder, last_key_taken(builder, keys, count), at, expr_size(pool, 0));
    Tensor *below = running_count(builder, keys->shape, LESS(key, last));
    Tensor *equal = running_count(builder, keys->shape, EQUAL(key, last));
    const Expr *all_below = in_row(builder, below, at, expr_plus(pool, last_size(keys), -1));
    const Expr *among_equal = SELECT(
        EQUAL(key, last), ADD(all_below, build_read(builder, equal, at)), CONSTANT(all_below, 0));
    const Expr *slot =
        PLUS(SELECT(LESS(key, last), build_read(builder, below, at), among_equal), -1);
    Tensor *numbers =
        graph_map(builder->graph, keys->shape, expr_convert(pool, ELEMENT_I32, at[axis]));
    Shape taken = rows_of(builder, keys, count);
    at[axis] = expr_convert(pool, ELEMENT_INDEX, slot);
    Tensor *places = build_place(builder, build_zeros(builder, ELEMENT_I32, taken), numbers, at);

    at = build_indices(builder, taken);
    Tensor *order = build_ascending_positions(
        builder, graph_map(builder->graph, taken,
                           in_row(builder, keys, at, build_read(builder, places, at))));
    return graph_map(builder->graph, taken,
                     in_row(builder, places, at, build_read(builder, order, at)));
}

static Tensor *smallest_of_all(Builder *builder, Tensor *keys, const Expr *count) {
    const Expr *length = last_size(keys);
    bool is_long = length->max > MAX_COUNTED_LENGTH;
    if (count->max <= (is_long ? MAX_SELECTED_FROM_ALL : MAX_SELECTED)) {
        return select_smallest(builder, (Entries){keys}, count);
    }
    if (is_long && count != length && 2 * count->min < length->max) {
        return bisect_smallest(builder, keys, count);
    }
    return first_places(builder, build_ascending_positions(builder, keys), count);
}

Tensor *build_smallest_positions(Builder *builder, Tensor *keys, const Expr *count) {
    ExprPool *pool = builder->pool;
    const Expr *length = last_size(keys);
    if (count->max <= 1 || count->max > MAX_SELECTED) {
        return smallest_of_all(builder, keys, count);
    }
    // The two selections cost the same where a group has about the root of length / count.
    int64_t group = expr_is_constant(length) ? MIN_GROUP : DYNAMIC_GROUP;
    while (2 * group * group * count->max < length->min) {
        group *= 2;
    }
    const Expr *has_groups = LESS_EQUAL(expr_size(pool, 4 * group * count->max), length);
    if (expr_is_constant(has_groups)) {
        return has_groups->value
                   ? select_smallest(builder, best_groups(builder, keys, count, group), count)
                   : smallest_of_all(builder, keys, count);
    }
    Block *outer = builder->graph->block;
    int symbols = builder->graph->symbol_count;
    Block *blocks[2];
    for (int grouped = 0; grouped < 2; grouped++) {
        blocks[grouped] = build_enter_block(builder, (TensorList){0});
        Tensor *places = select_smallest(
            builder, grouped ? best_groups(builder, keys, count, group) : (Entries){keys}, count);
        PUSH(builder->arena, &blocks[grouped]->yields, places);
    }
    builder->graph->block = outer;
    return build_choice(builder, has_groups, blocks, symbols)->results.items[0];
}
