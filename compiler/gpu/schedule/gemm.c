#include "compiler/gpu/schedule/gemm.h"

#include "base/integer.h"
#include "compiler/gpu/schedule/gemm_fetch.h"
#include "compiler/gpu/schedule/words.h"

enum { PAIRED_ROWS = 2, PAIRED_COLUMNS = 8 };

static Value load_quad(const Gemm *gemm, const Expr *address) {
    return loop_load(gemm->kernel, gemm->chunks, lower_expr(gemm->lowering, address), NULL,
                     GPU_LANES);
}

static void store_shared(const Gemm *gemm, const Expr *address, Value value) {
    loop_store(gemm->kernel, gemm->shared, lower_expr(gemm->lowering, address), NULL, value);
}

// The point of its tile that is number `number` of a thread. Neighbours own neighbouring quads.
static const Expr *thread_point(const Gemm *gemm, const Side *side, const Expr *thread,
                                const Expr *number) {
    int run = side->operand->along_steps ? 1 : GPU_LANES;
    run = gemm->contraction->matrix ? gpu_matrix_points(gemm->contraction, side->operand) : run;
    const Expr *inside = gemm_take_digit(gemm, &number, run);
    return gemm_scale_add(gemm, gemm_scale_add(gemm, number, side->threads, thread), run, inside);
}

// Reads a thread's points of GPU_LANES steps.
static void read_fragment(const Gemm *gemm, const Side *side, const Expr *buffer,
                          const Expr *first_step, Value fragment[GPU_LANES][MOST_THREAD_TILE]) {
    bool along_steps = side->operand->along_steps;
    for (int step = 0; step < GPU_LANES; step += along_steps ? GPU_LANES : 1) {
        for (int i = 0; i < side->operand->thread_tile; i += along_steps ? 1 : GPU_LANES) {
            const Expr *point = thread_point(gemm, side, side->thread, expr_size(gemm->pool, i));
            const Expr *at = expr_plus(gemm->pool, first_step, step);
            Value quad = load_quad(gemm, gemm_shared_address(gemm, side, buffer, point, at));
            for (int lane = 0; lane < GPU_LANES; lane++) {
                *(along_steps ? &fragment[lane][i] : &fragment[step][i + lane]) =
                    gpu_lane(gemm->kernel, quad, lane);
            }
        }
    }
}

static Value multiply_add(const Gemm *gemm, Value a, Value b, Value c) {
    Kernel *kernel = gemm->kernel;
    if (element_is_float(c->type)) {
        return loop_apply(kernel, OP_MULTIPLY_ADD, c->type, a, b, c);
    }
    return gemm->contraction->in_words
               ? gpu_dot(kernel, a, b, c)
               : loop_binary(kernel, OP_ADD, loop_binary(kernel, OP_MULTIPLY, a, b), c);
}

// How many sums, or matrices of them, a thread has along a side.
static int sums_along(const Gemm *gemm, const Side *side) {
    return side->operand->thread_tile / gpu_matrix_points(gemm->contraction, side->operand);
}

// Where a thread's sum, or matrix of sums, starts along a side.
static const Expr *first_point(const Gemm *gemm, const Side *side, int number) {
    int64_t first = (int64_t)number * gpu_matrix_points(gemm->contraction, side->operand);
    return thread_point(gemm, side, side->thread, expr_size(gemm->pool, first));
}

// A term of a block's scales, for each of a thread's sums along a side: a number, or a matrix that
// repeats a line.
static void read_scales(const Gemm *gemm, const Side *side, const Expr *buffer, const Expr *block,
                        Value scales[2][MOST_THREAD_TILE]) {
    for (int term = 0; term < gemm->contraction->scale_terms; term++) {
        for (int i = 0; i < sums_along(gemm, side); i++) {
            const Expr *at =
                gemm_scale_address(gemm, side, buffer, term, block, first_point(gemm, side, i));
            Value address = lower_expr(gemm->lowering, at);
            MatrixLayout repeated = {MATRIX_SUMS, 0, side == &gemm->rows};
            scales[term][i] =
                gemm->contraction->matrix
                    ? loop_matrix_load(gemm->kernel, ELEMENT_F32, gemm->shared, address, repeated)
                    : loop_load(gemm->kernel, gemm->shared, address, NULL, 1);
        }
    }
}

