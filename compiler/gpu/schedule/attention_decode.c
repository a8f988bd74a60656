// Attention for a few queries, as in a step of decoding. Each invocation scores keys of a block.
// Then they form slices: each slice has a softmax of its own over its share of every block, and an
// invocation for each run of channels. The slices are combined at the end.
#include <float.h>
#include <math.h>

#include "base/integer.h"
#include "compiler/gpu/schedule/attention.h"

enum {
    MOST_GROUP = 4,
    MOST_KEYS = 4,
    LEAST_INVOCATIONS = 64,
    MOST_INVOCATIONS = 128,
    MOST_UNROLLED = 64
};

typedef struct {
    const Node *stage;
    int invocations;
    int keys;  // of a block, that one invocation scores
    int group; // queries of a workgroup
    int width; // invocations of a slice
    int depth_lanes, channel_lanes;
    bool unrolled;
    const Expr *groups, *channel_tiles;
} GpuDecode;

typedef struct {
    Lowering *lowering;
    ExprPool *pool;
    Kernel *kernel;
    const GpuDecode *plan;
    const Expr *invocation, *slice;
    const Expr *batch, *first_query, *queries[MOST_GROUP];
    const Expr *channel, *has_channel;
    const Expr *end;          // of the keys that the queries need
    Memory *scores, *weights; // for each query and key; at the end, maxima and totals
    Value maxima[MOST_GROUP], totals[MOST_GROUP], sums[MOST_GROUP]; // variables
} Decoder;

static Value evaluate(const Decoder *decoder, const Expr *expr, const Expr *query, const Expr *key,
                      const Expr *feature) {
    const Expr *indices[] = {decoder->batch, query, feature};
    const Expr *steps[] = {key, feature};
    return lower_expr(decoder->lowering,
                      expr_substitute(decoder->pool, expr, (Bindings){indices, steps}));
}

static int block_keys(const GpuDecode *plan) {
    return plan->invocations * plan->keys;
}

// The address of `words` for a query and an invocation, or a key of the block.
static Value word_of(const Decoder *decoder, const Expr *row, const Expr *number, int words) {
    ExprPool *pool = decoder->pool;
    int pitch = words > 1 ? decoder->plan->invocations : block_keys(decoder->plan);
    const Expr *place = expr_add(pool, expr_times(pool, row, pitch), number);
    return lower_expr(decoder->lowering, expr_times(pool, place, words));
}

static Value own_word(const Decoder *decoder, int row, int words) {
    return word_of(decoder, expr_size(decoder->pool, row), decoder->invocation, words);
}

static const Expr *open_loop(const Decoder *decoder, const Expr *count) {
    return decoder->plan->unrolled && count->max <= MOST_UNROLLED && expr_is_constant(count)
               ? gpu_unrolled_for(decoder->lowering, count->value)
               : lower_for(decoder->lowering, count);
}

static const Expr *run_lanes(ExprPool *pool, const Expr *run, int lanes) {
    return expr_add(pool, expr_times(pool, run, lanes),
                    expr_counter(pool, OP_LANE, 0, expr_size(pool, lanes)));
}

static Value zeros(Kernel *kernel, int lanes) {
    return loop_variable(kernel, loop_splat(kernel, loop_float(kernel, ELEMENT_F32, 0), lanes));
}

// `key` if the queries need it, and otherwise one that is safe to read.
static const Expr *safe_key(const Decoder *decoder, const Expr *key, Value *exists) {
    ExprPool *pool = decoder->pool;
    const Expr *is_needed = expr_less(pool, key, decoder->end);
    *exists = lower_expr(decoder->lowering, is_needed);
    Value safe =
        lower_expr(decoder->lowering, expr_select(pool, is_needed, key, expr_size(pool, 0)));
    return lower_wrap_position(decoder->lowering, safe,
                               decoder->plan->stage->steps.dims[ATTENTION_KEYS]);
}

// Where one of the invocation's keys lies in a block: within the share of its slice.
static const Expr *own_key(const Decoder *decoder, int number) {
    ExprPool *pool = decoder->pool;
    const GpuDecode *plan = decoder->plan;
    const Expr *run = expr_plus(pool, expr_times(pool, decoder->slice, plan->keys), number);
    const Expr *place = expr_remainder(pool, decoder->invocation, expr_size(pool, plan->width));
    return expr_add(pool, expr_times(pool, run, plan->width), place);
}

