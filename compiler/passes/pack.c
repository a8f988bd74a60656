// A contraction runs on a CPU as tiles of rows by columns, held in registers. The right factor is
// read a vector of columns at a time, so it is copied into panels: all the steps of a tile's
// columns, one after another. For weights, the device does that once.
#include "base/integer.h"
#include "compiler/graph/fold.h"
#include "compiler/graph/polynomial.h"
#include "compiler/passes/left_factor.h"
#include "compiler/passes/passes.h"
#include "compiler/schedule/cpu/vectors.h"

enum {
    MAX_TILE_VECTORS = 8,
    // A right factor that changes between calls is worth copying for this many rows, even where
    // it could be read in place; and for fewer, if it is too large for the first level of cache.
    REPACKED_ROWS = 192,
    LARGE_REPACKED_ROWS = 32,
    LARGE_FACTOR_ELEMENTS = 32 << 10,
    SCATTERED_STORE_CYCLES = 8,
    STREAMED_VECTOR_CYCLES = 3,
    MIN_PACKED_ROWS = 4,
    MIN_FITTED_ROWS = 16,
    MIN_STREAMED_STEPS = 128,
};

typedef struct {
    Graph *graph;
    const Machine *machine;
    bool multiplies_bytes;
    // By tensor id: the block that defines it and, if that is a loop's, the one that has the loop.
    const Block **homes;
    Block **outsides;
} Packer;

// One way to run a contraction.
typedef struct {
    int column; // the dimension
    const Expr *left, *right;
    uint32_t row_dimensions;
    int64_t rows;
    int64_t fitted_rows; // a static number that divides the rows, or 0

    Tile tile;
    bool packs;
    bool hoists;   // the right factor is the same in each trip of a loop, and is packed before it
    bool reused;   // that, or it is the same in each call
    bool wasteful; // it would copy in every call what few rows use
    double cycles;
} Choice;

static const Expr *without_conversions(const Expr *factor) {
    while (factor->op == OP_CONVERT && factor->operands[0]->type != ELEMENT_INDEX) {
        factor = factor->operands[0];
    }
    return factor;
}

static bool is_contiguous_load(ExprPool *pool, const Expr *factor, const Expr *counter) {
    const Expr *load = without_conversions(factor);
    return load->op == OP_LOAD && is_contiguous(pool, load->operands[0], counter);
}

static double larger_of(double a, double b) {
    return a > b ? a : b;
}

// In tiles of full height.
static double count_row_tiles(const Node *node, const Choice *choice, int rows, int vectors) {
    int64_t known = choice->fitted_rows ? choice->fitted_rows : choice->rows;
    int64_t tiles = ceil_divide(known, rows);
    double spare = (double)((tiles * rows) - known);
    if (!choice->fitted_rows) {
        // Lengths are often round numbers, as the estimate is, and else any.
        spare = (spare + (0.25 * rows)) / 2;
    }
    if (machine_mixes_heights(rows, vectors, shape_estimate(node->steps)) &&
        spare < (double)tiles) {
        spare *= 0.25; // what the shorter tiles lose by their loads
    }
    return (double)choice->rows * (1 + (spare / (double)known)) / rows;
}

static double tile_cycles(const Node *node, const Choice *choice, int rows, int vectors,
                          int lanes) {
    int64_t columns = expr_estimate(node->domain.dims[choice->column]);
    int64_t batch = larger(shape_estimate(node->domain) / columns / choice->rows, 1);
    int64_t panels = batch * ceil_divide(columns, (int64_t)vectors * lanes);
    double row_tiles = count_row_tiles(node, choice, rows, vectors);
    // The panel streams in from memory meanwhile, and the two mostly overlap.
    double step = larger_of(row_tiles, 1) * machine_tile_cycles(rows, vectors);
    double streaming = STREAMED_VECTOR_CYCLES * (double)vectors;
    step = larger_of(step, streaming) + (0.1 * (step + streaming - larger_of(step, streaming)));
    if (row_tiles <= 2) {
        // The panels are all that threads can share out.
        step *= (double)(round_up(panels, 2) + round_up(panels, 4)) / (double)(2 * panels);
    }
    return step * (double)panels * (double)shape_estimate(node->steps);
}

