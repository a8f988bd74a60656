// A dispatch costs more than a turn of a loop over a few numbers. So such a loop becomes one
// kernel, which runs on one thread, with the loops and branches that are inside it.
#include "compiler/cpu/passes/passes.h"

enum { MOST_NODES = 48, MOST_POINTS = 4096, MOST_TENSORS = 64, MOST_DEPTH = 6 };

// What the kernel would hold. An inner loop's turn counts once.
typedef struct {
    Graph *graph;
    int nodes;
    int64_t points;
    TensorList tensors;
} Contents;

// A kernel cannot fail, so a symbol must have room for whatever is read.
static bool always_fits(const Node *size) {
    ElementType type = size->operands.items[0]->type;
    int bits = element_info(type)->bits - element_is_signed(type);
    return bits <= 32 && size->symbol->max >= ((int64_t)1 << bits) - 1 &&
           size->symbol->min <= (element_is_signed(type) ? -((int64_t)1 << bits) : 0);
}

static bool has_static_shapes(ExprPool *pool, const Node *node) {
    return !node->tile.rows && !node->joined && expr_is_constant(shape_count(pool, node->domain)) &&
           expr_is_constant(shape_count(pool, node->steps));
}

static bool fits(Contents *contents, Node *node, int depth) {
    Graph *graph = contents->graph;
    if (node->kind == NODE_COMPUTE || node->kind == NODE_SCATTER) {
        contents->points += node_estimate(node);
        TensorList inputs = node_inputs(graph, node);
        FOR_EACH (input, inputs) {
            tensor_list_include(graph->arena, &contents->tensors, *input);
        }
        return has_static_shapes(graph->pool, node) && ++contents->nodes <= MOST_NODES &&
               contents->points <= MOST_POINTS && contents->tensors.count <= MOST_TENSORS;
    }
    if (node->kind == NODE_SIZE) {
        return always_fits(node);
    }
    bool fit = node->blocks.count && !node->values.count && depth < MOST_DEPTH;
    FOR_EACH (block, node->blocks) {
        for (int i = 0; fit && *block && i < (*block)->nodes.count; i++) {
            fit = !(*block)->rare && fits(contents, (*block)->nodes.items[i], depth + 1);
        }
    }
    return fit;
}

static bool mark_if_small(void *context, Node *node) {
    Contents contents = {context};
    if (node->kind == NODE_WHILE) {
        node->blocks.items[1]->one_kernel = fits(&contents, node, 0) && contents.nodes > 0;
    }
    return true;
}

void pass_small_loops(Graph *graph, const Target *target) {
    (void)target;
    visit_nodes(graph, mark_if_small, graph);
}