static void store_for_key(const Decoder *decoder, const Memory *memory, int row, int key,
                          Value value) {
    Value word = word_of(decoder, expr_size(decoder->pool, row), own_key(decoder, key), 1);
    loop_store(decoder->kernel, memory, word, NULL, value);
}

// By key, and then by query.
typedef struct {
    Value of[MOST_KEYS][MOST_GROUP];
} Scores;

// Gives variables whose lanes add up to the products.
static Scores multiply_keys(const Decoder *decoder, const Expr *const *keys) {
    ExprPool *pool = decoder->pool;
    const GpuDecode *plan = decoder->plan;
    const Attention *attention = &plan->stage->attention;
    Scores sums = {0};
    for (int i = 0; i < plan->keys * plan->group; i++) {
        sums.of[i / plan->group][i % plan->group] = zeros(decoder->kernel, plan->depth_lanes);
    }
    const Expr *runs = expr_divide(pool, plan->stage->steps.dims[ATTENTION_DEPTH],
                                   expr_size(pool, plan->depth_lanes));
    const Expr *depth = run_lanes(pool, open_loop(decoder, runs), plan->depth_lanes);
    for (int k = 0; k < plan->keys; k++) {
        Value key = evaluate(decoder, attention->key, NULL, keys[k], depth);
        for (int r = 0; r < plan->group; r++) {
            Value query = evaluate(decoder, attention->query, decoder->queries[r], NULL, depth);
            loop_add_product(decoder->kernel, sums.of[k][r], query, key);
        }
    }
    lower_end(decoder->lowering);
    return sums;
}

static Scores score_keys(const Decoder *decoder, const Expr *first_key) {
    ExprPool *pool = decoder->pool;
    Kernel *kernel = decoder->kernel;
    const GpuDecode *plan = decoder->plan;
    Value exists[MOST_KEYS] = {0};
    const Expr *keys[MOST_KEYS] = {0};
    for (int k = 0; k < plan->keys; k++) {
        keys[k] = safe_key(decoder, expr_add(pool, first_key, own_key(decoder, k)), &exists[k]);
    }
    Scores scores = multiply_keys(decoder, keys);
    Value lowest = loop_float(kernel, ELEMENT_F32, -INFINITY);
    for (int k = 0; k < plan->keys; k++) {
        for (int r = 0; r < plan->group; r++) {
            Value product = gpu_fold_lanes(kernel, OP_ADD, NULL, loop_get(kernel, scores.of[k][r]));
            const Expr *item = lower_wrap(decoder->lowering, ELEMENT_F32, product);
            const Expr *score =
                expr_substitute(pool, plan->stage->attention.score, (Bindings){.items = &item});
            Value value = evaluate(decoder, score, decoder->queries[r], keys[k], NULL);
            scores.of[k][r] = loop_select(kernel, exists[k], value, lowest);
            store_for_key(decoder, decoder->scores, r, k, scores.of[k][r]);
        }
    }
    return scores;
}

// Opens a loop over the slice's share of a block, and returns the first of GPU_LANES keys.
static const Expr *for_share(const Decoder *decoder) {
    ExprPool *pool = decoder->pool;
    int share = decoder->plan->width * decoder->plan->keys;
    const Expr *quad = open_loop(decoder, expr_size(pool, share / GPU_LANES));
    return expr_add(pool, expr_times(pool, decoder->slice, share),
                    expr_times(pool, quad, GPU_LANES));
}

static Value load_quad(const Decoder *decoder, const Memory *memory, int row, const Expr *first) {
    return loop_load(decoder->kernel, memory,
                     word_of(decoder, expr_size(decoder->pool, row), first, 1), NULL, GPU_LANES);
}

static void scale(Kernel *kernel, Value variable, Value factor) {
    loop_set(kernel, variable,
             loop_binary(kernel, OP_MULTIPLY, loop_get(kernel, variable), factor));
}

