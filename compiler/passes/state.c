// A result that appends to an input, as a KV cache does, would copy all of it in each call. So both
// get spare room along that axis, and the concatenation becomes two scatters: a copy of the input,
// which a call skips if the result has the input's memory, and then the new positions.
//
// A tensor with spare room is extended: it has a longer tensor. The tensor itself becomes a view of
// that.
#include "compiler/passes/state.h"

#include "artifacts/plan.h"
#include "compiler/graph/polynomial.h"

// A tensor that starts with an input.
typedef struct {
    Tensor *tensor;
    Node *map;         // that holds its elements
    const Expr *read;  // of the map's result, at the tensor's indices
    const Expr *value; // of the tensor, at its indices
    Tensor *past;      // the input, or an alias of it
    int axis;          // PLAN_NO_AXIS if the two have one shape
} Append;

// By tensor id.
typedef struct {
    const Block *block;   // that defines it
    const State *state;   // if it is to have spare room
    const Append *append; // whose map defines it
    Tensor *extended;
} Facts;

typedef struct {
    Graph *graph;
    ExprPool *pool;
    Facts *facts;
} Grower;

static Facts *facts_of(const Grower *grower, const Tensor *tensor) {
    return &grower->facts[tensor->id];
}

static Tensor *input_of(Tensor *tensor) {
    while (tensor->node && tensor->node->kind == NODE_ALIAS) {
        tensor = tensor->node->operands.items[0];
    }
    return tensor->node && tensor->node->kind == NODE_INPUT ? tensor : NULL;
}

bool read_only_reorders(const Expr *read) {
    int moving = 0;
    for (int i = 0; read->op == OP_READ && i < read->count; i++) {
        const Expr *position = read->operands[i];
        const Expr *size = read->tensor->shape.dims[i];
        bool is_whole = position->op == OP_INDEX && position->operands[0] == size;
        if (!is_whole && !(expr_is(size, 1) && expr_is(position, 0))) {
            return false;
        }
        moving += is_whole;
    }
    return read->op == OP_READ && __builtin_popcount(read->indices) == moving;
}

// The tensor's value at `extent` positions along the axis, from `start` on.
static const Expr *part_of(ExprPool *pool, const Append *append, const Expr *start,
                           const Expr *extent) {
    const Expr *indices[MAX_LOOPS] = {0};
    if (append->axis != PLAN_NO_AXIS) {
        indices[append->axis] =
            expr_add(pool, start, expr_counter(pool, OP_INDEX, append->axis, extent));
    }
    return expr_substitute(pool, append->value, (Bindings){.indices = indices});
}

static bool starts_with(ExprPool *pool, Append *append, Tensor *past) {
    Shape shape = append->tensor->shape;
    if (!input_of(past) || past->type != append->tensor->type || past->shape.rank != shape.rank) {
        return false;
    }
    append->past = past;
    append->axis = PLAN_NO_AXIS;
    for (int i = 0; i < shape.rank; i++) {
        if (past->shape.dims[i] != shape.dims[i]) {
            if (append->axis != PLAN_NO_AXIS) {
                return false;
            }
            append->axis = i;
        }
    }
    if (append->map->may_keep_input) {
        const Expr *kept = expr_read(pool, past, shape_counters(pool, OP_INDEX, shape));
        return append->value->op == OP_SELECT && append->value->operands[1] == kept;
    }
    if (append->axis == PLAN_NO_AXIS) {
        return false;
    }
    // An input of static length cannot take the longer result in the next call.
    const Expr *length = past->shape.dims[append->axis];
    return !expr_is_constant(length) &&
           polynomial_at_most(pool, length, shape.dims[append->axis]) &&
           part_of(pool, append, expr_size(pool, 0), length) == read_in_place(pool, past);
}

// Simplifying may have left the elements in a map with fewer dimensions, which the tensor views.
static bool find_append(const Grower *grower, Tensor *tensor, Append *append) {
    if (!node_is_map(tensor->node)) {
        return false;
    }
    const Expr *value = tensor->node->values.items[0];
    bool is_view = read_only_reorders(value) && node_is_map(value->tensor->node);
    const Expr *read = is_view ? value : read_in_place(grower->pool, tensor);
    *append = (Append){tensor, read->tensor->node, read};
    append->value = expr_substitute(grower->pool, append->map->values.items[0],
                                    (Bindings){.indices = read->operands});
    ExprList parts = node_parts(grower->graph, append->map);
    FOR_EACH (part, parts) {
        if ((*part)->tensor && starts_with(grower->pool, append, (*part)->tensor)) {
            return true;
        }
    }
    return false;
}

