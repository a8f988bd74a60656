#include "compiler/import/onnx/sequence.h"

#include "compiler/import/decompose/scan.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/onnx/broadcast.h"
#include "compiler/import/onnx/importer.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/pad.h"
#include "compiler/import/onnx/shape.h"
#include "compiler/import/onnx/slice.h"

const OnnxValue *sequence_value(const Call *call, Sequence sequence) {
    OnnxValue *value = NEW(call->arena, OnnxValue);
    value->sequence = arena_copy(call->arena, &sequence, sizeof sequence);
    return value;
}

const Sequence *sequence_inspect(const Sequence *sequence) {
    if (sequence->inspected) {
        *sequence->inspected = true;
    }
    return sequence;
}

static const Sequence *inspect(const Call *call, int input) {
    return sequence_inspect(call_value(call, input)->sequence);
}

static const Expr *length_of(const Call *call, const Sequence *sequence) {
    const Expr *stacked =
        sequence->stack ? sequence->stack->shape.dims[0] : expr_size(call->pool, 0);
    return expr_plus(call->pool, stacked, sequence->items.count);
}

// Where each of `count` elements of one size ends, as an i64 over their index.
static const Expr *even_end(const Call *call, Shape count, const Expr *size) {
    ExprPool *pool = call->pool;
    const Expr *index = build_indices(call->builder, count)[0];
    return CONVERT(ELEMENT_I64, MULTIPLY(expr_plus(pool, index, 1), size));
}

static const OnnxValue *joined_value(const Call *call, Joined joined) {
    ExprPool *pool = call->pool;
    Shape whole = joined.tensor->shape;
    const Expr *count = joined.ends->shape.dims[0];
    const Expr *size = DIVIDE(whole.dims[joined.axis], MAXIMUM(count, SIZE(1)));
    Shape domain =
        shape_insert(call, build_shape_with(call->builder, whole, joined.axis, size), 0, count);
    const Expr **position = build_indices(call->builder, domain);
    position[joined.axis + 1] = ADD(position[joined.axis + 1], MULTIPLY(position[0], size));
    return sequence_value(call,
                          (Sequence){build_view(call->builder, joined.tensor, domain, position + 1),
                                     .joined = arena_copy(call->arena, &joined, sizeof joined)});
}

// Fails the call unless the stack of a joined sequence is right.
static void check_one_size(const Call *call, const Sequence *sequence) {
    ExprPool *pool = call->pool;
    Tensor *ends = sequence->joined->ends;
    const Expr *size = sequence->stack->shape.dims[sequence->joined->axis + 1];
    Tensor *right = graph_map(call->graph, ends->shape,
                              EQUAL(own_element(call, ends), even_end(call, ends->shape, size)));
    Tensor *all =
        graph_reduce(call->graph, (Shape){0}, ends->shape, OP_AND, expr_boolean(pool, true),
                     build_read(call->builder, right, build_steps(call->builder, ends->shape)));
    build_check(
        call->builder, LESS(SIZE(0), build_read_back(call->builder, all, 0)),
        "the sequence's tensors differ in shape, but this op needs them all to have the same shape",
        (ExprList){0});
}

// The elements of a sequence's stack, joined along an axis that may count from the end.
static Joined join_stack(const Call *call, const Sequence *sequence, int64_t given) {
    ExprPool *pool = call->pool;
    int axis = call_axis(call, given, sequence->stack->shape.rank - 1);
    if (sequence->joined && sequence->joined->axis == axis) {
        return *sequence->joined;
    }
    if (sequence->joined) {
        check_one_size(call, sequence);
    }
    Tensor *moved = shape_move_axis(call, sequence->stack, 0, axis);
    Shape count = SHAPE(call, moved->shape.dims[axis]);
    Shape shape = build_shape_without(call->builder, moved->shape, axis);
    Tensor *ends = graph_map(call->graph, count, even_end(call, count, shape.dims[axis]));
    shape.dims[axis] = MULTIPLY(shape.dims[axis], count.dims[0]);
    return (Joined){build_reshape(call->builder, moved, shape), axis, ends};
}

