#include "compiler/import/linalg/scalar.h"

// They allow the compiler freedoms, and croft takes none of them.
static void skip_flags(Parser *parser) {
    while (parser_accept(parser, "fastmath") || parser_accept(parser, "overflow")) {
        parser_skip_brackets(parser);
    }
    parser_accept(parser, "exact");
    parser_accept(parser, "nneg");
    parser_accept(parser, "to_nearest_even");
}

static const Type *with_element(Arena *arena, const Type *like, const Type *element) {
    return like->kind == TYPE_TENSOR ? mlir_tensor_type(arena, like->dims, element) : element;
}

// Reads the types after the colon, and returns that of the first result.
static const Type *parse_result_type(Parser *parser, Operation *op) {
    Typing typing = scalar_rule(op)->typing;
    if (typing == TYPING_SELECT || typing == TYPING_WHOLE) {
        TypeList types = parse_types(parser);
        return types.items[types.count - 1];
    }
    parse_operand_type(parser, op, 0);
    if (typing == TYPING_CAST || parser->failed) {
        parser_expect(parser, "to");
        return parse_type(parser);
    }
    if (typing == TYPING_POWER || typing == TYPING_CARRY) {
        parser_expect(parser, ",");
        parse_type(parser);
    }
    const Type *type = operand_type(op, 0);
    if (typing == TYPING_TEST || typing == TYPING_COMPARE) {
        return with_element(parser->arena, type, scalar_type(op, ELEMENT_I1));
    }
    return typing == TYPING_PART && type->part ? type->part : type;
}

void scalar_parse(Parser *parser, Operation *op) {
    const Rule *rule = scalar_rule(op);
    if (rule->typing == TYPING_COMPARE) {
        const char *word = parse_name(parser);
        parser_add_entry(parser, &op->attributes, "predicate",
                         attribute_of_text(parser, ATTRIBUTE_WORD, word));
        parser_expect(parser, ",");
    }
    parse_operands(parser, op);
    // The bounds of math.clampf.
    if (parser_accept(parser, "to")) {
        parse_operand_list(parser, op, "[]");
    }
    skip_flags(parser);
    parse_dictionary(parser, &op->attributes);
    parser_expect(parser, ":");
    const Type *type = parse_result_type(parser, op);
    parser_add_result(parser, op, type);
    if (rule->typing == TYPING_CARRY) {
        parser_add_result(parser, op,
                          with_element(parser->arena, type, scalar_type(op, ELEMENT_I1)));
    } else if (op->definition->results == 2) {
        parser_add_result(parser, op, type);
    }
}

int scalar_predicate(const Operation *op) {
    const Attribute *predicate = mlir_find(op->attributes, "predicate");
    if (predicate && predicate->kind == ATTRIBUTE_INTEGER) {
        int count = 1;
        for (const char *at = scalar_rule(op)->predicates; *at; at++) {
            count += *at == ' ';
        }
        if (predicate->integer >= 0 && predicate->integer < count) {
            return (int)predicate->integer;
        }
    }
    return mlir_choice(op, "predicate", scalar_rule(op)->predicates);
}

static bool holds(const Type *type, unsigned kinds) {
    return (kinds >> mlir_element(type)->number) & 1;
}

static bool check_operands(const Operation *op, const Type *model) {
    Typing typing = scalar_rule(op)->typing;
    for (int i = 0; i < op->operands.count; i++) {
        const Type *type = operand_type(op, i);
        const Type *wanted = model;
        if (typing == TYPING_SELECT && i == 0) {
            const Type *like = type->kind == TYPE_TENSOR ? model : type;
            wanted = with_element(op->module->arena, like, scalar_type(op, ELEMENT_I1));
        } else if (typing == TYPING_POWER && i == 1) {
            REQUIRE(holds(type, INTEGERS), "its exponent must be an integer");
            wanted = with_element(op->module->arena, model, mlir_element(type));
        }
        REQUIRE(mlir_types_agree(type, wanted), "operand %d is %s, but must be %s", i,
                type_text(op, type), type_text(op, wanted));
    }
    return true;
}

// NULL if there is no such element.
static const Type *result_element(const Operation *op, const Type *element, int result) {
    const Rule *rule = scalar_rule(op);
    const Type *declared = mlir_element(result_type(op, result));
    switch (rule->typing) {
    case TYPING_CARRY:
        return result ? scalar_type(op, ELEMENT_I1) : element;
    case TYPING_TEST:
    case TYPING_COMPARE:
        return scalar_type(op, ELEMENT_I1);
    case TYPING_CAST: {
        bool same_width = declared->bits == element->bits;
        bool fits = holds(declared, rule->result_kinds) && (same_width || !op->definition->variant);
        return fits ? declared : NULL;
    }
    case TYPING_PART:
        return element->part;
    case TYPING_WHOLE:
        return declared->part && mlir_types_equal(declared->part, element) ? declared : NULL;
    case TYPING_SAME:
    case TYPING_SELECT:
    case TYPING_POWER:
        break;
    }
    return element;
}

bool scalar_verify(const Operation *op) {
    const Type *model = operand_type(op, scalar_rule(op)->typing == TYPING_SELECT);
    REQUIRE(holds(model, op->definition->kinds), "it does not take %s", type_text(op, model));
    CHECK(check_operands(op, model));
    if (scalar_rule(op)->predicates) {
        scalar_predicate(op);
    }
    for (int i = 0; i < op->results.count; i++) {
        const Type *element = result_element(op, mlir_element(model), i);
        REQUIRE(element, "it cannot produce %s from %s", type_text(op, result_type(op, i)),
                type_text(op, model));
        CHECK(mlir_check_result_type(op, i, with_element(op->module->arena, model, element)));
    }
    return true;
}

TensorList scalar_translate(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    Shape domain = importer_elementwise_domain(importer, op);
    const Expr **indices = build_indices(builder, domain);
    Number operands[3] = {0};
    for (int i = 0; i < op->operands.count; i++) {
        operands[i] = build_read_array(builder, importer_array(importer, op, i), indices);
    }
    TensorList results = {0};
    for (int i = 0; i < op->results.count; i++) {
        Number value = scalar_rule(op)->formula(importer->pool, op, operands, i);
        tensors_append(builder, &results,
                       tensors_of_array(builder, build_map_array(builder, domain, value)));
    }
    return results;
}

Number scalar_function(ExprPool *pool, const Operation *op, const Number *x, int result) {
    (void)result;
    return arith_apply(pool, (Function)op->definition->variant, x[0], x[1],
                       !scalar_rule(op)->is_unsigned);
}
