// Operations, regions, the names of values, and the file as a whole.
#include <string.h>

#include "compiler/import/mlir/parser.h"

// What one `%name` stands for.
typedef struct {
    Bytes name;
    int64_t count;
    MlirValue *const *values;
} NamedValues;

typedef LIST(NamedValues) NamedValuesList;

MlirValue *parser_new_value(Parser *parser, const Type *type, const Operation *op) {
    MlirValue *value = NEW(parser->arena, MlirValue);
    *value = (MlirValue){.type = type, .id = parser->value_count++, .op = op};
    return value;
}

Bytes parse_value_name(Parser *parser) {
    if (!parser_accept(parser, "%")) {
        parser_expected(parser, "a %value");
    }
    return parse_suffix(parser);
}

static void define(Parser *parser, const NamedValues *named) {
    Bytes name = named->name;
    if (names_find(&parser->values, name) && !parser->failed) {
        parser_fail_at(parser, STATUS_INVALID, (const char *)name.data - 1,
                       "%%%.*s is already defined", (int)name.size, name.data);
    }
    names_set(parser->arena, &parser->values, name, named);
    PUSH(parser->arena, &parser->in_scope, name);
}

// Returns the text inside a `loc(...)`, or NULL if none is next.
static const char *parse_location(Parser *parser, const char *cut_start,
                                  const MlirValue *argument) {
    if (!parser_accept(parser, "loc")) {
        return NULL;
    }
    if (parser_peek(parser) != '(') {
        parser_expected(parser, "'('");
        return NULL;
    }
    const char *inside = parser->at + 1;
    parser_skip_brackets(parser);
    PUSH(parser->arena, &parser->module->cuts, (Cut){cut_start, parser->at, argument});
    return inside;
}

Argument parse_argument(Parser *parser, EntryList *attributes) {
    Bytes name = parse_value_name(parser);
    parser_expect(parser, ":");
    MlirValue *value = parser_new_value(parser, parse_type(parser), NULL);
    if (attributes) {
        parse_dictionary(parser, attributes);
    }
    value->location = parse_location(parser, parser_here(parser), value);
    return (Argument){name, value};
}

void parse_operand(Parser *parser, Operation *op) {
    const char *start = parser_here(parser);
    Bytes name = parse_value_name(parser);
    int64_t number = parser_accept(parser, "#") ? parse_integer(parser) : 0;
    const NamedValues *named = names_find(&parser->values, name);
    if (parser->at == parser->end) {
        parser_expected(parser, "the rest of an operation");
    } else if (!named || number < 0 || number >= named->count) {
        const char *end = (const char *)name.data + name.size;
        parser_fail_at(parser, STATUS_INVALID, start, "%.*s is not defined",
                       (int)((named ? parser->at : end) - start), start);
    } else {
        PUSH(parser->arena, &op->operands, named->values[number]);
    }
}

void parse_operands(Parser *parser, Operation *op) {
    while (parser_peek(parser) == '%') {
        parse_operand(parser, op);
        const char *after = parser->at;
        if (!parser_accept(parser, ",") || parser_peek(parser) != '%') {
            parser->at = after;
            return;
        }
    }
}

void parser_apply_types(Parser *parser, Operation *op, TypeList operands, TypeList results) {
    if (operands.count != op->operands.count) {
        parser_fail_at(parser, STATUS_INVALID, op->at, "%s has %d operands, and types for %d",
                       op->name, op->operands.count, operands.count);
    }
    for (int i = 0; i < operands.count && !parser->failed; i++) {
        const Type *actual = op->operands.items[i]->type;
        if (!mlir_types_equal(actual, operands.items[i])) {
            parser_fail_at(parser, STATUS_INVALID, op->at,
                           "%s: operand %d is %s, and is written here as %s", op->name, i,
                           mlir_type_text(parser->arena, actual),
                           mlir_type_text(parser->arena, operands.items[i]));
        }
    }
    FOR_EACH (type, results) {
        parser_add_result(parser, op, *type);
    }
}

void parse_signature(Parser *parser, Operation *op) {
    parser_expect(parser, ":");
    if (parser_peek(parser) != '(') {
        parser_expected(parser, "'(' and the types of the operands");
    }
    const Type *type = parse_type(parser);
    parser_apply_types(parser, op, type->members, type->results);
}

