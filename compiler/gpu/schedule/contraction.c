// Recognises contractions, and chooses their tiles.
#include "compiler/gpu/schedule/contraction.h"

#include <assert.h>
#include <math.h>

#include "base/integer.h"
#include "compiler/gpu/schedule/words.h"
#include "compiler/graph/fold.h"
#include "compiler/passes/choices.h"

enum {
    LEAST_EXTENT = 8, // of the rows, the columns and the steps
    LONGEST_CHUNK = 128,
    FETCHED_QUADS = 8, // the most that an invocation holds of the next chunk
    MOST_PARTS = 32,
    PART_GRAIN = 16,  // steps
    CODED_GRAIN = 64, // the same where they come in words or in blocks
    SCALING_COST = 3, // of a block's sum, in multiply-adds
};

// Of work and waits, what the longer leaves unhidden of the shorter.
static const double UNHIDDEN_SHARE = 0.03;

// A tile, and as a mask, the machine models whose costs were fitted with it, and so may guess it.
typedef struct {
    GpuTile tile;
    unsigned fitted;
} TileRow;

enum { DISCRETE = 1 << GPU_DISCRETE, SOFTWARE = 1 << GPU_SOFTWARE, BOTH = DISCRETE | SOFTWARE };

static const TileRow TILES[] = {
    {{128, 128, 8, 8, 256}, BOTH},    {{128, 64, 8, 4, 256}, DISCRETE},
    {{64, 128, 4, 8, 256}, DISCRETE}, {{64, 64, 8, 4, 256}, DISCRETE},
    {{64, 64, 4, 4, 256}, DISCRETE},  {{128, 32, 4, 4, 256}, DISCRETE},
    {{64, 32, 4, 4, 256}, DISCRETE},  {{32, 64, 4, 4, 256}, DISCRETE},
    {{64, 16, 4, 4, 256}, DISCRETE},  {{16, 64, 4, 4, 256}, DISCRETE},
    {{32, 32, 4, 4, 256}, DISCRETE},  {{32, 16, 4, 4, 256}, DISCRETE},
    {{16, 32, 4, 4, 256}, DISCRETE},  {{16, 16, 4, 4, 256}, DISCRETE},
    {{64, 64, 8, 4, 128}, DISCRETE},  {{64, 32, 4, 4, 128}, DISCRETE},
    {{32, 64, 4, 4, 128}, DISCRETE},  {{32, 32, 4, 4, 128}, DISCRETE},
    {{32, 16, 4, 4, 128}, DISCRETE},  {{16, 32, 4, 4, 128}, DISCRETE},
    {{16, 16, 4, 4, 128}, DISCRETE},  {{128, 64, 8, 8, 128}, SOFTWARE},
    {{64, 128, 8, 8, 128}, SOFTWARE}, {{64, 64, 8, 8, 64}, SOFTWARE},
    {{128, 32, 8, 8, 64}, SOFTWARE},  {{32, 128, 8, 8, 64}, SOFTWARE},
    {{64, 32, 8, 8, 32}, SOFTWARE},   {{32, 64, 8, 8, 32}, SOFTWARE},
    {{64, 16, 8, 8, 16}, SOFTWARE},   {{32, 32, 8, 8, 16}, SOFTWARE},
    {{16, 16, 4, 4, 16}, SOFTWARE},   {{0}},
};

// Their invocations count in subgroups.
static const TileRow MATRIX_TILES[] = {
    {{128, 128, 64, 32, 8}, BOTH},
    {{128, 64, 32, 32, 8}, BOTH},
    {{64, 64, 32, 32, 4}, BOTH},
    {{64, 32, 16, 16, 8}, BOTH},
    {{32, 32, 16, 16, 4}, BOTH},
    {{16, 64, 16, 16, 4}, BOTH},
    {{0}},
};

// The padding puts neighbouring lines in different banks.
int gpu_operand_pitch(const GpuContraction *contraction, const GpuOperand *operand) {
    if (operand->along_steps) {
        return contraction->chunk + contraction->lanes;
    }
    return operand->tile + (contraction->matrix ? contraction->lanes : 0);
}

