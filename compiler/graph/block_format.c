#include "compiler/graph/block_format.h"

#include <assert.h>
#include <string.h>

#include "compiler/graph/block_rounding.h"

static const BlockFormat FORMATS[] = {
    {"int2", 2, true},
    {"uint2", 2, false},
    {"int4", 4, true},
    {"uint4", 4, false},
    {"int8", 8, true},
    {"uint8", 8, false},
    {"int16", 16, true},
    {"uint16", 16, false},
    // ONNX Runtime's MatMulNBits and GatherBlockQuantized.
    {"nbits2", 2, false, .zero = 2},
    {"nbits4", 4, false, .zero = 8},
    {"nbits8", 8, false, .zero = 128},
    // ggml's.
    {"q8_0", 8, true, .block = 32, .bytes = 34, .codes = {{{2, 8, 32}}}, .round = round_q8_0},
    {"q4_0", 4, false, .zero = 8, .block = 32, .bytes = 18, .codes = {{{2, 4, 16}}},
     .round = round_q4_0},
    {"q4_k", 4, false, .block = 256, .bytes = 144, .group = 32, .minimum_offset = 2,
     .codes = {{{16, 4, 32}}},
     .scales = {{{4, 6, 4, .end = 4}, {12, 4, 4, 0, 0, 4, 8}, {4, 2, 4, 6, 4, 4, 8}}},
     .minimums = {{{8, 6, 4, .end = 4}, {12, 4, 4, 4, 0, 4, 8}, {8, 2, 4, 6, 4, 4, 8}}},
     .round = round_q4_k, .fallback = "q8_0"},
};

const BlockFormat *block_format_at(int number) {
    return (size_t)number < COUNT_OF(FORMATS) ? &FORMATS[number] : NULL;
}

const BlockFormat *block_format_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        if (strcmp(FORMATS[i].name, name) == 0) {
            return &FORMATS[i];
        }
    }
    return NULL;
}

const BlockFormat *block_format_of_integers(int bits, bool is_signed) {
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        if (FORMATS[i].bits == bits && FORMATS[i].is_signed == is_signed && !FORMATS[i].zero) {
            return &FORMATS[i];
        }
    }
    return NULL;
}

ElementType block_format_element(const BlockFormat *format) {
    if (format->bits > 8) {
        return format->is_signed ? ELEMENT_I16 : ELEMENT_U16;
    }
    return format->is_signed ? ELEMENT_I8 : ELEMENT_U8;
}

static void write_field(const BlockField *field, const int8_t *numbers, int count, uint8_t *block) {
    for (int i = 0; i < MAX_FIELD_PARTS && field->parts[i].bits; i++) {
        FieldPart part = field->parts[i];
        int layers = 8 / part.bits;
        int end = part.end ? part.end : count;
        assert(part.first >= 0 && part.span > 0 && end <= count);
        for (int first = part.first, run = 0; first < end; first += part.span, run++) {
            uint8_t *bytes = block + part.offset + ((ptrdiff_t)(run / layers) * part.span);
            int shift = part.shift + (run % layers * part.bits);
            for (int j = 0; j < part.span; j++) {
                unsigned bits = (uint8_t)numbers[first + j] >> part.place & ((1U << part.bits) - 1);
                bytes[j] |= (uint8_t)(bits << shift);
            }
        }
    }
}

static void write_f16(float value, uint8_t *bytes) {
    scalar_store(ELEMENT_F16, bytes, 0, element_from_double(ELEMENT_F16, value));
}

void block_format_encode(const BlockFormat *format, const float *values, int64_t count,
                         uint8_t *bytes) {
    int groups = format->group ? format->block / format->group : 0;
    for (int64_t first = 0; first < count; first += format->block, bytes += format->bytes) {
        BlockNumbers numbers = {0};
        format->round(values + first, &numbers);
        memset(bytes, 0, (size_t)format->bytes);
        write_f16(numbers.scale, bytes + format->scale_offset);
        if (format->minimums.parts[0].bits) {
            write_f16(numbers.minimum, bytes + format->minimum_offset);
        }
        write_field(&format->codes, numbers.codes, format->block, bytes);
        write_field(&format->scales, numbers.scales, groups, bytes);
        write_field(&format->minimums, numbers.minimums, groups, bytes);
    }
}

const Expr *expr_dequantize(ExprPool *pool, ElementType type, const QuantizedElement *element) {
    const Expr *x = element->code;
    if (element->format) {
        const Expr *operands[3];
        operands[0] = expr_convert(pool, ELEMENT_I32, x);
        operands[1] = expr_integer(pool, ELEMENT_I32, element->format - FORMATS);
        operands[2] = element->offset ? element->offset : expr_float(pool, ELEMENT_F32, 0);
        x = expr_apply(pool, OP_CODE, ELEMENT_I32, operands);
    }
    x = expr_convert(pool, type, x);
    x = element->zero ? expr_subtract(pool, x, element->zero) : x;
    x = element->scale ? expr_multiply(pool, x, element->scale) : x;
    return element->minimum ? expr_subtract(pool, x, element->minimum) : x;
}

const BlockFormat *code_format(const Expr *marked) {
    // An executable's text may hold anything.
    return &FORMATS[(uint64_t)marked->operands[1]->value % COUNT_OF(FORMATS)];
}

const Expr *code_integer(const Expr *marked) {
    const Expr *wide = marked->operands[0];
    bool widens = wide->op == OP_CONVERT &&
                  wide->operands[0]->type == block_format_element(code_format(marked));
    return widens ? wide->operands[0] : wide;
}

// Matches code or code - zero.
static bool match_centered(const Expr *expr, QuantizedElement *element) {
    *element = (QuantizedElement){0};
    if (expr->op == OP_SUBTRACT) {
        element->zero = expr->operands[1];
        expr = expr->operands[0];
    }
    const Expr *code = expr->op == OP_CONVERT ? expr->operands[0] : NULL;
    if (!code || element_is_float(code->type) || code->type == ELEMENT_I1 ||
        code->type == ELEMENT_INDEX) {
        return false;
    }
    element->code = code;
    if (code->op == OP_CODE) {
        element->format = code_format(code);
        element->code = code_integer(code);
        element->offset = expr_is_constant(code->operands[2]) ? NULL : code->operands[2];
    }
    return true;
}

static bool match_scaled(const Expr *expr, QuantizedElement *element) {
    for (int side = 0; expr->op == OP_MULTIPLY && side < 2; side++) {
        if (match_centered(expr->operands[side], element)) {
            element->scale = expr->operands[1 - side];
            return true;
        }
    }
    return false;
}

bool expr_as_quantized(const Expr *expr, QuantizedElement *element) {
    if (!element_is_float(expr->type)) {
        return false;
    }
    if (expr->op == OP_SUBTRACT && match_scaled(expr->operands[0], element)) {
        element->minimum = expr->operands[1];
        return true;
    }
    return match_scaled(expr, element) || match_centered(expr, element);
}
