// Decides on a contraction's register tile, its blocks, what it fetches ahead, and its epilogue.
#include "base/integer.h"
#include "compiler/cpu/schedule/contraction.h"
#include "compiler/cpu/schedule/left_block.h"
#include "compiler/cpu/schedule/paired_bytes.h"
#include "compiler/cpu/schedule/quantized.h"
#include "compiler/graph/fold.h"
#include "compiler/graph/polynomial.h"

enum {
    SMALL_GROUP_ROWS = 96,
    LARGE_GROUP_ROWS = 144, // and up to twice that, while they stay in cache
    ENOUGH_BLOCKS = 16,
    FEW_STEPS = 32,
    LONGEST_K_BLOCK = 4096,
    SPARE_ROW_SHARE = 64, // one row in so many may be done twice
    LEAST_COPIED_ROWS = 15,
    REREAD_CACHES = 16,        // for each so many caches of right operand, that many rows more
    COPY_SHARING_COLUMNS = 64, // of one task
    MAX_TILE_VECTORS = 8,
    MAX_GROUP = 512,
    // A matrix that streams in from memory is read in long runs of so many rows.
    RUN_ROWS = 8,
    CACHED_RUN_BYTES = 1024,
    MAX_PANEL_GROUP = 64,
    // After so few steps, so cheap an epilogue is worth a copy for each register.
    SHORT_STEPS = 128,
    DIRECT_EPILOGUE_COST = 8,
    MANY_PANELS = 4,                   // and so is a second one, for a last panel that is not whole
    DIRECT_INTEGER_EPILOGUE_COST = 60, // with its scales and zero points, which leave the loops
    UNROLLED_EPILOGUE_COST = 16,
    MAX_EPILOGUE_COST = 2400, // of all its copies
};

static const Expr *right_factor(const Node *stage) {
    return stage->folds.items[0].item->operands[1];
}

// Codes may lie under a scale, and under the select that ends a split reduction.
static const Expr *marked_code(const Expr *expr, int depth) {
    const Expr *found = expr->op == OP_CODE ? expr : NULL;
    for (int i = 0; !found && depth > 0 && element_is_float(expr->type) && i < expr->count; i++) {
        found = marked_code(expr->operands[i], depth - 1);
    }
    return found;
}

const Expr *contraction_right_load(const Node *stage) {
    enum { DEEPEST_CODE = 10 };
    const Expr *code = marked_code(right_factor(stage), DEEPEST_CODE);
    const Expr *load = code ? code : right_factor(stage);
    while (load->op != OP_LOAD && load->count > 0) {
        load = load->operands[0];
    }
    return load->op == OP_LOAD ? load : NULL;
}

// The vectors that a step of the loops loads for each vector of columns.
static int step_vectors(const Node *stage) {
    return is_quantized_tile(stage) ? quantized_step_bytes(stage) / 4 : 1;
}

static bool divides(ExprPool *pool, int64_t divisor, const Expr *size) {
    return expr_is(expr_remainder(pool, size, expr_size(pool, divisor)), 0);
}

static bool is_packed(const Node *stage) {
    const Expr *load = contraction_right_load(stage);
    return load && load->tensor->padded;
}

// The guess is packing's. Panels have fixed the columns, unless the right factor is read in place.
static Node *choose_tile(Graph *graph, const Machine *machine, const Contraction *plan, bool shared,
                         Chooser *chooser) {
    Tile guess = plan->stage->tile;
    bool in_place = shared && !guess.depth && !is_packed(plan->stage);
    LIST(Tile) tiles = {0};
    PUSH(graph->arena, &tiles, guess);
    for (int vectors = 1; vectors <= MAX_TILE_VECTORS; vectors++) {
        int columns = vectors * plan->lanes;
        bool fits = columns == guess.columns || (in_place && columns <= plan->columns->min);
        int64_t most = smaller(machine_tile_rows(machine, plan->stage, vectors), plan->rows->max);
        for (int rows = 1; fits && rows <= most; rows++) {
            if (rows != guess.rows || columns != guess.columns) {
                PUSH(graph->arena, &tiles, (Tile){rows, columns, guess.depth});
            }
        }
    }
    Options options = {0};
    FOR_EACH (tile, tiles) {
        double count = (double)ceil_divide(expr_estimate(plan->rows), tile->rows) *
                       (double)ceil_divide(expr_estimate(plan->columns), tile->columns);
        PUSH(graph->arena, &options,
             (Option){arena_format(graph->arena, "%dx%d", tile->rows, tile->columns),
                      count *
                          machine_tile_cycles(machine, tile->rows, tile->columns / plan->lanes)});
    }
    Node *stage = node_copy(graph, plan->stage);
    stage->tile = tiles.items[choose_option(chooser, "tile", 0, options)];
    return stage;
}

