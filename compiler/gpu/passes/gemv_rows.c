// A thread of a GEMV reads each weight once for all of its rows, which must be a static number. So
// a dynamic few are taken in blocks.
#include "compiler/gpu/passes/passes.h"
#include "compiler/graph/fold.h"

enum { BLOCK_ROWS = 4 };

// As a mask, the dimensions that the steps read activations along and no weights.
static uint32_t row_dimensions(Graph *graph, const Node *node) {
    ExprList parts = {0};
    FOR_EACH (fold, node->folds) {
        expr_list_parts(graph->pool, &fold->item, 1, &parts);
    }
    uint32_t columns = 0;
    uint32_t rows = 0;
    FOR_EACH (part, parts) {
        if ((*part)->tensor && (*part)->steps) {
            *(tensor_is_fixed((*part)->tensor) ? &columns : &rows) |= (*part)->indices;
        }
    }
    uint32_t dynamic = 0;
    for (int i = 0; i < node->domain.rank; i++) {
        dynamic |= (uint32_t)!expr_is_constant(node->domain.dims[i]) << i;
    }
    return columns ? rows & ~columns & dynamic : 0;
}

// The last block repeats the last row, and stores it once.
static void block_rows(Graph *graph, Node *node, uint32_t mask, Shape rows) {
    ExprPool *pool = graph->pool;
    const Expr *count = shape_count(pool, rows);
    const Expr *dims[MAX_LOOPS] = {expr_ceil_divide(pool, count, BLOCK_ROWS),
                                   expr_size(pool, BLOCK_ROWS)};
    const Expr *row =
        shape_address(pool, (Shape){2, dims}, shape_counters(pool, OP_INDEX, (Shape){2, dims}));
    const Expr **position =
        shape_position(pool, rows, expr_minimum(pool, row, expr_plus(pool, count, -1)));
    const Expr *old[MAX_LOOPS];
    int rank = 2;
    for (int i = 0; i < node->domain.rank; i++) {
        if (mask >> i & 1) {
            old[i] = *position++;
        } else {
            dims[rank] = node->domain.dims[i];
            old[i] = expr_counter(pool, OP_INDEX, rank++, node->domain.dims[i]);
        }
    }
    replace_dimensions(graph, node, OP_INDEX, shape_of(graph, rank, dims), old);
    node->guard = expr_and(pool, node->guard, expr_less(pool, row, count));
}

static void block_if_few(Graph *graph, Node *node) {
    if (node->kind != NODE_COMPUTE || node->ordered || node->domain.rank == MAX_LOOPS ||
        !folds_are_simple(graph->pool, node)) {
        return;
    }
    uint32_t mask = row_dimensions(graph, node);
    const Expr *dims[MAX_LOOPS];
    Shape rows = {0, dims};
    for (int i = 0; i < node->domain.rank; i++) {
        dims[rows.rank] = node->domain.dims[i];
        rows.rank += (int)(mask >> i & 1);
    }
    if (shape_estimate(rows) > 1 && shape_estimate(rows) <= GEMV_MOST_ROWS) {
        block_rows(graph, node, mask, rows);
    }
}

static void block_lone_nodes(Graph *graph, const Block *block) {
    for (int i = 0; block && i < block->nodes.count; i++) {
        Node *node = block->nodes.items[i];
        if (!node->joined && (i + 1 == block->nodes.count || !block->nodes.items[i + 1]->joined)) {
            block_if_few(graph, node);
        }
        FOR_EACH (inner, node->blocks) {
            block_lone_nodes(graph, *inner);
        }
    }
}

void pass_gemv_rows(Graph *graph, const Target *target) {
    (void)target;
    block_lone_nodes(graph, &graph->body);
}
