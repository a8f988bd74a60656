#include "compiler/import/onnx/carried.h"

#include "compiler/import/decompose/choice.h"
#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/onnx/importer.h"
#include "compiler/import/onnx/pad.h"
#include "compiler/import/onnx/shape.h"
#include "compiler/import/onnx/shorthand.h"
#include "compiler/import/onnx/slice.h"

static bool varies(const Carried *carried, int axis) {
    return (carried->varying >> axis) & 1U;
}

static bool grows(const Carried *carried, int axis) {
    return carried->growth && carried->axis == axis;
}

Carried carried_from(const OnnxValue *initial) {
    return (Carried){initial->tensor ? CARRY_TENSOR : CARRY_APPENDED, initial, initial->tensor};
}

bool carried_is_elastic(const Carried *carried) {
    return carried->varying && !carried->growth;
}

void carried_make_elastic(Carried *carried) {
    carried->varying |= carried->growth ? 1U << carried->axis : 0;
    carried->growth = NULL;
}

// Whether the sequence is still the one that the iteration was given, perhaps with more at its end.
static bool is_extended(const Carried *carried, const OnnxValue *after) {
    return after->sequence && after->sequence->inspected == &carried->inspected;
}

static TensorList appended_items(const Carried *carried, const Passage *passage) {
    const Sequence *after = passage->after->sequence;
    return after ? tensors_range(after->items, after->items.count - carried->appended,
                                 carried->appended)
                 : (TensorList){0};
}

bool carried_is_reworked(const Carried *carried, const OnnxValue *after) {
    return carried->initial->sequence && carried->kind != CARRY_STACK &&
           (!is_extended(carried, after) || (carried->inspected && carried->appended));
}

bool trial_first_shape(const Call *call, const Trial *trial, const Tensor *tensor, Shape *shape) {
    ExprPool *pool = call->pool;
    bool known = true;
    *shape = shape_of(call->graph, tensor->shape.rank, tensor->shape.dims);
    for (int i = 0; i < shape->rank; i++) {
        shape->dims[i] = expr_replace(pool, shape->dims[i], trial->number, SIZE(0));
        known &= size_is_over(pool, shape->dims[i], trial->symbols);
    }
    return known;
}

static Fit adapt_tensor(const Call *call, const Trial *trial, Carried *carried, Shape before,
                        Shape after) {
    ExprPool *pool = call->pool;
    Fit fit = before.rank == after.rank ? FIT_SAME : FIT_NONE;
    for (int i = 0; fit != FIT_NONE && i < before.rank; i++) {
        const Expr *growth = SUBTRACT(after.dims[i], before.dims[i]);
        const Expr *surplus = grows(carried, i) ? SUBTRACT(growth, carried->growth) : growth;
        if (varies(carried, i) || expr_is(surplus, 0)) {
            continue;
        }
        if (!carried->growth && !carried->varying && growth->min >= 0 &&
            size_is_over(pool, growth, trial->symbols)) {
            carried->axis = i;
            carried->growth = growth;
            fit = FIT_CHANGED;
        } else if (!trial->strict) {
            carried_make_elastic(carried);
            carried->varying |= 1U << i;
            fit = FIT_CHANGED;
        } else if (surplus->min > 0 || surplus->max < 0) {
            fit = FIT_NONE;
        }
    }
    return fit;
}

// Appended elements whose size along one axis is not the same in each iteration are carried joined.
static Fit adapt_appended(const Call *call, const Trial *trial, Carried *carried,
                          TensorList items) {
    ExprPool *pool = call->pool;
    uint32_t varying = carried->varying;
    FOR_EACH (item, items) {
        for (int i = 0; i < (*item)->shape.rank; i++) {
            varying |= size_is_over(pool, (*item)->shape.dims[i], trial->symbols) ? 0 : 1U << i;
        }
    }
    if (trial->strict || varying == carried->varying) {
        return FIT_SAME;
    }
    int axis = __builtin_ctz(varying);
    if (varying != 1U << axis || axis >= items.items[0]->shape.rank) {
        return FIT_NONE;
    }
    Shape none = build_shape_with(call->builder, items.items[0]->shape, axis, SIZE(0));
    *carried = (Carried){CARRY_JOINED, carried->initial,
                         build_zeros(call->builder, items.items[0]->type, none), .axis = axis,
                         .varying = varying};
    return FIT_CHANGED;
}

