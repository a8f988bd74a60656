// A decoder's mixture of experts: its router, and a stack of gated networks.
#include "compiler/import/decompose/experts.h"

#include "compiler/import/language/layers.h"
#include "compiler/import/language/network.h"

typedef struct {
    Assembly *assembly;
    const Network *network;
} Stack;

static Tensor *run_stack(void *context, Tensor *inputs, Tensor *experts) {
    const Stack *stack = context;
    return network_run(stack->assembly, stack->network, &(Activations){inputs}, experts);
}

Tensor *layer_experts(Assembly *assembly, Tensor *hidden) {
    Builder *builder = &assembly->builder;
    const Decoder *decoder = assembly->decoder;
    Projection router =
        assembly_projection(assembly, PART_ROUTER, INTEGER_LIST(ANY_SIZE, decoder->width));
    if (decoder->chosen_experts < 1 || decoder->chosen_experts > router.count ||
        router.count > MAX_EXPERTS) {
        assembly_fail(assembly, STATUS_INVALID,
                      "the model picks %lld of %lld experts for each token, but must pick from 1 "
                      "to all of them, and may have at most %d",
                      (long long)decoder->chosen_experts, (long long)router.count, MAX_EXPERTS);
        return hidden;
    }
    Network network = network_take(assembly, PART_EXPERT_GATE, INTEGER_LIST(router.count));
    Tensor *scores = assembly_project(assembly, &router, &(Activations){hidden}, NULL);
    Tensor *experts = build_expert_choice(builder, scores, decoder->chosen_experts);
    Tensor *shares = build_expert_shares(builder, scores, experts, decoder->normalizes_experts);
    Experts networks = {router.count, &(Stack){assembly, &network}, run_stack};
    return build_mixture(builder, &networks, hidden, experts, shares);
}
