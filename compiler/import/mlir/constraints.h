// What the `verify` functions of every dialect are written with. Each check reports what is wrong,
// and returns false.
#pragma once

#include <inttypes.h>

#include "compiler/import/mlir/dialect.h"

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

static inline const Type *operand_type(const Operation *op, int number) {
    return op->operands.items[number]->type;
}

static inline const Type *result_type(const Operation *op, int number) {
    return op->results.items[number]->type;
}

// In a function that returns bool: stops if a check that has reported its own fault failed.
#define CHECK(passed)     \
    do {                  \
        if (!(passed)) {  \
            return false; \
        }                 \
    } while (0)

// As mlir_type_text and mlir_scalar_type, in the operation's arena.
static inline const char *type_text(const Operation *op, const Type *type) {
    return mlir_type_text(op->module->arena, type);
}

static inline const Type *scalar_type(const Operation *op, ElementType stored) {
    return mlir_scalar_type(op->module->arena, stored);
}

bool mlir_check_kind(const Operation *op, int operand, unsigned kinds);
bool mlir_check_result(const Operation *op, int result, Integers dims, const Type *element);
bool mlir_check_result_type(const Operation *op, int result, const Type *type);
// That `count` operands from `first` have one shape, which it gives with as much static as any.
bool mlir_check_same_shape(const Operation *op, int first, int count, Integers *dims);
bool mlir_check_same_element(const Operation *op, int a, int b);
bool mlir_check_scalar(const Operation *op, int operand, unsigned kinds);
// That an operand is a vector of `count` integers.
bool mlir_check_size_vector(const Operation *op, int operand, int count);
bool mlir_check_length(const Operation *op, const char *name, Integers list, int count);
bool mlir_check_at_least(const Operation *op, const char *name, Integers list, int64_t least);
bool mlir_check_axis(const Operation *op, const char *name, int64_t axis, int rank);
// That they are distinct, and below `rank`.
bool mlir_check_axes(const Operation *op, const char *name, Integers axes, int rank);
bool mlir_check_region(const Operation *op, const char *name, const Region *region,
                       TypeList arguments, TypeList results);
// That each result has the type of its operand.
bool mlir_verify_identity(const Operation *op);
