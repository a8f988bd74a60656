#include "compiler/cpu/passes/pack_codes.h"

#include "base/integer.h"
#include "compiler/cpu/passes/panels.h"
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
    const Expr *left_load; // that the left factor starts from
    uint32_t scaled_steps; // those that a scale, a zero point or a minimum varies along
} Factors;

static bool read_factors(const Node *node, Factors *factors) {
    const Expr *const *sides = node->folds.items[0].item->operands;
    QuantizedElement *left = &factors->left;
    if (!as_coded(sides[1], &factors->right) || factors->right.format->bits > 8) {
        return false;
    }
    bool is_coded = as_coded(sides[0], left);
    factors->left_load = without_conversions(is_coded ? left->code : sides[0]);
    if (!is_coded || left->zero || left->minimum ||
        left->format != block_format_of_integers(8, true)) {
        *left = (QuantizedElement){0};
    }
    factors->scaled_steps = steps_of(factors->right.scale) | steps_of(factors->right.zero) |
                            steps_of(factors->right.minimum) | steps_of(left->scale);
    // Floats gain nothing from words of bytes.
    return factors->left_load->op == OP_LOAD && (left->format || factors->right.format->bits < 8);
}

// Makes the last step a run of whole words, along which the left factor lies in memory and no scale
// changes.
static bool shape_steps(Graph *graph, Node *node, Factors *factors) {
    ExprPool *pool = graph->pool;
    int last = node->steps.rank - 1;
    for (; last > 0 && !(factors->scaled_steps >> (last - 1)); last--) {
        const Expr **pair = shape_counters(pool, OP_STEP, node->steps) + last - 1;
        if (!continues(pool, factors->left_load->operands[0], pair[0], pair[1])) {
            break;
        }
        const Expr *both = shape_count(pool, (Shape){2, node->steps.dims + last - 1});
        reshape_dimensions(graph, node, OP_STEP, last - 1, 2, (Shape){1, &both});
        if (!read_factors(node, factors)) {
            return false;
        }
    }
    const Expr *extent = node->steps.dims[last];
    int word = codes_per_word(factors->right.format);
    int64_t run = LONGEST_CODE_RUN;
    while (run >= word && extent->value % run != 0) {
        run -= word;
    }
    if (!expr_is_constant(extent) || extent->value < run || run < word ||
        factors->scaled_steps >> last ||
        !is_contiguous_load(pool, factors->left_load, expr_counter(pool, OP_STEP, last, extent))) {
        return false;
    }
    if (extent->value > run || last == 0) {
        const Expr *dims[] = {expr_size(pool, extent->value / run), expr_size(pool, run)};
        reshape_dimensions(graph, node, OP_STEP, last, 1, (Shape){2, dims});
    }
    return read_factors(node, factors);
}

static const Expr *at_last_step(ExprPool *pool, const Node *node, const Expr *expr,
                                const Expr *step) {
    const Expr *steps[MAX_LOOPS] = {0};
    steps[node->steps.rank - 1] = step;
    return expr_substitute(pool, expr, (Bindings){.steps = steps});
}

