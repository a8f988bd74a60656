#include "compiler/gpu/schedule/attention.h"

#include <math.h>

#include "base/integer.h"
#include "compiler/gpu/schedule/product.h"
#include "compiler/graph/fold.h"

enum {
    ENOUGH_TILES = 64,
    ATTENTION_CHUNK = 32,
    MOST_QUADS = 8, // of a row of scores, for one invocation
};

// Each has its queries by the keys of a block, and its queries by channels. The largest come first.
static const struct {
    GpuTile scores, mix;
} TILINGS[] = {
    {{64, 64, 4, 4, 256}, {64, 128, 4, 8, 256}}, {{64, 64, 4, 4, 256}, {64, 64, 4, 4, 256}},
    {{64, 64, 4, 4, 256}, {64, 32, 4, 4, 256}},  {{16, 128, 4, 4, 256}, {16, 128, 4, 4, 256}},
    {{16, 128, 4, 4, 256}, {16, 64, 4, 4, 256}}, {{16, 128, 4, 4, 256}, {16, 32, 4, 4, 256}},
    {{16, 64, 4, 4, 128}, {16, 64, 4, 4, 128}},  {{16, 64, 4, 4, 128}, {16, 32, 4, 4, 128}},
};

// What scores are lowered by: never -inf, so that those which are -inf weigh nothing.
static const Expr *level_of(ExprPool *pool, const Expr *greatest) {
    const Expr *lowest = expr_float(pool, ELEMENT_F32, -INFINITY);
    const Expr *is_lowest = expr_binary(pool, OP_EQUAL, greatest, lowest);
    return expr_select(pool, is_lowest, expr_float(pool, ELEMENT_F32, 0), greatest);
}

static const Expr *weight_of(ExprPool *pool, const Expr *score, const Expr *level) {
    return expr_unary(pool, OP_EXP, expr_subtract(pool, score, level));
}

const Expr *attention_next(ExprPool *pool, AttentionFold fold) {
    const Expr *before = expr_leaf(pool, OP_STATE, ELEMENT_F32, FOLD_GREATEST);
    const Expr *score = expr_leaf(pool, OP_ITEM, ELEMENT_F32, FOLD_GREATEST);
    const Expr *greatest = expr_maximum(pool, before, score);
    if (fold == FOLD_GREATEST) {
        return greatest;
    }
    const Expr *level = level_of(pool, greatest);
    const Expr *state = expr_leaf(pool, OP_STATE, ELEMENT_F32, (int)fold);
    const Expr *kept = expr_multiply(pool, state, weight_of(pool, before, level));
    const Expr *item = expr_leaf(pool, OP_ITEM, ELEMENT_F32, (int)fold);
    return expr_add(pool, kept, expr_multiply(pool, item, weight_of(pool, score, level)));
}

bool attention_has_form(const Executable *executable) {
    const Graph *graph = executable->graph;
    if (graph->body.nodes.count != 2 || executable->locals.count != 1) {
        return false;
    }
    const Node *scoring = graph->body.nodes.items[0];
    const Node *mixing = graph->body.nodes.items[1];
    if (scoring->domain.rank != ATTENTION_LAST + 1 || mixing->domain.rank != ATTENTION_LAST + 1 ||
        !expr_is(mixing->domain.dims[0], 1) || mixing->steps.rank != 1 ||
        mixing->folds.count != ATTENTION_FOLDS || scoring->results.count != 1) {
        return false;
    }
    for (AttentionFold fold = FOLD_GREATEST; fold < ATTENTION_FOLDS; fold++) {
        if (mixing->folds.items[fold].next != attention_next(graph->pool, fold)) {
            return false;
        }
    }
    return mixing->folds.items[FOLD_GREATEST].item->tensor == scoring->results.items[0];
}

static int block_pitch(const GpuAttention *attention) {
    return attention->scores.columns.tile + GPU_LANES;
}

