#include "compiler/cpu/schedule/whole_loop.h"

#include "compiler/cpu/schedule/nest.h"

static bool is_first_element(const Expr *address, const Expr *guard) {
    return expr_is(address, 0) && expr_is(guard, 1);
}

// By tensor id: whether the stages touch more than its first element.
static bool *find_arrays(Graph *graph) {
    bool *arrays = NEW_ARRAY(graph->arena, bool, graph->tensor_count);
    FOR_EACH (each, graph->body.nodes) {
        Node *stage = *each;
        ExprList parts = node_parts(graph, stage);
        FOR_EACH (part, parts) {
            if ((*part)->op == OP_LOAD) {
                arrays[(*part)->tensor->id] |=
                    !is_first_element((*part)->operands[0], (*part)->operands[1]);
            }
        }
        FOR_EACH (result, stage->results) {
            arrays[(*result)->id] |= !is_first_element(stage->position.items[0], stage->guard) ||
                                     !expr_is(shape_count(graph->pool, stage->domain), 1);
        }
    }
    return arrays;
}

static void open_control(Lowering *lowering, const Control *control) {
    ExprPool *pool = lowering->pool;
    const Expr *value = control->value;
    switch (control->kind) {
    case CONTROL_FOR:
        value = lower_for(lowering, value);
        break;
    case CONTROL_WHILE:
        lower_for(lowering,
                  expr_select(pool, value, expr_size(pool, INDEX_LIMIT), control->symbol));
        break;
    case CONTROL_IF:
        lower_if(lowering, value);
        break;
    case CONTROL_LET:
    case CONTROL_END:
        break;
    }
    if (control->symbol->op == OP_SYMBOL) {
        lower_define(lowering, control->symbol, value);
        lower_forget(lowering);
    }
}

static void emit_stages(Lowering *lowering, const Nest *nests) {
    LIST(const Control *) open = {0};
    int stage = 0;
    FOR_EACH (control, lowering->executable->controls) {
        for (; stage < control->stage; stage++) {
            Tiling whole = tiling_whole(nests[stage].blocks);
            nest_emit(lowering, &nests[stage], &whole, expr_size(lowering->pool, 0));
            lower_forget(lowering);
        }
        open_control(lowering, control);
        if (control->kind == CONTROL_END && open.count) {
            const Control *opener = open.items[--open.count];
            if (opener->kind == CONTROL_WHILE) {
                loop_continue_if(lowering->kernel, lower_expr(lowering, opener->value));
            }
            lower_end(lowering);
        } else if (control->kind != CONTROL_LET) {
            PUSH(lowering->kernel->arena, &open, control);
        }
    }
}

static void emit_whole_loop(Lowering *lowering, const Schedule *schedule) {
    const Executable *executable = lowering->executable;
    Kernel *kernel = lowering->kernel;
    const bool *arrays = find_arrays(executable->graph);
    Value first = loop_index(kernel, 0);
    lowering->variables = NEW_ARRAY(kernel->arena, Value, kernel->memories.count);
    for (int i = 0; i < kernel->memories.count; i++) {
        if (!arrays[i]) {
            Value initial = loop_load(kernel, kernel->memories.items[i], first, NULL, 1);
            lowering->variables[i] = loop_variable(kernel, initial);
        }
    }
    emit_stages(lowering, schedule->plan);
    for (int i = 0; i < kernel->memories.count; i++) {
        if (!arrays[i] && kernel->memories.items[i]->written) {
            loop_store(kernel, kernel->memories.items[i], first, NULL,
                       loop_get(kernel, lowering->variables[i]));
        }
    }
}

Schedule whole_loop_schedule(Graph *graph, const Machine *machine, Chooser *chooser) {
    Nest *nests = NEW_ARRAY(graph->arena, Nest, graph->body.nodes.count);
    choose_kind(chooser, "loop");
    for (int i = 0; i < graph->body.nodes.count; i++) {
        chooser_enter_stage(chooser, i);
        nests[i] = nest_plan(graph, machine, graph->body.nodes.items[i], chooser);
    }
    Launch launch = {expr_size(graph->pool, 1), .scratch_bytes = expr_size(graph->pool, 0)};
    return (Schedule){launch, emit_whole_loop, nests};
}
