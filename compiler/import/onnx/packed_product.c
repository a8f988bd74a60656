#include "compiler/import/onnx/packed_product.h"

#include "base/integer.h"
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
        call_unsupported(call, "weights of %lld bits", (long long)bits);
    }
    return format;
}

// As a matrix with `rows` rows, from one that has its transpose's elements and maybe more.
static Tensor *turned(const Call *call, Tensor *tensor, const Expr *rows) {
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
    const Expr *columns = SIZE(call_integer(call, "N", 0));
    const Expr *blocks = SIZE(ceil_divide(rows, block));
    Tensor *bytes = call_tensor(call, 1);
    call_require(call, bytes->type == ELEMENT_U8, "the weights must be uint8");
    const Expr *length = expr_times(pool, blocks, block);
    bytes = build_reshape(builder, bytes, SHAPE(call, columns, DIVIDE(length, SIZE(8 / bits))));
    form.codes = turned(call, packed_codes(call, bytes, length, form.format), SIZE(rows));
    Shape per_block = SHAPE(call, columns, blocks);
    form.scale = turned(call, build_reshape(builder, call_tensor(call, 2), per_block), blocks);
    Tensor *zero = call_tensor(call, 3);
    if (zero && zero->type == ELEMENT_U8) {
        Shape shape = SHAPE(call, columns, expr_ceil_divide(pool, blocks, 8 / bits));
        zero = packed_codes(call, build_reshape(builder, zero, shape), blocks, form.format);
    } else if (zero) {
        zero = build_reshape(builder, zero, per_block);
    }
    form.zero = zero ? turned(call, zero, blocks) : NULL;
    return form;
}

// GPTQ may name the block whose scale each row takes.
static Quantized regrouped(const Call *call, Quantized form, Tensor *groups) {
    ExprPool *pool = call->pool;
    const Expr *sizes[] = {groups->shape.dims[0], form.codes->shape.dims[0]};
    build_check(call->builder, LESS_EQUAL(sizes[1], sizes[0]),
                "g_idx has {0} entries, and K is {1}", (ExprList){sizes, 2});
    groups = slice_along(call, groups, 0, SIZE(0), sizes[1]);
    form.scale = indexing_gather(call, call_value_of(call, form.scale), groups, 0);
    form.zero = form.zero ? indexing_take(call, call_value_of(call, form.zero), groups, 0) : NULL;
    form.block = 1;
    return form;
}

static void translate_packed_product(Call *call) {
    int64_t block = call_integer(call, "block_size", 0);
    int64_t inner = call_integer(call, "K", 0);
    call_require(call, block > 0 && block % 8 == 0 && inner > 0 && call_integer(call, "N", 0) > 0,
                 "K and N must be positive, and block_size a multiple of 8");
    if (call_integer(call, "weight_prepacked", 0)) {
        call_unsupported(call, "weights in another order: weight_prepacked");
    }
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

// The matrix is stored as N rows of K, in blocks that run on from one row into the next. The first
// code of each byte is in its high bits.
static void translate_bnb_product(Call *call) {
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    int64_t block = call_integer(call, "block_size", 0);
    int64_t inner = call_integer(call, "K", 0);
    int64_t outer = call_integer(call, "N", 0);
    int64_t kind = call_integer(call, "quant_type", 0);
    call_require(call, block > 0 && inner > 0 && outer > 0, "K, N and block_size must be positive");
    call_require(call, kind == 0 || kind == 1, "quant_type must be 0 for FP4, or 1 for NF4");
    call_require(call, call_tensor(call, 1)->type == ELEMENT_U8, "the weights must be uint8");
    Tensor *bytes = build_reshape(builder, call_tensor(call, 1),
                                  SHAPE(call, SIZE(ceil_divide(inner * outer, 2))));
    Tensor *scales = build_reshape(builder, call_tensor(call, 2),
                                   SHAPE(call, SIZE(ceil_divide(inner * outer, block))));
    Tensor *levels = call_floats(call, BNB_LEVELS[kind], SHAPE(call, SIZE(BLOCK_LEVELS)));
    bool transposed = call_integer(call, "transB", 1);
    Shape shape = SHAPE(call, SIZE(transposed ? inner : outer), SIZE(transposed ? outer : inner));
    const Expr **at = build_indices(builder, shape);
    const Expr *place = ADD(expr_times(pool, at[transposed], inner), at[!transposed]);
    const Expr *byte = CONVERT(ELEMENT_I32, READ(call, bytes, DIVIDE(place, SIZE(2))));
    const Expr *shift = expr_times(pool, expr_remainder(pool, place, SIZE(2)), -4);
    shift = CONVERT(ELEMENT_I32, expr_plus(pool, shift, 4));
    const Expr *code = WITH(AND, BINARY(SHIFT_RIGHT_LOGICAL, byte, shift), BLOCK_LEVELS - 1);
    const Expr *scale = WIDEN(READ(call, scales, DIVIDE(place, SIZE(block))));
    const Expr *level = CONVERT(scale->type, READ(call, levels, CONVERT(ELEMENT_INDEX, code)));
    Tensor *weights = graph_map(call->graph, shape, CONVERT(scales->type, MULTIPLY(level, scale)));
    quantization_return_product(call, call_value(call, 0), call_value_of(call, weights), NULL,
                                scales->type);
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
