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

Tensor *rotary_turn(const Call *call, Tensor *tensor, Tensor *cosines, Tensor *sines,
                    Tensor *positions, bool interleaved) {
    ExprPool *pool = call->pool;
    Shape shape = tensor->shape;
    int rank = positions ? 2 : 3;
    call_require(call, cosines && sines && cosines->shape.rank == rank && sines->shape.rank == rank,
                 "the tables of cosines and sines must have rank %d", rank);
    const Expr *pairs =
        build_equal_shape(call->builder, cosines->shape, sines->shape).dims[rank - 1];
    if (positions) {
        const Expr *rows = cosines->shape.dims[0];
        build_bounds_check(
            call->builder, positions->shape, own_element(call, positions),
            (Bounds){SIZE(0), rows, "position {0} is outside a rotary table of {1} rows", rows});
    }
    const Expr *turned = expr_times(pool, pairs, 2);
    build_check(call->builder, LESS_EQUAL(turned, shape.dims[3]),
                "the tables turn {0} features, and a head has {1}",
                (ExprList){(const Expr *[]){turned, shape.dims[3]}, 2});
    Rotary rotary = build_rotary_begin(call->builder, tensor, pairs, interleaved);
    Shape angles = SHAPE(call, shape.dims[0], shape.dims[2], pairs);
    const Expr *cosine = read_table(call, cosines, positions, angles, rotary.place);
    const Expr *sine = read_table(call, sines, positions, angles, rotary.place);
    return build_rotary_end(call->builder, &rotary, cosine, sine);
}

static void return_rotated(Call *call, Tensor *heads, int tables, Tensor *positions) {
    ExprPool *pool = call->pool;
    Tensor *halves[2];
    int64_t turned = call_integer(call, "rotary_embedding_dim", 0);
    for (int i = 0; i < 2; i++) {
        halves[i] = call_ranked(call, tables + i, 2, 3);
        int last = halves[i]->shape.rank - 1;
        if (turned > 0) {
            const Expr *pairs = halves[i]->shape.dims[last];
            build_check(
                call->builder, LESS_EQUAL(SIZE(turned / 2), pairs),
                "the attribute rotary_embedding_dim is more than twice the tables' {0} columns",
                (ExprList){&pairs, 1});
            halves[i] = slice_along(call, halves[i], last, SIZE(0), SIZE(turned / 2));
        }
    }
    Tensor *result = rotary_turn(call, heads, halves[0], halves[1], positions,
                                 call_integer(call, "interleaved", 0));
    call_return(call, call_tensor(call, 0)->shape.rank == 3 ? attention_join_heads(call, result)
                                                            : result);
}

static void translate_rotary(Call *call) {
    Tensor *heads =
        attention_split_heads(call, call_tensor(call, 0), call_integer(call, "num_heads", 0));
    return_rotated(call, heads, 1, call_tensor(call, 3));
}

// A single position is that of the first time. The tables tell the size of a head.
static void translate_fused_rotary(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_ranked(call, 0, 3, 4);
    if (call_real(call, "scale", 1) != 1 || call_integer(call, "is_packed_batching", 0)) {
        call_unsupported(call, "scale or is_packed_batching");
    }
    const Expr *count = DIVIDE(tensor->shape.dims[2],
                               expr_times(pool, call_ranked(call, 2, 2, 2)->shape.dims[1], 2));
    int64_t stated = call_integer(call, "num_heads", 0);
    Tensor *heads = attention_split_heads(
        call, tensor, stated || !expr_is_constant(count) ? stated : count->value);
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

const Operator ONNX_ROTARY_OPS[] = {
    {"RotaryEmbedding", "FFF|i", translate_rotary,
     .attributes = "interleaved:b num_heads:i rotary_embedding_dim:i"},
    {"com.microsoft.RotaryEmbedding", "FiFF", translate_fused_rotary,
     .attributes = "interleaved:b is_packed_batching:i num_heads:i rotary_embedding_dim:i scale:f"},
    {0},
};
