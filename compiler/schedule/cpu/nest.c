#include "compiler/schedule/cpu/nest.h"

#include <assert.h>

#include "base/integer.h"
#include "compiler/schedule/cpu/folding.h"

enum {
    // A stage that costs more than this is not repeated across a block.
    CHEAP_STAGE_COST = 24,
    INDEPENDENT_STATES = 4,
    MAX_SCATTER_VECTORS = 8,
    SPACED_ROW_VECTORS = 16,
    LONG_ROW_VECTORS = 64,
    MAX_SELECTOR_EXTENT = 6,
    MAX_UNROLLED_POINTS = 36,
};

static const Expr *counter_of(ExprPool *pool, const Node *stage, int dimension) {
    return expr_counter(pool, OP_INDEX, dimension, stage->domain.dims[dimension]);
}

// The largest divisor of a static extent that is at most `most`.
static int largest_divisor(const Expr *extent, int64_t unit, int most) {
    int divisor = expr_is_constant(extent) ? most : 1;
    while (divisor > 1 && extent->value % (divisor * unit) != 0) {
        divisor--;
    }
    return divisor;
}

static bool spans(const Expr *extent, int points) {
    return expr_is_constant(extent) && extent->value >= points;
}

// Its vectors run along the result, since only loads are turned.
static void plan_transposition(Graph *graph, Nest *nest, const ExprList *parts) {
    Node *stage = nest->stage;
    uint32_t scattering = 0;
    for (int i = 0; i < stage->domain.rank; i++) {
        const Expr *counter = counter_of(graph->pool, stage, i);
        scattering |= (uint32_t)!is_contiguous(graph->pool, stage->position.items[0], counter) << i;
    }
    Vectors vectors = vectors_choose(graph, nest->machine, stage, scattering);
    if (vectors.lanes == 1) {
        return;
    }
    int lanes = vectors.lanes;
    const Expr *across = counter_of(graph->pool, stage, vectors.dimension);
    FOR_EACH (part, *parts) {
        const Expr *load = *part;
        if (load->op != OP_LOAD || (load->operands[1]->uses & USES_TENSOR) ||
            (load->operands[0]->uses & USES_TENSOR) || !depends_on(load, across) ||
            is_contiguous(graph->pool, load->operands[0], across)) {
            continue;
        }
        for (int i = 0; i < stage->domain.rank; i++) {
            if ((!nest->transposed.count || i == nest->row_dimension) &&
                nest->transposed.count < MAX_TRANSPOSED_LOADS &&
                spans(stage->domain.dims[i], lanes) && spans(across->operands[0], lanes) &&
                is_contiguous(graph->pool, load->operands[0], counter_of(graph->pool, stage, i))) {
                PUSH(graph->arena, &nest->transposed, load);
                nest->row_dimension = i;
                nest->rows = lanes;
                nest->vectors = vectors;
                break;
            }
        }
    }
}

// Neighbouring rows of a window share their loads, and several states hide an addition's latency.
static void plan_windows(Nest *nest) {
    const Node *stage = nest->stage;
    int across = nest->vectors.dimension;
    int last = stage->domain.rank - 1;
    int dimension = across == last ? last - 1 : last;
    int most = nest->machine->registers / 4 / stage->folds.count;
    if (dimension >= 0 && spans(stage->domain.dims[dimension], INDEPENDENT_STATES) && most > 1) {
        const Expr *extent = stage->domain.dims[dimension];
        nest->row_dimension = dimension;
        nest->rows = (int)ceil_divide(extent->value, ceil_divide(extent->value, most));
    } else if (across >= 0) {
        nest->columns = largest_divisor(stage->domain.dims[across], nest->vectors.lanes, most);
    }
}

