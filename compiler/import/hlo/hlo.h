// The StableHLO, CHLO and MHLO dialects. Each file of this folder has a family of operations, with
// their syntax, their constraints from the specification, and their translation.
#pragma once

#include "compiler/import/decompose/window.h"
#include "compiler/import/mlir/common.h"

extern const OpDefinition HLO_ELEMENTWISE_OPS[];
extern const OpDefinition CHLO_ELEMENTWISE_OPS[];

extern const OpDefinition HLO_SHAPE_OPS[];
extern const OpDefinition HLO_SLICE_OPS[];
extern const OpDefinition HLO_DOT_OPS[];
extern const OpDefinition HLO_CONVOLUTION_OPS[];
extern const OpDefinition HLO_REDUCTION_OPS[];
extern const OpDefinition HLO_SORTING_OPS[];
extern const OpDefinition CHLO_SORTING_OPS[];
extern const OpDefinition HLO_INDEXING_OPS[];
extern const OpDefinition HLO_CONTROL_OPS[];
extern const OpDefinition HLO_NUMERICAL_OPS[];
extern const OpDefinition HLO_NORMALIZING_OPS[];
extern const OpDefinition HLO_COLLECTIVE_OPS[];
extern const OpDefinition SHARDY_OPS[];
extern const OpDefinition HLO_CUSTOM_CALL_OPS[];
extern const OpDefinition HLO_CUSTOM_CALL_TARGETS[];
extern const AttributeDefinition HLO_ATTRIBUTES[];

// constraints.c: what several of these operations are checked with.
// Sums and products of sizes, which stay dynamic, and stop far beyond any size.
int64_t hlo_add_sizes(int64_t a, int64_t b);
int64_t hlo_multiply_sizes(int64_t a, int64_t b);
// What `count` elements span when they are `spacing` apart, with `margins` more.
int64_t hlo_padded_size(int64_t count, int64_t spacing, int64_t margins, bool *negative);
// That a region can combine `inputs` into `initial`, on tensors whose shape is part of `most`.
bool hlo_check_combiner(const Operation *op, const Region *region, TypeList inputs,
                        TypeList initial, Integers most);
bool hlo_check_precision(const Operation *op);

// window.c: the attributes of a sliding window.
typedef struct {
    const char *strides, *base_dilations, *dilations; // NULL where the operation has none
} WindowNames;

typedef struct {
    Integers sizes, strides, base_dilations, dilations, padding;
} WindowAttributes;

WindowAttributes hlo_window_attributes(const Operation *op, Integers sizes, WindowNames names);
// Checks them, and gives the number of windows along each of `input`.
bool hlo_check_window(const Operation *op, Integers sizes, WindowNames names, Integers input,
                      Integers *counts);
Window *hlo_windows(Importer *importer, const WindowAttributes *attributes);

// lapack.c: the custom calls that JAX writes for linear algebra.
bool hlo_verify_lu(const Operation *op);
TensorList hlo_translate_lu(Importer *importer, const Operation *op);
bool hlo_verify_potrf(const Operation *op);
TensorList hlo_translate_potrf(Importer *importer, const Operation *op);
bool hlo_verify_trsm(const Operation *op);
TensorList hlo_translate_trsm(Importer *importer, const Operation *op);

// Shared between files.
bool hlo_parse_convolution_layouts(Parser *parser, Attribute *attribute);
// The shape of a variadic reduction's operands and of its body, but not of its results.
bool hlo_check_reduction(const Operation *op, int count, const Region *body, Integers most);
TensorList hlo_reduce_windows(Importer *importer, const Operation *op, int count,
                              const Region *body, const Window *windows);
// A second operand, if there is one, gives the shape.
bool hlo_verify_bit_generator(const Operation *op);
TensorList hlo_translate_bit_generator(Importer *importer, const Operation *op);
bool hlo_check_top_k(const Operation *op, int64_t k);
const char *hlo_call_target(const Operation *op);
// That operand 0 holds square matrices of floats or complex numbers.
bool hlo_check_square(const Operation *op);
bool hlo_check_triangular_system(const Operation *op, bool left_side);
// Translates `op` as the operation `name`, whose attributes are the fields of `attributes`. False
// if croft has no such operation, or the operands and results do not suit it.
bool hlo_translate_wrapped(Importer *importer, const Operation *op, const char *name,
                           const char *attributes, TensorList *results);