static bool fit(GpuAttention *attention, GpuTile scores, GpuTile mix, const Target *target) {
    // Besides the products': a block of scores, a word for each invocation, and one for each query.
    int64_t words = (target->shared_bytes / 4) - scores.invocations -
                    ((int64_t)scores.rows * (scores.columns + GPU_LANES + 1));
    return scores.invocations <= target->invocations &&
           gpu_contraction_fit(&attention->scores, scores, ATTENTION_CHUNK, words) &&
           gpu_contraction_fit(&attention->mix, mix, 2 * ATTENTION_CHUNK, words);
}

bool attention_choose(ExprPool *pool, const Node *scoring, const Node *mixing, const Target *target,
                      GpuAttention *attention) {
    const Expr *factors[2];
    if (!fold_factors(scoring, factors)) {
        return false;
    }
    uint32_t rows = 1U << ATTENTION_QUERY;
    uint32_t columns = 1U << ATTENTION_LAST;
    bool swaps = factors[0]->indices & columns;
    const Fold *folds = mixing->folds.items;
    *attention = (GpuAttention){scoring, mixing};
    attention->scores =
        gpu_contraction_describe(pool, scoring, factors[swaps], factors[!swaps], rows, columns);
    attention->mix = gpu_contraction_describe(pool, mixing, folds[FOLD_GREATEST].item,
                                              folds[FOLD_MIXED].item, rows, columns);
    attention->mix.rows.along_steps = true;
    int64_t channels = expr_estimate(mixing->domain.dims[ATTENTION_LAST]);
    for (size_t i = 0; i < COUNT_OF(TILINGS); i++) {
        GpuTile mix = TILINGS[i].mix;
        const GpuTile *next = i + 1 < COUNT_OF(TILINGS) ? &TILINGS[i + 1].mix : NULL;
        bool too_wide = next && next->columns < mix.columns && next->columns >= channels;
        bool is_lowest = mix.rows == TILINGS[COUNT_OF(TILINGS) - 1].mix.rows;
        if (!too_wide && fit(attention, TILINGS[i].scores, mix, target) &&
            (is_lowest || expr_estimate(attention_tiles(pool, attention)) >= ENOUGH_TILES)) {
            const Expr **block = NEW(expr_pool_arena(pool), const Expr *);
            *block = expr_size(pool, TILINGS[i].scores.columns);
            attention->mix.steps.shape.dims = block;
            return true;
        }
    }
    return false;
}

const Expr *attention_tiles(ExprPool *pool, const GpuAttention *attention) {
    return gpu_contraction_tiles(pool, &attention->mix);
}

const Expr *attention_trips(ExprPool *pool, const GpuAttention *attention) {
    const Expr *mixing = gpu_contraction_trips(pool, &attention->mix);
    const Expr *block = expr_add(pool, gpu_contraction_trips(pool, &attention->scores), mixing);
    const Expr *blocks = gpu_operand_tiles(pool, &attention->scores.columns);
    return expr_add(pool, expr_multiply(pool, blocks, block), mixing);
}

// The kernel, as it is being emitted. The invocations that share a query's scores are its parts.
typedef struct {
    Lowering *lowering;
    ExprPool *pool;
    Kernel *kernel;
    const GpuAttention *attention;
    Memory *block;    // scores, and then their weights
    Memory *partials; // one for each invocation
    Memory *scales;   // one for each query: what a block leaves of the earlier ones' weights
    int parts;
    Value greatest, weight; // variables: of the query, and of this part of it
} Attender;

static Memory *add_local(Kernel *kernel, int64_t size) {
    Memory *memory = loop_memory(kernel, MEMORY_LOCAL, ELEMENT_F32);
    memory->size = size;
    return memory;
}

static const Expr *wrap(const Attender *attender, Value value) {
    return lower_wrap(attender->lowering, ELEMENT_F32, value);
}

static Value load(const Attender *attender, const Memory *memory, const Expr *address, int lanes) {
    return loop_load(attender->kernel, memory, lower_expr(attender->lowering, address), NULL,
                     lanes);
}

static void store(const Attender *attender, const Memory *memory, const Expr *address,
                  Value value) {
    loop_store(attender->kernel, memory, lower_expr(attender->lowering, address), NULL, value);
}

