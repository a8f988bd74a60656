// The operator NonMaxSuppression. A row is one class of one batch. Its candidates are sorted, and
// then taken a word at a time: each is kept unless it overlaps one that was kept before it.
#include "compiler/import/decompose/choice.h"
#include "compiler/import/decompose/elementwise.h"
#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/ranking.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/decompose/top_k.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/selection.h"
#include "compiler/import/onnx/shape.h"
#include "compiler/import/onnx/shorthand.h"

// A box's ends are the low one of each axis, and then the high ones negated.
enum { WORD_BITS = 32, ENDS = 4 };
// Where few boxes are wanted of many, a first attempt sorts only so many for each that is wanted.
enum { TRIED_PER_WANTED = 4, GROUP = 8 };

// The boxes whose scores are high enough, by row and then from the best.
typedef struct {
    Shape all;         // of the scores
    Tensor *addresses; // in the scores
    Tensor *bounds;    // where each row starts, and the last one ends
    Shape rows;
    const Expr *longest; // of the rows
} Candidates;

// What the loop carries.
enum { KEPT_ENDS, KEPT_ADDRESSES, KEPT_COUNTS, TAKEN, CARRIED };

// An i32 that falls as the score rises.
static const Expr *key_of(ExprPool *pool, const Expr *score) {
    return NOT(number_order_key(pool, SELECT(IS(score, 0), CONSTANT(score, 0), score)));
}

static Tensor *sort_addresses(const Call *call, Tensor *scores, Tensor *addresses,
                              const Expr *row_length) {
    ExprPool *pool = call->pool;
    const Expr *place = build_indices(call->builder, addresses->shape)[0];
    const Expr *address = selection_position(call, addresses, place);
    const Expr *key = key_of(pool, WIDEN(READ(call, scores, address)));
    const Expr *row = CONVERT(ELEMENT_I64, DIVIDE(address, row_length));
    key = ADD(WITH(SHIFT_LEFT, row, 32), CONVERT(ELEMENT_I64, key));
    Tensor *order =
        build_ascending_positions(call->builder, graph_map(call->graph, addresses->shape, key));
    return graph_map(call->graph, addresses->shape,
                     READ(call, addresses, selection_position(call, order, place)));
}

static const Expr *least_score(const Call *call) {
    ExprPool *pool = call->pool;
    return WIDEN(call_scalar(call, 4, expr_float(pool, ELEMENT_F32, -INFINITY)));
}

// `least` is a scalar.
static Kept scores_above(const Call *call, Tensor *least) {
    ExprPool *pool = call->pool;
    Tensor *scores = shape_flatten(call, call_tensor(call, 1));
    const Expr *passes = LESS(own_element(call, least), WIDEN(own_element(call, scores)));
    return selection_keep(call, graph_map(call->graph, scores->shape, passes));
}

static Candidates find_candidates(const Call *call, Tensor *least) {
    ExprPool *pool = call->pool;
    Candidates candidates = {call_tensor(call, 1)->shape};
    const Expr *const *sizes = candidates.all.dims;
    Tensor *scores = shape_flatten(call, call_tensor(call, 1));
    Kept high = scores_above(call, least);
    candidates.addresses = sort_addresses(call, scores, high.positions, sizes[2]);

    candidates.rows = SHAPE(call, MULTIPLY(sizes[0], sizes[1]));
    Shape bounds = SHAPE(call, expr_plus(pool, candidates.rows.dims[0], 1));
    const Expr *first = MULTIPLY(build_indices(call->builder, bounds)[0], sizes[2]);
    const Expr *before = PLUS(READ(call, high.ranks, expr_plus(pool, first, -1)), 1);
    candidates.bounds =
        graph_map(call->graph, bounds, SELECT(LESS(SIZE(0), first), before, CONSTANT(before, 0)));
    return candidates;
}

static const Expr *row_length(const Call *call, const Candidates *candidates, const Expr *row) {
    ExprPool *pool = call->pool;
    return SUBTRACT(READ(call, candidates->bounds, expr_plus(pool, row, 1)),
                    READ(call, candidates->bounds, row));
}

// `count` is over the steps of the rows.
static const Expr *read_largest(const Call *call, Shape rows, const Expr *count) {
    ExprPool *pool = call->pool;
    return build_read_count(call->builder, graph_reduce(call->graph, (Shape){0}, rows, OP_MAXIMUM,
                                                        CONSTANT(count, 0), count));
}

