// Fourier transforms, and the windows and filters that go with them.
#include "compiler/import/decompose/contraction.h"
#include "compiler/import/decompose/fourier.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/onnx/broadcast.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/pad.h"
#include "compiler/import/onnx/shape.h"

// Up to this length, one product transforms a frame in less time than the stages of an FFT.
enum { MAX_DIRECT_LENGTH = 64 };

// Its last axis holds the real part, and perhaps the imaginary one.
static Array split_parts(const Call *call, Tensor *tensor) {
    int last = tensor->shape.rank - 1;
    const Expr *parts = tensor->shape.dims[last];
    call_require(call, expr_is(parts, 1) || expr_is(parts, 2),
                 "the input's last axis must have size 1 (real) or 2 (complex)");
    tensor = build_convert(call->builder, tensor, element_widened(tensor->type));
    return parts->value == 2 ? build_split_pairs(call->builder, tensor)
                             : (Array){shape_take(call, tensor, last, expr_size(call->pool, 0))};
}

// Cuts the axis off at `length`, or fills it up with zeros.
static Array with_length(const Call *call, Array array, int axis, const Expr *length) {
    ExprPool *pool = call->pool;
    Tensor **parts[] = {&array.real, &array.imaginary};
    for (int i = 0; i < 2 && *parts[i]; i++) {
        Tensor *part = *parts[i];
        *parts[i] = pad_along(call, part, axis, SIZE(0), SUBTRACT(length, part->shape.dims[axis]),
                              expr_constant(pool, part->type, 0));
    }
    return array;
}

static const Expr *checked_length(const Call *call, const Expr *length) {
    ExprPool *pool = call->pool;
    build_check(call->builder, AND(LESS(SIZE(0), length), LESS_EQUAL(length, SIZE(INT32_MAX))),
                "the transform's length is {0}, but must be at least 1 and below 2^31",
                (ExprList){&length, 1});
    call_require(call, !call->builder->contradiction, "%s", call->builder->contradiction);
    return build_valid_size(call->builder, length);
}

// Of the transform of real numbers, whose other entries follow from these.
static const Expr *distinct_bins(ExprPool *pool, const Expr *length) {
    return expr_plus(pool, DIVIDE(length, SIZE(2)), 1);
}

// The imaginary part of a bin of a real signal's transform. That of the first and the middle bin is
// 0, for which PyTorch gives a negative bin the phase pi, but the atan2 that it exports gives -pi.
// Vocoders that read phases work in ONNX Runtime because, unless the length is a power of two, its
// rounding leaves the first bin just on the side of pi. So both are put there, by less than a
// rounding.
static const Expr *imaginary_part(ExprPool *pool, Number value, const Expr *bin,
                                  const Expr *length) {
    if (!expr_is_constant(length) || __builtin_popcountll(length->value) == 1) {
        return value.imaginary;
    }
    const Expr *is_real =
        OR(EQUAL(bin, expr_size(pool, 0)), EQUAL(expr_times(pool, bin, 2), length));
    // Not a power of two: a sum of tilted terms must round in its own way, or it would cancel to 0
    // whenever the real part does, and that atan2 would divide 0 by 0.
    double tilt = value.real->type == ELEMENT_F64 ? -1e-18 : -1e-9;
    return SELECT(AND(is_real, NOT_EQUAL(value.real, CONSTANT(value.real, 0))),
                  TIMES(value.real, tilt), value.imaginary);
}

static void return_transform(Call *call, Array array, int axis, const Expr *length,
                             bool one_sided) {
    bool inverse = call_integer(call, "inverse", 0);
    bool of_real = !array.imaginary && !inverse;
    array =
        build_fourier(call->builder, with_length(call, array, axis, length), axis, length, inverse);
    if (of_real && array.imaginary) {
        const Expr **at = build_indices(call->builder, array.real->shape);
        Number value = build_read_array(call->builder, array, at);
        array.imaginary = graph_map(call->graph, array.real->shape,
                                    imaginary_part(call->pool, value, at[axis], length));
    }
    array = one_sided ? with_length(call, array, axis, distinct_bins(call->pool, length)) : array;
    call_return_like_input(call, build_join_pairs(call->builder, array));
}