int gpu_scale_elements(const GpuContraction *contraction, const GpuOperand *operand) {
    int blocks = contraction->block ? contraction->chunk / contraction->block : 0;
    return contraction->scale_terms * blocks * operand->tile;
}

int gpu_operand_elements(const GpuContraction *contraction, const GpuOperand *operand) {
    int lines = operand->along_steps ? operand->tile : contraction->chunk;
    return (gpu_operand_pitch(contraction, operand) * lines) +
           gpu_scale_elements(contraction, operand);
}

int gpu_matrix_points(const GpuContraction *contraction, const GpuOperand *operand) {
    const MatrixInstruction *matrix = contraction->matrix;
    if (!matrix) {
        return 1;
    }
    return operand == &contraction->rows ? matrix->rows : matrix->columns;
}

int gpu_matrix_steps(const GpuContraction *contraction) {
    return contraction->matrix
               ? contraction->matrix->depth / (contraction->in_words ? WORD_BYTES : 1)
               : 1;
}

int64_t gpu_sum_words(const GpuContraction *contraction, int height) {
    int64_t threads = contraction->rows.tile / contraction->rows.thread_tile;
    return contraction->slices * threads * height * contraction->columns.tile;
}

static int64_t chunk_words(const GpuContraction *contraction) {
    int64_t elements = gpu_operand_elements(contraction, &contraction->rows) +
                       gpu_operand_elements(contraction, &contraction->columns);
    return elements * GPU_LANES / contraction->lanes;
}

int gpu_round_steps(const GpuContraction *contraction) {
    if (contraction->block) {
        return contraction->block;
    }
    return contraction->matrix ? gpu_matrix_steps(contraction) : GPU_LANES;
}

const Expr *gpu_operand_tiles(ExprPool *pool, const GpuOperand *operand) {
    return expr_ceil_divide(pool, axis_size(pool, &operand->points), operand->tile);
}

const Expr *gpu_contraction_tiles(ExprPool *pool, const GpuContraction *contraction) {
    const Expr *rows = gpu_operand_tiles(pool, &contraction->rows);
    const Expr *matrix = expr_multiply(pool, rows, gpu_operand_tiles(pool, &contraction->columns));
    return expr_multiply(pool, matrix, axis_size(pool, &contraction->batch));
}

const Expr *gpu_contraction_trips(ExprPool *pool, const GpuContraction *contraction) {
    const Expr *chunks =
        expr_ceil_divide(pool, axis_size(pool, &contraction->steps), contraction->chunk);
    int64_t rounds = contraction->chunk / contraction->slices / gpu_round_steps(contraction);
    int64_t stores = contraction->rows.tile * contraction->columns.tile / contraction->invocations;
    int64_t epilogue = stores + (3 * (int64_t)contraction->rows.thread_tile);
    int64_t attempts = 1 + (contraction->rows.rounded || contraction->columns.rounded);
    return expr_plus(pool, expr_times(pool, chunks, attempts * (rounds + 2)),
                     epilogue + (2 * attempts));
}

static int64_t fetched_quads(const GpuContraction *contraction, const GpuOperand *operand) {
    int64_t quads = ceil_divide(operand->tile * contraction->chunk / contraction->lanes,
                                contraction->invocations);
    return quads * (1 + operand->rounded);
}

static void set_buffers(GpuContraction *contraction, int buffers, int64_t most_words) {
    int64_t sum_words = gpu_sum_words(
        contraction, (int)larger(gpu_matrix_points(contraction, &contraction->rows), GPU_LANES));
    contraction->buffers = buffers;
    contraction->shared_words =
        smaller(most_words, larger(buffers * chunk_words(contraction), sum_words));
}

