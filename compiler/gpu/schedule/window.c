#include "compiler/gpu/schedule/window.h"

#include "base/integer.h"
#include "compiler/graph/fold.h"
#include "compiler/graph/polynomial.h"

enum {
    MOST_STEPS = 81,
    MOST_COST = 1024, // of one output, with its steps
    MOST_OUTPUTS = 8, // of a block
    INVOCATIONS = 128,
    BUSY_SHARE = 4, // an invocation has so many loads under way that this share of them fills a GPU
};

// Rows and columns. The largest come first.
static const int BLOCKS[][2] = {{2, 4}, {1, 4}, {1, 2}};

// Whether the windows of neighbours along a dimension overlap.
static bool slides(ExprPool *pool, const Node *stage, const Expr *address, int dimension) {
    const Expr *index = shape_counters(pool, OP_INDEX, stage->domain)[dimension];
    const Expr *stride = index->op == OP_INDEX ? polynomial_stride(pool, address, index) : NULL;
    const Expr **steps = shape_counters(pool, OP_STEP, stage->steps);
    for (int i = 0; stride && !expr_is(stride, 0) && i < stage->steps.rank; i++) {
        const Expr *step =
            steps[i]->op == OP_STEP ? polynomial_stride(pool, address, steps[i]) : NULL;
        for (int apart = 1; step && apart <= steps[i]->max; apart++) {
            if (expr_times(pool, step, apart) == stride) {
                return true;
            }
        }
    }
    return false;
}

static int64_t output_cost(ExprPool *pool, const Node *stage) {
    ExprList step = {0};
    ExprList epilogue = {0};
    expr_list_parts(pool, &stage->folds.items[0].item, 1, &step);
    expr_list_parts(pool, stage->values.items, stage->values.count, &epilogue);
    return (expr_cost(&step) * shape_estimate(stage->steps)) + expr_cost(&epilogue);
}

bool gpu_window_find(ExprPool *pool, const Node *stage, GpuWindow *window) {
    const Expr *steps = shape_count(pool, stage->steps);
    if (stage->kind != NODE_COMPUTE || stage->folds.count != 1 || !folds_are_simple(pool, stage) ||
        !expr_is_constant(steps) || steps->value > MOST_STEPS ||
        output_cost(pool, stage) > MOST_COST) {
        return false;
    }
    const Expr *address = gpu_largest_address(pool, stage, &stage->folds.items[0].item, 1);
    *window = (GpuWindow){stage, {NO_DIMENSION, NO_DIMENSION}, .lanes = 1};
    window->contiguous =
        gpu_contiguous_dimension(pool, stage->position.items[0], OP_INDEX, stage->domain);
    for (int i = 0; i < stage->domain.rank; i++) {
        if (i != window->contiguous && slides(pool, stage, address, i)) {
            window->sliding[0] = window->sliding[1];
            window->sliding[1] = i;
        }
    }
    Axis all = axis_of(stage->domain, UINT32_MAX, window->contiguous);
    if (window->contiguous != NO_DIMENSION && axis_has_runs(pool, &all, GPU_LANES) &&
        window->contiguous == gpu_contiguous_dimension(pool, address, OP_INDEX, stage->domain) &&
        !slides(pool, stage, address, window->contiguous)) {
        window->lanes = GPU_LANES;
    }
    return window->sliding[1] != NO_DIMENSION;
}

static bool fits(const GpuWindow *window, const int block[2]) {
    for (int side = 0; side < 2; side++) {
        int dimension = window->sliding[side];
        if (block[side] >
            (dimension == NO_DIMENSION ? 1 : window->stage->domain.dims[dimension]->max)) {
            return false;
        }
    }
    return true;
}

static bool fills(const GpuWindow *window, const int block[2], const GpuMachine *machine) {
    int64_t invocations =
        shape_estimate(window->stage->domain) / window->lanes / block[0] / block[1];
    return fits(window, block) && invocations * BUSY_SHARE >= machine->invocations;
}

bool gpu_window_gains(const GpuWindow *window, const GpuMachine *machine) {
    return fills(window, BLOCKS[COUNT_OF(BLOCKS) - 1], machine);
}

// The domain, with blocks in place of outputs.
static Axis blocks_of(ExprPool *pool, const GpuWindow *window) {
    Shape shape = window->stage->domain;
    shape.dims = arena_copy(expr_pool_arena(pool), (const void *)shape.dims,
                            (size_t)shape.rank * sizeof *shape.dims);
    for (int side = 0; side < 2; side++) {
        if (window->block[side] > 1) {
            const Expr **extent = &shape.dims[window->sliding[side]];
            *extent = expr_ceil_divide(pool, *extent, window->block[side]);
        }
    }
    return axis_of(shape, UINT32_MAX, window->contiguous);
}

// An output of a block, and whether it is that block's to store.
typedef struct {
    const Expr *indices[MAX_LOOPS];
    const Expr *is_own;
    const Expr *state;
} Output;

