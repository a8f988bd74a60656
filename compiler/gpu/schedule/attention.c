#include "compiler/gpu/schedule/attention.h"

#include <float.h>
#include <math.h>

#include "base/integer.h"
#include "compiler/gpu/schedule/gemm.h"
#include "compiler/loop/arithmetic.h"

enum {
    ENOUGH_TILES = 64,
    ATTENTION_CHUNK = 32,
    MOST_QUADS = 16, // of a row of scores, for one invocation
};

// Queries by the keys of a block, and queries by channels. Of each kind, the largest come first.
static const struct {
    GpuKind kind; // that it suits
    GpuTile scores, mix;
} TILINGS[] = {
    {GPU_SOFTWARE, {64, 64, 8, 8, 128}, {64, 128, 8, 8, 128}},
    {GPU_SOFTWARE, {64, 64, 8, 8, 64}, {64, 64, 8, 8, 64}},
    {GPU_SOFTWARE, {64, 64, 8, 8, 64}, {64, 32, 8, 8, 64}},
    {GPU_SOFTWARE, {32, 64, 8, 8, 32}, {32, 64, 8, 8, 32}},
    {GPU_SOFTWARE, {32, 64, 8, 8, 32}, {32, 32, 8, 8, 32}},
    {GPU_DISCRETE, {64, 64, 4, 4, 256}, {64, 128, 4, 8, 256}},
    {GPU_DISCRETE, {64, 64, 4, 4, 256}, {64, 64, 4, 4, 256}},
    {GPU_DISCRETE, {64, 64, 4, 4, 256}, {64, 32, 4, 4, 256}},
    {GPU_DISCRETE, {16, 128, 4, 4, 256}, {16, 128, 4, 4, 256}},
    {GPU_DISCRETE, {16, 128, 4, 4, 256}, {16, 64, 4, 4, 256}},
    {GPU_DISCRETE, {16, 128, 4, 4, 256}, {16, 32, 4, 4, 256}},
    {GPU_DISCRETE, {16, 64, 4, 4, 128}, {16, 64, 4, 4, 128}},
    {GPU_DISCRETE, {16, 64, 4, 4, 128}, {16, 32, 4, 4, 128}},
};

typedef struct {
    const Node *stage;
    // Over the batch, the queries and the keys, with the product as item 0.
    const Expr *score;
    GpuContraction scores; // a block of keys is one of its tiles
    GpuContraction mix;    // of one block; its factors come with the kernel
} GpuAttention;

static GpuAttention describe(Graph *graph, const Node *stage) {
    ExprPool *pool = graph->pool;
    const Attention *attention = &stage->attention;
    Node *scoring = NEW(graph->arena, Node);
    scoring->domain = shape_of(graph, stage->domain.rank, stage->domain.dims);
    scoring->domain.dims[ATTENTION_CHANNELS] = stage->steps.dims[ATTENTION_KEYS];
    scoring->steps = shape_of(graph, 1, &stage->steps.dims[ATTENTION_DEPTH]);
    const Expr **indices = shape_counters(pool, OP_INDEX, scoring->domain);
    PUSH(graph->arena, &scoring->position, shape_address(pool, scoring->domain, indices));
    const Expr *steps[] = {indices[ATTENTION_CHANNELS],
                           expr_counter(pool, OP_STEP, 0, scoring->steps.dims[0])};
    Bindings moved = {.steps = steps};
    GpuAttention plan = {stage, expr_substitute(pool, attention->score, moved)};
    const Expr *query = expr_substitute(pool, attention->query, moved);
    const Expr *key = expr_substitute(pool, attention->key, moved);
    uint32_t rows = 1U << ATTENTION_QUERIES;
    uint32_t columns = 1U << ATTENTION_CHANNELS;
    plan.scores = gpu_contraction_describe(pool, scoring, query, key, rows, columns);

    Node *mixing = node_copy(graph, stage);
    mixing->steps = shape_of(graph, 1, &stage->steps.dims[ATTENTION_KEYS]);
    plan.mix = gpu_contraction_describe(pool, mixing, expr_float(pool, ELEMENT_F32, 0),
                                        attention->value, rows, columns);
    plan.mix.rows.along_steps = true;
    return plan;
}

