#include "compiler/import/decompose/quantized.h"

#include "compiler/import/decompose/formula.h"

const Expr *build_unpack(Builder *builder, Tensor *bytes, const Expr *const *position,
                         const Expr *address, const BlockFormat *format) {
    ExprPool *pool = builder->pool;
    int bits = format->bits;
    ElementType type = block_format_element(format);
    int last = bytes->shape.rank - 1;
    const Expr *count = expr_size(pool, 8 / bits);
    const Expr *byte = build_read(
        builder, bytes, build_position_with(builder, last, position, last, DIVIDE(address, count)));
    if (bits == 8) {
        return expr_convert(pool, type, byte);
    }
    const Expr *shift = expr_times(pool, expr_remainder(pool, address, count), bits);
    shift = expr_convert(pool, ELEMENT_I32, shift);
    const Expr *field = BINARY(SHIFT_RIGHT_LOGICAL, expr_convert(pool, ELEMENT_I32, byte), shift);
    field = WITH(AND, field, (1 << bits) - 1);
    if (format->is_signed) {
        field = WITH(SUBTRACT, WITH(XOR, field, 1 << (bits - 1)), 1 << (bits - 1));
    }
    return expr_convert(pool, type, field);
}

// Packed integers are unpacked where they are read, so that they are never stored wider.
static const Expr *read_stored(Builder *builder, Tensor *tensor, const Expr *const *position) {
    const Expr *through = build_read_through(builder, tensor, position);
    bool unpacks = element_info(tensor->type)->bytes == 1 && through->op == OP_CONVERT &&
                   through->operands[0]->type == ELEMENT_I32;
    return unpacks ? through : build_read(builder, tensor, position);
}

const Expr *quantized_parameter(Builder *builder, const Quantized *form, Tensor *parameter,
                                Shape data) {
    ExprPool *pool = builder->pool;
    const Expr **at = build_indices(builder, data);
    if (form->block) {
        at[form->axis] = DIVIDE(at[form->axis], expr_size(pool, form->block));
    }
    return read_stored(builder, parameter, form->block || form->axis < 0 ? at : at + form->axis);
}

Tensor *build_dequantize(Builder *builder, const Quantized *form, ElementType type) {
    ExprPool *pool = builder->pool;
    Shape shape = form->codes->shape;
    ElementType wide = element_widened(form->scale->type);
    QuantizedElement element = {form->format};
    element.scale =
        expr_convert(pool, wide, quantized_parameter(builder, form, form->scale, shape));
    element.code = read_stored(builder, form->codes, build_indices(builder, shape));
    if (form->zero) {
        element.zero =
            expr_convert(pool, wide, quantized_parameter(builder, form, form->zero, shape));
    } else if (form->format) {
        element.zero = expr_integer(pool, wide, form->format->zero);
    }
    return graph_map(builder->graph, shape,
                     expr_convert(pool, type, expr_dequantize(pool, wide, &element)));
}

// An element of the last axis as f32, or 0 past its end.
static const Expr *read_padded(Builder *builder, Tensor *floats, const Expr **position,
                               const Expr *place) {
    ExprPool *pool = builder->pool;
    int last = floats->shape.rank - 1;
    const Expr *x =
        build_read(builder, floats, build_position_with(builder, last, position, last, place));
    x = expr_convert(pool, ELEMENT_F32, x);
    return SELECT(LESS(place, floats->shape.dims[last]), x, CONSTANT(x, 0));
}

Quantized build_quantize_blocks(Builder *builder, Tensor *floats, int64_t block) {
    ExprPool *pool = builder->pool;
    int last = floats->shape.rank - 1;
    const Expr *blocks = expr_ceil_divide(pool, floats->shape.dims[last], block);
    Shape per_block = build_shape_with(builder, floats->shape, last, blocks);
    Shape steps = build_shape(builder, INTEGER_LIST(block));
    const Expr **at = build_indices(builder, per_block);
    const Expr *start = expr_times(pool, at[last], block);
    const Expr *x = read_padded(builder, floats, at, ADD(start, build_steps(builder, steps)[0]));
    // Magnitudes are in the order of their bits, with NaN above all others.
    const Expr *bits = expr_bitcast(pool, ELEMENT_I32, ABS(x));
    Tensor *peaks =
        graph_reduce(builder->graph, per_block, steps, OP_MAXIMUM, CONSTANT(bits, 0), bits);
    Node *node = peaks->node;
    const Expr *peak = expr_bitcast(pool, ELEMENT_F32, node->values.items[0]);
    Quantized form = {block_format_of_integers(8, true), .axis = last, .block = block};
    form.scale = node_add_value(builder->graph, node, WITH(DIVIDE, peak, INT8_MAX));
    const Expr *inverse = OVER(INT8_MAX, peak);
    Tensor *inverses =
        node_add_value(builder->graph, node, SELECT(IS(peak, 0), CONSTANT(peak, 0), inverse));

    Shape shape = build_shape_with(builder, floats->shape, last, expr_times(pool, blocks, block));
    at = build_indices(builder, shape);
    x = read_padded(builder, floats, at, at[last]);
    x = MULTIPLY(x, quantized_parameter(builder, &form, inverses, shape));
    form.codes =
        graph_map(builder->graph, shape, expr_convert(pool, ELEMENT_I8, UNARY(ROUND_EVEN, x)));
    return form;
}

