// The operators Loop and Scan.
//
// A graph's loop keeps its shapes, and an ONNX loop need not. So the body is first translated on
// trial, to see what it does to each value. What grows from turn to turn is kept in a tensor of its
// final size. If that size depends on when the loop stops, it runs once just to count its turns. A
// loop that fits none of this is unrolled, if its count is static.
#include <assert.h>

#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/onnx/broadcast.h"
#include "compiler/import/onnx/importer.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/sequence.h"
#include "compiler/import/onnx/shape.h"
#include "compiler/import/onnx/slice.h"

// What the loop does with one of the values that it carries.
typedef struct {
    const Value *initial;
    int axis;           // that a tensor grows along, or -1
    const Expr *growth; // in each turn
    int appended;       // to a sequence that is only appended to, in each turn
    // Any other sequence is carried as a stack with room to grow by `growth`, and its length. This
    // is what it starts as.
    Tensor *stack;
    bool inspected; // set when the body reads a sequence
} Carried;

typedef struct {
    const Call *call;
    const Onnx__Graph *body;
    const Expr *most;  // turns
    Tensor *condition; // for the first turn; NULL if there is none, and the body's is ignored
    LIST(Carried) carried;
    bool is_scan;
    TensorList scanned; // the inputs of a Scan, with the turns along their first axis
    bool stops_early;
    TensorList
        gathered; // a model of each tensor that the turns give one of: only its type and shape
} Loop;

// What one turn gave.
typedef struct {
    Tensor *condition;
    ValueList given, carried; // what it started with, and what it passes on
    TensorList gathered;      // what it appended to sequences, and then its scan outputs
} Turn;

// A turn that is translated into a block of its own, and then thrown away.
typedef struct {
    int symbols; // how many there were before it
    const Expr *number;
    Block *block;
    Turn turn;
} Trial;

static Tensor *scalar_of(const Call *call, const Expr *element) {
    return graph_map(call->graph, (Shape){0}, element);
}

// Translates the body. Each of `carried` is a value as the turn sees it.
static Turn translate_turn(const Loop *loop, const Expr *number, ValueList carried) {
    const Call *call = loop->call;
    ExprPool *pool = call->pool;
    ValueList arguments = {0};
    if (!loop->is_scan) {
        PUSH(call->arena, &arguments,
             call_value_of(call, scalar_of(call, CONVERT(ELEMENT_I64, number))));
        PUSH(call->arena, &arguments,
             call_value_of(call, scalar_of(call, expr_boolean(pool, true))));
    }
    FOR_EACH (value, carried) {
        PUSH(call->arena, &arguments, *value);
    }
    FOR_EACH (tensor, loop->scanned) {
        PUSH(call->arena, &arguments, call_value_of(call, shape_take(call, *tensor, 0, number)));
    }
    PUSH(call->arena, &call->importer->turns, number);
    ValueList outputs = importer_subgraph(call, loop->body, arguments);
    call->importer->turns.count--;
    int first = loop->is_scan ? 0 : 1;
    call_require(call, outputs.count >= first + carried.count, "its body has too few outputs");
    Turn turn = {first ? outputs.items[0]->tensor : NULL};
    call_require(call, !first || (turn.condition && turn.condition->type == ELEMENT_I1),
                 "its body's first output must be a boolean");
    for (int i = first; i < outputs.count; i++) {
        const Value *output = outputs.items[i];
        if (turn.carried.count < carried.count) {
            PUSH(call->arena, &turn.carried, output);
        } else {
            call_require(call, output->tensor, "a scan output must be a tensor");
            PUSH(call->arena, &turn.gathered, output->tensor);
        }
    }
    return turn;
}

// The size of a growing tensor before turn `number`.
static const Expr *size_before(const Call *call, const Carried *carried, const Expr *number) {
    ExprPool *pool = call->pool;
    return ADD(carried->initial->tensor->shape.dims[carried->axis],
               MULTIPLY(number, carried->growth));
}