static int block_keys(const GpuAttention *plan) {
    return plan->scores.columns.tile;
}

static int block_pitch(const GpuAttention *plan) {
    return block_keys(plan) + GPU_LANES;
}

// The loop trips of one invocation for each block of keys.
static const Expr *block_trips(ExprPool *pool, const GpuAttention *plan) {
    int chunks = block_keys(plan) / plan->mix.chunk;
    int rounds = plan->mix.chunk / plan->mix.slices / GPU_LANES;
    return expr_plus(pool, gpu_contraction_trips(pool, &plan->scores), (chunks * (rounds + 2)) + 2);
}

static bool takes_enough_keys(Graph *graph, GpuAttention plan) {
    const Expr *depth = plan.stage->steps.dims[ATTENTION_DEPTH];
    depth = expr_is_constant(depth) ? depth : expr_size(graph->pool, ATTENTION_LEAST_DEPTH);
    plan.scores.steps.shape.dims = &depth;
    int64_t keys = smaller(plan.stage->attention.span->max,
                           round_up(GPU_KEY_ELEMENTS / larger(depth->value, ATTENTION_LEAST_DEPTH),
                                    ATTENTION_SPLIT_KEYS));
    return ceil_divide(keys, block_keys(&plan)) * block_trips(graph->pool, &plan)->value <=
           GPU_MOST_TRIPS;
}

static bool fit(Graph *graph, GpuAttention *plan, size_t tiling, const Target *target) {
    GpuTile scores = TILINGS[tiling].scores;
    // Besides the products': a block of scores, a word for each invocation, and one for each query.
    int64_t words = (target->shared_bytes / 4) - scores.invocations -
                    ((int64_t)scores.rows * (scores.columns + GPU_LANES + 1));
    plan->mix.steps.shape =
        shape_of(graph, 1, (const Expr *[]){expr_size(graph->pool, scores.columns)});
    return scores.invocations <= target->invocations &&
           gpu_contraction_fit(&plan->scores, scores, ATTENTION_CHUNK, words) &&
           gpu_contraction_fit(&plan->mix, TILINGS[tiling].mix, 2 * ATTENTION_CHUNK, words) &&
           (tiling + 1 == COUNT_OF(TILINGS) || takes_enough_keys(graph, *plan));
}

// Whether a tiling that fits is worth taking, or the next should be tried.
static bool suits(ExprPool *pool, const GpuAttention *plan, size_t tiling,
                  const GpuMachine *machine) {
    const Shape domain = plan->stage->domain;
    GpuTile mix = TILINGS[tiling].mix;
    const GpuTile *next = tiling + 1 < COUNT_OF(TILINGS) ? &TILINGS[tiling + 1].mix : NULL;
    if (next && next->columns < mix.columns &&
        next->columns >= expr_estimate(domain.dims[ATTENTION_CHANNELS])) {
        return false;
    }
    if (TILINGS[tiling].kind == GPU_SOFTWARE) {
        return machine->kind == GPU_SOFTWARE &&
               2 * expr_estimate(domain.dims[ATTENTION_QUERIES]) > mix.rows;
    }
    return mix.rows == TILINGS[COUNT_OF(TILINGS) - 1].mix.rows ||
           expr_estimate(gpu_contraction_tiles(pool, &plan->mix)) >= ENOUGH_TILES;
}