// Older MLIR left out the names of these dialects, or had their operations in one without a name.
static const char *with_dialect(Arena *arena, const char *name) {
    static const char *const DIALECTS[] = {"builtin", "func", "arith", "memref"};
    for (size_t i = 0; i < COUNT_OF(DIALECTS); i++) {
        const char *full = arena_format(arena, "%s.%s", DIALECTS[i], name);
        if (mlir_find_definition(full)) {
            return full;
        }
    }
    return name;
}

Operation *parser_new_operation(Parser *parser, const char *name, const char *at) {
    if (!strchr(name, '.')) {
        name = with_dialect(parser->arena, name);
    }
    const OpDefinition *definition = names_find(&parser->definitions, bytes_of_text(name));
    if (!definition) {
        parser->saw_tosa |= strncmp(name, "tosa.", strlen("tosa.")) == 0;
        parser->saw_hlo |= strstr(name, "hlo.") != NULL;
        definition = mlir_find_definition(name);
        names_set(parser->arena, &parser->definitions, bytes_of_text(name), definition);
    }
    const Dialect *dialect = definition ? NULL : mlir_find_dialect(name);
    if (!definition && parser->at == parser->end) {
        parser_expected(parser, "the rest of an operation");
    } else if (!definition && (!strchr(name, '.') || (dialect && dialect->complete))) {
        parser_fail_at(parser, STATUS_INVALID, at, "unknown operation %s", name);
    }
    parser->module->traits |= definition ? definition->traits : 0;
    Operation *op = NEW(parser->arena, Operation);
    *op = (Operation){.module = parser->module,
                      .definition = definition,
                      .name = name,
                      .at = at,
                      .id = parser->module->operation_count++};
    return op;
}

static void parse_generic_form(Parser *parser, Operation *op) {
    parser_expect(parser, "(");
    parse_operands(parser, op);
    parser_expect(parser, ")");
    if (parser_accept(parser, "<")) {
        parse_dictionary(parser, &op->attributes);
        parser_expect(parser, ">");
    }
    if (parser_accept(parser, "(")) {
        while (parser_more(parser, op->regions.count, ")")) {
            parse_region(parser, op, (ArgumentList){0});
        }
    }
    parse_dictionary(parser, &op->attributes);
    parse_signature(parser, op);
}

static NamedValuesList parse_result_names(Parser *parser) {
    NamedValuesList names = {0};
    if (parser_peek(parser) != '%') {
        return names;
    }
    while (parser_more(parser, names.count, "=")) {
        Bytes name = parse_value_name(parser);
        int64_t count = parser_accept(parser, ":") ? parse_integer(parser) : 1;
        if (count < 1 || count > INT32_MAX) {
            parser_fail(parser, "expected a number of results");
            break;
        }
        PUSH(parser->arena, &names, (NamedValues){name, count});
    }
    return names;
}

static void define_results(Parser *parser, const Operation *op, NamedValuesList names) {
    int64_t count = 0;
    FOR_EACH (named, names) {
        count += named->count;
    }
    if (names.count && count != op->results.count) {
        parser_fail_at(parser, STATUS_INVALID, op->at, "%s has %d results, and names for %lld",
                       op->name, op->results.count, (long long)count);
    }
    MlirValue *const *values = op->results.items;
    for (int i = 0; i < names.count && !parser->failed; i++) {
        names.items[i].values = values;
        values += names.items[i].count;
        define(parser, &names.items[i]);
    }
}

static void parse_form(Parser *parser, Operation *op, bool generic) {
    if (generic) {
        parse_generic_form(parser, op);
    } else if (!op->definition) {
        parser_fail_at(parser, STATUS_UNSUPPORTED, op->at,
                       "unsupported operation %s: `croft ops` lists what croft reads", op->name);
    } else if (!op->definition->syntax) {
        parser_fail_at(parser, STATUS_INVALID, op->at,
                       "%s has only the generic form, where its name is in quotes", op->name);
    } else {
        parse_custom_form(parser, op);
    }
}

