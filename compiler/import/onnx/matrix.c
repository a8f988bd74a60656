// Matrix products.

#include "compiler/import/decompose/contraction.h"
#include "compiler/import/onnx/broadcast.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/product.h"
#include "compiler/import/onnx/shape.h"

// The labels of a batch are its axes' numbers.
enum { LABEL_ROW = MAX_RANK, LABEL_INNER, LABEL_COLUMN };

static Shape batch_of(Shape shape) {
    return shape_part(shape, 0, shape.rank - 2);
}

// Stretches the tensor over the batch, unless it has none, and lists its labels.
static Tensor *over_batch(const Call *call, Tensor *tensor, Shape batch, Integers own,
                          Integers *labels) {
    Shape shape = tensor->shape;
    call_require(call, shape.rank > 0, "a single number is not a matrix");
    int rank = shape.rank > 2 ? batch.rank : 0;
    *labels = integers_join(call->arena, integers_range(call->arena, 0, rank),
                            shape.rank > 1 ? own : INTEGER_LIST(LABEL_INNER));
    return shape.rank > 2 ? broadcast_to(call, tensor,
                                         shape_join(call, batch,
                                                    shape_part(shape, shape.rank - 2, shape.rank)))
                          : tensor;
}

static Tensor *multiply_matrices(const Call *call, Tensor *lhs, Tensor *rhs, const Expr *padding,
                                 ElementType type) {
    (void)padding;
    Shape batch = broadcast_shapes(call, batch_of(lhs->shape), batch_of(rhs->shape));
    Integers labels = integers_range(call->arena, 0, batch.rank);
    if (lhs->shape.rank > 1) {
        PUSH(call->arena, &labels, LABEL_ROW);
    }
    if (rhs->shape.rank > 1) {
        PUSH(call->arena, &labels, LABEL_COLUMN);
    }
    Integers lhs_labels;
    Integers rhs_labels;
    lhs = over_batch(call, lhs, batch, INTEGER_LIST(LABEL_ROW, LABEL_INNER), &lhs_labels);
    rhs = over_batch(call, rhs, batch, INTEGER_LIST(LABEL_INNER, LABEL_COLUMN), &rhs_labels);
    return build_contraction(call->builder, (Array){lhs}, lhs_labels, (Array){rhs}, rhs_labels,
                             labels, type)
        .real;
}

Product product_of_matrices(int rhs_rank) {
    return (Product){multiply_matrices, rhs_rank > 1 ? rhs_rank - 1 : -1};
}

static Tensor *scaled(const Call *call, Tensor *tensor, double factor) {
    ExprPool *pool = call->pool;
    const Expr *x = WIDEN(own_element(call, tensor));
    const Expr *wide = element_is_float(x->type) || factor == 1 ? x : CONVERT(ELEMENT_F64, x);
    return graph_map(call->graph, tensor->shape, CONVERT(x->type, TIMES(wide, factor)));
}

// Of the first two inputs, as MatMul, Gemm and FusedMatMul take them.
static void translate_product(Call *call) {
    const OnnxValue *sides[] = {call_value(call, 0), call_value(call, 1)};
    for (int i = 0; i < 2; i++) {
        int rank = sides[i]->tensor->shape.rank;
        if (call_integer(call, i ? "transBatchB" : "transBatchA", 0) && rank > 2) {
            Tensor *moved = shape_move_axis(call, sides[i]->tensor, 0, rank - 2);
            sides[i] = call_value_of(call, moved);
        }
        if (call_integer(call, i ? "transB" : "transA", 0)) {
            sides[i] = shape_transpose_matrices(call, sides[i]);
        }
    }
    Product product = product_of_matrices(sides[1]->tensor->shape.rank);
    Tensor *result = product_of_values(call, &product, sides[0], sides[1]);
    result = scaled(call, result, call_real(call, "alpha", 1));
    double beta = call_real(call, "beta", 1);
    if (call_tensor(call, 2) && beta != 0) {
        result = broadcast_apply(call, OP_ADD, result, scaled(call, call_tensor(call, 2), beta));
    }
    call_return(call, build_convert(call->builder, result, sides[0]->tensor->type));
}

static void translate_gemm(Call *call) {
    call_ranked(call, 0, 2, 2);
    call_ranked(call, 1, 2, 2);
    translate_product(call);
}

const Operator ONNX_MATRIX_OPS[] = {
    {"Gemm", "NN|N", translate_gemm,
     .attributes = "alpha:f beta:f broadcast:i-6 transA:i transB:i"},
    {"MatMul", "NN", translate_product},
    {"com.microsoft.FusedMatMul", "FF", translate_product,
     .attributes = "alpha:f transA:i transB:i transBatchA:i transBatchB:i"},
    {0},
};
