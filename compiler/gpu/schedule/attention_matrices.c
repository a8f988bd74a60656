#include "compiler/gpu/schedule/attention_matrices.h"

#include <float.h>
#include <math.h>

#include "base/integer.h"
#include "compiler/gpu/schedule/half_range.h"
#include "compiler/gpu/schedule/prefetch.h"
#include "compiler/gpu/schedule/words.h"
#include "compiler/passes/passes.h"

enum {
    MOST_ROWS =
        SUBGROUP_QUERIES / LEAST_SIDE, // of a subgroup's matrices, or an invocation's queries
};

typedef enum { FACTOR_QUERY, FACTOR_KEY, FACTOR_VALUE, FACTOR_COUNT } Factor;

// A quad of a factor, on its way into shared memory: four words, or eight floats to be rounded.
typedef struct {
    Factor factor;
    const Expr *value, *address, *exists;
} StagedQuad;

typedef LIST(StagedQuad) StagedQuads;

typedef struct {
    Lowering *lowering;
    ExprPool *pool;
    Kernel *kernel;
    const MatrixAttention *plan;
    AttentionLayout layout;
    const Memory *floats, *words, *halves; // one memory
    const Expr *batch, *first_query, *first_channel, *end;
    const Expr *first_row; // of the subgroup, in the tile
    const Expr *member;    // of the subgroup
    int parts, turns;      // invocations that share a query, and queries of an invocation
    HalfRange ranges[FACTOR_COUNT];
    Value queries[MOST_ROWS][MOST_DEPTH / LEAST_SIDE];
    Value sums[MOST_ROWS][MOST_CHANNELS / LEAST_SIDE];
    Value maxima[MOST_ROWS], totals[MOST_ROWS]; // variables, by turn; a total is of one part
} AttentionEmitter;

static const Expr *size(const AttentionEmitter *emitter, int64_t value) {
    return expr_size(emitter->pool, value);
}

static Value address_of(const AttentionEmitter *emitter, int64_t start, const Expr *line, int pitch,
                        const Expr *offset) {
    ExprPool *pool = emitter->pool;
    const Expr *address = expr_add(pool, expr_times(pool, line, pitch), offset);
    return lower_expr(emitter->lowering, expr_plus(pool, address, start));
}

static void subgroup_barrier(const AttentionEmitter *emitter) {
    loop_subgroup_barrier(emitter->kernel);
    lower_forget(emitter->lowering);
}

// The 16-bit floats that an f32 widens, or NULL.
static const Expr *halves_behind(ExprPool *pool, const Expr *factor, ElementType type) {
    if (factor->op == OP_SELECT && expr_is(factor->operands[2], 0)) {
        const Expr *chosen = halves_behind(pool, factor->operands[1], type);
        return chosen ? expr_select(pool, factor->operands[0], chosen, expr_constant(pool, type, 0))
                      : NULL;
    }
    return factor->op == OP_CONVERT && factor->operands[0]->type == type ? factor->operands[0]
                                                                         : NULL;
}

static const Expr *factor_of(const MatrixAttention *plan, Factor factor) {
    const Attention *attention = &plan->stage->attention;
    return (const Expr *[]){attention->query, attention->key, attention->value}[factor];
}

