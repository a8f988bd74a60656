// Each exact operation, on each type, must give the bits that scalar_apply gives; and that must
// give what the specification says at the edges.
#include <inttypes.h>
#include <math.h>

#include "tests/numbers/rig.h"
#include "tests/random.h"

enum { EDGES = 48 };

static const double FLOAT_EDGES[EDGES / 2] = {
    0,       1,       0.5,           1.5,           2.5,      3,      127.5,  128,    255.5,
    256,     32768,   65504,         65519.99,      65520,    0x1p31, 0x1p32, 0x1p63, 0x1p64,
    0x1p-24, 0x1p-25, 0x1.0020001p0, 0x1.0100001p0, INFINITY, NAN,
};

static Scalar edge_value(ElementType type, int number) {
    if (element_is_float(type)) {
        double size = FLOAT_EDGES[number / 2];
        return element_from_double(type, number % 2 ? -size : size);
    }
    // Small numbers, and the neighbours of each type's limits and of each width.
    static const int POWERS[EDGES / 4] = {0, 1, 3, 4, 5, 6, 7, 8, 15, 16, 31, 63};
    uint64_t size = ((uint64_t)1 << POWERS[number / 4]) - (number / 2 % 2);
    return scalar_wrap(type, number % 2 ? -size : size);
}

static Scalar random_value(Random *random, ElementType type) {
    uint64_t bits = random_bits(random);
    if (element_is_float(type) && bits % 2) {
        double size = ldexp(1, random_below(random, 48) - 28);
        return element_from_double(type, random_between(random, -size, size));
    }
    bits = random_bits(random);
    return scalar_wrap(type, element_is_float(type) ? bits : bits >> random_below(random, 64));
}

static bool is_denormal(ElementType type, Scalar bits) {
    if (!element_is_float(type)) {
        return false;
    }
    double size = fabs(element_to_double(type, bits));
    return size > 0 && size < (type == ELEMENT_F64 ? 0x1p-1022 : 0x1p-126);
}

static bool is_nan(ElementType type, Scalar bits) {
    return element_is_float(type) && isnan(element_to_double(type, bits));
}

// A GPU may flush denormals.
static void check_operation(Rig *rig, Operation operation) {
    Scalar a[RIG_ELEMENTS];
    Scalar b[RIG_ELEMENTS];
    Scalar results[RIG_ELEMENTS];
    ElementType from = operation.from;
    ElementType type = operation.type;
    Random random = {operation.op};
    for (int i = 0; i < RIG_ELEMENTS; i++) {
        a[i] = i < EDGES * EDGES ? edge_value(from, i / EDGES) : random_value(&random, from);
        b[i] = i < EDGES * EDGES ? edge_value(from, i % EDGES) : random_value(&random, from);
        b[i] = operation.has_constant ? operation.constant : b[i];
    }
    rig_compile(rig, operation);
    rig_run(rig, a, b, results);
    for (int i = 0; i < RIG_ELEMENTS; i++) {
        Scalar wanted = scalar_apply(operation.op, type, from, (Scalar[]){a[i], b[i]});
        wanted = operation.kept_lanes > 0 && i % rig->lanes >= operation.kept_lanes ? 0 : wanted;
        bool flushed = rig->on_gpu && (is_denormal(from, a[i]) || is_denormal(from, b[i]) ||
                                       is_denormal(type, wanted));
        bool any_nan = is_nan(type, wanted) && is_nan(type, results[i]);
        // Widening an f16 may make its NaN quiet.
        any_nan |= operation.op == OP_BITCAST && from == ELEMENT_F16 && is_nan(from, a[i]);
        if (results[i] != wanted && !any_nan && !flushed) {
            fail_msg("%s of %s %#" PRIx64 ", %#" PRIx64 " gave %s %#" PRIx64 ", not %#" PRIx64
                     ", in %d lanes",
                     op_info(operation.op)->name, element_info(from)->name, a[i], b[i],
                     element_info(type)->name, results[i], wanted, rig->lanes);
        }
    }
}

static bool is_defined(Op op, ElementType type, ElementType from) {
    if (op == OP_CONVERT || op == OP_BITCAST) {
        return type != from &&
               (op == OP_CONVERT || element_info(type)->bits == element_info(from)->bits);
    }
    if (op_info(op)->arity > 2 || type != (op_is_comparison(op) ? ELEMENT_I1 : from)) {
        return false;
    }
    return op < OP_AND || element_is_float(from) == (op > OP_LEADING_ZEROS);
}

// Outside a thorough run, a target takes a share of the cases. The x86 levels together take all.
static bool takes_case(const Rig *rig, int number) {
    if (rig->on_gpu) {
        return is_thorough() || number % 11 == 0;
    }
    return is_thorough() || number % 3 == rig->target.level % 3;
}

static void exact_operations_give_the_reference_bits(void **state) {
    Rig *rig = *state;
    if (!rig) {
        skip();
        return;
    }
    int widest = rig->lanes;
    int number = 0;
    for (Op op = OP_ADD; op <= OP_SQRT; op++) {
        for (ElementType from = ELEMENT_I1; from <= ELEMENT_F64; from++) {
            for (ElementType type = ELEMENT_I1; type <= ELEMENT_F64; type++) {
                if (!is_defined(op, type, from) || !takes_case(rig, number++)) {
                    continue;
                }
                rig->lanes = widest;
                check_operation(rig, (Operation){op, type, from});
                if (is_thorough() || number % 4 == 0) {
                    rig->lanes = widest == 1 ? 4 : 1;
                    check_operation(rig, (Operation){op, type, from});
                }
            }
        }
    }
}

