// Attention for many queries, which lie across the lanes of vectors. So the softmax never combines
// lanes, and both products broadcast single elements of the keys and values, of any head size.
#include <float.h>
#include <math.h>

#include "compiler/cpu/schedule/attention.h"
#include "compiler/cpu/schedule/nest.h"

enum { MOST_VECTORS = 2, INTERLEAVED_KEYS = 2, PREFETCHED_VECTORS = 8 };

static int group_vectors(const AttentionTile *tile) {
    return tile->plan->group / tile->plan->lanes;
}

// The address of one vector of a row that has an element for each query of a group.
static const Expr *vector_at(const AttentionTile *tile, Panel panel, const Expr *row, int vector) {
    return panel_at(tile, panel, row, expr_size(tile->pool, (int64_t)vector * tile->plan->lanes));
}

// A group's rows of a panel that has as many for each as whole lines hold `extent`.
static Panel of_group(const AttentionTile *tile, Panel panel, const Expr *group,
                      const Expr *extent) {
    enum { LINE = CACHE_LINE_BYTES / sizeof(float) };
    const Expr *rows = expr_times(tile->pool, expr_ceil_divide(tile->pool, extent, LINE), LINE);
    return panel_from(tile, panel, expr_multiply(tile->pool, group, rows));
}

// Both panels have room for whole squares.
static void transpose(const AttentionTile *tile, Panel from, Panel to, const Expr *rows,
                      const Expr *columns) {
    ExprPool *pool = tile->pool;
    int lanes = tile->plan->lanes;
    const Expr *row =
        expr_times(pool, lower_for(tile->lowering, expr_ceil_divide(pool, rows, lanes)), lanes);
    const Expr *column =
        expr_times(pool, lower_for(tile->lowering, expr_ceil_divide(pool, columns, lanes)), lanes);
    Value vectors[MAX_LANES];
    for (int i = 0; i < lanes; i++) {
        vectors[i] =
            attention_load(tile, panel_at(tile, from, expr_plus(pool, row, i), column), lanes);
    }
    transpose_vectors(tile->kernel, vectors, lanes);
    for (int i = 0; i < lanes; i++) {
        attention_store(tile, panel_at(tile, to, expr_plus(pool, column, i), row), vectors[i]);
    }
    tiling_close(tile->lowering, 2);
}

// A register tile: some keys or channels, by the queries of a group.
typedef struct {
    int rows;
    Value sums[MOST_ATTENTION_SUMS][MOST_VECTORS]; // variables
} Sums;

// The left factor of a product: its element for a row and a step.
typedef struct {
    Panel panel;
    bool rows_adjoin;
    const Expr *first_row;
} LeftFactor;

static void multiply(const AttentionTile *tile, const Sums *sums, LeftFactor left, Panel right,
                     const Expr *steps) {
    ExprPool *pool = tile->pool;
    Kernel *kernel = tile->kernel;
    const Expr *step = lower_for(tile->lowering, steps);
    Value vectors[MOST_VECTORS];
    for (int v = 0; v < group_vectors(tile); v++) {
        vectors[v] = attention_load(tile, vector_at(tile, right, step, v), tile->plan->lanes);
    }
    for (int r = 0; r < sums->rows; r++) {
        const Expr *row = expr_plus(pool, left.first_row, r);
        const Expr *address = left.rows_adjoin ? panel_at(tile, left.panel, step, row)
                                               : panel_at(tile, left.panel, row, step);
        Value element = attention_load(tile, address, 1);
        for (int v = 0; v < group_vectors(tile); v++) {
            Value before = loop_get(kernel, sums->sums[r][v]);
            loop_set(kernel, sums->sums[r][v],
                     loop_apply(kernel, OP_MULTIPLY_ADD, ELEMENT_F32, element, vectors[v], before));
        }
    }
    lower_end(tile->lowering);
}

