#include "compiler/cpu/schedule/code_layout.h"

#include "base/integer.h"

typedef struct {
    int least, most;
} CodeRange;

static CodeRange range_of(const BlockFormat *format) {
    if (format->levels) {
        CodeRange range = {INT8_MAX, INT8_MIN};
        for (int i = 0; i < BLOCK_LEVELS; i++) {
            range.least = (int)smaller(range.least, format->levels[i]);
            range.most = (int)larger(range.most, format->levels[i]);
        }
        return range;
    }
    int count = 1 << format->bits;
    CodeRange range = {format->is_signed ? -count / 2 : 0};
    range.most = range.least + count - 1;
    return range;
}

// A sum of 16 bits takes two products at each turn.
static int turns_in_16_bits(CodeRange range) {
    return INT16_MAX / (2 * -INT8_MIN * (range.most - range.least));
}

static const MatrixInstruction *best_instruction(const Target *target, CodeRange range) {
    static const ElementType CHOICES[][3] = {
        {ELEMENT_I8, ELEMENT_I8, ELEMENT_I32},
        {ELEMENT_I8, ELEMENT_U8, ELEMENT_I32},
        {ELEMENT_I8, ELEMENT_U8, ELEMENT_I16},
        {ELEMENT_I16, ELEMENT_I16, ELEMENT_I32},
    };
    const MatrixInstruction *found = NULL;
    for (size_t i = 0; !found && i < COUNT_OF(CHOICES); i++) {
        if (CHOICES[i][2] == ELEMENT_I32 || turns_in_16_bits(range) > 0) {
            found = matrix_instruction_find(target, CHOICES[i][0], CHOICES[i][1], CHOICES[i][2]);
        }
    }
    return found;
}

CodeLayout code_layout(const Target *target, const QuantizedElement *right, bool in_integers) {
    const BlockFormat *format = right->format;
    CodeRange range = range_of(format);
    int bits = block_format_stored_bits(format);
    int low = 1 << (31 - __builtin_clz((unsigned)bits));
    CodeLayout layout = {format, NULL, 1, {low, bits - low}};
    if (in_integers) {
        layout.instruction = best_instruction(target, range);
        layout.depth = layout.instruction->depth;
        layout.is_signed = layout.instruction->right == ELEMENT_I8 &&
                           (format->levels || range.most - range.least > INT8_MAX);
        layout.most_turns = layout.instruction->sum == ELEMENT_I16 ? turns_in_16_bits(range) : 0;
    } else if (!format->levels) {
        // Signed operands need no zero point if it is the middle of their range.
        bool is_centered = right->zero && expr_is_constant(right->zero) &&
                           element_to_double(ELEMENT_F32, right->zero->value) == 1 << (bits - 1);
        layout.is_signed = bits == low && (format->is_signed || is_centered);
    }
    int middle = format->levels ? -range.least : 1 << (bits - 1);
    layout.bias = -range.least - (layout.is_signed ? middle : 0);
    return layout;
}

int code_layout_run(const CodeLayout *layout) {
    return WORD_BITS / layout->planes[layout->planes[1] > 0];
}

const Expr *code_shift(ExprPool *pool, const CodeLayout *layout, int plane, const Expr *number) {
    const Expr *depth = expr_size(pool, layout->depth);
    const Expr *part =
        expr_times(pool, expr_remainder(pool, number, depth), WORD_BITS / layout->depth);
    return expr_add(pool, part,
                    expr_times(pool, expr_divide(pool, number, depth), layout->planes[plane]));
}

const Expr *code_zero(ExprPool *pool, const CodeLayout *layout, const QuantizedElement *right) {
    const Expr *zero = expr_integer(pool, ELEMENT_F32, layout->bias);
    if (right->zero) {
        zero = layout->bias ? expr_add(pool, right->zero, zero) : right->zero;
    }
    return zero == expr_integer(pool, ELEMENT_F32, 0) ? NULL : zero;
}
