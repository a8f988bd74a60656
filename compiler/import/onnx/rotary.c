#include "compiler/import/onnx/rotary.h"

#include "compiler/import/decompose/bounds.h"
#include "compiler/import/decompose/rotary.h"
#include "compiler/import/onnx/attention.h"
#include "compiler/import/onnx/broadcast.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/slice.h"

// The entry of a table at `place`, which is a batch, a time and a pair of `angles`.
static const Expr *read_table(const Call *call, Tensor *table, Tensor *positions, Shape angles,
                              const Expr *const *place) {
    ExprPool *pool = call->pool;
    if (!positions) {
        return WIDEN(broadcast_read_at(call, table, angles, place));
    }
    const Expr *row = broadcast_read_at(call, positions, shape_part(angles, 0, 2), place);
    return WIDEN(READ(call, table, CONVERT(ELEMENT_INDEX, row), place[2]));
}

static void check_positions(const Call *call, Tensor *positions, const Expr *rows) {
    build_bounds_check(
        call->builder, positions->shape, own_element(call, positions),
        (Bounds){expr_size(call->pool, 0), rows,
                 "position {0} is outside cos_cache and sin_cache, which hold {1} positions",
                 rows});
}

Tensor *rotary_apply(const Call *call, Tensor *tensor, Tensor *cosines, Tensor *sines,
                     Tensor *positions, bool interleaved) {
    ExprPool *pool = call->pool;
    Shape shape = tensor->shape;
    int rank = positions ? 2 : 3;
    call_require(call, cosines && sines && cosines->shape.rank == rank && sines->shape.rank == rank,
                 "cos_cache and sin_cache must both be given, with rank %d", rank);
    const Expr *pairs =
        build_equal_shape(call->builder, cosines->shape, sines->shape).dims[rank - 1];
    if (positions) {
        check_positions(call, positions, cosines->shape.dims[0]);
    }
    const Expr *rotated = expr_times(pool, pairs, 2);
    build_check(call->builder, LESS_EQUAL(rotated, shape.dims[3]),
                "cos_cache and sin_cache rotate {0} features, but the head size is only {1}",
                EXPRS(rotated, shape.dims[3]));
    Rotary rotary = build_rotary_begin(call->builder, tensor, pairs, interleaved);
    Shape angles = SHAPE(call, shape.dims[0], shape.dims[2], pairs);
    const Expr *cosine = read_table(call, cosines, positions, angles, rotary.place);
    const Expr *sine = read_table(call, sines, positions, angles, rotary.place);
    return build_rotary_end(call->builder, &rotary, cosine, sine);
}

static void return_rotated(Call *call, Tensor *heads, int tables, Tensor *positions) {
    ExprPool *pool = call->pool;
    Tensor *halves[2];
    int64_t rotated = call_integer(call, "rotary_embedding_dim", 0);
    for (int i = 0; i < 2; i++) {
        halves[i] = call_ranked(call, tables + i, 2, 3);
        int last = halves[i]->shape.rank - 1;
        if (rotated > 0) {
            const Expr *pairs = halves[i]->shape.dims[last];
            build_check(call->builder, LESS_EQUAL(SIZE(rotated / 2), pairs),
                        "the attribute rotary_embedding_dim is more than twice the {0} columns of "
                        "cos_cache and sin_cache",
                        (ExprList){&pairs, 1});
            halves[i] = slice_along(call, halves[i], last, SIZE(0), SIZE(rotated / 2));
        }
    }
    Tensor *result = rotary_apply(call, heads, halves[0], halves[1], positions,
                                  call_integer(call, "interleaved", 0));
    call_return(call, call_tensor(call, 0)->shape.rank == 3 ? attention_join_heads(call, result)
                                                            : result);
}

static void translate_rotary(Call *call) {
    Tensor *heads =
        attention_split_heads(call, call_tensor(call, 0), call_integer(call, "num_heads", 0));
    return_rotated(call, heads, 1, call_tensor(call, 3));
}