static Value fold_lanes(Kernel *kernel, Op op, Value state, Value vector) {
    for (int lane = 0; lane < vector->lanes; lane++) {
        Value item = gpu_lane(kernel, vector, lane);
        state = state ? loop_binary(kernel, op, state, item) : item;
    }
    return state;
}

static Value fold_partials(const Attender *attender, Op op, Value state, const Expr *query) {
    for (int part = 0; part < attender->parts; part += GPU_LANES) {
        const Expr *first = expr_times(attender->pool, query, attender->parts);
        Value quad =
            load(attender, attender->partials, expr_plus(attender->pool, first, part), GPU_LANES);
        state = fold_lanes(attender->kernel, op, state, quad);
    }
    return state;
}

static const Expr *block_address(const Attender *attender, const Expr *query, const Expr *key) {
    return expr_add(attender->pool,
                    expr_times(attender->pool, query, block_pitch(attender->attention)), key);
}

static void keep_scores(void *context, const Product *product, const Expr *row, const Expr *column,
                        const Expr *sums) {
    const Attender *attender = context;
    ExprPool *pool = attender->pool;
    const Node *scoring = attender->attention->scoring;
    const Expr *initial =
        expr_substitute(pool, scoring->folds.items[0].initial, (Bindings){product->indices});
    const Expr *state = expr_add(pool, initial, sums);
    const Expr *scores = expr_substitute(pool, scoring->values.items[0],
                                         (Bindings){product->indices, .states = &state});
    int lanes = lower_expr(attender->lowering, sums)->lanes;
    Value value = loop_splat(attender->kernel, lower_expr(attender->lowering, scores), lanes);
    store(attender, attender->block, block_address(attender, row, column), value);
}

// Turns the block's scores into weights. A NaN need not become the greatest: its weight is NaN.
static void weigh_block(const Attender *attender, const Expr *first_key) {
    ExprPool *pool = attender->pool;
    Kernel *kernel = attender->kernel;
    Lowering *lowering = attender->lowering;
    const Expr *invocation = gpu_invocation(lowering);
    const Expr *query = invocation;
    const Expr *part = gpu_take_digit(pool, &query, expr_size(pool, attender->parts));
    const Expr *lane = expr_counter(pool, OP_LANE, 0, expr_size(pool, GPU_LANES));
    int quads = attender->attention->scores.columns.tile / GPU_LANES / attender->parts;
    const Expr *addresses[MOST_QUADS];
    const Expr *scores[MOST_QUADS];
    Value greatest = NULL;
    for (int i = 0; i < quads; i++) {
        const Expr *key =
            expr_times(pool, expr_plus(pool, part, (int64_t)i * attender->parts), GPU_LANES);
        const Expr *exists = expr_less(pool, expr_add(pool, expr_add(pool, first_key, key), lane),
                                       attender->attention->mixing->steps.dims[0]);
        addresses[i] = block_address(attender, query, key);
        scores[i] = wrap(attender, load(attender, attender->block, addresses[i], GPU_LANES));
        scores[i] = expr_select(pool, exists, scores[i], expr_float(pool, ELEMENT_F32, -INFINITY));
        greatest = fold_lanes(kernel, OP_MAXIMUM, greatest, lower_expr(lowering, scores[i]));
    }
    store(attender, attender->partials, invocation, greatest);
    gpu_barrier(lowering);

    Value before = loop_get(kernel, attender->greatest);
    greatest = fold_partials(attender, OP_MAXIMUM, before, query);
    loop_set(kernel, attender->greatest, greatest);
    const Expr *level = level_of(pool, wrap(attender, greatest));
    Value scale = lower_expr(lowering, weight_of(pool, wrap(attender, before), level));
    Value weight = loop_binary(kernel, OP_MULTIPLY, loop_get(kernel, attender->weight), scale);
    for (int i = 0; i < quads; i++) {
        Value weights = lower_expr(lowering, weight_of(pool, scores[i], level));
        weights = loop_splat(kernel, weights, GPU_LANES);
        store(attender, attender->block, addresses[i], weights);
        weight = fold_lanes(kernel, OP_ADD, weight, weights);
    }
    loop_set(kernel, attender->weight, weight);
    lower_if(lowering, expr_less(pool, part, expr_size(pool, 1)));
    store(attender, attender->scales, query, scale);
    lower_end(lowering);
    gpu_barrier(lowering);
}

