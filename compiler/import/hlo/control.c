// Loops, branches, composites, tuples and tokens.
#include <string.h>

#include "compiler/import/hlo/hlo.h"
#include "compiler/import/mlir/parser.h"

// `(%name = %initial, ...) : types cond {...} do {...}`, where both regions use the names.
static void parse_while(Parser *parser, Operation *op) {
    LIST(Bytes) names = {0};
    parser_expect(parser, "(");
    while (parser_more(parser, names.count, ")")) {
        PUSH(parser->arena, &names, parse_value_name(parser));
        parser_expect(parser, "=");
        parse_operand(parser, op);
    }
    TypeList types = parser_accept(parser, ":") ? parse_types(parser) : (TypeList){0};
    parser_apply_types(parser, op, types, types);
    if (parser_accept(parser, "attributes")) {
        parse_dictionary(parser, &op->attributes);
    }
    for (int region = 0; region < 2 && !parser->failed; region++) {
        ArgumentList arguments = {0};
        for (int i = 0; i < names.count && i < types.count; i++) {
            PUSH(parser->arena, &arguments,
                 (Argument){names.items[i], parser_new_value(parser, types.items[i], NULL)});
        }
        parser_expect(parser, region ? "do" : "cond");
        parse_region(parser, op, arguments);
    }
}

static bool verify_while(const Operation *op) {
    Arena *arena = op->module->arena;
    TypeList types = mlir_value_types(arena, op->operands);
    const Type *verdict = mlir_single_type(arena, scalar_type(op, ELEMENT_I1));
    return mlir_check_region(op, "the condition", op->regions.items[0], types,
                             (TypeList){&verdict, 1}) &&
           mlir_check_region(op, "the body", op->regions.items[1], types, types) &&
           mlir_verify_identity(op);
}

static bool verify_if(const Operation *op) {
    return mlir_check_scalar(op, 0, BOOLEANS) && mlir_check_branches(op);
}

static bool verify_case(const Operation *op) {
    CHECK(mlir_check_scalar(op, 0, INTEGERS));
    REQUIRE(mlir_types_equal(operand_type(op, 0)->element, scalar_type(op, ELEMENT_I32)),
            "its index must be i32");
    return mlir_check_branches(op);
}

static TensorList translate_branches(Importer *importer, const Operation *op) {
    return mlir_branches(importer, op, importer_tensor(importer, op, 0), (TensorList){0});
}

static bool verify_composite(const Operation *op) {
    const char *name = mlir_attribute(op, "name", ATTRIBUTE_STRING)->text;
    const char *dot = strchr(name, '.');
    REQUIRE(dot && dot > name && dot[1], "its name must have the form namespace.operation");
    return mlir_verify_call(op, "decomposition");
}

// jax.export wraps some of CHLO's operations, which croft has more direct forms of.
static TensorList translate_composite(Importer *importer, const Operation *op) {
    TensorList results = {0};
    const char *name = mlir_attribute(op, "name", ATTRIBUTE_STRING)->text;
    if (strncmp(name, "chlo.", strlen("chlo.")) == 0 &&
        hlo_translate_wrapped(importer, op, name, "composite_attributes", &results)) {
        return results;
    }
    return importer_call(importer, op, mlir_attribute(op, "decomposition", ATTRIBUTE_SYMBOL)->text,
                         importer_all_operands(importer, op));
}

static bool verify_tuple(const Operation *op) {
    Type tuple = {TYPE_TUPLE, .members = mlir_value_types(op->module->arena, op->operands)};
    return mlir_check_result_type(op, 0, &tuple);
}

static bool verify_get_member(const Operation *op) {
    const Type *tuple = operand_type(op, 0);
    int64_t index = mlir_integer(op, "index");
    REQUIRE(tuple->kind == TYPE_TUPLE && index >= 0 && index < tuple->members.count,
            "%s has no member %" PRId64, type_text(op, tuple), index);
    return mlir_check_result_type(op, 0, tuple->members.items[index]);
}

static TensorList translate_get_member(Importer *importer, const Operation *op) {
    TypeList members = operand_type(op, 0)->members;
    int64_t index = mlir_integer(op, "index");
    int first = 0;
    for (int i = 0; i < index; i++) {
        first += importer_part_count(importer, members.items[i]);
    }
    return tensors_range(importer_value(importer, op->operands.items[0]), first,
                         importer_part_count(importer, members.items[index]));
}

static bool verify_tokens(const Operation *op) {
    for (int i = 0; i < op->operands.count; i++) {
        REQUIRE(operand_type(op, i)->kind == TYPE_TOKEN, "operand %d must be a token", i);
    }
    REQUIRE(result_type(op, 0)->kind == TYPE_TOKEN, "its result must be a token");
    return true;
}

const OpDefinition HLO_CONTROL_OPS[] = {
    {"return", ANY_COUNT, 0, 0, "% {} :operands", .traits = TRAIT_ANY_TYPES | TRAIT_TERMINATOR},
    {"while", ANY_COUNT, ANY_COUNT, 2, "*", verify_while, mlir_translate_while,
     .parse = parse_while, .traits = TRAIT_ANY_TYPES},
    {"if", 1, ANY_COUNT, 2, NULL, verify_if, translate_branches, .traits = TRAIT_ANY_TYPES},
    {"case", 1, ANY_COUNT, ANY_COUNT, NULL, verify_case, translate_branches,
     .traits = TRAIT_ANY_TYPES},
    {"composite", ANY_COUNT, ANY_COUNT, 0, "$name % :types", verify_composite, translate_composite,
     .traits = TRAIT_ANY_TYPES | TRAIT_CALL},
    {"tuple", ANY_COUNT, 1, 0, "% :result", verify_tuple, mlir_translate_identity,
     .traits = TRAIT_ANY_TYPES},
    {"get_tuple_element", 1, 1, 0, "% [ $index ] :types", verify_get_member, translate_get_member,
     .traits = TRAIT_ANY_TYPES},
    {"create_token", 0, 1, 0, ":types", verify_tokens, mlir_translate_identity,
     .traits = TRAIT_ANY_TYPES},
    {"after_all", ANY_COUNT, 1, 0, "% :types", verify_tokens, mlir_translate_identity,
     .traits = TRAIT_ANY_TYPES},
    {"optimization_barrier", ANY_COUNT, ANY_COUNT, 0, "{} % :pairwise", mlir_verify_identity,
     mlir_translate_identity, .traits = TRAIT_ANY_TYPES},
    {"copy", 1, 1, 0, "% :types", mlir_verify_identity, mlir_translate_identity,
     .traits = TRAIT_ANY_TYPES},
    {0},
};
