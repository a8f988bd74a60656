#include "compiler/cpu/schedule/rows.h"

#include "base/integer.h"
#include "compiler/cpu/schedule/paired_bytes.h"
#include "compiler/graph/polynomial.h"

enum {
    MIN_BATCH = 6,
    MAX_BATCH = 48,
    // Short rows go in strips, which hides the latency of folding each one's lanes.
    STRIP_ROWS = 8,
    SHORT_ROW_POINTS = 512,
};

typedef struct {
    const Executable *executable;
    const Machine *machine;
    Rows *rows;
    int row_rank;
    // By tensor id: a contraction touches this local or runs while it lives, so it holds a batch.
    bool *batched;
    // The row's place in its batch and in its strip, for the stage that is being moved.
    const Expr *batch_place, *strip_place;
    const Expr *indices[MAX_LOOPS + 1]; // what its indices become
    Rewriter rewriter;
    Chooser *chooser;
} Planner;

static bool is_local(const Executable *executable, const Tensor *tensor) {
    return tensor->id >= executable->bindings.count;
}

// Returns the bytes that writing and reading the batched locals takes for one row.
static int64_t find_batched_locals(Planner *planner) {
    Graph *graph = planner->executable->graph;
    int64_t bytes = 0;
    int contractions = 0;
    int *written_after = NEW_ARRAY(graph->arena, int, graph->tensor_count); // so many of those
    FOR_EACH (stage, graph->body.nodes) {
        TensorList touched = node_inputs(graph, *stage);
        FOR_EACH (result, (*stage)->results) {
            PUSH(graph->arena, &touched, *result);
            written_after[(*result)->id] = contractions;
        }
        contractions += (*stage)->tile.rows > 0;
        FOR_EACH (tensor, touched) {
            planner->batched[(*tensor)->id] |= written_after[(*tensor)->id] < contractions &&
                                               is_local(planner->executable, *tensor);
        }
    }
    // A stage's results share one address, so either all of them are batched or none is.
    FOR_EACH (stage, graph->body.nodes) {
        bool batched = false;
        FOR_EACH (result, (*stage)->results) {
            batched |= planner->batched[(*result)->id];
        }
        FOR_EACH (result, (*stage)->results) {
            planner->batched[(*result)->id] = batched;
            bytes += batched ? 2 * expr_estimate(tensor_bytes(graph->pool, *result)) : 0;
        }
    }
    return bytes;
}

// The height of register tile that gets through a batch soonest, and the cycles of one step of it.
static int best_tile_rows(const Machine *machine, const Node *stage, int64_t batch,
                          double *cycles) {
    int vectors = stage->tile.columns / machine_lanes(machine, stage);
    int best = 0;
    for (int rows = 1; rows <= smaller(machine_tile_rows(machine, stage, vectors), batch); rows++) {
        double taken = (double)ceil_divide(batch, rows) *
                       (is_paired_tile(stage) ? machine_paired_cycles
                                              : machine_tile_cycles)(machine, rows, vectors);
        if (!best || taken < *cycles) {
            best = rows;
            *cycles = taken;
        }
    }
    return best;
}

// What threads lose by sharing out a few batches. The layers of a network of bytes are short, and
// its batch of images is often 1.
static double imbalance(const Planner *planner, const Expr *extent, int64_t batch) {
    bool has_bytes = false;
    FOR_EACH (stage, planner->executable->graph->body.nodes) {
        has_bytes |= (*stage)->tile.depth && (*stage)->folds.items[0].next->type == ELEMENT_I32;
    }
    int64_t rows = polynomial_divisor(extent);
    if (!has_bytes || rows < MAX_BATCH || !expr_is(planner->executable->rows, 1)) {
        return 1;
    }
    int64_t batches = ceil_divide(rows, batch);
    double shared = (double)(round_up(batches, 2) + round_up(batches, 4)) / 2;
    return shared * (double)batch / (double)rows;
}

static int64_t guess_batch(const Planner *planner, const Expr *extent, int64_t row_bytes) {
    int64_t most = smaller(MAX_BATCH, planner->machine->cache_bytes / 2 / larger(row_bytes, 1));
    most = smaller(larger(most, MIN_BATCH), extent->max);
    int64_t best = most;
    double least = 0;
    for (int64_t batch = most; batch > most / 2; batch--) {
        double cycles = 0;
        FOR_EACH (stage, planner->executable->graph->body.nodes) {
            double step = 0;
            if ((*stage)->tile.rows) {
                best_tile_rows(planner->machine, *stage, batch, &step);
            }
            cycles += step * (double)node_estimate(*stage) / larger((*stage)->tile.columns, 1);
        }
        // Strips that overhang a batch are wasted work.
        cycles *= 1 + (0.25 * (double)(round_up(batch, STRIP_ROWS) - batch) / (double)batch);
        cycles *= expr_is_constant(extent) ? (double)ceil_divide(extent->value, batch)
                                           : 1.0 / (double)batch;
        cycles *= imbalance(planner, extent, batch);
        if (batch == most || cycles < least) {
            best = batch;
            least = cycles;
        }
    }
    return best;
}