static void translate_transform(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_ranked(call, 0, 2, MAX_RANK - 2);
    Integers given = call_constants(call, 2, "axis");
    int axis = call_axis(
        call, given.count ? given.items[0] : call_integer(call, "axis", call->opset < 20 ? 1 : -2),
        tensor->shape.rank);
    call_require(call, axis < tensor->shape.rank - 1,
                 "axis cannot be the last one, which holds the real and imaginary parts");
    Array array = split_parts(call, tensor);
    bool one_sided = call_integer(call, "onesided", 0);
    bool to_real = one_sided && call_integer(call, "inverse", 0);
    const Expr *size = tensor->shape.dims[axis];
    size = to_real ? expr_times(pool, expr_plus(pool, size, -1), 2) : size;
    const Expr *length = checked_length(call, call_value(call, 1) ? call_size(call, 1) : size);
    if (!to_real) {
        return_transform(call, array, axis, length, one_sided);
        return;
    }
    call_require(
        call, array.imaginary,
        "with inverse and onesided, the input must be complex: its last axis must have size 2");
    Tensor *real = build_inverse_real_fourier(
        call->builder, with_length(call, array, axis, distinct_bins(pool, length)), axis, length);
    call_return(call, build_convert(call->builder, shape_unsqueeze(call, real, real->shape.rank),
                                    tensor->type));
}

// The first `bins` entries of the transforms of real frames, as one product with a table.
static void return_direct_transform(Call *call, Tensor *frames, int64_t length, int64_t bins) {
    ExprPool *pool = call->pool;
    Shape shape = SHAPE(call, SIZE(length), SIZE(bins), SIZE(2));
    const Expr **at = build_indices(call->builder, shape);
    const Expr *turn = expr_remainder(pool, MULTIPLY(at[0], at[1]), SIZE(length));
    const Expr *angle = TIMES(CONVERT(frames->type, turn), -2 * M_PI / (double)length);
    Number root = {UNARY(COS, angle), UNARY(SIN, angle)};
    root.imaginary = imaginary_part(pool, root, at[1], SIZE(length));
    Tensor *table =
        graph_map(call->graph, shape, SELECT(LESS(at[2], SIZE(1)), root.real, root.imaginary));
    call_return(call, build_contraction(call->builder, (Array){frames}, INTEGER_LIST(0, 1, 2),
                                        (Array){table}, INTEGER_LIST(2, 3, 4),
                                        INTEGER_LIST(0, 1, 3, 4), call_tensor(call, 0)->type)
                          .real);
}

static void translate_short_time(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *signal = call_ranked(call, 0, 2, 3);
    Array array =
        split_parts(call, signal->shape.rank == 2 ? shape_unsqueeze(call, signal, 2) : signal);
    Tensor *window = call_ranked(call, 2, 1, 1);
    call_require(call, window || call_value(call, 3), "it needs the input window or frame_length");
    const Expr *length = checked_length(call, window ? window->shape.dims[0] : call_size(call, 3));
    if (window && call_value(call, 3)) {
        build_equal_size(call->builder, window->shape.dims[0], call_size(call, 3));
    }
    const Expr *step = call_size(call, 1);
    build_check(call->builder, LESS(SIZE(0), step), "frame_step must be positive", (ExprList){0});
    const Expr *frames = expr_plus(pool, DIVIDE(SUBTRACT(signal->shape.dims[1], length), step), 1);
    Shape domain = SHAPE(call, signal->shape.dims[0], MAXIMUM(frames, SIZE(0)), length);
    const Expr **at = build_indices(call->builder, domain);
    Number sample = build_read_array(call->builder, array,
                                     (const Expr *[]){at[0], ADD(MULTIPLY(at[1], step), at[2])});
    if (window) {
        const Expr *factor = broadcast_read_along(call, window, domain, 2);
        sample = (Number){MULTIPLY(sample.real, factor),
                          sample.imaginary ? MULTIPLY(sample.imaginary, factor) : NULL};
    }
    array = build_map_array(call->builder, domain, sample);
    bool one_sided = call_integer(call, "onesided", 1);
    if (!array.imaginary && expr_is_constant(length) && length->value <= MAX_DIRECT_LENGTH) {
        const Expr *bins = one_sided ? distinct_bins(pool, length) : length;
        return_direct_transform(call, array.real, length->value, bins->value);
    } else {
        return_transform(call, array, 2, length, one_sided);
    }
}

enum { WINDOW_HANN, WINDOW_HAMMING, WINDOW_BLACKMAN };

