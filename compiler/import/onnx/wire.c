// protobuf-c copies every field, follows nesting to any depth, takes nothing past 2 GB, and does
// not say why it fails. So it is given a checked copy of the file, without the fields that croft
// does not read and without the tensors' data.
#include "compiler/import/onnx/wire.h"

enum { MAX_DEPTH = 100, LENGTH_BYTES = 5 };
enum { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_LENGTH = 2, WIRE_32_BITS = 5 };
enum { FIELD_RAW = 9, FIELD_RAW_OFFSET = 1000, FIELD_RAW_BYTES = 1001 };

typedef struct {
    Bytes file;
    Buffer *copy;
    Error *error;
} Copier;

// Offsets are into the file.
typedef struct {
    uint64_t number;
    int wire_type;
    size_t start, payload, end;
} Field;

static Status malformed(const Copier *copier, size_t at) {
    return FAIL(copier->error, STATUS_INVALID,
                "this is not an ONNX model, or it is damaged: no valid field starts at byte %zu",
                at);
}

static bool read_varint(Bytes file, size_t *at, size_t end, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && *at < end; shift += 7) {
        uint8_t byte = file.data[(*at)++];
        *value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) {
            return true;
        }
    }
    return false;
}

static void write_varint(Buffer *copy, uint64_t value) {
    do {
        uint8_t byte = (uint8_t)((value & 0x7F) | (value > 0x7F ? 0x80 : 0));
        buffer_append(copy, &byte, 1);
        value >>= 7;
    } while (value);
}

static Status read_field(const Copier *copier, size_t at, size_t end, int depth, Field *field) {
    uint64_t key = 0;
    uint64_t length = 0;
    field->start = at;
    bool whole = read_varint(copier->file, &at, end, &key);
    field->number = key >> 3;
    field->wire_type = (int)(key & 7);
    if (field->wire_type == WIRE_VARINT || field->wire_type == WIRE_LENGTH) {
        whole = whole && read_varint(copier->file, &at, end, &length);
        length = field->wire_type == WIRE_LENGTH ? length : 0;
    } else if (field->wire_type == WIRE_64_BITS || field->wire_type == WIRE_32_BITS) {
        length = field->wire_type == WIRE_64_BITS ? 8 : 4;
    } else {
        return malformed(copier, field->start);
    }
    if (depth == 0 && (whole ? length > end - at : at == end)) {
        return FAIL(copier->error, STATUS_INVALID,
                    "the file is truncated: it ends after %zu bytes, in the middle of a field that "
                    "starts at byte %zu",
                    end, field->start);
    }
    if (!whole || field->number == 0 || field->number > INT32_MAX || length > end - at) {
        return malformed(copier, field->start);
    }
    field->payload = at;
    field->end = at + length;
    return STATUS_OK;
}

static Status copy_message(const Copier *copier, const ProtobufCMessageDescriptor *type, size_t at,
                           size_t end, int depth);

// The length is written after the message, as a varint that is padded to a fixed width.
static Status copy_inner(const Copier *copier, const ProtobufCMessageDescriptor *type,
                         const Field *field, int depth) {
    Buffer *copy = copier->copy;
    write_varint(copy, (field->number << 3) | WIRE_LENGTH);
    buffer_extend(copy, LENGTH_BYTES);
    size_t start = copy->size;
    TRY(copy_message(copier, type, field->payload, field->end, depth + 1));
    TRY(buffer_status(copy, copier->error));
    size_t length = copy->size - start;
    if (length > INT32_MAX) {
        return FAIL(copier->error, STATUS_TOO_LARGE,
                    "the model is past the limit of 2 GB, not counting raw and external data");
    }
    for (int i = 0; i < LENGTH_BYTES; i++) {
        copy->data[start - LENGTH_BYTES + (size_t)i] =
            (uint8_t)(((length >> (7 * i)) & 0x7F) | (i + 1 < LENGTH_BYTES ? 0x80 : 0));
    }
    return STATUS_OK;
}

static Status copy_message(const Copier *copier, const ProtobufCMessageDescriptor *type, size_t at,
                           size_t end, int depth) {
    if (depth > MAX_DEPTH) {
        return FAIL(copier->error, STATUS_TOO_LARGE,
                    "the model's protobuf messages nest more than %d deep, which is the limit",
                    MAX_DEPTH);
    }
    uint32_t seen = 0;
    for (Field field = {0}; at < end; at = field.end) {
        TRY(read_field(copier, at, end, depth, &field));
        const ProtobufCFieldDescriptor *known =
            protobuf_c_message_descriptor_get_field(type, (unsigned)field.number);
        if (known && known->type == PROTOBUF_C_TYPE_MESSAGE) {
            uint32_t bit = 1U << (known - type->fields);
            if (field.wire_type != WIRE_LENGTH ||
                (seen & bit && known->label != PROTOBUF_C_LABEL_REPEATED)) {
                return malformed(copier, at);
            }
            seen |= bit;
            TRY(copy_inner(copier, known->descriptor, &field, depth));
        } else if (type == &onnx__tensor__descriptor && field.number == FIELD_RAW) {
            write_varint(copier->copy, FIELD_RAW_OFFSET << 3);
            write_varint(copier->copy, field.payload);
            write_varint(copier->copy, FIELD_RAW_BYTES << 3);
            write_varint(copier->copy, field.end - field.payload);
        } else if (known) {
            buffer_append(copier->copy, copier->file.data + at, field.end - at);
        }
    }
    return STATUS_OK;
}

static void *allocate(void *arena, size_t bytes) {
    return arena_allocate(arena, 1, bytes);
}

static void release(void *arena, void *memory) {
    (void)arena;
    (void)memory;
}

static Status unpack(Arena *arena, Bytes file, const ProtobufCMessageDescriptor *type,
                     ProtobufCMessage **message, Error *error) {
    SCOPED(Buffer) copy = {0};
    TRY(copy_message(&(Copier){file, &copy, error}, type, 0, file.size, 0));
    TRY(buffer_status(&copy, error));
    ProtobufCAllocator allocator = {allocate, release, arena};
    *message =
        protobuf_c_message_unpack(type, &allocator, copy.size, (const uint8_t *)buffer_text(&copy));
    if (!*message) {
        return FAIL(error, STATUS_INVALID,
                    "this is not an ONNX model, or it is damaged: a field has the wrong type");
    }
    return STATUS_OK;
}

Status onnx_unpack(Arena *arena, Bytes file, Onnx__Model **message, Error *error) {
    ProtobufCMessage *unpacked = NULL;
    TRY(unpack(arena, file, &onnx__model__descriptor, &unpacked, error));
    *message = (Onnx__Model *)unpacked;
    return STATUS_OK;
}

Status onnx_unpack_declared(Arena *arena, Bytes file, Onnx__DeclaredModel **message, Error *error) {
    ProtobufCMessage *unpacked = NULL;
    TRY(unpack(arena, file, &onnx__declared_model__descriptor, &unpacked, error));
    *message = (Onnx__DeclaredModel *)unpacked;
    return STATUS_OK;
}
