#include "compiler/gpu/schedule/words.h"

#include "compiler/gpu/schedule/axis.h"
#include "compiler/graph/polynomial.h"
#include "compiler/loop/arithmetic.h"

enum { MANTISSA_BITS = 23, EXPONENT_BIAS = 127, MOST_JOINED = 32 };

bool gpu_varies(ExprPool *pool, const Expr *expr, const Expr *counter) {
    return expr && expr_replace(pool, expr, counter, expr_size(pool, 0)) != expr;
}

const Expr *gpu_place(ExprPool *pool, int count) {
    return expr_counter(pool, OP_LANE, 1, expr_size(pool, count));
}

const Expr *gpu_with_word(ExprPool *pool, Op op, const Expr *word, int64_t constant) {
    bool shifts = op == OP_SHIFT_LEFT || op == OP_SHIFT_RIGHT_LOGICAL;
    return shifts && !constant
               ? word
               : expr_binary(pool, op, word, expr_integer(pool, ELEMENT_I32, constant));
}

static const Expr *shift_of(ExprPool *pool, const Expr *number, int bits) {
    return expr_convert(pool, ELEMENT_I32, expr_times(pool, number, bits));
}

static ElementType bits_type(ElementType type) {
    return element_info(type)->bytes == 1 ? ELEMENT_U8 : ELEMENT_U16;
}

// The word that holds the element at `address` of a load's tensor.
static const Expr *load_word(ExprPool *pool, const Expr *load, const Expr *address) {
    const Expr *count = expr_size(pool, WORD_BYTES / element_info(load->type)->bytes);
    return expr_load_as(pool, ELEMENT_I32, load->tensor, expr_divide(pool, address, count),
                        load->operands[1]);
}

const Expr *gpu_load_by_word(ExprPool *pool, const Expr *load) {
    int bytes = element_info(load->type)->bytes;
    const Expr *number =
        expr_remainder(pool, load->operands[0], expr_size(pool, WORD_BYTES / bytes));
    const Expr *word = load_word(pool, load, load->operands[0]);
    word =
        expr_binary(pool, OP_SHIFT_RIGHT_LOGICAL, word, shift_of(pool, number, bytes * BYTE_BITS));
    return expr_bitcast(pool, load->type, expr_convert(pool, bits_type(load->type), word));
}

const Expr *gpu_packed_byte(ExprPool *pool, const Expr *word, const Expr *number) {
    const Expr *shift = shift_of(pool, number, BYTE_BITS);
    return expr_convert(pool, ELEMENT_I8, expr_binary(pool, OP_SHIFT_RIGHT_LOGICAL, word, shift));
}

static bool is_packed_byte(const Expr *byte) {
    const Expr *shifted = byte->op == OP_CONVERT ? byte->operands[0] : NULL;
    return shifted && byte->type == ELEMENT_I8 && shifted->op == OP_SHIFT_RIGHT_LOGICAL &&
           shifted->type == ELEMENT_I32 && shifted->operands[1]->op == OP_CONVERT &&
           shifted->operands[1]->operands[0]->type == ELEMENT_INDEX;
}

const Expr *gpu_packed_word(ExprPool *pool, const Expr *factor) {
    ExprList parts = {0};
    expr_list_parts(pool, &factor, 1, &parts);
    FOR_EACH (part, parts) {
        if (is_packed_byte(*part) && (*part)->steps && (*part)->indices) {
            return (*part)->operands[0]->operands[0];
        }
    }
    return NULL;
}

// NULL unless the elements are one word already.
static const Expr *whole_word(ExprPool *pool, const Expr *narrow, const Expr *place) {
    if (narrow->op == OP_LOAD && !gpu_varies(pool, narrow->operands[1], place)) {
        const Expr *first = expr_subtract(pool, narrow->operands[0], place);
        bool is_aligned = expr_is(expr_remainder(pool, first, place->operands[0]), 0);
        return is_aligned && !gpu_varies(pool, first, place) ? load_word(pool, narrow, first)
                                                             : NULL;
    }
    const Expr *word = is_packed_byte(narrow) ? narrow->operands[0]->operands[0] : NULL;
    return word && narrow == gpu_packed_byte(pool, word, place) && !gpu_varies(pool, word, place)
               ? word
               : NULL;
}