// A left block stays in cache, and a thread fills it anew each time it claims more work. Short ones
// also give a thread the same rows in each layer. Only a large right operand needs longer ones.
static int64_t guess_copied_rows(const Machine *machine, const Contraction *plan,
                                 int64_t right_bytes) {
    int64_t rows = LEAST_COPIED_ROWS * (1 + (right_bytes / (REREAD_CACHES * machine->cache_bytes)));
    int64_t row_bytes = plan->left.pitch * element_info(plan->left.element->type)->bytes;
    return smaller(rows, machine->cache_bytes / row_bytes);
}

// Few rows where the whole right operand stays in cache anyway, and else many, so that it is
// fetched seldom. In both cases, enough blocks to share out evenly.
static int64_t guess_group(const Machine *machine, const Contraction *contraction,
                           int64_t right_bytes, int64_t others) {
    int64_t tiles = expr_estimate(contraction->row_tiles);
    int64_t cache_bytes = machine->cache_bytes;
    int64_t cached_rows = cache_bytes / larger(4 * shape_estimate(contraction->stage->steps), 1);
    int64_t rows = right_bytes <= cache_bytes ? SMALL_GROUP_ROWS
                                              : smaller(larger(cached_rows, LARGE_GROUP_ROWS),
                                                        2 * (int64_t)LARGE_GROUP_ROWS);
    if (contraction->left.element) {
        rows = smaller(rows, guess_copied_rows(machine, contraction, right_bytes));
    }
    int64_t most = larger(rows / contraction->stage->tile.rows, 1);
    if (shape_estimate(contraction->stage->steps) <= FEW_STEPS && right_bytes <= cache_bytes / 2) {
        most = 2; // the results are most of the traffic, and are written a few rows at a time
    }
    if (!expr_is_constant(contraction->row_tiles)) {
        return tiles == 1 && contraction->row_tiles->max <= most ? 1 : most;
    }
    int64_t groups = ceil_divide(tiles, most);
    while (groups < tiles && groups * others < ENOUGH_BLOCKS &&
           (groups * others % 2 || (groups * others < ENOUGH_BLOCKS / 2 && tiles / groups >= 8))) {
        groups++;
    }
    return ceil_divide(tiles, groups);
}

// A matrix that comes from memory is read in long runs. From the last level of cache, short ones
// are faster, since what is fetched ahead then stays in the first.
static int64_t guess_panel_group(const Machine *machine, int64_t steps, int64_t step_bytes,
                                 int64_t panels) {
    int64_t bytes = steps * step_bytes * panels;
    int64_t run_bytes = bytes > machine->last_cache_bytes ? machine->run_bytes : CACHED_RUN_BYTES;
    int64_t runs = round_up(larger(panels / larger(run_bytes / step_bytes, 1), 1), 2);
    return bytes > machine->cache_bytes ? ceil_divide(panels, runs) : 1;
}

// Streams share the first step of a block equally, and each has its own registers.
static int choose_gemv_streams(ExprPool *pool, const Machine *machine, const Contraction *plan,
                               Chooser *chooser) {
    const Tiling *steps = &plan->steps;
    // Packing has interleaved the steps of a few rows, unless they run along a left block.
    bool is_one = plan->left.element && expr_is(plan->rows, 1);
    if ((expr_estimate_is_close(pool, plan->rows) && !is_one) ||
        polynomial_divisor(plan->rows) > 1 || steps->split > 0 ||
        !expr_is_constant(steps->shape.dims[0])) {
        return 0;
    }
    int64_t extent = steps->shape.dims[0]->value;
    int64_t length = steps->split == 0 ? steps->length : extent;
    if (length <= 0 || extent % length != 0 || !choose_flag(chooser, "gemv", true)) {
        return 0;
    }
    if (is_quantized_tile(plan->stage)) {
        return 1;
    }
    int rows =
        is_one ? machine_tile_rows(machine, plan->stage, plan->stage->tile.columns / plan->lanes)
               : plan->stage->tile.rows;
    int guess = machine_streams(length, smaller(rows, machine->streams));
    return (int)choose_divisor(chooser, "gemv_streams", guess, length, 1, MAX_STREAMS);
}

