// Gives the products of quantised weights one layout, which a GEMV streams and a GEMM reads too, so
// that a model holds its weights once for every number of rows.
//
// The words of four columns take turns, as [batch, columns / 4, words, 4], and so do their scales.
// Four neighbouring codes lie in the four bytes of a word, and the next four in the bits above
// those. So a shift and a mask give four signed bytes. Codes of 3, 5 or 6 bits are two such planes.
#include "base/integer.h"
#include "compiler/gpu/passes/passes.h"
#include "compiler/gpu/schedule/axis.h"
#include "compiler/gpu/schedule/words.h"
#include "compiler/graph/fold.h"
#include "compiler/graph/polynomial.h"

enum { LEAST_WEIGHTS = 1 << 10, BYTE_BITS = 8, LEVEL_BITS = 4, LONGEST_GROUP = 1024 };

static const int64_t EVERY_BYTE = 0x01010101;

// Where an element of the weights lies.
typedef struct {
    const Expr *batch, *column, *step;
} Place;

typedef struct {
    Graph *graph;
    ExprPool *pool;
    Node *node;
    uint32_t batch_mask, column_mask; // of the node's domain
    int64_t batches, columns, steps;
    // These are in no node. The weights are restated over them, whatever dimensions the node has.
    Place own;
} Packer;

// What a fold multiplies by its weights, and those. An integer has only a code.
typedef struct {
    const Expr *activations, *factor;
    const Expr *core; // the part of the factor that `element` spells
    QuantizedElement element;
} Product;

// The byte of an i32 that is a byte plus something that no step changes. Otherwise NULL.
static const Expr *byte_behind(const Expr *factor) {
    if ((factor->op == OP_ADD || factor->op == OP_SUBTRACT) && !factor->operands[1]->steps) {
        factor = factor->operands[0];
    }
    const Expr *byte = factor->op == OP_CONVERT ? factor->operands[0] : NULL;
    return byte && (byte->type == ELEMENT_I8 || byte->type == ELEMENT_U8) ? byte : NULL;
}

static bool find_product(ExprPool *pool, const Expr *item, Product *product) {
    for (int side = 1; item->op == OP_MULTIPLY && side >= 0; side--) {
        const Expr *core = item->operands[side];
        *product = (Product){item->operands[1 - side], core};
        while (core->op == OP_CONVERT && element_is_float(core->operands[0]->type)) {
            core = core->operands[0];
        }
        product->core = core;
        QuantizedElement *element = &product->element;
        bool is_coded = item->type == ELEMENT_I32
                            ? gpu_as_bytes(core, element) &&
                                  gpu_as_bytes(product->activations, &(QuantizedElement){0})
                            : item->type == ELEMENT_F32 && core->type == ELEMENT_F32 &&
                                  expr_as_quantized(core, element) && element->format &&
                                  element->format->bits <= BYTE_BITS;
        if (is_coded && (core->indices & ~product->activations->indices) &&
            !(core->uses & USES_SYMBOL) && expr_is_fixed(pool, core)) {
            return true;
        }
    }
    return false;
}

// Adds to a fold's start the sum of one factor over the steps, times `moved`.
static void make_up_for(Graph *graph, Node *node, const Expr *factor, const Expr *moved) {
    ExprPool *pool = graph->pool;
    if (!expr_is(moved, 0)) {
        const Expr *sums = add_flat_sum(
            graph, factor, counters_used(graph, node, factor->indices, 0),
            counters_used(graph, node, 0, UINT32_MAX), expr_integer(pool, moved->type, 1));
        Fold *fold = &node->folds.items[0];
        fold->initial = expr_add(pool, fold->initial, expr_multiply(pool, sums, moved));
    }
}

// Whether the factors are matrices, or weights and a vector. A depthwise convolution's are neither.
static bool has_columns(ExprPool *pool, const Expr *const *factors) {
    bool own[2];
    for (int side = 0; side < 2; side++) {
        own[side] = factors[side]->indices & ~factors[1 - side]->indices;
        if (own[side] && expr_is_fixed(pool, factors[side])) {
            return true;
        }
    }
    return own[0] && own[1];
}

