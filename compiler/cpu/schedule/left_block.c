#include "compiler/cpu/schedule/left_block.h"

#include "base/integer.h"
#include "compiler/cpu/schedule/centered_bytes.h"
#include "compiler/cpu/schedule/vectors.h"
#include "compiler/graph/polynomial.h"
#include "compiler/passes/passes.h"

enum {
    UNROLLED_RUNS = 32,
    UNROLLED_VECTORS = 4,
    ALIASED_BYTES = 512, // rows that lie a multiple of this apart crowd a few sets of the cache
};

static const Expr *left_factor(const Node *stage) {
    return stage->folds.items[0].item->operands[0]->operands[0];
}

bool has_left_block(ExprPool *pool, const Node *stage) {
    if (!stage->tile.depth || stage->folds.items[0].item->type != ELEMENT_I32) {
        return false;
    }
    const Expr *left = left_factor(stage);
    const Expr **steps = shape_counters(pool, OP_STEP, stage->steps);
    return left->op != OP_LOAD || !expr_is(left->operands[1], 1) ||
           !is_contiguous(pool, left->operands[0], steps[stage->steps.rank - 1]);
}

// The one load that runs along the steps.
static const Expr *row_load(ExprPool *pool, const Expr *element) {
    ExprList parts = {0};
    expr_list_parts(pool, &element, 1, &parts);
    const Expr *load = element;
    FOR_EACH (part, parts) {
        load = (*part)->op == OP_LOAD && (*part)->steps ? *part : load;
    }
    return load;
}

static const Expr *along_row(ExprPool *pool, const Node *stage, const Expr *element,
                             int64_t length) {
    const Expr *place = expr_counter(pool, OP_STEP, 0, expr_size(pool, length));
    return expr_substitute(pool, element,
                           (Bindings){.steps = shape_position(pool, stage->steps, place)});
}

// Takes the row apart again into the runs that it has in memory.
static void find_runs(Graph *graph, const Node *stage, LeftBlock *block) {
    ExprPool *pool = graph->pool;
    const Expr *element = block->element;
    int64_t length = shape_estimate(stage->steps);
    while (length > shape_estimate(stage->steps) - stage->tile.depth + 1 &&
           !expr_is(row_load(pool, along_row(pool, stage, element, length))->operands[1], 1)) {
        length--;
    }
    const Expr *extent = expr_size(pool, length);
    Node row = {NODE_COMPUTE, .domain = stage->domain, .steps = shape_of(graph, 1, &extent)};
    PUSH(graph->arena, &row.values, along_row(pool, stage, element, length));
    split_dimensions(graph, &row, OP_STEP);
    merge_dimensions(graph, &row, OP_STEP);
    block->element = row.values.items[0];
    block->runs = row.steps;
}

LeftBlock left_block_plan(Graph *graph, const Machine *machine, const Node *stage) {
    LeftBlock block = {left_factor(stage)};
    if (is_centered_tile(stage)) {
        block.center = centered_left(block.element, &block.element);
    }
    find_runs(graph, stage, &block);
    int bytes = element_info(block.element->type)->bytes;
    block.lanes = machine->vector_bytes / bytes;
    block.length = round_up(shape_estimate(stage->steps), block.lanes);
    block.pitch = block.length;
    block.pitch += block.pitch * bytes % ALIASED_BYTES ? 0 : CACHE_LINE_BYTES / bytes;
    return block;
}

void left_block_reserve(Contraction *plan) {
    LeftBlock *block = &plan->left;
    int64_t rows = plan->group * plan->stage->tile.rows;
    block->offset = round_up(plan->scratch_bytes, CACHE_LINE_BYTES);
    int64_t bytes = rows * block->pitch * element_info(block->element->type)->bytes;
    block->end = block->offset + round_up(bytes, CACHE_LINE_BYTES);
    plan->scratch_bytes = block->end + (block->center ? centered_scratch_bytes(plan) : 0);
}