// The ends of the boxes at `addresses`, which are by row and bit.
static Tensor *ends_of(const Call *call, const Candidates *candidates, Tensor *addresses) {
    ExprPool *pool = call->pool;
    Shape domain = SHAPE(call, SIZE(ENDS), addresses->shape.dims[0], SIZE(WORD_BITS));
    const Expr **at = build_indices(call->builder, domain);
    const Expr *batch = DIVIDE(at[1], candidates->all.dims[1]);
    const Expr *box = SUBTRACT(CONVERT(ELEMENT_INDEX, READ(call, addresses, at[1], at[2])),
                               MULTIPLY(at[1], candidates->all.dims[2]));
    const Expr *axis = expr_remainder(pool, at[0], SIZE(2));
    const Expr *a = WIDEN(READ(call, call_tensor(call, 0), batch, box, axis));
    const Expr *b = WIDEN(READ(call, call_tensor(call, 0), batch, box, expr_plus(pool, axis, 2)));
    bool centered = call_integer(call, "center_point_box", 0);
    return graph_map(call->graph, domain,
                     SELECT(LESS(at[0], SIZE(2)),
                            centered ? SUBTRACT(a, TIMES(b, 0.5)) : MINIMUM(a, b),
                            NEGATE(centered ? ADD(a, TIMES(b, 0.5)) : MAXIMUM(a, b))));
}

typedef struct {
    Tensor *ends;
    const Expr *place; // in its row
} Box;

// 1 or 0, as i32.
static const Expr *overlaps(const Call *call, const Expr *row, Box first, Box second) {
    ExprPool *pool = call->pool;
    const Expr *areas[3] = {0}; // of each box, and of what they share
    for (int axis = 0; axis < 2; axis++) {
        const Expr *a[2];
        const Expr *b[2];
        for (int end = 0; end < 2; end++) {
            a[end] = READ(call, first.ends, SIZE(axis + (2 * end)), row, first.place);
            b[end] = READ(call, second.ends, SIZE(axis + (2 * end)), row, second.place);
        }
        // A NaN that a peak drops is still in its box's area.
        const Expr *gap = ADD(BINARY(FAST_MAX, a[0], b[0]), BINARY(FAST_MAX, a[1], b[1]));
        const Expr *const sides[] = {ADD(a[0], a[1]), ADD(b[0], b[1]),
                                     SELECT(BELOW(gap, 0), gap, CONSTANT(gap, 0))};
        for (int i = 0; i < 3; i++) {
            areas[i] = axis ? MULTIPLY(areas[i], sides[i]) : sides[i];
        }
    }
    const Expr *limit = CONVERT(areas[0]->type, call_scalar(call, 3, CONSTANT(areas[0], 0)));
    return CONVERT(ELEMENT_I32,
                   LESS(limit, DIVIDE(areas[2], SUBTRACT(ADD(areas[0], areas[1]), areas[2]))));
}

// For each row, a word whose bits say which of its next candidates are kept.
static Tensor *keep_bits(const Call *call, const Candidates *candidates, Tensor *const *carried,
                         Tensor *ends) {
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    Shape bits = SHAPE(call, MINIMUM(candidates->longest, SIZE(WORD_BITS)));
    Shape words = build_shape_plus(builder, candidates->rows, SIZE(WORD_BITS));
    const Expr **at = build_indices(builder, words);
    const Expr *bit = build_steps(builder, bits)[0];
    const Expr *shift = CONVERT(ELEMENT_I32, bit);
    const Expr *zero = CONSTANT(shift, 0);
    Box own = {ends, at[1]};
    Tensor *rivals =
        graph_reduce(call->graph, words, bits, OP_OR, zero,
                     BINARY(SHIFT_LEFT, overlaps(call, at[0], own, (Box){ends, bit}), shift));

    Tensor *counts = carried[KEPT_COUNTS];
    Shape earlier =
        SHAPE(call, read_largest(call, counts->shape,
                                 READ(call, counts, build_steps(builder, counts->shape)[0])));
    Box kept = {carried[KEPT_ENDS], build_steps(builder, earlier)[0]};
    const Expr *exists = LESS(CONVERT(ELEMENT_I32, kept.place), READ(call, counts, at[0]));
    Tensor *beaten = graph_reduce(call->graph, words, earlier, OP_OR, zero,
                                  SELECT(exists, overlaps(call, at[0], own, kept), zero));

    Node *node = graph_node(call->graph, NODE_COMPUTE);
    node->domain = candidates->rows;
    node->steps = bits;
    node->ordered = true;
    const Expr *word = expr_leaf(pool, OP_STATE, ELEMENT_I32, 0);
    const Expr *left =
        SUBTRACT(row_length(call, candidates, at[0]), own_element(call, carried[TAKEN]));
    const Expr *against =
        OR(READ(call, beaten, at[0], bit), AND(READ(call, rivals, at[0], bit), word));
    const Expr *stays = CONVERT(ELEMENT_I32, AND(LESS(shift, left), IS(against, 0)));
    PUSH(call->arena, &node->folds, (Fold){zero, NULL, OR(word, BINARY(SHIFT_LEFT, stays, shift))});
    return node_add_value(call->graph, node, word);
}