// Every device's instructions take signed bytes on both sides. The sums wrap, so they end exact.
static void sign_bytes(Graph *graph, Node *node) {
    ExprPool *pool = graph->pool;
    const Expr *factors[2];
    if (!fold_factors(node, factors) || factors[0]->type != ELEMENT_I32 ||
        !byte_behind(factors[0]) || !byte_behind(factors[1]) || !has_columns(pool, factors) ||
        !expr_is(expr_remainder(pool, shape_count(pool, node->steps), expr_size(pool, WORD_BYTES)),
                 0)) {
        return;
    }
    for (int side = 0; side < 2; side++) {
        const Expr *byte = byte_behind(factors[side]);
        bool flips = byte->type == ELEMENT_U8;
        const Expr *moved = expr_replace(pool, factors[side], expr_convert(pool, ELEMENT_I32, byte),
                                         expr_integer(pool, ELEMENT_I32, flips ? -INT8_MIN : 0));
        byte = flips ? expr_binary(pool, OP_XOR, byte, expr_integer(pool, byte->type, -INT8_MIN))
                     : byte;
        factors[side] = expr_convert(pool, ELEMENT_I32, expr_bitcast(pool, ELEMENT_I8, byte));
        make_up_for(graph, node, factors[1 - side], moved);
    }
    node->folds.items[0].item = expr_multiply(pool, factors[0], factors[1]);
}

static Shape masked_shape(Graph *graph, Shape shape, uint32_t mask) {
    Shape part = shape_of(graph, shape.rank, shape.dims);
    part.rank = 0;
    for (int i = 0; i < shape.rank; i++) {
        part.dims[part.rank] = shape.dims[i];
        part.rank += (int)(mask >> i & 1);
    }
    return part;
}

// Sets the indices in the mask to the position of `number` among them.
static void spread(const Packer *packer, uint32_t mask, const Expr *number, const Expr **indices) {
    Shape domain = packer->node->domain;
    const Expr **position =
        shape_position(packer->pool, masked_shape(packer->graph, domain, mask), number);
    for (int i = 0; i < domain.rank; i++) {
        indices[i] = mask >> i & 1 ? *position++ : indices[i];
    }
}

static const Expr *number_along(const Packer *packer, uint32_t mask) {
    return shape_address(packer->pool, masked_shape(packer->graph, packer->node->domain, mask),
                         counters_used(packer->graph, packer->node, mask, 0).items);
}

// A part of the weights, over the packer's own counters.
static const Expr *restated(const Packer *packer, const Expr *part) {
    const Expr *indices[MAX_LOOPS] = {0};
    spread(packer, packer->batch_mask, packer->own.batch, indices);
    spread(packer, packer->column_mask, packer->own.column, indices);
    const Expr **steps = shape_position(packer->pool, packer->node->steps, packer->own.step);
    return expr_substitute(packer->pool, part, (Bindings){indices, steps});
}

// A restated part at some place. Past the last column or step, it repeats that.
static const Expr *placed(const Packer *packer, const Expr *part, Place place) {
    ExprPool *pool = packer->pool;
    const Expr *indices[] = {place.batch,
                             expr_minimum(pool, place.column, expr_size(pool, packer->columns - 1)),
                             expr_minimum(pool, place.step, expr_size(pool, packer->steps - 1))};
    return expr_substitute(pool, part, (Bindings){indices});
}

// A tensor with an element for each `group` steps of each column.
static Shape packed_shape(const Packer *packer, int64_t group) {
    int64_t extents[] = {packer->batches, ceil_divide(packer->columns, GPU_LANES),
                         ceil_divide(packer->steps, group), GPU_LANES};
    const Expr *dims[COUNT_OF(extents)];
    for (size_t i = 0; i < COUNT_OF(extents); i++) {
        dims[i] = expr_size(packer->pool, extents[i]);
    }
    return shape_of(packer->graph, COUNT_OF(dims), dims);
}

// The first place that such a tensor's element stands for, over its indices.
static Place first_place(const Packer *packer, int64_t group) {
    ExprPool *pool = packer->pool;
    const Expr **at = shape_counters(pool, OP_INDEX, packed_shape(packer, group));
    const Expr *column = expr_add(pool, expr_times(pool, at[1], GPU_LANES), at[3]);
    return (Place){at[0], column, expr_times(pool, at[2], group)};
}

