// TOSA's constants, branches and loops.
#include "compiler/import/tosa/tosa.h"

// As StableHLO's constant, whose attribute has the name that TOSA's had before version 1.0.
static Operation plain_constant(const Operation *op) {
    Operation plain = *op;
    if (mlir_has(op, "values")) {
        plain.attributes = (EntryList){0};
        PUSH(op->module->arena, &plain.attributes,
             (Entry){"value", (Attribute *)mlir_find(op->attributes, "values")});
    }
    return plain;
}

static bool verify_constant(const Operation *op) {
    Operation plain = plain_constant(op);
    // The shape of no dimensions is written with one unused entry.
    return mlir_element_count(result_type(op, 0)->dims) == 0 || mlir_verify_constant(&plain);
}

static TensorList translate_constant(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    Integers dims = result_type(op, 0)->dims;
    if (mlir_element_count(dims) == 0) {
        return tensors_of(builder, build_zeros(builder, element_part(tosa_result_element(op)),
                                               build_shape(builder, dims)));
    }
    Operation plain = plain_constant(op);
    return mlir_translate_constant(importer, &plain);
}

// The region may name its arguments again.
static void parse_branch(Parser *parser, Operation *op, ArgumentList arguments) {
    const char *start = parser_here(parser);
    bool labelled = parser_accept(parser, "{") && parser_peek(parser) == '^';
    parser->at = start;
    parse_region_ending(parser, op, labelled ? (ArgumentList){0} : arguments, "tosa.yield");
}

static void parse_if(Parser *parser, Operation *op) {
    parse_operand(parser, op);
    ArgumentList arguments =
        parser_peek(parser) == '(' ? parse_assignments(parser, op) : (ArgumentList){0};
    if (parser_accept(parser, ":")) {
        parse_operand_type(parser, op, 0);
    }
    if (parser_accept(parser, "(")) {
        for (int count = 0; parser_more(parser, count, ")"); count++) {
            parse_operand_type(parser, op, count + 1);
        }
    }
    parse_arrow_results(parser, op);
    parse_branch(parser, op, arguments);
    parser_expect(parser, "else");
    parse_branch(parser, op, arguments);
}

static bool check_condition(const Operation *op, const Type *type) {
    REQUIRE(type->kind == TYPE_TENSOR && type->element->number == KIND_BOOLEAN &&
                mlir_element_count(type->dims) == 1,
            "its condition is %s, but must be a tensor of one i1", type_text(op, type));
    return true;
}

static bool verify_if(const Operation *op) {
    Arena *arena = op->module->arena;
    REQUIRE(op->operands.count > 0, "it must have a condition");
    TypeList inputs =
        mlir_value_types(arena, (MlirValueList){op->operands.items + 1, op->operands.count - 1});
    FOR_EACH (region, op->regions) {
        CHECK(mlir_check_region(op, "a branch", *region, inputs,
                                mlir_value_types(arena, op->results)));
    }
    return check_condition(op, operand_type(op, 0));
}

static TensorList translate_if(Importer *importer, const Operation *op) {
    Tensor *condition =
        build_reshape(importer->builder, importer_tensor(importer, op, 0), (Shape){0});
    return mlir_branches(importer, op, condition,
                         importer_operands(importer, op, 1, op->operands.count - 1));
}

static bool verify_while(const Operation *op) {
    Arena *arena = op->module->arena;
    TypeList types = mlir_value_types(arena, op->operands);
    TypeList verdict = mlir_value_types(arena, mlir_region_yields(op->regions.items[0]));
    REQUIRE(verdict.count == 1, "its condition must yield one value");
    return check_condition(op, verdict.items[0]) &&
           mlir_check_region(op, "the condition", op->regions.items[0], types, verdict) &&
           mlir_check_region(op, "the body", op->regions.items[1], types, types) &&
           mlir_verify_identity(op);
}

const OpDefinition TOSA_CONTROL_OPS[] = {
    {"const", 0, 1, 0, ":types", verify_constant, translate_constant,
     .traits = TRAIT_CONSTANT | TRAIT_I48},
    {"const_shape", 0, 1, 0, ":types", verify_constant, translate_constant},
    {"identity", 1, 1, 0, "% :types", mlir_verify_identity, mlir_translate_identity,
     .traits = TRAIT_I48},
    {"cond_if", ANY_COUNT, ANY_COUNT, 2, "* {}", verify_if, translate_if, .parse = parse_if},
    {"while_loop", ANY_COUNT, ANY_COUNT, 2, "*", verify_while, mlir_translate_while,
     .parse = parse_while_loop},
    {"yield", ANY_COUNT, 0, 0, "% {} :operands", .traits = TRAIT_TERMINATOR},
    {"custom", ANY_COUNT, ANY_COUNT, 0, "% :types",
     .advice = "write it with TOSA's own operations"},
    {0},
};
