// graph_verify: holds a graph to the rules of graph.h.
#include "compiler/graph/attention.h"

typedef struct {
    Graph *graph;
    bool *defined; // by tensor id: whether it is in scope
    const Node *node;
    const char *fault; // the first one
    int line;
} Verifier;

static void require(Verifier *verifier, bool holds, const char *fault) {
    if (!holds && !verifier->fault) {
        verifier->fault = fault;
        verifier->line = verifier->node ? verifier->node->location.line : 0;
    }
}

static void verify_operation(Verifier *verifier, const Expr *expr) {
    for (int i = 0; i < expr->count; i++) {
        ElementType wanted = expr->type;
        if (expr->op == OP_CONVERT || expr->op == OP_BITCAST || op_is_comparison(expr->op)) {
            wanted = expr->operands[0]->type;
        } else if (expr->op == OP_SELECT ? i == 0 : expr->op == OP_LOAD && i == 1) {
            wanted = ELEMENT_I1;
        } else if (expr->op == OP_CODE && i == 2) {
            wanted = ELEMENT_F32;
        } else if (expr->op < OP_ADD) {
            wanted = ELEMENT_INDEX;
        }
        require(verifier, expr->operands[i]->type == wanted, "an operand has the wrong type");
    }
    require(verifier, element_info(expr->type)->kind != KIND_COMPLEX, "a value is complex");
}

static void verify_leaf(Verifier *verifier, const Node *node, const Expr *expr) {
    if (expr->op == OP_INDEX || expr->op == OP_STEP) {
        Shape shape = expr->op == OP_INDEX ? node->domain : node->steps;
        require(verifier, expr->value < shape.rank && shape.dims[expr->value] == expr->operands[0],
                "a counter does not match its node's sizes");
    } else if (expr->op == OP_STATE && node->kind == NODE_SCATTER) {
        require(verifier,
                expr->value < node->results.count &&
                    node->results.items[expr->value]->type == expr->type,
                "a state does not match a result");
    } else if ((expr->op == OP_STATE || expr->op == OP_ITEM) && node->kind == NODE_ATTENTION) {
        require(verifier,
                expr->value <= (expr->op == OP_STATE ? ATTENTION_MAXIMUM : 0) &&
                    expr->type == ELEMENT_F32,
                "a state or item is none of attention's");
    } else if (expr->op == OP_STATE || expr->op == OP_ITEM) {
        require(verifier,
                expr->value < node->folds.count &&
                    node->folds.items[expr->value].next->type == expr->type,
                "a state or item does not match a fold");
    }
}

static void verify_kernel_node(Verifier *verifier, const Node *node) {
    require(verifier, node->domain.rank <= MAX_LOOPS && node->steps.rank <= MAX_LOOPS,
            "too many dimensions");
    require(verifier, node->values.count == node->results.count, "values do not match results");
    for (int i = 0; !verifier->fault && i < node->values.count; i++) {
        const Tensor *result = node->results.items[i];
        const Expr *value = node->values.items[i];
        require(verifier, value->type == result->type, "a value has the wrong type");
        require(verifier, result->type != ELEMENT_INDEX, "a tensor holds index");
        require(verifier, node->kind == NODE_SCATTER || !value->steps, "a value uses a step");
        require(verifier, node->kind != NODE_SCATTER || node->operands.count == node->results.count,
                "operands do not match results");
    }
    require(verifier, node->kind != NODE_ATTENTION || (node->steps.rank == 2 && !node->folds.count),
            "attention has other steps than its keys and their depth");
    FOR_EACH (fold, node->folds) {
        require(verifier, fold->initial->type == fold->next->type && !fold->initial->steps,
                "a fold starts wrongly");
        require(verifier, node->ordered ? !fold->item : fold->item != NULL, "an item is misplaced");
    }
}

static void set_defined(Verifier *verifier, const TensorList *tensors, bool defined) {
    FOR_EACH (tensor, *tensors) {
        verifier->defined[(*tensor)->id] = defined;
    }
}

static void require_defined(Verifier *verifier, const TensorList *tensors) {
    FOR_EACH (tensor, *tensors) {
        require(verifier, verifier->defined[(*tensor)->id], "a tensor is used out of its scope");
    }
}

static void verify_block(Verifier *verifier, const Block *block);

static void verify_node(Verifier *verifier, Node *node) {
    verifier->node = node;
    require_defined(verifier, &node->operands);
    ExprList parts = node_parts(verifier->graph, node);
    FOR_EACH (part, parts) {
        verify_operation(verifier, *part);
        verify_leaf(verifier, node, *part);
        require(verifier, !(*part)->tensor || verifier->defined[(*part)->tensor->id],
                "a tensor is read out of its scope");
    }
    if (node_is_kernel(node)) {
        verify_kernel_node(verifier, node);
    }
    FOR_EACH (block, node->blocks) {
        if (*block) {
            verify_block(verifier, *block);
            set_defined(verifier, &(*block)->parameters, false);
            FOR_EACH (inner, (*block)->nodes) {
                set_defined(verifier, &(*inner)->results, false);
            }
        }
    }
    set_defined(verifier, &node->results, true);
}

static void verify_block(Verifier *verifier, const Block *block) {
    set_defined(verifier, &block->parameters, true);
    FOR_EACH (node, block->nodes) {
        verify_node(verifier, *node);
    }
    require_defined(verifier, &block->yields);
}

Status graph_verify(Graph *graph, Error *error) {
    Verifier verifier = {graph, NEW_ARRAY(graph->arena, bool, graph->tensor_count)};
    verify_block(&verifier, &graph->body);
    FOR_EACH (result, graph->results) {
        require(&verifier, verifier.defined[result->tensor->id], "a result is not defined");
    }
    if (verifier.fault) {
        return FAIL(error, STATUS_FAILED, "internal error in the graph for line %d: %s",
                    verifier.line, verifier.fault);
    }
    return STATUS_OK;
}
