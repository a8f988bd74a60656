#include "compiler/schedule/gpu_contraction.h"

#include "base/integer.h"

enum { MOST_OWNED = 8, MOST_FETCHES = 8 };

// An operand, as one invocation sees it. Shared memory is read and written in quads: GPU_LANES
// neighbouring steps of one point, or points of one step.
typedef struct {
    const GpuOperand *operand;
    const Expr *tile;  // the workgroup's number along the points
    const Expr *owner; // the invocation's
    int owners;
    int64_t start; // in a buffer of shared memory
    // Its share of the next chunk.
    int fetch_count;
    Value fetched[MOST_FETCHES];
    const Expr *has_steps[MOST_FETCHES];
} Side;

typedef struct {
    Lowering *lowering;
    ExprPool *pool;
    Kernel *kernel;
    const GpuContraction *contraction;
    ElementType type;
    Memory *shared;
    int64_t buffer_elements;
    const Expr *invocation, *slice;
    const Expr *indices[MAX_LOOPS];
    Side rows, columns;
    Value sums[MOST_OWNED][MOST_OWNED];
} Product;

static const Expr *scale_add(const Product *product, const Expr *a, int64_t scale, const Expr *b) {
    return expr_add(product->pool, expr_times(product->pool, a, scale), b);
}

static const Expr *take_digit(const Product *product, const Expr **number, int64_t radix) {
    return gpu_take_digit(product->pool, number, expr_size(product->pool, radix));
}

static Value load_quad(const Product *product, const Expr *address) {
    return loop_load(product->kernel, product->shared, lower_expr(product->lowering, address), NULL,
                     GPU_LANES);
}

static void store_shared(const Product *product, const Expr *address, Value value) {
    loop_store(product->kernel, product->shared, lower_expr(product->lowering, address), NULL,
               value);
}

// Where a point and a step of a chunk lie in shared memory.
static const Expr *shared_address(const Product *product, const Side *side, const Expr *buffer,
                                  const Expr *point, const Expr *step) {
    const GpuOperand *operand = side->operand;
    int64_t pitch = gpu_operand_elements(operand, product->contraction->chunk) / operand->tile;
    const Expr *offset = operand->along_steps ? scale_add(product, point, pitch, step)
                                              : scale_add(product, step, operand->tile, point);
    return scale_add(product, buffer, product->buffer_elements,
                     expr_plus(product->pool, offset, side->start));
}

// A quad of a chunk, by the numbers of its runs of points and of steps.
typedef struct {
    int point_lanes, step_lanes;
    const Expr *point, *step;
    const Expr *exists;
} Quad;

static int quads_of_chunk(const Product *product, const Side *side) {
    return side->operand->tile * product->contraction->chunk / GPU_LANES;
}

static Quad quad_to_fetch(const Product *product, const Side *side, int number) {
    ExprPool *pool = product->pool;
    const GpuContraction *contraction = product->contraction;
    bool along_steps = side->operand->along_steps;
    Quad quad = {along_steps ? 1 : GPU_LANES, along_steps ? GPU_LANES : 1};
    const Expr *count = expr_size(pool, quads_of_chunk(product, side));
    const Expr *place =
        expr_plus(pool, product->invocation, (int64_t)number * contraction->invocations);
    quad.exists = expr_less(pool, place, count);
    const Expr *high = expr_remainder(pool, place, count);
    const Expr *low = take_digit(
        product, &high, (along_steps ? contraction->chunk : side->operand->tile) / GPU_LANES);
    quad.point = along_steps ? high : low;
    quad.step = along_steps ? low : high;
    return quad;
}

// From memory into registers.
static void fetch_chunk(Product *product, Side *side, const Expr *chunk) {
    ExprPool *pool = product->pool;
    const GpuContraction *contraction = product->contraction;
    const GpuOperand *operand = side->operand;
    side->fetch_count = (int)ceil_divide(quads_of_chunk(product, side), contraction->invocations);
    for (int i = 0; i < side->fetch_count; i++) {
        Quad quad = quad_to_fetch(product, side, i);
        const Expr *steps[MAX_LOOPS] = {0};
        const Expr *point =
            scale_add(product, side->tile, operand->tile / quad.point_lanes, quad.point);
        axis_place(pool, &operand->points, point, quad.point_lanes, product->indices);
        const Expr *step =
            scale_add(product, chunk, contraction->chunk / quad.step_lanes, quad.step);
        side->has_steps[i] = axis_place(pool, &contraction->steps, step, quad.step_lanes, steps);
        const Expr *factor =
            expr_substitute(pool, operand->factor, (Bindings){product->indices, steps});
        side->fetched[i] = lower_expr(product->lowering, factor);
    }
}

