#include "compiler/import/language/gguf.h"

#include <math.h>
#include <string.h>

enum { GGUF_TEXT = 8, GGUF_ARRAY = 9, DEFAULT_ALIGNMENT = 32, MAX_DEPTH = 4, MAX_AXES = 4 };

static const char MAGIC[] = "GGUF";

// The types of metadata, by their numbers. Text and arrays are no elements.
static const ElementType VALUE_TYPES[] = {
    ELEMENT_U8, ELEMENT_I8,    ELEMENT_U16,   ELEMENT_I16, ELEMENT_U32, ELEMENT_I32, ELEMENT_F32,
    ELEMENT_I1, ELEMENT_INDEX, ELEMENT_INDEX, ELEMENT_U64, ELEMENT_I64, ELEMENT_F64,
};

// The types of tensors that are no block format of croft's.
static const struct {
    uint32_t number;
    const char *name;
    ElementType element; // a float, if croft reads the type
} TENSOR_TYPES[] = {
    {0, "F32", ELEMENT_F32},
    {1, "F16", ELEMENT_F16},
    {30, "BF16", ELEMENT_BF16},
    {9, "Q8_1"},
    {15, "Q8_K"},
    {16, "IQ2_XXS"},
    {17, "IQ2_XS"},
    {18, "IQ3_XXS"},
    {19, "IQ1_S"},
    {21, "IQ3_S"},
    {22, "IQ2_S"},
    {24, "I8"},
    {25, "I16"},
    {26, "I32"},
    {27, "I64"},
    {28, "F64"},
    {29, "IQ1_M"},
    {34, "TQ1_0"},
    {35, "TQ2_0"},
    {40, "NVFP4"},
    {41, "Q1_0"},
};

typedef struct {
    Arena *arena;
    Bytes file;
    size_t offset;
    uint64_t values_left;
    Error *error;
} Reader;

bool gguf_is_file(Bytes file) {
    return bytes_start_with(file, MAGIC);
}

static Status read_bytes(Reader *reader, uint64_t size, Bytes *bytes) {
    if (size > reader->file.size - reader->offset) {
        return FAIL(reader->error, STATUS_INVALID, "the file is cut short in its header");
    }
    if (size > GGUF_MAX_HEADER_BYTES - reader->offset) {
        return FAIL(reader->error, STATUS_TOO_LARGE, "its header is past the limit of %d MiB",
                    GGUF_MAX_HEADER_BYTES >> 20);
    }
    *bytes = (Bytes){reader->file.data + reader->offset, size};
    reader->offset += size;
    return STATUS_OK;
}

static Status read_unsigned(Reader *reader, size_t size, uint64_t *number) {
    Bytes bytes;
    TRY(read_bytes(reader, size, &bytes));
    *number = 0;
    memcpy(number, bytes.data, size);
    return STATUS_OK;
}

static Status read_count(Reader *reader, uint64_t limit, const char *what, uint64_t *count) {
    TRY(read_unsigned(reader, sizeof(uint64_t), count));
    return *count <= limit
               ? STATUS_OK
               : FAIL(reader->error, STATUS_TOO_LARGE, "it has %llu %s, and the limit is %llu",
                      (unsigned long long)*count, what, (unsigned long long)limit);
}

static Status read_text(Reader *reader, Bytes *text) {
    uint64_t length = 0;
    TRY(read_unsigned(reader, sizeof length, &length));
    return read_bytes(reader, length, text);
}

static Status read_name(Reader *reader, const char **name) {
    Bytes text;
    TRY(read_text(reader, &text));
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] < ' ' || text.data[i] > '~') {
            return FAIL(reader->error, STATUS_INVALID, "the name at byte %zu is not ASCII text",
                        reader->offset - text.size);
        }
    }
    *name = arena_copy(reader->arena, text.data, text.size);
    return STATUS_OK;
}

// JSON cannot hold what is not UTF-8, so that becomes the list of its bytes.
static json_t *json_of_bytes(Reader *reader, Bytes text) {
    json_t *json = json_stringn((const char *)text.data, text.size);
    if (json || text.size > reader->values_left) {
        return json;
    }
    reader->values_left -= text.size;
    json = json_array();
    for (size_t i = 0; i < text.size; i++) {
        json_array_append_new(json, json_integer(text.data[i]));
    }
    return json;
}

