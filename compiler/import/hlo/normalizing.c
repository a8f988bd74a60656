// The three operations of batch normalization.
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/reduction.h"
#include "compiler/import/hlo/hlo.h"

// Each operand and result has the operand's shape, or else an element for each feature.
static bool is_whole_operand(const Operation *op, int operand) {
    return operand == 0 || (operand == 4 && op->results.count == 3);
}

static bool verify_batch_norm(const Operation *op) {
    const Type *operand = operand_type(op, 0);
    int64_t axis = mlir_integer(op, "feature_index");
    mlir_attribute(op, "epsilon", ATTRIBUTE_FLOAT);
    CHECK(mlir_check_kind(op, 0, FLOATS));
    CHECK(mlir_check_axis(op, "feature_index", axis, operand->dims.count));
    const Type *vector = mlir_tensor_type(
        op->module->arena, (Integers){operand->dims.items + axis, 1}, operand->element);
    for (int i = 1; i < op->operands.count; i++) {
        const Type *wanted = is_whole_operand(op, i) ? operand : vector;
        REQUIRE(mlir_types_agree(operand_type(op, i), wanted), "operand %d is %s, but must be %s",
                i, type_text(op, operand_type(op, i)), type_text(op, wanted));
    }
    for (int i = 0; i < op->results.count; i++) {
        CHECK(mlir_check_result_type(op, i, i ? vector : operand));
    }
    return true;
}

// The operands, checked against each other and with 16-bit floats as f32.
typedef struct {
    Builder *builder;
    Tensor *operands[5];
    Shape shape, features;
    int axis;
    double epsilon;
    ElementType result_type;
} Batch;

static Batch batch_of(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    Tensor *first = importer_tensor(importer, op, 0);
    Batch batch = {builder, .shape = first->shape, .axis = (int)mlir_integer(op, "feature_index"),
                   .epsilon = mlir_attribute(op, "epsilon", ATTRIBUTE_FLOAT)->real,
                   .result_type = first->type};
    batch.features = shape_of(builder->graph, 1, &batch.shape.dims[batch.axis]);
    for (int i = 0; i < op->operands.count; i++) {
        Tensor *tensor = build_conform(builder, importer_tensor(importer, op, i),
                                       is_whole_operand(op, i) ? batch.shape : batch.features);
        batch.operands[i] = build_convert(builder, tensor, element_widened(tensor->type));
    }
    return batch;
}

// The element that belongs to each point of the operand's shape.
static const Expr *whole_at(const Batch *batch, Tensor *tensor) {
    return build_read(batch->builder, tensor, build_indices(batch->builder, batch->shape));
}

static const Expr *feature_at(const Batch *batch, Tensor *vector) {
    return build_read(batch->builder, vector,
                      build_indices(batch->builder, batch->shape) + batch->axis);
}

// For each feature, the sum of `value` over all other dimensions.
static Tensor *sum_by_feature(const Batch *batch, const Expr *value) {
    Builder *builder = batch->builder;
    Integers others = integers_except(builder->arena, batch->shape.rank, INTEGER_LIST(batch->axis));
    return build_reduce_by(builder, graph_map(builder->graph, batch->shape, value), others, OP_ADD);
}

static Tensor *mean_from_sum(const Batch *batch, Tensor *sum) {
    Builder *builder = batch->builder;
    ExprPool *pool = builder->pool;
    const Expr *count = shape_count(pool, build_shape_without(builder, batch->shape, batch->axis));
    const Expr *total = build_read(builder, sum, build_indices(builder, batch->features));
    return graph_map(builder->graph, batch->features,
                     DIVIDE(total, expr_convert(pool, sum->type, count)));
}

// The reciprocal of each feature's standard deviation.
static const Expr *inverse_deviation(const Batch *batch, Tensor *variance) {
    Builder *builder = batch->builder;
    ExprPool *pool = builder->pool;
    const Expr *own = build_read(builder, variance, build_indices(builder, batch->features));
    return feature_at(
        batch, graph_map(builder->graph, batch->features, UNARY(RSQRT, PLUS(own, batch->epsilon))));
}

static const Expr *centred(const Batch *batch, Tensor *mean) {
    return expr_subtract(batch->builder->pool, whole_at(batch, batch->operands[0]),
                         feature_at(batch, mean));
}

// The first result is `value`, and the others are `vectors`.
static TensorList results_of(const Batch *batch, const Expr *value, TensorList vectors) {
    Builder *builder = batch->builder;
    value = expr_convert(builder->pool, batch->result_type, value);
    TensorList results = tensors_of(builder, graph_map(builder->graph, batch->shape, value));
    FOR_EACH (vector, vectors) {
        PUSH(builder->arena, &results, build_convert(builder, *vector, batch->result_type));
    }
    return results;
}

static const Expr *normalized(const Batch *batch, Tensor *mean, Tensor *variance) {
    ExprPool *pool = batch->builder->pool;
    const Expr *standard = MULTIPLY(centred(batch, mean), inverse_deviation(batch, variance));
    return ADD(MULTIPLY(standard, feature_at(batch, batch->operands[1])),
               feature_at(batch, batch->operands[2]));
}

static TensorList translate_inference(Importer *importer, const Operation *op) {
    Batch batch = batch_of(importer, op);
    return results_of(&batch, normalized(&batch, batch.operands[3], batch.operands[4]),
                      (TensorList){0});
}

static TensorList translate_training(Importer *importer, const Operation *op) {
    ExprPool *pool = importer->pool;
    Batch batch = batch_of(importer, op);
    Tensor *mean =
        mean_from_sum(&batch, sum_by_feature(&batch, whole_at(&batch, batch.operands[0])));
    const Expr *deviation = centred(&batch, mean);
    Tensor *variance =
        mean_from_sum(&batch, sum_by_feature(&batch, MULTIPLY(deviation, deviation)));
    return results_of(&batch, normalized(&batch, mean, variance),
                      (TensorList){(Tensor *[]){mean, variance}, 2});
}

static TensorList translate_gradient(Importer *importer, const Operation *op) {
    ExprPool *pool = importer->pool;
    Batch batch = batch_of(importer, op);
    const Expr *gradient = whole_at(&batch, batch.operands[4]);
    const Expr *inverse = inverse_deviation(&batch, batch.operands[3]);
    const Expr *standard = MULTIPLY(centred(&batch, batch.operands[2]), inverse);
    Tensor *by_scale = sum_by_feature(&batch, MULTIPLY(gradient, standard));
    Tensor *by_offset = sum_by_feature(&batch, gradient);
    const Expr *mean_by_scale = feature_at(&batch, mean_from_sum(&batch, by_scale));
    const Expr *mean_by_offset = feature_at(&batch, mean_from_sum(&batch, by_offset));
    const Expr *rest =
        SUBTRACT(SUBTRACT(gradient, mean_by_offset), MULTIPLY(standard, mean_by_scale));
    return results_of(&batch,
                      MULTIPLY(MULTIPLY(feature_at(&batch, batch.operands[1]), inverse), rest),
                      (TensorList){(Tensor *[]){by_scale, by_offset}, 2});
}

const OpDefinition HLO_NORMALIZING_OPS[] = {
    {"batch_norm_inference", 5, 1, 0, NULL, verify_batch_norm, translate_inference},
    {"batch_norm_training", 3, 3, 0, NULL, verify_batch_norm, translate_training},
    {"batch_norm_grad", 5, 3, 0, NULL, verify_batch_norm, translate_gradient},
    {0},
};
