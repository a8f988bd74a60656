// Matrix products, determinants and inverses.

#include "compiler/import/decompose/contraction.h"
#include "compiler/import/decompose/lu.h"
#include "compiler/import/decompose/special.h"
#include "compiler/import/onnx/activation.h"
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
    call_require(call, shape.rank > 0, "an input is a scalar, but must have at least rank 1");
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

// FusedGemm's activation has the attributes of its own operator, each after "activation_".
static Tensor *activated(const Call *call, Tensor *tensor, const char *name) {
    const Activation *function = activation_find(name);
    if (!function) {
        call_unsupported(call, "activation %s", onnx_printable(call->arena, name));
    }
    double alpha = call_real(call, "activation_alpha", function->alpha);
    double beta = call_real(call, "activation_gamma", function->beta);
    beta = call_real(call, "activation_beta", beta);
    return graph_map(call->graph, tensor->shape,
                     function->apply(call->pool, own_element(call, tensor), alpha, beta));
}

// Of the first two inputs, as MatMul, Gemm and FusedMatMul take them.
static Tensor *product_with_bias(const Call *call) {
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
    return result;
}

static void translate_product(Call *call) {
    Tensor *result = product_with_bias(call);
    const char *activation = call_text(call, "activation", NULL);
    call_return_like_input(call, activation ? activated(call, result, activation) : result);
}

static void translate_gemm(Call *call) {
    call_ranked(call, 0, 2, 2);
    call_ranked(call, 1, 2, 2);
    translate_product(call);
}

static void translate_product_and_gelu(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *sums = product_with_bias(call);
    call_return_like_input(call,
                           graph_map(call->graph, sums->shape,
                                     special_gelu(pool, WIDEN(own_element(call, sums)), true)));
}

// The distance of each row of the first input from each of the second.
static void translate_distances(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *a = call_ranked(call, 0, 2, 2);
    Tensor *b = call_ranked(call, 1, 2, 2);
    Shape domain = SHAPE(call, a->shape.dims[0], b->shape.dims[0]);
    Shape steps = SHAPE(call, build_equal_size(call->builder, a->shape.dims[1], b->shape.dims[1]));
    const Expr **at = build_indices(call->builder, domain);
    const Expr *step = build_steps(call->builder, steps)[0];
    const Expr *gap = WIDEN(READ(call, a, at[0], step));
    gap = SUBTRACT(gap, WIDEN(READ(call, b, at[1], step)));
    const Expr *sum = own_element(call, graph_reduce(call->graph, domain, steps, OP_ADD,
                                                     CONSTANT(gap, 0), MULTIPLY(gap, gap)));
    bool takes_root = call_choice(call, "metric", "sqeuclidean|euclidean");
    call_return_map(call, domain, CONVERT(a->type, takes_root ? UNARY(SQRT, sum) : sum));
}

static void translate_determinant(Call *call) {
    call_return_like_input(call,
                           build_determinant(call->builder, call_ranked(call, 0, 2, MAX_RANK)));
}

static void translate_inverse(Call *call) {
    call_return_like_input(call, build_inverse(call->builder, call_ranked(call, 0, 2, MAX_RANK)));
}

const Operator ONNX_MATRIX_OPS[] = {
    {"Det", "F", translate_determinant},
    {"Gemm", "NN|N", translate_gemm,
     .attributes = "alpha:f beta:f broadcast:i-6 transA:i transB:i"},
    {"MatMul", "NN", translate_product},
    {"com.microsoft.CDist", "FF", translate_distances, .attributes = "metric:s"},
    {"com.microsoft.FusedGemm", "FF|F", translate_gemm,
     .attributes = "activation:s activation_alpha:f activation_beta:f activation_gamma:f alpha:f "
                   "beta:f transA:i transB:i"},
    {"com.microsoft.FusedMatMul", "FF", translate_product,
     .attributes = "alpha:f transA:i transB:i transBatchA:i transBatchB:i"},
    {"com.microsoft.GemmFastGelu", "FF|F", translate_product_and_gelu},
    {"com.microsoft.Inverse", "F", translate_inverse},
    {"com.microsoft.TransposeMatMul", "FF", translate_product,
     .attributes = "alpha:f transA:i transB:i"},
    {0},
};
