#include "compiler/schedule/gpu_team.h"

#include "base/integer.h"
#include "compiler/graph/fold.h"
#include "compiler/loop/arithmetic.h"

enum {
    LINE_ELEMENTS = 32, // neighbouring steps that a team reads at once, to use a whole cache line
    UNBOUNDED_MEMBERS = 32, // the fewest that share steps which may be very many
    SECTOR_ELEMENTS = 8,    // the fewest neighbouring points that use all that memory sends
    COMBINED_AT_ONCE = 8,   // states, between two barriers
    PATCH_HEIGHT = 16,
    MOST_COPIES = 8,
    LEAST_COPIED_POINTS = 1 << 16, // with their steps
    UNROLLED_TRIPS = 12,
    UNROLLED_COST = 64, // of a step, beyond which its loop stays rolled
};

static bool is_wide(ElementType type) {
    return type != ELEMENT_INDEX && element_info(type)->bytes == 8;
}

static ElementType state_type(const Node *stage, int fold) {
    return stage->folds.items[fold].next->type;
}

static int64_t state_bytes(const Node *stage) {
    int64_t bytes = 0;
    for (int i = 0; i < stage->folds.count; i++) {
        bytes += is_wide(state_type(stage, i)) ? 8 : 4;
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
    ExprList roots = step_roots(pool, stage);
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

static const Expr *turns_along_points(ExprPool *pool, const Teams *teams) {
    return expr_ceil_divide(pool, axis_size(pool, &teams->points),
                            (int64_t)teams->teams / teams->height * teams->point_lanes);
}

const Expr *teams_turns(ExprPool *pool, const Teams *teams) {
    const Expr *patches = expr_ceil_divide(pool, axis_size(pool, &teams->across), teams->height);
    return expr_multiply(pool, patches, turns_along_points(pool, teams));
}

const Expr *teams_trips(ExprPool *pool, const Teams *teams) {
    const Expr *walk = expr_ceil_divide(pool, axis_size(pool, &teams->steps),
                                        (int64_t)teams->members * teams->step_lanes);
    // A driver need not unroll, and leaving a loop counts as a trip.
    return expr_plus(pool, expr_times(pool, walk, expr_is_constant(walk) ? 2 : 1),
                     teams->members > 1 ? 4 * COMBINED_AT_ONCE : 4);
}

Exchange exchange_start(Kernel *kernel) {
    Exchange exchange = {loop_memory(kernel, MEMORY_LOCAL, ELEMENT_U32)};
    exchange.wide = loop_memory(kernel, MEMORY_LOCAL, ELEMENT_U64);
    return exchange;
}

// One turn of one stage, as it is being emitted.
typedef struct {
    Lowering *lowering;
    ExprPool *pool;
    Kernel *kernel;
    const Teams *teams;
    const Node *stage;
    Exchange exchange;
    const Expr *invocation, *member;
    const Expr *step_runs;
    const Expr **indices, **steps;
    Value *variables; // the states
    bool has_identities;
} Turn;

static const Expr **new_exprs(const Turn *turn, int count) {
    return NEW_ARRAY(turn->kernel->arena, const Expr *, count);
}

static Value lower_with(const Turn *turn, const Expr *expr, const Expr **states,
                        const Expr **items) {
    Bindings bindings = {turn->indices, turn->steps, states, items};
    return lower_expr(turn->lowering, expr_substitute(turn->pool, expr, bindings));
}

// A state of type index is as wide in a vector as alone.
static const Expr *wrap_state(const Turn *turn, int fold, Value value) {
    ElementType type = state_type(turn->stage, fold);
    return lower_wrap(turn->lowering, type,
                      loop_convert(turn->kernel, loop_value_type(type), value));
}

static const Expr **get_states(const Turn *turn) {
    const Expr **states = new_exprs(turn, turn->stage->folds.count);
    for (int i = 0; i < turn->stage->folds.count; i++) {
        states[i] = wrap_state(turn, i, loop_get(turn->kernel, turn->variables[i]));
    }
    return states;
}

// Where `counts` holds, takes the items into the states; where `first` holds too, they replace
// them.
static void advance(const Turn *turn, const Expr **items, const Expr *counts, const Expr *first) {
    const Expr **states = get_states(turn);
    for (int i = 0; i < turn->stage->folds.count; i++) {
        const Expr *next =
            wrap_state(turn, i, lower_with(turn, turn->stage->folds.items[i].next, states, items));
        next = first ? expr_select(turn->pool, first, items[i], next) : next;
        Value value = lower_expr(turn->lowering, expr_select(turn->pool, counts, next, states[i]));
        loop_set(turn->kernel, turn->variables[i], value);
    }
}

// Member 0 starts from the initial states. Where a fold has no identity, the others start from
// their first items.
static void take_step(const Turn *turn, const Expr *trip) {
    ExprPool *pool = turn->pool;
    const Teams *teams = turn->teams;
    const Node *stage = turn->stage;
    const Expr *run = expr_add(pool, expr_times(pool, trip, teams->members), turn->member);
    const Expr *inside = axis_place(pool, &teams->steps, run, teams->step_lanes, turn->steps);
    if (stage->ordered) {
        advance(turn, NULL, inside, NULL);
        return;
    }
    Value *vectors = NEW_ARRAY(turn->kernel->arena, Value, stage->folds.count);
    for (int i = 0; i < stage->folds.count; i++) {
        vectors[i] = lower_with(turn, stage->folds.items[i].item, NULL, NULL);
    }
    const Expr *starts = expr_less(pool, trip, expr_size(pool, 1));
    const Expr *first = expr_and(pool, starts, expr_less(pool, expr_size(pool, 0), turn->member));
    for (int lane = 0; lane < teams->step_lanes; lane++) {
        const Expr **items = new_exprs(turn, stage->folds.count);
        for (int i = 0; i < stage->folds.count; i++) {
            bool splits = teams->step_lanes > 1;
            items[i] =
                wrap_state(turn, i, splits ? gpu_lane(turn->kernel, vectors[i], lane) : vectors[i]);
        }
        advance(turn, items, inside, lane == 0 && !turn->has_identities ? first : NULL);
    }
}

// How many trips to unroll, so that several loads are under way at once.
static int64_t choose_unrolling(const Turn *turn, const Expr *trips) {
    ExprList roots = step_roots(turn->pool, turn->stage);
    ExprList parts = {0};
    expr_list_parts(turn->pool, roots.items, roots.count, &parts);
    int cost = 0;
    FOR_EACH (part, parts) {
        cost += (*part)->type == ELEMENT_INDEX ? 0 : op_info((*part)->op)->cost;
    }
    int64_t count = cost <= UNROLLED_COST && expr_is_constant(trips) ? UNROLLED_TRIPS : 1;
    while (count > 1 && trips->value % count != 0) {
        count--;
    }
    return count;
}

static void walk_steps(const Turn *turn) {
    ExprPool *pool = turn->pool;
    const Expr *trips = expr_ceil_divide(pool, turn->step_runs, turn->teams->members);
    int64_t unrolled = choose_unrolling(turn, trips);
    const Expr *outer =
        lower_for(turn->lowering, expr_divide(pool, trips, expr_size(pool, unrolled)));
    if (unrolled > 1) {
        const Expr *inner = gpu_unrolled_for(turn->lowering, unrolled);
        take_step(turn, expr_add(pool, expr_times(pool, outer, unrolled), inner));
        lower_end(turn->lowering);
    } else {
        take_step(turn, outer);
    }
    lower_end(turn->lowering);
}

// Where an invocation keeps a fold's state in the exchange.
static Value exchange_address(const Turn *turn, int fold, const Expr *invocation, Memory **memory) {
    bool wide = is_wide(state_type(turn->stage, fold));
    int64_t slots = (int64_t)turn->kernel->invocations * turn->teams->point_lanes;
    int64_t start = 0;
    for (int i = 0; i < fold; i++) {
        start += is_wide(state_type(turn->stage, i)) == wide ? slots : 0;
    }
    *memory = wide ? turn->exchange.wide : turn->exchange.narrow;
    (*memory)->size = larger((*memory)->size, start + slots);
    const Expr *slot = expr_times(turn->pool, invocation, turn->teams->point_lanes);
    return lower_expr(turn->lowering, expr_plus(turn->pool, slot, start));
}

static Value recast(Kernel *kernel, ElementType type, Value value) {
    return element_is_float(type) || element_is_float(value->type)
               ? loop_bitcast(kernel, type, value)
               : loop_convert(kernel, type, value);
}

static void offer_states(const Turn *turn) {
    for (int i = 0; i < turn->stage->folds.count; i++) {
        Memory *memory = NULL;
        Value address = exchange_address(turn, i, turn->invocation, &memory);
        Value state = loop_get(turn->kernel, turn->variables[i]);
        loop_store(turn->kernel, memory, address, NULL, recast(turn->kernel, memory->type, state));
    }
}

// Between the invocations of neighbouring members.
static int member_stride(const Teams *teams) {
    return teams->members_adjoin ? 1 : teams->teams;
}

// Takes in the states of the member that is `distance` further on, if they mean anything.
static void take_states(const Turn *turn, const Expr **items, const Expr *distance) {
    ExprPool *pool = turn->pool;
    const Expr *counts =
        turn->has_identities || turn->step_runs->min >= turn->teams->members
            ? expr_boolean(pool, true)
            : expr_less(pool, expr_add(pool, turn->member, distance), turn->step_runs);
    advance(turn, items, counts, NULL);
}

static void take_swap(const Turn *turn, int distance) {
    Kernel *kernel = turn->kernel;
    const Expr **items = new_exprs(turn, turn->stage->folds.count);
    for (int i = 0; i < turn->stage->folds.count; i++) {
        Value state = loop_get(kernel, turn->variables[i]);
        Value bits = recast(kernel, is_wide(state->type) ? ELEMENT_U64 : ELEMENT_U32, state);
        bits = loop_swap(kernel, bits, distance * member_stride(turn->teams));
        items[i] = wrap_state(turn, i, recast(kernel, state->type, bits));
    }
    take_states(turn, items, expr_size(turn->pool, distance));
}

static void take_offer(const Turn *turn, const Expr *distance) {
    ExprPool *pool = turn->pool;
    const Teams *teams = turn->teams;
    const Expr *apart = expr_times(pool, distance, member_stride(teams));
    const Expr **items = new_exprs(turn, turn->stage->folds.count);
    for (int i = 0; i < turn->stage->folds.count; i++) {
        Memory *memory = NULL;
        Value address = exchange_address(turn, i, expr_add(pool, turn->invocation, apart), &memory);
        Value bits = loop_load(turn->kernel, memory, address, NULL, teams->point_lanes);
        items[i] = wrap_state(turn, i, recast(turn->kernel, turn->variables[i]->type, bits));
    }
    take_states(turn, items, distance);
}

// Leaves the team's states with member 0. The first member of each subgroup speaks for it.
static void combine_states(const Turn *turn) {
    ExprPool *pool = turn->pool;
    int swappers = turn->teams->swappers;
    for (int distance = 1; distance < swappers; distance *= 2) {
        take_swap(turn, distance);
    }
    if (turn->teams->members > swappers) {
        offer_states(turn);
    }
    const Expr *speaker = turn->member;
    const Expr *speaks = expr_less(pool, gpu_take_digit(pool, &speaker, expr_size(pool, swappers)),
                                   expr_size(pool, 1));
    for (int64_t left = turn->teams->members / swappers; left > 1;) {
        int64_t count = smaller(left, COMBINED_AT_ONCE);
        left /= count;
        gpu_barrier(turn->lowering);
        lower_if(turn->lowering,
                 expr_and(pool, speaks, expr_less(pool, speaker, expr_size(pool, left))));
        const Expr *other = gpu_unrolled_for(turn->lowering, count - 1);
        take_offer(turn, expr_times(pool, expr_plus(pool, other, 1), left * swappers));
        lower_end(turn->lowering);
        if (left > 1) {
            offer_states(turn);
        }
        lower_end(turn->lowering);
    }
}

static void run_folds(Turn *turn) {
    ExprPool *pool = turn->pool;
    const Node *stage = turn->stage;
    turn->variables = NEW_ARRAY(turn->kernel->arena, Value, stage->folds.count);
    turn->has_identities = folds_are_simple(pool, stage);
    const Expr *leads = expr_less(pool, turn->member, expr_size(pool, 1));
    for (int i = 0; i < stage->folds.count; i++) {
        const Expr *start = stage->folds.items[i].initial;
        Op op = OP_ADD;
        if (turn->has_identities) {
            start = expr_select(pool, leads, start, fold_identity(pool, stage, i, &op));
        }
        Value initial = lower_with(turn, start, NULL, NULL);
        initial = lower_expr(turn->lowering, wrap_state(turn, i, initial));
        turn->variables[i] = loop_variable(
            turn->kernel, loop_splat(turn->kernel, initial, turn->teams->point_lanes));
    }
    walk_steps(turn);
    combine_states(turn);
}

static void store_results(const Turn *turn) {
    Bindings bindings = {turn->indices, turn->steps};
    if (turn->stage->kind == NODE_SCATTER) {
        const Expr *step = lower_for(turn->lowering, turn->step_runs);
        axis_place(turn->pool, &turn->teams->steps, step, 1, turn->steps);
        // A step that stores nothing must not wait for the old element.
        const Expr *guard = expr_substitute(turn->pool, turn->stage->guard, bindings);
        lower_if(turn->lowering, guard->uses & USES_LANE ? expr_boolean(turn->pool, true) : guard);
        lower_results(turn->lowering, turn->stage, bindings);
        lower_end(turn->lowering);
        lower_end(turn->lowering);
    } else {
        const Expr **states = get_states(turn);
        int64_t copies = axis_size(turn->pool, &turn->teams->copies)->value;
        for (int64_t copy = 0; copy < copies; copy++) {
            axis_place(turn->pool, &turn->teams->copies, expr_size(turn->pool, copy), 1,
                       turn->indices);
            bindings.states = states + (copy * turn->stage->folds.count / copies);
            lower_results(turn->lowering, turn->stage, bindings);
        }
    }
}

// Sets the indices of a team's points, and returns whether there are such points.
static const Expr *place_team(const Turn *turn, const Expr *number, const Expr *team) {
    ExprPool *pool = turn->pool;
    const Teams *teams = turn->teams;
    const Expr *inside = expr_boolean(pool, true);
    int width = teams->teams / teams->height;
    if (teams->height > 1) {
        const Expr *patch = number;
        const Expr *line = team;
        number = gpu_take_digit(pool, &patch, turns_along_points(pool, teams));
        team = gpu_take_digit(pool, &line, expr_size(pool, width));
        line = expr_add(pool, expr_times(pool, patch, teams->height), line);
        inside = axis_place(pool, &teams->across, line, 1, turn->indices);
    }
    const Expr *run = expr_add(pool, expr_times(pool, number, width), team);
    return expr_and(pool, inside,
                    axis_place(pool, &teams->points, run, teams->point_lanes, turn->indices));
}

void teams_emit(Lowering *lowering, const Teams *teams, Exchange exchange, const Expr *turn,
                const Expr **indices) {
    ExprPool *pool = lowering->pool;
    Turn work = {lowering, pool, lowering->kernel, teams, teams->stage, exchange};
    work.invocation = gpu_invocation(lowering);
    work.indices = indices;
    work.steps = new_exprs(&work, MAX_LOOPS);
    work.step_runs =
        expr_divide(pool, axis_size(pool, &teams->steps), expr_size(pool, teams->step_lanes));

    const Expr *high = work.invocation;
    const Expr *low = gpu_take_digit(
        pool, &high, expr_size(pool, teams->members_adjoin ? teams->members : teams->teams));
    work.member = teams->members_adjoin ? low : high;
    const Expr *inside = place_team(&work, turn, teams->members_adjoin ? high : low);

    if (teams->stage->folds.count > 0) {
        run_folds(&work);
    }
    const Expr *leads = expr_less(pool, work.member, expr_size(pool, 1));
    lower_if(lowering, expr_and(pool, inside, leads));
    store_results(&work);
    lower_end(lowering);
}
