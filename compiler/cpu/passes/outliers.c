#include "compiler/cpu/passes/outliers.h"

enum {
    MANTISSA_BITS = 23,
    // A pixel's size is that of its largest channel. The largest may be 2 to this power times the
    // smallest, which keeps its error below 1e-4 of a typical result.
    MOST_SPREAD = 9,
};

// Past this, a transform may overflow.
static const double HUGE_PIXEL = 1e30;

// Positive floats are in the order of their bits, and a NaN is above them all.
static const Expr *bits_of(ExprPool *pool, double number) {
    return expr_bitcast(pool, ELEMENT_I32, expr_float(pool, ELEMENT_F32, number));
}

static Tensor *add_pixel_sizes(Graph *graph, Tensor *image, uint32_t channel_axes) {
    ExprPool *pool = graph->pool;
    Shape pixels;
    Shape channels;
    const Expr *read = read_by_rows(graph, image, channel_axes, &pixels, &channels);
    const Expr *bits = expr_bitcast(pool, ELEMENT_I32, read);
    return graph_reduce(graph, pixels, channels, OP_MAXIMUM, bits_of(pool, 0),
                        expr_and(pool, bits, expr_integer(pool, ELEMENT_I32, INT32_MAX)));
}

const Expr *add_outlier_test(Graph *graph, Tensor *image, uint32_t channel_axes) {
    ExprPool *pool = graph->pool;
    Tensor *sizes = add_pixel_sizes(graph, image, channel_axes);
    const Expr *size = expr_read(pool, sizes, shape_counters(pool, OP_STEP, sizes->shape));
    const Expr *none = bits_of(pool, 0);
    const Expr *huge = bits_of(pool, HUGE_PIXEL);
    Node *node = graph_node(graph, NODE_COMPUTE);
    node->steps = sizes->shape;
    // Around a pixel of zeros, an error is measured against 1.
    const Expr *items[] = {
        size, expr_select(pool, expr_binary(pool, OP_EQUAL, size, none), bits_of(pool, 1), size)};
    const Expr *states[2];
    for (int i = 0; i < 2; i++) {
        states[i] = expr_leaf(pool, OP_STATE, ELEMENT_I32, i);
        const Expr *next = expr_binary(pool, i ? OP_MINIMUM : OP_MAXIMUM, states[i],
                                       expr_leaf(pool, OP_ITEM, ELEMENT_I32, i));
        PUSH(graph->arena, &node->folds, (Fold){i ? huge : none, items[i], next});
    }
    const Expr *spread = expr_integer(pool, ELEMENT_I32, MOST_SPREAD << MANTISSA_BITS);
    const Expr *limit = expr_minimum(pool, expr_add(pool, states[1], spread), huge);
    Tensor *found = node_add_value(graph, node, expr_less(pool, limit, states[0]));
    Node *read_back = graph_node(graph, NODE_SIZE);
    PUSH(graph->arena, &read_back->operands, found);
    read_back->symbol = graph_symbol(graph, 0, 1);
    return read_back->symbol;
}
