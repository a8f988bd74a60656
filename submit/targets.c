#include "submit/targets.h"

#include "compiler/graph/block_format.h"
#include "compiler/graph/fold.h"

// Or whether it rounds activations to int8 in blocks, for a product that is written in floats.
static bool multiplies_integers(Graph *graph, const Block *block) {
    FOR_EACH (node, block->nodes) {
        const Expr *factors[2];
        if (fold_factors(*node, factors) && factors[0]->type == ELEMENT_I32) {
            return true;
        }
        ExprList parts = node_parts(graph, *node);
        FOR_EACH (part, parts) {
            if ((*part)->op == OP_CODE && code_format(*part) == block_format_of_integers(8, true)) {
                return true;
            }
        }
        FOR_EACH (inner, (*node)->blocks) {
            if (*inner && multiplies_integers(graph, *inner)) {
                return true;
            }
        }
    }
    return false;
}

static void add_target(ModelFile *file, TextList *targets, const Target *target) {
    PUSH(&file->arena, targets, arena_format(&file->arena, "%s", target_text(target).text));
}

static void add_defaults(ModelFile *file, TextList *targets) {
    for (int i = 0; target_base(i); i++) {
        add_target(file, targets, target_base(i));
    }
    bool has_integers = false;
    FOR_EACH (function, file->functions) {
        has_integers |= multiplies_integers(function->graph, &function->graph->body);
    }
    for (int i = 0; has_integers && target_for_bytes(i); i++) {
        add_target(file, targets, target_for_bytes(i));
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