// The factors of one block: its weights, and its values, which are zero past the last key.
static void set_factors(const Attender *attender, const Expr *first_key, GpuContraction *mix) {
    ExprPool *pool = attender->pool;
    const Node *mixing = attender->attention->mixing;
    const Expr *step = expr_counter(pool, OP_STEP, 0, mix->steps.shape.dims[0]);
    const Expr *query =
        expr_counter(pool, OP_INDEX, ATTENTION_QUERY, mixing->domain.dims[ATTENTION_QUERY]);
    query = expr_remainder(pool, query, expr_size(pool, mix->rows.tile));
    Tensor *block = NEW(attender->kernel->arena, Tensor);
    *block = (Tensor){attender->block->number, ELEMENT_F32};
    mix->rows.factor =
        expr_load(pool, block, block_address(attender, query, step), expr_boolean(pool, true));

    const Expr *key = expr_add(pool, first_key, step);
    const Expr *exists = expr_less(pool, key, mixing->steps.dims[0]);
    key = expr_select(pool, exists, key, expr_size(pool, 0));
    const Expr *value =
        expr_substitute(pool, mixing->folds.items[FOLD_MIXED].item, (Bindings){.steps = &key});
    mix->columns.factor = expr_select(pool, exists, value, expr_float(pool, ELEMENT_F32, 0));
}

static void store_results(void *context, const Product *product, const Expr *row,
                          const Expr *column, const Expr *sums) {
    (void)column;
    const Attender *attender = context;
    const Expr *states[ATTENTION_FOLDS] = {
        [FOLD_WEIGHT] = wrap(attender, fold_partials(attender, OP_ADD, NULL, row)),
        [FOLD_MIXED] = sums,
    };
    lower_results(attender->lowering, attender->attention->mixing,
                  (Bindings){product->indices, .states = states});
}

static void take_block(Attender *attender, const Expr *block, Product *mixer, GpuContraction *mix) {
    const GpuContraction *scores = &attender->attention->scores;
    Product scorer = product_start(attender->lowering, scores, mixer->shared);
    scorer.indices[0] = mixer->indices[0];
    scorer.indices[ATTENTION_BATCH] = mixer->indices[ATTENTION_BATCH];
    scorer.rows.tile = mixer->rows.tile;
    scorer.columns.tile = block;
    product_walk(&scorer);
    product_drain(&scorer, keep_scores, attender);
    gpu_barrier(attender->lowering);

    const Expr *first_key = expr_times(attender->pool, block, scores->columns.tile);
    weigh_block(attender, first_key);
    set_factors(attender, first_key, mix);
    product_scale_rows(mixer, attender->scales);
    product_walk(mixer);
}

void attention_emit(Lowering *lowering, const GpuAttention *attention) {
    ExprPool *pool = lowering->pool;
    Kernel *kernel = lowering->kernel;
    GpuContraction mix = attention->mix;
    kernel->invocations = mix.invocations;
    Attender attender = {lowering, pool, kernel, attention};
    attender.parts = mix.invocations / mix.rows.tile;
    attender.block = add_local(kernel, (int64_t)mix.rows.tile * block_pitch(attention));
    attender.partials = add_local(kernel, mix.invocations);
    attender.scales = add_local(kernel, mix.rows.tile);
    attender.greatest = loop_variable(kernel, loop_float(kernel, ELEMENT_F32, -INFINITY));
    attender.weight = loop_variable(kernel, loop_float(kernel, ELEMENT_F32, 0));
    Memory *shared = add_local(kernel, larger(attention->scores.shared_words, mix.shared_words));

    Product mixer = product_start(lowering, &mix, shared);
    product_take_tile(&mixer);
    take_block(&attender, lower_for(lowering, gpu_operand_tiles(pool, &attention->scores.columns)),
               &mixer, &mix);
    lower_end(lowering);
    const Expr *invocation = gpu_invocation(lowering);
    store(&attender, attender.partials, invocation, loop_get(kernel, attender.weight));
    product_drain(&mixer, store_results, &attender);
}
