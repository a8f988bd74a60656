// Element types, and the types of tensors as users see them.
#pragma once

#include "base/buffer.h"

// The numbers are stored in plans: add new members at the end.
typedef enum {
    ELEMENT_I1, // one byte in memory: 0 or 1
    ELEMENT_I8,
    ELEMENT_I16,
    ELEMENT_I32,
    ELEMENT_I64,
    ELEMENT_U8,
    ELEMENT_U16,
    ELEMENT_U32,
    ELEMENT_U64,
    ELEMENT_F16,
    ELEMENT_BF16,
    ELEMENT_F32,
    ELEMENT_F64,
    ELEMENT_C64,
    ELEMENT_C128,
    ELEMENT_INDEX, // sizes and positions inside the compiler; no tensor holds it
} ElementType;

enum { ELEMENT_TYPE_COUNT = ELEMENT_INDEX + 1 };

typedef enum {
    KIND_BOOLEAN,
    KIND_SIGNED,
    KIND_UNSIGNED,
    KIND_FLOAT,
    KIND_COMPLEX,
} ElementKind;

typedef struct {
    const char *name; // as MLIR spells it
    ElementKind kind;
    int bits;
    int bytes;
    const char *numpy;       // the .npy type, without its byte order
    const char *safetensors; // NULL if that format has none
} ElementInfo;

const ElementInfo *element_info(ElementType type);
bool element_parse(Bytes name, ElementType *type);
bool element_is_float(ElementType type);
bool element_is_signed(ElementType type);

// A float element's bits as a number, and a number rounded once, to nearest even, into bits.
double element_to_double(ElementType type, uint64_t bits);
uint64_t element_from_double(ElementType type, double value);

enum { MAX_RANK = 16, DYNAMIC_SIZE = -1 };

typedef struct {
    ElementType element;
    int rank;
    int64_t dims[MAX_RANK]; // DYNAMIC_SIZE where each call chooses
} TensorType;

typedef struct {
    char text[(MAX_RANK * 21) + 16];
} TensorTypeText;

// Spelled like "2x?xf32".
TensorTypeText tensor_type_text(const TensorType *type);
// Takes static sizes only.
bool tensor_type_parse(Bytes text, TensorType *type);
bool tensor_type_equal(const TensorType *a, const TensorType *b);
// Negative if a size is dynamic, or the total overflows.
int64_t tensor_type_bytes(const TensorType *type);