const Expr *gpu_word(ExprPool *pool, const Expr *narrow, const Expr *place) {
    const Expr *word = whole_word(pool, narrow, place);
    const Expr *const *operands = narrow->operands;
    if (word) {
        return word;
    }
    if (narrow->op == OP_BITCAST) {
        return gpu_word(pool, operands[0], place);
    }
    if (narrow->op == OP_SELECT && !gpu_varies(pool, operands[0], place)) {
        word = gpu_word(pool, operands[1], place);
        return expr_select(pool, operands[0], word, gpu_word(pool, operands[2], place));
    }
    if (narrow->op == OP_XOR) {
        word = gpu_word(pool, operands[0], place);
        return expr_binary(pool, OP_XOR, word, gpu_word(pool, operands[1], place));
    }
    int bits = element_info(narrow->type)->bytes * BYTE_BITS;
    narrow = expr_convert(pool, ELEMENT_I32, expr_bitcast(pool, bits_type(narrow->type), narrow));
    word = expr_replace(pool, narrow, place, expr_size(pool, 0));
    for (int64_t i = 1; i <= place->max; i++) {
        const Expr *element = expr_replace(pool, narrow, place, expr_size(pool, i));
        word =
            expr_binary(pool, OP_OR, word, gpu_with_word(pool, OP_SHIFT_LEFT, element, i * bits));
    }
    return word;
}

// The byte, plus 128, becomes the low bits of a float whose unit lies where the byte starts.
static const Expr *byte_as_float(ExprPool *pool, const Expr *word, int number) {
    word = gpu_with_word(pool, OP_XOR, word, 0x80808080);
    word = number < 2 ? word
                      : gpu_with_word(pool, OP_SHIFT_RIGHT_LOGICAL, word, 2 * (int64_t)BYTE_BITS);
    int start = number % 2 * BYTE_BITS;
    int64_t exponent = MANTISSA_BITS - start;
    word = gpu_with_word(pool, OP_AND, word, UINT8_MAX << start);
    word = gpu_with_word(pool, OP_OR, word, (exponent + EXPONENT_BIAS) << MANTISSA_BITS);
    return expr_subtract(pool, expr_bitcast(pool, ELEMENT_F32, word),
                         expr_float(pool, ELEMENT_F32, (1 << exponent) - INT8_MIN));
}

const Expr *gpu_packed_float(ExprPool *pool, const Expr *factor, const Expr *place, int number) {
    ExprList parts = {0};
    expr_list_parts(pool, &factor, 1, &parts);
    FOR_EACH (each, parts) {
        const Expr *part = *each;
        const Expr *word = part->op == OP_CONVERT && part->type == ELEMENT_F32 &&
                                   part->operands[0]->op == OP_CODE &&
                                   is_packed_byte(code_integer(part->operands[0]))
                               ? whole_word(pool, code_integer(part->operands[0]), place)
                               : NULL;
        factor =
            word ? expr_replace(pool, factor, part, byte_as_float(pool, word, number)) : factor;
    }
    return expr_replace(pool, factor, place, expr_size(pool, number));
}

bool gpu_as_bytes(const Expr *factor, QuantizedElement *element) {
    if (factor->type == ELEMENT_I32 && factor->op == OP_CONVERT) {
        *element = (QuantizedElement){.code = factor->operands[0]};
    } else if (factor->type != ELEMENT_F32 || !expr_as_quantized(factor, element) ||
               !element->format) {
        return false;
    }
    return element->code->type == ELEMENT_I8;
}

bool gpu_shares_scale(ExprPool *pool, const QuantizedElement *element, const Expr *counter) {
    return !gpu_varies(pool, element->scale, counter) &&
           !gpu_varies(pool, element->zero, counter) &&
           !gpu_varies(pool, element->minimum, counter);
}

