// The graph as text, for people.
#include <inttypes.h>

#include "compiler/graph/graph.h"

// Deeper parts are left out, since a part that is shared prints once for each use.
enum { PRINT_BUDGET = 2000 };

static void print_expr(const Expr *expr, Buffer *text, int *budget);

static void print_constant(const Expr *expr, Buffer *text) {
    if (element_is_float(expr->type)) {
        buffer_format(text, "%.9g", element_to_double(expr->type, (uint64_t)expr->value));
    } else if (expr->type == ELEMENT_I1) {
        buffer_format(text, "%s", expr->value ? "true" : "false");
    } else if (element_is_signed(expr->type)) {
        buffer_format(text, "%" PRId64, expr->value);
    } else {
        buffer_format(text, "%" PRIu64, (uint64_t)expr->value);
    }
}

static void print_operands(const Expr *expr, int count, Buffer *text, int *budget) {
    for (int i = 0; i < count; i++) {
        buffer_format(text, "%s", i ? ", " : "");
        print_expr(expr->operands[i], text, budget);
    }
}

static const char *infix(Op op) {
    static const char *const SIGNS[OP_SELECT] = {
        [OP_ADD] = "+",        [OP_SUBTRACT] = "-",  [OP_MULTIPLY] = "*",
        [OP_DIVIDE] = "/",     [OP_REMAINDER] = "%", [OP_EQUAL] = "==",
        [OP_NOT_EQUAL] = "!=", [OP_LESS] = "<",      [OP_LESS_EQUAL] = "<=",
    };
    return op < OP_SELECT ? SIGNS[op] : NULL;
}

static void print_infix(const Expr *expr, Buffer *text, int *budget) {
    for (int i = 0; i < 2; i++) {
        Op inner = expr->operands[i]->op;
        bool bare = !infix(inner) || (expr->op == OP_ADD && inner == OP_MULTIPLY) ||
                    (expr->op == OP_ADD && inner == OP_ADD && i == 0);
        buffer_format(text, "%s", bare ? "" : "(");
        print_expr(expr->operands[i], text, budget);
        buffer_format(text, "%s", bare ? "" : ")");
        if (i == 0) {
            buffer_format(text, " %s ", infix(expr->op));
        }
    }
}

static void print_expr(const Expr *expr, Buffer *text, int *budget) {
    static const char *const LEAVES[OP_ADD] = {
        [OP_SYMBOL] = "n",  [OP_INDEX] = "i",   [OP_STEP] = "k",      [OP_STATE] = "state",
        [OP_ITEM] = "item", [OP_LANE] = "lane", [OP_VALUE] = "value",
    };
    if (--*budget < 0) {
        buffer_format(text, "...");
    } else if (expr->op == OP_CONSTANT) {
        print_constant(expr, text);
    } else if (expr->tensor) {
        bool unguarded = expr->op == OP_LOAD && expr_is(expr->operands[1], 1);
        buffer_format(text, "%%%d[", expr->tensor->id);
        print_operands(expr, expr->count - unguarded, text, budget);
        buffer_format(text, "]");
    } else if (expr->op < OP_ADD) {
        buffer_format(text, "%s%" PRId64, LEAVES[expr->op], expr->value);
    } else if (infix(expr->op)) {
        print_infix(expr, text, budget);
    } else {
        buffer_format(text, "%s(",
                      expr->op == OP_CONVERT ? element_info(expr->type)->name
                                             : op_info(expr->op)->name);
        print_operands(expr, expr->count, text, budget);
        buffer_format(text, ")");
    }
}

static void expr_print(const Expr *expr, Buffer *text) {
    int budget = PRINT_BUDGET;
    print_expr(expr, text, &budget);
}

static void print_exprs(const char *label, const Expr *const *exprs, int count, Buffer *text) {
    buffer_format(text, "%s[", label);
    for (int i = 0; i < count; i++) {
        buffer_format(text, "%s", i ? ", " : "");
        expr_print(exprs[i], text);
    }
    buffer_format(text, "]");
}

static void print_tensors(const TensorList *tensors, bool typed, Buffer *text) {
    FOR_EACH (tensor, *tensors) {
        buffer_format(text, "%s%%%d", tensor == tensors->items ? "" : ", ", (*tensor)->id);
        if (typed) {
            buffer_format(text, ": %s", element_info((*tensor)->type)->name);
            print_exprs("", (*tensor)->shape.dims, (*tensor)->shape.rank, text);
        }
    }
}

