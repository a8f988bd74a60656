// fft, cholesky, triangular_solve and the generators of random numbers.
#include "compiler/import/decompose/fourier.h"
#include "compiler/import/decompose/random.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/decompose/triangular.h"
#include "compiler/import/hlo/hlo.h"

enum { FFT, IFFT, RFFT, IRFFT };
enum { NO_TRANSPOSE, TRANSPOSE, ADJOINT };
enum { DEFAULT_ALGORITHM, THREE_FRY, PHILOX };

static int fft_type(const Operation *op) {
    return mlir_choice(op, "fft_type", "FFT IFFT RFFT IRFFT");
}

static bool verify_fft(const Operation *op) {
    int type = fft_type(op);
    const Type *operand = operand_type(op, 0);
    const Type *element = result_type(op, 0)->element;
    Integers lengths = mlir_integers(op, "fft_length");
    int first = operand->dims.count - lengths.count;
    REQUIRE(lengths.count >= 1 && lengths.count <= 3 && first >= 0,
            "fft_length must have 1 to 3 entries, and no more than the operand's rank");
    CHECK(mlir_check_at_least(op, "fft_length", lengths, 0));
    CHECK(mlir_check_kind(op, 0, type == RFFT ? FLOATS : COMPLEXES));
    if (type == RFFT) {
        REQUIRE(operand->element->bits >= 32 && element->part &&
                    mlir_types_equal(element->part, operand->element),
                "RFFT takes f32 or f64, and gives complex numbers of that type");
    } else {
        element = type == IRFFT ? operand->element->part : operand->element;
    }
    Integers dims = integers_copy(op->module->arena, operand->dims);
    for (int i = 0; i < lengths.count; i++) {
        int64_t length = lengths.items[i];
        int64_t halved = i == lengths.count - 1 && length ? (length / 2) + 1 : length;
        REQUIRE(mlir_sizes_agree(dims.items[first + i], type == IRFFT ? halved : length),
                "dimension %d of %s does not suit an fft_length of %" PRId64, first + i,
                type_text(op, operand), length);
        dims.items[first + i] = type == RFFT ? halved : length;
    }
    return mlir_check_result(op, 0, dims, element);
}

static TensorList translate_fft(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    int type = fft_type(op);
    Array array = importer_array(importer, op, 0);
    Integers lengths = mlir_integers(op, "fft_length");
    int last = array.real->shape.rank - 1;
    int64_t last_length = lengths.items[lengths.count - 1];
    if (type == RFFT) {
        array = build_real_fourier(builder, array.real, last, last_length);
    }
    for (int back = type == RFFT || type == IRFFT; back < lengths.count; back++) {
        const Expr *length = expr_size(builder->pool, lengths.items[lengths.count - 1 - back]);
        array = build_fourier(builder, array, last - back, length, type == IFFT || type == IRFFT);
    }
    if (type == IRFFT) {
        array = (Array){build_inverse_real_fourier(builder, array, last,
                                                   expr_size(builder->pool, last_length))};
    }
    return tensors_of_array(builder, array);
}

bool hlo_check_square(const Operation *op) {
    Integers dims = operand_type(op, 0)->dims;
    REQUIRE(dims.count >= 2 &&
                mlir_sizes_agree(dims.items[dims.count - 2], dims.items[dims.count - 1]),
            "operand 0 is %s, but must end in two equal dimensions",
            type_text(op, operand_type(op, 0)));
    return mlir_check_kind(op, 0, INEXACT);
}

static bool verify_cholesky(const Operation *op) {
    mlir_integer_or(op, "lower", 0);
    return hlo_check_square(op) && mlir_verify_identity(op);
}

static TensorList translate_cholesky(Importer *importer, const Operation *op) {
    return tensors_of_array(importer->builder,
                            build_cholesky(importer->builder, importer_array(importer, op, 0),
                                           mlir_integer_or(op, "lower", 0)));
}

static TriangularSystem system_of(const Operation *op) {
    int transpose = mlir_choice(op, "transpose_a", "NO_TRANSPOSE TRANSPOSE ADJOINT");
    TriangularSystem system = {.transposed = transpose != NO_TRANSPOSE,
                               .conjugated = transpose == ADJOINT};
    system.left_side = mlir_integer(op, "left_side");
    system.lower = mlir_integer(op, "lower");
    system.unit_diagonal = mlir_integer(op, "unit_diagonal");
    return system;
}

