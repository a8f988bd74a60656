#include "compiler/cpu/schedule/vectors.h"

#include <stdlib.h>

#include "base/integer.h"
#include "compiler/graph/fold.h"
#include "compiler/graph/polynomial.h"
#include "compiler/schedule/lower.h"

bool depends_on(const Expr *expr, const Expr *counter) {
    return (expr->indices & counter->indices) || (expr->steps & counter->steps);
}

bool is_contiguous(ExprPool *pool, const Expr *address, const Expr *counter) {
    const Expr *stride = polynomial_stride(pool, address, counter);
    return stride && expr_is(stride, 1) && !(address->uses & USES_STATE);
}

bool may_span(ExprPool *pool, const Expr *extent, int64_t points) {
    return extent->max >= points &&
           (expr_estimate(extent) >= points || !expr_estimate_is_close(pool, extent));
}

// One way to run a stage: across `counter`, or without vectors if that is NULL.
typedef struct {
    ExprPool *pool;
    const Machine *machine;
    const Expr *counter;
    int lanes;
} Candidate;

static double access_cost(Candidate candidate, const Expr *address, const Expr *guard, bool loads) {
    if (!candidate.counter || is_contiguous(candidate.pool, address, candidate.counter)) {
        return 1;
    }
    int stride = short_stride(candidate.pool, address, candidate.counter);
    if (stride && loads && (stride < 0 || !depends_on(guard, candidate.counter))) {
        return 2 * abs(stride);
    }
    bool varies = depends_on(address, candidate.counter) || depends_on(guard, candidate.counter) ||
                  (address->uses & USES_STATE);
    return varies ? 2 + candidate.lanes : 0.5;
}

static double cost_of(Candidate candidate, const ExprList *parts) {
    double cost = expr_cost(parts);
    FOR_EACH (each, *parts) {
        const Expr *part = *each;
        bool divides = part->op == OP_DIVIDE || part->op == OP_REMAINDER;
        if (part->op == OP_LOAD) {
            cost += access_cost(candidate, part->operands[0], part->operands[1], true);
        } else if (divides && part->type == ELEMENT_INDEX && candidate.counter &&
                   depends_on(part, candidate.counter)) {
            cost += candidate.machine->division_cost;
        }
    }
    return cost;
}

typedef struct {
    const Node *stage;
    ExprList in_steps, after_steps;
    bool interleaves; // the unrolled points fill the gaps that a short stride leaves
} Work;

static double point_cost(Candidate candidate, const Work *work) {
    const Node *stage = work->stage;
    double steps = (double)shape_estimate(stage->steps);
    double used = 1;
    if (candidate.counter) {
        int64_t extent = larger(expr_estimate(candidate.counter->operands[0]), 1);
        if (may_span(candidate.pool, candidate.counter->operands[0], candidate.lanes)) {
            extent = larger(extent, candidate.lanes);
        }
        used = (double)extent / (double)ceil_divide(extent, candidate.lanes);
    }
    double folding = steps * cost_of(candidate, &work->in_steps) / used;
    if (candidate.counter && candidate.counter->op == OP_STEP) {
        return folding + candidate.machine->horizontal_cost +
               cost_of((Candidate){candidate.pool, candidate.machine}, &work->after_steps);
    }
    const Expr *address = stage->position.items[0];
    double stores = access_cost(candidate, address, stage->guard, false);
    if (work->interleaves && candidate.counter &&
        short_stride(candidate.pool, address, candidate.counter) > 1) {
        stores = 2;
    }
    double storing =
        (cost_of(candidate, &work->after_steps) + (2 * stores * stage->results.count)) / used;
    return folding + (stage->kind == NODE_SCATTER ? steps * storing : storing);
}

static Work work_of(Graph *graph, const Node *stage) {
    Work work = {stage};
    ExprList roots = {0};
    FOR_EACH (fold, stage->folds) {
        PUSH(graph->arena, &roots, fold->item);
        PUSH(graph->arena, &roots, fold->next);
    }
    expr_list_parts(graph->pool, roots.items, roots.count, &work.in_steps);
    expr_list_parts(graph->pool, stage->values.items, stage->values.count, &work.after_steps);
    return work;
}

static void consider(Graph *graph, const Machine *machine, const Work *work, Vectors vectors,
                     VectorsList *list) {
    Shape shape = vectors.op == OP_INDEX ? work->stage->domain : work->stage->steps;
    const Expr *extent = shape.dims[vectors.dimension];
    if (expr_is(extent, 1)) {
        return;
    }
    // A short loop takes narrower vectors, which need no mask.
    while (vectors.lanes > 4 && expr_is_constant(extent) && extent->value <= vectors.lanes / 2) {
        vectors.lanes /= 2;
    }
    const Expr *counter = expr_counter(graph->pool, vectors.op, vectors.dimension, extent);
    vectors.cost = point_cost((Candidate){graph->pool, machine, counter, vectors.lanes}, work);
    PUSH(graph->arena, list, vectors);
}

VectorsList vectors_list(Graph *graph, const Machine *machine, Node *stage, uint32_t excluded) {
    Work work = work_of(graph, stage);
    work.interleaves = stage->domain.rank && excluded >> (stage->domain.rank - 1) & 1;
    int lanes = machine_lanes(machine, stage);
    VectorsList list = {0};
    PUSH(graph->arena, &list,
         (Vectors){OP_INDEX, -1, 1, point_cost((Candidate){graph->pool, machine}, &work)});
    for (int i = stage->domain.rank - 1; i >= 0; i--) {
        if (!(excluded >> i & 1)) {
            consider(graph, machine, &work, (Vectors){OP_INDEX, i, lanes}, &list);
        }
    }
    bool reorders = stage->folds.count && folds_are_simple(graph->pool, stage);
    for (int i = stage->steps.rank - 1; reorders && i >= 0; i--) {
        consider(graph, machine, &work, (Vectors){OP_STEP, i, lanes}, &list);
    }
    return list;
}

int vectors_cheapest(const VectorsList *list) {
    int best = 0;
    for (int i = 1; i < list->count; i++) {
        best = list->items[i].cost < list->items[best].cost ? i : best;
    }
    return best;
}

Vectors vectors_choose(Graph *graph, const Machine *machine, Node *stage, uint32_t excluded) {
    VectorsList list = vectors_list(graph, machine, stage, excluded);
    return list.items[vectors_cheapest(&list)];
}
