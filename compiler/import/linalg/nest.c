// A structured operation is a nest of loops, in which affine maps say where each operand is read
// and each output updated. Every output becomes one node: a map, a fold, or else a scatter.
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/reduction.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/linalg/linalg.h"

Number *nest_arguments(Importer *importer, const Operation *op) {
    Number *arguments = NEW_ARRAY(importer->arena, Number, op->operands.count + 1);
    int counts[] = {MAX_LOOPS, 0};
    for (int i = 0; i < op->operands.count; i++) {
        bool is_output = i >= nest_input_count(op);
        Op leaf = is_output ? OP_STATE : OP_ITEM;
        Array array = importer_array(importer, op, i);
        arguments[i].real = expr_leaf(importer->pool, leaf, array.real->type, counts[is_output]++);
        if (array.imaginary) {
            arguments[i].imaginary =
                expr_leaf(importer->pool, leaf, array.real->type, counts[is_output]++);
        }
    }
    return arguments;
}

void nest_yield(Importer *importer, LoopNest *nest, Number value) {
    PUSH(importer->arena, &nest->body, value.real);
    if (value.imaginary) {
        PUSH(importer->arena, &nest->body, value.imaginary);
    }
}

// The nest as the node of one output sees it.
typedef struct {
    Importer *importer;
    const Operation *op;
    const LoopNest *nest;
    Shape extents;
    Shape domain, steps;
    const Expr *loops[MAX_LOOPS];
    ExprList initial, next; // for each state
} Placement;

static Shape find_extents(Importer *importer, const Operation *op, const LoopNest *nest) {
    Shape extents = {nest->loop_count, NEW_ARRAY(importer->arena, const Expr *, MAX_LOOPS)};
    for (int i = 0; i < op->operands.count; i++) {
        Shape shape = importer_tensor(importer, op, i)->shape;
        for (int axis = 0; axis < shape.rank; axis++) {
            const Affine *position = nest->maps.items[i]->results.items[axis];
            if (position->kind == AFFINE_ARGUMENT) {
                const Expr **extent = &extents.dims[position->value];
                *extent = build_equal_size(importer->builder, *extent ? *extent : shape.dims[axis],
                                           shape.dims[axis]);
            }
        }
    }
    return extents;
}

// Checks that the last pass through the loops stays inside each operand.
static void check_reach(const Placement *placement) {
    Importer *importer = placement->importer;
    ExprPool *pool = importer->pool;
    const Expr *last[MAX_LOOPS];
    const Expr *empty = expr_boolean(pool, false);
    for (int loop = 0; loop < placement->extents.rank; loop++) {
        last[loop] = expr_plus(pool, placement->extents.dims[loop], -1);
        empty = OR(empty, EQUAL(placement->extents.dims[loop], expr_size(pool, 0)));
    }
    for (int i = 0; i < placement->op->operands.count; i++) {
        const AffineMap *map = placement->nest->maps.items[i];
        const Expr **position = affine_apply(pool, map, last);
        Shape shape = importer_tensor(importer, placement->op, i)->shape;
        for (int axis = 0; axis < shape.rank; axis++) {
            const Expr *values[] = {position[axis], shape.dims[axis]};
            if (map->results.items[axis]->kind != AFFINE_ARGUMENT) {
                build_check(importer->builder, OR(empty, expr_within(pool, values[0], values[1])),
                            "the loops reach position {0} of a dimension of size {1}",
                            (ExprList){values, 2});
            }
        }
    }
}

// Whether each element of the output belongs to one point of the loops that its map names.
static bool is_projection(const AffineMap *map, Shape shape) {
    uint32_t seen = 0;
    for (int axis = 0; axis < shape.rank; axis++) {
        const Affine *position = map->results.items[axis];
        if (position->kind == AFFINE_ARGUMENT && !((seen >> position->value) & 1)) {
            seen |= 1U << position->value;
        } else if (position->kind != AFFINE_CONSTANT || !expr_is(shape.dims[axis], 1)) {
            return false;
        }
    }
    return true;
}