static void constant_operands_change_no_result(void **state) {
    static const Op OPS[] = {OP_DIVIDE,  OP_REMAINDER,  OP_MAXIMUM,
                             OP_MINIMUM, OP_SHIFT_LEFT, OP_SHIFT_RIGHT_ARITHMETIC};
    static const ElementType TYPES[] = {ELEMENT_I8, ELEMENT_I32, ELEMENT_U64, ELEMENT_BF16,
                                        ELEMENT_F32};
    static const int CONSTANTS[] = {0, 1, 3, 4, 10, 17, 44, 46};
    Rig *rig = *state;
    if (!rig) {
        skip();
        return;
    }
    int number = 0;
    for (const Op *op = OPS; op < OPS + COUNT_OF(OPS); op++) {
        for (const ElementType *type = TYPES; type < TYPES + COUNT_OF(TYPES); type++) {
            for (size_t i = 0; i < COUNT_OF(CONSTANTS); i++) {
                if (is_defined(*op, *type, *type) && takes_case(rig, number++)) {
                    Scalar constant = edge_value(*type, CONSTANTS[i]);
                    check_operation(rig, (Operation){*op, *type, *type, true, constant});
                }
            }
        }
    }
}

static void a_masked_narrowing_store_leaves_its_neighbours(void **state) {
    Rig *rig = *state;
    if (!rig) {
        skip();
        return;
    }
    for (ElementType type = ELEMENT_I1; type <= ELEMENT_F32; type++) {
        for (int kept = 1; kept <= 3; kept += 2) {
            ElementType from = type == ELEMENT_I32 ? ELEMENT_I64 : ELEMENT_I32;
            check_operation(rig, (Operation){OP_CONVERT, type, from, .kept_lanes = kept});
        }
    }
}

static void the_reference_follows_the_specification(void **state) {
    (void)state;
    static const struct {
        Op op;
        ElementType type, from;
        int64_t a, b, result;
    } CASES[] = {
        {OP_DIVIDE, ELEMENT_I32, ELEMENT_I32, 7, 0, -1},
        {OP_DIVIDE, ELEMENT_U8, ELEMENT_U8, 7, 0, 255},
        {OP_DIVIDE, ELEMENT_I64, ELEMENT_I64, INT64_MIN, -1, INT64_MIN},
        {OP_DIVIDE, ELEMENT_I8, ELEMENT_I8, -7, 2, -3},
        {OP_DIVIDE, ELEMENT_INDEX, ELEMENT_INDEX, -7, 2, -4},
        {OP_REMAINDER, ELEMENT_I32, ELEMENT_I32, 7, 0, 7},
        {OP_REMAINDER, ELEMENT_I32, ELEMENT_I32, INT32_MIN, -1, 0},
        {OP_REMAINDER, ELEMENT_INDEX, ELEMENT_INDEX, -7, 2, 1},
        {OP_SHIFT_LEFT, ELEMENT_I32, ELEMENT_I32, 1, 32, 0},
        {OP_SHIFT_RIGHT_LOGICAL, ELEMENT_I8, ELEMENT_I8, -1, 1, 127},
        {OP_SHIFT_RIGHT_ARITHMETIC, ELEMENT_U8, ELEMENT_U8, 128, 200, 255},
        {OP_LEADING_ZEROS, ELEMENT_I16, ELEMENT_I16, 0, 0, 16},
        {OP_POPULATION_COUNT, ELEMENT_I8, ELEMENT_I8, -1, 0, 8},
        {OP_ADD, ELEMENT_I1, ELEMENT_I1, 1, 1, 1},
        {OP_MAXIMUM, ELEMENT_F32, ELEMENT_F32, 0, 0x80000000, 0},
        {OP_MINIMUM, ELEMENT_F32, ELEMENT_F32, 0, 0x80000000, 0x80000000},
        {OP_MAXIMUM, ELEMENT_F32, ELEMENT_F32, 0x7F800000, 0x7FC00000, 0x7FC00000},
        {OP_CONVERT, ELEMENT_I32, ELEMENT_F32, 0x7FC00000, 0, 0},
        {OP_CONVERT, ELEMENT_I32, ELEMENT_F32, 0x4F000000, 0, INT32_MAX},
        {OP_CONVERT, ELEMENT_U8, ELEMENT_F32, 0xBF800000, 0, 0},
        {OP_CONVERT, ELEMENT_BF16, ELEMENT_F32, 0x3F818000, 0, 0x3F82},
        {OP_CONVERT, ELEMENT_F16, ELEMENT_F32, 0x477FF000, 0, 0x7C00},
        {OP_CONVERT, ELEMENT_F32, ELEMENT_I64, 0x1000001000000001, 0, 0x5D800001},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        Scalar operands[] = {(Scalar)CASES[i].a, (Scalar)CASES[i].b};
        assert_int_equal(scalar_apply(CASES[i].op, CASES[i].type, CASES[i].from, operands),
                         CASES[i].result);
    }
}

#define TESTS_ON(target)                                        \
    RIG_TEST(exact_operations_give_the_reference_bits, target), \
        RIG_TEST(constant_operands_change_no_result, target)

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_reference_follows_the_specification),
        TESTS_ON("x86-64-v2"),
        TESTS_ON("x86-64-v3"),
        TESTS_ON("x86-64-v4"),
        TESTS_ON("aarch64"),
        TESTS_ON("vulkan+f64"),
        RIG_TEST(a_masked_narrowing_store_leaves_its_neighbours, "x86-64-v2"),
        RIG_TEST(a_masked_narrowing_store_leaves_its_neighbours, "x86-64-v3"),
        RIG_TEST(a_masked_narrowing_store_leaves_its_neighbours, "x86-64-v4"),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : "*");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
