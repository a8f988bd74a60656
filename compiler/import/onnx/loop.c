// The operators Loop and Scan.
//
// A graph's loop keeps its shapes, and an ONNX loop need not. So the body is first translated on
// trial, to see what it does to each value. If the count of iterations or the space that a value
// needs depends on data, the loop runs first just to find those. A loop that fits none of this is
// unrolled, if its count is static. A first iteration that changes a rank is translated apart.
#include <assert.h>

#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/onnx/carried.h"
#include "compiler/import/onnx/importer.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/shape.h"
#include "compiler/import/onnx/shorthand.h"

enum {
    // Up to this many iterations, unrolling is better than finding space by running the loop.
    FEW_ITERATIONS = 32,
    // How much an elastic axis may grow in the first run.
    FIRST_SPARE = 256,
    // The count that stands for no limit. It is the largest size that every device takes.
    ENDLESS = 1 << 30,
};

typedef struct {
    const Call *call;
    const Onnx__Graph *body;
    const Expr *most;  // iterations
    Tensor *condition; // for the first iteration; NULL if there is none, and the body's is ignored
    LIST(Carried) carried;
    bool is_scan;
    TensorList scanned; // the inputs of a Scan, with the iterations along their first axis
    bool stops_early;
    bool changes_rank; // of a carried tensor
    int peeled;        // iterations that came before this loop's first
    TensorList
        gathered; // a model of each tensor that the iterations give one of: only its type and shape
} Loop;

// What one iteration gave.
typedef struct {
    Tensor *condition;
    OnnxValueList carried; // what it passes on
    Passage *passages;     // for each of those, in a rolled loop
    TensorList gathered;   // for the sequences that it appended to, and then its scan outputs
} Iteration;

// An axis of a carried value whose buffer is found by running the loop.
typedef struct {
    int slot; // of its size, in the state
    const Expr *first_size;
    bool is_read; // by later iterations, which must not run once it has overflowed
} ElasticAxis;

typedef LIST(ElasticAxis) ElasticAxes;

// Translates the body. Each of `carried` is a value as the iteration sees it.
static Iteration translate_iteration(const Loop *loop, const Expr *number, OnnxValueList carried) {
    const Call *call = loop->call;
    ExprPool *pool = call->pool;
    OnnxValueList arguments = {0};
    number = expr_plus(pool, number, loop->peeled);
    if (!loop->is_scan) {
        PUSH(call->arena, &arguments,
             call_value_of(call, build_scalar(call->builder, CONVERT(ELEMENT_I64, number))));
        PUSH(call->arena, &arguments,
             call_value_of(call, build_scalar(call->builder, expr_boolean(pool, true))));
    }
    FOR_EACH (value, carried) {
        PUSH(call->arena, &arguments, *value);
    }
    FOR_EACH (tensor, loop->scanned) {
        PUSH(call->arena, &arguments, call_value_of(call, shape_take(call, *tensor, 0, number)));
    }
    PUSH(call->arena, &call->importer->iterations, number);
    OnnxValueList outputs = importer_subgraph(call, loop->body, arguments);
    call->importer->iterations.count--;
    int first = loop->is_scan ? 0 : 1;
    call_require(call, outputs.count >= first + carried.count,
                 "its body has %d outputs, but needs at least %d", outputs.count,
                 first + carried.count);
    Iteration iteration = {first ? outputs.items[0]->tensor : NULL};
    call_require(call, !first || (iteration.condition && iteration.condition->type == ELEMENT_I1),
                 "its body's first output is the loop condition, and must be a boolean");
    for (int i = first; i < outputs.count; i++) {
        const OnnxValue *output = outputs.items[i];
        if (iteration.carried.count < carried.count) {
            PUSH(call->arena, &iteration.carried, output);
        } else {
            call_require(call, output->tensor, "a scan output must be a tensor");
            PUSH(call->arena, &iteration.gathered, output->tensor);
        }
    }
    return iteration;
}

// An iteration of the graph's loop.
static Iteration translate_rolled_iteration(const Loop *loop, const Expr *number,
                                            Tensor *const *state) {
    const Call *call = loop->call;
    Passage *passages = NEW_ARRAY(call->arena, Passage, loop->carried.count);
    OnnxValueList values = {0};
    for (int i = 0; i < loop->carried.count; i++) {
        passages[i] = carried_enter(call, &loop->carried.items[i], number, &state);
        PUSH(call->arena, &values, passages[i].before);
    }
    Iteration iteration = translate_iteration(loop, number, values);
    assert(iteration.carried.count == loop->carried.count);
    TensorList gathered = {0};
    for (int i = 0; i < iteration.carried.count; i++) {
        passages[i].after = iteration.carried.items[i];
        carried_gather(call, &loop->carried.items[i], &passages[i], &gathered);
    }
    tensors_append(call->builder, &gathered, iteration.gathered);
    iteration.gathered = gathered;
    iteration.passages = passages;
    return iteration;
}