static void store_sums(const AttentionTile *tile, const Sums *sums, Panel panel,
                       const Expr *first_row) {
    for (int r = 0; r < sums->rows; r++) {
        for (int v = 0; v < group_vectors(tile); v++) {
            const Expr *address = vector_at(tile, panel, expr_plus(tile->pool, first_row, r), v);
            attention_store(tile, address, loop_get(tile->kernel, sums->sums[r][v]));
        }
    }
}

// Copies a block of keys or values, with the rows that a last register tile overhangs.
static void copy_block(const AttentionTile *tile, KeyBlock block, const Expr *factor,
                       const Expr *features, Panel panel, bool transposed) {
    ExprPool *pool = tile->pool;
    int height = tile->plan->score_tile;
    const Expr *count = expr_times(pool, expr_ceil_divide(pool, block.count, height), height);
    const Expr *row = lower_for(tile->lowering, transposed ? features : count);
    const Expr *address = panel_from(tile, panel, row).start;
    if (transposed) {
        const Expr *keys = tile->plan->stage->steps.dims[ATTENTION_KEYS];
        count = expr_minimum(pool, count, expr_subtract(pool, keys, block.first));
        attention_copy_row(tile, factor, (AttentionPoint){.feature = row}, block.first, count,
                           address);
    } else {
        AttentionPoint point = {.key = attention_key(tile, block, row)};
        attention_copy_row(tile, factor, point, NULL, features, address);
    }
    lower_end(tile->lowering);
}

static void prefetch_row(const AttentionTile *tile, const Expr *factor, const Expr *features,
                         const Expr *key) {
    for (VectorLoop loop = {features, PREFETCHED_VECTORS}; vector_loop_next(tile, &loop);) {
        for (int i = 0; i < loop.count; i++) {
            attention_prefetch(tile, factor, key, &loop, i);
        }
    }
}

// While the last group works on `rows` keys from `first`, the next block's come into the cache.
static void prefetch_next(const AttentionTile *tile, const Expr *group, const Expr *first,
                          int rows) {
    ExprPool *pool = tile->pool;
    const CpuAttention *plan = tile->plan;
    const Node *stage = plan->stage;
    if (!plan->prefetches) {
        return;
    }
    lower_if(tile->lowering, expr_less(pool, tile->groups, expr_plus(pool, group, 2)));
    const Expr *key = expr_add(pool, expr_plus(pool, first, plan->block_keys),
                               lower_for(tile->lowering, expr_size(pool, rows)));
    prefetch_row(tile, stage->attention.key, stage->steps.dims[ATTENTION_DEPTH], key);
    prefetch_row(tile, stage->attention.value, stage->domain.dims[ATTENTION_CHANNELS], key);
    tiling_close(tile->lowering, 2);
}

// Multiplies a group's queries by the keys of `turns` register tiles, from key `first` of a block.
static void multiply_key_tiles(const AttentionTile *tile, const Expr *group, KeyBlock block,
                               int64_t first, const Expr *turns, int rows) {
    ExprPool *pool = tile->pool;
    const CpuAttention *plan = tile->plan;
    const Expr *depth = plan->stage->steps.dims[ATTENTION_DEPTH];
    const Expr *row =
        expr_plus(pool, expr_times(pool, lower_for(tile->lowering, turns), rows), first);
    prefetch_next(tile, group, expr_add(pool, block.first, row), rows);
    Sums sums = {rows};
    for (int r = 0; r < rows; r++) {
        for (int v = 0; v < group_vectors(tile); v++) {
            sums.sums[r][v] = loop_variable(tile->kernel, attention_splat(tile, 0));
        }
    }
    multiply(tile, &sums, (LeftFactor){plan->keys, plan->keys_transposed, row},
             of_group(tile, plan->queries, group, depth), depth);
    store_sums(tile, &sums, plan->scores, row);
    lower_end(tile->lowering);
}

