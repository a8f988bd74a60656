// The parser of MLIR text, for every dialect. It reads characters directly, because what is a token
// depends on the place: `4x8xf32` is three things.
//
// The first fault is reported and moves the cursor to the end, so every loop stops. After it,
// functions return harmless values, and never NULL unless they say so.
#pragma once

#include "compiler/import/mlir/dialect.h"

// Of regions, attributes and types within each other.
enum { MAX_NESTING = 100 };

typedef struct {
    Type *type;
    const Type *storage;
} QuantizedType;

struct Parser {
    Module *module;
    Arena *arena;
    const char *at, *end;
    int depth;
    bool failed;
    bool quiet; // faults are not reported

    Names values;         // those in scope
    LIST(Bytes) in_scope; // their names, in order of definition
    int value_count;      // in this function
    Names aliases;        // `#name` to an Attribute, and `!name` to a Type
    Names definitions;    // an operation's name to its row, once looked up
    Names scalars;        // likewise, a scalar type's name to the type
    Names resources;      // a name to the quoted text of its blob
    LIST(Attribute *) resource_users;

    // To TOSA, a quantized type is just its storage. To StableHLO, it changes what operations do.
    LIST(QuantizedType) quantized;
    bool saw_tosa, saw_hlo;

    // How far lines have been counted.
    const char *counted, *line_start;
    int line;
};

// Fills the module from the text of its report.
void mlir_parse(Module *module);

// Characters and words: scan.c. All of these skip spaces and comments first.
Parser parser_start(Module *module);
void parser_fail(Parser *parser, const char *format, ...) __attribute__((format(printf, 2, 3)));
void parser_fail_at(Parser *parser, Status status, const char *at, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
// Says what was expected, and what is there instead.
void parser_expected(Parser *parser, const char *what);
// The next character, or 0 at the end.
char parser_peek(Parser *parser);
// Where the next thing starts.
const char *parser_here(Parser *parser);
// Takes punctuation, or a whole word, if it is next.
bool parser_accept(Parser *parser, const char *text);
void parser_expect(Parser *parser, const char *text);
// Moves past the next place where `text` stands, if there is one.
bool parser_find(Parser *parser, const char *text);
// Drives `for (int n = 0; parser_more(parser, n, "]"); n++)` over a list with commas.
bool parser_more(Parser *parser, int count, const char *closer);
// Counts a level of nesting, which parser_leave ends.
void parser_enter(Parser *parser);
void parser_leave(Parser *parser);
// Skips a bracket of any kind and all that is in it.
void parser_skip_brackets(Parser *parser);
Location parser_place(Parser *parser);
const char *parse_word(Parser *parser);
// What follows `%`, `#`, `!`, `^` or `@`.
Bytes parse_suffix(Parser *parser);
const char *parse_string(Parser *parser);
// A word or a string.
const char *parse_name(Parser *parser);
// A string's text, as it stands between the quotes.
Bytes parse_raw_string(Parser *parser);
// `@name` or `@"name"`.
const char *parse_symbol(Parser *parser);
int64_t parse_integer(Parser *parser);

// A number as it was written.
typedef struct {
    bool negative;
    bool whole; // it has no point or exponent, and fits `magnitude`
    bool hexadecimal;
    uint64_t magnitude;
    double real;
} Literal;

Literal parse_literal(Parser *parser);
// parse_type.c
const Type *parse_type(Parser *parser);
// One or more, with commas.
TypeList parse_types(Parser *parser);
// What follows `->`.
TypeList parse_result_types(Parser *parser);

// parse_attribute.c
Attribute *attribute_create(Parser *parser, AttributeKind kind);
Attribute *attribute_of_integer(Parser *parser, int64_t value);
Attribute *attribute_of_text(Parser *parser, AttributeKind kind, const char *text);
void attribute_append(Parser *parser, Attribute *list, Attribute *item);
// Fails if the name is already there.
void parser_add_entry(Parser *parser, EntryList *entries, const char *name, Attribute *value);
Attribute *parse_attribute(Parser *parser);
// As it stands in a custom form: a number has no type after it, and a word names a member.
Attribute *parse_bare_attribute(Parser *parser);
// `{name = value, ...}`, if one is next.
void parse_dictionary(Parser *parser, EntryList *entries);
// `field = value, ...` up to and including `>`.
void parse_fields(Parser *parser, const AttributeDefinition *definition, Attribute *attribute);

// parse_dense.c. These start after the keyword, which is at `start`.
Attribute *parse_dense(Parser *parser, const char *start);
Attribute *parse_dense_resource(Parser *parser, const char *start);
// The `{-# ... #-}` that ends a file, after its opening.
void parse_resources(Parser *parser);
void parser_resolve_resources(Parser *parser);

// parse_operation.c
typedef struct {
    Bytes name;
    MlirValue *value;
} Argument;

typedef LIST(Argument) ArgumentList;

MlirValue *parser_new_value(Parser *parser, const Type *type, const Operation *op);
// An operation of this name at the cursor, with nothing in it.
Operation *parser_new_operation(Parser *parser, const char *name, const char *at);
// `%name`, for a definition.
Bytes parse_value_name(Parser *parser);
// `%name: type {attributes} loc(...)`. `attributes` may be NULL.
Argument parse_argument(Parser *parser, EntryList *attributes);
// Appends `%name` or `%name#N` to the operands.
void parse_operand(Parser *parser, Operation *op);
// Any number of them, with commas.
void parse_operands(Parser *parser, Operation *op);
// `{ ... }`, where the custom form may have declared the arguments already.
void parse_region(Parser *parser, Operation *op, ArgumentList arguments);
// Checks the operands against their written types, and makes the results.
void parser_apply_types(Parser *parser, Operation *op, TypeList operands, TypeList results);
// `: (operands) -> results`.
void parse_signature(Parser *parser, Operation *op);

// parse_forms.c
// `[%a, %b]`, or with other brackets.
void parse_operand_list(Parser *parser, Operation *op, const char *brackets);
// Reads a type, which must be that of this operand.
void parse_operand_type(Parser *parser, Operation *op, int operand);
void parser_add_result(Parser *parser, Operation *op, const Type *type);
// Adds the terminator to the last region, unless it has one.
void parser_end_region(Parser *parser, Operation *op, const char *terminator);
// A region whose terminator may be left out.
void parse_region_ending(Parser *parser, Operation *op, ArgumentList arguments,
                         const char *terminator);
// `-> types`, if there are results.
void parse_arrow_results(Parser *parser, Operation *op);
// `(%name = %initial, ...)`: appends the operands, and returns a region's arguments.
ArgumentList parse_assignments(Parser *parser, Operation *op);
// Those, and then `: (types) -> types {...} do {...}`.
void parse_while_loop(Parser *parser, Operation *op);

// syntax.c
void parse_custom_form(Parser *parser, Operation *op);
