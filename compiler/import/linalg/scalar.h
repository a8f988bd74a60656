// What the arith, math and complex dialects share: operations on scalars, or on each element of
// tensors of one shape, which differ only in a Rule.
#pragma once

#include "compiler/import/linalg/linalg.h"

// How the types of an operation's operands and results relate.
typedef enum {
    TYPING_SAME,
    TYPING_TEST,    // the result holds i1
    TYPING_COMPARE, // the same, with a predicate
    TYPING_CAST,    // the result holds any of `result_kinds`
    TYPING_SELECT,
    TYPING_POWER, // the second operand holds integers
    TYPING_PART,  // from complex to real
    TYPING_WHOLE, // from real to complex
    TYPING_CARRY, // a second result holds i1
} Typing;

// `result` counts the operation's results.
typedef Number Formula(ExprPool *pool, const Operation *op, const Number *x, int result);

#define FORMULA(name)                                                                \
    static Number name(ExprPool *pool __attribute__((unused)),                       \
                       const Operation *op __attribute__((unused)), const Number *x, \
                       int result __attribute__((unused)))

// An operation's `detail`.
typedef struct {
    Formula *formula;
    Typing typing;
    bool is_unsigned;
    unsigned result_kinds;
    const char *predicates; // in the order of their numbers
} Rule;

enum { WHOLE = BOOLEANS | INTEGERS };

void scalar_parse(Parser *parser, Operation *op);
bool scalar_verify(const Operation *op);
TensorList scalar_translate(Importer *importer, const Operation *op);
int scalar_predicate(const Operation *op);
// The Function that is the operation's variant.
Number scalar_function(ExprPool *pool, const Operation *op, const Number *x, int result);

static inline const Rule *scalar_rule(const Operation *op) {
    return op->definition->detail;
}

// A row of a table. The last arguments are the members of its Rule.
#define SCALAR_OP(name, operands, results, elements, number, ...)                                \
    {                                                                                            \
        name, operands, results, 0, "*", scalar_verify, scalar_translate, .parse = scalar_parse, \
            .traits = TRAIT_SCALARS, .variant = (number), .kinds = (elements),                   \
            .detail = &(const Rule) {                                                            \
            __VA_ARGS__                                                                          \
        }                                                                                        \
    }
#define SCALAR_FUNCTION(name, operands, elements, function) \
    SCALAR_OP(name, operands, 1, elements, FUNCTION_##function, scalar_function)
