// The forms of attention that ONNX Runtime's optimiser and Optimum write.
#include "compiler/import/decompose/bounds.h"
#include "compiler/import/decompose/indexing.h"
#include "compiler/import/onnx/attention.h"
#include "compiler/import/onnx/broadcast.h"
#include "compiler/import/onnx/normalization.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/pad.h"
#include "compiler/import/onnx/product.h"
#include "compiler/import/onnx/quantization.h"
#include "compiler/import/onnx/rotary.h"
#include "compiler/import/onnx/shape.h"
#include "compiler/import/onnx/slice.h"

// Refuses the attributes in `names`, which ends in NULL, and the inputs from `first_input` on.
static void refuse(const Call *call, const char *const *names, int first_input) {
    call_refuse_flags(call, names);
    for (int i = first_input; i < call->inputs.count; i++) {
        if (call_value(call, i)) {
            call_unsupported(call, "input %d: croft reads only the first %d inputs of this op", i,
                             first_input);
        }
    }
}

// A vector has the end of each batch's keys, and may go on with their starts. Any other mask has a
// flag for each key, or for each query and key.
static const Expr *is_unmasked(const Call *call, Tensor *mask, Shape scores) {
    ExprPool *pool = call->pool;
    const Expr **at = build_indices(call->builder, scores);
    if (mask->shape.rank > 3 || mask->shape.rank == 0) {
        call_unsupported(call, "attention mask of rank %d: croft takes ranks 1 to 3",
                         mask->shape.rank);
    }
    if (mask->shape.rank > 1) {
        while (mask->shape.rank < 4) {
            mask = shape_unsqueeze(call, mask, 1);
        }
        return ABOVE(broadcast_read(call, mask, scores), 0);
    }
    const Expr *sizes[] = {mask->shape.dims[0], scores.dims[0]};
    const Expr *plain = EQUAL(sizes[0], sizes[1]);
    build_check(
        call->builder, OR(plain, EQUAL(sizes[0], expr_times(pool, sizes[1], 2))),
        "the mask has {0} entries, but must have one or two for each of the batch's {1} sequences",
        (ExprList){sizes, 2});
    const Expr *key = CONVERT(mask->type, at[3]);
    const Expr *started = LESS_EQUAL(READ(call, mask, ADD(at[0], sizes[1])), key);
    return AND(LESS(key, READ(call, mask, at[0])), OR(plain, started));
}

// A masked key only has a large number taken from its score, as in the models that these replace.
// `past` is the cache before this call, or NULL.
static Tensor *run_masked(const Call *call, AttentionOperands *attention, Tensor *mask,
                          Tensor *bias, const Tensor *past) {
    ExprPool *pool = call->pool;
    Shape scores = build_score_shape(call->builder, attention);
    ElementType wide = element_widened(attention->query->type);
    const Expr **at = build_indices(call->builder, scores);
    attention->bias = bias ? CONVERT(wide, broadcast_read(call, bias, scores)) : NULL;
    if (mask) {
        const Expr *penalty =
            SELECT(is_unmasked(call, mask, scores), expr_float(pool, wide, 0),
                   expr_float(pool, wide, call_real(call, "mask_filter_value", -10000)));
        attention->bias = attention->bias ? ADD(attention->bias, penalty) : penalty;
    }
    if (call_integer(call, "unidirectional", 0)) {
        // The first query follows the past, and the last sees every key, however many there are.
        const Expr *before = past ? past->shape.dims[past->shape.rank - 2] : SIZE(0);
        attention->allowed = LESS_EQUAL(at[3], ADD(at[2], before));
        if (ADD(before, scores.dims[2]) != scores.dims[3]) {
            attention->allowed =
                OR(attention->allowed, EQUAL(expr_plus(pool, at[2], 1), scores.dims[2]));
        }
    }
    return attention_join_heads(call, attention_run(call, attention));
}

// The keys and then the values, each after its part of `past`, which may be NULL.
static Tensor *stacked_cache(const Call *call, Tensor *past, Tensor *keys, Tensor *values) {
    Tensor *parts[2];
    parts[0] = shape_unsqueeze(call, keys, 0);
    parts[1] = shape_unsqueeze(call, values, 0);
    Tensor *fresh = shape_concatenate(call, (TensorList){parts, 2}, 0);
    return past ? shape_concatenate(call, TENSORS(past, fresh), 3) : fresh;
}

