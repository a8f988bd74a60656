#include "compiler/graph/graph.h"

#include <inttypes.h>
#include <string.h>

Graph *graph_create(Arena *arena, const char *function) {
    Graph *graph = NEW(arena, Graph);
    graph->arena = arena;
    graph->pool = expr_pool_create(arena);
    graph->function = arena_copy(arena, function, strlen(function));
    graph->block = &graph->body;
    graph->path = "model";
    return graph;
}

Shape shape_of(Graph *graph, int rank, const Expr *const *dims) {
    Shape shape = {rank, NEW_ARRAY(graph->arena, const Expr *, rank)};
    for (int i = 0; i < rank; i++) {
        shape.dims[i] = dims[i];
    }
    return shape;
}

const Expr *shape_count(ExprPool *pool, Shape shape) {
    const Expr *count = expr_size(pool, 1);
    for (int i = 0; i < shape.rank; i++) {
        count = expr_multiply(pool, count, shape.dims[i]);
    }
    return count;
}

static int64_t estimate_times(int64_t count, Shape shape) {
    for (int i = 0; i < shape.rank; i++) {
        if (__builtin_mul_overflow(count, expr_estimate(shape.dims[i]), &count) ||
            count > INDEX_LIMIT) {
            return INDEX_LIMIT;
        }
    }
    return count;
}

int64_t shape_estimate(Shape shape) {
    return estimate_times(1, shape);
}

static void append_sizes(Buffer *name, Shape shape) {
    for (int i = 0; i < shape.rank; i++) {
        buffer_format(name, "%s", i ? "x" : "_");
        if (expr_is_constant(shape.dims[i])) {
            buffer_format(name, "%" PRId64, shape.dims[i]->value);
        } else {
            buffer_format(name, "n");
        }
    }
}

const char *node_name(Arena *arena, const char *kind, const Node *node) {
    SCOPED(Buffer) name = {0};
    buffer_format(&name, "%s", kind);
    append_sizes(&name, node->domain);
    append_sizes(&name, node->steps);
    return arena_copy(arena, name.data, name.size);
}

int64_t node_estimate(const Node *node) {
    if (node->kind == NODE_ATTENTION) {
        return estimate_times(shape_estimate(node->domain),
                              (Shape){1, (const Expr *[]){node->attention.span}});
    }
    return estimate_times(shape_estimate(node->domain), node->steps);
}

bool node_is_kernel(const Node *node) {
    return node->kind == NODE_COMPUTE || node->kind == NODE_SCATTER || node->kind == NODE_ATTENTION;
}

const Expr *tensor_bytes(ExprPool *pool, const Tensor *tensor) {
    return expr_times(pool, shape_count(pool, tensor->shape), element_info(tensor->type)->bytes);
}

TensorType tensor_plain_type(const Tensor *tensor) {
    TensorType type = {tensor->type, tensor->shape.rank};
    for (int i = 0; i < type.rank; i++) {
        const Expr *size = tensor->shape.dims[i];
        type.dims[i] = expr_is_constant(size) ? size->value : DYNAMIC_SIZE;
    }
    return type;
}

Shape port_shape(const Port *port) {
    return port->shape.dims ? port->shape : port->tensor->shape;
}

bool shape_equal(Shape a, Shape b) {
    for (int i = 0; a.rank == b.rank && i < a.rank; i++) {
        if (a.dims[i] != b.dims[i]) {
            return false;
        }
    }
    return a.rank == b.rank;
}

const Expr **shape_counters(ExprPool *pool, Op op, Shape shape) {
    const Expr **counters = NEW_ARRAY(expr_pool_arena(pool), const Expr *, shape.rank);
    for (int i = 0; i < shape.rank; i++) {
        counters[i] = expr_counter(pool, op, i, shape.dims[i]);
    }
    return counters;
}

const Expr *shape_address(ExprPool *pool, Shape shape, const Expr *const *position) {
    const Expr *address = expr_size(pool, 0);
    for (int i = 0; i < shape.rank; i++) {
        address = expr_add(pool, expr_multiply(pool, address, shape.dims[i]), position[i]);
    }
    return address;
}

const Expr **shape_position(ExprPool *pool, Shape shape, const Expr *address) {
    const Expr **position = NEW_ARRAY(expr_pool_arena(pool), const Expr *, shape.rank);
    int first = 0; // the outermost dimension that is not 1 takes all that is left
    while (first < shape.rank && expr_is(shape.dims[first], 1)) {
        position[first++] = expr_size(pool, 0);
    }
    for (int i = shape.rank - 1; i >= first; i--) {
        position[i] = i == first ? address : expr_remainder(pool, address, shape.dims[i]);
        address = expr_divide(pool, address, shape.dims[i]);
    }
    return position;
}

