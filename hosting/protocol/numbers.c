#include "hosting/protocol/numbers.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define SPACES " \t\r\n"

// So many digits tell any two f32 apart, with room for the error of a double's arithmetic.
enum { FLOAT_DIGITS = 9, LEAST_PLAIN_EXPONENT = -4 };

typedef struct {
    const char *at;
    const TensorType *type;
    uint8_t *elements;
    int64_t count, total;
} Parser;

static Status refuse_count(const Parser *parser, Error *error) {
    return FAIL(error, STATUS_INVALID,
                "\"data\" does not match \"shape\", which needs %" PRId64 " numbers",
                parser->total);
}

static Status parse_number(Parser *parser, Error *error) {
    if (parser->count == parser->total) {
        return refuse_count(parser, error);
    }
    size_t length = strcspn(parser->at, SPACES ",[]");
    if (length == 0) {
        return FAIL(error, STATUS_INVALID, "a number is missing in the data");
    }
    uint64_t bits = 0;
    TRY(value_parse_number(parser->type->element, parser->at, length, &bits, error));
    int bytes = element_info(parser->type->element)->bytes;
    memcpy(parser->elements + (parser->count++ * bytes), &bits, (size_t)bytes);
    parser->at += length;
    return STATUS_OK;
}

static char next_letter(Parser *parser) {
    parser->at += strspn(parser->at, SPACES);
    return *parser->at;
}

// The list at `depth` spans the dimensions from that one on.
static Status parse_list(Parser *parser, int depth, Error *error) {
    int64_t first = parser->count;
    parser->at++;
    for (bool more = next_letter(parser) != ']'; more;) {
        if (next_letter(parser) != '[') {
            TRY(parse_number(parser, error));
        } else if (depth + 1 < parser->type->rank) {
            TRY(parse_list(parser, depth + 1, error));
        } else {
            return FAIL(error, STATUS_INVALID, "the data is nested deeper than the shape");
        }
        more = next_letter(parser) == ',';
        parser->at += more;
    }
    if (*parser->at++ != ']') {
        return FAIL(error, STATUS_INVALID, "a comma is missing in the data");
    }
    int64_t wanted = parser->total;
    for (int i = 0; i < depth && wanted > 0; i++) {
        wanted /= parser->type->dims[i];
    }
    return parser->count - first == wanted ? STATUS_OK : refuse_count(parser, error);
}

Status numbers_parse(Bytes text, NamedTensor *value, Error *error) {
    Parser parser = {(const char *)text.data, &value->tensor.type,
                     .total = host_tensor_count(&value->tensor)};
    // Each takes a digit and a comma, so a shape alone cannot claim memory.
    if (parser.total > (int64_t)text.size / 2) {
        return refuse_count(&parser, error);
    }
    parser.elements = buffer_extend(&value->storage, host_tensor_bytes(&value->tensor).size);
    value->tensor.data = parser.elements;
    TRY(buffer_status(&value->storage, error));
    return parse_list(&parser, 0, error);
}

// Of a positive number. Returns the power of ten of the first digit.
static int find_digits(double number, char digits[FLOAT_DIGITS]) {
    static const double LIMIT = 1e9;
    int exponent = (int)floor(ilogb(number) * (M_LN2 / M_LN10));
    double scaled = number * exp10(FLOAT_DIGITS - 1 - exponent);
    if (scaled + 0.5 >= LIMIT) {
        scaled /= 10;
        exponent++;
    }
    uint32_t whole = (uint32_t)(scaled + 0.5);
    for (int i = FLOAT_DIGITS; i-- > 0; whole /= 10) {
        digits[i] = (char)('0' + (whole % 10));
    }
    return exponent;
}

// printf would take longer over a model's results than the model did.
static void print_narrow_float(double number, Buffer *text) {
    char digits[FLOAT_DIGITS];
    int exponent = find_digits(fabs(number), digits);
    bool is_plain = exponent >= LEAST_PLAIN_EXPONENT && exponent < FLOAT_DIGITS - 1;
    int before_point = is_plain ? exponent + 1 : 1;
    int count = FLOAT_DIGITS;
    while (count > 1 && count > before_point + 1 && digits[count - 1] == '0') {
        count--;
    }
    char spelled[32] = "-";
    char *end = spelled + (number < 0);
    if (before_point <= 0) {
        end = mempcpy(end, "0.000", (size_t)(2 - before_point));
    }
    for (int i = 0; i < count; i++) {
        *end++ = digits[i];
        *end = '.';
        end += i + 1 == before_point;
    }
    if (!is_plain) {
        end = mempcpy(end, "e-", 1 + (exponent < 0));
        *end++ = (char)('0' + (abs(exponent) / 10));
        *end++ = (char)('0' + (abs(exponent) % 10));
    }
    buffer_append(text, spelled, (size_t)(end - spelled));
}

// NULL for a float that has digits of its own.
static const char *spell_special(double number) {
    if (isnan(number)) {
        return "NaN";
    }
    if (isinf(number)) {
        return number < 0 ? "-Infinity" : "Infinity";
    }
    if (number == 0) {
        return signbit(number) ? "-0.0" : "0.0";
    }
    return NULL;
}

void numbers_print_element(const HostTensor *tensor, int64_t index, Buffer *text) {
    ElementType type = tensor->type.element;
    uint64_t bits = host_tensor_part(tensor, index);
    bool is_float = element_is_float(type);
    double number = is_float ? element_to_double(type, bits) : 1;
    const char *word = spell_special(number);
    if (type == ELEMENT_I1) {
        word = bits ? "true" : "false";
    }
    if (word) {
        buffer_append(text, word, strlen(word));
    } else if (is_float && type != ELEMENT_F64) {
        print_narrow_float(number, text);
    } else {
        value_print_element(tensor, index, text);
    }
}

void numbers_print(const HostTensor *tensor, Buffer *text) {
    int64_t count = host_tensor_count(tensor);
    buffer_append(text, "[", 1);
    for (int64_t i = 0; i < count; i++) {
        buffer_append(text, ",", i > 0);
        numbers_print_element(tensor, i, text);
    }
    buffer_append(text, "]", 1);
}
