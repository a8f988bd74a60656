#include "compiler/gpu/schedule/product.h"

#include "base/integer.h"

enum { OWNER_PAIR = 2, OWNER_WIDTH = 8 };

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
    int64_t pitch = gpu_operand_pitch(product->contraction, operand);
    const Expr *offset = operand->along_steps ? scale_add(product, point, pitch, step)
                                              : scale_add(product, step, pitch, point);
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
    return side->operand->tile * product->contraction->chunk / product->contraction->lanes;
}

static Quad quad_to_fetch(const Product *product, const Side *side, int number) {
    ExprPool *pool = product->pool;
    const GpuContraction *contraction = product->contraction;
    bool along_steps = side->operand->along_steps;
    Quad quad = {along_steps ? 1 : contraction->lanes, along_steps ? contraction->lanes : 1};
    const Expr *count = expr_size(pool, quads_of_chunk(product, side));
    const Expr *place =
        expr_plus(pool, product->invocation, (int64_t)number * contraction->invocations);
    quad.exists = expr_less(pool, place, count);
    const Expr *high = expr_remainder(pool, place, count);
    const Expr *low =
        take_digit(product, &high,
                   (along_steps ? contraction->chunk : side->operand->tile) / contraction->lanes);
    quad.point = along_steps ? high : low;
    quad.step = along_steps ? low : high;
    return quad;
}

// The bits of a 16-bit float. What comes straight from memory is never widened on the way.
static const Expr *bits_of_half(Product *product, const Expr *half) {
    ExprPool *pool = product->pool;
    if (half->op == OP_SELECT && half->operands[2]->op == OP_CONSTANT) {
        const Expr *chosen = bits_of_half(product, half->operands[1]);
        return expr_select(pool, half->operands[0], chosen,
                           bits_of_half(product, half->operands[2]));
    }
    if (half->op != OP_LOAD) {
        return expr_bitcast(pool, ELEMENT_U16, half);
    }
    Tensor *bits = arena_copy(product->kernel->arena, half->tensor, sizeof *bits);
    bits->type = ELEMENT_U16;
    return expr_load(pool, bits, half->operands[0], half->operands[1]);
}

static void declare_fetches(const Product *product, Side *side) {
    Kernel *kernel = product->kernel;
    Value zero = loop_splat(kernel, loop_integer(kernel, product->quads->type, 0), GPU_LANES);
    side->fetch_count =
        (int)ceil_divide(quads_of_chunk(product, side), product->contraction->invocations);
    for (int i = 0; i < side->fetch_count; i++) {
        side->fetched[i] = loop_variable(kernel, zero);
    }
}

// A variable of words takes what was loaded as it is, so that nothing waits for the load.
static Value pair_halves(Kernel *kernel, Value halves) {
    static const int PICKS[2][GPU_LANES] = {{0, 2, 4, 6}, {1, 3, 5, 7}};
    Value parts[2];
    for (int i = 0; i < 2; i++) {
        parts[i] = loop_convert(kernel, ELEMENT_U32,
                                loop_shuffle(kernel, halves, NULL, PICKS[i], GPU_LANES));
    }
    Value high =
        loop_binary(kernel, OP_SHIFT_LEFT, parts[1], loop_integer(kernel, ELEMENT_U32, 16));
    return loop_binary(kernel, OP_OR, parts[0], high);
}

// From memory into registers. Steps past the last are zero.
static void fetch_chunk(Product *product, const Side *side, const Expr *chunk) {
    ExprPool *pool = product->pool;
    Kernel *kernel = product->kernel;
    const GpuContraction *contraction = product->contraction;
    const GpuOperand *operand = side->operand;
    for (int i = 0; i < side->fetch_count; i++) {
        Quad quad = quad_to_fetch(product, side, i);
        const Expr *steps[MAX_LOOPS] = {0};
        const Expr *point =
            scale_add(product, side->tile, operand->tile / quad.point_lanes, quad.point);
        axis_place(pool, &operand->points, point, quad.point_lanes, product->indices);
        const Expr *step =
            scale_add(product, chunk, contraction->chunk / quad.step_lanes, quad.step);
        const Expr *has_steps = axis_place(pool, &contraction->steps, step, quad.step_lanes, steps);
        const Expr *factor =
            expr_substitute(pool, operand->factor, (Bindings){product->indices, steps});
        Value value = lower_expr(product->lowering,
                                 contraction->matrix ? bits_of_half(product, factor) : factor);
        value = loop_select(kernel, lower_expr(product->lowering, has_steps), value,
                            loop_integer(kernel, product->chunks->type, 0));
        value = loop_splat(kernel, value, contraction->lanes);
        loop_set(kernel, side->fetched[i],
                 contraction->matrix ? pair_halves(kernel, value) : value);
    }
}