// A run of eight along a factor's line, which is a query or a key. What does not exist is zero.
static const Expr *factor_run(const AttentionEmitter *emitter, Factor factor, const Expr *line,
                              const Expr *run) {
    ExprPool *pool = emitter->pool;
    const Node *stage = emitter->plan->stage;
    const Expr *indices[MAX_LOOPS] = {emitter->batch};
    const Expr *steps[MAX_LOOPS] = {0};
    bool is_query = factor == FACTOR_QUERY;
    const Expr *exists =
        expr_less(pool, line, is_query ? stage->domain.dims[ATTENTION_QUERIES] : emitter->end);
    *(is_query ? &indices[ATTENTION_QUERIES] : &steps[ATTENTION_KEYS]) =
        expr_select(pool, exists, line, size(emitter, 0));
    Axis along = axis_of(stage->steps, 1U << ATTENTION_DEPTH, NO_DIMENSION);
    if (factor == FACTOR_VALUE) {
        along = axis_of(stage->domain, 1U << ATTENTION_CHANNELS, NO_DIMENSION);
        run = expr_add(pool, run,
                       expr_divide(pool, emitter->first_channel, size(emitter, QUAD_HALVES)));
    }
    exists = expr_and(
        pool, exists,
        axis_place(pool, &along, run, QUAD_HALVES, factor == FACTOR_VALUE ? indices : steps));
    const Expr *floats =
        expr_substitute(pool, factor_of(emitter->plan, factor), (Bindings){indices, steps});
    floats = expr_select(pool, exists, floats, expr_float(pool, ELEMENT_F32, 0));
    const Expr *halves = halves_behind(pool, floats, emitter->plan->matrix->left);
    if (!halves) {
        return floats;
    }
    const Expr *place = gpu_place(pool, 2);
    const Expr *word = expr_counter(pool, OP_LANE, 0, size(emitter, GPU_LANES));
    halves = expr_replace(pool, halves, expr_counter(pool, OP_LANE, 0, size(emitter, QUAD_HALVES)),
                          expr_add(pool, expr_times(pool, word, 2), place));
    return gpu_word(pool, halves, place);
}

// Deals out the quads of a factor's lines, from number `first` on.
static void stage_factor(const AttentionEmitter *emitter, Factor factor, const Expr *first,
                         Prefetch *prefetch, StagedQuads *quads) {
    ExprPool *pool = emitter->pool;
    const MatrixAttention *plan = emitter->plan;
    bool is_value = factor == FACTOR_VALUE;
    int runs = (is_value ? plan->channels : plan->depth) / QUAD_HALVES;
    int pitch = is_value ? emitter->layout.value_pitch : emitter->layout.key_pitch;
    const Expr *count =
        size(emitter, (int64_t)runs * (factor == FACTOR_QUERY ? plan->queries : plan->keys));
    for (int done = 0; done < count->value; done += plan->invocations) {
        const Expr *number = expr_plus(pool, gpu_invocation(emitter->lowering), done);
        const Expr *line = expr_remainder(pool, number, count);
        const Expr *run = gpu_take_digit(pool, &line, size(emitter, runs));
        StagedQuad quad = {
            factor,
            prefetch_add(prefetch, factor_run(emitter, factor, expr_add(pool, first, line), run))};
        quad.address =
            expr_add(pool, expr_times(pool, line, pitch), expr_times(pool, run, GPU_LANES));
        quad.address = expr_plus(pool, quad.address, is_value ? emitter->layout.values : 0);
        quad.exists = expr_less(pool, number, count);
        PUSH(emitter->kernel->arena, quads, quad);
    }
}

static void share_quads(const AttentionEmitter *emitter, const Prefetch *prefetch,
                        StagedQuads quads, const Expr *trip) {
    Kernel *kernel = emitter->kernel;
    FOR_EACH (quad, quads) {
        Value value = prefetch_take(prefetch, quad->value, trip);
        if (value->type == ELEMENT_F32) {
            value = half_range_round(kernel, emitter->ranges[quad->factor],
                                     loop_splat(kernel, value, QUAD_HALVES));
        }
        Value address = lower_expr(emitter->lowering, quad->address);
        Value exists = lower_expr(emitter->lowering, quad->exists);
        loop_store(kernel, emitter->words, address, exists, loop_splat(kernel, value, GPU_LANES));
    }
}

// `start` and `pitch` count words, and `first` halves.
static Value load_factor(const AttentionEmitter *emitter, MatrixLayout layout, int64_t start,
                         const Expr *line, int first) {
    layout.pitch *= 2;
    Value address = address_of(emitter, 2 * start, line, layout.pitch, size(emitter, first));
    return loop_matrix_load(emitter->kernel, emitter->plan->matrix->left, emitter->halves, address,
                            layout);
}

static int matrix_rows(const AttentionEmitter *emitter) {
    return SUBGROUP_QUERIES / emitter->plan->matrix->rows;
}

