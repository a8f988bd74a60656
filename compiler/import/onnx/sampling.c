// Operators that read an image between its elements, at points that another tensor holds.
#include "compiler/import/decompose/contraction.h"
#include "compiler/import/decompose/reduction.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/onnx/broadcast.h"
#include "compiler/import/onnx/indexing.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/resize.h"
#include "compiler/import/onnx/window.h"

enum { OUTSIDE_ZEROS, OUTSIDE_BORDER, OUTSIDE_REFLECTION };

// Folds a coordinate back into the range from `low` to `high`.
static const Expr *reflect(ExprPool *pool, const Expr *x, const Expr *low, const Expr *high) {
    const Expr *period = TIMES(SUBTRACT(high, low), 2);
    const Expr *distance = ABS(SUBTRACT(x, low));
    const Expr *rest = SUBTRACT(distance, MULTIPLY(UNARY(FLOOR, DIVIDE(distance, period)), period));
    return SELECT(ABOVE(period, 0), ADD(low, MINIMUM(rest, SUBTRACT(period, rest))), low);
}

// Brings a coordinate inside an axis whose last element is `last`, unless zeros stand outside.
static const Expr *bring_inside(const Call *call, const Expr *x, const Expr *last) {
    ExprPool *pool = call->pool;
    int mode = call_choice(call, "padding_mode", "zeros|border|reflection");
    double margin = call_integer(call, "align_corners", 0) ? 0 : 0.5;
    x = mode == OUTSIDE_REFLECTION ? reflect(pool, x, CONSTANT(x, -margin), PLUS(last, margin)) : x;
    return mode == OUTSIDE_ZEROS ? x : WITH(MAXIMUM, MINIMUM(x, last), 0);
}

static void translate_grid_sample(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *image = call_ranked(call, 0, 3, 5);
    int rank = image->shape.rank;
    int count = rank - 2;
    Tensor *grid = call_ranked(call, 1, rank, rank);
    build_equal_size(call->builder, grid->shape.dims[0], image->shape.dims[0]);
    build_equal_size(call->builder, grid->shape.dims[rank - 1], SIZE(count));
    static const int TAPS[] = {2, 2, 1, 4, 4};
    int taps = TAPS[call_choice(call, "mode", "linear|bilinear|nearest|cubic|bicubic")];
    Shape domain =
        shape_join(call, shape_part(image->shape, 0, 2), shape_part(grid->shape, 1, rank - 1));
    Shape steps = build_shape(call->builder, integers_repeat(call->arena, count, taps));
    const Expr **position = build_indices(call->builder, domain);
    Shape own = {rank, build_indices(call->builder, domain)};
    Shape point = build_shape_without(call->builder, own, 1);
    ElementType type = element_widened(image->type);
    const Expr *weight = expr_float(pool, type, 1);
    const Expr *inside = expr_boolean(pool, true);
    for (int i = 0; i < count; i++) {
        const Expr *size = CONVERT(type, image->shape.dims[2 + i]);
        const Expr *last = PLUS(size, -1);
        const Expr *const *entry = build_shape_plus(call->builder, point, SIZE(count - 1 - i)).dims;
        const Expr *x = PLUS(CONVERT(type, build_read(call->builder, grid, entry)), 1);
        x = call_integer(call, "align_corners", 0) ? MULTIPLY(TIMES(x, 0.5), last)
                                                   : TIMES(PLUS(MULTIPLY(x, size), -1), 0.5);
        const Expr *tap = UNARY(ROUND_EVEN, x);
        if (taps > 1) {
            tap = ADD(UNARY(FLOOR, x),
                      CONVERT(type, expr_plus(pool, build_steps(call->builder, steps)[i],
                                              1 - (taps / 2))));
            const Expr *distance = SUBTRACT(tap, x);
            weight = MULTIPLY(taps == 2 ? resize_linear_weight(pool, distance)
                                        : resize_cubic_weight(pool, distance, -0.75),
                              weight);
        }
        position[2 + i] =
            CONVERT(ELEMENT_INDEX, CONVERT(ELEMENT_I32, bring_inside(call, tap, last)));
        inside = AND(inside, expr_within(pool, position[2 + i], image->shape.dims[2 + i]));
    }
    const Expr *item = MULTIPLY(WIDEN(build_read(call->builder, image, position)), weight);
    Tensor *sums =
        build_sum(call->builder, domain, steps, (Number){SELECT(inside, item, CONSTANT(item, 0))})
            .real;
    call_return(call, build_convert(call->builder, sums, image->type));
}

