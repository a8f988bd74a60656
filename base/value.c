#include "base/value.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "base/npy.h"

static const char SEPARATORS[] = ", \t\r\n[]()";

// Reads the type that `text` holds up to its first '='. Returns where it ends, or NULL.
static const char *parse_type(const char *text, TensorType *type) {
    Bytes spelling = {(const uint8_t *)text, strcspn(text, "=")};
    return tensor_type_parse(spelling, type) ? text + spelling.size : NULL;
}

static const char *skip_name(const char *text, Bytes *name) {
    TensorType type;
    // "f32=@a.bin" has no name, and in "i1=f32=2" the name looks like a type.
    bool typed = parse_type(text, &type) != NULL;
    for (const char *end = text; text[0] != '@' && (end = strchr(end, '=')); end++) {
        if (parse_type(end + 1, &type) || (end[1] == '@' && !typed)) {
            *name = (Bytes){(const uint8_t *)text, (size_t)(end - text)};
            return end + 1;
        }
        if (typed || strspn(text, "0123456789")) {
            break;
        }
    }
    return text;
}

static bool parse_float(ElementType type, const char *text, char **end, uint64_t *bits) {
    errno = 0;
    double number = type == ELEMENT_F32 ? strtof(text, end) : strtod(text, end);
    *bits = element_from_double(type, number);
    return !isinf(element_to_double(type, *bits)) || (isinf(number) && errno != ERANGE);
}

static bool parse_integer(ElementType type, const char *text, char **end, uint64_t *bits) {
    int width = element_info(type)->bits;
    errno = 0;
    if (element_is_signed(type)) {
        int64_t number = strtoll(text, end, 10);
        *bits = (uint64_t)number;
        return !errno && (number >> (width - 1) == 0 || number >> (width - 1) == -1);
    }
    *bits = strtoull(text, end, 10);
    return !errno && text[0] != '-' && *bits >> (width - 1) <= 1;
}

Status value_parse_number(ElementType type, const char *text, size_t length, uint64_t *bits,
                          Error *error) {
    static const char *const TRUTHS[] = {"false", "true"};
    for (*bits = 0; type == ELEMENT_I1 && *bits < COUNT_OF(TRUTHS); ++*bits) {
        if (length == strlen(TRUTHS[*bits]) && strncasecmp(text, TRUTHS[*bits], length) == 0) {
            return STATUS_OK;
        }
    }
    char *end = NULL;
    bool fits = (element_is_float(type) ? parse_float : parse_integer)(type, text, &end, bits);
    if (end != text + length || !fits) {
        return FAIL(error, STATUS_INVALID, "'%.*s' is %s %s", (int)smaller((int64_t)length, 60),
                    text, end != text + length ? "not a number of type" : "out of the range of",
                    element_info(type)->name);
    }
    return STATUS_OK;
}

// Repeats the `bytes` that the storage holds until it is `total` long.
static void fill(uint8_t *data, size_t bytes, size_t total) {
    for (; bytes < total; bytes *= 2) {
        memcpy(data + bytes, data, bytes < total - bytes ? bytes : total - bytes);
    }
}

// Whether that many elements fill the last dimensions of the type.
static bool fills_dimensions(const TensorType *type, int64_t count) {
    int64_t filled = 1;
    for (int i = type->rank - 1; i >= 0 && filled < count; i--) {
        filled *= type->dims[i];
    }
    return filled == count;
}

