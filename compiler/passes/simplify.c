// One walk in order: views are substituted into their readers, and each other node is cut down to
// the dimensions that it varies along, and shared with any equal one before it.
#include "compiler/passes/common_nodes.h"
#include "compiler/passes/passes.h"

// A view is a map that costs less to repeat at each use than to store.
enum { MAX_VIEW_DEPTH = 20, MAX_VIEW_COST = 8 };

typedef struct {
    Graph *graph;
    ExprPool *pool;
    int tensor_count;   // before the pass
    const Expr **views; // by tensor id: its elements, over its own indices
    CommonNodes common; // the compute nodes and checks so far
} Simplifier;

static const Expr *view_of(const Simplifier *simplifier, const Tensor *tensor) {
    return tensor->id < simplifier->tensor_count ? simplifier->views[tensor->id] : NULL;
}

static bool is_empty(Shape shape) {
    for (int i = 0; i < shape.rank; i++) {
        if (expr_is(shape.dims[i], 0)) {
            return true;
        }
    }
    return false;
}

typedef struct {
    Simplifier *simplifier;
    Rewriter rewriter;
} Inliner;

static const Expr *inline_view(void *context, const Expr *expr) {
    Inliner *inliner = context;
    ExprPool *pool = inliner->simplifier->pool;
    if (!(expr->uses & USES_TENSOR)) {
        return expr;
    }
    if (expr->op != OP_READ) {
        return NULL;
    }
    if (is_empty(expr->tensor->shape)) {
        return expr_constant(pool, expr->type, 0);
    }
    const Expr *view = view_of(inliner->simplifier, expr->tensor);
    if (!view) {
        return NULL;
    }
    const Expr *position[MAX_LOOPS];
    for (int i = 0; i < expr->count; i++) {
        position[i] = expr_rewrite(&inliner->rewriter, expr->operands[i]);
    }
    return expr_substitute(pool, view, (Bindings){.indices = position});
}

// Follows a view that changes nothing.
static Tensor *resolve(const Simplifier *simplifier, Tensor *tensor) {
    const Expr *view = view_of(simplifier, tensor);
    if (!view || view->op != OP_READ || !shape_equal(view->tensor->shape, tensor->shape)) {
        return tensor;
    }
    return view == read_in_place(simplifier->pool, view->tensor) ? view->tensor : tensor;
}

static void resolve_all(const Simplifier *simplifier, TensorList *tensors) {
    FOR_EACH (tensor, *tensors) {
        *tensor = resolve(simplifier, *tensor);
    }
}

static bool is_widening(const Expr *expr) {
    return expr->op == OP_CONVERT &&
           element_info(expr->type)->bytes > element_info(expr->operands[0]->type)->bytes;
}

static bool is_view(const Simplifier *simplifier, const Expr *value) {
    if (value->depth > MAX_VIEW_DEPTH) {
        return false;
    }
    const Expr *read = is_widening(value) ? value->operands[0] : value;
    ExprList parts = {0};
    expr_list_parts(simplifier->pool, &value, 1, &parts);
    int reads = 0;
    FOR_EACH (part, parts) {
        bool varies = (*part)->op == OP_READ && (*part)->indices;
        if (varies && *part != read) {
            return false;
        }
        reads += (*part)->op == OP_READ;
    }
    return reads <= 3 && expr_cost(&parts) <= MAX_VIEW_COST;
}

// Keeps the dimensions of `shape` that are in `mask`, and says what their counters become.
static Shape keep_dimensions(Graph *graph, Shape shape, uint32_t mask, Op op,
                             const Expr **counters) {
    Shape kept = shape_of(graph, shape.rank, shape.dims);
    kept.rank = 0;
    for (int i = 0; i < shape.rank; i++) {
        counters[i] = expr_size(graph->pool, 0);
        if (mask >> i & 1) {
            counters[i] = expr_counter(graph->pool, op, kept.rank, shape.dims[i]);
            kept.dims[kept.rank++] = shape.dims[i];
        }
    }
    return kept;
}

static void drop_unit_dimensions(Graph *graph, Node *node, Op op) {
    Shape shape = op == OP_INDEX ? node->domain : node->steps;
    uint32_t mask = 0;
    for (int i = 0; i < shape.rank; i++) {
        mask |= (uint32_t)!expr_is(shape.dims[i], 1) << i;
    }
    if (__builtin_popcount(mask) < shape.rank) {
        const Expr *counters[MAX_LOOPS];
        Shape kept = keep_dimensions(graph, shape, mask, op, counters);
        replace_dimensions(graph, node, op, kept, counters);
    }
}

// A node of one step, or of none, is a map.
static void unfold(Graph *graph, Node *node) {
    int count = node->folds.count;
    const Expr **states = NEW_ARRAY(graph->arena, const Expr *, count);
    const Expr **items = NEW_ARRAY(graph->arena, const Expr *, count);
    const Expr **finals = NEW_ARRAY(graph->arena, const Expr *, count);
    for (int i = 0; i < count; i++) {
        states[i] = node->folds.items[i].initial;
        items[i] = node->folds.items[i].item;
    }
    for (int i = 0; i < count; i++) {
        Bindings first = {.states = states, .items = items};
        finals[i] = is_empty(node->steps)
                        ? states[i]
                        : expr_substitute(graph->pool, node->folds.items[i].next, first);
    }
    node->folds.count = 0;
    node->steps.rank = 0;
    node->ordered = false;
    node_substitute(graph, node, (Bindings){.states = finals});
}

