#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/import/mlir/parser.h"

static bool is_digit(char character) {
    return character >= '0' && character <= '9';
}

static bool starts_word(char character) {
    return ((character | 0x20) >= 'a' && (character | 0x20) <= 'z') || character == '_';
}

static bool continues_word(char character) {
    return starts_word(character) || is_digit(character) || character == '$' || character == '.';
}

// The digit's value, or a negative number.
static int hex_digit(char character) {
    if (is_digit(character)) {
        return character - '0';
    }
    int letter = (character | 0x20) - 'a';
    return letter >= 0 && letter < 6 ? letter + 10 : -1;
}

Parser parser_start(Module *module) {
    const char *text = (const char *)module->report.text.data;
    return (Parser){.module = module,
                    .arena = module->arena,
                    .at = text,
                    .end = text + module->report.text.size,
                    .counted = text,
                    .line_start = text,
                    .line = 1};
}

static void stop(Parser *parser, Status status, const char *at, const char *format,
                 va_list arguments) __attribute__((format(printf, 4, 0)));

static void stop(Parser *parser, Status status, const char *at, const char *format,
                 va_list arguments) {
    if (!parser->failed && !parser->quiet) {
        char message[ERROR_MESSAGE_BYTES / 4];
        vsnprintf(message, sizeof message, format, arguments);
        report_add(&parser->module->report, status, at, NULL, "%s", message);
    }
    parser->failed = true;
    parser->at = parser->end;
}

void parser_fail(Parser *parser, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    stop(parser, STATUS_INVALID, parser->at, format, arguments);
    va_end(arguments);
}

void parser_fail_at(Parser *parser, Status status, const char *at, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    stop(parser, status, at, format, arguments);
    va_end(arguments);
}

static void fail_cut_short(Parser *parser, const char *what) {
    const char *start = (const char *)parser->module->report.text.data;
    const char *at = parser->end;
    while (at > start && (unsigned char)at[-1] <= ' ') {
        at--;
    }
    parser_fail_at(parser, STATUS_INVALID, at,
                   "the file ends where %s should follow: was it cut short?", what);
}

void parser_expected(Parser *parser, const char *what) {
    if (parser->failed) {
        return;
    }
    const char *rest = parser_here(parser);
    while (rest < parser->end && (continues_word(*rest) || *rest == '-')) {
        rest++;
    }
    if (rest == parser->end) {
        fail_cut_short(parser, what);
    } else if ((unsigned char)*parser->at < ' ' || (unsigned char)*parser->at > '~') {
        // The line that is shown may look right, as it does with a no-break space.
        parser_fail(parser, "expected %s, and found the byte 0x%02X, which is not printable ASCII",
                    what, (unsigned char)*parser->at);
    } else {
        parser_fail(parser, "expected %s", what);
    }
}

const char *parser_here(Parser *parser) {
    const char *at = parser->at;
    while (at < parser->end) {
        if (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t') {
            at++;
        } else if (*at == '/' && at + 1 < parser->end && at[1] == '/') {
            while (at < parser->end && *at != '\n' && *at != '\r') {
                at++;
            }
        } else {
            break;
        }
    }
    parser->at = at;
    return at;
}

char parser_peek(Parser *parser) {
    if (parser_here(parser) == parser->end) {
        return '\0';
    }
    return *parser->at;
}

bool parser_accept(Parser *parser, const char *text) {
    const char *at = parser_here(parser);
    const char *wanted = text;
    for (; *wanted; wanted++, at++) {
        if (at == parser->end || *at != *wanted) {
            return false;
        }
    }
    if (starts_word(*text) && at < parser->end && continues_word(*at)) {
        return false;
    }
    parser->at = at;
    return true;
}

void parser_expect(Parser *parser, const char *text) {
    if (!parser_accept(parser, text) && !parser->failed) {
        parser_expected(parser, arena_format(parser->arena, "'%s'", text));
    }
}

bool parser_find(Parser *parser, const char *text) {
    const char *found = memmem(parser->at, (size_t)(parser->end - parser->at), text, strlen(text));
    parser->at = found ? found + strlen(text) : parser->at;
    return found != NULL;
}

