#include "submit/targets.h"

#include "compiler/graph/block_format.h"
#include "compiler/graph/fold.h"

typedef struct {
    bool integers; // or it rounds activations to int8 in blocks, for a product written in floats
    bool bf16;
} Products;

static bool widens_bf16(const Expr *factor) {
    return factor->op == OP_CONVERT && factor->operands[0]->type == ELEMENT_BF16;
}

static void find_products(Graph *graph, const Block *block, Products *products) {
    FOR_EACH (node, block->nodes) {
        const Expr *factors[2];
        if (fold_factors(*node, factors)) {
            products->integers |= factors[0]->type == ELEMENT_I32;
            products->bf16 |= widens_bf16(factors[0]) && widens_bf16(factors[1]);
        }
        ExprList parts = node_parts(graph, *node);
        FOR_EACH (part, parts) {
            products->integers |=
                (*part)->op == OP_CODE && code_format(*part) == block_format_of_integers(8, true);
        }
        FOR_EACH (inner, (*node)->blocks) {
            if (*inner) {
                find_products(graph, *inner, products);
            }
        }
    }
}

static void add_target(ModelFile *file, TextList *targets, const Target *target) {
    PUSH(&file->arena, targets, arena_format(&file->arena, "%s", target_text(target).text));
}

static void add_defaults(ModelFile *file, TextList *targets) {
    for (int i = 0; target_base(i); i++) {
        add_target(file, targets, target_base(i));
    }
    Products products = {0};
    FOR_EACH (function, file->functions) {
        find_products(function->graph, &function->graph->body, &products);
    }
    for (int i = 0; products.integers && target_for_bytes(i); i++) {
        add_target(file, targets, target_for_bytes(i));
    }
    for (int i = 0; products.bf16 && target_for_bf16(i); i++) {
        add_target(file, targets, target_for_bf16(i));
    }
}

Status targets_settle(ModelFile *file, TextList *targets, Error *error) {
    TextList given = *targets;
    *targets = (TextList){0};
    if (given.count == 0) {
        add_defaults(file, targets);
    }
    FOR_EACH (text, given) {
        Target target;
        TRY(model_file_target(file, *text, &target, error));
        add_target(file, targets, &target);
    }
    return STATUS_OK;
}
