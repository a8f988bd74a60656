#include "compiler/cpu/schedule/attention.h"

#include "compiler/loop/arithmetic.h"

enum { COPIED_VECTORS = 8 }; // in one turn of a loop

const Expr *panel_at(const AttentionTile *tile, Panel panel, const Expr *line, const Expr *offset) {
    return expr_add(tile->pool, panel_from(tile, panel, line).start, offset);
}

Panel panel_from(const AttentionTile *tile, Panel panel, const Expr *row) {
    panel.start = expr_add(tile->pool, panel.start, expr_multiply(tile->pool, row, panel.pitch));
    return panel;
}

Value attention_load(const AttentionTile *tile, const Expr *address, int lanes) {
    return loop_load(tile->kernel, tile->scratch, lower_expr(tile->lowering, address), NULL, lanes);
}

void attention_store(const AttentionTile *tile, const Expr *address, Value value) {
    loop_store(tile->kernel, tile->scratch, lower_expr(tile->lowering, address), NULL, value);
}

Value attention_splat(const AttentionTile *tile, double number) {
    return loop_splat(tile->kernel, loop_float(tile->kernel, ELEMENT_F32, number),
                      tile->plan->lanes);
}

void attention_fill(const AttentionTile *tile, Panel panel, const Expr *rows, double number) {
    ExprPool *pool = tile->pool;
    for (VectorLoop loop = {expr_multiply(pool, rows, panel.pitch), 1};
         vector_loop_next(tile, &loop);) {
        attention_store(tile, expr_add(pool, panel.start, loop.first),
                        attention_splat(tile, number));
    }
}

Value attention_weight(const AttentionTile *tile, Value score, Value maximum) {
    Value lowered[3] = {loop_binary(tile->kernel, OP_SUBTRACT, score, maximum)};
    return loop_compute(tile->kernel, OP_FAST_EXP, ELEMENT_F32, ELEMENT_F32, lowered);
}

const Expr *attention_let(const AttentionTile *tile, const Expr *number, const Expr *extent) {
    return expr_is_size(number)
               ? number
               : lower_wrap_position(tile->lowering, lower_expr(tile->lowering, number), extent);
}

const Expr *attention_first_query(const AttentionTile *tile, const Expr *group) {
    const Expr *number =
        attention_let(tile, expr_add(tile->pool, tile->first_group, group), tile->plan->groups);
    return expr_times(tile->pool, number, tile->plan->group);
}

const Expr *attention_at(const AttentionTile *tile, const Expr *expr, AttentionPoint point) {
    const Expr *indices[] = {tile->batch, point.query, point.feature};
    const Expr *steps[] = {point.key, point.feature};
    return expr_substitute(tile->pool, expr, (Bindings){indices, steps});
}

Value attention_vector(const AttentionTile *tile, const Expr *expr, AttentionPoint point) {
    ExprPool *pool = tile->pool;
    expr = expr_convert(pool, ELEMENT_F32, attention_at(tile, expr, point));
    if (tile->lowering->mask) {
        expr = expr_select(pool, tile->lowering->mask, expr, expr_float(pool, ELEMENT_F32, 0));
    }
    return loop_splat(tile->kernel, lower_expr(tile->lowering, expr), tile->plan->lanes);
}

const Expr *vector_loop_start(const AttentionTile *tile, const VectorLoop *loop, int vector) {
    return expr_plus(tile->pool, loop->first, (int64_t)vector * tile->plan->lanes);
}

const Expr *vector_loop_lanes(const AttentionTile *tile, const VectorLoop *loop, int vector) {
    ExprPool *pool = tile->pool;
    const Expr *lane = expr_counter(pool, OP_LANE, 0, expr_size(pool, tile->plan->lanes));
    return expr_add(pool, vector_loop_start(tile, loop, vector), lane);
}

// So many turns of `count` vectors each, from vector `first` on.
typedef struct {
    const Expr *first, *turns;
    int count;
    const Expr *mask;
} Bodies;

// False if there are none.
static bool start_bodies(const AttentionTile *tile, VectorLoop *loop, Bodies bodies) {
    ExprPool *pool = tile->pool;
    if (expr_is(bodies.turns, 0) || bodies.count == 0) {
        return false;
    }
    loop->is_open = !expr_is(bodies.turns, 1);
    const Expr *turn = loop->is_open ? lower_for(tile->lowering, bodies.turns) : expr_size(pool, 0);
    const Expr *vector = expr_add(pool, bodies.first, expr_times(pool, turn, bodies.count));
    loop->first = expr_times(pool, vector, tile->plan->lanes);
    loop->count = bodies.count;
    tile->lowering->mask = bodies.mask;
    return true;
}

