// How quantised tensors are stored, and how the graph spells their elements.
//
// An element is (code - zero) * scale - minimum. The code is a small integer, and neighbours in a
// block share the other three. In an expression, OP_CODE marks the code with its format, so that
// the format outlasts fusion, and a back end can keep the codes packed and multiply them as
// integers. Its operands are the code, the format's number, and an f32 that only a schedule reads.
#pragma once

#include "compiler/graph/expr.h"

enum { MAX_BLOCK = 256, MAX_BLOCK_GROUPS = 16, MAX_FIELD_PARTS = 3, BLOCK_LEVELS = 16 };

// Where a block has some bits of each of a list of integers. The first `span` integers lie in as
// many bytes, the next ones in the bits above those, and so on until those bytes are full. Then the
// next `span` bytes begin.
typedef struct {
    int offset; // of the first byte
    int bits;   // of each integer; 0 if there is no such part
    int span;
    int shift; // of the first integer in its byte
    int place; // of these bits in the integer
    // The integers from `first` up to `end` have bits here. All do if `end` is 0.
    int first, end;
} FieldPart;

typedef struct {
    FieldPart parts[MAX_FIELD_PARTS];
} BlockField;

// How a block stores a float.
typedef enum {
    BLOCK_NO_FLOAT,
    BLOCK_F16,
    BLOCK_NEGATED_F16,
    BLOCK_EXPONENT, // a byte, for 2 to the power of that less 128
} BlockFloatKind;

typedef struct {
    BlockFloatKind kind;
    int offset;
} BlockFloat;

// What a block holds. The scale and the minimum of an element are those of the block times those of
// its group.
typedef struct {
    float scale, minimum;
    int8_t scales[MAX_BLOCK_GROUPS], minimums[MAX_BLOCK_GROUPS];
    int8_t codes[MAX_BLOCK];
} BlockNumbers;

// Chooses the numbers for one block of finite values.
typedef void BlockRounding(const float *values, BlockNumbers *block);

typedef struct {
    const char *name;
    int bits; // of a code
    bool is_signed;
    // The zero point where a tensor has none of its own.
    int zero;

    // The rest is for formats that keep their scales among their codes, as ggml's do.
    int block, bytes; // the elements of a block, and its size
    int group;        // so many elements share one of `scales` and `minimums`; 0 if there are none
    BlockFloat scale, minimum;
    BlockField codes, scales, minimums;
    int scales_zero; // is taken from each of `scales`
    // NULL, or the BLOCK_LEVELS codes that there are. The field `codes` then holds their numbers.
    const int8_t *levels;
    int ggml_type;        // its number in a GGUF file
    BlockRounding *round; // NULL if croft only reads the format
    const char *fallback; // NULL, or the format for rows that the block does not divide
} BlockFormat;

// NULL past the last.
const BlockFormat *block_format_at(int number);

// NULL if there is none such.
const BlockFormat *block_format_named(const char *name);
const BlockFormat *block_format_of_ggml(int64_t type);
// The format of plain integers, whose zero point is 0. NULL if they are too wide to need one.
const BlockFormat *block_format_of_integers(int bits, bool is_signed);
// The bits that a code takes in memory: those of its number, where the format has levels.
int block_format_stored_bits(const BlockFormat *format);
// The narrowest element that holds a code.
ElementType block_format_element(const BlockFormat *format);
// Rounds `count` finite values, which are whole blocks, and writes those blocks.
void block_format_encode(const BlockFormat *format, const float *values, int64_t count,
                         uint8_t *bytes);

// An element's parts. The last three are floats of one type, and each may be NULL.
typedef struct {
    const BlockFormat *format; // NULL if the code is not marked
    const Expr *code;          // an integer
    const Expr *offset;        // NULL, or that f32, which is the same throughout a block
    const Expr *zero, *scale, *minimum;
} QuantizedElement;

// The code that an i32 numbers among a format's `levels`, as an i32.
const Expr *expr_level(ExprPool *pool, const BlockFormat *format, const Expr *number);
// The inverse of that, for a code of any integer type. NULL if it is spelled in another way, or the
// format has no levels.
const Expr *expr_level_number(ExprPool *pool, const BlockFormat *format, const Expr *code);
const Expr *expr_dequantize(ExprPool *pool, ElementType type, const QuantizedElement *element);
// The inverse of that, whether the code is marked or not.
bool expr_as_quantized(const Expr *expr, QuantizedElement *element);
// The format of an OP_CODE, and its code in the type that it was widened from.
const BlockFormat *code_format(const Expr *marked);
const Expr *code_integer(const Expr *marked);
