#include "compiler/gpu/schedule/gemm_fetch.h"

#include "base/integer.h"
#include "compiler/gpu/schedule/words.h"

const Expr *gemm_scale_add(const Gemm *gemm, const Expr *a, int64_t scale, const Expr *b) {
    return expr_add(gemm->pool, expr_times(gemm->pool, a, scale), b);
}

const Expr *gemm_take_digit(const Gemm *gemm, const Expr **number, int64_t radix) {
    return gpu_take_digit(gemm->pool, number, expr_size(gemm->pool, radix));
}

const Expr *gemm_shared_address(const Gemm *gemm, const Side *side, const Expr *buffer,
                                const Expr *point, const Expr *step) {
    const GpuOperand *operand = side->operand;
    int64_t pitch = gpu_operand_pitch(gemm->contraction, operand);
    const Expr *offset = operand->along_steps ? gemm_scale_add(gemm, point, pitch, step)
                                              : gemm_scale_add(gemm, step, pitch, point);
    return gemm_scale_add(gemm, buffer, gemm->buffer_elements,
                          expr_plus(gemm->pool, offset, side->start));
}

// A quad of a chunk, by the numbers of its runs of points and of steps.
typedef struct {
    int point_lanes, step_lanes;
    const Expr *point, *step;
    const Expr *exists;
} Quad;

static int quads_of_chunk(const Gemm *gemm, const Side *side) {
    return side->operand->tile * gemm->contraction->chunk / gemm->contraction->lanes;
}

static int quads_of_invocation(const Gemm *gemm, const Side *side) {
    return (int)ceil_divide(quads_of_chunk(gemm, side), gemm->contraction->invocations);
}

static Quad quad_to_fetch(const Gemm *gemm, const Side *side, int number) {
    ExprPool *pool = gemm->pool;
    const GpuContraction *contraction = gemm->contraction;
    bool along_steps = side->operand->along_steps;
    Quad quad = {along_steps ? 1 : contraction->lanes, along_steps ? contraction->lanes : 1};
    const Expr *count = expr_size(pool, quads_of_chunk(gemm, side));
    const Expr *place =
        expr_plus(pool, gemm->invocation, (int64_t)number * contraction->invocations);
    quad.exists = expr_less(pool, place, count);
    const Expr *high = expr_remainder(pool, place, count);
    const Expr *low = gemm_take_digit(
        gemm, &high, (along_steps ? contraction->chunk : side->operand->tile) / contraction->lanes);
    quad.point = along_steps ? high : low;
    quad.step = along_steps ? low : high;
    return quad;
}

// The bits of a 16-bit float. What comes straight from memory is never widened on the way.
static const Expr *bits_of_half(Gemm *gemm, const Expr *half) {
    ExprPool *pool = gemm->pool;
    if (half->op == OP_SELECT && half->operands[2]->op == OP_CONSTANT) {
        const Expr *chosen = bits_of_half(gemm, half->operands[1]);
        return expr_select(pool, half->operands[0], chosen, bits_of_half(gemm, half->operands[2]));
    }
    if (half->op != OP_LOAD) {
        return expr_bitcast(pool, ELEMENT_U16, half);
    }
    return expr_load_as(pool, ELEMENT_U16, half->tensor, half->operands[0], half->operands[1]);
}

static void declare_fetches(const Gemm *gemm, Side *side) {
    Kernel *kernel = gemm->kernel;
    Value zero = loop_splat(kernel, loop_integer(kernel, gemm->quads->type, 0), GPU_LANES);
    side->fetch_count =
        side->operand->packed || side->operand->rounded ? 0 : quads_of_invocation(gemm, side);
    for (int i = 0; i < side->fetch_count; i++) {
        side->fetched[i] = loop_variable(kernel, zero);
    }
}

// A variable of words takes what was loaded as it is, so that nothing waits for the load.
static Value pair_halves(Kernel *kernel, Value halves) {
    static const int PICKS[2][GPU_LANES] = {{0, 2, 4, 6}, {1, 3, 5, 7}};
    Value parts[2];
    for (int i = 0; i < 2; i++) {
        parts[i] = loop_convert(kernel, ELEMENT_I32,
                                loop_shuffle(kernel, halves, NULL, PICKS[i], GPU_LANES));
    }
    Value high =
        loop_binary(kernel, OP_SHIFT_LEFT, parts[1], loop_integer(kernel, ELEMENT_I32, 16));
    return loop_binary(kernel, OP_OR, parts[0], high);
}

bool gemm_has_halves(const Gemm *gemm) {
    return gemm->contraction->lanes > GPU_LANES;
}

