#include "compiler/import/onnx/slice.h"

#include "base/integer.h"
#include "compiler/import/decompose/bounds.h"
#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/onnx/broadcast.h"
#include "compiler/import/onnx/importer.h"
#include "compiler/import/onnx/operators.h"

static Tensor *strided(const Call *call, Tensor *tensor, int axis, const Expr *start,
                       const Expr *count, const Expr *step) {
    ExprPool *pool = call->pool;
    Shape domain = build_shape_with(call->builder, tensor->shape, axis, count);
    const Expr **position = build_indices(call->builder, domain);
    position[axis] = ADD(start, MULTIPLY(position[axis], step));
    return build_view(call->builder, tensor, domain, position);
}

Tensor *slice_along(const Call *call, Tensor *tensor, int axis, const Expr *start,
                    const Expr *count) {
    return strided(call, tensor, axis, start, count, expr_size(call->pool, 1));
}

// A bound that may count from the end, and is at most `most`.
static const Expr *bound_up_to(ExprPool *pool, const Expr *bound, const Expr *size,
                               const Expr *most) {
    int64_t far = expr_is_constant(size) ? size->value + 1 : MAX_DYNAMIC_SIZE;
    if (most && bound->min >= far) {
        return most;
    }
    if (bound->max <= -far) {
        return SIZE(-1);
    }
    return SELECT(LESS(bound, SIZE(0)), ADD(bound, size), most ? MINIMUM(bound, most) : bound);
}

// Only the clamps that change the count are kept, so that equal sizes are spelled alike.
static Tensor *slice_axis(const Call *call, Tensor *tensor, int axis, const Expr *start,
                          const Expr *end, const Expr *step) {
    ExprPool *pool = call->pool;
    const Expr *size = tensor->shape.dims[axis];
    const Expr *last = expr_plus(pool, size, -1);
    build_check(call->builder, NOT_EQUAL(step, SIZE(0)), "an entry of steps is 0", (ExprList){0});
    // Any step past the size takes one element.
    const Expr *longest = expr_is_constant(step) ? SIZE(MAX_DYNAMIC_SIZE) : MAXIMUM(size, SIZE(1));
    step = MAXIMUM(MINIMUM(step, longest), NEGATE(longest));
    const Expr *forward = LESS(SIZE(0), step);
    const Expr *first = start->min >= MAX_DYNAMIC_SIZE ? size : NULL;
    first = MAXIMUM(bound_up_to(pool, start, size, first), SIZE(0));
    const Expr *top = MINIMUM(MAXIMUM(bound_up_to(pool, start, size, last), SIZE(0)), last);
    const Expr *span = SELECT(forward, SUBTRACT(bound_up_to(pool, end, size, size), first),
                              SUBTRACT(top, MAXIMUM(bound_up_to(pool, end, size, last), SIZE(-1))));
    // A bound on the count shows that x[i:i+1] has at most one element.
    const Expr *most = SUBTRACT(end, start);
    if (expr_is_constant(most) && most->value > 0 && step->min > 0 && !expr_is_constant(start)) {
        span = MINIMUM(span, most);
    }
    const Expr *stride = SELECT(forward, step, NEGATE(step));
    const Expr *count = MAXIMUM(DIVIDE(ADD(span, expr_plus(pool, stride, -1)), stride), SIZE(0));
    count = expr_is_constant(step) ? count : MINIMUM(count, size);
    if (stride->min >= MAX_DYNAMIC_SIZE) {
        // A step that is never taken stays out of the kernel, whose positions may have 32 bits.
        count = MINIMUM(MAXIMUM(span, SIZE(0)), SIZE(1));
        step = SIZE(1);
    }
    return strided(call, tensor, axis, SELECT(forward, first, top), call_simplest_size(call, count),
                   step);
}

// Whether it is a constant, or reads a tensor of one element.
static bool has_one_element(const Call *call, const Expr *term) {
    return term->op != OP_READ || expr_is(shape_count(call->pool, term->tensor->shape), 1);
}

// Follows a tensor of one element back through copies and additions of constants, which it sums
// in `offset`.
static Tensor *origin_of(const Call *call, Tensor *tensor, int64_t *offset) {
    enum { MAX_STEPS = 16 };
    for (int step = 0; step < MAX_STEPS; step++) {
        const Expr *value = read_through(call, tensor, build_indices(call->builder, tensor->shape));
        int64_t added = 0;
        for (int side = 0; value->op == OP_ADD && side < 2; side++) {
            const Expr *term = value->operands[side];
            term = term->op == OP_READ ? build_known_element(call->builder, term->tensor, 0) : term;
            if (term && expr_is_constant(term) && term->value >= -MAX_DYNAMIC_SIZE &&
                term->value <= MAX_DYNAMIC_SIZE && has_one_element(call, value->operands[side])) {
                added = term->value;
                value = value->operands[1 - side];
                break;
            }
        }
        if (value->op != OP_READ || !has_one_element(call, value)) {
            break;
        }
        *offset += added;
        tensor = value->tensor;
    }
    return tensor;
}