// From registers into shared memory. Steps past the last are zero.
static void share_chunk(const Product *product, const Side *side, const Expr *buffer) {
    ExprPool *pool = product->pool;
    Kernel *kernel = product->kernel;
    for (int i = 0; i < side->fetch_count; i++) {
        Quad quad = quad_to_fetch(product, side, i);
        const Expr *point = expr_times(pool, quad.point, quad.point_lanes);
        const Expr *step = expr_times(pool, quad.step, quad.step_lanes);
        Value address =
            lower_expr(product->lowering, shared_address(product, side, buffer, point, step));
        Value zero = loop_integer(kernel, product->type, 0);
        Value counts = lower_expr(product->lowering, side->has_steps[i]);
        Value value = loop_select(kernel, counts, side->fetched[i], zero);
        value = loop_splat(kernel, value, GPU_LANES);
        loop_store(kernel, product->shared, address, lower_expr(product->lowering, quad.exists),
                   value);
    }
}

// The point of its tile that is number `number` of an owner. Neighbours own neighbouring quads.
static const Expr *owned_point(const Product *product, const Side *side, const Expr *owner,
                               const Expr *number) {
    int run = side->operand->along_steps ? 1 : GPU_LANES;
    const Expr *inside = take_digit(product, &number, run);
    return scale_add(product, scale_add(product, number, side->owners, owner), run, inside);
}

// Reads the owned points of GPU_LANES steps.
static void read_fragment(const Product *product, const Side *side, const Expr *buffer,
                          const Expr *first_step, Value fragment[GPU_LANES][MOST_OWNED]) {
    bool along_steps = side->operand->along_steps;
    for (int step = 0; step < GPU_LANES; step += along_steps ? GPU_LANES : 1) {
        for (int i = 0; i < side->operand->owned; i += along_steps ? 1 : GPU_LANES) {
            const Expr *point =
                owned_point(product, side, side->owner, expr_size(product->pool, i));
            const Expr *at = expr_plus(product->pool, first_step, step);
            Value quad = load_quad(product, shared_address(product, side, buffer, point, at));
            for (int lane = 0; lane < GPU_LANES; lane++) {
                *(along_steps ? &fragment[lane][i] : &fragment[step][i + lane]) =
                    gpu_lane(product->kernel, quad, lane);
            }
        }
    }
}

static Value multiply_add(Kernel *kernel, Value a, Value b, Value c) {
    if (element_is_float(c->type)) {
        return loop_apply(kernel, OP_MULTIPLY_ADD, c->type, a, b, c);
    }
    return loop_binary(kernel, OP_ADD, loop_binary(kernel, OP_MULTIPLY, a, b), c);
}

static void multiply_chunk(const Product *product, const Expr *buffer) {
    Kernel *kernel = product->kernel;
    const GpuContraction *contraction = product->contraction;
    const Expr *round =
        gpu_unrolled_for(product->lowering, contraction->chunk / contraction->slices / GPU_LANES);
    const Expr *first_step = expr_times(
        product->pool, scale_add(product, round, contraction->slices, product->slice), GPU_LANES);
    Value left[GPU_LANES][MOST_OWNED];
    Value right[GPU_LANES][MOST_OWNED];
    read_fragment(product, &product->rows, buffer, first_step, left);
    read_fragment(product, &product->columns, buffer, first_step, right);
    for (int step = 0; step < GPU_LANES; step++) {
        for (int row = 0; row < contraction->rows.owned; row++) {
            for (int column = 0; column < contraction->columns.owned; column++) {
                Value sum = product->sums[row][column];
                Value before = loop_get(kernel, sum);
                loop_set(kernel, sum,
                         multiply_add(kernel, left[step][row], right[step][column], before));
            }
        }
    }
    lower_end(product->lowering);
}

