#include "compiler/quantize/product.h"

#include <float.h>

#include "compiler/graph/fold.h"
#include "compiler/graph/polynomial.h"
#include "compiler/import/decompose/formula.h"
#include "compiler/passes/passes.h"

// So many products of a ui8 and an i8 always fit an i32.
enum { LONGEST_SUM = INT32_MAX / (UINT8_MAX * INT8_MAX) };

const Expr *weight_read_behind(ExprPool *pool, const Expr *expr) {
    enum { MOST_STEPS = 8 };
    for (int i = 0; i < MOST_STEPS && element_is_float(expr->type); i++) {
        const Node *node = expr->op == OP_READ ? expr->tensor->node : NULL;
        if (expr->op == OP_CONVERT) {
            expr = expr->operands[0];
        } else if (node_is_map(node) && node->values.items[0]->op == OP_CONVERT) {
            expr = expr_substitute(pool, node->values.items[0], (Bindings){expr->operands});
        } else {
            return node && node->kind == NODE_WEIGHT && !node->data ? expr : NULL;
        }
    }
    return NULL;
}

TensorType weight_type(const Tensor *tensor) {
    return tensor->shape.rank > MAX_RANK ? (TensorType){ELEMENT_I1} : tensor_plain_type(tensor);
}

bool weight_product_find(ExprPool *pool, const Node *node, WeightProduct *product) {
    const Expr *factors[2];
    if (node->kind != NODE_COMPUTE || !fold_factors(node, factors) ||
        factors[0]->type != ELEMENT_F32) {
        return false;
    }
    for (int side = 0; side < 2; side++) {
        *product = (WeightProduct){factors[1 - side], weight_read_behind(pool, factors[side])};
        if (product->weights && product->weights->steps && product->activations->steps &&
            (product->weights->indices & ~product->activations->indices) &&
            !expr_is_fixed(pool, product->activations)) {
            return true;
        }
    }
    return false;
}

// Floats that are (code - zero) * scale. A row shares a scale and a zero point.
typedef struct {
    Tensor *codes;          // ui8, with the rows' dimensions and then those of a row
    Tensor *scales, *zeros; // over the rows
} Activations;

// The range of each row holds its elements and 0. It takes 254 of the 255 steps, so that no code
// needs clamping once the zero point is rounded up. A row that is not finite gets such a scale.
static Activations round_rows(Graph *graph, Shape rows, Shape row, const Expr *element,
                              Tensor **inverses) {
    ExprPool *pool = graph->pool;
    // As signed integers, bits are in the order of the positive floats. As unsigned ones, they are
    // in that of the negative floats' magnitudes. NaN is at the top of either.
    const Expr *bits = expr_bitcast(pool, ELEMENT_I32, element);
    Node *node = graph_reduce(graph, rows, row, OP_MAXIMUM, CONSTANT(bits, 0), bits)->node;
    const Expr *lowest = expr_leaf(pool, OP_STATE, ELEMENT_U32, 1);
    PUSH(graph->arena, &node->folds,
         (Fold){expr_constant(pool, ELEMENT_U32, 1U << 31),
                expr_bitcast(pool, ELEMENT_U32, element),
                MAXIMUM(lowest, expr_leaf(pool, OP_ITEM, ELEMENT_U32, 1))});
    const Expr *high = expr_bitcast(pool, ELEMENT_F32, node->values.items[0]);
    const Expr *depth = NEGATE(expr_bitcast(pool, ELEMENT_F32, lowest));
    const Expr *scale = TIMES(high, 1.0 / 254);
    scale = ADD(scale, TIMES(depth, 1.0 / 254));
    const Expr *is_tiny = BELOW(scale, FLT_MIN);
    const Expr *inverse = OVER(1, scale);
    inverse = SELECT(is_tiny, CONSTANT(scale, 0), inverse);
    Activations rounded = {.scales = node_add_value(graph, node, scale)};
    *inverses = node_add_value(graph, node, inverse);
    rounded.zeros = node_add_value(
        graph, node, expr_convert(pool, ELEMENT_I32, UNARY(CEIL, MULTIPLY(depth, inverse))));
    return rounded;
}

// Added to 2^23, a float is rounded to an integer, which is then its low bits.
static const Expr *code_of(ExprPool *pool, const Expr *x, const Expr *inverse, const Expr *zero) {
    x = PLUS(MULTIPLY(x, inverse), 0x1.8p23);
    return expr_convert(pool, ELEMENT_U8, ADD(expr_bitcast(pool, ELEMENT_I32, x), zero));
}

// Activations as the node reads them.
typedef struct {
    const Expr *code, *scale, *zero;
} CodedActivations;

