// 64-bit integer arithmetic on pairs of words. It is exact, and has no loops or branches.
#pragma once

#include "compiler/spirv/lane.h"

// Any integer operation of loop_apply but select, convert and bitcast.
Lane wide_apply(Module *module, Op op, bool is_signed, Lane a, Lane b);
// Rounds once.
Term *wide_to_float(Module *module, Type type, bool is_signed, Lane a);
// Truncates a float that fits the signed or the unsigned range.
Lane wide_from_float(Module *module, Term *real);

// 32 for zero.
Term *word_leading_zeros(Module *module, Term *word);