const Expr *read_in_place(ExprPool *pool, Tensor *tensor) {
    return expr_read(pool, tensor, shape_counters(pool, OP_INDEX, tensor->shape));
}

const Expr *graph_symbol(Graph *graph, int64_t min, int64_t max) {
    return expr_symbol(graph->pool, graph->symbol_count++, min, max);
}

const Expr *graph_abbreviate(Graph *graph, const Expr *size, int64_t min, int64_t max,
                             int64_t typical) {
    while (graph->abbreviations.count < graph->symbol_count) {
        PUSH(graph->arena, &graph->abbreviations, NULL);
    }
    PUSH(graph->arena, &graph->abbreviations, size);
    return expr_typical_symbol(graph->pool, graph->symbol_count++, min, max, typical);
}

const Expr *graph_abbreviated(const Graph *graph, const Expr *symbol) {
    bool is_listed = symbol->op == OP_SYMBOL && symbol->value < graph->abbreviations.count;
    return is_listed ? graph->abbreviations.items[symbol->value] : NULL;
}

Tensor *graph_tensor(Graph *graph, ElementType type, Shape shape) {
    Tensor *tensor = NEW(graph->arena, Tensor);
    *tensor = (Tensor){.id = graph->tensor_count++, .type = type, .shape = shape};
    return tensor;
}

Node *graph_node(Graph *graph, NodeKind kind) {
    Node *node = NEW(graph->arena, Node);
    node->kind = kind;
    node->location = graph->location;
    PUSH(graph->arena, &graph->block->nodes, node);
    return node;
}

Tensor *node_add_result(Graph *graph, Node *node, ElementType type, Shape shape) {
    Tensor *tensor = graph_tensor(graph, type, shape);
    tensor->node = node;
    PUSH(graph->arena, &node->results, tensor);
    return tensor;
}

Tensor *node_add_value(Graph *graph, Node *node, const Expr *value) {
    PUSH(graph->arena, &node->values, value);
    return node_add_result(graph, node, value->type, node->domain);
}

Tensor *graph_map(Graph *graph, Shape domain, const Expr *value) {
    Node *node = graph_node(graph, NODE_COMPUTE);
    node->domain = domain;
    return node_add_value(graph, node, value);
}

void graph_define(Graph *graph, Tensor *tensor, const Expr *value) {
    Node *node = graph_node(graph, NODE_COMPUTE);
    node->domain = tensor->shape;
    PUSH(graph->arena, &node->values, value);
    PUSH(graph->arena, &node->results, tensor);
    tensor->node = node;
}

Tensor *graph_reduce(Graph *graph, Shape domain, Shape steps, Op op, const Expr *initial,
                     const Expr *item) {
    const Expr *state = expr_leaf(graph->pool, OP_STATE, item->type, 0);
    const Expr *next =
        expr_binary(graph->pool, op, state, expr_leaf(graph->pool, OP_ITEM, item->type, 0));
    Tensor *result = graph_map(graph, domain, state);
    result->node->steps = steps;
    PUSH(graph->arena, &result->node->folds, (Fold){initial, item, next});
    return result;
}

Tensor *graph_add_input(Graph *graph, const char *name, ElementType type, Shape shape) {
    Tensor *tensor = node_add_result(graph, graph_node(graph, NODE_INPUT), type,
                                     shape_of(graph, shape.rank, shape.dims));
    PUSH(graph->arena, &graph->arguments, (Port){name, tensor_plain_type(tensor), tensor});
    return tensor;
}

void graph_add_result(Graph *graph, const char *name, Tensor *tensor) {
    PUSH(graph->arena, &graph->results, (Port){name, tensor_plain_type(tensor), tensor});
}

void graph_bind_weight(Graph *graph, int argument, const char *name) {
    Node *node = graph->arguments.items[argument].tensor->node;
    node->kind = NODE_WEIGHT;
    node->name = arena_copy(graph->arena, name, strlen(name));
}

static void add_slot(Graph *graph, ExprSlots *slots, const Expr **slot) {
    if (*slot) {
        PUSH(graph->arena, slots, slot);
    }
}

