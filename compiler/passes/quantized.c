// Quantised weights would grow if a device dequantised them once, and would cost a pass over them
// in every call otherwise. So a product takes their dequantisation into its own fold, with the
// codes marked, whichever format spelled it and in however many steps.
#include "compiler/graph/block_format.h"
#include "compiler/graph/fold.h"
#include "compiler/passes/passes.h"

// A conversion, a subtraction, a multiplication, and roundings between them.
enum { MOST_STEPS = 7 };

// What a read of a map gives, unless a device stores that map once.
static const Expr *read_through(ExprPool *pool, const Expr *expr) {
    const Node *map = expr->op == OP_READ ? expr->tensor->node : NULL;
    return map && map->kind == NODE_COMPUTE && !map->fixed && !map->folds.count &&
                   map->results.count == 1
               ? expr_substitute(pool, map->values.items[0], (Bindings){expr->operands})
               : expr;
}

// A conversion of integers to floats, with its code marked. NULL if they are no codes.
static const Expr *mark_code(ExprPool *pool, const Expr *conversion) {
    QuantizedElement element;
    if (!expr_as_quantized(conversion, &element)) {
        return NULL;
    }
    if (!element.format && element.code->op == OP_READ && tensor_is_fixed(element.code->tensor)) {
        ElementType type = element.code->type;
        element.format =
            block_format_of_integers(element_info(type)->bits, element_is_signed(type));
    }
    return element.format ? expr_dequantize(pool, conversion->type, &element) : NULL;
}

// The same floats, worked out from their marked codes. NULL if they are not dequantised.
static const Expr *from_codes(ExprPool *pool, const Expr *floats, int steps) {
    floats = read_through(pool, floats);
    QuantizedElement element;
    if (expr_as_quantized(floats, &element) && element.format) {
        return floats;
    }
    if (floats->op == OP_CONVERT && !element_is_float(floats->operands[0]->type)) {
        return mark_code(pool, floats);
    }
    int sides =
        floats->op == OP_MULTIPLY ? 2 : floats->op == OP_CONVERT || floats->op == OP_SUBTRACT;
    for (int side = 0; steps > 0 && side < sides; side++) {
        const Expr *operands[] = {from_codes(pool, floats->operands[side], steps - 1),
                                  floats->count > 1 ? floats->operands[1 - side] : NULL};
        if (operands[0]) {
            return expr_apply(pool, floats->op, floats->type, operands);
        }
    }
    return NULL;
}

static bool take_codes(void *context, Node *node) {
    ExprPool *pool = ((Graph *)context)->pool;
    const Expr *factors[2];
    if (node->kind != NODE_COMPUTE || node->fixed || !fold_factors(node, factors) ||
        !element_is_float(factors[0]->type)) {
        return true;
    }
    const Expr *coded[2];
    bool has_weights = false;
    for (int side = 0; side < 2; side++) {
        coded[side] = from_codes(pool, factors[side], MOST_STEPS);
        has_weights |= coded[side] && expr_is_weights(pool, coded[side]);
    }
    if (has_weights) {
        node->folds.items[0].item =
            expr_multiply(pool, coded[0] ? coded[0] : factors[0], coded[1] ? coded[1] : factors[1]);
    }
    return true;
}

typedef struct {
    Arena *arena;
    LIST(Node *) nodes;
} Unfixed;

static bool note_unfixed(void *context, Node *node) {
    Unfixed *unfixed = context;
    if (!node->fixed) {
        PUSH(unfixed->arena, &unfixed->nodes, node);
    }
    return true;
}

void pass_quantized(Graph *graph, const Target *target) {
    (void)target;
    Unfixed unfixed = {graph->arena};
    visit_nodes(graph, note_unfixed, &unfixed);
    mark_fixed_nodes(graph);
    visit_nodes(graph, take_codes, graph);
    FOR_EACH (node, unfixed.nodes) {
        (*node)->fixed = false; // later passes decide anew, once they have changed what it reads
    }
    remove_dead_nodes(graph);
}
