// Decides how a stage is dealt out to the invocations of a workgroup.
#include "base/integer.h"
#include "compiler/gpu/schedule/packed_gemv.h"
#include "compiler/gpu/schedule/thread_map.h"
#include "compiler/graph/fold.h"

enum {
    UNBOUNDED_REDUCERS = 32, // the fewest that share steps which may be very many
    TILE_HEIGHT = 16,
    MOST_COPIES = 8,
    LEAST_COPIED_POINTS = 1 << 16, // with their steps
    MOST_POINT_LANES = 16,
    UNROLLED_TRIPS = 12,
    MOST_UNROLLED_TRIPS = 16,
    PACKED_PRODUCTS = 256, // that an invocation has loads under way for
    UNROLLED_COST = 64,    // of a step, beyond which its loop stays rolled
};

bool exchange_is_wide(ElementType type) {
    return type != ELEMENT_INDEX && element_info(type)->bytes == 8;
}

ElementType thread_map_state_type(const Node *stage, int fold) {
    return stage->folds.items[fold].next->type;
}

static int64_t state_bytes(const Node *stage) {
    int64_t bytes = 0;
    for (int i = 0; i < stage->folds.count; i++) {
        bytes += exchange_is_wide(thread_map_state_type(stage, i)) ? 8 : 4;
    }
    return bytes;
}

// What each step evaluates.
static ExprList step_roots(ExprPool *pool, const Node *stage) {
    ExprList roots = {0};
    FOR_EACH (fold, stage->folds) {
        PUSH(expr_pool_arena(pool), &roots, stage->ordered ? fold->next : fold->item);
    }
    return roots;
}

static bool has_narrow_result(const Node *stage) {
    FOR_EACH (result, stage->results) {
        if (element_info((*result)->type)->bytes < 4) {
            return true;
        }
    }
    return false;
}

// Whether so few reducers waste memory's bandwidth, or leave the device idle.
static bool wants_more_reducers(const ThreadMap *map, Workgroup workgroup, int64_t runs,
                                int reducers) {
    if (map->reducers_adjoin) {
        int words = map->packed ? GPU_LANES : map->step_lanes;
        return reducers * words < workgroup.machine->line_elements ||
               runs * reducers < workgroup.wanted;
    }
    // Each doubling halves the neighbouring points of a workgroup.
    int64_t width = (int64_t)workgroup.invocations / reducers / 2;
    if (width >= runs || width * map->point_lanes >= workgroup.machine->line_elements) {
        return runs * reducers < workgroup.wanted;
    }
    return width * map->point_lanes >= workgroup.machine->sector_elements &&
           runs * reducers < workgroup.wanted / 2;
}

static int guess_reducers(ExprPool *pool, const ThreadMap *map, Workgroup workgroup, int64_t runs) {
    const Expr *steps = axis_size(pool, &map->steps);
    int64_t trips = expr_estimate(steps) / map->step_lanes;
    bool fills_device = !map->reducers_adjoin && runs * map->point_lanes >= workgroup.wanted &&
                        expr_estimate_is_close(pool, axis_size(pool, &map->points));
    int least = steps->max > UINT16_MAX / 4 && !fills_device ? UNBOUNDED_REDUCERS : 1;
    int reducers = 1;
    while (reducers < workgroup.invocations &&
           (reducers < least || (trips > UNROLLED_TRIPS && trips > reducers &&
                                 wants_more_reducers(map, workgroup, runs, reducers)))) {
        reducers *= 2;
    }
    return reducers;
}

// Gives a map its tiles, if it reads along a dimension other than the one that it writes.
static void choose_tiles(ExprPool *pool, ThreadMap *map, int written, Workgroup workgroup,
                         Chooser *chooser) {
    const Node *stage = map->stage;
    const Expr *read = gpu_largest_address(pool, stage, stage->values.items, stage->values.count);
    int along = gpu_contiguous_dimension(pool, read, OP_INDEX, stage->domain);
    map->height = 1;
    if (stage->folds.count == 0 && along != NO_DIMENSION && written != NO_DIMENSION &&
        along != written && read->indices >> written & 1 && workgroup.dimensions >> along & 1) {
        bool gains = expr_estimate(stage->domain.dims[along]) >= TILE_HEIGHT &&
                     workgroup.invocations >= TILE_HEIGHT * workgroup.machine->sector_elements;
        map->height =
            (int)choose_power_of_two(chooser, "tile_height", gains ? TILE_HEIGHT : 1, 1,
                                     smaller(workgroup.invocations, 2 * (int64_t)TILE_HEIGHT));
    }
    uint32_t across = map->height > 1 ? 1U << along : 0;
    map->points = axis_of(stage->domain, workgroup.dimensions & ~across, written);
    map->across = axis_of(stage->domain, across, NO_DIMENSION);
}