static TensorList take_word(const Call *call, const Candidates *candidates,
                            Tensor *const *carried) {
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    Shape words = build_shape_plus(builder, candidates->rows, SIZE(WORD_BITS));
    const Expr **at = build_indices(builder, words);
    const Expr *taken = own_element(call, carried[TAKEN]);
    const Expr *first = CONVERT(ELEMENT_INDEX, ADD(READ(call, candidates->bounds, at[0]), taken));
    Tensor *addresses =
        graph_map(call->graph, words, READ(call, candidates->addresses, ADD(first, at[1])));
    Tensor *ends = ends_of(call, candidates, addresses);
    const Expr *word = READ(call, keep_bits(call, candidates, carried, ends), at[0]);

    const Expr *onward = BINARY(SHIFT_RIGHT_LOGICAL, word, CONVERT(ELEMENT_I32, at[1]));
    const Expr *total = ADD(READ(call, carried[KEPT_COUNTS], at[0]), UNARY(POPULATION_COUNT, word));
    Tensor *places = graph_map(call->graph, words,
                               SELECT(IS(WITH(AND, onward, 1), 0), CONSTANT(word, -1),
                                      SUBTRACT(total, UNARY(POPULATION_COUNT, onward))));
    Tensor **next = NEW_ARRAY(call->arena, Tensor *, CARRIED);
    next[KEPT_COUNTS] =
        graph_map(call->graph, candidates->rows,
                  MINIMUM(total, CONVERT(ELEMENT_I32, carried[KEPT_ADDRESSES]->shape.dims[1])));
    next[KEPT_ADDRESSES] =
        build_place(builder, carried[KEPT_ADDRESSES], addresses,
                    (const Expr *[]){at[0], CONVERT(ELEMENT_INDEX, own_element(call, places))});
    at = build_indices(builder, ends->shape);
    at[2] = CONVERT(ELEMENT_INDEX, READ(call, places, at[1], at[2]));
    next[KEPT_ENDS] = build_place(builder, carried[KEPT_ENDS], ends, at);
    next[TAKEN] = build_scalar(builder, PLUS(taken, WORD_BITS));
    return (TensorList){next, CARRIED};
}

// The addresses that each row keeps, `most` at most, and then -1.
static Tensor *keep_boxes(const Call *call, const Candidates *candidates, const Expr *most) {
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    Shape rows = candidates->rows;
    ElementType type = WIDEN(own_element(call, call_tensor(call, 0)))->type;
    Tensor *initial[CARRIED];
    initial[KEPT_ENDS] = build_zeros(builder, type, SHAPE(call, SIZE(ENDS), rows.dims[0], most));
    initial[KEPT_ADDRESSES] = graph_map(call->graph, build_shape_plus(builder, rows, most),
                                        expr_integer(pool, ELEMENT_I32, -1));
    initial[KEPT_COUNTS] = build_zeros(builder, ELEMENT_I32, rows);
    initial[TAKEN] = build_zeros(builder, ELEMENT_I32, (Shape){0});
    TensorList state = {initial, CARRIED};

    Block *outer = call->graph->block;
    Block *test = build_enter_block(builder, state);
    const Expr *row = build_steps(builder, rows)[0];
    const Expr *goes_on = AND(
        LESS(READ(call, test->parameters.items[KEPT_COUNTS], row), CONVERT(ELEMENT_I32, most)),
        LESS(own_element(call, test->parameters.items[TAKEN]), row_length(call, candidates, row)));
    PUSH(call->arena, &test->yields,
         graph_reduce(call->graph, (Shape){0}, rows, OP_OR, expr_boolean(pool, false), goes_on));
    call->graph->block = outer;
    OpenLoop loop = build_loop_while(builder, test, state);
    return build_loop_end(builder, &loop, take_word(call, candidates, loop.carried.items))
        .items[KEPT_ADDRESSES];
}

// Yields the addresses that are kept, of the boxes whose scores exceed `least`.
static Tensor *suppress(const Call *call, Tensor *least, const Expr *wanted) {
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    Candidates candidates = find_candidates(call, least);
    candidates.longest =
        read_largest(call, candidates.rows,
                     row_length(call, &candidates, build_steps(builder, candidates.rows)[0]));
    Tensor *table =
        shape_flatten(call, keep_boxes(call, &candidates, MINIMUM(wanted, candidates.longest)));
    Tensor *kept = selection_keep(call, graph_map(call->graph, table->shape,
                                                  ABOVE(own_element(call, table), -1)))
                       .positions;
    const Expr *place = selection_position(call, kept, build_indices(builder, kept->shape)[0]);
    return graph_map(call->graph, kept->shape, READ(call, table, place));
}

