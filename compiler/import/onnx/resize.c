// The axes are resized one after another. Each has a table of where its elements come from, and
// with what weights. Coordinates are f32, as in ONNX Runtime, since ties fall by their rounding.
#include "compiler/import/onnx/resize.h"

#include <assert.h>

#include "compiler/import/decompose/bounds.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/onnx/importer.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/shorthand.h"

typedef enum { FILTER_NEAREST, FILTER_LINEAR, FILTER_CUBIC } Filter;

typedef enum {
    MAPPING_HALF_PIXEL,
    MAPPING_SYMMETRIC,
    MAPPING_PYTORCH,
    MAPPING_CORNERS,
    MAPPING_ASYMMETRIC,
    MAPPING_TENSORFLOW,
    MAPPING_CROP,
} Mapping;

typedef enum { ROUND_HALF_DOWN, ROUND_HALF_UP, ROUND_DOWN, ROUND_UP } Rounding;

// A scale that is a multiple of one over this gives an exact product, which folds into a size.
enum { EXACT_SCALE_UNIT = 64, MAX_WRITTEN_TAPS = 4 };

// A coordinate this close to a half is a tie that rounding has moved, as in ONNX Runtime.
static const double TIE_WIDTH = 1e-6;

// Bytes are antialiased as by Pillow and ONNX Runtime, with weights of this many fraction bits.
enum { BYTE_WEIGHT_BITS = 22 };

typedef struct {
    int number;
    const Expr *from, *to;   // sizes
    const Expr *scale;       // f32
    const Expr *start, *end; // of the region of interest, as f32 fractions
} Axis;

const Expr *resize_linear_weight(ExprPool *pool, const Expr *distance) {
    return WITH(MAXIMUM, FROM(1, ABS(distance)), 0);
}

const Expr *resize_cubic_weight(ExprPool *pool, const Expr *distance, double slope) {
    const Expr *x = ABS(distance);
    const Expr *near = PLUS(MULTIPLY(MULTIPLY(PLUS(TIMES(x, slope + 2), -(slope + 3)), x), x), 1);
    const Expr *far = TIMES(PLUS(MULTIPLY(PLUS(MULTIPLY(PLUS(x, -5), x), 8), x), -4), slope);
    return SELECT(BELOW(x, 1), near, SELECT(BELOW(x, 2), far, CONSTANT(x, 0)));
}

static Filter filter_of(const Call *call) {
    int choice = call_choice(call, "mode", "nearest|linear|cubic|bilinear");
    return choice > FILTER_CUBIC ? FILTER_LINEAR : (Filter)choice;
}

static Mapping mapping_of(const Call *call) {
    return call->opset < 11
               ? MAPPING_ASYMMETRIC
               : (Mapping)call_choice(
                     call, "coordinate_transformation_mode",
                     "half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|"
                     "tf_half_pixel_for_nn|tf_crop_and_resize");
}

// Where element `index` of the result lies in the input.
static const Expr *coordinate(const Call *call, const Axis *axis, const Expr *index) {
    ExprPool *pool = call->pool;
    const Expr *x = CONVERT(ELEMENT_F32, index);
    const Expr *from = CONVERT(ELEMENT_F32, axis->from);
    const Expr *to = CONVERT(ELEMENT_F32, axis->to);
    const Expr *several = LESS(SIZE(1), axis->to);
    const Expr *centered = PLUS(DIVIDE(PLUS(x, 0.5), axis->scale), -0.5);
    const Expr *last = PLUS(from, -1);
    switch (mapping_of(call)) {
    case MAPPING_HALF_PIXEL:
        break;
    case MAPPING_SYMMETRIC:
        return ADD(MULTIPLY(TIMES(from, 0.5), FROM(1, DIVIDE(to, MULTIPLY(axis->scale, from)))),
                   centered);
    case MAPPING_PYTORCH:
        return SELECT(several, centered, CONSTANT(x, 0));
    case MAPPING_CORNERS:
        return SELECT(several, DIVIDE(MULTIPLY(x, last), PLUS(to, -1)), CONSTANT(x, 0));
    case MAPPING_ASYMMETRIC:
        return DIVIDE(x, axis->scale);
    case MAPPING_TENSORFLOW:
        return DIVIDE(PLUS(x, 0.5), axis->scale);
    case MAPPING_CROP:
        x = DIVIDE(MULTIPLY(MULTIPLY(x, SUBTRACT(axis->end, axis->start)), last), PLUS(to, -1));
        return SELECT(several, ADD(MULTIPLY(axis->start, last), x),
                      MULTIPLY(TIMES(ADD(axis->start, axis->end), 0.5), last));
    }
    return centered;
}

