// A model that stacks its layers' caches takes one layer's slice out, updates that, and writes it
// back, which copies the slice twice. Here the updates go straight into the whole.
//
// A scan over the layers writes each slice to a new tensor. That tensor starts as the old one
// instead, which makes it the same case.
#include "compiler/passes/state.h"

// Times count nodes twice over. A node takes its operands at its time, and reads just after.
typedef struct {
    const Block *block; // that defines it
    int defined;
    int first_use, last_use, use_before_last; // 0 if there is none
    // If it is a slice that is written back: its place in the whole, over its own indices.
    const Expr *const *place;
    Tensor *whole;     // with the slice's updates so far
    bool written_back; // it is the whole, after a slice was written back to it
} Facts;

typedef struct {
    Graph *graph;
    ExprPool *pool;
    Facts *facts; // by tensor id
    int now;
    bool changed;
} Slicer;

static Facts *facts_of(const Slicer *slicer, const Tensor *tensor) {
    return &slicer->facts[tensor->id];
}

static void note_use(const Slicer *slicer, const Tensor *tensor, int time) {
    Facts *facts = facts_of(slicer, tensor);
    facts->first_use = facts->first_use ? facts->first_use : time;
    facts->use_before_last = facts->last_use;
    facts->last_use = time;
}

static void note_uses(Slicer *slicer, const Block *block) {
    FOR_EACH (node, block->nodes) {
        int time = slicer->now += 2;
        FOR_EACH (operand, (*node)->operands) {
            note_use(slicer, *operand, time);
        }
        ExprList parts = node_parts(slicer->graph, *node);
        FOR_EACH (part, parts) {
            if ((*part)->tensor) {
                note_use(slicer, (*part)->tensor, time + 1);
            }
        }
        FOR_EACH (result, (*node)->results) {
            *facts_of(slicer, *result) = (Facts){block, time};
        }
        FOR_EACH (inner, (*node)->blocks) {
            if (*inner) {
                note_uses(slicer, *inner);
            }
        }
    }
    slicer->now += 2;
    FOR_EACH (yield, block->yields) {
        note_use(slicer, *yield, slicer->now);
    }
}

static bool is_lone_scatter(const Node *node) {
    return node && node->kind == NODE_SCATTER && node->results.count == 1;
}

// The tensor that a node copies whole to positions inside its operand, or NULL.
static Tensor *written_part(ExprPool *pool, const Node *node) {
    if (!is_lone_scatter(node) || node->steps.rank || !expr_is(node->guard, 1) ||
        !read_only_reorders(node->values.items[0])) {
        return NULL;
    }
    for (int i = 0; i < node->position.count; i++) {
        if (!expr_is(
                expr_within(pool, node->position.items[i], node->results.items[0]->shape.dims[i]),
                1)) {
            return NULL;
        }
    }
    return node->values.items[0]->tensor;
}

// The first of the scatters that made a tensor in this block, each from the last use of the one
// before. NULL if there is none.
static const Node *first_update(const Slicer *slicer, const Tensor *tensor, const Block *block) {
    const Node *first = NULL;
    while (is_lone_scatter(tensor->node) && facts_of(slicer, tensor)->block == block) {
        first = tensor->node;
        if (facts_of(slicer, first->operands.items[0])->last_use !=
            facts_of(slicer, tensor)->defined) {
            return NULL;
        }
        tensor = first->operands.items[0];
    }
    return first;
}

// The read that took a slice from the positions that `node` writes it to, or NULL.
static const Expr *taken_from(ExprPool *pool, const Tensor *slice, const Node *node) {
    const Node *map = slice->node;
    const Expr *read = node_is_map(map) ? map->values.items[0] : NULL;
    if (!read || read->op != OP_READ ||
        !shape_equal(read->tensor->shape, node->results.items[0]->shape)) {
        return NULL;
    }
    Bindings written = {.indices = node->values.items[0]->operands};
    return expr_substitute(pool, read, written) ==
                   expr_read(pool, read->tensor, node->position.items)
               ? read
               : NULL;
}

// Which of a counted loop's values the node fills, one slice in each turn, or -1.
static int filled_value(const Slicer *slicer, const Node *loop, const Node *node) {
    ExprPool *pool = slicer->pool;
    const Tensor *whole = node->operands.items[0];
    if (!loop || loop->kind != NODE_WHILE || loop->blocks.items[0] || !whole->shape.rank) {
        return -1;
    }
    const Block *body = loop->blocks.items[1];
    int number = tensor_list_find(&body->parameters, whole);
    const Expr *backwards = expr_subtract(pool, expr_plus(pool, loop->size, -1), loop->symbol);
    bool fills =
        number >= 0 && body->yields.items[number] == node->results.items[0] &&
        !facts_of(slicer, whole)->use_before_last &&
        !facts_of(slicer, node->results.items[0])->use_before_last &&
        loop->size == whole->shape.dims[0] &&
        (node->position.items[0] == loop->symbol || node->position.items[0] == backwards) &&
        expr_multiply(pool, loop->size, shape_count(pool, node->domain)) ==
            shape_count(pool, whole->shape);
    return fills ? number : -1;
}

