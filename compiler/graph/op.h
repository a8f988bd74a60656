// The scalar operations, shared by the graph's expressions and the loop IR, and what they mean.
//
// Operands have the result's type, except where a comment says otherwise. Integers wrap. Floats
// follow IEEE 754, and a 16-bit float is rounded after each operation. On i1, add and maximum are
// or, and multiply and minimum are and. There are no complex numbers: importers split them.
#pragma once

#include "base/element.h"

// Name, spelling, number of operands (-1: it varies), and cost in rough instructions.
#define OPS(X)                                                                                  \
    /* Leaves and reads, described in expr.h. */                                                \
    X(CONSTANT, "constant", 0, 0)                                                               \
    X(SYMBOL, "symbol", 0, 0)                                                                   \
    X(INDEX, "index", 1, 0)                                                                     \
    X(STEP, "step", 1, 0)                                                                       \
    X(STATE, "state", 0, 0)                                                                     \
    X(ITEM, "item", 0, 0)                                                                       \
    X(READ, "read", -1, 1)                                                                      \
    X(LOAD, "load", 2, 1)                                                                       \
    X(LANE, "lane", 1, 0)                                                                       \
    X(VALUE, "value", -1, 0)                                                                    \
    /* Any type. */                                                                             \
    X(ADD, "add", 2, 1)                                                                         \
    X(SUBTRACT, "subtract", 2, 1)                                                               \
    X(MULTIPLY, "multiply", 2, 1)                                                               \
    /* Integers truncate. x / 0 is all ones and x % 0 is x; MIN / -1 is MIN, remainder 0. On */ \
    /* floats, remainder is C's fmod. On index both round down, and a divisor below 1 is 1. */  \
    X(DIVIDE, "divide", 2, 4)                                                                   \
    X(REMAINDER, "remainder", 2, 30)                                                            \
    /* NaN if either is, and -0 is below +0. */                                                 \
    X(MAXIMUM, "maximum", 2, 1)                                                                 \
    X(MINIMUM, "minimum", 2, 1)                                                                 \
    X(NEGATE, "negate", 1, 1)                                                                   \
    X(ABS, "abs", 1, 1)                                                                         \
    /* Two operands of one type give i1. With a NaN, only not_equal holds. */                   \
    X(EQUAL, "equal", 2, 1)                                                                     \
    X(NOT_EQUAL, "not_equal", 2, 1)                                                             \
    X(LESS, "less", 2, 1)                                                                       \
    X(LESS_EQUAL, "less_equal", 2, 1)                                                           \
    /* The first operand is i1. Both others are evaluated. */                                   \
    X(SELECT, "select", 3, 1)                                                                   \
    /* From any type. To i1: whether it is not zero. Float to integer truncates and */          \
    /* saturates, and NaN gives 0. Integer to index saturates, far beyond any size. */          \
    X(CONVERT, "convert", 1, 1)                                                                 \
    /* From a type of the same width. */                                                        \
    X(BITCAST, "bitcast", 1, 0)                                                                 \
    /* On i32, the first operand: an element of a quantised tensor. See block_format.h. */      \
    X(CODE, "code", 3, 0)                                                                       \
    /* Integers, and i1 for the first four. A shift's amount is unsigned, and one of the */     \
    /* width or more shifts everything out. */                                                  \
    X(AND, "and", 2, 1)                                                                         \
    X(OR, "or", 2, 1)                                                                           \
    X(XOR, "xor", 2, 1)                                                                         \
    X(NOT, "not", 1, 1)                                                                         \
    X(SHIFT_LEFT, "shift_left", 2, 1)                                                           \
    X(SHIFT_RIGHT_LOGICAL, "shift_right_logical", 2, 1)                                         \
    X(SHIFT_RIGHT_ARITHMETIC, "shift_right_arithmetic", 2, 1)                                   \
    X(POPULATION_COUNT, "population_count", 1, 4)                                               \
    X(LEADING_ZEROS, "leading_zeros", 1, 4)                                                     \
    /* Floats. multiply_add is a * b + c, rounded once or twice. */                             \
    X(MULTIPLY_ADD, "multiply_add", 3, 1)                                                       \
    X(FLOOR, "floor", 1, 1)                                                                     \
    X(CEIL, "ceil", 1, 1)                                                                       \
    X(ROUND_EVEN, "round_even", 1, 1)                                                           \
    X(SQRT, "sqrt", 1, 6)                                                                       \
    /* Floats, as in C's math library. rsqrt is 1 / sqrt. */                                    \
    X(RSQRT, "rsqrt", 1, 10)                                                                    \
    X(CBRT, "cbrt", 1, 30)                                                                      \
    X(EXP, "exp", 1, 15)                                                                        \
    X(EXPM1, "expm1", 1, 20)                                                                    \
    X(LOG, "log", 1, 20)                                                                        \
    X(LOG1P, "log1p", 1, 25)                                                                    \
    X(POWER, "power", 2, 70)                                                                    \
    X(SIN, "sin", 1, 30)                                                                        \
    X(COS, "cos", 1, 30)                                                                        \
    X(TAN, "tan", 1, 40)                                                                        \
    X(ATAN2, "atan2", 2, 40)                                                                    \
    X(TANH, "tanh", 1, 20)                                                                      \
    X(ERF, "erf", 1, 25)                                                                        \
    X(ERFC, "erfc", 1, 35)                                                                      \
    /* For a softmax in f32. fast_max may give either operand if they are equal */              \
    /* or unordered. fast_exp is exp of what is not positive, and may give 0 for a denormal. */ \
    X(FAST_MAX, "fast_max", 2, 1)                                                               \
    X(FAST_EXP, "fast_exp", 1, 12)

typedef enum {
#define X(name, spelling, arity, cost) OP_##name,
    OPS(X)
#undef X
} Op;

typedef struct {
    const char *name;
    int arity;
    int cost;
} OpInfo;

const OpInfo *op_info(Op op);
bool op_parse(Bytes name, Op *op);
bool op_is_comparison(Op op);
// Whether its result is the same on every machine, which those of the math library are not.
bool op_is_exact(Op op);