void left_block_open(Microtile *microtile, const Expr *scratch_offset) {
    Lowering *lowering = microtile->lowering;
    const LeftBlock *block = &microtile->plan->left;
    microtile->left = loop_memory(lowering->kernel, MEMORY_LOCAL, block->element->type);
    microtile->left->offset =
        lower_expr(lowering, expr_plus(lowering->pool, scratch_offset, block->offset));
    if (block->center) {
        microtile->words = loop_memory(lowering->kernel, MEMORY_LOCAL, ELEMENT_I32);
        microtile->words->offset =
            lower_expr(lowering, expr_plus(lowering->pool, scratch_offset, block->end));
    }
}

const Expr **left_block_indices(const Microtile *microtile, const Expr *place) {
    ExprPool *pool = microtile->lowering->pool;
    const Expr *rows = microtile->plan->rows;
    const Expr *row =
        expr_minimum(pool, expr_add(pool, microtile->block_row, place), expr_plus(pool, rows, -1));
    row = lower_wrap_position(microtile->lowering, lower_expr(microtile->lowering, row), rows);
    return microtile_indices(microtile, row, expr_size(pool, 0), 1);
}

Value left_block_read(const Microtile *microtile, const Expr **indices, const Expr *const *steps,
                      int lanes) {
    Lowering *lowering = microtile->lowering;
    ExprPool *pool = lowering->pool;
    const Expr *element = microtile->plan->left.element;
    // The lane joins the address and not the step, since a vector may reach past its run.
    const Expr *load = row_load(pool, element);
    const Expr *address =
        expr_add(pool, load->operands[0], expr_counter(pool, OP_LANE, 0, expr_size(pool, lanes)));
    element = expr_replace(pool, element, load,
                           expr_load(pool, load->tensor, address, load->operands[1]));
    Value value = lower_expr(lowering, expr_substitute(pool, element, (Bindings){indices, steps}));
    return loop_splat(lowering->kernel, value, lanes);
}

// One row, on its way into the block.
typedef struct {
    const Microtile *microtile;
    const Expr **indices;
    const Expr *start; // its address in the block
    const Expr *steps[MAX_LOOPS];
} RowCopy;

static void copy_vector(RowCopy *copy, const Expr *place, int lanes) {
    Lowering *lowering = copy->microtile->lowering;
    ExprPool *pool = lowering->pool;
    Shape runs = copy->microtile->plan->left.runs;
    copy->steps[runs.rank - 1] = place;
    Value value = left_block_read(copy->microtile, copy->indices, copy->steps, lanes);
    const Expr *address = expr_add(pool, copy->start, shape_address(pool, runs, copy->steps));
    loop_store(lowering->kernel, copy->microtile->left, lower_expr(lowering, address), NULL, value);
}

// Whether `lanes` elements from the start of this run end before the row's last run does. What they
// have too many is then read from the same tensor, and the next run is written over it.
static bool may_overhang(RowCopy *copy, int lanes) {
    ExprPool *pool = copy->microtile->lowering->pool;
    const LeftBlock *block = &copy->microtile->plan->left;
    const Expr *address = row_load(pool, block->element)->operands[0];
    const Expr *last = expr_plus(pool, shape_count(pool, block->runs), -1);
    copy->steps[block->runs.rank - 1] = expr_size(pool, 0);
    const Expr *room =
        expr_subtract(pool,
                      expr_substitute(pool, address,
                                      (Bindings){.steps = shape_position(pool, block->runs, last)}),
                      expr_substitute(pool, address, (Bindings){.steps = copy->steps}));
    const Expr *left = expr_subtract(pool, last, shape_address(pool, block->runs, copy->steps));
    return polynomial_at_most(pool, expr_size(pool, lanes - 1), expr_minimum(pool, room, left));
}