// All the elements of a sequence, and then those of `more`, if it is given.
static Joined join_all(const Call *call, const Sequence *sequence, int axis, const Joined *more) {
    ExprPool *pool = call->pool;
    TensorList parts = {0};
    TensorList ends = {0};
    const Expr *total = SIZE(0);
    if (sequence->stack) {
        Joined joined = join_stack(call, sequence, axis);
        PUSH(call->arena, &parts, joined.tensor);
        PUSH(call->arena, &ends, joined.ends);
        total = joined.tensor->shape.dims[axis];
    }
    FOR_EACH (item, sequence->items) {
        total = ADD(total, (*item)->shape.dims[call_axis(call, axis, (*item)->shape.rank)]);
        PUSH(call->arena, &parts, *item);
        PUSH(call->arena, &ends, shape_unsqueeze(call, size_as_tensor(call, total), 0));
    }
    if (more) {
        PUSH(call->arena, &parts, more->tensor);
        PUSH(call->arena, &ends,
             broadcast_apply(call, OP_ADD, more->ends, size_as_tensor(call, total)));
    }
    Tensor *tensor = shape_concatenate(call, parts, axis);
    return (Joined){tensor, axis, shape_concatenate(call, ends, 0)};
}

const OnnxValue *sequence_extended(const Call *call, const Sequence *first, Joined more) {
    return joined_value(call, join_all(call, first, more.axis, &more));
}

// The first axis along which the elements may differ in size, or -1.
static int uneven_axis(const Sequence *sequence) {
    if (sequence->joined) {
        return sequence->joined->axis;
    }
    FOR_EACH (item, sequence->items) {
        Shape own = (*item)->shape;
        Shape first = sequence->stack
                          ? shape_part(sequence->stack->shape, 1, sequence->stack->shape.rank)
                          : sequence->items.items[0]->shape;
        for (int i = 0; own.rank == first.rank && i < own.rank; i++) {
            if (own.dims[i] != first.dims[i]) {
                return i;
            }
        }
    }
    return -1;
}

// `position` must be that of an element.
static Tensor *joined_element(const Call *call, const Joined *joined, const Expr *position) {
    ExprPool *pool = call->pool;
    Tensor *starts =
        pad_along(call, joined->ends, 0, SIZE(1), SIZE(0), expr_integer(pool, ELEMENT_I64, 0));
    const Expr *start = build_read_count(call->builder, shape_take(call, starts, 0, position));
    const Expr *end = build_read_count(call->builder, shape_take(call, joined->ends, 0, position));
    return slice_along(call, joined->tensor, joined->axis, start,
                       MAXIMUM(SUBTRACT(end, start), SIZE(0)));
}

Tensor *sequence_stack(const Call *call, const Sequence *sequence) {
    if (sequence->joined) {
        check_one_size(call, sequence);
    }
    TensorList parts =
        sequence->stack ? tensors_of(call->builder, sequence->stack) : (TensorList){0};
    FOR_EACH (item, sequence->items) {
        PUSH(call->arena, &parts, shape_unsqueeze(call, *item, 0));
    }
    return parts.count ? shape_concatenate(call, parts, 0) : NULL;
}

// The elements, in a new list. The length must be static.
static TensorList elements_of(const Call *call, const Sequence *sequence) {
    const Expr *length = length_of(call, sequence);
    if (!expr_is_constant(length)) {
        call_unsupported(
            call,
            "sequence of dynamic length: this op needs a length that is known at compile time");
    }
    importer_spend(call, length->value);
    TensorList elements = {0};
    while (elements.count < length->value - sequence->items.count) {
        const Expr *position = expr_size(call->pool, elements.count);
        PUSH(call->arena, &elements,
             sequence->joined ? joined_element(call, sequence->joined, position)
                              : shape_take(call, sequence->stack, 0, position));
    }
    tensors_append(call->builder, &elements, sequence->items);
    return elements;
}

static void return_items(Call *call, TensorList items) {
    call_return_value(call, sequence_value(call, (Sequence){.items = items}));
}

static void translate_construct(Call *call) {
    return_items(call, call_all_tensors(call));
}

// The position in an input, from 0 to `last`, or else `last`.
static int constant_position(const Call *call, int input, int count, int last) {
    Integers given = call_constants(call, input, NULL);
    int64_t position = given.count ? given.items[0] : last;
    position += position < 0 ? count : 0;
    call_require(call, position >= 0 && position <= last,
                 "the position is outside a sequence of %d tensors", count);
    return (int)position;
}

