// A few are found by a pass for each. For more, bisection finds the largest key that is taken, and
// only those that are taken are sorted. A long row is first cut down to its best groups of keys.
#include "compiler/import/decompose/top_k.h"

#include "compiler/import/decompose/choice.h"
#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/last_axis.h"
#include "compiler/import/decompose/movement.h"
#include "compiler/import/decompose/ranking.h"
#include "compiler/import/decompose/reduction.h"
#include "compiler/import/decompose/scan.h"

enum {
    MAX_SELECTED = 12,
    MAX_SORTED_WHOLE = 64, // the length of a row
    BISECTED_BITS = 2,     // of the last key, in each pass
    MIN_GROUP = 16,
    DYNAMIC_GROUP = 32,
};

// Keys, and where each came from. Without `places`, that is where it lies.
typedef struct {
    Tensor *keys, *places;
} Entries;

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

// A few bits at a time, from the top.
Tensor *build_nth_smallest(Builder *builder, Tensor *keys, const Expr *count) {
    enum { TRIED = (1 << BISECTED_BITS) - 1 };
    ExprPool *pool = builder->pool;
    int passes = element_info(keys->type)->bits / BISECTED_BITS;
    Shape rows = rows_of(builder, keys, expr_size(pool, 1));
    Shape steps = build_shape_plus(builder, (Shape){0}, last_size(keys));
    const Expr **row = build_indices(builder, rows);
    Tensor *lowest = graph_map(builder->graph, rows, expr_float(pool, keys->type, -INFINITY));
    OpenLoop loop = build_loop_begin(builder, expr_size(pool, passes), tensors_of(builder, lowest));
    const Expr *known = build_read(builder, loop.carried.items[0], row);
    const Expr *shift = TIMES(FROM(passes - 1, loop.counter), BISECTED_BITS);
    const Expr *unit =
        BINARY(SHIFT_LEFT, CONSTANT(known, 1), expr_convert(pool, keys->type, shift));
    const Expr *key = in_row(builder, keys, row, build_steps(builder, steps)[0]);
    const Expr *tried[TRIED];
    const Expr *zeros[TRIED];
    const Expr *items[TRIED];
    for (int i = 0; i < TRIED; i++) {
        tried[i] = ADD(known, TIMES(unit, i + 1));
        zeros[i] = expr_integer(pool, ELEMENT_I32, 0);
        items[i] = expr_convert(pool, ELEMENT_I32, LESS(key, tried[i]));
    }
    TensorList below =
        build_fold(builder, rows, steps, build_combiner(builder, OP_ADD, ELEMENT_I32, TRIED),
                   (ExprList){zeros, TRIED}, (ExprList){items, TRIED});
    for (int i = 0; i < TRIED; i++) {
        const Expr *too_few =
            LESS(build_read(builder, below.items[i], row), expr_convert(pool, ELEMENT_I32, count));
        known = SELECT(too_few, tried[i], known);
    }
    Tensor *next = graph_map(builder->graph, rows, known);
    return build_loop_end(builder, &loop, tensors_of(builder, next)).items[0];
}

// Which keys are below the last one that is taken, and which equal it, as bits of words.
enum { BELOW_LAST, EQUAL_TO_LAST, SIDES };

static TensorList flag_keys(Builder *builder, Tensor *keys, const Expr *count) {
    ExprPool *pool = builder->pool;
    int axis = keys->shape.rank - 1;
    Shape words = rows_of(builder, keys, expr_ceil_divide(pool, last_size(keys), WORD_BITS));
    Shape bits = build_shape(builder, INTEGER_LIST(WORD_BITS));
    const Expr **at = build_indices(builder, words);
    const Expr *bit = build_steps(builder, bits)[0];
    const Expr *last =
        in_row(builder, build_nth_smallest(builder, keys, count), at, expr_size(pool, 0));
    const Expr *place = ADD(TIMES(at[axis], WORD_BITS), bit);
    const Expr *key = SELECT(LESS(place, last_size(keys)), in_row(builder, keys, at, place), last);
    const Expr *zero = expr_integer(pool, ELEMENT_I32, 0);
    const Expr *flag = BINARY(SHIFT_LEFT, CONSTANT(zero, 1), expr_convert(pool, ELEMENT_I32, bit));
    const Expr *items[SIDES] = {SELECT(LESS(key, last), flag, zero),
                                SELECT(EQUAL(key, last), flag, zero)};
    return build_fold(builder, words, bits, build_combiner(builder, OP_OR, ELEMENT_I32, SIDES),
                      (ExprList){(const Expr *[]){zero, zero}, SIDES}, (ExprList){items, SIDES});
}

