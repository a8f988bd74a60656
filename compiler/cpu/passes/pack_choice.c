#include "compiler/cpu/passes/pack_choice.h"

#include "base/integer.h"
#include "compiler/cpu/schedule/vectors.h"
#include "compiler/graph/fold.h"
#include "compiler/graph/polynomial.h"
#include "compiler/loop/matrix_instructions.h"
#include "compiler/passes/choices.h"
#include "compiler/passes/passes.h"

enum {
    MAX_TILE_VECTORS = 8,
    // A right factor that changes between calls is worth copying for this many rows, even where
    // it could be read in place; and for fewer, if it is too large for the first level of cache.
    REPACKED_ROWS = 192,
    LARGE_REPACKED_ROWS = 32,
    LARGE_FACTOR_ELEMENTS = 32 << 10,
    MIN_PACKED_ROWS = 4,
    MIN_FITTED_ROWS = 16,
    MANY_PANELS = 16,       // read in place, so many go to threads in equal runs
    SPARE_PANEL_SHARE = 64, // one panel in so many may be spare
};

const Expr *without_conversions(const Expr *factor) {
    while (factor->op == OP_CONVERT && factor->operands[0]->type != ELEMENT_INDEX) {
        factor = factor->operands[0];
    }
    return factor;
}

bool is_contiguous_load(ExprPool *pool, const Expr *factor, const Expr *counter) {
    const Expr *load = without_conversions(factor);
    return load->op == OP_LOAD && is_contiguous(pool, load->operands[0], counter);
}

static double larger_of(double a, double b) {
    return a > b ? a : b;
}

// In tiles of full height.
static double count_row_tiles(const Machine *machine, const Node *node, const Choice *choice,
                              int rows, int vectors) {
    int64_t known = choice->fitted_rows ? choice->fitted_rows : choice->rows;
    int64_t tiles = ceil_divide(known, rows);
    double spare = (double)((tiles * rows) - known);
    if (!choice->fitted_rows) {
        // Lengths are often round numbers, as the estimate is, and else any.
        spare = (spare + (0.25 * rows)) / 2;
    }
    if (machine_mixes_heights(machine, rows, vectors, shape_estimate(node->steps)) &&
        spare < (double)tiles) {
        spare *= 0.25; // what the shorter tiles lose by their loads
    }
    return (double)choice->rows * (1 + (spare / (double)known)) / rows;
}

// Whether the product's factors, if they turn out to be bytes, are multiplied in pairs of rows.
static bool may_pair(const Packer *packer, const Choice *choice) {
    return choice->left->type == ELEMENT_I32 &&
           matrix_instruction_in_pairs(packer->target, ELEMENT_I8, ELEMENT_I8);
}

static double tile_cycles(const Packer *packer, const Node *node, const Choice *choice, int rows,
                          int vectors, int lanes) {
    const Machine *machine = packer->machine;
    int64_t columns = expr_estimate(node->domain.dims[choice->column]);
    int64_t batch = larger(shape_estimate(node->domain) / columns / choice->rows, 1);
    int64_t panels = batch * ceil_divide(columns, (int64_t)vectors * lanes);
    double row_tiles = count_row_tiles(machine, node, choice, rows, vectors);
    // The panel streams in from memory meanwhile, and the two mostly overlap.
    double step = larger_of(row_tiles, 1) * (may_pair(packer, choice)
                                                 ? machine_paired_cycles(machine, rows, vectors)
                                                 : machine_tile_cycles(machine, rows, vectors));
    if (row_tiles > 1 && choice->rows < LARGE_REPACKED_ROWS && !choice->reused &&
        !expr_weights_pick(packer->graph->pool, choice->right)) {
        // Read in place, each tile waits for lines that lie far apart.
        step += row_tiles * vectors * machine->vector_bytes / (2 * CACHE_LINE_BYTES);
    }
    double streaming = machine->streamed_cycles * (double)vectors;
    step = larger_of(step, streaming) + (0.1 * (step + streaming - larger_of(step, streaming)));
    if ((row_tiles <= 2 || choice->rows <= MIN_PACKED_ROWS) &&
        (choice->reused || panels < MANY_PANELS)) {
        // The panels are all that threads can share out.
        step *= (double)(round_up(panels, 2) + round_up(panels, 4)) / (double)(2 * panels);
    }
    return step * (double)panels * (double)shape_estimate(node->steps);
}

