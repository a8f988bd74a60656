#include "compiler/import/decompose/bounds.h"

#include "compiler/graph/polynomial.h"
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/sizes.h"

// How many maps are followed back from a tensor of indices, to see whether sizes alone make it.
enum { MAX_FOLLOWED = 8 };
// So many elements that are known are checked as sizes.
enum { MAX_KNOWN_INDICES = 128 };

const Expr *build_computed_index(Builder *builder, const Expr *element) {
    const Expr *followed = element;
    for (int i = 0; i < MAX_FOLLOWED && followed->op == OP_READ; i++) {
        followed = build_read_through(builder, followed->tensor, followed->operands);
    }
    return followed->uses & USES_TENSOR ? element : followed;
}

// The least and the greatest index.
typedef struct {
    const Expr *least, *most;
} Extremes;

static bool find_linear_extremes(Builder *builder, Shape domain, const Expr *index,
                                 Extremes *found) {
    ExprPool *pool = builder->pool;
    const Expr *zero = expr_size(pool, 0);
    const Expr **counters = build_indices(builder, domain);
    Extremes swing = {zero, zero};
    index = build_lift_positions(builder, expr_convert(pool, ELEMENT_INDEX, index));
    for (int i = 0; i < domain.rank; i++) {
        if (!(index->indices >> i & 1)) {
            continue;
        }
        const Expr *stride = polynomial_stride(pool, index, counters[i]);
        if (!stride || !expr_is_size(stride)) {
            return false;
        }
        const Expr *last = MULTIPLY(stride, MAXIMUM(expr_plus(pool, domain.dims[i], -1), zero));
        swing.least = ADD(swing.least, MINIMUM(last, zero));
        swing.most = ADD(swing.most, MAXIMUM(last, zero));
        index = expr_replace(pool, index, counters[i], zero);
    }
    const Expr *first = build_as_size(builder, index);
    *found = first ? (Extremes){ADD(first, swing.least), ADD(first, swing.most)} : (Extremes){0};
    return first;
}

static bool find_known_extremes(Builder *builder, Shape domain, const Expr *index,
                                Extremes *found) {
    ExprPool *pool = builder->pool;
    const Expr *count = shape_count(pool, domain);
    if (!expr_is_constant(count) || count->value > MAX_KNOWN_INDICES) {
        return false;
    }
    Tensor *indices = graph_map(builder->graph, domain, expr_convert(pool, ELEMENT_I64, index));
    for (int64_t address = 0; address < count->value; address++) {
        const Expr *known = build_known_size(builder, indices, address);
        if (!known) {
            return false;
        }
        *found = address ? (Extremes){MINIMUM(found->least, known), MAXIMUM(found->most, known)}
                         : (Extremes){known, known};
    }
    return true;
}

// An index's distance above `low` wraps around if it is below, so the greatest is out of range if
// any is.
static void check_data(Builder *builder, Shape domain, const Expr *index, Bounds bounds) {
    ExprPool *pool = builder->pool;
    const Expr *low = expr_convert(pool, ELEMENT_I64, bounds.low);
    const Expr *item = expr_substitute(pool, expr_convert(pool, ELEMENT_I64, index),
                                       (Bindings){.indices = build_steps(builder, domain)});
    item = expr_bitcast(pool, ELEMENT_U64, SUBTRACT(item, low));
    Tensor *distance =
        graph_reduce(builder->graph, (Shape){0}, domain, OP_MAXIMUM, CONSTANT(item, 0), item);
    Tensor *furthest = build_scalar(
        builder, ADD(expr_bitcast(pool, ELEMENT_I64, build_element(builder, distance)), low));
    const Expr *empty = EQUAL(shape_count(pool, domain), expr_size(pool, 0));
    Node *node = graph_node(builder->graph, NODE_CHECK);
    node->name = bounds.message;
    PUSH(builder->arena, &node->operands, furthest);
    PUSH(builder->arena, &node->values, bounds.low);
    PUSH(builder->arena, &node->values,
         MAXIMUM(bounds.high, SELECT(empty, expr_plus(pool, bounds.low, 1), bounds.high)));
    PUSH(builder->arena, &node->values, bounds.shown);
}

static const Expr *is_inside(ExprPool *pool, const Expr *index, Bounds bounds) {
    return AND(LESS_EQUAL(bounds.low, index), LESS(index, bounds.high));
}

void build_bounds_check(Builder *builder, Shape domain, const Expr *index, Bounds bounds) {
    ExprPool *pool = builder->pool;
    const Expr *empty = EQUAL(shape_count(pool, domain), expr_size(pool, 0));
    index = build_computed_index(builder, index);
    if (expr_is(OR(empty, is_inside(pool, expr_convert(pool, ELEMENT_INDEX, index), bounds)), 1)) {
        return;
    }
    Extremes found = {0};
    if (!find_linear_extremes(builder, domain, index, &found) &&
        !find_known_extremes(builder, domain, index, &found)) {
        check_data(builder, domain, index, bounds);
        return;
    }
    for (int i = 0; i < 2; i++) {
        const Expr *values[] = {i ? found.least : found.most, bounds.shown};
        build_check(builder, OR(empty, is_inside(pool, values[0], bounds)), bounds.message,
                    (ExprList){values, 2});
    }
}

void build_data_check(Builder *builder, Shape domain, const Expr *holds, const char *message) {
    ExprPool *pool = builder->pool;
    const Expr *zero = expr_size(pool, 0);
    build_bounds_check(builder, domain, expr_convert(pool, ELEMENT_I32, NOT(holds)),
                       (Bounds){zero, expr_size(pool, 1), message, zero});
}

static bool needs_no_check(Graph *graph, const Tensor *tensor, int *nodes_left) {
    Node *node = tensor->node;
    if (!node || --*nodes_left < 0 || node->kind != NODE_COMPUTE) {
        return node &&
               (node->kind == NODE_INPUT || node->kind == NODE_ALIAS || node->kind == NODE_WEIGHT);
    }
    ExprList parts = node_parts(graph, node);
    FOR_EACH (each, parts) {
        const Expr *part = *each;
        bool divides =
            (part->op == OP_DIVIDE || part->op == OP_REMAINDER) && !element_is_float(part->type);
        for (int i = divides ? 1 : 0; (divides || part->tensor) && i < part->count; i++) {
            if (part->operands[i]->uses & USES_TENSOR) {
                return false;
            }
        }
        if (part->tensor && !needs_no_check(graph, part->tensor, nodes_left)) {
            return false;
        }
    }
    return true;
}

bool tensor_needs_no_check(Builder *builder, const Tensor *tensor) {
    enum { MOST_NODES = 32 };
    return needs_no_check(builder->graph, tensor, &(int){MOST_NODES});
}