static ElasticAxes elastic_axes(const Loop *loop) {
    ElasticAxes axes = {0};
    int slot = 0;
    FOR_EACH (carried, loop->carried) {
        slot += carried->start != NULL;
        for (int i = 0; carried->start && i < carried->start->shape.rank; i++) {
            bool varies = (carried->varying >> i) & 1U;
            if (varies && carried_is_elastic(carried)) {
                ElasticAxis axis = {slot, carried->start->shape.dims[i],
                                    carried->kind != CARRY_JOINED};
                PUSH(loop->call->arena, &axes, axis);
            }
            slot += varies;
        }
    }
    return axes;
}

static ExprList first_capacities(const Loop *loop) {
    ElasticAxes axes = elastic_axes(loop);
    ExprList capacities = {0};
    FOR_EACH (axis, axes) {
        PUSH(loop->call->arena, &capacities,
             expr_plus(loop->call->pool, axis->first_size, FIRST_SPARE));
    }
    return capacities;
}

// With space for `count` iterations of growth, and a capacity for each elastic axis.
static TensorList initial_state(const Loop *loop, const Expr *count, ExprList capacities) {
    TensorList state = {0};
    const Expr *const *next = capacities.items;
    FOR_EACH (carried, loop->carried) {
        carried_begin(loop->call, carried, count, &next, &state);
    }
    return state;
}

static TensorList next_state(const Loop *loop, const Iteration *iteration, const Expr *number) {
    TensorList next = {0};
    for (int i = 0; i < loop->carried.count; i++) {
        carried_leave(loop->call, &loop->carried.items[i], &iteration->passages[i], number, &next);
    }
    return next;
}

static Iteration try_body(Loop *loop, Trial *trial) {
    const Call *call = loop->call;
    Block *outer = call->graph->block;
    trial->symbols = call->graph->symbol_count;
    trial->number = graph_symbol(call->graph, 0, MAX_DYNAMIC_SIZE);
    trial->block =
        build_enter_block(call->builder, initial_state(loop, loop->most, first_capacities(loop)));
    Iteration iteration =
        translate_rolled_iteration(loop, trial->number, trial->block->parameters.items);
    const Expr *goes_on =
        loop->condition ? build_known_size(call->builder, iteration.condition, 0) : NULL;
    loop->stops_early = loop->condition && !(goes_on && expr_is(goes_on, 1));
    call->graph->block = outer;
    return iteration;
}

static bool can_unroll(const Loop *loop) {
    return !loop->stops_early && expr_is_constant(loop->most) && loop->most->value > 0 &&
           loop->most->value < ENDLESS;
}

static bool is_short(const Loop *loop) {
    return can_unroll(loop) && loop->most->value <= FEW_ITERATIONS;
}

static Fit adapt_to_iteration(Loop *loop, const Trial *trial, const Iteration *iteration) {
    Fit fit = FIT_SAME;
    for (int i = 0; fit != FIT_NONE && i < loop->carried.count; i++) {
        Carried *carried = &loop->carried.items[i];
        if (can_unroll(loop) && carried_is_reworked(carried, iteration->passages[i].after)) {
            return FIT_NONE;
        }
        Fit own = carried_adapt(loop->call, trial, carried, &iteration->passages[i]);
        fit = own == FIT_SAME ? fit : own;
        if (loop->most->min >= ENDLESS) {
            carried_make_elastic(carried);
        }
        if (is_short(loop) && carried_is_elastic(carried)) {
            return FIT_NONE;
        }
    }
    return fit;
}

