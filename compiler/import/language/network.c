#include "compiler/import/language/network.h"

#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/special.h"

enum { GATE, UP, GATE_UP, DOWN };

Network network_take(Assembly *assembly, Part first, Integers stack) {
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

Tensor *network_run(Assembly *assembly, const Network *network, Activations *inputs,
                    Tensor *experts) {
    Builder *builder = &assembly->builder;
    ExprPool *pool = builder->pool;
    Tensor *gates = assembly_project(assembly, &network->gate, inputs, experts);
    Tensor *ups = assembly_project(assembly, &network->up, inputs, experts);
    const Expr *x = build_element(builder, gates);
    x = assembly->decoder->gelu ? special_gelu(pool, x, true)
                                : MULTIPLY(x, special_logistic(pool, x));
    Tensor *gated = graph_map(builder->graph, ups->shape, MULTIPLY(x, build_element(builder, ups)));
    return assembly_project(assembly, &network->down, &(Activations){gated}, experts);
}