// The static dimensions that the read does not run along.
static Axis copies_of(const Node *stage, const Expr *read, uint32_t *mask) {
    *mask &= ~read->indices;
    for (int i = 0; i < stage->domain.rank; i++) {
        *mask &= ~((uint32_t)!expr_is_constant(stage->domain.dims[i]) << i);
    }
    return axis_of(stage->domain, *mask, NO_DIMENSION);
}

// The address of a stage's packed weights, if its last dimension is their four columns.
static const Expr *packed_read(ExprPool *pool, const Node *stage) {
    int last = stage->domain.rank - 1;
    const Expr *read = packed_gemv_address(pool, stage);
    Axis steps = axis_of(stage->steps, UINT32_MAX, NO_DIMENSION);
    return read && folds_are_simple(pool, stage) && expr_is(stage->domain.dims[last], GPU_LANES) &&
                   gpu_contiguous_dimension(pool, read, OP_INDEX, stage->domain) == last &&
                   axis_has_runs(pool, &steps, 2 * GPU_LANES)
               ? read
               : NULL;
}

// Each invocation has the states of four columns for each row, and those pass through the exchange.
int thread_map_invocations(ExprPool *pool, const Node *stage, int most, int64_t shared_bytes) {
    const Expr *read = packed_read(pool, stage);
    if (!read) {
        return most;
    }
    Axis copies = copies_of(stage, read, &(uint32_t){UINT32_MAX});
    int64_t bytes =
        smaller(axis_size(pool, &copies)->value, MOST_COPIES) * GPU_LANES * state_bytes(stage);
    return (int)smaller(most, shared_bytes / larger(bytes, 1));
}

// As a mask, the dimensions whose points make one output.
static uint32_t choose_copies(ExprPool *pool, const Node *stage, const Expr *read,
                              Workgroup workgroup, Chooser *chooser) {
    uint32_t mask = workgroup.dimensions;
    Axis axis = copies_of(stage, read, &mask);
    const Expr *copies = axis_size(pool, &axis);
    bool fits =
        stage->folds.count > 0 && folds_are_simple(pool, stage) && read->indices &&
        copies->value > 1 && copies->value <= MOST_COPIES &&
        copies->value * state_bytes(stage) * workgroup.invocations <= workgroup.shared_bytes;
    return fits && choose_flag(chooser, "share_loads", node_estimate(stage) >= LEAST_COPIED_POINTS)
               ? mask
               : 0;
}

// The stage at one point of `copies`, with the folds of all of them, one point after another.
static const Node *with_copied_folds(ExprPool *pool, const Node *stage, const Axis *copies) {
    Arena *arena = expr_pool_arena(pool);
    Node *wide = arena_copy(arena, stage, sizeof *stage);
    wide->folds = (__typeof__(wide->folds)){0};
    for (int64_t copy = 0; copy < axis_size(pool, copies)->value; copy++) {
        const Expr *indices[MAX_LOOPS] = {0};
        axis_place(pool, copies, expr_size(pool, copy), 1, indices);
        FOR_EACH (fold, stage->folds) {
            const Expr *state = expr_leaf(pool, OP_STATE, fold->next->type, wide->folds.count);
            const Expr *item = expr_leaf(pool, OP_ITEM, fold->next->type, wide->folds.count);
            Fold moved = {expr_substitute(pool, fold->initial, (Bindings){indices})};
            moved.item = expr_substitute(pool, fold->item, (Bindings){indices});
            moved.next = expr_binary(pool, fold->next->op, state, item);
            PUSH(arena, &wide->folds, moved);
        }
    }
    return wide;
}

