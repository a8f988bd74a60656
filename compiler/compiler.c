#include "compiler/compiler.h"

#include "compiler/backend.h"
#include "compiler/passes/bytes.h"
#include "compiler/passes/state.h"
#include "compiler/plan/emit.h"

// What every target starts with. Its pipeline has the rest.
static const NamedPass GENERAL_PASSES[] = {
    {"import", NULL}, // so that it can be printed
    {"simplify", pass_simplify},
    {"independence", pass_independence},
    {"specialize", pass_specialize},
    {"loops", pass_loops},
    {"state", pass_state},
    {"quantized", pass_quantized},
    {"half_products", pass_half_products},
    {"windows", pass_windows},
    {"attention", pass_attention},
    {"layout", pass_layout},
    {"affine", pass_affine},
    {"dequantize", pass_dequantize},
    {"fuse", pass_fuse},
    {"merge", pass_merge},
};

static const char PLAN_STAGE[] = "plan";

// Up to the {0} that ends the target's pipeline.
static const NamedPass *pass_at(const Target *target, size_t number) {
    size_t general = COUNT_OF(GENERAL_PASSES);
    return number < general ? &GENERAL_PASSES[number]
                            : &pipeline_of(target)->passes[number - general];
}

const char *compiler_pass_name(const Target *target, int number) {
    size_t count = 0;
    while (pass_at(target, count)->name) {
        count++;
    }
    if ((size_t)number < count) {
        return pass_at(target, (size_t)number)->name;
    }
    return (size_t)number == count ? PLAN_STAGE : NULL;
}

Status compiler_shard(Graph *graph, const Target *target, const StoredSchedules *stored,
                      const Listener *listener, Shard *shard, Error *error) {
    SCOPED(Buffer) text = {0};
    TRY(graph_verify(graph, error));
    for (size_t i = 0; pass_at(target, i)->name; i++) {
        const NamedPass *pass = pass_at(target, i);
        if (pass->run) {
            pass->run(graph, target);
        }
        if (listener_wants(listener, pass->name)) {
            graph_print(graph, &text);
            listener->receive(listener->context, pass->name, buffer_bytes(&text));
            buffer_clear(&text);
            TRY(graph_verify(graph, error));
        }
    }
    TRY(graph_verify(graph, error));
    TRY(plan_emit(graph, target, stored, shard, error));
    if (listener_wants(listener, PLAN_STAGE)) {
        plan_print(&shard->plan, &text);
        listener->receive(listener->context, PLAN_STAGE, buffer_bytes(&text));
    }
    return buffer_status(&text, error);
}
