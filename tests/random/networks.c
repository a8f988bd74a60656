// Layers as real models chain them, at sizes where the compiler fuses one into the next.
#include <inttypes.h>

#include "base/integer.h"
#include "tests/random/generator.h"

static Term convert(Generator *generator, Term term, ElementType element) {
    return emit(generator, "convert", &term, 1, "", retyped(term.type, element));
}

// An integer network is quantised: its weights are signed bytes, and its activations unsigned.
static Term pick_weights(Generator *generator, TensorType type) {
    if (type.element == ELEMENT_F32) {
        return argument(generator, type, 90);
    }
    return convert(generator, argument(generator, retyped(type, ELEMENT_I8), 90), type.element);
}

// A bias, and then a ReLU6, which keeps whole numbers small, or a cut to a byte.
static Term activate(Generator *generator, Term term) {
    int64_t last = term.type.rank - 1;
    Term bias = argument(generator, (TensorType){term.type.element, 1, {term.type.dims[last]}}, 90);
    term = binary(generator, "add", term, broadcast(generator, bias, term.type, &last));
    if (term.type.element == ELEMENT_I32) {
        return convert(generator, convert(generator, term, ELEMENT_U8), ELEMENT_I32);
    }
    term = binary(generator, "maximum", term, splat(generator, term.type, 0));
    term = binary(generator, "minimum", term, splat(generator, term.type, 6));
    return rounded(term, 6, 0, 0);
}

static int64_t pick_width(Generator *generator) {
    static const int WIDTHS[] = {3, 8, 16, 16, 24, 32, 32, 40, 48, 64, 96};
    return WIDTHS[below(generator, COUNT_OF(WIDTHS))];
}

// Pointwise, depthwise or full, over channels that lie last.
static Term convolve(Generator *generator, Term image) {
    int64_t channels = image.type.dims[3];
    int kind = below(generator, channels > 16 ? 2 : 3);
    int64_t groups = kind == 1 ? channels : 1;
    int64_t size = kind == 0 ? 1 : 3 + (2 * (groups > 1 && chance(generator, 15)));
    int64_t stride = 1 + chance(generator, 25);
    int64_t padding[] = {stride > 1 && chance(generator, 50) ? 0 : size / 2, size / 2};
    TensorType type = image.type;
    for (int i = 1; i < 3; i++) {
        type.dims[i] =
            larger(floor_divide(type.dims[i] + padding[0] + padding[1] - size, stride) + 1, 0);
    }
    type.dims[3] = groups > 1 ? channels : pick_width(generator);
    TensorType filter = {type.element, 4, {size, size, channels / groups, type.dims[3]}};
    if (type.dims[1] * type.dims[2] == 0) {
        return image;
    }
    Term weights = pick_weights(generator, filter);
    const char *details =
        TEXT("{dimension_numbers = #stablehlo.conv<[b,0,1,f]x[0,1,i,o]->[b,0,1,f]>, "
             "feature_group_count = %1$" PRId64 " : i64, batch_group_count = 1 : i64, "
             "window_strides = %2$s, padding = dense<[[%3$s], [%3$s]]> : tensor<2x2xi64>}",
             groups, array_text(generator, (int64_t[]){stride, stride}, 2),
             list_text(generator, padding, 2));
    Term result = emit(generator, "convolution", (Term[]){image, weights}, 2, details, type);
    if (kind == 2 && channels == 16 && type.element == ELEMENT_F32) {
        // Takes away the rounding errors of Winograd's method.
        result = emit(generator, "round_nearest_even", &result, 1, "", type);
    }
    return activate(generator, result);
}

static Term dense(Generator *generator, Term term) {
    int64_t outputs = pick_width(generator);
    outputs =
        chance(generator, 40) ? term.type.dims[term.type.rank - 1] : outputs << below(generator, 2);
    TensorType matrix = {term.type.element, 2, {term.type.dims[term.type.rank - 1], outputs}};
    return activate(generator, matrix_product(generator, term, pick_weights(generator, matrix)));
}

// Enough weights for the compiler to copy the whole function for each bucket of row counts.
static Term wide_network(Generator *generator) {
    TensorType type = {ELEMENT_F32, 2, {DYNAMIC_SIZE, 128}};
    if (generator->dynamic_size <= 17 && chance(generator, 50)) {
        type = (TensorType){
            ELEMENT_F32, 3, {DYNAMIC_SIZE, chance(generator, 70) ? DYNAMIC_SIZE : 2, 128}};
    }
    Term term = argument(generator, type, 0);
    term = chance(generator, 50) ? below_peak(generator, term) : term;
    TensorType matrix = {ELEMENT_F32, 2, {128, 128 + below(generator, 40)}};
    return activate(generator, matrix_product(generator, term, pick_weights(generator, matrix)));
}

Term move_network(Generator *generator, Term term) {
    PUSH(&generator->arena, &generator->pool, term);
    if (generator->dynamic_size && chance(generator, 70)) {
        return wide_network(generator);
    }
    bool has_images = chance(generator, 45);
    TensorType type = {ELEMENT_F32, has_images ? 4 : 2 + chance(generator, 30)};
    type.dims[0] = pick_shape(generator, ELEMENT_F32, 1, type.rank > 2 ? 2 : 300).dims[0];
    for (int i = 1; i < type.rank; i++) {
        type.dims[i] = i == type.rank - 1 ? pick_width(generator) : 3 + below(generator, 38);
    }
    term = chance(generator, 75)
               ? argument(generator, type, 0)
               : convert(generator, argument(generator, retyped(type, ELEMENT_U8), 0), ELEMENT_I32);
    Term shortcut = term;
    for (int layers = 2 + below(generator, 3); layers > 0; layers--) {
        Term before = term;
        term = chance(generator, has_images ? 10 : 50) ? below_peak(generator, term) : term;
        term = has_images ? convolve(generator, term) : dense(generator, term);
        if (tensor_type_equal(&term.type, &shortcut.type)) {
            term =
                summed(binary(generator, "add", term, shortcut), term.bound + shortcut.bound, 0, 1);
        }
        shortcut = chance(generator, 50) ? before : shortcut;
    }
    return term;
}