// The first append decides the state's input and axis, and those of other blocks must agree.
static bool admit(const Grower *grower, State *state, const Append *append) {
    Graph *graph = grower->graph;
    Tensor *input = input_of(append->past);
    const State *owner = facts_of(grower, input)->state;
    if (facts_of(grower, append->read->tensor)->append) {
        return false;
    }
    if (owner || state->input) {
        return owner == state && append->axis == state->axis;
    }
    state->input = input;
    state->axis = append->axis;
    bool grows = state->axis != PLAN_NO_AXIS;
    state->input_spare = grows ? graph_symbol(graph, 0, PLAN_MAX_SPARE) : NULL;
    state->result_spare = grows ? graph_symbol(graph, 0, PLAN_MAX_SPARE) : NULL;
    facts_of(grower, input)->state = state;
    return true;
}

// Follows a result back through cases and scatters, and returns whether it leads to an append.
static bool trace(const Grower *grower, State *state, Tensor *tensor, const Block *block) {
    Facts *facts = facts_of(grower, tensor);
    const Node *node = tensor->node;
    if (facts->block != block || facts->state) {
        return false;
    }
    bool found = false;
    Append append;
    if (node->kind == NODE_CASE) {
        int number = tensor_list_find(&node->results, tensor);
        FOR_EACH (inner, node->blocks) {
            Tensor *yield = (*inner)->yields.items[number];
            found |= yield->shape.rank == tensor->shape.rank && trace(grower, state, yield, *inner);
        }
    } else if (node->kind == NODE_SCATTER && node->results.count == 1) {
        found = trace(grower, state, node->operands.items[0], block);
    } else if (find_append(grower, tensor, &append) &&
               facts_of(grower, append.read->tensor)->block == block &&
               admit(grower, state, &append)) {
        facts_of(grower, append.read->tensor)->append =
            arena_copy(grower->graph->arena, &append, sizeof append);
        found = true;
    }
    facts->state = found ? state : NULL;
    return found;
}

static Shape with_length(Graph *graph, Shape shape, int axis, const Expr *length) {
    shape = shape_of(graph, shape.rank, shape.dims);
    if (axis != PLAN_NO_AXIS) {
        shape.dims[axis] = length;
    }
    return shape;
}

static Shape with_spare(Graph *graph, Shape shape, int axis, const Expr *spare) {
    return axis == PLAN_NO_AXIS
               ? shape
               : with_length(graph, shape, axis, expr_add(graph->pool, shape.dims[axis], spare));
}

static Tensor *add_scatter(Graph *graph, Tensor *operand, Shape domain, const Expr **position,
                           const Expr *value) {
    Node *node = graph_node(graph, NODE_SCATTER);
    node->domain = domain;
    node->position = (ExprList){position, operand->shape.rank, operand->shape.rank};
    node->guard = expr_boolean(graph->pool, true);
    node->appends = true;
    PUSH(graph->arena, &node->operands, operand);
    PUSH(graph->arena, &node->values, value);
    return node_add_result(graph, node, operand->type, operand->shape);
}

static Tensor *copy_past(Graph *graph, const Append *append, Tensor *room) {
    Shape domain = append->past->shape;
    const Expr **position = shape_counters(graph->pool, OP_INDEX, domain);
    const Expr *value =
        expr_substitute(graph->pool, append->value, (Bindings){.indices = position});
    Tensor *copy = add_scatter(graph, room, domain, position, value);
    copy->node->size = room->node->symbol;
    return copy;
}

static Tensor *write_new(Graph *graph, const Append *append, Tensor *room) {
    ExprPool *pool = graph->pool;
    int axis = append->axis;
    const Expr *start = append->past->shape.dims[axis];
    const Expr *count = expr_maximum(
        pool, expr_subtract(pool, append->tensor->shape.dims[axis], start), expr_size(pool, 0));
    Shape domain = with_length(graph, append->tensor->shape, axis, count);
    const Expr **position = shape_counters(pool, OP_INDEX, domain);
    position[axis] = expr_add(pool, start, position[axis]);
    return add_scatter(graph, room, domain, position, part_of(pool, append, start, count));
}

