// The losses of classifiers, whose classes are along axis 1.
#include "compiler/import/decompose/softmax.h"
#include "compiler/import/onnx/indexing.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/reduction.h"
#include "compiler/import/onnx/shorthand.h"

enum { REDUCTION_MEAN, REDUCTION_NONE, REDUCTION_SUM };

static const Expr *total(const Call *call, Tensor *tensor) {
    Rows rows = rows_along(call, tensor->shape, integers_range(call->arena, 0, tensor->shape.rank));
    return rows_read(call, &rows, rows_fold(call, &rows, OP_ADD, rows_item(call, &rows, tensor)));
}

static void return_loss(Call *call, Tensor *logs) {
    ExprPool *pool = call->pool;
    Shape domain = build_shape_without(call->builder, logs->shape, 1);
    Tensor *targets =
        build_conform(call->builder, call_ranked(call, 1, domain.rank, domain.rank), domain);
    const Expr *target = CONVERT(ELEMENT_I64, own_element(call, targets));
    const Onnx__Attribute *ignored = call_attribute(call, "ignore_index");
    const Expr *counts = ignored
                             ? NOT_EQUAL(target, expr_integer(pool, ELEMENT_I64, ignored->integer))
                             : expr_boolean(pool, true);
    indexing_check(call, domain, SELECT(counts, target, CONSTANT(target, 0)), logs->shape.dims[1],
                   false);
    target = CONVERT(ELEMENT_INDEX, target);
    Shape own = {domain.rank, build_indices(call->builder, domain)};
    const Expr *log =
        WIDEN(build_read(call->builder, logs, shape_insert(call, own, 1, target).dims));
    Tensor *weights = call_ranked(call, 2, 1, 1);
    if (weights) {
        build_equal_size(call->builder, weights->shape.dims[0], logs->shape.dims[1]);
    }
    const Expr *weight = weights ? WIDEN(READ(call, weights, target)) : CONSTANT(log, 1);
    const Expr *zero = CONSTANT(log, 0);
    Tensor *losses =
        graph_map(call->graph, domain, SELECT(counts, NEGATE(MULTIPLY(log, weight)), zero));
    int reduction = call_choice(call, "reduction", "mean|none|sum");
    if (reduction != REDUCTION_NONE) {
        const Expr *sum = total(call, losses);
        if (reduction == REDUCTION_MEAN) {
            sum = DIVIDE(sum,
                         total(call, graph_map(call->graph, domain, SELECT(counts, weight, zero))));
        }
        losses = build_scalar(call->builder, sum);
    }
    call_return_like_input(call, losses);
}

static void translate_likelihood(Call *call) {
    return_loss(call, call_ranked(call, 0, 2, MAX_RANK));
}

static void translate_cross_entropy(Call *call) {
    Tensor *scores = call_ranked(call, 0, 2, MAX_RANK);
    Tensor *logs = build_log_softmax(call->builder, scores, INTEGER_LIST(1));
    return_loss(call, logs);
    call_return(call, build_convert(call->builder, logs, scores->type));
}

const Operator ONNX_LOSS_OPS[] = {
    {"NegativeLogLikelihoodLoss", "Fi|F", translate_likelihood,
     .attributes = "ignore_index:i reduction:s"},
    {"SoftmaxCrossEntropyLoss", "Fi|F", translate_cross_entropy,
     .attributes = "ignore_index:i reduction:s"},
    {0},
};