bool gpu_contraction_fit(GpuContraction *contraction, GpuTile tile, int most_steps,
                         int64_t shared_words) {
    contraction->rows.tile = tile.rows;
    contraction->rows.thread_tile = tile.thread_rows;
    contraction->columns.tile = tile.columns;
    contraction->columns.thread_tile = tile.thread_columns;
    contraction->invocations = tile.invocations;
    int threads = (tile.rows / tile.thread_rows) * (tile.columns / tile.thread_columns);
    contraction->slices = contraction->matrix ? 1 : tile.invocations / threads;
    contraction->chunk = most_steps;
    while (contraction->chunk > 0 && (chunk_words(contraction) > shared_words ||
                                      fetched_quads(contraction, &contraction->rows) +
                                              fetched_quads(contraction, &contraction->columns) >
                                          FETCHED_QUADS)) {
        contraction->chunk /= 2;
    }
    set_buffers(contraction, 2 * chunk_words(contraction) <= shared_words ? 2 : 1, shared_words);
    return contraction->chunk >= contraction->slices * gpu_round_steps(contraction) &&
           gpu_sum_words(contraction, gpu_matrix_points(contraction, &contraction->rows)) <=
               shared_words;
}

// How many of its workgroups a unit holds at once.
static int64_t resident_tiles(const GpuContraction *contraction, const GpuMachine *machine) {
    int64_t sums =
        (int64_t)contraction->rows.tile * contraction->columns.tile * contraction->slices;
    sums *= contraction->block && !contraction->matrix ? 2 : 1; // a block has its own
    int64_t registers = sums + ((int64_t)machine->spare_registers * contraction->invocations);
    int64_t words = contraction->shared_words + machine->reserved_words;
    return larger(smaller(machine->registers / registers, machine->shared_words / words), 1);
}

// Of a contraction whose steps are cut into `parts`. A unit takes as long as the work of all its
// workgroups, or as the waits of those that it cannot hold at once.
static double cost_of(ExprPool *pool, const GpuContraction *contraction, const GpuMachine *machine,
                      int64_t parts) {
    const GpuCosts *costs = &machine->costs;
    const GpuOperand *rows = &contraction->rows;
    const GpuOperand *columns = &contraction->columns;
    int64_t tiles = expr_estimate(gpu_contraction_tiles(pool, contraction)) * parts;
    double chunks = (double)ceil_divide(expr_estimate(axis_size(pool, &contraction->steps)) / parts,
                                        contraction->chunk);
    double area = rows->tile * columns->tile;
    double words = (double)GPU_LANES / contraction->lanes; // of an element
    double reads = words * ((1.0 / rows->thread_tile) + (1.0 / columns->thread_tile));
    double passes = contraction->in_words ? 2 : 1; // four bytes take as long as two floats
    double product = contraction->matrix ? (passes * costs->matrix) + (costs->matrix_read * reads)
                                         : (passes * costs->multiply) + (costs->read * reads);
    product += contraction->block ? SCALING_COST * costs->multiply / contraction->block : 0;
    double fetched = (rows->tile * (1 + rows->rounded)) + (columns->tile * (1 + columns->rounded));
    double step = (area * product) + (costs->fetch * words * fetched);
    double chunk = (step * contraction->chunk) + (costs->chunk * contraction->invocations);
    double alone = chunk * (1 + ((double)costs->busy_invocations / contraction->invocations));
    double results = costs->result * area * contraction->slices;
    int64_t queued = ceil_divide(tiles, machine->units);
    double busy = (double)queued * ((chunks * chunk) + results);
    double wait = fmax(alone, costs->latency) + (2 * costs->barrier / contraction->buffers);
    double waits = (double)ceil_divide(queued, resident_tiles(contraction, machine)) *
                   ((chunks * wait) + results + costs->start);
    double cost = fmax(busy, waits) + (UNHIDDEN_SHARE * fmin(busy, waits));
    return cost + (parts > 1 ? costs->dispatch + (costs->partial * area * (double)tiles) : 0);
}

// Gives it this tile and the next chunk that fits: the longest, or with `shorter` one below its
// own.
static bool fit_next(GpuContraction *contraction, const TileRow *row, const Target *target,
                     bool shorter) {
    GpuTile tile = row->tile;
    tile.invocations *= contraction->matrix ? (int)target->subgroup : 1;
    return tile.invocations <= target->invocations &&
           gpu_contraction_fit(contraction, tile, shorter ? contraction->chunk / 2 : LONGEST_CHUNK,
                               target->shared_bytes / 4);
}