static void translate_affine_grid(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *theta = call_ranked(call, 0, 3, 3);
    ExprList sizes = call_sizes(call, 1);
    call_require(call, sizes.count == 4 || sizes.count == 5,
                 "the input size has %d entries, but must have 4 or 5", sizes.count);
    int count = sizes.count - 2;
    Shape domain = SHAPE(call, theta->shape.dims[0]);
    theta = build_conform(call->builder, theta,
                          SHAPE(call, domain.dims[0], SIZE(count), SIZE(count + 1)));
    for (int i = 0; i <= count; i++) {
        domain = build_shape_plus(call->builder, domain,
                                  i < count ? build_valid_size(call->builder, sizes.items[2 + i])
                                            : SIZE(count));
    }
    const Expr **at = build_indices(call->builder, domain);
    const Expr *sum = WIDEN(READ(call, theta, at[0], at[count + 1], SIZE(count)));
    for (int i = 0; i < count; i++) {
        const Expr *x = TIMES(CONVERT(sum->type, at[1 + i]), 2);
        const Expr *size = CONVERT(sum->type, domain.dims[1 + i]);
        x = call_integer(call, "align_corners", 0) ? DIVIDE(x, WITH(MAXIMUM, PLUS(size, -1), 1))
                                                   : DIVIDE(PLUS(x, 1), size);
        sum =
            ADD(sum, MULTIPLY(PLUS(x, -1),
                              WIDEN(READ(call, theta, at[0], at[count + 1], SIZE(count - 1 - i)))));
    }
    call_return_map(call, domain, CONVERT(theta->type, sum));
}

// The four weighted elements around a point of the image plane at `position`, combined with `op`.
// Those outside are zero.
static const Expr *blend_corners(const Call *call, Tensor *image, const Expr **position,
                                 const Expr *const *point, Op op) {
    ExprPool *pool = call->pool;
    const Expr *result = NULL;
    for (int corner = 0; corner < 4; corner++) {
        const Expr *weight = CONSTANT(point[0], 1);
        const Expr *inside = expr_boolean(pool, true);
        for (int i = 0; i < 2; i++) {
            const Expr *tap = PLUS(UNARY(FLOOR, point[i]), (corner >> i) & 1);
            weight = MULTIPLY(resize_linear_weight(pool, SUBTRACT(tap, point[i])), weight);
            position[2 + i] = CONVERT(ELEMENT_INDEX, CONVERT(ELEMENT_I32, tap));
            inside = AND(inside, expr_within(pool, position[2 + i], image->shape.dims[2 + i]));
        }
        const Expr *term = MULTIPLY(WIDEN(build_read(call->builder, image, position)), weight);
        term = SELECT(inside, term, CONSTANT(term, 0));
        result = result ? expr_binary(pool, op, result, term) : term;
    }
    return result;
}

// One axis of the bins of the region at index 0.
typedef struct {
    const Expr *start, *size, *samples;
} Bins;

static Bins bins_of(const Call *call, const Expr *region, int axis, const Expr *count) {
    ExprPool *pool = call->pool;
    bool shifted = call->opset >= 16 && !call_choice(call, "coordinate_transformation_mode",
                                                     "half_pixel|output_half_pixel");
    const Expr *ends[2];
    for (int i = 0; i < 2; i++) {
        const Expr *corner =
            WIDEN(READ(call, call_tensor(call, 1), region, SIZE((2 * i) + 1 - axis)));
        ends[i] = PLUS(TIMES(corner, call_real(call, "spatial_scale", 1)), shifted ? -0.5 : 0);
    }
    const Expr *extent = SUBTRACT(ends[1], ends[0]);
    Bins bins = {ends[0],
                 DIVIDE(shifted ? extent : WITH(MAXIMUM, extent, 1), CONVERT(extent->type, count))};
    int64_t ratio = call_integer(call, "sampling_ratio", 0);
    bins.samples =
        ratio > 0 ? CONSTANT(extent, (double)ratio) : WITH(MAXIMUM, UNARY(CEIL, bins.size), 0);
    return bins;
}