// Raises the slice's maxima, and stores the weights of the invocation's keys.
static void weigh_keys(const Decoder *decoder, const Scores *scores) {
    Kernel *kernel = decoder->kernel;
    int group = decoder->plan->group;
    Value before[MOST_GROUP];
    for (int r = 0; r < group; r++) {
        before[r] = loop_get(kernel, decoder->maxima[r]);
    }
    const Expr *first = for_share(decoder);
    for (int r = 0; r < group; r++) {
        Value quad = load_quad(decoder, decoder->scores, r, first);
        Value so_far = loop_get(kernel, decoder->maxima[r]);
        loop_set(kernel, decoder->maxima[r], gpu_fold_lanes(kernel, OP_MAXIMUM, so_far, quad));
    }
    lower_end(decoder->lowering);
    for (int r = 0; r < group; r++) {
        Value maximum = loop_get(kernel, decoder->maxima[r]);
        Value kept = attention_weigh(kernel, before[r], maximum);
        scale(kernel, decoder->totals[r], kept);
        scale(kernel, decoder->sums[r], kept);
        for (int k = 0; k < decoder->plan->keys; k++) {
            store_for_key(decoder, decoder->weights, r, k,
                          attention_weigh(kernel, scores->of[k][r], maximum));
        }
    }
}

static void add_values(const Decoder *decoder, const Expr *first_key) {
    ExprPool *pool = decoder->pool;
    Kernel *kernel = decoder->kernel;
    const GpuDecode *plan = decoder->plan;
    const Expr *first = for_share(decoder);
    Value weights[MOST_GROUP];
    for (int r = 0; r < plan->group; r++) {
        weights[r] = load_quad(decoder, decoder->weights, r, first);
        Value before = loop_get(kernel, decoder->totals[r]);
        loop_set(kernel, decoder->totals[r], gpu_fold_lanes(kernel, OP_ADD, before, weights[r]));
    }
    for (int lane = 0; lane < GPU_LANES; lane++) {
        Value exists = NULL;
        const Expr *key =
            safe_key(decoder, expr_plus(pool, expr_add(pool, first_key, first), lane), &exists);
        Value value = evaluate(decoder, plan->stage->attention.value, NULL, key, decoder->channel);
        value = loop_select(kernel, exists, value, loop_float(kernel, ELEMENT_F32, 0));
        for (int r = 0; r < plan->group; r++) {
            loop_add_product(kernel, decoder->sums[r], gpu_lane(kernel, weights[r], lane), value);
        }
    }
    lower_end(decoder->lowering);
}

// Combines the slices' states of one query, for the invocation's channels, and stores its results.
static void store_row(const Decoder *decoder, const Memory *sums, const Expr *row) {
    ExprPool *pool = decoder->pool;
    Lowering *lowering = decoder->lowering;
    Kernel *kernel = decoder->kernel;
    const GpuDecode *plan = decoder->plan;
    int lanes = plan->channel_lanes;
    Value states[] = {[ATTENTION_SUM] = zeros(kernel, lanes), [ATTENTION_MAXIMUM] = NULL};
    states[ATTENTION_TOTAL] = zeros(kernel, 1);
    states[ATTENTION_MAXIMUM] = loop_variable(kernel, loop_float(kernel, ELEMENT_F32, -FLT_MAX));
    const Expr *slice = lower_for(lowering, expr_size(pool, plan->invocations / plan->width));
    const Expr *other =
        expr_add(pool, expr_times(pool, slice, plan->width),
                 expr_remainder(pool, decoder->invocation, expr_size(pool, plan->width)));
    Value word = word_of(decoder, row, other, 1);
    Value own = loop_load(kernel, decoder->scores, word, NULL, 1);
    Value before = loop_get(kernel, states[ATTENTION_MAXIMUM]);
    Value maximum = loop_binary(kernel, OP_MAXIMUM, own, before);
    loop_set(kernel, states[ATTENTION_MAXIMUM], maximum);
    Value kept = attention_weigh(kernel, before, maximum);
    Value share = attention_weigh(kernel, own, maximum);
    scale(kernel, states[ATTENTION_TOTAL], kept);
    scale(kernel, states[ATTENTION_SUM], kept);
    loop_add_product(kernel, states[ATTENTION_TOTAL], share,
                     loop_load(kernel, decoder->weights, word, NULL, 1));
    loop_add_product(kernel, states[ATTENTION_SUM], share,
                     loop_load(kernel, sums, word_of(decoder, row, other, lanes), NULL, lanes));
    lower_end(lowering);

    const Expr *finals[COUNT_OF(states)];
    for (size_t i = 0; i < COUNT_OF(states); i++) {
        finals[i] = lower_wrap(lowering, ELEMENT_F32, loop_get(kernel, states[i]));
    }
    const Expr *indices[] = {decoder->batch, expr_add(pool, decoder->first_query, row),
                             decoder->channel};
    const Expr *has_query =
        expr_less(pool, indices[ATTENTION_QUERIES], plan->stage->domain.dims[ATTENTION_QUERIES]);
    lower_if(lowering, expr_and(pool, has_query, decoder->has_channel));
    lower_results(lowering, plan->stage, (Bindings){indices, .states = finals});
    lower_end(lowering);
}