// The first query of one of the subgroup's matrices, in the tile.
static const Expr *matrix_row(const AttentionEmitter *emitter, int row) {
    return expr_plus(emitter->pool, emitter->first_row, (int64_t)row * emitter->plan->matrix->rows);
}

static void load_queries(AttentionEmitter *emitter) {
    const MatrixAttention *plan = emitter->plan;
    Prefetch prefetch = prefetch_start(emitter->lowering, size(emitter, 1));
    StagedQuads quads = {0};
    stage_factor(emitter, FACTOR_QUERY, emitter->first_query, &prefetch, &quads);
    prefetch_issue(&prefetch, prefetch.trip);
    share_quads(emitter, &prefetch, quads, prefetch.trip);
    gpu_barrier(emitter->lowering);
    for (int row = 0; row < matrix_rows(emitter); row++) {
        for (int step = 0; step < plan->depth; step += plan->matrix->depth) {
            emitter->queries[row][step / plan->matrix->depth] =
                load_factor(emitter, (MatrixLayout){MATRIX_LEFT, emitter->layout.key_pitch}, 0,
                            matrix_row(emitter, row), step);
        }
    }
    gpu_barrier(emitter->lowering);
}

// Stores sums where the subgroup's scores go, from `column` on.
static void store_matrix(const AttentionEmitter *emitter, int row, int column, Value sums) {
    const AttentionLayout *layout = &emitter->layout;
    Value address = address_of(emitter, layout->scores, matrix_row(emitter, row),
                               layout->score_pitch, size(emitter, column));
    loop_matrix_store(emitter->kernel, emitter->floats, address, layout->score_pitch, sums);
}

static void multiply_keys(const AttentionEmitter *emitter) {
    const MatrixAttention *plan = emitter->plan;
    for (int key = 0; key < plan->keys; key += plan->matrix->columns) {
        Value sums[MOST_ROWS];
        for (int row = 0; row < matrix_rows(emitter); row++) {
            sums[row] = loop_matrix_sums(emitter->kernel, ELEMENT_F32);
        }
        for (int step = 0; step < plan->depth; step += plan->matrix->depth) {
            Value keys =
                load_factor(emitter, (MatrixLayout){MATRIX_RIGHT, emitter->layout.key_pitch, true},
                            0, size(emitter, key), step);
            for (int row = 0; row < matrix_rows(emitter); row++) {
                loop_matrix_multiply(emitter->kernel, sums[row],
                                     emitter->queries[row][step / plan->matrix->depth], keys);
            }
        }
        for (int row = 0; row < matrix_rows(emitter); row++) {
            store_matrix(emitter, row, key, sums[row]);
        }
    }
}

// The invocation's query of a turn, in the tile, and its first key in a block.
static const Expr *own_row(const AttentionEmitter *emitter, int turn) {
    ExprPool *pool = emitter->pool;
    const Expr *row = expr_remainder(pool, emitter->member, size(emitter, SUBGROUP_QUERIES));
    return expr_add(pool, emitter->first_row,
                    expr_plus(pool, row, turn * emitter->kernel->target.subgroup));
}

static const Expr *own_key(const AttentionEmitter *emitter) {
    const Expr *part = expr_divide(emitter->pool, emitter->member, size(emitter, SUBGROUP_QUERIES));
    return expr_times(emitter->pool, part, emitter->plan->keys / emitter->parts);
}

static Value fold_parts(const AttentionEmitter *emitter, Op op, Value value) {
    for (int part = 1; part < emitter->parts; part *= 2) {
        value = loop_binary(emitter->kernel, op,
                            loop_swap(emitter->kernel, value, part * SUBGROUP_QUERIES), value);
    }
    return value;
}

static void store_for_query(const AttentionEmitter *emitter, int64_t start, int turn, Value value) {
    Value address = address_of(emitter, start, own_row(emitter, turn), 1, size(emitter, 0));
    Value leads =
        lower_expr(emitter->lowering, expr_less(emitter->pool, own_key(emitter), size(emitter, 1)));
    loop_store(emitter->kernel, emitter->floats, address, leads, value);
}

typedef struct {
    ExprPool *pool;
    const Expr *exists;
} KeyGuard;

