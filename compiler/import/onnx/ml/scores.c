#include "compiler/import/onnx/ml/scores.h"

#include "compiler/import/decompose/reduction.h"
#include "compiler/import/decompose/softmax.h"
#include "compiler/import/decompose/special.h"
#include "compiler/import/onnx/shape.h"

int scores_prepare_labels(Draft *draft) {
    Numbers labels =
        draft_numbers(draft, "classlabels_ints|classlabels_int64s|classlabels_strings");
    call_require(draft->call, labels.count, "it has no class labels");
    draft_vector(draft, "labels", labels);
    draft->gives = labels.are_strings ? &MEANS_STRINGS : NULL;
    return labels.count;
}

Tensor *scores_features(const Call *call) {
    Tensor *input = call_ranked(call, 0, 1, 2);
    return input->shape.rank == 2 ? input : shape_unsqueeze(call, input, 0);
}

const Expr *scores_per_column(const Call *call, Tensor *vector, const Expr *count,
                              const Expr *column) {
    ExprPool *pool = call->pool;
    const Expr *sizes[] = {count, vector->shape.dims[0]};
    if (expr_is(sizes[1], 1)) {
        return READ(call, vector, SIZE(0));
    }
    build_check(call->builder, EQUAL(sizes[0], sizes[1]),
                "a row has {0} columns, but the node's attributes have values for {1}",
                (ExprList){sizes, 2});
    return READ(call, vector, column);
}

void scores_check_features(const Call *call, const Tensor *rows, const Expr *count) {
    ExprPool *pool = call->pool;
    const Expr *sizes[] = {rows->shape.dims[1], count};
    build_check(call->builder, EQUAL(sizes[0], sizes[1]),
                "a row has {0} features, but the model was fitted to {1}", (ExprList){sizes, 2});
}

Tensor *scores_product(const Call *call, Tensor *rows, Tensor *matrix, Tensor *offsets) {
    ExprPool *pool = call->pool;
    Shape steps = shape_part(matrix->shape, 0, 1);
    scores_check_features(call, rows, steps.dims[0]);
    Shape domain = SHAPE(call, rows->shape.dims[0], matrix->shape.dims[1]);
    const Expr **at = build_indices(call->builder, domain);
    const Expr *step = build_steps(call->builder, steps)[0];
    const Expr *left = CONVERT(ELEMENT_F32, READ(call, rows, at[0], step));
    const Expr *right = CONVERT(ELEMENT_F32, READ(call, matrix, step, at[1]));
    Tensor *sums =
        graph_reduce(call->graph, domain, steps, OP_ADD, CONSTANT(left, 0), MULTIPLY(left, right));
    if (!offsets) {
        return sums;
    }
    const Expr *offset = scores_per_column(call, offsets, domain.dims[1], at[1]);
    return graph_map(call->graph, domain,
                     ADD(own_element(call, sums), CONVERT(ELEMENT_F32, offset)));
}

Transform scores_transform_of(const Call *call) {
    return (Transform)call_choice(call, "post_transform",
                                  "NONE|SOFTMAX|LOGISTIC|SOFTMAX_ZERO|PROBIT");
}

// Winitzki's formula for the inverse error function, which is off by up to 0.2%. It is what ONNX's
// reference and ONNX Runtime both mean by the probit.
static const Expr *probit(ExprPool *pool, const Expr *probability) {
    const double shape = 0.147;
    const Expr *x = PLUS(TIMES(probability, 2), -1);
    const Expr *logarithm = UNARY(LOG, MULTIPLY(FROM(1, x), PLUS(x, 1)));
    const Expr *middle = PLUS(TIMES(logarithm, 0.5), 2 / (M_PI * shape));
    const Expr *root = UNARY(SQRT, SUBTRACT(MULTIPLY(middle, middle), TIMES(logarithm, 1 / shape)));
    return TIMES(special_copy_sign(pool, UNARY(SQRT, SUBTRACT(root, middle)), x), M_SQRT2);
}

