// Replaces attention in plain ops by one NODE_ATTENTION, which has no tensor of scores.
#include "compiler/passes/attention.h"

enum {
    MOST_FACTOR_COST = 8,
    MOST_FACTOR_MAPS = 4,
    // Of a workgroup, where the target has those. Every Vulkan device offers as much.
    LEAST_INVOCATIONS = 128,
    LEAST_SHARED_BYTES = 16 << 10,
};

typedef struct {
    AttentionFinder finder;
    const Target *target;
    const Expr **sole_reads; // by tensor id: how its one reader reads it, or NULL
    bool changed;
} Fuser;

static bool varies_along(const Expr *expr, uint32_t indices, uint32_t steps) {
    return (expr->indices & indices) || (expr->steps & steps);
}

// The one read in `expr` that varies along a row of a factor, or NULL.
static const Expr *row_read(ExprPool *pool, const Expr *expr, uint32_t indices, uint32_t steps) {
    ExprList parts = {0};
    expr_list_parts(pool, &expr, 1, &parts);
    const Expr *found = NULL;
    FOR_EACH (part, parts) {
        if ((*part)->tensor && varies_along(*part, indices, steps)) {
            if (found) {
                return NULL;
            }
            found = *part;
        }
    }
    return expr_cost(&parts) <= MOST_FACTOR_COST ? found : NULL;
}

// Takes in the maps that only scale or clear a factor, so that a KV cache is read where it lies.
static const Expr *inline_factor(ExprPool *pool, const Expr *factor, uint32_t indices,
                                 uint32_t steps) {
    const Expr *read = row_read(pool, factor, indices, steps);
    for (int maps = 0; read && maps < MOST_FACTOR_MAPS; maps++) {
        const Expr *value = attention_read_through(pool, read);
        const Expr *deeper = value ? expr_replace(pool, factor, read, value) : NULL;
        const Expr *source = value ? row_read(pool, deeper, indices, steps) : NULL;
        // A padding's test would be made for each element, and a rounding halves what is read.
        if (!source || source->tensor->shape.rank == 0 ||
            (value->op == OP_SELECT && varies_along(value->operands[0], indices, steps)) ||
            element_info(source->type)->bytes > element_info(read->type)->bytes) {
            break;
        }
        factor = deeper;
        read = source;
    }
    return factor;
}

static uint32_t channel_dimensions(const Attention *attention) {
    return ~(attention->query->indices | attention->key->indices | attention->score->indices);
}

static void inline_factors(Graph *graph, Node *node) {
    Attention *attention = &node->attention;
    uint32_t depth = 1U << ATTENTION_DEPTH;
    attention->query = inline_factor(graph->pool, attention->query, 0, depth);
    attention->key = inline_factor(graph->pool, attention->key, 0, depth);
    attention->value =
        inline_factor(graph->pool, attention->value, channel_dimensions(attention), 0);
}

// Keeps a change to the node only if the target can bind all that it then touches.
static void improve(const Fuser *fuser, Node *node, void (*change)(Graph *graph, Node *node)) {
    Graph *graph = fuser->finder.graph;
    Node *trial = node_copy(graph, node);
    change(graph, trial);
    if (attention_fits(graph, fuser->target, trial)) {
        node->attention = trial->attention;
    }
}