// Tiles of two heights cover the rows with none to spare, at the price of a second inner loop.
static const Expr *choose_tall_tiles(ExprPool *pool, const Machine *machine,
                                     const Contraction *plan, int64_t steps, Chooser *chooser) {
    int rows = plan->stage->tile.rows;
    const Expr *tall = expr_subtract(pool, plan->rows, expr_times(pool, plan->row_tiles, rows - 1));
    if (divides(pool, rows, plan->rows) || (expr_is_constant(tall) && tall->value <= 0)) {
        return NULL;
    }
    bool guess =
        !is_paired_tile(plan->stage) &&
        machine_mixes_heights(machine, rows, plan->stage->tile.columns / plan->lanes, steps);
    if (expr_is_constant(tall)) {
        guess &= (plan->row_tiles->value - tall->value) * SPARE_ROW_SHARE >= plan->rows->value;
    }
    return choose_flag(chooser, "mixed_heights", guess)
               ? expr_maximum(pool, tall, expr_size(pool, 0))
               : NULL;
}

static Epilogue choose_epilogue(ExprPool *pool, const Contraction *plan, Chooser *chooser) {
    const Node *stage = plan->stage;
    ExprList parts = {0};
    expr_list_parts(pool, stage->values.items, stage->values.count, &parts);
    int cost = expr_cost(&parts);
    int vectors = stage->tile.columns / plan->lanes;
    bool is_integer = stage->folds.items[0].next->type == ELEMENT_I32;
    Epilogue epilogue = {.together = 1};
    if (tiling_count(pool, &plan->steps)->max <= 1 && !plan->tall_tiles &&
        cost * stage->tile.rows * vectors <= MAX_EPILOGUE_COST) {
        int most_cost = is_integer ? DIRECT_INTEGER_EPILOGUE_COST : DIRECT_EPILOGUE_COST;
        bool guess =
            shape_estimate(plan->steps.shape) <= SHORT_STEPS && cost <= most_cost &&
            (!plan->ragged || expr_estimate(plan->columns) / stage->tile.columns >= MANY_PANELS);
        epilogue.direct = choose_flag(chooser, "direct_epilogue", guess);
        if (epilogue.direct && is_integer) { // requantising is one long chain
            epilogue.together =
                (int)choose_number(chooser, "interleave", MAX_INTERLEAVE, 1, MAX_INTERLEAVE);
        }
    }
    int interleave = machine_interleave(&parts);
    epilogue.peels = plan->ragged && choose_flag(chooser, "peel_epilogue", interleave > 1);
    if (plan->ragged ? !epilogue.peels : epilogue.direct) {
        return epilogue;
    }
    bool unrolls = cost <= (is_integer ? DIRECT_INTEGER_EPILOGUE_COST : UNROLLED_EPILOGUE_COST);
    int width = unrolls && interleave == 1 ? vectors : interleave;
    while (vectors % width != 0) {
        width--;
    }
    int most = MAX_EPILOGUE_COST / (cost + 1);
    epilogue.vectors = (int)choose_divisor(chooser, "epilogue_vectors", width, vectors, 1, most);
    most = (int)smaller(smaller(most, MAX_INTERLEAVE) / epilogue.vectors, stage->tile.rows);
    // Equal runs, since a last one that is short does its last row again.
    int64_t runs = ceil_divide(stage->tile.rows, larger(interleave / epilogue.vectors, 1));
    epilogue.rows =
        (int)choose_number(chooser, "epilogue_rows", ceil_divide(stage->tile.rows, runs), 1, most);
    return epilogue;
}

static bool has_batch_along_rows(ExprPool *pool, const Contraction *plan) {
    const Node *stage = plan->stage;
    const Expr *batch = expr_counter(pool, OP_INDEX, 0, stage->domain.dims[0]);
    return plan->first_row == 1 &&
           polynomial_stride(pool, stage->position.items[0], batch) == plan->columns;
}

// The phases of a transposed convolution are such a batch. They all read the same rows, and write
// the same lines of cache.
static bool has_batch_of_columns(const Contraction *plan) {
    const Expr *left = plan->stage->folds.items[0].item->operands[0];
    return plan->first_row > 0 && !(left->indices & ((1U << plan->first_row) - 1));
}

