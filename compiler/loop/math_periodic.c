// The trigonometric functions, and the remainder of floats.
#include <math.h>

#include "compiler/loop/math_functions.h"

// An angle as a number of quarter turns, of which only the low bits count, and what is left.
typedef struct {
    Value quarters; // an integer of the float's width
    Value rest;     // within about pi / 4 of zero
} Angle;

// A float that is not negative, as significand * 2^(exponent - bias - fraction bits).
typedef struct {
    Value significand, exponent;
} Unpacked;

enum { WORD_BITS = 32, MAX_WINDOW = 6 };

static Unpacked unpack(Kernel *kernel, Value a) {
    int places = float_format(a->type)->fraction_bits;
    Value bits = bits_of(kernel, a);
    Value exponent = with_integer(kernel, OP_SHIFT_RIGHT_LOGICAL, bits, places);
    exponent = with_integer(kernel, OP_MAXIMUM, exponent, 1);
    Value below = with_integer(kernel, OP_SUBTRACT, exponent, 1);
    return (Unpacked){subtract(kernel, bits, with_integer(kernel, OP_SHIFT_LEFT, below, places)),
                      exponent};
}

// While the number of quarter turns is below this, its products with the parts of pi are exact.
static double modest_limit(ElementType type) {
    return type == ELEMENT_F32 ? 0x1p12 : 0x1p23;
}

static Angle reduce_modest(Kernel *kernel, Value a) {
    const double *parts = float_format(a->type)->tables->half_pi_parts;
    Value shift = number(kernel, a, rounding_shift(a->type));
    Value shifted = times_plus(kernel, a, M_2_PI, shift);
    Value n = subtract(kernel, shifted, shift);
    Wide rest = {times_plus(kernel, n, -parts[0], a)};
    rest.low = with_float(kernel, OP_MULTIPLY, n, -parts[HALF_PI_PARTS - 1]);
    for (int i = 1; i < HALF_PI_PARTS - 1; i++) {
        rest = wide_add(kernel, rest, with_float(kernel, OP_MULTIPLY, n, -parts[i]));
    }
    Value quarters = bits_of(kernel, shifted);
    return (Angle){quarters, add(kernel, rest.high, rest.low)};
}

// Gives `count` words of TWO_OVER_PI from bit `position` on, which is at most `last_position`.
// Selects shift the table into place, so that lanes need no memory.
static void take_window(Kernel *kernel, Value position, int last_position, int count,
                        Value *window) {
    Value words[TWO_OVER_PI_WORDS];
    for (int i = 0; i < TWO_OVER_PI_WORDS; i++) {
        words[i] = loop_constant(kernel, ELEMENT_U32, TWO_OVER_PI[i]);
    }
    for (int step = 16; step > 0; step /= 2) {
        if (step * WORD_BITS > last_position) {
            continue;
        }
        Value bit = with_integer(kernel, OP_AND, position, (int64_t)step * WORD_BITS);
        Value moves = with_integer(kernel, OP_NOT_EQUAL, bit, 0);
        for (int i = 0; i < count + step; i++) {
            words[i] = loop_select(kernel, moves, words[i + step], words[i]);
        }
    }
    Value left = with_integer(kernel, OP_AND, position, WORD_BITS - 1);
    Value right = with_integer(kernel, OP_XOR, left, WORD_BITS - 1);
    for (int i = 0; i < count; i++) {
        Value low = with_integer(kernel, OP_SHIFT_RIGHT_LOGICAL, words[i + 1], 1);
        low = loop_binary(kernel, OP_SHIFT_RIGHT_LOGICAL, low, right);
        window[i] =
            loop_binary(kernel, OP_OR, loop_binary(kernel, OP_SHIFT_LEFT, words[i], left), low);
    }
}

// Adds factor * words to `sum`, dropping what overflows. All have the highest word first.
static void accumulate_product(Kernel *kernel, Value factor, const Value *words, int count,
                               Value *sum) {
    Value wide_factor = loop_convert(kernel, ELEMENT_U64, factor);
    Value carry = loop_integer(kernel, ELEMENT_U64, 0);
    for (int i = count - 1; i >= 0; i--) {
        Value product = multiply(kernel, wide_factor, loop_convert(kernel, ELEMENT_U64, words[i]));
        carry = add(kernel, carry, product);
        carry = add(kernel, carry, loop_convert(kernel, ELEMENT_U64, sum[i]));
        sum[i] = loop_convert(kernel, ELEMENT_U32, carry);
        carry = with_integer(kernel, OP_SHIFT_RIGHT_LOGICAL, carry, WORD_BITS);
    }
}

