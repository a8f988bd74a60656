#include "compiler/cpu/passes/byte_rows.h"

#include "compiler/cpu/passes/pack_choice.h"
#include "compiler/cpu/schedule/centered_bytes.h"
#include "compiler/cpu/schedule/left_block.h"
#include "compiler/passes/bytes.h"

// With shorter rows or fewer columns, centering takes what it saves. The number of rows has no say,
// since all of them share the packed weights.
enum { LEAST_CENTERED_STEPS = 32, LEAST_CENTERED_COLUMNS = 32, LEAST_RUN = 2, SIGN = 128 };
// Two bytes of 0 are outliers for any higher center.
enum { LEAST_CENTER = 64 };

bool byte_rows_can_be_copied(ExprPool *pool, const Node *node, const Expr *left) {
    int last = node->steps.rank - 1;
    const Expr *count = shape_count(pool, node->steps);
    return left->op == OP_LOAD && element_is_byte(left->type) && expr_is(left->operands[1], 1) &&
           !(left->operands[0]->uses & USES_TENSOR) && !tensor_is_fixed(left->tensor) &&
           expr_is_constant(count) && count->value <= LONGEST_BLOCK_ROW &&
           node->steps.dims[last]->value >= LEAST_RUN &&
           is_contiguous_load(pool, left,
                              expr_counter(pool, OP_STEP, last, node->steps.dims[last]));
}

// Returns the factors over the new steps.
static const Expr **join_steps(Graph *graph, Node *node, const Expr *const *factors, int depth) {
    ExprPool *pool = graph->pool;
    Shape old = node->steps;
    const Expr *length = shape_count(pool, old);
    node->steps = shape_of(
        graph, 2, (const Expr *[]){expr_ceil_divide(pool, length, depth), expr_size(pool, depth)});
    const Expr *place =
        shape_address(pool, node->steps, shape_counters(pool, OP_STEP, node->steps));
    const Expr *inside = expr_less(pool, place, length);
    Bindings bindings = {.steps = shape_position(pool, old, place)};
    const Expr **joined = NEW_ARRAY(graph->arena, const Expr *, 2);
    for (int i = 0; i < 2; i++) {
        joined[i] = expr_guard_loads(pool, expr_substitute(pool, factors[i], bindings), inside);
    }
    joined[1] = expr_select(pool, inside, joined[1], expr_integer(pool, joined[1]->type, 0));
    return joined;
}

void byte_rows_multiply(Graph *graph, Node *node, const Expr *const factors[2], int depth) {
    ExprPool *pool = graph->pool;
    const Expr **joined = join_steps(graph, node, factors, depth);
    node->folds.items[0].item = expr_multiply(pool, expr_convert(pool, ELEMENT_I32, joined[0]),
                                              expr_convert(pool, ELEMENT_I32, joined[1]));
}

// NULL, or the left factor's zero point times each column's sum of weights, which the values take
// from the sums. It only steers the speed, so anything that looks like it will do.
static const Expr *find_correction(ExprPool *pool, const Node *node) {
    uint32_t column = 1U << (node->domain.rank - 1);
    ExprList parts = {0};
    expr_list_parts(pool, node->values.items, node->values.count, &parts);
    FOR_EACH (each, parts) {
        const Expr *part = *each;
        if (part->op != OP_SUBTRACT || part->type != ELEMENT_I32 ||
            !(part->operands[0]->uses & USES_STATE) || part->operands[1]->op != OP_MULTIPLY) {
            continue;
        }
        const Expr *zero = part->operands[1]->operands[0];
        const Expr *sums = part->operands[1]->operands[1];
        if (!(zero->indices & column) && !(zero->uses & USES_STATE) && (sums->indices & column) &&
            expr_is_fixed(pool, sums)) {
            return part->operands[1];
        }
    }
    return NULL;
}

static bool loads_same_sums(const Expr *a, const Expr *b) {
    const Node *first = a->op == OP_LOAD ? a->tensor->node : NULL;
    const Node *other = b->tensor->node;
    if (!first || first->folds.count != 1 || first->results.count != 1 || first->ordered) {
        return false;
    }
    Fold fold = first->folds.items[0];
    Fold twin = other->folds.items[0];
    return a->operands[0] == b->operands[0] && a->operands[1] == b->operands[1] &&
           shape_equal(first->domain, other->domain) && shape_equal(first->steps, other->steps) &&
           fold.initial == twin.initial && fold.item == twin.item && fold.next == twin.next &&
           first->values.items[0] == other->values.items[0] &&
           first->position.items[0] == other->position.items[0];
}

