// Turns each read and store into one guarded address, and drops the copies that then change
// nothing.
#include "compiler/passes/passes.h"

enum { CACHE_LINE_BYTES = 64 };

enum { LONG_ROW = 16 };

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

static int plane_rank(const Tensor *tensor) {
    return tensor->node ? tensor->node->plane_rank : 0;
}

// The tensor as it is stored: its planes, and an odd number of cache lines for each.
static Shape spaced_shape(Graph *graph, const Tensor *tensor) {
    ExprPool *pool = graph->pool;
    int rank = plane_rank(tensor);
    int64_t line = CACHE_LINE_BYTES / element_info(tensor->type)->bytes;
    const Expr *plane =
        shape_count(pool, (Shape){tensor->shape.rank - rank, tensor->shape.dims + rank});
    const Expr *dims[] = {
        shape_count(pool, (Shape){rank, tensor->shape.dims}),
        expr_plus(pool, expr_times(pool, expr_ceil_divide(pool, plane, 2 * line), 2 * line), line)};
    return shape_of(graph, 2, dims);
}

static const Expr *address_of(Graph *graph, const Tensor *tensor, const Expr *const *position) {
    ExprPool *pool = graph->pool;
    Shape shape = tensor->shape;
    int rank = plane_rank(tensor);
    if (!rank) {
        return shape_address(pool, shape, position);
    }
    const Expr *halves[] = {
        shape_address(pool, (Shape){rank, shape.dims}, position),
        shape_address(pool, (Shape){shape.rank - rank, shape.dims + rank}, position + rank)};
    return shape_address(pool, spaced_shape(graph, tensor), halves);
}

static bool has_division(ExprPool *pool, const Expr *const *positions, int count,
                         bool by_constants) {
    ExprList parts = {0};
    expr_list_parts(pool, positions, count, &parts);
    FOR_EACH (part, parts) {
        if ((*part)->op == OP_DIVIDE && !expr_is_size(*part) &&
            (by_constants || !expr_is_constant((*part)->operands[1]))) {
            return true;
        }
    }
    return false;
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
    const Expr *address = address_of(flattener->graph, expr->tensor, position);
    const Expr *guard = expr_within(pool, address, shape_count(pool, shape));
    // The position is only the address, taken apart by dynamic sizes or into short rows.
    bool has_short_rows = expr->count && shape.dims[expr->count - 1]->max < LONG_ROW;
    bool as_vector = has_division(pool, position, expr->count, has_short_rows) &&
                     !has_division(pool, &address, 1, true);
    for (int i = 0; i < expr->count; i++) {
        as_vector |= position[i]->op == OP_DIVIDE && position[i]->operands[0] == address &&
                     !expr_is_constant(position[i]->operands[1]);
    }
    if ((!expr_is_constant(guard) && !as_vector) || plane_rank(expr->tensor)) {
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
    const Expr *address = address_of(graph, node->results.items[0], position);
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
    if (node->kind == NODE_ATTENTION) {
        return true; // attention_split_keys arranges its dimensions
    }
    normalize_dimensions(graph, node);
    Tensor *copied = copied_tensor(graph->pool, node);
    flattener->originals[node->results.items[0]->id] = copied;
    return !copied;
}

static bool space_planes(void *context, Node *node) {
    for (int i = 0; node->plane_rank && i < node->results.count; i++) {
        node->results.items[i]->shape = spaced_shape(context, node->results.items[i]);
    }
    node->plane_rank = 0;
    return true;
}

void pass_flatten(Graph *graph, const Target *target) {
    (void)target;
    Flattener flattener = {graph, NEW_ARRAY(graph->arena, Tensor *, graph->tensor_count)};
    visit_nodes(graph, flatten_node, &flattener);
    visit_nodes(graph, space_planes, graph);
    FOR_EACH (result, graph->results) {
        result->shape = port_shape(result);
        result->tensor = original(&flattener, result->tensor);
    }
}