static void multiply_quads(const Gemm *gemm, const Expr *buffer, const Expr *first_step,
                           const Sums *sums) {
    Kernel *kernel = gemm->kernel;
    Value left[GPU_LANES][MOST_THREAD_TILE];
    Value right[GPU_LANES][MOST_THREAD_TILE];
    read_fragment(gemm, &gemm->rows, buffer, first_step, left);
    read_fragment(gemm, &gemm->columns, buffer, first_step, right);
    for (int step = 0; step < GPU_LANES; step++) {
        for (int row = 0; row < sums_along(gemm, &gemm->rows); row++) {
            for (int column = 0; column < sums_along(gemm, &gemm->columns); column++) {
                Value before = loop_get(kernel, sums->at[row][column]);
                loop_set(kernel, sums->at[row][column],
                         multiply_add(gemm, left[step][row], right[step][column], before));
            }
        }
    }
}

static Value load_matrix(const Gemm *gemm, const Side *side, const Expr *buffer, int number,
                         const Expr *step) {
    const GpuContraction *contraction = gemm->contraction;
    const Expr *point = first_point(gemm, side, number);
    bool is_left = side == &gemm->rows;
    MatrixLayout layout = {is_left ? MATRIX_LEFT : MATRIX_RIGHT,
                           gpu_operand_pitch(contraction, side->operand),
                           side->operand->along_steps != is_left};
    Value address =
        lower_expr(gemm->lowering, gemm_shared_address(gemm, side, buffer, point, step));
    return loop_matrix_load(gemm->kernel, contraction->matrix->left, gemm->chunks, address, layout);
}

static void multiply_matrices(const Gemm *gemm, const Expr *buffer, const Expr *step,
                              const Sums *sums) {
    int columns = sums_along(gemm, &gemm->columns);
    Value right[MOST_THREAD_TILE];
    for (int column = 0; column < columns; column++) {
        right[column] = load_matrix(gemm, &gemm->columns, buffer, column, step);
    }
    for (int row = 0; row < sums_along(gemm, &gemm->rows); row++) {
        Value left = load_matrix(gemm, &gemm->rows, buffer, row, step);
        for (int column = 0; column < columns; column++) {
            loop_matrix_multiply(gemm->kernel, sums->at[row][column], left, right[column]);
        }
    }
}

static void declare_sums(const Gemm *gemm, ElementType type, Sums *sums) {
    Kernel *kernel = gemm->kernel;
    for (int row = 0; row < sums_along(gemm, &gemm->rows); row++) {
        for (int column = 0; column < sums_along(gemm, &gemm->columns); column++) {
            sums->at[row][column] = gemm->contraction->matrix
                                        ? loop_matrix_sums(kernel, type)
                                        : loop_variable(kernel, loop_integer(kernel, type, 0));
        }
    }
}

// Adds a * b to a sum, times the variable `integers` unless that is NULL.
static void add_scaled(const Gemm *gemm, Value sum, Value integers, Value a, Value b) {
    Kernel *kernel = gemm->kernel;
    if (gemm->contraction->matrix) {
        Value term = loop_matrix_sums(kernel, ELEMENT_F32);
        if (integers) {
            loop_matrix_update(kernel, OP_CONVERT, term, integers);
        }
        loop_matrix_update(kernel, integers ? OP_MULTIPLY : OP_ADD, term, a);
        loop_matrix_update(kernel, OP_MULTIPLY, term, b);
        loop_matrix_update(kernel, OP_ADD, sum, term);
        return;
    }
    if (integers) {
        a = loop_binary(kernel, OP_MULTIPLY,
                        loop_convert(kernel, ELEMENT_F32, loop_get(kernel, integers)), a);
    }
    loop_set(kernel, sum, multiply_add(gemm, a, b, loop_get(kernel, sum)));
}

static void add_block(const Gemm *gemm, const Expr *buffer, const Expr *block,
                      const Sums *integers) {
    Value rows[2][MOST_THREAD_TILE];
    Value columns[2][MOST_THREAD_TILE];
    read_scales(gemm, &gemm->rows, buffer, block, rows);
    read_scales(gemm, &gemm->columns, buffer, block, columns);
    for (int row = 0; row < sums_along(gemm, &gemm->rows); row++) {
        for (int column = 0; column < sums_along(gemm, &gemm->columns); column++) {
            for (int term = 0; term < gemm->contraction->scale_terms; term++) {
                add_scaled(gemm, gemm->sums.at[row][column],
                           term ? NULL : integers->at[row][column], rows[term][row],
                           columns[term][column]);
            }
        }
    }
}