bool hlo_check_triangular_system(const Operation *op, bool left_side) {
    const Type *a = operand_type(op, 0);
    const Type *b = operand_type(op, 1);
    CHECK(hlo_check_square(op) && mlir_check_same_element(op, 0, 1));
    Integers dims = integers_copy(op->module->arena, a->dims);
    dims.items[dims.count - (left_side ? 1 : 2)] = DYNAMIC_SIZE;
    REQUIRE(mlir_shapes_agree(dims, b->dims), "b is %s, and with a of %s it must be %s",
            type_text(op, b), type_text(op, a),
            type_text(op, mlir_tensor_type(op->module->arena, dims, b->element)));
    return mlir_check_result_type(op, 0, b);
}

static bool verify_triangular_solve(const Operation *op) {
    return hlo_check_triangular_system(op, system_of(op).left_side);
}

static TensorList translate_triangular_solve(Importer *importer, const Operation *op) {
    return tensors_of_array(importer->builder,
                            build_triangular_solve(importer->builder,
                                                   importer_array(importer, op, 0),
                                                   importer_array(importer, op, 1), system_of(op)));
}

static int algorithm_of(const Operation *op) {
    return mlir_choice(op, "rng_algorithm", "DEFAULT THREE_FRY PHILOX");
}

bool hlo_verify_bit_generator(const Operation *op) {
    algorithm_of(op);
    const Type *output = op->results.count == 2 ? result_type(op, 1) : NULL;
    REQUIRE(output && output->kind == TYPE_TENSOR && op->operands.count > 0 &&
                op->operands.count <= 2,
            "it must take a state, and give a state and a tensor");
    REQUIRE(mlir_is_integer(output->element) || output->element->number == KIND_FLOAT,
            "its output must hold integers or floats");
    CHECK(op->operands.count == 1 || mlir_check_size_vector(op, 1, output->dims.count));
    return mlir_check_kind(op, 0, NUMBERS) && mlir_check_result_type(op, 0, operand_type(op, 0));
}

TensorList hlo_translate_bit_generator(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    const Type *state = operand_type(op, 0);
    const Type *output = result_type(op, 1);
    int64_t words = state->dims.count == 1 ? state->dims.items[0] : 0;
    if (!mlir_is_integer(state->element) || state->element->bits != 64 || words < 2 || words > 3) {
        return importer_unsupported(importer, op, "state %s: use 2 or 3 elements of ui64",
                                    type_text(op, state));
    }
    bool shape_given = op->operands.count == 2;
    bool threefry = algorithm_of(op) == THREE_FRY;
    if (mlir_element_count(output->dims) == DYNAMIC_SIZE && (threefry || !shape_given)) {
        return importer_unsupported(importer, op,
                                    "random bits of dynamic shape from this generator: use "
                                    "jax.random with its default keys");
    }
    Tensor *key = importer_tensor(importer, op, 0);
    if (threefry) {
        return build_threefry(builder, key, output->element->stored, output->dims);
    }
    // The default is Philox, as on XLA's CPU.
    Shape shape = shape_given ? build_shape_value(builder, importer_tensor(importer, op, 1))
                              : build_shape(builder, output->dims);
    return build_philox(builder, key, output->element->stored, shape);
}

const OpDefinition HLO_NUMERICAL_OPS[] = {
    {"fft", 1, 1, 0, "% , type = $fft_type , length = $fft_length :types", verify_fft,
     translate_fft},
    {"cholesky", 1, 1, 0, "% ?( , lower = $lower )? :types", verify_cholesky, translate_cholesky},
    {"triangular_solve", 2, 1, 0, NULL, verify_triangular_solve, translate_triangular_solve},
    {"rng_bit_generator", 1, 2, 0, "% , algorithm = $rng_algorithm :types",
     hlo_verify_bit_generator, hlo_translate_bit_generator},
    {"rng", 3, 1, 0, "% , distribution = $rng_distribution :types",
     .advice = "it needs a hidden state: pass a key, as jax.random does"},
    {0},
};