static void choose_tiling(Graph *graph, GpuAttention *plan, const Target *target,
                          const GpuMachine *machine, Chooser *chooser) {
    Options options = {0};
    size_t tilings[COUNT_OF(TILINGS)] = {0};
    int guess = -1;
    for (size_t i = 0; i < COUNT_OF(TILINGS); i++) {
        if (fit(graph, plan, i, target)) {
            guess = guess < 0 && suits(graph->pool, plan, i, machine) ? options.count : guess;
            tilings[options.count] = i;
            GpuTile mix = TILINGS[i].mix;
            const char *name =
                arena_format(graph->arena, "%dx%dx%d/%d", mix.rows, TILINGS[i].scores.columns,
                             mix.columns, mix.invocations);
            PUSH(graph->arena, &options, (Option){name});
        }
    }
    guess = guess < 0 ? options.count - 1 : guess;
    fit(graph, plan, tilings[choose_option(chooser, "tile", guess, options)], target);
    plan->scores.unrolled =
        choose_flag(chooser, "unroll_scores", gpu_contraction_unrolls(&plan->scores, machine));
    plan->mix.unrolled =
        choose_flag(chooser, "unroll_values", gpu_contraction_unrolls(&plan->mix, machine));
}

// The kernel, as it is being emitted. The invocations that share a query's scores are its parts.
typedef struct {
    Lowering *lowering;
    ExprPool *pool;
    Kernel *kernel;
    const GpuAttention *plan;
    Memory *block;    // scores, and then their weights
    Memory *partials; // one for each invocation
    Memory *scales;   // one for each query: what a block leaves of the earlier ones' weights
    int parts;
    const Expr *query, *part; // of this invocation, within the tile
    const Expr *end;          // of the keys that the tile needs
    Value maximum, total;     // variables: of the query, and of this part of it
} AttentionEmitter;

Memory *attention_local(Kernel *kernel, int64_t words) {
    Memory *memory = loop_memory(kernel, MEMORY_LOCAL, ELEMENT_F32);
    memory->size = words;
    return memory;
}

Value attention_weigh(Kernel *kernel, Value score, Value maximum) {
    Value lowered[3] = {loop_binary(kernel, OP_SUBTRACT, score, maximum)};
    return loop_compute(kernel, OP_FAST_EXP, ELEMENT_F32, ELEMENT_F32, lowered);
}

const Expr *attention_for_range(Lowering *lowering, const Node *stage, int block_keys, Value first,
                                Value end) {
    ExprPool *pool = lowering->pool;
    const Expr *keys = stage->steps.dims[ATTENTION_KEYS];
    const Expr *from = lower_wrap_position(lowering, first, expr_plus(pool, keys, 1));
    const Expr *to = lower_wrap_position(lowering, end, expr_plus(pool, keys, 1));
    return lower_for_range(lowering, expr_divide(pool, from, expr_size(pool, block_keys)),
                           expr_ceil_divide(pool, to, block_keys), 1,
                           expr_ceil_divide(pool, keys, block_keys));
}

static const Expr *wrap(const AttentionEmitter *emitter, Value value) {
    return lower_wrap(emitter->lowering, ELEMENT_F32, value);
}

static Value load(const AttentionEmitter *emitter, const Memory *memory, const Expr *address,
                  int lanes) {
    return loop_load(emitter->kernel, memory, lower_expr(emitter->lowering, address), NULL, lanes);
}

static void store(const AttentionEmitter *emitter, const Memory *memory, const Expr *address,
                  Value value) {
    loop_store(emitter->kernel, memory, lower_expr(emitter->lowering, address), NULL, value);
}

static Value fold_partials(const AttentionEmitter *emitter, Op op, Value state, const Expr *query) {
    int lanes = emitter->parts < GPU_LANES ? 1 : GPU_LANES;
    for (int part = 0; part < emitter->parts; part += lanes) {
        const Expr *first = expr_times(emitter->pool, query, emitter->parts);
        Value some = load(emitter, emitter->partials, expr_plus(emitter->pool, first, part), lanes);
        state = gpu_fold_lanes(emitter->kernel, op, state, some);
    }
    return state;
}

// Stores a number of the invocation's query, if this is its first part.
static void store_for_query(const AttentionEmitter *emitter, const Memory *memory, int64_t start,
                            Value value) {
    ExprPool *pool = emitter->pool;
    lower_if(emitter->lowering, expr_less(pool, emitter->part, expr_size(pool, 1)));
    store(emitter, memory, expr_plus(pool, emitter->query, start), value);
    lower_end(emitter->lowering);
}

