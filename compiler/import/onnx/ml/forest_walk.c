// Runs rows through the tables of forest.h, in three steps: the keys of each row, a walk down each
// tree, and a sum of the leaves. The trees are summed in their order, so a row's result does not
// depend on the rows beside it.
//
// Retraining changes the number of nodes, of columns and of levels. Kernels get those from the
// plan.
#include "base/integer.h"
#include "compiler/import/decompose/choice.h"
#include "compiler/import/decompose/reduction.h"
#include "compiler/import/onnx/importer.h"
#include "compiler/import/onnx/ml/forest.h"

enum {
    // Up to so many rows, the lanes of a vector are trees. With more, they are the rows of a block.
    FEW_ROWS = 32,
    BLOCK_ROWS = 64,
    // For a block, all the nodes of so many levels are tested, which takes no gathers.
    TESTED_LEVELS = 5,
    TYPICAL_LEVELS = 8,
    TYPICAL_COLUMNS = 64,
    USUAL_MOST_LEVELS = 256,
};

typedef struct {
    const Call *call;
    ExprPool *pool;
    Tensor *rows;
    Tensor *columns, *nodes, *roots, *leaves, *targets;
    const Expr *column_count, *last_column, *last_node, *last_leaf;
    const Expr *target_count;
    int column_bits;
    int64_t depth;
    Op op;
    ElementType real; // of thresholds and leaves
    ElementType sum;
} Walker;

// Where a walk finds its row's keys: at `position`, with the column along axis 1.
typedef struct {
    Tensor *tensor;
    const Expr *position[3];
} Keys;

// A table's last position, as a number that the plan holds and no kernel knows.
static const Expr *hidden_last(const Call *call, const Tensor *table) {
    int64_t last = table ? table->shape.dims[0]->value - 1 : 0;
    return graph_abbreviate(call->graph, expr_size(call->pool, last), 0, last, 0);
}

// A position that needs no guard, and fits 32 bits, whatever the weights hold.
static const Expr *clamped(ExprPool *pool, const Expr *number, int64_t limit, const Expr *last) {
    const Expr *position = CONVERT(ELEMENT_INDEX, CONVERT(ELEMENT_I32, number));
    return MINIMUM(expr_remainder(pool, position, SIZE(limit)), last);
}

static const Expr *shifted_right(ExprPool *pool, const Expr *number, int bits) {
    return BINARY(SHIFT_RIGHT_ARITHMETIC, number, expr_integer(pool, number->type, bits));
}

static const Expr *key_of(const Walker *walker, const Expr *row, const Expr *column) {
    ExprPool *pool = walker->pool;
    const Call *call = walker->call;
    ElementType word = walker->nodes->type;
    const Expr *entry = READ(call, walker->columns, MINIMUM(column, walker->last_column));
    const Expr *feature = DIVIDE(CONVERT(ELEMENT_INDEX, entry), SIZE(COLUMN_KINDS));
    const Expr *is_negated = ABOVE(WITH(AND, entry, COLUMN_NEGATED), 0);
    const Expr *is_strict = ABOVE(WITH(AND, entry, COLUMN_STRICT), 0);
    const Expr *x = READ(call, walker->rows, row, feature);
    x = x->type == ELEMENT_F64 ? x : CONVERT(walker->real, x);
    x = SELECT(is_negated, NEGATE(x), x);
    const Expr *rounded = CONVERT(walker->real, x);
    const Expr *bits = expr_bitcast(pool, word, rounded);
    const Expr *most = reduction_identity(pool, OP_MINIMUM, word);
    const Expr *size = AND(bits, most);
    const Expr *key = SELECT(BELOW(bits, 0), NEGATE(size), size);
    const Expr *steps_up = is_strict;
    if (x != rounded) {
        // An f64 that lies between two thresholds is above the lower and below the higher.
        const Expr *widened = CONVERT(x->type, rounded);
        steps_up = SELECT(is_strict, LESS_EQUAL(widened, x), LESS(widened, x));
    }
    const Expr *is_missing = LESS(expr_bitcast(pool, word, CONSTANT(rounded, INFINITY)), size);
    key = SELECT(is_missing, most, ADD(key, CONVERT(word, steps_up)));
    return SELECT(EQUAL(column, SIZE(0)), NOT(most), key);
}

