// Chooses attention's method, tiles and blocks, and lays out its scratch.
#include "base/integer.h"
#include "compiler/cpu/schedule/attention.h"
#include "compiler/cpu/schedule/vectors.h"

enum {
    LINE_ELEMENTS = CACHE_LINE_BYTES / sizeof(float),
    PREFILL_VECTORS = 2, // of queries, in a register tile
    DECODE_GROUP = 4,
    DECODE_TILE_QUERIES = 12,
    // A tile has more queries than the least only while there are enough tiles, and while its
    // queries and sums take no more than this share of the cache.
    LEAST_TILE_QUERIES = 64,
    MOST_TILE_QUERIES = 512,
    ENOUGH_TILES = 32,
    CACHE_SHARE = 2,
    BLOCK_KEYS = 64,
    LEAST_BLOCK_KEYS = 16,
    MOST_BLOCK_BYTES = 64 << 10, // of the keys and values that are copied to scratch
};

static const Expr *key_counter(ExprPool *pool, const Node *stage) {
    return expr_counter(pool, OP_STEP, ATTENTION_KEYS, stage->steps.dims[ATTENTION_KEYS]);
}

static const Expr *feature_counter(ExprPool *pool, const Node *stage, const Expr *factor) {
    return factor == stage->attention.value
               ? expr_counter(pool, OP_INDEX, ATTENTION_CHANNELS,
                              stage->domain.dims[ATTENTION_CHANNELS])
               : expr_counter(pool, OP_STEP, ATTENTION_DEPTH, stage->steps.dims[ATTENTION_DEPTH]);
}

const Expr *attention_source(ExprPool *pool, const Node *stage, const Expr *factor) {
    ExprList parts = {0};
    expr_list_parts(pool, &factor, 1, &parts);
    FOR_EACH (part, parts) {
        if ((*part)->op == OP_LOAD && depends_on(*part, feature_counter(pool, stage, factor))) {
            return *part;
        }
    }
    return NULL;
}

static bool lies_along_keys(ExprPool *pool, const Node *stage, const Expr *load) {
    const Expr *key = key_counter(pool, stage);
    return load && load->op == OP_LOAD && key->steps && is_contiguous(pool, load->operands[0], key);
}

static bool is_transposed(ExprPool *pool, const Node *stage, const Expr *factor) {
    const Expr *load = attention_source(pool, stage, factor);
    return lies_along_keys(pool, stage, load) &&
           !is_contiguous(pool, load->operands[0], feature_counter(pool, stage, factor));
}

// Lists the largest parts of a score that f32 can hold and that load rows of a mask.
static void find_masks(Graph *graph, CpuAttention *plan, const Expr *expr, int depth) {
    enum { MOST_DEPTH = 8 };
    if (!(expr->uses & USES_TENSOR) || !expr->steps || !(expr->indices >> ATTENTION_QUERIES & 1) ||
        plan->masks.count == MOST_STAGED_MASKS || depth > MOST_DEPTH) {
        return;
    }
    if (expr->uses & USES_ITEM) {
        for (int i = 0; i < expr->count; i++) {
            find_masks(graph, plan, expr->operands[i], depth + 1);
        }
        return;
    }
    ExprList parts = {0};
    expr_list_parts(graph->pool, &expr, 1, &parts);
    bool loads_rows = false;
    FOR_EACH (part, parts) {
        loads_rows |= ((*part)->indices >> ATTENTION_QUERIES & 1) &&
                      lies_along_keys(graph->pool, plan->stage, *part);
    }
    if (loads_rows &&
        (expr->type == ELEMENT_I1 || (element_is_float(expr->type) && expr->type != ELEMENT_F64))) {
        PUSH(graph->arena, &plan->masks, expr);
    }
}

// The sums that fit in the registers beside `others`.
static int sums_beside(const Machine *machine, int others) {
    int free = machine->registers - others - (machine->fused_multiply_add ? 1 : 2);
    return (int)smaller(free, MOST_ATTENTION_SUMS);
}

