#include "compiler/gpu/schedule/team.h"

#include "base/integer.h"
#include "compiler/graph/fold.h"
#include "compiler/loop/arithmetic.h"

// Of a step, beyond which its loop stays rolled.
enum { UNROLLED_COST = 64 };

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
    ElementType type = teams_state_type(turn->stage, fold);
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
    ExprList roots = teams_step_roots(turn->pool, turn->stage);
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
    bool wide = exchange_is_wide(teams_state_type(turn->stage, fold));
    int64_t slots = (int64_t)turn->kernel->invocations * turn->teams->point_lanes;
    int64_t start = 0;
    for (int i = 0; i < fold; i++) {
        start += exchange_is_wide(teams_state_type(turn->stage, i)) == wide ? slots : 0;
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
        Value bits =
            recast(kernel, exchange_is_wide(state->type) ? ELEMENT_U64 : ELEMENT_U32, state);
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
        number = gpu_take_digit(pool, &patch, teams_turns_along_points(pool, teams));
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