// Decides how each value is carried. Returns whether the loop can stay rolled.
static bool plan_loop(Loop *loop, bool strict) {
    const Call *call = loop->call;
    FOR_EACH (carried, loop->carried) {
        *carried = carried_from(carried->initial);
    }
    Trial trial = {.strict = strict};
    Iteration iteration = {0};
    Fit fit = FIT_CHANGED;
    while (fit == FIT_CHANGED) {
        iteration = try_body(loop, &trial);
        fit = adapt_to_iteration(loop, &trial, &iteration);
    }
    bool rolls = fit == FIT_SAME;
    for (int i = 0; i < iteration.carried.count; i++) {
        const Tensor *before = loop->carried.items[i].initial->tensor;
        const Tensor *after = iteration.carried.items[i]->tensor;
        loop->changes_rank |= before && after && before->shape.rank != after->shape.rank;
    }
    loop->gathered.count = 0;
    FOR_EACH (tensor, iteration.gathered) {
        Shape shape;
        rolls &= trial_first_shape(call, &trial, *tensor, &shape);
        PUSH(call->arena, &loop->gathered, graph_tensor(call->graph, (*tensor)->type, shape));
    }
    return rolls;
}

// Runs up to `most` iterations, while the condition holds and what later iterations read fits in
// its buffer. Returns the state, the condition, and the count.
static TensorList run_while(const Loop *loop, const Expr *most, ExprList capacities) {
    const Call *call = loop->call;
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    TensorList state = initial_state(loop, most, capacities);
    int count = state.count;
    Tensor *always = build_scalar(call->builder, expr_boolean(pool, true));
    PUSH(call->arena, &state,
         loop->stops_early ? build_reshape(builder, loop->condition, (Shape){0}) : always);
    PUSH(call->arena, &state, build_zeros(builder, ELEMENT_I64, (Shape){0}));
    Block *outer = call->graph->block;
    Block *test = build_enter_block(builder, state);
    Tensor *const *seen = test->parameters.items;
    const Expr *goes_on = AND(own_element(call, seen[count]),
                              LESS(own_element(call, seen[count + 1]), CONVERT(ELEMENT_I64, most)));
    ElasticAxes axes = elastic_axes(loop);
    for (int i = 0; i < axes.count; i++) {
        const Expr *fits = LESS_EQUAL(own_element(call, seen[axes.items[i].slot]),
                                      CONVERT(ELEMENT_I64, capacities.items[i]));
        goes_on = axes.items[i].is_read ? AND(goes_on, fits) : goes_on;
    }
    PUSH(call->arena, &test->yields, build_scalar(call->builder, goes_on));
    call->graph->block = outer;

    OpenLoop open = build_loop_while(builder, test, state);
    Tensor *counter = open.carried.items[count + 1];
    const Expr *number = build_read_count(call->builder, counter);
    Iteration iteration = translate_rolled_iteration(loop, number, open.carried.items);
    TensorList next = next_state(loop, &iteration, number);
    PUSH(call->arena, &next,
         loop->stops_early ? build_reshape(builder, iteration.condition, (Shape){0}) : always);
    PUSH(call->arena, &next, build_scalar(call->builder, PLUS(own_element(call, counter), 1)));
    return build_loop_end(builder, &open, next);
}

static ExprList read_counts(const Call *call, TensorList tensors) {
    ExprList counts = {0};
    FOR_EACH (tensor, tensors) {
        PUSH(call->arena, &counts, build_read_count(call->builder, *tensor));
    }
    return counts;
}

// Runs the loop again and again, with twice the space wherever it ran out, until it gets to its
// end. Returns capacities that are enough, and then the count of iterations.
static ExprList find_capacities(const Loop *loop, const Expr *most) {
    const Call *call = loop->call;
    ExprPool *pool = call->pool;
    ElasticAxes axes = elastic_axes(loop);
    ExprList capacities = first_capacities(loop);
    TensorList state = {0};
    FOR_EACH (capacity, capacities) {
        PUSH(call->arena, &state, size_as_tensor(call, *capacity));
    }
    PUSH(call->arena, &state, size_as_tensor(call, SIZE(0)));
    PUSH(call->arena, &state, build_scalar(call->builder, expr_boolean(pool, true)));
    Block *outer = call->graph->block;
    Block *test = build_enter_block(call->builder, state);
    PUSH(call->arena, &test->yields,
         build_scalar(call->builder, own_element(call, test->parameters.items[axes.count + 1])));
    call->graph->block = outer;

    OpenLoop open = build_loop_while(call->builder, test, state);
    TensorList last =
        run_while(loop, most, read_counts(call, tensors_range(open.carried, 0, axes.count)));
    TensorList next = {0};
    const Expr *again = expr_boolean(pool, false);
    for (int i = 0; i < axes.count; i++) {
        const Expr *size = own_element(call, last.items[axes.items[i].slot]);
        const Expr *capacity = own_element(call, open.carried.items[i]);
        const Expr *overflows = LESS(capacity, size);
        again = axes.items[i].is_read ? OR(again, overflows) : again;
        PUSH(call->arena, &next,
             build_scalar(call->builder,
                          SELECT(overflows, TIMES(size, axes.items[i].is_read ? 2 : 1), capacity)));
    }
    PUSH(call->arena, &next, last.items[last.count - 1]);
    PUSH(call->arena, &next, build_scalar(call->builder, again));
    return read_counts(
        call, tensors_range(build_loop_end(call->builder, &open, next), 0, axes.count + 1));
}