static void choose_decoding(CpuAttention *plan, const Machine *machine, Chooser *chooser) {
    const Expr *queries = plan->stage->domain.dims[ATTENTION_QUERIES];
    int group = attention_group_size(queries, DECODE_GROUP);
    plan->group = (int)choose_number(chooser, "group_queries", group, 1, DECODE_GROUP);
    int most = sums_beside(machine, plan->group) / plan->group;
    // The loop over a key's features is unrolled, and spills unless it has registers to spare.
    plan->score_tile = machine->registers >= (4 + 2) * plan->group ? 4 : 2;
    plan->value_tile = 1 << (31 - __builtin_clz((unsigned)smaller(most, 8)));
    plan->most_groups = ceil_divide(DECODE_TILE_QUERIES, plan->group);
}

// A key and its value, or a query and its sums.
static int64_t row_bytes(const Node *stage) {
    return (int64_t)sizeof(float) * (expr_estimate(stage->steps.dims[ATTENTION_DEPTH]) +
                                     expr_estimate(stage->domain.dims[ATTENTION_CHANNELS]));
}

static void choose_prefill(CpuAttention *plan, const Machine *machine, Chooser *chooser) {
    const Node *stage = plan->stage;
    plan->group = PREFILL_VECTORS * plan->lanes;
    int most = sums_beside(machine, PREFILL_VECTORS) / PREFILL_VECTORS;
    plan->score_tile = plan->value_tile = (int)choose_number(chooser, "tile_rows", most, 1, most);
    int64_t queries = expr_estimate(stage->domain.dims[ATTENTION_QUERIES]);
    int64_t batch = expr_estimate(stage->domain.dims[ATTENTION_BATCH]);
    bool is_known = expr_is_constant(stage->domain.dims[ATTENTION_QUERIES]);
    int64_t tile = is_known ? MOST_TILE_QUERIES : 2 * LEAST_TILE_QUERIES;
    while (tile > LEAST_TILE_QUERIES &&
           ((is_known && ceil_divide(queries, tile) < ceil_divide(ENOUGH_TILES, batch)) ||
            row_bytes(stage) > machine->cache_bytes / CACHE_SHARE / tile)) {
        tile /= 2;
    }
    plan->most_groups =
        choose_power_of_two(chooser, "tile_queries", tile, plan->group, MOST_TILE_QUERIES) /
        plan->group;
    bool has_blocks = stage->attention.span->max > 4 * plan->block_keys;
    plan->prefetches = choose_flag(
        chooser, "prefetch", has_blocks && !plan->keys_transposed && !plan->values_transposed);
}

typedef struct {
    ExprPool *pool;
    const Expr *end;
} Scratch;

static const Expr *whole_lines(ExprPool *pool, const Expr *elements) {
    return expr_times(pool, expr_ceil_divide(pool, elements, LINE_ELEMENTS), LINE_ELEMENTS);
}

// An odd number of lines, so that a column does not crowd into a few sets of the cache.
static const Expr *odd_lines(ExprPool *pool, const Expr *elements) {
    const Expr *pairs =
        expr_divide(pool, whole_lines(pool, elements), expr_size(pool, 2 * LINE_ELEMENTS));
    return expr_plus(pool, expr_times(pool, pairs, 2 * LINE_ELEMENTS), LINE_ELEMENTS);
}

static Panel add_panel(Scratch *scratch, const Expr *rows, const Expr *pitch) {
    Panel panel = {scratch->end, pitch};
    scratch->end = expr_add(scratch->pool, scratch->end,
                            whole_lines(scratch->pool, expr_multiply(scratch->pool, rows, pitch)));
    return panel;
}

// A block of keys or values, as it lies in memory.
static Panel add_block(Scratch *scratch, const Expr *keys, const Expr *features, bool transposed) {
    return add_panel(scratch, transposed ? features : keys,
                     odd_lines(scratch->pool, transposed ? keys : features));
}