// The carried value before turn `number`. Its tensors are the next ones of the loop's state.
static const Value *take_value(const Call *call, const Carried *carried, const Expr *number,
                               Tensor *const **state) {
    ExprPool *pool = call->pool;
    if (!carried->stack && !carried->initial->tensor) {
        return carried->initial;
    }
    Tensor *tensor = *(*state)++;
    if (carried->stack) {
        const Expr *length = call_read_count(call, *(*state)++);
        return sequence_value(call, (Sequence){slice_along(call, tensor, 0, SIZE(0), length)});
    }
    return call_value_of(call, carried->axis < 0 ? tensor
                                                 : slice_along(call, tensor, carried->axis, SIZE(0),
                                                               size_before(call, carried, number)));
}

// A turn of the graph's loop.
static Turn translate_rolled_turn(const Loop *loop, const Expr *number, Tensor *const *state) {
    const Call *call = loop->call;
    ValueList values = {0};
    FOR_EACH (carried, loop->carried) {
        const Value *value = take_value(call, carried, number, &state);
        if (value->sequence && !carried->stack) {
            value = sequence_value(call, (Sequence){value->sequence->stack, value->sequence->items,
                                                    &carried->inspected});
        }
        PUSH(call->arena, &values, value);
    }
    Turn turn = translate_turn(loop, number, values);
    assert(values.count == loop->carried.count);
    TensorList gathered = {0};
    for (int i = 0; i < loop->carried.count; i++) {
        Carried *carried = &loop->carried.items[i];
        const Sequence *before = values.items[i]->sequence;
        const Sequence *after = turn.carried.items[i]->sequence;
        carried->appended = 0;
        if (before && after && after->inspected == &carried->inspected) {
            carried->appended = after->items.count - before->items.count;
            tensors_append(call->builder, &gathered,
                           tensors_range(after->items, before->items.count, carried->appended));
        }
        if (before && carried->inspected) {
            sequence_inspect(carried->initial->sequence);
        }
    }
    tensors_append(call->builder, &gathered, turn.gathered);
    turn.gathered = gathered;
    turn.given = values;
    return turn;
}

// The carried tensors, with room for `count` turns of growth.
static TensorList initial_state(const Loop *loop, const Expr *count) {
    const Call *call = loop->call;
    ExprPool *pool = call->pool;
    TensorList state = {0};
    FOR_EACH (carried, loop->carried) {
        Tensor *tensor = carried->stack ? carried->stack : carried->initial->tensor;
        if (tensor && carried->axis >= 0) {
            tensor =
                slice_pad(call, tensor, carried->axis, SIZE(0), MULTIPLY(count, carried->growth),
                          expr_constant(pool, tensor->type, 0));
        }
        if (tensor) {
            PUSH(call->arena, &state, tensor);
        }
        if (carried->stack) {
            PUSH(call->arena, &state,
                 scalar_of(call, CONVERT(ELEMENT_I64, carried->stack->shape.dims[0])));
        }
    }
    return state;
}

// Notes an axis that a turn makes longer by a fixed amount. Returns false if the tensor changes in
// a way that a graph's loop cannot follow.
static bool note_growth(const Call *call, Carried *carried, const Tensor *after, int symbols) {
    ExprPool *pool = call->pool;
    const Tensor *before = carried->initial->tensor;
    call_require(call, before->type == after->type, "a carried value changes its type");
    bool follows = before->shape.rank == after->shape.rank;
    for (int i = 0; follows && i < before->shape.rank; i++) {
        const Expr *growth = SUBTRACT(after->shape.dims[i], before->shape.dims[i]);
        if (carried->axis < 0 && growth->min >= 0 && growth->max > 0 &&
            size_is_over(pool, growth, symbols)) {
            carried->axis = i;
            carried->growth = growth;
        } else {
            follows = growth->min <= 0 && growth->max >= 0;
        }
    }
    return follows;
}

