#include "compiler/cpu/passes/left_factor.h"

#include "base/integer.h"
#include "compiler/cpu/passes/byte_rows.h"
#include "compiler/cpu/schedule/vectors.h"
#include "compiler/graph/polynomial.h"
#include "compiler/loop/matrix_instructions.h"
#include "compiler/passes/passes.h"

enum {
    // A copy of narrow integers may repeat overlapping windows up to this many times.
    MAX_COPY_GROWTH = 32,
    LEAST_PADDED_TURNS = 3, // of a deeper instruction, which then gains more than it wastes
    CONVERTED_PANELS = 3,
    TRANSPOSED_PANELS = 4,
    // A factor no larger than this stays in cache, in whatever order it is read.
    CACHED_ELEMENTS = 32 << 10,
};

// What an i32 factor widens, if that fits an i16. Otherwise NULL.
static const Expr *narrow_source(const Expr *factor) {
    if (factor->op != OP_CONVERT) {
        return NULL;
    }
    ElementType type = factor->operands[0]->type;
    bool fits = type == ELEMENT_I8 || type == ELEMENT_U8 || type == ELEMENT_I16;
    return fits ? factor->operands[0] : NULL;
}

static bool is_byte(const Expr *term) {
    if (expr_is_constant(term)) {
        return (int32_t)term->value >= -UINT8_MAX && (int32_t)term->value <= UINT8_MAX;
    }
    return narrow_source(term) && term->operands[0]->type != ELEMENT_I16;
}

// A left factor may also be a byte less its zero point.
static const Expr *narrow_left(ExprPool *pool, const Expr *factor) {
    bool shifts = (factor->op == OP_ADD || factor->op == OP_SUBTRACT) &&
                  is_byte(factor->operands[0]) && is_byte(factor->operands[1]);
    return shifts ? expr_convert(pool, ELEMENT_I16, factor) : narrow_source(factor);
}

// A load that gives `value`, which is a function of `load` alone, from a tensor of the same shape.
// If a kernel writes the old elements, it writes these as well.
static const Expr *stored_ahead(Graph *graph, const Expr *load, const Expr *value) {
    ExprPool *pool = graph->pool;
    Tensor *tensor = load->tensor;
    Node *writer = tensor->node;
    if (value == load) {
        return load;
    }
    if (!writer || writer->kind != NODE_COMPUTE || writer->fixed) {
        const Expr *count = shape_count(pool, tensor->shape);
        const Expr *element = expr_load(pool, tensor, expr_counter(pool, OP_INDEX, 0, count),
                                        expr_boolean(pool, true));
        tensor = add_flat_map(graph, shape_of(graph, 1, &count),
                              expr_replace(pool, value, load, element));
        return expr_load(pool, tensor, load->operands[0], load->operands[1]);
    }
    value = expr_replace(pool, value, load,
                         writer->values.items[tensor_list_find(&writer->results, tensor)]);
    int place = 0;
    while (place < writer->values.count && writer->values.items[place] != value) {
        place++;
    }
    if (place == writer->values.count) {
        PUSH(graph->arena, &writer->values, value);
        node_add_result(graph, writer, value->type, tensor->shape);
    }
    return expr_load(pool, writer->results.items[place], load->operands[0], load->operands[1]);
}

// A load of a copy of `left`, with a dimension for each index that it has and for each step.
static const Expr *copied(Graph *graph, const Node *node, const Expr *left) {
    return add_flat_copy(graph, left, counters_used(graph, node, left->indices, UINT32_MAX));
}

// How many elements of `left` the node reads, and how many its largest tensor has.
static void count_elements(ExprPool *pool, const Node *node, const Expr *left, double *read,
                           double *held) {
    *read = (double)shape_estimate(node->steps);
    for (int i = 0; i < node->domain.rank; i++) {
        *read *= left->indices >> i & 1 ? (double)expr_estimate(node->domain.dims[i]) : 1;
    }
    ExprList parts = {0};
    expr_list_parts(pool, &left, 1, &parts);
    int64_t most = 0;
    FOR_EACH (part, parts) {
        most = larger(most, (*part)->tensor ? shape_estimate((*part)->tensor->shape) : 0);
    }
    *held = (double)most;
}