// Where there are scales, a round is a block, whose integers have sums of their own.
static void multiply_chunk(const Gemm *gemm, const Expr *buffer) {
    const GpuContraction *contraction = gemm->contraction;
    int steps = gpu_round_steps(contraction);
    int rounds = contraction->chunk / contraction->slices / steps;
    const Expr *round = contraction->unrolled || contraction->matrix
                            ? gpu_unrolled_for(gemm->lowering, rounds)
                            : lower_for(gemm->lowering, expr_size(gemm->pool, rounds));
    round = gemm_scale_add(gemm, round, contraction->slices, gemm->slice);
    Sums integers = {0};
    if (contraction->block) {
        declare_sums(gemm, ELEMENT_I32, &integers);
    }
    for (int step = 0; step < steps;
         step += contraction->matrix ? gpu_matrix_steps(contraction) : GPU_LANES) {
        const Expr *first = expr_plus(gemm->pool, expr_times(gemm->pool, round, steps), step);
        (contraction->matrix ? multiply_matrices : multiply_quads)(
            gemm, buffer, first, contraction->block ? &integers : &gemm->sums);
    }
    if (contraction->block) {
        add_block(gemm, buffer, round, &integers);
    }
    lower_end(gemm->lowering);
}

// Each chunk is fetched while the one before it is multiplied. The fetch has a branch of its own
// and comes before the barrier, or a driver would move its loads to the end of the products.
void gemm_main_loop(Gemm *gemm) {
    ExprPool *pool = gemm->pool;
    Lowering *lowering = gemm->lowering;
    const GpuContraction *contraction = gemm->contraction;
    const Expr *chunks =
        expr_ceil_divide(pool, axis_size(pool, &contraction->steps), contraction->chunk);
    gemm_start_fetches(gemm, chunks);
    gemm_fetch_if_any(gemm, expr_size(pool, 0), chunks);

    const Expr *chunk = lower_for(lowering, chunks);
    const Expr *buffer = expr_remainder(pool, chunk, expr_size(pool, contraction->buffers));
    gemm_share(gemm, chunk, buffer);
    if (!expr_is(chunks, 1)) {
        gemm_fetch_if_any(gemm, expr_plus(pool, chunk, 1), chunks);
    }
    gpu_barrier(lowering);
    multiply_chunk(gemm, buffer);
    if (contraction->buffers == 1) {
        gpu_barrier(lowering);
    }
    lower_end(lowering);
    if (contraction->buffers > 1) {
        gpu_barrier(lowering);
    }
}

void gemm_scale_rows(const Gemm *gemm, const Memory *scales) {
    Kernel *kernel = gemm->kernel;
    const Side *rows = &gemm->rows;
    for (int row = 0; row < rows->operand->thread_tile; row++) {
        const Expr *point = thread_point(gemm, rows, rows->thread, expr_size(gemm->pool, row));
        Value scale = loop_load(kernel, scales, lower_expr(gemm->lowering, point), NULL, 1);
        for (int column = 0; column < gemm->columns.operand->thread_tile; column++) {
            Value sum = gemm->sums.at[row][column];
            loop_set(kernel, sum, loop_binary(kernel, OP_MULTIPLY, loop_get(kernel, sum), scale));
        }
    }
}

// The sums leave through shared memory, `height` of each invocation's rows at a time. That adds up
// the slices, and lets one copy of the epilogue store whole lines.
static const Expr *sum_address(const Gemm *gemm, int height, const Expr *slice, const Expr *line,
                               const Expr *column) {
    const Expr *lines = gemm_scale_add(gemm, slice, (int64_t)height * gemm->rows.threads, line);
    return gemm_scale_add(gemm, lines, gemm->contraction->columns.tile, column);
}

static void share_sums(const Gemm *gemm, int first_row, int height) {
    ExprPool *pool = gemm->pool;
    Kernel *kernel = gemm->kernel;
    const Side *columns = &gemm->columns;
    int run = columns->operand->along_steps ? 1 : GPU_LANES;
    for (int row = 0; row < height; row++) {
        const Expr *line = expr_plus(pool, gemm->rows.thread, (int64_t)row * gemm->rows.threads);
        for (int column = 0; column < columns->operand->thread_tile; column += run) {
            const Value *sums = &gemm->sums.at[first_row + row][column];
            Value value = loop_get(kernel, sums[0]);
            for (int lanes = 2; lanes <= run; lanes++) {
                static const int IN_ORDER[GPU_LANES] = {0, 1, 2, 3};
                value =
                    loop_shuffle(kernel, value, loop_get(kernel, sums[lanes - 1]), IN_ORDER, lanes);
            }
            const Expr *point =
                thread_point(gemm, columns, columns->thread, expr_size(pool, column));
            store_shared(gemm, sum_address(gemm, height, gemm->slice, line, point), value);
        }
    }
}

