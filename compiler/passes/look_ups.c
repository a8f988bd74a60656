#include "compiler/passes/look_ups.h"

// A look-up in packed weights is a gather, so a small table is left as it is.
enum { LEAST_ELEMENTS = 1 << 14 };

// A part of a product's right factor, over the indices of a matrix.
static const Expr *restated(ExprPool *pool, const Node *node, const Expr *part, Shape matrix) {
    const Expr **own = shape_counters(pool, OP_INDEX, matrix);
    const Expr *indices[MAX_LOOPS] = {0};
    indices[node->domain.rank - 1] = own[0];
    return expr_substitute(pool, part,
                           (Bindings){indices, shape_position(pool, node->steps, own[1])});
}

void note_packed_matrix(Graph *graph, const Node *before, const Expr *raw, const Node *after,
                        const Expr *packed, PackedMatrices *matrices) {
    ExprPool *pool = graph->pool;
    int last = before->domain.rank - 1;
    Shape shape = {2,
                   (const Expr *[]){before->domain.dims[last], shape_count(pool, before->steps)}};
    const Expr *count = shape_count(pool, shape);
    if (!expr_is_constant(count) || count->value < LEAST_ELEMENTS || raw->indices != 1U << last ||
        (raw->uses & USES_SYMBOL) || !expr_is_fixed(pool, packed)) {
        return;
    }
    // Bytes may be stored with their signs flipped.
    while (raw->op == OP_BITCAST || (raw->op == OP_XOR && expr_is_constant(raw->operands[1]))) {
        packed = raw->op == OP_XOR ? expr_binary(pool, OP_XOR, packed, raw->operands[1])
                                   : expr_bitcast(pool, raw->operands[0]->type, packed);
        raw = raw->operands[0];
    }
    PackedMatrix matrix = {shape.dims[0]->value, shape.dims[1]->value};
    matrix.raw = restated(pool, before, raw, shape);
    matrix.packed = restated(pool, after, packed, shape);
    PUSH(graph->arena, matrices, matrix);
}

static bool reads(ExprPool *pool, const Expr *expr, const Tensor *tensor) {
    ExprList parts = {0};
    expr_list_parts(pool, &expr, 1, &parts);
    FOR_EACH (part, parts) {
        if ((*part)->tensor == tensor) {
            return true;
        }
    }
    return false;
}

// The matrix's packed element, from nodes that are added here.
static const Expr *pack_again(Graph *graph, const PackedMatrix *matrix) {
    ExprPool *pool = graph->pool;
    const Expr *packed = matrix->packed;
    ExprList parts = {0};
    expr_list_parts(pool, &packed, 1, &parts);
    FOR_EACH (part, parts) {
        const Tensor *old = (*part)->tensor;
        if (!old || reads(pool, matrix->raw, old)) {
            continue;
        }
        Node *packing = node_copy(graph, old->node);
        PUSH(graph->arena, &graph->block->nodes, packing);
        packing->results.count = 0;
        Tensor *own = node_add_result(graph, packing, old->type, old->shape);
        own->padded = old->padded;
        packed = expr_replace(pool, packed, *part,
                              expr_load(pool, own, (*part)->operands[0], (*part)->operands[1]));
    }
    return packed;
}

typedef struct {
    Graph *graph;
    PackedMatrices all;
    const Node *node;
    PackedMatrices looked_up; // those that the node reads at places that come from data
} Redirector;

// The counters that an element has and its column lacks, as one number.
static const Expr *step_of(const Redirector *redirector, const Expr *element, const Expr *column) {
    ExprPool *pool = redirector->graph->pool;
    ExprList counters =
        counters_used(redirector->graph, redirector->node, element->indices & ~column->indices,
                      element->steps & ~column->steps);
    const Expr *step = expr_size(pool, 0);
    FOR_EACH (counter, counters) {
        step = expr_add(pool, expr_multiply(pool, step, (*counter)->operands[0]), *counter);
    }
    return step;
}

// The same element from the packed form, or NULL if it is not the matrix's in this column. Outside
// the matrix it is zero, as its loads are.
static const Expr *in_column(const Redirector *redirector, const PackedMatrix *matrix,
                             const Expr *element, const Expr *column) {
    ExprPool *pool = redirector->graph->pool;
    const Expr *columns = expr_size(pool, matrix->columns);
    const Expr *nearest = expr_minimum(pool, column, expr_plus(pool, columns, -1));
    nearest = expr_maximum(pool, nearest, expr_size(pool, 0));
    const Expr *place[] = {nearest, step_of(redirector, element, column)};
    if (place[1]->max >= matrix->steps) {
        return NULL;
    }
    const Expr *raw = expr_substitute(pool, matrix->raw, (Bindings){place});
    if (raw != expr_replace(pool, element, column, nearest)) {
        return NULL;
    }
    const Expr *packed =
        expr_substitute(pool, pack_again(redirector->graph, matrix), (Bindings){place});
    const Expr *inside = expr_within(pool, column, columns);
    return expr_select(pool, inside, packed, expr_constant(pool, raw->type, 0));
}

static bool comes_from_data(const Expr *position) {
    return position->type == ELEMENT_INDEX && (position->uses & USES_TENSOR);
}

static const Expr *redirect(void *context, const Expr *expr) {
    const Redirector *redirector = context;
    FOR_EACH (matrix, redirector->looked_up) {
        ExprList parts = {0};
        bool is_alike = expr->op == matrix->raw->op && expr->type == matrix->raw->type;
        expr_list_parts(redirector->graph->pool, &expr, is_alike, &parts);
        FOR_EACH (part, parts) {
            const Expr *packed =
                comes_from_data(*part) ? in_column(redirector, matrix, expr, *part) : NULL;
            if (packed) {
                return packed;
            }
        }
    }
    return expr->uses & USES_TENSOR ? NULL : expr;
}

static bool redirect_node(void *context, Node *node) {
    Redirector *redirector = context;
    Graph *graph = redirector->graph;
    if (node->kind != NODE_COMPUTE || node->fixed || graph->block->rare) {
        return true;
    }
    redirector->node = node;
    redirector->looked_up.count = 0;
    ExprList parts = node_parts(graph, node);
    FOR_EACH (part, parts) {
        if ((*part)->op != OP_LOAD || !tensor_is_fixed((*part)->tensor) ||
            !comes_from_data((*part)->operands[0])) {
            continue;
        }
        FOR_EACH (matrix, redirector->all) {
            if (reads(graph->pool, matrix->raw, (*part)->tensor)) {
                PUSH(graph->arena, &redirector->looked_up, *matrix);
            }
        }
    }
    Rewriter rewriter = expr_rewriter(graph->pool, redirect, redirector);
    if (redirector->looked_up.count && !node->tile.rows) {
        node_rewrite(graph, node, &rewriter);
    } else if (redirector->looked_up.count) {
        // A tile's factors stay as they were laid out.
        FOR_EACH (value, node->values) {
            *value = expr_rewrite(&rewriter, *value);
        }
    }
    return true;
}

void redirect_look_ups(Graph *graph, PackedMatrices matrices) {
    if (matrices.count) {
        visit_nodes(graph, redirect_node, &(Redirector){graph, matrices});
    }
}