const Expr *gpu_subtrahend(ExprPool *pool, const QuantizedElement *element) {
    const Expr *zero = element->zero;
    zero = zero && element->scale ? expr_multiply(pool, zero, element->scale) : zero;
    if (zero && element->minimum) {
        return expr_add(pool, zero, element->minimum);
    }
    return zero ? zero : element->minimum;
}

int gpu_scaled_block(ExprPool *pool, const QuantizedElement sides[2], const Expr *step) {
    for (int block = 32; block >= 16 && step->op == OP_STEP; block /= 2) {
        const Expr *place = gpu_place(pool, block);
        const Expr *blocks = expr_divide(pool, step->operands[0], place->operands[0]);
        const Expr *first =
            expr_times(pool, expr_counter(pool, OP_STEP, (int)step->value, blocks), block);
        const Expr *parts[] = {sides[0].scale, sides[0].offset, sides[1].scale, sides[1].zero,
                               sides[1].minimum};
        bool shared = expr_times(pool, blocks, block) == step->operands[0];
        for (size_t i = 0; i < COUNT_OF(parts); i++) {
            const Expr *part = expr_replace(pool, parts[i], step, expr_add(pool, first, place));
            shared &= !gpu_varies(pool, part, place);
        }
        if (shared) {
            return block;
        }
    }
    return 0;
}

static Value signed_byte(Kernel *kernel, Value word, int64_t number) {
    Value shift = loop_integer(kernel, ELEMENT_I32, (WORD_BYTES - 1 - number) * BYTE_BITS);
    word = loop_binary(kernel, OP_SHIFT_LEFT, word, shift);
    shift = loop_integer(kernel, ELEMENT_I32, (int64_t)(WORD_BYTES - 1) * BYTE_BITS);
    return loop_binary(kernel, OP_SHIFT_RIGHT_ARITHMETIC, word, shift);
}

Value gpu_dot(Kernel *kernel, Value a, Value b, Value sum) {
    const MatrixInstruction *instruction =
        matrix_instruction_held(&kernel->target, MATRIX_IN_WORDS, ELEMENT_I8);
    if (instruction) {
        int lanes = a->lanes > b->lanes ? a->lanes : b->lanes;
        return loop_dot(kernel, instruction, a, b, loop_splat(kernel, sum, lanes));
    }
    for (int i = 0; i < WORD_BYTES; i++) {
        Value left = signed_byte(kernel, a, i);
        Value product = loop_binary(kernel, OP_MULTIPLY, left, signed_byte(kernel, b, i));
        sum = loop_binary(kernel, OP_ADD, product, sum);
    }
    return sum;
}

Value gpu_join(Kernel *kernel, const Value *scalars, int count) {
    int picks[MOST_JOINED] = {0};
    Value vector = scalars[0];
    for (int i = 1; i < count; i++) {
        picks[i] = i;
        vector = loop_shuffle(kernel, vector, scalars[i], picks, i + 1);
    }
    return vector;
}

Value gpu_round_to_words(Kernel *kernel, ElementType type, Value floats) {
    if (type == ELEMENT_F16) {
        return loop_regroup(kernel, ELEMENT_I32, loop_convert(kernel, ELEMENT_F16, floats));
    }
    Value rounded = loop_compute(kernel, OP_CONVERT, type, ELEMENT_F32, (Value[3]){floats});
    rounded = loop_bitcast(kernel, ELEMENT_I32, rounded);
    Value words[MOST_JOINED] = {0};
    for (int i = 0; i < floats->lanes; i += 2) {
        Value low = gpu_lane(kernel, rounded, i);
        low = loop_binary(kernel, OP_SHIFT_RIGHT_LOGICAL, low, loop_integer(kernel, low->type, 16));
        words[i / 2] = loop_binary(kernel, OP_OR, low, gpu_lane(kernel, rounded, i + 1));
    }
    return gpu_join(kernel, words, floats->lanes / 2);
}
