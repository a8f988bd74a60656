#include "compiler/import/onnx/half_precision.h"

#include "compiler/graph/block_format.h"
#include "compiler/graph/fold.h"
#include "compiler/import/onnx/importer.h"
#include "compiler/import/onnx/shorthand.h"
#include "compiler/passes/passes.h"

enum { FEW_WEIGHTS = 8192 };

typedef struct {
    Graph *graph;
    int tensor_count; // before the pass
    // By tensor id.
    Tensor **wide;    // its twin in f32, if it has one
    bool *leaves;     // it is a result, or a block yields it
    bool *rounded;    // its readers see it as f16
    const Node *node; // that is being looked at
    Rewriter rewriter;
} Widener;

Tensor *half_precision_round(const Call *call, Tensor *tensor) {
    if (tensor->type != ELEMENT_F16) {
        return tensor;
    }
    Tensor *copy = graph_map(call->graph, tensor->shape, own_element(call, tensor));
    PUSH(call->arena, &call->importer->rounded, copy);
    return copy;
}

Tensor *half_precision_cast(const Call *call, const OnnxValue *value, ElementType type) {
    // Two casts in a row are how a model asks for a rounding.
    Tensor *tensor = value->is_cast ? half_precision_round(call, value->tensor) : value->tensor;
    if (type == ELEMENT_F16 && !element_is_float(tensor->type)) {
        // It is read even if it is known: a count of 65,536 must not be folded to infinity.
        return graph_map(call->graph, tensor->shape,
                         expr_convert(call->pool, type, read_in_place(call->pool, tensor)));
    }
    // A constant must equal the f16 that it is compared with.
    bool is_constant = tensor->type != type && tensor->node && tensor->node->kind == NODE_WEIGHT;
    tensor = build_convert(call->builder, tensor, type);
    return is_constant ? half_precision_round(call, tensor) : tensor;
}

// A large result of work on weights is rounded where that work ends, so that it is kept in f16.
static Tensor *twin_of(const Widener *widener, const Tensor *tensor) {
    Tensor *twin = tensor->id < widener->tensor_count ? widener->wide[tensor->id] : NULL;
    bool is_kept = twin && twin->node->fixed && !widener->node->fixed;
    return is_kept && shape_estimate(twin->shape) > FEW_WEIGHTS ? NULL : twin;
}

static ElementType widened(ElementType type) {
    return type == ELEMENT_F16 ? ELEMENT_F32 : type;
}

// Each expression of type f16 becomes one of type f32.
static const Expr *widen(void *context, const Expr *expr) {
    Widener *widener = context;
    ExprPool *pool = widener->graph->pool;
    const Expr *operands[MAX_LOOPS] = {0};
    for (int i = 0; i < expr->count; i++) {
        operands[i] = expr_rewrite(&widener->rewriter, expr->operands[i]);
    }
    if (expr->op == OP_READ) {
        Tensor *twin = twin_of(widener, expr->tensor);
        return CONVERT(widened(expr->type), expr_read(pool, twin ? twin : expr->tensor, operands));
    }
    if (expr->op == OP_STATE || expr->op == OP_ITEM) {
        return expr_leaf(pool, expr->op, widened(expr->type), (int)expr->value);
    }
    if (expr->op < OP_ADD) {
        return CONVERT(widened(expr->type), expr);
    }
    if (expr->op == OP_BITCAST) {
        const Expr *bits = CONVERT(expr->operands[0]->type, operands[0]);
        return CONVERT(widened(expr->type), expr_bitcast(pool, expr->type, bits));
    }
    return expr_apply(pool, expr->op, widened(expr->type), operands);
}

// Whether every f16 in the node is one that it read, and none of those has a twin.
static bool only_moves(const Widener *widener, Node *node, bool may_read_twins) {
    ExprList parts = node_parts(widener->graph, node);
    FOR_EACH (part, parts) {
        Op op = (*part)->op;
        bool is_exact = op < OP_ADD || op == OP_SELECT || op == OP_MAXIMUM || op == OP_MINIMUM ||
                        op == OP_NEGATE || op == OP_ABS || op == OP_BITCAST;
        bool has_twin = (*part)->tensor && twin_of(widener, (*part)->tensor);
        if ((*part)->type == ELEMENT_F16 && (!is_exact || (has_twin && !may_read_twins))) {
            return false;
        }
    }
    FOR_EACH (operand, node->operands) {
        if (twin_of(widener, *operand) && !may_read_twins) {
            return false;
        }
    }
    return true;
}