bool vector_loop_next(const AttentionTile *tile, VectorLoop *loop) {
    ExprPool *pool = tile->pool;
    if (loop->is_open) {
        lower_end(tile->lowering);
    }
    loop->is_open = false;
    tile->lowering->mask = NULL;
    const Expr *lanes = expr_size(pool, tile->plan->lanes);
    const Expr *width = expr_size(pool, loop->width);
    const Expr *whole = expr_divide(pool, loop->extent, lanes);
    const Expr *turns = expr_divide(pool, whole, width);
    const Expr *left = expr_remainder(pool, whole, width);
    const Expr *one = expr_size(pool, 1);
    const Expr *rest = expr_remainder(pool, loop->extent, lanes);
    bool is_static = expr_is_constant(left);
    const Bodies phases[] = {
        {expr_size(pool, 0), turns, loop->width},
        {expr_multiply(pool, turns, width), is_static ? one : left,
         is_static ? (int)left->value : 1},
        {whole, expr_minimum(pool, rest, one), 1,
         expr_less(pool, expr_counter(pool, OP_LANE, 0, lanes), rest)},
    };
    while (loop->phase < (int)COUNT_OF(phases)) {
        if (start_bodies(tile, loop, phases[loop->phase++])) {
            return true;
        }
    }
    return false;
}

void attention_prefetch(const AttentionTile *tile, const Expr *factor, const Expr *key,
                        const VectorLoop *loop, int number) {
    const Expr *load = attention_source(tile->pool, tile->plan->stage, factor);
    if (!load || (load->operands[0]->uses & USES_TENSOR) ||
        number * tile->plan->lanes * element_info(load->type)->bytes % CACHE_LINE_BYTES != 0) {
        return;
    }
    AttentionPoint point = {.key = key, .feature = vector_loop_start(tile, loop, number)};
    loop_prefetch(tile->kernel, tile->kernel->memories.items[load->tensor->id],
                  lower_expr(tile->lowering, attention_at(tile, load->operands[0], point)),
                  tile->plan->decodes ? 1 : 2);
}

void attention_copy_row(const AttentionTile *tile, const Expr *expr, AttentionPoint point,
                        const Expr *first_key, const Expr *extent, const Expr *address) {
    ExprPool *pool = tile->pool;
    VectorLoop loop = {extent, expr_is_constant(extent) ? COPIED_VECTORS : 1};
    while (vector_loop_next(tile, &loop)) {
        for (int i = 0; i < loop.count; i++) {
            const Expr *along = vector_loop_lanes(tile, &loop, i);
            *(first_key ? &point.key : &point.feature) =
                first_key ? expr_add(pool, first_key, along) : along;
            Value vector = attention_vector(tile, expr, point);
            attention_store(tile, expr_add(pool, address, vector_loop_start(tile, &loop, i)),
                            vector);
        }
    }
}

// `number`, or the last before `end` if it is past that.
static const Expr *clamped(const AttentionTile *tile, const Expr *number, const Expr *end) {
    return attention_let(tile, expr_minimum(tile->pool, number, expr_plus(tile->pool, end, -1)),
                         end);
}

const Expr *attention_for_queries(const AttentionTile *tile, const Expr *group, const Expr **row) {
    const Expr *first = attention_first_query(tile, group);
    *row = lower_for(tile->lowering, expr_size(tile->pool, tile->plan->group));
    return clamped(tile, expr_add(tile->pool, first, *row),
                   tile->plan->stage->domain.dims[ATTENTION_QUERIES]);
}

void attention_copy_queries(const AttentionTile *tile, const Expr *group, Panel panel) {
    const Node *stage = tile->plan->stage;
    const Expr *row = NULL;
    AttentionPoint point = {attention_for_queries(tile, group, &row)};
    attention_copy_row(tile, stage->attention.query, point, NULL,
                       stage->steps.dims[ATTENTION_DEPTH], panel_from(tile, panel, row).start);
    lower_end(tile->lowering);
}

