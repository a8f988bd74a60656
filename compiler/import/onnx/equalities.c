#include "compiler/import/onnx/equalities.h"

#include "compiler/import/decompose/choice.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/onnx/importer.h"

enum { MAX_EQUALITIES = 2048, MAX_ABBREVIATIONS = 4000 };

void equalities_start(Equalities *equalities, Graph *graph) {
    while (equalities->abbreviations.count < graph->symbol_count) {
        PUSH(graph->arena, &equalities->abbreviations, NULL);
    }
    graph->symbol_count += graph->symbol_count > 1 ? MAX_ABBREVIATIONS : 0;
    equalities->input_symbols = graph->symbol_count;
}

static bool is_open(const Equalities *equalities, const Expr *when) {
    FOR_EACH (condition, equalities->conditions) {
        if (*condition == when) {
            return true;
        }
    }
    return false;
}

const Expr *equalities_simplest(const Equalities *equalities, const Expr *size) {
    FOR_EACH (equality, equalities->known) {
        if (equality->size == size && is_open(equalities, equality->when)) {
            size = equality->simpler;
        }
    }
    return size;
}

static bool is_simpler(const Expr *a, const Expr *b) {
    if (expr_is_constant(a) != expr_is_constant(b)) {
        return expr_is_constant(a);
    }
    return a->op == OP_SYMBOL && b->op == OP_SYMBOL ? a->value < b->value : a->depth < b->depth;
}

static bool is_of_an_axis(const Equalities *equalities, const Equality *equality) {
    return equality->size->op == OP_SYMBOL &&
           equality->size->value < equalities->abbreviations.count &&
           !equalities->abbreviations.items[equality->size->value];
}

void equalities_add(Equalities *equalities, Arena *arena, const Expr *a, const Expr *b) {
    const Expr *when = equalities->conditions.items[equalities->conditions.count - 1];
    a = equalities_simplest(equalities, a);
    b = equalities_simplest(equalities, b);
    Equality equality = is_simpler(a, b) ? (Equality){b, a, when} : (Equality){a, b, when};
    // An axis that can have only one size, as a head's in a KV cache, is static.
    bool fixes_axis =
        when == equalities->conditions.items[0] && is_of_an_axis(equalities, &equality);
    if (when && is_simpler(equality.simpler, equality.size) &&
        (!expr_is_constant(equality.simpler) || fixes_axis) && equality.simpler->min >= 0 &&
        equalities->known.count < MAX_EQUALITIES) {
        PUSH(arena, &equalities->known, equality);
    }
}

void equalities_learn(Equalities *equalities, ExprPool *pool, const Block *block) {
    FOR_EACH (node, block->nodes) {
        const Expr *guard = (*node)->guard;
        if ((*node)->kind == NODE_ASSERT && guard->op == OP_EQUAL &&
            size_is_over(pool, guard, equalities->input_symbols)) {
            equalities_add(equalities, expr_pool_arena(pool), guard->operands[0],
                           guard->operands[1]);
        }
    }
}

void equalities_drop_stale(Equalities *equalities) {
    int count = 0;
    FOR_EACH (equality, equalities->known) {
        count += is_of_an_axis(equalities, equality);
    }
    if (count == equalities->between_axes) {
        return;
    }
    Equality *kept = equalities->known.items;
    FOR_EACH (equality, equalities->known) {
        if (is_of_an_axis(equalities, equality)) {
            *kept++ = *equality;
        }
    }
    equalities->known.count = equalities->between_axes = count;
}

typedef struct {
    const Equalities *equalities;
    Rewriter rewriter;
} Simplifier;

static const Expr *simplest_symbol(void *context, const Expr *expr) {
    Simplifier *simplifier = context;
    const ExprList *list = &simplifier->equalities->abbreviations;
    if (expr->op != OP_SYMBOL) {
        return NULL;
    }
    return expr->value < list->count && list->items[expr->value]
               ? expr_rewrite(&simplifier->rewriter, list->items[expr->value])
               : equalities_simplest(simplifier->equalities, expr);
}

static bool settles_a_check(Simplifier *simplifier, const Block *block) {
    FOR_EACH (node, block->nodes) {
        if ((*node)->kind == NODE_ASSERT &&
            expr_is(expr_rewrite(&simplifier->rewriter, (*node)->guard), 1)) {
            return true;
        }
        FOR_EACH (inner, (*node)->blocks) {
            if (*inner && settles_a_check(simplifier, *inner)) {
                return true;
            }
        }
    }
    return false;
}

bool equalities_settle_a_check(const Equalities *equalities, ExprPool *pool, const Block *block) {
    Simplifier simplifier = {equalities};
    simplifier.rewriter = expr_rewriter(pool, simplest_symbol, &simplifier);
    return settles_a_check(&simplifier, block);
}

const Expr *call_simplest_size(const Call *call, const Expr *size) {
    const Expr *simpler = equalities_simplest(&call->importer->equalities, size);
    build_equal_size(call->builder, simpler, size);
    return simpler;
}

const Expr *call_abbreviate(const Call *call, const Expr *size) {
    Equalities *equalities = &call->importer->equalities;
    ExprList *list = &equalities->abbreviations;
    int number = 0;
    while (number < list->count && list->items[number] != size) {
        number++;
    }
    if (size->count && number < equalities->input_symbols &&
        size_is_over(call->pool, size, equalities->input_symbols)) {
        if (number == list->count) {
            PUSH(call->arena, list, size);
        }
        size = expr_symbol(call->pool, number, size->min, size->max);
    }
    return call_simplest_size(call, size);
}

const Expr *call_spelled_out(const Call *call, const Expr *size) {
    const ExprList *list = &call->importer->equalities.abbreviations;
    bool is_listed = size->op == OP_SYMBOL && size->value < list->count;
    return is_listed && list->items[size->value] ? list->items[size->value] : size;
}

const Expr *call_size_value(const Call *call, Tensor *tensor, int64_t address) {
    return call_simplest_size(call, build_size_value(call->builder, tensor, address));
}
