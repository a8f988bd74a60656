// How quantised tensors are stored, and how the graph spells their elements.
//
// An element is (code - zero) * scale. The code is a small integer, and neighbours in a block share
// a zero point and a scale. In an expression, OP_CODE marks the code with its format, so that the
// format outlasts fusion, and a back end can keep the codes packed and multiply them as integers.
// Its operands are the code, the format's number, and an f32 that only a schedule reads.
#pragma once

#include "compiler/graph/expr.h"

typedef struct {
    const char *name;
    int bits;
    bool is_signed;
    // The zero point where a tensor has none of its own.
    int zero;
} BlockFormat;

// NULL if there is none such.
const BlockFormat *block_format_named(const char *name);
// The format of plain integers, whose zero point is 0. NULL if they are too wide to need one.
const BlockFormat *block_format_of_integers(int bits, bool is_signed);
// The narrowest element that holds a code.
ElementType block_format_element(const BlockFormat *format);

// An element's parts. The zero point and the scale are floats of one type, and either may be NULL.
typedef struct {
    const BlockFormat *format; // NULL if the code is not marked
    const Expr *code;          // an integer
    const Expr *offset;        // NULL, or that f32, which is the same throughout a block
    const Expr *zero, *scale;
} QuantizedElement;

const Expr *expr_dequantize(ExprPool *pool, ElementType type, const QuantizedElement *element);
// The inverse of that, whether the code is marked or not.
bool expr_as_quantized(const Expr *expr, QuantizedElement *element);
// The format of an OP_CODE, and its code in the type that it was widened from.
const BlockFormat *code_format(const Expr *marked);
const Expr *code_integer(const Expr *marked);