// From registers into shared memory.
static void share_chunk(const Product *product, const Side *side, const Expr *buffer) {
    ExprPool *pool = product->pool;
    Kernel *kernel = product->kernel;
    for (int i = 0; i < side->fetch_count; i++) {
        Quad quad = quad_to_fetch(product, side, i);
        const Expr *point = expr_times(pool, quad.point, quad.point_lanes);
        const Expr *step = expr_times(pool, quad.step, quad.step_lanes);
        const Expr *word = expr_divide(pool, shared_address(product, side, buffer, point, step),
                                       expr_size(pool, product->contraction->lanes / GPU_LANES));
        loop_store(kernel, product->quads, lower_expr(product->lowering, word),
                   lower_expr(product->lowering, quad.exists), loop_get(kernel, side->fetched[i]));
    }
}

// The point of its tile that is number `number` of an owner. Neighbours own neighbouring quads.
static const Expr *owned_point(const Product *product, const Side *side, const Expr *owner,
                               const Expr *number) {
    int run = side->operand->along_steps ? 1 : GPU_LANES;
    run = product->contraction->matrix ? product->contraction->matrix : run;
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
    int rounds = contraction->chunk / contraction->slices / GPU_LANES;
    const Expr *round = contraction->unrolled
                            ? gpu_unrolled_for(product->lowering, rounds)
                            : lower_for(product->lowering, expr_size(product->pool, rounds));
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

// How many sums, or matrices of them, an owner has along a side.
static int sums_along(const Product *product, const Side *side) {
    return side->operand->owned / (int)larger(product->contraction->matrix, 1);
}

static Value load_matrix(const Product *product, const Side *side, const Expr *buffer, int number,
                         const Expr *step) {
    const GpuContraction *contraction = product->contraction;
    const Expr *first = expr_size(product->pool, (int64_t)number * contraction->matrix);
    const Expr *point = owned_point(product, side, side->owner, first);
    bool is_left = side == &product->rows;
    MatrixLayout layout = {is_left ? MATRIX_LEFT : MATRIX_RIGHT,
                           gpu_operand_pitch(contraction, side->operand),
                           side->operand->along_steps != is_left};
    Value address =
        lower_expr(product->lowering, shared_address(product, side, buffer, point, step));
    return loop_matrix_load(product->kernel, side->operand->factor->type, product->chunks, address,
                            layout);
}

static void multiply_matrices(const Product *product, const Expr *buffer) {
    const GpuContraction *contraction = product->contraction;
    const Expr *round =
        gpu_unrolled_for(product->lowering, contraction->chunk / contraction->matrix);
    const Expr *step = expr_times(product->pool, round, contraction->matrix);
    int columns = sums_along(product, &product->columns);
    Value right[MOST_OWNED];
    for (int column = 0; column < columns; column++) {
        right[column] = load_matrix(product, &product->columns, buffer, column, step);
    }
    for (int row = 0; row < sums_along(product, &product->rows); row++) {
        Value left = load_matrix(product, &product->rows, buffer, row, step);
        for (int column = 0; column < columns; column++) {
            loop_matrix_multiply(product->kernel, product->sums[row][column], left, right[column]);
        }
    }
    lower_end(product->lowering);
}

static void fetch_if_any(Product *product, const Expr *chunk, const Expr *chunks) {
    Lowering *lowering = product->lowering;
    lower_if(lowering, expr_less(product->pool, chunk, chunks));
    if (!expr_is_constant(chunk)) {
        chunk = lower_wrap_position(lowering, lower_expr(lowering, chunk), chunks);
    }
    fetch_chunk(product, &product->rows, chunk);
    fetch_chunk(product, &product->columns, chunk);
    lower_end(lowering);
}

// Each chunk is fetched while the one before it is multiplied. The fetch has a branch of its own
// and comes before the barrier, or a driver would move its loads to the end of the products.
void product_walk(Product *product) {
    ExprPool *pool = product->pool;
    Lowering *lowering = product->lowering;
    const GpuContraction *contraction = product->contraction;
    const Expr *chunks =
        expr_ceil_divide(pool, axis_size(pool, &contraction->steps), contraction->chunk);
    declare_fetches(product, &product->rows);
    declare_fetches(product, &product->columns);
    fetch_if_any(product, expr_size(pool, 0), chunks);

    const Expr *chunk = lower_for(lowering, chunks);
    const Expr *buffer = expr_remainder(pool, chunk, expr_size(pool, contraction->buffers));
    share_chunk(product, &product->rows, buffer);
    share_chunk(product, &product->columns, buffer);
    if (!expr_is(chunks, 1)) {
        fetch_if_any(product, expr_plus(pool, chunk, 1), chunks);
    }
    gpu_barrier(lowering);
    (contraction->matrix ? multiply_matrices : multiply_chunk)(product, buffer);
    if (contraction->buffers == 1) {
        gpu_barrier(lowering);
    }
    lower_end(lowering);
    if (contraction->buffers > 1) {
        gpu_barrier(lowering);
    }
}

void product_scale_rows(const Product *product, const Memory *scales) {
    Kernel *kernel = product->kernel;
    const Side *rows = &product->rows;
    for (int row = 0; row < rows->operand->owned; row++) {
        const Expr *point = owned_point(product, rows, rows->owner, expr_size(product->pool, row));
        Value scale = loop_load(kernel, scales, lower_expr(product->lowering, point), NULL, 1);
        for (int column = 0; column < product->columns.operand->owned; column++) {
            Value sum = product->sums[row][column];
            loop_set(kernel, sum, loop_binary(kernel, OP_MULTIPLY, loop_get(kernel, sum), scale));
        }
    }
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
                static const int IN_ORDER[GPU_LANES] = {0, 1, 2, 3};
                value =
                    loop_shuffle(kernel, value, loop_get(kernel, sums[lanes - 1]), IN_ORDER, lanes);
            }
            const Expr *point =
                owned_point(product, columns, columns->owner, expr_size(pool, column));
            store_shared(product, sum_address(product, height, product->slice, line, point), value);
        }
    }
}