static const Expr *clamped(ExprPool *pool, const Expr *place, const Expr *size) {
    return MAXIMUM(MINIMUM(CONVERT(ELEMENT_INDEX, place), expr_plus(pool, size, -1)), SIZE(0));
}

static double known_scale(const Axis *axis) {
    return expr_is_constant(axis->scale)
               ? element_to_double(ELEMENT_F32, (uint64_t)axis->scale->value)
               : NAN;
}

static const Expr *nearest_place(const Call *call, const Axis *axis, const Expr *index) {
    ExprPool *pool = call->pool;
    Rounding rounding =
        call->opset < 11 ? ROUND_DOWN
                         : (Rounding)call_choice(call, "nearest_mode",
                                                 "round_prefer_floor|round_prefer_ceil|floor|ceil");
    Mapping mapping = mapping_of(call);
    double scale = known_scale(axis);
    bool repeats = mapping == MAPPING_ASYMMETRIC
                       ? rounding == ROUND_DOWN
                       : mapping <= MAPPING_PYTORCH && rounding < ROUND_DOWN;
    if (repeats && scale >= 1 && scale <= INT32_MAX && scale == floor(scale)) {
        return DIVIDE(index, SIZE((int64_t)scale));
    }
    Shape line = SHAPE(call, axis->to);
    const Expr *x = coordinate(call, axis, build_indices(call->builder, line)[0]);
    const Expr *below = UNARY(FLOOR, x);
    const Expr *past_half = PLUS(SUBTRACT(x, below), -0.5);
    const Expr *const choices[] = {SELECT(ABOVE(past_half, TIE_WIDTH), PLUS(below, 1), below),
                                   SELECT(BELOW(past_half, -TIE_WIDTH), below, PLUS(below, 1)),
                                   below, UNARY(CEIL, x)};
    // Before opset 11, shrinking rounds up.
    x = call->opset < 11 ? SELECT(BELOW(axis->scale, 1), choices[ROUND_UP], choices[ROUND_DOWN])
                         : choices[rounding];
    return clamped(pool, READ(call, graph_map(call->graph, line, CONVERT(ELEMENT_I32, x)), index),
                   axis->from);
}

// For each element of the result, and each of the input's that it is made from.
typedef struct {
    Tensor *first; // the place of the first of those
    Tensor *weights;
} Taps;

