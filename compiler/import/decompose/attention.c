#include "compiler/import/decompose/attention.h"

#include "compiler/import/decompose/contraction.h"
#include "compiler/import/decompose/formula.h"

// Labels of axes, after those of the batch.
enum { QUERY = MAX_RANK, KEY, FEATURE };

Shape build_score_shape(Builder *builder, const AttentionOperands *operands) {
    int last = operands->query->shape.rank - 1;
    return build_shape_with(builder, operands->query->shape, last,
                            operands->key->shape.dims[last - 1]);
}

static Integers labels(Builder *builder, const Tensor *like, int64_t row, int64_t column) {
    Integers batch = integers_range(builder->arena, 0, like->shape.rank - 2);
    return integers_join(builder->arena, batch, INTEGER_LIST(row, column));
}

static Tensor *scaled_products(Builder *builder, const AttentionOperands *operands) {
    ExprPool *pool = builder->pool;
    Tensor *query = operands->query;
    Tensor *products =
        build_contraction(builder, (Array){query}, labels(builder, query, QUERY, FEATURE),
                          (Array){operands->key}, labels(builder, query, KEY, FEATURE),
                          labels(builder, query, QUERY, KEY), element_widened(query->type))
            .real;
    Shape shape = build_score_shape(builder, operands);
    const Expr *x = build_read(builder, products, build_indices(builder, shape));
    const Expr *features = expr_convert(pool, x->type, query->shape.dims[shape.rank - 1]);
    return graph_map(builder->graph, shape,
                     MULTIPLY(x, operands->scale ? CONSTANT(x, *operands->scale)
                                                 : OVER(1, UNARY(SQRT, features))));
}

Tensor *build_attention(Builder *builder, AttentionOperands *operands) {
    ExprPool *pool = builder->pool;
    Tensor **stages = operands->stages;
    stages[0] = scaled_products(builder, operands);
    Shape shape = stages[0]->shape;
    const Expr *x = build_element(builder, stages[0]);
    double cap = operands->cap;
    stages[1] = graph_map(builder->graph, shape,
                          cap > 0 ? TIMES(UNARY(TANH, WITH(DIVIDE, x, cap)), cap) : x);
    x = build_element(builder, stages[1]);
    x = operands->bias ? ADD(x, expr_convert(pool, x->type, operands->bias)) : x;
    x = operands->allowed ? SELECT(operands->allowed, x, CONSTANT(x, -INFINITY)) : x;
    stages[2] = graph_map(builder->graph, shape, x);
    stages[3] = operands->sink ? build_softmax_with_sink(builder, stages[2], operands->sink)
                               : build_softmax(builder, stages[2], INTEGER_LIST(shape.rank - 1),
                                               operands->softmax);
    Tensor *query = operands->query;
    return build_contraction(builder, (Array){stages[3]}, labels(builder, query, QUERY, KEY),
                             (Array){operands->value}, labels(builder, query, KEY, FEATURE),
                             labels(builder, query, QUERY, FEATURE), query->type)
        .real;
}
