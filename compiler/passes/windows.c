// Neighbouring windows of a pooling share most of their elements. So a wide window is folded one
// axis at a time, and along a long axis in runs: 31 by 31 takes 24 steps for each result.
#include "base/integer.h"
#include "compiler/graph/fold.h"
#include "compiler/graph/polynomial.h"
#include "compiler/passes/passes.h"

// A pass over the tensor costs as much as this many steps.
enum { PASS_STEPS = 6 };

// The read that a fold's item is, converted or not; or NULL.
static const Expr *item_read(const Node *node) {
    const Expr *item = node->folds.items[0].item;
    item = item->op == OP_CONVERT ? item->operands[0] : item;
    return item->op == OP_READ ? item : NULL;
}

// A step that slides along one axis of the tensor.
typedef struct {
    int step, axis;
    const Expr *counter;
    const Expr *start, *offset; // its position is their sum, and only the second has the step
} Slide;

static bool find_slide(ExprPool *pool, const Node *node, int step, Slide *slide) {
    const Expr *read = item_read(node);
    *slide = (Slide){step, -1, expr_counter(pool, OP_STEP, step, node->steps.dims[step])};
    for (int i = 0; i < read->count; i++) {
        const Expr *position = read->operands[i];
        if (!(position->steps >> step & 1)) {
            continue;
        }
        if (slide->axis >= 0 || position->steps != slide->counter->steps || !position->indices) {
            return false;
        }
        slide->axis = i;
        slide->start = expr_replace(pool, position, slide->counter, expr_size(pool, 0));
        slide->offset = expr_subtract(pool, position, slide->start);
    }
    return slide->axis >= 0 && expr_is_constant(node->steps.dims[step]) && !slide->offset->uses &&
           !slide->offset->indices && slide->offset->min >= 0;
}

// How many elements of the tensor there are for each result; 0 if that is not plain.
static int64_t density(ExprPool *pool, const Node *node) {
    const Expr *read = item_read(node);
    int64_t elements = 1;
    for (int i = 0; i < read->count; i++) {
        const Expr *position = read->operands[i];
        int number = position->indices ? __builtin_ctz(position->indices) : -1;
        const Expr *stride = number < 0
                                 ? read->tensor->shape.dims[i]
                                 : polynomial_stride(pool, position,
                                                     expr_counter(pool, OP_INDEX, number,
                                                                  node->domain.dims[number]));
        if (!stride || !expr_is_constant(stride) || stride->value < 1 ||
            __builtin_mul_overflow(elements, stride->value, &elements)) {
            return 0;
        }
    }
    return elements;
}

// Folds the slide's first `length` steps from every place of the tensor. The node then takes
// `runs` of those, of which the last may overlap the one before it.
static void fold_runs(Graph *graph, Node *node, const Slide *slide, int64_t length, int64_t runs) {
    ExprPool *pool = graph->pool;
    const Expr *read = item_read(node);
    const Expr *extent = expr_size(pool, length);
    const Expr *offset =
        expr_replace(pool, slide->offset, slide->counter, expr_counter(pool, OP_STEP, 0, extent));
    Shape domain = shape_of(graph, read->count, read->tensor->shape.dims);
    const Expr **size = &domain.dims[slide->axis];
    *size = expr_maximum(pool, expr_plus(pool, *size, -offset->max), expr_size(pool, 0));
    const Expr **position = shape_counters(pool, OP_INDEX, domain);
    position[slide->axis] = expr_add(pool, position[slide->axis], offset);
    Fold *fold = &node->folds.items[0];
    Op op = OP_ADD;
    const Expr *identity = fold_identity(pool, node, 0, &op);
    Tensor *partial =
        graph_reduce(graph, domain, shape_of(graph, 1, &extent), op, identity,
                     expr_convert(pool, identity->type, expr_read(pool, read->tensor, position)));

    int64_t last = node->steps.dims[slide->step]->value - length;
    node->steps = shape_of(graph, node->steps.rank, node->steps.dims);
    node->steps.dims[slide->step] = expr_size(pool, runs);
    const Expr *run = expr_counter(pool, OP_STEP, slide->step, node->steps.dims[slide->step]);
    const Expr *first = expr_minimum(pool, expr_times(pool, run, length), expr_size(pool, last));
    position = shape_of(graph, read->count, read->operands).dims;
    position[slide->axis] =
        expr_add(pool, slide->start, expr_replace(pool, slide->offset, slide->counter, first));
    fold->item = expr_read(pool, partial, position);
}

// The length of run that saves the most steps for each result, or 0. Runs of a sum cannot overlap.
static int64_t best_length(ExprPool *pool, const Node *node, const Slide *slide) {
    int64_t width = node->steps.dims[slide->step]->value;
    int64_t others = shape_estimate(node->steps) / width;
    int64_t elements = density(pool, node);
    Op op = node->folds.items[0].next->op;
    bool may_overlap = op == OP_MAXIMUM || op == OP_MINIMUM;
    bool is_even = polynomial_stride(pool, slide->offset, slide->counter);
    int64_t best = 0;
    double least = (double)(others * width) * 0.7;
    for (int64_t length = is_even ? 2 : width; elements && length <= width; length++) {
        int64_t runs = ceil_divide(width, length);
        double pass = (double)elements * (double)(length + PASS_STEPS);
        // Where other axes remain, the runs get a pass of their own next.
        double rest = others > 1 && runs > 1
                          ? (double)others + ((double)elements * (double)(runs + PASS_STEPS))
                          : (double)(others * runs);
        if ((may_overlap || width % length == 0) && pass + rest < least) {
            least = pass + rest;
            best = length;
        }
    }
    return best;
}

typedef struct {
    Graph *graph;
    bool changed;
} Windows;

static bool fold_in_passes(void *context, Node *node) {
    enum { MOST_WIDTH = 1 << 16 };
    Windows *windows = context;
    ExprPool *pool = windows->graph->pool;
    if (node->kind != NODE_COMPUTE || node->folds.count != 1 || !folds_are_simple(pool, node) ||
        !item_read(node) || !expr_is_constant(shape_count(pool, node->steps))) {
        return true;
    }
    for (int step = 0; step < node->steps.rank; step++) {
        Slide slide;
        while (node->steps.dims[step]->value <= MOST_WIDTH &&
               find_slide(pool, node, step, &slide)) {
            int64_t length = best_length(pool, node, &slide);
            if (!length) {
                break;
            }
            fold_runs(windows->graph, node, &slide, length,
                      ceil_divide(node->steps.dims[step]->value, length));
            windows->changed = true;
        }
    }
    return true;
}

void pass_windows(Graph *graph, const Target *target) {
    Windows windows = {graph};
    visit_nodes(graph, fold_in_passes, &windows);
    if (windows.changed) {
        pass_simplify(graph, target);
    }
}
