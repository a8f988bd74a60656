#include "compiler/import/onnx/packed_product.h"

#include "base/integer.h"
#include "compiler/import/decompose/choice.h"
#include "compiler/import/decompose/experts.h"
#include "compiler/import/onnx/indexing.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/quantization.h"
#include "compiler/import/onnx/shorthand.h"
#include "compiler/import/onnx/slice.h"

Tensor *packed_codes(const Call *call, Tensor *bytes, const Expr *count,
                     const BlockFormat *format) {
    call_require(call, bytes->type == ELEMENT_U8 && bytes->shape.rank > 0,
                 "packed integers must be uint8");
    int last = bytes->shape.rank - 1;
    build_equal_size(call->builder, bytes->shape.dims[last],
                     expr_ceil_divide(call->pool, count, 8 / format->bits));
    Shape shape = build_shape_with(call->builder, bytes->shape, last, count);
    const Expr **at = build_indices(call->builder, shape);
    return graph_map(call->graph, shape, build_unpack(call->builder, bytes, at, at[last], format));
}

const BlockFormat *packed_format(const Call *call, int64_t bits) {
    const BlockFormat *format =
        block_format_named(arena_format(call->arena, "nbits%lld", (long long)bits));
    if (!format) {
        call_unsupported(call, "%lld-bit weights", (long long)bits);
    }
    return format;
}

// As a matrix with `rows` rows, from one that has its transpose's elements and maybe more.
static Tensor *transposed_rows(const Call *call, Tensor *tensor, const Expr *rows) {
    Shape shape = SHAPE(call, rows, tensor->shape.dims[0]);
    const Expr **at = build_indices(call->builder, shape);
    return graph_map(call->graph, shape,
                     read_through(call, tensor, (const Expr *[]){at[1], at[0]}));
}

// The weights of MatMulNBits, which are stored as [N, blocks, bytes], as a matrix of `rows` by N.
static Quantized packed_weights(const Call *call, int64_t rows, int64_t block) {
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    Quantized form = {packed_format(call, call_integer(call, "bits", 4)), .axis = 0,
                      .block = block};
    int bits = form.format->bits;
    const Expr *columns = SIZE(call_positive(call, "N", 0));
    const Expr *blocks = SIZE(ceil_divide(rows, block));
    Tensor *bytes = call_tensor(call, 1);
    call_require(call, bytes->type == ELEMENT_U8, "the weights must be uint8");
    const Expr *length = expr_times(pool, blocks, block);
    bytes = build_reshape(builder, bytes, SHAPE(call, columns, DIVIDE(length, SIZE(8 / bits))));
    form.codes = transposed_rows(call, packed_codes(call, bytes, length, form.format), SIZE(rows));
    Shape per_block = SHAPE(call, columns, blocks);
    form.scale =
        transposed_rows(call, build_reshape(builder, call_tensor(call, 2), per_block), blocks);
    Tensor *zero = call_tensor(call, 3);
    if (zero && zero->type == ELEMENT_U8) {
        Shape shape = SHAPE(call, columns, expr_ceil_divide(pool, blocks, 8 / bits));
        zero = packed_codes(call, build_reshape(builder, zero, shape), blocks, form.format);
    } else if (zero) {
        zero = build_reshape(builder, zero, per_block);
    }
    form.zero = zero ? transposed_rows(call, zero, blocks) : NULL;
    return form;
}

// GPTQ may name the block whose scale each row takes.
static Quantized regrouped(const Call *call, Quantized form, Tensor *groups) {
    ExprPool *pool = call->pool;
    const Expr *sizes[] = {groups->shape.dims[0], form.codes->shape.dims[0]};
    build_check(call->builder, LESS_EQUAL(sizes[1], sizes[0]),
                "g_idx has {0} entries, but K is {1}", (ExprList){sizes, 2});
    groups = slice_along(call, groups, 0, SIZE(0), sizes[1]);
    form.scale = indexing_gather(call, call_value_of(call, form.scale), groups, 0);
    form.zero = form.zero ? indexing_take(call, call_value_of(call, form.zero), groups, 0) : NULL;
    form.block = 1;
    return form;
}

