#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "compiler/import/mlir/affine.h"
#include "compiler/import/mlir/parser.h"

static Type *new_type(Parser *parser, TypeKind kind) {
    Type *type = NEW(parser->arena, Type);
    type->kind = kind;
    type->name = "none";
    return type;
}

// The type whose text runs from `start` through the bracket at the cursor, if there is one.
static const Type *opaque_type(Parser *parser, const char *start) {
    if (parser->at < parser->end && *parser->at == '<') {
        parser_skip_brackets(parser);
    }
    Type *type = new_type(parser, TYPE_OPAQUE);
    type->name = arena_copy(parser->arena, start, (size_t)(parser->at - start));
    return type;
}

// The width in a name such as "ui4" or "f8E4M3FN", or 0.
static int width_after(const char *name, const char *prefix, bool suffixed) {
    size_t length = strlen(prefix);
    if (strncmp(name, prefix, length) != 0 || name[length] < '1' || name[length] > '9') {
        return 0;
    }
    char *rest = NULL;
    long bits = strtol(name + length, &rest, 10);
    return bits <= 1 << 16 && (!*rest || (suffixed && *rest == 'E')) ? (int)bits : 0;
}

// NULL if there is no such scalar.
static const Type *scalar_named(Parser *parser, const char *name) {
    static const struct {
        const char *prefix;
        ElementKind number;
    } FAMILIES[] = {
        {"i", KIND_SIGNED}, {"ui", KIND_UNSIGNED}, {"f", KIND_FLOAT}, {"tf", KIND_FLOAT}};
    if (strcmp(name, "index") == 0 || strcmp(name, "i48") == 0) {
        Type *alias =
            arena_copy(parser->arena, mlir_scalar_type(parser->arena, ELEMENT_I64), sizeof(Type));
        alias->name = name;
        alias->bits = strcmp(name, "i48") == 0 ? 48 : alias->bits;
        return alias;
    }
    name += strncmp(name, "si", 2) == 0;
    ElementType stored = ELEMENT_I1;
    if (element_parse(bytes_of_text(name), &stored) &&
        strcmp(element_info(stored)->name, name) == 0 && stored != ELEMENT_INDEX) {
        return mlir_scalar_type(parser->arena, stored);
    }
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++) {
        int bits = width_after(name, FAMILIES[i].prefix, FAMILIES[i].number == KIND_FLOAT);
        if (bits) {
            Type *type = new_type(parser, TYPE_SCALAR);
            type->name = name;
            type->number = FAMILIES[i].number;
            type->bits = bits;
            return type;
        }
    }
    return NULL;
}

static const Type *parse_complex(Parser *parser) {
    parser_expect(parser, "<");
    const char *start = parser_here(parser);
    const Type *part = parse_type(parser);
    parser_expect(parser, ">");
    if (part->kind != TYPE_SCALAR || part->number == KIND_COMPLEX) {
        parser_fail_at(parser, STATUS_INVALID, start, "a complex number's parts must be real");
    }
    Type *type = new_type(parser, TYPE_SCALAR);
    type->name = arena_format(parser->arena, "complex<%s>", part->name);
    type->number = KIND_COMPLEX;
    type->bits = 2 * part->bits;
    type->part = part;
    type->supported = part->supported && part->number == KIND_FLOAT && part->bits >= 32;
    type->stored = part->bits == 32 ? ELEMENT_C64 : ELEMENT_C128;
    return type;
}

// Takes `4x` or `?x`, if one is next.
static bool parse_dimension(Parser *parser, int64_t *size) {
    char next = parser_peek(parser);
    if (parser_accept(parser, "?")) {
        *size = DYNAMIC_SIZE;
    } else if (next >= '0' && next <= '9') {
        *size = 0;
        for (; parser->at < parser->end && *parser->at >= '0' && *parser->at <= '9'; parser->at++) {
            *size = smaller((*size * 10) + (*parser->at - '0'), MAX_ELEMENTS + 1);
        }
    } else {
        return false;
    }
    if (parser_peek(parser) != 'x') {
        parser_expected(parser, "'x' after a size");
        return false;
    }
    parser->at++;
    return true;
}

// Sizes and an element, such as `4x?xf32`.
static const Type *parse_shaped(Parser *parser, const char *start) {
    Integers dims = {0};
    int64_t count = 1;
    for (int64_t size = 0; parse_dimension(parser, &size);) {
        if (dims.count == MAX_RANK || larger(size, 1) > MAX_ELEMENTS / count) {
            parser_fail_at(parser, STATUS_TOO_LARGE, start,
                           "the tensor is past the limit of %d dimensions and 2^44 elements",
                           MAX_RANK);
            break;
        }
        count *= larger(size, 1);
        PUSH(parser->arena, &dims, size);
    }
    const char *element_start = parser_here(parser);
    const Type *element = parse_type(parser);
    if (element->kind != TYPE_SCALAR && element->kind != TYPE_OPAQUE) {
        parser_fail_at(parser, STATUS_INVALID, element_start,
                       "a tensor's elements must be numbers");
    }
    return mlir_tensor_type(parser->arena, dims, element);
}

