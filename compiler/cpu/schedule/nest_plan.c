// Chooses the shape of a nest's blocks.
#include "base/integer.h"
#include "compiler/cpu/schedule/nest.h"
#include "compiler/graph/fold.h"
#include "compiler/graph/polynomial.h"

enum {
    // A stage that costs more than this is not repeated across a block.
    CHEAP_STAGE_COST = 24,
    PRODUCT_STATES = 8, // two multiply-adds start in a cycle, and take four
    MAX_SCATTER_VECTORS = 8,
    SPACED_ROW_VECTORS = 16,
    LONG_ROW_VECTORS = 64,
    MAX_SELECTOR_EXTENT = 6,
    MAX_UNROLLED_POINTS = 36,
    PIECES_COST = 700, // of all the copies of a block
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
    const Expr *factors[2];
    int most = fold_factors(stage, factors) ? PRODUCT_STATES
                                            : nest->machine->registers / 4 / stage->folds.count;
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

int nest_block_extent(const Nest *nest, int dimension) {
    if (nest->unrolled >> dimension & 1) {
        return (int)nest->stage->domain.dims[dimension]->value;
    }
    if (nest->vectors.op == OP_INDEX && dimension == nest->vectors.dimension) {
        return nest->vectors.lanes * nest->columns;
    }
    return dimension == nest->row_dimension ? nest->rows : 1;
}

// The first position along `counter` at which a comparison changes, or 0.
static int64_t turning_point(ExprPool *pool, const Expr *test, const Expr *counter) {
    if (test->op != OP_LESS || test->operands[0]->type != ELEMENT_INDEX) {
        return 0;
    }
    const Expr *difference = expr_subtract(pool, test->operands[0], test->operands[1]);
    const Expr *rising = expr_subtract(pool, difference, counter);
    const Expr *falling = expr_add(pool, difference, counter);
    if (expr_is_constant(rising)) {
        return -rising->value;
    }
    return expr_is_constant(falling) ? falling->value + 1 : 0;
}

// The first block after `block` that is on another side of some test, or lies across one.
static int64_t piece_end(ExprPool *pool, const Nest *nest, const ExprList *parts, int64_t block) {
    int last = nest->blocks.rank - 1;
    int length = nest_block_extent(nest, last);
    int64_t end = nest->blocks.dims[last]->value;
    FOR_EACH (part, *parts) {
        int64_t point = turning_point(pool, *part, counter_of(pool, nest->stage, last));
        if (point > block * length) {
            end = smaller(end, larger(point / length, block + 1));
        }
    }
    return end;
}

static void plan_pieces(ExprPool *pool, Nest *nest, const ExprList *parts) {
    int last = nest->blocks.rank - 1;
    if (last < 0 || nest->vectors.dimension != last || nest->unrolled || nest->transposed.count ||
        !expr_is_constant(nest->blocks.dims[last])) {
        return;
    }
    int64_t most =
        smaller(PIECES_COST / (expr_cost(parts) + 1) / nest->rows / nest->columns, MAX_PIECES);
    int count = 0;
    int64_t end = 0;
    for (; count < most && end < nest->blocks.dims[last]->value; count++) {
        end = nest->piece_ends[count] = piece_end(pool, nest, parts, end);
    }
    nest->piece_count = end == nest->blocks.dims[last]->value ? count : 0;
}

Nest nest_plan(Graph *graph, const Machine *machine, Node *stage) {
    Nest nest = {stage, machine, .row_dimension = -1, .rows = 1, .row_spacing = 1, .columns = 1};
    ExprList parts = node_parts(graph, stage);
    bool is_map = stage->kind == NODE_COMPUTE && !stage->folds.count;
    nest.unrolled = is_map && is_plain_arithmetic(&parts) ? find_selectors(stage, &parts) : 0;
    int last = stage->domain.rank - 1;
    if (is_map && !nest.unrolled && last > 0 && expr_is(stage->domain.dims[last], 2) &&
        is_plain_arithmetic(&parts)) {
        nest.unrolled = 1U << last; // its two halves are interleaved in registers
    }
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
        int extent = nest_block_extent(&nest, i);
        if (!(nest.unrolled >> i & 1)) {
            nest.block_cost *= (double)smaller(extent, expr_estimate(nest.blocks.dims[i]));
        }
        nest.blocks.dims[i] =
            i == nest.row_dimension && nest.row_spacing > 1
                ? expr_plus(graph->pool, nest.blocks.dims[i], (1 - extent) * nest.row_spacing)
                : expr_ceil_divide(graph->pool, nest.blocks.dims[i], extent);
    }
    if (is_map) {
        plan_pieces(graph->pool, &nest, &parts);
    }
    return nest;
}
