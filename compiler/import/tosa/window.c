// TOSA's operations that combine many elements: products, pools, reductions and transforms.
#include "compiler/import/decompose/contraction.h"
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/fourier.h"
#include "compiler/import/decompose/quantized.h"
#include "compiler/import/decompose/reduction.h"
#include "compiler/import/tosa/tosa.h"

typedef enum { CONVOLUTION_PLAIN, CONVOLUTION_DEPTHWISE, CONVOLUTION_TRANSPOSED } ConvolutionKind;

// What sums are kept in: at least 32 bits.
static ElementType sum_type(const Operation *op) {
    ElementType type = tosa_result_element(op);
    bool narrow = !element_is_float(type) && element_info(type)->bits < 32;
    return narrow ? ELEMENT_I32 : element_widened(type);
}

// The zero point that is operand `zero`, or the older attribute `name`.
static const Expr *zero_point(Importer *importer, const Operation *op, int zero, const char *name) {
    const char *path = arena_format(importer->arena, "quantization_info.%s", name);
    return tosa_parameter(importer, op, zero, mlir_has(op, name) ? name : path, sum_type(op));
}

static Tensor *centered(Builder *builder, Tensor *tensor, const Expr *zero) {
    ExprPool *pool = builder->pool;
    if (element_is_float(tensor->type) || expr_is(zero, 0)) {
        return tensor;
    }
    const Expr *element = build_element(builder, tensor);
    return graph_map(builder->graph, tensor->shape,
                     SUBTRACT(expr_convert(pool, zero->type, element), zero));
}

typedef struct {
    Builder *builder;
    const Convolution *convolution; // NULL for a matrix product
} Sums;

static Tensor *build_sums(const void *context, Tensor *lhs, Tensor *rhs, const Expr *padding,
                          ElementType type) {
    const Sums *sums = context;
    if (!sums->convolution) {
        return build_contraction(sums->builder, (Array){lhs}, INTEGER_LIST(0, 1, 3), (Array){rhs},
                                 INTEGER_LIST(0, 3, 2), INTEGER_LIST(0, 1, 2), type)
            .real;
    }
    Convolution padded = *sums->convolution;
    padded.padding = padding;
    return build_convolution(sums->builder, (Array){lhs}, (Array){rhs}, &padded, type).real;
}

static const Expr *read_zero(const void *context, Tensor *zero, Shape result) {
    (void)result;
    return build_element(((const Sums *)context)->builder, zero);
}

// Whether a zero point is surely a value of the operand's bytes. An attribute may be any number.
static bool is_byte_of(ExprPool *pool, const Expr *zero, const Tensor *operand) {
    const Expr *narrow =
        zero->op == OP_CONVERT ? zero->operands[0] : expr_convert(pool, operand->type, zero);
    return operand->type == ELEMENT_I8 && zero->type == ELEMENT_I32 && narrow->type == ELEMENT_I8 &&
           expr_convert(pool, ELEMENT_I32, narrow) == zero;
}

// The sums of the products of two operands, each less its zero point. Bytes are multiplied as they
// are stored, unless the input is spread out, which a transposed convolution does.
static Tensor *centered_product(const Sums *sums, Tensor *const *operands, const Expr *const *zeros,
                                bool spreads, ElementType type) {
    Builder *builder = sums->builder;
    if (spreads || !is_byte_of(builder->pool, zeros[0], operands[0]) ||
        !is_byte_of(builder->pool, zeros[1], operands[1])) {
        Tensor *lhs = centered(builder, operands[0], zeros[0]);
        return build_sums(sums, lhs, centered(builder, operands[1], zeros[1]), NULL, type);
    }
    Tensor *points[2];
    for (int i = 0; i < 2; i++) {
        points[i] = expr_is(zeros[i], 0) ? NULL : build_scalar(builder, zeros[i]);
    }
    Tensor *product = build_integer_product(builder, &(IntegerProduct){sums, build_sums, read_zero},
                                            operands[0], points[0], operands[1], points[1]);
    return build_convert(builder, product, type);
}