static int64_t guess_strip(const Planner *planner) {
    int64_t longest = 0;
    FOR_EACH (stage, planner->executable->graph->body.nodes) {
        Shape row = {planner->row_rank, (*stage)->domain.dims};
        if (!(*stage)->tile.rows) {
            longest = larger(longest, node_estimate(*stage) / larger(shape_estimate(row), 1));
        }
    }
    int64_t least = planner->row_rank == 2 ? STRIP_ROWS : 4 * STRIP_ROWS;
    return longest <= SHORT_ROW_POINTS && expr_estimate(planner->rows->extent) >= least ? STRIP_ROWS
                                                                                        : 1;
}

static const Expr *move_address(Planner *planner, const Tensor *tensor, const Expr *address) {
    ExprPool *pool = planner->executable->graph->pool;
    address = expr_rewrite(&planner->rewriter, address);
    if (!is_local(planner->executable, tensor)) {
        return address;
    }
    const Expr *place = planner->batched[tensor->id] ? planner->batch_place : planner->strip_place;
    return expr_add(pool, address, expr_multiply(pool, place, tensor->shape.dims[0]));
}

static const Expr *move_rule(void *context, const Expr *expr) {
    Planner *planner = context;
    if (expr->op != OP_LOAD) {
        return expr->op == OP_INDEX ? planner->indices[expr->value] : NULL;
    }
    const Expr *address = move_address(planner, expr->tensor, expr->operands[0]);
    return expr_load(planner->executable->graph->pool, expr->tensor, address,
                     expr_rewrite(&planner->rewriter, expr->operands[1]));
}

// The stage for one range of rows, which is its dimension 0.
static Node *for_range(Planner *planner, const Node *original, const RowRange *range) {
    Graph *graph = planner->executable->graph;
    ExprPool *pool = graph->pool;
    const Rows *rows = planner->rows;
    int skipped = planner->row_rank - 1;
    Node *stage = node_copy(graph, original);
    stage->domain = shape_of(graph, stage->domain.rank - skipped, stage->domain.dims + skipped);
    stage->domain.dims[0] = range->count;
    const Expr **counters = shape_counters(pool, OP_INDEX, stage->domain);
    planner->indices[0] = rows->outer;
    for (int i = 0; i < stage->domain.rank; i++) {
        planner->indices[i + skipped] = counters[i];
    }
    const Expr *row = expr_add(pool, range->first, counters[0]);
    planner->strip_place = counters[0];
    if (!expr_is_constant(rows->extent) && range == &rows->strip && range->most > 1) {
        // A strip that runs past the end does the last row again.
        const Expr *end = expr_add(pool, rows->batch.first, rows->batch.count);
        row = expr_minimum(pool, row, expr_plus(pool, end, -1));
    }
    planner->batch_place = expr_subtract(pool, row, rows->batch.first);
    planner->indices[skipped] = row;
    planner->rewriter = expr_rewriter(pool, move_rule, planner);
    stage->position.count = 0;
    node_rewrite(graph, stage, &planner->rewriter);
    PUSH(graph->arena, &stage->position,
         move_address(planner, stage->results.items[0], original->position.items[0]));

    return stage;
}

static void plan_ranges(Planner *planner) {
    const Executable *executable = planner->executable;
    Graph *graph = executable->graph;
    ExprPool *pool = graph->pool;
    Rows *rows = planner->rows;
    const Expr *extent = graph->body.nodes.items[0]->domain.dims[planner->row_rank - 1];
    const Expr *outer = planner->row_rank == 2 ? executable->rows : expr_size(pool, 1);
    rows->extent = extent;
    int64_t strip = guess_strip(planner);
    int64_t batch = extent->max;
    if (planner->row_rank == 2) {
        batch = guess_batch(planner, extent, find_batched_locals(planner));
        batch = choose_number(planner->chooser, "block_rows", batch, 1,
                              smaller(2 * (int64_t)MAX_BATCH, extent->max));
    }
    bool has_strips = false;
    FOR_EACH (stage, graph->body.nodes) {
        has_strips |= !(*stage)->tile.rows;
    }
    strip = choose_power_of_two(planner->chooser, "unrolled_rows", batch >= strip ? strip : 1, 1,
                                has_strips ? smaller(batch, 2 * (int64_t)STRIP_ROWS) : 0);
    batch = planner->row_rank == 2 ? batch : strip;
    rows->blocks =
        shape_of(graph, 2, (const Expr *[]){outer, expr_ceil_divide(pool, extent, batch)});
    int number = executable->scalar_count;
    rows->outer = expr_symbol(pool, number, 0, larger(outer->max - 1, 0));
    rows->batch = (RowRange){batch, expr_symbol(pool, number + 1, 0, extent->max),
                             expr_is_constant(extent) ? expr_size(pool, batch)
                                                      : expr_symbol(pool, number + 2, 1, batch)};
    rows->strip =
        (RowRange){strip, expr_symbol(pool, number + 3, 0, extent->max), expr_size(pool, strip)};
}