static const Expr *block_address(const AttentionEmitter *emitter, const Expr *query,
                                 const Expr *key) {
    return expr_add(emitter->pool, expr_times(emitter->pool, query, block_pitch(emitter->plan)),
                    key);
}

static void keep_scores(void *context, const Gemm *gemm, const Expr *row, const Expr *column,
                        const Expr *sums) {
    const AttentionEmitter *emitter = context;
    const Expr *scores = expr_substitute(emitter->pool, emitter->plan->score,
                                         (Bindings){gemm->indices, .items = &sums});
    int lanes = lower_expr(emitter->lowering, sums)->lanes;
    Value value = loop_splat(emitter->kernel, lower_expr(emitter->lowering, scores), lanes);
    store(emitter, emitter->block, block_address(emitter, row, column), value);
}

// Turns the block's scores into weights. A NaN need not become the maximum: its weight is NaN.
static void weigh_block(const AttentionEmitter *emitter, const Expr *first_key) {
    ExprPool *pool = emitter->pool;
    Kernel *kernel = emitter->kernel;
    Lowering *lowering = emitter->lowering;
    const Expr *lane = expr_counter(pool, OP_LANE, 0, expr_size(pool, GPU_LANES));
    int quads = block_keys(emitter->plan) / GPU_LANES / emitter->parts;
    const Expr *addresses[MOST_QUADS];
    Value scores[MOST_QUADS];
    Value before = loop_get(kernel, emitter->maximum);
    Value maximum = before;
    for (int i = 0; i < quads; i++) {
        const Expr *key = expr_times(
            pool, expr_plus(pool, emitter->part, (int64_t)i * emitter->parts), GPU_LANES);
        const Expr *exists =
            expr_less(pool, expr_add(pool, expr_add(pool, first_key, key), lane), emitter->end);
        addresses[i] = block_address(emitter, emitter->query, key);
        const Expr *stored = wrap(emitter, load(emitter, emitter->block, addresses[i], GPU_LANES));
        scores[i] = lower_expr(
            lowering, expr_select(pool, exists, stored, expr_float(pool, ELEMENT_F32, -INFINITY)));
        maximum = gpu_fold_lanes(kernel, OP_MAXIMUM, maximum, scores[i]);
    }
    if (emitter->parts > 1) {
        store(emitter, emitter->partials, gpu_invocation(lowering), maximum);
        gpu_barrier(lowering);
        maximum = fold_partials(emitter, OP_MAXIMUM, NULL, emitter->query);
    }
    loop_set(kernel, emitter->maximum, maximum);
    Value scale = attention_weigh(kernel, before, maximum);
    Value total = loop_binary(kernel, OP_MULTIPLY, loop_get(kernel, emitter->total), scale);
    for (int i = 0; i < quads; i++) {
        Value weights = loop_splat(kernel, attention_weigh(kernel, scores[i], maximum), GPU_LANES);
        store(emitter, emitter->block, addresses[i], weights);
        total = gpu_fold_lanes(kernel, OP_ADD, total, weights);
    }
    loop_set(kernel, emitter->total, total);
    store_for_query(emitter, emitter->scales, 0, scale);
    gpu_barrier(lowering);
}

// The factors of one block: its weights, and its values, which are zero past the last key.
static void set_factors(const AttentionEmitter *emitter, const Expr *first_key,
                        GpuContraction *mix) {
    ExprPool *pool = emitter->pool;
    const Node *stage = emitter->plan->stage;
    const Expr *step = expr_counter(pool, OP_STEP, 0, mix->steps.shape.dims[0]);
    const Expr *query =
        expr_counter(pool, OP_INDEX, ATTENTION_QUERIES, stage->domain.dims[ATTENTION_QUERIES]);
    query = expr_remainder(pool, query, expr_size(pool, mix->rows.tile));
    Tensor *block = NEW(emitter->kernel->arena, Tensor);
    *block = (Tensor){emitter->block->number, ELEMENT_F32};
    mix->rows.factor =
        expr_load(pool, block, block_address(emitter, query, step), expr_boolean(pool, true));

    const Expr *key = expr_add(pool, first_key, step);
    const Expr *exists = expr_less(pool, key, emitter->end);
    const Expr *steps[] = {expr_select(pool, exists, key, expr_size(pool, 0)), NULL};
    const Expr *value = expr_substitute(pool, stage->attention.value, (Bindings){.steps = steps});
    mix->columns.factor = expr_select(pool, exists, value, expr_float(pool, ELEMENT_F32, 0));
}

