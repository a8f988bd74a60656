// Narrow factors, a word at a time: four bytes or two 16-bit floats. A word is loaded whole where
// its elements lie side by side, and bytes are multiplied without being unpacked.
#pragma once

#include "compiler/graph/block_format.h"
#include "compiler/schedule/lower.h"

enum { WORD_BYTES = 4, BYTE_BITS = 8 };

bool gpu_varies(ExprPool *pool, const Expr *expr, const Expr *counter);
// `word op constant`, in i32.
const Expr *gpu_with_word(ExprPool *pool, Op op, const Expr *word, int64_t constant);
// A counter over the `count` elements of a word or a block, which no other counter equals.
const Expr *gpu_place(ExprPool *pool, int count);
// The i32 that holds `narrow` at each `place`, the least significant first.
const Expr *gpu_word(ExprPool *pool, const Expr *narrow, const Expr *place);
// The same element as a load of 8 or 16 bits, taken from a load of the word that holds it.
const Expr *gpu_load_by_word(ExprPool *pool, const Expr *load);

// Byte `number` of a word, as pass_pack_weights spells the codes that it packed.
const Expr *gpu_packed_byte(ExprPool *pool, const Expr *word, const Expr *number);
// The word of the first such byte in a factor, or NULL.
const Expr *gpu_packed_word(ExprPool *pool, const Expr *factor);
// A factor of packed weights where `place`, over the bytes of a word, is `number`. Its code becomes
// a float with no conversion, since a GPU converts at a fraction of the rate at which it adds.
const Expr *gpu_packed_float(ExprPool *pool, const Expr *factor, const Expr *place, int number);

// Whether a factor is a signed byte in an i32, or a float with such a code. For the former,
// `element` has only the code.
bool gpu_as_bytes(const Expr *factor, QuantizedElement *element);
// Whether its scale, zero point and minimum are the same for all of `counter`.
bool gpu_shares_scale(ExprPool *pool, const QuantizedElement *element, const Expr *counter);
// What is taken from code * scale: zero * scale + minimum. NULL if that is nothing.
const Expr *gpu_subtrahend(ExprPool *pool, const QuantizedElement *element);
// The steps of a GEMM that share their scales, along `step`: 32 or 16, or else 0.
int gpu_scaled_block(ExprPool *pool, const QuantizedElement sides[2], const Expr *step);

// Adds the products of two words' signed bytes to `sum`. All are i32.
Value gpu_dot(Kernel *kernel, Value a, Value b, Value sum);
// The words of an even number of f32, each rounded to f16 or bf16.
Value gpu_round_to_words(Kernel *kernel, ElementType type, Value floats);
// A vector of these scalars.
Value gpu_join(Kernel *kernel, const Value *scalars, int count);