static const Expr *load_packed(const Packer *packer, Tensor *tensor, int64_t group, Place place) {
    ExprPool *pool = packer->pool;
    const Expr *at[] = {place.batch, place.column, NULL, NULL};
    at[2] = expr_divide(pool, place.step, expr_size(pool, group));
    at[3] = gpu_take_digit(pool, &at[1], expr_size(pool, GPU_LANES));
    return expr_load(pool, tensor, shape_address(pool, packed_shape(packer, group), at),
                     expr_boolean(pool, true));
}

// The most steps that share a value: all, or a power of two.
static int64_t group_of(const Packer *packer, const Expr *part) {
    ExprPool *pool = packer->pool;
    if (!gpu_varies(pool, part, packer->own.step)) {
        return packer->steps;
    }
    int group = LONGEST_GROUP;
    for (; group > 1; group /= 2) {
        const Expr *groups = expr_size(pool, ceil_divide(packer->steps, group));
        const Expr *first = expr_times(pool, expr_counter(pool, OP_STEP, 0, groups), group);
        const Expr *place = gpu_place(pool, group);
        const Expr *each = expr_replace(pool, part, packer->own.step, expr_add(pool, first, place));
        if (!gpu_varies(pool, each, place)) {
            break;
        }
    }
    return group;
}

// A restated scale, zero point or minimum at `place`. Each of its factors stays in the type that it
// was widened from.
static const Expr *pack_parameter(const Packer *packer, const Expr *part, Place place) {
    ExprPool *pool = packer->pool;
    if (!part || !gpu_varies(pool, part, packer->own.column)) {
        return placed(packer, part, place);
    }
    if (part->op == OP_MULTIPLY) {
        const Expr *first = pack_parameter(packer, part->operands[0], place);
        return expr_multiply(pool, first, pack_parameter(packer, part->operands[1], place));
    }
    if (part->op == OP_CONVERT && part->operands[0]->type != ELEMENT_INDEX &&
        element_info(part->operands[0]->type)->bytes <= element_info(part->type)->bytes) {
        return expr_convert(pool, part->type, pack_parameter(packer, part->operands[0], place));
    }
    int64_t group = group_of(packer, part);
    Tensor *packed = add_flat_map(packer->graph, packed_shape(packer, group),
                                  placed(packer, part, first_place(packer, group)));
    return load_packed(packer, packed, group, place);
}

static const Expr *with_word(ExprPool *pool, Op op, const Expr *word, int64_t constant) {
    bool shifts = op == OP_SHIFT_LEFT || op == OP_SHIFT_RIGHT_LOGICAL;
    return shifts && !constant
               ? word
               : expr_binary(pool, op, word, expr_integer(pool, ELEMENT_I32, constant));
}

// Where a step's bits start in their byte, as an i32.
static const Expr *shift_in_byte(ExprPool *pool, const Expr *step, int bits) {
    const Expr *layer = expr_divide(pool, step, expr_size(pool, WORD_BYTES));
    layer = expr_remainder(pool, layer, expr_size(pool, BYTE_BITS / bits));
    return expr_convert(pool, ELEMENT_I32, expr_times(pool, layer, bits));
}

// Stores the low `bits` of a restated i32. Returns a word that has them at the bottom of its bytes,
// for the four steps around `place`.
static const Expr *pack_plane(const Packer *packer, const Expr *field, int bits, Place place) {
    Graph *graph = packer->graph;
    ExprPool *pool = packer->pool;
    int count = WORD_BYTES * BYTE_BITS / bits;
    Shape steps = shape_of(graph, 1, (const Expr *[]){expr_size(pool, count)});
    const Expr *number = shape_counters(pool, OP_STEP, steps)[0];
    Place own = first_place(packer, count);
    own.step = expr_add(pool, own.step, number);
    field = with_word(pool, OP_AND, placed(packer, field, own), (1 << bits) - 1);
    const Expr *byte = expr_remainder(pool, number, expr_size(pool, WORD_BYTES));
    const Expr *shift = expr_convert(pool, ELEMENT_I32, expr_times(pool, byte, BYTE_BITS));
    field = expr_binary(pool, OP_SHIFT_LEFT, field,
                        expr_add(pool, shift, shift_in_byte(pool, number, bits)));
    Node words = {.domain = packed_shape(packer, count), .steps = steps};
    const Expr *stored = add_flat_sum(graph, field, counters_used(graph, &words, UINT32_MAX, 0),
                                      counters_used(graph, &words, 0, UINT32_MAX),
                                      expr_integer(pool, ELEMENT_I32, 1));
    const Expr *word = load_packed(packer, stored->tensor, count, place);
    if (bits == BYTE_BITS) {
        return word;
    }
    word = expr_binary(pool, OP_SHIFT_RIGHT_LOGICAL, word, shift_in_byte(pool, place.step, bits));
    return with_word(pool, OP_AND, word, ((1 << bits) - 1) * EVERY_BYTE);
}

