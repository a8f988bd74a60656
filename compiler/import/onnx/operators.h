// The operators that croft translates. Each family is a file with a table that ends in {0}. An
// operator outside the default domain has that domain and a dot before its name.
#pragma once

#include "compiler/import/onnx/call.h"

#define ONNX_FAMILIES(X) \
    X(ATTENTION)         \
    X(BRANCH)            \
    X(CHANNELS)          \
    X(CONSTANT)          \
    X(CONVOLUTION)       \
    X(EINSUM)            \
    X(ELEMENTWISE)       \
    X(ENCODERS)          \
    X(EXPERTS)           \
    X(FOREST)            \
    X(FUSED_ATTENTION)   \
    X(INDEXING)          \
    X(LINEAR)            \
    X(LINEAR_ATTENTION)  \
    X(LOOP)              \
    X(LOSS)              \
    X(MATRIX)            \
    X(NORMALIZATION)     \
    X(PACKED_PRODUCT)    \
    X(PAD)               \
    X(POOLING)           \
    X(POSITION_BIAS)     \
    X(QUANTIZATION)      \
    X(RANDOM)            \
    X(RECURRENT)         \
    X(REDUCTION)         \
    X(RESIZE)            \
    X(RETIRED)           \
    X(ROTARY)            \
    X(SAMPLING)          \
    X(SCALING)           \
    X(SELECTION)         \
    X(SEQUENCE)          \
    X(SHAPE)             \
    X(SIGNAL)            \
    X(SLICE)             \
    X(SOFTMAX)           \
    X(SUPPRESSION)       \
    X(SVM)               \
    X(UNIQUE)

#define X(family) extern const Operator ONNX_##family##_OPS[];
ONNX_FAMILIES(X)
#undef X

// The default domain is "", however the file spells it.
const char *onnx_domain(const char *domain);

Names operators_index(Arena *arena);
// What a node calls: an operator, or a function of the file. NULL if it is not that.
const Operator *operators_find(Arena *arena, const Names *index, const Onnx__Node *node);
const Onnx__Function *operators_function(Arena *arena, const OnnxFile *file,
                                         const Onnx__Node *node);
// The first result of another operator, which gets the call's attributes and its other inputs.
Tensor *operators_apply(const Call *call, const char *name, TensorList first_inputs);
// Fails on an opset that is too new, or with one message that lists every op that is neither.
Status operators_check_all(Arena *arena, const Names *index, const OnnxFile *file, Error *error);
