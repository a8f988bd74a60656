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
} Attender;

static const Expr *size(const Attender *attender, int64_t value) {
    return expr_size(attender->pool, value);
}

static Value address_of(const Attender *attender, int64_t start, const Expr *line, int pitch,
                        const Expr *offset) {
    ExprPool *pool = attender->pool;
    const Expr *address = expr_add(pool, expr_times(pool, line, pitch), offset);
    return lower_expr(attender->lowering, expr_plus(pool, address, start));
}

static void subgroup_barrier(const Attender *attender) {
    loop_subgroup_barrier(attender->kernel);
    lower_forget(attender->lowering);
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
static const Expr *factor_run(const Attender *attender, Factor factor, const Expr *line,
                              const Expr *run) {
    ExprPool *pool = attender->pool;
    const Node *stage = attender->plan->stage;
    const Expr *indices[MAX_LOOPS] = {attender->batch};
    const Expr *steps[MAX_LOOPS] = {0};
    bool is_query = factor == FACTOR_QUERY;
    const Expr *exists =
        expr_less(pool, line, is_query ? stage->domain.dims[ATTENTION_QUERIES] : attender->end);
    *(is_query ? &indices[ATTENTION_QUERIES] : &steps[ATTENTION_KEYS]) =
        expr_select(pool, exists, line, size(attender, 0));
    Axis along = axis_of(stage->steps, 1U << ATTENTION_DEPTH, NO_DIMENSION);
    if (factor == FACTOR_VALUE) {
        along = axis_of(stage->domain, 1U << ATTENTION_CHANNELS, NO_DIMENSION);
        run = expr_add(pool, run,
                       expr_divide(pool, attender->first_channel, size(attender, QUAD_HALVES)));
    }
    exists = expr_and(
        pool, exists,
        axis_place(pool, &along, run, QUAD_HALVES, factor == FACTOR_VALUE ? indices : steps));
    const Expr *floats =
        expr_substitute(pool, factor_of(attender->plan, factor), (Bindings){indices, steps});
    floats = expr_select(pool, exists, floats, expr_float(pool, ELEMENT_F32, 0));
    const Expr *halves = halves_behind(pool, floats, attender->plan->matrix->left);
    if (!halves) {
        return floats;
    }
    const Expr *place = gpu_place(pool, 2);
    const Expr *word = expr_counter(pool, OP_LANE, 0, size(attender, GPU_LANES));
    halves = expr_replace(pool, halves, expr_counter(pool, OP_LANE, 0, size(attender, QUAD_HALVES)),
                          expr_add(pool, expr_times(pool, word, 2), place));
    return gpu_word(pool, halves, place);
}

// Deals out the quads of a factor's lines, from number `first` on.
static void stage_factor(const Attender *attender, Factor factor, const Expr *first,
                         Prefetch *prefetch, StagedQuads *quads) {
    ExprPool *pool = attender->pool;
    const MatrixAttention *plan = attender->plan;
    bool is_value = factor == FACTOR_VALUE;
    int runs = (is_value ? plan->channels : plan->depth) / QUAD_HALVES;
    int pitch = is_value ? attender->layout.value_pitch : attender->layout.key_pitch;
    const Expr *count =
        size(attender, (int64_t)runs * (factor == FACTOR_QUERY ? plan->queries : plan->keys));
    for (int done = 0; done < count->value; done += plan->invocations) {
        const Expr *number = expr_plus(pool, gpu_invocation(attender->lowering), done);
        const Expr *line = expr_remainder(pool, number, count);
        const Expr *run = gpu_take_digit(pool, &line, size(attender, runs));
        StagedQuad quad = {
            factor,
            prefetch_add(prefetch, factor_run(attender, factor, expr_add(pool, first, line), run))};
        quad.address =
            expr_add(pool, expr_times(pool, line, pitch), expr_times(pool, run, GPU_LANES));
        quad.address = expr_plus(pool, quad.address, is_value ? attender->layout.values : 0);
        quad.exists = expr_less(pool, number, count);
        PUSH(attender->kernel->arena, quads, quad);
    }
}

static void share_quads(const Attender *attender, const Prefetch *prefetch, StagedQuads quads,
                        const Expr *trip) {
    Kernel *kernel = attender->kernel;
    FOR_EACH (quad, quads) {
        Value value = prefetch_take(prefetch, quad->value, trip);
        if (value->type == ELEMENT_F32) {
            value = half_range_round(kernel, attender->ranges[quad->factor],
                                     loop_splat(kernel, value, QUAD_HALVES));
        }
        Value address = lower_expr(attender->lowering, quad->address);
        Value exists = lower_expr(attender->lowering, quad->exists);
        loop_store(kernel, attender->words, address, exists, loop_splat(kernel, value, GPU_LANES));
    }
}

// `start` and `pitch` count words, and `first` halves.
static Value load_factor(const Attender *attender, MatrixLayout layout, int64_t start,
                         const Expr *line, int first) {
    layout.pitch *= 2;
    Value address = address_of(attender, 2 * start, line, layout.pitch, size(attender, first));
    return loop_matrix_load(attender->kernel, attender->plan->matrix->left, attender->halves,
                            address, layout);
}

static int matrix_rows(const Attender *attender) {
    return SUBGROUP_QUERIES / attender->plan->matrix->rows;
}

// The first query of one of the subgroup's matrices, in the tile.
static const Expr *matrix_row(const Attender *attender, int row) {
    return expr_plus(attender->pool, attender->first_row,
                     (int64_t)row * attender->plan->matrix->rows);
}

static void load_queries(Attender *attender) {
    const MatrixAttention *plan = attender->plan;
    Prefetch prefetch = prefetch_start(attender->lowering, size(attender, 1));
    StagedQuads quads = {0};
    stage_factor(attender, FACTOR_QUERY, attender->first_query, &prefetch, &quads);
    prefetch_issue(&prefetch, prefetch.trip);
    share_quads(attender, &prefetch, quads, prefetch.trip);
    gpu_barrier(attender->lowering);
    for (int row = 0; row < matrix_rows(attender); row++) {
        for (int step = 0; step < plan->depth; step += plan->matrix->depth) {
            attender->queries[row][step / plan->matrix->depth] =
                load_factor(attender, (MatrixLayout){MATRIX_LEFT, attender->layout.key_pitch}, 0,
                            matrix_row(attender, row), step);
        }
    }
    gpu_barrier(attender->lowering);
}

// Stores sums where the subgroup's scores go, from `column` on.
static void store_matrix(const Attender *attender, int row, int column, Value sums) {
    const AttentionLayout *layout = &attender->layout;
    Value address = address_of(attender, layout->scores, matrix_row(attender, row),
                               layout->score_pitch, size(attender, column));
    loop_matrix_store(attender->kernel, attender->floats, address, layout->score_pitch, sums);
}

static void multiply_keys(const Attender *attender) {
    const MatrixAttention *plan = attender->plan;
    for (int key = 0; key < plan->keys; key += plan->matrix->columns) {
        Value sums[MOST_ROWS];
        for (int row = 0; row < matrix_rows(attender); row++) {
            sums[row] = loop_matrix_sums(attender->kernel, ELEMENT_F32);
        }
        for (int step = 0; step < plan->depth; step += plan->matrix->depth) {
            Value keys = load_factor(attender,
                                     (MatrixLayout){MATRIX_RIGHT, attender->layout.key_pitch, true},
                                     0, size(attender, key), step);
            for (int row = 0; row < matrix_rows(attender); row++) {
                loop_matrix_multiply(attender->kernel, sums[row],
                                     attender->queries[row][step / plan->matrix->depth], keys);
            }
        }
        for (int row = 0; row < matrix_rows(attender); row++) {
            store_matrix(attender, row, key, sums[row]);
        }
    }
}

// The invocation's query of a turn, in the tile, and its first key in a block.
static const Expr *own_row(const Attender *attender, int turn) {
    ExprPool *pool = attender->pool;
    const Expr *row = expr_remainder(pool, attender->member, size(attender, SUBGROUP_QUERIES));
    return expr_add(pool, attender->first_row,
                    expr_plus(pool, row, turn * attender->kernel->target.subgroup));
}

static const Expr *own_key(const Attender *attender) {
    const Expr *part =
        expr_divide(attender->pool, attender->member, size(attender, SUBGROUP_QUERIES));
    return expr_times(attender->pool, part, attender->plan->keys / attender->parts);
}

static Value fold_parts(const Attender *attender, Op op, Value value) {
    for (int part = 1; part < attender->parts; part *= 2) {
        value = loop_binary(attender->kernel, op,
                            loop_swap(attender->kernel, value, part * SUBGROUP_QUERIES), value);
    }
    return value;
}

static void store_for_query(const Attender *attender, int64_t start, int turn, Value value) {
    Value address = address_of(attender, start, own_row(attender, turn), 1, size(attender, 0));
    Value leads = lower_expr(attender->lowering,
                             expr_less(attender->pool, own_key(attender), size(attender, 1)));
    loop_store(attender->kernel, attender->floats, address, leads, value);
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
static Value score_quad(const Attender *attender, const Expr *row, const Expr *first,
                        Value products) {
    ExprPool *pool = attender->pool;
    const Node *stage = attender->plan->stage;
    const Expr *key =
        expr_add(pool, first, expr_counter(pool, OP_LANE, 0, size(attender, GPU_LANES)));
    const Expr *keys = stage->steps.dims[ATTENTION_KEYS];
    bool has_quads = expr_is(expr_remainder(pool, keys, size(attender, GPU_LANES)), 0);
    KeyGuard guard = {pool, expr_less(pool, has_quads ? first : key, keys)};
    Rewriter rewriter = expr_rewriter(pool, guard_by_key, &guard);
    const Expr *score = expr_rewrite(&rewriter, stage->attention.score);
    const Expr *last = expr_plus(pool, stage->domain.dims[ATTENTION_QUERIES], -1);
    const Expr *indices[] = {attender->batch,
                             expr_minimum(pool, expr_add(pool, attender->first_query, row), last),
                             NULL};
    const Expr *item = lower_wrap(attender->lowering, ELEMENT_F32, products);
    score = expr_substitute(pool, score,
                            (Bindings){indices, (const Expr *[]){key, NULL}, .items = &item});
    score = expr_select(pool, expr_less(pool, key, attender->end), score,
                        expr_float(pool, ELEMENT_F32, -INFINITY));
    return loop_splat(attender->kernel, lower_expr(attender->lowering, score), GPU_LANES);
}

// The device's own exponential errs by much less than the rounding of a weight.
static Value weigh(Kernel *kernel, Value score, Value maximum) {
    return loop_unary(kernel, OP_FAST_EXP, loop_binary(kernel, OP_SUBTRACT, score, maximum));
}

// Replaces a query's scores by its weights. A NaN need not become the maximum: its weight is NaN.
static void weigh_row(const Attender *attender, int turn, const Expr *first_key) {
    ExprPool *pool = attender->pool;
    Kernel *kernel = attender->kernel;
    const AttentionLayout *layout = &attender->layout;
    const Expr *row = own_row(attender, turn);
    int count = attender->plan->keys / attender->parts;
    Value unit = half_range_restore(kernel, attender->ranges[FACTOR_KEY],
                                    loop_float(kernel, ELEMENT_F32, 1));
    unit = half_range_restore(kernel, attender->ranges[FACTOR_QUERY], unit);
    Value scores[MOST_KEYS];
    Value before = loop_get(kernel, attender->maxima[turn]);
    Value maximum = before;
    for (int i = 0; i < count; i += GPU_LANES) {
        const Expr *key = expr_plus(pool, own_key(attender), i);
        Value quad = loop_load(kernel, attender->floats,
                               address_of(attender, layout->scores, row, layout->score_pitch, key),
                               NULL, GPU_LANES);
        quad = unit->kind == LOOP_CONSTANT ? quad : loop_binary(kernel, OP_MULTIPLY, quad, unit);
        quad = score_quad(attender, row, expr_add(pool, first_key, key), quad);
        maximum = gpu_fold_lanes(kernel, OP_MAXIMUM, maximum, quad);
        for (int lane = 0; lane < GPU_LANES; lane++) {
            scores[i + lane] = gpu_lane(kernel, quad, lane);
        }
    }
    maximum = fold_parts(attender, OP_MAXIMUM, maximum);
    loop_set(kernel, attender->maxima[turn], maximum);
    if (attender->parts > 1) {
        subgroup_barrier(attender);
    }
    Value scale = weigh(kernel, before, maximum);
    Value total = loop_binary(kernel, OP_MULTIPLY, loop_get(kernel, attender->totals[turn]), scale);
    int run = (int)smaller(count, QUAD_HALVES);
    for (int i = 0; i < count; i += run) {
        Value weights = weigh(kernel, gpu_join(kernel, &scores[i], run), maximum);
        total = gpu_fold_lanes(kernel, OP_ADD, total, weights);
        const Expr *word =
            expr_divide(pool, expr_plus(pool, own_key(attender), i), size(attender, 2));
        Value address = address_of(attender, layout->scores, row, layout->score_pitch, word);
        loop_store(kernel, attender->words, address, NULL,
                   gpu_round_to_words(kernel, attender->plan->matrix->left, weights));
    }
    loop_set(kernel, attender->totals[turn], total);
    store_for_query(attender, layout->scales, turn, scale);
}

static void multiply_values(const Attender *attender) {
    Kernel *kernel = attender->kernel;
    const MatrixAttention *plan = attender->plan;
    const AttentionLayout *layout = &attender->layout;
    int columns = plan->channels / plan->matrix->columns;
    for (int row = 0; row < matrix_rows(attender); row++) {
        Value address =
            address_of(attender, layout->scales, matrix_row(attender, row), 1, size(attender, 0));
        Value scales = loop_matrix_load(kernel, ELEMENT_F32, attender->floats, address,
                                        (MatrixLayout){MATRIX_SUMS, 0, true});
        for (int column = 0; column < columns; column++) {
            loop_matrix_update(kernel, OP_MULTIPLY, attender->sums[row][column], scales);
        }
    }
    for (int key = 0; key < plan->keys; key += plan->matrix->depth) {
        Value weights[MOST_ROWS];
        for (int row = 0; row < matrix_rows(attender); row++) {
            weights[row] = load_factor(attender, (MatrixLayout){MATRIX_LEFT, layout->score_pitch},
                                       layout->scores, matrix_row(attender, row), key);
        }
        for (int column = 0; column < columns; column++) {
            Value values =
                load_factor(attender, (MatrixLayout){MATRIX_RIGHT, layout->value_pitch},
                            layout->values, size(attender, key), column * plan->matrix->columns);
            for (int row = 0; row < matrix_rows(attender); row++) {
                loop_matrix_multiply(kernel, attender->sums[row][column], weights[row], values);
            }
        }
    }
}

static void fetch_if_any(const Attender *attender, const Prefetch *prefetch, const Expr *block) {
    ExprPool *pool = attender->pool;
    lower_if(attender->lowering,
             expr_less(pool, expr_times(pool, block, attender->plan->keys), attender->end));
    prefetch_issue(prefetch, block);
    lower_end(attender->lowering);
}

// Each block is fetched while the one before it is worked on.
static void walk_keys(const Attender *attender, const Value bounds[2]) {
    ExprPool *pool = attender->pool;
    Lowering *lowering = attender->lowering;
    const MatrixAttention *plan = attender->plan;
    const Expr *keys = plan->stage->steps.dims[ATTENTION_KEYS];
    Prefetch prefetch = prefetch_start(lowering, expr_ceil_divide(pool, keys, plan->keys));
    StagedQuads quads = {0};
    for (Factor factor = FACTOR_KEY; factor <= FACTOR_VALUE; factor++) {
        stage_factor(attender, factor, expr_times(pool, prefetch.trip, plan->keys), &prefetch,
                     &quads);
    }
    const Expr *first = lower_wrap_position(lowering, bounds[0], expr_plus(pool, keys, 1));
    fetch_if_any(attender, &prefetch, expr_divide(pool, first, size(attender, plan->keys)));
    const Expr *block =
        attention_for_range(lowering, plan->stage, plan->keys, bounds[0], bounds[1]);
    share_quads(attender, &prefetch, quads, block);
    fetch_if_any(attender, &prefetch, expr_plus(pool, block, 1));
    gpu_barrier(lowering);
    multiply_keys(attender);
    subgroup_barrier(attender);
    for (int turn = 0; turn < attender->turns; turn++) {
        weigh_row(attender, turn, expr_times(pool, block, plan->keys));
    }
    subgroup_barrier(attender);
    multiply_values(attender);
    gpu_barrier(lowering);
    lower_end(lowering);
}

// The subgroup stores `count` channels of its queries from number `first` on, a quad at a time.
static void store_channels(const Attender *attender, int first, int count) {
    ExprPool *pool = attender->pool;
    Lowering *lowering = attender->lowering;
    Kernel *kernel = attender->kernel;
    const Node *stage = attender->plan->stage;
    const AttentionLayout *layout = &attender->layout;
    Axis queries = axis_of(stage->domain, 1U << ATTENTION_QUERIES, NO_DIMENSION);
    Axis channels = axis_of(stage->domain, 1U << ATTENTION_CHANNELS, NO_DIMENSION);
    int lanes = axis_has_runs(pool, &channels, GPU_LANES) ? GPU_LANES : 1;
    int runs = SUBGROUP_QUERIES * count / lanes;
    const Expr *row =
        lower_for(lowering, size(attender, ceil_divide(runs, kernel->target.subgroup)));
    row = expr_add(pool, expr_times(pool, row, kernel->target.subgroup), attender->member);
    const Expr *inside = expr_less(pool, row, size(attender, runs));
    const Expr *column =
        expr_times(pool, gpu_take_digit(pool, &row, size(attender, count / lanes)), lanes);
    row = expr_add(pool, attender->first_row, row);
    const Expr *indices[MAX_LOOPS] = {attender->batch};
    const Expr *channel = expr_add(pool, attender->first_channel, expr_plus(pool, column, first));
    inside = expr_and(
        pool, inside,
        axis_place(pool, &queries, expr_add(pool, attender->first_query, row), 1, indices));
    inside = expr_and(pool, inside,
                      axis_place(pool, &channels, expr_divide(pool, channel, size(attender, lanes)),
                                 lanes, indices));
    lower_if(lowering, inside);
    Value held[ATTENTION_MAXIMUM + 1];
    held[ATTENTION_SUM] = loop_load(
        kernel, attender->floats,
        address_of(attender, layout->scores, row, layout->score_pitch, column), NULL, lanes);
    held[ATTENTION_SUM] =
        half_range_restore(kernel, attender->ranges[FACTOR_VALUE], held[ATTENTION_SUM]);
    held[ATTENTION_TOTAL] =
        loop_load(kernel, attender->floats,
                  address_of(attender, layout->totals, row, 1, size(attender, 0)), NULL, 1);
    held[ATTENTION_MAXIMUM] =
        loop_load(kernel, attender->floats,
                  address_of(attender, layout->scales, row, 1, size(attender, 0)), NULL, 1);
    const Expr *states[COUNT_OF(held)];
    for (size_t i = 0; i < COUNT_OF(held); i++) {
        states[i] = lower_wrap(lowering, ELEMENT_F32, held[i]);
    }
    lower_results(lowering, stage, (Bindings){indices, .states = states});
    lower_end(lowering);
    lower_end(lowering);
}

// The sums leave where the scores were, as many channels at a time as a block has keys.
static void store_results(const Attender *attender) {
    Kernel *kernel = attender->kernel;
    const MatrixAttention *plan = attender->plan;
    for (int turn = 0; turn < attender->turns; turn++) {
        Value total = fold_parts(attender, OP_ADD, loop_get(kernel, attender->totals[turn]));
        store_for_query(attender, attender->layout.totals, turn, total);
        store_for_query(attender, attender->layout.scales, turn,
                        loop_get(kernel, attender->maxima[turn]));
    }
    for (int first = 0; first < plan->channels; first += plan->keys) {
        int count = (int)smaller(plan->keys, plan->channels - first);
        for (int row = 0; row < matrix_rows(attender); row++) {
            for (int column = 0; column < count; column += plan->matrix->columns) {
                store_matrix(attender, row, column,
                             attender->sums[row][(first + column) / plan->matrix->columns]);
            }
        }
        subgroup_barrier(attender);
        store_channels(attender, first, count);
        subgroup_barrier(attender);
    }
}

static void attend(Attender *attender, const Value bounds[2]) {
    Kernel *kernel = attender->kernel;
    load_queries(attender);
    for (int row = 0; row < matrix_rows(attender); row++) {
        for (int column = 0; column < attender->plan->channels / attender->plan->matrix->columns;
             column++) {
            attender->sums[row][column] = loop_matrix_sums(kernel, ELEMENT_F32);
        }
    }
    for (int turn = 0; turn < attender->turns; turn++) {
        attender->maxima[turn] = loop_variable(kernel, loop_float(kernel, ELEMENT_F32, -FLT_MAX));
        attender->totals[turn] = loop_variable(kernel, loop_float(kernel, ELEMENT_F32, 0));
    }
    walk_keys(attender, bounds);
}

// Tiles of the last queries come first, since a causal mask gives them the most keys.
static void take_tile(Attender *attender, const Expr *tiles) {
    ExprPool *pool = attender->pool;
    const MatrixAttention *plan = attender->plan;
    const Expr *tile = gpu_tile(attender->lowering, tiles);
    const Expr *queries = matrix_attention_tiles(pool, plan, ATTENTION_QUERIES);
    attender->first_channel = expr_times(
        pool, gpu_take_digit(pool, &tile, matrix_attention_tiles(pool, plan, ATTENTION_CHANNELS)),
        plan->channels);
    const Expr *number =
        expr_subtract(pool, expr_plus(pool, queries, -1), gpu_take_digit(pool, &tile, queries));
    number =
        lower_wrap_position(attender->lowering, lower_expr(attender->lowering, number), queries);
    attender->first_query = expr_times(pool, number, plan->queries);
    attender->batch = tile;
    const Expr *subgroup = gpu_invocation(attender->lowering);
    attender->member =
        gpu_take_digit(pool, &subgroup, size(attender, attender->kernel->target.subgroup));
    attender->first_row = expr_times(pool, subgroup, SUBGROUP_QUERIES);
}

void matrix_attention_emit(Lowering *lowering, const Schedule *schedule) {
    Kernel *kernel = lowering->kernel;
    const MatrixAttention *plan = schedule->plan;
    gpu_start_kernel(lowering, plan->invocations);
    kernel->matrices = plan->matrix;
    Attender attender = {lowering, lowering->pool, kernel, plan, matrix_attention_layout(plan)};
    attender.floats = attention_local(kernel, attender.layout.words);
    attender.words = loop_memory_as(kernel, attender.floats, ELEMENT_I32);
    attender.halves = loop_memory_as(kernel, attender.floats, ELEMENT_U16);
    attender.parts = (int)ceil_divide(kernel->target.subgroup, SUBGROUP_QUERIES);
    attender.turns = (int)ceil_divide(SUBGROUP_QUERIES, kernel->target.subgroup);
    take_tile(&attender, schedule->launch.tiles);
    Value bounds[2];
    attention_tile_bounds(lowering, plan->stage, attender.floats, attender.batch,
                          attender.first_query, plan->queries, bounds);
    attender.end = lower_wrap_position(
        lowering, bounds[1], expr_plus(lowering->pool, plan->stage->steps.dims[ATTENTION_KEYS], 1));
    for (Factor factor = 0; factor < FACTOR_COUNT && plan->matrix->left == ELEMENT_F16; factor++) {
        if (!halves_behind(lowering->pool, factor_of(plan, factor), ELEMENT_F16)) {
            attender.ranges[factor] = half_range_start(kernel);
        }
    }
    Value again = half_ranges_attempt(lowering, attender.ranges, FACTOR_COUNT);
    attend(&attender, bounds);
    half_ranges_accept(lowering, attender.ranges, FACTOR_COUNT, again, attender.words);
    store_results(&attender);
    half_ranges_end(lowering, again);
}