// A score of zero stays zero, and has no share in the sum.
static Tensor *softmax_of_others(const Call *call, Tensor *scores) {
    ExprPool *pool = call->pool;
    const Expr *x = own_element(call, scores);
    Tensor *others = graph_map(call->graph, scores->shape,
                               SELECT(ABOVE(ABS(x), 1e-7), x, CONSTANT(x, -INFINITY)));
    return build_softmax(call->builder, others, INTEGER_LIST(1), SOFTMAX_DIVIDES);
}

Tensor *scores_transform(const Call *call, Tensor *scores, Transform transform) {
    ExprPool *pool = call->pool;
    if (expr_is(scores->shape.dims[1], 1) && transform != TRANSFORM_PROBIT) {
        return scores;
    }
    const Expr *x = own_element(call, scores);
    switch (transform) {
    case TRANSFORM_NONE:
        break;
    case TRANSFORM_SOFTMAX:
        return build_softmax(call->builder, scores, INTEGER_LIST(1), SOFTMAX_DIVIDES);
    case TRANSFORM_LOGISTIC:
        return graph_map(call->graph, scores->shape, special_logistic(pool, x));
    case TRANSFORM_SOFTMAX_ZERO:
        return softmax_of_others(call, scores);
    case TRANSFORM_PROBIT:
        return graph_map(call->graph, scores->shape, probit(pool, x));
    }
    return scores;
}

Tensor *scores_of_both(const Call *call, Tensor *single, Transform transform, double total) {
    ExprPool *pool = call->pool;
    Shape domain = SHAPE(call, single->shape.dims[0], SIZE(2));
    const Expr **at = build_indices(call->builder, domain);
    const Expr *score = READ(call, single, at[0], SIZE(0));
    const Expr *other =
        total == 0 || transform == TRANSFORM_LOGISTIC ? NEGATE(score) : FROM(total, score);
    Tensor *both = graph_map(call->graph, domain, SELECT(EQUAL(at[1], SIZE(0)), other, score));
    bool applies = transform == TRANSFORM_LOGISTIC || transform == TRANSFORM_PROBIT;
    return applies ? scores_transform(call, both, transform) : both;
}

// A NaN beats nothing, and nothing beats it: so a row of them is of the first class.
Tensor *scores_best(const Call *call, Tensor *scores) {
    ExprPool *pool = call->pool;
    Shape domain = shape_part(scores->shape, 0, 1);
    Shape steps = shape_part(scores->shape, 1, 2);
    const Expr *row = build_indices(call->builder, domain)[0];
    const Expr *column = build_steps(call->builder, steps)[0];
    const Expr *initial[] = {READ(call, scores, row, SIZE(0)), expr_integer(pool, ELEMENT_I32, 0)};
    ExprList states = combiner_leaves(call->builder, OP_STATE, (ExprList){initial, 2});
    const Expr *met[] = {READ(call, scores, row, column), CONVERT(ELEMENT_I32, column)};
    ExprList next =
        build_select_each(call->builder, LESS(states.items[0], met[0]), (ExprList){met, 2}, states);
    Node *node = build_ordered_node(call->builder, domain, steps, (ExprList){initial, 2}, next);
    return node_add_value(call->graph, node, states.items[1]);
}

Tensor *scores_above(const Call *call, Tensor *single, double threshold) {
    ExprPool *pool = call->pool;
    Shape domain = shape_part(single->shape, 0, 1);
    const Expr *score = READ(call, single, build_indices(call->builder, domain)[0], SIZE(0));
    return graph_map(call->graph, domain, CONVERT(ELEMENT_I32, ABOVE(score, threshold)));
}

void scores_return_classes(Call *call, Tensor *chosen, Tensor *scores) {
    ExprPool *pool = call->pool;
    Tensor *labels = prepared_table_as(call, "labels", 1, ELEMENT_I64);
    const Expr *number = CONVERT(ELEMENT_INDEX, own_element(call, chosen));
    number = MAXIMUM(MINIMUM(number, expr_plus(pool, labels->shape.dims[0], -1)), SIZE(0));
    call_return_map(call, chosen->shape, READ(call, labels, number));
    call_return(call, build_convert(call->builder, scores, ELEMENT_F32));
}