// The words after their first two bits, as a signed fraction. It is summed half a word at a time,
// so that each term is exact and nothing is lost where the first ones cancel.
static Wide fraction_of(Kernel *kernel, ElementType type, const Value *words, int count) {
    Value top = loop_bitcast(kernel, ELEMENT_I32, with_integer(kernel, OP_SHIFT_LEFT, words[0], 2));
    top = loop_convert(kernel, type, with_integer(kernel, OP_SHIFT_RIGHT_ARITHMETIC, top, 18));
    Wide sum = {with_float(kernel, OP_MULTIPLY, top, 0x1p-14)};
    sum.low = number(kernel, top, 0);
    for (int half = 1; half < (2 * count) - 1; half++) {
        Value bits = half % 2 ? with_integer(kernel, OP_AND, words[half / 2], 0xFFFF)
                              : with_integer(kernel, OP_SHIFT_RIGHT_LOGICAL, words[half / 2], 16);
        Value term = loop_convert(kernel, type, loop_bitcast(kernel, ELEMENT_I32, bits));
        sum = wide_add(kernel, sum,
                       with_float(kernel, OP_MULTIPLY, term, ldexp(1, -14 - (16 * half))));
    }
    return sum;
}

// Payne and Hanek's method: the bits of 2 / pi that would give whole turns are skipped, and the
// significand is multiplied by those that follow.
static Angle reduce_huge(Kernel *kernel, Value a) {
    const FloatFormat *format = float_format(a->type);
    int count = a->type == ELEMENT_F32 ? 3 : MAX_WINDOW;
    int offset = WORD_BITS - 2 - format->bias - format->fraction_bits;
    Unpacked parts = unpack(kernel, a);
    Value position = loop_convert(kernel, ELEMENT_U32, parts.exponent);
    position = with_integer(kernel, OP_ADD, position, offset);
    Value window[MAX_WINDOW];
    take_window(kernel, position, (2 * format->bias) + offset, count, window);

    Value turns[MAX_WINDOW];
    for (int i = 0; i < MAX_WINDOW; i++) {
        turns[i] = loop_integer(kernel, ELEMENT_U32, 0);
    }
    Value factor = loop_convert(kernel, ELEMENT_U32, parts.significand);
    accumulate_product(kernel, factor, window, count, turns);
    if (a->type == ELEMENT_F64) {
        factor = with_integer(kernel, OP_SHIFT_RIGHT_LOGICAL, parts.significand, WORD_BITS);
        accumulate_product(kernel, factor, window + 1, count - 1, turns);
    }
    Value quarters = with_integer(kernel, OP_ADD, turns[0], 1 << (WORD_BITS - 3));
    quarters = with_integer(kernel, OP_SHIFT_RIGHT_LOGICAL, quarters, WORD_BITS - 2);
    quarters = loop_convert(kernel, format->bits_type, quarters);
    Wide rest = fraction_of(kernel, a->type, turns, count);
    rest = wide_multiply(kernel, rest, wide_constant(kernel, a->type, format->tables->half_pi));
    return (Angle){quarters, add(kernel, rest.high, rest.low)};
}

// Of |x|. The rest is NaN unless x is finite.
static Angle reduce_angle(Kernel *kernel, Value x) {
    Value a = magnitude(kernel, x);
    Angle modest = reduce_modest(kernel, a);
    Value quarters = loop_variable(kernel, modest.quarters);
    Value rest = loop_variable(kernel, modest.rest);
    Value huge = float_with(kernel, OP_LESS, modest_limit(a->type), a);
    huge = loop_binary(kernel, OP_AND, huge, with_float(kernel, OP_LESS, a, INFINITY));
    loop_if(kernel, across_lanes(kernel, OP_OR, huge));
    Angle exact = reduce_huge(kernel, a);
    loop_set(kernel, quarters, loop_select(kernel, huge, exact.quarters, modest.quarters));
    loop_set(kernel, rest, loop_select(kernel, huge, exact.rest, modest.rest));
    loop_end(kernel);
    quarters = loop_get(kernel, quarters);
    return (Angle){quarters, loop_get(kernel, rest)};
}

// The sine of the angle turned on by `extra` quarters.
static Value sine_of(Kernel *kernel, Angle angle, int extra) {
    const MathTables *tables = float_format(angle.rest->type)->tables;
    Value sine = odd_series(kernel, angle.rest, &tables->sin);
    Value square = multiply(kernel, angle.rest, angle.rest);
    Value cosine = polynomial(kernel, square, &tables->cos);
    cosine = multiply_add(kernel, square, cosine, number(kernel, square, 1));

    Value quarters = with_integer(kernel, OP_ADD, angle.quarters, extra);
    Value even = with_integer(kernel, OP_EQUAL, with_integer(kernel, OP_AND, quarters, 1), 0);
    Value sign = with_integer(kernel, OP_SHIFT_LEFT, with_integer(kernel, OP_AND, quarters, 2),
                              element_info(quarters->type)->bits - 2);
    return flip_sign(kernel, loop_select(kernel, even, sine, cosine), sign);
}