static const Expr *word_of(const Walker *walker, const Expr *node, int part) {
    ExprPool *pool = walker->pool;
    const Expr *position = clamped(pool, node, MAX_TABLE_ELEMENTS, walker->last_node);
    return READ(walker->call, walker->nodes, position, SIZE(part));
}

static const Expr *first_child(const Walker *walker, const Expr *node) {
    ExprPool *pool = walker->pool;
    const Expr *link = word_of(walker, node, WORD_LINK);
    return ADD(node, CONVERT(ELEMENT_I32, shifted_right(pool, link, walker->column_bits)));
}

static const Expr *takes_second(const Walker *walker, Keys keys, const Expr *node) {
    ExprPool *pool = walker->pool;
    keys.position[1] = clamped(pool, word_of(walker, node, WORD_LINK), 1L << walker->column_bits,
                               expr_plus(pool, walker->column_count, -1));
    const Expr *key = build_read(walker->call->builder, keys.tensor, keys.position);
    return LESS(word_of(walker, node, WORD_PAYLOAD), key);
}

// The node that a row is at after so many levels. All the rows read the same nodes for this.
static const Expr *descend(const Walker *walker, Keys keys, const Expr *node, int levels) {
    ExprPool *pool = walker->pool;
    if (levels == 0) {
        return node;
    }
    const Expr *child = first_child(walker, node);
    const Expr *is_second = takes_second(walker, keys, node);
    if (levels == 1) {
        return ADD(child, CONVERT(ELEMENT_I32, is_second));
    }
    const Expr *first = descend(walker, keys, child, levels - 1);
    return SELECT(is_second, descend(walker, keys, PLUS(child, 1), levels - 1), first);
}

// The payload of the leaf that each point reaches. Steps past a leaf change nothing, and a CPU
// skips them.
static Tensor *walk(const Walker *walker, Shape domain, Keys keys, const Expr *root, int tested) {
    const Call *call = walker->call;
    ExprPool *pool = walker->pool;
    const Expr *levels = graph_abbreviate(call->graph, SIZE(larger(walker->depth - tested, 0)), 0,
                                          walker->depth <= USUAL_MOST_LEVELS ? USUAL_MOST_LEVELS
                                                                             : MAX_TABLE_ELEMENTS,
                                          TYPICAL_LEVELS);
    const Expr *start = descend(walker, keys, root, tested);
    const Expr *node = expr_leaf(pool, OP_STATE, ELEMENT_I32, 0);
    const Expr *next = descend(walker, keys, node, 1);
    Node *fold = build_ordered_node(call->builder, domain, SHAPE(call, levels),
                                    (ExprList){&start, 1}, (ExprList){&next, 1});
    return node_add_value(call->graph, fold, word_of(walker, node, WORD_PAYLOAD));
}

// The steps of a sum: the trees, and the entries of a leaf that lists its targets.
static Shape sum_steps(const Walker *walker, const Expr *trees) {
    const Expr *entries =
        walker->targets ? walker->targets->shape.dims[1] : expr_size(walker->pool, 1);
    return SHAPE(walker->call, trees, entries);
}

// A tree's place among those of all groups, at the current step.
static const Expr *tree_for(const Walker *walker, Shape steps, const Expr *target) {
    ExprPool *pool = walker->pool;
    const Expr *tree = build_steps(walker->call->builder, steps)[0];
    return walker->leaves ? tree : ADD(MULTIPLY(tree, walker->target_count), target);
}

