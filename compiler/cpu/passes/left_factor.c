#include "compiler/cpu/passes/left_factor.h"

#include "base/integer.h"
#include "compiler/cpu/schedule/vectors.h"
#include "compiler/graph/polynomial.h"
#include "compiler/loop/matrix_instructions.h"
#include "compiler/passes/passes.h"

enum {
    // A copy of narrow integers may repeat overlapping windows up to this many times.
    MAX_COPY_GROWTH = 32,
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

// Rounds the last step up to `extent`. The left factor is zero in the added steps.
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
    }
    factors[0] = expr_select(pool, inside, factors[0], expr_integer(pool, factors[0]->type, 0));
}

static bool is_stored_byte(const Expr *factor) {
    return element_info(factor->type)->bytes == 1;
}

// The instruction for two factors of bytes. It may need one of them with the other sign: `flipped`
// is then its side, and else -1.
static const MatrixInstruction *byte_instruction(const Target *target, const Expr *const *factors,
                                                 int *flipped) {
    ElementType types[] = {factors[0]->type, factors[1]->type};
    const MatrixInstruction *found =
        matrix_instruction_find(target, types[0], types[1], ELEMENT_I32);
    *flipped = -1;
    if (!found && types[0] == types[1]) {
        int side = types[0] == ELEMENT_U8;
        types[side] = side ? ELEMENT_I8 : ELEMENT_U8;
        found = matrix_instruction_find(target, types[0], types[1], ELEMENT_I32);
        *flipped = found ? side : -1;
    }
    return found;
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

int left_factor_narrow(Graph *graph, Node *node, const Target *target) {
    ExprPool *pool = graph->pool;
    const Expr *item = node->folds.items[0].item;
    const Expr *factors[] = {narrow_left(pool, item->operands[0]),
                             narrow_source(item->operands[1])};
    int last = node->steps.rank - 1;
    const Expr *extent = node->steps.dims[last];
    if (item->type != ELEMENT_I32 || has_wide_lanes(node) || !factors[0] || !factors[1] ||
        expr_estimate(extent) < 3) {
        return 0;
    }
    int flipped = -1;
    const MatrixInstruction *instruction =
        is_stored_byte(factors[0]) && is_stored_byte(factors[1]) && expr_estimate(extent) > 4
            ? byte_instruction(target, factors, &flipped)
            : NULL;
    instruction = instruction
                      ? instruction
                      : matrix_instruction_find(target, ELEMENT_I16, ELEMENT_I16, ELEMENT_I32);
    if (!instruction) {
        return 0;
    }
    int depth = instruction->depth;
    ElementType type = instruction->left;
    const Expr *dims[] = {expr_ceil_divide(pool, extent, depth), expr_size(pool, depth)};
    const Expr *whole = expr_multiply(pool, dims[0], dims[1]);
    double read = 0;
    double held = 0;
    count_elements(pool, node, factors[0], &read, &held);

    const Expr *left = factors[0];
    bool in_place =
        whole == extent && left->op == OP_LOAD && expr_is(left->operands[1], 1) &&
        (left->type == type || held <= 2 * read) &&
        is_contiguous(pool, left->operands[0], expr_counter(pool, OP_STEP, last, extent));
    if (!in_place && read > MAX_COPY_GROWTH * held) {
        return 0;
    }
    if (flipped >= 0) {
        flip_sign(graph, node, factors, flipped);
    }
    if (in_place) {
        left = stored_ahead(graph, left, expr_convert(pool, type, factors[0]));
    } else {
        if (whole != extent) {
            pad_steps(graph, node, whole, factors);
        }
        left = copied(graph, node, expr_convert(pool, type, factors[0]));
    }
    node->folds.items[0].item = expr_multiply(pool, expr_convert(pool, ELEMENT_I32, left),
                                              expr_convert(pool, ELEMENT_I32, factors[1]));
    reshape_dimensions(graph, node, OP_STEP, last, 1, (Shape){2, dims});
    return depth;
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