// `height` is that of a matrix.
static void share_matrices(const Gemm *gemm, int first_row, int height) {
    const Side *columns = &gemm->columns;
    for (int column = 0; column < sums_along(gemm, columns); column++) {
        const Expr *address = sum_address(gemm, height, gemm->slice, gemm->rows.thread,
                                          first_point(gemm, columns, column));
        loop_matrix_store(gemm->kernel, gemm->shared, lower_expr(gemm->lowering, address),
                          gemm->rows.threads * columns->operand->tile,
                          gemm->sums.at[first_row / height][column]);
    }
}

static const Expr *add_slices(const Gemm *gemm, int height, const Expr *line, const Expr *column,
                              int lanes) {
    ExprPool *pool = gemm->pool;
    Kernel *kernel = gemm->kernel;
    Value total = NULL;
    for (int slice = 0; slice < gemm->contraction->slices; slice++) {
        const Expr *address = sum_address(gemm, height, expr_size(pool, slice), line, column);
        Value part =
            loop_load(kernel, gemm->shared, lower_expr(gemm->lowering, address), NULL, lanes);
        total = total ? loop_binary(kernel, OP_ADD, total, part) : part;
    }
    total = half_range_restore(kernel, gemm->rows.range, total);
    total = half_range_restore(kernel, gemm->columns.range, total);
    return lower_wrap(gemm->lowering, gemm->shared->type, total);
}

static void drain_lines(Gemm *gemm, const Expr *round, int height, SumSink *sink, void *context) {
    ExprPool *pool = gemm->pool;
    const GpuContraction *contraction = gemm->contraction;
    const Side *rows = &gemm->rows;
    int lanes = axis_has_runs(pool, &contraction->columns.points, GPU_LANES) ? GPU_LANES : 1;
    int64_t runs_of_line = contraction->columns.tile / lanes;
    int64_t runs = runs_of_line * height * rows->threads;
    const Expr *turn =
        lower_for(gemm->lowering, expr_size(pool, ceil_divide(runs, contraction->invocations)));
    const Expr *place = gemm_scale_add(gemm, turn, contraction->invocations, gemm->invocation);
    const Expr *inside = expr_less(pool, place, expr_size(pool, runs));
    const Expr *run = gemm_take_digit(gemm, &place, runs_of_line);
    const Expr *line = place;
    const Expr *thread = gemm_take_digit(gemm, &place, rows->threads);
    const Expr *row = thread_point(gemm, rows, thread, gemm_scale_add(gemm, round, height, place));

    const Expr *point = gemm_scale_add(gemm, rows->tile, contraction->rows.tile, row);
    inside = expr_and(pool, inside,
                      axis_place(pool, &contraction->rows.points, point, 1, gemm->indices));
    const Expr *column = gemm_scale_add(gemm, gemm->columns.tile, runs_of_line, run);
    inside = expr_and(pool, inside,
                      axis_place(pool, &contraction->columns.points, column, lanes, gemm->indices));
    lower_if(gemm->lowering, inside);
    column = expr_times(pool, run, lanes);
    sink(context, gemm, row, column, add_slices(gemm, height, line, column, lanes));
    lower_end(gemm->lowering);
    lower_end(gemm->lowering);
}

void gemm_epilogue(Gemm *gemm, SumSink *sink, void *context) {
    ExprPool *pool = gemm->pool;
    const GpuContraction *contraction = gemm->contraction;
    int height = contraction->matrix ? contraction->matrix->rows : contraction->rows.thread_tile;
    while (gpu_sum_words(contraction, height) > gemm->shared->size) {
        height /= 2;
    }
    int rounds = contraction->rows.thread_tile / height;
    const Expr *round = lower_for(gemm->lowering, expr_size(pool, rounds));
    for (int i = 0; i < rounds; i++) {
        lower_if(gemm->lowering, expr_binary(pool, OP_EQUAL, round, expr_size(pool, i)));
        (contraction->matrix ? share_matrices : share_sums)(gemm, i * height, height);
        lower_end(gemm->lowering);
    }
    gpu_barrier(gemm->lowering);
    drain_lines(gemm, round, height, sink, context);
    if (rounds > 1) {
        gpu_barrier(gemm->lowering);
    }
    lower_end(gemm->lowering);
}

