// Attention for a few queries, as in a step of decoding. The keys and the values are streamed from
// where they lie, with their features across the lanes, and each is fetched while the other is
// used.
#include <float.h>
#include <math.h>

#include "compiler/cpu/schedule/attention.h"
#include "compiler/cpu/schedule/tiling.h"

enum { MOST_GROUP = 4, MOST_KEYS = 4, UNROLLED_VECTORS = 8 };

// Lane N of the result is the sum of the lanes of vectors[N].
static Value add_across(Kernel *kernel, Value *vectors, int lanes) {
    for (int size = 1; size < lanes; size *= 2) {
        for (int pair = 0; pair < lanes / size / 2; pair++) {
            Value halves[2];
            for (int side = 0; side < 2; side++) {
                int picks[MAX_LANES];
                for (int lane = 0; lane < lanes; lane++) {
                    picks[lane] = (lane & size ? lanes + lane - size : lane) + (side * size);
                }
                Value *both = vectors + (2 * (ptrdiff_t)pair);
                halves[side] = loop_shuffle(kernel, both[0], both[1], picks, lanes);
            }
            vectors[pair] = loop_binary(kernel, OP_ADD, halves[0], halves[1]);
        }
    }
    return vectors[0];
}

// Combines all the lanes, into each of them.
static Value fold_lanes(Kernel *kernel, Op op, Value vector) {
    for (int size = 1; size < vector->lanes; size *= 2) {
        int picks[MAX_LANES];
        for (int lane = 0; lane < vector->lanes; lane++) {
            picks[lane] = lane ^ size;
        }
        vector = loop_binary(kernel, op, vector,
                             loop_shuffle(kernel, vector, vector, picks, vector->lanes));
    }
    return vector;
}

// Leaves a vector for each query and key in the spare panel, whose lanes add up to their product.
static void multiply_keys(const AttentionTile *tile, const Expr *first_row, KeyBlock block) {
    ExprPool *pool = tile->pool;
    Kernel *kernel = tile->kernel;
    const CpuAttention *plan = tile->plan;
    const Attention *attention = &plan->stage->attention;
    int count = plan->score_tile;
    const Expr *turns =
        expr_times(pool, expr_ceil_divide(pool, block.count, plan->lanes), plan->lanes / count);
    const Expr *first = expr_times(pool, lower_for(tile->lowering, turns), count);
    const Expr *keys[MOST_KEYS];
    Value sums[MOST_KEYS][MOST_GROUP];
    for (int k = 0; k < count; k++) {
        keys[k] = attention_key(tile, block, expr_plus(pool, first, k));
        for (int r = 0; r < plan->group; r++) {
            sums[k][r] = loop_variable(kernel, attention_splat(tile, 0));
        }
    }
    VectorLoop loop = {plan->stage->steps.dims[ATTENTION_DEPTH], UNROLLED_VECTORS};
    while (vector_loop_next(tile, &loop)) {
        for (int i = 0; i < loop.count; i++) {
            Value queries[MOST_GROUP];
            for (int r = 0; r < plan->group; r++) {
                const Expr *row = expr_plus(pool, first_row, r);
                const Expr *column = vector_loop_start(tile, &loop, i);
                queries[r] =
                    attention_load(tile, panel_at(tile, plan->queries, row, column), plan->lanes);
            }
            for (int k = 0; k < count; k++) {
                AttentionPoint point = {NULL, keys[k], vector_loop_lanes(tile, &loop, i)};
                Value key = attention_vector(tile, attention->key, point);
                for (int r = 0; r < plan->group; r++) {
                    loop_add_product(kernel, sums[k][r], queries[r], key);
                }
                attention_prefetch(tile, attention->value, keys[k], &loop, i);
            }
        }
    }
    for (int k = 0; k < count; k++) {
        const Expr *column = expr_times(pool, expr_plus(pool, first, k), plan->lanes);
        for (int r = 0; r < plan->group; r++) {
            attention_store(tile, panel_at(tile, plan->spare, expr_size(pool, r), column),
                            loop_get(kernel, sums[k][r]));
        }
    }
    lower_end(tile->lowering);
}