bool parser_more(Parser *parser, int count, const char *closer) {
    if (parser_accept(parser, closer)) {
        return false;
    }
    if (count > 0 && !parser_accept(parser, ",") && !parser->failed) {
        parser_expected(parser, arena_format(parser->arena, "',' or '%s'", closer));
    }
    return !parser->failed;
}

void parser_enter(Parser *parser) {
    if (++parser->depth > MAX_NESTING) {
        parser_fail_at(parser, STATUS_TOO_LARGE, parser->at,
                       "the text nests more than %d deep, which is the limit", MAX_NESTING);
    }
}

void parser_leave(Parser *parser) {
    parser->depth--;
}

void parser_skip_brackets(Parser *parser) {
    int64_t depth = 0;
    do {
        char next = parser_peek(parser);
        if (!next) {
            parser_expected(parser, "a closing bracket");
        } else if (next == '"') {
            parse_raw_string(parser);
        } else if (!parser_accept(parser, "->") && !parser_accept(parser, ">= ")) {
            depth += next == '(' || next == '[' || next == '{' || next == '<';
            depth -= next == ')' || next == ']' || next == '}' || next == '>';
            parser->at++;
        }
    } while (depth > 0 && !parser->failed);
}

Location parser_place(Parser *parser) {
    const char *at = parser_here(parser);
    while (parser->counted < at) {
        const char *next = memchr(parser->counted, '\n', (size_t)(at - parser->counted));
        parser->counted = next ? next + 1 : at;
        if (next) {
            parser->line++;
            parser->line_start = next + 1;
        }
    }
    ptrdiff_t column = at - parser->line_start + 1;
    return (Location){parser->line, column < INT32_MAX ? (int)column : INT32_MAX};
}

const char *parse_word(Parser *parser) {
    if (!starts_word(parser_peek(parser))) {
        parser_expected(parser, "a name");
        return "";
    }
    const char *start = parser->at;
    while (parser->at < parser->end && continues_word(*parser->at)) {
        parser->at++;
    }
    return arena_copy(parser->arena, start, (size_t)(parser->at - start));
}

Bytes parse_suffix(Parser *parser) {
    const char *start = parser->at;
    while (parser->at < parser->end && (continues_word(*parser->at) || *parser->at == '-')) {
        parser->at++;
    }
    Bytes suffix = {(const uint8_t *)start, (size_t)(parser->at - start)};
    if (!suffix.size) {
        parser_expected(parser, "a name");
    }
    return suffix;
}

Bytes parse_raw_string(Parser *parser) {
    if (!parser_accept(parser, "\"")) {
        parser_expected(parser, "a string");
        return bytes_of_text("");
    }
    const char *start = parser->at;
    for (const char *from = start;;) {
        const char *quote = memchr(from, '"', (size_t)(parser->end - from));
        if (!quote) {
            fail_cut_short(parser, "the end of a string");
            return bytes_of_text("");
        }
        const char *escapes = quote;
        while (escapes > start && escapes[-1] == '\\') {
            escapes--;
        }
        from = quote + 1;
        if ((quote - escapes) % 2 != 0) {
            continue;
        }
        if (memchr(start, '\n', (size_t)(quote - start))) {
            parser_fail_at(parser, STATUS_INVALID, start - 1,
                           "the string does not end on its line");
            return bytes_of_text("");
        }
        parser->at = from;
        return (Bytes){(const uint8_t *)start, (size_t)(quote - start)};
    }
}

const char *parse_string(Parser *parser) {
    Bytes raw = parse_raw_string(parser);
    char *text = NEW_ARRAY(parser->arena, char, raw.size + 1);
    char *out = text;
    const char *end = (const char *)raw.data + raw.size;
    for (const char *at = (const char *)raw.data; at < end; at++) {
        if (*at != '\\') {
            *out++ = *at;
        } else if (at + 2 < end && hex_digit(at[1]) >= 0 && hex_digit(at[2]) >= 0) {
            *out++ = (char)((hex_digit(at[1]) * 16) + hex_digit(at[2]));
            at += 2;
        } else if (at[1] == 'n' || at[1] == 't') {
            *out++ = *++at == 'n' ? '\n' : '\t';
        } else if (at[1] == '"' || at[1] == '\\') {
            *out++ = *++at;
        } else {
            parser_fail_at(parser, STATUS_INVALID, at, "unknown escape in a string");
            break;
        }
    }
    return text;
}