// `height` is that of a matrix.
static void share_matrices(const Product *product, int first_row, int height) {
    const Side *columns = &product->columns;
    for (int column = 0; column < sums_along(product, columns); column++) {
        const Expr *first = expr_size(product->pool, (int64_t)column * height);
        const Expr *address = sum_address(product, height, product->slice, product->rows.owner,
                                          owned_point(product, columns, columns->owner, first));
        loop_matrix_store(product->kernel, product->shared, lower_expr(product->lowering, address),
                          product->rows.owners * columns->operand->tile,
                          product->sums[first_row / height][column]);
    }
}

static const Expr *add_slices(const Product *product, int height, const Expr *line,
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
    return lower_wrap(product->lowering, product->shared->type, total);
}

static void drain_lines(Product *product, const Expr *round, int height, SumSink *sink,
                        void *context) {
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

    const Expr *point = scale_add(product, rows->tile, contraction->rows.tile, row);
    inside = expr_and(pool, inside,
                      axis_place(pool, &contraction->rows.points, point, 1, product->indices));
    const Expr *column = scale_add(product, product->columns.tile, runs_of_line, run);
    inside =
        expr_and(pool, inside,
                 axis_place(pool, &contraction->columns.points, column, lanes, product->indices));
    lower_if(product->lowering, inside);
    column = expr_times(pool, run, lanes);
    sink(context, product, row, column, add_slices(product, height, line, column, lanes));
    lower_end(product->lowering);
    lower_end(product->lowering);
}

