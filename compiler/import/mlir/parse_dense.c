// Tensor literals: `dense<...>` in decimal or hex, and `dense_resource<...>` with its blob.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/import/mlir/parser.h"

// A resource's blob starts with its alignment.
enum { ARENA_DATA_BYTES = 1 << 16, ALIGNMENT_DIGITS = 8 };

// NULL after a fault.
static uint8_t *allocate(Parser *parser, int64_t bytes) {
    if (bytes <= ARENA_DATA_BYTES) {
        return NEW_ARRAY(parser->arena, uint8_t, bytes + 1);
    }
    uint8_t *data = malloc((size_t)bytes);
    if (!data) {
        parser_fail_at(parser, STATUS_EXHAUSTED, parser->at,
                       "there is no memory for a constant of %" PRId64 " bytes", bytes);
        return NULL;
    }
    PUSH(parser->arena, &parser->module->allocations, data);
    return data;
}

#define EACH_BYTE(value) (UINT64_C(0x0101010101010101) * (value))

// The top bit of each byte of `ascii` that lies from `first` to `last`.
static inline uint64_t bytes_between(uint64_t ascii, unsigned first, unsigned last) {
    return (ascii + EACH_BYTE(0x80 - first)) & ~(ascii + EACH_BYTE(0x7F - last));
}

// Eight digits at once. Clears a top bit in `valid` for each byte that is not a digit.
static inline uint32_t decode_word(uint64_t digits, uint64_t *valid) {
    *valid &= ~digits &
              (bytes_between(digits, '0', '9') | bytes_between(digits | EACH_BYTE(0x20), 'a', 'f'));
    uint64_t nibbles = (digits & EACH_BYTE(15)) + (9 * ((digits >> 6) & EACH_BYTE(1)));
    uint64_t bytes = ((nibbles << 4) | (nibbles >> 8)) & UINT64_C(0x00FF00FF00FF00FF);
    bytes = (bytes | (bytes >> 8)) & UINT64_C(0x0000FFFF0000FFFF);
    return (uint32_t)(bytes | (bytes >> 16));
}

static bool decode_hex(const uint8_t *digits, uint8_t *data, size_t bytes) {
    uint64_t valid = EACH_BYTE(0x80);
    uint64_t word = 0;
    size_t done = 0;
    for (; done + 4 <= bytes; done += 4) {
        memcpy(&word, digits + (2 * done), sizeof word);
        memcpy(data + done, &(uint32_t){decode_word(word, &valid)}, 4);
    }
    word = EACH_BYTE('0');
    memcpy(&word, digits + (2 * done), 2 * (bytes - done));
    memcpy(data + done, &(uint32_t){decode_word(word, &valid)}, bytes - done);
    return valid == EACH_BYTE(0x80);
}

enum { I48_BYTES = 6 };

static const uint8_t *widen_i48(Parser *parser, const uint8_t *packed, int64_t count) {
    uint8_t *data = allocate(parser, count * (int64_t)sizeof(int64_t));
    for (uint8_t *next = data; data && count-- > 0; next += sizeof(int64_t), packed += I48_BYTES) {
        memset(next, packed[I48_BYTES - 1] >> 7 ? 0xFF : 0, sizeof(int64_t));
        memcpy(next, packed, I48_BYTES);
    }
    return data;
}

// MLIR writes i1 as a byte each, or in older versions as packed bits.
static const uint8_t *unpack_booleans(Parser *parser, const uint8_t *packed, int64_t count) {
    uint8_t *data = allocate(parser, count);
    for (int64_t i = 0; data && i < count; i++) {
        data[i] = (packed[i / 8] >> (i % 8)) & 1;
    }
    return data;
}