static void translate_packed_product(Call *call) {
    int64_t block = call_positive(call, "block_size", 0);
    int64_t inner = call_positive(call, "K", 0);
    call_require(call, block % 8 == 0,
                 "the attribute block_size is %lld, but must be a multiple of 8", (long long)block);
    call_support_only(call, "weight_prepacked", 0);
    Tensor *input = call_ranked(call, 0, 1, MAX_RANK);
    const OnnxValue *lhs = call_value(call, 0);
    Tensor *groups = call_ranked(call, 4, 1, 1);
    if (!groups && call_integer(call, "accuracy_level", 0) == ACCURACY_OF_INT8) {
        Shape shape = build_shape_with(call->builder, input->shape, input->shape.rank - 1,
                                       expr_size(call->pool, inner));
        Tensor *floats = build_conform(call->builder, input, shape);
        lhs = quantization_value(call, build_quantize_blocks(call->builder, floats, block),
                                 ELEMENT_F32);
        inner = round_up(inner, block);
    }
    Quantized form = packed_weights(call, inner, block);
    form = groups ? regrouped(call, form, groups) : form;
    const OnnxValue *rhs = quantization_value(call, form, element_widened(form.scale->type));
    quantization_return_product(call, lhs, rhs, call_tensor(call, 5), input->type);
}

static void translate_packed_gather(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *table = call_ranked(call, 0, 1, MAX_RANK);
    Tensor *scale = call_ranked(call, 2, table->shape.rank, table->shape.rank);
    Tensor *zero = call_tensor(call, 3);
    int last = table->shape.rank - 1;
    const BlockFormat *format = quantization_with_codes((Quantized){0}, call_value(call, 0)).format;
    if (!format) {
        format = packed_format(call, call_integer(call, "bits", 4));
        const Expr *length = expr_times(pool, table->shape.dims[last], 8 / format->bits);
        table = packed_codes(call, table, length, format);
        zero = zero ? packed_codes(call, zero, scale->shape.dims[last], format) : NULL;
    }
    Quantized form =
        quantization_form(call, table->shape, scale, zero, call_integer(call, "quantize_axis", 1),
                          call_integer(call, "block_size", 128));
    form.codes = table;
    // A zero point that is given counts, even if it is 0.
    form.format = zero ? block_format_of_integers(format->bits, format->is_signed) : format;
    int axis = call_axis(call, call_integer(call, "gather_axis", 0), table->shape.rank);
    call_return(call, indexing_gather(call, quantization_value(call, form, scale->type),
                                      call_tensor(call, 1), axis));
}

// What the codes of bitsandbytes stand for, by quant_type: FP4, and the quantiles of NF4.
static const float BNB_LEVELS[][BLOCK_LEVELS] = {
    {0, 1.0F / 192, 2.0F / 3, 1, 1.0F / 3, 0.5F, 1.0F / 6, 0.25F, -0.0F, -1.0F / 192, -2.0F / 3, -1,
     -1.0F / 3, -0.5F, -1.0F / 6, -0.25F},
    {-1, -0.69619280F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
     0.079580300F, 0.16093020F, 0.24611230F, 0.33791524F, 0.44070983F, 0.56261700F, 0.72295684F, 1},
};

// The first code of each byte is in its high bits. It is marked, so that a device keeps the codes
// and not their floats.
static const Expr *bnb_code(const Call *call, Tensor *bytes, const Expr *place) {
    ExprPool *pool = call->pool;
    const Expr *odd = expr_remainder(pool, place, SIZE(2));
    const Expr *swapped = expr_plus(pool, SUBTRACT(place, expr_times(pool, odd, 2)), 1);
    QuantizedElement element = {block_format_of_integers(4, false)};
    element.code = build_unpack(call->builder, bytes, NULL, swapped, element.format);
    return expr_dequantize(pool, ELEMENT_I32, &element);
}

// A tree of selects, which is faster in vectors than a look-up.
static const Expr *level_of(ExprPool *pool, const Expr *code, const float *levels, int count) {
    if (count == 1) {
        return expr_float(pool, ELEMENT_F32, levels[0]);
    }
    int half = count / 2;
    const Expr *low = level_of(pool, code, levels, half);
    const Expr *high = level_of(pool, code, levels + half, half);
    return SELECT(IS(WITH(AND, code, half), 0), low, high);
}