// The shape in the first turn. Returns whether it is known before the loop starts.
static bool first_shape(const Call *call, const Trial *trial, const Tensor *tensor, Shape *shape) {
    ExprPool *pool = call->pool;
    bool known = true;
    *shape = shape_of(call->graph, tensor->shape.rank, tensor->shape.dims);
    for (int i = 0; i < shape->rank; i++) {
        shape->dims[i] = expr_replace(pool, shape->dims[i], trial->number, SIZE(0));
        known &= size_is_over(pool, shape->dims[i], trial->symbols);
    }
    return known;
}

static Trial try_body(Loop *loop) {
    const Call *call = loop->call;
    Block *outer = call->graph->block;
    Trial trial = {call->graph->symbol_count, graph_symbol(call->graph, 0, MAX_DYNAMIC_SIZE)};
    trial.block = build_enter_block(call->builder, initial_state(loop, loop->most));
    trial.turn = translate_rolled_turn(loop, trial.number, trial.block->parameters.items);
    const Expr *goes_on =
        loop->condition ? build_known_size(call->builder, trial.turn.condition, 0) : NULL;
    loop->stops_early = loop->condition && !(goes_on && expr_is(goes_on, 1));
    call->graph->block = outer;
    return trial;
}

// Whether the body does more to a sequence than either read it or append to it.
static bool is_reworked(const Carried *carried, const Value *after) {
    return carried->initial->sequence && !carried->stack &&
           (!after->sequence || after->sequence->inspected != &carried->inspected ||
            (carried->inspected && carried->appended));
}

// Makes the loop carry a sequence as a stack, if its elements have one shape and a turn adds few.
static bool carry_as_stack(const Call *call, const Trial *trial, Carried *carried,
                           const Sequence *after) {
    enum { MAX_GROWTH = 64 };
    ExprPool *pool = call->pool;
    Block *outer = call->graph->block;
    call->graph->block = trial->block;
    Tensor *grown = sequence_stack(call, after);
    Shape shape = {0};
    bool known = grown && first_shape(call, trial, shape_take(call, grown, 0, SIZE(0)), &shape);
    call->graph->block = outer;
    if (!known) {
        return false;
    }
    Tensor *stack = sequence_stack(call, sequence_inspect(carried->initial->sequence));
    stack = stack ? stack
                  : build_zeros(call->builder, grown->type, shape_insert(call, shape, 0, SIZE(0)));
    int64_t growth = SUBTRACT(grown->shape.dims[0], stack->shape.dims[0])->max;
    *carried = (Carried){carried->initial, 0, SIZE(growth > 0 ? growth : 0), .stack = stack};
    return growth <= MAX_GROWTH;
}

static bool can_unroll(const Loop *loop) {
    return !loop->stops_early && expr_is_constant(loop->most) && loop->most->value > 0;
}

// Decides how each value is carried. Returns whether the loop can stay rolled.
static bool plan_loop(Loop *loop) {
    const Call *call = loop->call;
    Trial trial = try_body(loop);
    bool rolls = true;
    bool changed = false;
    for (int i = 0; rolls && i < loop->carried.count; i++) {
        const Value *after = trial.turn.carried.items[i];
        if (is_reworked(&loop->carried.items[i], after)) {
            changed = true;
            rolls = after->sequence && !can_unroll(loop) &&
                    carry_as_stack(call, &trial, &loop->carried.items[i], after->sequence);
        }
    }
    trial = rolls && changed ? try_body(loop) : trial;
    for (int i = 0; rolls && i < loop->carried.count; i++) {
        Carried *carried = &loop->carried.items[i];
        const Value *after = trial.turn.carried.items[i];
        rolls = !carried->initial->tensor == !after->tensor &&
                !carried->initial->sequence == !after->sequence && !is_reworked(carried, after) &&
                (!after->tensor || note_growth(call, carried, after->tensor, trial.symbols));
    }
    FOR_EACH (tensor, trial.turn.gathered) {
        Shape shape;
        rolls &= first_shape(call, &trial, *tensor, &shape);
        PUSH(call->arena, &loop->gathered, graph_tensor(call->graph, (*tensor)->type, shape));
    }
    return rolls;
}