// `text` is "0x..." without its quotes, and has `skipped` digits before the data.
static void read_blob(Parser *parser, Attribute *dense, Bytes text, size_t skipped) {
    const char *at = (const char *)text.data;
    if (text.size < 2 + skipped || text.size % 2 != 0 || memcmp(at, "0x", 2) != 0) {
        parser_fail_at(parser, STATUS_INVALID, at, "expected \"0x\" and pairs of hex digits");
        return;
    }
    int64_t bytes = (int64_t)(text.size - 2 - skipped) / 2;
    int64_t count = mlir_element_count(dense->type->dims);
    ElementType element = dense->type->element->stored;
    int element_bytes = element_info(element)->bytes;
    uint8_t *data = allocate(parser, bytes);
    if (!data || !decode_hex(text.data + 2 + skipped, data, (size_t)bytes)) {
        parser_fail_at(parser, STATUS_INVALID, at, "the string holds more than hex digits");
        return;
    }
    bool uniform = bytes == 1 && (data[0] == 0 || data[0] == 0xFF || (data[0] == 1 && count > 8));
    if (element == ELEMENT_I1 && bytes != count && bytes == (count + 7) / 8 && !uniform) {
        dense->data = unpack_booleans(parser, data, count);
    } else if (dense->type->element->bits == 48 && bytes == count * I48_BYTES) {
        dense->data = widen_i48(parser, data, count);
    } else if (bytes == count * element_bytes || (bytes == element_bytes && !skipped)) {
        for (int64_t i = 0; element == ELEMENT_I1 && i < bytes; i++) {
            data[i] = data[i] != 0;
        }
        dense->data = data;
        dense->splat = bytes == element_bytes;
    } else {
        parser_fail_at(parser, STATUS_INVALID, at,
                       "the data has %" PRId64 " bytes, and %s needs %" PRId64, bytes,
                       mlir_type_text(parser->arena, dense->type), count * element_bytes);
    }
}

static bool integer_fits(Literal literal, const Type *type) {
    uint64_t top = (uint64_t)1 << (type->bits - 1);
    if (literal.negative) {
        return literal.magnitude <= (type->number == KIND_UNSIGNED ? 0 : top);
    }
    return literal.magnitude <= top - 1 + top;
}

static Scalar parse_real(Parser *parser, const Type *type) {
    const char *start = parser_here(parser);
    if (type->number == KIND_BOOLEAN &&
        (parser_accept(parser, "true") || parser_accept(parser, "false"))) {
        return *start == 't';
    }
    Literal literal = parse_literal(parser);
    if (type->number == KIND_FLOAT && !literal.hexadecimal) {
        return element_from_double(type->stored, literal.real);
    }
    if (!literal.whole || !integer_fits(literal, type) ||
        (type->number == KIND_FLOAT && literal.negative)) {
        parser_fail_at(parser, STATUS_INVALID, start, "this is not a value of type %s", type->name);
    }
    return scalar_wrap(type->stored, literal.negative ? 0 - literal.magnitude : literal.magnitude);
}

static void parse_element(Parser *parser, const Type *type, uint8_t *data, int64_t position) {
    if (type->number != KIND_COMPLEX) {
        scalar_store(type->stored, data, position, parse_real(parser, type));
        return;
    }
    parser_expect(parser, "(");
    parse_element(parser, type->part, data, 2 * position);
    parser_expect(parser, ",");
    parse_element(parser, type->part, data, (2 * position) + 1);
    parser_expect(parser, ")");
}

// Reads the list for dimension `axis`. `position` counts the elements read.
static void parse_rows(Parser *parser, const Type *type, int axis, uint8_t *data,
                       int64_t *position) {
    if (axis == type->dims.count) {
        parse_element(parser, type->element, data, (*position)++);
        return;
    }
    const char *start = parser_here(parser);
    int64_t size = type->dims.items[axis];
    int64_t count = 0;
    parser_expect(parser, "[");
    while (parser_more(parser, count > 0, "]")) {
        if (count++ == size) {
            break;
        }
        parse_rows(parser, type, axis + 1, data, position);
    }
    if (count != size) {
        parser_fail_at(parser, STATUS_INVALID, start,
                       "the list has too %s entries: dimension %d of %s has size %" PRId64,
                       count < size ? "few" : "many", axis, mlir_type_text(parser->arena, type),
                       size);
    }
}

// The cursor is at the literal, which is `length` characters long.
static void read_literal(Parser *parser, Attribute *dense, int64_t length) {
    const Type *element = dense->type->element;
    int64_t count = mlir_element_count(dense->type->dims);
    int element_bytes = element_info(element->stored)->bytes;
    char next = parser_peek(parser);
    if (next == '>' && count == 0) {
        dense->data = allocate(parser, 0);
    } else if (next != '[') {
        uint8_t *data = allocate(parser, element_bytes);
        parse_element(parser, element, data, 0);
        dense->data = data;
        dense->splat = true;
    } else if (count > length) {
        parser_fail(parser, "the literal has too few elements for %s",
                    mlir_type_text(parser->arena, dense->type));
    } else {
        uint8_t *data = allocate(parser, count * element_bytes);
        int64_t position = 0;
        if (data) {
            parse_rows(parser, dense->type, 0, data, &position);
        }
        dense->data = data;
        dense->splat = count == 1;
    }
    parser_expect(parser, ">");
}