static void count_blocks(Graph *graph, const Machine *machine, Contraction *plan) {
    ExprPool *pool = graph->pool;
    Tile tile = plan->stage->tile;
    const Expr *dims[MAX_LOOPS + 1];
    for (int i = 0; i < plan->first_row; i++) {
        dims[i + plan->rows_first] = plan->stage->domain.dims[i];
    }
    dims[plan->rows_first ? 0 : plan->first_row] =
        expr_ceil_divide(pool, plan->row_tiles, plan->group);
    dims[plan->first_row + 1] =
        expr_ceil_divide(pool, plan->columns, tile.columns * plan->panel_group);
    plan->blocks = shape_of(graph, plan->first_row + 2, dims);
    int64_t sums = plan->group * plan->panel_group * tile.rows * tile.columns;
    plan->block_cost =
        (double)sums *
        (double)((shape_estimate(plan->steps.shape) * step_vectors(plan->stage)) + 8) /
        plan->lanes * (plan->group == 1 ? 4 : 1);
    plan->sum_count = sums;
    sums += is_quantized_tile(plan->stage) ? quantized_scratch(plan) : 0;
    plan->scratch_bytes = sums * machine->vector_bytes / plan->lanes;
    if (plan->left.element) {
        left_block_reserve(plan);
        plan->least_task_blocks = COPY_SHARING_COLUMNS / tile.columns;
    }
}

Contraction contraction_plan(Graph *graph, const Machine *machine, Node *stage, bool shared,
                             Chooser *chooser) {
    ExprPool *pool = graph->pool;
    int last = stage->domain.rank - 1;
    Contraction plan = {stage, machine_lanes(machine, stage), tile_first_row(stage)};
    plan.rows =
        shape_count(pool, (Shape){last - plan.first_row, stage->domain.dims + plan.first_row});
    plan.columns = stage->domain.dims[last];
    stage = plan.stage = choose_tile(graph, machine, &plan, shared, chooser);
    plan.row_tiles = expr_ceil_divide(pool, plan.rows, stage->tile.rows);
    plan.ragged = is_packed(stage) && !divides(pool, stage->tile.columns, plan.columns);
    Shape loops = {stage->steps.rank - (stage->tile.depth > 0), stage->steps.dims};
    int64_t steps = shape_estimate(loops);
    plan.tall_tiles = choose_tall_tiles(pool, machine, &plan, steps, chooser);

    int64_t step_bytes =
        (int64_t)stage->tile.columns * step_vectors(stage) * machine->vector_bytes / plan.lanes;
    int64_t panels = expr_estimate(expr_ceil_divide(pool, plan.columns, stage->tile.columns));
    int64_t others = shape_estimate((Shape){plan.first_row, stage->domain.dims}) * panels;
    plan.group = plan.row_tiles->max;
    if (has_left_block(pool, stage)) {
        plan.left = left_block_plan(graph, machine, stage);
    }
    if (shared) {
        int64_t guess = guess_group(machine, &plan, steps * step_bytes * panels, others);
        plan.group = choose_number(chooser, "row_tiles", guess, 1, smaller(plan.group, MAX_GROUP));
    }
    plan.panel_group = 1;
    if (shared && plan.group == 1 && !is_packed(stage)) {
        int64_t guess = guess_panel_group(machine, steps, step_bytes, panels);
        int64_t most = smaller(plan.columns->max / stage->tile.columns, MAX_PANEL_GROUP);
        plan.panel_group =
            choose_number(chooser, "panels", smaller(guess, larger(most, 1)), 1, most);
    }
    int64_t k_block = plan.group == 1 ? LONGEST_K_BLOCK : machine->cache_bytes / 2 / step_bytes;
    k_block = plan.panel_group > 1 ? RUN_ROWS : k_block;
    if (is_quantized_tile(stage)) {
        k_block = smaller(k_block, quantized_choose(pool, &plan, machine, chooser));
    }
    plan.steps = plan.left.element ? tiling_whole(loops)
                                   : tiling_choose(pool, chooser, "k_block",
                                                   tiling_of(loops, k_block), LONGEST_K_BLOCK);
    plan.steps.opens_when_empty = true; // an empty sum still has results to store
    if (shared && stage->folds.items[0].next->type == ELEMENT_I32 &&
        has_batch_along_rows(pool, &plan)) {
        plan.rows_first = choose_flag(chooser, "rows_first", true);
    } else if (shared && !plan.left.element && has_batch_of_columns(&plan)) {
        plan.rows_first =
            choose_flag(chooser, "rows_first", steps * step_bytes * others <= machine->cache_bytes);
    }
    count_blocks(graph, machine, &plan);
    plan.epilogue = choose_epilogue(pool, &plan, chooser);

    const Expr *load = contraction_right_load(stage);
    if (shared && load && (is_packed(stage) || plan.group == 1) &&
        choose_flag(chooser, "prefetch", steps * step_bytes * others > machine->cache_bytes / 4)) {
        plan.prefetched = load;
        plan.prefetch_bytes = machine->prefetch_bytes;
        if (is_packed(stage) && !plan.epilogue.direct) {
            plan.gemv_streams = choose_gemv_streams(pool, machine, &plan, chooser);
        }
    }
    return plan;
}
