// Recognises contractions, and chooses their tiles.
#include "base/integer.h"
#include "compiler/graph/fold.h"
#include "compiler/schedule/gpu_contraction.h"

enum {
    INVOCATIONS = 256,
    LEAST_EXTENT = 8, // of the rows, the columns and the steps
    // Targets do not say how large the GPU is. Tiles are chosen for a large one, which costs a
    // small one much less than the reverse would.
    COMPUTE_UNITS = 128,
    FETCHED_ELEMENTS = 16, // the most that an invocation holds of the next chunk
};

// Costs, in multiply-adds of one compute unit.
#define CHUNK_COST 12000.0 // its barriers, and the latency that nothing hides
#define TILE_COST 100000.0 // filling the pipeline, and the epilogue
#define FETCH_COST 12.0    // of an element, from memory into shared memory
#define SHARED_COST 1.5    // of an element, from there into a register

typedef struct {
    int rows, columns;
    int owned_rows, owned_columns;
} TileShape;

static const TileShape TILE_SHAPES[] = {
    {128, 128, 8, 8}, {128, 64, 8, 4}, {64, 128, 8, 4}, {128, 32, 4, 4}, {64, 64, 4, 4},
    {64, 32, 4, 4},   {32, 64, 4, 4},  {64, 16, 4, 4},  {16, 64, 4, 4},  {32, 32, 4, 4},
    {32, 16, 4, 4},   {16, 32, 4, 4},  {16, 16, 4, 4},
};

int64_t gpu_operand_elements(const GpuOperand *operand, int chunk) {
    // The padding puts neighbouring points in different banks.
    return (int64_t)operand->tile * (chunk + (operand->along_steps ? GPU_LANES : 0));
}

static int64_t chunk_elements(const GpuContraction *contraction, int chunk) {
    return gpu_operand_elements(&contraction->rows, chunk) +
           gpu_operand_elements(&contraction->columns, chunk);
}

static const Expr *tiles_along(ExprPool *pool, const GpuOperand *operand) {
    return expr_ceil_divide(pool, axis_size(pool, &operand->points), operand->tile);
}

const Expr *gpu_contraction_tiles(ExprPool *pool, const GpuContraction *contraction) {
    const Expr *rows = tiles_along(pool, &contraction->rows);
    const Expr *matrix = expr_multiply(pool, rows, tiles_along(pool, &contraction->columns));
    return expr_multiply(pool, matrix, axis_size(pool, &contraction->batch));
}

const Expr *gpu_contraction_trips(ExprPool *pool, const GpuContraction *contraction) {
    const Expr *chunks =
        expr_ceil_divide(pool, axis_size(pool, &contraction->steps), contraction->chunk);
    int64_t rounds = contraction->chunk / contraction->slices / GPU_LANES;
    int64_t epilogue = (int64_t)contraction->rows.owned * (contraction->columns.owned + 2);
    return expr_plus(pool, expr_times(pool, chunks, rounds + 2), epilogue + 2);
}

static double cost_of(ExprPool *pool, const GpuContraction *contraction) {
    const GpuOperand *rows = &contraction->rows;
    const GpuOperand *columns = &contraction->columns;
    int64_t tiles = expr_estimate(gpu_contraction_tiles(pool, contraction));
    int64_t chunks =
        ceil_divide(expr_estimate(axis_size(pool, &contraction->steps)), contraction->chunk);
    double reads = (1.0 / rows->owned) + (1.0 / columns->owned);
    double step = (rows->tile * columns->tile * (1 + (SHARED_COST * reads))) +
                  (FETCH_COST * (rows->tile + columns->tile));
    double tile = ((double)chunks * ((step * contraction->chunk) + CHUNK_COST)) + TILE_COST;
    return (double)ceil_divide(tiles, COMPUTE_UNITS) * tile;
}

