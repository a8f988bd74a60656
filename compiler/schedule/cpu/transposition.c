// A square block of a map that reads along one dimension and writes along another.
#include "compiler/schedule/cpu/nest.h"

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

void nest_emit_transposition(Lowering *lowering, const Nest *nest, const Expr **origin) {
    ExprPool *pool = lowering->pool;
    int lanes = nest->vectors.lanes;
    const Expr *lane = expr_counter(pool, OP_LANE, 0, expr_size(pool, lanes));
    const Expr **down = nest_shifted(lowering, nest->stage, origin, nest->row_dimension, lane);
    const Expr **across =
        nest_shifted(lowering, nest->stage, origin, nest->vectors.dimension, lane);
    Value vectors[MAX_LANES];
    for (int i = 0; i < lanes; i++) {
        Bindings column = {
            nest_shifted(lowering, nest->stage, down, nest->vectors.dimension, expr_size(pool, i))};
        vectors[i] = lower_expr(lowering, expr_substitute(pool, nest->transposed, column));
    }
    for (int size = 1; size < lanes; size *= 2) {
        swap_squares(lowering->kernel, vectors, lanes, size);
    }
    Node *stage = node_copy(lowering->executable->graph, nest->stage);
    FOR_EACH (value, stage->values) {
        *value = expr_replace(pool, *value, nest->transposed,
                              expr_leaf(pool, OP_ITEM, nest->transposed->type, 0));
    }
    for (int i = 0; i < lanes; i++) {
        const Expr *item = lower_wrap(lowering, nest->transposed->type, vectors[i]);
        const Expr **row =
            nest_shifted(lowering, stage, across, nest->row_dimension, expr_size(pool, i));
        lower_results(lowering, stage, (Bindings){row, .items = &item});
    }
}