// Whether it, or a tensor that it was updated from, is part of an earlier write-back.
static bool is_marked(const Slicer *slicer, const Tensor *tensor) {
    for (; is_lone_scatter(tensor->node); tensor = tensor->node->operands.items[0]) {
        if (facts_of(slicer, tensor)->place || facts_of(slicer, tensor)->written_back) {
            return true;
        }
    }
    return false;
}

// Marks the slice and its updates, if `node` writes them back and nothing else then needs a copy of
// the whole. `owner` is the node whose block it is in, or NULL.
static void find_write_back(Slicer *slicer, Node *owner, const Block *block, const Node *node) {
    Tensor *part = written_part(slicer->pool, node);
    const Node *first = part ? first_update(slicer, part, block) : NULL;
    const Expr *read = first ? taken_from(slicer->pool, first->operands.items[0], node) : NULL;
    if (!read || is_marked(slicer, part)) {
        return;
    }
    Tensor *whole = node->operands.items[0];
    const Facts *before = facts_of(slicer, whole);
    Facts *after = facts_of(slicer, node->results.items[0]);
    int start = facts_of(slicer, first->results.items[0])->defined;
    if (before->last_use != after->defined || before->use_before_last >= start ||
        facts_of(slicer, part)->last_use >= after->first_use) {
        return;
    }
    if (read->tensor != whole) {
        int number = filled_value(slicer, owner, node);
        const Facts *source = facts_of(slicer, read->tensor);
        if (number < 0 || !source->block || source->block == block) {
            return;
        }
        owner->operands.items[number] = read->tensor;
    }
    facts_of(slicer, first->operands.items[0])->whole = whole;
    for (Tensor *tensor = part; tensor != first->operands.items[0];
         tensor = tensor->node->operands.items[0]) {
        facts_of(slicer, tensor)->place = read->operands;
    }
    after->written_back = true;
    slicer->changed = true;
}

static void find_write_backs(Slicer *slicer, Node *owner, const Block *block) {
    FOR_EACH (node, block->nodes) {
        find_write_back(slicer, owner, block, *node);
        FOR_EACH (inner, (*node)->blocks) {
            if (*inner) {
                find_write_backs(slicer, *node, *inner);
            }
        }
    }
}

// The scatter updates the whole, and its old result becomes a view of that.
static void update_whole(const Slicer *slicer, Node *node) {
    Graph *graph = slicer->graph;
    ExprPool *pool = slicer->pool;
    Tensor *slice = node->results.items[0];
    Facts *facts = facts_of(slicer, slice);
    Tensor *whole = facts_of(slicer, node->operands.items[0])->whole;
    ExprList position = {0};
    for (int i = 0; i < slice->shape.rank; i++) {
        node->guard = expr_and(pool, node->guard,
                               expr_within(pool, node->position.items[i], slice->shape.dims[i]));
    }
    for (int i = 0; i < whole->shape.rank; i++) {
        PUSH(graph->arena, &position,
             expr_substitute(pool, facts->place[i], (Bindings){.indices = node->position.items}));
    }
    node->position = position;
    node->operands.items[0] = whole;
    node->results.count = 0;
    facts->whole = node_add_result(graph, node, whole->type, whole->shape);
    PUSH(graph->arena, &graph->block->nodes, node);
    graph_define(graph, slice, expr_read(pool, facts->whole, facts->place));
}

static bool rewrite(void *context, Node *node) {
    const Slicer *slicer = context;
    if (!is_lone_scatter(node)) {
        return true;
    }
    Tensor *result = node->results.items[0];
    const Facts *facts = facts_of(slicer, result);
    if (facts->place) {
        update_whole(slicer, node);
    } else if (facts->written_back) {
        Tensor *whole = facts_of(slicer, node->values.items[0]->tensor)->whole;
        graph_define(slicer->graph, result, read_in_place(slicer->pool, whole));
    }
    return !facts->place && !facts->written_back;
}

bool update_slices_in_place(Graph *graph) {
    Slicer slicer = {graph, graph->pool, NEW_ARRAY(graph->arena, Facts, graph->tensor_count)};
    note_uses(&slicer, &graph->body);
    FOR_EACH (result, graph->results) {
        note_use(&slicer, result->tensor, slicer.now);
    }
    find_write_backs(&slicer, NULL, &graph->body);
    if (slicer.changed) {
        visit_nodes(graph, rewrite, &slicer);
    }
    return slicer.changed;
}
