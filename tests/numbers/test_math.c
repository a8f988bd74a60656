// Sweeps the generated math functions against libm at a higher precision, and prints the worst
// error of each. An argument picks tests by pattern, such as "f32*v4".
#include <float.h>
#include <math.h>
#include <stdio.h>

#include "tests/numbers/rig.h"
#include "tests/random.h"

static double reciprocal_root(double x) {
    return 1 / sqrt(x);
}

static long double long_reciprocal_root(long double x) {
    return 1 / sqrtl(x);
}

static double quotient(double x, double y) {
    return x / y;
}

static long double long_quotient(long double x, long double y) {
    return x / y;
}

typedef struct {
    Op op;
    double (*unary)(double);
    long double (*long_unary)(long double);
    double (*binary)(double, double);
    long double (*long_binary)(long double, long double);
    double exponent; // of a power, if it is not 0, as a constant
} Function;

static const Function FUNCTIONS[] = {
    // A GPU does not round these two exactly.
    {OP_DIVIDE, NULL, NULL, quotient, long_quotient},
    {OP_SQRT, sqrt, sqrtl},
    {OP_RSQRT, reciprocal_root, long_reciprocal_root},
    {OP_CBRT, cbrt, cbrtl},
    {OP_EXP, exp, expl},
    {OP_EXPM1, expm1, expm1l},
    {OP_LOG, log, logl},
    {OP_LOG1P, log1p, log1pl},
    {OP_SIN, sin, sinl},
    {OP_COS, cos, cosl},
    {OP_TAN, tan, tanl},
    {OP_TANH, tanh, tanhl},
    {OP_ERF, erf, erfl},
    {OP_ERFC, erfc, erfcl},
    {OP_ATAN2, NULL, NULL, atan2, atan2l},
    {OP_POWER, NULL, NULL, pow, powl},
    {OP_POWER, NULL, NULL, pow, powl, -0.5},
    {OP_POWER, NULL, NULL, pow, powl, 4},
};

// They go in with both signs, and in all pairs. Two lie very near multiples of pi / 2.
static const double SPECIALS[] = {
    0,
    1,
    2,
    3,
    0.5,
    2.5,
    0x1p24 - 1,
    0x1p53 - 1,
    88.72283,
    103.9,
    709.78,
    745.1,
    1e30,
    1e-30,
    FLT_MAX,
    FLT_MIN,
    FLT_TRUE_MIN,
    DBL_MAX,
    DBL_MIN,
    DBL_TRUE_MIN,
    INFINITY,
    NAN,
    0x1.f37c8ap95,
    0x1.6ac5b262ca1ffp849,
};

static const int SPECIAL_COUNT = 2 * COUNT_OF(SPECIALS);

static double special(int number) {
    return number % 2 ? -SPECIALS[number / 2] : SPECIALS[number / 2];
}

// Any bits, a number of a usual size, one near 1, or one near a multiple of pi / 2.
static double sample(Random *random, ElementType type) {
    int kind = random_below(random, 8);
    if (kind < 2) {
        return element_to_double(type, scalar_wrap(type, random_bits(random)));
    }
    double size = ldexp(1, random_below(random, 14) - 3);
    double value = random_between(random, -size, size);
    if (kind == 2) {
        return 1 + ldexp(value, -10 - random_below(random, 20));
    }
    return kind == 3 ? rint(value * size) * M_PI_2 : value;
}

// Half of the exponents keep the power within range, where its error is hardest to hold down.
static double second_sample(Random *random, const Function *function, ElementType type, double x) {
    int kind = random_below(random, 4);
    if (function->op == OP_POWER && kind < 2) {
        double range = type == ELEMENT_F32 ? 105 : 746;
        double exponent = random_between(random, -range, range) / log(fabs(x));
        return kind ? rint(exponent) : exponent;
    }
    return sample(random, type);
}

static long double exact_result(const Function *function, ElementType type, double x, double y) {
    if (type == ELEMENT_F32) {
        return function->unary ? function->unary(x) : function->binary(x, y);
    }
    return function->unary ? function->long_unary(x) : function->long_binary(x, y);
}