static void choose_tile(const Packer *packer, const Node *node, Choice *choice) {
    int lanes = machine_lanes(packer->machine, node);

    int64_t most_rows = choice->fitted_rows ? choice->fitted_rows : INT32_MAX;
    for (int vectors = 1; vectors <= MAX_TILE_VECTORS; vectors++) {
        for (int rows = 1;
             rows <= smaller(most_rows, machine_tile_rows(packer->machine, node, vectors));
             rows++) {
            double cycles = tile_cycles(node, choice, rows, vectors, lanes);
            if (!choice->tile.rows || cycles < choice->cycles) {
                choice->tile = (Tile){rows, vectors * lanes};
                choice->cycles = cycles;
            }
        }
    }
}

// Where some sizes are dynamic, the tile suits the static ones: a batch is often 1.
static void find_rows(const Node *node, Choice *choice) {
    int64_t known = 1;
    choice->rows = 1;
    for (int i = 0; i < node->domain.rank; i++) {
        const Expr *extent = node->domain.dims[i];
        if (!(choice->right->indices >> i & 1)) {
            choice->row_dimensions |= 1U << i;
            choice->rows *= expr_estimate(extent);
            known *= polynomial_divisor(extent);
        }
    }
    choice->fitted_rows = known >= MIN_FITTED_ROWS || known == choice->rows ? known : 0;
}

static bool is_loop_invariant(const Packer *packer, const Node *node, const Choice *choice) {
    int id = node->results.items[0]->id;
    if (!packer->outsides[id]) {
        return false;
    }
    ExprList parts = {0};
    expr_list_parts(packer->graph->pool, &choice->right, 1, &parts);
    FOR_EACH (part, parts) {
        if ((*part)->op == OP_SYMBOL ||
            ((*part)->tensor && packer->homes[(*part)->tensor->id] == packer->homes[id])) {
            return false;
        }
    }
    return expr_is_constant(shape_count(packer->graph->pool, node->steps));
}

static Choice weigh(const Packer *packer, const Node *node, Choice choice) {
    ExprPool *pool = packer->graph->pool;
    const Expr *extent = node->domain.dims[choice.column];
    const Expr *column = expr_counter(pool, OP_INDEX, choice.column, extent);
    find_rows(node, &choice);

    choose_tile(packer, node, &choice);
    choice.hoists = is_loop_invariant(packer, node, &choice);
    choice.reused = choice.hoists || expr_is_fixed(pool, choice.right);
    bool contiguous = is_contiguous_load(pool, choice.right, column);
    // Read in place, the last panel steps back over its neighbour.
    bool whole_panels = extent->min >= choice.tile.columns;
    bool large =
        shape_estimate(node->steps) > LARGE_FACTOR_ELEMENTS / larger(expr_estimate(extent), 1);
    choice.packs = choice.reused || !contiguous || !whole_panels ||
                   choice.rows >= (large ? LARGE_REPACKED_ROWS : REPACKED_ROWS);
    if (choice.packs && !choice.reused) {
        choice.wasteful = choice.rows < MIN_PACKED_ROWS;
        choice.cycles +=
            (double)node_estimate(node) / (double)choice.rows * (contiguous ? 0.2 : 0.5);
    }
    if (!choice.reused && expr_is_fixed(pool, choice.left)) {
        int lanes = machine_lanes(packer->machine, node);
        // The weights then stream in from memory as they lie.
        choice.cycles += STREAMED_VECTOR_CYCLES * (double)node_estimate(node) /
                         (double)(expr_estimate(extent) * lanes);
        choice.cycles *= expr_is_constant(extent) ? 1 : lanes; // it may be a batch of 1
    }
    if (!is_contiguous(pool, node->position.items[0], column)) {
        choice.cycles += SCATTERED_STORE_CYCLES * (double)shape_estimate(node->domain);
    }
    return choice;
}