// The positions of the `count` smallest keys, from left to right: all that are below the last one,
// and the first of those that equal it.
static Tensor *smallest_in_place(Builder *builder, Tensor *keys, const Expr *count) {
    ExprPool *pool = builder->pool;
    int axis = keys->shape.rank - 1;
    TensorList flags = flag_keys(builder, keys, count);
    Shape words = flags.items[0]->shape;
    TensorList totals = {0};
    FOR_EACH (side, flags) {
        PUSH(builder->arena, &totals,
             graph_map(builder->graph, words,
                       UNARY(POPULATION_COUNT, build_element(builder, *side))));
    }
    const Expr *zero = expr_integer(pool, ELEMENT_I32, 0);
    totals = build_scan(builder, totals, axis, false,
                        build_combiner(builder, OP_ADD, ELEMENT_I32, SIDES),
                        (ExprList){(const Expr *[]){zero, zero}, SIDES});

    Shape taken = rows_of(builder, keys, count);
    const Expr **at = build_indices(builder, taken);
    const Expr *rank = expr_convert(pool, ELEMENT_I32, at[axis]);
    const Expr *ties =
        SUBTRACT(expr_convert(pool, ELEMENT_I32, count),
                 in_row(builder, totals.items[BELOW_LAST], at, PLUS(words.dims[axis], -1)));
    Bisection search = build_bisection(builder, taken, words.dims[axis]);
    const Expr *end = PLUS(search.tried, -1);
    const Expr *passed = ADD(in_row(builder, totals.items[BELOW_LAST], at, end),
                             MINIMUM(in_row(builder, totals.items[EQUAL_TO_LAST], at, end), ties));
    const Expr *word =
        build_element(builder, build_bisection_end(builder, &search, LESS_EQUAL(passed, rank)));

    const Expr *bit = zero;
    for (int stride = WORD_BITS / 2; stride > 0; stride /= 2) {
        const Expr *counts[SIDES];
        for (int side = 0; side < SIDES; side++) {
            const Expr *later =
                BINARY(SHIFT_RIGHT_LOGICAL, in_row(builder, flags.items[side], at, word),
                       PLUS(bit, stride));
            counts[side] = SUBTRACT(in_row(builder, totals.items[side], at, word),
                                    UNARY(POPULATION_COUNT, later));
        }
        passed = ADD(counts[BELOW_LAST], MINIMUM(counts[EQUAL_TO_LAST], ties));
        bit = SELECT(LESS_EQUAL(passed, rank), PLUS(bit, stride), bit);
    }
    return graph_map(builder->graph, taken, ADD(TIMES(word, WORD_BITS), bit));
}

static Tensor *take(Builder *builder, Tensor *tensor, Tensor *positions) {
    const Expr **at = build_indices(builder, positions->shape);
    return graph_map(builder->graph, positions->shape,
                     in_row(builder, tensor, at, build_read(builder, positions, at)));
}

Tensor *build_group_minima(Builder *builder, Tensor *keys, int64_t group) {
    ExprPool *pool = builder->pool;
    int axis = keys->shape.rank - 1;
    Shape groups = rows_of(builder, keys, expr_ceil_divide(pool, last_size(keys), group));
    Shape steps = build_shape(builder, INTEGER_LIST(group));
    const Expr **at = build_indices(builder, groups);
    const Expr *key = padded_key(
        builder, keys, at, ADD(expr_times(pool, at[axis], group), build_steps(builder, steps)[0]));
    return graph_reduce(builder->graph, groups, steps, OP_MINIMUM, CONSTANT(key, INFINITY), key);
}

