#include <string.h>

#include "compiler/import/mlir/affine.h"
#include "compiler/import/mlir/parser.h"

enum { MAX_ENTRIES = 1000 };

Attribute *attribute_create(Parser *parser, AttributeKind kind) {
    Attribute *attribute = NEW(parser->arena, Attribute);
    attribute->kind = kind;
    return attribute;
}

Attribute *attribute_of_integer(Parser *parser, int64_t value) {
    Attribute *attribute = attribute_create(parser, ATTRIBUTE_INTEGER);
    attribute->integer = value;
    return attribute;
}

Attribute *attribute_of_text(Parser *parser, AttributeKind kind, const char *text) {
    Attribute *attribute = attribute_create(parser, kind);
    attribute->text = text;
    return attribute;
}

void attribute_append(Parser *parser, Attribute *list, Attribute *item) {
    PUSH(parser->arena, &list->entries, (Entry){NULL, item});
}

void parser_add_entry(Parser *parser, EntryList *entries, const char *name, Attribute *value) {
    if (mlir_find(*entries, name)) {
        parser_fail(parser, "%s is given twice", name);
    } else if (entries->count == MAX_ENTRIES) {
        parser_fail_at(parser, STATUS_TOO_LARGE, parser->at,
                       "there are more than %d attributes here, which is the limit", MAX_ENTRIES);
    }
    PUSH(parser->arena, entries, (Entry){name, value});
}

void parse_dictionary(Parser *parser, EntryList *entries) {
    if (!parser_accept(parser, "{")) {
        return;
    }
    for (int count = 0; parser_more(parser, count, "}"); count++) {
        const char *name = parse_name(parser);
        Attribute *value = parser_accept(parser, "=") ? parse_attribute(parser)
                                                      : attribute_create(parser, ATTRIBUTE_UNIT);
        parser_add_entry(parser, entries, name, value);
    }
}

void parse_fields(Parser *parser, const AttributeDefinition *definition, Attribute *attribute) {
    // A comma may follow the last field.
    while (parser_more(parser, attribute->entries.count, ">") && !parser_accept(parser, ">")) {
        const char *start = parser_here(parser);
        const char *name = parse_word(parser);
        if (mlir_word_number(definition->fields, name) < 0) {
            parser_fail_at(parser, STATUS_INVALID, start, "%s has no field %s; it has: %s",
                           definition->name, name, definition->fields);
        }
        parser_expect(parser, "=");
        parser_add_entry(parser, &attribute->entries, name, parse_bare_attribute(parser));
    }
}

static Attribute *parse_number(Parser *parser, bool typed) {
    Literal literal = parse_literal(parser);
    const Type *type = typed && parser_accept(parser, ":") ? parse_type(parser) : NULL;
    bool is_float = type && type->kind == TYPE_SCALAR && type->number == KIND_FLOAT;
    if (literal.whole && !is_float) {
        uint64_t bits = literal.negative ? 0 - literal.magnitude : literal.magnitude;
        Attribute *integer = attribute_of_integer(parser, (int64_t)bits);
        integer->type = type;
        return integer;
    }
    Attribute *attribute = attribute_create(parser, ATTRIBUTE_FLOAT);
    attribute->type = type;
    attribute->real = literal.real;
    if (is_float && type->supported) {
        uint64_t bits = literal.hexadecimal ? scalar_wrap(type->stored, literal.magnitude)
                                            : element_from_double(type->stored, literal.real);
        attribute->real = element_to_double(type->stored, bits);
    }
    return attribute;
}

// `#dialect<kind MEMBER>`, or `#dialect.kind<MEMBER>`. NULL, with the cursor unmoved, if it is not.
static Attribute *parse_enumeration(Parser *parser) {
    Parser trial = *parser;
    trial.quiet = true;
    parser_expect(&trial, "<");
    const char *word = parse_word(&trial);
    if (parser_peek(&trial) != '>') {
        word = parse_word(&trial);
    }
    parser_expect(&trial, ">");
    if (trial.failed) {
        return NULL;
    }
    parser->at = trial.at;
    return attribute_of_text(parser, ATTRIBUTE_WORD, word);
}