static void translate_window(Call *call) {
    static const double TERMS[][3] = {{0.5, -0.5}, {25.0 / 46, -21.0 / 46}, {0.42, -0.5, 0.08}};
    ExprPool *pool = call->pool;
    const double *terms = TERMS[call->variant];
    const double stated[] = {call_real(call, "alpha", 0.54), -call_real(call, "beta", 0.46), 0};
    terms = call->variant == WINDOW_HAMMING && call->opset >= 29 ? stated : terms;
    ElementType type = call_element(call, "output_datatype", ELEMENT_F32);
    ElementType wide = type == ELEMENT_F64 ? type : ELEMENT_F32;
    Shape line = SHAPE(call, build_valid_size(call->builder, call_size(call, 0)));
    const Expr *period =
        CONVERT(wide, expr_plus(pool, line.dims[0], call_integer(call, "periodic", 1) ? 0 : -1));
    const Expr *angle =
        TIMES(DIVIDE(CONVERT(wide, build_indices(call->builder, line)[0]), period), 2 * M_PI);
    const Expr *sum = PLUS(TIMES(UNARY(COS, angle), terms[1]), terms[0]);
    sum = terms[2] != 0 ? ADD(sum, TIMES(UNARY(COS, TIMES(angle, 2)), terms[2])) : sum;
    call_return_map(call, line, CONVERT(type, sum));
}

// Triangles whose corners are evenly spaced in mels, and rounded down to whole bins.
static void translate_mel_matrix(Call *call) {
    ExprPool *pool = call->pool;
    const Expr *bands = build_valid_size(call->builder, call_size(call, 0));
    const Expr *length = build_valid_size(call->builder, call_size(call, 1));
    const Expr *rate = CONVERT(ELEMENT_F32, call_scalar(call, 2, NULL));
    const Expr *edges[2]; // as log(1 + hertz / 700), of which mels are a multiple
    for (int i = 0; i < 2; i++) {
        edges[i] =
            UNARY(LOG1P, WITH(DIVIDE, CONVERT(ELEMENT_F32, call_scalar(call, 3 + i, NULL)), 700));
    }
    Shape line = SHAPE(call, expr_plus(pool, bands, 2));
    const Expr *share = DIVIDE(CONVERT(ELEMENT_F32, build_indices(call->builder, line)[0]),
                               CONVERT(ELEMENT_F32, line.dims[0]));
    const Expr *hertz =
        TIMES(UNARY(EXPM1, ADD(edges[0], MULTIPLY(share, SUBTRACT(edges[1], edges[0])))), 700);
    Tensor *corners = graph_map(
        call->graph, line,
        UNARY(FLOOR,
              DIVIDE(MULTIPLY(CONVERT(ELEMENT_F32, expr_plus(pool, length, 1)), hertz), rate)));
    Shape domain = SHAPE(call, distinct_bins(pool, length), bands);
    const Expr **at = build_indices(call->builder, domain);
    const Expr *bin = CONVERT(ELEMENT_F32, at[0]);
    const Expr *peak = READ(call, corners, expr_plus(pool, at[1], 1));
    const Expr *foot = SELECT(LESS(bin, peak), READ(call, corners, at[1]),
                              READ(call, corners, expr_plus(pool, at[1], 2)));
    const Expr *slope = SELECT(EQUAL(foot, peak), CONSTANT(bin, 0),
                               DIVIDE(SUBTRACT(bin, foot), SUBTRACT(peak, foot)));
    const Expr *weight = SELECT(EQUAL(bin, peak), CONSTANT(bin, 1), WITH(MAXIMUM, slope, 0));
    call_return_map(call, domain,
                    CONVERT(call_element(call, "output_datatype", ELEMENT_F32), weight));
}

const Operator ONNX_SIGNAL_OPS[] = {
    {"BlackmanWindow", "i", translate_window, WINDOW_BLACKMAN,
     .attributes = "output_datatype:i periodic:b"},
    {"DFT", "F|ii", translate_transform, .attributes = "axis:i-19 inverse:b onesided:b"},
    {"HammingWindow", "i", translate_window, WINDOW_HAMMING,
     .attributes = "alpha:f29- beta:f29- output_datatype:i periodic:b"},
    {"HannWindow", "i", translate_window, WINDOW_HANN,
     .attributes = "output_datatype:i periodic:b"},
    {"MelWeightMatrix", "iiiff", translate_mel_matrix, .attributes = "output_datatype:i"},
    {"STFT", "Fi|Fi", translate_short_time, .attributes = "onesided:b"},
    {0},
};