// As an i32.
static const Expr *block_byte(ExprPool *pool, const Blocks *blocks, const Expr *row,
                              const Expr *block, const Expr *offset) {
    const Expr *at[] = {row, ADD(expr_times(pool, block, blocks->format->bytes), offset)};
    return expr_convert(pool, ELEMENT_I32, expr_read(pool, blocks->bytes, at));
}

// Integer `place` of a row, where each block has `count` in the field. It is an i32.
static const Expr *read_field(ExprPool *pool, const Blocks *blocks, const BlockField *field,
                              int count, const Expr *row, const Expr *place) {
    const Expr *block = DIVIDE(place, expr_size(pool, count));
    const Expr *number = expr_remainder(pool, place, expr_size(pool, count));
    const Expr *integer = NULL;
    for (int i = 0; i < MAX_FIELD_PARTS && field->parts[i].bits; i++) {
        FieldPart part = field->parts[i];
        const Expr *own = expr_plus(pool, number, -part.first);
        const Expr *length = expr_size(pool, part.end ? part.end - part.first : count);
        const Expr *inside = expr_within(pool, own, length);
        own = expr_remainder(pool, own, length);
        const Expr *run = DIVIDE(own, expr_size(pool, part.span));
        const Expr *layers = expr_size(pool, 8 / part.bits);
        const Expr *offset = expr_times(pool, DIVIDE(run, layers), part.span);
        offset = ADD(offset, expr_remainder(pool, own, expr_size(pool, part.span)));
        const Expr *bits =
            block_byte(pool, blocks, row, block, expr_plus(pool, offset, part.offset));
        if (part.bits < 8) {
            const Expr *shift = expr_times(pool, expr_remainder(pool, run, layers), part.bits);
            shift = expr_convert(pool, ELEMENT_I32, expr_plus(pool, shift, part.shift));
            bits = WITH(AND, BINARY(SHIFT_RIGHT_LOGICAL, bits, shift), (1 << part.bits) - 1);
        }
        bits = part.place ? WITH(SHIFT_LEFT, bits, part.place) : bits;
        bits = SELECT(inside, bits, CONSTANT(bits, 0));
        integer = integer ? OR(integer, bits) : bits;
    }
    return integer;
}

static Shape per_block(Builder *builder, const Blocks *blocks, int count) {
    Shape shape = blocks->bytes->shape;
    int64_t length = shape.dims[1]->value / blocks->format->bytes * count;
    return build_shape_with(builder, shape, 1, expr_size(builder->pool, length));
}

// NULL if the format lacks it. A power of two takes the range of bf16.
static Tensor *unpack_float(Builder *builder, const Blocks *blocks, BlockFloat stored) {
    if (stored.kind == BLOCK_NO_FLOAT) {
        return NULL;
    }
    ExprPool *pool = builder->pool;
    Shape shape = per_block(builder, blocks, 1);
    const Expr **at = build_indices(builder, shape);
    const Expr *bits = block_byte(pool, blocks, at[0], at[1], expr_size(pool, stored.offset));
    if (stored.kind == BLOCK_EXPONENT) {
        const Expr *subnormal = TIMES(PLUS(bits, 1), 1 << 5);
        const Expr *normal = TIMES(PLUS(bits, -1), 1 << 7);
        bits = SELECT(BELOW(bits, 2), subnormal, normal);
    } else {
        const Expr *high =
            block_byte(pool, blocks, at[0], at[1], expr_size(pool, stored.offset + 1));
        bits = OR(bits, WITH(SHIFT_LEFT, high, 8));
        bits = stored.kind == BLOCK_NEGATED_F16 ? WITH(XOR, bits, 1 << 15) : bits;
    }
    return graph_map(builder->graph, shape,
                     expr_bitcast(pool, stored.kind == BLOCK_EXPONENT ? ELEMENT_BF16 : ELEMENT_F16,
                                  expr_convert(pool, ELEMENT_U16, bits)));
}

