#include "compiler/passes/copy.h"

typedef struct {
    Graph *graph;
    Substitutions substitutions; // and then the symbols that the copied nodes define
    Tensor **copies;             // by id
    Block *top;                  // the outermost copy, which so far holds only the aliases
    int depth;                   // of the blocks that are being copied
    bool impossible;
    Rewriter rewriter;
} Copier;

static const Expr *copy_expr(Copier *copier, const Expr *expr) {
    return expr_rewrite(&copier->rewriter, expr);
}

static Shape copy_shape(Copier *copier, Shape shape) {
    Shape copy = shape_of(copier->graph, shape.rank, shape.dims);
    for (int i = 0; i < shape.rank; i++) {
        copy.dims[i] = copy_expr(copier, shape.dims[i]);
        copier->impossible |= copy.dims[i]->max < 0;
    }
    return copy;
}

static Tensor *copy_of(Copier *copier, Tensor *tensor) {
    Graph *graph = copier->graph;
    Tensor **copy = &copier->copies[tensor->id];
    if (*copy) {
        return *copy;
    }
    Shape shape = copy_shape(copier, tensor->shape);
    *copy = tensor;
    if (!shape_equal(shape, tensor->shape)) {
        graph->block = copier->top;
        Node *alias = graph_node(graph, NODE_ALIAS);
        PUSH(graph->arena, &alias->operands, tensor);
        *copy = node_add_result(graph, alias, tensor->type, shape);
    }
    return *copy;
}

static const Expr *substitute_of(const Copier *copier, const Expr *symbol) {
    FOR_EACH (substitution, copier->substitutions) {
        if (substitution->symbol == symbol) {
            return substitution->size;
        }
    }
    return NULL;
}

static const Expr *copy_symbol(Copier *copier, const Expr *symbol) {
    const Expr *known = substitute_of(copier, symbol);
    if (known) {
        return known;
    }
    const Expr *spelled_out = copy_expr(copier, graph_abbreviated(copier->graph, symbol));
    return spelled_out && expr_is_constant(spelled_out) ? spelled_out : symbol;
}

static const Expr *copy_rule(void *context, const Expr *expr) {
    Copier *copier = context;
    if (expr->op == OP_SYMBOL) {
        return copy_symbol(copier, expr);
    }
    if (expr->op != OP_READ) {
        return expr->uses ? NULL : expr;
    }
    const Expr *position[MAX_LOOPS];
    for (int i = 0; i < expr->count; i++) {
        position[i] = copy_expr(copier, expr->operands[i]);
    }
    return expr_read(copier->graph->pool, copy_of(copier, expr->tensor), position);
}

// The copy of a symbol that a node defines. A constant may stand in its place.
static const Expr *define_symbol(Copier *copier, const Expr *symbol) {
    if (!symbol || symbol->op != OP_SYMBOL) {
        return symbol;
    }
    const Expr *known = substitute_of(copier, symbol);
    if (known) {
        return known;
    }
    const Expr *copy = graph_symbol(copier->graph, symbol->min, symbol->max);
    PUSH(copier->graph->arena, &copier->substitutions, (Substitution){symbol, copy});
    return copy;
}

static TensorList define_tensors(Copier *copier, TensorList tensors, Node *node) {
    TensorList copies = {0};
    FOR_EACH (tensor, tensors) {
        Tensor *copy =
            graph_tensor(copier->graph, (*tensor)->type, copy_shape(copier, (*tensor)->shape));
        copy->node = node;
        copier->copies[(*tensor)->id] = copy;
        PUSH(copier->graph->arena, &copies, copy);
    }
    return copies;
}

static TensorList use_tensors(Copier *copier, TensorList tensors) {
    TensorList copies = {0};
    FOR_EACH (tensor, tensors) {
        Tensor *copy = copy_of(copier, *tensor);
        PUSH(copier->graph->arena, &copies, copy);
    }
    return copies;
}

static Block *copy_nodes(Copier *copier, const Block *source);

static Node *copy_node(Copier *copier, const Node *node) {
    Graph *graph = copier->graph;
    Node *copy = node_copy(graph, node);
    graph->location = node->location;
    copy->operands = use_tensors(copier, node->operands);
    copy->size = copy_expr(copier, node->size);
    copy->symbol = define_symbol(copier, node->symbol);
    for (int i = 0; node->kind == NODE_CASE && i < node->values.count; i++) {
        define_symbol(copier, node->values.items[i]);
    }
    copy->domain = copy_shape(copier, node->domain);
    copy->steps = copy_shape(copier, node->steps);
    node_rewrite(graph, copy, &copier->rewriter);
    copy->blocks = (__typeof__(copy->blocks)){0};
    LIST(Block *) blocks = {node->blocks.items, node->blocks.count};
    if (node->kind == NODE_CASE && copy->size != node->size && expr_is_constant(copy->size)) {
        // The new sizes settle the choice, so the other blocks would only cost kernels and memory.
        bool is_named = copy->size->value >= 0 && copy->size->value < blocks.count;
        blocks.items += is_named ? copy->size->value : blocks.count - 1;
        blocks.count = 1;
        copy->size = expr_size(graph->pool, 0);
    }
    FOR_EACH (block, blocks) {
        Block *inner = *block ? copy_nodes(copier, *block) : NULL;
        PUSH(graph->arena, &copy->blocks, inner);
    }
    copy->results = define_tensors(copier, node->results, copy);
    copier->impossible |=
        copier->depth == 1 && node->kind == NODE_ASSERT && expr_is(copy->guard, 0);
    return copy;
}

static Block *copy_nodes(Copier *copier, const Block *source) {
    Arena *arena = copier->graph->arena;
    Block *block = arena_copy(arena, source, sizeof(Block));
    block->parameters = define_tensors(copier, source->parameters, NULL);
    block->nodes = (__typeof__(block->nodes)){0};
    copier->depth++;
    FOR_EACH (node, source->nodes) {
        Node *copy = copy_node(copier, *node);
        PUSH(arena, &block->nodes, copy);
    }
    copier->depth--;
    block->yields = use_tensors(copier, source->yields);
    block->sizes = (ExprList){0};
    FOR_EACH (size, source->sizes) {
        const Expr *copy = copy_expr(copier, *size);
        PUSH(arena, &block->sizes, copy);
    }
    return block;
}

Block *copy_block(Graph *graph, const Block *source, Substitutions substitutions) {
    Block *outer = graph->block;
    Block aliases = {0};
    Copier copier = {graph, substitutions, NEW_ARRAY(graph->arena, Tensor *, graph->tensor_count),
                     &aliases};
    copier.substitutions.capacity = substitutions.count; // the caller's list stays as it is
    copier.rewriter = expr_rewriter(graph->pool, copy_rule, &copier);
    Block *block = copy_nodes(&copier, source);
    FOR_EACH (node, block->nodes) {
        PUSH(graph->arena, &aliases.nodes, *node);
    }
    block->nodes = aliases.nodes;
    graph->block = outer;
    return copier.impossible ? NULL : block;
}
