#include "compiler/graph/block_format.h"

#include <string.h>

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
};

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
    return element->scale ? expr_multiply(pool, x, element->scale) : x;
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

bool expr_as_quantized(const Expr *expr, QuantizedElement *element) {
    if (!element_is_float(expr->type)) {
        return false;
    }
    for (int side = 0; expr->op == OP_MULTIPLY && side < 2; side++) {
        if (match_centered(expr->operands[side], element)) {
            element->scale = expr->operands[1 - side];
            return true;
        }
    }
    return match_centered(expr, element);
}