// The sequence's elements must have one shape.
static Fit carry_as_stack(const Call *call, const Trial *trial, Carried *carried,
                          const Sequence *after) {
    enum { MAX_GROWTH = 64 };
    ExprPool *pool = call->pool;
    Block *outer = call->graph->block;
    call->graph->block = trial->block;
    Tensor *grown = sequence_stack(call, after);
    Shape shape = {0};
    bool known =
        grown && trial_first_shape(call, trial, shape_take(call, grown, 0, SIZE(0)), &shape);
    call->graph->block = outer;
    if (!known) {
        return FIT_NONE;
    }
    Tensor *stack = sequence_stack(call, sequence_inspect(carried->initial->sequence));
    stack = stack ? stack
                  : build_zeros(call->builder, grown->type, shape_insert(call, shape, 0, SIZE(0)));
    int64_t growth = SUBTRACT(grown->shape.dims[0], stack->shape.dims[0])->max;
    *carried = (Carried){CARRY_STACK, carried->initial, stack,
                         growth <= MAX_GROWTH ? SIZE(growth > 0 ? growth : 0) : NULL, .varying = 1};
    return FIT_CHANGED;
}

Fit carried_adapt(const Call *call, const Trial *trial, Carried *carried, const Passage *passage) {
    const OnnxValue *after = passage->after;
    if (!carried->initial->tensor != !after->tensor ||
        !carried->initial->sequence != !after->sequence) {
        return FIT_NONE;
    }
    if (after->tensor) {
        call_require(call, carried->start->type == after->tensor->type,
                     "a loop-carried value starts as %s, but the body returns %s",
                     element_info(carried->start->type)->name,
                     element_info(after->tensor->type)->name);
        return adapt_tensor(call, trial, carried, passage->held->shape, after->tensor->shape);
    }
    if (carried_is_reworked(carried, after)) {
        return carry_as_stack(call, trial, carried, after->sequence);
    }
    return adapt_appended(call, trial, carried, appended_items(carried, passage));
}

// The size of a growing tensor before iteration `number`.
static const Expr *size_before(const Call *call, const Carried *carried, const Expr *number) {
    ExprPool *pool = call->pool;
    return ADD(carried->start->shape.dims[carried->axis], MULTIPLY(number, carried->growth));
}

// Appends a buffer, and those sizes of `shape` that vary.
static void push_state(const Call *call, const Carried *carried, Tensor *buffer, Shape shape,
                       TensorList *state) {
    PUSH(call->arena, state, buffer);
    for (int i = 0; i < shape.rank; i++) {
        if (varies(carried, i)) {
            PUSH(call->arena, state, size_as_tensor(call, shape.dims[i]));
        }
    }
}

void carried_begin(const Call *call, const Carried *carried, const Expr *count,
                   const Expr *const **capacities, TensorList *state) {
    ExprPool *pool = call->pool;
    Tensor *buffer = carried->start;
    if (!buffer) {
        return;
    }
    for (int i = 0; i < buffer->shape.rank; i++) {
        if (grows(carried, i) || varies(carried, i)) {
            const Expr *size =
                carried->growth ? size_before(call, carried, count) : *(*capacities)++;
            buffer = pad_along(call, buffer, i, SIZE(0), SUBTRACT(size, buffer->shape.dims[i]),
                               expr_constant(pool, buffer->type, 0));
        }
    }
    push_state(call, carried, buffer, carried->start->shape, state);
}

Passage carried_enter(const Call *call, Carried *carried, const Expr *number,
                      Tensor *const **state) {
    ExprPool *pool = call->pool;
    Passage passage = {.buffer = carried->start ? *(*state)++ : NULL, .before = carried->initial};
    passage.held = passage.buffer;
    for (int i = 0; passage.buffer && i < passage.buffer->shape.rank; i++) {
        if (grows(carried, i) || varies(carried, i)) {
            const Expr *size = varies(carried, i) ? build_read_count(call->builder, *(*state)++)
                                                  : size_before(call, carried, number);
            passage.held = slice_along(call, passage.held, i, SIZE(0), size);
        }
    }
    if (carried->kind == CARRY_TENSOR) {
        passage.before = call_value_of(call, passage.held);
    } else if (carried->kind == CARRY_STACK) {
        passage.before = sequence_value(call, (Sequence){passage.held});
    } else if (carried->initial->sequence) {
        Sequence watched = *carried->initial->sequence;
        watched.inspected = &carried->inspected;
        passage.before = sequence_value(call, watched);
    }
    return passage;
}

void carried_gather(const Call *call, Carried *carried, const Passage *passage,
                    TensorList *gathered) {
    ExprPool *pool = call->pool;
    const Sequence *before = passage->before->sequence;
    carried->appended = before && is_extended(carried, passage->after)
                            ? passage->after->sequence->items.count - before->items.count
                            : 0;
    if (before && carried->inspected) {
        sequence_inspect(carried->initial->sequence);
    }
    TensorList items = appended_items(carried, passage);
    if (carried->kind != CARRY_JOINED) {
        tensors_append(call->builder, gathered, items);
        return;
    }
    const Expr *end = passage->held->shape.dims[carried->axis];
    FOR_EACH (item, items) {
        end = ADD(end, (*item)->shape.dims[call_axis(call, carried->axis, (*item)->shape.rank)]);
        PUSH(call->arena, gathered, size_as_tensor(call, end));
    }
}