static bool verify_product(const Operation *op) {
    CHECK(tosa_verify(op));
    bool floats = operand_type(op, 0)->element->number == KIND_FLOAT;
    REQUIRE(floats == (result_type(op, 0)->element->number == KIND_FLOAT) &&
                result_type(op, 0)->element->number != KIND_BOOLEAN,
            "its result and its input must be both floats or both integers");
    return mlir_check_kind(op, 1, floats ? FLOATS : INTEGERS);
}

static TensorList translate_matmul(Importer *importer, const Operation *op) {
    Tensor *operands[] = {importer_tensor(importer, op, 0), importer_tensor(importer, op, 1)};
    const Expr *zeros[2] = {zero_point(importer, op, 2, "a_zp")};
    zeros[1] = zero_point(importer, op, 3, "b_zp");
    return tensors_of(importer->builder, centered_product(&(Sums){importer->builder}, operands,
                                                          zeros, false, tosa_result_element(op)));
}

static bool check_list(const Operation *op, const char *name, int count, int64_t least) {
    Integers list = mlir_integers(op, name);
    return mlir_check_length(op, name, list, count) && mlir_check_at_least(op, name, list, least);
}

static bool verify_convolution(const Operation *op) {
    CHECK(verify_product(op));
    int count = operand_type(op, 0)->dims.count - 2;
    CHECK(check_list(op, "stride", count, 1));
    if (op->definition->variant == CONVOLUTION_TRANSPOSED) {
        return check_list(op, "out_pad", 2 * count, -MAX_ELEMENTS);
    }
    return check_list(op, "pad", 2 * count, 0) && check_list(op, "dilation", count, 1);
}

// The window along spatial dimension `number`, whose size the caller sets.
static Window window_of(Importer *importer, const Operation *op, int number) {
    ExprPool *pool = importer->pool;
    Window window = build_unit_window(importer->builder);
    Integers pad = mlir_integers(op, mlir_has(op, "out_pad") ? "out_pad" : "pad");
    window.stride = expr_size(pool, mlir_integers(op, "stride").items[number]);
    window.padding.low = expr_size(pool, pad.items[2 * (size_t)number]);
    window.padding.high = expr_size(pool, pad.items[(2 * number) + 1]);
    return window;
}

static Convolution convolution_of(Importer *importer, const Operation *op, Shape kernel) {
    ExprPool *pool = importer->pool;
    int count = kernel.rank - 2;
    bool transposed = op->definition->variant == CONVOLUTION_TRANSPOSED;
    Layout layout = {0, count + 1, integers_range(importer->arena, 1, count + 1)};
    Convolution convolution = {layout,
                               layout,
                               layout,
                               NEW_ARRAY(importer->arena, Window, count),
                               integers_repeat(importer->arena, count, transposed),
                               1,
                               1};
    for (int i = 0; i < count; i++) {
        Window *window = &convolution.windows[i];
        *window = window_of(importer, op, i);
        if (transposed) {
            const Expr *overhang = expr_plus(pool, kernel.dims[i + 1], -1);
            window->padding = (Padding){ADD(window->padding.low, overhang),
                                        ADD(window->padding.high, overhang), window->stride};
            window->stride = expr_size(pool, 1);
        } else {
            window->dilation = expr_size(pool, mlir_integers(op, "dilation").items[i]);
        }
    }
    return convolution;
}

// From [height, width, channels, multiplier] to [channels * multiplier, height, width, 1].
static Tensor *grouped_kernel(Builder *builder, Tensor *kernel) {
    const Expr *const *dims = kernel->shape.dims;
    const Expr *merged[] = {dims[0], dims[1], expr_size(builder->pool, 1),
                            expr_multiply(builder->pool, dims[2], dims[3])};
    kernel = build_reshape(builder, kernel, shape_of(builder->graph, 4, merged));
    return build_transpose(builder, kernel, INTEGER_LIST(3, 0, 1, 2));
}

