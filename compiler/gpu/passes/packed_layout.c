#include "compiler/gpu/passes/packed_layout.h"

#include "base/integer.h"
#include "compiler/gpu/schedule/axis.h"
#include "compiler/gpu/schedule/words.h"

enum { LONGEST_GROUP = 1024 };

static const int64_t EVERY_BYTE = 0x01010101;

// A part of the weights at some place. Past the last column or step, it repeats that.
static const Expr *placed(const WeightMatrix *matrix, const Expr *part, Place place) {
    ExprPool *pool = matrix->pool;
    const Expr *indices[] = {place.batch,
                             expr_minimum(pool, place.column, expr_size(pool, matrix->columns - 1)),
                             expr_minimum(pool, place.step, expr_size(pool, matrix->steps - 1))};
    return expr_substitute(pool, part, (Bindings){indices});
}

// A tensor with an element for each `group` steps of each column.
static Shape packed_shape(const WeightMatrix *matrix, int64_t group) {
    int64_t extents[] = {matrix->batches, ceil_divide(matrix->columns, GPU_LANES),
                         ceil_divide(matrix->steps, group), GPU_LANES};
    const Expr *dims[COUNT_OF(extents)];
    for (size_t i = 0; i < COUNT_OF(extents); i++) {
        dims[i] = expr_size(matrix->pool, extents[i]);
    }
    return shape_of(matrix->graph, COUNT_OF(dims), dims);
}

// The first place that such a tensor's element stands for, over its indices.
static Place first_place(const WeightMatrix *matrix, int64_t group) {
    ExprPool *pool = matrix->pool;
    const Expr **at = shape_counters(pool, OP_INDEX, packed_shape(matrix, group));
    const Expr *column = expr_add(pool, expr_times(pool, at[1], GPU_LANES), at[3]);
    return (Place){at[0], column, expr_times(pool, at[2], group)};
}

static const Expr *load_packed(const WeightMatrix *matrix, Tensor *tensor, int64_t group,
                               Place place) {
    ExprPool *pool = matrix->pool;
    const Expr *at[] = {place.batch, place.column, NULL, NULL};
    at[2] = expr_divide(pool, place.step, expr_size(pool, group));
    at[3] = gpu_take_digit(pool, &at[1], expr_size(pool, GPU_LANES));
    return expr_load(pool, tensor, shape_address(pool, packed_shape(matrix, group), at),
                     expr_boolean(pool, true));
}

// The most steps that share a value: all, or a power of two.
static int64_t group_of(const WeightMatrix *matrix, const Expr *part) {
    ExprPool *pool = matrix->pool;
    if (!gpu_varies(pool, part, matrix->own.step)) {
        return matrix->steps;
    }
    int group = LONGEST_GROUP;
    for (; group > 1; group /= 2) {
        const Expr *groups = expr_size(pool, ceil_divide(matrix->steps, group));
        const Expr *first = expr_times(pool, expr_counter(pool, OP_STEP, 0, groups), group);
        const Expr *place = gpu_place(pool, group);
        const Expr *each = expr_replace(pool, part, matrix->own.step, expr_add(pool, first, place));
        if (!gpu_varies(pool, each, place)) {
            break;
        }
    }
    return group;
}

// A scale, zero point or minimum at `place`. Each of its factors stays in the type that it
// was widened from.
static const Expr *pack_parameter(const WeightMatrix *matrix, const Expr *part, Place place) {
    ExprPool *pool = matrix->pool;
    if (!part || !gpu_varies(pool, part, matrix->own.column)) {
        return placed(matrix, part, place);
    }
    if (part->op == OP_MULTIPLY) {
        const Expr *first = pack_parameter(matrix, part->operands[0], place);
        return expr_multiply(pool, first, pack_parameter(matrix, part->operands[1], place));
    }
    if (part->op == OP_CONVERT && part->operands[0]->type != ELEMENT_INDEX &&
        element_info(part->operands[0]->type)->bytes <= element_info(part->type)->bytes) {
        return expr_convert(pool, part->type, pack_parameter(matrix, part->operands[0], place));
    }
    int64_t group = group_of(matrix, part);
    Tensor *packed = add_flat_map(matrix->graph, packed_shape(matrix, group),
                                  placed(matrix, part, first_place(matrix, group)));
    return load_packed(matrix, packed, group, place);
}

// Where a step's bits start in their byte, as an i32.
static const Expr *shift_in_byte(ExprPool *pool, const Expr *step, int bits) {
    const Expr *layer = expr_divide(pool, step, expr_size(pool, WORD_BYTES));
    layer = expr_remainder(pool, layer, expr_size(pool, BYTE_BITS / bits));
    return expr_convert(pool, ELEMENT_I32, expr_times(pool, layer, bits));
}

