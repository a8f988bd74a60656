// Chooses how a contraction is cut into blocks, and what it fetches ahead.
#include "base/integer.h"
#include "compiler/cpu/schedule/contraction.h"
#include "compiler/graph/polynomial.h"

enum {
    SMALL_GROUP_ROWS = 96,
    LARGE_GROUP_ROWS = 144, // and up to twice that, while they stay in cache
    ENOUGH_BLOCKS = 16,
    FEW_STEPS = 32,
    LONGEST_PART_STEPS = 4096,
    SPARE_ROW_SHARE = 64, // one row in so many may be done twice
};

static const Expr *right_factor(const Node *stage) {
    return stage->folds.items[0].item->operands[1];
}

const Expr *contraction_right_load(const Node *stage) {
    const Expr *load = right_factor(stage);
    while (load->op != OP_LOAD && load->count > 0) {
        load = load->operands[0];
    }
    return load->op == OP_LOAD ? load : NULL;
}

int contraction_first_row(const Node *stage) {
    int first = stage->domain.rank - 1;
    while (first > 0 && !(right_factor(stage)->indices >> (first - 1) & 1)) {
        first--;
    }
    return first;
}

static bool divides(ExprPool *pool, int64_t divisor, const Expr *size) {
    return expr_is(expr_remainder(pool, size, expr_size(pool, divisor)), 0);
}

// Few rows where the whole right operand stays in cache anyway, and else many, so that it is
// fetched seldom. In both cases, enough blocks to share out evenly.
static int64_t choose_group(const Contraction *contraction, int64_t right_bytes, int64_t others) {
    int64_t tiles = expr_estimate(contraction->row_tiles);
    int64_t cache_bytes = contraction->machine->cache_bytes;
    int64_t cached_rows = cache_bytes / larger(4 * shape_estimate(contraction->stage->steps), 1);
    int64_t rows = right_bytes <= cache_bytes ? SMALL_GROUP_ROWS
                                              : smaller(larger(cached_rows, LARGE_GROUP_ROWS),
                                                        2 * (int64_t)LARGE_GROUP_ROWS);
    int64_t most = larger(rows / contraction->stage->tile.rows, 1);
    if (shape_estimate(contraction->stage->steps) <= FEW_STEPS && right_bytes <= cache_bytes / 2) {
        most = 2; // the results are most of the traffic, and are written a few rows at a time
    }
    if (!expr_is_constant(contraction->row_tiles)) {
        return most;
    }
    int64_t groups = ceil_divide(tiles, most);
    while (groups < tiles && groups * others < ENOUGH_BLOCKS &&
           (groups * others % 2 || (groups * others < ENOUGH_BLOCKS / 2 && tiles / groups >= 8))) {
        groups++;
    }
    return ceil_divide(tiles, groups);
}

// Streams cut the first step of a part into equal pieces, and each has its own registers.
static int count_lone_streams(const Contraction *plan) {
    const Tiling *steps = &plan->steps;
    if (expr_is_constant(plan->rows) || polynomial_divisor(plan->rows) > 1 || steps->split > 0 ||
        !expr_is_constant(steps->shape.dims[0])) {
        return 0;
    }
    int64_t extent = steps->shape.dims[0]->value;
    int64_t length = steps->split == 0 ? steps->length : extent;
    return length > 0 && extent % length == 0 ? machine_streams(length, plan->stage->tile.rows) : 0;
}

// Tiles of two heights cover the rows with none to spare, at the price of a second inner loop.
static const Expr *count_tall_tiles(ExprPool *pool, const Contraction *plan, int64_t steps) {
    int rows = plan->stage->tile.rows;
    int vectors = plan->stage->tile.columns / plan->lanes;
    const Expr *tall = expr_subtract(pool, plan->rows, expr_times(pool, plan->row_tiles, rows - 1));
    if (!machine_mixes_heights(rows, vectors, steps) || divides(pool, rows, plan->rows)) {
        return NULL;
    }
    if (!expr_is_constant(tall)) {
        return expr_maximum(pool, tall, expr_size(pool, 0));
    }
    int64_t spare = plan->row_tiles->value - tall->value;
    return tall->value > 0 && spare * SPARE_ROW_SHARE >= plan->rows->value ? tall : NULL;
}

Contraction contraction_plan(Graph *graph, const Machine *machine, Node *stage, bool shared) {
    ExprPool *pool = graph->pool;
    int last = stage->domain.rank - 1;
    Contraction plan = {stage, machine, machine_lanes(machine, stage),
                        contraction_first_row(stage)};
    plan.rows =
        shape_count(pool, (Shape){last - plan.first_row, stage->domain.dims + plan.first_row});
    plan.columns = stage->domain.dims[last];
    plan.row_tiles = expr_ceil_divide(pool, plan.rows, stage->tile.rows);
    const Expr *panels = expr_ceil_divide(pool, plan.columns, stage->tile.columns);
    Shape loops = {stage->steps.rank - (stage->tile.depth > 0), stage->steps.dims};
    int64_t steps = shape_estimate(loops);
    plan.tall_tiles = count_tall_tiles(pool, &plan, steps);
    int64_t step_bytes = (int64_t)stage->tile.columns * machine->vector_bytes / plan.lanes;
    int64_t others =
        shape_estimate((Shape){plan.first_row, stage->domain.dims}) * expr_estimate(panels);
    plan.group = !shared ? plan.row_tiles->max
                         : choose_group(&plan, steps * step_bytes * expr_estimate(panels), others);
    int64_t part = machine->cache_bytes / 2 / step_bytes;
    plan.steps = tiling_of(loops, plan.group == 1 ? LONGEST_PART_STEPS : part);

    const Expr *dims[MAX_LOOPS + 1];
    for (int i = 0; i < plan.first_row; i++) {
        dims[i] = stage->domain.dims[i];
    }
    dims[plan.first_row] = expr_ceil_divide(pool, plan.row_tiles, plan.group);
    dims[plan.first_row + 1] = panels;
    plan.blocks = shape_of(graph, plan.first_row + 2, dims);
    int64_t sums = plan.group * stage->tile.rows * stage->tile.columns;
    plan.block_cost = (double)sums * (double)(steps + 8) / plan.lanes * (plan.group == 1 ? 4 : 1);
    plan.scratch_bytes = sums * machine->vector_bytes / plan.lanes;
    const Expr *load = contraction_right_load(stage);
    bool packed = load && load->tensor->padded;
    plan.ragged = packed && !divides(pool, stage->tile.columns, plan.columns);
    if (shared && (packed || plan.group == 1) &&
        steps * step_bytes * others > machine->cache_bytes / 4) {
        plan.prefetched = load;
        plan.lone_streams = packed ? count_lone_streams(&plan) : 0;
    }
    return plan;
}