// Returns its elements.
static const Expr *lay_out_scratch(ExprPool *pool, CpuAttention *plan) {
    Scratch scratch = {pool, expr_size(pool, 0)};
    const Expr *depth = whole_lines(pool, plan->stage->steps.dims[ATTENTION_DEPTH]);
    const Expr *channels = whole_lines(pool, plan->stage->domain.dims[ATTENTION_CHANNELS]);
    const Expr *group = expr_size(pool, plan->group);
    const Expr *groups = expr_size(pool, smaller(plan->most_groups, plan->groups->max));
    const Expr *keys = expr_size(pool, plan->block_keys + LINE_ELEMENTS); // with a tile's overhang
    if (plan->decodes) {
        const Expr *rows = expr_multiply(pool, groups, group);
        const Expr *lanes = expr_size(pool, plan->lanes);
        plan->queries = add_panel(&scratch, rows, depth);
        plan->sums = add_panel(&scratch, rows, channels);
        plan->maxima = add_panel(&scratch, rows, lanes);
        plan->totals = add_panel(&scratch, rows, lanes);
        plan->scores = add_panel(&scratch, group, keys);
        plan->spare = add_panel(&scratch, group, expr_multiply(pool, keys, lanes));
    } else {
        plan->queries = add_panel(&scratch, expr_multiply(pool, groups, depth), group);
        plan->sums = add_panel(&scratch, expr_multiply(pool, groups, channels), group);
        plan->maxima = add_panel(&scratch, groups, group);
        plan->totals = add_panel(&scratch, groups, group);
        plan->scores = add_panel(&scratch, keys, group);
        for (int i = 0; i < plan->masks.count; i++) {
            plan->staged[i] = add_panel(&scratch, keys, group);
        }
        plan->keys = add_block(&scratch, keys, depth, plan->keys_transposed);
        plan->values = add_block(&scratch, keys, channels, plan->values_transposed);
        const Expr *widest = expr_maximum(pool, expr_maximum(pool, depth, channels), keys);
        plan->spare = add_panel(&scratch, group, widest);
    }
    plan->bounds =
        add_panel(&scratch, groups, expr_size(pool, 2 * sizeof(int64_t) / sizeof(float))).start;
    return scratch.end;
}

Schedule cpu_attention_schedule(const Executable *executable, const Machine *machine,
                                Chooser *chooser) {
    Graph *graph = executable->graph;
    ExprPool *pool = graph->pool;
    const Node *stage = graph->body.nodes.items[0];
    CpuAttention *plan = NEW(graph->arena, CpuAttention);
    *plan = (CpuAttention){stage, machine->vector_bytes / (int)sizeof(float)};
    plan->keys_transposed = is_transposed(pool, stage, stage->attention.key);
    plan->values_transposed = is_transposed(pool, stage, stage->attention.value);
    choose_kind(chooser, "attention");
    plan->decodes = choose_flag(chooser, "decode",
                                stage->attention.few_queries && !plan->keys_transposed &&
                                    !plan->values_transposed);
    bool is_wide = !plan->decodes && row_bytes(stage) > MOST_BLOCK_BYTES / BLOCK_KEYS;
    plan->block_keys = choose_power_of_two(chooser, "block_keys", BLOCK_KEYS >> is_wide,
                                           LEAST_BLOCK_KEYS, ATTENTION_SPLIT_KEYS);
    (plan->decodes ? choose_decoding : choose_prefill)(plan, machine, chooser);
    if (!plan->decodes) {
        find_masks(graph, plan, stage->attention.score, 0);
    }
    plan->groups = expr_ceil_divide(pool, stage->domain.dims[ATTENTION_QUERIES], plan->group);
    plan->query_tiles = expr_ceil_divide(pool, plan->groups, plan->most_groups);
    plan->tile_groups =
        expr_divide(pool, expr_plus(pool, expr_add(pool, plan->groups, plan->query_tiles), -1),
                    plan->query_tiles);
    Launch launch = {expr_multiply(pool, stage->domain.dims[ATTENTION_BATCH], plan->query_tiles)};
    launch.scratch_bytes = expr_times(pool, lay_out_scratch(pool, plan), sizeof(float));
    return (Schedule){launch, attention_emit_tiles, plan};
}