// The most samples that a bin of any region has along an axis.
static const Expr *most_samples(const Call *call, Shape domain, int axis) {
    ExprPool *pool = call->pool;
    int64_t ratio = call_integer(call, "sampling_ratio", 0);
    if (ratio > 0) {
        return SIZE(ratio);
    }
    Shape regions = shape_part(domain, 0, 1);
    const Expr *samples = CONVERT(
        ELEMENT_I32,
        bins_of(call, build_steps(call->builder, regions)[0], axis, domain.dims[2 + axis]).samples);
    return build_read_count(call->builder, graph_reduce(call->graph, (Shape){0}, regions,
                                                        OP_MAXIMUM, CONSTANT(samples, 1), samples));
}

static void translate_roi_align(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *image = call_ranked(call, 0, 4, 4);
    Tensor *regions = call_ranked(call, 1, 2, 2);
    build_equal_size(call->builder, regions->shape.dims[1], SIZE(4));
    Shape domain = SHAPE(call, regions->shape.dims[0], image->shape.dims[1],
                         SIZE(call_positive(call, "output_height", 1)),
                         SIZE(call_positive(call, "output_width", 1)));
    Shape steps = SHAPE(call, most_samples(call, domain, 0));
    steps = build_shape_plus(call->builder, steps, most_samples(call, domain, 1));
    const Expr **position = build_indices(call->builder, domain);
    const Expr *counted = expr_boolean(pool, true);
    const Expr *inside = counted;
    const Expr *point[2];
    const Expr *count = expr_float(pool, element_widened(image->type), 1);
    for (int i = 0; i < 2; i++) {
        Bins bins = bins_of(call, position[0], i, domain.dims[2 + i]);
        const Expr *step = CONVERT(count->type, build_steps(call->builder, steps)[i]);
        const Expr *size = CONVERT(count->type, image->shape.dims[2 + i]);
        const Expr *x =
            ADD(ADD(bins.start, MULTIPLY(CONVERT(count->type, position[2 + i]), bins.size)),
                DIVIDE(MULTIPLY(PLUS(step, 0.5), bins.size), bins.samples));
        counted = AND(counted, LESS(step, WITH(MAXIMUM, bins.samples, 1)));
        inside =
            AND(inside, AND(ABOVE(bins.samples, 0), AND(NOT(BELOW(x, -1)), LESS_EQUAL(x, size))));
        point[i] = MINIMUM(WITH(MAXIMUM, x, 0), PLUS(size, -1));
        count = MULTIPLY(bins.samples, count);
    }
    position[0] =
        CONVERT(ELEMENT_INDEX, broadcast_read_along(call, call_tensor(call, 2), domain, 0));
    indexing_check(call, call_tensor(call, 2)->shape, own_element(call, call_tensor(call, 2)),
                   image->shape.dims[0], false);
    Op op = call_choice(call, "mode", "avg|max") ? OP_MAXIMUM : OP_ADD;
    const Expr *identity = reduction_identity(pool, op, count->type);
    const Expr *item =
        SELECT(inside, blend_corners(call, image, position, point, op), CONSTANT(count, 0));
    const Expr *result = own_element(call, graph_reduce(call->graph, domain, steps, op, identity,
                                                        SELECT(counted, item, identity)));
    call_return_map(
        call, domain,
        CONVERT(image->type, op == OP_ADD ? DIVIDE(result, WITH(MAXIMUM, count, 1)) : result));
}