// Runs `count` iterations. Returns the state, and then a stack of each tensor that is gathered.
static TensorList run_counted(const Loop *loop, const Expr *count, ExprList capacities) {
    const Call *call = loop->call;
    Builder *builder = call->builder;
    TensorList state = initial_state(loop, count, capacities);
    FOR_EACH (model, loop->gathered) {
        PUSH(call->arena, &state,
             build_zeros(builder, (*model)->type, shape_insert(call, (*model)->shape, 0, count)));
    }
    OpenLoop open = build_loop_begin(builder, count, state);
    Iteration iteration = translate_rolled_iteration(loop, open.counter, open.carried.items);
    TensorList next = next_state(loop, &iteration, open.counter);
    call_require(call, iteration.gathered.count == loop->gathered.count,
                 "its iterations append different numbers of tensors to a sequence");
    for (int i = 0; i < iteration.gathered.count; i++) {
        const Tensor *model = loop->gathered.items[i];
        Tensor *item = iteration.gathered.items[i];
        call_require(call, item->type == model->type && item->shape.rank == model->shape.rank,
                     "a scan output changes its dtype or rank between iterations");
        item = build_conform(builder, item, model->shape);
        Shape own = {item->shape.rank, build_indices(builder, item->shape)};
        PUSH(call->arena, &next,
             build_place(builder, open.carried.items[next.count], item,
                         shape_insert(call, own, 0, open.counter).dims));
    }
    return build_loop_end(builder, &open, next);
}

static OnnxValueList run_rolled(const Loop *loop, const Expr *count) {
    const Call *call = loop->call;
    TensorList state = {0};
    ExprList capacities = {0};
    if (elastic_axes(loop).count) {
        capacities = find_capacities(loop, count);
        count = capacities.items[--capacities.count];
    } else if (loop->stops_early) {
        state = run_while(loop, count, capacities);
        count = build_read_count(call->builder, state.items[state.count - 1]);
    }
    if (!state.count || loop->gathered.count) {
        state = run_counted(loop, count, capacities);
    }
    OnnxValueList results = {0};
    Tensor *const *next = state.items;
    int gathered = state.count - loop->gathered.count;
    FOR_EACH (carried, loop->carried) {
        call_require(call, gathered + carried->appended <= state.count,
                     "its iterations append different numbers of tensors to a sequence");
        TensorList stacks = tensors_range(state, gathered, carried->appended);
        PUSH(call->arena, &results, carried_end(call, carried, count, &next, stacks));
        gathered += carried->appended;
    }
    while (gathered < state.count) {
        PUSH(call->arena, &results, call_value_of(call, state.items[gathered++]));
    }
    return results;
}

static OnnxValueList run_unrolled(const Loop *loop, const Expr *count) {
    const Call *call = loop->call;
    if (!can_unroll(loop) || count != loop->most) {
        call_unsupported(
            call, "loop with a dynamic trip count, in which a value keeps changing its rank or the "
                  "elements of a sequence or scan output differ in shape: make the trip count a "
                  "constant");
    }
    OnnxValueList values = {0};
    FOR_EACH (carried, loop->carried) {
        PUSH(call->arena, &values, carried->initial);
    }
    Sequence *scans = NEW_ARRAY(call->arena, Sequence, loop->body->n_outputs);
    Iteration iteration = {0};
    for (int64_t number = 0; number < count->value; number++) {
        iteration = translate_iteration(loop, expr_size(call->pool, number), values);
        values = iteration.carried;
        for (int i = 0; i < iteration.gathered.count; i++) {
            PUSH(call->arena, &scans[i].items, iteration.gathered.items[i]);
        }
    }
    for (int i = 0; i < iteration.gathered.count; i++) {
        PUSH(call->arena, &values, call_value_of(call, sequence_stack(call, &scans[i])));
    }
    return values;
}

static OnnxValueList run(Loop *loop);