// Returns an earlier node that is the same as `node`, or else adds it to the graph with new
// results.
static Node *share(Simplifier *simplifier, Node *node) {
    Graph *graph = simplifier->graph;
    Node *equal = common_nodes_find(&simplifier->common, node);
    if (equal) {
        return equal;
    }
    node->results = (TensorList){0};
    for (int i = 0; node->kind == NODE_COMPUTE && i < node->values.count; i++) {
        node_add_result(graph, node, node->values.items[i]->type, node->domain);
    }
    PUSH(graph->arena, &graph->block->nodes, node);
    common_nodes_add(&simplifier->common, node, graph->block);
    return node;
}

// The tensor gets a node of its own too, for the uses that are not reads.
static void define_view(Simplifier *simplifier, Tensor *tensor, const Expr *value) {
    graph_define(simplifier->graph, tensor, value);
    simplifier->views[tensor->id] = value;
}

// Computes only along the dimensions that matter. The old results become views of the new ones.
static void shrink(Simplifier *simplifier, Node *node) {
    Graph *graph = simplifier->graph;
    ExprSlots slots = {0};
    node_slots(graph, node, &slots);
    uint32_t mask = 0;
    FOR_EACH (slot, slots) {
        mask |= (**slot)->indices;
    }
    const Expr *position[MAX_LOOPS];
    for (int i = 0, kept = 0; i < node->domain.rank; i++) {
        if (mask >> i & 1) {
            position[kept++] = expr_counter(graph->pool, OP_INDEX, i, node->domain.dims[i]);
        }
    }
    const Expr *counters[MAX_LOOPS];
    Shape domain = keep_dimensions(graph, node->domain, mask, OP_INDEX, counters);
    replace_dimensions(graph, node, OP_INDEX, domain, counters);
    TensorList old = node->results;
    Node *shared = share(simplifier, node);
    for (int i = 0; i < old.count; i++) {
        define_view(simplifier, old.items[i],
                    expr_read(graph->pool, shared->results.items[i], position));
    }
}

static void simplify_compute(Simplifier *simplifier, Node *node) {
    Graph *graph = simplifier->graph;
    bool empty = is_empty(node->domain);
    if (node->steps.rank == 0 || is_empty(node->steps) || node->folds.count == 0) {
        unfold(graph, node);
    }
    if (node->folds.count && !empty) {
        shrink(simplifier, node);
        return;
    }
    for (int i = 0; i < node->results.count; i++) {
        Tensor *result = node->results.items[i];
        const Expr *value =
            empty ? expr_constant(graph->pool, result->type, 0) : node->values.items[i];
        if (is_view(simplifier, value)) {
            define_view(simplifier, result, value);
            continue;
        }
        Node *single = NEW(graph->arena, Node);
        *single = (Node){.kind = NODE_COMPUTE,
                         .location = node->location,
                         .domain = node->domain,
                         .plane_rank = node->plane_rank,
                         .may_keep_input = node->may_keep_input,
                         .fixed = node->fixed};
        PUSH(graph->arena, &single->values, value);
        PUSH(graph->arena, &single->results, result);
        shrink(simplifier, single);
    }
}

static void simplify_block(Simplifier *simplifier, Block *block);

static void simplify_node(Simplifier *simplifier, Node *node) {
    Graph *graph = simplifier->graph;
    Block *block = graph->block;
    graph->location = node->location;
    resolve_all(simplifier, &node->operands);
    if (node_is_kernel(node)) {
        Inliner inliner = {simplifier};
        inliner.rewriter = expr_rewriter(graph->pool, inline_view, &inliner);
        node_rewrite(graph, node, &inliner.rewriter);
        if (node->kind != NODE_ATTENTION) {
            drop_unit_dimensions(graph, node, OP_STEP);
        }
    }
    if (node->kind == NODE_COMPUTE) {
        simplify_compute(simplifier, node);
        return;
    }
    if (node->kind == NODE_CHECK) {
        share(simplifier, node);
        return;
    }
    if (node->kind == NODE_SCATTER) {
        drop_unit_dimensions(graph, node, OP_INDEX);
    }
    FOR_EACH (inner, node->blocks) {
        if (*inner) {
            simplify_block(simplifier, *inner);
        }
    }
    graph->block = block;
    if (node->kind != NODE_ASSERT || !expr_is(node->guard, 1)) {
        PUSH(graph->arena, &block->nodes, node);
    }
}

static void simplify_block(Simplifier *simplifier, Block *block) {
    Block old = *block;
    block->nodes = (__typeof__(block->nodes)){0};
    simplifier->graph->block = block;
    PUSH(simplifier->graph->arena, &simplifier->common.open_blocks, block);
    FOR_EACH (node, old.nodes) {
        simplify_node(simplifier, *node);
    }
    resolve_all(simplifier, &block->yields);
    simplifier->common.open_blocks.count--;
}

void pass_simplify(Graph *graph, const Target *target) {
    (void)target;
    Simplifier simplifier = {
        .graph = graph,
        .pool = graph->pool,
        .tensor_count = graph->tensor_count,
        .views = NEW_ARRAY(graph->arena, const Expr *, graph->tensor_count),
        .common = common_nodes_start(graph),
    };
    simplify_block(&simplifier, &graph->body);
    FOR_EACH (result, graph->results) {
        result->tensor = resolve(&simplifier, result->tensor);
    }
    remove_dead_nodes(graph);
}