static const Expr *guard_by_key(void *context, const Expr *expr) {
    const KeyGuard *guard = context;
    if (!expr->steps) {
        return expr;
    }
    return expr->op == OP_LOAD ? expr_guard_loads(guard->pool, expr, guard->exists) : NULL;
}

// The scores of four keys, from their products. Those past the last key are -infinity.
static Value score_quad(const AttentionEmitter *emitter, const Expr *row, const Expr *first,
                        Value products) {
    ExprPool *pool = emitter->pool;
    const Node *stage = emitter->plan->stage;
    const Expr *key =
        expr_add(pool, first, expr_counter(pool, OP_LANE, 0, size(emitter, GPU_LANES)));
    const Expr *keys = stage->steps.dims[ATTENTION_KEYS];
    bool has_quads = expr_is(expr_remainder(pool, keys, size(emitter, GPU_LANES)), 0);
    KeyGuard guard = {pool, expr_less(pool, has_quads ? first : key, keys)};
    Rewriter rewriter = expr_rewriter(pool, guard_by_key, &guard);
    const Expr *score = expr_rewrite(&rewriter, stage->attention.score);
    const Expr *last = expr_plus(pool, stage->domain.dims[ATTENTION_QUERIES], -1);
    const Expr *indices[] = {
        emitter->batch, expr_minimum(pool, expr_add(pool, emitter->first_query, row), last), NULL};
    const Expr *item = lower_wrap(emitter->lowering, ELEMENT_F32, products);
    score = expr_substitute(pool, score,
                            (Bindings){indices, (const Expr *[]){key, NULL}, .items = &item});
    score = expr_select(pool, expr_less(pool, key, emitter->end), score,
                        expr_float(pool, ELEMENT_F32, -INFINITY));
    return loop_splat(emitter->kernel, lower_expr(emitter->lowering, score), GPU_LANES);
}

// The device's own exponential errs by much less than the rounding of a weight.
static Value weigh(Kernel *kernel, Value score, Value maximum) {
    return loop_unary(kernel, OP_FAST_EXP, loop_binary(kernel, OP_SUBTRACT, score, maximum));
}

// Replaces a query's scores by its weights. A NaN need not become the maximum: its weight is NaN.
static void weigh_row(const AttentionEmitter *emitter, int turn, const Expr *first_key) {
    ExprPool *pool = emitter->pool;
    Kernel *kernel = emitter->kernel;
    const AttentionLayout *layout = &emitter->layout;
    const Expr *row = own_row(emitter, turn);
    int count = emitter->plan->keys / emitter->parts;
    Value unit =
        half_range_restore(kernel, emitter->ranges[FACTOR_KEY], loop_float(kernel, ELEMENT_F32, 1));
    unit = half_range_restore(kernel, emitter->ranges[FACTOR_QUERY], unit);
    Value scores[MOST_KEYS];
    Value before = loop_get(kernel, emitter->maxima[turn]);
    Value maximum = before;
    for (int i = 0; i < count; i += GPU_LANES) {
        const Expr *key = expr_plus(pool, own_key(emitter), i);
        Value quad = loop_load(kernel, emitter->floats,
                               address_of(emitter, layout->scores, row, layout->score_pitch, key),
                               NULL, GPU_LANES);
        quad = unit->kind == LOOP_CONSTANT ? quad : loop_binary(kernel, OP_MULTIPLY, quad, unit);
        quad = score_quad(emitter, row, expr_add(pool, first_key, key), quad);
        maximum = gpu_fold_lanes(kernel, OP_MAXIMUM, maximum, quad);
        for (int lane = 0; lane < GPU_LANES; lane++) {
            scores[i + lane] = gpu_lane(kernel, quad, lane);
        }
    }
    maximum = fold_parts(emitter, OP_MAXIMUM, maximum);
    loop_set(kernel, emitter->maxima[turn], maximum);
    if (emitter->parts > 1) {
        subgroup_barrier(emitter);
    }
    Value scale = weigh(kernel, before, maximum);
    Value total = loop_binary(kernel, OP_MULTIPLY, loop_get(kernel, emitter->totals[turn]), scale);
    int run = (int)smaller(count, QUAD_HALVES);
    for (int i = 0; i < count; i += run) {
        Value weights = weigh(kernel, gpu_join(kernel, &scores[i], run), maximum);
        total = gpu_fold_lanes(kernel, OP_ADD, total, weights);
        const Expr *word =
            expr_divide(pool, expr_plus(pool, own_key(emitter), i), size(emitter, 2));
        Value address = address_of(emitter, layout->scores, row, layout->score_pitch, word);
        loop_store(kernel, emitter->words, address, NULL,
                   gpu_round_to_words(kernel, emitter->plan->matrix->left, weights));
    }
    loop_set(kernel, emitter->totals[turn], total);
    store_for_query(emitter, layout->scales, turn, scale);
}