// Each row of the product gets a scale.
static CodedActivations round_by_rows(Graph *graph, const Node *node, const Expr *factor) {
    ExprPool *pool = graph->pool;
    ExprList counters = counters_used(graph, node, factor->indices, UINT32_MAX);
    int row_rank = __builtin_popcount(factor->indices);
    const Expr *dims[MAX_LOOPS];
    const Expr *indices[MAX_LOOPS] = {0};
    const Expr *steps[MAX_LOOPS] = {0};
    for (int i = 0; i < counters.count; i++) {
        const Expr *counter = counters.items[i];
        dims[i] = counter->operands[0];
        (i < row_rank ? indices : steps)[counter->value] = expr_counter(pool, OP_INDEX, i, dims[i]);
    }
    Tensor *inverses = NULL;
    Activations rounded = round_rows(graph, shape_of(graph, row_rank, dims), node->steps,
                                     expr_substitute(pool, factor, (Bindings){indices}), &inverses);
    const Expr *x = expr_substitute(pool, factor, (Bindings){indices, steps});
    const Expr *inverse = read_in_place(pool, inverses);
    x = code_of(pool, x, inverse, read_in_place(pool, rounded.zeros));
    rounded.codes = graph_map(graph, shape_of(graph, counters.count, dims), x);
    CodedActivations coded = {expr_read(pool, rounded.codes, counters.items)};
    coded.scale = expr_read(pool, rounded.scales, counters.items);
    coded.zero = expr_read(pool, rounded.zeros, counters.items);
    return coded;
}

// The windows of a convolution overlap, so each image gets a scale, and is rounded once.
static CodedActivations round_by_images(Graph *graph, const Expr *read) {
    ExprPool *pool = graph->pool;
    uint32_t stepped = stepped_axes(read);
    // Padding is read through, so that it is stored only as bytes.
    const Node *map = read->tensor->node;
    bool is_padded = node_is_map(map) && expr_is_padding(map->values.items[0]);
    Shape rows;
    Shape row;
    const Expr *x = read_by_rows(graph, read->tensor, stepped, &rows, &row);
    x = is_padded ? expr_substitute(pool, map->values.items[0], (Bindings){x->operands}) : x;
    Tensor *inverses = NULL;
    Activations rounded =
        round_rows(graph, rows, row, expr_convert(pool, ELEMENT_F32, x), &inverses);
    const Expr *own = read_in_place(pool, read->tensor);
    x = expr_convert(pool, ELEMENT_F32, is_padded ? map->values.items[0] : own);
    const Expr *inverse = read_for_row(pool, inverses, stepped, own);
    x = code_of(pool, x, inverse, read_for_row(pool, rounded.zeros, stepped, own));
    rounded.codes = graph_map(graph, read->tensor->shape, x);
    CodedActivations coded = {expr_read(pool, rounded.codes, read->operands)};
    coded.scale = read_for_row(pool, rounded.scales, stepped, read);
    coded.zero = read_for_row(pool, rounded.zeros, stepped, read);
    return coded;
}

// The read that a factor is converted from, if windows slide over it. Otherwise NULL.
static const Expr *sliding_read(const Expr *factor) {
    const Expr *read = factor->op == OP_CONVERT ? factor->operands[0] : factor;
    for (int i = 0; read->op == OP_READ && i < read->count; i++) {
        if (read->operands[i]->steps && read->operands[i]->indices) {
            return read;
        }
    }
    return NULL;
}

// Whether the steps go through each place of a row once.
static bool covers_row(ExprPool *pool, const Node *node, const CodedWeights *weights) {
    const Expr **steps = shape_counters(pool, OP_STEP, node->steps);
    const Expr *covered = expr_size(pool, 1);
    for (int round = 0; round < node->steps.rank; round++) {
        for (int i = 0; i < node->steps.rank; i++) {
            if (polynomial_stride(pool, weights->place, steps[i]) == covered) {
                covered = expr_multiply(pool, covered, node->steps.dims[i]);
            }
        }
    }
    return covered == weights->length && covered == shape_count(pool, node->steps);
}

bool weight_product_take_in_integers(Graph *graph, Node *node, const Expr *activations,
                                     const CodedWeights *weights) {
    ExprPool *pool = graph->pool;
    if (weights->scale->steps || shape_count(pool, node->steps)->max > LONGEST_SUM ||
        __builtin_popcount(activations->indices) + node->steps.rank > MAX_RANK) {
        return false;
    }
    const Expr *image = sliding_read(activations);
    CodedActivations coded =
        image ? round_by_images(graph, image) : round_by_rows(graph, node, activations);
    const Expr *left = expr_convert(pool, ELEMENT_I32, coded.code);
    const Expr *state = expr_leaf(pool, OP_STATE, ELEMENT_I32, 0);
    const Expr *sum = state;
    if (covers_row(pool, node, weights)) {
        sum = SUBTRACT(sum, MULTIPLY(coded.zero, weights->row_sum));
    } else {
        left = SUBTRACT(
            left, expr_convert(pool, ELEMENT_I32, expr_convert(pool, ELEMENT_U8, coded.zero)));
    }
    sum = MULTIPLY(MULTIPLY(expr_convert(pool, ELEMENT_F32, sum), weights->scale), coded.scale);
    Fold *fold = &node->folds.items[0];
    sum = expr_is(fold->initial, 0) ? sum : ADD(sum, fold->initial);
    FOR_EACH (value, node->values) {
        *value = expr_substitute(pool, *value, (Bindings){.states = &sum});
    }
    fold->initial = CONSTANT(state, 0);
    fold->item = MULTIPLY(left, expr_convert(pool, ELEMENT_I32, weights->code));
    fold->next = ADD(state, expr_leaf(pool, OP_ITEM, ELEMENT_I32, 0));
    node->half_precision = false;
    return true;
}