static const TileRow *tiles_for(const GpuContraction *contraction) {
    return contraction->matrix ? MATRIX_TILES : TILES;
}

static bool any_tile_fits(GpuContraction trial, const Target *target) {
    const TileRow *row = tiles_for(&trial);
    while (row->fitted && !fit_next(&trial, row, target, false)) {
        row++;
    }
    return row->fitted;
}

// With the best of its chunks. Infinity if none fits.
static double tile_cost(ExprPool *pool, GpuContraction trial, const TileRow *row,
                        const Target *target, const GpuMachine *machine, int64_t parts) {
    double least = INFINITY;
    for (bool shorter = false; fit_next(&trial, row, target, shorter); shorter = true) {
        least = fmin(least, cost_of(pool, &trial, machine, parts));
    }
    return least;
}

static const TileRow *choose_tile(ExprPool *pool, const GpuContraction *contraction,
                                  const Target *target, const GpuMachine *machine,
                                  Chooser *chooser) {
    LIST(const TileRow *) rows = {0};
    Options options = {0};
    int guess = 0;
    double least = INFINITY;
    for (const TileRow *row = tiles_for(contraction); row->fitted; row++) {
        double cost = tile_cost(pool, *contraction, row, target, machine, 1);
        if (cost == INFINITY) {
            continue;
        }
        if (row->fitted >> machine->kind & 1 && cost < least) {
            least = cost;
            guess = options.count;
        }
        GpuTile tile = row->tile;
        PUSH(chooser->arena, &rows, row);
        PUSH(chooser->arena, &options,
             (Option){arena_format(chooser->arena, "%dx%d/%dx%d/%d", tile.rows, tile.columns,
                                   tile.thread_rows, tile.thread_columns, tile.invocations),
                      cost});
    }
    assert(rows.items);
    return rows.items[choose_option(chooser, "tile", guess, options)];
}

static void choose_chunk(ExprPool *pool, GpuContraction *contraction, const TileRow *row,
                         const Target *target, const GpuMachine *machine, Chooser *chooser) {
    LIST(GpuContraction) fitted = {0};
    Options options = {0};
    int guess = 0;
    for (bool shorter = false; fit_next(contraction, row, target, shorter); shorter = true) {
        PUSH(chooser->arena, &fitted, *contraction);
        PUSH(chooser->arena, &options,
             (Option){arena_format(chooser->arena, "%d", contraction->chunk),
                      cost_of(pool, contraction, machine, 1)});
        guess = options.items[options.count - 1].cost < options.items[guess].cost
                    ? options.count - 1
                    : guess;
    }
    assert(fitted.items);
    *contraction = fitted.items[choose_option(chooser, "k_block", guess, options)];
}

bool gpu_contraction_unrolls(const GpuContraction *contraction, const GpuMachine *machine) {
    int steps = contraction->chunk / contraction->slices;
    return steps * contraction->rows.thread_tile * contraction->columns.thread_tile <=
           machine->unrolled_multiplies;
}

// Returns the step along which the operand is contiguous, if any.
static int describe_operand(ExprPool *pool, const Node *stage, const Expr *factor,
                            uint32_t dimensions, int fastest, GpuOperand *operand) {
    const Expr *address = gpu_largest_address(pool, stage, &factor, 1);
    int step = gpu_contiguous_dimension(pool, address, OP_STEP, stage->steps);
    int point = gpu_contiguous_dimension(pool, address, OP_INDEX, stage->domain);
    if (fastest == NO_DIMENSION || !(dimensions >> fastest & 1)) {
        fastest = point;
    }
    *operand = (GpuOperand){factor, axis_of(stage->domain, dimensions, fastest)};
    operand->packed = gpu_packed_word(pool, factor);
    if (operand->packed) {
        operand->along_steps = true;
        return stage->steps.rank - 1;
    }
    // A window slides along a step and a point alike.
    operand->along_steps = step != NO_DIMENSION && point == NO_DIMENSION;
    return operand->along_steps ? step : NO_DIMENSION;
}