static void fetch_both(Product *product, const Expr *chunk) {
    fetch_chunk(product, &product->rows, chunk);
    fetch_chunk(product, &product->columns, chunk);
}

static void share_both(const Product *product, const Expr *buffer) {
    share_chunk(product, &product->rows, buffer);
    share_chunk(product, &product->columns, buffer);
    gpu_barrier(product->lowering);
}

// Each chunk is fetched while the one before it is multiplied.
static void walk_chunks(Product *product) {
    ExprPool *pool = product->pool;
    Lowering *lowering = product->lowering;
    const GpuContraction *contraction = product->contraction;
    const Expr *zero = expr_size(pool, 0);
    const Expr *buffers = expr_size(pool, contraction->buffers);
    const Expr *chunks =
        expr_ceil_divide(pool, axis_size(pool, &contraction->steps), contraction->chunk);
    lower_if(lowering, expr_less(pool, zero, chunks));
    fetch_both(product, zero);
    share_both(product, zero);
    lower_end(lowering);

    const Expr *chunk = lower_for(lowering, chunks);
    const Expr *next = expr_plus(pool, chunk, 1);
    bool fetches = !expr_is(chunks, 1);
    if (fetches) {
        // The last chunk is fetched again, which keeps a branch from between loads and their use.
        Value clamped = lower_expr(lowering, expr_minimum(pool, next, expr_plus(pool, chunks, -1)));
        fetch_both(product, lower_wrap_position(lowering, clamped, chunks));
    }
    multiply_chunk(product, expr_remainder(pool, chunk, buffers));
    if (!fetches || contraction->buffers == 1) {
        gpu_barrier(lowering);
    }
    if (fetches) {
        share_both(product, expr_remainder(pool, next, buffers));
    }
    lower_end(lowering);
}

// The sums leave through shared memory, `height` of each invocation's rows at a time. That adds up
// the slices, and lets one copy of the epilogue store whole lines.
static const Expr *sum_address(const Product *product, int height, const Expr *slice,
                               const Expr *line, const Expr *column) {
    const Expr *lines = scale_add(product, slice, (int64_t)height * product->rows.owners, line);
    return scale_add(product, lines, product->contraction->columns.tile, column);
}

static void share_sums(const Product *product, int first_row, int height) {
    ExprPool *pool = product->pool;
    Kernel *kernel = product->kernel;
    const Side *columns = &product->columns;
    int run = columns->operand->along_steps ? 1 : GPU_LANES;
    for (int row = 0; row < height; row++) {
        const Expr *line =
            expr_plus(pool, product->rows.owner, (int64_t)row * product->rows.owners);
        for (int column = 0; column < columns->operand->owned; column += run) {
            const Value *sums = &product->sums[first_row + row][column];
            Value value = loop_get(kernel, sums[0]);
            for (int lanes = 2; lanes <= run; lanes++) {
                static const int in_order[GPU_LANES] = {0, 1, 2, 3};
                value =
                    loop_shuffle(kernel, value, loop_get(kernel, sums[lanes - 1]), in_order, lanes);
            }
            const Expr *point =
                owned_point(product, columns, columns->owner, expr_size(pool, column));
            store_shared(product, sum_address(product, height, product->slice, line, point), value);
        }
    }
}

static const Expr *final_state(const Product *product, int height, const Expr *line,
                               const Expr *column, int lanes) {
    ExprPool *pool = product->pool;
    Kernel *kernel = product->kernel;
    Value total = NULL;
    for (int slice = 0; slice < product->contraction->slices; slice++) {
        const Expr *address = sum_address(product, height, expr_size(pool, slice), line, column);
        Value part =
            loop_load(kernel, product->shared, lower_expr(product->lowering, address), NULL, lanes);
        total = total ? loop_binary(kernel, OP_ADD, total, part) : part;
    }
    const Expr *initial = expr_substitute(pool, product->contraction->stage->folds.items[0].initial,
                                          (Bindings){product->indices});
    return expr_add(pool, initial, lower_wrap(product->lowering, product->type, total));
}

