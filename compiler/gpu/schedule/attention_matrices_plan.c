// Decides whether attention takes cooperative matrices, and in what tiles.
#include "base/integer.h"
#include "compiler/gpu/schedule/attention_matrices.h"

enum { HELD_QUADS = 4 }; // of keys, that an invocation has the registers to fetch ahead

// The best come first.
static const struct {
    int queries, keys;
} TILINGS[] = {{128, 32}, {64, 64}, {64, 32}, {32, 32}, {16, 32}};

AttentionLayout matrix_attention_layout(const MatrixAttention *plan) {
    AttentionLayout layout = {(plan->depth / 2) + GPU_LANES, (plan->channels / 2) + GPU_LANES,
                              plan->keys + GPU_LANES};
    layout.values = (int64_t)plan->keys * layout.key_pitch;
    layout.scores = layout.values + ((int64_t)plan->keys * layout.value_pitch);
    layout.scales = layout.scores + ((int64_t)plan->queries * layout.score_pitch);
    layout.totals = layout.scales + plan->queries;
    layout.words = larger(layout.totals + plan->queries, (int64_t)plan->queries * layout.key_pitch);
    return layout;
}

const Expr *matrix_attention_tiles(ExprPool *pool, const MatrixAttention *plan,
                                   AttentionDimension dimension) {
    int tile = dimension == ATTENTION_QUERIES ? plan->queries : plan->channels;
    return expr_ceil_divide(pool, plan->stage->domain.dims[dimension], tile);
}

static const Expr *tiles_of(ExprPool *pool, const MatrixAttention *plan) {
    const Expr *tiles = matrix_attention_tiles(pool, plan, ATTENTION_QUERIES);
    tiles = expr_multiply(pool, tiles, matrix_attention_tiles(pool, plan, ATTENTION_CHANNELS));
    return expr_multiply(pool, tiles, plan->stage->domain.dims[ATTENTION_BATCH]);
}

// The type of the largest tensor that a factor is read from.
static ElementType stored_type(ExprPool *pool, const Node *stage, const Expr *factor) {
    const Expr *load = gpu_largest_load(pool, stage, &factor, 1);
    return load ? load->type : factor->type;
}

// NULL unless the model computes it in 16 bits, or keeps its keys and values in those.
static const MatrixInstruction *instruction_for(ExprPool *pool, const Node *stage,
                                                const Target *target) {
    ElementType type = stored_type(pool, stage, stage->attention.key);
    if (stage->half_precision) {
        type = ELEMENT_F16;
    } else if (!element_is_float(type) ||
               type != stored_type(pool, stage, stage->attention.value)) {
        return NULL;
    }
    return target->subgroup < LEAST_SIDE
               ? NULL
               : matrix_instruction_held(target, MATRIX_IN_SUBGROUP, type);
}

static bool suits(ExprPool *pool, const MatrixAttention *plan, const GpuMachine *machine) {
    return plan->keys * plan->depth <= HELD_QUADS * QUAD_HALVES * plan->invocations &&
           2 * expr_estimate(plan->stage->domain.dims[ATTENTION_QUERIES]) > plan->queries &&
           expr_estimate(tiles_of(pool, plan)) >= machine->units;
}

bool gpu_matrix_attention_schedule(const Executable *executable, const Target *target,
                                   const GpuMachine *machine, Chooser *chooser,
                                   Schedule *schedule) {
    Graph *graph = executable->graph;
    ExprPool *pool = graph->pool;
    const Node *stage = graph->body.nodes.items[0];
    const Expr *depth = stage->steps.dims[ATTENTION_DEPTH];
    MatrixAttention plan = {stage, instruction_for(pool, stage, target)};
    if (!plan.matrix || depth->max > MOST_DEPTH || depth->max < 1 ||
        stage->domain.dims[ATTENTION_CHANNELS]->max < 1) {
        return false;
    }
    plan.depth = (int)round_up(depth->max, plan.matrix->depth);
    plan.channels = (int)round_up(
        smaller(stage->domain.dims[ATTENTION_CHANNELS]->max, MOST_CHANNELS), plan.matrix->columns);
    MatrixAttention fitting[COUNT_OF(TILINGS)];
    Options options = {0};
    int guess = -1;
    int fallback = 0; // the smallest tile that keeps two subgroups
    for (size_t i = 0; i < COUNT_OF(TILINGS); i++) {
        plan.queries = TILINGS[i].queries;
        plan.keys = TILINGS[i].keys;
        plan.invocations = plan.queries / SUBGROUP_QUERIES * (int)target->subgroup;
        if (plan.invocations <= target->invocations &&
            4 * matrix_attention_layout(&plan).words <= target->shared_bytes) {
            guess = guess < 0 && suits(pool, &plan, machine) ? options.count : guess;
            fallback = plan.queries > SUBGROUP_QUERIES ? options.count : fallback;
            fitting[options.count] = plan;
            PUSH(graph->arena, &options,
                 (Option){arena_format(graph->arena, "%dx%dx%d/%d", plan.queries, plan.keys,
                                       plan.channels, plan.queries / SUBGROUP_QUERIES)});
        }
    }
    if (!options.count || !choose_flag(chooser, "matrices", true)) {
        return false;
    }
    plan = fitting[choose_option(chooser, "tile", guess < 0 ? fallback : guess, options)];
    const Expr *blocks = expr_ceil_divide(pool, stage->attention.span, plan.keys);
    const Expr *trips =
        expr_plus(pool, expr_times(pool, blocks, 2),
                  plan.queries + ((int64_t)SUBGROUP_QUERIES * plan.channels / target->subgroup));
    *schedule = (Schedule){{tiles_of(pool, &plan), .trips = trips},
                           matrix_attention_emit,
                           arena_copy(graph->arena, &plan, sizeof plan)};
    return true;
}