// The loops that `map` names become the domain, and the others the steps. `map` may be NULL.
static void place_loops(Placement *placement, const AffineMap *map) {
    Builder *builder = placement->importer->builder;
    for (int axis = 0; map && axis < map->results.count; axis++) {
        const Affine *position = map->results.items[axis];
        const Expr *size = expr_size(builder->pool, 1);
        if (position->kind == AFFINE_ARGUMENT) {
            size = placement->extents.dims[position->value];
            placement->loops[position->value] = expr_counter(builder->pool, OP_INDEX, axis, size);
        }
        placement->domain = build_shape_plus(builder, placement->domain, size);
    }
    for (int loop = 0; loop < placement->extents.rank; loop++) {
        const Expr *size = placement->extents.dims[loop];
        if (!placement->loops[loop]) {
            placement->loops[loop] =
                expr_counter(builder->pool, OP_STEP, placement->steps.rank, size);
            placement->steps = build_shape_plus(builder, placement->steps, size);
        }
    }
}

static void place_body(Placement *placement) {
    Importer *importer = placement->importer;
    const Operation *op = placement->op;
    ExprList items = {0};
    for (int loop = 0; loop < MAX_LOOPS; loop++) {
        const Expr *counter = placement->loops[loop];
        PUSH(importer->arena, &items,
             counter ? expr_convert(importer->pool, ELEMENT_I64, counter) : NULL);
    }
    for (int i = 0; i < op->operands.count; i++) {
        const Expr **position =
            affine_apply(importer->pool, placement->nest->maps.items[i], placement->loops);
        TensorList parts = importer_value(importer, op->operands.items[i]);
        FOR_EACH (part, parts) {
            PUSH(importer->arena, i < nest_input_count(op) ? &items : &placement->initial,
                 build_read(importer->builder, *part, position));
        }
    }
    FOR_EACH (value, placement->nest->body) {
        const Expr *next =
            expr_substitute(importer->pool, *value, (Bindings){.items = items.items});
        PUSH(importer->arena, &placement->next, build_lift_positions(importer->builder, next));
    }
}

// If `next` is `state OP item` for an operation whose order is free, returns the item.
static const Expr *find_item(ExprPool *pool, const Expr *next, int number, Op *op) {
    const Expr *state = expr_leaf(pool, OP_STATE, next->type, number);
    const Expr *item = NULL;
    *op = next->op;
    if (*op == OP_MULTIPLY_ADD && next->operands[2] == state) {
        *op = OP_ADD;
        item = MULTIPLY(next->operands[0], next->operands[1]);
    } else if (*op == OP_ADD || *op == OP_MULTIPLY || *op == OP_MAXIMUM || *op == OP_MINIMUM ||
               *op == OP_AND || *op == OP_OR || *op == OP_XOR) {
        item = next->operands[0] == state ? next->operands[1] : NULL;
        item = next->operands[1] == state ? next->operands[0] : item;
    }
    if (!item || (item->uses & USES_STATE)) {
        return NULL;
    }
    if (*op != OP_ADD || item->op != OP_MULTIPLY) {
        return item;
    }
    // A product of 16-bit floats goes into the sum unrounded, as in any contraction.
    ElementType wide = element_widened(item->type);
    const Expr *first = expr_convert(pool, wide, item->operands[0]);
    return MULTIPLY(first, expr_convert(pool, wide, item->operands[1]));
}

// Lists the states that those in the list depend on, after them.
static void list_needed_states(const Placement *placement, Integers *states) {
    for (int i = 0; i < states->count; i++) {
        ExprList parts = {0};
        expr_list_parts(placement->importer->pool, &placement->next.items[states->items[i]], 1,
                        &parts);
        FOR_EACH (part, parts) {
            if ((*part)->op == OP_STATE && integers_find(*states, (*part)->value) < 0) {
                PUSH(placement->importer->arena, states, (*part)->value);
            }
        }
    }
}

