// A GPU's matrix instructions take f16, and the activations of an f16 model are kept in f32 for
// their range. A product may round them as it reads them. Where it would read them many times, it
// gets a copy in f16: each row is scaled by a power of two that makes it fit, and the sums are
// scaled back.
#include <math.h>

#include "compiler/graph/fold.h"
#include "compiler/loop/matrix_instructions.h"
#include "compiler/passes/passes.h"

enum {
    LEAST_EXTENT = 8, // of the rows and the columns of a product that gains
    // A product with no more than either of these gains less from a copy than the copy costs.
    FEW_COLUMNS = 768,
    FEW_PRODUCTS = 1 << 29,
    NORM_MAPS = 6, // the most between a norm's reduction and its result
    MANTISSA_BITS = 23,
    EXPONENT_BIAS = 127,
    PEAK_EXPONENT = 14, // of a row's largest number, once it is scaled
};

static const Expr *exponent_bits(ExprPool *pool, int64_t exponent) {
    return expr_integer(pool, ELEMENT_I32, exponent << MANTISSA_BITS);
}

// A row is all that lies along the axes in `stepped`.
static Tensor *add_scales(Graph *graph, Tensor *tensor, uint32_t stepped) {
    ExprPool *pool = graph->pool;
    Shape rows;
    Shape steps;
    const Expr *zero = expr_float(pool, ELEMENT_F32, 0);
    const Expr *size =
        expr_unary(pool, OP_ABS, read_by_rows(graph, tensor, stepped, &rows, &steps));
    const Expr *is_finite = expr_less(pool, size, expr_float(pool, ELEMENT_F32, INFINITY));
    Tensor *peaks = graph_reduce(graph, rows, steps, OP_MAXIMUM, zero,
                                 expr_select(pool, is_finite, size, zero));
    const Expr *bits = expr_bitcast(pool, ELEMENT_I32, read_in_place(pool, peaks));
    bits = expr_subtract(pool, expr_and(pool, bits, exponent_bits(pool, UINT8_MAX)),
                         exponent_bits(pool, PEAK_EXPONENT));
    bits = expr_maximum(pool, bits, exponent_bits(pool, 1));
    return graph_map(graph, rows, expr_bitcast(pool, ELEMENT_F32, bits));
}

static void narrow_factors(Graph *graph, Node *node, const Expr *read, const Expr *halves) {
    ExprPool *pool = graph->pool;
    Shape shape = read->tensor->shape;
    uint32_t stepped = stepped_axes(read);
    Tensor *scales = add_scales(graph, read->tensor, stepped);
    const Expr *scale = read_for_row(pool, scales, stepped, read_in_place(pool, read->tensor));
    const Expr *inverse = expr_subtract(pool, exponent_bits(pool, 2 * (int64_t)EXPONENT_BIAS),
                                        expr_bitcast(pool, ELEMENT_I32, scale));
    const Expr *scaled = expr_multiply(pool, read_in_place(pool, read->tensor),
                                       expr_bitcast(pool, ELEMENT_F32, inverse));
    Tensor *narrow = graph_map(graph, shape, expr_convert(pool, ELEMENT_F16, scaled));
    node->folds.items[0].item = expr_multiply(
        pool, expr_convert(pool, ELEMENT_F32, expr_read(pool, narrow, read->operands)), halves);
    const Expr *sum = expr_multiply(pool, expr_leaf(pool, OP_STATE, ELEMENT_F32, 0),
                                    read_for_row(pool, scales, stepped, read));
    FOR_EACH (value, node->values) {
        *value = expr_substitute(pool, *value, (Bindings){.states = &sum});
    }
}

// The points of the first factor that the second does not depend on.
static double own_points(const Node *node, const Expr *factor, const Expr *other) {
    double points = 1;
    for (int i = 0; i < node->domain.rank; i++) {
        if ((factor->indices & ~other->indices) >> i & 1) {
            points *= (double)expr_estimate(node->domain.dims[i]);
        }
    }
    return points;
}

// Whether it comes of a reduction along its rows, whose kernel can make the copy too.
static bool is_normed(Graph *graph, const Tensor *tensor, Shape row, int maps) {
    Node *node = tensor->node;
    if (!node || node->kind != NODE_COMPUTE || node->fixed || node->folds.count) {
        const Expr *factors[2];
        return node && node->folds.count && !fold_factors(node, factors) &&
               shape_equal(node->steps, row);
    }
    TensorList inputs = maps ? node_inputs(graph, node) : (TensorList){0};
    FOR_EACH (input, inputs) {
        if (is_normed(graph, *input, row, maps - 1)) {
            return true;
        }
    }
    return false;
}

// The windows of a convolution would need a scale for each image, and so several kernels.
static bool gains_by_copy(Graph *graph, const Node *node, const Expr *read, double columns) {
    for (int i = 0; i < read->count; i++) {
        if (read->operands[i]->indices && read->operands[i]->steps) {
            return false;
        }
    }
    return (columns > FEW_COLUMNS && node_estimate(node) > FEW_PRODUCTS) ||
           is_normed(graph, read->tensor, node->steps, NORM_MAPS);
}

typedef struct {
    Graph *graph;
    bool has_matrices, changed;
} Narrower;

static bool narrow_if_worthwhile(void *context, Node *node) {
    Narrower *narrower = context;
    ExprPool *pool = narrower->graph->pool;
    const Expr *factors[2];
    node->half_precision &= narrower->has_matrices;
    if (!node->half_precision || !fold_factors(node, factors) ||
        own_points(node, factors[0], factors[1]) < LEAST_EXTENT ||
        own_points(node, factors[1], factors[0]) < LEAST_EXTENT) {
        return true;
    }
    int side = expr_is_fixed(pool, factors[0]);
    const Expr *activations = factors[side];
    const Expr *weights = factors[1 - side];
    if (expr_is_fixed(pool, activations) || !expr_is_fixed(pool, weights)) {
        return true;
    }
    const Expr *halves = expr_convert(pool, ELEMENT_F32, expr_convert(pool, ELEMENT_F16, weights));
    node->folds.items[0].item = expr_replace(pool, node->folds.items[0].item, weights, halves);
    if (activations->op == OP_READ && expr_is(node->folds.items[0].initial, 0) &&
        gains_by_copy(narrower->graph, node, activations, own_points(node, weights, activations))) {
        narrow_factors(narrower->graph, node, activations, halves);
    }
    narrower->changed = true;
    return true;
}

void pass_half_products(Graph *graph, const Target *target) {
    Narrower narrower = {graph, matrix_instruction_held(target, MATRIX_IN_SUBGROUP, ELEMENT_F16)};
    if (narrower.has_matrices) {
        mark_fixed_nodes(graph);
    }
    visit_nodes(graph, narrow_if_worthwhile, &narrower);
    if (narrower.changed) {
        pass_simplify(graph, target);
    }
}
