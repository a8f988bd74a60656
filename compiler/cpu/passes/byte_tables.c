#include "compiler/cpu/passes/byte_tables.h"

#include "compiler/passes/bytes.h"

enum { GATHER_COST = 24, BYTE_VALUES = 256 };

// How an expression varies from point to point and from call to call.
typedef struct {
    const Expr *byte; // NULL, or the one part through which it does
    bool otherwise;   // it does in another way
} Variation;

typedef struct {
    ExprList parts;        // of the node's values
    Variation *variations; // of each part
} Analysis;

static Variation variation_of(const Analysis *analysis, const Expr *expr) {
    int place = 0;
    while (analysis->parts.items[place] != expr) {
        place++;
    }
    return analysis->variations[place];
}

static Variation combine(const Analysis *analysis, const Expr *expr) {
    Variation all = {.otherwise = expr->op < OP_ADD && expr->op != OP_CONSTANT &&
                                  !(expr->tensor && tensor_is_fixed(expr->tensor))};
    for (int i = 0; i < expr->count; i++) {
        Variation one = variation_of(analysis, expr->operands[i]);
        all.otherwise |= one.otherwise || (all.byte && one.byte && all.byte != one.byte);
        all.byte = one.byte ? one.byte : all.byte;
    }
    if (all.otherwise) {
        return element_is_byte(expr->type) ? (Variation){expr} : (Variation){NULL, true};
    }
    return all;
}

// The cost of the way from the byte to `expr`.
static int function_cost(ExprPool *pool, const Analysis *analysis, const Expr *expr,
                         const Expr *byte) {
    ExprList parts = {0};
    expr_list_parts(pool, &expr, 1, &parts);
    int cost = 0;
    FOR_EACH (part, parts) {
        if (*part != byte && variation_of(analysis, *part).byte == byte) {
            cost += op_info((*part)->op)->cost;
        }
    }
    return cost;
}

// Tables have 32 bits to an entry, since only those are gathered by one instruction.
static const Expr *looked_up(Graph *graph, const Expr *expr, const Expr *byte) {
    ExprPool *pool = graph->pool;
    int least = element_is_signed(byte->type) ? INT8_MIN : 0;
    const Expr *extent = expr_size(pool, BYTE_VALUES);
    const Expr *each = expr_plus(pool, expr_counter(pool, OP_INDEX, 0, extent), least);
    const Expr *entry = expr_replace(pool, expr, byte, expr_convert(pool, byte->type, each));
    entry = element_is_byte(entry->type) ? expr_convert(pool, ELEMENT_I32, entry) : entry;
    Tensor *table = graph_map(graph, shape_of(graph, 1, &extent), entry);
    table->node->fixed = true;
    const Expr *place = expr_plus(pool, expr_convert(pool, ELEMENT_INDEX, byte), -least);
    return expr_convert(pool, expr->type, expr_read(pool, table, &place));
}

static bool node_computes(ExprPool *pool, const Node *node, const Expr *expr) {
    ExprList parts = {0};
    expr_list_parts(pool, node->values.items, node->values.count, &parts);
    FOR_EACH (part, parts) {
        if (*part == expr) {
            return true;
        }
    }
    return false;
}

void tabulate_byte_functions(Graph *graph, Node *node) {
    ExprPool *pool = graph->pool;
    Analysis analysis = {0};
    expr_list_parts(pool, node->values.items, node->values.count, &analysis.parts);
    if (graph->block->rare || expr_cost(&analysis.parts) < GATHER_COST) {
        return;
    }
    analysis.variations = NEW_ARRAY(graph->arena, Variation, analysis.parts.count);
    for (int i = 0; i < analysis.parts.count; i++) {
        analysis.variations[i] = combine(&analysis, analysis.parts.items[i]);
    }
    // From the outermost inwards, so that a replacement changes none of the parts still to come.
    for (int i = analysis.parts.count - 1; i >= 0; i--) {
        const Expr *part = analysis.parts.items[i];
        const Expr *byte = analysis.variations[i].byte;
        if (byte && (part->type == ELEMENT_F32 || element_is_byte(part->type)) &&
            function_cost(pool, &analysis, part, byte) >= GATHER_COST &&
            node_computes(pool, node, part)) {
            const Expr *read = looked_up(graph, part, byte);
            FOR_EACH (value, node->values) {
                *value = expr_replace(pool, *value, part, read);
            }
        }
    }
}