// Output `number` of the block at `indices`, whose outputs start at `starts`.
static Output output_at(ExprPool *pool, const GpuWindow *window, const Expr *const *indices,
                        const Expr *const starts[2], const Expr *number) {
    Output output = {.is_own = expr_boolean(pool, true)};
    for (int i = 0; i < window->stage->domain.rank; i++) {
        output.indices[i] = indices[i];
    }
    for (int side = 1; side >= 0 && window->block[side] > 1; side--) {
        int dimension = window->sliding[side];
        const Expr *place = gpu_take_digit(pool, &number, expr_size(pool, window->block[side]));
        place = output.indices[dimension] = expr_add(pool, starts[side], place);
        const Expr *first = expr_times(pool, indices[dimension], window->block[side]);
        output.is_own =
            expr_and(pool, output.is_own, expr_binary(pool, OP_LESS_EQUAL, first, place));
        output.is_own = expr_and(pool, output.is_own,
                                 expr_less(pool, place, window->stage->domain.dims[dimension]));
    }
    return output;
}

// Nothing is stored between the steps, so a load that several outputs share is lowered once.
static void fold_outputs(Lowering *lowering, const Node *stage, Output *outputs, int count) {
    ExprPool *pool = lowering->pool;
    const Fold *fold = &stage->folds.items[0];
    for (int i = 0; i < count; i++) {
        outputs[i].state = expr_substitute(pool, fold->initial, (Bindings){outputs[i].indices});
    }
    for (int64_t step = 0; step < shape_estimate(stage->steps); step++) {
        const Expr **steps = shape_position(pool, stage->steps, expr_size(pool, step));
        for (Output *output = outputs; output < outputs + count; output++) {
            const Expr *item =
                expr_substitute(pool, fold->item, (Bindings){output->indices, steps});
            const Expr *next = expr_substitute(
                pool, fold->next, (Bindings){.states = &output->state, .items = &item});
            output->state = lower_wrap(lowering, next->type, lower_expr(lowering, next));
        }
    }
    for (const Output *output = outputs; output < outputs + count; output++) {
        lower_if(lowering, output->is_own);
        lower_results(lowering, stage, (Bindings){output->indices, .states = &output->state});
        lower_end(lowering);
    }
}

// A block at the edge moves back inside, and stores only its own outputs. Where the whole of a
// dynamic size is less than a block, the outputs are taken one by one.
static void emit_window(Lowering *lowering, const Schedule *schedule) {
    ExprPool *pool = lowering->pool;
    const GpuWindow *window = schedule->plan;
    gpu_start_kernel(lowering, window->invocations);
    Axis blocks = blocks_of(pool, window);
    const Expr *indices[MAX_LOOPS] = {0};
    const Expr *run =
        expr_times(pool, gpu_tile(lowering, schedule->launch.tiles), window->invocations);
    run = expr_add(pool, run, gpu_invocation(lowering));
    lower_if(lowering, axis_place(pool, &blocks, run, window->lanes, indices));
    const Expr *has_room = expr_boolean(pool, true);
    const Expr *firsts[2] = {0};
    const Expr *starts[2] = {0};
    for (int side = 1; side >= 0 && window->block[side] > 1; side--) {
        const Expr *room = expr_plus(pool, window->stage->domain.dims[window->sliding[side]],
                                     1 - window->block[side]);
        has_room = expr_and(pool, has_room, expr_less(pool, expr_size(pool, 0), room));
        firsts[side] = expr_times(pool, indices[window->sliding[side]], window->block[side]);
        Value start =
            lower_expr(lowering, expr_minimum(pool, firsts[side], expr_plus(pool, room, -1)));
        starts[side] =
            lower_wrap_position(lowering, start, expr_maximum(pool, room, expr_size(pool, 1)));
    }
    int count = window->block[0] * window->block[1];
    Output outputs[MOST_OUTPUTS];
    for (int i = 0; i < count; i++) {
        outputs[i] = output_at(pool, window, indices, starts, expr_size(pool, i));
    }
    lower_if(lowering, has_room);
    fold_outputs(lowering, window->stage, outputs, count);
    if (!expr_is(has_room, 1)) {
        lower_else(lowering);
        outputs[0] =
            output_at(pool, window, indices, firsts, lower_for(lowering, expr_size(pool, count)));
        lower_if(lowering, outputs[0].is_own);
        fold_outputs(lowering, window->stage, outputs, 1);
        lower_end(lowering);
        lower_end(lowering);
    }
    lower_end(lowering);
    lower_end(lowering);
}

Schedule gpu_window_schedule(ExprPool *pool, GpuWindow window, const Target *target,
                             const GpuMachine *machine, Chooser *chooser) {
    const int *blocks[COUNT_OF(BLOCKS)];
    Options options = {0};
    int guess = -1;
    for (size_t i = 0; i < COUNT_OF(BLOCKS); i++) {
        if (i + 1 == COUNT_OF(BLOCKS) || fits(&window, BLOCKS[i])) {
            guess = guess < 0 && fills(&window, BLOCKS[i], machine) ? options.count : guess;
            blocks[options.count] = BLOCKS[i];
            PUSH(chooser->arena, &options,
                 (Option){arena_format(chooser->arena, "%dx%d", BLOCKS[i][0], BLOCKS[i][1])});
        }
    }
    const int *block =
        blocks[choose_option(chooser, "block", guess < 0 ? options.count - 1 : guess, options)];
    window.block[0] = block[0];
    window.block[1] = block[1];
    window.invocations = (int)smaller(INVOCATIONS, target->invocations);
    Axis axis = blocks_of(pool, &window);
    const Expr *tiles =
        expr_ceil_divide(pool, axis_size(pool, &axis), (int64_t)window.invocations * window.lanes);
    return (Schedule){{tiles, .trips = expr_size(pool, MOST_OUTPUTS + 1)},
                      emit_window,
                      arena_copy(chooser->arena, &window, sizeof window)};
}