static Operation *parse_operation(Parser *parser) {
    NamedValuesList names = parse_result_names(parser);
    Location place = parser_place(parser);
    const char *at = parser->at;
    char next = parser_peek(parser);
    if (next != '"' && ((next | 0x20) < 'a' || (next | 0x20) > 'z')) {
        parser_expected(parser, "an operation");
    }
    Operation *op = parser_new_operation(parser, parse_name(parser), at);
    op->place = place;
    unsigned traits = op->definition ? op->definition->traits : 0;
    if (traits & TRAIT_FUNCTION) {
        parser->value_count = 0;
    }
    parse_form(parser, op, next == '"');
    if ((traits & TRAIT_FUNCTION) && op->regions.count) {
        op->regions.items[0]->frame_size = parser->value_count + 1;
    }
    op->location = parse_location(parser, parser_here(parser), NULL);
    define_results(parser, op, names);
    FOR_EACH (entry, op->attributes) {
        if ((traits & TRAIT_CONSTANT) && entry->value->kind == ATTRIBUTE_DENSE &&
            mlir_word_number("value values", entry->name) >= 0) {
            PUSH(parser->arena, &parser->module->constants, entry->value);
        }
    }
    return op;
}

static ArgumentList parse_block_label(Parser *parser) {
    ArgumentList arguments = {0};
    parse_suffix(parser);
    if (parser_accept(parser, "(")) {
        while (parser_more(parser, arguments.count, ")")) {
            PUSH(parser->arena, &arguments, parse_argument(parser, NULL));
        }
    }
    parser_expect(parser, ":");
    return arguments;
}

void parse_region(Parser *parser, Operation *op, ArgumentList arguments) {
    Region *region = NEW(parser->arena, Region);
    PUSH(parser->arena, &op->regions, region);
    int outer_count = parser->in_scope.count;
    parser_enter(parser);
    parser_expect(parser, "{");
    if (!arguments.count && parser_accept(parser, "^")) {
        arguments = parse_block_label(parser);
    }
    FOR_EACH (argument, arguments) {
        NamedValues *named = NEW(parser->arena, NamedValues);
        *named = (NamedValues){argument->name, 1, &argument->value};
        define(parser, named);
        PUSH(parser->arena, &region->arguments, argument->value);
    }
    while (!parser_accept(parser, "}") && !parser->failed) {
        if (parser_peek(parser) == '^') {
            parser_fail_at(parser, STATUS_UNSUPPORTED, parser->at,
                           "unsupported second block: use stablehlo.while and stablehlo.if");
        }
        PUSH(parser->arena, &region->operations, parse_operation(parser));
    }
    parser_leave(parser);
    while (parser->in_scope.count > outer_count) {
        Bytes name = parser->in_scope.items[--parser->in_scope.count];
        names_set(parser->arena, &parser->values, name, NULL);
    }
}

// `#name = attribute`, `#name = loc(...)` or `!name = type`.
static void parse_alias(Parser *parser) {
    const char *start = parser->at++;
    Bytes suffix = parse_suffix(parser);
    Bytes name = {(const uint8_t *)start, suffix.size + 1};
    parser_expect(parser, "=");
    if (*start == '!') {
        const Type *type = parse_type(parser);
        // Tuples of aliases of tuples could describe more than any memory holds.
        if (type->kind == TYPE_TUPLE || type->kind == TYPE_FUNCTION) {
            parser_fail_at(parser, STATUS_UNSUPPORTED, start,
                           "unsupported alias of a tuple or function type: write it out");
        }
        names_set(parser->arena, &parser->aliases, name, type);
        return;
    }
    const char *location = parse_location(parser, start, NULL);
    if (location) {
        names_set(parser->arena, &parser->module->locations, suffix, location);
    } else {
        names_set(parser->arena, &parser->aliases, name, parse_attribute(parser));
    }
}

void mlir_parse(Module *module) {
    Parser parser = parser_start(module);
    while (parser_here(&parser) < parser.end) {
        const char *start = parser.at;
        if (*start == '#' || *start == '!') {
            parse_alias(&parser);
        } else if (parser_accept(&parser, "{-#")) {
            parse_resources(&parser);
            PUSH(module->arena, &module->cuts, (Cut){start, parser.at});
        } else {
            PUSH(module->arena, &module->top.operations, parse_operation(&parser));
        }
    }
    parser_resolve_resources(&parser);
    for (int i = 0; parser.saw_tosa && !parser.saw_hlo && i < parser.quantized.count; i++) {
        *parser.quantized.items[i].type = *parser.quantized.items[i].storage;
    }
    const Attribute *replicas = names_find(&parser.aliases, bytes_of_text(REPLICAS_ALIAS));
    if (replicas && replicas->integer > 0 && replicas->integer <= MAX_REPLICAS) {
        module->chosen_replicas = (int)replicas->integer;
    }
}
