// Operators that fill, scale or gather the numbers of each row.
#include "compiler/import/onnx/indexing.h"
#include "compiler/import/onnx/ml/scores.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/reduction.h"
#include "compiler/import/onnx/shape.h"

// A table's number for each element of the first input. Its features are along its last axis.
static const Expr *per_feature(const Call *call, Tensor *table, ElementType type) {
    Shape shape = call_ranked(call, 0, 1, MAX_RANK)->shape;
    int axis = shape.rank - 1;
    const Expr *feature = build_indices(call->builder, shape)[axis];
    return expr_convert(call->pool, type,
                        scores_per_column(call, table, shape.dims[axis], feature));
}

static void prepare_scaler(Draft *draft) {
    draft_vector(draft, "offset", draft_numbers(draft, "offset"));
    draft_vector(draft, "scale", draft_numbers(draft, "scale"));
}

static void translate_scaler(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *input = call_tensor(call, 0);
    ElementType type = input->type == ELEMENT_F64 ? ELEMENT_F64 : ELEMENT_F32;
    const Expr *x = CONVERT(type, own_element(call, input));
    Tensor *offset = prepared_table_if_any(call, "offset", 1);
    Tensor *scale = prepared_table_if_any(call, "scale", 1);
    x = offset ? SUBTRACT(x, per_feature(call, offset, type)) : x;
    x = scale ? MULTIPLY(x, per_feature(call, scale, type)) : x;
    call_return_map(call, input->shape, CONVERT(ELEMENT_F32, x));
}

static void prepare_imputer(Draft *draft) {
    draft_vector(draft, "imputed values",
                 draft_numbers(draft, "imputed_value_floats|imputed_value_int64s"));
}

static void translate_imputer(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *input = call_tensor(call, 0);
    Tensor *imputed = prepared_table(call, "imputed values", 1);
    bool is_float = element_is_float(input->type);
    call_require(call, is_float == element_is_float(imputed->type),
                 "its input and its imputed values must both be floats, or both integers");
    const Expr *x = own_element(call, input);
    const Onnx__Attribute *integer = call_attribute(call, "replaced_value_int64");
    double real = call_real(call, "replaced_value_float", 0);
    const Expr *replaced =
        is_float ? CONSTANT(x, real) : expr_integer(pool, x->type, integer ? integer->integer : 0);
    const Expr *is_missing = is_float && isnan(real) ? NOT_EQUAL(x, x) : EQUAL(x, replaced);
    call_return_map(call, input->shape, SELECT(is_missing, per_feature(call, imputed, x->type), x));
}

static void translate_binarizer(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *input = call_tensor(call, 0);
    const Expr *x = own_element(call, input);
    x = element_is_float(x->type) ? x : CONVERT(ELEMENT_F64, x);
    call_return_map(call, input->shape,
                    CONVERT(input->type, ABOVE(x, call_real(call, "threshold", 0))));
}

// A row whose norm is 0 stays as it is.
static void translate_normalizer(Call *call) {
    enum { NORM_MAX, NORM_L1, NORM_L2 };
    ExprPool *pool = call->pool;
    int kind = call_choice(call, "norm", "MAX|L1|L2");
    Tensor *input = build_convert(call->builder, call_ranked(call, 0, 1, 2), ELEMENT_F32);
    Rows rows = rows_along(call, input->shape, INTEGER_LIST(input->shape.rank - 1));
    const Expr *item = rows_item(call, &rows, input);
    const Expr *items[] = {item, ABS(item), MULTIPLY(item, item)};
    Tensor *totals = rows_fold(call, &rows, kind == NORM_MAX ? OP_MAXIMUM : OP_ADD, items[kind]);
    const Expr *norm = rows_read(call, &rows, totals);
    norm = kind == NORM_L2 ? UNARY(SQRT, norm) : norm;
    const Expr *x = own_element(call, input);
    call_return_map(call, input->shape, SELECT(IS(norm, 0), x, DIVIDE(x, norm)));
}

static void translate_extractor(Call *call) {
    Tensor *input = call_ranked(call, 0, 1, MAX_RANK);
    Tensor *indices = shape_flatten(call, call_tensor(call, 1));
    input = input->shape.rank > 1 ? input : shape_unsqueeze(call, input, 0);
    int axis = input->shape.rank - 1;
    indexing_check(call, indices->shape, own_element(call, indices), input->shape.dims[axis],
                   false);
    call_return(call, indexing_take(call, call_value_of(call, input), indices, axis));
}

// Each input's rows are cut, or filled with zeros, to the width that the node gives them.
static void translate_vectorizer(Call *call) {
    ExprPool *pool = call->pool;
    Integers widths = call_integers(call, "inputdimensions", call->inputs.count, 0, -1);
    TensorList parts = {0};
    for (int i = 0; i < widths.count; i++) {
        call_required(call, i);
        Tensor *input = call_ranked(call, i, 1, MAX_RANK);
        input = input->shape.rank > 1 ? input : shape_unsqueeze(call, input, 0);
        const Expr *width = shape_count(pool, shape_part(input->shape, 1, input->shape.rank));
        input = build_reshape(call->builder, input, SHAPE(call, input->shape.dims[0], width));
        Shape domain = SHAPE(call, input->shape.dims[0], SIZE(widths.items[i]));
        const Expr **at = build_indices(call->builder, domain);
        const Expr *x = CONVERT(ELEMENT_F32, build_read(call->builder, input, at));
        PUSH(call->arena, &parts,
             graph_map(call->graph, domain, SELECT(LESS(at[1], width), x, CONSTANT(x, 0))));
    }
    call_return(call, shape_concatenate(call, parts, 1));
}

const Operator ONNX_SCALING_OPS[] = {
    {"ai.onnx.ml.ArrayFeatureExtractor", "Ti", translate_extractor},
    {"ai.onnx.ml.Binarizer", "N", translate_binarizer, .attributes = "threshold:f"},
    {"ai.onnx.ml.FeatureVectorizer", "n*", translate_vectorizer, .attributes = "inputdimensions:I"},
    {"ai.onnx.ml.Imputer", "N", translate_imputer, .prepare = prepare_imputer,
     .attributes = "imputed_value_floats:F imputed_value_int64s:I replaced_value_float:f "
                   "replaced_value_int64:i"},
    {"ai.onnx.ml.Normalizer", "N", translate_normalizer, .attributes = "norm:s"},
    {"ai.onnx.ml.Scaler", "N", translate_scaler, .prepare = prepare_scaler,
     .attributes = "offset:F scale:F"},
    {0},
};