// What follows `#`: an alias, or an attribute of a dialect.
static Attribute *parse_hashed(Parser *parser, const char *start) {
    Bytes suffix = parse_suffix(parser);
    const char *name = arena_copy(parser->arena, suffix.data, suffix.size);
    if (parser->at == parser->end || *parser->at != '<') {
        Bytes key = {(const uint8_t *)start, suffix.size + 1};
        const Attribute *alias = names_find(&parser->aliases, key);
        if (!alias && !strchr(name, '.')) {
            parser_fail_at(parser, STATUS_INVALID, start, "the attribute #%s is not defined", name);
        }
        return alias ? (Attribute *)alias : attribute_create(parser, ATTRIBUTE_OPAQUE);
    }
    const AttributeDefinition *definition = mlir_find_attribute_definition(name);
    if (definition) {
        Attribute *attribute = attribute_create(parser, ATTRIBUTE_DICTIONARY);
        parser_expect(parser, "<");
        if (definition->parse && definition->parse(parser, attribute)) {
            parser_expect(parser, ">");
        } else {
            parse_fields(parser, definition, attribute);
        }
        return attribute;
    }
    Attribute *member = parse_enumeration(parser);
    if (member) {
        return member;
    }
    parser_skip_brackets(parser);
    return attribute_create(parser, ATTRIBUTE_OPAQUE);
}

static Attribute *parse_list(Parser *parser, const char *closer, bool bare) {
    Attribute *list = attribute_create(parser, ATTRIBUTE_LIST);
    while (parser_more(parser, list->entries.count, closer)) {
        attribute_append(parser, list,
                         bare ? parse_bare_attribute(parser) : parse_attribute(parser));
    }
    return list;
}

// Attributes that start with a keyword. NULL if none is next.
static Attribute *parse_keyword_attribute(Parser *parser) {
    static const char *const SKIPPED[] = {"affine_set", "strided", "loc"};
    const char *start = parser_here(parser);
    if (parser_accept(parser, "true") || parser_accept(parser, "false")) {
        return attribute_of_integer(parser, *start == 't');
    }
    if (parser_accept(parser, "unit")) {
        return attribute_create(parser, ATTRIBUTE_UNIT);
    }
    if (parser_accept(parser, "dense")) {
        return parse_dense(parser, start);
    }
    if (parser_accept(parser, "dense_resource")) {
        return parse_dense_resource(parser, start);
    }
    if (parser_accept(parser, "sparse")) {
        parser_fail_at(parser, STATUS_UNSUPPORTED, start,
                       "unsupported sparse literal: write the tensor as dense<...>");
    }
    if (parser_accept(parser, "affine_map")) {
        return parse_affine_map(parser);
    }
    if (parser_accept(parser, "array")) {
        parser_expect(parser, "<");
        parse_type(parser);
        parser_accept(parser, ":");
        return parse_list(parser, ">", true);
    }
    for (size_t i = 0; i < COUNT_OF(SKIPPED); i++) {
        if (parser_accept(parser, SKIPPED[i])) {
            parser_skip_brackets(parser);
            return attribute_create(parser, ATTRIBUTE_OPAQUE);
        }
    }
    return NULL;
}

static Attribute *parse_any_attribute(Parser *parser, bool bare) {
    const char *start = parser_here(parser);
    char next = parser_peek(parser);
    if (next == '-' || (next >= '0' && next <= '9')) {
        return parse_number(parser, !bare);
    }
    if (next == '"') {
        return attribute_of_text(parser, ATTRIBUTE_STRING, parse_string(parser));
    }
    if (next == '@') {
        return attribute_of_text(parser, ATTRIBUTE_SYMBOL, parse_symbol(parser));
    }
    if (next == '{') {
        Attribute *dictionary = attribute_create(parser, ATTRIBUTE_DICTIONARY);
        parse_dictionary(parser, &dictionary->entries);
        return dictionary;
    }
    if (parser_accept(parser, "[")) {
        return parse_list(parser, "]", bare);
    }
    if (parser_accept(parser, "#")) {
        return parse_hashed(parser, start);
    }
    Attribute *attribute = parse_keyword_attribute(parser);
    if (attribute) {
        return attribute;
    }
    if (bare) {
        return attribute_of_text(parser, ATTRIBUTE_WORD, parse_word(parser));
    }
    attribute = attribute_create(parser, ATTRIBUTE_TYPE);
    attribute->type = parse_type(parser);
    return attribute;
}

static Attribute *parse_nested_attribute(Parser *parser, bool bare) {
    parser_enter(parser);
    Attribute *attribute = parse_any_attribute(parser, bare);
    parser_leave(parser);
    return attribute;
}

Attribute *parse_attribute(Parser *parser) {
    return parse_nested_attribute(parser, false);
}

Attribute *parse_bare_attribute(Parser *parser) {
    return parse_nested_attribute(parser, true);
}
