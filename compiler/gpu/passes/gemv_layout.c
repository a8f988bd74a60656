// A product of weights with one vector, or a few, does little but read the weights. They are stored
// along the reduction axis, so that neighbouring threads read neighbouring words.
#include "compiler/gpu/passes/passes.h"
#include "compiler/gpu/schedule/machine.h"
#include "compiler/graph/fold.h"
#include "compiler/passes/choices.h"

enum { LEAST_WEIGHTS = 1 << 14 };

typedef struct {
    Graph *graph;
    bool along_steps;
    bool *streamed; // by id: whether some GEMV has it as its weights
} Layout;

static bool is_product(const Node *node, const Expr *factors[2]) {
    return node->kind == NODE_COMPUTE && !node->fixed && fold_factors(node, factors) &&
           node->domain.rank + node->steps.rank <= MAX_LOOPS;
}

int gemv_weight_side(ExprPool *pool, const Node *node, const Expr *factors[2]) {
    for (int side = 0; side < 2 && is_product(node, factors); side++) {
        int64_t vectors = 1;
        for (int i = 0; i < node->domain.rank && vectors <= GEMV_MOST_ROWS; i++) {
            vectors *= factors[side]->indices >> i & 1 ? 1 : expr_estimate(node->domain.dims[i]);
        }
        if (vectors > 0 && vectors <= GEMV_MOST_ROWS &&
            node_estimate(node) / vectors >= LEAST_WEIGHTS && expr_is_fixed(pool, factors[side])) {
            return side;
        }
    }
    return -1;
}

// The same element, from a copy of the weights that has the steps innermost, or the indices.
static const Expr *read_copy(Graph *graph, const Node *node, const Expr *read, bool along_steps) {
    ExprPool *pool = graph->pool;
    const Expr **counters[] = {shape_counters(pool, OP_INDEX, node->domain),
                               shape_counters(pool, OP_STEP, node->steps)};
    const Expr *dims[MAX_LOOPS];
    const Expr *position[MAX_LOOPS];
    int rank = 0;
    for (int turn = 0; turn < 2; turn++) {
        int part = along_steps ? turn : 1 - turn;
        Shape shape = part ? node->steps : node->domain;
        for (int i = 0; i < shape.rank; i++) {
            if ((part ? read->steps : read->indices) >> i & 1) {
                dims[rank] = shape.dims[i];
                position[rank] = counters[part][i];
                counters[part][i] = expr_counter(pool, OP_INDEX, rank++, shape.dims[i]);
            }
        }
    }
    const Expr *count = shape_count(pool, (Shape){rank, dims});
    if (!expr_is_constant(count) || count->value > shape_estimate(read->tensor->shape)) {
        return read;
    }
    Tensor *copy = graph_map(graph, shape_of(graph, rank, dims),
                             expr_substitute(pool, read, (Bindings){counters[0], counters[1]}));
    copy->node->fixed = true;
    return expr_read(pool, copy, position);
}

static const Expr *lay_out_weights(Graph *graph, const Node *node, const Expr *weights,
                                   bool along_steps) {
    ExprList parts = {0};
    expr_list_parts(graph->pool, &weights, 1, &parts);
    FOR_EACH (part, parts) {
        const Expr *read = *part;
        if (read->op != OP_READ || read->uses != USES_TENSOR || !read->steps || !read->indices) {
            continue;
        }
        const Expr *innermost = read->operands[read->count - 1];
        if (!(along_steps ? innermost->steps : innermost->indices)) {
            weights =
                expr_replace(graph->pool, weights, read, read_copy(graph, node, read, along_steps));
        }
    }
    return weights;
}

// The weights that a factor reads along both the steps and the domain.
static TensorList matrices_of(Graph *graph, const Expr *factor) {
    ExprList parts = {0};
    TensorList matrices = {0};
    expr_list_parts(graph->pool, &factor, 1, &parts);
    FOR_EACH (part, parts) {
        if ((*part)->tensor && (*part)->steps && (*part)->indices) {
            PUSH(graph->arena, &matrices, (*part)->tensor);
        }
    }
    return matrices;
}

static bool note_streamed(void *context, Node *node) {
    const Layout *layout = context;
    const Expr *factors[2];
    int side = gemv_weight_side(layout->graph->pool, node, factors);
    TensorList matrices = side < 0 ? (TensorList){0} : matrices_of(layout->graph, factors[side]);
    FOR_EACH (matrix, matrices) {
        layout->streamed[(*matrix)->id] = true;
    }
    return true;
}

// A GEMM can read either order. It takes that of a GEMV with the same weights, to share its copy.
static int shared_side(const Layout *layout, const Node *node, const Expr *factors[2]) {
    for (int side = 0; side < 2 && is_product(node, factors); side++) {
        TensorList matrices = matrices_of(layout->graph, factors[side]);
        FOR_EACH (matrix, matrices) {
            if (layout->streamed[(*matrix)->id] &&
                expr_is_fixed(layout->graph->pool, factors[side])) {
                return side;
            }
        }
    }
    return -1;
}

static bool lay_out_product(void *context, Node *node) {
    const Layout *layout = context;
    Graph *graph = layout->graph;
    const Expr *factors[2];
    int side = shared_side(layout, node, factors);
    if (side >= 0) {
        const Expr *weights = lay_out_weights(graph, node, factors[side], layout->along_steps);
        node->folds.items[0].item = expr_multiply(graph->pool, factors[1 - side], weights);
    }
    return true;
}

void pass_gemv_layout(Graph *graph, const Target *target) {
    mark_fixed_nodes(graph);
    // A CPU gains more from lanes of neighbouring results, which share their reads of the vector.
    bool along_steps = pass_choose_flag(graph, NULL, "weights_along_steps",
                                        gpu_machine_of(target)->gemv_along_steps);
    Layout layout = {graph, along_steps, NEW_ARRAY(graph->arena, bool, graph->tensor_count)};
    visit_nodes(graph, note_streamed, &layout);
    visit_nodes(graph, lay_out_product, &layout);
}