// The samples that a deformable convolution multiplies: batch, channel, the two taps, the two
// places.
static Tensor *deformed_samples(const Call *call, Tensor *image, Shape taps) {
    ExprPool *pool = call->pool;
    window_check_kernel(call, taps);
    const Window *windows = window_attributes(call, taps);
    Shape domain = shape_join(call, shape_part(image->shape, 0, 2), taps);
    for (int i = 0; i < 2; i++) {
        const Expr *padded =
            ADD(image->shape.dims[2 + i], ADD(windows[i].padding.low, windows[i].padding.high));
        domain = build_shape_plus(call->builder, domain,
                                  build_window_count(call->builder, &windows[i], padded));
    }
    const Expr *groups = SIZE(call_positive(call, "offset_group", 1));
    Shape shifts = SHAPE(call, domain.dims[0], groups, taps.dims[0], taps.dims[1], SIZE(2),
                         domain.dims[4], domain.dims[5]);
    Tensor *offsets = build_reshape(call->builder, call_tensor(call, 2), shifts);
    const Expr **at = build_indices(call->builder, domain);
    const Expr *group = DIVIDE(at[1], DIVIDE(domain.dims[1], groups));
    const Expr *point[2];
    for (int i = 0; i < 2; i++) {
        const Expr *shift =
            WIDEN(READ(call, offsets, at[0], group, at[2], at[3], SIZE(i), at[4], at[5]));
        const Expr *place =
            SUBTRACT(build_window_position(call->builder, &windows[i], at[4 + i], at[2 + i]),
                     windows[i].padding.low);
        point[i] = ADD(CONVERT(shift->type, place), shift);
    }
    const Expr *sample =
        blend_corners(call, image, build_indices(call->builder, domain), point, OP_ADD);
    if (call_tensor(call, 4)) {
        Tensor *mask = build_reshape(call->builder, call_tensor(call, 4),
                                     build_shape_without(call->builder, shifts, 4));
        sample =
            MULTIPLY(sample, WIDEN(READ(call, mask, at[0], group, at[2], at[3], at[4], at[5])));
    }
    return graph_map(call->graph, domain, sample);
}

static void translate_deformable_convolution(Call *call) {
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    Tensor *image = call_tensor(call, 0);
    if (image->shape.rank != 4) {
        call_unsupported(call, "input of rank %d: croft supports only 2D images, of rank 4",
                         image->shape.rank);
    }
    Tensor *kernel = call_ranked(call, 1, 4, 4);
    Tensor *samples = deformed_samples(call, image, shape_part(kernel->shape, 2, 4));
    const Expr *groups = SIZE(call_positive(call, "group", 1));
    const Expr *const *dims = samples->shape.dims;
    const Expr *outputs = kernel->shape.dims[0];
    const Expr *inner = shape_count(pool, shape_part(kernel->shape, 1, 4));
    samples = build_reshape(builder, samples,
                            SHAPE(call, dims[0], groups, inner, MULTIPLY(dims[4], dims[5])));
    kernel = build_reshape(builder, kernel, SHAPE(call, groups, DIVIDE(outputs, groups), inner));
    Tensor *sums =
        build_contraction(builder, (Array){samples}, INTEGER_LIST(0, 1, 3, 4), (Array){kernel},
                          INTEGER_LIST(1, 2, 3), INTEGER_LIST(0, 1, 2, 4), samples->type)
            .real;
    sums = build_reshape(builder, sums, SHAPE(call, dims[0], outputs, dims[4], dims[5]));
    const Expr *result = own_element(call, sums);
    result = call_tensor(call, 3)
                 ? ADD(result, broadcast_read_along(call, call_tensor(call, 3), sums->shape, 1))
                 : result;
    call_return_map(call, sums->shape, CONVERT(image->type, result));
}

const Operator ONNX_SAMPLING_OPS[] = {
    {"AffineGrid", "Fi", translate_affine_grid, .attributes = "align_corners:b"},
    {"DeformConv", "FFF|FF", translate_deformable_convolution,
     .attributes = "dilations:I group:i kernel_shape:I offset_group:i pads:I strides:I"},
    {"GridSample", "Ff", translate_grid_sample,
     .attributes = "align_corners:b mode:s padding_mode:s"},
    {"RoiAlign", "FFi", translate_roi_align,
     .attributes = "coordinate_transformation_mode:s16- mode:s output_height:i output_width:i "
                   "sampling_ratio:i spatial_scale:f"},
    {"com.microsoft.GridSample", "Ff", translate_grid_sample,
     .attributes = "align_corners:b mode:s padding_mode:s"},
    {0},
};
