// Recognises contractions, and chooses their tiles.
#include "compiler/gpu/schedule/contraction.h"

#include <math.h>

#include "base/integer.h"
#include "compiler/graph/fold.h"

enum {
    LEAST_EXTENT = 8, // of the rows, the columns and the steps
    LONGEST_CHUNK = 128,
    FETCHED_QUADS = 8,    // the most that an invocation holds of the next chunk
    SPARE_REGISTERS = 64, // of an invocation, besides its sums
    MOST_PIECES = 32,
    PIECE_GRAIN = 16,     // steps
    RESERVED_WORDS = 256, // of shared memory, for each workgroup
};

// Of work and waits, what the longer leaves unhidden of the shorter.
static const double UNHIDDEN_SHARE = 0.03;

static const GpuTile GPU_TILES[] = {
    {128, 128, 8, 8, 256}, {128, 64, 8, 4, 256},
    {64, 128, 4, 8, 256},  {64, 64, 8, 4, 256},
    {64, 64, 4, 4, 256},   {128, 32, 4, 4, 256},
    {64, 32, 4, 4, 256},   {32, 64, 4, 4, 256},
    {64, 16, 4, 4, 256},   {16, 64, 4, 4, 256},
    {32, 32, 4, 4, 256},   {32, 16, 4, 4, 256},
    {16, 32, 4, 4, 256},   {16, 16, 4, 4, 256},
    {64, 64, 8, 4, 128},   {64, 32, 4, 4, 128},
    {32, 64, 4, 4, 128},   {32, 32, 4, 4, 128},
    {32, 16, 4, 4, 128},   {16, 32, 4, 4, 128},
    {16, 16, 4, 4, 128},   {0},
};

static const GpuTile SOFTWARE_TILES[] = {
    {128, 128, 8, 8, 256}, {128, 64, 8, 8, 128}, {64, 128, 8, 8, 128}, {64, 64, 8, 8, 64},
    {128, 32, 8, 8, 64},   {32, 128, 8, 8, 64},  {64, 32, 8, 8, 32},   {32, 64, 8, 8, 32},
    {64, 16, 8, 8, 16},    {32, 32, 8, 8, 16},   {16, 16, 4, 4, 16},   {0},
};

// Their invocations count in subgroups.
static const GpuTile MATRIX_TILES[] = {
    {128, 128, 64, 32, 8},
    {128, 64, 32, 32, 8},
    {64, 64, 32, 32, 4},
    {64, 32, 16, 16, 8},
    {32, 32, 16, 16, 4},
    {16, 64, 16, 16, 4},
    {0},
};

// What tiles are chosen for. Costs are in cycles of one compute unit.
typedef struct {
    const GpuTile *tiles;
    int units;
    int registers, shared_words; // of a unit
    int busy_invocations; // a workgroup of this many takes twice as long alone as among others
    double multiply;      // one multiply-add
    double matrix;        // the same within a matrix
    double read;          // a word, from shared memory into a register
    double matrix_read;   // the same into a matrix
    double fetch;         // a word, from memory into shared memory
    double chunk;         // an invocation's work for each chunk, besides those
    double result;        // one sum's way out
    double barrier;       // when no other workgroup hides it
    double latency;       // of a fetch
    double start;         // of a workgroup
    double dispatch;      // that adds up pieces
    double partial;       // one sum of a piece, written and read again
} GpuCosts;

// Targets do not say how large the GPU is. Tiles are chosen for a large one, which costs a small
// one much less than the reverse would. These are fitted to an H100, as docs/vulkan.md describes.
static const GpuCosts LARGE_GPU = {
    GPU_TILES,
    .units = 132,
    .registers = 65536,
    .shared_words = 25600,
    .busy_invocations = 256,
    .multiply = 1 / 128.0,
    .matrix = 1 / 1200.0,
    .read = 1 / 1400.0,
    .matrix_read = 1 / 32.0,
    .fetch = 0.046,
    .chunk = 0.53,
    .result = 0.23,
    .barrier = 37,
    .latency = 1170,
    .start = 530,
    .dispatch = 5700,
    .partial = 0.003,
};

// There, every access to memory costs about the same, and far more than arithmetic.
static const GpuCosts SOFTWARE = {
    SOFTWARE_TILES, .units = 4,        .multiply = 0.2, .matrix = 1,
    .read = 20,     .matrix_read = 20, .fetch = 40,     .result = 60,
    .barrier = 500, .start = 5000,     .dispatch = 1e6, .partial = 20,
};

// The padding puts neighbouring lines in different banks.
int gpu_operand_pitch(const GpuContraction *contraction, const GpuOperand *operand) {
    if (operand->along_steps) {
        return contraction->chunk + contraction->lanes;
    }
    return operand->tile + (contraction->matrix ? contraction->lanes : 0);
}

