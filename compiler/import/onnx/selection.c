#include "compiler/import/onnx/selection.h"

#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/scan.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/decompose/sorting.h"
#include "compiler/import/onnx/indexing.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/reduction.h"
#include "compiler/import/onnx/shape.h"
#include "compiler/import/onnx/shorthand.h"

const Expr *selection_position(const Call *call, Tensor *vector, const Expr *index) {
    return expr_convert(call->pool, ELEMENT_INDEX, READ(call, vector, index));
}

Kept selection_keep(const Call *call, Tensor *flags) {
    return build_compaction(call->builder,
                            build_convert(call->builder, shape_flatten(call, flags), ELEMENT_I1));
}

const Expr *selection_coordinate(const Call *call, Shape shape, Tensor *addresses,
                                 const Expr *index, const Expr *entry) {
    ExprPool *pool = call->pool;
    const Expr **position = shape_position(pool, shape, selection_position(call, addresses, index));
    return CONVERT(ELEMENT_I64, pick_entry(pool, (ExprList){position, shape.rank}, entry));
}

static void translate_non_zero(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_tensor(call, 0);
    tensor = tensor->shape.rank ? tensor : shape_flatten(call, tensor);
    Tensor *positions = selection_keep(call, tensor).positions;
    Shape domain = SHAPE(call, SIZE(tensor->shape.rank), positions->shape.dims[0]);
    const Expr **at = build_indices(call->builder, domain);
    call_return_map(call, domain,
                    selection_coordinate(call, tensor->shape, positions, at[1], at[0]));
}

Tensor *selection_along_axis(const Call *call, int *axis) {
    Tensor *tensor = call_tensor(call, 0);
    tensor = call_attribute(call, "axis") ? tensor : shape_flatten(call, tensor);
    *axis = call_axis(call, call_integer(call, "axis", 0), tensor->shape.rank);
    return tensor;
}

static void translate_compress(Call *call) {
    ExprPool *pool = call->pool;
    int axis = 0;
    Tensor *tensor = selection_along_axis(call, &axis);
    Tensor *flags = call_ranked(call, 1, 1, 1);
    Shape used = SHAPE(call, MINIMUM(flags->shape.dims[0], tensor->shape.dims[axis]));
    flags = build_view(call->builder, flags, used, build_indices(call->builder, used));
    call_return(call, indexing_take(call, call_value_of(call, tensor),
                                    selection_keep(call, flags).positions, axis));
}

// To ONNX, the zeros are equal, and so are all NaNs, which are the largest.
static Tensor *as_ranked(const Call *call, Tensor *tensor) {
    ExprPool *pool = call->pool;
    if (!element_is_float(tensor->type)) {
        return tensor;
    }
    const Expr *x = own_element(call, tensor);
    return graph_map(call->graph, tensor->shape,
                     SELECT(EQUAL(x, x), SELECT(IS(x, 0), CONSTANT(x, 0), x), CONSTANT(x, NAN)));
}

static void translate_top_k(Call *call) {
    Tensor *tensor = call_tensor(call, 0);
    int last = tensor->shape.rank - 1;
    int axis = call_axis(call, call_integer(call, "axis", -1), tensor->shape.rank);
    const Expr *count = call_value(call, 1) ? call_size(call, 1)
                                            : expr_size(call->pool, call_integer(call, "k", -1));
    count = build_valid_size(call->builder, count);
    tensor = shape_move_axis(call, tensor, axis, last);
    Tensor *places =
        build_top_k(call->builder, as_ranked(call, tensor), count, call_integer(call, "largest", 1))
            .items[1];
    const Expr **position = build_indices(call->builder, places->shape);
    position[last] = expr_convert(call->pool, ELEMENT_INDEX, own_element(call, places));
    call_return(call,
                shape_move_axis(call, build_view(call->builder, tensor, places->shape, position),
                                last, axis));
    call_return(
        call, build_convert(call->builder, shape_move_axis(call, places, last, axis), ELEMENT_I64));
}

const Operator ONNX_SELECTION_OPS[] = {
    {"Compress", "TB", translate_compress, .attributes = "axis:i"},
    {"NonZero", "T", translate_non_zero},
    {"TopK", "N|i", translate_top_k, .attributes = "axis:i k:i-9! largest:b11- sorted:b11-"},
    {0},
};
