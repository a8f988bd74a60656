#include "compiler/graph/block_format.h"

#include <assert.h>
#include <string.h>

#include "compiler/graph/block_rounding.h"

static const int8_t IQ4_LEVELS[BLOCK_LEVELS] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                1,    13,   25,  38,  53,  69,  89,  113};
static const int8_t DOUBLED_FP4[BLOCK_LEVELS] = {0, 1,  2,  3,  4,  6,  8,  12,
                                                 0, -1, -2, -3, -4, -6, -8, -12};

// The start of a block whose eight groups each have a scale and a minimum.
#define SIX_BIT_GROUPS                                                                \
    .group = 32, .scale = {BLOCK_F16}, .minimum = {BLOCK_F16, 2},                     \
    .scales = {{{4, 6, 4, .end = 4}, {12, 4, 4, 0, 0, 4, 8}, {4, 2, 4, 6, 4, 4, 8}}}, \
    .minimums = {{{8, 6, 4, .end = 4}, {12, 4, 4, 4, 0, 4, 8}, {8, 2, 4, 6, 4, 4, 8}}}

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
    {"q8_0", 8, true, .block = 32, .bytes = 34, .scale = {BLOCK_F16}, .codes = {{{2, 8, 32}}},
     .ggml_type = 8, .round = round_q8_0},
    {"q4_0", 4, false, .zero = 8, .block = 32, .bytes = 18, .scale = {BLOCK_F16},
     .codes = {{{2, 4, 16}}}, .ggml_type = 2, .round = round_q4_0},
    {"q4_k", 4, false, .block = 256, .bytes = 144, SIX_BIT_GROUPS, .codes = {{{16, 4, 32}}},
     .ggml_type = 12, .round = round_q4_k, .fallback = "q8_0"},
    {"q4_1", 4, false, .block = 32, .bytes = 20, .scale = {BLOCK_F16},
     .minimum = {BLOCK_NEGATED_F16, 2}, .codes = {{{4, 4, 16}}}, .ggml_type = 3},
    {"q5_0", 5, false, .zero = 16, .block = 32, .bytes = 22, .scale = {BLOCK_F16},
     .codes = {{{6, 4, 16}, {2, 1, 1, .place = 4}}}, .ggml_type = 6},
    {"q5_1", 5, false, .block = 32, .bytes = 24, .scale = {BLOCK_F16},
     .minimum = {BLOCK_NEGATED_F16, 2}, .codes = {{{8, 4, 16}, {4, 1, 1, .place = 4}}},
     .ggml_type = 7},
    {"q2_k", 2, false, .block = 256, .bytes = 84, .group = 16, .scale = {BLOCK_F16, 80},
     .minimum = {BLOCK_F16, 82}, .codes = {{{16, 2, 32}}}, .scales = {{{0, 4, 16}}},
     .minimums = {{{0, 4, 16, .shift = 4}}}, .ggml_type = 10},
    {"q3_k", 3, false, .zero = 4, .block = 256, .bytes = 110, .group = 16,
     .scale = {BLOCK_F16, 108}, .codes = {{{32, 2, 32}, {0, 1, 32, .place = 2}}},
     .scales = {{{96, 4, 8}, {104, 2, 4, .place = 4}}}, .scales_zero = 32, .ggml_type = 11},
    {"q5_k", 5, false, .block = 256, .bytes = 176, SIX_BIT_GROUPS,
     .codes = {{{48, 4, 32}, {16, 1, 32, .place = 4}}}, .ggml_type = 13},
    {"q6_k", 6, false, .zero = 32, .block = 256, .bytes = 210, .group = 16,
     .scale = {BLOCK_F16, 208}, .codes = {{{0, 4, 64}, {128, 2, 32, .place = 4}}},
     .scales = {{{192, 8, 16}}}, .ggml_type = 14},
    {"iq4_nl", 8, true, .block = 32, .bytes = 18, .scale = {BLOCK_F16}, .codes = {{{2, 4, 16}}},
     .levels = IQ4_LEVELS, .ggml_type = 20},
    {"iq4_xs", 8, true, .block = 256, .bytes = 136, .group = 32, .scale = {BLOCK_F16},
     .codes = {{{8, 4, 16}}}, .scales = {{{4, 4, 1}, {2, 2, 1, .place = 4}}}, .scales_zero = 32,
     .levels = IQ4_LEVELS, .ggml_type = 23},
    {"mxfp4", 8, true, .block = 32, .bytes = 17, .scale = {BLOCK_EXPONENT}, .codes = {{{1, 4, 16}}},
     .levels = DOUBLED_FP4, .ggml_type = 39},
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

const BlockFormat *block_format_of_ggml(int64_t type) {
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        if (FORMATS[i].block && FORMATS[i].ggml_type == type) {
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

int block_format_stored_bits(const BlockFormat *format) {
    return format->levels ? __builtin_ctz(BLOCK_LEVELS) : format->bits;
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
        write_f16(numbers.scale, bytes + format->scale.offset);
        if (format->minimum.kind) {
            write_f16(numbers.minimum, bytes + format->minimum.offset);
        }
        write_field(&format->codes, numbers.codes, format->block, bytes);
        write_field(&format->scales, numbers.scales, groups, bytes);
        write_field(&format->minimums, numbers.minimums, groups, bytes);
    }
}

// Each four levels are the bytes of a word.
const Expr *expr_level(ExprPool *pool, const BlockFormat *format, const Expr *number) {
    const Expr *word = NULL;
    for (int first = BLOCK_LEVELS - 4; first >= 0; first -= 4) {
        int32_t bytes = 0;
        memcpy(&bytes, format->levels + first, sizeof bytes);
        const Expr *own = expr_integer(pool, ELEMENT_I32, bytes);
        const Expr *is_here = expr_less(pool, number, expr_integer(pool, ELEMENT_I32, first + 4));
        word = word ? expr_select(pool, is_here, own, word) : own;
    }
    const Expr *three = expr_integer(pool, ELEMENT_I32, 3);
    const Expr *top = expr_integer(pool, ELEMENT_I32, 24);
    const Expr *shift = expr_binary(pool, OP_SHIFT_LEFT, expr_and(pool, number, three), three);
    word = expr_binary(pool, OP_SHIFT_LEFT, word, expr_subtract(pool, top, shift));
    return expr_binary(pool, OP_SHIFT_RIGHT_ARITHMETIC, word, top);
}

const Expr *expr_level_number(ExprPool *pool, const BlockFormat *format, const Expr *code) {
    if (!format->levels) {
        return NULL;
    }
    ExprList parts = {0};
    expr_list_parts(pool, &code, 1, &parts);
    FOR_EACH (part, parts) {
        const Expr *number = (*part)->op == OP_LESS ? (*part)->operands[0] : NULL;
        if (number && number->type == ELEMENT_I32 &&
            expr_convert(pool, code->type, expr_level(pool, format, number)) == code) {
            return number;
        }
    }
    return NULL;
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