// A shorter register tile takes the end of a whole block.
static void multiply_keys(const AttentionTile *tile, const Expr *group, KeyBlock block) {
    ExprPool *pool = tile->pool;
    int rows = tile->plan->score_tile;
    int64_t whole = tile->plan->block_keys / rows;
    const Expr *turns = expr_ceil_divide(pool, block.count, rows);
    const Expr *tall = expr_minimum(pool, turns, expr_size(pool, whole));
    multiply_key_tiles(tile, group, block, 0, tall, rows);
    if (whole * rows < tile->plan->block_keys) {
        multiply_key_tiles(tile, group, block, whole * rows, expr_subtract(pool, turns, tall),
                           (int)(tile->plan->block_keys % rows));
    }
}

static void stage_masks(const AttentionTile *tile, const Expr *group, KeyBlock block) {
    const CpuAttention *plan = tile->plan;
    for (int i = 0; i < plan->masks.count; i++) {
        const Expr *row = NULL;
        AttentionPoint point = {attention_for_queries(tile, group, &row)};
        attention_copy_row(tile, plan->masks.items[i], point, block.first, block.count,
                           panel_from(tile, plan->spare, row).start);
        lower_end(tile->lowering);
        transpose(tile, plan->spare, plan->staged[i], expr_size(tile->pool, plan->group),
                  block.count);
    }
}

// The score of one vector of queries, from their products with key `row` of the block.
static Value score_vector(const AttentionTile *tile, const Expr *first_query, KeyBlock block,
                          const Expr *row, int vector) {
    ExprPool *pool = tile->pool;
    Lowering *lowering = tile->lowering;
    const CpuAttention *plan = tile->plan;
    const Expr *score = plan->stage->attention.score;
    for (int i = 0; i < plan->masks.count; i++) {
        Value mask =
            attention_load(tile, vector_at(tile, plan->staged[i], row, vector), plan->lanes);
        ElementType type = plan->masks.items[i]->type;
        const Expr *staged = type == ELEMENT_I1
                                 ? expr_convert(pool, type, lower_wrap(lowering, ELEMENT_F32, mask))
                                 : lower_wrap(lowering, type, mask);
        score = expr_replace(pool, score, plan->masks.items[i], staged);
    }
    Value product = attention_load(tile, vector_at(tile, plan->scores, row, vector), plan->lanes);
    const Expr *item = lower_wrap(lowering, ELEMENT_F32, product);
    const Expr *lane = expr_counter(pool, OP_LANE, 0, expr_size(pool, plan->lanes));
    AttentionPoint point = {
        expr_add(pool, expr_plus(pool, first_query, (int64_t)vector * plan->lanes), lane),
        expr_add(pool, block.first, row)};
    score = attention_at(tile, expr_substitute(pool, score, (Bindings){.items = &item}), point);
    const Expr *exists = expr_less(pool, point.query, plan->stage->domain.dims[ATTENTION_QUERIES]);
    lowering->mask = expr_is(exists, 1) ? NULL : exists;
    Value scores = loop_splat(tile->kernel, lower_expr(lowering, score), plan->lanes);
    lowering->mask = NULL;
    return scores;
}

// Turns the products into scores, and raises the maxima. A NaN need not become one: it spoils the
// total anyway.
static void score_block(const AttentionTile *tile, const Expr *group, KeyBlock block,
                        const Value *maxima) {
    Kernel *kernel = tile->kernel;
    const Expr *first_query = attention_first_query(tile, group);
    const Expr *row = lower_for(tile->lowering, block.count);
    for (int v = 0; v < group_vectors(tile); v++) {
        Value scores = score_vector(tile, first_query, block, row, v);
        attention_store(tile, vector_at(tile, tile->plan->scores, row, v), scores);
        Value before = loop_get(kernel, maxima[v]);
        loop_set(kernel, maxima[v], loop_binary(kernel, OP_MAXIMUM, scores, before));
    }
    lower_end(tile->lowering);
}

