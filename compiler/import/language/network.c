// The feed-forward half of a layer. With experts, each token reads only the weights of those that
// it chose.
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/softmax.h"
#include "compiler/import/decompose/special.h"
#include "compiler/import/language/layers.h"

enum { GATE, UP, GATE_UP, DOWN };

typedef struct {
    Projection gate, up, down;
} Network;

// `first` is the part of its gate, and `stack` has the number of experts, or is empty.
static Network take_network(Assembly *assembly, Part first, Integers stack) {
    Arena *arena = assembly->builder.arena;
    int64_t width = assembly->decoder->width;
    Network network = {
        .down = assembly_projection(assembly, first + DOWN,
                                    integers_join(arena, stack, INTEGER_LIST(width, ANY_SIZE)))};
    int64_t hidden = network.down.matrix.type.dims[stack.count + 1];
    if (!assembly_has_part(assembly, first + GATE) &&
        assembly_has_part(assembly, first + GATE_UP)) {
        network.gate =
            assembly_projection(assembly, first + GATE_UP,
                                integers_join(arena, stack, INTEGER_LIST(2 * hidden, width)));
        network.gate.count = hidden;
        network.up = network.gate;
        network.up.first = hidden;
        return network;
    }
    Integers sizes = integers_join(arena, stack, INTEGER_LIST(hidden, width));
    network.gate = assembly_projection(assembly, first + GATE, sizes);
    network.up = assembly_projection(assembly, first + UP, sizes);
    return network;
}

static Tensor *apply(Assembly *assembly, const Projection *projection, Activations *inputs,
                     Tensor *experts) {
    return experts ? assembly_project_experts(assembly, projection, inputs, experts)
                   : assembly_project(assembly, projection, inputs);
}

static Tensor *run_network(Assembly *assembly, const Network *network, Activations *inputs,
                           Tensor *experts) {
    Builder *builder = &assembly->builder;
    ExprPool *pool = builder->pool;
    Tensor *gates = apply(assembly, &network->gate, inputs, experts);
    Tensor *ups = apply(assembly, &network->up, inputs, experts);
    const Expr *x = build_element(builder, gates);
    x = assembly->decoder->gelu ? special_gelu(pool, x, true)
                                : MULTIPLY(x, special_logistic(pool, x));
    Tensor *gated = graph_map(builder->graph, ups->shape, MULTIPLY(x, build_element(builder, ups)));
    return apply(assembly, &network->down, &(Activations){gated}, experts);
}

// For each token, the experts with the highest scores, as i32. Of equal ones, the first counts.
static Tensor *choose_experts(Builder *builder, Tensor *scores, int64_t count) {
    ExprPool *pool = builder->pool;
    Shape all = shape_part(scores->shape, 2, 3);
    const Expr **at = build_indices(builder, scores->shape);
    const Expr *other[] = {at[0], at[1], build_steps(builder, all)[0]};
    const Expr *own = build_read(builder, scores, at);
    const Expr *rival = build_read(builder, scores, other);
    const Expr *is_tied = EQUAL(own, rival);
    is_tied = AND(is_tied, LESS(other[2], at[2]));
    const Expr *zero = expr_integer(pool, ELEMENT_I32, 0);
    Tensor *ranks = graph_reduce(builder->graph, scores->shape, all, OP_ADD, zero,
                                 expr_convert(pool, ELEMENT_I32, OR(LESS(own, rival), is_tied)));
    Shape chosen = build_shape_with(builder, scores->shape, 2, expr_size(pool, count));
    const Expr *rank = expr_convert(pool, ELEMENT_I32, build_indices(builder, chosen)[2]);
    const Expr *has_rank = EQUAL(build_read(builder, ranks, other), rank);
    return graph_reduce(builder->graph, chosen, all, OP_MAXIMUM, zero,
                        SELECT(has_rank, expr_convert(pool, ELEMENT_I32, other[2]), zero));
}

// What the result of each chosen expert is multiplied by.
static Tensor *shares_of(Assembly *assembly, Tensor *scores, Tensor *experts) {
    Builder *builder = &assembly->builder;
    bool among_chosen = assembly->decoder->normalizes_experts;
    Tensor *all =
        among_chosen ? scores : build_softmax(builder, scores, INTEGER_LIST(2), SOFTMAX_DIVIDES);
    const Expr **at = build_indices(builder, experts->shape);
    at[2] = expr_convert(builder->pool, ELEMENT_INDEX, build_element(builder, experts));
    Tensor *chosen = build_view(builder, all, experts->shape, at);
    return among_chosen ? build_softmax(builder, chosen, INTEGER_LIST(2), SOFTMAX_DIVIDES) : chosen;
}

static Tensor *run_experts(Assembly *assembly, Activations *inputs) {
    Builder *builder = &assembly->builder;
    ExprPool *pool = builder->pool;
    const Decoder *decoder = assembly->decoder;
    Projection router =
        assembly_projection(assembly, PART_ROUTER, INTEGER_LIST(ANY_SIZE, decoder->width));
    if (decoder->chosen_experts < 1 || decoder->chosen_experts > router.count ||
        router.count > MAX_EXPERTS) {
        assembly_fail(assembly, STATUS_INVALID,
                      "it cannot choose %lld of %lld experts, of which the limit is %d",
                      (long long)decoder->chosen_experts, (long long)router.count, MAX_EXPERTS);
        return inputs->floats;
    }
    Network network = take_network(assembly, PART_EXPERT_GATE, INTEGER_LIST(router.count));
    Tensor *scores = assembly_project(assembly, &router, inputs);
    Tensor *experts = choose_experts(builder, scores, decoder->chosen_experts);
    Tensor *shares = shares_of(assembly, scores, experts);
    Tensor *results = run_network(assembly, &network, inputs, experts);
    Shape steps = shape_part(experts->shape, 2, 3);
    const Expr **at = build_indices(builder, inputs->floats->shape);
    const Expr *place[] = {at[0], at[1], build_steps(builder, steps)[0], at[2]};
    const Expr *result = build_read(builder, results, place);
    const Expr *share = build_read(builder, shares, place);
    return graph_reduce(builder->graph, inputs->floats->shape, steps, OP_ADD, CONSTANT(result, 0),
                        MULTIPLY(share, result));
}

Tensor *layer_network(Assembly *assembly, Tensor *hidden) {
    Activations inputs = {hidden};
    if (assembly->decoder->family->experts && !assembly_has_part(assembly, PART_DOWN)) {
        return run_experts(assembly, &inputs);
    }
    Network network = take_network(assembly, PART_GATE, (Integers){0});
    return run_network(assembly, &network, &inputs, NULL);
}