// Square brackets may be left out, but those that are there must agree with the shape: if not, the
// numbers were laid out for another one.
static Status check_brackets(const char *text, const TensorType *type, Error *error) {
    int64_t parts = element_part_count(type->element);
    int64_t opened_at[MAX_RANK + 1];
    size_t depth = 0;
    for (int64_t count = 0; *text;) {
        size_t length = strcspn(text, SEPARATORS);
        if (*text == '[' && depth < COUNT_OF(opened_at)) {
            opened_at[depth++] = count;
        } else if (*text == ']' && depth > 0) {
            int64_t held = (count - opened_at[--depth]) / parts;
            if (held > 0 && !fills_dimensions(type, held)) {
                return FAIL(error, STATUS_INVALID,
                            "brackets hold %" PRId64
                            " elements, which does not fit the shape of %s",
                            held, tensor_type_text(type).text);
            }
        }
        count += length > 0;
        text += length ? length : 1;
    }
    return STATUS_OK;
}

static Status parse_elements(const char *text, NamedTensor *value, Error *error) {
    const TensorType *type = &value->tensor.type;
    ElementType part = element_part(type->element);
    size_t part_bytes = (size_t)element_info(part)->bytes;
    size_t element_bytes = (size_t)element_info(type->element)->bytes;
    size_t total = (size_t)tensor_type_bytes(type);
    Buffer *storage = &value->storage;
    const char *at = text;
    for (size_t length = 0; *(at += strspn(at, SEPARATORS)); at += length) {
        length = strcspn(at, SEPARATORS);
        uint64_t bits = 0;
        TRY(value_parse_number(part, at, length, &bits, error));
        buffer_append(storage, &bits, part_bytes);
    }
    if (storage->size == 0) {
        buffer_append(storage, (uint64_t[2]){0}, element_bytes);
    }
    if (storage->size == element_bytes && total > element_bytes) {
        if (buffer_extend(storage, total - element_bytes)) {
            fill(storage->data, element_bytes, total);
        }
    } else if (storage->size != total && storage->size != element_bytes) {
        return FAIL(error, STATUS_INVALID, "%s needs %zu number%s, but got %zu",
                    tensor_type_text(type).text, total / part_bytes, total == part_bytes ? "" : "s",
                    storage->size / part_bytes);
    }
    TRY(check_brackets(text, type, error));
    value->tensor.data = storage->data;
    return buffer_status(storage, error);
}

// Any byte but 0 is true, and kernels expect a 1.
static Status normalize_booleans(NamedTensor *value, Error *error) {
    Bytes bytes = host_tensor_bytes(&value->tensor);
    if (value->tensor.type.element != ELEMENT_I1) {
        return STATUS_OK;
    }
    if (bytes.data != value->storage.data) {
        buffer_append(&value->storage, bytes.data, bytes.size);
    }
    TRY(buffer_status(&value->storage, error));
    for (size_t i = 0; i < bytes.size; i++) {
        value->storage.data[i] = value->storage.data[i] != 0;
    }
    value->tensor.data = value->storage.data;
    return STATUS_OK;
}

Status value_copy_elements(NamedTensor *value, Bytes elements, Error *error) {
    buffer_append(&value->storage, elements.data, elements.size);
    TRY(buffer_status(&value->storage, error));
    value->tensor.data = value->storage.data;
    return normalize_booleans(value, error);
}

static Status load_npy(const char *path, NamedTensor *value, Error *error) {
    TRY(file_map(path, &value->file, error));
    if (npy_parse(value->file.bytes, &value->tensor, &value->storage, error) != STATUS_OK) {
        return error_prefix(error, "%s", path);
    }
    return normalize_booleans(value, error);
}

static Status load_raw(const char *path, NamedTensor *value, Error *error) {
    TRY(file_map(path, &value->file, error));
    HostTensor other;
    if (npy_parse(value->file.bytes, &other, &value->storage, error) == STATUS_OK) {
        return FAIL(error, STATUS_INVALID,
                    "%s is a .npy file, which has its own shape and dtype: write just @%s", path,
                    path);
    }
    size_t bytes = host_tensor_bytes(&value->tensor).size;
    if (value->file.bytes.size != bytes) {
        return FAIL(error, STATUS_INVALID, "%s has %zu bytes, but %s needs %zu", path,
                    value->file.bytes.size, tensor_type_text(&value->tensor.type).text, bytes);
    }
    value->tensor.data = value->file.bytes.data;
    return normalize_booleans(value, error);
}

