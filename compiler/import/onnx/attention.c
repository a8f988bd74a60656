#include "compiler/import/onnx/attention.h"

#include "compiler/import/onnx/broadcast.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/pad.h"
#include "compiler/import/onnx/shape.h"
#include "compiler/import/onnx/slice.h"

Tensor *attention_split_heads(const Call *call, Tensor *tensor, int64_t heads) {
    ExprPool *pool = call->pool;
    if (tensor->shape.rank == 4) {
        return tensor;
    }
    call_require(call, tensor->shape.rank == 3 && heads > 0,
                 "queries, keys and values must have rank 4, or rank 3 with an attribute that "
                 "gives the number of heads");
    const Expr *const *dims = tensor->shape.dims;
    Shape split = SHAPE(call, dims[0], dims[1], SIZE(heads), DIVIDE(dims[2], SIZE(heads)));
    return shape_move_axis(call, build_reshape(call->builder, tensor, split), 2, 1);
}

Tensor *attention_join_heads(const Call *call, Tensor *tensor) {
    const Expr *const *dims = tensor->shape.dims;
    Shape joined = SHAPE(call, dims[0], dims[2], expr_multiply(call->pool, dims[1], dims[3]));
    return build_reshape(call->builder, shape_move_axis(call, tensor, 1, 2), joined);
}

Tensor *attention_after_past(const Call *call, Tensor *past, Tensor *tensor) {
    return past ? shape_concatenate(call, TENSORS(past, tensor), 2) : tensor;
}

static Tensor *for_each_head(const Call *call, Tensor *tensor, const Expr *heads) {
    ExprPool *pool = call->pool;
    const Expr *sharing = DIVIDE(heads, tensor->shape.dims[1]);
    if (heads == tensor->shape.dims[1]) {
        return tensor;
    }
    build_matching_size(call->builder, MULTIPLY(sharing, tensor->shape.dims[1]), heads,
                        "the {1} query heads are not a multiple of the key and value heads");
    Shape domain = build_shape_with(call->builder, tensor->shape, 1, heads);
    const Expr **position = build_indices(call->builder, domain);
    position[1] = DIVIDE(position[1], sharing);
    return build_view(call->builder, tensor, domain, position);
}

Tensor *attention_run(const Call *call, AttentionOperands *attention) {
    const Expr *heads = attention->query->shape.dims[1];
    AttentionOperands operands = *attention;
    operands.key = for_each_head(call, attention->key, heads);
    operands.value = for_each_head(call, attention->value, heads);
    // To ONNX Runtime's own ops, a scale of 0 means the default.
    double scale = call_real(call, "scale", 0);
    bool stated =
        scale != 0 || (call_attribute(call, "scale") && !*onnx_domain(call->node->domain));
    operands.scale = stated ? &scale : NULL;
    operands.cap = call_real(call, "softcap", 0);
    operands.softmax = SOFTMAX_GUARDED;
    Tensor *result = build_attention(call->builder, &operands);
    for (size_t i = 0; i < COUNT_OF(operands.stages); i++) {
        attention->stages[i] = operands.stages[i];
    }
    return result;
}

// A mask that is shorter than the keys allows none of those beyond it.
static void apply_mask(const Call *call, AttentionOperands *attention, Tensor *mask) {
    ExprPool *pool = call->pool;
    Shape scores = build_score_shape(call->builder, attention);
    int last = mask->shape.rank - 1;
    bool boolean = mask->type == ELEMENT_I1;
    const Expr *length = mask->shape.dims[last];
    if (call->opset >= 24 && !expr_is(length, 1)) {
        mask = pad_along(call, mask, last, SIZE(0), SUBTRACT(scores.dims[3], length),
                         expr_float(pool, mask->type, boolean ? 0 : -INFINITY));
    }
    *(boolean ? &attention->allowed : &attention->bias) = broadcast_read(call, mask, scores);
}

// The queries are the last of the keys that count: those of the past, or those that are not
// padding.
static const Expr *allowed_keys(const Call *call, Shape scores) {
    ExprPool *pool = call->pool;
    const Expr **at = build_indices(call->builder, scores);
    const Expr *allowed = expr_boolean(pool, true);
    const Expr *before = call_tensor(call, 4) ? call_tensor(call, 4)->shape.dims[2] : SIZE(0);
    if (call_tensor(call, 6)) {
        const Expr *count =
            CONVERT(ELEMENT_INDEX, broadcast_read_along(call, call_tensor(call, 6), scores, 0));
        slice_check_lengths(call, call_tensor(call, 6), scores.dims[3]);
        allowed = LESS(at[3], count);
        before = SUBTRACT(count, scores.dims[2]);
    }
    const Expr *own = ADD(at[2], before);
    int64_t left = call_integer(call, "left_window_size", -1);
    int64_t right =
        call_integer(call, "is_causal", 0) ? 0 : call_integer(call, "right_window_size", -1);
    allowed = left >= 0 ? AND(allowed, LESS_EQUAL(expr_plus(pool, own, -left), at[3])) : allowed;
    return right >= 0 ? AND(allowed, LESS_EQUAL(at[3], expr_plus(pool, own, right))) : allowed;
}

static void translate_attention(Call *call) {
    ExprPool *pool = call->pool;
    call_require(call, !call_value(call, 4) == !call_value(call, 5),
                 "give both past_key and past_value, or neither");
    call_require(call, !call_value(call, 4) || !call_value(call, 6),
                 "nonpad_kv_seqlen and past_key cannot both be given");
    int64_t shared_heads = call_integer(call, "kv_num_heads", 0);
    AttentionOperands attention = {
        attention_split_heads(call, call_tensor(call, 0), call_integer(call, "q_num_heads", 0))};
    attention.key =
        attention_after_past(call, call_ranked(call, 4, 4, 4),
                             attention_split_heads(call, call_tensor(call, 1), shared_heads));
    attention.value =
        attention_after_past(call, call_ranked(call, 5, 4, 4),
                             attention_split_heads(call, call_tensor(call, 2), shared_heads));
    if (call_ranked(call, 3, 1, 4)) {
        apply_mask(call, &attention, call_tensor(call, 3));
    }
    const Expr *allowed = allowed_keys(call, build_score_shape(call->builder, &attention));
    attention.allowed = attention.allowed ? AND(attention.allowed, allowed) : allowed;
    Tensor *result = attention_run(call, &attention);
    call_return(call, call_tensor(call, 0)->shape.rank == 3 ? attention_join_heads(call, result)
                                                            : result);
    call_return(call, attention.key);
    call_return(call, attention.value);
    int64_t stage = call_within(call, "qk_matmul_output_mode", 0, 0, 3);
    call_return(call, build_convert(call->builder, attention.stages[stage], result->type));
}

const Operator ONNX_ATTENTION_OPS[] = {
    {"Attention", "FFf|tFfi", translate_attention,
     .attributes = "is_causal:b kv_num_heads:i left_window_size:i25- q_num_heads:i "
                   "qk_matmul_output_mode:i right_window_size:i25- scale:f softcap:f "
                   "softmax_precision:i"},
    {0},
};
