// Operations that keep the shape.
#include <math.h>

#include "tests/random/generator.h"

#define PICK(names) (names)[below(generator, COUNT_OF(names))]

static Term float_binary(Generator *generator, Term a, Term b) {
    int choice = below(generator, 10);
    if (choice < 5) {
        Term sum = binary(generator, choice < 4 ? "add" : "subtract", a, b);
        return summed(sum, a.bound + b.bound, a.error + b.error, 1);
    }
    if (choice < 8) {
        return summed(binary(generator, "multiply", a, b), a.bound * b.bound,
                      (a.bound * b.error) + (b.bound * a.error), 1);
    }
    return binary(generator, choice == 8 ? "maximum" : "minimum", a, b);
}

Term move_binary(Generator *generator, Term term) {
    static const char *const LOGICAL[] = {"and", "or", "xor", "maximum", "minimum"};
    static const char *const INTEGER[] = {"add",
                                          "add",
                                          "subtract",
                                          "multiply",
                                          "divide",
                                          "remainder",
                                          "maximum",
                                          "minimum",
                                          "and",
                                          "or",
                                          "xor",
                                          "shift_left",
                                          "shift_right_logical",
                                          "shift_right_arithmetic"};
    Term other = companion(generator, term.type);
    bool swaps = chance(generator, 30);
    Term a = swaps ? other : term;
    Term b = swaps ? term : other;
    if (element_is_float(term.type.element)) {
        return float_binary(generator, a, b);
    }
    return binary(generator, term.type.element == ELEMENT_I1 ? PICK(LOGICAL) : PICK(INTEGER), a, b);
}

Term move_unary(Generator *generator, Term term) {
    static const char *const FLOAT[] = {"negate", "abs", "floor", "sign"};
    static const char *const SIGNED[] = {"negate", "abs", "sign", "not", "popcnt"};
    static const char *const UNSIGNED[] = {"not", "count_leading_zeros"};
    const char *name = "not";
    if (element_is_float(term.type.element)) {
        name = FLOAT[below(generator, term.error > 0 ? 2 : COUNT_OF(FLOAT))];
    } else if (term.type.element != ELEMENT_I1) {
        name = element_is_signed(term.type.element) ? PICK(SIGNED) : PICK(UNSIGNED);
    }
    return emit(generator, name, &term, 1, "", term.type);
}

// Each function here has a slope of at most 1 where it is applied.
Term move_function(Generator *generator, Term term) {
    static const char *const BOUNDED[] = {"tanh", "logistic", "sine", "cosine"};
    static const char *const FROM_ONE[] = {"log", "sqrt", "rsqrt", "cbrt"};
    if (!element_is_float(term.type.element)) {
        term = as_float(generator, term);
    }
    int choice = below(generator, 3);
    if (choice == 0) {
        return rounded(emit(generator, PICK(BOUNDED), &term, 1, "", term.type), 1, term.error, 8);
    }
    Term size = emit(generator, "abs", &term, 1, "", term.type);
    if (choice == 1) {
        Term negative = emit(generator, "negate", &size, 1, "", term.type);
        return rounded(emit(generator, "exponential", &negative, 1, "", term.type), 1, term.error,
                       4);
    }
    Term above = binary(generator, "add", size, splat(generator, term.type, 1));
    return rounded(emit(generator, PICK(FROM_ONE), &above, 1, "", term.type), sqrt(term.bound + 1),
                   term.error, 6);
}

// A mask of positions, as causal attention has.
static Term position_mask(Generator *generator, TensorType type) {
    type.element = ELEMENT_I32;
    Term positions[2];
    for (int i = 0; i < 2; i++) {
        const char *details = TEXT("{iota_dimension = %d : i64}", below(generator, type.rank));
        if (is_static(&type)) {
            positions[i] = emit(generator, "iota", NULL, 0, details, type);
        } else {
            Term sizes = sizes_of(generator, type.dims, type.rank);
            positions[i] = emit(generator, "dynamic_iota", &sizes, 1, details, type);
        }
    }
    Term moved =
        binary(generator, "add", positions[1], splat(generator, type, below(generator, 5) - 2));
    return compare(generator, chance(generator, 50) ? "LE" : "NE", positions[0], moved);
}

Term move_select(Generator *generator, Term term) {
    static const char *const DIRECTIONS[] = {"EQ", "NE", "LT", "LE", "GT", "GE"};
    Term operands[3] = {{0}, term, companion(generator, term.type)};
    if (term.type.rank > 0 && chance(generator, 35)) {
        operands[0] = position_mask(generator, term.type);
    } else {
        Term a = made_exact(generator, term);
        Term b = made_exact(generator, companion(generator, term.type));
        operands[0] = compare(generator, PICK(DIRECTIONS), a, b);
    }
    return emit(generator, "select", operands, 3, "", term.type);
}

Term move_convert(Generator *generator, Term term) {
    ElementType element = pick_type(generator);
    if (element_is_float(element) || element_is_float(term.type.element)) {
        term = made_small(generator, term);
    }
    return rounded(emit(generator, "convert", &term, 1, "", retyped(term.type, element)), 7, 0, 0);
}

// A batch norm at inference, with weights along one dimension.
Term move_scale(Generator *generator, Term term) {
    int64_t place = term.type.rank > 0 ? below(generator, term.type.rank) : 0;
    if (term.type.rank == 0 || term.type.dims[place] == DYNAMIC_SIZE) {
        return term;
    }
    term = as_float(generator, term);
    enum { MEAN, VARIANCE, SCALE, SHIFT, COUNT };
    static const char *const NAMES[COUNT] = {"subtract", "divide", "multiply", "add"};
    TensorType channels = {term.type.element, 1, {term.type.dims[place]}};
    Term result = term;
    for (int i = 0; i < COUNT; i++) {
        Term weights = argument(generator, channels, 95);
        if (i == VARIANCE) {
            weights = binary(generator, "add", weights, splat(generator, channels, 4));
            weights = emit(generator, "sqrt", &weights, 1, "", channels);
        }
        result =
            binary(generator, NAMES[i], result, broadcast(generator, weights, term.type, &place));
    }
    return rounded(result, (3 * term.bound) + 12, 3 * term.error, 5);
}