static void translate_insert(Call *call) {
    if (!call_value(call, 2)) {
        Sequence longer = *call_value(call, 0)->sequence;
        importer_spend(call, longer.items.count / 64);
        longer.items = (TensorList){0};
        tensors_append(call->builder, &longer.items, call_value(call, 0)->sequence->items);
        PUSH(call->arena, &longer.items, call_tensor(call, 1));
        call_return_value(call, sequence_value(call, longer));
        return;
    }
    TensorList old = elements_of(call, inspect(call, 0));
    int position = constant_position(call, 2, old.count, old.count);
    TensorList items = {0};
    tensors_append(call->builder, &items, tensors_range(old, 0, position));
    PUSH(call->arena, &items, call_tensor(call, 1));
    tensors_append(call->builder, &items, tensors_range(old, position, old.count - position));
    return_items(call, items);
}

static void translate_erase(Call *call) {
    TensorList old = elements_of(call, inspect(call, 0));
    int position = constant_position(call, 1, old.count, old.count - 1);
    TensorList items = {0};
    tensors_append(call->builder, &items, tensors_range(old, 0, position));
    tensors_append(call->builder, &items,
                   tensors_range(old, position + 1, old.count - position - 1));
    return_items(call, items);
}

static void translate_at(Call *call) {
    ExprPool *pool = call->pool;
    const Sequence *sequence = inspect(call, 0);
    const Expr *length = length_of(call, sequence);
    const Expr *given = call_size(call, 1);
    const Expr *position = SELECT(LESS(given, SIZE(0)), ADD(given, length), given);
    call_require(call, !expr_is(length, 0), "the sequence is empty");
    build_check(call->builder, expr_within(pool, position, length),
                "position {0} is outside a sequence of {1} tensors", EXPRS(given, length));
    const Expr *item = SUBTRACT(position, expr_plus(pool, length, -sequence->items.count));
    if (expr_is_constant(item) && item->value >= 0 && item->value < sequence->items.count) {
        call_return(call, sequence->items.items[item->value]);
    } else if (uneven_axis(sequence) >= 0) {
        Joined joined = join_all(call, sequence, uneven_axis(sequence), NULL);
        call_return(call, joined_element(call, &joined, position));
    } else {
        call_return(call, shape_take(call, sequence_stack(call, sequence), 0, position));
    }
}

static void translate_length(Call *call) {
    call_return_map(call, (Shape){0},
                    expr_convert(call->pool, ELEMENT_I64, length_of(call, inspect(call, 0))));
}

// For a number of parts that is only known in a call.
static void split_joined(Call *call, Tensor *tensor, int axis, Tensor *split) {
    ExprPool *pool = call->pool;
    const Expr *size = tensor->shape.dims[axis];
    Tensor *ends = NULL;
    if (split->shape.rank == 0) {
        const Expr *part = call_size(call, 1);
        build_check(call->builder, LESS(SIZE(0), part), "the input split must be positive",
                    (ExprList){0});
        part = MAXIMUM(part, SIZE(1));
        Shape count = SHAPE(call, DIVIDE(ADD(size, expr_plus(pool, part, -1)), part));
        ends = graph_map(call->graph, count,
                         MINIMUM(even_end(call, count, part), CONVERT(ELEMENT_I64, size)));
    } else {
        ends = build_cumulative(call->builder, build_convert(call->builder, split, ELEMENT_I64), 0,
                                OP_ADD, false);
        Tensor *sums =
            pad_along(call, ends, 0, SIZE(1), SIZE(0), expr_integer(pool, ELEMENT_I64, 0));
        slice_check_total(
            call, build_read_count(call->builder, shape_take(call, sums, 0, ends->shape.dims[0])),
            size);
    }
    call_return_value(call, joined_value(call, (Joined){tensor, axis, ends}));
}

// PyTorch unbinds a tensor with parts of 1 and keepdims=0, which ONNX Runtime honours.
static void translate_split(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_tensor(call, 0);
    Tensor *split = call_ranked(call, 1, 0, 1);
    int axis = call_axis(call, call_integer(call, "axis", 0), tensor->shape.rank);
    const Expr *size = tensor->shape.dims[axis];
    bool is_listed = split && split->shape.rank == 1;
    bool is_counted_late = is_listed && !expr_is_constant(split->shape.dims[0]);
    if (is_counted_late && !expr_is(own_element(call, split), 1)) {
        split_joined(call, tensor, axis, split);
        return;
    }
    ExprList sizes = is_counted_late ? (ExprList){0} : call_sizes(call, 1);
    if (is_counted_late) {
        slice_check_total(call, split->shape.dims[0], size);
    }
    if (!split || is_counted_late || (!is_listed && expr_is(sizes.items[0], 1))) {
        Tensor *stack = shape_move_axis(call, tensor, axis, 0);
        bool keeps = is_listed || call_integer(call, "keepdims", 1);
        stack = keeps ? shape_unsqueeze(call, stack, axis + 1) : stack;
        call_return_value(call, sequence_value(call, (Sequence){stack}));
        return;
    }
    if (split->shape.rank == 0) {
        const Expr *part = sizes.items[0];
        if (!expr_is_constant(part) || !expr_is_constant(size)) {
            split_joined(call, tensor, axis, split);
            return;
        }
        call_require(call, part->value > 0, "the input split must be positive");
        importer_spend(call, size->value / part->value);
        sizes.count = 0;
        for (int64_t start = 0; start < size->value; start += part->value) {
            PUSH(call->arena, &sizes, MINIMUM(part, SIZE(size->value - start)));
        }
    }
    return_items(call, slice_apart(call, tensor, axis, sizes));
}

