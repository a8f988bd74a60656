// A product with weights runs best with the weights' own dimension innermost, whatever order the
// source has: for a convolution, channels last. A map keeps the order of its operand,
// so that a model is transposed only where it starts and ends.
#include "compiler/graph/fold.h"
#include "compiler/graph/polynomial.h"
#include "compiler/passes/passes.h"

enum { FEW_COLUMNS = 3 };

// A tensor that is stored in another order. Its dimensions are cut into `digits`, and dimension N
// of `stored` is digit order[N].
typedef struct {
    Tensor *stored;
    Shape digits;
    int order[MAX_LOOPS];
} Moved;

typedef struct {
    Graph *graph;
    int tensor_count;
    Moved **moved; // by id
    Rewriter rewriter;
} Layouts;

static const Expr *read_stored(void *context, const Expr *expr) {
    Layouts *layouts = context;
    const Moved *moved = expr->op == OP_READ && expr->tensor->id < layouts->tensor_count
                             ? layouts->moved[expr->tensor->id]
                             : NULL;
    if (!moved) {
        return expr->uses & USES_TENSOR ? NULL : expr;
    }
    ExprPool *pool = layouts->graph->pool;
    const Expr *digits[MAX_LOOPS];
    for (int i = 0, first = 0; i < expr->count; i++) {
        Shape run = {1, moved->digits.dims + first};
        while (shape_count(pool, run) != expr->tensor->shape.dims[i]) {
            run.rank++;
        }
        const Expr **place =
            shape_position(pool, run, expr_rewrite(&layouts->rewriter, expr->operands[i]));
        for (int j = 0; j < run.rank; j++) {
            digits[first++] = place[j];
        }
    }
    const Expr *position[MAX_LOOPS];
    for (int i = 0; i < moved->digits.rank; i++) {
        position[i] = digits[moved->order[i]];
    }
    return expr_read(pool, moved->stored, position);
}

// The largest read of a tensor that this pass stored, or NULL.
static const Expr *leading_read(Layouts *layouts, Node *node) {
    const Expr *best = NULL;
    ExprList parts = node_parts(layouts->graph, node);
    FOR_EACH (part, parts) {
        const Tensor *tensor = (*part)->tensor;
        if (tensor && tensor->id >= layouts->tensor_count &&
            (!best || shape_estimate(tensor->shape) > shape_estimate(best->tensor->shape))) {
            best = *part;
        }
    }
    return best;
}

// The dimensions that the read's innermost position runs along.
static uint32_t innermost(const Expr *read, Op op) {
    const Expr *position = read && read->count ? read->operands[read->count - 1] : NULL;
    if (!position || (position->uses & USES_TENSOR)) {
        return 0;
    }
    return op == OP_INDEX ? position->indices : position->steps;
}

static uint32_t weight_dimensions(ExprPool *pool, const Node *node) {
    const Expr *factors[2];
    for (int side = 0; side < 2 && fold_factors(node, factors); side++) {
        const Expr *weights = factors[side];
        if ((weights->uses & USES_TENSOR) && expr_is_fixed(pool, weights) &&
            !expr_is_fixed(pool, factors[1 - side])) {
            uint32_t own = weights->indices & ~factors[1 - side]->indices;
            return own ? own : weights->indices;
        }
    }
    return 0;
}

// A product of two activations takes its columns from a factor that has them innermost.
static uint32_t column_dimensions(const Node *node) {
    const Expr *factors[2];
    uint32_t columns = 0;
    for (int side = 0; side < 2 && fold_factors(node, factors); side++) {
        const Expr *read =
            factors[side]->op == OP_CONVERT ? factors[side]->operands[0] : factors[side];
        if (read->op == OP_READ && (innermost(read, OP_INDEX) & ~factors[1 - side]->indices)) {
            columns |= innermost(read, OP_INDEX);
        }
    }
    return columns;
}

static bool move_last(Graph *graph, Node *node, Op op, uint32_t last, int *order) {
    int64_t keys[MAX_LOOPS];
    for (int i = 0; i < MAX_LOOPS; i++) {
        keys[i] = last >> i & 1;
    }
    return sort_dimensions(graph, node, op, keys, order);
}

// Gives the order in which a node's first whole operand lies in memory along its domain (OP_INDEX)
// or its steps (OP_STEP), if it has one.
static bool operand_order(Graph *graph, Node *node, Op op, int64_t *keys) {
    ExprPool *pool = graph->pool;
    Shape loops = op == OP_INDEX ? node->domain : node->steps;
    const Expr **indices = shape_counters(pool, op, loops);
    ExprList parts = node_parts(graph, node);
    FOR_EACH (part, parts) {
        Tensor *tensor = (*part)->tensor;
        if (!tensor || tensor_is_fixed(tensor) ||
            __builtin_popcount(op == OP_INDEX ? (*part)->indices : (*part)->steps) != loops.rank) {
            continue;
        }
        const Expr *address = shape_address(pool, tensor->shape, (*part)->operands);
        bool linear = true;
        int contiguous = -1;
        for (int i = 0; i < loops.rank; i++) {
            const Expr *stride = polynomial_stride(pool, address, indices[i]);
            linear &= stride && stride->min >= 0 && expr_is_size(stride);
            keys[i] = linear ? -expr_estimate(stride) : 0;
            contiguous = stride && expr_is(stride, 1) ? i : contiguous;
        }
        // Where positions are looked up, as in a resize, only the innermost dimension is known.
        for (int i = 0; !linear && i < loops.rank; i++) {
            keys[i] = i == contiguous;
        }
        return linear || contiguous >= 0;
    }
    return false;
}

