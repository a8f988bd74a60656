// How a chunk of a GEMM's factors gets into shared memory, by way of registers, and where it lies.
#pragma once

#include "compiler/gpu/schedule/gemm.h"

// a * scale + b, and gpu_take_digit with a constant.
const Expr *gemm_scale_add(const Gemm *gemm, const Expr *a, int64_t scale, const Expr *b);
const Expr *gemm_take_digit(const Gemm *gemm, const Expr **number, int64_t radix);

// Whether its factors are 16-bit floats in shared memory. Addresses there count such elements.
bool gemm_has_halves(const Gemm *gemm);
// Of a point at a step of a chunk, and of a term of its scales for a block.
const Expr *gemm_shared_address(const Gemm *gemm, const Side *side, const Expr *buffer,
                                const Expr *point, const Expr *step);
const Expr *gemm_scale_address(const Gemm *gemm, const Side *side, const Expr *buffer, int term,
                               const Expr *block, const Expr *point);

// Declares the registers, once both sides have their tiles.
void gemm_start_fetches(Gemm *gemm, const Expr *chunks);
// From memory into registers, unless `chunk` is past the last.
void gemm_fetch_if_any(Gemm *gemm, const Expr *chunk, const Expr *chunks);
// From there into a buffer of shared memory.
void gemm_share(const Gemm *gemm, const Expr *chunk, const Expr *buffer);