// Whether tiles of this width, which may lie across panels, read nothing past the last panel.
static bool fits_panels(const Node *node, const Choice *choice, int columns) {
    const Expr *extent = node->domain.dims[choice->column];
    int panel = choice->shared_panel;
    return !panel || columns == panel ||
           (columns > panel && (columns % panel == 0 || choice->rows > 1) &&
            expr_is_constant(extent) &&
            round_up(extent->value, columns) <=
                round_up(extent->value, panel) + (choice->spare_panel ? panel : 0));
}

// With `columns` other than 0, among the tiles that are so wide.
static void choose_tile(const Packer *packer, const Node *node, int columns, Choice *choice) {
    choice->tile = (Tile){0};
    int lanes = machine_lanes(packer->machine, node);
    int64_t most_rows = choice->fitted_rows ? choice->fitted_rows : INT32_MAX;
    for (int vectors = 1; vectors <= MAX_TILE_VECTORS; vectors++) {
        if ((columns && columns != vectors * lanes) ||
            !fits_panels(node, choice, vectors * lanes)) {
            continue;
        }
        int tallest = may_pair(packer, choice) ? machine_paired_rows(packer->machine, vectors)
                                               : machine_tile_rows(packer->machine, node, vectors);
        for (int rows = 1; rows <= smaller(most_rows, tallest); rows++) {
            double cycles = tile_cycles(packer, node, choice, rows, vectors, lanes);
            if (!choice->tile.rows || cycles < choice->cycles) {
                choice->tile = (Tile){rows, vectors * lanes};
                choice->cycles = cycles;
            }
        }
    }
}