const Expr *attention_for_results(const AttentionTile *tile, const Expr *group, const Expr **row) {
    ExprPool *pool = tile->pool;
    const Expr *queries = tile->plan->stage->domain.dims[ATTENTION_QUERIES];
    const Expr *first = attention_first_query(tile, group);
    const Expr *most = expr_size(pool, tile->plan->group);
    *row = lower_for_range(tile->lowering, expr_size(pool, 0),
                           expr_minimum(pool, expr_subtract(pool, queries, first), most), 1, most);
    return attention_let(tile, expr_add(pool, first, *row), queries);
}

void attention_store_row(const AttentionTile *tile, const Expr *query, const Expr *sums,
                         Value total, Value maximum) {
    Lowering *lowering = tile->lowering;
    const Node *stage = tile->plan->stage;
    const Expr *states[] = {
        [ATTENTION_TOTAL] = lower_wrap(lowering, ELEMENT_F32, total),
        [ATTENTION_MAXIMUM] = lower_wrap(lowering, ELEMENT_F32, maximum),
    };
    for (VectorLoop loop = {stage->domain.dims[ATTENTION_CHANNELS], 1};
         vector_loop_next(tile, &loop);) {
        Value sum = attention_load(tile, expr_add(tile->pool, sums, loop.first), tile->plan->lanes);
        states[ATTENTION_SUM] = lower_wrap(lowering, ELEMENT_F32, sum);
        const Expr *indices[] = {tile->batch, query, vector_loop_lanes(tile, &loop, 0)};
        lower_results(lowering, stage, (Bindings){indices, .states = states});
    }
}

static bool bounds_vary(const AttentionTile *tile) {
    const Attention *attention = &tile->plan->stage->attention;
    return (attention->first->indices | attention->end->indices) >> ATTENTION_QUERIES & 1;
}

// A bound, which lies from 0 to the number of keys.
static const Expr *as_bound(const AttentionTile *tile, Value value) {
    const Expr *keys = tile->plan->stage->steps.dims[ATTENTION_KEYS];
    return lower_wrap_position(tile->lowering, loop_convert(tile->kernel, ELEMENT_INDEX, value),
                               expr_plus(tile->pool, keys, 1));
}

static Value bound_address(const AttentionTile *tile, const Expr *group, int side) {
    return lower_expr(tile->lowering,
                      expr_plus(tile->pool, expr_times(tile->pool, group, 2), side));
}

// Variables for a first key and an end, which hold no key yet.
static void start_bounds(const AttentionTile *tile, Value bounds[2]) {
    const Expr *keys = tile->plan->stage->steps.dims[ATTENTION_KEYS];
    bounds[0] = loop_variable(tile->kernel, lower_expr(tile->lowering, keys));
    bounds[1] = loop_variable(tile->kernel, loop_index(tile->kernel, 0));
}

static void widen_bound(Kernel *kernel, const Value bounds[2], int side, Value bound) {
    Value before = loop_get(kernel, bounds[side]);
    loop_set(kernel, bounds[side],
             loop_binary(kernel, side ? OP_MAXIMUM : OP_MINIMUM, before, bound));
}

static void include_query(const AttentionTile *tile, const Value bounds[2], const Expr *query) {
    const Attention *attention = &tile->plan->stage->attention;
    for (int side = 0; side < 2; side++) {
        const Expr *bound = side ? attention->end : attention->first;
        widen_bound(tile->kernel, bounds, side,
                    lower_expr(tile->lowering, attention_at(tile, bound, (AttentionPoint){query})));
    }
}

static void include_groups(const AttentionTile *tile, const Value bounds[2]) {
    Kernel *kernel = tile->kernel;
    const Expr *group = lower_for(tile->lowering, tile->groups);
    Value own[2];
    start_bounds(tile, own);
    const Expr *row = NULL;
    include_query(tile, own, attention_for_queries(tile, group, &row));
    lower_end(tile->lowering);
    for (int side = 0; side < 2; side++) {
        Value bound = loop_get(kernel, own[side]);
        widen_bound(kernel, bounds, side, bound);
        Value address = bound_address(tile, group, side);
        loop_store(kernel, tile->bounds, address, NULL, loop_convert(kernel, ELEMENT_I64, bound));
    }
    lower_end(tile->lowering);
}