// The last vector of a run steps back over its neighbour.
static void copy_run(RowCopy *copy) {
    Lowering *lowering = copy->microtile->lowering;
    ExprPool *pool = lowering->pool;
    const LeftBlock *block = &copy->microtile->plan->left;
    const Expr *extent = block->runs.dims[block->runs.rank - 1];
    const Expr *along = expr_counter(pool, OP_STEP, block->runs.rank - 1, extent);
    const Expr *load = row_load(pool, block->element);
    int lanes = expr_is(load->operands[1], 1) && is_contiguous(pool, load->operands[0], along)
                    ? block->lanes
                    : 1;
    while (lanes > 1 && lanes > extent->value &&
           (lanes / 2 >= extent->value || !may_overhang(copy, lanes))) {
        lanes /= 2;
    }
    int64_t whole = extent->value / lanes;
    if (whole > UNROLLED_VECTORS) {
        const Expr *vector = lower_for(lowering, expr_size(pool, whole));
        copy_vector(copy, expr_times(pool, vector, lanes), lanes);
        lower_end(lowering);
    }
    for (int64_t i = 0; whole <= UNROLLED_VECTORS && i < whole; i++) {
        copy_vector(copy, expr_size(pool, i * lanes), lanes);
    }
    if (extent->value % lanes) {
        copy_vector(copy, expr_size(pool, larger(extent->value - lanes, 0)), lanes);
    }
}

static void copy_row(const Microtile *microtile, const Expr *place) {
    Lowering *lowering = microtile->lowering;
    ExprPool *pool = lowering->pool;
    const LeftBlock *block = &microtile->plan->left;
    RowCopy copy = {microtile, left_block_indices(microtile, place),
                    expr_times(pool, place, block->pitch)};
    if (block->center && block->length > shape_estimate(block->runs)) {
        const Expr *center = expr_substitute(pool, block->center, (Bindings){copy.indices});
        Value filling = lower_expr(lowering, expr_convert(pool, block->element->type, center));
        const Expr *last = expr_plus(pool, copy.start, block->length - block->lanes);
        loop_store(lowering->kernel, microtile->left, lower_expr(lowering, last), NULL,
                   loop_splat(lowering->kernel, filling, block->lanes));
    }
    Tiling runs = tiling_whole((Shape){block->runs.rank - 1, block->runs.dims});
    int64_t count = shape_estimate(runs.shape);
    if (count > UNROLLED_RUNS || block->length > count * UNROLLED_VECTORS * block->lanes) {
        int loops = tiling_open(lowering, &runs, expr_size(pool, 0), copy.steps);
        copy_run(&copy);
        tiling_close(lowering, loops);
        return;
    }
    for (int64_t run = 0; run < count; run++) {
        const Expr **position = shape_position(pool, runs.shape, expr_size(pool, run));
        for (int i = 0; i < runs.shape.rank; i++) {
            copy.steps[i] = position[i];
        }
        copy_run(&copy);
    }
}

// Whether a row is whole vectors in one run, which need no copy before they are centered.
static bool is_plain_row(ExprPool *pool, const LeftBlock *block) {
    const Expr *load = row_load(pool, block->element);
    return expr_is(block->runs.dims[0], block->length) && expr_is(load->operands[1], 1) &&
           is_contiguous(pool, load->operands[0],
                         expr_counter(pool, OP_STEP, 0, block->runs.dims[0]));
}

void left_block_fill(const Microtile *microtile, const Expr *count) {
    Lowering *lowering = microtile->lowering;
    ExprPool *pool = lowering->pool;
    const Contraction *plan = microtile->plan;
    const Expr *most = expr_size(pool, plan->group * plan->stage->tile.rows);
    bool is_copied = !plan->left.center || !is_plain_row(pool, &plan->left);
    if (is_copied) {
        copy_row(microtile, lower_for_range(lowering, expr_size(pool, 0), count, 1, most));
        lower_end(lowering);
    }
    if (plan->left.center) {
        centered_fill(microtile, count, is_copied);
    }
}

Value left_block_load(const Microtile *microtile, int row, const Expr *step) {
    Lowering *lowering = microtile->lowering;
    ExprPool *pool = lowering->pool;
    int depth = microtile->plan->stage->tile.depth;
    const Expr *address = expr_add(
        pool,
        expr_times(pool, expr_plus(pool, microtile->block_place, row), microtile->plan->left.pitch),
        expr_times(pool, step, depth));
    return loop_load(lowering->kernel, microtile->left, lower_expr(lowering, address), NULL, depth);
}