static void replace_map(const Grower *grower, const Append *append) {
    Graph *graph = grower->graph;
    Tensor *tensor = append->tensor;
    const State *state = facts_of(grower, tensor)->state;
    bool grows = state->axis != PLAN_NO_AXIS;
    Node *reuse = graph_node(graph, NODE_REUSE);
    reuse->size = grows ? tensor->shape.dims[state->axis] : NULL;
    reuse->symbol = graph_symbol(graph, 0, 1);
    PUSH(graph->arena, &reuse->operands, facts_of(grower, append->past)->extended);
    Tensor *extended =
        node_add_result(graph, reuse, tensor->type,
                        with_spare(graph, tensor->shape, state->axis, state->result_spare));
    extended = copy_past(graph, append, extended);
    extended = grows ? write_new(graph, append, extended) : extended;
    facts_of(grower, tensor)->extended = extended;

    const Expr *position[MAX_LOOPS];
    for (int i = 0; i < tensor->shape.rank; i++) {
        position[i] = expr_size(graph->pool, 0);
    }
    for (int i = 0; i < append->read->count; i++) {
        if (append->read->operands[i]->op == OP_INDEX) {
            position[append->read->operands[i]->value] =
                expr_counter(graph->pool, OP_INDEX, i, append->map->domain.dims[i]);
        }
    }
    graph_define(graph, append->read->tensor, expr_read(graph->pool, extended, position));
}

static void use_extended(const Grower *grower, Tensor **tensor, const State *state) {
    const Facts *facts = facts_of(grower, *tensor);
    *tensor = facts->state == state ? facts->extended : *tensor;
}

// The node, which is in the graph by now, gives the extended tensor in place of result `number`.
static void lengthen_result(const Grower *grower, Node *node, int number) {
    Graph *graph = grower->graph;
    Tensor *tensor = node->results.items[number];
    Facts *facts = facts_of(grower, tensor);
    const State *state = facts->state;
    bool is_input = node->kind == NODE_INPUT || node->kind == NODE_ALIAS;
    const Expr *spare = is_input ? state->input_spare : state->result_spare;
    facts->extended =
        graph_tensor(graph, tensor->type, with_spare(graph, tensor->shape, state->axis, spare));
    facts->extended->node = node;
    node->results.items[number] = facts->extended;
    graph_define(graph, tensor,
                 expr_read(graph->pool, facts->extended,
                           shape_counters(graph->pool, OP_INDEX, tensor->shape)));
    FOR_EACH (operand, node->operands) {
        use_extended(grower, operand, state);
    }
    FOR_EACH (block, node->blocks) {
        use_extended(grower, &(*block)->yields.items[number], state);
    }
    if (node->kind == NODE_SCATTER && state->axis != PLAN_NO_AXIS) {
        node->guard = expr_and(graph->pool, node->guard,
                               expr_within(graph->pool, node->position.items[state->axis],
                                           tensor->shape.dims[state->axis]));
    }
}

static bool make_room(void *context, Node *node) {
    const Grower *grower = context;
    if (node_is_map(node)) {
        const Append *append = facts_of(grower, node->results.items[0])->append;
        if (append) {
            replace_map(grower, append);
        }
        return !append;
    }
    PUSH(grower->graph->arena, &grower->graph->block->nodes, node);
    for (int i = 0; i < node->results.count; i++) {
        if (facts_of(grower, node->results.items[i])->state) {
            lengthen_result(grower, node, i);
        }
    }
    return false;
}

static bool note_block(void *context, Node *node) {
    const Grower *grower = context;
    FOR_EACH (result, node->results) {
        facts_of(grower, *result)->block = grower->graph->block;
    }
    return true;
}

static bool follow_alias(void *context, Node *node) {
    const Grower *grower = context;
    if (node->kind == NODE_ALIAS && input_of(node->operands.items[0])) {
        facts_of(grower, node->results.items[0])->state =
            facts_of(grower, node->operands.items[0])->state;
    }
    return true;
}

static void lengthen_port(const Grower *grower, Port *port, const State *state) {
    port->shape = port->tensor->shape;
    use_extended(grower, &port->tensor, state);
}

void pass_state(Graph *graph, const Target *target) {
    if (update_slices_in_place(graph)) {
        pass_simplify(graph, target);
    }
    Grower grower = {graph, graph->pool, NEW_ARRAY(graph->arena, Facts, graph->tensor_count)};
    visit_nodes(graph, note_block, &grower);
    for (int i = 0; i < graph->results.count; i++) {
        const Port *port = &graph->results.items[i];
        State *state = NEW(graph->arena, State);
        state->result = i;
        if (!port->rank && trace(&grower, state, port->tensor, &graph->body)) {
            PUSH(graph->arena, &graph->states, state);
        }
    }
    if (!graph->states.count) {
        return;
    }
    visit_nodes(graph, follow_alias, &grower);
    visit_nodes(graph, make_room, &grower);
    FOR_EACH (argument, graph->arguments) {
        const State *state = facts_of(&grower, argument->tensor)->state;
        if (state) {
            lengthen_port(&grower, argument, state);
        }
    }
    FOR_EACH (state, graph->states) {
        (*state)->input = facts_of(&grower, (*state)->input)->extended;
        lengthen_port(&grower, &graph->results.items[(*state)->result], *state);
    }
    pass_simplify(graph, target);
}
