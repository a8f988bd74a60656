// Decides on a nest's vectors and blocks. The guess_ functions are the cost model, and the choose_
// functions say what else is valid.
#include "base/integer.h"
#include "compiler/cpu/schedule/nest.h"
#include "compiler/cpu/schedule/walk.h"
#include "compiler/graph/fold.h"
#include "compiler/graph/polynomial.h"

enum {
    // A stage that costs more than this is not repeated across a block.
    CHEAP_STAGE_COST = 24,
    MAX_SCATTER_VECTORS = 8,
    SPACED_ROW_VECTORS = 16,
    LONG_ROW_VECTORS = 64,
    MAX_SELECTOR_EXTENT = 6,
    MAX_UNROLLED_POINTS = 36,
    SEGMENTS_COST = 700, // of all the copies of a block
    UNROLLED_STEPS = 9,
    MIN_LANES = 4,
    FOLLOWED_STREAMS = 32, // that a processor fetches ahead by itself
    // The largest blocks that are valid: along one dimension, in vectors, and in instructions.
    MAX_BLOCK_EXTENT = 8,
    MAX_BLOCK_POINTS = 16,
    MAX_BLOCK_COST = 2400,
};

typedef struct {
    Graph *graph;
    const Machine *machine;
    Chooser *chooser;
    ExprList parts; // of the stage
    bool is_map, is_cheap;
} Planner;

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
static void find_transposition(const Planner *planner, Nest *nest) {
    Graph *graph = planner->graph;
    Node *stage = nest->stage;
    uint32_t scattering = 0;
    for (int i = 0; i < stage->domain.rank; i++) {
        const Expr *counter = counter_of(graph->pool, stage, i);
        scattering |= (uint32_t)!is_contiguous(graph->pool, stage->position.items[0], counter) << i;
    }
    Vectors vectors = vectors_choose(graph, planner->machine, stage, scattering);
    if (vectors.lanes == 1) {
        return;
    }
    int lanes = vectors.lanes;
    const Expr *across = counter_of(graph->pool, stage, vectors.dimension);
    FOR_EACH (part, planner->parts) {
        const Expr *load = *part;
        if (load->op != OP_LOAD || (load->operands[1]->uses & USES_TENSOR) ||
            (load->operands[0]->uses & USES_TENSOR) || !depends_on(load, across) ||
            is_contiguous(graph->pool, load->operands[0], across)) {
            continue;
        }
        for (int i = 0; i < stage->domain.rank; i++) {
            if ((!nest->transposed.count || i == nest->row_dimension) &&
                nest->transposed.count < MAX_TRANSPOSED_LOADS &&
                may_span(graph->pool, stage->domain.dims[i], lanes) &&
                may_span(graph->pool, across->operands[0], lanes) &&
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

// Whether windows of a fixed size may slide so far along a dynamic dimension.
static bool may_slide(ExprPool *pool, const Node *stage, int dimension, int rows) {
    const Expr *extent = stage->domain.dims[dimension];
    return !expr_is_constant(extent) && may_span(pool, extent, rows) &&
           expr_is_constant(shape_count(pool, stage->steps));
}

// Neighbouring rows of a window share their loads, and several states hide an addition's latency.
static void guess_windows(ExprPool *pool, const Machine *machine, Nest *nest) {
    const Node *stage = nest->stage;
    int across = nest->vectors.dimension;
    int last = stage->domain.rank - 1;
    int dimension = across == last ? last - 1 : last;
    const Expr *factors[2];
    int most = fold_factors(stage, factors) ? machine->multiply_adds
                                            : machine->registers / 4 / stage->folds.count;
    const Expr *extent = dimension < 0 ? NULL : stage->domain.dims[dimension];
    if (extent && most > 1 &&
        (spans(extent, machine->additions) || may_slide(pool, stage, dimension, most))) {
        nest->row_dimension = dimension;
        nest->rows = expr_is_constant(extent)
                         ? (int)ceil_divide(extent->value, ceil_divide(extent->value, most))
                         : most;
        if (across == last && stage->folds.items[0].next->type == ELEMENT_I32 &&
            spans(stage->domain.dims[last], machine->byte_window_vectors * nest->vectors.lanes)) {
            nest->columns = machine->byte_window_vectors;
        }
    } else if (across >= 0) {
        extent = stage->domain.dims[across];
        nest->columns = largest_divisor(extent, nest->vectors.lanes, most);
        if (nest->columns == 1 &&
            may_span(pool, extent, 2L * machine->additions * nest->vectors.lanes)) {
            nest->columns = (int)larger(smaller(most, machine->additions), 1);
        }
    }
}

// Each step of a scatter goes elsewhere, so it takes a wide run of columns with it. Two runs
// remain, for the threads.
static void guess_scatter(Nest *nest) {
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

static void guess_reduction(const Machine *machine, Nest *nest, bool cheap) {
    const Node *stage = nest->stage;
    int last = stage->domain.rank - 1;
    int64_t vectors =
        expr_estimate(stage->steps.dims[nest->vectors.dimension]) / nest->vectors.lanes;
    int rows = (int)smaller(nest->vectors.lanes, machine->registers / 4);
    if (cheap && last >= 0 &&
        (spans(stage->domain.dims[last], 2 * rows) || expr_is(stage->domain.dims[last], rows)) &&
        stage->folds.count == 1) {
        nest->row_dimension = last;
        nest->rows = rows;
        if (node_estimate(stage) > machine->cache_bytes && vectors >= SPACED_ROW_VECTORS) {
            nest->row_spacing = stage->domain.dims[last]->value / rows;
        }
    } else if (cheap) {
        nest->columns = (int)smaller(larger(vectors, 1), machine->additions);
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

// Rows are interleaved where those are short, since a run of several vectors would be mostly tail.
static void guess_interleaving(Nest *nest, int interleave) {
    Shape domain = nest->stage->domain;
    int across = nest->vectors.dimension;
    int64_t vectors = expr_estimate(domain.dims[across]) / nest->vectors.lanes;
    const Expr *rows = across > 0 ? domain.dims[across - 1] : NULL;
    if (rows && spans(rows, interleave) && vectors < LONG_ROW_VECTORS &&
        (rows->value % interleave == 0 || spans(rows, 4 * interleave))) {
        nest->row_dimension = across - 1;
        nest->rows = interleave;
    } else {
        nest->columns = (int)larger(smaller(vectors, interleave), 1);
    }
    nest->interleaved = true;
}

// A short row that is padded, as a panel's is, takes one block: a loop would test at each vector.
static void guess_padded_row(const Planner *planner, Nest *nest) {
    const Expr *across = counter_of(planner->graph->pool, nest->stage, nest->vectors.dimension);
    const Expr *extent = nest->stage->domain.dims[nest->vectors.dimension];
    int lanes = nest->vectors.lanes;
    bool is_short = spans(extent, lanes) && extent->value % lanes == 0 &&
                    extent->value / lanes <= MAX_BLOCK_EXTENT;
    FOR_EACH (part, planner->parts) {
        if (is_short && (*part)->op == OP_LOAD && depends_on((*part)->operands[1], across)) {
            nest->columns = (int)(extent->value / lanes);
        }
    }
}

static bool has_short_strides(ExprPool *pool, const Nest *nest, const ExprList *parts) {
    if (nest->vectors.op != OP_INDEX || nest->vectors.lanes == 1) {
        return false;
    }
    const Expr *across = counter_of(pool, nest->stage, nest->vectors.dimension);
    bool found = short_stride(pool, nest->stage->position.items[0], across) > 1;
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
static int64_t segment_end(ExprPool *pool, const Nest *nest, const ExprList *parts, int64_t block) {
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

static void choose_segments(const Planner *planner, Nest *nest) {
    ExprPool *pool = planner->graph->pool;
    const ExprList *parts = &planner->parts;
    int last = nest->blocks.rank - 1;
    if (last < 0 || nest->vectors.dimension != last || nest->unrolled || nest->transposed.count ||
        !expr_is_constant(nest->blocks.dims[last])) {
        return;
    }
    int64_t most =
        smaller(SEGMENTS_COST / (expr_cost(parts) + 1) / nest->rows / nest->columns, MAX_SEGMENTS);
    int count = 0;
    int64_t end = 0;
    for (; count < most && end < nest->blocks.dims[last]->value; count++) {
        end = nest->segment_ends[count] = segment_end(pool, nest, parts, end);
    }
    if (end == nest->blocks.dims[last]->value && count > 1 &&
        choose_flag(planner->chooser, "split_loop", true)) {
        nest->segment_count = count;
    }
}

// The last dimensions, if together they are narrower than any vector, or are whole only together.
// Vectors then run along the dimension before them, and are interleaved in registers.
static uint32_t find_short_axes(const Planner *planner, const Node *stage) {
    ExprPool *pool = planner->graph->pool;
    int outer = stage->domain.rank - 1;
    int64_t points = 1;
    for (; outer > 0 && expr_is_constant(stage->domain.dims[outer]) && points < MIN_LANES &&
           stage->domain.dims[outer]->value * points <= MIN_LANES;
         outer--) {
        points *= stage->domain.dims[outer]->value;
    }
    int last = stage->domain.rank - 1;
    if (points < 2 || expr_is(stage->domain.dims[last], MIN_LANES)) {
        return 0;
    }
    const Expr *counter = counter_of(pool, stage, outer);
    bool whole = short_stride(pool, stage->position.items[0], counter) == points;
    FOR_EACH (part, planner->parts) {
        const Expr *address = (*part)->op == OP_LOAD ? (*part)->operands[0] : NULL;
        whole &= !address || !depends_on(address, counter) ||
                 is_contiguous(pool, address, counter) || short_stride(pool, address, counter);
    }
    if (whole && may_span(pool, stage->domain.dims[outer], MIN_LANES)) {
        return (2U << last) - (2U << outer);
    }
    return expr_is(stage->domain.dims[last], 2) ? 1U << last : 0;
}

static void choose_unrolled_axes(const Planner *planner, Nest *nest) {
    const Node *stage = nest->stage;
    if (!planner->is_map || !is_plain_arithmetic(&planner->parts)) {
        return;
    }
    uint32_t axes = find_selectors(stage, &planner->parts);
    axes = axes ? axes : find_short_axes(planner, stage);
    nest->unrolled = axes && choose_flag(planner->chooser, "unroll_short_axes", true) ? axes : 0;
}

// "i2" is dimension 2 of the domain, and "k0" the first of the steps.
static const char *axis_name(const Planner *planner, Op op, int dimension) {
    return dimension < 0
               ? "none"
               : arena_format(planner->graph->arena, "%c%d", op == OP_STEP ? 'k' : 'i', dimension);
}

// A map of bytes or 16-bit integers alone fills its vectors with more of them, where its rows are
// that long and need no masks.
static int count_narrow_lanes(const Planner *planner, const Nest *nest) {
    ExprPool *pool = planner->graph->pool;
    const Node *stage = nest->stage;
    if (!planner->is_map || nest->vectors.lanes == 1) {
        return nest->vectors.lanes;
    }
    const Expr *across = counter_of(pool, stage, nest->vectors.dimension);
    bool is_plain =
        is_contiguous(pool, stage->position.items[0], across) && !depends_on(stage->guard, across);
    int bytes = 1;
    FOR_EACH (each, planner->parts) {
        const Expr *part = *each;
        if (part->type == ELEMENT_INDEX || !depends_on(part, across)) {
            continue;
        }
        bytes = (int)larger(bytes, element_info(part->type)->bytes);
        is_plain &= element_info(part->type)->kind != KIND_FLOAT && part->type != ELEMENT_I1 &&
                    (part->op == OP_LOAD ? is_contiguous(pool, part->operands[0], across)
                                         : part->operands[0]->type != ELEMENT_INDEX);
    }
    FOR_EACH (result, stage->results) {
        bytes = (int)larger(bytes, element_info((*result)->type)->bytes);
    }
    int lanes = planner->machine->vector_bytes / bytes;
    while (lanes > nest->vectors.lanes && !(is_plain && spans(across->operands[0], lanes))) {
        lanes /= 2;
    }
    return (int)larger(lanes, nest->vectors.lanes);
}

static void choose_vectors(const Planner *planner, Nest *nest, const VectorsList *list) {
    Options options = {0};
    FOR_EACH (each, *list) {
        PUSH(planner->graph->arena, &options,
             (Option){axis_name(planner, each->op, each->dimension), each->cost});
    }
    Vectors vectors = list->items[choose_option(planner->chooser, "vector_axis",
                                                vectors_cheapest(list), options)];
    nest->vectors = vectors;
    int lanes = count_narrow_lanes(planner, nest);
    nest->vectors.lanes =
        (int)choose_power_of_two(planner->chooser, "lanes", lanes, MIN_LANES, lanes);
    nest->vectors.cost *= (double)vectors.lanes / nest->vectors.lanes;
}

static bool choose_transposition(const Planner *planner, Nest *nest, bool guess) {
    Nest turned = *nest;
    find_transposition(planner, &turned);
    if (!turned.transposed.count || !choose_flag(planner->chooser, "transpose", guess)) {
        return false;
    }
    *nest = turned;
    bool has_many_streams =
        expr_estimate(nest->stage->domain.dims[nest->vectors.dimension]) > FOLLOWED_STREAMS ||
        nest->stage->domain.rank > 2;
    for (int i = 0; i < nest->transposed.count; i++) {
        int bytes = element_info(nest->transposed.items[i]->type)->bytes;
        bool large =
            shape_estimate(nest->stage->domain) / 8 > planner->machine->cache_bytes / bytes;
        nest->prefetched |= (uint32_t)(large && has_many_streams) << i;
    }
    bool prefetches = choose_flag(planner->chooser, "prefetch", nest->prefetched);
    if (prefetches != (nest->prefetched != 0)) {
        nest->prefetched = prefetches ? UINT32_MAX : 0;
    }
    return true;
}

static void guess_block(const Planner *planner, Nest *nest) {
    const Node *stage = nest->stage;
    bool has_vectors = nest->vectors.lanes > 1;
    if (nest->vectors.op == OP_STEP) {
        guess_reduction(planner->machine, nest, planner->is_cheap);
    } else if (nest->walks && has_vectors) {
        int64_t vectors = stage->domain.dims[nest->vectors.dimension]->max / nest->vectors.lanes;
        nest->columns = (int)larger(smaller(vectors, WALK_VECTORS), 1);
    } else if (stage->folds.count &&
               (planner->is_cheap || has_cheap_steps(planner->graph, stage, &planner->parts))) {
        guess_windows(planner->graph->pool, planner->machine, nest);
    } else if (stage->kind == NODE_SCATTER && stage->steps.rank && has_vectors &&
               planner->is_cheap) {
        guess_scatter(nest);
    } else if (planner->is_map && !nest->unrolled && has_vectors &&
               machine_interleave(&planner->parts) > 1) {
        guess_interleaving(nest, machine_interleave(&planner->parts));
    } else if (planner->is_map && planner->is_cheap && has_vectors &&
               stage->results.items[0]->padded) {
        guess_padded_row(planner, nest);
    }
}

// Fills in the numbers of rows above 1 that a block may have along a dimension, and returns how
// many there are. The last block of a scatter must not step back over its neighbour, and the rows
// of a reduction end as the lanes of one vector.
static int list_rows(const Nest *nest, int dimension, int64_t most_points,
                     int64_t rows[MAX_BLOCK_EXTENT]) {
    const Expr *extent = nest->stage->domain.dims[dimension];
    bool reduces = nest->vectors.op == OP_STEP;
    if ((!reduces && dimension == nest->vectors.dimension) || nest->unrolled >> dimension & 1) {
        return 0;
    }
    int count = 0;
    for (int each = 2; each <= smaller(most_points, MAX_BLOCK_EXTENT) && spans(extent, each);
         each++) {
        if (reduces ? nest->vectors.lanes % each == 0
                    : nest->stage->kind != NODE_SCATTER || extent->value % each == 0) {
            rows[count++] = each;
        }
    }
    return count;
}

static void choose_rows(const Planner *planner, Nest *nest, int64_t most_points) {
    Arena *arena = planner->graph->arena;
    int64_t rows[MAX_BLOCK_EXTENT];
    int dimensions[MAX_LOOPS + 1] = {0};
    Options options = {0};
    int guess = 0;
    for (int i = -1; i < nest->stage->domain.rank; i++) {
        if (i < 0 || i == nest->row_dimension || list_rows(nest, i, most_points, rows)) {
            guess = i == nest->row_dimension ? options.count : guess;
            dimensions[options.count] = i;
            PUSH(arena, &options, (Option){axis_name(planner, OP_INDEX, i)});
        }
    }
    int taken = options.count > 1 ? choose_option(planner->chooser, "row_axis", guess, options) : 0;
    int dimension = nest->row_dimension = dimensions[taken];
    int count = dimension < 0 ? 0 : list_rows(nest, dimension, most_points, rows);
    if (taken != guess) {
        nest->rows = count ? (int)rows[count / 2] : 1;
    }
    nest->rows = (int)choose_among(planner->chooser, "rows", nest->rows, rows, count);
    int64_t spacing = dimension < 0 ? 1 : nest->stage->domain.dims[dimension]->value / nest->rows;
    bool spaces = nest->vectors.op == OP_STEP && spacing > 1 &&
                  choose_flag(planner->chooser, "spaced_rows", nest->row_spacing > 1);
    nest->row_spacing = spaces ? spacing : 1;
}

static void choose_block(const Planner *planner, Nest *nest) {
    const Node *stage = nest->stage;
    int64_t cost = expr_cost(&planner->parts) + 1;
    for (int i = 0; i < stage->domain.rank; i++) {
        cost *= nest->unrolled >> i & 1 ? larger(stage->domain.dims[i]->value, 1) : 1;
    }
    int64_t most_points = smaller(MAX_BLOCK_COST / cost, MAX_BLOCK_POINTS);
    guess_block(planner, nest);
    int64_t guessed_points = (int64_t)nest->rows * nest->columns;
    choose_rows(planner, nest, most_points);
    if (nest->vectors.lanes > 1) {
        Shape shape = nest->vectors.op == OP_STEP ? stage->steps : stage->domain;
        int64_t vectors = shape.dims[nest->vectors.dimension]->max / nest->vectors.lanes;
        int64_t most = smaller(smaller(vectors, most_points / nest->rows), MAX_BLOCK_EXTENT);
        int64_t guess = smaller(nest->columns, larger(guessed_points / nest->rows, 1));
        nest->columns = (int)choose_power_of_two(planner->chooser, "vectors", guess, 1, most);
    }
    if (planner->is_map && !nest->unrolled && nest->rows * nest->columns > 1) {
        nest->interleaved = choose_flag(planner->chooser, "interleave", nest->interleaved);
    }
}

// Short strides are fast only without a mask, and so are blocks of several rows that miss the
// cache.
static void choose_masks(const Planner *planner, Nest *nest) {
    ExprPool *pool = planner->graph->pool;
    if (nest->vectors.op == OP_STEP || nest->vectors.lanes == 1 || nest->columns > 1) {
        return;
    }
    const Expr *extent = nest->stage->domain.dims[nest->vectors.dimension];
    if (extent->max > nest->vectors.lanes &&
        !expr_is(expr_remainder(pool, extent, expr_size(pool, nest->vectors.lanes)), 0)) {
        bool guess = planner->machine->cheap_masks && nest->rows == 1 &&
                     !has_short_strides(pool, nest, &planner->parts);
        nest->always_masked = choose_flag(planner->chooser, "always_mask", guess);
    }
}

// For vectors across the domain: how each block runs its steps.
static void choose_steps(const Planner *planner, Nest *nest) {
    ExprPool *pool = planner->graph->pool;
    const Node *stage = nest->stage;
    bool has_border = false;
    FOR_EACH (part, planner->parts) {
        const Expr *guard = (*part)->op == OP_LOAD ? (*part)->operands[1] : NULL;
        has_border |= guard && guard->steps && guard->indices;
    }
    nest->has_interior = has_border && choose_flag(planner->chooser, "interior", true);
    // Only the limits that unroll more or fewer loops than the guess are worth having.
    int points = nest->rows * nest->columns;
    Unrolling guess = {UNROLLED_STEPS, planner->machine->unrolled_cost};
    Unrolling none = {1, guess.cost};
    Unrolling more = {4 * guess.steps, MAX_BLOCK_COST};
    int rank = unrolled_rank(pool, stage, points, guess);
    int64_t limits[] = {unrolled_rank(pool, stage, points, none) < rank ? none.steps : guess.steps,
                        unrolled_rank(pool, stage, points, more) > rank ? more.steps : guess.steps};
    int64_t steps = choose_among(planner->chooser, "unroll_limit", guess.steps, limits, 2);
    nest->unrolling = steps == more.steps ? more : (Unrolling){steps, guess.cost};
}

static void count_blocks(Graph *graph, Nest *nest) {
    nest->blocks = shape_of(graph, nest->stage->domain.rank, nest->stage->domain.dims);
    nest->block_cost = nest->vectors.cost;
    for (int i = 0; i < nest->blocks.rank; i++) {
        int extent = nest_block_extent(nest, i);
        if (!(nest->unrolled >> i & 1)) {
            nest->block_cost *= (double)smaller(extent, expr_estimate(nest->blocks.dims[i]));
        }
        nest->blocks.dims[i] =
            i == nest->row_dimension && nest->row_spacing > 1
                ? expr_plus(graph->pool, nest->blocks.dims[i], (1 - extent) * nest->row_spacing)
                : expr_ceil_divide(graph->pool, nest->blocks.dims[i], extent);
    }
}

Nest nest_plan(Graph *graph, const Machine *machine, Node *stage, Chooser *chooser) {
    Planner planner = {graph, machine, chooser, node_parts(graph, stage)};
    planner.is_map = stage->kind == NODE_COMPUTE && !stage->folds.count;
    planner.is_cheap = expr_cost(&planner.parts) <= CHEAP_STAGE_COST;
    Nest nest = {stage, .row_dimension = -1, .rows = 1, .row_spacing = 1, .columns = 1};
    nest.walks = is_walk(graph->pool, stage);
    choose_unrolled_axes(&planner, &nest);
    VectorsList list = vectors_list(graph, machine, stage, nest.unrolled);
    bool has_vectors = list.items[vectors_cheapest(&list)].lanes > 1;
    if (!planner.is_map || nest.unrolled ||
        !choose_transposition(&planner, &nest, has_vectors && planner.is_cheap)) {
        choose_vectors(&planner, &nest, &list);
        choose_block(&planner, &nest);
        choose_masks(&planner, &nest);
    }
    if (stage->folds.count && nest.vectors.op == OP_INDEX && !nest.walks) {
        choose_steps(&planner, &nest);
    }
    count_blocks(graph, &nest);
    if (planner.is_map) {
        choose_segments(&planner, &nest);
    }
    return nest;
}
