#include "compiler/cpu/passes/pack_codes.h"

#include "base/integer.h"
#include "compiler/cpu/passes/panels.h"
#include "compiler/cpu/schedule/code_layout.h"
#include "compiler/cpu/schedule/quantized.h"
#include "compiler/cpu/schedule/vectors.h"
#include "compiler/graph/fold.h"
#include "compiler/graph/polynomial.h"
#include "compiler/passes/passes.h"

static bool as_coded(const Expr *factor, QuantizedElement *element) {
    return factor->type == ELEMENT_F32 && expr_as_quantized(factor, element) && element->format;
}

static uint32_t steps_of(const Expr *expr) {
    return expr ? expr->steps : 0;
}

// Whether `inner` and then `outer` go through `address` as one counter would.
static bool continues(ExprPool *pool, const Expr *address, const Expr *outer, const Expr *inner) {
    return is_contiguous(pool, address, inner) &&
           polynomial_stride(pool, address, outer) == inner->operands[0];
}

void merge_code_columns(Graph *graph, Node *node) {
    ExprPool *pool = graph->pool;
    const Expr *factors[2];
    int last = node->domain.rank - 1;
    if (node->kind != NODE_COMPUTE || last < 1 || !fold_factors(node, factors)) {
        return;
    }
    const Expr **pair = shape_counters(pool, OP_INDEX, node->domain) + last - 1;
    uint32_t both = pair[0]->indices | pair[1]->indices;
    for (int side = 0; side < 2; side++) {
        QuantizedElement element;
        if (as_coded(factors[side], &element) && !(factors[1 - side]->indices & both) &&
            expr_is_fixed(pool, factors[side]) &&
            expr_is(node->domain.dims[last], 8 / element.format->bits) &&
            continues(pool, node->position.items[0], pair[0], pair[1])) {
            const Expr *columns = shape_count(pool, (Shape){2, node->domain.dims + last - 1});
            reshape_dimensions(graph, node, OP_INDEX, last - 1, 2, (Shape){1, &columns});
            return;
        }
    }
}

// The factors of a node's item.
typedef struct {
    QuantizedElement right;
    QuantizedElement left; // with no format unless the product is taken in integers
    uint32_t scaled_steps; // those that a scale, a zero point or a minimum varies along
} Factors;

// What the left factor starts from.
static const Expr *left_load(const Node *node) {
    const Expr *factor = node->folds.items[0].item->operands[0];
    QuantizedElement left;
    return without_conversions(as_coded(factor, &left) ? left.code : factor);
}

static bool read_factors(const Node *node, Factors *factors) {
    const Expr *const *sides = node->folds.items[0].item->operands;
    QuantizedElement *left = &factors->left;
    if (!as_coded(sides[1], &factors->right) || factors->right.format->bits > 8) {
        return false;
    }
    if (!as_coded(sides[0], left) || left->zero || left->minimum ||
        left->format != block_format_of_integers(8, true)) {
        *left = (QuantizedElement){0};
    }
    factors->scaled_steps = steps_of(factors->right.scale) | steps_of(factors->right.zero) |
                            steps_of(factors->right.minimum) | steps_of(left->scale);
    // Floats gain nothing from words of bytes.
    return left_load(node)->op == OP_LOAD && (left->format || factors->right.format->bits < 8);
}

// Whether the left factor lies in memory along step `inner` and the one before it.
static bool left_continues(ExprPool *pool, const Node *node, int inner) {
    const Expr **steps = shape_counters(pool, OP_STEP, node->steps);
    return inner > 0 &&
           continues(pool, left_load(node)->operands[0], steps[inner - 1], steps[inner]);
}

static void merge_last_steps(Graph *graph, Node *node) {
    int first = node->steps.rank - 2;
    const Expr *both = shape_count(graph->pool, (Shape){2, node->steps.dims + first});
    reshape_dimensions(graph, node, OP_STEP, first, 2, (Shape){1, &both});
}

static void split_last_step(Graph *graph, Node *node, int64_t length) {
    int last = node->steps.rank - 1;
    const Expr *dims[] = {expr_size(graph->pool, node->steps.dims[last]->value / length),
                          expr_size(graph->pool, length)};
    reshape_dimensions(graph, node, OP_STEP, last, 1, (Shape){2, dims});
}

// Makes the last step a group: the left factor lies in memory along it, and no scale changes.
// Returns the length of a run, which is whole groups and a multiple of `least`. 0 if there is none.
static int64_t shape_groups(Graph *graph, Node *node, Factors *factors, int least) {
    enum { GROUP_UNIT = 8 };
    ExprPool *pool = graph->pool;
    int last = node->steps.rank - 1;
    for (; left_continues(pool, node, last) && !(factors->scaled_steps >> (last - 1)); last--) {
        merge_last_steps(graph, node);
        if (!read_factors(node, factors)) {
            return 0;
        }
    }
    const Expr *extent = node->steps.dims[last];
    if (!expr_is_constant(extent) || factors->scaled_steps >> last ||
        !is_contiguous_load(pool, left_load(node), expr_counter(pool, OP_STEP, last, extent))) {
        return 0;
    }
    int64_t unit = larger(least, GROUP_UNIT);
    for (int64_t run = LONGEST_CODE_RUN; run >= unit && extent->value; run -= unit) {
        if (extent->value % run == 0) {
            if (extent->value > run) {
                split_last_step(graph, node, run);
            }
            return read_factors(node, factors) ? run : 0;
        }
    }
    bool joins = extent->value == unit / 2 && extent->value >= GROUP_UNIT &&
                 left_continues(pool, node, last) && expr_is_constant(node->steps.dims[last - 1]) &&
                 node->steps.dims[last - 1]->value % 2 == 0;
    return joins ? unit : 0;
}

