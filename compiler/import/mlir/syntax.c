// Reads an operation's custom form by following the `syntax` of its definition, which is a list of
// items with spaces between:
//
//   %             any number of operands
//   $name         the value of the attribute `name`, or with $outer.inner of a field of one
//   {}            an optional dictionary of attributes
//   <>            a bracket whose contents do not matter
//   *             whatever the definition's `parse` function reads
//   ?( ... )?     an optional part, which is there if the words that it starts with are
//   :types        a dictionary, then `: (operands) -> results`, `: operands -> results`, or a short
//                 list whose last type stands for all further operands and the result
//   :result       a dictionary, then `: (operands) -> results`, or `: type` of the result alone
//   :cast         a dictionary, then `: type to type` of the first operand and the result
//   :pairwise     `: types` of the operands, which are also those of the results
//   :operands     `: types` of the operands, if there are any
//
// Any other item is a word or punctuation that must be there.
#include <string.h>

#include "compiler/import/mlir/parser.h"

typedef struct {
    char text[64];
} Item;

// Takes the next item from `*syntax`. It is empty at the end.
static Item next_item(const char **syntax) {
    Item item = {0};
    size_t length = strcspn(*syntax, " ");
    memcpy(item.text, *syntax, length < sizeof item.text ? length : sizeof item.text - 1);
    *syntax += length + ((*syntax)[length] == ' ');
    return item;
}

static void read_operands(Parser *parser, Operation *op) {
    // Older MHLO puts them in parentheses.
    bool bracketed = parser_accept(parser, "(");
    parse_operands(parser, op);
    if (bracketed) {
        parser_expect(parser, ")");
    }
}

static void read_dictionary(Parser *parser, Operation *op) {
    parse_dictionary(parser, &op->attributes);
}

static void read_bracket(Parser *parser, Operation *op) {
    (void)op;
    if (parser_peek(parser) != '<') {
        parser_expected(parser, "'<'");
    }
    parser_skip_brackets(parser);
}

static void read_special(Parser *parser, Operation *op) {
    op->definition->parse(parser, op);
}

static void read_types(Parser *parser, Operation *op) {
    parse_dictionary(parser, &op->attributes);
    parser_expect(parser, ":");
    TypeList types = parse_types(parser);
    const Type *last = types.items[types.count - 1];
    TypeList results = {0};
    if (types.count == 1 && last->kind == TYPE_FUNCTION) {
        types = last->members;
        results = last->results;
    } else if (parser_accept(parser, "->")) {
        results = parse_result_types(parser);
        while (parser_accept(parser, ",")) {
            PUSH(parser->arena, &results, parse_type(parser));
        }
    } else {
        types.count -= op->operands.count == 0;
        while (types.count < op->operands.count) {
            PUSH(parser->arena, &types, last);
        }
        PUSH(parser->arena, &results, last);
    }
    parser_apply_types(parser, op, types, results);
}

static void read_result_type(Parser *parser, Operation *op) {
    parse_dictionary(parser, &op->attributes);
    parser_expect(parser, ":");
    const Type *type = parse_type(parser);
    if (type->kind == TYPE_FUNCTION) {
        parser_apply_types(parser, op, type->members, type->results);
    } else {
        parser_add_result(parser, op, type);
    }
}

static void read_cast_types(Parser *parser, Operation *op) {
    parse_dictionary(parser, &op->attributes);
    parser_expect(parser, ":");
    TypeList operands = mlir_value_types(parser->arena, op->operands);
    const Type *source = parse_type(parser);
    if (!parser_accept(parser, "into") && !parser_accept(parser, "->")) {
        parser_expect(parser, "to");
    }
    const Type *result = parse_type(parser);
    if (operands.count) {
        operands.items[0] = source;
    }
    parser_apply_types(parser, op, operands, (TypeList){&result, 1});
}

static TypeList parse_operand_types(Parser *parser, const Operation *op) {
    if (!op->operands.count) {
        return (TypeList){0};
    }
    parser_expect(parser, ":");
    return parse_types(parser);
}

static void read_pairwise_types(Parser *parser, Operation *op) {
    TypeList types = parse_operand_types(parser, op);
    parser_apply_types(parser, op, types, types);
}

static void read_operand_types(Parser *parser, Operation *op) {
    parser_apply_types(parser, op, parse_operand_types(parser, op), (TypeList){0});
}

static const struct {
    const char *item;
    void (*read)(Parser *parser, Operation *op);
} DIRECTIVES[] = {
    {"%", read_operands},
    {":types", read_types},
    {"{}", read_dictionary},
    {"<>", read_bracket},
    {"*", read_special},
    {":result", read_result_type},
    {":cast", read_cast_types},
    {":pairwise", read_pairwise_types},
    {":operands", read_operand_types},
};

// The row of DIRECTIVES, or -1.
static int directive_of(const Item *item) {
    for (size_t i = 0; i < COUNT_OF(DIRECTIVES); i++) {
        if (strcmp(DIRECTIVES[i].item, item->text) == 0) {
            return (int)i;
        }
    }
    return -1;
}

// Whether the text starts with the words that `syntax` starts with.
static bool optional_part_is_next(Parser *parser, const char *syntax) {
    const char *start = parser->at;
    bool matches = true;
    for (Item item = next_item(&syntax);
         matches && item.text[0] != '$' && directive_of(&item) < 0 && strcmp(item.text, ")?") != 0;
         item = next_item(&syntax)) {
        matches = parser_accept(parser, item.text);
    }
    parser->at = start;
    return matches;
}

static void read_attribute(Parser *parser, Operation *op, const char *path) {
    EntryList *entries = &op->attributes;
    size_t length = strcspn(path, ".");
    const char *name = arena_copy(parser->arena, path, length);
    if (path[length]) {
        Attribute *outer = (Attribute *)mlir_find(*entries, name);
        if (!outer) {
            outer = attribute_create(parser, ATTRIBUTE_DICTIONARY);
            parser_add_entry(parser, entries, name, outer);
        }
        entries = &outer->entries;
        name = arena_format(parser->arena, "%s", path + length + 1);
    }
    parser_add_entry(parser, entries, name, parse_bare_attribute(parser));
}

void parse_custom_form(Parser *parser, Operation *op) {
    const char *syntax = op->definition->syntax;
    while (*syntax && !parser->failed) {
        Item item = next_item(&syntax);
        int directive = directive_of(&item);
        if (directive >= 0) {
            DIRECTIVES[directive].read(parser, op);
        } else if (item.text[0] == '$') {
            read_attribute(parser, op, item.text + 1);
        } else if (strcmp(item.text, "?(") == 0) {
            syntax = optional_part_is_next(parser, syntax) ? syntax : strstr(syntax, ")?");
        } else if (strcmp(item.text, ")?") != 0) {
            parser_expect(parser, item.text);
        }
    }
}