static void store_results(const Decoder *decoder) {
    Kernel *kernel = decoder->kernel;
    const GpuDecode *plan = decoder->plan;
    int lanes = plan->channel_lanes;
    Memory *sums = attention_local(kernel, (int64_t)plan->group * plan->invocations *
                                               larger(lanes, plan->keys));
    gpu_barrier(decoder->lowering);
    for (int r = 0; r < plan->group; r++) {
        Value word = own_word(decoder, r, 1);
        loop_store(kernel, decoder->scores, word, NULL, loop_get(kernel, decoder->maxima[r]));
        loop_store(kernel, decoder->weights, word, NULL, loop_get(kernel, decoder->totals[r]));
        word = own_word(decoder, r, lanes);
        loop_store(kernel, sums, word, NULL, loop_get(kernel, decoder->sums[r]));
    }
    gpu_barrier(decoder->lowering);
    const Expr *group = expr_size(decoder->pool, plan->group);
    store_row(decoder, sums,
              lower_for_range(decoder->lowering, decoder->slice, group,
                              plan->invocations / plan->width, group));
    lower_end(decoder->lowering);
}

// Takes the workgroup's number and the invocation's apart.
static void take_place(Decoder *decoder, const Expr *tiles) {
    ExprPool *pool = decoder->pool;
    const GpuDecode *plan = decoder->plan;
    Shape domain = plan->stage->domain;
    decoder->batch = gpu_tile(decoder->lowering, tiles);
    const Expr *channel_tile = gpu_take_digit(pool, &decoder->batch, plan->channel_tiles);
    decoder->first_query =
        expr_times(pool, gpu_take_digit(pool, &decoder->batch, plan->groups), plan->group);
    for (int r = 0; r < plan->group; r++) {
        decoder->queries[r] = expr_minimum(pool, expr_plus(pool, decoder->first_query, r),
                                           expr_plus(pool, domain.dims[ATTENTION_QUERIES], -1));
    }
    decoder->slice = decoder->invocation = gpu_invocation(decoder->lowering);
    const Expr *run = expr_add(pool, expr_times(pool, channel_tile, plan->width),
                               gpu_take_digit(pool, &decoder->slice, expr_size(pool, plan->width)));
    Axis channels = axis_of(domain, 1U << ATTENTION_CHANNELS, NO_DIMENSION);
    const Expr *indices[ATTENTION_CHANNELS + 1];
    decoder->has_channel = axis_place(pool, &channels, run, plan->channel_lanes, indices);
    decoder->channel = indices[ATTENTION_CHANNELS];
}