// Antialiasing widens the filter by as much as the axis shrinks. Its weights are rounded in the
// same steps as ONNX Runtime's, since they decide which way a byte that is a tie falls.
static Taps taps_of(const Call *call, const Axis *axis, ElementType type) {
    ExprPool *pool = call->pool;
    bool cubic = filter_of(call) == FILTER_CUBIC;
    bool widens = call_integer(call, "antialias", 0);
    const Expr *narrowing =
        widens ? WITH(MINIMUM, OVER(1, OVER(1, axis->scale)), 1) : CONSTANT(axis->scale, 1);
    const Expr *reach = CONVERT(ELEMENT_I32, UNARY(CEIL, OVER(cubic ? 2 : 1, narrowing)));
    const Expr *half = call_size_value(call, build_scalar(call->builder, reach), 0);
    Shape table = SHAPE(call, axis->to, expr_times(pool, MAXIMUM(half, SIZE(0)), 2));
    const Expr **at = build_indices(call->builder, table);
    const Expr *x = coordinate(call, axis, at[0]);
    Taps taps = {graph_map(call->graph, shape_part(table, 0, 1),
                           SUBTRACT(PLUS(CONVERT(ELEMENT_I32, UNARY(FLOOR, x)), 1), reach))};
    const Expr *place = ADD(READ(call, taps.first, at[0]), CONVERT(ELEMENT_I32, at[1]));
    const Expr *distance = CONVERT(ELEMENT_F32, place);
    distance = widens ? PLUS(SUBTRACT(distance, PLUS(x, 0.5)), 0.5) : SUBTRACT(distance, x);
    distance = CONVERT(type, MULTIPLY(distance, narrowing));
    const Expr *weight =
        cubic ? resize_cubic_weight(pool, distance, call_real(call, "cubic_coeff_a", -0.75))
              : resize_linear_weight(pool, distance);
    bool excludes = call_integer(call, "exclude_outside", 0);
    if (excludes) {
        weight = SELECT(expr_within(pool, CONVERT(ELEMENT_INDEX, place), axis->from), weight,
                        CONSTANT(weight, 0));
    }
    taps.weights = graph_map(call->graph, table, weight);
    if (excludes || widens) {
        Shape steps = shape_part(table, 1, 2);
        Tensor *sums =
            graph_reduce(call->graph, shape_part(table, 0, 1), steps, OP_ADD, CONSTANT(weight, 0),
                         READ(call, taps.weights, at[0], build_steps(call->builder, steps)[0]));
        taps.weights =
            graph_map(call->graph, table,
                      MULTIPLY(own_element(call, taps.weights), OVER(1, READ(call, sums, at[0]))));
    }
    return taps;
}

static Tensor *sum_of_taps(const Call *call, Shape domain, Shape steps, const Expr *item) {
    ExprPool *pool = call->pool;
    if (!expr_is_constant(steps.dims[0]) || steps.dims[0]->value > MAX_WRITTEN_TAPS) {
        return graph_reduce(call->graph, domain, steps, OP_ADD, CONSTANT(item, 0), item);
    }
    const Expr *sum = CONSTANT(item, -0.0);
    for (int64_t tap = 0; tap < steps.dims[0]->value; tap++) {
        sum =
            ADD(expr_substitute(pool, item, (Bindings){.steps = (const Expr *[]){SIZE(tap)}}), sum);
    }
    return graph_map(call->graph, domain, sum);
}

static const Expr *round_half_away(ExprPool *pool, const Expr *x) {
    const Expr *size = UNARY(FLOOR, PLUS(ABS(x), 0.5));
    return SELECT(BELOW(x, 0), NEGATE(size), size);
}

// Antialiased integers are rounded after each axis. `sums` are in fixed point, or floats.
static Tensor *rounded(const Call *call, Tensor *sums, ElementType type) {
    ExprPool *pool = call->pool;
    const Expr *x = own_element(call, sums);
    if (element_is_float(x->type)) {
        x = round_half_away(pool, x);
    } else {
        x = WITH(SHIFT_RIGHT_ARITHMETIC, PLUS(x, 1 << (BYTE_WEIGHT_BITS - 1)), BYTE_WEIGHT_BITS);
        x = WITH(MINIMUM, WITH(MAXIMUM, x, 0), UINT8_MAX);
    }
    return graph_map(call->graph, sums->shape, CONVERT(type, x));
}

