#include "compiler/gpu/schedule/thread_map.h"

#include "base/integer.h"
#include "compiler/gpu/schedule/packed_gemv.h"
#include "compiler/graph/fold.h"
#include "compiler/loop/arithmetic.h"

Exchange exchange_start(Kernel *kernel) {
    Exchange exchange = {loop_memory(kernel, MEMORY_LOCAL, ELEMENT_U32)};
    exchange.wide = loop_memory(kernel, MEMORY_LOCAL, ELEMENT_U64);
    return exchange;
}

// One round of one stage, as it is being emitted.
typedef struct {
    Lowering *lowering;
    ExprPool *pool;
    Kernel *kernel;
    const ThreadMap *map;
    const Node *stage;
    Exchange exchange;
    const Expr *invocation, *reducer;
    const Expr *step_runs;
    const Expr **indices, **steps;
    Value *variables; // the states
    bool has_identities;
} Round;

static const Expr **new_exprs(const Round *round, int count) {
    return NEW_ARRAY(round->kernel->arena, const Expr *, count);
}

static Value lower_with(const Round *round, const Expr *expr, const Expr **states,
                        const Expr **items) {
    Bindings bindings = {round->indices, round->steps, states, items};
    return lower_expr(round->lowering, expr_substitute(round->pool, expr, bindings));
}

// A state of type index is as wide in a vector as alone.
static const Expr *wrap_state(const Round *round, int fold, Value value) {
    ElementType type = thread_map_state_type(round->stage, fold);
    return lower_wrap(round->lowering, type,
                      loop_convert(round->kernel, loop_value_type(type), value));
}

static const Expr **get_states(const Round *round) {
    const Expr **states = new_exprs(round, round->stage->folds.count);
    for (int i = 0; i < round->stage->folds.count; i++) {
        states[i] = wrap_state(round, i, loop_get(round->kernel, round->variables[i]));
    }
    return states;
}

// Where `counts` holds, takes the items into the states; where `first` holds too, they replace
// them.
static void advance(const Round *round, const Expr **items, const Expr *counts, const Expr *first) {
    const Expr **states = get_states(round);
    for (int i = 0; i < round->stage->folds.count; i++) {
        const Expr *next = wrap_state(
            round, i, lower_with(round, round->stage->folds.items[i].next, states, items));
        next = first ? expr_select(round->pool, first, items[i], next) : next;
        Value value =
            lower_expr(round->lowering, expr_select(round->pool, counts, next, states[i]));
        loop_set(round->kernel, round->variables[i], value);
    }
}

static void take_packed_step(const Round *round, const Expr *inside) {
    ExprPool *pool = round->pool;
    const Node *stage = round->stage;
    const Expr *lane = expr_counter(pool, OP_LANE, 0, expr_size(pool, round->map->step_lanes));
    const Expr **items = new_exprs(round, stage->folds.count);
    for (int i = 0; i < stage->folds.count; i++) {
        const Fold *fold = &stage->folds.items[i];
        const Expr *item =
            expr_substitute(pool, fold->item, (Bindings){round->indices, round->steps});
        items[i] =
            wrap_state(round, i, packed_gemv_item(round->lowering, fold->next->op, item, lane));
    }
    advance(round, items, inside, NULL);
}

// Reducer 0 starts from the initial states. Where a fold has no identity, the others start from
// their first items.
static void take_step(const Round *round, const Expr *trip) {
    ExprPool *pool = round->pool;
    const ThreadMap *map = round->map;
    const Node *stage = round->stage;
    const Expr *run = expr_add(pool, expr_times(pool, trip, map->reducers), round->reducer);
    const Expr *inside = axis_place(pool, &map->steps, run, map->step_lanes, round->steps);
    if (stage->ordered) {
        advance(round, NULL, inside, NULL);
        return;
    }
    if (map->packed) {
        take_packed_step(round, inside);
        return;
    }
    Value *vectors = NEW_ARRAY(round->kernel->arena, Value, stage->folds.count);
    for (int i = 0; i < stage->folds.count; i++) {
        vectors[i] = lower_with(round, stage->folds.items[i].item, NULL, NULL);
    }
    const Expr *starts = expr_less(pool, trip, expr_size(pool, 1));
    const Expr *first = expr_and(pool, starts, expr_less(pool, expr_size(pool, 0), round->reducer));
    for (int lane = 0; lane < map->step_lanes; lane++) {
        const Expr **items = new_exprs(round, stage->folds.count);
        for (int i = 0; i < stage->folds.count; i++) {
            bool splits = map->step_lanes > 1;
            items[i] = wrap_state(round, i,
                                  splits ? gpu_lane(round->kernel, vectors[i], lane) : vectors[i]);
        }
        advance(round, items, inside, lane == 0 && !round->has_identities ? first : NULL);
    }
}