static void multiply_values(const AttentionEmitter *emitter) {
    Kernel *kernel = emitter->kernel;
    const MatrixAttention *plan = emitter->plan;
    const AttentionLayout *layout = &emitter->layout;
    int columns = plan->channels / plan->matrix->columns;
    for (int row = 0; row < matrix_rows(emitter); row++) {
        Value address =
            address_of(emitter, layout->scales, matrix_row(emitter, row), 1, size(emitter, 0));
        Value scales = loop_matrix_load(kernel, ELEMENT_F32, emitter->floats, address,
                                        (MatrixLayout){MATRIX_SUMS, 0, true});
        for (int column = 0; column < columns; column++) {
            loop_matrix_update(kernel, OP_MULTIPLY, emitter->sums[row][column], scales);
        }
    }
    for (int key = 0; key < plan->keys; key += plan->matrix->depth) {
        Value weights[MOST_ROWS];
        for (int row = 0; row < matrix_rows(emitter); row++) {
            weights[row] = load_factor(emitter, (MatrixLayout){MATRIX_LEFT, layout->score_pitch},
                                       layout->scores, matrix_row(emitter, row), key);
        }
        for (int column = 0; column < columns; column++) {
            Value values =
                load_factor(emitter, (MatrixLayout){MATRIX_RIGHT, layout->value_pitch},
                            layout->values, size(emitter, key), column * plan->matrix->columns);
            for (int row = 0; row < matrix_rows(emitter); row++) {
                loop_matrix_multiply(kernel, emitter->sums[row][column], weights[row], values);
            }
        }
    }
}

static void fetch_if_any(const AttentionEmitter *emitter, const Prefetch *prefetch,
                         const Expr *block) {
    ExprPool *pool = emitter->pool;
    lower_if(emitter->lowering,
             expr_less(pool, expr_times(pool, block, emitter->plan->keys), emitter->end));
    prefetch_issue(prefetch, block);
    lower_end(emitter->lowering);
}

// Each block is fetched while the one before it is worked on.
static void walk_keys(const AttentionEmitter *emitter, const Value bounds[2]) {
    ExprPool *pool = emitter->pool;
    Lowering *lowering = emitter->lowering;
    const MatrixAttention *plan = emitter->plan;
    const Expr *keys = plan->stage->steps.dims[ATTENTION_KEYS];
    Prefetch prefetch = prefetch_start(lowering, expr_ceil_divide(pool, keys, plan->keys));
    StagedQuads quads = {0};
    for (Factor factor = FACTOR_KEY; factor <= FACTOR_VALUE; factor++) {
        stage_factor(emitter, factor, expr_times(pool, prefetch.trip, plan->keys), &prefetch,
                     &quads);
    }
    const Expr *first = lower_wrap_position(lowering, bounds[0], expr_plus(pool, keys, 1));
    fetch_if_any(emitter, &prefetch, expr_divide(pool, first, size(emitter, plan->keys)));
    const Expr *block =
        attention_for_range(lowering, plan->stage, plan->keys, bounds[0], bounds[1]);
    share_quads(emitter, &prefetch, quads, block);
    fetch_if_any(emitter, &prefetch, expr_plus(pool, block, 1));
    gpu_barrier(lowering);
    multiply_keys(emitter);
    subgroup_barrier(emitter);
    for (int turn = 0; turn < emitter->turns; turn++) {
        weigh_row(emitter, turn, expr_times(pool, block, plan->keys));
    }
    subgroup_barrier(emitter);
    multiply_values(emitter);
    gpu_barrier(lowering);
    lower_end(lowering);
}