// Rounds the last step up to `extent`. The left factor is zero in the added steps, and so is a
// right one that could be a NaN there.
static void pad_steps(Graph *graph, Node *node, const Expr *extent, const Expr **factors) {
    ExprPool *pool = graph->pool;
    int last = node->steps.rank - 1;
    const Expr *steps[MAX_LOOPS] = {0};
    steps[last] = expr_counter(pool, OP_STEP, last, extent);
    const Expr *inside = expr_less(pool, steps[last], node->steps.dims[last]);
    node->steps = shape_of(graph, node->steps.rank, node->steps.dims);
    node->steps.dims[last] = extent;
    for (int i = 0; i < 2; i++) {
        const Expr *factor = expr_substitute(pool, factors[i], (Bindings){.steps = steps});
        factors[i] = expr_guard_loads(pool, factor, inside);
        if (i == 0 || element_is_float(factor->type)) {
            factors[i] = expr_select(pool, inside, factors[i], expr_integer(pool, factor->type, 0));
        }
    }
}

static bool is_stored_byte(const Expr *factor) {
    return element_info(factor->type)->bytes == 1;
}

// The instruction for two factors of bytes. It may need one of them with the other sign: `flipped`
// is then its side, and else -1. What makes up for that is a sum of the other factor, so that had
// better be the weights.
static const MatrixInstruction *byte_instruction(ExprPool *pool, const Target *target,
                                                 const Expr *const *factors, int *flipped) {
    int weights = expr_is_fixed(pool, factors[0]) ? 0 : 1;
    const int sides[] = {-1, 1 - weights, weights};
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        ElementType types[] = {factors[0]->type, factors[1]->type};
        if (sides[i] >= 0) {
            types[sides[i]] = types[sides[i]] == ELEMENT_U8 ? ELEMENT_I8 : ELEMENT_U8;
        }
        const MatrixInstruction *found =
            matrix_instruction_find(target, types[0], types[1], ELEMENT_I32);
        if (found) {
            *flipped = sides[i];
            return found;
        }
    }
    return NULL;
}

// Moves a factor by 128, from signed to unsigned bytes or back. The node starts from a sum that
// makes up for that.
static void flip_sign(Graph *graph, Node *node, const Expr **factors, int side) {
    ExprPool *pool = graph->pool;
    const Expr *other = expr_convert(pool, ELEMENT_I32, factors[1 - side]);
    bool was_signed = factors[side]->type == ELEMENT_I8;
    const Expr *moved = expr_integer(pool, ELEMENT_I32, was_signed ? -128 : 128);
    const Expr *sums = add_flat_sum(graph, other, counters_used(graph, node, other->indices, 0),
                                    counters_used(graph, node, 0, UINT32_MAX), moved);
    node->folds.items[0].initial = expr_add(pool, node->folds.items[0].initial, sums);
    const Expr *top = expr_constant(pool, factors[side]->type, 0x80);
    factors[side] = expr_bitcast(pool, was_signed ? ELEMENT_U8 : ELEMENT_I8,
                                 expr_binary(pool, OP_XOR, factors[side], top));
}

// Whether the instruction can take the left factor where it lies, or from a second result of the
// kernel that writes it.
static bool suits_in_place(ExprPool *pool, const Node *node, const Expr *left,
                           const MatrixInstruction *instruction) {
    int last = node->steps.rank - 1;
    const Expr *extent = node->steps.dims[last];
    double read = 0;
    double held = 0;
    count_elements(pool, node, left, &read, &held);
    return expr_is(expr_remainder(pool, extent, expr_size(pool, instruction->depth)), 0) &&
           left->op == OP_LOAD && expr_is(left->operands[1], 1) &&
           (left->type == instruction->left || held <= 2 * read) &&
           is_contiguous(pool, left->operands[0], expr_counter(pool, OP_STEP, last, extent));
}

// Stores the left factor as the instruction takes it. `load` is NULL, or the place to store it in.
static void store_left(Graph *graph, Node *node, const Expr **factors, const Expr *load,
                       const MatrixInstruction *instruction) {
    ExprPool *pool = graph->pool;
    int last = node->steps.rank - 1;
    const Expr *dims[] = {expr_ceil_divide(pool, node->steps.dims[last], instruction->depth),
                          expr_size(pool, instruction->depth)};
    const Expr *whole = expr_multiply(pool, dims[0], dims[1]);
    if (!load && whole != node->steps.dims[last]) {
        pad_steps(graph, node, whole, factors);
    }
    const Expr *left = expr_convert(pool, instruction->left, factors[0]);
    left = load ? stored_ahead(graph, load, left) : copied(graph, node, left);
    node->folds.items[0].item = expr_multiply(pool, expr_convert(pool, instruction->sum, left),
                                              expr_convert(pool, instruction->sum, factors[1]));
    reshape_dimensions(graph, node, OP_STEP, last, 1, (Shape){2, dims});
}

static bool copy_grows_over(ExprPool *pool, const Node *node, const Expr *left, double factor) {
    double read = 0;
    double held = 0;
    count_elements(pool, node, left, &read, &held);
    return read > factor * held;
}

