// T5's bias on attention, which goes by the distance from a query to a key.
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/shorthand.h"

// The first half of the buckets hold one distance each. The others grow, up to `farthest`.
static const Expr *bucket_of(ExprPool *pool, const Expr *distance, int64_t buckets,
                             int64_t farthest) {
    int64_t exact = buckets / 2;
    const Expr *ratio = WITH(DIVIDE, CONVERT(ELEMENT_F32, distance), (double)exact);
    const Expr *share = WITH(DIVIDE, UNARY(LOG, ratio), log((double)farthest / (double)exact));
    // A distance on the edge of a bucket must not fall short by the rounding of a logarithm.
    const Expr *far = PLUS(TIMES(share, (double)(buckets - exact)), 1e-5);
    far = WITH(MINIMUM, PLUS(CONVERT(ELEMENT_I32, far), (double)exact), (double)(buckets - 1));
    return SELECT(LESS(distance, SIZE(exact)), CONVERT(ELEMENT_I32, distance), far);
}

// The table's shape is [buckets, heads], but its elements are in the order of its transpose.
static void translate_position_bias(Call *call) {
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    Tensor *table = call_ranked(call, 0, 2, 2);
    const Expr *heads = table->shape.dims[1];
    bool both_ways = call_integer(call, "is_bidirectional", 0);
    int64_t buckets = table->shape.dims[0]->min / (both_ways ? 2 : 1);

    call_require(
        call, expr_is_constant(table->shape.dims[0]) && buckets >= 2,
        "bias_table must have a static number of buckets, and at least 2 for each direction");
    int64_t farthest = call_within(call, "max_distance", 0, (buckets / 2) + 1, INT32_MAX);
    table = build_reshape(builder, table, SHAPE(call, heads, table->shape.dims[0]));
    const Expr *queries = build_valid_size(builder, call_size(call, 1));
    const Expr *keys = build_valid_size(builder, call_size(call, 2));

    // Each distance is looked up once, so that attention reads its bias from a short row.
    Shape rows = SHAPE(call, heads, ADD(queries, keys));
    const Expr **at = build_indices(builder, rows);
    const Expr *ahead = SUBTRACT(at[1], queries);
    const Expr *distance = MAXIMUM(NEGATE(ahead), both_ways ? ahead : SIZE(0));
    const Expr *bucket = bucket_of(pool, distance, buckets, farthest);
    if (both_ways) {
        bucket = SELECT(LESS(SIZE(0), ahead), PLUS(bucket, (double)buckets), bucket);
    }
    Tensor *biases =
        graph_map(call->graph, rows, READ(call, table, at[0], CONVERT(ELEMENT_INDEX, bucket)));
    Shape domain = SHAPE(call, SIZE(1), heads, queries, keys);
    at = build_indices(builder, domain);
    call_return_map(call, domain, READ(call, biases, at[1], ADD(SUBTRACT(at[3], at[2]), queries)));
}

const Operator ONNX_POSITION_BIAS_OPS[] = {
    {"com.microsoft.RelativePositionBias", "Fii", translate_position_bias,
     .attributes = "is_bidirectional:b max_distance:i!"},
    {0},
};