// Whether both bounds come from one number in the data, as in x[i:i+1], and lie `span` apart.
static bool has_fixed_span(const Call *call, int64_t *span) {
    Tensor *bounds[] = {call_tensor(call, 1), call_tensor(call, 2)};
    int64_t offsets[] = {0, 0};
    for (int i = 0; i < 2; i++) {
        if (!bounds[i] || !expr_is(shape_count(call->pool, bounds[i]->shape), 1)) {
            return false;
        }
    }
    const Expr *start = build_known_size(call->builder, bounds[0], 0);
    for (int i = 0; i < 2; i++) {
        bounds[i] = origin_of(call, bounds[i], &offsets[i]);
    }
    *span = offsets[1] - offsets[0];
    return bounds[0] == bounds[1] && !(start && expr_is_constant(start));
}

// Bounds and steps may be as large as INT64_MAX, which no size is. So those that are read back are
// first brought to just outside the longest axis.
static ExprList slice_numbers(const Call *call, int input, const char *attribute) {
    ExprPool *pool = call->pool;
    Tensor *given = call_tensor(call, input);
    if (!given || (attribute && call_attribute(call, attribute))) {
        return attribute ? call_sizes_or_attribute(call, input, attribute) : (ExprList){0};
    }
    const Expr *count = shape_count(pool, given->shape);
    bool known = true;
    for (int64_t i = 0; expr_is_constant(count) && i < smaller(count->value, MAX_RANK); i++) {
        const Expr *element = build_known_element(call->builder, given, i);
        known &=
            element && (expr_is_constant(element) || build_known_size(call->builder, given, i));
    }
    if (known) {
        return call_sizes(call, input);
    }
    Shape shape = call_tensor(call, 0)->shape;
    const Expr *longest = SIZE(0);
    for (int i = 0; i < shape.rank; i++) {
        longest = MAXIMUM(longest, shape.dims[i]);
    }
    const Expr *limit = CONVERT(ELEMENT_I64, expr_plus(pool, longest, 1));
    const Expr *x = CONVERT(ELEMENT_I64, own_element(call, given));
    Tensor *near = graph_map(call->graph, given->shape, MAXIMUM(MINIMUM(x, limit), NEGATE(limit)));
    ExprList numbers = {0};
    for (int64_t i = 0; i < smaller(count->value, MAX_RANK + 1); i++) {
        const Expr *size = build_known_size(call->builder, given, i);
        PUSH(call->arena, &numbers, size ? size : call_size_value(call, near, i));
    }
    return numbers;
}

static void translate_slice(Call *call) {
    Tensor *tensor = call_tensor(call, 0);
    int64_t span = 0;
    ExprList starts = {0};
    ExprList ends = {0};
    if (has_fixed_span(call, &span)) {
        starts = call_sizes(call, 1);
        PUSH(call->arena, &ends, expr_plus(call->pool, starts.items[0], span));
    } else {
        starts = slice_numbers(call, 1, "starts");
        ends = slice_numbers(call, 2, "ends");
    }
    ExprList steps = slice_numbers(call, 4, NULL);
    Integers axes = call_named_axes(call, 3, starts.count);
    call_require(call,
                 starts.count == axes.count && ends.count == axes.count &&
                     (!steps.count || steps.count == axes.count),
                 "starts, ends, axes and steps must have the same length");
    for (int i = 0; i < axes.count; i++) {
        tensor = slice_axis(call, tensor, (int)axes.items[i], starts.items[i], ends.items[i],
                            steps.count ? steps.items[i] : expr_size(call->pool, 1));
    }
    call_return(call, tensor);
}

void slice_check_total(const Call *call, const Expr *total, const Expr *size) {
    ExprPool *pool = call->pool;
    build_check(call->builder, EQUAL(total, size),
                "the split sizes add up to {0}, but the axis has {1} elements", EXPRS(total, size));
}

void slice_check_lengths(const Call *call, Tensor *lengths, const Expr *size) {
    ExprPool *pool = call->pool;
    build_bounds_check(call->builder, lengths->shape, own_element(call, lengths),
                       (Bounds){SIZE(0), expr_plus(pool, size, 1),
                                "a sequence length is {0}, but must be from 0 to {1}", size});
}

TensorList slice_apart(const Call *call, Tensor *tensor, int axis, ExprList sizes) {
    ExprPool *pool = call->pool;
    TensorList parts = {0};
    const Expr *start = SIZE(0);
    FOR_EACH (size, sizes) {
        const Expr *count = build_valid_size(call->builder, *size);
        PUSH(call->arena, &parts, slice_along(call, tensor, axis, start, count));
        start = ADD(start, *size);
    }
    slice_check_total(call, start, tensor->shape.dims[axis]);
    return parts;
}