// `expr`, of a side's factor or scales, at a quad of a chunk. `has_steps` is false past the last.
static const Expr *at_quad(Gemm *gemm, const Side *side, const Expr *expr, Quad quad,
                           const Expr *chunk, const Expr **has_steps) {
    ExprPool *pool = gemm->pool;
    const GpuContraction *contraction = gemm->contraction;
    const GpuOperand *operand = side->operand;
    const Expr *steps[MAX_LOOPS] = {0};
    const Expr *point =
        gemm_scale_add(gemm, side->tile, operand->tile / quad.point_lanes, quad.point);
    axis_place(pool, &operand->points, point, quad.point_lanes, gemm->indices);
    const Expr *step = gemm_scale_add(gemm, chunk, contraction->chunk / quad.step_lanes, quad.step);
    *has_steps = axis_place(pool, &contraction->steps, step, quad.step_lanes, steps);
    return expr_substitute(pool, expr, (Bindings){gemm->indices, steps});
}

// From memory into registers. Steps past the last are zero.
static void fetch_chunk(Gemm *gemm, const Side *side, const Expr *chunk) {
    Kernel *kernel = gemm->kernel;
    for (int i = 0; i < side->fetch_count; i++) {
        const Expr *has_steps = NULL;
        const Expr *factor = at_quad(gemm, side, side->operand->factor,
                                     quad_to_fetch(gemm, side, i), chunk, &has_steps);
        Value value =
            lower_expr(gemm->lowering, gemm_has_halves(gemm) ? bits_of_half(gemm, factor) : factor);
        value = loop_select(kernel, lower_expr(gemm->lowering, has_steps), value,
                            loop_integer(kernel, gemm->chunks->type, 0));
        value = loop_splat(kernel, value, gemm->contraction->lanes);
        loop_set(kernel, side->fetched[i],
                 gemm_has_halves(gemm) ? pair_halves(kernel, value) : value);
    }
}

// In words.
static const Expr *quad_address(const Gemm *gemm, const Side *side, Quad quad, const Expr *buffer) {
    ExprPool *pool = gemm->pool;
    const Expr *point = expr_times(pool, quad.point, quad.point_lanes);
    const Expr *step = expr_times(pool, quad.step, quad.step_lanes);
    return expr_divide(pool, gemm_shared_address(gemm, side, buffer, point, step),
                       expr_size(pool, gemm->contraction->lanes / GPU_LANES));
}

// From registers into shared memory.
static void share_chunk(const Gemm *gemm, const Side *side, const Expr *buffer) {
    Kernel *kernel = gemm->kernel;
    for (int i = 0; i < side->fetch_count; i++) {
        Quad quad = quad_to_fetch(gemm, side, i);
        Value word = lower_expr(gemm->lowering, quad_address(gemm, side, quad, buffer));
        Value exists = lower_expr(gemm->lowering, quad.exists);
        loop_store(kernel, gemm->quads, word, exists, loop_get(kernel, side->fetched[i]));
    }
}

// `expr` at a quad of the prefetched chunk, or zero past the last step.
static const Expr *to_stage(Gemm *gemm, const Side *side, const Expr *expr, Quad quad) {
    const Expr *has_steps = NULL;
    expr = at_quad(gemm, side, expr, quad, gemm->prefetch.trip, &has_steps);
    return expr_select(gemm->pool, has_steps, expr, expr_integer(gemm->pool, expr->type, 0));
}

// Each lane is worked out alone, so that those which share a word or a scale share its load.
static void stage_packed(Gemm *gemm, const Side *side) {
    ExprPool *pool = gemm->pool;
    int lanes = gemm->contraction->lanes;
    const Expr *lane = expr_counter(pool, OP_LANE, 0, expr_size(pool, lanes));
    const Expr *place = gpu_place(pool, WORD_BYTES);
    for (int i = 0; side->operand->packed && i < quads_of_invocation(gemm, side); i++) {
        Quad quad = quad_to_fetch(gemm, side, i);
        const Expr *factor = to_stage(gemm, side, side->operand->factor, quad);
        Staged staged = {
            .count = lanes, quad_address(gemm, side, quad, expr_size(pool, 0)), quad.exists};
        for (int j = 0; j < lanes; j++) {
            const Expr *bytes =
                expr_replace(pool, factor, lane, expr_plus(pool, place, j - (j % WORD_BYTES)));
            staged.values[j] =
                prefetch_add(&gemm->prefetch, gpu_packed_float(pool, bytes, place, j % WORD_BYTES));
        }
        PUSH(gemm->kernel->arena, &gemm->staged, staged);
    }
}

