#include "compiler/import/decompose/softmax.h"

#include <float.h>

#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/reduction.h"

// The element of `rows` for each point of `whole`.
static const Expr *read_row(Builder *builder, Tensor *rows, Shape whole, Integers axes) {
    const Expr **position = build_indices(builder, whole);
    for (int i = 0, kept = 0; i < whole.rank; i++) {
        position[kept] = position[i];
        kept += integers_find(axes, i) < 0;
    }
    return build_read(builder, rows, position);
}

static Tensor *below_maximum(Builder *builder, Tensor *input, Integers axes, bool guarded) {
    ExprPool *pool = builder->pool;
    Tensor *wide = build_convert(builder, input, element_widened(input->type));
    double lowest = wide->type == ELEMENT_F64 ? -DBL_MAX : -FLT_MAX;
    const Expr *initial = CONSTANT(wide, guarded ? lowest : -INFINITY);
    Tensor *most =
        build_reduce(builder, tensors_of(builder, wide), axes,
                     build_combiner(builder, OP_MAXIMUM, wide->type, 1), (ExprList){&initial, 1})
            .items[0];
    const Expr *element = build_element(builder, wide);
    return graph_map(builder->graph, wide->shape,
                     SUBTRACT(element, read_row(builder, most, wide->shape, axes)));
}

static Tensor *exponentials(Builder *builder, Tensor *tensor) {
    ExprPool *pool = builder->pool;
    return graph_map(builder->graph, tensor->shape, UNARY(EXP, build_element(builder, tensor)));
}

Tensor *build_softmax(Builder *builder, Tensor *input, Integers axes, SoftmaxForm form) {
    ExprPool *pool = builder->pool;
    Shape shape = input->shape;
    Tensor *powers =
        exponentials(builder, below_maximum(builder, input, axes, form == SOFTMAX_GUARDED));
    Tensor *rows = build_reduce_by(builder, powers, axes, OP_ADD);
    if (form != SOFTMAX_DIVIDES) {
        const Expr *sum = build_element(builder, rows);
        rows = graph_map(builder->graph, rows->shape,
                         OVER(1, form == SOFTMAX_GUARDED ? WITH(MAXIMUM, sum, 1) : sum));
    }
    const Expr *power = build_element(builder, powers);
    return graph_map(builder->graph, shape,
                     expr_binary(pool, form == SOFTMAX_DIVIDES ? OP_DIVIDE : OP_MULTIPLY, power,
                                 read_row(builder, rows, shape, axes)));
}

Tensor *build_log_softmax(Builder *builder, Tensor *input, Integers axes) {
    ExprPool *pool = builder->pool;
    Tensor *lowered = below_maximum(builder, input, axes, false);
    Tensor *sums = build_reduce_by(builder, exponentials(builder, lowered), axes, OP_ADD);
    Tensor *logs = graph_map(builder->graph, sums->shape, UNARY(LOG, build_element(builder, sums)));
    const Expr *element = build_element(builder, lowered);
    return graph_map(builder->graph, input->shape,
                     SUBTRACT(element, read_row(builder, logs, input->shape, axes)));
}