// Each of the three projections is a product of its own, so that each can have its own layout.
static void return_self_attention(Call *call, Tensor *const *projections, Tensor *mask,
                                  Tensor *past, Tensor *bias) {
    ExprPool *pool = call->pool;
    int64_t heads = call_integer(call, "num_heads", 0);
    Tensor *parts[3];
    for (int i = 0; i < 3; i++) {
        parts[i] = attention_split_heads(call, projections[i], heads);
    }
    Tensor *present =
        past || call_wants(call, 1) ? stacked_cache(call, past, parts[1], parts[2]) : NULL;
    for (int i = 1; past && i < 3; i++) {
        parts[i] = shape_take(call, present, 0, SIZE(i - 1));
    }
    call_return(call, run_masked(call, &(AttentionOperands){parts[0], parts[1], parts[2]}, mask,
                                 bias, past));
    call_return(call, present);
}

static ExprList projection_sizes(const Call *call, const Expr *total) {
    Shape sizes = build_shape(call->builder, call_integers(call, "qkv_hidden_sizes", 3, 0, 0));
    for (int i = 0; i < 3 && !call_attribute(call, "qkv_hidden_sizes"); i++) {
        sizes.dims[i] = expr_divide(call->pool, total, expr_size(call->pool, 3));
    }
    return (ExprList){sizes.dims, 3};
}

static void translate_self_attention(Call *call) {
    refuse(call, (const char *[]){"do_rotary", "past_present_share_buffer", NULL}, 6);
    Tensor *input = call_ranked(call, 0, 3, 3);
    Tensor *weights = call_ranked(call, 1, 2, 2);
    ExprList sizes = projection_sizes(call, weights->shape.dims[1]);
    TensorList columns = slice_apart(call, weights, 1, sizes);
    TensorList biases = call_ranked(call, 2, 1, 1)
                            ? slice_apart(call, call_tensor(call, 2), 0, sizes)
                            : (TensorList){0};
    Product product = product_of_matrices(2);
    for (int i = 0; i < 3; i++) {
        Tensor *sums = product_of_values(call, &product, call_value(call, 0),
                                         call_value_of(call, columns.items[i]));
        sums = broadcast_apply(call, OP_ADD, sums, biases.count ? biases.items[i] : NULL);
        columns.items[i] = build_convert(call->builder, sums, input->type);
    }
    return_self_attention(call, columns.items, call_tensor(call, 3), call_ranked(call, 4, 5, 5),
                          call_tensor(call, 5));
}

static void translate_quantized_attention(Call *call) {
    refuse(call, (const char *[]){"do_rotary", "past_present_share_buffer", NULL}, 9);
    call_ranked(call, 0, 3, 3);
    call_ranked(call, 1, 2, 2);
    Product product = product_of_matrices(2);
    const OnnxValue *input = quantization_input(call, 0, 3, 6, -1);
    Tensor *sums = product_of_values(call, &product, input, quantization_input(call, 1, 4, 7, -1));
    sums = build_convert(call->builder, broadcast_apply(call, OP_ADD, sums, call_tensor(call, 2)),
                         input->tensor->type);
    TensorList parts = slice_apart(call, sums, 2, projection_sizes(call, sums->shape.dims[2]));
    return_self_attention(call, parts.items, call_tensor(call, 5), call_ranked(call, 8, 5, 5),
                          NULL);
}

// The query, the key or the value. An input of rank 5 packs it and those after it, as
// [batch, time, head, operand, feature].
static Tensor *multi_head_operand(const Call *call, int number) {
    ExprPool *pool = call->pool;
    for (int input = 0; input <= number && input < 2; input++) {
        Tensor *packed = call_tensor(call, input);
        if (packed && packed->shape.rank == 5) {
            build_equal_size(call->builder, packed->shape.dims[3], SIZE(3 - input));
            Tensor *heads = shape_take(call, packed, 3, SIZE(number - input));
            return attention_join_heads(call, shape_move_axis(call, heads, 2, 1));
        }
    }
    return call_required(call, number);
}