// A threshold that about `count` scores exceed, or the model's own if that is higher.
static Tensor *raised_threshold(const Call *call, const Expr *count) {
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    Tensor *scores = shape_flatten(call, call_tensor(call, 1));
    Tensor *keys = graph_map(call->graph, scores->shape,
                             NOT(number_order_key(pool, WIDEN(own_element(call, scores)))));
    Tensor *last = build_nth_smallest(builder, build_group_minima(builder, keys, GROUP), count);
    // The order's key is its own inverse.
    const Expr *bits = expr_bitcast(pool, ELEMENT_F32, NOT(READ(call, last, SIZE(0))));
    const Expr *raised = expr_bitcast(pool, ELEMENT_F32, number_order_key(pool, bits));
    const Expr *least = least_score(call);
    return build_scalar(builder, SELECT(LESS(least, raised), raised, least));
}

// What the best boxes give if `worthwhile` holds, and otherwise nothing.
static Tensor *suppress_best(const Call *call, const Expr *worthwhile, const Expr *tried,
                             const Expr *wanted) {
    ExprPool *pool = call->pool;
    Block *outer = call->graph->block;
    int symbols = call->graph->symbol_count;
    Block *blocks[2];
    for (int tries = 0; tries < 2; tries++) {
        blocks[tries] = build_enter_block(call->builder, (TensorList){0});
        Tensor *kept = tries ? suppress(call, raised_threshold(call, tried), wanted)
                             : build_zeros(call->builder, ELEMENT_I32, SHAPE(call, SIZE(0)));
        PUSH(call->arena, &blocks[tries]->yields, kept);
    }
    call->graph->block = outer;
    return build_choice(call->builder, worthwhile, blocks, symbols)->results.items[0];
}

// If the best boxes give every row all that it wants, the others cannot matter.
static Tensor *suppress_best_first(const Call *call, const Expr *wanted) {
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    const Expr *const *sizes = call_tensor(call, 1)->shape.dims;
    const Expr *all_wanted = MULTIPLY(MULTIPLY(sizes[0], sizes[1]), wanted);
    const Expr *tried = TIMES(all_wanted, TRIED_PER_WANTED);
    Tensor *least = build_scalar(builder, least_score(call));
    const Expr *count = scores_above(call, least).positions->shape.dims[0];
    Tensor *best = suppress_best(call, LESS(TIMES(tried, GROUP), count), tried, wanted);

    Block *outer = call->graph->block;
    int symbols = call->graph->symbol_count;
    Block *blocks[2];
    for (int all = 0; all < 2; all++) {
        blocks[all] = build_enter_block(builder, (TensorList){0});
        Tensor *addresses = all ? suppress(call, least, wanted) : best;
        PUSH(call->arena, &blocks[all]->yields, addresses);
    }
    call->graph->block = outer;
    return build_choice(builder, LESS(best->shape.dims[0], all_wanted), blocks, symbols)
        ->results.items[0];
}

static void translate_suppression(Call *call) {
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    Tensor *scores = call_ranked(call, 1, 3, 3);
    const Expr *const *sizes = scores->shape.dims;
    build_equal_shape(builder, call_ranked(call, 0, 3, 3)->shape,
                      SHAPE(call, sizes[0], sizes[2], SIZE(ENDS)));
    if (scores->type == ELEMENT_F64) {
        call_unsupported(call, "dtype double for scores");
    }
    const Expr *most = WITH(MAXIMUM, CONVERT(ELEMENT_I64, call_scalar(call, 2, SIZE(0))), 0);
    const Expr *wanted = build_read_count(
        builder,
        build_scalar(builder, CONVERT(ELEMENT_I32, MINIMUM(most, CONVERT(ELEMENT_I64, sizes[2])))));
    Tensor *addresses = suppress_best_first(call, wanted);
    Shape domain = SHAPE(call, addresses->shape.dims[0], SIZE(3));
    const Expr **at = build_indices(builder, domain);
    call_return_map(call, domain,
                    selection_coordinate(call, scores->shape, addresses, at[0], at[1]));
}

const Operator ONNX_SUPPRESSION_OPS[] = {
    {"NonMaxSuppression", "FF|iFF", translate_suppression, .attributes = "center_point_box:b"},
    {0},
};