// Each step of a scatter goes elsewhere, so it takes a wide run of columns with it. Two runs
// remain, for the threads.
static void plan_scatter(Nest *nest) {
    const Expr *extent = nest->stage->domain.dims[nest->vectors.dimension];
    int64_t vectors = expr_estimate(extent) / nest->vectors.lanes;
    nest->columns = largest_divisor(extent, nest->vectors.lanes,
                                    (int)smaller(larger(vectors / 2, 1), MAX_SCATTER_VECTORS));
    int before = nest->vectors.dimension - 1;
    if (before >= 0 && vectors <= MAX_SCATTER_VECTORS / 2) {
        const Expr *rows = nest->stage->domain.dims[before];
        nest->columns = largest_divisor(extent, nest->vectors.lanes, (int)larger(vectors, 1));
        int64_t most = smaller(expr_estimate(rows) / 2, MAX_SCATTER_VECTORS / nest->columns);
        nest->rows = largest_divisor(rows, 1, (int)larger(most, 1));
        nest->row_dimension = nest->rows > 1 ? before : -1;
    }
}

static void plan_reduction(Nest *nest, bool cheap) {
    const Node *stage = nest->stage;
    int last = stage->domain.rank - 1;
    int64_t vectors =
        expr_estimate(stage->steps.dims[nest->vectors.dimension]) / nest->vectors.lanes;
    int rows = (int)smaller(nest->vectors.lanes, nest->machine->registers / 4);
    if (cheap && last >= 0 &&
        (spans(stage->domain.dims[last], 2 * rows) || expr_is(stage->domain.dims[last], rows)) &&
        stage->folds.count == 1) {
        nest->row_dimension = last;
        nest->rows = rows;
        if (node_estimate(stage) > nest->machine->cache_bytes && vectors >= SPACED_ROW_VECTORS) {
            nest->row_spacing = stage->domain.dims[last]->value / rows;
        }
    } else if (cheap) {
        nest->columns = vectors >= 4 ? INDEPENDENT_STATES : (int)larger(vectors, 1);
    }
}

// Short dimensions that select between expressions. Unrolled, each point computes only its own.
// Those that pick one of many come before those that only test for a border.
static uint32_t find_selectors(const Node *stage, const ExprList *parts) {
    uint32_t selectors = 0;
    int64_t points = 1;
    for (int round = 0; round < 2; round++) {
        FOR_EACH (part, *parts) {
            const Expr *condition = (*part)->op == OP_SELECT ? (*part)->operands[0] : NULL;
            if (!condition || condition->uses || __builtin_popcount(condition->indices) != 1 ||
                (condition->indices & selectors) || (round == 0 && condition->op != OP_EQUAL)) {
                continue;
            }
            const Expr *extent = stage->domain.dims[__builtin_ctz(condition->indices)];
            if (expr_is_constant(extent) && extent->value <= MAX_SELECTOR_EXTENT &&
                points * extent->value <= MAX_UNROLLED_POINTS) {
                selectors |= condition->indices;
                points *= extent->value;
            }
        }
    }
    return selectors;
}

static bool is_plain_arithmetic(const ExprList *parts) {
    FOR_EACH (part, *parts) {
        if ((*part)->type != ELEMENT_INDEX && op_info((*part)->op)->cost > CHEAP_STAGE_COST) {
            return false;
        }
    }
    return true;
}

// Whether a window's steps are worth sharing among rows, though its epilogue is repeated for each.
static bool has_cheap_steps(Graph *graph, const Node *stage, const ExprList *parts) {
    ExprList steps = {0};
    FOR_EACH (fold, stage->folds) {
        expr_list_parts(graph->pool, (const Expr *[]){fold->item, fold->next}, 2, &steps);
    }
    return expr_cost(&steps) <= CHEAP_STAGE_COST / 2 && expr_cost(parts) <= 3 * CHEAP_STAGE_COST;
}