// Where some sizes are dynamic, the tile suits the static ones: a batch is often 1.
static void find_rows(ExprPool *pool, const Node *node, Choice *choice) {
    int64_t known = 1;
    choice->rows = 1;
    for (int i = 0; i < node->domain.rank; i++) {
        const Expr *extent = node->domain.dims[i];
        if (!(choice->right->indices >> i & 1)) {
            choice->row_dimensions |= 1U << i;
            choice->rows *= expr_estimate(extent);
            known *= expr_estimate_is_close(pool, extent) ? expr_estimate(extent)
                                                          : polynomial_divisor(extent);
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

bool packing_serves(SharedPacking packing, const Expr *extent) {
    return packing.columns && (extent == packing.extent ||
                               (polynomial_divisor(extent) % packing.columns == 0 &&
                                polynomial_divisor(packing.extent) % packing.columns == 0));
}

const Tensor *largest_weight(ExprPool *pool, const Expr *factor) {
    ExprList parts = {0};
    expr_list_parts(pool, &factor, 1, &parts);
    const Tensor *largest = NULL;
    FOR_EACH (part, parts) {
        const Tensor *tensor = (*part)->tensor;
        if (tensor && tensor_is_fixed(tensor) &&
            (!largest || shape_estimate(tensor->shape) > shape_estimate(largest->shape))) {
            largest = tensor;
        }
    }
    return expr_is_weights(pool, factor) ? largest : NULL;
}

// Whether the right factor is a matrix of a stack, whose packed copy is about as large as itself.
static bool picks_matrix(ExprPool *pool, const Node *node, const Choice *choice) {
    enum { MOST_CODES_IN_A_BYTE = 4 };
    const Expr *pick = expr_weights_pick(pool, choice->right);
    uint32_t column = 1U << choice->column;
    const Expr *columns = node->domain.dims[choice->column];
    const Expr *steps = shape_count(pool, node->steps);
    if (!pick || pick->indices & column || !expr_is_constant(columns) || !expr_is_constant(steps)) {
        return false;
    }
    const Expr *first = expr_replace(pool, choice->right, pick, expr_size(pool, 0));
    const Tensor *stack = largest_weight(pool, first);
    double packed = (double)(pick->max + 1) *
                    (double)round_up(columns->value, choice->tile.columns) * (double)steps->value;
    return first->indices == column && !(first->uses & USES_SYMBOL) &&
           packed <= (double)shape_estimate(stack->shape) * MOST_CODES_IN_A_BYTE;
}

static Choice weigh(const Packer *packer, const Node *node, Choice choice) {
    ExprPool *pool = packer->graph->pool;
    const Expr *extent = node->domain.dims[choice.column];
    const Expr *column = expr_counter(pool, OP_INDEX, choice.column, extent);
    find_rows(pool, node, &choice);
    const Tensor *weight = packer->packings ? largest_weight(pool, choice.right) : NULL;
    SharedPacking packing = weight ? packer->packings[weight->id] : (SharedPacking){0};
    int panel = packing_serves(packing, extent) ? packing.columns : 0;
    int lanes = machine_lanes(packer->machine, node);
    choice.shared_panel = panel % lanes == 0 && panel <= MAX_TILE_VECTORS * lanes ? panel : 0;
    choice.spare_panel = choice.shared_panel && extent == packing.extent &&
                         extent->min >= (int64_t)SPARE_PANEL_SHARE * panel;
    choice.hoists = is_loop_invariant(packer, node, &choice);
    choice.reused = choice.hoists || expr_is_fixed(pool, choice.right);
    choose_tile(packer, node, 0, &choice);
    choice.picks = picks_matrix(pool, node, &choice);
    choice.reused |= choice.picks;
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
        // The weights then stream in from memory as they lie.
        choice.cycles += packer->machine->streamed_cycles * (double)node_estimate(node) /
                         (double)(expr_estimate(extent) * lanes);
        choice.cycles *= expr_is_constant(extent) ? 1 : lanes; // it may be a batch of 1
    }
    if (choice.column == 0 && node->domain.rank > 2 && !expr_is_constant(extent)) {
        choice.cycles *= lanes; // a batch is often 1
    }
    if (!is_contiguous(pool, node->position.items[0], column)) {
        choice.cycles += packer->machine->scattered_cycles * (double)shape_estimate(node->domain);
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
    // Only a tile has the instructions that multiply several bytes of weights in each lane.
    bool has_bytes = factors[0]->type == ELEMENT_I32 &&
                     (expr_is_fixed(pool, factors[0]) || expr_is_fixed(pool, factors[1]));
    return ((has_bytes ? 4.5 : 1.5) * vectors) + (3.0 * (double)shape_estimate(node->domain));
}

// No gain in speed is worth a second copy of the weights.
static bool is_better(const Choice *choice, const Choice *other) {
    return !choice->shared_panel != !other->shared_panel ? choice->shared_panel
                                                         : choice->cycles < other->cycles;
}

// The width of the panels of weights, which no schedule can change afterwards.
static void choose_panel(const Packer *packer, const Node *node, Choice *choice) {
    enum { MOST_VECTORS = 4 };
    int lanes = machine_lanes(packer->machine, node);
    int64_t widths[MOST_VECTORS];
    int count = 0;
    for (int vectors = 1; vectors <= MOST_VECTORS; vectors++) {
        if (machine_tile_rows(packer->machine, node, vectors) > 0) {
            widths[count++] = (int64_t)vectors * lanes;
        }
    }
    int64_t columns =
        pass_choose_among(packer->graph, node, "panel", choice->tile.columns, widths, count);
    choose_tile(packer, node, (int)columns, choice);
}

bool pack_choose(const Packer *packer, const Node *node, Choice *best) {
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
                bool better = !best->right || is_better(&choice, best);
                *best = better && !choice.wasteful ? choice : *best;
            }
        }
    }
    double dots = dot_product_cycles(packer, node, factors);
    if (!best->right || (dots >= 0 && !best->shared_panel && best->cycles >= dots)) {
        return false;
    }
    if (best->reused && !best->shared_panel) {
        double cycles = best->cycles;
        choose_panel(packer, node, best);
        best->cycles = cycles;
    }
    return true;
}