static void store_results(void *context, const Gemm *gemm, const Expr *row, const Expr *column,
                          const Expr *sums) {
    (void)column;
    const AttentionEmitter *emitter = context;
    const Expr *states[] = {[ATTENTION_SUM] = sums, [ATTENTION_MAXIMUM] = NULL};
    states[ATTENTION_TOTAL] = wrap(emitter, fold_partials(emitter, OP_ADD, NULL, row));
    states[ATTENTION_MAXIMUM] = wrap(emitter, load(emitter, emitter->scales, row, 1));
    lower_results(emitter->lowering, emitter->plan->stage,
                  (Bindings){gemm->indices, .states = states});
}

static void take_block(AttentionEmitter *emitter, const Expr *block, Gemm *mixer,
                       GpuContraction *mix) {
    Gemm scorer = gemm_start(emitter->lowering, &emitter->plan->scores, mixer->shared);
    scorer.indices[ATTENTION_BATCH] = mixer->indices[ATTENTION_BATCH];
    scorer.rows.tile = mixer->rows.tile;
    scorer.columns.tile = block;
    gemm_main_loop(&scorer);
    gemm_epilogue(&scorer, keep_scores, emitter);
    gpu_barrier(emitter->lowering);

    const Expr *first_key = expr_times(emitter->pool, block, block_keys(emitter->plan));
    weigh_block(emitter, first_key);
    set_factors(emitter, first_key, mix);
    gemm_scale_rows(mixer, emitter->scales);
    gemm_main_loop(mixer);
}

void attention_tile_bounds(Lowering *lowering, const Node *stage, const Memory *scratch,
                           const Expr *batch, const Expr *first_query, int count, Value bounds[2]) {
    ExprPool *pool = lowering->pool;
    Kernel *kernel = lowering->kernel;
    const Expr *sides[] = {stage->attention.first, stage->attention.end};
    const Expr *last = expr_plus(pool, stage->domain.dims[ATTENTION_QUERIES], -1);
    const Memory *words = loop_memory_as(kernel, scratch, ELEMENT_I32);
    bool varies = (sides[0]->indices | sides[1]->indices) >> ATTENTION_QUERIES & 1;
    for (int done = 0; done < count; done += kernel->invocations) {
        const Expr *number = expr_plus(pool, gpu_invocation(lowering), done);
        const Expr *query = expr_remainder(pool, number, expr_size(pool, count));
        const Expr *indices[] = {
            batch, expr_minimum(pool, expr_add(pool, first_query, query), last), NULL};
        Value stores = lower_expr(lowering, expr_less(pool, number, expr_size(pool, count)));
        for (int side = 0; side < 2; side++) {
            bounds[side] =
                lower_expr(lowering, expr_substitute(pool, sides[side], (Bindings){indices}));
            if (varies) {
                Value address = lower_expr(lowering, expr_plus(pool, query, (int64_t)side * count));
                loop_store(kernel, words, address, stores,
                           loop_convert(kernel, ELEMENT_I32, bounds[side]));
            }
        }
    }
    if (!varies) {
        return;
    }
    for (int side = 0; side < 2; side++) {
        bounds[side] = loop_variable(kernel, loop_convert(kernel, ELEMENT_I32, bounds[side]));
    }
    gpu_barrier(lowering);
    const Expr *first =
        expr_times(pool, lower_for(lowering, expr_size(pool, count / GPU_LANES)), GPU_LANES);
    for (int side = 0; side < 2; side++) {
        Value address = lower_expr(lowering, expr_plus(pool, first, (int64_t)side * count));
        Value quad = loop_load(kernel, words, address, NULL, GPU_LANES);
        Value before = loop_get(kernel, bounds[side]);
        loop_set(kernel, bounds[side],
                 gpu_fold_lanes(kernel, side ? OP_MAXIMUM : OP_MINIMUM, before, quad));
    }
    lower_end(lowering);
    gpu_barrier(lowering);
    for (int side = 0; side < 2; side++) {
        bounds[side] = loop_convert(kernel, ELEMENT_INDEX, loop_get(kernel, bounds[side]));
    }
}

