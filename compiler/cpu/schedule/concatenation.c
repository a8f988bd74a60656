#include "compiler/cpu/schedule/concatenation.h"

#include "compiler/graph/polynomial.h"
#include "compiler/passes/passes.h"

enum { MOST_OPERANDS = 16, MOST_COST = 700 }; // of all the maps
enum { MAX_UNROLLED_EXTENT = 6 };             // a nest unrolls such a dimension

// If the part tests on which side of some size `counter` lies, that size. Otherwise NULL.
static const Expr *boundary_of(ExprPool *pool, const Expr *test, const Expr *counter) {
    if (test->op != OP_LESS || test->operands[0]->type != ELEMENT_INDEX) {
        return NULL;
    }
    const Expr *room = expr_subtract(pool, test->operands[1], test->operands[0]);
    const Expr *end = expr_add(pool, room, counter);
    const Expr *start = expr_plus(pool, expr_subtract(pool, counter, room), 1);
    if (expr_is_size(end)) {
        return end;
    }
    return expr_is_size(start) ? start : NULL;
}

// Where the operands start and end along a dimension, in order. A boundary whose place among the
// others is not known is left out, and its test stays.
static ExprList find_boundaries(Graph *graph, Node *stage, int dimension) {
    ExprPool *pool = graph->pool;
    const Expr *extent = stage->domain.dims[dimension];
    const Expr *counter = expr_counter(pool, OP_INDEX, dimension, extent);
    ExprList ends = {0};
    PUSH(graph->arena, &ends, expr_size(pool, 0));
    PUSH(graph->arena, &ends, extent);
    ExprList parts = node_parts(graph, stage);
    FOR_EACH (part, parts) {
        const Expr *boundary = counter->indices ? boundary_of(pool, *part, counter) : NULL;
        int place = 0;
        while (boundary && place < ends.count &&
               polynomial_at_most(pool, ends.items[place], boundary)) {
            place++;
        }
        if (place > 0 && place < ends.count && ends.items[place - 1] != boundary &&
            ends.count <= MOST_OPERANDS && polynomial_at_most(pool, boundary, ends.items[place])) {
            PUSH(graph->arena, &ends, NULL);
            for (int i = ends.count - 1; i > place; i--) {
                ends.items[i] = ends.items[i - 1];
            }
            ends.items[place] = boundary;
        }
    }
    return ends;
}

static Node *restricted(Graph *graph, const Node *stage, int dimension, const Expr *start,
                        const Expr *end) {
    ExprPool *pool = graph->pool;
    Node *map = node_copy(graph, stage);
    map->domain = shape_of(graph, stage->domain.rank, stage->domain.dims);
    map->domain.dims[dimension] = expr_subtract(pool, end, start);
    const Expr *indices[MAX_LOOPS] = {0};
    indices[dimension] =
        expr_add(pool, start, expr_counter(pool, OP_INDEX, dimension, map->domain.dims[dimension]));
    node_substitute(graph, map, (Bindings){indices});
    normalize_dimensions(graph, map);
    return map;
}

// A processor masks those lane by lane, if at all.
static bool masks_narrow_loads(Graph *graph, Node *stage, int dimension) {
    ExprList parts = node_parts(graph, stage);
    FOR_EACH (part, parts) {
        if ((*part)->op == OP_LOAD && element_info((*part)->type)->bytes < 4 &&
            (*part)->operands[1]->indices >> dimension & 1) {
            return true;
        }
    }
    return false;
}

NodeList concatenation_split(Graph *graph, Node *stage) {
    bool is_dynamic = false; // from this dimension on; a nest splits static loops itself
    for (int i = stage->domain.rank - 1;
         i >= 0 && node_is_kernel(stage) && !stage->steps.rank && !stage->folds.count; i--) {
        is_dynamic |= !expr_is_constant(stage->domain.dims[i]);
        bool is_long = stage->domain.dims[i]->min > MAX_UNROLLED_EXTENT;
        bool splits = is_dynamic || (is_long && masks_narrow_loads(graph, stage, i));
        ExprList ends = splits ? find_boundaries(graph, stage, i) : (ExprList){0};
        NodeList maps = {0};
        int cost = 0;
        for (int j = 1; ends.count > 2 && j < ends.count; j++) {
            Node *map = restricted(graph, stage, i, ends.items[j - 1], ends.items[j]);
            ExprList parts = node_parts(graph, map);
            cost += expr_cost(&parts);
            PUSH(graph->arena, &maps, map);
        }
        if (maps.count && cost <= MOST_COST) {
            return maps;
        }
    }
    return (NodeList){0};
}
