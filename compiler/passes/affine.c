// A batch norm after a contraction is a chain of sums and products with weights. Its scale and its
// shift are worked out ahead, which leaves one multiply-add.
#include "compiler/graph/fold.h"
#include "compiler/passes/passes.h"

// A tensor that is base * scale + shift, over its own indices.
typedef struct {
    const Expr *base, *scale, *shift;
    int length; // of the chain
} Affine;

typedef struct {
    Graph *graph;
    Affine *affines; // by id
} Folder;

static bool is_whole_read(ExprPool *pool, const Node *node, const Expr *expr) {
    return expr->op == OP_READ && shape_equal(expr->tensor->shape, node->domain) &&
           expr == read_in_place(pool, expr->tensor);
}

static Affine extend(ExprPool *pool, Affine affine, Op op, const Expr *operand) {
    if (op == OP_MULTIPLY || op == OP_DIVIDE) {
        affine.scale = expr_binary(pool, op, affine.scale, operand);
    }
    if (affine.shift) {
        affine.shift = expr_binary(pool, op, affine.shift, operand);
    } else if (op == OP_ADD || op == OP_SUBTRACT) {
        affine.shift = op == OP_ADD ? operand : expr_unary(pool, OP_NEGATE, operand);
    }
    affine.length++;
    return affine;
}

static Affine affine_of(const Folder *folder, const Node *node) {
    ExprPool *pool = folder->graph->pool;
    const Expr *value = node->values.items[0];
    const Expr *factors[2];
    if (fold_factors(node, factors) && value->op == OP_STATE && value->type == ELEMENT_F32) {
        return (Affine){read_in_place(pool, node->results.items[0]),
                        expr_float(pool, ELEMENT_F32, 1)};
    }
    bool commutes = value->op == OP_ADD || value->op == OP_MULTIPLY;
    int sides = commutes ? 2 : value->op == OP_SUBTRACT || value->op == OP_DIVIDE;
    for (int side = 0; side < sides && !node->folds.count; side++) {
        const Expr *read = value->operands[side];
        const Expr *other = value->operands[1 - side];
        if (!is_whole_read(pool, node, read) || !expr_is_fixed(pool, other)) {
            continue;
        }
        Affine affine = folder->affines[read->tensor->id];
        uint32_t channels = affine.base ? affine.scale->indices | other->indices : 0;
        channels |= affine.shift ? affine.shift->indices : 0;
        if (affine.base && __builtin_popcount(channels) <= 1) {
            return extend(pool, affine, value->op, other);
        }
    }
    return (Affine){0};
}

static bool fold_chain(void *context, Node *node) {
    Folder *folder = context;
    Graph *graph = folder->graph;
    ExprPool *pool = graph->pool;
    if (node->kind != NODE_COMPUTE || node->results.count != 1 || node->fixed) {
        return true;
    }
    Affine affine = affine_of(folder, node);
    folder->affines[node->results.items[0]->id] = affine;
    if (affine.length < 3 || !affine.shift || !affine.shift->indices) {
        return true;
    }
    int channel = __builtin_ctz(affine.shift->indices);
    const Expr *extent = node->domain.dims[channel];
    const Expr *indices[MAX_LOOPS] = {0};
    indices[channel] = expr_counter(pool, OP_INDEX, 0, extent);
    const Expr *position = expr_counter(pool, OP_INDEX, channel, extent);
    const Expr *reads[] = {affine.scale, affine.shift};
    for (int i = 0; i < 2; i++) {
        const Expr *value = expr_substitute(pool, reads[i], (Bindings){.indices = indices});
        reads[i] = expr_read(pool, graph_map(graph, shape_of(graph, 1, &extent), value), &position);
    }
    node->values.items[0] = expr_add(pool, expr_multiply(pool, affine.base, reads[0]), reads[1]);
    return true;
}

void pass_affine(Graph *graph, const Target *target) {
    (void)target;
    mark_fixed_nodes(graph);
    Folder folder = {graph, NEW_ARRAY(graph->arena, Affine, graph->tensor_count)};
    visit_nodes(graph, fold_chain, &folder);
    remove_dead_nodes(graph);
}