// Appends the stack and the length of a sequence to `next`. Elements that the turn kept stay put.
static void store_sequence(const Call *call, Tensor *room, const Sequence *before,
                           const Sequence *after, TensorList *next) {
    ExprPool *pool = call->pool;
    bool kept = after->stack == before->stack;
    const Expr *length = kept ? before->stack->shape.dims[0] : SIZE(0);
    Tensor *added = sequence_stack(call, &(Sequence){kept ? NULL : after->stack, after->items});
    if (added) {
        call_require(call, added->type == room->type && added->shape.rank == room->shape.rank,
                     "a sequence's elements change their type or rank");
        added =
            build_conform(call->builder, added,
                          build_shape_with(call->builder, room->shape, 0, added->shape.dims[0]));
        const Expr **position = build_indices(call->builder, added->shape);
        position[0] = ADD(position[0], length);
        length = ADD(length, added->shape.dims[0]);
        build_check(call->builder, LESS_EQUAL(length, room->shape.dims[0]),
                    "unsupported sequence that grows by more than in the first turn",
                    (ExprList){0});
        room = build_place(call->builder, room, added, position);
    }
    PUSH(call->arena, next, room);
    PUSH(call->arena, next, scalar_of(call, CONVERT(ELEMENT_I64, length)));
}

static TensorList next_state(const Loop *loop, const Turn *turn, const Expr *number,
                             Tensor *const *state) {
    const Call *call = loop->call;
    ExprPool *pool = call->pool;
    TensorList next = {0};
    for (int i = 0; i < loop->carried.count; i++) {
        const Carried *carried = &loop->carried.items[i];
        const Value *after = turn->carried.items[i];
        Tensor *tensor = after->tensor;
        if (carried->stack) {
            call_require(call, after->sequence, "a carried value changes its type");
            store_sequence(call, state[next.count], turn->given.items[i]->sequence, after->sequence,
                           &next);
        }
        if (!carried->initial->tensor) {
            continue;
        }
        Shape room = state[next.count]->shape;
        call_require(call,
                     tensor && tensor->type == state[next.count]->type &&
                         tensor->shape.rank == room.rank,
                     "a carried value changes its type or rank");
        if (carried->axis >= 0) {
            const Expr *size = size_before(call, carried, expr_plus(pool, number, 1));
            tensor = build_conform(call->builder, tensor,
                                   build_shape_with(call->builder, room, carried->axis, size));
            tensor = build_place(call->builder, state[next.count], tensor,
                                 build_indices(call->builder, tensor->shape));
        }
        PUSH(call->arena, &next, tensor);
    }
    return next;
}

// Runs until the condition fails. Returns the carried tensors, the condition, and the count.
static TensorList run_while(const Loop *loop) {
    const Call *call = loop->call;
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    TensorList state = initial_state(loop, loop->most);
    int count = state.count;
    PUSH(call->arena, &state, build_reshape(builder, loop->condition, (Shape){0}));
    PUSH(call->arena, &state, build_zeros(builder, ELEMENT_I64, (Shape){0}));
    Block *outer = call->graph->block;
    Block *test = build_enter_block(builder, state);
    const Expr *has_turns = LESS(own_element(call, test->parameters.items[count + 1]),
                                 CONVERT(ELEMENT_I64, loop->most));
    PUSH(call->arena, &test->yields,
         scalar_of(call, AND(own_element(call, test->parameters.items[count]), has_turns)));
    call->graph->block = outer;

    OpenLoop open = build_loop_while(builder, test, state);
    Tensor *counter = open.carried.items[count + 1];
    const Expr *number = call_read_count(call, counter);
    Turn turn = translate_rolled_turn(loop, number, open.carried.items);
    TensorList next = next_state(loop, &turn, number, open.carried.items);
    PUSH(call->arena, &next, build_reshape(builder, turn.condition, (Shape){0}));
    PUSH(call->arena, &next, scalar_of(call, PLUS(own_element(call, counter), 1)));
    return build_loop_end(builder, &open, next);
}