// The node computes into new tensors, and its old results become views of them.
static void store_moved(Layouts *layouts, Node *node, const Moved *model) {
    Graph *graph = layouts->graph;
    TensorList old = node->results;
    node->results = (TensorList){0};
    PUSH(graph->arena, &graph->block->nodes, node);
    FOR_EACH (result, old) {
        Moved *moved = arena_copy(graph->arena, model, sizeof(Moved));
        moved->stored = node_add_result(graph, node, (*result)->type, node->domain);
        layouts->moved[(*result)->id] = moved;
        graph_define(graph, *result,
                     expr_rewrite(&layouts->rewriter, read_in_place(graph->pool, *result)));
    }
}

static bool is_sorted(const int64_t *keys, int count) {
    for (int i = 1; i < count; i++) {
        if (keys[i] < keys[i - 1]) {
            return false;
        }
    }
    return true;
}

// Whether a dimension runs along the read's innermost position and along another too.
static bool straddles(const Expr *read, Op op) {
    uint32_t others = 0;
    for (int i = 0; read && i < read->count - 1; i++) {
        others |= op == OP_INDEX ? read->operands[i]->indices : read->operands[i]->steps;
    }
    return innermost(read, op) & others;
}

// A map that follows a reshape, as a group norm does, may have an order once it is cut finer.
static void cut_for_order(Graph *graph, Node *node) {
    int64_t keys[MAX_LOOPS];
    if (operand_order(graph, node, OP_INDEX, keys)) {
        return;
    }
    Node *trial = node_copy(graph, node);
    split_dimensions(graph, trial, OP_INDEX);
    if (trial->domain.rank <= MAX_RANK && operand_order(graph, trial, OP_INDEX, keys) &&
        !is_sorted(keys, trial->domain.rank)) {
        *node = *trial;
    }
}

// A reduction of a transposed view takes its steps as they lie in memory.
static void order_steps(Graph *graph, Node *node) {
    const Expr *factors[2];
    if (node->ordered || !node->folds.count || fold_factors(node, factors)) {
        return;
    }
    Node *trial = node_copy(graph, node);
    split_dimensions(graph, trial, OP_STEP);
    int64_t keys[MAX_LOOPS];
    int order[MAX_LOOPS];
    if (operand_order(graph, trial, OP_STEP, keys) &&
        sort_dimensions(graph, trial, OP_STEP, keys, order)) {
        *node = *trial;
    }
}

static bool lay_out(void *context, Node *node) {
    Layouts *layouts = context;
    Graph *graph = layouts->graph;
    layouts->rewriter = expr_rewriter(graph->pool, read_stored, layouts);
    node_rewrite(graph, node, &layouts->rewriter);
    if (node->kind != NODE_COMPUTE || node->fixed) {
        return true;
    }
    if (!node->folds.count && straddles(leading_read(layouts, node), OP_INDEX)) {
        cut_for_order(graph, node);
    } else if (!node->ordered && straddles(leading_read(layouts, node), OP_STEP)) {
        split_dimensions(graph, node, OP_STEP);
    }
    if (!leading_read(layouts, node)) {
        order_steps(graph, node);
    }
    const Expr *read = leading_read(layouts, node);
    uint32_t last = weight_dimensions(graph->pool, node);
    if (!read && last &&
        counters_estimate(graph, counters_used(graph, node, last, 0)) <= FEW_COLUMNS) {
        return true; // they would fill no vector, so the activations' order is better kept
    }
    last = last ? last : column_dimensions(node);
    last = last ? last : innermost(read, OP_INDEX);
    Moved moved = {.digits = node->domain};
    if (!node->ordered) {
        move_last(graph, node, OP_STEP, innermost(read, OP_STEP), moved.order);
    }
    int64_t keys[MAX_LOOPS];
    bool follows = !node->folds.count && operand_order(graph, node, OP_INDEX, keys);
    if (!(follows ? sort_dimensions(graph, node, OP_INDEX, keys, moved.order)
                  : move_last(graph, node, OP_INDEX, last, moved.order))) {
        return true;
    }
    layouts->rewriter = expr_rewriter(graph->pool, read_stored, layouts);
    store_moved(layouts, node, &moved);
    return false;
}

void pass_layout(Graph *graph, const Target *target) {
    (void)target;
    mark_fixed_nodes(graph);
    Layouts layouts = {graph, graph->tensor_count,
                       NEW_ARRAY(graph->arena, Moved *, graph->tensor_count)};
    visit_nodes(graph, lay_out, &layouts);
    remove_dead_nodes(graph);
}
