// Self-attention with rotary positions, over a cache in which each sequence has its own length.
#include "compiler/import/decompose/attention.h"

#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/movement.h"
#include "compiler/import/decompose/rotary.h"
#include "compiler/import/language/layers.h"

enum { QUERIES, KEYS, VALUES };

// That of a new token, as an i32.
static const Expr *position_of(Assembly *assembly, const Expr *sequence, const Expr *time) {
    ExprPool *pool = assembly->builder.pool;
    const Expr *start = build_read(&assembly->builder, assembly->starts, &sequence);
    return ADD(start, expr_convert(pool, ELEMENT_I32, time));
}

static Angles angles_of(Assembly *assembly, RotaryKind kind, const Expr *length, Tensor *is_long) {
    Builder *builder = &assembly->builder;
    ExprPool *pool = builder->pool;
    const Decoder *decoder = assembly->decoder;
    Weight frequencies = assembly_take(assembly, rotary_weight_name(kind), INTEGER_LIST(ANY_SIZE));
    int64_t pairs = frequencies.type.dims[0];
    if (2 * pairs > decoder->head_size) {
        assembly_fail(assembly, STATUS_INVALID,
                      "the rotary embedding covers %lld features, but the head size is only %lld",
                      2 * (long long)pairs, (long long)decoder->head_size);
        pairs = 1;
    }
    Shape domain = build_shape_plus(builder, assembly->starts->shape, length);
    domain = build_shape_plus(builder, domain, expr_size(pool, pairs));
    const Expr **at = build_indices(builder, domain);
    const Expr *frequency = weight_element(assembly, &frequencies, at + 2);
    if (is_long) {
        Weight slower =
            assembly_take(assembly, rotary_weight_name(ROTARY_LONG), INTEGER_LIST(pairs));
        const Expr *chosen = build_read(builder, is_long, at);
        frequency = SELECT(chosen, weight_element(assembly, &slower, at + 2), frequency);
    }
    const Expr *angle =
        MULTIPLY(expr_convert(pool, ELEMENT_F32, position_of(assembly, at[0], at[1])), frequency);
    double scale = kind == ROTARY_LOCAL ? decoder->local_rotary_scale : decoder->rotary_scale;
    Angles angles = {graph_map(builder->graph, domain, TIMES(UNARY(COS, angle), scale))};
    angles.sines = graph_map(builder->graph, domain, TIMES(UNARY(SIN, angle), scale));
    return angles;
}

void layer_prepare_angles(Assembly *assembly, const Expr *length, Tensor *is_long) {
    Angles *angles = assembly->angles;
    angles[ROTARY_USUAL] = angles_of(assembly, ROTARY_USUAL, length, is_long);
    angles[ROTARY_LOCAL] = assembly->decoder->family->local_rotary
                               ? angles_of(assembly, ROTARY_LOCAL, length, NULL)
                               : angles[ROTARY_USUAL];
}

static Tensor *rotate(Assembly *assembly, Tensor *heads) {
    Builder *builder = &assembly->builder;
    const Decoder *decoder = assembly->decoder;
    Angles angles =
        assembly->angles[decoder->windows.items[assembly->layer] ? ROTARY_LOCAL : ROTARY_USUAL];
    Rotary rotary = build_rotary_begin(builder, heads, angles.sines->shape.dims[2],
                                       decoder->from_gguf && decoder->family->permuted);
    const Expr *cosine = build_read(builder, angles.cosines, rotary.place);
    return build_rotary_end(builder, &rotary, cosine,
                            build_read(builder, angles.sines, rotary.place));
}