// Runs `count` turns. Returns the carried tensors, and then a stack of each of those gathered.
static TensorList run_counted(const Loop *loop, const Expr *count) {
    const Call *call = loop->call;
    Builder *builder = call->builder;
    TensorList state = initial_state(loop, count);
    FOR_EACH (model, loop->gathered) {
        PUSH(call->arena, &state,
             build_zeros(builder, (*model)->type, shape_insert(call, (*model)->shape, 0, count)));
    }
    OpenLoop open = build_loop_begin(builder, count, state);
    Turn turn = translate_rolled_turn(loop, open.counter, open.carried.items);
    TensorList next = next_state(loop, &turn, open.counter, open.carried.items);
    call_require(call, turn.gathered.count == loop->gathered.count,
                 "its turns give different numbers of tensors");
    for (int i = 0; i < turn.gathered.count; i++) {
        const Tensor *model = loop->gathered.items[i];
        Tensor *item = turn.gathered.items[i];
        call_require(call, item->type == model->type && item->shape.rank == model->shape.rank,
                     "a scan output changes its type or rank");
        item = build_conform(builder, item, model->shape);
        Shape own = {item->shape.rank, build_indices(builder, item->shape)};
        PUSH(call->arena, &next,
             build_place(builder, open.carried.items[next.count], item,
                         shape_insert(call, own, 0, open.counter).dims));
    }
    return build_loop_end(builder, &open, next);
}

// The initial elements, and then those of each turn.
static const Value *extended_sequence(const Call *call, const Sequence *initial,
                                      TensorList stacks) {
    TensorList columns = {0};
    FOR_EACH (stack, stacks) {
        PUSH(call->arena, &columns, shape_unsqueeze(call, *stack, 1));
    }
    Tensor *added = shape_concatenate(call, columns, 1);
    Shape shape = build_shape_without(call->builder, added->shape, 1);
    shape.dims[0] = expr_times(call->pool, shape.dims[0], stacks.count);
    Tensor *parts[] = {sequence_stack(call, sequence_inspect(initial)), NULL};
    parts[1] = build_reshape(call->builder, added, shape);
    return sequence_value(
        call, (Sequence){parts[0] ? shape_concatenate(call, (TensorList){parts, 2}, 0) : parts[1]});
}

static ValueList run_rolled(const Loop *loop, const Expr *count) {
    const Call *call = loop->call;
    TensorList state = {0};
    if (loop->stops_early) {
        state = run_while(loop);
        count = call_read_count(call, state.items[state.count - 1]);
    }
    if (!loop->stops_early || loop->gathered.count) {
        state = run_counted(loop, count);
    }
    ValueList results = {0};
    Tensor *const *next = state.items;
    int gathered = state.count - loop->gathered.count;
    FOR_EACH (carried, loop->carried) {
        const Value *value = take_value(call, carried, count, &next);
        if (carried->appended) {
            call_require(call, gathered + carried->appended <= state.count,
                         "its turns give different numbers of tensors");
            value = extended_sequence(call, value->sequence,
                                      tensors_range(state, gathered, carried->appended));
            gathered += carried->appended;
        }
        PUSH(call->arena, &results, value);
    }
    while (gathered < state.count) {
        PUSH(call->arena, &results, call_value_of(call, state.items[gathered++]));
    }
    return results;
}

static ValueList run_unrolled(const Loop *loop, const Expr *count) {
    const Call *call = loop->call;
    if (!can_unroll(loop) || count != loop->most) {
        call_unsupported(call, "loop of a dynamic number of turns, whose shapes do more than grow "
                               "evenly along one axis");
    }
    ValueList values = {0};
    FOR_EACH (carried, loop->carried) {
        PUSH(call->arena, &values, carried->initial);
    }
    Sequence *scans = NEW_ARRAY(call->arena, Sequence, loop->body->n_outputs);
    Turn turn = {0};
    for (int64_t number = 0; number < count->value; number++) {
        turn = translate_turn(loop, expr_size(call->pool, number), values);
        values = turn.carried;
        for (int i = 0; i < turn.gathered.count; i++) {
            PUSH(call->arena, &scans[i].items, turn.gathered.items[i]);
        }
    }
    for (int i = 0; i < turn.gathered.count; i++) {
        PUSH(call->arena, &values, call_value_of(call, sequence_stack(call, &scans[i])));
    }
    return values;
}