static void walk_steps(const Round *round) {
    ExprPool *pool = round->pool;
    const Expr *trips = expr_ceil_divide(pool, round->step_runs, round->map->reducers);
    int64_t unrolled = round->map->unrolled_trips;
    const Expr *outer =
        lower_for(round->lowering, expr_divide(pool, trips, expr_size(pool, unrolled)));
    if (unrolled > 1) {
        const Expr *inner = gpu_unrolled_for(round->lowering, unrolled);
        take_step(round, expr_add(pool, expr_times(pool, outer, unrolled), inner));
        lower_end(round->lowering);
    } else {
        take_step(round, outer);
    }
    lower_end(round->lowering);
}

// Where an invocation keeps a fold's state in the exchange.
static Value exchange_address(const Round *round, int fold, const Expr *invocation,
                              Memory **memory) {
    bool wide = exchange_is_wide(thread_map_state_type(round->stage, fold));
    int64_t slots = (int64_t)round->kernel->invocations * round->map->point_lanes;
    int64_t start = 0;
    for (int i = 0; i < fold; i++) {
        start += exchange_is_wide(thread_map_state_type(round->stage, i)) == wide ? slots : 0;
    }
    *memory = wide ? round->exchange.wide : round->exchange.narrow;
    (*memory)->size = larger((*memory)->size, start + slots);
    const Expr *slot = expr_times(round->pool, invocation, round->map->point_lanes);
    return lower_expr(round->lowering, expr_plus(round->pool, slot, start));
}

static Value recast(Kernel *kernel, ElementType type, Value value) {
    return element_is_float(type) || element_is_float(value->type)
               ? loop_bitcast(kernel, type, value)
               : loop_convert(kernel, type, value);
}

static void offer_states(const Round *round) {
    for (int i = 0; i < round->stage->folds.count; i++) {
        Memory *memory = NULL;
        Value address = exchange_address(round, i, round->invocation, &memory);
        Value state = loop_get(round->kernel, round->variables[i]);
        loop_store(round->kernel, memory, address, NULL,
                   recast(round->kernel, memory->type, state));
    }
}

// Between the invocations of neighbouring reducers.
static int reducer_stride(const ThreadMap *map) {
    return map->reducers_adjoin ? 1 : map->outputs;
}

// Takes in the states of the reducer that is `distance` further on, if they mean anything.
static void take_states(const Round *round, const Expr **items, const Expr *distance) {
    ExprPool *pool = round->pool;
    const Expr *counts =
        round->has_identities || round->step_runs->min >= round->map->reducers
            ? expr_boolean(pool, true)
            : expr_less(pool, expr_add(pool, round->reducer, distance), round->step_runs);
    advance(round, items, counts, NULL);
}

static void take_swap(const Round *round, int distance) {
    Kernel *kernel = round->kernel;
    const Expr **items = new_exprs(round, round->stage->folds.count);
    for (int i = 0; i < round->stage->folds.count; i++) {
        Value state = loop_get(kernel, round->variables[i]);
        Value bits =
            recast(kernel, exchange_is_wide(state->type) ? ELEMENT_U64 : ELEMENT_U32, state);
        bits = loop_swap(kernel, bits, distance * reducer_stride(round->map));
        items[i] = wrap_state(round, i, recast(kernel, state->type, bits));
    }
    take_states(round, items, expr_size(round->pool, distance));
}

static void take_offer(const Round *round, const Expr *distance) {
    ExprPool *pool = round->pool;
    const ThreadMap *map = round->map;
    const Expr *apart = expr_times(pool, distance, reducer_stride(map));
    const Expr **items = new_exprs(round, round->stage->folds.count);
    for (int i = 0; i < round->stage->folds.count; i++) {
        Memory *memory = NULL;
        Value address =
            exchange_address(round, i, expr_add(pool, round->invocation, apart), &memory);
        Value bits = loop_load(round->kernel, memory, address, NULL, map->point_lanes);
        items[i] = wrap_state(round, i, recast(round->kernel, round->variables[i]->type, bits));
    }
    take_states(round, items, distance);
}