Value math_sin(Kernel *kernel, Value x) {
    Value sine = sine_of(kernel, reduce_angle(kernel, x), 0);
    return flip_sign(kernel, sine, sign_bit(kernel, x));
}

Value math_cos(Kernel *kernel, Value x) {
    return sine_of(kernel, reduce_angle(kernel, x), 1);
}

Value math_tan(Kernel *kernel, Value x) {
    Angle angle = reduce_angle(kernel, x);
    Value sine = sine_of(kernel, angle, 0);
    Value tangent = divide(kernel, sine, sine_of(kernel, angle, 1));
    return flip_sign(kernel, tangent, sign_bit(kernel, x));
}

// quarters * pi / 2 - angle.
static Value reflect(Kernel *kernel, Value angle, int quarters) {
    const double *half_pi = float_format(angle->type)->tables->half_pi;
    Value less = with_float(kernel, OP_SUBTRACT, angle, quarters * half_pi[1]);
    return float_with(kernel, OP_SUBTRACT, quarters * half_pi[0], less);
}

Value math_atan2(Kernel *kernel, Value y, Value x) {
    Value rise = magnitude(kernel, y);
    Value run = magnitude(kernel, x);
    Value steep = loop_binary(kernel, OP_LESS, run, rise);
    Value least = loop_select(kernel, steep, run, rise);
    Value most = loop_select(kernel, steep, rise, run);
    Value slope = divide(kernel, least, most);
    // Two infinities make a diagonal, and two zeros lie on the axis.
    Value tie = loop_convert(kernel, x->type, with_float(kernel, OP_NOT_EQUAL, most, 0));
    slope = loop_select(kernel, loop_binary(kernel, OP_EQUAL, least, most), tie, slope);

    Value angle = odd_series(kernel, slope, &float_format(x->type)->tables->atan);
    angle = loop_select(kernel, steep, reflect(kernel, angle, 1), angle);
    Value backward = with_integer(kernel, OP_NOT_EQUAL, sign_bit(kernel, x), 0);
    angle = loop_select(kernel, backward, reflect(kernel, angle, 2), angle);
    return flip_sign(kernel, angle, sign_bit(kernel, y));
}

// (dividend * 2^places) modulo divisor, shifting in as many bits at a time as there is room for.
static Value shifted_remainder(Kernel *kernel, Value dividend, Value places, Value divisor,
                               int room) {
    Value longest = loop_convert(kernel, ELEMENT_I32, places);
    longest = loop_convert(kernel, ELEMENT_INDEX, across_lanes(kernel, OP_MAXIMUM, longest));
    Value end = with_integer(kernel, OP_ADD, longest, 1);
    Value remainder = loop_variable(kernel, loop_splat(kernel, dividend, places->lanes));
    Value left = loop_variable(kernel, places);
    Value first = loop_index(kernel, 0);
    loop_for(kernel, first, end, loop_index(kernel, room));
    Value before = loop_get(kernel, left);
    Value step = with_integer(kernel, OP_MINIMUM, before, room);
    Value shifted = loop_binary(kernel, OP_SHIFT_LEFT, loop_get(kernel, remainder), step);
    loop_set(kernel, remainder, loop_binary(kernel, OP_REMAINDER, shifted, divisor));
    loop_set(kernel, left, subtract(kernel, before, step));
    loop_end(kernel);
    return loop_get(kernel, remainder);
}

// The result is exact, so it is worked out on the significands as integers.
Value math_fmod(Kernel *kernel, Value x, Value y) {
    ElementType type = x->type;
    int fraction_bits = float_format(type)->fraction_bits;
    Value a = magnitude(kernel, x);
    Value b = magnitude(kernel, y);
    Value defined = with_float(kernel, OP_LESS, a, INFINITY);
    defined = loop_binary(kernel, OP_AND, defined, float_with(kernel, OP_LESS, 0, b));
    Value untouched = loop_binary(kernel, OP_LESS, a, b);

    Value one = number(kernel, x, 1);
    Unpacked dividend = unpack(kernel, loop_select(kernel, defined, a, one));
    Unpacked divisor = unpack(kernel, loop_select(kernel, defined, b, one));
    Value places = loop_binary(kernel, OP_MAXIMUM, dividend.exponent, divisor.exponent);
    places = subtract(kernel, places, divisor.exponent);
    Value remainder = shifted_remainder(kernel, dividend.significand, places, divisor.significand,
                                        element_info(type)->bits - fraction_bits - 1);

    Value result = loop_convert(kernel, type, remainder);
    result = with_float(kernel, OP_MULTIPLY, result, ldexp(1, -fraction_bits));
    result = multiply(kernel, result, power_of_two(kernel, type, divisor.exponent));
    result = flip_sign(kernel, result, sign_bit(kernel, x));
    result = loop_select(kernel, untouched, x, result);
    return loop_select(kernel, defined, result, number(kernel, x, NAN));
}