// Takes the cheapest chunk for this shape, if that beats `*least`.
static void try_shape(ExprPool *pool, TileShape shape, GpuContraction *best, double *least) {
    GpuContraction trial = *best;
    trial.rows.tile = shape.rows;
    trial.rows.owned = shape.owned_rows;
    trial.columns.tile = shape.columns;
    trial.columns.owned = shape.owned_columns;
    trial.slices =
        INVOCATIONS / (shape.rows / shape.owned_rows) / (shape.columns / shape.owned_columns);
    if ((int64_t)INVOCATIONS * shape.owned_columns > trial.shared_elements) {
        return;
    }
    for (trial.chunk = trial.slices * GPU_LANES;
         chunk_elements(&trial, trial.chunk) <= trial.shared_elements &&
         (shape.rows + shape.columns) * trial.chunk <= FETCHED_ELEMENTS * INVOCATIONS * 3 / 2;
         trial.chunk *= 2) {
        trial.buffers = 2 * chunk_elements(&trial, trial.chunk) <= trial.shared_elements ? 2 : 1;
        double cost = cost_of(pool, &trial);
        if (best->chunk == 0 || cost < *least) {
            *least = cost;
            *best = trial;
        }
    }
}

// Returns the step along which the operand is contiguous, if any.
static int describe_operand(ExprPool *pool, const Node *stage, const Expr *factor,
                            const Expr *other, int fastest, GpuOperand *operand) {
    const Expr *address = gpu_largest_address(pool, stage, &factor, 1);
    uint32_t dimensions = factor->indices & ~other->indices;
    int step = gpu_contiguous_dimension(pool, address, OP_STEP, stage->steps);
    if (fastest == NO_DIMENSION || !(dimensions >> fastest & 1)) {
        fastest = gpu_contiguous_dimension(pool, address, OP_INDEX, stage->domain);
    }
    *operand = (GpuOperand){factor, axis_of(stage->domain, dimensions, fastest)};
    // A window slides along a step and a point alike.
    operand->along_steps =
        step != NO_DIMENSION &&
        gpu_contiguous_dimension(pool, address, OP_INDEX, stage->domain) == NO_DIMENSION;
    return operand->along_steps ? step : NO_DIMENSION;
}

static bool is_long(ExprPool *pool, const Axis *axis) {
    return expr_estimate(axis_size(pool, axis)) >= LEAST_EXTENT;
}

bool gpu_contraction_choose(ExprPool *pool, const Node *stage, const Target *target,
                            GpuContraction *contraction) {
    const Expr *factors[2];
    if (stage->kind != NODE_COMPUTE || target->invocations < INVOCATIONS ||
        !fold_factors(stage, factors) || factors[0]->type == ELEMENT_INDEX ||
        element_info(factors[0]->type)->bytes != 4) {
        return false;
    }
    // The columns are those along which the result is contiguous.
    int stored = gpu_contiguous_dimension(pool, stage->position.items[0], OP_INDEX, stage->domain);
    bool swaps = stored != NO_DIMENSION && !(factors[1]->indices >> stored & 1);
    const Expr *left = factors[swaps];
    const Expr *right = factors[!swaps];
    *contraction = (GpuContraction){stage, .invocations = INVOCATIONS,
                                    .shared_elements = target->shared_bytes / 4};
    int row_step = describe_operand(pool, stage, left, right, stored, &contraction->rows);
    int column_step = describe_operand(pool, stage, right, left, stored, &contraction->columns);
    contraction->steps =
        axis_of(stage->steps, UINT32_MAX, row_step != NO_DIMENSION ? row_step : column_step);
    contraction->batch = axis_of(stage->domain, ~(left->indices ^ right->indices), NO_DIMENSION);
    if (!is_long(pool, &contraction->rows.points) || !is_long(pool, &contraction->columns.points) ||
        !is_long(pool, &contraction->steps)) {
        return false;
    }
    double least = 0;
    for (size_t i = 0; i < COUNT_OF(TILE_SHAPES); i++) {
        try_shape(pool, TILE_SHAPES[i], contraction, &least);
    }
    contraction->shared_elements =
        smaller(contraction->shared_elements,
                larger(contraction->buffers * chunk_elements(contraction, contraction->chunk),
                       (int64_t)INVOCATIONS * GPU_LANES * GPU_LANES));
    return contraction->chunk > 0;
}