// Strands are rows where those are short, since a run of several vectors would be mostly tail.
static void plan_strands(Nest *nest, int strands) {
    Shape domain = nest->stage->domain;
    int across = nest->vectors.dimension;
    int64_t vectors = expr_estimate(domain.dims[across]) / nest->vectors.lanes;
    const Expr *rows = across > 0 ? domain.dims[across - 1] : NULL;
    if (rows && spans(rows, strands) && vectors < LONG_ROW_VECTORS &&
        (rows->value % strands == 0 || spans(rows, 4 * strands))) {
        nest->row_dimension = across - 1;
        nest->rows = strands;
    } else {
        nest->columns = (int)larger(smaller(vectors, strands), 1);
    }
    nest->interleaved = true;
}

static bool has_short_strides(ExprPool *pool, const Nest *nest, const ExprList *parts) {
    if (nest->vectors.op != OP_INDEX || nest->vectors.lanes == 1) {
        return false;
    }
    const Expr *across = counter_of(pool, nest->stage, nest->vectors.dimension);
    bool found = short_stride(pool, nest->stage->position.items[0], across) == 2;
    FOR_EACH (part, *parts) {
        found |= (*part)->op == OP_LOAD && short_stride(pool, (*part)->operands[0], across);
    }
    return found;
}

static int block_extent(const Nest *nest, int dimension) {
    if (nest->unrolled >> dimension & 1) {
        return (int)nest->stage->domain.dims[dimension]->value;
    }
    if (nest->vectors.op == OP_INDEX && dimension == nest->vectors.dimension) {
        return nest->vectors.lanes * nest->columns;
    }
    return dimension == nest->row_dimension ? nest->rows : 1;
}

Nest nest_plan(Graph *graph, const Machine *machine, Node *stage) {
    Nest nest = {stage, machine, .row_dimension = -1, .rows = 1, .row_spacing = 1, .columns = 1};
    ExprList parts = node_parts(graph, stage);
    bool is_map = stage->kind == NODE_COMPUTE && !stage->folds.count;
    nest.unrolled = is_map && is_plain_arithmetic(&parts) ? find_selectors(stage, &parts) : 0;
    nest.vectors = vectors_choose(graph, machine, stage, nest.unrolled);
    bool cheap = expr_cost(&parts) <= CHEAP_STAGE_COST;
    if (nest.vectors.op == OP_STEP) {
        plan_reduction(&nest, cheap);
    } else if (stage->folds.count && (cheap || has_cheap_steps(graph, stage, &parts))) {
        plan_windows(&nest);
    } else if (stage->kind == NODE_SCATTER && stage->steps.rank && nest.vectors.lanes > 1 &&
               cheap) {
        plan_scatter(&nest);
    } else if (is_map && !nest.unrolled && nest.vectors.lanes > 1 && cheap) {
        plan_transposition(graph, &nest, &parts);
    }
    if (is_map && !nest.unrolled && !nest.transposed.count && nest.vectors.lanes > 1 &&
        machine_strands(&parts) > 1) {
        plan_strands(&nest, machine_strands(&parts));
    }
    nest.shuffles = has_short_strides(graph->pool, &nest, &parts);
    nest.blocks = shape_of(graph, stage->domain.rank, stage->domain.dims);
    nest.block_cost = nest.vectors.cost;
    for (int i = 0; i < nest.blocks.rank; i++) {
        int extent = block_extent(&nest, i);
        if (!(nest.unrolled >> i & 1)) {
            nest.block_cost *= (double)smaller(extent, expr_estimate(nest.blocks.dims[i]));
        }
        nest.blocks.dims[i] =
            i == nest.row_dimension && nest.row_spacing > 1
                ? expr_plus(graph->pool, nest.blocks.dims[i], (1 - extent) * nest.row_spacing)
                : expr_ceil_divide(graph->pool, nest.blocks.dims[i], extent);
    }
    return nest;
}

