#include "compiler/compiler.h"

#include "compiler/passes/passes.h"
#include "compiler/plan/emit.h"

static const struct {
    const char *name;
    Pass *run;
} PASSES[] = {
    {"import", NULL},
    {"simplify", pass_simplify},
    {"loops", pass_loops},
    {"half_products", pass_half_products},
    {"windows", pass_windows},
    {"layout", pass_layout},
    {"affine", pass_affine},
    {"fuse", pass_fuse},
    {"merge", pass_merge},
    {"winograd", pass_winograd},
    {"stream", pass_stream},
    {"scatter", pass_scatter},
    {"split", pass_split},
    {"flatten", pass_flatten},
    {"bindings", pass_bindings},
    {"in_place", pass_in_place},
    {"installments", pass_installments},
    {"attention", pass_attention},
    {"pieces", pass_pieces},
    {"pack", pass_pack},
    {"vectors", pass_vectors},
    {"initializers", pass_initializers},
    {"small_loops", pass_small_loops},
    {"group", pass_group},
    {"long_loops", pass_long_loops},
};

static const char PLAN_STAGE[] = "plan";

const char *compiler_pass_name(int number) {
    if ((size_t)number < COUNT_OF(PASSES)) {
        return PASSES[number].name;
    }
    return (size_t)number == COUNT_OF(PASSES) ? PLAN_STAGE : NULL;
}

static bool is_wanted(const Listener *listener, const char *name) {
    return listener && listener->wants(listener->context, name);
}

Status compiler_shard(Graph *graph, const Target *target, const Listener *listener, Shard *shard,
                      Error *error) {
    SCOPED(Buffer) text = {0};
    TRY(graph_verify(graph, error));
    for (size_t i = 0; i < COUNT_OF(PASSES); i++) {
        if (PASSES[i].run) {
            PASSES[i].run(graph, target);
        }
        if (is_wanted(listener, PASSES[i].name)) {
            graph_print(graph, &text);
            listener->receive(listener->context, PASSES[i].name, buffer_bytes(&text));
            buffer_clear(&text);
            TRY(graph_verify(graph, error));
        }
    }
    TRY(graph_verify(graph, error));
    TRY(plan_emit(graph, target, shard, error));
    if (is_wanted(listener, PLAN_STAGE)) {
        plan_print(&shard->plan, &text);
        listener->receive(listener->context, PLAN_STAGE, buffer_bytes(&text));
    }
    return buffer_status(&text, error);
}