static void translate_multi_head(Call *call) {
    ExprPool *pool = call->pool;
    refuse(call, (const char *[]){NULL}, 8);
    Tensor *bias = call_ranked(call, 3, 1, 1);
    const Expr *start = SIZE(0);
    Tensor *parts[3];
    for (int i = 0; i < 3; i++) {
        Tensor *tensor = multi_head_operand(call, i);
        if (bias && tensor->shape.rank == 3) {
            tensor = broadcast_apply(call, OP_ADD, tensor,
                                     slice_along(call, bias, 0, start, tensor->shape.dims[2]));
            start = ADD(start, tensor->shape.dims[2]);
        }
        parts[i] = attention_split_heads(call, tensor, call_integer(call, "num_heads", 0));
        parts[i] =
            i ? attention_after_past(call, call_ranked(call, 5 + i, 4, 4), parts[i]) : parts[i];
    }
    AttentionOperands attention = {parts[0], parts[1], parts[2]};
    call_return(call, run_masked(call, &attention, call_tensor(call, 4), call_tensor(call, 5),
                                 call_tensor(call, 6)));
    call_return(call, parts[1]);
    call_return(call, parts[2]);
    call_return_like_input(call, attention.stages[2]);
}

enum {
    GROUPED_PAST = 3,
    GROUPED_LAST_KEYS = 5,
    GROUPED_TOTAL = 6,
    GROUPED_COSINES = 7,
    GROUPED_SINES = 8,
    GROUPED_POSITIONS = 9,
    GROUPED_BIAS = 10,
    GROUPED_SINKS = 11,
    GROUPED_CACHE_SCALES = 12,
    GROUPED_NORMS = 14,
};

static void split_grouped(const Call *call, Tensor **parts) {
    ExprPool *pool = call->pool;
    int64_t counts[] = {call_positive(call, "num_heads", 0),
                        call_positive(call, "kv_num_heads", 0)};
    if (call_tensor(call, 1) && call_tensor(call, 2)) {
        for (int i = 0; i < 3; i++) {
            parts[i] = attention_split_heads(call, call_ranked(call, i, 3, 3), counts[i > 0]);
        }
        return;
    }
    Tensor *packed =
        attention_split_heads(call, call_ranked(call, 0, 3, 3), counts[0] + (2 * counts[1]));
    TensorList apart =
        slice_apart(call, packed, 1, EXPRS(SIZE(counts[0]), SIZE(counts[1]), SIZE(counts[1])));
    for (int i = 0; i < 3; i++) {
        parts[i] = apart.items[i];
    }
}

// For each batch, how many keys of the past count. A first prompt has none, and is padded at its
// end.
static Tensor *past_lengths(const Call *call, Shape query, const Expr *total) {
    ExprPool *pool = call->pool;
    Shape batch = shape_part(query, 0, 1);
    const Expr *last = own_element(
        call, build_reshape(call->builder, call_tensor(call, GROUPED_LAST_KEYS), batch));
    const Expr *length = SUBTRACT(PLUS(last, 1), CONVERT(last->type, query.dims[2]));
    return graph_map(
        call->graph, batch,
        SELECT(EQUAL(query.dims[2], total), CONSTANT(last, 0), WITH(MAXIMUM, length, 0)));
}

// The last key must be one that is new or in the past, and have a place in the cache.
static void check_last_keys(const Call *call, const Expr *fresh, const Expr *total) {
    ExprPool *pool = call->pool;
    Tensor *last_keys = call_tensor(call, GROUPED_LAST_KEYS);
    const Tensor *keys = call_ranked(call, GROUPED_PAST, 4, 4);
    const Tensor *values = call_ranked(call, GROUPED_PAST + 1, 4, 4);
    call_require(call, !keys == !values, "give both past_key and past_value, or neither");
    const Expr *past =
        keys ? build_equal_shape(call->builder, keys->shape, values->shape).dims[2] : SIZE(0);
    build_check(call->builder, LESS_EQUAL(fresh, total),
                "total_sequence_length is {0}, which is less than the {1} new tokens",
                EXPRS(total, fresh));
    const Expr *is_first = EQUAL(fresh, total);
    const Expr *room = MINIMUM(MAXIMUM(total, past), ADD(past, fresh));
    build_bounds_check(call->builder, last_keys->shape, own_element(call, last_keys),
                       (Bounds){SELECT(is_first, SIZE(0), expr_plus(pool, fresh, -1)), room,
                                "seqlens_k holds {0}, but must be past tokens + new tokens - 1, "
                                "within a KV cache of length {1}",
                                room});
}