const Expr **nest_shifted(Lowering *lowering, const Node *stage, const Expr *const *indices,
                          int dimension, const Expr *offset) {
    const Expr **shifted = shape_of(lowering->executable->graph, stage->domain.rank, indices).dims;
    if (dimension >= 0) {
        shifted[dimension] = expr_add(lowering->pool, shifted[dimension], offset);
    }
    return shifted;
}

static void emit_scatter(Lowering *lowering, const Node *stage, const Points *points) {
    const Expr *steps[MAX_LOOPS];
    Tiling whole = tiling_whole(stage->steps);
    int loops = tiling_open(lowering, &whole, expr_size(lowering->pool, 0), steps);
    FOR_EACH (point, *points) {
        lower_results(lowering, stage, (Bindings){point->indices, steps});
    }
    tiling_close(lowering, loops);
}

static void unroll(Lowering *lowering, const Node *stage, int dimension, Points *points) {
    Points old = *points;
    *points = (Points){0};
    FOR_EACH (point, old) {
        for (int64_t i = 0; i < stage->domain.dims[dimension]->value; i++) {
            Point next = {nest_shifted(lowering, stage, point->indices, dimension,
                                       expr_size(lowering->pool, i))};
            PUSH(lowering->kernel->arena, points, next);
        }
    }
}

// Stores the results of two points of a map at once, if they interleave as complex numbers do.
static bool store_pair(Lowering *lowering, const Nest *nest, const Point *pair) {
    ExprPool *pool = lowering->pool;
    const Node *stage = nest->stage;
    int lanes = nest->vectors.lanes;
    const Expr *lane = expr_counter(pool, OP_LANE, 0, expr_size(pool, lanes));
    Bindings points[] = {{pair[0].indices}, {pair[1].indices}};
    const Expr *address = expr_substitute(pool, stage->position.items[0], points[0]);
    if (lanes == 1 || lowering->mask || !expr_is(stage->guard, 1) ||
        short_stride(pool, address, lane) != 2 ||
        expr_substitute(pool, stage->position.items[0], points[1]) != expr_plus(pool, address, 1)) {
        return false;
    }
    address = expr_add(pool, expr_replace(pool, address, lane, expr_size(pool, 0)),
                       expr_counter(pool, OP_LANE, 0, expr_size(pool, 2 * (int64_t)lanes)));
    int picks[2 * MAX_LANES];
    for (int i = 0; i < 2 * lanes; i++) {
        picks[i] = (i / 2) + (i % 2 * lanes);
    }
    for (int i = 0; i < stage->results.count; i++) {
        Value halves[2];
        for (int j = 0; j < 2; j++) {
            const Expr *value = expr_substitute(pool, stage->values.items[i], points[j]);
            halves[j] = loop_splat(lowering->kernel, lower_expr(lowering, value), lanes);
        }
        lower_store(lowering, stage->results.items[i], address, stage->guard,
                    loop_shuffle(lowering->kernel, halves[0], halves[1], picks, 2 * lanes));
    }
    return true;
}

static void emit_points(Lowering *lowering, const Nest *nest, const Expr **origin) {
    ExprPool *pool = lowering->pool;
    const Node *stage = nest->stage;
    int lanes = nest->vectors.lanes;
    const Expr *lane = expr_counter(pool, OP_LANE, 0, expr_size(pool, lanes));
    Points points = {0};
    for (int row = 0; row < nest->rows; row++) {
        const Expr **start =
            nest_shifted(lowering, stage, origin, nest->row_dimension, expr_size(pool, row));
        for (int64_t column = 0; column < nest->columns; column++) {
            Point point = {nest_shifted(lowering, stage, start, nest->vectors.dimension,
                                        expr_plus(pool, lane, column * lanes))};
            points_add(lowering, stage, &points, point, lanes, false);
        }
    }
    assert(stage->domain.rank >= 0 && stage->domain.rank <= MAX_LOOPS);
    for (int i = stage->domain.rank - 1; i >= 0; i--) {
        if (nest->unrolled >> i & 1) {
            unroll(lowering, stage, i, &points);
        }
    }
    if (stage->folds.count) {
        points_sweep(lowering, stage, &points, &(Sweep){.loops = stage->steps, .across = -1});
    }
    if (stage->kind == NODE_SCATTER) {
        emit_scatter(lowering, stage, &points);
        return;
    }
    if (nest->interleaved) {
        Bindings strands[MAX_STRANDS];
        for (int i = 0; i < points.count; i++) {
            strands[i] = (Bindings){points.items[i].indices};
        }
        lower_interleaved(lowering, stage, strands, points.count);
        return;
    }
    for (int i = 0; i < points.count; i++) {
        const Point *point = &points.items[i];
        if (nest->unrolled && i + 1 < points.count && store_pair(lowering, nest, point)) {
            i++;
            continue;
        }
        lower_results(lowering, stage,
                      (Bindings){point->indices, .states = point_states(lowering, stage, point)});
    }
}