static Tensor *resize_axis(const Call *call, Tensor *tensor, const Axis *axis) {
    ExprPool *pool = call->pool;
    build_check(call->builder, OR(LESS(SIZE(0), axis->from), EQUAL(axis->to, SIZE(0))),
                "an empty axis cannot be resized to {0}", EXPRS(axis->to));
    Shape domain = build_shape_with(call->builder, tensor->shape, axis->number, axis->to);
    const Expr **position = build_indices(call->builder, domain);
    const Expr *index = position[axis->number];
    if (filter_of(call) == FILTER_NEAREST) {
        position[axis->number] = nearest_place(call, axis, index);
        return build_view(call->builder, tensor, domain, position);
    }
    ElementType type = tensor->type == ELEMENT_F64 ? ELEMENT_F64 : ELEMENT_F32;
    Taps taps = taps_of(call, axis, type);
    bool rounds = call_integer(call, "antialias", 0) && !element_is_float(tensor->type);
    if (rounds && tensor->type == ELEMENT_U8) {
        type = ELEMENT_I32;
        const Expr *scaled = TIMES(own_element(call, taps.weights), 1 << BYTE_WEIGHT_BITS);
        taps.weights = graph_map(call->graph, taps.weights->shape,
                                 CONVERT(type, round_half_away(pool, scaled)));
    }
    Shape steps = shape_part(taps.weights->shape, 1, 2);
    const Expr *step = build_steps(call->builder, steps)[0];
    position[axis->number] =
        clamped(pool, ADD(CONVERT(ELEMENT_INDEX, READ(call, taps.first, index)), step), axis->from);
    const Expr *weight = READ(call, taps.weights, index, step);
    const Expr *item = MULTIPLY(CONVERT(type, build_read(call->builder, tensor, position)), weight);
    // An axis that turns out to keep its size, such as the batch, must not pass a NaN along.
    item = SELECT(AND(IS(axis->scale, 1), IS(weight, 0)), CONSTANT(item, 0), item);
    Tensor *sums = sum_of_taps(call, domain, steps, item);
    return rounds ? rounded(call, sums, tensor->type) : sums;
}

// Element `number` of a vector, as f32: a constant, if it is known.
static const Expr *real_entry(const Call *call, Tensor *vector, int number) {
    ExprPool *pool = call->pool;
    const Expr *known = build_known_element(call->builder, vector, number);
    return CONVERT(ELEMENT_F32,
                   known && expr_is_constant(known) ? known : READ(call, vector, SIZE(number)));
}

// Old exporters pass an empty tensor for an input that they leave out.
static Tensor *given_vector(const Call *call, int input, int count) {
    Tensor *vector = call_ranked(call, input, 1, 1);
    if (!vector || expr_is(vector->shape.dims[0], 0)) {
        return NULL;
    }
    return build_conform(call->builder, vector, SHAPE(call, expr_size(call->pool, count)));
}

static const Expr *size_from_real(const Call *call, const Expr *size) {
    Tensor *whole = build_scalar(call->builder, expr_convert(call->pool, ELEMENT_I64, size));
    return build_valid_size(call->builder, call_size_value(call, whole, 0));
}

static void apply_scale(const Call *call, Axis *axis, const Expr *scale) {
    ExprPool *pool = call->pool;
    axis->scale = scale;
    double units = known_scale(axis) * EXACT_SCALE_UNIT;
    const Expr *is_positive = ABOVE(scale, 0);
    call_require(call, !expr_is(is_positive, 0), "a scale must be positive");
    build_data_check(call->builder, (Shape){0}, is_positive, "a scale must be positive");
    axis->to = units == floor(units) && units <= INT32_MAX
                   ? DIVIDE(expr_times(pool, axis->from, (int64_t)units), SIZE(EXACT_SCALE_UNIT))
                   : size_from_real(call, MULTIPLY(CONVERT(ELEMENT_F32, axis->from), scale));
}

static void apply_sizes(const Call *call, Axis *axes, int count) {
    ExprPool *pool = call->pool;
    ExprList sizes = call_sizes(call, 3);
    call_require(call, sizes.count == count,
                 "it needs either scales or sizes, with an entry for each of %d axes", count);
    int policy = call_choice(call, "keep_aspect_ratio_policy", "stretch|not_larger|not_smaller");
    const Expr *common = NULL;
    for (int i = 0; i < count; i++) {
        Axis *axis = &axes[i];
        axis->to = build_valid_size(call->builder, sizes.items[i]);
        const Expr *times = DIVIDE(axis->to, axis->from);
        axis->scale =
            MULTIPLY(times, axis->from) == axis->to && expr_is_constant(times)
                ? CONVERT(ELEMENT_F32, times)
                : DIVIDE(CONVERT(ELEMENT_F32, axis->to), CONVERT(ELEMENT_F32, axis->from));
        common = common
                     ? expr_binary(pool, policy == 1 ? OP_MINIMUM : OP_MAXIMUM, common, axis->scale)
                     : axis->scale;
    }
    for (int i = 0; i < count && policy; i++) {
        axes[i].scale = common;
        axes[i].to =
            size_from_real(call, PLUS(MULTIPLY(common, CONVERT(ELEMENT_F32, axes[i].from)), 0.5));
    }
}