// The results are stored in the order in which their reader goes through them, with the channels
// last. The old results become views.
static void store_results(const Fuser *fuser, Node *node, TensorList old) {
    Graph *graph = fuser->finder.graph;
    const Expr *read = fuser->sole_reads[old.items[0]->id];
    int64_t keys[MAX_LOOPS];
    for (int i = 0; i < node->domain.rank; i++) {
        const Expr *at = read ? read->operands[i] : NULL;
        uint64_t counters = at ? (uint64_t)at->steps << MAX_LOOPS | at->indices : 0;
        keys[i] = counters ? 64 - __builtin_clzll(counters) : 0;
        keys[i] = channel_dimensions(&node->attention) >> i & 1 ? INT64_MAX : keys[i];
    }
    const Expr **indices = shape_counters(graph->pool, OP_INDEX, node->domain);
    int order[MAX_LOOPS];
    sort_dimensions(graph, node, OP_INDEX, keys, order);
    const Expr *position[MAX_LOOPS];
    for (int i = 0; i < node->domain.rank; i++) {
        position[i] = indices[order[i]];
    }
    PUSH(graph->arena, &graph->block->nodes, node);
    FOR_EACH (result, old) {
        Tensor *stored = node_add_result(graph, node, (*result)->type, node->domain);
        graph_define(graph, *result, expr_read(graph->pool, stored, position));
    }
}

// Whether its scores are a layer's product with weights, as a router's are. Those gain by packing,
// and take no more memory than a layer's result.
static bool is_gate(ExprPool *pool, const Node *node) {
    const Expr *const *steps = node->steps.dims;
    return expr_is_fixed(pool, node->attention.key) &&
           (expr_is_fixed(pool, node->attention.value) ||
            steps[ATTENTION_KEYS]->max <= steps[ATTENTION_DEPTH]->min);
}

static bool fuse_if_attention(void *context, Node *node) {
    Fuser *fuser = context;
    Graph *graph = fuser->finder.graph;
    Node *fused = node->fixed ? NULL : attention_match(&fuser->finder, node);
    if (!fused || !attention_fits(graph, fuser->target, fused) || is_gate(graph->pool, fused)) {
        return true;
    }
    improve(fuser, fused, attention_inline_masks);
    improve(fuser, fused, inline_factors);
    improve(fuser, fused, attention_bound_keys);
    store_results(fuser, fused, node->results);
    fuser->changed = true;
    return false;
}

static bool note_reads(void *context, Node *node) {
    const Fuser *fuser = context;
    ExprList parts = node_parts(fuser->finder.graph, node);
    FOR_EACH (part, parts) {
        if ((*part)->tensor && fuser->finder.readers[(*part)->tensor->id] == 1) {
            fuser->sole_reads[(*part)->tensor->id] = *part;
        }
    }
    return true;
}

// A block's checks hold in the blocks inside it.
static void fuse_block(Fuser *fuser, Block *block) {
    Graph *graph = fuser->finder.graph;
    int outer = fuser->finder.equalities.count;
    Block old = *block;
    block->nodes = (__typeof__(block->nodes)){0};
    FOR_EACH (each, old.nodes) {
        Node *node = *each;
        if (node->kind == NODE_ASSERT && node->guard->op == OP_EQUAL) {
            PUSH(graph->arena, &fuser->finder.equalities, node->guard);
        }
        FOR_EACH (inner, node->blocks) {
            if (*inner) {
                fuse_block(fuser, *inner);
            }
        }
        graph->block = block;
        graph->location = node->location;
        if (fuse_if_attention(fuser, node)) {
            PUSH(graph->arena, &block->nodes, node);
        }
    }
    fuser->finder.equalities.count = outer;
}

bool attention_fits(Graph *graph, const Target *target, Node *node) {
    return !target->bindings ||
           node_inputs(graph, node).count + node->values.count <= target->bindings;
}

void pass_attention(Graph *graph, const Target *target) {
    if (target->invocations &&
        (target->invocations < LEAST_INVOCATIONS || target->shared_bytes < LEAST_SHARED_BYTES)) {
        return;
    }
    mark_fixed_nodes(graph);
    Fuser fuser = {{graph, count_readers(graph)},
                   target,
                   NEW_ARRAY(graph->arena, const Expr *, graph->tensor_count)};
    visit_nodes(graph, note_reads, &fuser);
    fuse_block(&fuser, &graph->body);
    graph->block = &graph->body;
    if (fuser.changed) {
        remove_dead_nodes(graph);
        pass_simplify(graph, target);
    }
}