static int stored_dimension(ExprPool *pool, const Node *stage) {
    return gpu_contiguous_dimension(pool, stage->position.items[0], OP_INDEX, stage->domain);
}

GpuContraction gpu_contraction_describe(ExprPool *pool, const Node *stage, const Expr *left,
                                        const Expr *right, uint32_t rows, uint32_t columns) {
    GpuContraction contraction = {.half_precision = stage->half_precision, .lanes = GPU_LANES};
    int stored = stored_dimension(pool, stage);
    int row_step = describe_operand(pool, stage, left, rows, stored, &contraction.rows);
    int column_step = describe_operand(pool, stage, right, columns, stored, &contraction.columns);
    contraction.steps =
        axis_of(stage->steps, UINT32_MAX, row_step != NO_DIMENSION ? row_step : column_step);
    contraction.batch = axis_of(stage->domain, ~(rows | columns), NO_DIMENSION);
    return contraction;
}

static bool is_long(ExprPool *pool, const Axis *axis) {
    return expr_estimate(axis_size(pool, axis)) >= LEAST_EXTENT;
}

// Gives a contraction of quantised floats the scales of its blocks. False if it has none such.
static bool find_scales(ExprPool *pool, const QuantizedElement sides[2], int weights,
                        const Expr *step, GpuContraction *contraction) {
    const QuantizedElement pair[] = {sides[1 - weights], sides[weights]};
    const Expr *subtrahend = gpu_subtrahend(pool, &pair[1]);
    int block = gpu_scaled_block(pool, pair, step);
    contraction->block = block / WORD_BYTES;
    contraction->scale_terms = subtrahend ? 2 : 1;
    GpuOperand *operands[] = {&contraction->rows, &contraction->columns};
    for (int side = 0; side < 2; side++) {
        operands[side]->scales[0] =
            sides[side].scale ? sides[side].scale : expr_float(pool, ELEMENT_F32, 1);
    }
    if (subtrahend) {
        operands[weights]->scales[1] = expr_unary(pool, OP_NEGATE, subtrahend);
        // It must be the sum over this very block, and not over a longer one.
        const Expr *pairs = gpu_place(pool, 2);
        const Expr *offset =
            expr_replace(pool, pair[0].offset, step, expr_times(pool, pairs, block));
        bool fits = expr_is(step->operands[0], block) || gpu_varies(pool, offset, pairs);
        operands[1 - weights]->scales[1] = fits ? pair[0].offset : NULL;
    }
    return contraction->block && !pair[0].zero && !pair[0].minimum &&
           (!subtrahend || operands[1 - weights]->scales[1]);
}

// Returns the new step.
static const Expr *resize_last_step(ExprPool *pool, Shape *steps, const Expr *extent) {
    steps->dims = arena_copy(expr_pool_arena(pool), (const void *)steps->dims,
                             (size_t)steps->rank * sizeof *steps->dims);
    steps->dims[steps->rank - 1] = extent;
    return expr_counter(pool, OP_STEP, steps->rank - 1, extent);
}

// The same contraction in words of four bytes. False if it cannot be.
static bool in_words(ExprPool *pool, GpuContraction *contraction) {
    GpuOperand *operands[] = {&contraction->rows, &contraction->columns};
    QuantizedElement sides[2];
    Shape steps = contraction->steps.shape;
    int last = steps.rank - 1;
    contraction->steps = axis_of(steps, UINT32_MAX, NO_DIMENSION);
    if (!gpu_as_bytes(operands[0]->factor, &sides[0]) ||
        !gpu_as_bytes(operands[1]->factor, &sides[1]) ||
        !axis_has_runs(pool, &contraction->steps, WORD_BYTES)) {
        return false;
    }
    const Expr *step = expr_counter(pool, OP_STEP, last, steps.dims[last]);
    if (sides[0].format && !find_scales(pool, sides, !operands[0]->packed, step, contraction)) {
        return false;
    }
    const Expr *words = expr_divide(pool, steps.dims[last], expr_size(pool, WORD_BYTES));
    const Expr *first =
        expr_times(pool, resize_last_step(pool, &contraction->steps.shape, words), WORD_BYTES);
    const Expr *place = gpu_place(pool, WORD_BYTES);
    for (int side = 0; side < 2; side++) {
        const Expr *byte = expr_replace(pool, sides[side].code, step, expr_add(pool, first, place));
        operands[side]->factor = gpu_word(pool, byte, place);
        operands[side]->along_steps = true;
        for (int term = 0; term < contraction->scale_terms; term++) {
            operands[side]->scales[term] =
                expr_replace(pool, operands[side]->scales[term], step, first);
        }
    }
    contraction->in_words = true;
    return true;
}