// The subgroup stores `count` channels of its queries from number `first` on, a quad at a time.
static void store_channels(const AttentionEmitter *emitter, int first, int count) {
    ExprPool *pool = emitter->pool;
    Lowering *lowering = emitter->lowering;
    Kernel *kernel = emitter->kernel;
    const Node *stage = emitter->plan->stage;
    const AttentionLayout *layout = &emitter->layout;
    Axis queries = axis_of(stage->domain, 1U << ATTENTION_QUERIES, NO_DIMENSION);
    Axis channels = axis_of(stage->domain, 1U << ATTENTION_CHANNELS, NO_DIMENSION);
    int lanes = axis_has_runs(pool, &channels, GPU_LANES) ? GPU_LANES : 1;
    int runs = SUBGROUP_QUERIES * count / lanes;
    const Expr *row =
        lower_for(lowering, size(emitter, ceil_divide(runs, kernel->target.subgroup)));
    row = expr_add(pool, expr_times(pool, row, kernel->target.subgroup), emitter->member);
    const Expr *inside = expr_less(pool, row, size(emitter, runs));
    const Expr *column =
        expr_times(pool, gpu_take_digit(pool, &row, size(emitter, count / lanes)), lanes);
    row = expr_add(pool, emitter->first_row, row);
    const Expr *indices[MAX_LOOPS] = {emitter->batch};
    const Expr *channel = expr_add(pool, emitter->first_channel, expr_plus(pool, column, first));
    inside =
        expr_and(pool, inside,
                 axis_place(pool, &queries, expr_add(pool, emitter->first_query, row), 1, indices));
    inside = expr_and(pool, inside,
                      axis_place(pool, &channels, expr_divide(pool, channel, size(emitter, lanes)),
                                 lanes, indices));
    lower_if(lowering, inside);
    Value held[ATTENTION_MAXIMUM + 1];
    held[ATTENTION_SUM] = loop_load(
        kernel, emitter->floats,
        address_of(emitter, layout->scores, row, layout->score_pitch, column), NULL, lanes);
    held[ATTENTION_SUM] =
        half_range_restore(kernel, emitter->ranges[FACTOR_VALUE], held[ATTENTION_SUM]);
    held[ATTENTION_TOTAL] =
        loop_load(kernel, emitter->floats,
                  address_of(emitter, layout->totals, row, 1, size(emitter, 0)), NULL, 1);
    held[ATTENTION_MAXIMUM] =
        loop_load(kernel, emitter->floats,
                  address_of(emitter, layout->scales, row, 1, size(emitter, 0)), NULL, 1);
    const Expr *states[COUNT_OF(held)];
    for (size_t i = 0; i < COUNT_OF(held); i++) {
        states[i] = lower_wrap(lowering, ELEMENT_F32, held[i]);
    }
    lower_results(lowering, stage, (Bindings){indices, .states = states});
    lower_end(lowering);
    lower_end(lowering);
}

// The sums leave where the scores were, as many channels at a time as a block has keys.
static void store_results(const AttentionEmitter *emitter) {
    Kernel *kernel = emitter->kernel;
    const MatrixAttention *plan = emitter->plan;
    for (int turn = 0; turn < emitter->turns; turn++) {
        Value total = fold_parts(emitter, OP_ADD, loop_get(kernel, emitter->totals[turn]));
        store_for_query(emitter, emitter->layout.totals, turn, total);
        store_for_query(emitter, emitter->layout.scales, turn,
                        loop_get(kernel, emitter->maxima[turn]));
    }
    for (int first = 0; first < plan->channels; first += plan->keys) {
        int count = (int)smaller(plan->keys, plan->channels - first);
        for (int row = 0; row < matrix_rows(emitter); row++) {
            for (int column = 0; column < count; column += plan->matrix->columns) {
                store_matrix(emitter, row, column,
                             emitter->sums[row][(first + column) / plan->matrix->columns]);
            }
        }
        subgroup_barrier(emitter);
        store_channels(emitter, first, count);
        subgroup_barrier(emitter);
    }
}