// Makes up for `taken` being taken from each element of the left factor.
static void add_back(Graph *graph, Node *node, const Expr *right, const Expr *taken,
                     const Expr *correction) {
    ExprPool *pool = graph->pool;
    right = expr_convert(pool, ELEMENT_I32, right);
    const Expr *sums =
        add_flat_sum(graph, right, counters_used(graph, node, right->indices, 0),
                     counters_used(graph, node, 0, UINT32_MAX), expr_integer(pool, ELEMENT_I32, 1));
    Fold *fold = &node->folds.items[0];
    const Expr *state = expr_leaf(pool, OP_STATE, ELEMENT_I32, 0);
    if (correction && loads_same_sums(correction->operands[1], sums)) {
        // One product serves for both, if the values have the sums in that difference alone.
        const Expr *rest = expr_subtract(pool, correction->operands[0], taken);
        const Expr *before = expr_subtract(pool, state, correction);
        if (sums_only_in(pool, node, before)) {
            const Expr *after = expr_subtract(pool, state, expr_multiply(pool, rest, sums));
            FOR_EACH (value, node->values) {
                *value = expr_replace(pool, *value, before, after);
            }
            return;
        }
    }
    fold->initial = expr_add(pool, fold->initial, expr_multiply(pool, taken, sums));
}

// After a ReLU or the like, bytes crowd the bottom of their range. Others lie around their zero
// point if it is their own row's, and else there or between it and the middle.
static const Expr *center_for(ExprPool *pool, const Expr *zero) {
    const Expr *least = expr_integer(pool, ELEMENT_I32, LEAST_CENTER);
    if (zero->indices) {
        const Expr *most = expr_integer(pool, ELEMENT_I32, SIGN + LEAST_CENTER);
        return expr_maximum(pool, expr_minimum(pool, zero, most), least);
    }
    zero = expr_minimum(pool, zero, expr_integer(pool, ELEMENT_I32, UINT8_MAX));
    const Expr *half =
        expr_binary(pool, OP_SHIFT_RIGHT_ARITHMETIC, zero, expr_integer(pool, ELEMENT_I32, 1));
    return expr_select(pool, expr_less(pool, zero, least), least, expr_add(pool, half, least));
}

// The byte plus 128 if it is signed.
static const Expr *as_unsigned(ExprPool *pool, const Expr *byte) {
    if (byte->type == ELEMENT_U8) {
        return byte;
    }
    return expr_binary(pool, OP_XOR, expr_bitcast(pool, ELEMENT_U8, byte),
                       expr_integer(pool, ELEMENT_U8, SIGN));
}

int byte_rows_center(Graph *graph, Node *node, const Expr *const factors[2], const Target *target) {
    ExprPool *pool = graph->pool;
    const MatrixInstruction *instruction = centered_instruction(target);
    if (!instruction || !element_is_byte(factors[1]->type) || !expr_is_fixed(pool, factors[1]) ||
        (factors[1]->uses & USES_SYMBOL) || shape_estimate(node->steps) < LEAST_CENTERED_STEPS ||
        expr_estimate(node->domain.dims[node->domain.rank - 1]) < LEAST_CENTERED_COLUMNS) {
        return 0;
    }
    const Expr *lift = expr_integer(pool, ELEMENT_I32, factors[0]->type == ELEMENT_I8 ? SIGN : 0);
    const Expr *correction = find_correction(pool, node);
    const Expr *center =
        center_for(pool, correction ? expr_add(pool, correction->operands[0], lift) : lift);
    add_back(graph, node, factors[1], expr_subtract(pool, center, lift), correction);

    const Expr **joined = join_steps(graph, node, factors, instruction->depth);
    const Expr *left =
        expr_subtract(pool, expr_convert(pool, ELEMENT_I16, as_unsigned(pool, joined[0])),
                      expr_convert(pool, ELEMENT_I16, center));
    const Expr *right =
        expr_subtract(pool, expr_convert(pool, ELEMENT_I32, as_unsigned(pool, joined[1])),
                      expr_integer(pool, ELEMENT_I32, factors[1]->type == ELEMENT_I8 ? SIGN : 0));
    node->folds.items[0].item = expr_multiply(pool, expr_convert(pool, ELEMENT_I32, left), right);
    return instruction->depth;
}