// In units of the last place of the exact result. A wrong special value or sign is infinitely far.
static double error_of(ElementType type, double got, long double exact) {
    if (isnan(got) || isnan(exact)) {
        return isnan(got) && isnan(exact) ? 0 : INFINITY;
    }
    if (!signbit(got) != !signbit(exact) || (exact == 0 && got != 0) ||
        (isinf(exact) && !isinf(got))) {
        return INFINITY;
    }
    int digits = type == ELEMENT_F32 ? FLT_MANT_DIG : DBL_MANT_DIG;
    int top = type == ELEMENT_F32 ? FLT_MAX_EXP : DBL_MAX_EXP;
    long double overflow = ldexpl(1, top);
    long double size = fminl(fabsl(exact), overflow);
    int exponent = (int)fmin(fmax(size > 0 ? ilogbl(size) : -top, 2 - top), top - 1);
    return (double)ldexpl(fabsl(fminl(fabs(got), overflow) - size), digits - 1 - exponent);
}

// A GPU may flush denormals, on the way too.
static bool nears_denormal(ElementType type, long double value) {
    long double least = type == ELEMENT_F32 ? FLT_MIN : DBL_MIN;
    return value != 0 && fabsl(value) < 4 * least;
}

typedef struct {
    double error, x, y;
} Worst;

static void sweep_batch(Rig *rig, const Function *function, int batch, Worst *worst) {
    ElementType type = rig->operation.type;
    Scalar a[RIG_ELEMENTS];
    Scalar b[RIG_ELEMENTS];
    Scalar results[RIG_ELEMENTS];
    Random random = {(uint64_t)batch << 32};
    for (int i = 0; i < RIG_ELEMENTS; i++) {
        bool is_special = batch == 0 && i < SPECIAL_COUNT * SPECIAL_COUNT;
        double x = is_special ? special(i / SPECIAL_COUNT) : sample(&random, type);
        a[i] = element_from_double(type, x);
        double y = is_special ? special(i % SPECIAL_COUNT) : 0;
        if (!is_special && function->binary) {
            y = second_sample(&random, function, type, element_to_double(type, a[i]));
        }
        b[i] = element_from_double(type, function->exponent != 0 ? function->exponent : y);
    }
    rig_run(rig, a, b, results);
    for (int i = 0; i < RIG_ELEMENTS; i++) {
        double x = element_to_double(type, a[i]);
        double y = element_to_double(type, b[i]);
        // libm treats a signalling NaN apart, and arithmetic makes it quiet.
        long double exact = exact_result(function, type, isnan(x) ? NAN : x, isnan(y) ? NAN : y);
        bool flushed = rig->on_gpu && (nears_denormal(type, x) || nears_denormal(type, y) ||
                                       nears_denormal(type, exact));
        double error = error_of(type, element_to_double(type, results[i]), exact);
        if (error > worst->error && !flushed) {
            *worst = (Worst){error, x, y};
        }
    }
}

static void sweep(Rig *rig, ElementType type, int batches, double limit) {
    if (!rig) {
        skip();
        return;
    }
    int failures = 0;
    for (const Function *function = FUNCTIONS; function < FUNCTIONS + COUNT_OF(FUNCTIONS);
         function++) {
        rig_compile(rig, (Operation){function->op, type, type, function->exponent != 0,
                                     element_from_double(type, function->exponent)});
        Worst worst = {0};
        for (int batch = 0; batch < batches; batch++) {
            sweep_batch(rig, function, batch, &worst);
        }
        printf("%-10s %s %-6s %5.2f ulp at %a, %a\n", rig->name, element_info(type)->name,
               op_info(function->op)->name, worst.error, worst.x, worst.y);
        failures += worst.error > limit;
    }
    assert_int_equal(failures, 0);
}

static void f32_functions_are_within_4_ulp(void **state) {
    sweep(*state, ELEMENT_F32, is_thorough() ? 2048 : 16, 4);
}

static void f64_functions_are_within_5_ulp(void **state) {
    sweep(*state, ELEMENT_F64, is_thorough() ? 128 : 2, 5);
}

#define TESTS_ON(target)                              \
    RIG_TEST(f32_functions_are_within_4_ulp, target), \
        RIG_TEST(f64_functions_are_within_5_ulp, target)

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        TESTS_ON("x86-64-v2"), TESTS_ON("x86-64-v3"),  TESTS_ON("x86-64-v4"),
        TESTS_ON("aarch64"),   TESTS_ON("vulkan+f64"),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : "*");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