static Tensor *sum_leaves(const Walker *walker, Shape domain, Shape steps, const Expr *before,
                          const Expr *payload, const Expr *target) {
    const Call *call = walker->call;
    ExprPool *pool = walker->pool;
    const Expr *weight = NULL;
    if (walker->leaves) {
        const Expr *row = clamped(pool, payload, MAX_TABLE_ELEMENTS, walker->last_leaf);
        const Expr *entry = walker->targets ? build_steps(call->builder, steps)[1] : target;
        weight = READ(call, walker->leaves, row, entry);
        if (walker->targets) {
            const Expr *own = READ(call, walker->targets, row, entry);
            weight = SELECT(EQUAL(own, CONVERT(own->type, target)), weight,
                            reduction_identity(pool, walker->op, weight->type));
        }
    } else {
        weight = expr_bitcast(pool, walker->real, payload);
    }
    const Expr *sum = expr_leaf(pool, OP_STATE, walker->sum, 0);
    const Expr *next = expr_binary(pool, walker->op, sum, CONVERT(walker->sum, weight));
    Node *fold = build_ordered_node(call->builder, domain, steps, (ExprList){&before, 1},
                                    (ExprList){&next, 1});
    return node_add_value(call->graph, fold, sum);
}

// The plan has memory for both ways in every call, so this is small even where it is not used.
static const Expr *few_rows(const Call *call, const Expr *count) {
    ExprPool *pool = call->pool;
    const Expr *few = MINIMUM(count, SIZE(FEW_ROWS));
    bool follows_from_inputs = size_is_over(pool, count, call->importer->equalities.input_symbols);
    return expr_is_constant(few) || !follows_from_inputs
               ? few
               : graph_abbreviate(call->graph, few, 0, FEW_ROWS, 1);
}

static Tensor *walk_few_rows(const Walker *walker) {
    const Call *call = walker->call;
    ExprPool *pool = walker->pool;
    const Expr *few = few_rows(call, walker->rows->shape.dims[0]);
    Shape domain = SHAPE(call, few, walker->column_count);
    const Expr **at = build_indices(call->builder, domain);
    Keys keys = {graph_map(call->graph, domain, key_of(walker, at[0], at[1])), {at[0]}};

    Shape all = walker->roots->shape;
    domain = SHAPE(call, few, shape_count(pool, all));
    at = build_indices(call->builder, domain);
    const Expr *root = build_read(call->builder, walker->roots, shape_position(pool, all, at[1]));
    Tensor *payloads = walk(walker, domain, keys, root, 0);

    domain = SHAPE(call, few, walker->target_count);
    at = build_indices(call->builder, domain);
    Shape steps = sum_steps(walker, shape_count(pool, shape_part(all, 0, 2)));
    const Expr *payload = READ(call, payloads, at[0], tree_for(walker, steps, at[1]));
    return sum_leaves(walker, domain, steps, reduction_identity(pool, walker->op, walker->sum),
                      payload, at[1]);
}

// Adds the trees of one chunk to `before`, which like the result has [block, target, row].
static Tensor *add_chunk(const Walker *walker, Tensor *keys, const Expr *chunk, Tensor *before) {
    const Call *call = walker->call;
    ExprPool *pool = walker->pool;
    Shape own = shape_part(walker->roots->shape, 1, 3);
    Shape domain = build_shape_with(call->builder, before->shape, 1, shape_count(pool, own));
    const Expr **at = build_indices(call->builder, domain);
    const Expr **place = shape_position(pool, own, at[1]);
    const Expr *root = READ(call, walker->roots, chunk, place[0], place[1]);
    Tensor *payloads =
        walk(walker, domain, (Keys){keys, {at[0], NULL, at[2]}}, root, TESTED_LEVELS);

    at = build_indices(call->builder, before->shape);
    Shape steps = sum_steps(walker, own.dims[0]);
    const Expr *payload = READ(call, payloads, at[0], tree_for(walker, steps, at[1]), at[2]);
    return sum_leaves(walker, before->shape, steps, own_element(call, before), payload, at[1]);
}