// The cycles of taking vectors along the steps, which needs no copy. Negative if that cannot be.
static double dot_product_cycles(const Packer *packer, const Node *node, const Expr *factors[2]) {
    ExprPool *pool = packer->graph->pool;
    int last = node->steps.rank - 1;
    const Expr *step = expr_counter(pool, OP_STEP, last, node->steps.dims[last]);
    if (!is_contiguous_load(pool, factors[0], step) ||
        !is_contiguous_load(pool, factors[1], step)) {
        return -1;
    }
    int64_t length = expr_estimate(node->steps.dims[last]);
    double vectors = (double)node_estimate(node) / (double)length *
                     (double)ceil_divide(length, machine_lanes(packer->machine, node));
    return (1.5 * vectors) + (3.0 * (double)shape_estimate(node->domain));
}

static bool choose(const Packer *packer, const Node *node, Choice *best) {
    const Expr *factors[2];
    if (node->kind != NODE_COMPUTE || !fold_factors(node, factors) || node_estimate(node) == 0 ||
        node->steps.rank == 0 || node->domain.rank + node->steps.rank >= MAX_LOOPS - 4 ||
        element_info(factors[0]->type)->bytes < 4 || factors[0]->type == ELEMENT_INDEX ||
        expr_is_constant(factors[0]) || expr_is_constant(factors[1])) {
        return false;
    }
    for (int column = node->domain.rank - 1; column >= 0; column--) {
        for (int side = 0; side < 2; side++) {
            Choice choice = {column, factors[1 - side], factors[side]};
            if ((choice.right->indices & ~choice.left->indices) >> column & 1) {
                choice = weigh(packer, node, choice);
                bool better = !best->right || choice.cycles < best->cycles;
                *best = better && !choice.wasteful ? choice : *best;
            }
        }
    }
    double dots = dot_product_cycles(packer, node, factors);
    return best->right && (dots < 0 || best->cycles < dots);
}

// Puts the batch first, then the rows, then the columns.
static void order_dimensions(Graph *graph, Node *node, const Choice *choice) {
    const Expr *dims[MAX_LOOPS];
    const Expr *counters[MAX_LOOPS];
    int rank = 0;
    for (int wanted = 0; wanted < 3; wanted++) {
        for (int i = 0; i < node->domain.rank; i++) {
            if ((i == choice->column ? 2 : (int)(choice->row_dimensions >> i & 1)) == wanted) {
                dims[rank] = node->domain.dims[i];
                counters[i] = expr_counter(graph->pool, OP_INDEX, rank, dims[rank]);
                rank++;
            }
        }
    }
    node->folds.items[0].item = expr_multiply(graph->pool, choice->left, choice->right);
    replace_dimensions(graph, node, OP_INDEX, shape_of(graph, rank, dims), counters);
}

// A loop's counter that picks one layer of stacked weights, or NULL. All layers are packed ahead.
static const Expr *layer_counter(Graph *graph, const Node *node, const Expr *load, int64_t packed) {
    if (load->op != OP_LOAD || !tensor_is_fixed(load->tensor) ||
        load->operands[0]->uses != USES_SYMBOL ||
        !expr_is_constant(shape_count(graph->pool, node->steps))) {
        return NULL;
    }
    ExprList parts = {0};
    expr_list_parts(graph->pool, &load, 1, &parts);
    FOR_EACH (part, parts) {
        if ((*part)->op == OP_SYMBOL && (*part)->min == 0 &&
            (*part)->max < 2 * shape_estimate(load->tensor->shape) / packed) {
            return *part;
        }
    }
    return NULL;
}

// The dimensions of the packed tensor, with the place of the contraction's element along each.
typedef struct {
    const Expr *dims[MAX_LOOPS];
    const Expr *position[MAX_LOOPS];
    int rank;
} Layout;