static void print_field(const char *label, const Expr *expr, int indent, Buffer *text) {
    if (expr) {
        buffer_format(text, "%*s%s ", indent, "", label);
        expr_print(expr, text);
        buffer_format(text, "\n");
    }
}

static void print_block(const Block *block, int indent, Buffer *text);

static void print_heading(const Node *node, Buffer *text) {
    static const char *const KINDS[] = {
        [NODE_INPUT] = "input",     [NODE_WEIGHT] = "weight",       [NODE_COMPUTE] = "compute",
        [NODE_SCATTER] = "scatter", [NODE_WHILE] = "while",         [NODE_CASE] = "case",
        [NODE_SIZE] = "size",       [NODE_ASSERT] = "assert",       [NODE_CHECK] = "check",
        [NODE_SEED] = "seed",       [NODE_ATTENTION] = "attention", [NODE_ALIAS] = "alias",
        [NODE_REUSE] = "reuse",
    };
    print_tensors(&node->results, true, text);
    buffer_format(text, "%s%s%s", node->results.count ? " = " : "", KINDS[node->kind],
                  node->operands.count ? " " : "");
    print_tensors(&node->operands, false, text);
    if (node->name) {
        buffer_format(text, " \"%s\"", node->name);
    }
    if (node_is_kernel(node)) {
        print_exprs(" over ", node->domain.dims, node->domain.rank, text);
    }
    if (node->steps.rank) {
        print_exprs(node->ordered ? " ordered steps " : " steps ", node->steps.dims,
                    node->steps.rank, text);
    }
    if (node->tile.rows) {
        buffer_format(text, " tile %dx%d", node->tile.rows, node->tile.columns);
    }
    buffer_format(text, "  // line %d\n", node->location.line);
}

static void print_node(const Node *node, int indent, Buffer *text) {
    buffer_format(text, "%*s", indent, "");
    print_heading(node, text);
    indent += 4;
    FOR_EACH (fold, node->folds) {
        print_field("initial", fold->initial, indent, text);
        print_field("item", fold->item, indent, text);
        print_field("next", fold->next, indent, text);
    }
    print_field("query", node->attention.query, indent, text);
    print_field("key", node->attention.key, indent, text);
    print_field("score", node->attention.score, indent, text);
    print_field("weighs", node->attention.value, indent, text);
    print_field("first key", node->attention.first, indent, text);
    print_field("end of keys", node->attention.end, indent, text);
    FOR_EACH (value, node->values) {
        print_field("value", *value, indent, text);
    }
    FOR_EACH (position, node->position) {
        print_field("at", *position, indent, text);
    }
    print_field("if", node->guard && !expr_is(node->guard, 1) ? node->guard : NULL, indent, text);
    print_field("size", node->size, indent, text);
    print_field("defines", node->symbol, indent, text);
    FOR_EACH (block, node->blocks) {
        if (*block) {
            buffer_format(text, "%*sblock ", indent, "");
            print_tensors(&(*block)->parameters, false, text);
            buffer_format(text, "\n");
            print_block(*block, indent + 2, text);
            buffer_format(text, "%*syield ", indent + 2, "");
            print_tensors(&(*block)->yields, false, text);
            if ((*block)->sizes.count) {
                print_exprs(" sizes ", (*block)->sizes.items, (*block)->sizes.count, text);
            }
            buffer_format(text, "\n");
        }
    }
}

static void print_block(const Block *block, int indent, Buffer *text) {
    FOR_EACH (node, block->nodes) {
        print_node(*node, indent, text);
    }
}

void graph_print(const Graph *graph, Buffer *text) {
    buffer_format(text, "function %s\n", graph->function);
    if (graph->mixing_line) {
        buffer_format(text, "  rows may depend on each other at line %d\n", graph->mixing_line);
    }
    for (int i = 0; i < graph->abbreviations.count; i++) {
        if (graph->abbreviations.items[i]) {
            buffer_format(text, "  n%d", i);
            print_field("=", graph->abbreviations.items[i], 1, text);
        }
    }
    print_block(&graph->body, 2, text);
    FOR_EACH (result, graph->results) {
        buffer_format(text, "  return %%%d\n", result->tensor->id);
    }
}
