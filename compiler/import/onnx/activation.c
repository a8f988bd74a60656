#include "compiler/import/onnx/activation.h"

#include <strings.h>

#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/special.h"

static const Expr *softplus_of(ExprPool *pool, const Expr *x) {
    return ADD(WITH(MAXIMUM, x, 0), UNARY(LOG1P, UNARY(EXP, NEGATE(ABS(x)))));
}

static const Expr *ramp(ExprPool *pool, const Expr *x, double alpha, double beta) {
    return WITH(MAXIMUM, WITH(MINIMUM, PLUS(TIMES(x, alpha), beta), 1), 0);
}

// Name, number of parameters, their defaults, and the formula.
#define ACTIVATIONS(X)                                                                           \
    X(Affine, 2, 1, 0, PLUS(TIMES(x, alpha), beta))                                              \
    X(Celu, 1, 1, 0, SELECT(BELOW(x, 0), TIMES(UNARY(EXPM1, WITH(DIVIDE, x, alpha)), alpha), x)) \
    X(Elu, 1, 1, 0, SELECT(BELOW(x, 0), TIMES(UNARY(EXPM1, x), alpha), x))                       \
    X(HardSigmoid, 2, 0.2, 0.5, ramp(pool, x, alpha, beta))                                      \
    X(HardSwish, 0, 0, 0, MULTIPLY(x, ramp(pool, x, 1.0 / 6, 0.5)))                              \
    X(LeakyRelu, 1, 0.01, 0, SELECT(BELOW(x, 0), TIMES(x, alpha), x))                            \
    X(Mish, 0, 0, 0, MULTIPLY(x, UNARY(TANH, softplus_of(pool, x))))                             \
    X(ParametricSoftplus, 2, 1, 1, TIMES(softplus_of(pool, TIMES(x, beta)), alpha))              \
    X(QuickGelu, 1, 1.702, 0, MULTIPLY(x, special_logistic(pool, TIMES(x, alpha))))              \
    X(Reciprocal, 0, 0, 0, OVER(1, x))                                                           \
    X(Relu, 0, 0, 0, WITH(MAXIMUM, x, 0))                                                        \
    X(ScaledTanh, 2, 1, 1, TIMES(UNARY(TANH, TIMES(x, beta)), alpha))                            \
    X(Selu, 2, 1.6732632423543772, 1.0507009873554805,                                           \
      TIMES(SELECT(ABOVE(x, 0), x, TIMES(UNARY(EXPM1, x), alpha)), beta))                        \
    X(Sigmoid, 0, 0, 0, special_logistic(pool, x))                                               \
    X(Softplus, 0, 0, 0, softplus_of(pool, x))                                                   \
    X(Softsign, 0, 0, 0, DIVIDE(x, PLUS(ABS(x), 1)))                                             \
    X(Swish, 1, 1, 0, MULTIPLY(x, special_logistic(pool, TIMES(x, alpha))))                      \
    X(Tanh, 0, 0, 0, UNARY(TANH, x))                                                             \
    X(ThresholdedRelu, 1, 1, 0, SELECT(ABOVE(x, alpha), x, CONSTANT(x, 0)))

#define X(name, count, first, second, formula)                                                  \
    static const Expr *apply_##name(ExprPool *pool, const Expr *x, double alpha, double beta) { \
        (void)alpha;                                                                            \
        (void)beta;                                                                             \
        return formula;                                                                         \
    }
ACTIVATIONS(X)
#undef X

const Activation *activation_find(const char *name) {
#define X(name, count, first, second, formula) {#name, apply_##name, count, first, second},
    static const Activation ALL[] = {ACTIVATIONS(X)};
#undef X
    for (size_t i = 0; i < COUNT_OF(ALL); i++) {
        if (strcasecmp(ALL[i].name, name) == 0) {
            return &ALL[i];
        }
    }
    return NULL;
}