int gpu_operand_elements(const GpuContraction *contraction, const GpuOperand *operand) {
    return gpu_operand_pitch(contraction, operand) *
           (operand->along_steps ? operand->tile : contraction->chunk);
}

int64_t gpu_sum_words(const GpuContraction *contraction, int height) {
    int64_t owners = contraction->rows.tile / contraction->rows.owned;
    return contraction->slices * owners * height * contraction->columns.tile;
}

static int64_t chunk_words(const GpuContraction *contraction) {
    int64_t elements = gpu_operand_elements(contraction, &contraction->rows) +
                       gpu_operand_elements(contraction, &contraction->columns);
    return elements * GPU_LANES / contraction->lanes;
}

// The steps that a slice multiplies at once.
static int round_steps(const GpuContraction *contraction) {
    return contraction->matrix ? contraction->matrix : GPU_LANES;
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
    int64_t rounds = contraction->chunk / contraction->slices / round_steps(contraction);
    int64_t stores = contraction->rows.tile * contraction->columns.tile / contraction->invocations;
    int64_t epilogue = stores + (3 * (int64_t)contraction->rows.owned);
    return expr_plus(pool, expr_times(pool, chunks, rounds + 2), epilogue + 2);
}

static int64_t fetched_quads(const GpuContraction *contraction, const GpuOperand *operand) {
    return ceil_divide(operand->tile * contraction->chunk / contraction->lanes,
                       contraction->invocations);
}

bool gpu_contraction_fit(GpuContraction *contraction, GpuTile tile, int most_steps,
                         int64_t shared_words) {
    contraction->rows.tile = tile.rows;
    contraction->rows.owned = tile.owned_rows;
    contraction->columns.tile = tile.columns;
    contraction->columns.owned = tile.owned_columns;
    contraction->invocations = tile.invocations;
    int owners = (tile.rows / tile.owned_rows) * (tile.columns / tile.owned_columns);
    contraction->slices = contraction->matrix ? 1 : tile.invocations / owners;
    contraction->chunk = most_steps;
    while (contraction->chunk > 0 && (chunk_words(contraction) > shared_words ||
                                      fetched_quads(contraction, &contraction->rows) +
                                              fetched_quads(contraction, &contraction->columns) >
                                          FETCHED_QUADS)) {
        contraction->chunk /= 2;
    }
    contraction->buffers = 2 * chunk_words(contraction) <= shared_words ? 2 : 1;
    int64_t sum_words = gpu_sum_words(contraction, (int)larger(contraction->matrix, GPU_LANES));
    contraction->shared_words =
        smaller(shared_words, larger(contraction->buffers * chunk_words(contraction), sum_words));
    return contraction->chunk >= contraction->slices * round_steps(contraction) &&
           gpu_sum_words(contraction, (int)larger(contraction->matrix, 1)) <= shared_words;
}

// How many of its workgroups a unit holds at once.
static int64_t resident_tiles(const GpuContraction *contraction, const GpuCosts *costs) {
    int64_t sums =
        (int64_t)contraction->rows.tile * contraction->columns.tile * contraction->slices;
    int64_t registers = sums + ((int64_t)SPARE_REGISTERS * contraction->invocations);
    int64_t words = contraction->shared_words + RESERVED_WORDS;
    return larger(smaller(costs->registers / registers, costs->shared_words / words), 1);
}

// Of a contraction whose steps are cut into `pieces`. A unit takes as long as the work of all its
// workgroups, or as the waits of those that it cannot hold at once.
static double cost_of(ExprPool *pool, const GpuContraction *contraction, const GpuCosts *costs,
                      int64_t pieces) {
    const GpuOperand *rows = &contraction->rows;
    const GpuOperand *columns = &contraction->columns;
    int64_t tiles = expr_estimate(gpu_contraction_tiles(pool, contraction)) * pieces;
    double chunks = (double)ceil_divide(
        expr_estimate(axis_size(pool, &contraction->steps)) / pieces, contraction->chunk);
    double area = rows->tile * columns->tile;
    double words = (double)GPU_LANES / contraction->lanes; // of an element
    double reads = words * ((1.0 / rows->owned) + (1.0 / columns->owned));
    double product = contraction->matrix ? costs->matrix + (costs->matrix_read * reads)
                                         : costs->multiply + (costs->read * reads);
    double step = (area * product) + (costs->fetch * words * (rows->tile + columns->tile));
    double chunk = (step * contraction->chunk) + (costs->chunk * contraction->invocations);
    double alone = chunk * (1 + ((double)costs->busy_invocations / contraction->invocations));
    double results = costs->result * area * contraction->slices;
    int64_t queued = ceil_divide(tiles, costs->units);
    double busy = (double)queued * ((chunks * chunk) + results);
    double wait = fmax(alone, costs->latency) + (2 * costs->barrier / contraction->buffers);
    double waits = (double)ceil_divide(queued, resident_tiles(contraction, costs)) *
                   ((chunks * wait) + results + costs->start);
    double cost = fmax(busy, waits) + (UNHIDDEN_SHARE * fmin(busy, waits));
    return cost + (pieces > 1 ? costs->dispatch + (costs->partial * area * (double)tiles) : 0);
}