// Stores one query's scores, and returns their maximum and `before`'s in each lane.
static Value score_row(const AttentionTile *tile, const Expr *query, const Expr *row,
                       KeyBlock block, Value before) {
    ExprPool *pool = tile->pool;
    Lowering *lowering = tile->lowering;
    Kernel *kernel = tile->kernel;
    const CpuAttention *plan = tile->plan;
    int lanes = plan->lanes;
    Value maximum = loop_variable(kernel, before);
    for (VectorLoop loop = {block.count, 1}; vector_loop_next(tile, &loop);) {
        Value vectors[MAX_LANES] = {0};
        for (int k = 0; k < lanes; k++) {
            const Expr *column = expr_times(pool, expr_plus(pool, loop.first, k), lanes);
            vectors[k] = attention_load(tile, panel_at(tile, plan->spare, row, column), lanes);
        }
        const Expr *item = lower_wrap(lowering, ELEMENT_F32, add_across(kernel, vectors, lanes));
        const Expr *score =
            expr_substitute(pool, plan->stage->attention.score, (Bindings){.items = &item});
        const Expr *key = expr_add(pool, block.first, vector_loop_lanes(tile, &loop, 0));
        score = attention_at(tile, score, (AttentionPoint){query, key});
        if (lowering->mask) {
            score =
                expr_select(pool, lowering->mask, score, expr_float(pool, ELEMENT_F32, -INFINITY));
        }
        Value scores = loop_splat(kernel, lower_expr(lowering, score), lanes);
        attention_store(tile, panel_at(tile, plan->scores, row, loop.first), scores);
        Value so_far = loop_get(kernel, maximum);
        loop_set(kernel, maximum, loop_binary(kernel, OP_MAXIMUM, scores, so_far));
    }
    return fold_lanes(kernel, OP_MAXIMUM, loop_get(kernel, maximum));
}

// Takes a block into the softmax of each query of a group. That leaves their weights as the scores,
// and at the start of the spare row, what is left of the earlier weights.
static void update_softmax(const AttentionTile *tile, const Expr *group, KeyBlock block) {
    ExprPool *pool = tile->pool;
    Kernel *kernel = tile->kernel;
    const CpuAttention *plan = tile->plan;
    const Expr *row = NULL;
    const Expr *query = attention_for_queries(tile, group, &row);
    const Expr *own = expr_add(pool, expr_times(pool, group, plan->group), row);
    const Expr *maximum_address = panel_from(tile, plan->maxima, own).start;
    const Expr *total_address = panel_from(tile, plan->totals, own).start;
    Value before = attention_load(tile, maximum_address, plan->lanes);
    Value maximum = score_row(tile, query, row, block, before);
    attention_store(tile, maximum_address, maximum);
    Value scale = attention_weight(tile, before, maximum);
    attention_store(tile, panel_from(tile, plan->spare, row).start, scale);
    Value kept = attention_load(tile, total_address, plan->lanes);
    Value total = loop_variable(kernel, loop_binary(kernel, OP_MULTIPLY, kept, scale));

    const Expr *turn = lower_for(tile->lowering, expr_ceil_divide(pool, block.count, plan->lanes));
    const Expr *address = panel_at(tile, plan->scores, row, expr_times(pool, turn, plan->lanes));
    Value weights = attention_weight(tile, attention_load(tile, address, plan->lanes), maximum);
    attention_store(tile, address, weights);
    loop_set(kernel, total, loop_binary(kernel, OP_ADD, loop_get(kernel, total), weights));
    lower_end(tile->lowering);
    attention_store(tile, total_address, loop_get(kernel, total));
    lower_end(tile->lowering);
}

// Fetches some of the next block's keys, while a loop's body works on value `number` of this one.
// Where the bodies are alike, they together go through the keys in the order of memory.
static void prefetch_keys(const AttentionTile *tile, KeyBlock block, VectorLoop loop,
                          const Expr *number) {
    ExprPool *pool = tile->pool;
    const CpuAttention *plan = tile->plan;
    const Expr *width = expr_size(pool, (int64_t)loop.width * plan->lanes);
    if (expr_is(expr_remainder(pool, loop.extent, width), 0)) {
        const Expr *bodies = expr_divide(pool, loop.extent, width);
        const Expr *before =
            expr_times(pool, expr_divide(pool, loop.first, width), plan->block_keys);
        const Expr *turn = expr_add(pool, before, number);
        number = expr_divide(pool, turn, bodies);
        loop.first = expr_multiply(pool, expr_remainder(pool, turn, bodies), width);
    }
    const Expr *key = expr_add(pool, expr_plus(pool, block.first, plan->block_keys), number);
    for (int i = 0; i < loop.count; i++) {
        attention_prefetch(tile, plan->stage->attention.key, key, &loop, i);
    }
}

// If whole values are zero unless a condition holds, as those past a sequence's end are, returns it
// and takes it out of `value`.
static const Expr *take_condition(ExprPool *pool, const Expr **value) {
    const Expr *inner = (*value)->op == OP_CONVERT ? (*value)->operands[0] : *value;
    if (inner->op != OP_SELECT || inner->operands[0]->indices >> ATTENTION_CHANNELS & 1 ||
        inner->operands[2] != expr_float(pool, inner->type, 0)) {
        return expr_boolean(pool, true);
    }
    *value = expr_convert(pool, (*value)->type, inner->operands[1]);
    return inner->operands[0];
}