// Turns the scores into weights, and adds those to the totals.
static void weigh_block(const AttentionTile *tile, KeyBlock block, const Value *maxima,
                        const Value *totals) {
    ExprPool *pool = tile->pool;
    Kernel *kernel = tile->kernel;
    Panel scores = tile->plan->scores;
    int vectors = group_vectors(tile);
    for (int i = 0; i < (INTERLEAVED_KEYS - 1) * vectors; i++) {
        attention_store(tile, vector_at(tile, scores, block.count, i),
                        attention_splat(tile, -INFINITY));
    }
    const Expr *turn =
        lower_for(tile->lowering, expr_ceil_divide(pool, block.count, INTERLEAVED_KEYS));
    const Expr *row = expr_times(pool, turn, INTERLEAVED_KEYS);
    Value marks[INTERLEAVED_KEYS * MOST_VECTORS];
    Value weights[INTERLEAVED_KEYS * MOST_VECTORS];
    for (int i = 0; i < INTERLEAVED_KEYS * vectors; i++) {
        weights[i] = attention_load(tile, vector_at(tile, scores, row, i), tile->plan->lanes);
    }
    for (int i = 0; i < INTERLEAVED_KEYS * vectors; i++) {
        marks[i] = loop_mark(kernel);
        weights[i] = attention_weight(tile, weights[i], maxima[i % vectors]);
    }
    loop_interleave(kernel, marks, INTERLEAVED_KEYS * vectors);
    for (int i = 0; i < INTERLEAVED_KEYS * vectors; i++) {
        attention_store(tile, vector_at(tile, scores, row, i), weights[i]);
        Value before = loop_get(kernel, totals[i % vectors]);
        loop_set(kernel, totals[i % vectors], loop_binary(kernel, OP_ADD, before, weights[i]));
    }
    lower_end(tile->lowering);
}

// Takes a block into a group's softmax. `scales` get what that leaves of the earlier weights.
static void update_softmax(const AttentionTile *tile, const Expr *group, KeyBlock block,
                           Value *scales) {
    Kernel *kernel = tile->kernel;
    const CpuAttention *plan = tile->plan;
    Value maxima[MOST_VECTORS] = {0};
    Value totals[MOST_VECTORS] = {0};
    for (int v = 0; v < group_vectors(tile); v++) {
        scales[v] = attention_load(tile, vector_at(tile, plan->maxima, group, v), plan->lanes);
        maxima[v] = loop_variable(kernel, scales[v]);
    }
    score_block(tile, group, block, maxima);
    for (int v = 0; v < group_vectors(tile); v++) {
        maxima[v] = loop_get(kernel, maxima[v]);
        attention_store(tile, vector_at(tile, plan->maxima, group, v), maxima[v]);
        scales[v] = attention_weight(tile, scales[v], maxima[v]);
        totals[v] = loop_variable(kernel, attention_splat(tile, 0));
    }
    weigh_block(tile, block, maxima, totals);
    for (int v = 0; v < group_vectors(tile); v++) {
        const Expr *address = vector_at(tile, plan->totals, group, v);
        Value before = attention_load(tile, address, plan->lanes);
        Value added = loop_get(kernel, totals[v]);
        attention_store(tile, address,
                        loop_apply(kernel, OP_MULTIPLY_ADD, ELEMENT_F32, before, scales[v], added));
    }
}

// Adds a block's values to the sums of `turns` register tiles, from channel `first` on.
static void add_values(const AttentionTile *tile, Panel panel, KeyBlock block, const Value *scales,
                       const Expr *first, const Expr *turns, int rows) {
    ExprPool *pool = tile->pool;
    const CpuAttention *plan = tile->plan;
    if (expr_is(turns, 0) || rows == 0) {
        return;
    }
    first = expr_add(pool, first, expr_times(pool, lower_for(tile->lowering, turns), rows));
    Sums sums = {rows};
    for (int r = 0; r < rows; r++) {
        for (int v = 0; v < group_vectors(tile); v++) {
            Value before = attention_load(
                tile, vector_at(tile, panel, expr_plus(pool, first, r), v), plan->lanes);
            sums.sums[r][v] = loop_variable(
                tile->kernel, loop_binary(tile->kernel, OP_MULTIPLY, before, scales[v]));
        }
    }
    multiply(tile, &sums, (LeftFactor){plan->values, !plan->values_transposed, first}, plan->scores,
             block.count);
    store_sums(tile, &sums, panel, first);
    lower_end(tile->lowering);
}