static json_t *json_of_number(ElementType type, uint64_t bits) {
    if (type == ELEMENT_I1) {
        return json_boolean(bits);
    }
    if (element_is_float(type)) {
        double number = element_to_double(type, bits);
        return isfinite(number) ? json_real(number) : json_null();
    }
    if (element_is_signed(type)) {
        int spare = 64 - element_info(type)->bits;
        return json_integer((int64_t)(bits << spare) >> spare);
    }
    return bits <= INT64_MAX ? json_integer((int64_t)bits) : json_real((double)bits);
}

static Status read_value(Reader *reader, uint64_t type, int depth, json_t **value);

static Status read_array(Reader *reader, int depth, json_t **value) {
    uint64_t type = 0;
    uint64_t count = 0;
    TRY(read_unsigned(reader, sizeof(uint32_t), &type));
    TRY(read_unsigned(reader, sizeof count, &count));
    if (count > reader->values_left || depth == MAX_DEPTH) {
        return FAIL(reader->error, STATUS_TOO_LARGE,
                    "its arrays are past the limit of %d values, nested %d deep", GGUF_MAX_VALUES,
                    MAX_DEPTH);
    }
    reader->values_left -= count;
    json_auto_t *array = json_array();
    for (uint64_t i = 0; i < count; i++) {
        json_t *item = NULL;
        TRY(read_value(reader, type, depth + 1, &item));
        if (json_array_append_new(array, item) != 0) {
            return FAIL(reader->error, STATUS_EXHAUSTED, "there is no memory for its metadata");
        }
    }
    *value = json_incref(array);
    return STATUS_OK;
}

static Status read_value(Reader *reader, uint64_t type, int depth, json_t **value) {
    if (type >= COUNT_OF(VALUE_TYPES)) {
        return FAIL(reader->error, STATUS_INVALID, "unknown metadata type %llu",
                    (unsigned long long)type);
    }
    if (type == GGUF_ARRAY) {
        return read_array(reader, depth, value);
    }
    if (type == GGUF_TEXT) {
        Bytes text;
        TRY(read_text(reader, &text));
        *value = json_of_bytes(reader, text);
        return *value ? STATUS_OK : FAIL(reader->error, STATUS_INVALID, "it is not UTF-8 text");
    }
    uint64_t bits = 0;
    TRY(read_unsigned(reader, (size_t)element_info(VALUE_TYPES[type])->bytes, &bits));
    *value = json_of_number(VALUE_TYPES[type], bits);
    return STATUS_OK;
}

static Status read_entry(Reader *reader, json_t *metadata) {
    const char *key = NULL;
    uint64_t type = 0;
    json_t *value = NULL;
    TRY(read_name(reader, &key));
    TRY(read_unsigned(reader, sizeof(uint32_t), &type));
    if (json_object_get(metadata, key)) {
        return FAIL(reader->error, STATUS_INVALID, "it has the key %.200s twice", key);
    }
    if (read_value(reader, type, 0, &value) != STATUS_OK) {
        return error_prefix(reader->error, "key %.200s", key);
    }
    return json_object_set_new(metadata, key, value) == 0
               ? STATUS_OK
               : FAIL(reader->error, STATUS_EXHAUSTED, "there is no memory for its metadata");
}

static Status find_type(uint64_t number, DecoderWeight *tensor, Error *error) {
    tensor->format = block_format_of_ggml((int64_t)number);
    tensor->type.element = ELEMENT_F32;
    for (size_t i = 0; !tensor->format && i < COUNT_OF(TENSOR_TYPES); i++) {
        if (TENSOR_TYPES[i].number == number) {
            tensor->type.element = TENSOR_TYPES[i].element;
            return element_is_float(tensor->type.element)
                       ? STATUS_OK
                       : FAIL(error, STATUS_UNSUPPORTED, "unsupported format %s",
                              TENSOR_TYPES[i].name);
        }
    }
    return tensor->format ? STATUS_OK
                          : FAIL(error, STATUS_UNSUPPORTED, "unsupported format number %llu",
                                 (unsigned long long)number);
}