static TensorList translate_convolution(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    Tensor *input = importer_tensor(importer, op, 0);
    Tensor *kernel = importer_tensor(importer, op, 1);
    const Expr *zeros[2] = {zero_point(importer, op, 3, "input_zp")};
    zeros[1] = zero_point(importer, op, 4, "weight_zp");
    const Expr *groups = expr_size(pool, 1);
    if (op->definition->variant == CONVOLUTION_DEPTHWISE) {
        groups = build_equal_size(builder, kernel->shape.dims[2], input->shape.dims[3]);
        kernel = grouped_kernel(builder, kernel);
    }
    if (!expr_is_constant(groups) || groups->value < 1) {
        return importer_unsupported(
            importer, op, "%s whose number of channels is dynamic or 0: make it static", op->name);
    }
    Convolution convolution = convolution_of(importer, op, kernel->shape);
    convolution.feature_groups = groups->value;
    Tensor *sum =
        centered_product(&(Sums){builder, &convolution}, (Tensor *[]){input, kernel}, zeros,
                         op->definition->variant == CONVOLUTION_TRANSPOSED, sum_type(op));
    Tensor *bias = build_broadcast(builder, importer_tensor(importer, op, 2), sum->shape,
                                   INTEGER_LIST(convolution.output.feature));
    const Expr **indices = build_indices(builder, sum->shape);
    return tosa_map(importer, op, sum->shape,
                    ADD(build_read(builder, sum, indices),
                        expr_convert(pool, sum->type, build_read(builder, bias, indices))));
}

static bool verify_pool(const Operation *op) {
    return tosa_verify(op) && check_list(op, "kernel", 2, 1) && check_list(op, "stride", 2, 1) &&
           check_list(op, "pad", 4, 0);
}

static Window *pool_windows(Importer *importer, const Operation *op) {
    Window *windows = NEW_ARRAY(importer->arena, Window, 4);
    windows[0] = windows[3] = build_unit_window(importer->builder);
    for (int i = 0; i < 2; i++) {
        windows[i + 1] = window_of(importer, op, i);
        windows[i + 1].size = expr_size(importer->pool, mlir_integers(op, "kernel").items[i]);
    }
    return windows;
}

// Combines over the pool's windows, or else along the axis, which it drops.
static Tensor *reduce_plainly(Importer *importer, const Operation *op, Tensor *tensor,
                              Op combination) {
    Builder *builder = importer->builder;
    if (op->definition->verify != verify_pool) {
        return build_reduce_by(builder, tensor, INTEGER_LIST(mlir_integer(op, "axis")),
                               combination);
    }
    const Expr *identity = reduction_identity(importer->pool, combination, tensor->type);
    Combiner combiner = build_combiner(builder, combination, tensor->type, 1);
    return build_reduce_window(builder, tensors_of(builder, tensor), pool_windows(importer, op),
                               combiner, (ExprList){&identity, 1})
        .items[0];
}

// Where NaN is ignored, the result is NaN only if all the elements are.
static Tensor *reduce(Importer *importer, const Operation *op, Op combination) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    Tensor *tensor = importer_tensor(importer, op, 0);
    if (!tosa_ignores_nan(op) || !element_is_float(tensor->type)) {
        return reduce_plainly(importer, op, tensor, combination);
    }
    const Expr *x = build_element(builder, tensor);
    const Expr *number = SELECT(EQUAL(x, x), x, reduction_identity(pool, combination, x->type));
    Tensor *extreme =
        reduce_plainly(importer, op, graph_map(builder->graph, tensor->shape, number), combination);
    Tensor *any =
        reduce_plainly(importer, op, graph_map(builder->graph, tensor->shape, EQUAL(x, x)), OP_OR);
    const Expr **indices = build_indices(builder, any->shape);
    return graph_map(builder->graph, any->shape,
                     SELECT(build_read(builder, any, indices),
                            build_read(builder, extreme, indices), CONSTANT(x, NAN)));
}

