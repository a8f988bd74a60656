#include "compiler/import/decompose/ranking.h"

#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/last_axis.h"
#include "compiler/import/decompose/movement.h"
#include "compiler/import/decompose/reduction.h"

enum {
    // Comparing every pair of a run is plain vector work, and beats merging up to this length.
    MAX_COUNTED_LENGTH = 1024,
    RUN_BITS = 6,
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

Bisection build_bisection(Builder *builder, Shape domain, const Expr *most) {
    ExprPool *pool = builder->pool;
    const Expr *bits = build_ceiling_log2(builder, expr_plus(pool, most, 1));
    Bisection search = {domain, shape_of(builder->graph, 1, &bits),
                        expr_convert(pool, ELEMENT_I32, most)};
    const Expr *found = expr_leaf(pool, OP_STATE, ELEMENT_I32, 0);
    const Expr *power = SUBTRACT(expr_plus(pool, bits, -1), build_steps(builder, search.steps)[0]);
    search.tried =
        ADD(found, BINARY(SHIFT_LEFT, CONSTANT(found, 1), expr_convert(pool, ELEMENT_I32, power)));
    return search;
}

Tensor *build_bisection_end(Builder *builder, const Bisection *search, const Expr *holds) {
    ExprPool *pool = builder->pool;
    const Expr *found = expr_leaf(pool, OP_STATE, ELEMENT_I32, 0);
    const Expr *zero = CONSTANT(found, 0);
    const Expr *next =
        SELECT(AND(LESS_EQUAL(search->tried, search->most), holds), search->tried, found);
    Node *node = build_ordered_node(builder, search->domain, search->steps, (ExprList){&zero, 1},
                                    (ExprList){&next, 1});
    return node_add_value(builder->graph, node, found);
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

// A word's worth of the output of merging two runs. All are i32, and positions are in the row.
typedef struct {
    const Expr *first;                    // of the output
    const Expr *left, *right, *right_end; // where the runs start, and where the second ends
} Stretch;

static Stretch stretch_at(Builder *builder, const Tensor *keys, const Expr *word,
                          const Expr *length) {
    ExprPool *pool = builder->pool;
    const Expr *total = expr_convert(pool, ELEMENT_I32, last_size(keys));
    Stretch stretch = {expr_convert(pool, ELEMENT_I32, TIMES(word, WORD_BITS))};
    stretch.left = AND(stretch.first, TIMES(length, -2));
    stretch.right = MINIMUM(ADD(stretch.left, length), total);
    stretch.right_end = MINIMUM(ADD(stretch.right, length), total);
    return stretch;
}

// Where the right run has got to at output `place`, if the left one is at `left`.
static const Expr *right_place(ExprPool *pool, Stretch stretch, const Expr *place,
                               const Expr *left) {
    return ADD(stretch.right, SUBTRACT(place, left));
}

// For each stretch, where the left run has got to at its start.
static Tensor *find_merge_path(Builder *builder, Tensor *keys, Shape words, const Expr *bits,
                               Stretch stretch) {
    ExprPool *pool = builder->pool;
    const Expr **at = build_indices(builder, words);
    const Expr *count = expr_plus(pool, bits, 1);
    Shape steps = shape_of(builder->graph, 1, &count);
    const Expr *left = expr_leaf(pool, OP_STATE, ELEMENT_I32, 0);
    const Expr *power = SUBTRACT(bits, build_steps(builder, steps)[0]);
    const Expr *tried =
        ADD(left, BINARY(SHIFT_LEFT, CONSTANT(left, 1), expr_convert(pool, ELEMENT_I32, power)));
    const Expr *last_left = in_row(builder, keys, at, PLUS(tried, -1));
    const Expr *next_right =
        in_row(builder, keys, at, right_place(pool, stretch, stretch.first, tried));
    const Expr *holds = AND(LESS_EQUAL(tried, MINIMUM(stretch.first, stretch.right)),
                            LESS_EQUAL(last_left, next_right));
    const Expr *least =
        MAXIMUM(stretch.left, SUBTRACT(stretch.first, SUBTRACT(stretch.right_end, stretch.right)));
    const Expr *next = SELECT(holds, tried, left);
    Node *node =
        build_ordered_node(builder, words, steps, (ExprList){&least, 1}, (ExprList){&next, 1});
    return node_add_value(builder->graph, node, left);
}

// For each stretch, a word whose bits say which of its outputs the left run gives.
static Tensor *walk_merge_path(Builder *builder, Tensor *keys, Tensor *starts, Stretch stretch) {
    ExprPool *pool = builder->pool;
    const Expr **at = build_indices(builder, starts->shape);
    Shape steps = build_shape(builder, INTEGER_LIST(WORD_BITS));
    const Expr *bit = expr_convert(pool, ELEMENT_I32, build_steps(builder, steps)[0]);
    const Expr *left = expr_leaf(pool, OP_STATE, ELEMENT_I32, 0);
    const Expr *word = expr_leaf(pool, OP_STATE, ELEMENT_I32, 1);
    const Expr *right = right_place(pool, stretch, ADD(stretch.first, bit), left);
    const Expr *left_key = in_row(builder, keys, at, left);
    const Expr *goes_first = OR(LESS_EQUAL(stretch.right_end, right),
                                LESS_EQUAL(left_key, in_row(builder, keys, at, right)));
    const Expr *taken = expr_convert(pool, ELEMENT_I32, AND(LESS(left, stretch.right), goes_first));
    const Expr *initial[] = {build_read(builder, starts, at), CONSTANT(word, 0)};
    const Expr *next[] = {ADD(left, taken), OR(word, BINARY(SHIFT_LEFT, taken, bit))};
    Node *node = build_ordered_node(builder, starts->shape, steps, (ExprList){initial, 2},
                                    (ExprList){next, 2});
    return node_add_value(builder->graph, node, word);
}

// Merges neighbouring runs of 2^bits, by merge path: each stretch of the output finds by bisection
// where it starts in both runs, and goes on from there key by key.
static Entries merge_runs(Builder *builder, Entries entries, const Expr *bits) {
    ExprPool *pool = builder->pool;
    Tensor *keys = entries.keys;
    int axis = keys->shape.rank - 1;
    Shape words = rows_of(builder, keys, DIVIDE(last_size(keys), expr_size(pool, WORD_BITS)));
    Shape domain = build_shape_plus(builder, words, expr_size(pool, WORD_BITS));
    const Expr **at = build_indices(builder, domain);
    const Expr *bit = expr_convert(pool, ELEMENT_I32, at[axis + 1]);
    const Expr *length =
        BINARY(SHIFT_LEFT, CONSTANT(bit, 1), expr_convert(pool, ELEMENT_I32, bits));
    Stretch stretch = stretch_at(builder, keys, at[axis], length);
    Tensor *starts = find_merge_path(builder, keys, words, bits, stretch);
    const Expr *word = build_read(builder, walk_merge_path(builder, keys, starts, stretch), at);
    const Expr *left = ADD(build_read(builder, starts, at), count_low_bits(pool, word, bit));
    const Expr *source = SELECT(IS(WITH(AND, BINARY(SHIFT_RIGHT_LOGICAL, word, bit), 1), 1), left,
                                right_place(pool, stretch, ADD(stretch.first, bit), left));
    Tensor *moved_keys = graph_map(builder->graph, domain, in_row(builder, keys, at, source));
    Tensor *places = graph_map(builder->graph, domain, in_row(builder, entries.places, at, source));
    entries.keys = build_reshape(builder, moved_keys, keys->shape);
    entries.places = build_reshape(builder, places, keys->shape);
    return entries;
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