static Status read_tensor(Reader *reader, DecoderWeight *tensor, uint64_t *offset) {
    TensorType *type = &tensor->type;
    uint64_t number = 0;
    TRY(read_unsigned(reader, sizeof(uint32_t), &number));
    if (number < 1 || number > MAX_AXES) {
        return FAIL(reader->error, STATUS_INVALID, "it must have from 1 to %d axes", MAX_AXES);
    }
    type->rank = (int)number;
    for (int i = type->rank - 1; i >= 0; i--) {
        TRY(read_count(reader, MAX_DECODER_SIZE, "elements along an axis", &number));
        type->dims[i] = (int64_t)number;
    }
    TRY(read_unsigned(reader, sizeof(uint32_t), &number));
    TRY(find_type(number, tensor, reader->error));
    if (tensor->format && type->dims[type->rank - 1] % tensor->format->block != 0) {
        return FAIL(reader->error, STATUS_INVALID,
                    "its row length is not a multiple of the block size of %s",
                    tensor->format->name);
    }
    if (tensor_type_bytes(type) <= 0) {
        return FAIL(reader->error, STATUS_INVALID, "its shape %s is empty or too large",
                    tensor_type_text(type).text);
    }
    return read_unsigned(reader, sizeof *offset, offset);
}

// Tensors may not overlap by so much that they hold more than the file, or a small file could stand
// for any amount of work.
static Status find_data(Reader *reader, Gguf *gguf, const uint64_t *offsets) {
    const json_t *stated = json_object_get(gguf->metadata, "general.alignment");
    uint64_t alignment = stated ? (uint64_t)json_integer_value(stated) : DEFAULT_ALIGNMENT;
    if (__builtin_popcountll(alignment) != 1 || alignment > UINT32_MAX) {
        return FAIL(reader->error, STATUS_INVALID, "general.alignment is not a power of two");
    }
    uint64_t start = (reader->offset + alignment - 1) / alignment * alignment;
    uint64_t size = start < reader->file.size ? reader->file.size - start : 0;
    uint64_t total = 0;
    for (int i = 0; i < gguf->tensors.count; i++) {
        DecoderWeight *tensor = &gguf->tensors.items[i];
        TensorType stored = decoder_stored_type(tensor);
        uint64_t bytes = (uint64_t)tensor_type_bytes(&stored);
        if (offsets[i] > size || bytes > size - offsets[i]) {
            return FAIL(reader->error, STATUS_INVALID, "the file is cut short in tensor %.200s",
                        tensor->name);
        }
        total += bytes;
        if (total > size) {
            return FAIL(reader->error, STATUS_INVALID, "its tensors overlap");
        }
        tensor->data = (Bytes){reader->file.data + start + offsets[i], bytes};
    }
    return STATUS_OK;
}

static Status read_version(Reader *reader) {
    uint64_t version = 0;
    if (!gguf_is_file(reader->file)) {
        return FAIL(reader->error, STATUS_INVALID, "this is not a GGUF file");
    }
    reader->offset = strlen(MAGIC);
    TRY(read_unsigned(reader, sizeof(uint32_t), &version));
    if (version && !(version & UINT16_MAX)) {
        return FAIL(reader->error, STATUS_UNSUPPORTED, "unsupported big-endian GGUF");
    }
    return version == 2 || version == 3 ? STATUS_OK
                                        : FAIL(reader->error, STATUS_UNSUPPORTED,
                                               "unsupported GGUF version %llu: croft reads 2 and 3",
                                               (unsigned long long)version);
}

Status gguf_read(Arena *arena, Bytes file, Gguf *gguf, Error *error) {
    Reader reader = {arena, file, .values_left = GGUF_MAX_VALUES, .error = error};
    uint64_t tensors = 0;
    uint64_t keys = 0;
    TRY(read_version(&reader));
    TRY(read_count(&reader, GGUF_MAX_TENSORS, "tensors", &tensors));
    TRY(read_count(&reader, GGUF_MAX_KEYS, "keys", &keys));
    gguf->metadata = json_object();
    for (uint64_t i = 0; i < keys; i++) {
        TRY(read_entry(&reader, gguf->metadata));
    }
    uint64_t *offsets = NEW_ARRAY(arena, uint64_t, tensors);
    for (uint64_t i = 0; i < tensors; i++) {
        DecoderWeight tensor = {0};
        TRY(read_name(&reader, &tensor.name));
        if (read_tensor(&reader, &tensor, &offsets[i]) != STATUS_OK) {
            return error_prefix(error, "tensor %.200s", tensor.name);
        }
        PUSH(arena, &gguf->tensors, tensor);
    }
    return find_data(&reader, gguf, offsets);
}

void Gguf_release(Gguf *gguf) {
    json_decref(gguf->metadata);
    *gguf = (Gguf){0};
}