bool gpu_contraction_find(ExprPool *pool, const Node *stage, const Target *target,
                          GpuContraction *contraction) {
    const Expr *factors[2];
    if (stage->kind != NODE_COMPUTE || !fold_factors(stage, factors) ||
        factors[0]->type == ELEMENT_INDEX || element_info(factors[0]->type)->bytes != 4) {
        return false;
    }
    // The columns are those along which the result is contiguous.
    int stored = stored_dimension(pool, stage);
    bool swaps = stored != NO_DIMENSION && !(factors[1]->indices >> stored & 1);
    const Expr *left = factors[swaps];
    const Expr *right = factors[!swaps];
    *contraction = gpu_contraction_describe(
        pool, stage, left, right, left->indices & ~right->indices, right->indices & ~left->indices);
    if (!is_long(pool, &contraction->rows.points) || !is_long(pool, &contraction->columns.points) ||
        !is_long(pool, &contraction->steps)) {
        return false;
    }
    GpuContraction words = *contraction;
    if (in_words(pool, &words) && any_tile_fits(words, target)) {
        *contraction = words;
    }
    return any_tile_fits(*contraction, target);
}

// What a factor widens to f32, or the factor itself.
static const Expr *narrow_factor(const Expr *factor) {
    return factor->op == OP_CONVERT && factor->type == ELEMENT_F32 ? factor->operands[0] : factor;
}

// Whether an operand is of this 16-bit type, or may become so. Packed weights take the type of
// their activations, and stay f32 until they are rounded to it.
static bool take_halves(GpuOperand *operand, ElementType type, bool may_round) {
    const Expr *narrow = narrow_factor(operand->factor);
    if (narrow->type == type && !operand->packed) {
        operand->factor = narrow;
        return true;
    }
    if (narrow->type == type && narrow->op == OP_CONVERT) {
        operand->factor = narrow->operands[0];
    }
    operand->rounded = !operand->packed;
    return operand->factor->type == ELEMENT_F32 && (operand->packed || may_round);
}

// Fills each block up to a matrix's steps with zeros. That wastes products, which cost less than
// the scaling that follows them.
static void pad_blocks(ExprPool *pool, GpuContraction *contraction) {
    const Expr *block = expr_size(pool, contraction->block);
    contraction->block = gpu_matrix_steps(contraction);
    Shape *steps = &contraction->steps.shape;
    const Expr *old = shape_counters(pool, OP_STEP, *steps)[steps->rank - 1];
    const Expr *blocks = expr_divide(pool, old->operands[0], block);
    const Expr *number =
        resize_last_step(pool, steps, expr_times(pool, blocks, contraction->block));
    const Expr *place = gpu_take_digit(pool, &number, expr_size(pool, contraction->block));
    const Expr *step =
        expr_add(pool, expr_multiply(pool, number, block), expr_remainder(pool, place, block));
    GpuOperand *operands[] = {&contraction->rows, &contraction->columns};
    for (int side = 0; side < 2; side++) {
        const Expr **parts[] = {&operands[side]->factor, &operands[side]->scales[0],
                                &operands[side]->scales[1]};
        for (size_t i = 0; i < COUNT_OF(parts); i++) {
            *parts[i] = expr_replace(pool, *parts[i], old, step);
        }
    }
    operands[1]->factor = expr_select(pool, expr_less(pool, place, block), operands[1]->factor,
                                      expr_integer(pool, ELEMENT_I32, 0));
}