static void store_lines(Product *product, const Expr *round, int height) {
    ExprPool *pool = product->pool;
    const GpuContraction *contraction = product->contraction;
    const Side *rows = &product->rows;
    int lanes = axis_has_runs(pool, &contraction->columns.points, GPU_LANES) ? GPU_LANES : 1;
    int64_t runs_of_line = contraction->columns.tile / lanes;
    int64_t runs = runs_of_line * height * rows->owners;
    const Expr *turn =
        lower_for(product->lowering, expr_size(pool, ceil_divide(runs, contraction->invocations)));
    const Expr *place = scale_add(product, turn, contraction->invocations, product->invocation);
    const Expr *inside = expr_less(pool, place, expr_size(pool, runs));
    const Expr *run = take_digit(product, &place, runs_of_line);
    const Expr *line = place;
    const Expr *owner = take_digit(product, &place, rows->owners);
    const Expr *row = owned_point(product, rows, owner, scale_add(product, round, height, place));

    row = scale_add(product, rows->tile, contraction->rows.tile, row);
    inside = expr_and(pool, inside,
                      axis_place(pool, &contraction->rows.points, row, 1, product->indices));
    const Expr *column = scale_add(product, product->columns.tile, runs_of_line, run);
    inside =
        expr_and(pool, inside,
                 axis_place(pool, &contraction->columns.points, column, lanes, product->indices));
    lower_if(product->lowering, inside);
    const Expr *state = final_state(product, height, line, expr_times(pool, run, lanes), lanes);
    lower_results(product->lowering, contraction->stage,
                  (Bindings){product->indices, .states = &state});
    lower_end(product->lowering);
    lower_end(product->lowering);
}

static void store_results(Product *product) {
    ExprPool *pool = product->pool;
    const GpuContraction *contraction = product->contraction;
    int height = contraction->rows.owned;
    while ((int64_t)height * contraction->columns.owned * contraction->invocations >
           contraction->shared_elements) {
        height /= 2;
    }
    int rounds = contraction->rows.owned / height;
    const Expr *round = lower_for(product->lowering, expr_size(pool, rounds));
    for (int i = 0; i < rounds; i++) {
        lower_if(product->lowering, expr_binary(pool, OP_EQUAL, round, expr_size(pool, i)));
        share_sums(product, i * height, height);
        lower_end(product->lowering);
    }
    gpu_barrier(product->lowering);
    store_lines(product, round, height);
    if (rounds > 1) {
        gpu_barrier(product->lowering);
    }
    lower_end(product->lowering);
}

// Takes the operand's digits off the numbers of the tile and the invocation.
static Side start_side(Product *product, const GpuOperand *operand, const Expr **tile) {
    ExprPool *pool = product->pool;
    Side side = {operand, .owners = operand->tile / operand->owned};
    const Expr *tiles = expr_ceil_divide(pool, axis_size(pool, &operand->points), operand->tile);
    side.tile = gpu_take_digit(pool, tile, tiles);
    side.owner = take_digit(product, &product->slice, side.owners);
    side.start = product->buffer_elements;
    product->buffer_elements += gpu_operand_elements(operand, product->contraction->chunk);
    return side;
}

void gpu_contraction_emit(Lowering *lowering, const GpuContraction *contraction) {
    ExprPool *pool = lowering->pool;
    Kernel *kernel = lowering->kernel;
    kernel->invocations = contraction->invocations;
    Product product = {lowering, pool, kernel, contraction, contraction->rows.factor->type};
    product.shared = loop_memory(kernel, MEMORY_LOCAL, product.type);
    product.shared->size = contraction->shared_elements;
    product.invocation = product.slice = gpu_invocation(lowering);
    const Expr *tile = gpu_tile(lowering, gpu_contraction_tiles(pool, contraction));
    product.columns = start_side(&product, &contraction->columns, &tile);
    product.rows = start_side(&product, &contraction->rows, &tile);
    axis_place(pool, &contraction->batch, tile, 1, product.indices);
    for (int row = 0; row < contraction->rows.owned; row++) {
        for (int column = 0; column < contraction->columns.owned; column++) {
            product.sums[row][column] =
                loop_variable(kernel, loop_integer(kernel, product.type, 0));
        }
    }
    walk_chunks(&product);
    store_results(&product);
}