// The smallest `count` keys lie in the `count` groups of neighbours with the smallest minima.
static Entries best_groups(Builder *builder, Tensor *keys, const Expr *count, int64_t group) {
    ExprPool *pool = builder->pool;
    int axis = keys->shape.rank - 1;
    Tensor *minima = build_group_minima(builder, keys, group);
    Tensor *chosen = count->max <= MAX_SELECTED ? select_smallest(builder, (Entries){minima}, count)
                                                : smallest_in_place(builder, minima, count);

    Shape domain = build_shape_plus(builder, chosen->shape, expr_size(pool, group));
    Shape flat = rows_of(builder, keys, expr_times(pool, count, group));
    const Expr **at = build_indices(builder, domain);
    const Expr *number = expr_convert(pool, ELEMENT_INDEX, build_read(builder, chosen, at));
    const Expr *place = ADD(expr_times(pool, number, group), at[axis + 1]);
    Entries entries = {graph_map(builder->graph, domain, padded_key(builder, keys, at, place))};
    entries.places = graph_map(builder->graph, domain, expr_convert(pool, ELEMENT_I32, place));
    entries.keys = build_reshape(builder, entries.keys, flat);
    entries.places = build_reshape(builder, entries.places, flat);
    return entries;
}

// With a `group` of 0, all the keys are looked at in each pass.
static Tensor *smallest_positions(Builder *builder, Tensor *keys, const Expr *count,
                                  int64_t group) {
    Entries entries = group ? best_groups(builder, keys, count, group) : (Entries){keys};
    if (count->max <= MAX_SELECTED) {
        return select_smallest(builder, entries, count);
    }
    Tensor *taken = smallest_in_place(builder, entries.keys, count);
    return entries.places ? take(builder, entries.places, taken) : taken;
}

// A copy whose rows are whole vectors. Groups work their keys out as they read them.
static Tensor *padded_keys(Builder *builder, Tensor *keys) {
    ExprPool *pool = builder->pool;
    Shape shape = rows_of(builder, keys,
                          TIMES(expr_ceil_divide(pool, last_size(keys), MIN_GROUP), MIN_GROUP));
    const Expr **at = build_indices(builder, shape);
    return graph_map(builder->graph, shape, padded_key(builder, keys, at, at[shape.rank - 1]));
}

static Tensor *smallest_by_length(Builder *builder, Tensor *keys, const Expr *count) {
    ExprPool *pool = builder->pool;
    const Expr *length = last_size(keys);
    // The two selections cost the same where a group has about the root of length / count.
    int64_t group = expr_is_constant(length) ? MIN_GROUP : DYNAMIC_GROUP;
    while (count->max > 1 && 2 * group * group < length->min / count->max) {
        group *= 2;
    }
    const Expr *has_groups = LESS_EQUAL(expr_times(pool, count, 4 * group), length);
    if (count->max <= 1 || expr_is_constant(has_groups)) {
        return smallest_positions(builder, keys, count,
                                  count->max > 1 && has_groups->value ? group : 0);
    }
    Block *outer = builder->graph->block;
    int symbols = builder->graph->symbol_count;
    Block *blocks[2];
    for (int grouped = 0; grouped < 2; grouped++) {
        blocks[grouped] = build_enter_block(builder, (TensorList){0});
        Tensor *places = grouped
                             ? smallest_positions(builder, keys, count, group)
                             : smallest_positions(builder, padded_keys(builder, keys), count, 0);
        PUSH(builder->arena, &blocks[grouped]->yields, places);
    }
    builder->graph->block = outer;
    return build_choice(builder, has_groups, blocks, symbols)->results.items[0];
}

Tensor *build_smallest_positions(Builder *builder, Tensor *keys, const Expr *count) {
    const Expr *length = last_size(keys);
    if (count->max <= MAX_SELECTED) {
        return smallest_by_length(builder, keys, count);
    }
    Shape taken = rows_of(builder, keys, count);
    const Expr **at = build_indices(builder, taken);
    if (count == length || length->max <= MAX_SORTED_WHOLE || 2 * count->min >= length->max) {
        return build_view(builder, build_ascending_positions(builder, keys), taken, at);
    }
    Tensor *places = smallest_by_length(builder, keys, count);
    const Expr *place = expr_convert(builder->pool, ELEMENT_INDEX, build_read(builder, places, at));
    Tensor *chosen = graph_map(builder->graph, taken, padded_key(builder, keys, at, place));
    return take(builder, places, build_ascending_positions(builder, chosen));
}
