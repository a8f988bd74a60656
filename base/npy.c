#include "base/npy.h"

#include <inttypes.h>
#include <string.h>

#include "base/file.h"
#include "base/integer.h"

#define MAGIC "\x93NUMPY"

enum { MAGIC_BYTES = sizeof MAGIC - 1, DATA_ALIGNMENT = 64 };

typedef struct {
    TensorType type;
    bool big_endian;
    bool fortran_order;
} Header;

// The header is a Python dictionary, and `rest` is what is left of it.
static void advance(Bytes *rest, size_t bytes) {
    rest->data += bytes;
    rest->size -= bytes;
}

static bool accept(Bytes *rest, const char *token) {
    while (rest->size && (*rest->data == ' ' || *rest->data == '\n' || *rest->data == '\t')) {
        advance(rest, 1);
    }
    size_t length = strlen(token);
    if (rest->size < length || memcmp(rest->data, token, length) != 0) {
        return false;
    }
    advance(rest, length);
    return true;
}

static bool accept_string(Bytes *rest, Bytes *string) {
    if (!accept(rest, "'") && !accept(rest, "\"")) {
        return false;
    }
    const uint8_t *end = memchr(rest->data, rest->data[-1], rest->size);
    if (!end) {
        return false;
    }
    *string = (Bytes){rest->data, (size_t)(end - rest->data)};
    advance(rest, string->size + 1);
    return true;
}

static bool accept_size(Bytes *rest, int64_t *size) {
    accept(rest, "");
    size_t digits = 0;
    for (*size = 0; digits < 18 && rest->size && *rest->data >= '0' && *rest->data <= '9';
         digits++) {
        *size = (*size * 10) + (*rest->data - '0');
        advance(rest, 1);
    }
    accept(rest, "L"); // Python 2's long integers
    return digits > 0;
}

static bool is_text(Bytes bytes, const char *text) {
    return text && bytes.size == strlen(text) && memcmp(bytes.data, text, bytes.size) == 0;
}

static Status malformed(Error *error) {
    return FAIL(error, STATUS_INVALID, "the .npy header is malformed");
}

static Status parse_type(Bytes *rest, Header *header, Error *error) {
    Bytes name = {0};
    if (accept(rest, "[")) {
        return FAIL(error, STATUS_INVALID,
                    "it is a structured array: save one field as a plain array");
    }
    if (!accept_string(rest, &name)) {
        return malformed(error);
    }
    Bytes code = name;
    header->big_endian = accept(&code, ">");
    if (!header->big_endian && !accept(&code, "<") && !accept(&code, "|")) {
        accept(&code, "=");
    }
    for (int i = 0; i < ELEMENT_TYPE_COUNT; i++) {
        if (is_text(code, element_info((ElementType)i)->numpy)) {
            header->type.element = (ElementType)i;
            return STATUS_OK;
        }
    }
    return FAIL(error, STATUS_INVALID,
                "its dtype, '%.*s', is not supported: save it as a numeric or bool array",
                name.size < 40 ? (int)name.size : 40, (const char *)name.data);
}

static Status parse_order(Bytes *rest, Header *header, Error *error) {
    header->fortran_order = accept(rest, "True");
    return header->fortran_order || accept(rest, "False") ? STATUS_OK : malformed(error);
}

static Status parse_shape(Bytes *rest, Header *header, Error *error) {
    if (!accept(rest, "(")) {
        return malformed(error);
    }
    TensorType *type = &header->type;
    for (type->rank = 0; !accept(rest, ")"); accept(rest, ",")) {
        if (type->rank == MAX_RANK) {
            return FAIL(error, STATUS_TOO_LARGE, "it has more than %d dimensions", MAX_RANK);
        }
        if (!accept_size(rest, &type->dims[type->rank++])) {
            return malformed(error);
        }
    }
    return STATUS_OK;
}

static Status parse_header(Bytes rest, Header *header, Error *error) {
    static const struct {
        const char *key;
        Status (*parse)(Bytes *rest, Header *header, Error *error);
    } FIELDS[] = {{"descr", parse_type}, {"fortran_order", parse_order}, {"shape", parse_shape}};
    unsigned missing = (1U << COUNT_OF(FIELDS)) - 1;
    if (!accept(&rest, "{")) {
        return malformed(error);
    }
    for (; !accept(&rest, "}"); accept(&rest, ",")) {
        Bytes key = {0};
        if (!accept_string(&rest, &key) || !accept(&rest, ":")) {
            return malformed(error);
        }
        size_t field = 0;
        while (field < COUNT_OF(FIELDS) && !is_text(key, FIELDS[field].key)) {
            field++;
        }
        if (field == COUNT_OF(FIELDS)) {
            return malformed(error);
        }
        TRY(FIELDS[field].parse(&rest, header, error));
        missing &= ~(1U << field);
    }
    return missing ? malformed(error) : STATUS_OK;
}