// Those of com.microsoft.nchwc are integers.
static double listed_scale(const Onnx__Attribute *listed, int number) {
    return (size_t)number < listed->n_reals
               ? listed->reals[number]
               : (double)listed->integers[(size_t)number - listed->n_reals];
}

static int describe_axes(const Call *call, Shape shape, Axis *axes) {
    ExprPool *pool = call->pool;
    Integers numbers = call_attribute(call, "axes")
                           ? call_axes(call, call_constants(call, -1, "axes"), shape.rank)
                           : integers_range(call->arena, 0, shape.rank);
    int count = numbers.count;
    const Onnx__Attribute *listed = call_attribute(call, "scales");
    call_require(call, !listed || listed->n_reals + listed->n_integers == (size_t)count,
                 "the attribute scales must have an entry for each of %d axes", count);
    Tensor *scales = given_vector(call, call->opset < 11 ? 1 : 2, count);
    call_require(call, !scales || !given_vector(call, 3, count),
                 "scales and sizes cannot both be given");
    Tensor *region = mapping_of(call) == MAPPING_CROP ? given_vector(call, 1, 2 * count) : NULL;
    for (int i = 0; i < count; i++) {
        axes[i] = (Axis){(int)numbers.items[i], shape.dims[numbers.items[i]]};
        axes[i].start = region ? real_entry(call, region, i) : expr_float(pool, ELEMENT_F32, 0);
        axes[i].end =
            region ? real_entry(call, region, count + i) : expr_float(pool, ELEMENT_F32, 1);
        if (scales || listed) {
            apply_scale(call, &axes[i],
                        listed ? expr_float(pool, ELEMENT_F32, listed_scale(listed, i))
                               : real_entry(call, scales, i));
        }
    }
    if (!scales && !listed) {
        apply_sizes(call, axes, count);
    }
    return count;
}

static void translate_resize(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_tensor(call, 0);
    ElementType type = tensor->type;
    call_require(call, filter_of(call) != FILTER_NEAREST || !call_integer(call, "antialias", 0),
                 "the attribute antialias needs the mode linear or cubic");
    Axis axes[MAX_RANK];
    int count = describe_axes(call, tensor->shape, axes);
    assert(count >= 0 && count <= MAX_RANK);
    bool crops = mapping_of(call) == MAPPING_CROP;
    for (int number = tensor->shape.rank - 1; number >= 0; number--) {
        for (int i = 0; i < count; i++) {
            if (axes[i].number == number && (known_scale(&axes[i]) != 1 || crops)) {
                tensor = resize_axis(call, tensor, &axes[i]);
            }
        }
    }
    const Expr *element = CONVERT(type, own_element(call, tensor));
    for (int i = 0; i < count && crops; i++) {
        const Expr *x =
            coordinate(call, &axes[i], build_indices(call->builder, tensor->shape)[axes[i].number]);
        const Expr *outside =
            OR(BELOW(x, 0), LESS(PLUS(CONVERT(ELEMENT_F32, axes[i].from), -1), x));
        element =
            SELECT(outside, CONSTANT(element, call_real(call, "extrapolation_value", 0)), element);
    }
    call_return_map(call, tensor->shape, element);
}

const Operator ONNX_RESIZE_OPS[] = {
    {"Resize", "T|ffi", translate_resize,
     .attributes = "antialias:b18- axes:I18- coordinate_transformation_mode:s11- "
                   "cubic_coeff_a:f11- exclude_outside:b11- extrapolation_value:f11- "
                   "keep_aspect_ratio_policy:s18- mode:s nearest_mode:s11-"},
    {"Upsample", "T|f", translate_resize, .since = 7, .attributes = "mode:s scales:F-8!"},
    {0},
};
