// Chooses how a stage is dealt out to teams.
#include "base/integer.h"
#include "compiler/gpu/schedule/team.h"
#include "compiler/graph/fold.h"

enum {
    LINE_ELEMENTS = 32, // neighbouring steps that a team reads at once, to use a whole cache line
    UNBOUNDED_MEMBERS = 32, // the fewest that share steps which may be very many
    SECTOR_ELEMENTS = 8,    // the fewest neighbouring points that use all that memory sends
    PATCH_HEIGHT = 16,
    MOST_COPIES = 8,
    LEAST_COPIED_POINTS = 1 << 16, // with their steps
};

bool exchange_is_wide(ElementType type) {
    return type != ELEMENT_INDEX && element_info(type)->bytes == 8;
}

ElementType teams_state_type(const Node *stage, int fold) {
    return stage->folds.items[fold].next->type;
}

static int64_t state_bytes(const Node *stage) {
    int64_t bytes = 0;
    for (int i = 0; i < stage->folds.count; i++) {
        bytes += exchange_is_wide(teams_state_type(stage, i)) ? 8 : 4;
    }
    return bytes;
}

ExprList teams_step_roots(ExprPool *pool, const Node *stage) {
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

// Whether teams of this size waste memory's bandwidth, or leave the device idle.
static bool wants_more_members(const Teams *teams, TeamBudget budget, int64_t runs, int members) {
    if (teams->members_adjoin) {
        return members * teams->step_lanes < LINE_ELEMENTS || runs * members < budget.wanted;
    }
    // Each doubling halves the neighbouring points of a workgroup.
    int64_t width = (int64_t)budget.invocations / members / 2;
    if (width >= runs || width * teams->point_lanes >= LINE_ELEMENTS) {
        return runs * members < budget.wanted;
    }
    return width * teams->point_lanes >= SECTOR_ELEMENTS && runs * members < budget.wanted / 2;
}

static int choose_members(ExprPool *pool, const Teams *teams, TeamBudget budget, int64_t runs) {
    const Expr *steps = axis_size(pool, &teams->steps);
    int64_t trips = expr_estimate(steps) / teams->step_lanes;
    int least = steps->max > UINT16_MAX / 4 ? UNBOUNDED_MEMBERS : 1;
    int members = 1;
    while (members < budget.invocations &&
           (members < least || (trips > UNROLLED_TRIPS && trips > members &&
                                wants_more_members(teams, budget, runs, members)))) {
        members *= 2;
    }
    return members;
}

// As a mask, the dimension that a map reads along, if it is long and not the one that it writes.
static uint32_t transposed_dimension(ExprPool *pool, const Node *stage, int written,
                                     TeamBudget budget) {
    const Expr *read = gpu_largest_address(pool, stage, stage->values.items, stage->values.count);
    int along = gpu_contiguous_dimension(pool, read, OP_INDEX, stage->domain);
    if (stage->folds.count > 0 || along == NO_DIMENSION || written == NO_DIMENSION ||
        along == written || !(read->indices >> written & 1) ||
        expr_estimate(stage->domain.dims[along]) < PATCH_HEIGHT ||
        budget.invocations < PATCH_HEIGHT * SECTOR_ELEMENTS) {
        return 0;
    }
    return budget.dimensions & (1U << along);
}

// As a mask, the dimensions whose points a team takes together.
static uint32_t copied_dimensions(ExprPool *pool, const Node *stage, const Expr *read,
                                  TeamBudget budget) {
    uint32_t mask = budget.dimensions & ~read->indices;
    Axis axis = axis_of(stage->domain, mask, NO_DIMENSION);
    const Expr *copies = axis_size(pool, &axis);
    bool gains = stage->folds.count > 0 && folds_are_simple(pool, stage) && read->indices &&
                 node_estimate(stage) >= LEAST_COPIED_POINTS && expr_is_constant(copies) &&
                 copies->value > 1 && copies->value <= MOST_COPIES &&
                 copies->value * state_bytes(stage) * budget.invocations <= budget.shared_bytes;
    return gains ? mask : 0;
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

static int choose_point_lanes(ExprPool *pool, const Teams *teams, TeamBudget budget) {
    for (int lanes = budget.fold_lanes; lanes >= GPU_LANES; lanes /= 2) {
        if (axis_has_runs(pool, &teams->points, lanes) &&
            state_bytes(teams->stage) * budget.invocations * lanes <= budget.shared_bytes) {
            return lanes;
        }
    }
    return 1;
}

Teams teams_choose(ExprPool *pool, const Node *stage, TeamBudget budget) {
    ExprList roots = teams_step_roots(pool, stage);
    const Expr *read = gpu_largest_address(pool, stage, roots.items, roots.count);
    uint32_t copied = copied_dimensions(pool, stage, read, budget);
    Axis copies = axis_of(stage->domain, copied, NO_DIMENSION);
    stage = copied ? with_copied_folds(pool, stage, &copies) : stage;
    budget.dimensions &= ~copied;
    bool shares = stage->folds.count > 0 && !stage->ordered &&
                  state_bytes(stage) * budget.invocations <= budget.shared_bytes;
    int step = shares ? gpu_contiguous_dimension(pool, read, OP_STEP, stage->steps) : NO_DIMENSION;
    int point = gpu_contiguous_dimension(pool, read, OP_INDEX, stage->domain);
    if (point == NO_DIMENSION) {
        point = gpu_contiguous_dimension(pool, stage->position.items[0], OP_INDEX, stage->domain);
    }
    uint32_t across = transposed_dimension(pool, stage, point, budget);
    Teams teams = {
        .stage = stage,
        .points = axis_of(stage->domain, budget.dimensions & ~across, point),
        .steps = axis_of(stage->steps, UINT32_MAX, step),
        .across = axis_of(stage->domain, across, NO_DIMENSION),
        .height = across ? PATCH_HEIGHT : 1,
        .copies = copies,
        .point_lanes = 1,
        .step_lanes = 1,
    };
    Axis all = axis_of(stage->domain, budget.dimensions, NO_DIMENSION);
    int64_t points = expr_estimate(axis_size(pool, &all));
    int64_t steps = expr_estimate(axis_size(pool, &teams.steps));
    teams.members_adjoin = step != NO_DIMENSION;

    double work = (double)points * (double)(shares && steps > UNROLLED_TRIPS ? steps : 1);
    bool plenty = work >= (double)budget.wanted * 2;
    if (teams.members_adjoin) {
        teams.step_lanes = plenty && axis_has_runs(pool, &teams.steps, GPU_LANES) ? GPU_LANES : 1;
    } else if ((plenty || has_narrow_result(stage)) && point != NO_DIMENSION &&
               axis_has_runs(pool, &teams.points, GPU_LANES)) {
        teams.point_lanes = shares ? choose_point_lanes(pool, &teams, budget) : GPU_LANES;
    }
    teams.members =
        shares ? choose_members(pool, &teams, budget, larger(points / teams.point_lanes, 1)) : 1;
    teams.teams = budget.invocations / teams.members;
    int64_t together = budget.invocations >= budget.subgroup ? budget.subgroup : 0;
    teams.swappers =
        (int)smaller(teams.members, larger(together / (teams.members_adjoin ? 1 : teams.teams), 1));
    return teams;
}

const Expr *teams_turns_along_points(ExprPool *pool, const Teams *teams) {
    return expr_ceil_divide(pool, axis_size(pool, &teams->points),
                            (int64_t)teams->teams / teams->height * teams->point_lanes);
}

const Expr *teams_turns(ExprPool *pool, const Teams *teams) {
    const Expr *patches = expr_ceil_divide(pool, axis_size(pool, &teams->across), teams->height);
    return expr_multiply(pool, patches, teams_turns_along_points(pool, teams));
}

const Expr *teams_trips(ExprPool *pool, const Teams *teams) {
    const Expr *walk = expr_ceil_divide(pool, axis_size(pool, &teams->steps),
                                        (int64_t)teams->members * teams->step_lanes);
    // A driver need not unroll, and leaving a loop counts as a trip.
    return expr_plus(pool, expr_times(pool, walk, expr_is_constant(walk) ? 2 : 1),
                     teams->members > 1 ? 4 * COMBINED_AT_ONCE : 4);
}