static void emit_attention(Lowering *lowering, const Schedule *schedule) {
    ExprPool *pool = lowering->pool;
    Kernel *kernel = lowering->kernel;
    const GpuAttention *plan = schedule->plan;
    GpuContraction mix = plan->mix;
    gpu_start_kernel(lowering, mix.invocations);
    AttentionEmitter emitter = {lowering, pool, kernel, plan};
    emitter.parts = mix.invocations / mix.rows.tile;
    emitter.query = gpu_invocation(lowering);
    emitter.part = gpu_take_digit(pool, &emitter.query, expr_size(pool, emitter.parts));
    emitter.block = attention_local(kernel, (int64_t)mix.rows.tile * block_pitch(plan));
    emitter.partials = attention_local(kernel, mix.invocations);
    emitter.scales = attention_local(kernel, mix.rows.tile);
    emitter.maximum = loop_variable(kernel, loop_float(kernel, ELEMENT_F32, -FLT_MAX));
    emitter.total = loop_variable(kernel, loop_float(kernel, ELEMENT_F32, 0));
    Memory *shared = attention_local(kernel, larger(plan->scores.shared_words, mix.shared_words));

    Gemm mixer = gemm_start(lowering, &mix, shared);
    gemm_take_tile(&mixer);
    Value bounds[2] = {0};
    attention_tile_bounds(lowering, plan->stage, emitter.block, mixer.indices[ATTENTION_BATCH],
                          expr_times(pool, mixer.rows.tile, mix.rows.tile), mix.rows.tile, bounds);
    emitter.end = lower_wrap_position(lowering, bounds[1],
                                      expr_plus(pool, plan->stage->steps.dims[ATTENTION_KEYS], 1));
    take_block(&emitter,
               attention_for_range(lowering, plan->stage, block_keys(plan), bounds[0], bounds[1]),
               &mixer, &mix);
    lower_end(lowering);
    store(&emitter, emitter.partials, gpu_invocation(lowering), loop_get(kernel, emitter.total));
    store_for_query(&emitter, emitter.scales, 0, loop_get(kernel, emitter.maximum));
    gemm_epilogue(&mixer, store_results, &emitter);
}

Schedule gpu_attention_schedule(const Executable *executable, const Target *target,
                                const GpuMachine *machine, Chooser *chooser) {
    Graph *graph = executable->graph;
    ExprPool *pool = graph->pool;
    const Node *stage = graph->body.nodes.items[0];
    choose_kind(chooser, "attention");
    if (stage->attention.few_queries && choose_flag(chooser, "decode", true)) {
        return gpu_decode_schedule(executable, machine, chooser);
    }
    Schedule on_matrices;
    if (gpu_matrix_attention_schedule(executable, target, machine, chooser, &on_matrices)) {
        return on_matrices;
    }
    GpuAttention *plan = NEW(graph->arena, GpuAttention);
    *plan = describe(graph, stage);
    choose_tiling(graph, plan, target, machine, chooser);
    const Expr *blocks = expr_ceil_divide(pool, stage->attention.span, block_keys(plan));
    const Expr *besides =
        expr_plus(pool, gpu_contraction_trips(pool, &plan->mix), plan->mix.rows.tile);
    const Expr *trips =
        expr_add(pool, expr_multiply(pool, blocks, block_trips(pool, plan)), besides);
    return (Schedule){
        {gpu_contraction_tiles(pool, &plan->mix), .trips = trips}, emit_attention, plan};
}
