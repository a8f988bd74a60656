// A contraction with few tiles leaves most of a GPU idle. Its longest step dimension is cut into
// equal parts, which keeps its addresses linear, and a second node adds those up.
#include "compiler/gpu/passes/passes.h"
#include "compiler/gpu/schedule/contraction.h"
#include "compiler/passes/split.h"

typedef struct {
    Graph *graph;
    const Target *target;
} Splitter;

static void cut(Graph *graph, const Target *target, Node *node, int step, int64_t parts) {
    ExprPool *pool = graph->pool;
    Split split = {expr_size(pool, parts),
                   .steps = shape_of(graph, node->steps.rank, node->steps.dims)};
    int64_t length = node->steps.dims[step]->value / parts;
    split.steps.dims[step] = expr_size(pool, length);
    const Expr **steps = shape_counters(pool, OP_STEP, split.steps);
    const Expr *start = expr_times(pool, split_part(graph, node, &split), length);
    steps[step] = expr_add(pool, start, steps[step]);
    split.old_steps = steps;
    bool in_words = gpu_contraction_has_words(pool, node, target);
    Node *partial = split_reduction(graph, node, &split);
    if (in_words) { // whose steps must not be cut at each shift
        reshape_dimensions(graph, partial, OP_STEP, 0, partial->steps.rank, split.steps);
    }
    normalize_dimensions(graph, node);
}

static bool cut_if_worthwhile(void *context, Node *node) {
    const Splitter *splitter = context;
    if (node->kind != NODE_COMPUTE || node->ordered || node->steps.rank == 0 ||
        node->domain.rank == MAX_LOOPS) {
        return true;
    }
    int longest = 0;
    for (int i = 1; i < node->steps.rank; i++) {
        longest = node->steps.dims[i]->min > node->steps.dims[longest]->min ? i : longest;
    }
    int64_t parts = gpu_contraction_parts(splitter->graph, node, longest, splitter->target);
    if (parts > 1) {
        cut(splitter->graph, splitter->target, node, longest, parts);
    }
    return true;
}

void pass_split_k(Graph *graph, const Target *target) {
    Splitter splitter = {graph, target};
    visit_nodes(graph, cut_if_worthwhile, &splitter);
}