// The word whose bytes have a restated code's `bits`, from bit number `lowest` up.
static const Expr *pack_code(const Packer *packer, const Expr *code, int bits, int lowest,
                             Place place) {
    ExprPool *pool = packer->pool;
    const Expr *word = NULL;
    for (int done = 0, plane = BYTE_BITS; done < bits; plane /= 2) {
        if (plane <= bits - done) {
            const Expr *field = with_word(pool, OP_SHIFT_RIGHT_LOGICAL, code, done);
            field = with_word(pool, OP_SHIFT_LEFT, pack_plane(packer, field, plane, place),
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

// The number that a code has among its format's levels, or NULL.
static const Expr *level_number(ExprPool *pool, const BlockFormat *format, const Expr *code) {
    ExprList parts = {0};
    expr_list_parts(pool, &code, format->levels != NULL, &parts);
    FOR_EACH (part, parts) {
        const Expr *number = (*part)->op == OP_LESS ? (*part)->operands[0] : NULL;
        if (number && number->type == ELEMENT_I32 &&
            expr_convert(pool, code->type, expr_level(pool, format, number)) == code) {
            return number;
        }
    }
    return NULL;
}

// Looks up four bytes at once among `count` levels: each bit of their numbers picks a half.
static const Expr *look_up(ExprPool *pool, const Expr *numbers, const int8_t *levels, int count) {
    if (count == 1) {
        return expr_integer(pool, ELEMENT_I32, (uint8_t)*levels * EVERY_BYTE);
    }
    const Expr *low = look_up(pool, numbers, levels, count / 2);
    const Expr *high = look_up(pool, numbers, levels + (count / 2), count / 2);
    const Expr *bit =
        with_word(pool, OP_SHIFT_RIGHT_LOGICAL, numbers, __builtin_ctz((unsigned)count / 2));
    const Expr *mask =
        with_word(pool, OP_MULTIPLY, with_word(pool, OP_AND, bit, EVERY_BYTE), UINT8_MAX);
    return expr_binary(pool, OP_XOR, expr_and(pool, mask, expr_binary(pool, OP_XOR, high, low)),
                       low);
}

// The same weights at `place`, from packed bytes. Signed codes fill the top of their byte, so they
// need no extension, and codes around a middle become signed, so they need no zero point.
static const Expr *pack_element(const Packer *packer, QuantizedElement element, Place place) {
    ExprPool *pool = packer->pool;
    const Expr *code = expr_convert(pool, ELEMENT_I32, restated(packer, element.code));
    if (!element.format) {
        return expr_convert(pool, ELEMENT_I32,
                            byte_at(pool, pack_code(packer, code, BYTE_BITS, 0, place), place));
    }
    int bits = element.format->bits;
    const Expr *middle = expr_integer(pool, ELEMENT_F32, 1 << (bits - 1));
    QuantizedElement packed = {block_format_of_integers(BYTE_BITS, true)};
    packed.zero = pack_parameter(packer, restated(packer, element.zero), place);
    packed.scale = pack_parameter(packer, restated(packer, element.scale), place);
    packed.minimum = pack_parameter(packer, restated(packer, element.minimum), place);
    bool is_signed = element.format->is_signed;
    if (!is_signed && (packed.zero == middle || bits == BYTE_BITS)) {
        code = with_word(pool, OP_SUBTRACT, code, 1 << (bits - 1));
        packed.zero = packed.zero ? expr_subtract(pool, packed.zero, middle)
                                  : expr_unary(pool, OP_NEGATE, middle);
        is_signed = true;
    }
    int lowest = is_signed ? BYTE_BITS - bits : 0;
    const Expr *number = level_number(pool, element.format, element.code);
    const Expr *word = number ? pack_code(packer, restated(packer, number), LEVEL_BITS, 0, place)
                              : pack_code(packer, code, bits, lowest, place);
    word = number ? look_up(pool, word, element.format->levels, BLOCK_LEVELS) : word;
    packed.code = byte_at(pool, word, place);
    const Expr *unit = expr_float(pool, ELEMENT_F32, 1.0 / (1 << lowest));
    packed.scale = packed.scale ? expr_multiply(pool, packed.scale, unit) : unit;
    packed.zero = packed.zero && !expr_is(packed.zero, 0)
                      ? expr_multiply(pool, packed.zero, expr_float(pool, ELEMENT_F32, 1 << lowest))
                      : NULL;
    return expr_dequantize(pool, ELEMENT_F32, &packed);
}

// A GEMM in integers takes the weights' zero points and minimums off each block's sum. So its
// activations get an offset: the sum of their codes in the block, times their scale.
static const Expr *with_offset(Graph *graph, const Node *node, const Expr *activations,
                               const Expr *weights) {
    ExprPool *pool = graph->pool;
    QuantizedElement sides[2];
    if (!gpu_as_bytes(activations, &sides[0]) || !gpu_as_bytes(weights, &sides[1]) ||
        sides[0].zero || sides[0].minimum || !gpu_subtrahend(pool, &sides[1])) {
        return activations;
    }
    int last = node->steps.rank - 1;
    const Expr *step = shape_counters(pool, OP_STEP, node->steps)[last];
    int block = gpu_scaled_block(pool, sides, step);
    if (!block) {
        return activations;
    }
    const Expr *number = step;
    const Expr *dims[] = {expr_size(pool, node->steps.dims[last]->value / block),
                          expr_size(pool, block)};
    gpu_take_digit(pool, &number, dims[1]);
    Node *sums = node_copy(graph, node);
    sums->folds.items[0].item = activations;
    reshape_dimensions(graph, sums, OP_STEP, last, 1, (Shape){2, dims});
    QuantizedElement split;
    gpu_as_bytes(sums->folds.items[0].item, &split);
    const Expr *offset =
        add_flat_sum(graph, expr_convert(pool, ELEMENT_I32, split.code),
                     counters_used(graph, sums, activations->indices, (2U << last) - 1),
                     counters_used(graph, sums, 0, 2U << last),
                     split.scale ? split.scale : expr_float(pool, ELEMENT_F32, 1));
    const Expr *steps[MAX_LOOPS] = {0};
    steps[last] = number;
    sides[0].offset = expr_substitute(pool, offset, (Bindings){.steps = steps});
    return expr_dequantize(pool, ELEMENT_F32, &sides[0]);
}

// Leaves a last step that whole words cover: all the steps as one, unless the activations are
// windows. False if there is none such.
static bool shape_steps(Graph *graph, Node *node, const Expr *activations) {
    ExprPool *pool = graph->pool;
    const Expr *count = shape_count(pool, node->steps);
    if (!expr_is_constant(count) || count->value % WORD_BYTES) {
        return false;
    }
    const Expr *step = expr_counter(pool, OP_STEP, 0, count);
    const Expr *address = gpu_largest_address(pool, node, &activations, 1);
    address = expr_substitute(pool, address,
                              (Bindings){.steps = shape_position(pool, node->steps, step)});
    if (polynomial_stride(pool, address, step) ||
        node->steps.dims[node->steps.rank - 1]->value % WORD_BYTES) {
        reshape_dimensions(graph, node, OP_STEP, 0, node->steps.rank, (Shape){1, &count});
    }
    return true;
}

// A GEMV's columns become its last two dimensions, in fours. Those that fill the last four repeat
// the last column, and store nothing. Returns the column, and sets `old` as replace_dimensions has
// it.
static Shape columns_in_fours(const Packer *packer, const Expr **old, const Expr **column) {
    ExprPool *pool = packer->pool;
    Shape domain = packer->node->domain;
    const Expr *dims[MAX_LOOPS];
    int rank = 0;
    for (int i = 0; i < domain.rank; i++) {
        if (!(packer->column_mask >> i & 1)) {
            old[i] = expr_counter(pool, OP_INDEX, rank, domain.dims[i]);
            dims[rank++] = domain.dims[i];
        }
    }
    dims[rank] = expr_size(pool, ceil_divide(packer->columns, GPU_LANES));
    dims[rank + 1] = expr_size(pool, GPU_LANES);
    Shape shape = shape_of(packer->graph, rank + 2, dims);
    *column =
        shape_address(pool, (Shape){2, dims + rank}, shape_counters(pool, OP_INDEX, shape) + rank);
    spread(packer, packer->column_mask,
           expr_minimum(pool, *column, expr_size(pool, packer->columns - 1)), old);
    return shape;
}

static void pack_folds(const Packer *packer, bool few_rows) {
    Graph *graph = packer->graph;
    ExprPool *pool = packer->pool;
    Node *node = packer->node;
    Node *packed = node_copy(graph, node);
    const Expr *old[MAX_LOOPS] = {0};
    Place place = {number_along(packer, packer->batch_mask),
                   number_along(packer, packer->column_mask)};
    place.step = shape_address(pool, node->steps, shape_counters(pool, OP_STEP, node->steps));
    if (few_rows) {
        replace_dimensions(graph, packed, OP_INDEX, columns_in_fours(packer, old, &place.column),
                           old);
        place.batch = expr_substitute(pool, place.batch, (Bindings){old});
        packed->guard = expr_and(pool, packed->guard,
                                 expr_less(pool, place.column, expr_size(pool, packer->columns)));
    }
    for (int i = 0; i < node->folds.count; i++) {
        Product product;
        if (!find_product(pool, node->folds.items[i].item, &product) ||
            product.core->indices != (packer->batch_mask | packer->column_mask)) {
            continue;
        }
        const Expr *weights = pack_element(packer, product.element, place);
        weights = expr_replace(pool, product.factor, product.core, weights);
        const Expr *activations = expr_substitute(pool, product.activations, (Bindings){old});
        activations = few_rows || node->folds.count > 1
                          ? activations
                          : with_offset(graph, node, activations, weights);
        packed->folds.items[i].item = expr_multiply(pool, activations, weights);
    }
    *node = *packed;
}

static bool pack_product(void *context, Node *node) {
    Graph *graph = context;
    ExprPool *pool = graph->pool;
    if (node->kind != NODE_COMPUTE || node->fixed || graph->block->rare || !node->steps.rank ||
        node->domain.rank + 2 > MAX_LOOPS || node->steps.rank == MAX_LOOPS || !node->folds.count ||
        !folds_are_simple(pool, node) || node_estimate(node) < LEAST_WEIGHTS) {
        return true;
    }
    sign_bytes(graph, node);
    Product product;
    if (!find_product(pool, node->folds.items[0].item, &product)) {
        return true;
    }
    Packer packer = {graph, pool, node, product.core->indices & product.activations->indices,
                     product.core->indices & ~product.activations->indices};
    const Expr *counts[] = {
        shape_count(pool, masked_shape(graph, node->domain, packer.batch_mask)),
        shape_count(pool, masked_shape(graph, node->domain, packer.column_mask)),
        shape_count(pool, node->steps)};
    if (!expr_is_constant(shape_count(pool, (Shape){3, counts})) ||
        shape_estimate((Shape){3, counts}) < LEAST_WEIGHTS ||
        !shape_steps(graph, node, product.activations)) {
        return true;
    }
    packer.batches = counts[0]->value;
    packer.columns = counts[1]->value;
    packer.steps = counts[2]->value;
    const Expr **own = shape_counters(pool, OP_INDEX, (Shape){3, counts});
    packer.own = (Place){own[0], own[1], own[2]};
    Shape rows = masked_shape(graph, node->domain, ~product.core->indices);
    pack_folds(&packer, shape_estimate(rows) <= GEMV_MOST_ROWS);
    return true;
}

void pass_pack_weights(Graph *graph, const Target *target) {
    (void)target;
    mark_fixed_nodes(graph);
    visit_nodes(graph, pack_product, graph);
    remove_dead_nodes(graph);
}