static void translate_concat(Call *call) {
    const Sequence *sequence = inspect(call, 0);
    int64_t given = call_integer(call, "axis", 0);
    if (call_integer(call, "new_axis", 0)) {
        Tensor *stack = sequence_stack(call, sequence);
        call_require(call, stack, "the sequence is empty");
        call_return(call,
                    shape_move_axis(call, stack, 0, call_axis(call, given, stack->shape.rank)));
        return;
    }
    TensorList parts = {0};
    if (sequence->stack) {
        PUSH(call->arena, &parts, join_stack(call, sequence, given).tensor);
    }
    tensors_append(call->builder, &parts, sequence->items);
    call_return(call, shape_concatenate(call, parts, given));
}

static void translate_map(Call *call) {
    const Onnx__Graph *body = call_graph(call, "body");
    TensorList *inputs = NEW_ARRAY(call->arena, TensorList, call->inputs.count);
    for (int i = 0; i < call->inputs.count; i++) {
        call_require(call, call_value(call, i), "input %d is missing", i);
        if (call_value(call, i)->sequence) {
            inputs[i] = elements_of(call, inspect(call, i));
            call_require(call, inputs[i].count == inputs[0].count,
                         "input %d is a sequence of %d tensors, but input 0 has %d", i,
                         inputs[i].count, inputs[0].count);
        }
    }
    TensorList *outputs = NEW_ARRAY(call->arena, TensorList, body->n_outputs);
    for (int iteration = 0; iteration < inputs[0].count; iteration++) {
        OnnxValueList arguments = {0};
        for (int i = 0; i < call->inputs.count; i++) {
            PUSH(call->arena, &arguments,
                 inputs[i].count ? call_value_of(call, inputs[i].items[iteration])
                                 : call_value(call, i));
        }
        OnnxValueList results = importer_subgraph(call, body, arguments);
        for (int i = 0; i < results.count; i++) {
            call_require(call, results.items[i]->tensor, "its body's outputs must be tensors");
            PUSH(call->arena, &outputs[i], results.items[i]->tensor);
        }
    }
    for (size_t i = 0; i < body->n_outputs; i++) {
        return_items(call, outputs[i]);
    }
}

static bool has_element(const Call *call) {
    const OnnxValue *value = call_value(call, 0);
    return value && (value->tensor || value->sequence);
}

// The variant says whether it must have an element.
static void translate_optional(Call *call) {
    call_require(call, has_element(call) || !call->variant, "the optional is empty");
    call_return_value(call, has_element(call) ? call_value(call, 0) : call_value_of(call, NULL));
}

static void translate_has_element(Call *call) {
    call_return_map(call, (Shape){0}, expr_boolean(call->pool, has_element(call)));
}

const Operator ONNX_SEQUENCE_OPS[] = {
    {"ConcatFromSequence", "s", translate_concat, .attributes = "axis:i! new_axis:b"},
    {"Optional", "|v", translate_optional, false, .attributes = "type:y"},
    {"OptionalGetElement", "v", translate_optional, true},
    {"OptionalHasElement", "|v", translate_has_element},
    {"SequenceAt", "si", translate_at},
    {"SequenceConstruct", "T*", translate_construct},
    {"SequenceEmpty", "", translate_construct, .attributes = "dtype:i"},
    {"SequenceErase", "s|i", translate_erase},
    {"SequenceInsert", "sT|i", translate_insert},
    {"SequenceLength", "s", translate_length},
    {"SequenceMap", "s|v*", translate_map, .attributes = "body:g!"},
    {"SplitToSequence", "T|i", translate_split, .attributes = "axis:i keepdims:b"},
    {0},
};