// Stores the low `bits` of an i32. Returns a word that has them at the bottom of its bytes,
// for the four steps around `place`.
static const Expr *pack_plane(const WeightMatrix *matrix, const Expr *field, int bits,
                              Place place) {
    Graph *graph = matrix->graph;
    ExprPool *pool = matrix->pool;
    int count = WORD_BYTES * BYTE_BITS / bits;
    Shape steps = shape_of(graph, 1, (const Expr *[]){expr_size(pool, count)});
    const Expr *number = shape_counters(pool, OP_STEP, steps)[0];
    Place own = first_place(matrix, count);
    own.step = expr_add(pool, own.step, number);
    field = gpu_with_word(pool, OP_AND, placed(matrix, field, own), (1 << bits) - 1);
    const Expr *byte = expr_remainder(pool, number, expr_size(pool, WORD_BYTES));
    const Expr *shift = expr_convert(pool, ELEMENT_I32, expr_times(pool, byte, BYTE_BITS));
    field = expr_binary(pool, OP_SHIFT_LEFT, field,
                        expr_add(pool, shift, shift_in_byte(pool, number, bits)));
    Node words = {.domain = packed_shape(matrix, count), .steps = steps};
    const Expr *stored = add_flat_sum(graph, field, counters_used(graph, &words, UINT32_MAX, 0),
                                      counters_used(graph, &words, 0, UINT32_MAX),
                                      expr_integer(pool, ELEMENT_I32, 1));
    const Expr *word = load_packed(matrix, stored->tensor, count, place);
    if (bits == BYTE_BITS) {
        return word;
    }
    word = expr_binary(pool, OP_SHIFT_RIGHT_LOGICAL, word, shift_in_byte(pool, place.step, bits));
    return gpu_with_word(pool, OP_AND, word, ((1 << bits) - 1) * EVERY_BYTE);
}

// The word whose bytes have a code's `bits`, from bit number `lowest` up.
static const Expr *pack_code(const WeightMatrix *matrix, const Expr *code, int bits, int lowest,
                             Place place) {
    ExprPool *pool = matrix->pool;
    const Expr *word = NULL;
    for (int done = 0, plane = BYTE_BITS; done < bits; plane /= 2) {
        if (plane <= bits - done) {
            const Expr *field = gpu_with_word(pool, OP_SHIFT_RIGHT_LOGICAL, code, done);
            field = gpu_with_word(pool, OP_SHIFT_LEFT, pack_plane(matrix, field, plane, place),
                                  lowest + done);
            word = word ? expr_binary(pool, OP_OR, word, field) : field;
            done += plane;
        }
    }
    return word;
}

static const Expr *byte_at(ExprPool *pool, const Expr *word, Place place) {
    return gpu_packed_byte(pool, word,
                           expr_remainder(pool, place.step, expr_size(pool, WORD_BYTES)));
}

// Looks up four bytes at once among `count` levels: each bit of their numbers picks a half.
static const Expr *look_up(ExprPool *pool, const Expr *numbers, const int8_t *levels, int count) {
    if (count == 1) {
        return expr_integer(pool, ELEMENT_I32, (uint8_t)*levels * EVERY_BYTE);
    }
    const Expr *low = look_up(pool, numbers, levels, count / 2);
    const Expr *high = look_up(pool, numbers, levels + (count / 2), count / 2);
    const Expr *bit =
        gpu_with_word(pool, OP_SHIFT_RIGHT_LOGICAL, numbers, __builtin_ctz((unsigned)count / 2));
    const Expr *mask =
        gpu_with_word(pool, OP_MULTIPLY, gpu_with_word(pool, OP_AND, bit, EVERY_BYTE), UINT8_MAX);
    return expr_binary(pool, OP_XOR, expr_and(pool, mask, expr_binary(pool, OP_XOR, high, low)),
                       low);
}

// Signed codes fill the top of their byte, so they need no extension, and codes around a middle
// become signed, so they need no zero point.
const Expr *packed_element(const WeightMatrix *matrix, Place place) {
    ExprPool *pool = matrix->pool;
    QuantizedElement element = {.code = matrix->element};
    expr_as_quantized(matrix->element, &element);
    const Expr *code = expr_convert(pool, ELEMENT_I32, element.code);
    if (!element.format) {
        return expr_convert(pool, ELEMENT_I32,
                            byte_at(pool, pack_code(matrix, code, BYTE_BITS, 0, place), place));
    }
    int bits = element.format->bits;
    const Expr *middle = expr_integer(pool, ELEMENT_F32, 1 << (bits - 1));
    QuantizedElement packed = {block_format_of_integers(BYTE_BITS, true)};
    packed.zero = pack_parameter(matrix, element.zero, place);
    packed.scale = pack_parameter(matrix, element.scale, place);
    packed.minimum = pack_parameter(matrix, element.minimum, place);
    bool is_signed = element.format->is_signed;
    if (!is_signed && (packed.zero == middle || bits == BYTE_BITS)) {
        code = gpu_with_word(pool, OP_SUBTRACT, code, 1 << (bits - 1));
        packed.zero = packed.zero ? expr_subtract(pool, packed.zero, middle)
                                  : expr_unary(pool, OP_NEGATE, middle);
        is_signed = true;
    }
    int lowest = is_signed ? BYTE_BITS - bits : 0;
    const Expr *number = expr_level_number(pool, element.format, element.code);
    const Expr *word =
        number ? pack_code(matrix, number, block_format_stored_bits(element.format), 0, place)
               : pack_code(matrix, code, bits, lowest, place);
    word = number ? look_up(pool, word, element.format->levels, BLOCK_LEVELS) : word;
    packed.code = byte_at(pool, word, place);
    const Expr *unit = expr_float(pool, ELEMENT_F32, 1.0 / (1 << lowest));
    packed.scale = packed.scale ? expr_multiply(pool, packed.scale, unit) : unit;
    packed.zero = packed.zero && !expr_is(packed.zero, 0)
                      ? expr_multiply(pool, packed.zero, expr_float(pool, ELEMENT_F32, 1 << lowest))
                      : NULL;
    return expr_dequantize(pool, ELEMENT_F32, &packed);
}
