// Operators that draw random numbers. Each number is a hash of the call's seed, the node, the
// iteration of each loop around it, and its own address, so it is the same on every device.
#include "base/seed.h"
#include "compiler/import/decompose/scan.h"
#include "compiler/import/decompose/softmax.h"
#include "compiler/import/onnx/importer.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/shorthand.h"

static const Expr *scramble(ExprPool *pool, const Expr *x) {
    static const uint32_t FACTORS[] = {0x85EBCA6BU, 0xC2B2AE35U}; // of MurmurHash3's last step
    for (int i = 0; i < 2; i++) {
        x = TIMES(BINARY(XOR, x, WITH(SHIFT_RIGHT_LOGICAL, x, i ? 13 : 16)), FACTORS[i]);
    }
    return BINARY(XOR, x, WITH(SHIFT_RIGHT_LOGICAL, x, 16));
}

static const Expr *seed_word_of_call(const Call *call, int word) {
    Node *node = graph_node(call->graph, NODE_SEED);
    node->size = expr_size(call->pool, word);
    node->symbol = graph_symbol(call->graph, 0, SEED_WORD_MAX);
    return expr_convert(call->pool, ELEMENT_U32, node->symbol);
}

// An f32 between 0 and 1 for each element. Each `stream` of a node is independent.
static const Expr *uniform(const Call *call, Shape shape, int stream) {
    ExprPool *pool = call->pool;
    const Onnx__Attribute *seed = call_attribute(call, "seed");
    uint64_t bits =
        seed ? element_from_double(ELEMENT_F32, seed->real) + (uint64_t)seed->integer : 0;
    for (const Call *site = call; site && !seed; site = site->scope->caller) {
        bits = (bits * 1000003) + (uint64_t)site->node->number;
    }
    const Expr *place = PLUS(scramble(pool, expr_constant(pool, ELEMENT_U32, bits)), stream + 1);
    FOR_EACH (iteration, call->importer->iterations) {
        place = BINARY(XOR, scramble(pool, place), CONVERT(ELEMENT_U32, *iteration));
    }
    const Expr *keys[2];
    for (int i = 0; i < 2; i++) {
        const Expr *word = seed_word_of_call(call, (seed ? SEED_WORD_STATED : SEED_WORD_FRESH) + i);
        keys[i] = scramble(pool, BINARY(XOR, scramble(pool, place), word));
    }
    const Expr *address =
        CONVERT(ELEMENT_U32, shape_address(pool, shape, build_indices(call->builder, shape)));
    const Expr *hash = scramble(pool, BINARY(XOR, scramble(pool, ADD(address, keys[0])), keys[1]));
    return TIMES(PLUS(CONVERT(ELEMENT_F32, WITH(SHIFT_RIGHT_LOGICAL, hash, 9)), 0.5), 0x1p-23);
}

// The variant says whether they are normal. Without an input, an attribute has the shape.
static void translate_random(Call *call) {
    ExprPool *pool = call->pool;
    const Tensor *like = call_tensor(call, 0);
    Shape shape =
        like ? like->shape : build_shape(call->builder, call_constants(call, -1, "shape"));
    call_check_rank(call, shape.rank);
    const Expr *x = uniform(call, shape, 0);
    double low = call_real(call, "low", 0);
    if (call->variant) {
        x = MULTIPLY(UNARY(SQRT, TIMES(UNARY(LOG, x), -2)),
                     UNARY(COS, TIMES(uniform(call, shape, 1), 2 * M_PI)));
        x = PLUS(TIMES(x, call_real(call, "scale", 1)), call_real(call, "mean", 0));
    } else {
        x = PLUS(TIMES(x, call_real(call, "high", 1) - low), low);
    }
    call_return_map(call, shape,
                    CONVERT(call_element(call, "dtype", like ? like->type : ELEMENT_F32), x));
}

static void translate_bernoulli(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *probabilities = call_tensor(call, 0);
    const Expr *hit = LESS(uniform(call, probabilities->shape, 0),
                           CONVERT(ELEMENT_F32, own_element(call, probabilities)));
    call_return_map(call, probabilities->shape,
                    CONVERT(call_element(call, "dtype", probabilities->type), hit));
}

// A class is the number of running sums of probabilities that a draw lies above.
static void translate_multinomial(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *logs = call_ranked(call, 0, 2, 2);
    int64_t count = call_positive(call, "sample_size", 1);
    build_check(call->builder, LESS(SIZE(0), logs->shape.dims[1]),
                "the input has 0 classes to sample from", (ExprList){0});
    Tensor *sums = build_cumulative(
        call->builder, build_softmax(call->builder, logs, INTEGER_LIST(1), SOFTMAX_MULTIPLIES), 1,
        OP_ADD, false);
    Shape domain = SHAPE(call, logs->shape.dims[0], SIZE(count));
    const Expr *batch = build_indices(call->builder, domain)[0];
    const Expr *whole = READ(call, sums, batch, expr_plus(pool, logs->shape.dims[1], -1));
    Tensor *draws = graph_map(call->graph, domain,
                              MULTIPLY(CONVERT(whole->type, uniform(call, domain, 0)), whole));
    Shape steps = shape_part(logs->shape, 1, 2);
    const Expr *above =
        CONVERT(ELEMENT_I32, LESS(READ(call, sums, batch, build_steps(call->builder, steps)[0]),
                                  own_element(call, draws)));
    Tensor *classes = graph_reduce(call->graph, domain, steps, OP_ADD, CONSTANT(above, 0), above);
    call_return(call,
                build_convert(call->builder, classes, call_element(call, "dtype", ELEMENT_I32)));
}

static void translate_dropout(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_tensor(call, 0);
    if (!call_integer(call, "is_test", 1)) {
        call_unsupported(call, "attribute is_test=0: convert the model to opset 12 or later");
    }
    const Expr *training = call_scalar(call, 2, expr_boolean(pool, false));
    const Expr *x = WIDEN(own_element(call, tensor));
    const Expr *ratio =
        SELECT(training, CONVERT(x->type, call_scalar(call, 1, CONSTANT(x, 0.5))), CONSTANT(x, 0));
    const Expr *kept = expr_is(ratio, 0)
                           ? expr_boolean(pool, true)
                           : LESS(ratio, CONVERT(x->type, uniform(call, tensor->shape, 0)));
    call_return_map(call, tensor->shape,
                    CONVERT(tensor->type, SELECT(kept, DIVIDE(x, FROM(1, ratio)), CONSTANT(x, 0))));
    call_return_map(call, tensor->shape,
                    CONVERT(call->opset < 10 ? tensor->type : ELEMENT_I1, kept));
}

const Operator ONNX_RANDOM_OPS[] = {
    {"Bernoulli", "F", translate_bernoulli, .attributes = "dtype:i seed:f"},
    {"Dropout", "F|fB", translate_dropout, .attributes = "is_test:i-6 ratio:f-11 seed:i12-"},
    {"Multinomial", "F", translate_multinomial, .attributes = "dtype:i sample_size:i seed:f"},
    {"RandomNormal", "", translate_random, true,
     .attributes = "dtype:i mean:f scale:f seed:f shape:I!"},
    {"RandomNormalLike", "T", translate_random, true,
     .attributes = "dtype:i mean:f scale:f seed:f"},
    {"RandomUniform", "", translate_random, false,
     .attributes = "dtype:i high:f low:f seed:f shape:I!"},
    {"RandomUniformLike", "T", translate_random, false,
     .attributes = "dtype:i high:f low:f seed:f"},
    {0},
};