// Adds a block's values to the sums of a group, for the channels of a loop's body.
static void multiply_values(const AttentionTile *tile, const Expr *first_row, KeyBlock block,
                            const VectorLoop *loop) {
    ExprPool *pool = tile->pool;
    Kernel *kernel = tile->kernel;
    const CpuAttention *plan = tile->plan;
    const Expr *addresses[MOST_GROUP][MOST_ATTENTION_SUMS];
    Value sums[MOST_GROUP][MOST_ATTENTION_SUMS];
    for (int r = 0; r < plan->group; r++) {
        const Expr *start = panel_from(tile, plan->spare, expr_size(pool, r)).start;
        Value scale = attention_load(tile, start, plan->lanes);
        for (int i = 0; i < loop->count; i++) {
            addresses[r][i] = panel_at(tile, plan->sums, expr_plus(pool, first_row, r),
                                       vector_loop_start(tile, loop, i));
            Value before = attention_load(tile, addresses[r][i], plan->lanes);
            sums[r][i] = loop_variable(kernel, loop_binary(kernel, OP_MULTIPLY, before, scale));
        }
    }
    const Expr *number = lower_for(tile->lowering, block.count);
    const Expr *key = expr_add(pool, block.first, number);
    prefetch_keys(tile, block, *loop, number);
    const Expr *values = plan->stage->attention.value;
    const Expr *counts = take_condition(pool, &values);
    lower_if(tile->lowering, attention_at(tile, counts, (AttentionPoint){.key = key}));
    Value weights[MOST_GROUP];
    for (int r = 0; r < plan->group; r++) {
        weights[r] =
            attention_load(tile, panel_at(tile, plan->scores, expr_size(pool, r), number), 1);
    }
    for (int i = 0; i < loop->count; i++) {
        AttentionPoint point = {NULL, key, vector_loop_lanes(tile, loop, i)};
        Value value = attention_vector(tile, values, point);
        for (int r = 0; r < plan->group; r++) {
            loop_add_product(kernel, sums[r][i], weights[r], value);
        }
    }
    tiling_close(tile->lowering, 2);
    for (int r = 0; r < plan->group; r++) {
        for (int i = 0; i < loop->count; i++) {
            attention_store(tile, addresses[r][i], loop_get(kernel, sums[r][i]));
        }
    }
}

static void store_groups(const AttentionTile *tile) {
    ExprPool *pool = tile->pool;
    const CpuAttention *plan = tile->plan;
    const Expr *group = lower_for(tile->lowering, tile->groups);
    const Expr *row = NULL;
    const Expr *query = attention_for_results(tile, group, &row);
    row = expr_add(pool, expr_times(pool, group, plan->group), row);
    Value totals = attention_load(tile, panel_from(tile, plan->totals, row).start, plan->lanes);
    Value maximum = attention_load(tile, panel_from(tile, plan->maxima, row).start, 1);
    attention_store_row(tile, query, panel_from(tile, plan->sums, row).start,
                        fold_lanes(tile->kernel, OP_ADD, totals), maximum);
    tiling_close(tile->lowering, 2);
}

void attention_emit_decode(const AttentionTile *tile) {
    ExprPool *pool = tile->pool;
    const CpuAttention *plan = tile->plan;
    const Expr *rows = expr_times(pool, tile->groups, plan->group);
    attention_fill(tile, plan->sums, rows, 0);
    attention_fill(tile, plan->maxima, rows, -FLT_MAX);
    attention_fill(tile, plan->totals, rows, 0);
    const Expr *group = lower_for(tile->lowering, tile->groups);
    attention_copy_queries(tile, group,
                           panel_from(tile, plan->queries, expr_times(pool, group, plan->group)));
    lower_end(tile->lowering);

    KeyBlock block = attention_for_blocks(tile);
    group = lower_for(tile->lowering, tile->groups);
    block = attention_if_needed(tile, group, block);
    const Expr *first_row = expr_times(pool, group, plan->group);
    multiply_keys(tile, first_row, block);
    update_softmax(tile, group, block);
    VectorLoop loop = {plan->stage->domain.dims[ATTENTION_CHANNELS], plan->value_tile};
    while (vector_loop_next(tile, &loop)) {
        multiply_values(tile, first_row, block, &loop);
    }
    tiling_close(tile->lowering, 3);
    store_groups(tile);
}
