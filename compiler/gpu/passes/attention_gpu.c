// Makes attention the two stages that gpu/attention.h describes.
#include <math.h>

#include "compiler/gpu/passes/passes.h"
#include "compiler/passes/attention.h"

enum {
    LEAST_QUERIES = 16,  // fewer are better taken one by one
    MOST_CHANNELS = 256, // each tile of them works out the scores again
    // Only queries are shared out, so many keys need many tiles.
    FEW_KEYS = 256,
    FEW_TILES = 32,
};

static Node *make_mixing(Graph *graph, const Attention *attention, const Node *scoring) {
    ExprPool *pool = graph->pool;
    const Expr *sum = expr_leaf(pool, OP_STATE, ELEMENT_F32, FOLD_MIXED);
    Node *mixing = attention_mixing(graph, attention, sum,
                                    expr_leaf(pool, OP_STATE, ELEMENT_F32, FOLD_WEIGHT));
    const Expr *items[ATTENTION_FOLDS] = {
        attention_step_load(graph, attention, scoring->results.items[0])};
    items[FOLD_WEIGHT] = expr_float(pool, ELEMENT_F32, 1);
    items[FOLD_MIXED] = expr_substitute(pool, attention->value, (Bindings){attention->indices});
    mixing->folds.count = 0;
    for (AttentionFold i = FOLD_GREATEST; i < ATTENTION_FOLDS; i++) {
        const Expr *initial = expr_float(pool, ELEMENT_F32, i == FOLD_GREATEST ? -INFINITY : 0);
        PUSH(graph->arena, &mixing->folds, (Fold){initial, items[i], attention_next(pool, i)});
    }
    mixing->joined = true;
    return mixing;
}

static bool is_worthwhile(Graph *graph, const Target *target, Node *scoring, Node *mixing) {
    TensorList bindings = node_inputs(graph, scoring);
    TensorList inputs = node_inputs(graph, mixing);
    FOR_EACH (input, inputs) {
        tensor_list_include(graph->arena, &bindings, *input);
    }
    GpuAttention attention;
    return bindings.count - 1 + mixing->results.count <= target->bindings &&
           expr_estimate(mixing->domain.dims[ATTENTION_QUERY]) >= LEAST_QUERIES &&
           expr_estimate(mixing->domain.dims[ATTENTION_LAST]) <= MOST_CHANNELS &&
           attention_choose(graph->pool, scoring, mixing, target, &attention) &&
           (shape_estimate(mixing->steps) <= FEW_KEYS ||
            expr_estimate(attention_tiles(graph->pool, &attention)) >= FEW_TILES);
}

void attention_rebuild_for_gpu(Graph *graph, const Target *target, const Attention *attention) {
    Node *scoring = attention_scoring(graph, attention);
    Node *mixing = make_mixing(graph, attention, scoring);
    if (is_worthwhile(graph, target, scoring, mixing)) {
        PUSH(graph->arena, &graph->block->nodes, scoring);
        *attention->mixing = *mixing;
    }
}

typedef struct {
    Graph *graph;
    const Target *target;
} Rebuilder;

static bool rebuild(void *context, Node *node) {
    const Rebuilder *rebuilder = context;
    Attention attention;
    if (attention_find(rebuilder->graph, node, &attention)) {
        attention_rebuild_for_gpu(rebuilder->graph, rebuilder->target, &attention);
    }
    return true;
}

void pass_attention_gpu(Graph *graph, const Target *target) {
    mark_fixed_nodes(graph);
    visit_nodes(graph, rebuild, &(Rebuilder){graph, target});
    remove_dead_nodes(graph);
}