static const Type *parse_tensor(Parser *parser, const char *start) {
    const char *bracket = parser_here(parser);
    parser_expect(parser, "<");
    if (parser_peek(parser) == '*') {
        parser->at = bracket;
        return opaque_type(parser, start);
    }
    const Type *tensor = parse_shaped(parser, start);
    // An encoding, such as bounds, does not change what the tensor holds.
    if (parser_accept(parser, ",")) {
        parse_attribute(parser);
    }
    parser_expect(parser, ">");
    return tensor;
}

static int64_t parse_stride(Parser *parser) {
    if (parser_accept(parser, "?")) {
        return DYNAMIC_SIZE;
    }
    int64_t stride = parse_integer(parser);
    if (stride < 0 || stride > MAX_ELEMENTS) {
        parser_fail(parser, "a stride or an offset must be from 0 to 2^44");
    }
    return stride;
}

// `offset: 0, strides: [1]`, `strided<[1], offset: 0>`, a map, or a memory space.
static void parse_layout(Parser *parser, Memory *memory) {
    bool bracketed = parser_accept(parser, "strided");
    if (bracketed || parser_accept(parser, "strides")) {
        parser_expect(parser, bracketed ? "<" : ":");
        parser_expect(parser, "[");
        while (parser_more(parser, memory->strides.count, "]")) {
            PUSH(parser->arena, &memory->strides, parse_stride(parser));
        }
    }
    if ((!bracketed || parser_accept(parser, ",")) && parser_accept(parser, "offset")) {
        parser_expect(parser, ":");
        memory->offset = parse_stride(parser);
    } else if (!bracketed && parser_peek(parser) != ',' && parser_peek(parser) != '>') {
        const AffineMap *map = parse_attribute(parser)->map;
        for (int i = 0; map && i < map->results.count; i++) {
            memory->mapped |=
                map->results.items[i]->kind != AFFINE_ARGUMENT || map->results.items[i]->value != i;
        }
    }
    if (bracketed) {
        parser_expect(parser, ">");
    }
}

// Its name has no spaces, so that types which are written differently are equal.
static const Type *buffer_type(Parser *parser, const char *start, Memory *memory) {
    parser_expect(parser, ">");
    char *name = NEW_ARRAY(parser->arena, char, parser->failed ? 1 : parser->at - start + 1);
    for (char *end = name; !parser->failed && start < parser->at; start++) {
        if ((unsigned char)*start > ' ') {
            *end++ = *start;
        }
    }
    memory->element = memory->contents ? mlir_element(memory->contents) : memory->element;
    Type *type = new_type(parser, TYPE_OPAQUE);
    type->name = name;
    type->memory = memory;
    parser->module->has_buffers = true;
    return type;
}

static const Type *parse_memref(Parser *parser, const char *start) {
    Memory *memory = NEW(parser->arena, Memory);
    parser_expect(parser, "<");
    if (parser_accept(parser, "*x")) {
        memory->element = parse_type(parser);
    } else {
        memory->contents = parse_shaped(parser, start);
    }
    while (parser_accept(parser, ",")) {
        parse_layout(parser, memory);
    }
    if (memory->strides.count &&
        (!memory->contents || memory->strides.count != memory->contents->dims.count)) {
        parser_fail_at(parser, STATUS_INVALID, start, "there must be a stride for each dimension");
    }
    return buffer_type(parser, start, memory);
}

// `<readonly:tensor<4xf32>>`, or in older versions `<readonly:4xf32>`.
static const Type *parse_binding(Parser *parser, const char *start) {
    Memory *memory = NEW(parser->arena, Memory);
    parser_expect(parser, "<");
    memory->write_only = parser_accept(parser, "writeonly");
    if (!memory->write_only && !parser_accept(parser, "readonly")) {
        parser_expect(parser, "readwrite");
    }
    parser_expect(parser, ":");
    bool wrapped = parser_accept(parser, "tensor");
    memory->contents = wrapped ? parse_tensor(parser, start) : parse_shaped(parser, start);
    if (memory->contents->kind != TYPE_TENSOR) {
        parser_fail_at(parser, STATUS_INVALID, start, "a binding must have a known rank");
    }
    return buffer_type(parser, start, memory);
}