static void plan_scratch(const Planner *planner, int64_t sum_bytes) {
    const Executable *executable = planner->executable;
    ExprPool *pool = executable->graph->pool;
    Rows *rows = planner->rows;
    rows->local_offsets =
        NEW_ARRAY(executable->graph->arena, const Expr *, executable->locals.count + 1);
    const Expr *offset = expr_size(pool, 0);
    for (int i = 0; i < executable->locals.count; i++) {
        const Tensor *local = executable->locals.items[i];
        const Expr *bytes =
            expr_times(pool, tensor_bytes(pool, local),
                       planner->batched[local->id] ? rows->batch.most : rows->strip.most);
        rows->local_offsets[i] = offset;
        offset = expr_add(
            pool, offset,
            expr_times(pool, expr_ceil_divide(pool, bytes, CACHE_LINE_BYTES), CACHE_LINE_BYTES));
    }
    rows->local_offsets[executable->locals.count] = offset;
    rows->scratch_bytes = expr_plus(pool, offset, sum_bytes);
}

Rows rows_plan(const Executable *executable, const Machine *machine, Chooser *chooser) {
    Graph *graph = executable->graph;
    Rows rows = {NEW_ARRAY(graph->arena, RowStage, graph->body.nodes.count)};
    Planner planner = {executable,
                       machine,
                       &rows,
                       stages_row_rank(graph->body.nodes.items, graph->body.nodes.count),
                       NEW_ARRAY(graph->arena, bool, graph->tensor_count),
                       .chooser = chooser};
    plan_ranges(&planner);
    int64_t sum_bytes = 0;
    for (int i = 0; i < graph->body.nodes.count; i++) {
        const Node *original = graph->body.nodes.items[i];
        RowStage *plan = &rows.stages[i];
        chooser_enter_stage(chooser, i);
        Node *stage =
            for_range(&planner, original, original->tile.rows ? &rows.batch : &rows.strip);
        if (original->tile.rows) {
            double cycles = 0;
            stage->tile.rows = best_tile_rows(machine, stage, rows.batch.most, &cycles);
            plan->contraction = contraction_plan(graph, machine, stage, false, chooser);
            rows.block_cost +=
                plan->contraction.block_cost * (double)shape_estimate(plan->contraction.blocks);
            sum_bytes = larger(sum_bytes, plan->contraction.scratch_bytes);
        } else {
            plan->nest = nest_plan(graph, machine, stage, chooser);
            rows.block_cost += plan->nest.block_cost * (double)shape_estimate(plan->nest.blocks) *
                               (double)ceil_divide(rows.batch.most, rows.strip.most);
        }
    }
    chooser_enter_stage(chooser, -1);
    plan_scratch(&planner, sum_bytes);
    return rows;
}

// Where range `number` starts among `count` rows. If they are static, the last range steps back
// over its neighbour, whose results it writes again.
static const Expr *range_start(ExprPool *pool, const RowRange *range, const Expr *number,
                               const Expr *count) {
    const Expr *first = expr_times(pool, number, range->most);
    return expr_is_constant(count) ? expr_minimum(pool, first, expr_plus(pool, count, -range->most))
                                   : first;
}

// Emits the stages from `number` up to the next contraction. Returns where it stopped.
static int emit_strips(Lowering *lowering, const Rows *rows, int number) {
    ExprPool *pool = lowering->pool;
    const Expr *strip =
        lower_for(lowering, expr_ceil_divide(pool, rows->batch.count, rows->strip.most));
    const Expr *start = range_start(pool, &rows->strip, strip, rows->batch.count);
    lower_define(lowering, rows->strip.first, expr_add(pool, rows->batch.first, start));
    for (;
         number < lowering->executable->graph->body.nodes.count && rows->stages[number].nest.stage;
         number++) {
        const Nest *nest = &rows->stages[number].nest;
        Tiling whole = tiling_whole(nest->blocks);
        nest_emit(lowering, nest, &whole, expr_size(pool, 0));
    }
    lower_end(lowering);
    return number;
}

void rows_emit(Lowering *lowering, const Rows *rows, const Expr *const *position) {
    ExprPool *pool = lowering->pool;
    const Executable *executable = lowering->executable;
    for (int i = 0; i < executable->locals.count; i++) {
        lowering->kernel->memories.items[executable->locals.items[i]->id]->offset =
            lower_expr(lowering, rows->local_offsets[i]);
    }
    const Expr *first = range_start(pool, &rows->batch, position[1], rows->extent);
    lower_define(lowering, rows->outer, position[0]);
    lower_define(lowering, rows->batch.first, first);
    if (!expr_is_constant(rows->batch.count)) {
        const Expr *left = expr_subtract(pool, rows->extent, first);
        lower_define(lowering, rows->batch.count,
                     expr_minimum(pool, left, expr_size(pool, rows->batch.most)));
    }
    for (int number = 0; number < executable->graph->body.nodes.count;) {
        const Contraction *contraction = &rows->stages[number].contraction;
        if (!contraction->stage) {
            number = emit_strips(lowering, rows, number);
            continue;
        }
        Tiling whole = tiling_whole(contraction->blocks);
        contraction_emit(lowering, contraction, &whole, expr_size(pool, 0),
                         rows->local_offsets[executable->locals.count]);
        number++;
    }
}