// Leaves the last step a run, and as few steps before it as there can be.
static void shape_runs(Graph *graph, Node *node, int64_t run) {
    while (left_continues(graph->pool, node, node->steps.rank - 1) &&
           expr_is_constant(node->steps.dims[node->steps.rank - 2])) {
        merge_last_steps(graph, node);
    }
    split_last_step(graph, node, run);
}

static const Expr *at_last_step(ExprPool *pool, const Node *node, const Expr *expr,
                                const Expr *step) {
    const Expr *steps[MAX_LOOPS] = {0};
    steps[node->steps.rank - 1] = step;
    return expr_substitute(pool, expr, (Bindings){.steps = steps});
}

// Stores the low bits of `field`, an i32, in a plane's words. Returns them again, at the top of an
// i32.
static const Expr *pack_plane(Graph *graph, const Node *node, const Choice *choice,
                              const CodeLayout *layout, int plane, const Expr *field) {
    ExprPool *pool = graph->pool;
    int last = node->steps.rank - 1;
    int bits = layout->planes[plane];
    const Expr *count = expr_size(pool, WORD_BITS / bits);
    Node *by_words = node_copy(graph, node);
    by_words->steps = shape_of(graph, node->steps.rank, node->steps.dims);
    by_words->steps.dims[last] = expr_divide(pool, node->steps.dims[last], count);
    const Expr *first =
        expr_multiply(pool, expr_counter(pool, OP_STEP, last, by_words->steps.dims[last]), count);
    field = expr_and(pool, field, expr_integer(pool, ELEMENT_I32, (1 << bits) - 1));
    const Expr *word = expr_integer(pool, ELEMENT_I32, 0);
    for (int i = 0; i < count->value; i++) {
        const Expr *shift =
            expr_convert(pool, ELEMENT_I32, code_shift(pool, layout, plane, expr_size(pool, i)));
        const Expr *own = at_last_step(pool, node, field, expr_plus(pool, first, i));
        word = expr_binary(pool, OP_OR, expr_binary(pool, OP_SHIFT_LEFT, own, shift), word);
    }
    const Expr *step = expr_counter(pool, OP_STEP, last, node->steps.dims[last]);
    word = at_last_step(pool, node, pack_panels(graph, by_words, choice, word),
                        expr_divide(pool, step, count));
    const Expr *shift = code_shift(pool, layout, plane, expr_remainder(pool, step, count));
    shift = expr_subtract(pool, expr_size(pool, WORD_BITS - bits), shift);
    return expr_binary(pool, OP_SHIFT_LEFT, word, expr_convert(pool, ELEMENT_I32, shift));
}

// Returns the code again, as it is read from the packed words.
static const Expr *pack_code(Graph *graph, const Node *node, const Choice *choice,
                             const CodeLayout *layout, const Expr *code) {
    ExprPool *pool = graph->pool;
    if (layout->format->levels) {
        const Expr *number = expr_level_number(pool, layout->format, code);
        const Expr *spare = expr_integer(pool, ELEMENT_I32, WORD_BITS - layout->planes[0]);
        number = pack_plane(graph, node, choice, layout, 0, number);
        return expr_level(pool, layout->format,
                          expr_binary(pool, OP_SHIFT_RIGHT_LOGICAL, number, spare));
    }
    const Expr *bias = expr_integer(pool, ELEMENT_I32, layout->bias);
    const Expr *stored = expr_add(pool, expr_convert(pool, ELEMENT_I32, code), bias);
    const Expr *read = expr_integer(pool, ELEMENT_I32, 0);
    for (int plane = 0; plane < MAX_PLANES && layout->planes[plane]; plane++) {
        const Expr *place = expr_integer(pool, ELEMENT_I32, plane ? layout->planes[0] : 0);
        const Expr *spare = expr_integer(pool, ELEMENT_I32, WORD_BITS - layout->planes[plane]);
        const Expr *field = expr_binary(pool, OP_SHIFT_RIGHT_LOGICAL, stored, place);
        field = pack_plane(graph, node, choice, layout, plane, field);
        field = expr_binary(pool,
                            layout->is_signed ? OP_SHIFT_RIGHT_ARITHMETIC : OP_SHIFT_RIGHT_LOGICAL,
                            field, spare);
        read = expr_binary(pool, OP_OR, expr_binary(pool, OP_SHIFT_LEFT, field, place), read);
    }
    return expr_subtract(pool, read, bias);
}