static void attend(AttentionEmitter *emitter, const Value bounds[2]) {
    Kernel *kernel = emitter->kernel;
    load_queries(emitter);
    for (int row = 0; row < matrix_rows(emitter); row++) {
        for (int column = 0; column < emitter->plan->channels / emitter->plan->matrix->columns;
             column++) {
            emitter->sums[row][column] = loop_matrix_sums(kernel, ELEMENT_F32);
        }
    }
    for (int turn = 0; turn < emitter->turns; turn++) {
        emitter->maxima[turn] = loop_variable(kernel, loop_float(kernel, ELEMENT_F32, -FLT_MAX));
        emitter->totals[turn] = loop_variable(kernel, loop_float(kernel, ELEMENT_F32, 0));
    }
    walk_keys(emitter, bounds);
}

// Tiles of the last queries come first, since a causal mask gives them the most keys.
static void take_tile(AttentionEmitter *emitter, const Expr *tiles) {
    ExprPool *pool = emitter->pool;
    const MatrixAttention *plan = emitter->plan;
    const Expr *tile = gpu_tile(emitter->lowering, tiles);
    const Expr *queries = matrix_attention_tiles(pool, plan, ATTENTION_QUERIES);
    emitter->first_channel = expr_times(
        pool, gpu_take_digit(pool, &tile, matrix_attention_tiles(pool, plan, ATTENTION_CHANNELS)),
        plan->channels);
    const Expr *number =
        expr_subtract(pool, expr_plus(pool, queries, -1), gpu_take_digit(pool, &tile, queries));
    number = lower_wrap_position(emitter->lowering, lower_expr(emitter->lowering, number), queries);
    emitter->first_query = expr_times(pool, number, plan->queries);
    emitter->batch = tile;
    const Expr *subgroup = gpu_invocation(emitter->lowering);
    emitter->member =
        gpu_take_digit(pool, &subgroup, size(emitter, emitter->kernel->target.subgroup));
    emitter->first_row = expr_times(pool, subgroup, SUBGROUP_QUERIES);
}

void matrix_attention_emit(Lowering *lowering, const Schedule *schedule) {
    Kernel *kernel = lowering->kernel;
    const MatrixAttention *plan = schedule->plan;
    gpu_start_kernel(lowering, plan->invocations);
    kernel->matrices = plan->matrix;
    AttentionEmitter emitter = {lowering, lowering->pool, kernel, plan,
                                matrix_attention_layout(plan)};
    emitter.floats = attention_local(kernel, emitter.layout.words);
    emitter.words = loop_memory_as(kernel, emitter.floats, ELEMENT_I32);
    emitter.halves = loop_memory_as(kernel, emitter.floats, ELEMENT_U16);
    emitter.parts = (int)ceil_divide(kernel->target.subgroup, SUBGROUP_QUERIES);
    emitter.turns = (int)ceil_divide(SUBGROUP_QUERIES, kernel->target.subgroup);
    take_tile(&emitter, schedule->launch.tiles);
    Value bounds[2];
    attention_tile_bounds(lowering, plan->stage, emitter.floats, emitter.batch, emitter.first_query,
                          plan->queries, bounds);
    emitter.end = lower_wrap_position(
        lowering, bounds[1], expr_plus(lowering->pool, plan->stage->steps.dims[ATTENTION_KEYS], 1));
    for (Factor factor = 0; factor < FACTOR_COUNT && plan->matrix->left == ELEMENT_F16; factor++) {
        if (!halves_behind(lowering->pool, factor_of(plan, factor), ELEMENT_F16)) {
            emitter.ranges[factor] = half_range_start(kernel);
        }
    }
    Value again = half_ranges_attempt(lowering, emitter.ranges, FACTOR_COUNT);
    attend(&emitter, bounds);
    half_ranges_accept(lowering, emitter.ranges, FACTOR_COUNT, again, emitter.words);
    store_results(&emitter);
    half_ranges_end(lowering, again);
}