void node_slots(Graph *graph, Node *node, ExprSlots *slots) {
    FOR_EACH (fold, node->folds) {
        add_slot(graph, slots, &fold->initial);
        add_slot(graph, slots, &fold->item);
        add_slot(graph, slots, &fold->next);
    }
    FOR_EACH (value, node->values) {
        add_slot(graph, slots, value);
    }
    FOR_EACH (position, node->position) {
        add_slot(graph, slots, position);
    }
    add_slot(graph, slots, &node->guard);
    Attention *attention = &node->attention;
    const Expr **terms[] = {&attention->query, &attention->key,   &attention->score,
                            &attention->value, &attention->first, &attention->end,
                            &attention->span};
    for (size_t i = 0; node->kind == NODE_ATTENTION && i < COUNT_OF(terms); i++) {
        add_slot(graph, slots, terms[i]);
    }
}

// The parts of a node that had these expressions.
struct Survey {
    int root_count, part_count;
    const Expr *exprs[]; // the roots, and then the parts
};

static bool is_current(const Survey *survey, const ExprSlots *slots) {
    bool same = survey && survey->root_count == slots->count;
    for (int i = 0; same && i < slots->count; i++) {
        same = survey->exprs[i] == *slots->items[i];
    }
    return same;
}

static Survey *survey_slots(Graph *graph, const ExprSlots *slots) {
    ExprList *exprs = &graph->spare_exprs;
    exprs->count = 0;
    FOR_EACH (slot, *slots) {
        PUSH(graph->arena, exprs, **slot);
    }
    // If the list grows meanwhile, the roots stay where they were in the arena.
    expr_list_parts(graph->pool, exprs->items, slots->count, exprs);
    Survey *survey =
        arena_allocate(graph->arena, 1, sizeof(Survey) + ((size_t)exprs->count * sizeof(Expr *)));
    *survey = (Survey){slots->count, exprs->count - slots->count};
    for (int i = 0; i < exprs->count; i++) {
        survey->exprs[i] = exprs->items[i];
    }
    return survey;
}

ExprList node_parts(Graph *graph, Node *node) {
    graph->spare_slots.count = 0;
    node_slots(graph, node, &graph->spare_slots);
    if (!is_current(node->survey, &graph->spare_slots)) {
        node->survey = survey_slots(graph, &graph->spare_slots);
    }
    Survey *survey = node->survey;
    return (ExprList){survey->exprs + survey->root_count, survey->part_count, survey->part_count};
}

void node_rewrite(Graph *graph, Node *node, Rewriter *rewriter) {
    ExprSlots slots = {0};
    node_slots(graph, node, &slots);
    FOR_EACH (slot, slots) {
        **slot = expr_rewrite(rewriter, **slot);
    }
}

void node_substitute(Graph *graph, Node *node, Bindings bindings) {
    Rewriter rewriter = expr_rewriter(graph->pool, expr_bind, &bindings);
    node_rewrite(graph, node, &rewriter);
}

int tensor_list_find(const TensorList *list, const Tensor *tensor) {
    for (int i = 0; i < list->count; i++) {
        if (list->items[i] == tensor) {
            return i;
        }
    }
    return -1;
}

int tensor_list_include(Arena *arena, TensorList *list, Tensor *tensor) {
    int place = tensor_list_find(list, tensor);
    if (place >= 0) {
        return place;
    }
    PUSH(arena, list, tensor);
    return list->count - 1;
}

TensorList node_inputs(Graph *graph, Node *node) {
    TensorList inputs = {0};
    FOR_EACH (operand, node->operands) {
        tensor_list_include(graph->arena, &inputs, *operand);
    }
    ExprList parts = node_parts(graph, node);
    FOR_EACH (part, parts) {
        if ((*part)->tensor) {
            tensor_list_include(graph->arena, &inputs, (*part)->tensor);
        }
    }
    return inputs;
}

#define COPY_LIST(arena, list)                                                                \
    ((list).capacity = (list).count,                                                          \
     (list).items = (__typeof__((list).items))arena_copy((arena), (const void *)(list).items, \
                                                         (size_t)(list).count *               \
                                                             sizeof(__typeof__(*(list).items))))

Node *node_copy(Graph *graph, const Node *node) {
    Node *copy = arena_copy(graph->arena, node, sizeof(Node));
    COPY_LIST(graph->arena, copy->results);
    COPY_LIST(graph->arena, copy->operands);
    COPY_LIST(graph->arena, copy->folds);
    COPY_LIST(graph->arena, copy->values);
    COPY_LIST(graph->arena, copy->position);
    return copy;
}