// Element 0 of a Loop's input, as a size if it is known.
static const Expr *control_value(const Call *call, int number) {
    const Expr *known = build_known_size(call->builder, call_tensor(call, number), 0);
    return known ? known : call_scalar(call, number, NULL);
}

static bool never_starts(const Call *call) {
    ExprPool *pool = call->pool;
    const Expr *never =
        call_value(call, 1) ? NOT(control_value(call, 1)) : expr_boolean(pool, false);
    if (call_value(call, 0)) {
        const Expr *most = control_value(call, 0);
        never = OR(never, LESS(most, CONSTANT(most, 1)));
    }
    return call_decide(call, never);
}

static OnnxValueList run_none(const Loop *loop) {
    const Call *call = loop->call;
    OnnxValueList results = {0};
    FOR_EACH (carried, loop->carried) {
        PUSH(call->arena, &results, carried->initial);
    }
    int scans = (int)loop->body->n_outputs - 1 - loop->carried.count;
    for (int i = loop->gathered.count - scans; i < loop->gathered.count; i++) {
        const Tensor *model = loop->gathered.items[i];
        Shape shape = shape_insert(call, model->shape, 0, expr_size(call->pool, 0));
        for (int axis = 1; axis < shape.rank; axis++) {
            shape.dims[axis] =
                expr_is_constant(shape.dims[axis]) ? shape.dims[axis] : shape.dims[0];
        }
        PUSH(call->arena, &results,
             call_value_of(call, build_zeros(call->builder, model->type, shape)));
    }
    return results;
}

// Paddle starts a variable that the body defines with a placeholder of any rank.
static OnnxValueList run_peeled(const Loop *loop) {
    const Call *call = loop->call;
    ExprPool *pool = call->pool;
    if (never_starts(call)) {
        return run_none(loop);
    }
    OnnxValueList initial = {0};
    FOR_EACH (carried, loop->carried) {
        PUSH(call->arena, &initial, carried->initial);
    }
    Iteration first = translate_iteration(loop, SIZE(0), initial);
    Loop rest = {call, loop->body, loop->most, loop->condition ? first.condition : NULL,
                 .peeled = 1};
    if (rest.most->min < ENDLESS) {
        rest.most = MAXIMUM(expr_plus(pool, rest.most, -1), SIZE(0));
    }
    FOR_EACH (value, first.carried) {
        PUSH(call->arena, &rest.carried, carried_from(*value));
    }
    OnnxValueList results = run(&rest);
    for (int i = 0; i < first.gathered.count; i++) {
        assert(results.items);
        const OnnxValue **scan = &results.items[first.carried.count + i];
        Tensor *parts[] = {shape_unsqueeze(call, first.gathered.items[i], 0), (*scan)->tensor};
        *scan = call_value_of(call, shape_concatenate(call, (TensorList){parts, 2}, 0));
    }
    return results;
}

static OnnxValueList run(Loop *loop) {
    const Call *call = loop->call;
    ExprPool *pool = call->pool;
    // A Scan may not change its shapes.
    bool rolls = plan_loop(loop, loop->is_scan) ||
                 (!loop->is_scan && !is_short(loop) && plan_loop(loop, true));
    if (loop->changes_rank && !loop->is_scan && !loop->peeled && !is_short(loop)) {
        return run_peeled(loop);
    }
    const Expr *count = loop->most;
    if (loop->condition && !loop->stops_early) {
        const Expr *starts = build_known_size(call->builder, loop->condition, 0);
        starts =
            starts ? starts : LESS(SIZE(0), build_read_back(call->builder, loop->condition, 0));
        count = SELECT(starts, count, SIZE(0));
    }
    return rolls ? run_rolled(loop, count) : run_unrolled(loop, count);
}

static void carry(Loop *loop, const OnnxValue *value) {
    call_require(loop->call, value, "the initial value of a loop-carried input is missing");
    PUSH(loop->call->arena, &loop->carried, carried_from(value));
}

static void translate_loop(Call *call) {
    ExprPool *pool = call->pool;
    Loop loop = {call, call_graph(call, "body"), SIZE(ENDLESS), call_tensor(call, 1)};
    call_scalar(call, 1, NULL);
    const Expr *given = call_scalar(call, 0, NULL);
    if (given) {
        // INT64_MAX stands for no limit.
        const Expr *capped = WITH(MINIMUM, CONVERT(ELEMENT_I64, given), ENDLESS);
        const Expr *known = build_known_size(call->builder, call_tensor(call, 0), 0);
        loop.most = MAXIMUM(
            known ? known : call_size_value(call, build_scalar(call->builder, capped), 0), SIZE(0));
    } else if (!loop.condition) {
        loop.condition = build_scalar(call->builder, expr_boolean(pool, true));
    }
    for (int i = 2; i < call->inputs.count; i++) {
        carry(&loop, call_value(call, i));
    }
    call->results = run(&loop);
}