// A cache that has room keeps its size, and one that has not grows to the total. It has zeros after
// the new tokens, unless it is updated in place.
static Tensor *updated_cache(const Call *call, Tensor *past, Tensor *fresh, Tensor *lengths,
                             const Expr *total) {
    ExprPool *pool = call->pool;
    if (!past) {
        return fresh;
    }
    past = build_conform(call->builder, past,
                         build_shape_with(call->builder, fresh->shape, 2, past->shape.dims[2]));
    Shape domain =
        build_shape_with(call->builder, fresh->shape, 2, MAXIMUM(total, past->shape.dims[2]));
    const Expr **at = build_indices(call->builder, domain);
    const Expr *old = build_read(call->builder, past, at);
    const Expr *counts = AND(LESS(at[2], past->shape.dims[2]),
                             LESS(at[2], CONVERT(ELEMENT_INDEX, READ(call, lengths, at[0]))));
    Tensor *kept = graph_map(call->graph, domain, SELECT(counts, old, CONSTANT(old, 0)));
    kept->node->may_keep_input = true;
    Tensor *last_keys =
        build_reshape(call->builder, call_tensor(call, GROUPED_LAST_KEYS), lengths->shape);
    const Expr **place = build_indices(call->builder, fresh->shape);
    place[2] = ADD(place[2], CONVERT(ELEMENT_INDEX, READ(call, lengths, place[0])));
    Tensor *cache = build_place(call->builder, kept, fresh, place);
    // A seqlens_k that is too small must not cost a donated cache its first tokens. With this
    // guard, a GPU need not wait for each layer's check of it.
    const Expr *last = CONVERT(ELEMENT_INDEX, READ(call, last_keys, place[0]));
    const Expr *count = fresh->shape.dims[2];
    cache->node->guard = OR(EQUAL(count, total), LESS_EQUAL(expr_plus(pool, count, -1), last));
    cache->node->guards_position = tensor_needs_no_check(call->builder, last_keys);
    return cache;
}

// Whether a query sees a key. `places` has where each query stands among the keys.
static const Expr *grouped_key_is_visible(const Call *call, Shape scores, Tensor *places) {
    ExprPool *pool = call->pool;
    const Expr **at = build_indices(call->builder, scores);
    const Expr *key = CONVERT(places->type, at[3]);
    const Expr *place = READ(call, places, at[0], at[2]);
    Tensor *last_keys = build_reshape(call->builder, call_tensor(call, GROUPED_LAST_KEYS),
                                      shape_part(places->shape, 0, 1));
    const Expr *last = READ(call, last_keys, at[0]);
    const Expr *seen =
        LESS_EQUAL(key, call_integer(call, "causal", 1) ? MINIMUM(place, last) : last);
    int64_t window = call_integer(call, "local_window_size", -1);
    call_require(call, window < 0 || call_integer(call, "causal", 1),
                 "local_window_size must be -1 unless causal is 1");
    return window >= 0 ? AND(seen, LESS(WITH(SUBTRACT, place, (double)window), key)) : seen;
}

// A cache's spare room may hold anything, and even a weight of zero would let a NaN through.
static Tensor *values_in_use(const Call *call, Tensor *values) {
    ExprPool *pool = call->pool;
    const Expr **at = build_indices(call->builder, values->shape);
    Tensor *last_keys = build_reshape(call->builder, call_tensor(call, GROUPED_LAST_KEYS),
                                      shape_part(values->shape, 0, 1));
    const Expr *is_used = LESS_EQUAL(CONVERT(last_keys->type, at[2]), READ(call, last_keys, at[0]));
    const Expr *value = build_read(call->builder, values, at);
    return graph_map(call->graph, values->shape, SELECT(is_used, value, CONSTANT(value, 0)));
}

// An RMS norm of each head of the queries and of the keys, if they have weights for one.
static void normalize_heads(const Call *call, Tensor **parts) {
    double epsilon = call_real(call, "qk_norm_epsilon", 1e-6);
    for (int i = 0; i < 2; i++) {
        Tensor *gains = call_ranked(call, GROUPED_NORMS + i, 1, 1);
        double own = call_real(call, i ? "k_norm_epsilon" : "q_norm_epsilon", epsilon);
        parts[i] = gains ? normalization_rms(call, parts[i], gains, own) : parts[i];
    }
}

// A smooth softmax has a sink of 0.
static const Expr *grouped_sink(const Call *call, Shape scores) {
    if (call_ranked(call, GROUPED_SINKS, 1, 1)) {
        Tensor *sinks = build_conform(call->builder, call_tensor(call, GROUPED_SINKS),
                                      shape_part(scores, 1, 2));
        return READ(call, sinks, build_indices(call->builder, scores)[1]);
    }
    return call_integer(call, "smooth_softmax", 0) == 1 ? expr_float(call->pool, ELEMENT_F32, 0)
                                                        : NULL;
}

