// The StableHLO, CHLO and MHLO dialects. Each file of this folder has a family of operations, with
// their syntax, their constraints from the specification, and their translation.
#pragma once

#include <inttypes.h>

#include "compiler/import/decompose/reduction.h"
#include "compiler/import/mlir/importer.h"

extern const OpDefinition HLO_ELEMENTWISE_OPS[];
extern const OpDefinition CHLO_ELEMENTWISE_OPS[];
extern const OpDefinition HLO_CONSTANT_OPS[];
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

// Sets of kinds of element.
enum {
    BOOLEANS = 1 << KIND_BOOLEAN,
    INTEGERS = (1 << KIND_SIGNED) | (1 << KIND_UNSIGNED),
    FLOATS = 1 << KIND_FLOAT,
    COMPLEXES = 1 << KIND_COMPLEX,
    INEXACT = FLOATS | COMPLEXES,
    NUMBERS = INTEGERS | INEXACT,
    ANY_ELEMENT = BOOLEANS | NUMBERS,
};

static inline const Type *hlo_operand(const Operation *op, int number) {
    return op->operands.items[number]->type;
}

static inline const Type *hlo_result(const Operation *op, int number) {
    return op->results.items[number]->type;
}

// In a function that returns bool: stops if a check that has reported its own fault failed.
#define CHECK(passed)     \
    do {                  \
        if (!(passed)) {  \
            return false; \
        }                 \
    } while (0)

// constraints.c: checks that many operations share. Each reports what is wrong, and returns false.
const char *hlo_text(const Operation *op, const Type *type);
const Type *hlo_element(const Operation *op, ElementType stored);
// Sums and products of sizes, which stay dynamic, and stop far beyond any size.
int64_t hlo_add_sizes(int64_t a, int64_t b);
int64_t hlo_multiply_sizes(int64_t a, int64_t b);
// What `count` elements span when they are `spacing` apart, with `margins` more.
int64_t hlo_padded_size(int64_t count, int64_t spacing, int64_t margins, bool *negative);

bool hlo_check_kind(const Operation *op, int operand, unsigned kinds);
bool hlo_check_result(const Operation *op, int result, Integers dims, const Type *element);
bool hlo_check_result_type(const Operation *op, int result, const Type *type);
// That `count` operands from `first` have one shape, which it gives with as much static as any.
bool hlo_check_same_shape(const Operation *op, int first, int count, Integers *dims);
bool hlo_check_same_element(const Operation *op, int a, int b);
bool hlo_check_scalar(const Operation *op, int operand, unsigned kinds);
// That an operand is a vector of `count` integers.
bool hlo_check_size_vector(const Operation *op, int operand, int count);
bool hlo_check_length(const Operation *op, const char *name, Integers list, int count);
bool hlo_check_at_least(const Operation *op, const char *name, Integers list, int64_t least);
bool hlo_check_axis(const Operation *op, const char *name, int64_t axis, int rank);
// That they are distinct, and below `rank`.
bool hlo_check_axes(const Operation *op, const char *name, Integers axes, int rank);
bool hlo_check_region(const Operation *op, const char *name, const Region *region,
                      TypeList arguments, TypeList results);
// That a region can combine `inputs` into `initial`, on tensors whose shape is part of `most`.
bool hlo_check_combiner(const Operation *op, const Region *region, TypeList inputs,
                        TypeList initial, Integers most);
bool hlo_check_precision(const Operation *op);

// For operations that return their operands.
bool hlo_verify_identity(const Operation *op);
TensorList hlo_translate_identity(Importer *importer, const Operation *op);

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
// Translates `op` as the operation `name`, whose attributes are the fields of `attributes`. False
// if croft has no such operation, or the operands and results do not suit it.
bool hlo_translate_wrapped(Importer *importer, const Operation *op, const char *name,
                           const char *attributes, TensorList *results);
// The shape of the operands, leaving out those of rank 0 among others.
Shape hlo_elementwise_domain(Importer *importer, const Operation *op);
// Runs the region that `index` names, or the last if there is none such. If it is i1, true names
// the first.
TensorList hlo_branches(Importer *importer, const Operation *op, Tensor *index,
                        TensorList arguments);