// A scale, a zero point or a minimum, with each of its factors in the type that it was widened
// from.
static const Expr *pack_parameter(Graph *graph, const Node *node, const Choice *choice,
                                  const Expr *parameter) {
    if (!parameter || !(parameter->indices >> (node->domain.rank - 1))) {
        return parameter;
    }
    if (parameter->op == OP_MULTIPLY) {
        const Expr *first = pack_parameter(graph, node, choice, parameter->operands[0]);
        return expr_multiply(graph->pool, first,
                             pack_parameter(graph, node, choice, parameter->operands[1]));
    }
    const Expr *narrow = parameter->op == OP_CONVERT ? parameter->operands[0] : parameter;
    narrow = narrow->type == ELEMENT_INDEX ? parameter : narrow;
    return expr_convert(graph->pool, parameter->type, pack_panels(graph, node, choice, narrow));
}

// A load of `value` that needs no guard, and so can be taken several steps at a time.
static const Expr *plain_load(Graph *graph, const Node *node, const Expr *value) {
    return value->op == OP_LOAD && expr_is(value->operands[1], 1)
               ? value
               : add_flat_copy(graph, value,
                               counters_used(graph, node, value->indices, UINT32_MAX));
}

// If the operands have a zero point or a minimum, the left factor gets an offset: see quantized.h.
static const Expr *prepare_left_codes(Graph *graph, const Node *node, QuantizedElement left,
                                      const CodeLayout *layout, const QuantizedElement *right) {
    ExprPool *pool = graph->pool;
    ElementType type = layout->instruction->left;
    left.code = plain_load(graph, node, expr_convert(pool, type, left.code));
    left.format = block_format_of_integers(element_info(type)->bits, true);
    const Expr *factor =
        quantized_offset_factor(pool, code_zero(pool, layout, right), right->minimum);
    if (factor) {
        int last = node->steps.rank - 1;
        factor = expr_unary(pool, OP_NEGATE, factor);
        factor = left.scale ? expr_multiply(pool, left.scale, factor) : factor;
        ExprList groups =
            counters_used(graph, node, left.code->indices | factor->indices, (1U << last) - 1);
        left.offset = add_flat_sum(graph, expr_convert(pool, ELEMENT_I32, left.code), groups,
                                   counters_used(graph, node, 0, 1U << last), factor);
    }
    return expr_dequantize(pool, ELEMENT_F32, &left);
}

static Tile choose_tile(const Packer *packer, const Node *node, const Choice *choice,
                        const CodeLayout *layout) {
    int lanes = machine_lanes(packer->machine, node);
    int vectors = quantized_tile_vectors(packer->target, layout->instruction);
    while (vectors > 1 &&
           (int64_t)(vectors - 1) * lanes >= node->domain.dims[node->domain.rank - 1]->max) {
        vectors--;
    }
    int64_t rows = quantized_tile_rows(packer->machine, layout->instruction, vectors);
    if (choice->fitted_rows || choice->rows < rows) {
        int64_t known = choice->fitted_rows ? choice->fitted_rows : choice->rows;
        rows = ceil_divide(known, ceil_divide(known, rows));
    }
    return (Tile){(int)rows, vectors * lanes};
}

bool pack_codes(const Packer *packer, Node *node, Choice *choice) {
    Graph *graph = packer->graph;
    Factors factors;
    if (!choice->reused || choice->hoists || has_wide_lanes(node) ||
        !read_factors(node, &factors)) {
        return false;
    }
    ExprPool *pool = graph->pool;
    const BlockFormat *format = factors.right.format;
    if (format->levels && !expr_level_number(pool, format, factors.right.code)) {
        return false;
    }
    CodeLayout layout = code_layout(packer->target, &factors.right, factors.left.format);
    Node *shaped = node_copy(graph, node);
    int64_t run = shape_groups(graph, shaped, &factors, code_layout_run(&layout));
    if (!run) {
        return false;
    }
    *node = *shaped;
    choice->shared_panel = 0; // every number of rows gets the same width
    node->tile = choice->tile = choose_tile(packer, node, choice, &layout);
    QuantizedElement right = factors.right;
    right.zero = pack_parameter(graph, node, choice, right.zero);
    right.scale = pack_parameter(graph, node, choice, right.scale);
    right.minimum = pack_parameter(graph, node, choice, right.minimum);
    Fold *fold = &node->folds.items[0];
    const Expr *left = layout.instruction
                           ? prepare_left_codes(graph, node, factors.left, &layout, &right)
                           : plain_load(graph, node, fold->item->operands[0]);
    fold->item = expr_multiply(pool, left, expr_dequantize(pool, ELEMENT_F32, &right));

    shape_runs(graph, node, run);
    choice->stream_columns = machine_lanes(packer->machine, node);
    fold = &node->folds.items[0];
    expr_as_quantized(fold->item->operands[1], &right);
    right.code = pack_code(graph, node, choice, &layout, right.code);
    fold->item =
        expr_multiply(pool, fold->item->operands[0], expr_dequantize(pool, ELEMENT_F32, &right));
    node->tile.depth = (int)run;
    return true;
}