static Tensor *walk_blocks(const Walker *walker) {
    const Call *call = walker->call;
    ExprPool *pool = walker->pool;
    const Expr *count = walker->rows->shape.dims[0];
    Shape domain = SHAPE(call, expr_ceil_divide(pool, count, BLOCK_ROWS), walker->column_count,
                         SIZE(BLOCK_ROWS));
    const Expr **at = build_indices(call->builder, domain);
    const Expr *row = ADD(expr_times(pool, at[0], BLOCK_ROWS), at[2]);
    Tensor *keys = graph_map(call->graph, domain, key_of(walker, row, at[1]));

    Tensor *sums =
        graph_map(call->graph, build_shape_with(call->builder, domain, 1, walker->target_count),
                  reduction_identity(pool, walker->op, walker->sum));
    const Expr *chunks = walker->roots->shape.dims[0];
    if (expr_is(chunks, 1)) {
        sums = add_chunk(walker, keys, SIZE(0), sums);
    } else {
        OpenLoop loop = build_loop_begin(call->builder, chunks, tensors_of(call->builder, sums));
        sums = add_chunk(walker, keys, loop.counter, loop.carried.items[0]);
        sums = build_loop_end(call->builder, &loop, tensors_of(call->builder, sums)).items[0];
    }

    domain = SHAPE(call, count, walker->target_count);
    at = build_indices(call->builder, domain);
    const Expr *block = DIVIDE(at[0], SIZE(BLOCK_ROWS));
    return graph_map(call->graph, domain,
                     READ(call, sums, block, at[1], expr_remainder(pool, at[0], SIZE(BLOCK_ROWS))));
}

static Walker start_walker(const Call *call, Tensor *rows, Aggregate aggregate) {
    ExprPool *pool = call->pool;
    Walker walker = {call, pool, rows, .op = aggregate_op(aggregate)};
    walker.columns = prepared_table(call, "columns", 1);
    walker.nodes = prepared_table(call, "nodes", 2);
    walker.roots = prepared_table(call, "roots", 3);
    walker.leaves = prepared_table_if_any(call, "leaves", 2);
    walker.targets = prepared_table_if_any(call, "targets", 2);
    ElementType word = walker.nodes->type;
    call_require(call,
                 (word == ELEMENT_I32 || word == ELEMENT_I64) &&
                     walker.columns->type == ELEMENT_I32 && walker.roots->type == ELEMENT_I32,
                 "its tables have the wrong types");
    walker.real = word == ELEMENT_I64 ? ELEMENT_F64 : ELEMENT_F32;
    walker.sum = rows->type == ELEMENT_F64 ? ELEMENT_F64 : walker.real;
    walker.column_bits = (int)prepared_integer(call, "column bits", 0, 30);
    const Expr *columns = MINIMUM(walker.columns->shape.dims[0], SIZE(1L << walker.column_bits));
    walker.depth = prepared_integer(call, "depth", 0, walker.nodes->shape.dims[0]->value);
    walker.target_count = SIZE(prepared_integer(call, "count of targets", 1, INT32_MAX));
    walker.column_count =
        graph_abbreviate(call->graph, columns, 1, 1L << walker.column_bits, TYPICAL_COLUMNS);
    walker.last_column = hidden_last(call, walker.columns);
    walker.last_node = hidden_last(call, walker.nodes);
    walker.last_leaf = hidden_last(call, walker.leaves);
    return walker;
}

Tensor *forest_walk(const Call *call, Tensor *rows, Aggregate aggregate) {
    ExprPool *pool = call->pool;
    Walker walker = start_walker(call, rows, aggregate);
    const Expr *features[] = {rows->shape.dims[1],
                              SIZE(prepared_integer(call, "count of features", 0, INT32_MAX))};
    build_check(call->builder, LESS_EQUAL(features[1], features[0]),
                "a row has {0} features, but the trees need {1}", (ExprList){features, 2});
    const Expr *are_many = LESS(SIZE(FEW_ROWS), rows->shape.dims[0]);
    if (expr_is_constant(are_many)) {
        return are_many->value ? walk_blocks(&walker) : walk_few_rows(&walker);
    }
    Block *outer = call->graph->block;
    Node *choice = graph_node(call->graph, NODE_CASE);
    choice->size = SELECT(are_many, SIZE(1), SIZE(0));
    for (int many = 0; many < 2; many++) {
        Block *block = build_enter_block(call->builder, (TensorList){0});
        PUSH(call->arena, &block->yields, many ? walk_blocks(&walker) : walk_few_rows(&walker));
        PUSH(call->arena, &choice->blocks, block);
    }
    call->graph->block = outer;
    return node_add_result(call->graph, choice, walker.sum,
                           SHAPE(call, rows->shape.dims[0], walker.target_count));
}
