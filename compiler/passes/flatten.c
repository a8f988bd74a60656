#include "compiler/passes/passes.h"

typedef struct {
    Graph *graph;
    Tensor **originals; // by id: the tensor that it is a plain copy of, or NULL
    Rewriter rewriter;
} Flattener;

static Tensor *original(const Flattener *flattener, Tensor *tensor) {
    return flattener->originals[tensor->id] ? flattener->originals[tensor->id] : tensor;
}

static void use_originals(const Flattener *flattener, TensorList *tensors) {
    FOR_EACH (tensor, *tensors) {
        *tensor = original(flattener, *tensor);
    }
}

static const Expr *position_guard(ExprPool *pool, Shape shape, const Expr *const *position) {
    const Expr *guard = expr_boolean(pool, true);
    for (int i = 0; i < shape.rank; i++) {
        guard = expr_and(pool, guard, expr_within(pool, position[i], shape.dims[i]));
    }
    return guard;
}

static const Expr *flatten_read(void *context, const Expr *expr) {
    Flattener *flattener = context;
    ExprPool *pool = flattener->graph->pool;
    if (expr->op != OP_READ) {
        return expr->uses & USES_TENSOR ? NULL : expr;
    }
    const Expr *position[MAX_LOOPS];
    for (int i = 0; i < expr->count; i++) {
        position[i] = expr_rewrite(&flattener->rewriter, expr->operands[i]);
    }
    Shape shape = expr->tensor->shape;
    const Expr *address = shape_address(pool, shape, position);
    const Expr *guard = expr_within(pool, address, shape_count(pool, shape));
    if (!expr_is_constant(guard)) {
        // One dimension at a time, since those tests leave inner loops, and padding has them too.
        guard = position_guard(pool, shape, position);
    }
    return expr_load(pool, original(flattener, expr->tensor), address, guard);
}

static void flatten_stores(Graph *graph, Node *node) {
    ExprPool *pool = graph->pool;
    Shape shape = node->results.items[0]->shape;
    const Expr **position =
        node->kind == NODE_SCATTER ? node->position.items : shape_counters(pool, OP_INDEX, shape);
    const Expr *inside = position_guard(pool, shape, position);
    const Expr *address = shape_address(pool, shape, position);
    node->guard = node->guard ? expr_and(pool, node->guard, inside) : inside;
    node->position = (ExprList){0};
    PUSH(graph->arena, &node->position, address);
}

static Tensor *copied_tensor(ExprPool *pool, const Node *node) {
    const Expr *value = node->values.items[0];
    bool copies = node->kind == NODE_COMPUTE && node->results.count == 1 && value->op == OP_LOAD &&
                  value->operands[0] == node->position.items[0] &&
                  shape_count(pool, value->tensor->shape) == shape_count(pool, node->domain);
    return copies ? value->tensor : NULL;
}

static bool flatten_node(void *context, Node *node) {
    Flattener *flattener = context;
    Graph *graph = flattener->graph;
    use_originals(flattener, &node->operands);
    FOR_EACH (block, node->blocks) {
        if (*block) {
            use_originals(flattener, &(*block)->yields);
        }
    }
    if (!node_is_kernel(node)) {
        return true;
    }
    flattener->rewriter = expr_rewriter(graph->pool, flatten_read, flattener);
    node_rewrite(graph, node, &flattener->rewriter);
    flatten_stores(graph, node);
    normalize_dimensions(graph, node);
    Tensor *copied = copied_tensor(graph->pool, node);
    flattener->originals[node->results.items[0]->id] = copied;
    return !copied;
}

void pass_flatten(Graph *graph, const Target *target) {
    (void)target;
    Flattener flattener = {graph, NEW_ARRAY(graph->arena, Tensor *, graph->tensor_count)};
    visit_nodes(graph, flatten_node, &flattener);
    FOR_EACH (result, graph->results) {
        result->shape = result->tensor->shape;
        result->tensor = original(&flattener, result->tensor);
    }
}