int left_factor_narrow(Graph *graph, Node *node, const Target *target) {
    ExprPool *pool = graph->pool;
    const Expr *item = node->folds.items[0].item;
    const Expr *factors[] = {narrow_left(pool, item->operands[0]),
                             narrow_source(item->operands[1])};
    if (item->type != ELEMENT_I32 || has_wide_lanes(node) || !factors[0] || !factors[1]) {
        return 0;
    }
    const Expr *left = factors[0];
    bool kernel_copies = byte_rows_can_be_copied(pool, node, left);
    int64_t run = kernel_copies ? shape_estimate(node->steps)
                                : expr_estimate(node->steps.dims[node->steps.rank - 1]);
    int flipped = -1;
    const MatrixInstruction *instruction =
        is_stored_byte(left) && is_stored_byte(factors[1]) && run > 4
            ? byte_instruction(pool, target, factors, &flipped)
            : NULL;
    int depth = kernel_copies && !instruction ? byte_rows_center(graph, node, factors, target) : 0;
    instruction = instruction
                      ? instruction
                      : matrix_instruction_find(target, ELEMENT_I16, ELEMENT_I16, ELEMENT_I32);
    if (depth || !instruction || run < 3) {
        return depth;
    }
    const MatrixInstruction *pairs =
        matrix_instruction_in_pairs(target, instruction->left, instruction->right);
    if (pairs && (run % pairs->depth == 0 || run >= LEAST_PADDED_TURNS * (int64_t)pairs->depth) &&
        suits_in_place(pool, node, left, pairs) == suits_in_place(pool, node, left, instruction)) {
        instruction = pairs;
    }
    // Bytes stay bytes between kernels.
    bool in_place = suits_in_place(pool, node, left, instruction) &&
                    (!kernel_copies || element_info(instruction->left)->bytes == 1);
    if (!in_place && !kernel_copies && copy_grows_over(pool, node, left, MAX_COPY_GROWTH)) {
        return 0;
    }
    if (flipped >= 0) {
        flip_sign(graph, node, factors, flipped);
    }
    if (kernel_copies && !in_place) {
        factors[0] = expr_convert(pool, instruction->left, factors[0]);
        byte_rows_multiply(graph, node, factors, instruction->depth);
    } else {
        store_left(graph, node, factors, in_place ? left : NULL, instruction);
    }
    return instruction->depth;
}

int left_factor_halves(Graph *graph, Node *node, const Target *target) {
    ExprPool *pool = graph->pool;
    const Expr *item = node->folds.items[0].item;
    const Expr *factors[2];
    for (int i = 0; i < 2; i++) {
        const Expr *factor = item->operands[i];
        if (factor->op != OP_CONVERT || factor->operands[0]->op != OP_LOAD) {
            return 0;
        }
        factors[i] = factor->operands[0];
    }
    const MatrixInstruction *instruction =
        matrix_instruction_find(target, factors[0]->type, factors[1]->type, item->type);
    if (!instruction || !element_is_float(item->type) || has_wide_lanes(node)) {
        return 0;
    }
    bool in_place = suits_in_place(pool, node, factors[0], instruction);
    if (!in_place && copy_grows_over(pool, node, factors[0], 1)) {
        return 0;
    }
    store_left(graph, node, factors, in_place ? factors[0] : NULL, instruction);
    return instruction->depth;
}

void left_factor_prepare(Graph *graph, Node *node) {
    ExprPool *pool = graph->pool;
    Fold *fold = &node->folds.items[0];
    const Expr *left = fold->item->operands[0];
    const Expr *load = left->op == OP_CONVERT ? left->operands[0] : left;
    if (load->op != OP_LOAD || tensor_is_fixed(load->tensor)) {
        return;
    }
    int last = node->steps.rank - 1;
    const Expr *stride = polynomial_stride(
        pool, load->operands[0], expr_counter(pool, OP_STEP, last, node->steps.dims[last]));
    int64_t panels =
        ceil_divide(expr_estimate(node->domain.dims[node->domain.rank - 1]), node->tile.columns);
    double read = 0;
    double held = 0;
    count_elements(pool, node, left, &read, &held);
    bool far_apart =
        stride && expr_is_size(stride) && expr_estimate(stride) >= CACHE_LINE_BYTES / 4;
    bool transposes = far_apart && panels >= TRANSPOSED_PANELS && read > CACHED_ELEMENTS;
    bool converts = left != load && panels >= CONVERTED_PANELS;
    if (transposes ? read <= held : converts && 2 * read < held) {
        left = copied(graph, node, left);
    } else if (converts && held <= 2 * read) {
        left = stored_ahead(graph, load, left);
    }
    fold->item = expr_multiply(pool, left, fold->item->operands[1]);
}