static ValueList run(Loop *loop) {
    const Call *call = loop->call;
    ExprPool *pool = call->pool;
    bool rolls = plan_loop(loop);
    const Expr *count = loop->most;
    if (loop->condition && !loop->stops_early) {
        const Expr *starts = build_known_size(call->builder, loop->condition, 0);
        starts =
            starts ? starts : LESS(SIZE(0), build_read_back(call->builder, loop->condition, 0));
        count = SELECT(starts, count, SIZE(0));
    }
    FOR_EACH (carried, loop->carried) {
        if (rolls && carried->axis >= 0 && loop->most->min >= MAX_DYNAMIC_SIZE) {
            call_unsupported(call,
                             "loop with no limit on its turns, in which a carried value grows");
        }
    }
    return rolls ? run_rolled(loop, count) : run_unrolled(loop, count);
}

static void carry(Loop *loop, const Value *value) {
    call_require(loop->call, value, "an input is missing");
    PUSH(loop->call->arena, &loop->carried, (Carried){value, -1});
}

static void translate_loop(Call *call) {
    ExprPool *pool = call->pool;
    Loop loop = {call, call_graph(call, "body"), SIZE(MAX_DYNAMIC_SIZE), call_tensor(call, 1)};
    call_scalar(call, 1, NULL);
    const Expr *given = call_scalar(call, 0, NULL);
    if (given) {
        // INT64_MAX stands for no limit.
        const Expr *capped = WITH(MINIMUM, CONVERT(ELEMENT_I64, given), MAX_DYNAMIC_SIZE);
        const Expr *known = build_known_size(call->builder, call_tensor(call, 0), 0);
        loop.most =
            MAXIMUM(known ? known : importer_size_value(call, scalar_of(call, capped), 0), SIZE(0));
    } else if (!loop.condition) {
        loop.condition = scalar_of(call, expr_boolean(pool, true));
    }
    for (int i = 2; i < call->inputs.count; i++) {
        carry(&loop, call_value(call, i));
    }
    call->results = run(&loop);
}

// The turns are along the first axis of the result, in their order. Or the other way round.
static Tensor *oriented(const Call *call, Tensor *tensor, int64_t axis, bool backward,
                        bool is_input) {
    int place = call_axis(call, axis, tensor->shape.rank);
    tensor = is_input ? shape_move_axis(call, tensor, place, 0) : tensor;
    tensor = backward ? build_reverse(call->builder, tensor, INTEGERS(0)) : tensor;
    return is_input ? tensor : shape_move_axis(call, tensor, 0, place);
}

static ValueList scan(const Call *call, TensorList inputs) {
    int count = (int)call_integer(call, "num_scan_inputs", 0);
    call_require(call, count > 0 && count <= inputs.count, "num_scan_inputs is out of range");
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
    ValueList results = run(&loop);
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
    ValueList results = {0};
    for (int64_t number = 0; number < batch->value; number++) {
        TensorList parts = {0};
        FOR_EACH (input, inputs) {
            int axis = call_axis(call, 0, (*input)->shape.rank);
            PUSH(call->arena, &parts,
                 shape_take(call, *input, axis, expr_size(call->pool, number)));
        }
        results = scan(call, parts);
        for (int i = 0; i < results.count; i++) {
            call_require(call, results.items[i]->tensor, "its body must give tensors");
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
        call_require(call, call_tensor(call, i), "input %d is missing", i);
        PUSH(call->arena, &inputs, call_tensor(call, i));
    }
    if (call->opset < 9) {
        scan_batches(call, inputs);
    } else {
        call->results = scan(call, inputs);
    }
}

const Operator ONNX_LOOP_OPS[] = {
    {"Loop", "|iBv*", translate_loop},
    {"Scan", "|t*", translate_scan},
    {0},
};