static Side start_side(Gemm *gemm, const GpuOperand *operand) {
    Side side = {operand, .threads = operand->tile / operand->thread_tile};
    side.start = gemm->buffer_elements;
    gemm->buffer_elements += gpu_operand_elements(gemm->contraction, operand);
    return side;
}

// Neighbouring invocations own blocks of 4 by 8, in pairs that share their columns. Shared memory
// then sends a quad to two of them at once, for either operand.
static void place_thread(Gemm *gemm) {
    Side *rows = &gemm->rows;
    Side *columns = &gemm->columns;
    const Expr *rest = gemm->invocation;
    int pair = 1;
    int width = columns->threads;
    if (gemm->contraction->matrix) {
        gemm_take_digit(gemm, &rest, gemm->kernel->target.subgroup);
    } else {
        pair = (int)smaller(rows->threads, PAIRED_ROWS);
        width = (int)smaller(width, PAIRED_COLUMNS);
    }
    const Expr *low_row = gemm_take_digit(gemm, &rest, pair);
    const Expr *low_column = gemm_take_digit(gemm, &rest, width);
    rows->thread =
        gemm_scale_add(gemm, gemm_take_digit(gemm, &rest, rows->threads / pair), pair, low_row);
    columns->thread = gemm_scale_add(gemm, gemm_take_digit(gemm, &rest, columns->threads / width),
                                     width, low_column);
    gemm->slice = rest;
}

Gemm gemm_start(Lowering *lowering, const GpuContraction *contraction, const Memory *shared) {
    Kernel *kernel = lowering->kernel;
    Gemm gemm = {lowering, lowering->pool, kernel, contraction, shared};
    kernel->matrices = contraction->matrix;
    bool is_narrow = gemm_has_halves(&gemm) || contraction->in_words;
    gemm.quads = is_narrow ? loop_memory_as(kernel, shared, ELEMENT_I32) : shared;
    gemm.chunks = gemm_has_halves(&gemm) ? loop_memory_as(kernel, shared, ELEMENT_U16) : gemm.quads;
    gemm.invocation = gpu_invocation(lowering);
    gemm.columns = start_side(&gemm, &contraction->columns);
    gemm.rows = start_side(&gemm, &contraction->rows);
    place_thread(&gemm);
    declare_sums(&gemm, shared->type, &gemm.sums);
    return gemm;
}

void gemm_take_tile(Gemm *gemm) {
    ExprPool *pool = gemm->pool;
    const GpuContraction *contraction = gemm->contraction;
    const Expr *tile = gpu_tile(gemm->lowering, gpu_contraction_tiles(pool, contraction));
    gemm->columns.tile =
        gpu_take_digit(pool, &tile, gpu_operand_tiles(pool, &contraction->columns));
    gemm->rows.tile = gpu_take_digit(pool, &tile, gpu_operand_tiles(pool, &contraction->rows));
    axis_place(pool, &contraction->batch, tile, 1, gemm->indices);
}

static void store_results(void *stage, const Gemm *gemm, const Expr *row, const Expr *column,
                          const Expr *sums) {
    (void)row;
    (void)column;
    const Expr *initial = expr_substitute(gemm->pool, ((Node *)stage)->folds.items[0].initial,
                                          (Bindings){gemm->indices});
    const Expr *state = expr_add(gemm->pool, initial, sums);
    lower_results(gemm->lowering, stage, (Bindings){gemm->indices, .states = &state});
}

void gemm_emit(Lowering *lowering, const Node *stage, const GpuContraction *contraction) {
    Memory *shared = loop_memory(lowering->kernel, MEMORY_LOCAL, stage->folds.items[0].next->type);
    shared->size = contraction->shared_words;
    HalfRange ranges[2] = {0};
    for (int side = 0; side < 2; side++) {
        if ((side ? contraction->columns : contraction->rows).rounded) {
            ranges[side] = half_range_start(lowering->kernel);
        }
    }
    Value again = half_ranges_attempt(lowering, ranges, 2);
    Gemm gemm = gemm_start(lowering, contraction, shared);
    gemm.rows.range = ranges[0];
    gemm.columns.range = ranges[1];
    gemm_take_tile(&gemm);
    gemm_main_loop(&gemm);
    half_ranges_accept(lowering, ranges, 2, again, gemm.quads);
    gemm_epilogue(&gemm, store_results, (void *)stage);
    half_ranges_end(lowering, again);
}