// Leaves the output's states with reducer 0. The first reducer of each subgroup holds the
// subgroup's.
static void combine_states(const Round *round) {
    ExprPool *pool = round->pool;
    int subgroup_reducers = round->map->subgroup_reducers;
    for (int distance = 1; distance < subgroup_reducers; distance *= 2) {
        take_swap(round, distance);
    }
    if (round->map->reducers > subgroup_reducers) {
        offer_states(round);
    }
    const Expr *subgroup = round->reducer;
    const Expr *is_first =
        expr_less(pool, gpu_take_digit(pool, &subgroup, expr_size(pool, subgroup_reducers)),
                  expr_size(pool, 1));
    for (int64_t left = round->map->reducers / subgroup_reducers; left > 1;) {
        int64_t count = smaller(left, COMBINED_AT_ONCE);
        left /= count;
        gpu_barrier(round->lowering);
        lower_if(round->lowering,
                 expr_and(pool, is_first, expr_less(pool, subgroup, expr_size(pool, left))));
        const Expr *other = gpu_unrolled_for(round->lowering, count - 1);
        take_offer(round, expr_times(pool, expr_plus(pool, other, 1), left * subgroup_reducers));
        lower_end(round->lowering);
        if (left > 1) {
            offer_states(round);
        }
        lower_end(round->lowering);
    }
}

static void run_folds(Round *round) {
    ExprPool *pool = round->pool;
    const Node *stage = round->stage;
    round->variables = NEW_ARRAY(round->kernel->arena, Value, stage->folds.count);
    round->has_identities = folds_are_simple(pool, stage);
    const Expr *leads = expr_less(pool, round->reducer, expr_size(pool, 1));
    for (int i = 0; i < stage->folds.count; i++) {
        const Expr *start = stage->folds.items[i].initial;
        Op op = OP_ADD;
        if (round->has_identities) {
            start = expr_select(pool, leads, start, fold_identity(pool, stage, i, &op));
        }
        Value initial = lower_with(round, start, NULL, NULL);
        initial = lower_expr(round->lowering, wrap_state(round, i, initial));
        round->variables[i] = loop_variable(
            round->kernel, loop_splat(round->kernel, initial, round->map->point_lanes));
    }
    walk_steps(round);
    combine_states(round);
}

static void store_results(const Round *round) {
    Bindings bindings = {round->indices, round->steps};
    if (round->stage->kind == NODE_SCATTER) {
        const Expr *step = lower_for(round->lowering, round->step_runs);
        axis_place(round->pool, &round->map->steps, step, 1, round->steps);
        // A step that stores nothing must not wait for the old element.
        const Expr *guard = expr_substitute(round->pool, round->stage->guard, bindings);
        lower_if(round->lowering,
                 guard->uses & USES_LANE ? expr_boolean(round->pool, true) : guard);
        lower_results(round->lowering, round->stage, bindings);
        lower_end(round->lowering);
        lower_end(round->lowering);
    } else {
        const Expr **states = get_states(round);
        int64_t copies = axis_size(round->pool, &round->map->copies)->value;
        for (int64_t copy = 0; copy < copies; copy++) {
            axis_place(round->pool, &round->map->copies, expr_size(round->pool, copy), 1,
                       round->indices);
            bindings.states = states + (copy * round->stage->folds.count / copies);
            lower_results(round->lowering, round->stage, bindings);
        }
    }
}

// Sets the indices of an output's points, and returns whether there are such points.
static const Expr *place_output(const Round *round, const Expr *number, const Expr *output) {
    ExprPool *pool = round->pool;
    const ThreadMap *map = round->map;
    const Expr *inside = expr_boolean(pool, true);
    int width = map->outputs / map->height;
    if (map->height > 1) {
        const Expr *tile = number;
        const Expr *line = output;
        number = gpu_take_digit(pool, &tile, thread_map_rounds_along_points(pool, map));
        output = gpu_take_digit(pool, &line, expr_size(pool, width));
        line = expr_add(pool, expr_times(pool, tile, map->height), line);
        inside = axis_place(pool, &map->across, line, 1, round->indices);
    }
    const Expr *run = expr_add(pool, expr_times(pool, number, width), output);
    return expr_and(pool, inside,
                    axis_place(pool, &map->points, run, map->point_lanes, round->indices));
}

void thread_map_emit(Lowering *lowering, const ThreadMap *map, Exchange exchange, const Expr *round,
                     const Expr **indices) {
    ExprPool *pool = lowering->pool;
    Round work = {lowering, pool, lowering->kernel, map, map->stage, exchange};
    work.invocation = gpu_invocation(lowering);
    work.indices = indices;
    work.steps = new_exprs(&work, MAX_LOOPS);
    work.step_runs = thread_map_step_runs(pool, map);

    const Expr *high = work.invocation;
    const Expr *low = gpu_take_digit(
        pool, &high, expr_size(pool, map->reducers_adjoin ? map->reducers : map->outputs));
    work.reducer = map->reducers_adjoin ? low : high;
    const Expr *inside = place_output(&work, round, map->reducers_adjoin ? high : low);

    if (map->stage->folds.count > 0) {
        run_folds(&work);
    }
    const Expr *leads = expr_less(pool, work.reducer, expr_size(pool, 1));
    lower_if(lowering, expr_and(pool, inside, leads));
    store_results(&work);
    lower_end(lowering);
}