// `parts` are the queries and the two caches.
static void return_grouped(Call *call, Tensor *const *parts, Tensor *places) {
    ExprPool *pool = call->pool;
    AttentionOperands attention = {parts[0], parts[1], values_in_use(call, parts[2])};
    Shape scores = build_score_shape(call->builder, &attention);
    attention.allowed = grouped_key_is_visible(call, scores, places);
    attention.sink = grouped_sink(call, scores);
    Tensor *bias = call_ranked(call, GROUPED_BIAS, 4, 4);
    if (bias) {
        bias = pad_along(call, bias, 3, SIZE(0), SUBTRACT(scores.dims[3], bias->shape.dims[3]),
                         expr_constant(pool, bias->type, 0));
        attention.bias = broadcast_read(call, bias, scores);
    }
    call_return(call, attention_join_heads(call, attention_run(call, &attention)));
    call_return(call, parts[1]);
    call_return(call, parts[2]);
}

static void translate_grouped(Call *call) {
    ExprPool *pool = call->pool;
    refuse(call, (const char *[]){"sliding_window_cache", "kv_cache_bit_width", NULL},
           GROUPED_NORMS + 2);
    if (call_value(call, GROUPED_CACHE_SCALES) || call_value(call, GROUPED_CACHE_SCALES + 1)) {
        call_unsupported(
            call, "quantised KV cache (k_scale, v_scale): export the model with a float cache");
    }
    call_required(call, GROUPED_LAST_KEYS);
    Tensor *parts[3];
    split_grouped(call, parts);
    normalize_heads(call, parts);
    const Expr *total = MAXIMUM(call_size(call, GROUPED_TOTAL), SIZE(0));
    check_last_keys(call, parts[0]->shape.dims[2], total);
    Tensor *lengths = past_lengths(call, parts[0]->shape, total);
    Shape times = SHAPE(call, parts[0]->shape.dims[0], parts[0]->shape.dims[2]);
    const Expr **own = build_indices(call->builder, times);
    Tensor *places = graph_map(call->graph, times,
                               ADD(READ(call, lengths, own[0]), CONVERT(lengths->type, own[1])));
    Tensor *given = call_tensor(call, GROUPED_POSITIONS);
    for (int i = 0; i < 2 && call_integer(call, "do_rotary", 0); i++) {
        parts[i] = rotary_apply(call, parts[i], call_tensor(call, GROUPED_COSINES),
                                call_tensor(call, GROUPED_SINES), given ? given : places,
                                call_integer(call, "rotary_interleaved", 0));
    }
    for (int i = 1; i < 3; i++) {
        parts[i] = updated_cache(call, call_ranked(call, GROUPED_PAST + i - 1, 4, 4), parts[i],
                                 lengths, total);
    }
    return_grouped(call, parts, places);
}

#define FUSED_ATTRIBUTES "mask_filter_value:f num_heads:i! scale:f unidirectional:b"

const Operator ONNX_FUSED_ATTENTION_OPS[] = {
    {"com.microsoft.Attention", "FF|FiFFv", translate_self_attention,
     .attributes = FUSED_ATTRIBUTES " do_rotary:b past_present_share_buffer:i qkv_hidden_sizes:I "
                                    "rotary_embedding_dim:i"},
    {"com.microsoft.GroupQueryAttention", "F|FFFFiiFFiFFvvFFv*", translate_grouped,
     .attributes = "causal:b do_rotary:b k_norm_epsilon:f k_quant_type:s kv_cache_bit_width:i "
                   "kv_num_heads:i! local_window_size:i num_heads:i! q_norm_epsilon:f "
                   "qk_norm_epsilon:f qk_output:i rotary_interleaved:b scale:f "
                   "sliding_window_cache:i smooth_softmax:i softcap:f v_quant_type:s"},
    {"com.microsoft.MultiHeadAttention", "F|FFFiFFFv*", translate_multi_head,
     .attributes = FUSED_ATTRIBUTES},
    {"com.microsoft.QAttention", "iiFFF|iiiF", translate_quantized_attention,
     .attributes = FUSED_ATTRIBUTES " do_rotary:b past_present_share_buffer:i"},
    {0},
};