// `shares`: the steps may be shared among reducers, whose states must then fit in shared memory.
static int choose_point_lanes(ExprPool *pool, const ThreadMap *map, Workgroup workgroup,
                              bool shares, bool gains, Chooser *chooser) {
    int64_t valid[MOST_POINT_LANES] = {1};
    int count = 1;
    int guess = 1;
    for (int lanes = GPU_LANES; lanes <= (shares ? MOST_POINT_LANES : 2 * GPU_LANES); lanes *= 2) {
        if (axis_has_runs(pool, &map->points, lanes) &&
            (!shares ||
             state_bytes(map->stage) * workgroup.invocations * lanes <= workgroup.shared_bytes)) {
            valid[count++] = lanes;
            guess = gains && lanes <= (shares ? workgroup.fold_lanes : GPU_LANES) ? lanes : guess;
        }
    }
    return (int)choose_among(chooser, "lanes", guess, valid, count);
}

// Unrolled, several loads are under way at once.
static int choose_unrolling(ExprPool *pool, const ThreadMap *map, Chooser *chooser) {
    const Expr *trips = expr_ceil_divide(pool, thread_map_step_runs(pool, map), map->reducers);
    if (!map->stage->folds.count || !expr_is_constant(trips)) {
        return 1;
    }
    ExprList roots = step_roots(pool, map->stage);
    ExprList parts = {0};
    expr_list_parts(pool, roots.items, roots.count, &parts);
    int cost = 0;
    FOR_EACH (part, parts) {
        cost += (*part)->type == ELEMENT_INDEX ? 0 : op_info((*part)->op)->cost;
    }
    int guess = cost <= UNROLLED_COST ? UNROLLED_TRIPS : 1;
    if (map->packed) {
        int products = map->stage->folds.count * map->step_lanes * GPU_LANES;
        guess = (int)larger(PACKED_PRODUCTS / products, 1);
    }
    while (trips->value % guess != 0) {
        guess--;
    }
    int64_t most =
        smaller(MOST_UNROLLED_TRIPS, MOST_UNROLLED_TRIPS * UNROLLED_COST / larger(cost, 1));
    return (int)choose_divisor(chooser, "unroll", guess, trips->value, 1, most);
}

static void choose_reducers(ExprPool *pool, ThreadMap *map, Workgroup workgroup, int64_t points,
                            Chooser *chooser) {
    int guess = guess_reducers(pool, map, workgroup, larger(points / map->point_lanes, 1));
    int64_t most = smaller(workgroup.invocations,
                           2 * smaller(thread_map_step_runs(pool, map)->max, INT32_MAX));
    map->reducers = (int)choose_power_of_two(chooser, "reducers", guess, 1, most);
    int64_t apart = map->reducers_adjoin ? 1 : workgroup.invocations / map->reducers;
    int64_t together = workgroup.invocations >= workgroup.subgroup ? workgroup.subgroup / apart : 0;
    if (map->reducers > 1 && together > 1 && choose_flag(chooser, "shuffle", true)) {
        map->subgroup_reducers = (int)smaller(map->reducers, together);
    }
}

// The guess is the steps of one word, or of two where codes are bytes.
static void choose_packed_lanes(ExprPool *pool, ThreadMap *map, const Expr *read,
                                Chooser *chooser) {
    int last = map->stage->steps.rank - 1;
    const Expr *step = shape_counters(pool, OP_STEP, map->stage->steps)[last];
    const Expr *first = expr_replace(pool, read, step, expr_size(pool, 0));
    int64_t valid[3];
    int count = 0;
    int64_t guess = 2 * (int64_t)GPU_LANES;
    for (int lanes = 2 * GPU_LANES; count < 3 && axis_has_runs(pool, &map->steps, lanes);
         lanes *= 2) {
        valid[count++] = lanes;
        guess = expr_replace(pool, read, step, expr_size(pool, lanes - 1)) == first ? lanes : guess;
    }
    map->point_lanes = GPU_LANES;
    map->step_lanes = (int)choose_among(chooser, "step_lanes", guess, valid, count);
}

