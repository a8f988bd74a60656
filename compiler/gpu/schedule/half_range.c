#include "compiler/gpu/schedule/half_range.h"

#include "compiler/gpu/schedule/axis.h"
#include "compiler/gpu/schedule/words.h"

enum {
    MANTISSA_BITS = 23,
    EXPONENT_BIAS = 127,
    // The exponents of the peaks that need no scaling.
    MOST_EXPONENT = 14,
    LEAST_EXPONENT = -10,
    LEAST_SHIFT = -100,
};

static Value with_bits(Kernel *kernel, Op op, Value bits, int64_t constant) {
    return loop_binary(kernel, op, bits, loop_integer(kernel, bits->type, constant));
}

HalfRange half_range_start(Kernel *kernel) {
    HalfRange range = {loop_variable(kernel, loop_integer(kernel, ELEMENT_U32, 0))};
    range.shift = loop_variable(kernel, loop_integer(kernel, ELEMENT_I32, 0));
    return range;
}

// Times 2^shift with OP_ADD, and its inverse with OP_SUBTRACT.
static Value shifted(Kernel *kernel, HalfRange range, Op sign, Value floats) {
    if (!range.shift) {
        return floats;
    }
    Value bias = loop_integer(kernel, ELEMENT_I32, EXPONENT_BIAS);
    Value power = loop_binary(kernel, sign, bias, loop_get(kernel, range.shift));
    power =
        loop_bitcast(kernel, ELEMENT_F32, with_bits(kernel, OP_SHIFT_LEFT, power, MANTISSA_BITS));
    return loop_binary(kernel, OP_MULTIPLY, floats, power);
}

// The top byte of a peak is its biased exponent plus one, so what is not finite counts for nothing.
Value half_range_round(Kernel *kernel, HalfRange range, Value floats) {
    if (range.peak) {
        Value bits = with_bits(kernel, OP_SHIFT_LEFT, loop_bitcast(kernel, ELEMENT_U32, floats), 1);
        bits = with_bits(kernel, OP_ADD, bits, 1 << (MANTISSA_BITS + 1));
        loop_set(kernel, range.peak,
                 gpu_fold_lanes(kernel, OP_MAXIMUM, loop_get(kernel, range.peak), bits));
    }
    return gpu_round_to_words(kernel, kernel->matrices->left,
                              shifted(kernel, range, OP_SUBTRACT, floats));
}

Value half_range_restore(Kernel *kernel, HalfRange range, Value sums) {
    return shifted(kernel, range, OP_ADD, sums);
}

// A second attempt finds the same peaks, and so is the last.
Value half_ranges_attempt(Lowering *lowering, const HalfRange *ranges, int count) {
    Kernel *kernel = lowering->kernel;
    for (int i = 0; i < count; i++) {
        if (ranges[i].peak) {
            Value again = loop_variable(kernel, loop_integer(kernel, ELEMENT_I1, 1));
            lower_for(lowering, expr_size(lowering->pool, 2));
            loop_if(kernel, loop_get(kernel, again));
            return again;
        }
    }
    return NULL;
}

// Each subgroup stores the top byte of its peak, from word `start` on.
static void offer_peak(Lowering *lowering, HalfRange range, const Memory *words, int64_t start) {
    ExprPool *pool = lowering->pool;
    Kernel *kernel = lowering->kernel;
    Value peak =
        with_bits(kernel, OP_SHIFT_RIGHT_LOGICAL, loop_get(kernel, range.peak), MANTISSA_BITS + 1);
    peak = loop_convert(kernel, ELEMENT_I32, peak);
    for (int distance = 1; distance < kernel->target.subgroup; distance *= 2) {
        peak = loop_binary(kernel, OP_MAXIMUM, loop_swap(kernel, peak, distance), peak);
    }
    const Expr *subgroup = gpu_invocation(lowering);
    const Expr *member = gpu_take_digit(pool, &subgroup, expr_size(pool, kernel->target.subgroup));
    Value address = lower_expr(lowering, expr_plus(pool, subgroup, start));
    loop_store(kernel, words, address,
               lower_expr(lowering, expr_less(pool, member, expr_size(pool, 1))), peak);
}

// What makes a factor's peak fit, from its top byte: 0 if it does, or if all of the factor is zero.
static Value shift_for(Kernel *kernel, Value peak) {
    Value exponent = with_bits(kernel, OP_SUBTRACT, peak, 1 + EXPONENT_BIAS);
    Value shift = with_bits(kernel, OP_MAXIMUM,
                            with_bits(kernel, OP_SUBTRACT, exponent, MOST_EXPONENT), LEAST_SHIFT);
    Value is_tiny = with_bits(kernel, OP_LESS, exponent, LEAST_EXPONENT);
    is_tiny = loop_binary(kernel, OP_AND, is_tiny,
                          loop_unary(kernel, OP_NOT, with_bits(kernel, OP_LESS_EQUAL, peak, 1)));
    return loop_select(kernel, is_tiny, shift, with_bits(kernel, OP_MAXIMUM, shift, 0));
}

void half_ranges_accept(Lowering *lowering, const HalfRange *ranges, int count, Value again,
                        const Memory *words) {
    Kernel *kernel = lowering->kernel;
    if (!again) {
        return;
    }
    int subgroups = kernel->invocations / (int)kernel->target.subgroup;
    for (int i = 0; i < count; i++) {
        if (ranges[i].peak) {
            offer_peak(lowering, ranges[i], words, (int64_t)i * subgroups);
        }
    }
    gpu_barrier(lowering);
    Value changed = loop_integer(kernel, ELEMENT_I1, 0);
    for (int i = 0; i < count; i++) {
        if (ranges[i].peak) {
            Value peaks = loop_load(kernel, words, loop_index(kernel, (int64_t)i * subgroups), NULL,
                                    subgroups);
            Value shift = shift_for(kernel, gpu_fold_lanes(kernel, OP_MAXIMUM, NULL, peaks));
            Value differs =
                loop_binary(kernel, OP_NOT_EQUAL, loop_get(kernel, ranges[i].shift), shift);
            changed = loop_binary(kernel, OP_OR, differs, changed);
            loop_set(kernel, ranges[i].shift, shift);
        }
    }
    gpu_barrier(lowering);
    loop_set(kernel, again, changed);
    loop_if(kernel, loop_unary(kernel, OP_NOT, changed));
}

void half_ranges_end(Lowering *lowering, Value again) {
    for (int open = 0; again && open < 3; open++) {
        lower_end(lowering);
    }
}