// The keys of a block from `first` that come before `end`.
static KeyBlock block_before(const AttentionTile *tile, const Expr *first, const Expr *end) {
    ExprPool *pool = tile->pool;
    const Expr *most = expr_size(pool, tile->plan->block_keys);
    const Expr *count = expr_minimum(pool, expr_subtract(pool, end, first), most);
    return (KeyBlock){first, attention_let(tile, count, expr_plus(pool, most, 1))};
}

// Blocks start at multiples of their size, so that a query rounds alike in any tile.
KeyBlock attention_for_blocks(const AttentionTile *tile) {
    ExprPool *pool = tile->pool;
    int64_t size = tile->plan->block_keys;
    Value bounds[2];
    start_bounds(tile, bounds);
    if (bounds_vary(tile)) {
        include_groups(tile, bounds);
    } else {
        include_query(tile, bounds, NULL);
    }
    const Expr *first = as_bound(tile, loop_get(tile->kernel, bounds[0]));
    const Expr *end = as_bound(tile, loop_get(tile->kernel, bounds[1]));
    const Expr *keys = tile->plan->stage->steps.dims[ATTENTION_KEYS];
    const Expr *block =
        lower_for_range(tile->lowering, expr_divide(pool, first, expr_size(pool, size)),
                        expr_ceil_divide(pool, end, size), 1, expr_ceil_divide(pool, keys, size));
    return block_before(tile, expr_times(pool, block, size), end);
}

KeyBlock attention_if_needed(const AttentionTile *tile, const Expr *group, KeyBlock block) {
    ExprPool *pool = tile->pool;
    if (!bounds_vary(tile)) {
        lower_for(tile->lowering, expr_size(pool, 1));
        return block;
    }
    const Expr *bounds[2];
    for (int side = 0; side < 2; side++) {
        Value address = bound_address(tile, group, side);
        bounds[side] = as_bound(tile, loop_load(tile->kernel, tile->bounds, address, NULL, 1));
    }
    const Expr *has_begun = expr_less(pool, bounds[0], expr_add(pool, block.first, block.count));
    lower_if(tile->lowering, expr_and(pool, has_begun, expr_less(pool, block.first, bounds[1])));
    return block_before(tile, block.first, bounds[1]);
}

const Expr *attention_key(const AttentionTile *tile, KeyBlock block, const Expr *number) {
    return clamped(tile, expr_add(tile->pool, block.first, number),
                   tile->plan->stage->steps.dims[ATTENTION_KEYS]);
}

static const Memory *add_scratch(Lowering *lowering, ElementType type, const Expr *start) {
    Memory *memory = loop_memory(lowering->kernel, MEMORY_LOCAL, type);
    memory->written = true;
    memory->offset = lower_expr(lowering, expr_times(lowering->pool, start, sizeof(float)));
    return memory;
}

void attention_emit_tiles(Lowering *lowering, const Schedule *schedule) {
    ExprPool *pool = lowering->pool;
    Kernel *kernel = lowering->kernel;
    const CpuAttention *plan = schedule->plan;
    AttentionTile tile = {lowering, pool, kernel, plan};
    tile.scratch = add_scratch(lowering, ELEMENT_F32, expr_size(pool, 0));
    tile.bounds = add_scratch(lowering, ELEMENT_I64, plan->bounds);
    Value first = loop_builtin(kernel, BUILTIN_FIRST_TILE);
    Value end = loop_builtin(kernel, BUILTIN_END_TILE);
    const Expr *number = lower_wrap_position(
        lowering, loop_for(kernel, first, end, loop_index(kernel, 1)), schedule->launch.tiles);
    tile.batch = attention_let(&tile, expr_divide(pool, number, plan->query_tiles),
                               plan->stage->domain.dims[ATTENTION_BATCH]);
    // Under a causal mask the last queries take longest, so they go first.
    const Expr *place = expr_subtract(pool, expr_plus(pool, plan->query_tiles, -1),
                                      expr_remainder(pool, number, plan->query_tiles));
    tile.first_group =
        attention_let(&tile, expr_multiply(pool, place, plan->tile_groups), plan->groups);
    const Expr *left = expr_subtract(pool, plan->groups, tile.first_group);
    tile.groups = attention_let(&tile, expr_minimum(pool, left, plan->tile_groups),
                                expr_size(pool, plan->most_groups + 1));
    (plan->decodes ? attention_emit_decode : attention_emit_prefill)(&tile);
    lower_end(lowering);
}