static Status split_file(Bytes file, Bytes *header, Bytes *data, Error *error) {
    if (file.size >= 2 && memcmp(file.data, "PK", 2) == 0) {
        return FAIL(error, STATUS_INVALID,
                    "it is a zip archive (.npz?), not a .npy file: save each array with np.save");
    }
    if (file.size < MAGIC_BYTES + 6 || memcmp(file.data, MAGIC, MAGIC_BYTES) != 0) {
        return FAIL(
            error, STATUS_INVALID,
            "it is not a .npy file; for raw data, give its shape and dtype, as in 4xf32=@FILE");
    }
    int version = file.data[MAGIC_BYTES];
    if (version < 1 || version > 3) {
        return FAIL(error, STATUS_UNSUPPORTED, "unsupported .npy version %d", version);
    }
    advance(&file, MAGIC_BYTES + 2);
    uint32_t length = 0;
    size_t length_bytes = version == 1 ? 2 : 4;
    memcpy(&length, file.data, length_bytes);
    advance(&file, length_bytes);
    if (length > file.size) {
        return FAIL(error, STATUS_INVALID, "it is cut short in its header");
    }
    *header = (Bytes){file.data, length};
    advance(&file, length);
    *data = file;
    return STATUS_OK;
}

// A complex number is aligned and ordered as its parts are.
static size_t part_bytes(ElementType type) {
    const ElementInfo *info = element_info(type);
    return (size_t)(info->kind == KIND_COMPLEX ? info->bytes / 2 : info->bytes);
}

static void copy_from_fortran_order(const TensorType *type, Bytes from, uint8_t *to) {
    int64_t element_bytes = element_info(type->element)->bytes;
    int64_t strides[MAX_RANK] = {0};
    int64_t index[MAX_RANK] = {0};
    int rank = (int)smaller(type->rank, MAX_RANK);
    for (int i = 0; i < rank; i++) {
        strides[i] = i ? strides[i - 1] * type->dims[i - 1] : element_bytes;
    }
    int64_t offset = 0;
    for (const uint8_t *end = to + from.size; to < end; to += element_bytes) {
        memcpy(to, from.data + offset, (size_t)element_bytes);
        for (int i = rank; i-- > 0;) {
            if (++index[i] < type->dims[i]) {
                offset += strides[i];
                break;
            }
            offset -= (type->dims[i] - 1) * strides[i];
            index[i] = 0;
        }
    }
}

static void reverse_each(uint8_t *data, size_t bytes, size_t width) {
    for (uint8_t *part = data; part < data + bytes; part += width) {
        for (size_t i = 0; i < width / 2; i++) {
            uint8_t low = part[i];
            part[i] = part[width - 1 - i];
            part[width - 1 - i] = low;
        }
    }
}

Status npy_parse(Bytes file, HostTensor *tensor, Buffer *storage, Error *error) {
    Bytes text = {0};
    Bytes data = {0};
    Header header = {0};
    TRY(split_file(file, &text, &data, error));
    TRY(parse_header(text, &header, error));
    int64_t bytes = tensor_type_bytes(&header.type);
    if (bytes < 0 || (size_t)bytes != data.size) {
        return FAIL(error, STATUS_INVALID, "it %s: %zu bytes of data are the wrong size for %s",
                    bytes < 0 || data.size < (size_t)bytes ? "is cut short" : "is too long",
                    data.size, tensor_type_text(&header.type).text);
    }
    *tensor = (HostTensor){header.type, data.data};
    size_t width = part_bytes(header.type.element);
    if (!header.fortran_order && !header.big_endian && (uintptr_t)data.data % width == 0) {
        return STATUS_OK;
    }
    buffer_append(storage, data.data, data.size);
    TRY(buffer_status(storage, error));
    if (header.fortran_order) {
        copy_from_fortran_order(&header.type, data, storage->data);
    }
    if (header.big_endian) {
        reverse_each(storage->data, data.size, width);
    }
    tensor->data = storage->data;
    return STATUS_OK;
}

Status npy_write(const char *path, const HostTensor *tensor, Error *error) {
    const ElementInfo *info = element_info(tensor->type.element);
    SCOPED(Buffer) header = {0};
    buffer_append(&header, MAGIC "\1\0\0\0", MAGIC_BYTES + 4);
    buffer_format(&header, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                  info->bytes == 1 ? '|' : '<', info->numpy);
    for (int i = 0; i < tensor->type.rank; i++) {
        buffer_format(&header, "%s%" PRId64, i ? ", " : "", tensor->type.dims[i]);
    }
    buffer_format(&header, "%s), }", tensor->type.rank == 1 ? "," : "");
    buffer_format(&header, "%*s", (int)(DATA_ALIGNMENT - (header.size % DATA_ALIGNMENT)), "\n");
    TRY(buffer_status(&header, error));
    uint16_t length = (uint16_t)(header.size - MAGIC_BYTES - 4);
    memcpy(header.data + MAGIC_BYTES + 2, &length, sizeof length);
    return file_write(path, (Bytes[]){buffer_bytes(&header), host_tensor_bytes(tensor)}, 2, error);
}