// The same contraction on cooperative matrices. False if it cannot be.
static bool with_matrices(ExprPool *pool, const GpuContraction *contraction, const Target *target,
                          GpuContraction *narrow) {
    *narrow = *contraction;
    if (contraction->in_words) {
        narrow->matrix = matrix_instruction_held(target, MATRIX_IN_SUBGROUP, ELEMENT_I8);
        if (narrow->block && narrow->block < gpu_matrix_steps(narrow)) {
            pad_blocks(pool, narrow);
        }
        return narrow->matrix && any_tile_fits(*narrow, target);
    }
    GpuOperand *operands[] = {&narrow->rows, &narrow->columns};
    ElementType type = narrow_factor(operands[operands[0]->packed]->factor)->type;
    type = contraction->half_precision ? ELEMENT_F16 : type;
    narrow->matrix = matrix_instruction_held(target, MATRIX_IN_SUBGROUP, type);
    narrow->lanes = 2 * GPU_LANES;
    return narrow->matrix && element_is_float(type) &&
           take_halves(operands[0], type, contraction->half_precision) &&
           take_halves(operands[1], type, contraction->half_precision) &&
           any_tile_fits(*narrow, target);
}

void gpu_contraction_choose(ExprPool *pool, GpuContraction *contraction, const Target *target,
                            const GpuMachine *machine, Chooser *chooser) {
    GpuContraction narrow;
    if (with_matrices(pool, contraction, target, &narrow) &&
        choose_flag(chooser, "matrices", true)) {
        *contraction = narrow;
    }
    const TileRow *row = choose_tile(pool, contraction, target, machine, chooser);
    choose_chunk(pool, contraction, row, target, machine, chooser);
    if (contraction->buffers > 1 && !choose_flag(chooser, "double_buffer", true)) {
        set_buffers(contraction, 1, contraction->shared_words);
    }
    contraction->unrolled =
        !contraction->matrix &&
        choose_flag(chooser, "unroll", gpu_contraction_unrolls(contraction, machine));
}

// Of the schedule that the target's model would guess.
static double least_cost(ExprPool *pool, const GpuContraction *contraction, const Target *target,
                         int64_t parts) {
    const GpuMachine *machine = gpu_machine_of(target);
    GpuContraction narrow;
    contraction = with_matrices(pool, contraction, target, &narrow) ? &narrow : contraction;
    double least = INFINITY;
    for (const TileRow *row = tiles_for(contraction); row->fitted; row++) {
        if (row->fitted >> machine->kind & 1) {
            least = fmin(least, tile_cost(pool, *contraction, row, target, machine, parts));
        }
    }
    return least;
}

bool gpu_contraction_has_words(ExprPool *pool, const Node *node, const Target *target) {
    GpuContraction found;
    return gpu_contraction_find(pool, node, target, &found) &&
           (found.in_words || found.rows.packed || found.columns.packed);
}

int64_t gpu_contraction_parts(Graph *graph, const Node *node, int step, const Target *target) {
    ExprPool *pool = graph->pool;
    GpuContraction whole;
    const Expr *extent = node->steps.dims[step];
    if (!expr_is_constant(extent) || !gpu_contraction_find(pool, node, target, &whole)) {
        return 1;
    }
    // Sizes that are only guessed may be far larger, and the parts would then cost memory.
    if (!expr_estimate_is_close(pool, shape_count(pool, node->domain))) {
        return 1;
    }
    int64_t grain = gpu_contraction_has_words(pool, node, target) ? CODED_GRAIN : PART_GRAIN;
    int64_t best = 1;
    double least = INFINITY;
    int64_t valid[MOST_PARTS];
    int count = 0;
    for (int64_t parts = 1; parts <= MOST_PARTS; parts++) {
        if (parts == 1 || extent->value % (parts * grain) == 0) {
            valid[count++] = parts;
            double cost = least_cost(pool, &whole, target, parts);
            best = cost < least ? parts : best;
            least = fmin(cost, least);
        }
    }
    return pass_choose_among(graph, node, "split_k", best, valid, count);
}