static const Expr *add_dimension(ExprPool *pool, Layout *layout, const Expr *extent,
                                 const Expr *place) {
    layout->dims[layout->rank] = extent;
    layout->position[layout->rank] = place;
    return expr_counter(pool, OP_INDEX, layout->rank++, extent);
}

// Swaps a packing's panels with its steps, so that it reads whole rows of its source in order.
static void copy_by_steps(Graph *graph, Node *packing) {
    int panel = packing->domain.rank - 3;
    if (panel < 0) {
        return;
    }
    Shape shape = shape_of(graph, packing->domain.rank, packing->domain.dims);
    shape.dims[panel] = packing->domain.dims[panel + 1];
    shape.dims[panel + 1] = packing->domain.dims[panel];
    const Expr **counters = shape_counters(graph->pool, OP_INDEX, shape);
    const Expr *step = counters[panel];
    counters[panel] = counters[panel + 1];
    counters[panel + 1] = step;
    replace_dimensions(graph, packing, OP_INDEX, shape, counters);
}

// Adds the node that packs `source`, and returns the load that takes its place.
static const Expr *pack(Graph *graph, const Node *node, const Choice *choice, const Expr *source) {
    ExprPool *pool = graph->pool;
    int last = node->domain.rank - 1;
    const Expr **indices = shape_counters(pool, OP_INDEX, node->domain);
    const Expr **steps = shape_counters(pool, OP_STEP, node->steps);
    const Expr *column = indices[last];
    const Expr *width = expr_size(pool, node->tile.columns);
    Layout layout = {0};
    const Expr *layer = layer_counter(graph, node, source, node_estimate(node) / choice->rows);
    const Expr *layers =
        layer ? add_dimension(pool, &layout, expr_size(pool, layer->max + 1), layer) : NULL;
    for (int i = 0; i < last; i++) {
        if (source->indices >> i & 1) {
            indices[i] = add_dimension(pool, &layout, node->domain.dims[i], indices[i]);
        }
    }
    const Expr *panels = expr_ceil_divide(pool, node->domain.dims[last], width->value);
    const Expr *panel = add_dimension(pool, &layout, panels, expr_divide(pool, column, width));
    const Expr *lane = NULL;
    for (int i = 0; i <= node->steps.rank; i++) {
        if (i == node->steps.rank - (node->tile.depth > 0)) {
            lane = add_dimension(pool, &layout, width, expr_remainder(pool, column, width));
        }
        if (i < node->steps.rank && (source->steps >> i & 1 || node->tile.depth)) {
            steps[i] = add_dimension(pool, &layout, node->steps.dims[i], steps[i]);
        }
    }
    indices[last] = expr_add(pool, expr_multiply(pool, panel, width), lane);
    source = expr_substitute(pool, source, (Bindings){indices, steps});
    source = layer ? expr_replace(pool, source, layer, layers) : source;
    const Expr *inside = expr_less(pool, indices[last], node->domain.dims[last]);

    Shape shape = shape_of(graph, layout.rank, layout.dims);
    Tensor *packed = add_flat_map(graph, shape, expr_guard_loads(pool, source, inside));
    if (!packed->node->fixed && is_contiguous_load(pool, source, lane)) {
        copy_by_steps(graph, packed->node);
    }
    packed->padded = true;
    return expr_load(pool, packed, shape_address(pool, shape, layout.position),
                     expr_boolean(pool, true));
}