// Gives it the cheapest tile and chunk, and returns the cost: infinity if none fits.
static double choose_tile(ExprPool *pool, GpuContraction *best, const Target *target,
                          int64_t pieces) {
    double least = INFINITY;
    GpuContraction trial = *best;
    const GpuCosts *costs = target_has(target, FEATURE_SOFTWARE) ? &SOFTWARE : &LARGE_GPU;
    for (const GpuTile *each = trial.matrix ? MATRIX_TILES : costs->tiles; each->rows; each++) {
        GpuTile tile = *each;
        tile.invocations *= trial.matrix ? (int)target->subgroup : 1;
        for (int most = LONGEST_CHUNK;
             tile.invocations <= target->invocations &&
             gpu_contraction_fit(&trial, tile, most, target->shared_bytes / 4);
             most = trial.chunk / 2) {
            double cost = cost_of(pool, &trial, costs, pieces);
            if (cost < least) {
                least = cost;
                *best = trial;
            }
        }
    }
    return least;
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
    // A window slides along a step and a point alike.
    operand->along_steps = step != NO_DIMENSION && point == NO_DIMENSION;
    return operand->along_steps ? step : NO_DIMENSION;
}

static int stored_dimension(ExprPool *pool, const Node *stage) {
    return gpu_contiguous_dimension(pool, stage->position.items[0], OP_INDEX, stage->domain);
}

GpuContraction gpu_contraction_describe(ExprPool *pool, const Node *stage, const Expr *left,
                                        const Expr *right, uint32_t rows, uint32_t columns) {
    GpuContraction contraction = {.lanes = GPU_LANES};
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

static bool recognise(ExprPool *pool, const Node *stage, GpuContraction *contraction) {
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
    return is_long(pool, &contraction->rows.points) &&
           is_long(pool, &contraction->columns.points) && is_long(pool, &contraction->steps);
}

// The 16-bit value that a factor widens to f32, if the target has matrices of its type.
static const Expr *matrix_factor(const Expr *factor, const Target *target) {
    if (!target->matrix || factor->op != OP_CONVERT || factor->type != ELEMENT_F32) {
        return NULL;
    }
    ElementType type = factor->operands[0]->type;
    return type == ELEMENT_F16 || (type == ELEMENT_BF16 && target_has(target, FEATURE_MATRIX_BF16))
               ? factor->operands[0]
               : NULL;
}

static double choose_schedule(ExprPool *pool, GpuContraction *contraction, const Target *target,
                              int64_t pieces) {
    GpuContraction narrow = *contraction;
    narrow.rows.factor = matrix_factor(contraction->rows.factor, target);
    narrow.columns.factor = matrix_factor(contraction->columns.factor, target);
    narrow.matrix = (int)target->matrix;
    narrow.lanes = 2 * GPU_LANES;
    if (narrow.rows.factor && narrow.columns.factor &&
        narrow.rows.factor->type == narrow.columns.factor->type) {
        double cost = choose_tile(pool, &narrow, target, pieces);
        if (cost < INFINITY) {
            *contraction = narrow;
            return cost;
        }
    }
    return choose_tile(pool, contraction, target, pieces);
}

bool gpu_contraction_choose(ExprPool *pool, const Node *stage, const Target *target,
                            GpuContraction *contraction) {
    return recognise(pool, stage, contraction) &&
           choose_schedule(pool, contraction, target, 1) < INFINITY;
}

int64_t gpu_contraction_pieces(ExprPool *pool, const Node *node, int step, const Target *target) {
    GpuContraction whole;
    const Expr *extent = node->steps.dims[step];
    if (!expr_is_constant(extent) || !recognise(pool, node, &whole)) {
        return 1;
    }
    // Sizes that are only guessed may be far larger, and the pieces would then cost memory.
    if (!expr_is_constant(shape_count(pool, node->domain))) {
        return 1;
    }
    int64_t best = 1;
    double least = INFINITY;
    for (int64_t pieces = 1; pieces <= MOST_PIECES; pieces++) {
        GpuContraction trial = whole;
        if (pieces == 1 || extent->value % (pieces * PIECE_GRAIN) == 0) {
            double cost = choose_schedule(pool, &trial, target, pieces);
            best = cost < least ? pieces : best;
            least = fmin(cost, least);
        }
    }
    return best;
}