// Whether it reads f16 that is not a weight, and has no twin.
static bool reads_narrow(const Widener *widener, Node *node) {
    TensorList inputs = node_inputs(widener->graph, node);
    FOR_EACH (input, inputs) {
        if ((*input)->type == ELEMENT_F16 && !tensor_is_fixed(*input) &&
            !twin_of(widener, *input)) {
            return true;
        }
    }
    return false;
}

// A node that only adds numbers to a result in f16 rounds them first, so that a cache stays in f16.
static bool stays_narrow(const Widener *widener, Node *node) {
    bool leaves = true;
    FOR_EACH (result, node->results) {
        leaves &= (*result)->type == ELEMENT_F16 && widener->leaves[(*result)->id];
    }
    return only_moves(widener, node, leaves && reads_narrow(widener, node));
}

static bool is_half(const Expr *factor) {
    return factor->op == OP_CONVERT && factor->operands[0]->type == ELEMENT_F16;
}

static bool is_dequantized(const Expr *factor) {
    const Node *map = factor->op == OP_READ ? factor->tensor->node : NULL;
    QuantizedElement element;
    return map && map->kind == NODE_COMPUTE && !map->folds.count &&
           expr_as_quantized(map->values.items[0], &element) && element.format;
}

// MatMulNBits dequantises to f32, though its weights count as being of its activations' type.
static bool multiplies_halves(const Node *node) {
    const Expr *factors[2];
    return fold_factors(node, factors) && is_half(factors[0]) &&
           (is_half(factors[1]) || is_dequantized(factors[1]));
}

static Tensor *converted(Graph *graph, Tensor *tensor, ElementType type) {
    return graph_map(graph, tensor->shape,
                     expr_convert(graph->pool, type, read_in_place(graph->pool, tensor)));
}

// The node gets results in f32, and its old ones become roundings of those.
static void widen_node(Widener *widener, Node *node) {
    Graph *graph = widener->graph;
    ExprPool *pool = graph->pool;
    node->half_precision = multiplies_halves(node);
    widener->rewriter = expr_rewriter(pool, widen, widener);
    node_rewrite(graph, node, &widener->rewriter);
    TensorList operands = {0};
    FOR_EACH (operand, node->operands) {
        Tensor *twin = twin_of(widener, *operand);
        PUSH(graph->arena, &operands,
             twin ? twin : converted(graph, *operand, widened((*operand)->type)));
    }
    node->operands = operands;
    PUSH(graph->arena, &graph->block->nodes, node);
    TensorList old = node->results;
    node->results = (TensorList){0};
    FOR_EACH (each, old) {
        Tensor *result = *each;
        if (result->type != ELEMENT_F16) {
            PUSH(graph->arena, &node->results, result);
            continue;
        }
        Tensor *twin = node_add_result(graph, node, ELEMENT_F32, result->shape);
        graph_define(graph, result, CONVERT(ELEMENT_F16, read_in_place(pool, twin)));
        widener->wide[result->id] = widener->rounded[result->id] ? NULL : twin;
    }
}

static bool widen_if_inexact(void *context, Node *node) {
    Widener *widener = context;
    widener->node = node;
    if (!node_is_kernel(node) || stays_narrow(widener, node)) {
        node->fixed = false; // later passes find that anew, once views are gone
        return true;
    }
    widen_node(widener, node);
    return false;
}

static bool note_yields(void *context, Node *node) {
    const Widener *widener = context;
    FOR_EACH (block, node->blocks) {
        for (int i = 0; *block && i < (*block)->yields.count; i++) {
            widener->leaves[(*block)->yields.items[i]->id] = true;
        }
    }
    return true;
}

void half_precision_widen(Graph *graph, TensorList rounded) {
    int count = graph->tensor_count;
    Widener widener = {graph, count, NEW_ARRAY(graph->arena, Tensor *, count),
                       NEW_ARRAY(graph->arena, bool, count), NEW_ARRAY(graph->arena, bool, count)};
    FOR_EACH (tensor, rounded) {
        widener.rounded[(*tensor)->id] = true;
    }
    FOR_EACH (port, graph->results) {
        widener.leaves[port->tensor->id] = true;
    }
    mark_fixed_nodes(graph);
    visit_nodes(graph, note_yields, &widener);
    visit_nodes(graph, widen_if_inexact, &widener);
}