static void translate_split(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_tensor(call, 0);
    int axis = call_axis(call, call_integer(call, "axis", 0), tensor->shape.rank);
    const Expr *size = tensor->shape.dims[axis];
    int count = (int)call->node->n_outputs;
    ExprList sizes = call_sizes_or_attribute(call, 1, "split");
    call_require(call, count > 0 && (!sizes.count || sizes.count == count),
                 "split has %d entries, but the node has %d outputs", sizes.count, count);
    const Expr *part = expr_ceil_divide(pool, size, count);
    bool even = !call_attribute(call, "num_outputs");
    call_require(call, even || (!sizes.count && call_integer(call, "num_outputs", 0) == count),
                 "the attribute num_outputs must be the number of outputs, %d, and cannot be given "
                 "with split",
                 count);
    while (sizes.count < count) {
        const Expr *left = SUBTRACT(size, expr_times(pool, part, sizes.count));
        bool is_rest = !even && sizes.count + 1 == count;
        if (is_rest) {
            build_check(call->builder, LESS_EQUAL(SIZE(0), left),
                        "an axis of {0} elements is too short to split into {1} parts",
                        EXPRS(size, SIZE(count)));
        }
        PUSH(call->arena, &sizes, is_rest ? left : part);
    }
    TensorList parts = slice_apart(call, tensor, axis, sizes);
    FOR_EACH (each, parts) {
        call_return(call, *each);
    }
}

static void translate_trilu(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_ranked(call, 0, 2, MAX_RANK);
    const Expr *const *at = build_indices(call->builder, tensor->shape) + tensor->shape.rank - 2;
    const Expr *diagonal = CONVERT(ELEMENT_I64, call_scalar(call, 1, SIZE(0)));
    const Expr *own = CONVERT(ELEMENT_I64, SUBTRACT(at[1], at[0]));
    const Expr *kept =
        call_integer(call, "upper", 1) ? LESS_EQUAL(diagonal, own) : LESS_EQUAL(own, diagonal);
    call_return_map(call, tensor->shape,
                    SELECT(kept, own_element(call, tensor), expr_constant(pool, tensor->type, 0)));
}

static void translate_reverse_sequence(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_ranked(call, 0, 2, MAX_RANK);
    int time = call_axis(call, call_integer(call, "time_axis", 0), 2);
    call_require(call, call_integer(call, "batch_axis", 1) == 1 - time,
                 "batch_axis and time_axis must be 0 and 1, or 1 and 0");
    const Expr *length = CONVERT(
        ELEMENT_INDEX, broadcast_read_along(call, call_tensor(call, 1), tensor->shape, 1 - time));
    slice_check_lengths(call, call_tensor(call, 1), tensor->shape.dims[time]);
    const Expr **position = build_indices(call->builder, tensor->shape);
    position[time] = SELECT(LESS(position[time], length),
                            SUBTRACT(expr_plus(pool, length, -1), position[time]), position[time]);
    call_return(call, build_view(call->builder, tensor, tensor->shape, position));
}

static void translate_tensor_scatter(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *cache = call_ranked(call, 0, 2, MAX_RANK);
    Tensor *update = call_ranked(call, 1, cache->shape.rank, cache->shape.rank);
    int axis = call_axis(call, call_integer(call, "axis", -2), cache->shape.rank);
    const Expr *room = cache->shape.dims[axis];
    update = build_conform(
        call->builder, update,
        build_shape_with(call->builder, cache->shape, axis, update->shape.dims[axis]));
    const Expr **position = build_indices(call->builder, update->shape);
    const Expr *length = update->shape.dims[axis];
    build_check(call->builder, LESS_EQUAL(length, room),
                "an update of length {0} does not fit a cache of length {1}", EXPRS(length, room));
    bool circular = call_choice(call, "mode", "linear|circular");
    Tensor *starts = call_tensor(call, 2);
    if (starts) {
        const Expr *start =
            CONVERT(ELEMENT_I64, broadcast_read_along(call, starts, update->shape, 0));
        start = circular ? expr_remainder(pool, start, CONVERT(ELEMENT_I64, MAXIMUM(room, SIZE(1))))
                         : start;
        position[axis] = ADD(position[axis], CONVERT(ELEMENT_INDEX, start));
        const Expr *index = own_element(call, starts);
        build_bounds_check(call->builder, starts->shape, circular ? WITH(MINIMUM, index, 0) : index,
                           (Bounds){SIZE(0), expr_plus(pool, SUBTRACT(room, length), 1),
                                    "a write at index {0} does not fit a cache of {1} elements",
                                    room});
    }
    if (circular) {
        position[axis] = expr_remainder(pool, position[axis], room);
    }
    call_return(call, build_place(call->builder, cache, update, position));
}

const Operator ONNX_SLICE_OPS[] = {
    {"DynamicSlice", "Tii|i", translate_slice},
    {"ReverseSequence", "Ti", translate_reverse_sequence, .attributes = "batch_axis:i time_axis:i"},
    {"Slice", "T|iiii", translate_slice, .attributes = "axes:I-9 ends:I-9! starts:I-9!"},
    {"Split", "T|i", translate_split, .since = 2,
     .attributes = "axis:i num_outputs:i18- split:I-12"},
    {"TensorScatter", "TT|i", translate_tensor_scatter, .attributes = "axis:i mode:s"},
    {"Trilu", "T|i", translate_trilu, .attributes = "upper:i"},
    {"com.microsoft.Trilu", "T|i", translate_trilu, .attributes = "upper:i"},
    {0},
};