// Stores the codes plus `bias` as `stored` has them, and returns their loads.
static const Expr *pack_words(Graph *graph, const Node *node, const Choice *choice,
                              const Expr *code, int bias, const BlockFormat *stored, int depth) {
    ExprPool *pool = graph->pool;
    int last = node->steps.rank - 1;
    int count = codes_per_word(stored);
    Node *by_words = node_copy(graph, node);
    by_words->steps = shape_of(graph, node->steps.rank, node->steps.dims);
    by_words->steps.dims[last] = expr_size(pool, node->steps.dims[last]->value / count);
    const Expr *first =
        expr_times(pool, expr_counter(pool, OP_STEP, last, by_words->steps.dims[last]), count);
    const Expr *mask = expr_integer(pool, ELEMENT_I32, (1 << stored->bits) - 1);
    code = expr_convert(pool, ELEMENT_I32, code);
    code = expr_and(pool, expr_add(pool, code, expr_integer(pool, ELEMENT_I32, bias)), mask);
    const Expr *word = expr_integer(pool, ELEMENT_I32, 0);
    for (int i = 0; i < count; i++) {
        const Expr *shift = code_shift(pool, stored, depth, expr_size(pool, i));
        const Expr *field = at_last_step(pool, node, code, expr_plus(pool, first, i));
        word = expr_binary(pool, OP_OR, expr_binary(pool, OP_SHIFT_LEFT, field, shift), word);
    }
    const Expr *step = expr_counter(pool, OP_STEP, last, node->steps.dims[last]);
    word = at_last_step(pool, node, pack_panels(graph, by_words, choice, word),
                        expr_divide(pool, step, expr_size(pool, count)));

    const Expr *spare = expr_integer(pool, ELEMENT_I32, 32 - stored->bits);
    const Expr *shift =
        code_shift(pool, stored, depth, expr_remainder(pool, step, expr_size(pool, count)));
    word = expr_binary(pool, OP_SHIFT_LEFT, word, expr_subtract(pool, spare, shift));
    return expr_binary(pool, stored->is_signed ? OP_SHIFT_RIGHT_ARITHMETIC : OP_SHIFT_RIGHT_LOGICAL,
                       word, spare);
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

// Matrix instructions take unsigned codes. Floats are had soonest from signed ones, which need no
// zero point if it is the middle of their range.
static QuantizedElement pack_right(Graph *graph, const Node *node, const Choice *choice,
                                   QuantizedElement right, const MatrixInstruction *instruction) {
    ExprPool *pool = graph->pool;
    int bits = stored_code_bits(right.format);
    int middle = 1 << (bits - 1);
    const Expr *zero = pack_parameter(graph, node, choice, right.zero);
    int bias = instruction && right.format->is_signed ? middle : 0;
    if (!instruction && !right.format->is_signed &&
        zero == expr_integer(pool, ELEMENT_F32, middle)) {
        bias = -middle;
        zero = NULL;
    } else if (bias) {
        const Expr *moved = expr_integer(pool, ELEMENT_F32, bias);
        zero = zero ? expr_add(pool, zero, moved) : moved;
    }
    QuantizedElement packed = {
        block_format_of_integers(bits, bias ? bias < 0 : right.format->is_signed), .zero = zero};
    packed.scale = pack_parameter(graph, node, choice, right.scale);
    packed.minimum = pack_parameter(graph, node, choice, right.minimum);
    packed.code = pack_words(graph, node, choice, right.code, bias, packed.format,
                             instruction ? instruction->depth : 1);
    return packed;
}

// A load of `value` that needs no guard, and so can be taken several steps at a time.
static const Expr *plain_load(Graph *graph, const Node *node, const Expr *value) {
    return value->op == OP_LOAD && expr_is(value->operands[1], 1)
               ? value
               : add_flat_copy(graph, value,
                               counters_used(graph, node, value->indices, UINT32_MAX));
}

// If the right factor has a zero point or a minimum, the left one gets an offset: see quantized.h.
static const Expr *prepare_left_codes(Graph *graph, const Node *node, QuantizedElement left,
                                      const MatrixInstruction *instruction,
                                      const QuantizedElement *right) {
    ExprPool *pool = graph->pool;
    left.code = plain_load(graph, node, expr_convert(pool, instruction->left, left.code));
    left.format = block_format_of_integers(element_info(instruction->left)->bits, true);
    if (right->zero || right->minimum) {
        int last = node->steps.rank - 1;
        const Expr *factor =
            offset_has_zero_point(right) ? right->zero : expr_float(pool, ELEMENT_F32, 1);
        factor = expr_unary(pool, OP_NEGATE, factor);
        factor = left.scale ? expr_multiply(pool, left.scale, factor) : factor;
        ExprList runs =
            counters_used(graph, node, left.code->indices | factor->indices, (1U << last) - 1);
        left.offset = add_flat_sum(graph, expr_convert(pool, ELEMENT_I32, left.code), runs,
                                   counters_used(graph, node, 0, 1U << last), factor);
    }
    return expr_dequantize(pool, ELEMENT_F32, &left);
}

static Tile choose_tile(const Packer *packer, const Node *node, const Choice *choice) {
    int lanes = machine_lanes(packer->machine, node);
    int vectors = packer->machine->registers / 8;
    while (vectors > 1 &&
           (int64_t)(vectors - 1) * lanes >= node->domain.dims[node->domain.rank - 1]->max) {
        vectors--;
    }
    int64_t rows = quantized_tile_rows(packer->machine, vectors);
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
    Node *shaped = node_copy(graph, node);
    if (!shape_steps(graph, shaped, &factors)) {
        return false;
    }
    *node = *shaped;
    const MatrixInstruction *instruction =
        factors.left.format ? quantized_instruction(packer->target, factors.right.format) : NULL;
    choice->shared_panel = 0; // every number of rows gets the same width
    node->tile = choice->tile = choose_tile(packer, node, choice);
    QuantizedElement right = pack_right(graph, node, choice, factors.right, instruction);
    Fold *fold = &node->folds.items[0];
    const Expr *left = instruction
                           ? prepare_left_codes(graph, node, factors.left, instruction, &right)
                           : plain_load(graph, node, fold->item->operands[0]);
    fold->item =
        expr_multiply(graph->pool, left, expr_dequantize(graph->pool, ELEMENT_F32, &right));
    node->tile.depth = (int)node->steps.dims[node->steps.rank - 1]->value;
    return true;
}
