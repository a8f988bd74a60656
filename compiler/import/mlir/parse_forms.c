// Pieces of custom forms that several dialects write alike.
#include "compiler/import/mlir/constraints.h"
#include "compiler/import/mlir/parser.h"

void parse_operand_list(Parser *parser, Operation *op, const char *brackets) {
    parser_expect(parser, (char[]){brackets[0], '\0'});
    parse_operands(parser, op);
    parser_expect(parser, brackets + 1);
}

void parse_operand_type(Parser *parser, Operation *op, int operand) {
    const Type *type = parse_type(parser);
    if (parser->failed) {
        return;
    }
    if (operand >= op->operands.count) {
        parser_fail_at(parser, STATUS_INVALID, op->at, "%s has more types than operands", op->name);
    } else if (!mlir_types_equal(operand_type(op, operand), type)) {
        parser_fail_at(parser, STATUS_INVALID, op->at,
                       "%s: operand %d is %s, and is written here as %s", op->name, operand,
                       type_text(op, operand_type(op, operand)), type_text(op, type));
    }
}

void parser_add_result(Parser *parser, Operation *op, const Type *type) {
    PUSH(parser->arena, &op->results, parser_new_value(parser, type, op));
}

void parser_end_region(Parser *parser, Operation *op, const char *terminator) {
    Region *region = op->regions.items[op->regions.count - 1];
    int count = region->operations.count;
    const OpDefinition *last = count ? region->operations.items[count - 1]->definition : NULL;
    if (!last || !(last->traits & TRAIT_TERMINATOR)) {
        PUSH(parser->arena, &region->operations, parser_new_operation(parser, terminator, op->at));
    }
}

void parse_region_ending(Parser *parser, Operation *op, ArgumentList arguments,
                         const char *terminator) {
    parse_region(parser, op, arguments);
    parser_end_region(parser, op, terminator);
}

void parse_arrow_results(Parser *parser, Operation *op) {
    TypeList results = parser_accept(parser, "->") ? parse_result_types(parser) : (TypeList){0};
    while (results.count && parser_accept(parser, ",")) {
        PUSH(parser->arena, &results, parse_type(parser));
    }
    FOR_EACH (type, results) {
        parser_add_result(parser, op, *type);
    }
}

ArgumentList parse_assignments(Parser *parser, Operation *op) {
    ArgumentList arguments = {0};
    parser_expect(parser, "(");
    while (parser_more(parser, arguments.count, ")")) {
        Bytes name = parse_value_name(parser);
        parser_expect(parser, "=");
        parse_operand(parser, op);
        if (!parser->failed) {
            const Type *type = operand_type(op, op->operands.count - 1);
            PUSH(parser->arena, &arguments, (Argument){name, parser_new_value(parser, type, NULL)});
        }
    }
    return arguments;
}

void parse_while_loop(Parser *parser, Operation *op) {
    ArgumentList arguments =
        parser_peek(parser) == '(' ? parse_assignments(parser, op) : (ArgumentList){0};
    parse_signature(parser, op);
    parse_region(parser, op, arguments);
    parser_expect(parser, "do");
    parse_region(parser, op, (ArgumentList){0});
    if (parser_accept(parser, "attributes")) {
        parse_dictionary(parser, &op->attributes);
    }
}