Status value_parse(const char *text, NamedTensor *value, Error *error) {
    text = skip_name(text, &value->name);
    if (text[0] == '@') {
        return load_npy(text + 1, value, error);
    }
    const char *rest = parse_type(text, &value->tensor.type);
    if (!rest) {
        return FAIL(error, STATUS_INVALID,
                    "'%.*s' is not a tensor. For a file, write @a.npy. For values, write "
                    "2x2xf32=1,2,3,4 or i32=7, with a number for each size and a dtype of f16, "
                    "bf16, f32, f64, i8 to i64, ui8 to ui64, or i1 for bool",
                    (int)smaller((int64_t)strcspn(text, "\r\n"), 60), text);
    }
    if (tensor_type_bytes(&value->tensor.type) < 0) {
        return FAIL(error, STATUS_TOO_LARGE, "%s is too large",
                    tensor_type_text(&value->tensor.type).text);
    }
    rest += rest[0] == '=';
    return rest[0] == '@' ? load_raw(rest + 1, value, error) : parse_elements(rest, value, error);
}

void NamedTensor_release(NamedTensor *value) {
    MappedFile_release(&value->file);
    Buffer_release(&value->storage);
}

static void print_float(ElementType type, uint64_t bits, Buffer *text) {
    double number = element_to_double(type, bits);
    char digits[32] = "nan";
    // This many digits of a decimal number survive the type, so fewer need not be tried.
    int precision = type == ELEMENT_F64 ? 15 : 6;
    precision = element_info(type)->bytes == 2 ? 3 : precision;
    for (uint64_t read = ~bits; !isnan(number) && read != bits && precision <= 17; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, number);
        parse_float(type, digits, NULL, &read);
    }
    buffer_append(text, digits, strlen(digits));
}

void value_print_element(const HostTensor *tensor, int64_t index, Buffer *text) {
    ElementType type = tensor->type.element;
    const ElementInfo *info = element_info(type);
    int unused_bits = 64 - info->bits;
    switch (info->kind) {
    case KIND_BOOLEAN:
    case KIND_UNSIGNED:
        buffer_format(text, "%" PRIu64, host_tensor_part(tensor, index));
        break;
    case KIND_SIGNED:
        buffer_format(text, "%" PRId64,
                      (int64_t)(host_tensor_part(tensor, index) << unused_bits) >> unused_bits);
        break;
    case KIND_FLOAT:
        print_float(type, host_tensor_part(tensor, index), text);
        break;
    case KIND_COMPLEX:
        buffer_format(text, "(");
        print_float(element_part(type), host_tensor_part(tensor, 2 * index), text);
        buffer_format(text, ",");
        print_float(element_part(type), host_tensor_part(tensor, (2 * index) + 1), text);
        buffer_format(text, ")");
        break;
    }
}

// How many bracketed dimensions begin at an element: all but the first one are bracketed.
static int brackets_at(const TensorType *type, int64_t index) {
    int count = 0;
    for (int i = type->rank - 1; i > 0 && index % type->dims[i] == 0; i--) {
        index /= type->dims[i];
        count++;
    }
    return count;
}

void value_print(const HostTensor *tensor, Buffer *text) {
    buffer_format(text, "%s=", tensor_type_text(&tensor->type).text);
    int64_t count = host_tensor_count(tensor);
    for (int64_t i = 0; i < count; i++) {
        int opening = brackets_at(&tensor->type, i);
        buffer_append(text, " ", i && !opening);
        while (opening-- > 0) {
            buffer_append(text, "[", 1);
        }
        value_print_element(tensor, i, text);
        for (int closing = brackets_at(&tensor->type, i + 1); closing > 0; closing--) {
            buffer_append(text, "]", 1);
        }
    }
}