// What to pack of the right factor. Quantised weights would grow if they were dequantised ahead, so
// their bytes and their scales are packed apart.
static ExprList packed_parts(ExprPool *pool, const Node *node, const Expr *right) {
    const Expr *source = node->tile.depth ? right->operands[0] : without_conversions(right);
    ExprList parts = {0};
    ExprList loads = {0};
    bool quantized = false;
    expr_list_parts(pool, &source, 1, &parts);
    FOR_EACH (part, parts) {
        if ((*part)->op == OP_LOAD && (*part)->indices >> (node->domain.rank - 1) & 1) {
            PUSH(expr_pool_arena(pool), &loads, *part);
            quantized |= (*part)->steps && element_is_float(source->type) &&
                         element_info((*part)->type)->bytes < element_info(source->type)->bytes &&
                         !element_is_float((*part)->type);
        }
    }
    if (!quantized || !expr_is_fixed(pool, source)) {
        loads.count = 0;
        PUSH(expr_pool_arena(pool), &loads, source);
    }
    return loads;
}

// The steps take turns among several streams from memory.
static void interleave_steps(Graph *graph, Node *node) {
    ExprPool *pool = graph->pool;
    const Expr *extent = node->steps.dims[0];
    int64_t streams = MAX_STREAMS;
    while (streams > 1 && polynomial_divisor(extent) % streams != 0) {
        streams--;
    }
    if (streams == 1 || shape_estimate(node->steps) < MIN_STREAMED_STEPS) {
        return;
    }
    const Expr *dims[MAX_LOOPS] = {expr_divide(pool, extent, expr_size(pool, streams)),
                                   expr_size(pool, streams)};
    for (int i = 1; i < node->steps.rank; i++) {
        dims[i + 1] = node->steps.dims[i];
    }
    Shape steps = shape_of(graph, node->steps.rank + 1, dims);
    const Expr **counters = shape_counters(pool, OP_STEP, steps);
    counters[1] = expr_add(pool, counters[0], expr_multiply(pool, counters[1], dims[0]));
    replace_dimensions(graph, node, OP_STEP, steps, counters + 1);
}

static bool pack_contraction(void *context, Node *node) {
    const Packer *packer = context;
    Graph *graph = packer->graph;
    Choice choice = {0};
    if (!choose(packer, node, &choice)) {
        return true;
    }
    order_dimensions(graph, node, &choice);
    node->tile = choice.tile;
    node->tile.depth = left_factor_narrow(graph, node, packer->multiplies_bytes);
    if (!node->tile.depth) {
        left_factor_prepare(graph, node);
    }
    if (choice.packs || node->tile.depth) {
        Fold *fold = &node->folds.items[0];
        const Expr *right = fold->item->operands[1];
        ExprList sources = packed_parts(graph->pool, node, right);
        Block *block = graph->block;
        graph->block = choice.hoists ? packer->outsides[node->results.items[0]->id] : block;
        FOR_EACH (source, sources) {
            right = expr_replace(graph->pool, right, *source, pack(graph, node, &choice, *source));
        }
        graph->block = block;
        fold->item = expr_multiply(graph->pool, fold->item->operands[0], right);
    }
    if (choice.rows == choice.fitted_rows && choice.rows <= node->tile.rows && choice.reused) {
        interleave_steps(graph, node);
    }
    return true;
}

static void note_homes(const Packer *packer, Block *block, Block *outside) {
    FOR_EACH (parameter, block->parameters) {
        packer->homes[(*parameter)->id] = block;
    }
    FOR_EACH (node, block->nodes) {
        FOR_EACH (result, (*node)->results) {
            packer->homes[(*result)->id] = block;
            packer->outsides[(*result)->id] = outside;
        }
        FOR_EACH (inner, (*node)->blocks) {
            if (*inner) {
                note_homes(packer, *inner, (*node)->kind == NODE_WHILE ? block : NULL);
            }
        }
    }
}

void pass_pack(Graph *graph, const Target *target) {
    if (target->family == TARGET_X86) {
        mark_fixed_nodes(graph);
        Packer packer = {graph, machine_of(target), machine_multiplies_bytes(target),
                         NEW_ARRAY(graph->arena, const Block *, graph->tensor_count),
                         NEW_ARRAY(graph->arena, Block *, graph->tensor_count)};
        note_homes(&packer, &graph->body, NULL);
        visit_nodes(graph, pack_contraction, &packer);
    }
}
