#include "compiler/import/decompose/rotary.h"

#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/movement.h"

enum { FEATURES = 3 };

Rotary build_rotary_begin(Builder *builder, Tensor *heads, const Expr *pairs, bool interleaved) {
    const Expr *two = expr_size(builder->pool, 2);
    Shape domain = build_shape_with(builder, heads->shape, FEATURES, interleaved ? pairs : two);
    domain = build_shape_plus(builder, domain, interleaved ? two : pairs);
    const Expr **at = build_indices(builder, domain);
    return (Rotary){heads, interleaved, domain, {at[0], at[2], at[FEATURES + !interleaved]}};
}

Tensor *build_rotary_end(Builder *builder, const Rotary *rotary, const Expr *cosine,
                         const Expr *sine) {
    ExprPool *pool = builder->pool;
    Tensor *heads = rotary->heads;
    const Expr *one = expr_size(pool, 1);
    const Expr *pairs = rotary->domain.dims[FEATURES + !rotary->interleaved];
    const Expr *pair = rotary->place[2];
    const Expr **at = build_indices(builder, rotary->domain);
    const Expr *side = at[FEATURES + rotary->interleaved];
    const Expr *elements[2];
    for (int i = 0; i < 2; i++) {
        const Expr *which = i ? SUBTRACT(one, side) : side;
        at[FEATURES] = rotary->interleaved ? ADD(expr_times(pool, pair, 2), which)
                                           : ADD(MULTIPLY(which, pairs), pair);
        elements[i] =
            expr_convert(pool, element_widened(heads->type), build_read(builder, heads, at));
    }
    sine = SELECT(LESS(side, one), NEGATE(sine), sine);
    const Expr *rotated = ADD(MULTIPLY(elements[0], cosine), MULTIPLY(elements[1], sine));
    const Expr *turned = expr_times(pool, pairs, 2);
    Tensor *parts[2];
    parts[0] = graph_map(builder->graph, rotary->domain, expr_convert(pool, heads->type, rotated));
    parts[0] =
        build_reshape(builder, parts[0], build_shape_with(builder, heads->shape, FEATURES, turned));
    if (turned == heads->shape.dims[FEATURES]) {
        return parts[0];
    }
    const Expr *left = MAXIMUM(SUBTRACT(heads->shape.dims[FEATURES], turned), expr_size(pool, 0));
    Shape rest = build_shape_with(builder, heads->shape, FEATURES, left);
    at = build_indices(builder, rest);
    at[FEATURES] = ADD(at[FEATURES], turned);
    parts[1] = build_view(builder, heads, rest, at);
    return build_concatenate(builder, (TensorList){parts, 2}, FEATURES);
}