// Writes `added` into a sequence's buffer, after the first `length` elements along its axis, and
// appends the state.
static void leave_sequence(const Call *call, const Carried *carried, Tensor *buffer,
                           const Expr *length, Tensor *added, TensorList *state) {
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    int axis = carried->axis;
    if (added) {
        call_require(call, added->type == buffer->type && added->shape.rank == buffer->shape.rank,
                     "the elements of a loop-carried sequence change their dtype or rank between "
                     "iterations");
        added =
            build_conform(builder, added,
                          build_shape_with(builder, buffer->shape, axis, added->shape.dims[axis]));
        const Expr **position = build_indices(builder, added->shape);
        position[axis] = ADD(position[axis], length);
        length = ADD(length, added->shape.dims[axis]);
        if (!carried_is_elastic(carried)) {
            build_check(
                builder, LESS_EQUAL(length, buffer->shape.dims[axis]),
                "unsupported loop: a sequence grows by more in a later iteration than in the first",
                (ExprList){0});
        }
        buffer = build_place(builder, buffer, added, position);
    }
    push_state(call, carried, buffer, build_shape_with(builder, buffer->shape, axis, length),
               state);
}

// Elements that the iteration kept stay put.
static void leave_stack(const Call *call, const Carried *carried, const Passage *passage,
                        TensorList *state) {
    const Sequence *after = passage->after->sequence;
    call_require(call, after,
                 "a loop-carried value starts as a sequence, but the body does not return one");
    bool kept = after->stack == passage->held;
    Tensor *added = sequence_stack(call, kept ? &(Sequence){.items = after->items} : after);
    leave_sequence(call, carried, passage->buffer,
                   kept ? passage->held->shape.dims[0] : expr_size(call->pool, 0), added, state);
}

static void leave_tensor(const Call *call, const Carried *carried, const Passage *passage,
                         const Expr *number, TensorList *state) {
    Builder *builder = call->builder;
    Tensor *buffer = passage->buffer;
    Tensor *update = passage->after->tensor;
    call_require(call,
                 update && update->type == buffer->type && update->shape.rank == buffer->shape.rank,
                 "a loop-carried value changes its dtype or rank between iterations");
    Shape shape = shape_of(call->graph, buffer->shape.rank, buffer->shape.dims);
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] = varies(carried, i) ? update->shape.dims[i] : shape.dims[i];
    }
    if (carried->growth) {
        shape.dims[carried->axis] = size_before(call, carried, expr_plus(call->pool, number, 1));
    }
    update = build_conform(builder, update, shape);
    if (carried->growth || carried->varying) {
        update = build_place(builder, buffer, update, build_indices(builder, shape));
    }
    push_state(call, carried, update, shape, state);
}

void carried_leave(const Call *call, const Carried *carried, const Passage *passage,
                   const Expr *number, TensorList *state) {
    switch (carried->kind) {
    case CARRY_TENSOR:
        leave_tensor(call, carried, passage, number, state);
        break;
    case CARRY_APPENDED:
        break;
    case CARRY_JOINED:
        leave_sequence(call, carried, passage->buffer, passage->held->shape.dims[carried->axis],
                       shape_concatenate(call, appended_items(carried, passage), carried->axis),
                       state);
        break;
    case CARRY_STACK:
        leave_stack(call, carried, passage, state);
        break;
    }
}

// One stack, with the elements of each iteration together.
static Tensor *interleave(const Call *call, TensorList stacks) {
    TensorList columns = {0};
    FOR_EACH (stack, stacks) {
        PUSH(call->arena, &columns, shape_unsqueeze(call, *stack, 1));
    }
    Tensor *table = shape_concatenate(call, columns, 1);
    Shape shape = build_shape_without(call->builder, table->shape, 1);
    shape.dims[0] = expr_times(call->pool, shape.dims[0], stacks.count);
    return build_reshape(call->builder, table, shape);
}

const OnnxValue *carried_end(const Call *call, Carried *carried, const Expr *count,
                             Tensor *const **state, TensorList stacks) {
    Passage last = carried_enter(call, carried, count, state);
    if (carried->kind == CARRY_TENSOR || carried->kind == CARRY_STACK) {
        return last.before;
    }
    if (!stacks.count) {
        return carried->initial;
    }
    const Sequence *initial = sequence_inspect(carried->initial->sequence);
    Tensor *added = interleave(call, stacks);
    if (carried->kind == CARRY_JOINED) {
        return sequence_extended(call, initial, (Joined){last.held, carried->axis, added});
    }
    Tensor *parts[] = {sequence_stack(call, initial), added};
    return sequence_value(
        call, (Sequence){parts[0] ? shape_concatenate(call, (TensorList){parts, 2}, 0) : added});
}
