// A square block of a map that reads along one dimension and writes along another.
#include "compiler/cpu/schedule/nest.h"

// Swaps the squares of `size` lanes that lie off the diagonal of each larger square.
static void swap_squares(Kernel *kernel, Value *vectors, int lanes, int size) {
    for (int row = 0; row < lanes; row++) {
        if (row & size) {
            continue;
        }
        Value pair[] = {vectors[row], vectors[row + size]};
        for (int side = 0; side < 2; side++) {
            int picks[MAX_LANES];
            for (int lane = 0; lane < lanes; lane++) {
                picks[lane] = (lane & size ? lanes + lane - size : lane) + (side * size);
            }
            vectors[row + (side * size)] = loop_shuffle(kernel, pair[0], pair[1], picks, lanes);
        }
    }
}

void transpose_vectors(Kernel *kernel, Value *vectors, int lanes) {
    for (int size = 1; size < lanes; size *= 2) {
        swap_squares(kernel, vectors, lanes, size);
    }
}

// A processor does not foresee loads that are whole rows apart. Later blocks need what follows.
static void prefetch_along(Lowering *lowering, const Nest *nest, int number, const Expr *load,
                           const Expr *lane) {
    ExprPool *pool = lowering->pool;
    int bytes = element_info(load->type)->bytes;
    if (load->op == OP_LOAD && (nest->prefetched >> number & 1)) {
        const Expr *first = expr_replace(pool, load->operands[0], lane, expr_size(pool, 0));
        loop_prefetch(lowering->kernel, lowering->kernel->memories.items[load->tensor->id],
                      lower_expr(lowering, expr_plus(pool, first, CACHE_LINE_BYTES / bytes)), 2);
    }
}

void nest_emit_transposition(Lowering *lowering, const Nest *nest, const Expr **origin) {
    ExprPool *pool = lowering->pool;
    int lanes = nest->vectors.lanes;
    const Expr *lane = expr_counter(pool, OP_LANE, 0, expr_size(pool, lanes));
    const Expr **down = nest_shifted(lowering, nest->stage, origin, nest->row_dimension, lane);
    const Expr **across =
        nest_shifted(lowering, nest->stage, origin, nest->vectors.dimension, lane);
    Value vectors[MAX_TRANSPOSED_LOADS][MAX_LANES];
    Node *stage = node_copy(lowering->executable->graph, nest->stage);
    for (int number = 0; number < nest->transposed.count; number++) {
        const Expr *load = nest->transposed.items[number];
        for (int i = 0; i < lanes; i++) {
            Bindings column = {
                nest_shifted(lowering, stage, down, nest->vectors.dimension, expr_size(pool, i))};
            const Expr *row = expr_substitute(pool, load, column);
            vectors[number][i] = loop_splat(lowering->kernel, lower_expr(lowering, row), lanes);
            prefetch_along(lowering, nest, number, row, lane);
        }
        transpose_vectors(lowering->kernel, vectors[number], lanes);
        FOR_EACH (value, stage->values) {
            *value = expr_replace(pool, *value, load, expr_leaf(pool, OP_ITEM, load->type, number));
        }
    }
    for (int i = 0; i < lanes; i++) {
        const Expr *items[MAX_TRANSPOSED_LOADS];
        for (int number = 0; number < nest->transposed.count; number++) {
            items[number] =
                lower_wrap(lowering, nest->transposed.items[number]->type, vectors[number][i]);
        }
        const Expr **row =
            nest_shifted(lowering, stage, across, nest->row_dimension, expr_size(pool, i));
        lower_results(lowering, stage, (Bindings){row, .items = items});
    }
}