// What each of `states` becomes, once they are numbered in that order.
static ExprList renumbered_next(const Placement *placement, Integers states) {
    Importer *importer = placement->importer;
    const Expr **leaves = NEW_ARRAY(importer->arena, const Expr *, placement->next.count);
    for (int i = 0; i < states.count; i++) {
        ElementType type = placement->initial.items[states.items[i]]->type;
        leaves[states.items[i]] = expr_leaf(importer->pool, OP_STATE, type, i);
    }
    ExprList next = {0};
    FOR_EACH (state, states) {
        PUSH(importer->arena, &next,
             expr_substitute(importer->pool, placement->next.items[*state],
                             (Bindings){.states = leaves}));
    }
    return next;
}

// NULL if the state depends on an output that is updated in other places.
static Tensor *build_state(const Placement *placement, int state) {
    Builder *builder = placement->importer->builder;
    const Expr *next = placement->next.items[state];
    if (placement->steps.rank == 0) {
        Bindings old = {.states = placement->initial.items};
        return graph_map(builder->graph, placement->domain,
                         expr_substitute(builder->pool, next, old));
    }
    Op op = OP_ADD;
    const Expr *item = find_item(builder->pool, next, state, &op);
    if (item) {
        return build_fold(builder, placement->domain, placement->steps,
                          build_combiner(builder, op, next->type, 1),
                          (ExprList){&placement->initial.items[state], 1}, (ExprList){&item, 1})
            .items[0];
    }
    Integers states = integers_repeat(builder->arena, 1, state);
    list_needed_states(placement, &states);
    ExprList all_next = renumbered_next(placement, states);
    Node *node = graph_node(builder->graph, NODE_COMPUTE);
    node->domain = placement->domain;
    node->steps = placement->steps;
    node->ordered = true;
    for (int i = 0; i < states.count; i++) {
        const Expr *initial = placement->initial.items[states.items[i]];
        if (initial->steps) {
            return NULL;
        }
        PUSH(builder->arena, &node->folds, (Fold){initial, NULL, all_next.items[i]});
    }
    return node_add_value(builder->graph, node, expr_leaf(builder->pool, OP_STATE, next->type, 0));
}

// Takes every step in order. Returns nothing if the output depends on another.
static TensorList build_updates(const Placement *placement, const AffineMap *map, TensorList parts,
                                int first_state) {
    Builder *builder = placement->importer->builder;
    Integers states = {0};
    for (int i = 0; i < parts.count; i++) {
        PUSH(builder->arena, &states, first_state + i);
    }
    list_needed_states(placement, &states);
    if (states.count > parts.count) {
        return (TensorList){0};
    }
    Node *node =
        build_scatter_node(builder, parts, affine_apply(builder->pool, map, placement->loops),
                           renumbered_next(placement, states));
    node->steps = placement->steps;
    return node->results;
}

TensorList nest_translate(Importer *importer, const Operation *op, const LoopNest *nest) {
    Placement whole = {importer, op, nest, find_extents(importer, op, nest)};
    check_reach(&whole);
    TensorList results = {0};
    for (int i = nest_input_count(op); i < op->operands.count; i++) {
        TensorList parts = importer_value(importer, op->operands.items[i]);
        const AffineMap *map = nest->maps.items[i];
        bool projects = is_projection(map, parts.items[0]->shape);
        Placement placement = whole;
        place_loops(&placement, projects ? map : NULL);
        place_body(&placement);
        int end = results.count + parts.count;
        if (!projects) {
            tensors_append(importer->builder, &results,
                           build_updates(&placement, map, parts, results.count));
        }
        for (int state = results.count; projects && state < end; state++) {
            Tensor *tensor = build_state(&placement, state);
            if (tensor) {
                PUSH(importer->arena, &results, tensor);
            }
        }
        if (results.count != end) {
            return importer_unsupported(importer, op,
                                        "%s whose outputs depend on each other and are updated by "
                                        "different loops: split it",
                                        op->name);
        }
    }
    return results;
}