// Gives each of the three as [batch, heads, length, head size]. Each is a product of its own, even
// where one matrix holds them all.
static void project_heads(Assembly *assembly, Tensor *hidden, Tensor **parts) {
    Builder *builder = &assembly->builder;
    const Decoder *decoder = assembly->decoder;
    Activations inputs = {hidden};
    bool is_fused = assembly_has_part(assembly, PART_QUERY_KEY_VALUE);
    int64_t all_rows = (decoder->heads + (2 * decoder->kv_heads)) * decoder->head_size;
    Projection projection = is_fused ? assembly_projection(assembly, PART_QUERY_KEY_VALUE,
                                                           INTEGER_LIST(all_rows, decoder->width))
                                     : (Projection){0};
    for (int i = QUERIES; i <= VALUES; i++) {
        int64_t heads = i == QUERIES ? decoder->heads : decoder->kv_heads;
        int64_t rows = heads * decoder->head_size;
        if (!is_fused) {
            projection =
                assembly_projection(assembly, PART_QUERY + i, INTEGER_LIST(rows, decoder->width));
        }
        projection.count = rows;
        Tensor *part = assembly_project(assembly, &projection, &inputs, NULL);
        projection.first += rows;
        Shape split = build_shape_with(builder, part->shape, 2, expr_size(builder->pool, heads));
        split = build_shape_plus(builder, split, expr_size(builder->pool, decoder->head_size));
        part = build_reshape(builder, part, split);
        if (i != VALUES && decoder->family->head_norms) {
            part = assembly_norm(assembly, PART_QUERY_NORM + i, part);
        }
        part = build_transpose(builder, part, INTEGER_LIST(0, 2, 1, 3));
        parts[i] = i == VALUES ? part : rotate(assembly, part);
    }
}

static Tensor *write_cache(Assembly *assembly, Tensor *cache, Tensor *fresh) {
    Builder *builder = &assembly->builder;
    ExprPool *pool = builder->pool;
    const Expr **place = build_indices(builder, fresh->shape);
    const Expr *start =
        expr_convert(pool, ELEMENT_INDEX, build_read(builder, assembly->starts, place));
    place[2] = ADD(place[2], start);
    cache = build_place(builder, cache, build_convert(builder, fresh, cache->type), place);
    cache->node->guards_position = true;
    return cache;
}

// The cache as each head of the queries sees it. Past a sequence's end it may hold anything, and
// even a weight of zero would let a NaN among the values through.
static Tensor *read_cache(Assembly *assembly, Tensor *cache, const Tensor *queries, bool cleared) {
    Builder *builder = &assembly->builder;
    ExprPool *pool = builder->pool;
    const Decoder *decoder = assembly->decoder;
    Shape domain = build_shape_with(builder, cache->shape, 1, queries->shape.dims[1]);
    const Expr **at = build_indices(builder, domain);
    at[1] = DIVIDE(at[1], expr_size(pool, decoder->heads / decoder->kv_heads));
    const Expr *element = build_read(builder, cache, at);
    if (cleared) {
        const Expr *end = position_of(assembly, at[0], queries->shape.dims[2]);
        element = SELECT(LESS(expr_convert(pool, ELEMENT_I32, at[2]), end), element,
                         CONSTANT(element, 0));
    }
    return graph_map(builder->graph, domain, element);
}

static const Expr *key_is_visible(Assembly *assembly, Shape scores) {
    ExprPool *pool = assembly->builder.pool;
    const Expr **at = build_indices(&assembly->builder, scores);
    const Expr *key = expr_convert(pool, ELEMENT_I32, at[3]);
    const Expr *own = position_of(assembly, at[0], at[2]);
    int64_t window = assembly->decoder->windows.items[assembly->layer];
    const Expr *is_earlier = LESS_EQUAL(key, own);
    return window ? AND(is_earlier, LESS(WITH(SUBTRACT, own, (double)window), key)) : is_earlier;
}

Tensor *layer_attention(Assembly *assembly, Tensor *hidden, Tensor **caches) {
    Builder *builder = &assembly->builder;
    const Decoder *decoder = assembly->decoder;
    Tensor *parts[3];
    project_heads(assembly, hidden, parts);
    for (int i = KEYS; i <= VALUES; i++) {
        caches[i - KEYS] = write_cache(assembly, caches[i - KEYS], parts[i]);
        parts[i] = read_cache(assembly, caches[i - KEYS], parts[QUERIES], i == VALUES);
    }
    AttentionOperands operands = {parts[QUERIES],
                                  parts[KEYS],
                                  parts[VALUES],
                                  .scale = &decoder->attention_scale,
                                  .cap = decoder->attention_cap,
                                  .softmax = SOFTMAX_GUARDED};
    operands.allowed = key_is_visible(assembly, build_score_shape(builder, &operands));
    Tensor *heads =
        build_transpose(builder, build_attention(builder, &operands), INTEGER_LIST(0, 2, 1, 3));
    const Expr *features = expr_size(builder->pool, decoder->heads * decoder->head_size);
    return build_reshape(builder, heads, build_shape_with(builder, hidden->shape, 2, features));
}