static void stage_rounded(Gemm *gemm, const Side *side) {
    for (int i = 0; side->operand->rounded && i < quads_of_invocation(gemm, side); i++) {
        Quad quad = quad_to_fetch(gemm, side, i);
        Staged staged = {
            {prefetch_add(&gemm->prefetch, to_stage(gemm, side, side->operand->factor, quad))}, 1};
        staged.address = quad_address(gemm, side, quad, expr_size(gemm->pool, 0));
        staged.exists = quad.exists;
        staged.range = side->range;
        PUSH(gemm->kernel->arena, &gemm->staged, staged);
    }
}

// Scales lie by terms, then by blocks, and then by points.
const Expr *gemm_scale_address(const Gemm *gemm, const Side *side, const Expr *buffer, int term,
                               const Expr *block, const Expr *point) {
    const GpuContraction *contraction = gemm->contraction;
    int64_t count = gpu_scale_elements(contraction, side->operand);
    int64_t start = side->start + gpu_operand_elements(contraction, side->operand) - count +
                    (term * count / contraction->scale_terms);
    const Expr *offset = gemm_scale_add(gemm, block, side->operand->tile, point);
    return gemm_scale_add(gemm, buffer, gemm->buffer_elements,
                          expr_plus(gemm->pool, offset, start));
}

static void stage_scales(Gemm *gemm, const Side *side, int term) {
    ExprPool *pool = gemm->pool;
    const GpuContraction *contraction = gemm->contraction;
    const Expr *count =
        expr_size(pool, gpu_scale_elements(contraction, side->operand) / contraction->scale_terms);
    for (int first = 0; first < count->value; first += contraction->invocations) {
        const Expr *number = expr_plus(pool, gemm->invocation, first);
        const Expr *block = expr_remainder(pool, number, count);
        Quad quad = {1, 1, gemm_take_digit(gemm, &block, side->operand->tile)};
        quad.step = expr_times(pool, block, contraction->block);
        const Expr *scale = to_stage(gemm, side, side->operand->scales[term], quad);
        Staged staged = {{prefetch_add(&gemm->prefetch, scale)}, 1};
        staged.address =
            gemm_scale_address(gemm, side, expr_size(pool, 0), term, block, quad.point);
        staged.exists = expr_less(pool, number, count);
        PUSH(gemm->kernel->arena, &gemm->staged, staged);
    }
}

static void share_staged(const Gemm *gemm, const Staged *staged, const Expr *chunk,
                         const Expr *buffer) {
    Kernel *kernel = gemm->kernel;
    const GpuContraction *contraction = gemm->contraction;
    Value values[COUNT_OF(staged->values)];
    for (int i = 0; i < staged->count; i++) {
        values[i] = prefetch_take(&gemm->prefetch, staged->values[i], chunk);
    }
    Value words = gpu_join(kernel, values, staged->count);
    words = gemm_has_halves(gemm) ? half_range_round(kernel, staged->range,
                                                     loop_splat(kernel, words, contraction->lanes))
                                  : loop_bitcast(kernel, gemm->quads->type, words);
    int64_t buffer_words = gemm->buffer_elements * GPU_LANES / contraction->lanes;
    Value address =
        lower_expr(gemm->lowering, gemm_scale_add(gemm, buffer, buffer_words, staged->address));
    loop_store(kernel, gemm->quads, address, lower_expr(gemm->lowering, staged->exists), words);
}

static void start_fetches(Gemm *gemm, Side *side) {
    declare_fetches(gemm, side);
    stage_packed(gemm, side);
    stage_rounded(gemm, side);
    for (int term = 0; term < gemm->contraction->scale_terms; term++) {
        stage_scales(gemm, side, term);
    }
}

void gemm_fetch_if_any(Gemm *gemm, const Expr *chunk, const Expr *chunks) {
    Lowering *lowering = gemm->lowering;
    lower_if(lowering, expr_less(gemm->pool, chunk, chunks));
    if (!expr_is_constant(chunk)) {
        chunk = lower_wrap_position(lowering, lower_expr(lowering, chunk), chunks);
    }
    fetch_chunk(gemm, &gemm->rows, chunk);
    fetch_chunk(gemm, &gemm->columns, chunk);
    prefetch_issue(&gemm->prefetch, chunk);
    lower_end(lowering);
}

void gemm_start_fetches(Gemm *gemm, const Expr *chunks) {
    gemm->prefetch = prefetch_start(gemm->lowering, chunks);
    gemm->staged.count = 0;
    start_fetches(gemm, &gemm->rows);
    start_fetches(gemm, &gemm->columns);
}

void gemm_share(const Gemm *gemm, const Expr *chunk, const Expr *buffer) {
    share_chunk(gemm, &gemm->rows, buffer);
    share_chunk(gemm, &gemm->columns, buffer);
    FOR_EACH (staged, gemm->staged) {
        share_staged(gemm, staged, chunk, buffer);
    }
}
