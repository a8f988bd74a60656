// One lane of a loop value in SPIR-V, and the loop IR's operations on it.
//
// An integer of up to 32 bits is one word, extended as its type says. A 64-bit integer is two
// words, so no module needs Int8, Int16 or Int64.
#pragma once

#include "compiler/loop/loop.h"
#include "compiler/spirv/module.h"

typedef struct {
    Term *low;
    Term *high; // of a 64-bit integer; otherwise NULL
} Lane;

// The type of each of a lane's terms.
Type lane_type(ElementType type);
bool lane_is_wide(ElementType type);
Lane lane_constant(Module *module, ElementType type, Scalar bits);
Lane lane_select(Module *module, Term *condition, Lane a, Lane b);

// A value's bits as one or two words, and back. Bits above the type's width may be anything.
Lane lane_to_words(Module *module, ElementType type, Lane value);
Lane lane_from_words(Module *module, ElementType type, Lane words);

// What loop_apply means. `type` is the result's type, and `from` that of the first operand.
Lane lane_apply(Module *module, Op op, ElementType type, ElementType from, const Lane *operands);