// The matrix is stored as N rows of K, in blocks that run on from one row into the next.
typedef struct {
    const Call *call;
    Tensor *bytes, *scales;
    int64_t block, inner;
    const float *levels;
    bool transposed;
} BnbMatrix;

static const Expr *bnb_weight(const BnbMatrix *matrix, const Expr *input, const Expr *output) {
    const Call *call = matrix->call;
    ExprPool *pool = call->pool;
    const Expr *row = matrix->transposed ? output : input;
    const Expr *place =
        ADD(expr_times(pool, row, matrix->inner), matrix->transposed ? input : output);
    const Expr *scale = WIDEN(READ(call, matrix->scales, DIVIDE(place, SIZE(matrix->block))));
    const Expr *code = bnb_code(call, matrix->bytes, place);
    return MULTIPLY(CONVERT(scale->type, level_of(pool, code, matrix->levels, BLOCK_LEVELS)),
                    scale);
}

// A few rows decode each weight as they read it. Many share one decoding of the matrix.
static Tensor *bnb_product(const BnbMatrix *matrix, Tensor *input, int64_t outputs, bool is_many) {
    const Call *call = matrix->call;
    ExpertProduct product = build_expert_product_begin(call->builder, input, NULL, 1, outputs);
    const Expr *weight = bnb_weight(matrix, product.place[2], product.place[1]);
    if (is_many) {
        Shape shape = SHAPE(call, expr_size(call->pool, outputs), product.steps.dims[0]);
        const Expr **at = build_indices(call->builder, shape);
        Tensor *floats = graph_map(call->graph, shape, bnb_weight(matrix, at[1], at[0]));
        weight = build_read(call->builder, floats, product.place + 1);
    }
    return build_expert_product_end(call->builder, &product, weight, NULL);
}

static void translate_bnb_product(Call *call) {
    enum { MOST_DECODING_ROWS = 32 };
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    int64_t block = call_positive(call, "block_size", 0);
    int64_t inner = call_positive(call, "K", 0);
    int64_t outer = call_positive(call, "N", 0);
    int64_t kind = call_within(call, "quant_type", 0, 0, COUNT_OF(BNB_LEVELS) - 1);
    call_require(call, call_tensor(call, 1)->type == ELEMENT_U8, "the weights must be uint8");
    BnbMatrix matrix = {call, .block = block, inner, BNB_LEVELS[kind],
                        call_integer(call, "transB", 1)};
    matrix.bytes = build_reshape(builder, call_tensor(call, 1),
                                 SHAPE(call, SIZE(ceil_divide(inner * outer, 2))));
    matrix.scales = build_reshape(builder, call_tensor(call, 2),
                                  SHAPE(call, SIZE(ceil_divide(inner * outer, block))));
    Tensor *input = call_ranked(call, 0, 1, MAX_RANK);
    Shape rows = shape_part(input->shape, 0, input->shape.rank - 1);
    input = build_conform(builder, input,
                          build_shape_plus(builder, rows, SIZE(matrix.transposed ? inner : outer)));
    input = build_convert(builder, input, element_widened(input->type));
    Block *around = call->graph->block;
    int symbols = call->graph->symbol_count;
    Block *blocks[2];
    for (int i = 0; i < 2; i++) {
        blocks[i] = build_enter_block(builder, (TensorList){0});
        blocks[i]->yields =
            tensors_of(builder, bnb_product(&matrix, input, matrix.transposed ? outer : inner, i));
    }
    call->graph->block = around;
    const Expr *is_many = LESS(SIZE(MOST_DECODING_ROWS), shape_count(pool, rows));
    call_return_like_input(call, build_choice(builder, is_many, blocks, symbols)->results.items[0]);
}

const Operator ONNX_PACKED_PRODUCT_OPS[] = {
    {"com.microsoft.GatherBlockQuantized", "Iif|I", translate_packed_gather,
     .attributes = "bits:i block_size:i gather_axis:i quantize_axis:i"},
    {"com.microsoft.MatMulBnb4", "FiF", translate_bnb_product,
     .attributes = "K:i! N:i! block_size:i! quant_type:i! training_mode:i transB:i"},
    {"com.microsoft.MatMulNBits", "FiF|niF", translate_packed_product,
     .attributes = "K:i! N:i! accuracy_level:i bits:i block_size:i! weight_prepacked:i"},
    {0},
};
