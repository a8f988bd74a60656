// A scatter takes its steps in order, so that repeated indices give one result. With few points, it
// would leave a GPU idle. Two ways to share out the steps keep that result the same in every run.
#include "base/integer.h"
#include "compiler/gpu/passes/passes.h"
#include "compiler/graph/fold.h"

enum {
    FEW_STEPS = 128,
    ENOUGH_POINTS = 1 << 14,
    COPIED_ELEMENTS = 1 << 23,
    COPIED_PER_UPDATE = 4, // elements
    MOST_SHARDS = 32,
};

// Puts a dimension before the others, and returns its index.
static const Expr *add_dimension(Graph *graph, Node *node, int64_t extent) {
    const Expr *dims[MAX_LOOPS] = {expr_size(graph->pool, extent)};
    for (int i = 0; i < node->domain.rank; i++) {
        dims[i + 1] = node->domain.dims[i];
    }
    Shape domain = shape_of(graph, node->domain.rank + 1, dims);
    const Expr **indices = shape_counters(graph->pool, OP_INDEX, domain);
    replace_dimensions(graph, node, OP_INDEX, domain, indices + 1);
    return indices[0];
}

// Each thread looks at every step, but waits for memory only at its own shard of the positions.
static void share_by_position(Graph *graph, Node *node) {
    ExprPool *pool = graph->pool;
    int64_t shards = MOST_SHARDS;
    while (shards > 1 && shards * shape_estimate(node->domain) > ENOUGH_POINTS) {
        shards /= 2;
    }
    for (int i = 0; shards > 1 && i < node->position.count; i++) {
        if (node->position.items[i]->steps && (node->position.items[i]->uses & USES_TENSOR)) {
            const Expr *shard = add_dimension(graph, node, shards);
            const Expr *own =
                expr_remainder(pool, node->position.items[i], expr_size(pool, shards));
            node->guard = expr_and(pool, node->guard, expr_binary(pool, OP_EQUAL, own, shard));
            return;
        }
    }
}

// The node that would fold copies of the result into its operand, if the order cannot matter.
static Node *folding_node(Graph *graph, const Node *node, const Expr **identity) {
    ExprPool *pool = graph->pool;
    const Expr *value = node->values.items[0];
    if (node->results.count != 1 || value->count != 2 || value->op < OP_ADD) {
        return NULL;
    }
    int side = value->operands[1]->op == OP_STATE;
    if (value->operands[side]->op != OP_STATE || (value->operands[!side]->uses & USES_STATE)) {
        return NULL;
    }
    Node *folding = NEW(graph->arena, Node);
    *folding = (Node){NODE_COMPUTE, node->location, node->results,
                      .domain = node->results.items[0]->shape};
    const Expr *item = expr_leaf(pool, OP_ITEM, value->type, 0);
    PUSH(graph->arena, &folding->folds,
         (Fold){.next = expr_binary(pool, value->op, value->operands[side], item)});
    PUSH(graph->arena, &folding->values, value->operands[side]);
    Op op = OP_ADD;
    *identity = fold_identity(pool, folding, 0, &op);
    return *identity ? folding : NULL;
}

// Gives each run of steps a copy of its own to scatter into. Returns that scatter.
static Node *scatter_into_copies(Graph *graph, const Node *node, int64_t copies,
                                 const Expr *identity) {
    ExprPool *pool = graph->pool;
    Shape shape = node->results.items[0]->shape;
    const Expr *dims[MAX_LOOPS] = {expr_size(pool, copies)};
    for (int i = 0; i < shape.rank; i++) {
        dims[i + 1] = shape.dims[i];
    }
    Tensor *blank = graph_map(graph, shape_of(graph, shape.rank + 1, dims), identity);
    Node *scatter = node_copy(graph, node);
    const Expr *copy = add_dimension(graph, scatter, copies);
    const Expr *total = shape_count(pool, node->steps);
    const Expr *length = expr_ceil_divide(pool, total, copies);
    const Expr *step =
        expr_add(pool, expr_multiply(pool, copy, length), expr_counter(pool, OP_STEP, 0, length));
    replace_dimensions(graph, scatter, OP_STEP, shape_of(graph, 1, &length),
                       shape_position(pool, node->steps, step));
    scatter->guard = expr_and(pool, scatter->guard, expr_less(pool, step, total));
    ExprList position = scatter->position;
    scatter->position = (ExprList){0};
    PUSH(graph->arena, &scatter->position, copy);
    FOR_EACH (each, position) {
        PUSH(graph->arena, &scatter->position, *each);
    }
    scatter->operands.items[0] = blank;
    scatter->results.count = 0;
    node_add_result(graph, scatter, blank->type, blank->shape);
    PUSH(graph->arena, &graph->block->nodes, scatter);
    return scatter;
}

static int64_t count_copies(ExprPool *pool, const Node *node) {
    const Expr *elements = shape_count(pool, node->results.items[0]->shape);
    if (!expr_is_constant(elements) || elements->value == 0) {
        return 1;
    }
    int64_t room = smaller(COPIED_ELEMENTS, COPIED_PER_UPDATE * node_estimate(node));
    return smaller(smaller(room / elements->value, 4 * shape_estimate(node->steps) / FEW_STEPS),
                   ENOUGH_POINTS / larger(shape_estimate(node->domain), 1));
}

static bool share_out(void *context, Node *node) {
    Graph *graph = context;
    ExprPool *pool = graph->pool;
    if (node->kind != NODE_SCATTER || shape_estimate(node->steps) <= FEW_STEPS ||
        node->domain.rank >= MAX_LOOPS - 2 || node->position.count >= MAX_LOOPS - 1) {
        return true;
    }
    const Expr *identity = NULL;
    int64_t copies = count_copies(pool, node);
    Node *folding = copies > 1 ? folding_node(graph, node, &identity) : NULL;
    if (!folding) {
        share_by_position(graph, node);
        return true;
    }
    Node *scatter = scatter_into_copies(graph, node, copies, identity);
    if (shape_estimate(scatter->steps) > FEW_STEPS) {
        share_by_position(graph, scatter);
    }
    Tensor *partials = scatter->results.items[0];
    folding->steps = shape_of(graph, 1, partials->shape.dims);
    const Expr *position[MAX_LOOPS] = {expr_counter(pool, OP_STEP, 0, folding->steps.dims[0])};
    for (int i = 0; i < folding->domain.rank; i++) {
        position[i + 1] = expr_counter(pool, OP_INDEX, i, folding->domain.dims[i]);
    }
    folding->folds.items[0].initial = expr_read(pool, node->operands.items[0], position + 1);
    folding->folds.items[0].item = expr_read(pool, partials, position);
    *node = *folding;
    return true;
}

void pass_scatter(Graph *graph, const Target *target) {
    (void)target;
    visit_nodes(graph, share_out, graph);
}