static TypeList parse_type_list(Parser *parser, const char *opener, const char *closer) {
    TypeList types = {0};
    parser_expect(parser, opener);
    while (parser_more(parser, types.count, closer)) {
        PUSH(parser->arena, &types, parse_type(parser));
    }
    return types;
}

static const Type *parse_quantized(Parser *parser, const char *start) {
    Parser inside = *parser;
    inside.quiet = true;
    parser_expect(&inside, "<");
    const char *name = parse_word(&inside);
    bool short_unsigned = name[0] == 'u' && name[1] != 'i';
    const Type *storage =
        scalar_named(parser, short_unsigned ? arena_format(parser->arena, "ui%s", name + 1) : name);
    Type *type = (Type *)opaque_type(parser, start);
    if (storage) {
        PUSH(parser->arena, &parser->quantized, (QuantizedType){type, storage});
    }
    return type;
}

static const Type *parse_dialect_type(Parser *parser, const char *start) {
    Bytes suffix = parse_suffix(parser);
    const char *name = arena_copy(parser->arena, start, suffix.size + 1);
    if (strcmp(name, "!stablehlo.token") == 0 || strcmp(name, "!mhlo.token") == 0) {
        Type *token = new_type(parser, TYPE_TOKEN);
        token->name = name;
        return token;
    }
    if (mlir_word_number("!flow.dispatch.tensor !iree_tensor_ext.dispatch.tensor", name) >= 0) {
        return parse_binding(parser, start);
    }
    if (strcmp(name, "!quant.uniform") == 0) {
        return parse_quantized(parser, start);
    }
    if (strcmp(name, "!tosa.shape") == 0) {
        parser_expect(parser, "<");
        int64_t rank = smaller(larger(parse_integer(parser), 0), MAX_ELEMENTS);
        parser_expect(parser, ">");
        return mlir_tensor_type(parser->arena, integers_repeat(parser->arena, 1, rank),
                                scalar_named(parser, "index"));
    }
    const Type *alias = names_find(&parser->aliases, bytes_of_text(name));
    if (!alias && !strchr(name, '.') && parser_peek(parser) != '<') {
        parser_fail_at(parser, STATUS_INVALID, start, "the type %s is not defined", name);
    }
    return alias ? alias : opaque_type(parser, start);
}

static const Type *parse_named_type(Parser *parser, const char *start) {
    const char *name = parse_word(parser);
    if (strcmp(name, "none") == 0) {
        return opaque_type(parser, start);
    }
    const Type *type = names_find(&parser->scalars, bytes_of_text(name));
    if (!type) {
        type = scalar_named(parser, name);
        names_set(parser->arena, &parser->scalars, bytes_of_text(name), type);
    }
    if (!type && !parser->failed) {
        parser->at = start;
        parser_expected(parser, "a type");
    }
    return type ? type : new_type(parser, TYPE_OPAQUE);
}

static const Type *parse_any_type(Parser *parser) {
    const char *start = parser_here(parser);
    // Attributes that are lists of numbers may have a vector's type.
    if (parser_accept(parser, "tensor") || parser_accept(parser, "vector")) {
        return parse_tensor(parser, start);
    }
    if (parser_accept(parser, "memref")) {
        return parse_memref(parser, start);
    }
    if (parser_accept(parser, "complex")) {
        return parse_complex(parser);
    }
    if (parser_accept(parser, "!")) {
        return parse_dialect_type(parser, start);
    }
    if (parser_accept(parser, "tuple")) {
        Type *tuple = new_type(parser, TYPE_TUPLE);
        tuple->members = parse_type_list(parser, "<", ">");
        return tuple;
    }
    if (parser_peek(parser) == '(') {
        Type *function = new_type(parser, TYPE_FUNCTION);
        function->members = parse_type_list(parser, "(", ")");
        parser_expect(parser, "->");
        function->results = parse_result_types(parser);
        return function;
    }
    return parse_named_type(parser, start);
}

const Type *parse_type(Parser *parser) {
    parser_enter(parser);
    const Type *type = parse_any_type(parser);
    parser_leave(parser);
    return parser->failed ? new_type(parser, TYPE_OPAQUE) : type;
}

TypeList parse_types(Parser *parser) {
    TypeList types = {0};
    do {
        PUSH(parser->arena, &types, parse_type(parser));
    } while (parser_accept(parser, ","));
    return types;
}

TypeList parse_result_types(Parser *parser) {
    if (parser_peek(parser) == '(') {
        return parse_type_list(parser, "(", ")");
    }
    TypeList types = {0};
    PUSH(parser->arena, &types, parse_type(parser));
    return types;
}