const char *parse_name(Parser *parser) {
    return parser_peek(parser) == '"' ? parse_string(parser) : parse_word(parser);
}

const char *parse_symbol(Parser *parser) {
    parser_expect(parser, "@");
    if (parser->at < parser->end && *parser->at == '"') {
        return parse_string(parser);
    }
    Bytes name = parse_suffix(parser);
    return arena_copy(parser->arena, name.data, name.size);
}

static void scan_hexadecimal(Parser *parser, Literal *literal) {
    literal->hexadecimal = true;
    literal->whole = true;
    for (; parser->at < parser->end && hex_digit(*parser->at) >= 0; parser->at++) {
        if (literal->magnitude >> 60) {
            parser_fail(parser, "the number has more than 64 bits");
            return;
        }
        literal->magnitude = (literal->magnitude * 16) + (uint64_t)hex_digit(*parser->at);
    }
}

// Adds digits to `magnitude`, and returns how many there were.
static int64_t scan_digits(Parser *parser, uint64_t *magnitude, bool *overflow) {
    const char *at = parser->at;
    uint64_t value = *magnitude;
    for (; at < parser->end && is_digit(*at); at++) {
        *overflow |= __builtin_mul_overflow(value, 10, &value);
        *overflow |= __builtin_add_overflow(value, (uint64_t)(*at - '0'), &value);
    }
    int64_t count = at - parser->at;
    *magnitude = value;
    parser->at = at;
    return count;
}

static bool take(Parser *parser, char one, char other) {
    bool taken = parser->at < parser->end && (*parser->at == one || *parser->at == other);
    parser->at += taken;
    return taken;
}

static double convert_slowly(const char *start, const char *end) {
    char short_copy[64];
    size_t length = (size_t)(end - start);
    if (length < sizeof short_copy) {
        memcpy(short_copy, start, length);
        short_copy[length] = '\0';
        return strtod(short_copy, NULL);
    }
    SCOPED(Arena) arena = {0};
    return strtod(arena_copy(&arena, start, length), NULL);
}

static void scan_decimal(Parser *parser, Literal *literal) {
    static const double POWERS[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                    1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    const char *start = parser->at;
    bool overflow = false;
    scan_digits(parser, &literal->magnitude, &overflow);
    bool pointed = take(parser, '.', '.');
    int64_t exponent = pointed ? -scan_digits(parser, &literal->magnitude, &overflow) : 0;
    if (pointed && take(parser, 'e', 'E')) {
        bool minus = take(parser, '+', '-') && parser->at[-1] == '-';
        uint64_t written = 0;
        if (!scan_digits(parser, &written, &overflow)) {
            parser_expected(parser, "an exponent");
            return;
        }
        overflow |= written > INT32_MAX;
        exponent += (int64_t)(written & INT32_MAX) * (minus ? -1 : 1);
    }
    literal->whole = !pointed && !overflow;
    // One operation on two exact doubles is correctly rounded.
    if (!overflow && literal->magnitude >> 53 == 0 && llabs(exponent) < (int)COUNT_OF(POWERS)) {
        double digits = (double)literal->magnitude;
        literal->real = exponent < 0 ? digits / POWERS[-exponent] : digits * POWERS[exponent];
    } else {
        literal->real = convert_slowly(start, parser->at);
    }
}

Literal parse_literal(Parser *parser) {
    Literal literal = {.negative = parser_accept(parser, "-")};
    if (!is_digit(parser_peek(parser))) {
        parser_expected(parser, "a number");
    } else if (parser->end - parser->at > 2 && parser->at[0] == '0' && parser->at[1] == 'x' &&
               hex_digit(parser->at[2]) >= 0) {
        parser->at += 2;
        scan_hexadecimal(parser, &literal);
    } else {
        scan_decimal(parser, &literal);
    }
    literal.real = literal.negative ? -literal.real : literal.real;
    return literal;
}

int64_t parse_integer(Parser *parser) {
    const char *start = parser_here(parser);
    Literal literal = parse_literal(parser);
    if (!literal.whole || literal.magnitude > INT64_MAX) {
        parser_fail_at(parser, STATUS_INVALID, start, "expected an integer of at most 63 bits");
        return 0;
    }
    return literal.negative ? -(int64_t)literal.magnitude : (int64_t)literal.magnitude;
}
