// The elementwise functions of linalg.
#include <string.h>

#include "compiler/import/decompose/formula.h"
#include "compiler/import/linalg/linalg.h"

typedef enum { FORM_FUNCTION, FORM_UNSIGNED, FORM_RECIPROCAL, FORM_SELECT, FORM_CAST } Form;

// What an elementwise operation computes, by its own name or by the `kind` of linalg.elementwise.
typedef struct {
    const char *names;
    int input_count;
    unsigned kinds;
    Function function;
    Form form;
} Elementwise;

static const Elementwise ELEMENTWISE[] = {
    {"copy fill", 1, ANY_ELEMENT, .form = FORM_CAST},
    {"select", 3, ANY_ELEMENT, .form = FORM_SELECT},
    {"add", 2, ANY_ELEMENT, FUNCTION_ADD},
    {"sub", 2, NUMBERS, FUNCTION_SUBTRACT},
    {"mul", 2, ANY_ELEMENT, FUNCTION_MULTIPLY},
    {"div", 2, NUMBERS, FUNCTION_DIVIDE},
    {"div_unsigned", 2, INTEGERS, FUNCTION_DIVIDE, FORM_UNSIGNED},
    {"max max_signed", 2, INTEGERS | FLOATS, FUNCTION_MAXIMUM},
    {"min min_signed", 2, INTEGERS | FLOATS, FUNCTION_MINIMUM},
    {"max_unsigned", 2, INTEGERS | FLOATS, FUNCTION_MAXIMUM, FORM_UNSIGNED},
    {"min_unsigned", 2, INTEGERS | FLOATS, FUNCTION_MINIMUM, FORM_UNSIGNED},
    {"powf", 2, FLOATS, FUNCTION_POWER},
    {"abs", 1, FLOATS, FUNCTION_ABS},
    {"ceil", 1, FLOATS, FUNCTION_CEIL},
    {"erf", 1, FLOATS, FUNCTION_ERF},
    {"exp", 1, FLOATS, FUNCTION_EXP},
    {"floor", 1, FLOATS, FUNCTION_FLOOR},
    {"log", 1, FLOATS, FUNCTION_LOG},
    {"negf", 1, FLOATS, FUNCTION_NEGATE},
    {"reciprocal", 1, FLOATS, .form = FORM_RECIPROCAL},
    {"round", 1, FLOATS, FUNCTION_ROUND_AWAY},
    {"rsqrt", 1, FLOATS, FUNCTION_RSQRT},
    {"sqrt", 1, FLOATS, FUNCTION_SQRT},
    {"square", 1, FLOATS, FUNCTION_SQUARE},
    {"tanh", 1, FLOATS, FUNCTION_TANH},
};

// NULL if there is no such kind.
static const Elementwise *find_elementwise(const Operation *op) {
    const char *name = op->definition->name;
    if (strcmp(name, "elementwise") == 0) {
        name = mlir_attribute(op, "kind", ATTRIBUTE_WORD)->text;
    }
    for (size_t i = 0; i < COUNT_OF(ELEMENTWISE); i++) {
        if (mlir_word_number(ELEMENTWISE[i].names, name) >= 0) {
            return &ELEMENTWISE[i];
        }
    }
    return NULL;
}

static LoopNest elementwise_nest(const Operation *op) {
    return mlir_has(op, "indexing_maps") ? nest_of_attribute(op) : nest_elementwise(op);
}

static bool verify_elementwise(const Operation *op) {
    const Elementwise *row = find_elementwise(op);
    REQUIRE(row, "its attribute kind names an unknown operation");
    CHECK(nest_check_operands(op, row->input_count) &&
          mlir_check_kind(op, row->input_count, row->kinds) && named_check_convertible(op));
    for (int i = 0; i < row->input_count && row->form != FORM_CAST; i++) {
        bool chooses = row->form == FORM_SELECT && i == 0;
        const Type *wanted = chooses ? scalar_type(op, ELEMENT_I1) : result_type(op, 0)->element;
        REQUIRE(mlir_types_equal(mlir_element(operand_type(op, i)), wanted),
                "input %d must hold %s", i, wanted->name);
    }
    LoopNest nest = elementwise_nest(op);
    return nest_check(op, &nest);
}

static Number elementwise_value(ExprPool *pool, const Operation *op, const Number *x) {
    const Elementwise *row = find_elementwise(op);
    switch (row->form) {
    case FORM_CAST:
        return arith_cast(pool, result_type(op, 0)->element->stored, x[0], named_reads_signed(op));
    case FORM_SELECT:
        return number_select(pool, x[0].real, x[1], x[2]);
    case FORM_RECIPROCAL:
        return (Number){OVER(1, x[0].real)};
    case FORM_FUNCTION:
    case FORM_UNSIGNED:
        break;
    }
    return named_apply(pool, row->function, x[0], x[1], row->form != FORM_UNSIGNED);
}

static TensorList translate_elementwise(Importer *importer, const Operation *op) {
    LoopNest nest = elementwise_nest(op);
    nest_yield(importer, &nest,
               elementwise_value(importer->pool, op, nest_arguments(importer, op)));
    return nest_translate(importer, op, &nest);
}

#define EACH(name)                   \
    {name,                           \
     ANY_COUNT,                      \
     1,                              \
     ANY_COUNT,                      \
     "*",                            \
     verify_elementwise,             \
     translate_elementwise,          \
     .parse = parse_named_operation, \
     .traits = TRAIT_SCALARS}

const OpDefinition LINALG_ELEMENTWISE_OPS[] = {
    EACH("elementwise"),  EACH("copy"),  EACH("fill"), EACH("select"),
    EACH("add"),          EACH("sub"),   EACH("mul"),  EACH("div"),
    EACH("div_unsigned"), EACH("max"),   EACH("min"),  EACH("powf"),
    EACH("abs"),          EACH("ceil"),  EACH("erf"),  EACH("exp"),
    EACH("floor"),        EACH("log"),   EACH("negf"), EACH("reciprocal"),
    EACH("round"),        EACH("rsqrt"), EACH("sqrt"), EACH("square"),
    EACH("tanh"),         {0},
};