void product_drain(Product *product, SumSink *sink, void *context) {
    ExprPool *pool = product->pool;
    const GpuContraction *contraction = product->contraction;
    int height = contraction->matrix ? contraction->matrix : contraction->rows.owned;
    while (gpu_sum_words(contraction, height) > product->shared->size) {
        height /= 2;
    }
    int rounds = contraction->rows.owned / height;
    const Expr *round = lower_for(product->lowering, expr_size(pool, rounds));
    for (int i = 0; i < rounds; i++) {
        lower_if(product->lowering, expr_binary(pool, OP_EQUAL, round, expr_size(pool, i)));
        (contraction->matrix ? share_matrices : share_sums)(product, i * height, height);
        lower_end(product->lowering);
    }
    gpu_barrier(product->lowering);
    drain_lines(product, round, height, sink, context);
    if (rounds > 1) {
        gpu_barrier(product->lowering);
    }
    lower_end(product->lowering);
}

static Side start_side(Product *product, const GpuOperand *operand) {
    Side side = {operand, .owners = operand->tile / operand->owned};
    side.start = product->buffer_elements;
    product->buffer_elements += gpu_operand_elements(product->contraction, operand);
    return side;
}

// Neighbouring invocations own blocks of 4 by 8, in pairs that share their columns. Shared memory
// then sends a quad to two of them at once, for either operand.
static void find_owners(Product *product) {
    Side *rows = &product->rows;
    Side *columns = &product->columns;
    const Expr *rest = product->invocation;
    int pair = 1;
    int width = columns->owners;
    if (product->contraction->matrix) {
        take_digit(product, &rest, product->kernel->target.subgroup);
    } else {
        pair = (int)smaller(rows->owners, OWNER_PAIR);
        width = (int)smaller(width, OWNER_WIDTH);
    }
    const Expr *low_row = take_digit(product, &rest, pair);
    const Expr *low_column = take_digit(product, &rest, width);
    rows->owner =
        scale_add(product, take_digit(product, &rest, rows->owners / pair), pair, low_row);
    columns->owner =
        scale_add(product, take_digit(product, &rest, columns->owners / width), width, low_column);
    product->slice = rest;
}

Product product_start(Lowering *lowering, const GpuContraction *contraction, const Memory *shared) {
    Kernel *kernel = lowering->kernel;
    Product product = {lowering, lowering->pool, kernel, contraction, shared};
    product.chunks = contraction->matrix ? loop_memory_as(kernel, shared, ELEMENT_U16) : shared;
    product.quads = contraction->matrix ? loop_memory_as(kernel, shared, ELEMENT_U32) : shared;
    product.invocation = gpu_invocation(lowering);
    product.columns = start_side(&product, &contraction->columns);
    product.rows = start_side(&product, &contraction->rows);
    find_owners(&product);
    for (int row = 0; row < sums_along(&product, &product.rows); row++) {
        for (int column = 0; column < sums_along(&product, &product.columns); column++) {
            product.sums[row][column] =
                contraction->matrix ? loop_matrix_sums(kernel)
                                    : loop_variable(kernel, loop_integer(kernel, shared->type, 0));
        }
    }
    return product;
}

void product_take_tile(Product *product) {
    ExprPool *pool = product->pool;
    const GpuContraction *contraction = product->contraction;
    const Expr *tile = gpu_tile(product->lowering, gpu_contraction_tiles(pool, contraction));
    product->columns.tile =
        gpu_take_digit(pool, &tile, gpu_operand_tiles(pool, &contraction->columns));
    product->rows.tile = gpu_take_digit(pool, &tile, gpu_operand_tiles(pool, &contraction->rows));
    axis_place(pool, &contraction->batch, tile, 1, product->indices);
}

static void store_results(void *stage, const Product *product, const Expr *row, const Expr *column,
                          const Expr *sums) {
    (void)row;
    (void)column;
    const Expr *initial = expr_substitute(product->pool, ((Node *)stage)->folds.items[0].initial,
                                          (Bindings){product->indices});
    const Expr *state = expr_add(product->pool, initial, sums);
    lower_results(product->lowering, stage, (Bindings){product->indices, .states = &state});
}

void product_emit(Lowering *lowering, const Node *stage, const GpuContraction *contraction) {
    Memory *shared = loop_memory(lowering->kernel, MEMORY_LOCAL, stage->folds.items[0].next->type);
    shared->size = contraction->shared_words;
    Product product = product_start(lowering, contraction, shared);
    product_take_tile(&product);
    product_walk(&product);
    product_drain(&product, store_results, (void *)stage);
}
