// Attention whose past is one matrix for each head, as in Gated DeltaNet, and its gates.
#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/special.h"
#include "compiler/import/onnx/activation.h"
#include "compiler/import/onnx/attention.h"
#include "compiler/import/onnx/broadcast.h"
#include "compiler/import/onnx/operators.h"

enum { INPUT_STATE = 3, INPUT_DECAY = 4, INPUT_RATE = 5 };
// The place of an update_rule has these bits.
enum { LACKS_DECAY = 1, LACKS_DELTA = 2 };
enum { BATCH, HEAD, KEY, VALUE };

// Its tensors have the axes batch, head, time and feature.
typedef struct {
    const Call *call;
    Shape state;
    Tensor *query, *key, *value;
    Tensor *kept; // NULL, or the factor that the state decays by
    Tensor *rate; // NULL, or how much of the value's error a step corrects
} Recurrence;

// The element for a head of `domain`. Neighbours share one where the tensor has fewer heads, and
// all features share one where it has a single feature.
static const Expr *element_for(const Call *call, Tensor *tensor, Shape domain, const Expr *time,
                               const Expr *feature) {
    ExprPool *pool = call->pool;
    const Expr **at = build_indices(call->builder, domain);
    const Expr *head = DIVIDE(at[HEAD], DIVIDE(domain.dims[HEAD], tensor->shape.dims[HEAD]));
    feature = expr_is(tensor->shape.dims[3], 1) ? SIZE(0) : feature;
    return CONVERT(ELEMENT_F32, READ(call, tensor, at[BATCH], head, time, feature));
}

// For each head of `domain`, the rows of its state added up with these weights, which are over
// step 0.
static const Expr *recall(const Recurrence *recurrence, Tensor *state, Shape domain,
                          const Expr *weight) {
    const Call *call = recurrence->call;
    ExprPool *pool = call->pool;
    Shape keys = shape_part(recurrence->state, KEY, VALUE);
    const Expr **at = build_indices(call->builder, domain);
    const Expr *head = DIVIDE(at[HEAD], DIVIDE(domain.dims[HEAD], recurrence->state.dims[HEAD]));
    const Expr *row =
        READ(call, state, at[BATCH], head, build_steps(call->builder, keys)[0], at[2]);
    return own_element(call, graph_reduce(call->graph, domain, keys, OP_ADD, CONSTANT(row, 0),
                                          MULTIPLY(weight, row)));
}

static Tensor *next_state(const Recurrence *recurrence, Tensor *state, const Expr *time) {
    const Call *call = recurrence->call;
    ExprPool *pool = call->pool;
    Shape shape = recurrence->state;
    Shape values = build_shape_without(call->builder, shape, KEY);
    const Expr **at = build_indices(call->builder, shape);
    const Expr *fresh =
        element_for(call, recurrence->value, values, time, build_indices(call->builder, values)[2]);
    if (recurrence->rate) {
        const Expr *step = build_steps(call->builder, shape_part(shape, KEY, VALUE))[0];
        const Expr *key = element_for(call, recurrence->key, values, time, step);
        if (recurrence->kept) {
            key = MULTIPLY(key, element_for(call, recurrence->kept, values, time, step));
        }
        fresh = SUBTRACT(fresh, recall(recurrence, state, values, key));
        fresh = MULTIPLY(fresh, element_for(call, recurrence->rate, values, time, NULL));
    }
    fresh = READ(call, graph_map(call->graph, values, fresh), at[BATCH], at[HEAD], at[VALUE]);
    fresh = MULTIPLY(element_for(call, recurrence->key, shape, time, at[KEY]), fresh);
    const Expr *old = expr_leaf(pool, OP_STATE, ELEMENT_F32, 0);
    if (recurrence->kept) {
        old = MULTIPLY(old, element_for(call, recurrence->kept, shape, time, at[KEY]));
    }
    // A scatter, so that the state is updated where it lies.
    const Expr *sum = ADD(old, fresh);
    Node *update = build_scatter_node(call->builder, TENSORS(state), at, (ExprList){&sum, 1});
    update->domain = shape;
    return update->results.items[0];
}

// An input of [batch, time, heads times `features`], where the state has a multiple of its heads.
static Tensor *split_input(const Call *call, int input, int64_t heads, const Expr *features) {
    ExprPool *pool = call->pool;
    Shape shape = build_shape_with(call->builder, call_tensor(call, 0)->shape, 2,
                                   expr_times(pool, features, heads));
    return attention_split_heads(
        call, build_conform(call->builder, call_tensor(call, input), shape), heads);
}

static int64_t width_of(const Call *call, int input) {
    const Tensor *tensor = call_ranked(call, input, 3, 3);
    call_require(call, tensor, "input %d is missing, and this update_rule needs it", input);
    const Expr *width = tensor->shape.dims[2];
    call_require(call, expr_is_constant(width) && width->value > 0,
                 "the last axis of input %d must be static, and not 0", input);
    return width->value;
}