static TensorList translate_max_pool(Importer *importer, const Operation *op) {
    return tensors_of(importer->builder, reduce(importer, op, OP_MAXIMUM));
}

// How many elements of the window at each point of `domain` are not padding.
static const Expr *window_population(Importer *importer, const Operation *op, Shape domain) {
    ExprPool *pool = importer->pool;
    const Window *windows = pool_windows(importer, op);
    const Expr **indices = build_indices(importer->builder, domain);
    const Expr *count = expr_size(pool, 1);
    for (int axis = 1; axis <= 2; axis++) {
        const Window *window = &windows[axis];
        const Expr *start = SUBTRACT(MULTIPLY(indices[axis], window->stride), window->padding.low);
        const Expr *end =
            MINIMUM(ADD(start, window->size), importer_tensor(importer, op, 0)->shape.dims[axis]);
        count = MULTIPLY(count, SUBTRACT(end, MAXIMUM(start, expr_size(pool, 0))));
    }
    return count;
}

static TensorList translate_average_pool(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    const Expr *input_zero = zero_point(importer, op, 1, "input_zp");
    Tensor *input = centered(builder, importer_tensor(importer, op, 0), input_zero);
    input = build_convert(builder, input, sum_type(op));
    Tensor *sums = reduce_plainly(importer, op, input, OP_ADD);
    const Expr *sum = build_element(builder, sums);
    const Expr *count = window_population(importer, op, sums->shape);
    if (element_is_float(sum->type)) {
        return tosa_map(importer, op, sums->shape,
                        DIVIDE(sum, expr_convert(pool, sum->type, count)));
    }
    // The specification's reciprocal_scale.
    count = expr_convert(pool, ELEMENT_I64, count);
    const Expr *bits = FROM(64, UNARY(LEADING_ZEROS, WITH(SUBTRACT, count, 1)));
    const Expr *multiplier =
        DIVIDE(BINARY(SHIFT_LEFT, CONSTANT(count, (1 << 30) + 1), bits), count);
    const Expr *mean = tosa_apply_scale(pool, sum, multiplier, PLUS(bits, 30), false);
    const Expr *zero = tosa_parameter(importer, op, 2, "quantization_info.output_zp", ELEMENT_I64);
    return tosa_map(importer, op, sums->shape,
                    tosa_clip(pool, ADD(mean, zero), tosa_result_element(op)));
}

static TensorList translate_reduction(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    int axis = (int)mlir_integer(op, "axis");
    Shape shape = build_shape_with(builder, importer_tensor(importer, op, 0)->shape, axis,
                                   expr_size(importer->pool, 1));
    Tensor *reduced = reduce(importer, op, (Op)op->definition->variant);
    return tensors_of(
        builder, build_view(builder, reduced, shape, build_indices_without(builder, shape, axis)));
}

static bool verify_argmax(const Operation *op) {
    CHECK(tosa_verify_with_axis(op));
    REQUIRE(result_type(op, 0)->dims.count == operand_type(op, 0)->dims.count - 1,
            "its result must have one dimension fewer than its input");
    return true;
}

// The first position that holds the largest element, which may be NaN.
static TensorList translate_argmax(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    int axis = (int)mlir_integer(op, "axis");
    Tensor *input = importer_tensor(importer, op, 0);
    const Expr **indices = build_indices(builder, input->shape);
    const Expr *x = build_read(builder, input, indices);
    const Expr *largest = build_read(builder, reduce(importer, op, OP_MAXIMUM),
                                     build_indices_without(builder, input->shape, axis));
    const Expr *found = OR(EQUAL(x, largest), AND(NOT_EQUAL(x, x), NOT_EQUAL(largest, largest)));
    const Expr *position = SELECT(found, expr_convert(pool, ELEMENT_I32, indices[axis]),
                                  reduction_identity(pool, OP_MINIMUM, ELEMENT_I32));
    Tensor *first =
        reduce_plainly(importer, op, graph_map(builder->graph, input->shape, position), OP_MINIMUM);
    return tensors_of(builder, build_convert(builder, first, tosa_result_element(op)));
}