// Where few channels would be left over, the last two register tiles share them.
static void multiply_values(const AttentionTile *tile, const Expr *group, KeyBlock block,
                            const Value *scales) {
    ExprPool *pool = tile->pool;
    int rows = tile->plan->value_tile;
    const Expr *channels = tile->plan->stage->domain.dims[ATTENTION_CHANNELS];
    Panel panel = of_group(tile, tile->plan->sums, group, channels);
    const Expr *turns = expr_divide(pool, channels, expr_size(pool, rows));
    const Expr *rest = expr_remainder(pool, channels, expr_size(pool, rows));
    int last_rows = 1;
    if (expr_is_constant(channels)) {
        bool shares = turns->value > 0 && rest->value > 0 && 2 * rest->value < rows &&
                      (rows + rest->value) % 2 == 0;
        last_rows = (int)(shares ? (rows + rest->value) / 2 : rest->value);
        turns = expr_plus(pool, turns, -shares);
        rest = expr_size(pool, 1 + shares);
    }
    add_values(tile, panel, block, scales, expr_size(pool, 0), turns, rows);
    add_values(tile, panel, block, scales, expr_times(pool, turns, rows), rest, last_rows);
}

static void start_groups(const AttentionTile *tile) {
    ExprPool *pool = tile->pool;
    const CpuAttention *plan = tile->plan;
    const Expr *depth = plan->stage->steps.dims[ATTENTION_DEPTH];
    const Expr *channels = plan->stage->domain.dims[ATTENTION_CHANNELS];
    const Expr *group = lower_for(tile->lowering, tile->groups);
    attention_copy_queries(tile, group, plan->spare);
    transpose(tile, plan->spare, of_group(tile, plan->queries, group, depth),
              expr_size(pool, plan->group), depth);
    attention_fill(tile, of_group(tile, plan->sums, group, channels),
                   expr_times(pool, expr_ceil_divide(pool, channels, plan->lanes), plan->lanes), 0);
    lower_end(tile->lowering);
    attention_fill(tile, plan->maxima, tile->groups, -FLT_MAX);
    attention_fill(tile, plan->totals, tile->groups, 0);
}

static void store_groups(const AttentionTile *tile) {
    const CpuAttention *plan = tile->plan;
    const Expr *channels = plan->stage->domain.dims[ATTENTION_CHANNELS];
    const Expr *group = lower_for(tile->lowering, tile->groups);
    transpose(tile, of_group(tile, plan->sums, group, channels), plan->spare, channels,
              expr_size(tile->pool, plan->group));
    const Expr *row = NULL;
    const Expr *query = attention_for_results(tile, group, &row);
    Value total = attention_load(tile, panel_at(tile, plan->totals, group, row), 1);
    Value maximum = attention_load(tile, panel_at(tile, plan->maxima, group, row), 1);
    attention_store_row(tile, query, panel_from(tile, plan->spare, row).start, total, maximum);
    tiling_close(tile->lowering, 2);
}

void attention_emit_prefill(const AttentionTile *tile) {
    const CpuAttention *plan = tile->plan;
    const Node *stage = plan->stage;
    start_groups(tile);
    KeyBlock block = attention_for_blocks(tile);
    copy_block(tile, block, stage->attention.key, stage->steps.dims[ATTENTION_DEPTH], plan->keys,
               plan->keys_transposed);
    copy_block(tile, block, stage->attention.value, stage->domain.dims[ATTENTION_CHANNELS],
               plan->values, plan->values_transposed);
    const Expr *group = lower_for(tile->lowering, tile->groups);
    KeyBlock needed = attention_if_needed(tile, group, block);
    Value scales[MOST_VECTORS];
    stage_masks(tile, group, needed);
    multiply_keys(tile, group, needed);
    update_softmax(tile, group, needed, scales);
    multiply_values(tile, group, needed, scales);
    tiling_close(tile->lowering, 3);
    store_groups(tile);
}
