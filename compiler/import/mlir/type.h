// MLIR's types, including those that croft can check and cannot compute with.
#pragma once

#include "compiler/import/decompose/builder.h"

typedef enum {
    TYPE_SCALAR,
    TYPE_TENSOR,
    TYPE_TUPLE,
    TYPE_TOKEN,
    TYPE_FUNCTION,
    TYPE_OPAQUE, // of a dialect that croft does not read, or a tensor of unknown rank
} TypeKind;

typedef struct Type Type;
typedef LIST(const Type *) TypeList;

// What a buffer's type says: a memref, or a binding of an executable.
typedef struct {
    const Type *element;
    const Type *contents; // a tensor; NULL if the rank is unknown
    int64_t offset;
    Integers strides; // empty unless they are stated
    bool mapped;      // its layout is an affine map that is not the identity
    bool write_only;
} Memory;

struct Type {
    TypeKind kind;
    const char *name; // of a scalar, token or opaque type

    // A scalar.
    ElementKind number;
    int bits;
    bool supported;
    ElementType stored; // if it is supported
    const Type *part;   // of a complex number

    // A tensor.
    Integers dims; // DYNAMIC_SIZE for `?`
    const Type *element;

    const Memory *memory; // of an opaque type that is a buffer

    TypeList members; // of a tuple, or the arguments of a function
    TypeList results;
};

// No tensor has more elements.
#define MAX_ELEMENTS ((int64_t)1 << 44)

const Type *mlir_tensor_type(Arena *arena, Integers dims, const Type *element);
// A tensor of rank 0.
const Type *mlir_single_type(Arena *arena, const Type *element);
const Type *mlir_scalar_type(Arena *arena, ElementType stored);
const char *mlir_type_text(Arena *arena, const Type *type);
const char *mlir_types_text(Arena *arena, TypeList types);

bool mlir_types_equal(const Type *a, const Type *b);
// Whether they could be equal once every size is known.
bool mlir_sizes_agree(int64_t a, int64_t b);
bool mlir_shapes_agree(Integers a, Integers b);
bool mlir_types_agree(const Type *a, const Type *b);
bool mlir_type_lists_agree(TypeList a, TypeList b);

// The element of a tensor, and otherwise the type itself.
const Type *mlir_element(const Type *type);
bool mlir_is_integer(const Type *scalar);
// DYNAMIC_SIZE if any size is dynamic.
int64_t mlir_element_count(Integers dims);
// The part of a type that croft cannot compute with, or NULL.
const Type *mlir_unsupported_part(const Type *type);
// The type of a tensor whose element is supported.
TensorType mlir_plain_type(const Type *tensor);
// Appends the tensor types within `type`, through tuples. A scalar counts as one of rank 0.
void mlir_list_tensors(Arena *arena, const Type *type, TypeList *tensors);