ThreadMap thread_map_choose(ExprPool *pool, const Node *stage, Workgroup workgroup,
                            Chooser *chooser) {
    ExprList roots = step_roots(pool, stage);
    const Expr *packed = packed_read(pool, stage);
    if (packed &&
        state_bytes(stage) * GPU_LANES * workgroup.invocations <= workgroup.shared_bytes) {
        workgroup.shared_bytes /= GPU_LANES;
    } else {
        packed = NULL;
    }
    const Expr *read = packed ? packed : gpu_largest_address(pool, stage, roots.items, roots.count);
    uint32_t copied = choose_copies(pool, stage, read, workgroup, chooser);
    ThreadMap map = {.copies = axis_of(stage->domain, copied, NO_DIMENSION),
                     .point_lanes = 1,
                     .step_lanes = 1,
                     .reducers = 1,
                     .subgroup_reducers = 1};
    stage = map.stage = copied ? with_copied_folds(pool, stage, &map.copies) : stage;
    workgroup.dimensions &= ~copied;
    bool shares = stage->folds.count > 0 && !stage->ordered &&
                  state_bytes(stage) * workgroup.invocations <= workgroup.shared_bytes;
    int step = shares ? gpu_contiguous_dimension(pool, read, OP_STEP, stage->steps) : NO_DIMENSION;
    int point = gpu_contiguous_dimension(pool, read, OP_INDEX, stage->domain);
    if (point == NO_DIMENSION) {
        point = gpu_contiguous_dimension(pool, stage->position.items[0], OP_INDEX, stage->domain);
    }
    map.steps = axis_of(stage->steps, UINT32_MAX, step);
    map.packed = packed;
    map.reducers_adjoin = packed || step != NO_DIMENSION;
    choose_tiles(pool, &map, point, workgroup, chooser);

    Axis all = axis_of(stage->domain, workgroup.dimensions, NO_DIMENSION);
    int64_t points = expr_estimate(axis_size(pool, &all));
    int64_t steps = expr_estimate(axis_size(pool, &map.steps));
    double work = (double)points * (double)(shares && steps > UNROLLED_TRIPS ? steps : 1);
    bool plenty = work >= (double)workgroup.wanted * 2;
    if (packed) {
        choose_packed_lanes(pool, &map, packed, chooser);
        // Each has four loads' worth of weights. A row's workgroup is all that there is to fill.
        workgroup.wanted = larger(workgroup.wanted / GPU_LANES, workgroup.invocations);
    } else if (map.reducers_adjoin && axis_has_runs(pool, &map.steps, GPU_LANES)) {
        map.step_lanes = (int)choose_among(chooser, "step_lanes", plenty ? GPU_LANES : 1,
                                           (const int64_t[]){1, GPU_LANES}, 2);
    } else if (!map.reducers_adjoin && point != NO_DIMENSION) {
        map.point_lanes = choose_point_lanes(pool, &map, workgroup, shares,
                                             plenty || has_narrow_result(stage), chooser);
    }
    if (shares) {
        choose_reducers(pool, &map, workgroup, points, chooser);
    }
    map.outputs = workgroup.invocations / map.reducers;
    map.unrolled_trips = choose_unrolling(pool, &map, chooser);
    return map;
}

const Expr *thread_map_step_runs(ExprPool *pool, const ThreadMap *map) {
    return expr_divide(pool, axis_size(pool, &map->steps), expr_size(pool, map->step_lanes));
}

const Expr *thread_map_rounds_along_points(ExprPool *pool, const ThreadMap *map) {
    return expr_ceil_divide(pool, axis_size(pool, &map->points),
                            (int64_t)map->outputs / map->height * map->point_lanes);
}

const Expr *thread_map_rounds(ExprPool *pool, const ThreadMap *map) {
    const Expr *tiles = expr_ceil_divide(pool, axis_size(pool, &map->across), map->height);
    return expr_multiply(pool, tiles, thread_map_rounds_along_points(pool, map));
}

const Expr *thread_map_trips(ExprPool *pool, const ThreadMap *map) {
    const Expr *walk = expr_ceil_divide(pool, axis_size(pool, &map->steps),
                                        (int64_t)map->reducers * map->step_lanes);
    // A driver need not unroll, and leaving a loop counts as a trip.
    return expr_plus(pool, expr_times(pool, walk, expr_is_constant(walk) ? 2 : 1),
                     map->reducers > 1 ? 4 * COMBINED_AT_ONCE : 4);
}