// The iterations are along the first axis of the result, in their order. Or the other way round.
static Tensor *oriented(const Call *call, Tensor *tensor, int64_t axis, bool backward,
                        bool is_input) {
    int place = call_axis(call, axis, tensor->shape.rank);
    tensor = is_input ? shape_move_axis(call, tensor, place, 0) : tensor;
    tensor = backward ? build_reverse(call->builder, tensor, INTEGER_LIST(0)) : tensor;
    return is_input ? tensor : shape_move_axis(call, tensor, 0, place);
}

static OnnxValueList scan(const Call *call, TensorList inputs) {
    int count = (int)call_within(call, "num_scan_inputs", 0, 1, inputs.count);
    assert(count > 0 && count <= inputs.count);
    int states = inputs.count - count;
    Loop loop = {call, call_graph(call, "body"), .is_scan = true};
    Integers axes = call_integers(call, "scan_input_axes", count, -MAX_RANK, 0);
    Integers backward =
        call_integers(call, call->opset < 9 ? "directions" : "scan_input_directions", count, 0, 0);
    for (int i = 0; i < states; i++) {
        carry(&loop, call_value_of(call, inputs.items[i]));
    }
    for (int i = 0; i < count; i++) {
        Tensor *tensor =
            oriented(call, inputs.items[states + i], axes.items[i], backward.items[i], true);
        loop.most = build_equal_size(call->builder, i ? loop.most : tensor->shape.dims[0],
                                     tensor->shape.dims[0]);
        PUSH(call->arena, &loop.scanned, tensor);
    }
    OnnxValueList results = run(&loop);
    axes = call_integers(call, "scan_output_axes", results.count - states, -MAX_RANK, 0);
    backward = call_integers(call, "scan_output_directions", results.count - states, 0, 0);
    for (int i = 0; i < axes.count; i++) {
        assert(states + i < results.count);
        Tensor *stack = results.items[states + i]->tensor;
        results.items[states + i] =
            call_value_of(call, oriented(call, stack, axes.items[i], backward.items[i], false));
    }
    return results;
}

// In opset 8, everything has a batch as its first axis, and the first input is the lengths.
static void scan_batches(Call *call, TensorList inputs) {
    const Expr *batch =
        inputs.count && inputs.items[0]->shape.rank ? inputs.items[0]->shape.dims[0] : NULL;
    if (call_value(call, 0) || !batch || !expr_is_constant(batch) || batch->value == 0) {
        call_unsupported(call,
                         "sequence_lens or dynamic batch: convert the model to opset 9 or later");
    }
    Sequence *stacks = NEW_ARRAY(call->arena, Sequence, call_graph(call, "body")->n_outputs);
    OnnxValueList results = {0};
    for (int64_t number = 0; number < batch->value; number++) {
        TensorList parts = {0};
        FOR_EACH (input, inputs) {
            int axis = call_axis(call, 0, (*input)->shape.rank);
            PUSH(call->arena, &parts,
                 shape_take(call, *input, axis, expr_size(call->pool, number)));
        }
        results = scan(call, parts);
        for (int i = 0; i < results.count; i++) {
            call_require(call, results.items[i]->tensor, "its body's outputs must be tensors");
            PUSH(call->arena, &stacks[i].items, results.items[i]->tensor);
        }
    }
    for (int i = 0; i < results.count; i++) {
        call_return(call, sequence_stack(call, &stacks[i]));
    }
}

static void translate_scan(Call *call) {
    TensorList inputs = {0};
    for (int i = call->opset < 9; i < call->inputs.count; i++) {
        PUSH(call->arena, &inputs, call_required(call, i));
    }
    if (call->opset < 9) {
        scan_batches(call, inputs);
    } else {
        call->results = scan(call, inputs);
    }
}

const Operator ONNX_LOOP_OPS[] = {
    {"Loop", "|iBv*", translate_loop, .attributes = "body:g!"},
    {"Scan", "|t*", translate_scan,
     .attributes = "body:g! directions:I-8 num_scan_inputs:i! scan_input_axes:I9- "
                   "scan_input_directions:I9- scan_output_axes:I9- scan_output_directions:I9-"},
    {0},
};