// The inverse does not divide by the length. It is the forward transform with the parts exchanged.
static TensorList translate_fourier(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    Integers dims = operand_type(op, 0)->dims;
    if (dims.items[1] < 1 || dims.items[2] < 1) {
        return importer_unsupported(
            importer, op, "%s whose height or width is dynamic or 0: make them static", op->name);
    }
    ElementType type = tosa_result_element(op);
    int inverse = op->operands.count == 2 && mlir_integer_or(op, "inverse", 0);
    Array array = {
        build_convert(builder, importer_tensor(importer, op, inverse), element_widened(type))};
    if (op->operands.count == 2) {
        Tensor *other =
            build_conform(builder, importer_tensor(importer, op, !inverse), array.real->shape);
        array.imaginary = build_convert(builder, other, element_widened(type));
        array = build_fourier(builder, array, 2, expr_size(builder->pool, dims.items[2]), false);
    } else {
        array = build_real_fourier(builder, array.real, 2, dims.items[2]);
    }
    array = build_fourier(builder, array, 1, expr_size(builder->pool, dims.items[1]), false);
    Tensor *first = build_convert(builder, inverse ? array.imaginary : array.real, type);
    Tensor *second = build_convert(builder, inverse ? array.real : array.imaginary, type);
    return tensors_of_array(builder, (Array){first, second});
}

#define CONVOLUTION(name, signature, kind)                                                        \
    TOSA_OP(name, signature, REALS, verify_convolution, translate_convolution, .variant = (kind), \
            .traits = TRAIT_I48)
#define REDUCTION(name, elements, combination)                                     \
    TOSA_OP(name, "=r > =n", elements, tosa_verify_with_axis, translate_reduction, \
            .variant = (combination))

const OpDefinition TOSA_WINDOW_OPS[] = {
    TOSA_OP("matmul", "3n 3n | *a *n > 3n", REALS, verify_product, translate_matmul,
            .traits = TRAIT_I48),
    CONVOLUTION("conv2d", "4n 4n 1n | *a *n > 4n", CONVOLUTION_PLAIN),
    CONVOLUTION("conv3d", "5n 5n 1n | *a *n > 5n", CONVOLUTION_PLAIN),
    CONVOLUTION("depthwise_conv2d", "4n 4n 1n | *a *n > 4n", CONVOLUTION_DEPTHWISE),
    CONVOLUTION("transpose_conv2d", "4n 4n 1n | *a *n > 4n", CONVOLUTION_TRANSPOSED),
    TOSA_OP("max_pool2d", "4r > 4n", REALS, verify_pool, translate_max_pool),
    TOSA_OP("avg_pool2d", "4r | *r *r > 4n", REALS, verify_pool, translate_average_pool),
    REDUCTION("reduce_all", BOOLEANS, OP_AND),
    REDUCTION("reduce_any", BOOLEANS, OP_OR),
    REDUCTION("reduce_max", REALS, OP_MAXIMUM),
    REDUCTION("reduce_min", REALS, OP_MINIMUM),
    REDUCTION("reduce_sum", REALS, OP_ADD),
    REDUCTION("reduce_product", REALS, OP_MULTIPLY),
    REDUCTION("reduce_prod", REALS, OP_MULTIPLY),
    TOSA_OP("argmax", "*n > *i", REALS, verify_argmax, translate_argmax),
    {"fft2d", 2, 2, 0, "% :types", tosa_verify, translate_fourier, .kinds = FLOATS,
     .detail = "3r 3r > 3r"},
    {"rfft2d", 1, 2, 0, "% :types", tosa_verify, translate_fourier, .kinds = FLOATS,
     .detail = "3r > 3r"},
    {0},
};