static void emit_decode(Lowering *lowering, const Schedule *schedule) {
    ExprPool *pool = lowering->pool;
    Kernel *kernel = lowering->kernel;
    const GpuDecode *plan = schedule->plan;
    const Attention *attention = &plan->stage->attention;
    gpu_start_kernel(lowering, plan->invocations);
    Decoder decoder = {lowering, pool, kernel, plan};
    take_place(&decoder, schedule->launch.tiles);
    decoder.scores = attention_local(kernel, (int64_t)plan->group * block_keys(plan));
    decoder.weights = attention_local(kernel, (int64_t)plan->group * block_keys(plan));
    Value first = NULL;
    Value end = NULL;
    for (int r = 0; r < plan->group; r++) {
        decoder.maxima[r] = loop_variable(kernel, loop_float(kernel, ELEMENT_F32, -FLT_MAX));
        decoder.totals[r] = zeros(kernel, 1);
        decoder.sums[r] = zeros(kernel, plan->channel_lanes);
        first =
            gpu_fold_lanes(kernel, OP_MINIMUM, first,
                           evaluate(&decoder, attention->first, decoder.queries[r], NULL, NULL));
        end = gpu_fold_lanes(kernel, OP_MAXIMUM, end,
                             evaluate(&decoder, attention->end, decoder.queries[r], NULL, NULL));
    }
    decoder.end = lower_wrap_position(lowering, end,
                                      expr_plus(pool, plan->stage->steps.dims[ATTENTION_KEYS], 1));
    const Expr *block = attention_for_range(lowering, plan->stage, block_keys(plan), first, end);
    const Expr *first_key = expr_times(pool, block, block_keys(plan));
    Scores scores = score_keys(&decoder, first_key);
    gpu_barrier(lowering);
    weigh_keys(&decoder, &scores);
    gpu_barrier(lowering);
    add_values(&decoder, first_key);
    lower_end(lowering);
    store_results(&decoder);
}

static int lanes_along(ExprPool *pool, const Expr *extent) {
    return expr_is(expr_remainder(pool, extent, expr_size(pool, GPU_LANES)), 0) ? GPU_LANES : 1;
}

Schedule gpu_decode_schedule(const Executable *executable, const GpuMachine *machine,
                             Chooser *chooser) {
    Graph *graph = executable->graph;
    ExprPool *pool = graph->pool;
    const Node *stage = graph->body.nodes.items[0];
    const Expr *queries = stage->domain.dims[ATTENTION_QUERIES];
    const Expr *depth = stage->steps.dims[ATTENTION_DEPTH];
    const Expr *channels = stage->domain.dims[ATTENTION_CHANNELS];
    GpuDecode *plan = NEW(graph->arena, GpuDecode);
    *plan = (GpuDecode){stage, .depth_lanes = lanes_along(pool, depth),
                        .channel_lanes = lanes_along(pool, channels), .width = GPU_LANES};
    plan->invocations = (int)choose_power_of_two(
        chooser, "invocations",
        smaller(larger(machine->workgroup, LEAST_INVOCATIONS), MOST_INVOCATIONS), LEAST_INVOCATIONS,
        MOST_INVOCATIONS);
    const Expr *typical =
        expr_estimate_is_close(pool, queries) ? expr_size(pool, expr_estimate(queries)) : queries;
    plan->group = (int)choose_number(chooser, "group_queries",
                                     attention_group_size(typical, MOST_GROUP), 1, MOST_GROUP);
    // Where every load is dear, keys share the loads of the queries.
    bool is_long = expr_estimate(stage->attention.span) >= ATTENTION_SPLIT_KEYS;
    plan->keys = (int)choose_power_of_two(chooser, "thread_keys",
                                          smaller(larger(machine->thread_keys >> !is_long, 1),
                                                  ATTENTION_SPLIT_KEYS / plan->invocations),
                                          1, ATTENTION_SPLIT_KEYS / plan->invocations);
    plan->unrolled = choose_flag(chooser, "unroll", machine->unrolled_multiplies > 0);
    while (plan->width < plan->invocations &&
           (int64_t)plan->width * plan->channel_lanes < expr_estimate(channels)) {
        plan->width *= 2;
    }
    plan->groups = expr_ceil_divide(pool, queries, plan->group);
    plan->channel_tiles =
        expr_ceil_divide(pool, channels, (int64_t)plan->width * plan->channel_lanes);
    const Expr *tiles = expr_multiply(pool, stage->domain.dims[ATTENTION_BATCH],
                                      expr_multiply(pool, plan->groups, plan->channel_tiles));
    const Expr *block = expr_plus(pool, expr_ceil_divide(pool, depth, plan->depth_lanes),
                                  (2 * plan->keys * plan->width / GPU_LANES) + 4);
    const Expr *blocks = expr_ceil_divide(pool, stage->attention.span, block_keys(plan));
    const Expr *trips = expr_plus(pool, expr_multiply(pool, blocks, block),
                                  (int64_t)MOST_GROUP * plan->invocations);
    return (Schedule){{tiles, .trips = trips}, emit_decode, plan};
}
