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

typedef struct {
    Tensor *maxima;  // of each row
    Tensor *lowered; // each element, less that
} Lowering;

static Lowering below_maximum(Builder *builder, Tensor *input, Integers axes, bool guarded) {
    ExprPool *pool = builder->pool;
    Tensor *wide = build_convert(builder, input, element_widened(input->type));
    double lowest = wide->type == ELEMENT_F64 ? -DBL_MAX : -FLT_MAX;
    const Expr *initial = CONSTANT(wide, guarded ? lowest : -INFINITY);
    Tensor *most =
        build_reduce(builder, tensors_of(builder, wide), axes,
                     build_combiner(builder, OP_MAXIMUM, wide->type, 1), (ExprList){&initial, 1})
            .items[0];
    const Expr *element = build_element(builder, wide);
    element = SUBTRACT(element, read_row(builder, most, wide->shape, axes));
    return (Lowering){most, graph_map(builder->graph, wide->shape, element)};
}

static Tensor *exponentials(Builder *builder, Tensor *tensor) {
    ExprPool *pool = builder->pool;
    return graph_map(builder->graph, tensor->shape, UNARY(EXP, build_element(builder, tensor)));
}

Tensor *build_softmax(Builder *builder, Tensor *input, Integers axes, SoftmaxForm form) {
    ExprPool *pool = builder->pool;
    Shape shape = input->shape;
    Tensor *powers =
        exponentials(builder, below_maximum(builder, input, axes, form == SOFTMAX_GUARDED).lowered);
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

Tensor *build_softmax_with_sink(Builder *builder, Tensor *input, const Expr *sink) {
    ExprPool *pool = builder->pool;
    Integers last = INTEGER_LIST(input->shape.rank - 1);
    Lowering found = below_maximum(builder, input, last, true);
    Tensor *powers = exponentials(builder, found.lowered);
    Tensor *sums = build_reduce_by(builder, powers, last, OP_ADD);
    const Expr *most = build_element(builder, found.maxima);
    const Expr *drained = UNARY(EXP, SUBTRACT(expr_convert(pool, most->type, sink), most));
    const Expr *total = ADD(WITH(MAXIMUM, build_element(builder, sums), 1), drained);
    Tensor *inverses = graph_map(builder->graph, sums->shape, OVER(1, total));
    const Expr *power = build_element(builder, powers);
    return graph_map(builder->graph, input->shape,
                     MULTIPLY(power, read_row(builder, inverses, input->shape, last)));
}

Tensor *build_log_softmax(Builder *builder, Tensor *input, Integers axes) {
    ExprPool *pool = builder->pool;
    Tensor *lowered = below_maximum(builder, input, axes, false).lowered;
    Tensor *sums = build_reduce_by(builder, exponentials(builder, lowered), axes, OP_ADD);
    Tensor *logs = graph_map(builder->graph, sums->shape, UNARY(LOG, build_element(builder, sums)));
    const Expr *element = build_element(builder, lowered);
    return graph_map(builder->graph, input->shape,
                     SUBTRACT(element, read_row(builder, logs, input->shape, axes)));
}