// NULL if the format lacks the field.
static Tensor *unpack_groups(Builder *builder, const Blocks *blocks, const BlockField *field,
                             int zero) {
    if (!field->parts[0].bits) {
        return NULL;
    }
    ExprPool *pool = builder->pool;
    int count = blocks->format->block / blocks->format->group;
    Shape shape = per_block(builder, blocks, count);
    const Expr **at = build_indices(builder, shape);
    const Expr *integer = read_field(pool, blocks, field, count, at[0], at[1]);
    integer = zero ? PLUS(integer, -zero) : integer;
    return graph_map(builder->graph, shape, expr_convert(pool, ELEMENT_I8, integer));
}

Blocks build_blocks(Builder *builder, Tensor *bytes, const BlockFormat *format) {
    Blocks blocks = {format, bytes};
    blocks.scale = unpack_float(builder, &blocks, format->scale);
    blocks.scales = unpack_groups(builder, &blocks, &format->scales, format->scales_zero);
    blocks.minimums = unpack_groups(builder, &blocks, &format->minimums, 0);
    blocks.minimum = unpack_float(builder, &blocks, format->minimum);
    return blocks;
}

// A block's number times its group's, of which either may be missing.
static const Expr *shared_by_group(ExprPool *pool, const BlockFormat *format, Tensor *of_blocks,
                                   Tensor *of_groups, const Expr *row, const Expr *place) {
    const Expr *at[] = {row, DIVIDE(place, expr_size(pool, format->block))};
    const Expr *shared =
        of_blocks ? expr_convert(pool, ELEMENT_F32, expr_read(pool, of_blocks, at)) : NULL;
    if (!of_groups) {
        return shared;
    }
    at[1] = DIVIDE(place, expr_size(pool, format->group));
    return MULTIPLY(shared, expr_convert(pool, ELEMENT_F32, expr_read(pool, of_groups, at)));
}

const Expr *blocks_element(Builder *builder, const Blocks *blocks, const Expr *row,
                           const Expr *place) {
    ExprPool *pool = builder->pool;
    const BlockFormat *format = blocks->format;
    QuantizedElement element = {format};
    const Expr *code = read_field(pool, blocks, &format->codes, format->block, row, place);
    code = format->levels ? expr_level(pool, format, code) : code;
    element.code = expr_convert(pool, block_format_element(format), code);
    element.zero = format->zero ? expr_integer(pool, ELEMENT_F32, format->zero) : NULL;
    element.scale = shared_by_group(pool, format, blocks->scale, blocks->scales, row, place);
    element.minimum = shared_by_group(pool, format, blocks->minimum, blocks->minimums, row, place);
    return expr_dequantize(pool, ELEMENT_F32, &element);
}

static Tensor *ones_like(Builder *builder, const Tensor *tensor) {
    return graph_map(builder->graph, tensor->shape, expr_integer(builder->pool, tensor->type, 1));
}

Tensor *build_integer_product(Builder *builder, const IntegerProduct *product, Tensor *lhs,
                              Tensor *lhs_zero, Tensor *rhs, Tensor *rhs_zero) {
    ExprPool *pool = builder->pool;
    const void *context = product->context;
    const Expr *padding = lhs_zero && lhs_zero->shape.rank == 0
                              ? expr_convert(pool, lhs->type, build_element(builder, lhs_zero))
                              : expr_constant(pool, lhs->type, 0);
    // These sums shrink to one for each row or column. They come first, so that the product can
    // take all that follows it as its epilogue.
    Tensor *lhs_sums =
        rhs_zero ? product->build(context, lhs, ones_like(builder, rhs), padding, ELEMENT_I32)
                 : NULL;
    Tensor *rhs_sums = lhs_zero ? product->build(context, ones_like(builder, lhs), rhs,
                                                 CONSTANT(padding, 1), ELEMENT_I32)
                                : NULL;
    Tensor *sums = product->build(context, lhs, rhs, padding, ELEMENT_I32);
    Shape shape = sums->shape;
    const Expr *total = build_element(builder, sums);
    const Expr *rhs_centered = rhs_sums ? build_element(builder, rhs_sums) : NULL;
    if (rhs_zero) {
        const Expr *zero =
            expr_convert(pool, ELEMENT_I32, product->read_zero(context, rhs_zero, shape));
        const Expr *length = expr_convert(pool, ELEMENT_I32, shape_count(pool, sums->node->steps));
        total = SUBTRACT(total, MULTIPLY(zero, build_element(builder, lhs_sums)));
        rhs_centered = rhs_centered ? SUBTRACT(rhs_centered, MULTIPLY(zero, length)) : NULL;
    }
    if (lhs_zero) {
        const Expr *zero =
            expr_convert(pool, ELEMENT_I32, product->read_zero(context, lhs_zero, shape));
        total = SUBTRACT(total, MULTIPLY(zero, rhs_centered));
    }
    return graph_map(builder->graph, shape, total);
}