// Moves past the `>` that ends a list of numbers. Only a comment could hide one.
static void skip_numbers(Parser *parser) {
    const char *closer = NULL;
    while (!parser->failed) {
        if (!closer || closer < parser->at) {
            closer = memchr(parser->at, '>', (size_t)(parser->end - parser->at));
        }
        const char *slash = closer ? memchr(parser->at, '/', (size_t)(closer - parser->at)) : NULL;
        if (!slash) {
            parser->at = closer ? closer : parser->end;
            break;
        }
        parser->at = slash;
        parser->at += parser_peek(parser) == '/' && parser->at == slash;
    }
    parser_expect(parser, ">");
}

// Reads the type that follows a literal. Returns whether the literal's data can be read.
static bool finish_literal(Parser *parser, Attribute *dense, const char *start) {
    dense->start = start;
    dense->end = parser->at;
    PUSH(parser->arena, &parser->module->cuts, (Cut){start, dense->end, .dense = dense});
    parser_expect(parser, ":");
    const char *type_start = parser_here(parser);
    dense->type = parse_type(parser);
    if (dense->type->kind != TYPE_TENSOR || mlir_element_count(dense->type->dims) < 0) {
        parser_fail_at(parser, STATUS_INVALID, type_start,
                       "a literal's type must be a tensor of static shape");
    }
    if (parser->failed) {
        dense->kind = ATTRIBUTE_OPAQUE;
    }
    return !parser->failed && dense->type->element->supported;
}

Attribute *parse_dense(Parser *parser, const char *start) {
    Attribute *dense = attribute_create(parser, ATTRIBUTE_DENSE);
    parser_expect(parser, "<");
    const char *literal = parser_here(parser);
    Bytes blob = {0};
    if (parser_peek(parser) == '"') {
        blob = parse_raw_string(parser);
        parser_expect(parser, ">");
    } else {
        skip_numbers(parser);
    }
    if (!finish_literal(parser, dense, start)) {
        return dense;
    }
    if (blob.data) {
        read_blob(parser, dense, blob, 0);
        return dense;
    }
    const char *after = parser->at;
    parser->at = literal;
    read_literal(parser, dense, dense->end - literal);
    parser->at = parser->failed ? parser->end : after;
    return dense;
}

Attribute *parse_dense_resource(Parser *parser, const char *start) {
    Attribute *dense = attribute_create(parser, ATTRIBUTE_DENSE);
    parser_expect(parser, "<");
    dense->text = parse_name(parser);
    parser_expect(parser, ">");
    if (finish_literal(parser, dense, start)) {
        PUSH(parser->arena, &parser->resource_users, dense);
    }
    return dense;
}

// `key: value, ...` up to `closer`, where a value is a blob, a boolean or another such list.
static void parse_resource_entries(Parser *parser, const char *closer) {
    parser_enter(parser);
    for (int count = 0; parser_more(parser, count, closer); count++) {
        const char *key = parse_name(parser);
        parser_expect(parser, ":");
        if (parser_accept(parser, "{")) {
            parse_resource_entries(parser, "}");
        } else if (parser_peek(parser) == '"') {
            Bytes *blob = NEW(parser->arena, Bytes);
            *blob = parse_raw_string(parser);
            names_set(parser->arena, &parser->resources, bytes_of_text(key), blob);
        } else {
            parse_word(parser);
        }
    }
    parser_leave(parser);
}

void parse_resources(Parser *parser) {
    parse_resource_entries(parser, "#-}");
}

void parser_resolve_resources(Parser *parser) {
    Names decoded = {0};
    FOR_EACH (user, parser->resource_users) {
        Attribute *dense = *user;
        Bytes name = bytes_of_text(dense->text);
        const Bytes *blob = names_find(&parser->resources, name);
        const Attribute *earlier = names_find(&decoded, name);
        if (earlier && mlir_types_equal(earlier->type, dense->type)) {
            dense->data = earlier->data;
            dense->splat = earlier->splat;
        } else if (blob && !parser->failed) {
            read_blob(parser, dense, *blob, ALIGNMENT_DIGITS);
            names_set(parser->arena, &decoded, name, dense);
        }
    }
}