static void emit_masked(Lowering *lowering, const Nest *nest, const Expr **origin) {
    ExprPool *pool = lowering->pool;
    int across = nest->vectors.dimension;
    const Expr *lane = expr_counter(pool, OP_LANE, 0, expr_size(pool, nest->vectors.lanes));
    lowering->mask =
        expr_less(pool, expr_add(pool, origin[across], lane), nest->stage->domain.dims[across]);
    emit_points(lowering, nest, origin);
    lowering->mask = NULL;
}

// Where masks are dear, only the last block of a row pays for them, a vector at a time.
static void emit_with_tail(Lowering *lowering, const Nest *nest, const Expr **origin) {
    ExprPool *pool = lowering->pool;
    int across = nest->vectors.dimension;
    const Expr *start = origin[across];
    const Expr *extent = nest->stage->domain.dims[across];
    const Expr *full =
        expr_less(pool, expr_plus(pool, start, block_extent(nest, across) - 1), extent);
    if (nest->columns == 1 &&
        (expr_is_constant(full) || (nest->machine->cheap_masks && !nest->shuffles))) {
        emit_masked(lowering, nest, origin);
        return;
    }
    lower_if(lowering, full);
    emit_points(lowering, nest, origin);
    lower_else(lowering);
    Nest narrow = *nest;
    narrow.columns = 1;
    if (nest->columns > 1) {
        origin[across] = lower_for_range(lowering, start, extent, nest->vectors.lanes, extent);
    }
    emit_masked(lowering, &narrow, origin);
    tiling_close(lowering, 1 + (nest->columns > 1));
}

void nest_emit(Lowering *lowering, const Nest *nest, const Tiling *tiling, const Expr *tile) {
    ExprPool *pool = lowering->pool;
    const Node *stage = nest->stage;
    const Expr *origin[MAX_LOOPS];

    int loops = tiling_open(lowering, tiling, tile, origin);
    bool has_tail = false;
    for (int i = 0; i < stage->domain.rank; i++) {
        const Expr *extent = stage->domain.dims[i];
        int length = i == nest->row_dimension && nest->row_spacing > 1 ? 1 : block_extent(nest, i);
        origin[i] = expr_times(pool, origin[i], length);
        if (i == nest->row_dimension || (length > 1 && nest->transposed.count)) {
            // The last block steps back over its neighbour, whose results it writes again.
            origin[i] = expr_minimum(pool, origin[i], expr_plus(pool, extent, -length));
        } else {
            has_tail |= !expr_is(expr_remainder(pool, extent, expr_size(pool, length)), 0);
        }
    }
    if (nest->vectors.op == OP_STEP) {
        nest_emit_reduction(lowering, nest, origin);
    } else if (nest->transposed.count) {
        nest_emit_transposition(lowering, nest, origin);
    } else if (has_tail) {
        emit_with_tail(lowering, nest, origin);
    } else {
        emit_points(lowering, nest, origin);
    }
    tiling_close(lowering, loops);
}