// The tables, which are inputs 2 and 3, tell the size of a head.
static Tensor *heads_by_tables(const Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_ranked(call, 0, 3, 4);
    call_support_only(call, "is_packed_batching", 0);
    if (call_real(call, "scale", 1) != 1) {
        call_unsupported(call, "attribute scale: croft supports only 1");
    }
    const Expr *count = DIVIDE(tensor->shape.dims[2],
                               expr_times(pool, call_ranked(call, 2, 2, 2)->shape.dims[1], 2));
    int64_t stated = call_integer(call, "num_heads", 0);
    return attention_split_heads(call, tensor,
                                 stated || !expr_is_constant(count) ? stated : count->value);
}

// A single position is that of the first time.
static void translate_fused_rotary(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *heads = heads_by_tables(call);
    Tensor *positions = call_tensor(call, 1);
    if (positions->shape.rank < 2) {
        Shape line = shape_part(heads->shape, 2, 3);
        const Expr *first = call_scalar(call, 1, NULL);
        positions =
            graph_map(call->graph, line,
                      ADD(first, CONVERT(first->type, build_indices(call->builder, line)[0])));
    }
    return_rotated(call, heads, 2, positions);
}

// Which of a token's three positions rotates a pair: the sections follow one another, or take
// turns.
static const Expr *section_of(const Call *call, Integers sections, const Expr *pair) {
    ExprPool *pool = call->pool;
    if (!call_integer(call, "mrope_layout", 0)) {
        const Expr *is_second = LESS(pair, SIZE(sections.items[0] + sections.items[1]));
        return SELECT(LESS(pair, SIZE(sections.items[0])), SIZE(0),
                      SELECT(is_second, SIZE(1), SIZE(2)));
    }
    const Expr *turn = expr_remainder(pool, pair, SIZE(3));
    const Expr *count =
        SELECT(LESS(turn, SIZE(2)), SIZE(sections.items[1]), SIZE(sections.items[2]));
    return SELECT(LESS(DIVIDE(pair, SIZE(3)), count), turn, SIZE(0));
}

// A token has a position in time, in height and in width.
static void translate_multimodal_rotary(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *heads = heads_by_tables(call);
    Integers sections = call_integers(call, "mrope_section", 3, 0, -1);
    const Expr *pairs = SIZE(sections.items[0] + sections.items[1] + sections.items[2]);
    Shape angles = SHAPE(call, heads->shape.dims[0], heads->shape.dims[2], pairs);
    Tensor *positions = build_conform(call->builder, call_ranked(call, 1, 3, 3),
                                      SHAPE(call, SIZE(3), angles.dims[0], angles.dims[1]));
    const Expr **at = build_indices(call->builder, angles);
    const Expr *row = CONVERT(
        ELEMENT_INDEX, READ(call, positions, section_of(call, sections, at[2]), at[0], at[1]));
    Shape table = build_equal_shape(call->builder, call_tensor(call, 2)->shape,
                                    call_ranked(call, 3, 2, 2)->shape);
    build_equal_size(call->builder, table.dims[1], pairs);
    check_positions(call, positions, table.dims[0]);
    for (int i = 2; i < 4; i++) {
        call->inputs.items[i] = call_value_of(
            call, graph_map(call->graph, angles, READ(call, call_tensor(call, i), row, at[2])));
    }
    return_rotated(call, heads, 2, NULL);
}

const Operator ONNX_ROTARY_OPS[] = {
    {"RotaryEmbedding", "FFF|i", translate_rotary,
     .attributes = "interleaved:b num_heads:i rotary_embedding_dim:i"},
    {"com.microsoft.MRotaryEmbedding", "FiFF", translate_multimodal_rotary,
     .attributes = "interleaved:b is_packed_batching:i mrope_layout:b mrope_section:I! num_heads:i "
                   "rotary_embedding_dim:i scale:f"},
    {"com.microsoft.RotaryEmbedding", "FiFF", translate_fused_rotary,
     .attributes = "interleaved:b is_packed_batching:i num_heads:i rotary_embedding_dim:i scale:f"},
    {0},
};