static Recurrence take_inputs(const Call *call) {
    ExprPool *pool = call->pool;
    int64_t queries = call_integer(call, "q_num_heads", 0);
    int64_t heads = call_integer(call, "v_num_heads", 0);
    heads = heads ? heads : call_integer(call, "kv_num_heads", 0);
    call_require(call, queries > 0 && heads > 0 && (queries % heads == 0 || heads % queries == 0),
                 "it has %lld query heads and %lld value heads, but one must be a positive "
                 "multiple of the other",
                 (long long)queries, (long long)heads);
    int64_t depth = width_of(call, 0) / queries;
    int64_t keys = depth ? width_of(call, 1) / depth : 0;
    call_require(call, keys > 0 && heads % keys == 0,
                 "its %lld value heads are not a multiple of its %lld key heads", (long long)heads,
                 (long long)keys);
    Shape state = SHAPE(call, call_tensor(call, 0)->shape.dims[0], SIZE(heads), SIZE(depth),
                        SIZE(width_of(call, 2) / heads));
    Recurrence recurrence = {call, state, split_input(call, 0, queries, SIZE(depth))};
    recurrence.key = split_input(call, 1, keys, SIZE(depth));
    recurrence.value = split_input(call, 2, heads, state.dims[VALUE]);
    int rule = call_choice(call, "update_rule", "gated_delta|delta|gated|linear");
    if (!(rule & LACKS_DECAY)) {
        Tensor *decay = split_input(call, INPUT_DECAY, heads,
                                    SIZE(width_of(call, INPUT_DECAY) == heads ? 1 : depth));
        recurrence.kept =
            graph_map(call->graph, decay->shape, UNARY(EXP, WIDEN(own_element(call, decay))));
    }
    if (!(rule & LACKS_DELTA)) {
        recurrence.rate =
            split_input(call, INPUT_RATE, width_of(call, INPUT_RATE) == 1 ? 1 : heads, SIZE(1));
    }
    return recurrence;
}

static void translate_linear_attention(Call *call) {
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    call_support_only(call, "state_window", 0);
    Recurrence recurrence = take_inputs(call);
    Shape shape = recurrence.state;
    Tensor *past = call_ranked(call, INPUT_STATE, 4, 4);
    Tensor *state = past ? build_convert(builder, build_conform(builder, past, shape), ELEMENT_F32)
                         : build_zeros(builder, ELEMENT_F32, shape);
    const Expr *length = recurrence.query->shape.dims[2];
    Shape row =
        SHAPE(call, shape.dims[BATCH],
              MAXIMUM(shape.dims[HEAD], recurrence.query->shape.dims[HEAD]), shape.dims[VALUE]);
    Tensor *outputs = build_zeros(builder, ELEMENT_F32, shape_insert(call, row, 2, length));
    double scale = call_real(call, "scale", 0);
    scale = scale != 0 ? scale : 1 / sqrt((double)shape.dims[KEY]->value);

    OpenLoop loop = build_loop_begin(builder, length, TENSORS(state, outputs));
    state = next_state(&recurrence, loop.carried.items[0], loop.counter);
    const Expr *step = build_steps(builder, shape_part(shape, KEY, VALUE))[0];
    const Expr *query = element_for(call, recurrence.query, row, loop.counter, step);
    Tensor *output =
        graph_map(call->graph, row, TIMES(recall(&recurrence, state, row, query), scale));
    const Expr **at = build_indices(builder, row);
    outputs = build_place(builder, loop.carried.items[1], output,
                          (const Expr *[]){at[BATCH], at[HEAD], loop.counter, at[2]});
    TensorList results = build_loop_end(builder, &loop, TENSORS(state, outputs));
    call_return_like_input(call, attention_join_heads(call, results.items[1]));
    call_return(
        call, build_convert(builder, results.items[0], (past ? past : call_tensor(call, 0))->type));
}

// The logarithm of the decay, and the rate.
static void translate_gates(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *raw = build_convert(call->builder, call_ranked(call, 0, 3, 3), ELEMENT_F32);
    Tensor *decay = broadcast_apply(call, OP_ADD, raw, call_tensor(call, 1));
    decay = graph_map(call->graph, decay->shape,
                      activation_find("Softplus")->apply(pool, own_element(call, decay), 0, 0));
    call_return_like_input(call, broadcast_apply(call, OP_MULTIPLY, decay, call_tensor(call, 2)));
    Tensor *rate = call_tensor(call, 3);
    if (rate) {
        call_return_map(
            call, rate->shape,
            CONVERT(rate->type, special_logistic(pool, WIDEN(own_element(call, rate)))));
    }
}

#define LINEAR_ATTRIBUTES "chunk_size:i kv_num_heads:i! q_num_heads:i! scale:f update_rule:s"

const Operator ONNX_LINEAR_ATTENTION_OPS[] = {
    {"LinearAttention", "FFF|fFF", translate_linear_attention,
     .attributes = LINEAR_ATTRIBUTES " v_num_heads:i29-"},
    {"com.microsoft.LinearAttention", "FFF|fFF", translate_linear_attention,
     .attributes = LINEAR_ATTRIBUTES " state_window:i"},
    {"com.microsoft.LinearAttentionGate", "Fff|F", translate_gates},
    {0},
};
