#include "compiler/cpu/schedule/quantized.h"

#include "base/integer.h"
#include "compiler/cpu/schedule/code_operands.h"
#include "compiler/cpu/schedule/pairs.h"

// Unpacked operands take this share of the cache. Integers are used up four times as fast as
// floats, so their block stays in the first level.
enum { FLOATS_CACHE_SHARE = 2, INTEGERS_CACHE_SHARE = 12 };
// A taller tile of integers is no faster, and would waste rows on eight sequences.
enum { INTEGER_TILE_ROWS = 4 };
// Each such row keeps a group's codes in registers, beside its states.
enum { MOST_ROWS_IN_LANES = 4 };

static const BlockFormat *format_of(const Node *stage, int side) {
    QuantizedElement factor;
    return expr_as_quantized(stage->folds.items[0].item->operands[side], &factor) ? factor.format
                                                                                  : NULL;
}

bool is_quantized_tile(const Node *stage) {
    return stage->tile.depth && format_of(stage, 1);
}

// See multiply_by_columns. An instruction of the base takes more registers for each row than that
// has.
static bool goes_by_columns(const Target *target, const MatrixInstruction *instruction) {
    return machine_of(target)->rows_in_lanes && instruction &&
           (instruction->features ||
            matrix_instruction_in_pairs(target, instruction->left, instruction->right));
}

int quantized_tile_vectors(const Target *target, const MatrixInstruction *instruction) {
    // Rows that are not in pairs take a register each for their scales.
    bool is_tight = goes_by_columns(target, instruction) &&
                    !matrix_instruction_in_pairs(target, instruction->left, instruction->right);
    return (machine_of(target)->registers / 8) - is_tight;
}

int quantized_tile_rows(const Machine *machine, const MatrixInstruction *instruction, int vectors) {
    if (machine->rows_in_lanes) {
        return MOST_ROWS_IN_LANES;
    }
    if (instruction) {
        return INTEGER_TILE_ROWS;
    }
    // Beside the sums: the operands, an element of the left factor, and a product.
    int registers = machine->registers - vectors - 2;
    return (int)smaller(larger(registers / vectors, 1), machine->tile_rows);
}

const Expr *quantized_offset_factor(ExprPool *pool, const Expr *zero, const Expr *minimum) {
    if (!minimum && (!zero || expr_is_constant(zero))) {
        return zero;
    }
    return expr_float(pool, ELEMENT_F32, 1);
}

int quantized_step_bytes(const Node *stage) {
    return (int)round_up(stage->tile.depth * block_format_stored_bits(format_of(stage, 1)) / 8, 4);
}

int64_t quantized_choose(ExprPool *pool, Contraction *plan, const Machine *machine,
                         Chooser *chooser) {
    Tile tile = plan->stage->tile;
    int vectors = tile.columns / plan->lanes;
    const BlockFormat *left = format_of(plan->stage, 0);
    QuantizedTile *own = &plan->quantized;
    if (tile.rows > 1 && choose_flag(chooser, "unpack", plan->group > 1)) {
        int groups = tile.depth / code_group_length(pool, plan->stage);
        int places = machine->rows_in_lanes ? 4 : 2; // which leaves room for pairs
        own->unpacked_vectors =
            left ? (tile.depth * left->bits / WORD_BITS) + (places * groups) : tile.depth;
    }
    // The sums of a group take as many registers as the states do.
    int guess = (int)larger((machine->registers - 4) / 2 / vectors, 1);
    bool spills = (left || !own->unpacked_vectors) &&
                  choose_flag(chooser, "spill_states", tile.rows >= guess);
    own->spilled_rows = spills ? (int)smaller(guess, tile.rows) : tile.rows + 1;
    if (!left) {
        own->partial_sums = (int)choose_power_of_two(
            chooser, "partial_sums", machine->multiply_adds, (int64_t)tile.rows * vectors,
            2 * (int64_t)machine->multiply_adds);
    }
    int64_t step_bytes = (int64_t)own->unpacked_vectors * vectors * machine->vector_bytes;
    int64_t block_bytes = machine->cache_bytes / (left ? INTEGERS_CACHE_SHARE : FLOATS_CACHE_SHARE);
    return step_bytes ? larger(block_bytes / step_bytes, 1) : INT32_MAX;
}

int64_t quantized_scratch(const Contraction *plan) {
    int64_t unpacked = tiling_points(&plan->steps) * plan->quantized.unpacked_vectors;
    return (plan->stage->tile.rows + unpacked) * plan->stage->tile.columns;
}

void quantized_unpack(const Microtile *microtile) {
    Lowering *lowering = microtile->lowering;
    const Contraction *plan = microtile->plan;
    lower_if(lowering,
             expr_less(lowering->pool, expr_size(lowering->pool, plan->gemv_streams), plan->rows));
    CodeRun run = code_run(microtile, CODES_TO_SCRATCH);
    int loops = tiling_open(lowering, &plan->steps, microtile->k_block, run.steps);
    if (plan->prefetched && goes_by_columns(&run.kernel->target, run.layout.instruction)) {
        code_run_prefetch(&run, tiling_points(&plan->steps), 2); // such a tile has no time to
    }
    code_run_unpack(&run);
    tiling_close(lowering, loops + 1);
}

// A tile at one run.
typedef struct {
    CodeRun run;
    const Points *points;
    int rows;
    bool by_columns; // see multiply_by_columns
    bool spills;     // its states are in scratch
    Value *states;   // their variables. With pairs, there is an even number of rows.
} TileRun;

static Value multiply_add(Kernel *kernel, Value a, Value b, Value c) {
    return loop_apply(kernel, OP_MULTIPLY_ADD, c->type, a, b, c);
}

static Value zeros(const CodeRun *run, ElementType type) {
    int lanes = run->lanes * (WORD_BITS / element_info(type)->bits);
    return loop_splat(run->kernel, loop_integer(run->kernel, type, 0), lanes);
}

static Value spill_address(const CodeRun *run, int point) {
    return loop_index(run->kernel, run->microtile->plan->sum_count + ((int64_t)point * run->lanes));
}

static Value get_state(const TileRun *tile, int point, bool spilled) {
    const CodeRun *run = &tile->run;
    return spilled ? loop_load(run->kernel, run->microtile->sums, spill_address(run, point), NULL,
                               run->lanes)
                   : loop_get(run->kernel, tile->states[point]);
}

static void set_state(const TileRun *tile, int point, bool spilled, Value value) {
    const CodeRun *run = &tile->run;
    if (spilled) {
        loop_store(run->kernel, run->microtile->sums, spill_address(run, point), NULL, value);
    } else {
        loop_set(run->kernel, tile->states[point], value);
    }
}

static const Expr *left_at(TileRun *tile, const Expr *expr, int row, const Expr *element) {
    const Point *point = &tile->points->items[(ptrdiff_t)row * tile->run.vectors];
    return code_run_at(&tile->run, expr, point->indices, element);
}

// A part of the left factor. NULL stays NULL.
static Value lower_left(TileRun *tile, const Expr *expr, int row, int element) {
    return expr ? lower_expr(tile->run.microtile->lowering,
                             left_at(tile, expr, row, expr_size(tile->run.pool, element)))
                : NULL;
}

static Value load_left_codes(TileRun *tile, int row, int element, int count) {
    Kernel *kernel = tile->run.kernel;
    const Expr *codes = tile->run.left.code;
    return loop_load(kernel, kernel->memories.items[codes->tensor->id],
                     lower_left(tile, codes->operands[0], row, element), NULL, count);
}

// Adds the products from `element` on that one multiplication takes.
static void take_turn(TileRun *tile, int element, Value *sums) {
    CodeRun *run = &tile->run;
    Kernel *kernel = run->kernel;
    const MatrixInstruction *instruction = run->layout.instruction;
    Value *operands = NEW_ARRAY(kernel->arena, Value, run->vectors);
    for (int vector = 0; vector < run->vectors; vector++) {
        operands[vector] = code_operand(run, vector, element);
    }
    const Expr *floats = run->microtile->plan->stage->folds.items[0].item->operands[0];
    for (int row = 0; row < tile->rows; row++) {
        Value left = instruction ? load_left_codes(tile, row, element, instruction->depth)
                                 : lower_left(tile, floats, row, element);
        for (int vector = 0; vector < run->vectors; vector++) {
            Value *sum = &sums[(row * run->vectors) + vector];
            *sum = instruction ? loop_dot(kernel, instruction, left, operands[vector], *sum)
                               : multiply_add(kernel, left, operands[vector], *sum);
        }
    }
}

static Value *start_sums(const TileRun *tile, ElementType type, int sets) {
    Value *sums = NEW_ARRAY(tile->run.kernel->arena, Value, (size_t)sets * tile->points->count);
    for (int i = 0; i < sets * tile->points->count; i++) {
        sums[i] = zeros(&tile->run, type);
    }
    return sums;
}

// A small tile takes turns among several sums, so as not to wait for each.
static Value *sum_floats(TileRun *tile, int first) {
    int points = tile->points->count;
    int sets = (int)larger(tile->run.microtile->plan->quantized.partial_sums / points, 1);
    Value *sums = start_sums(tile, ELEMENT_F32, sets);
    for (int i = 0; i < tile->run.group; i++) {
        take_turn(tile, first + i, sums + ((ptrdiff_t)(i % sets) * points));
    }
    for (int i = points; i < sets * points; i++) {
        sums[i % points] = loop_binary(tile->run.kernel, OP_ADD, sums[i % points], sums[i]);
    }
    return sums;
}

// Sums of 16 bits are widened before they could overflow.
static Value *sum_integers(TileRun *tile, int first) {
    CodeRun *run = &tile->run;
    Kernel *kernel = run->kernel;
    int end = first + run->group;
    int length = run->layout.most_turns ? run->layout.most_turns * run->layout.depth : run->group;
    Value *totals = start_sums(tile, ELEMENT_I32, 1);
    for (; first < end; first += length) {
        Value *sums = run->layout.most_turns ? start_sums(tile, ELEMENT_I16, 1) : totals;
        for (int i = first; i < smaller(first + length, end); i += run->layout.depth) {
            take_turn(tile, i, sums);
        }
        for (int i = 0; sums != totals && i < tile->points->count; i++) {
            const MatrixInstruction *widening =
                matrix_instruction_find(&kernel->target, ELEMENT_I16, ELEMENT_I16, ELEMENT_I32);
            Value ones = loop_splat(kernel, loop_integer(kernel, ELEMENT_I16, 1), widening->depth);
            totals[i] = loop_dot(kernel, widening, ones, sums[i], totals[i]);
        }
    }
    return totals;
}

// A row's scale and offset for a group. Either may be NULL.
static GroupFactors left_factors(TileRun *tile, int row, int first) {
    const CodeRun *run = &tile->run;
    Value scale = lower_left(tile, run->left.scale, row, first);
    return (GroupFactors){scale,
                          lower_left(tile, run->subtracted ? NULL : run->left.offset, row, first)};
}

static void add_to_state(const TileRun *tile, int point, Value sum, GroupFactors left,
                         GroupFactors right) {
    Kernel *kernel = tile->run.kernel;
    Value offset = left.correction;
    if (offset && !right.correction) {
        sum = multiply_add(kernel, sum,
                           left.scale ? left.scale : loop_float(kernel, ELEMENT_F32, 1), offset);
    } else if (left.scale) {
        sum = loop_binary(kernel, OP_MULTIPLY, sum, left.scale);
    }
    Value state = get_state(tile, point, tile->spills);
    state = right.scale ? multiply_add(kernel, sum, right.scale, state)
                        : loop_binary(kernel, OP_ADD, sum, state);
    state = right.correction ? multiply_add(kernel, right.correction, offset, state) : state;
    set_state(tile, point, tile->spills, state);
}

static void multiply_group(TileRun *tile, int first) {
    CodeRun *run = &tile->run;
    Value *sums = (run->layout.instruction ? sum_integers : sum_floats)(tile, first);
    GroupFactors *factors = NEW_ARRAY(run->kernel->arena, GroupFactors, run->vectors);
    for (int i = 0; i < tile->points->count; i++) {
        int row = i / run->vectors;
        if (row == 0) {
            factors[i] = code_group_factors(run, i, first, 0);
        }
        Value sum = loop_convert(run->kernel, ELEMENT_F32, sums[i]);
        add_to_state(tile, i, sum, left_factors(tile, row, first), factors[i % run->vectors]);
    }
}

// A group of the left factor, for one row or for a pair of them.
typedef struct {
    Value codes[LONGEST_CODE_RUN / 4]; // for each turn
    GroupFactors factors;
} LeftGroup;

// A number of the left factor's group, for one row or for a pair of them. NULL if `expr` is.
static Value lower_for_rows(TileRun *tile, const Expr *expr, int row, int first) {
    Value upper = lower_left(tile, expr, row, first);
    if (!upper || !tile->run.pairs) {
        return upper;
    }
    Value lower = lower_left(tile, expr, (int)smaller(row + 1, tile->rows - 1), first);
    return pairs_spread_rows(tile->run.kernel, upper, lower);
}

static LeftGroup load_left_group(TileRun *tile, int row, int first, int depth, const Expr *offset) {
    LeftGroup both[2] = {0};
    for (int i = 0; i < (tile->run.pairs ? 2 : 1); i++) {
        int own = (int)smaller(row + i, tile->rows - 1);
        for (int turn = 0; turn * depth < tile->run.group; turn++) {
            both[i].codes[turn] = load_left_codes(tile, own, first + (turn * depth), depth);
        }
    }
    for (int turn = 0; tile->run.pairs && turn * depth < tile->run.group; turn++) {
        both[0].codes[turn] =
            pairs_of_rows(tile->run.kernel, both[0].codes[turn], both[1].codes[turn]);
    }
    both[0].factors.scale = lower_for_rows(tile, tile->run.left.scale, row, first);
    both[0].factors.correction = lower_for_rows(tile, offset, row, first);
    return both[0];
}

// This comes last, when the rows' codes have left their registers to the offsets.
static void correct_by_columns(TileRun *tile, int first, int height) {
    CodeRun *run = &tile->run;
    Value *offsets = NEW_ARRAY(run->kernel->arena, Value, tile->rows);
    for (int row = 0; row < tile->rows; row += height) {
        offsets[row] = lower_for_rows(tile, run->left.offset, row, first);
    }
    for (int part = 0; part < run->vectors * height; part++) {
        Value correction = code_group_factors(run, part / height, first, part % height).correction;
        for (int row = 0; row < tile->rows; row += height) {
            int point = ((row + (part % height)) * run->vectors) + (part / height);
            Value state = get_state(tile, point, false);
            set_state(tile, point, false,
                      multiply_add(run->kernel, correction, offsets[row], state));
        }
    }
}

// Where the rows' codes stay in registers, one vector of columns, or half of one, is summed and
// scaled at a time. Its sums take few registers, which leaves enough for all the states.
static void multiply_by_columns(TileRun *tile, int first) {
    CodeRun *run = &tile->run;
    Kernel *kernel = run->kernel;
    const MatrixInstruction *instruction = run->pairs ? run->pairs : run->layout.instruction;
    int height = instruction->rows;
    LeftGroup *lefts = NEW_ARRAY(kernel->arena, LeftGroup, tile->rows);
    Value *sums = NEW_ARRAY(kernel->arena, Value, tile->rows);
    bool corrects = code_group_factors(run, 0, first, 0).correction != NULL;
    const Expr *offset = corrects || run->subtracted ? NULL : run->left.offset;
    for (int row = 0; row < tile->rows; row += height) {
        lefts[row] = load_left_group(tile, row, first, instruction->depth, offset);
    }
    // A sum that starts from this float's bits is a float itself, so a subtraction converts it.
    Value origin = loop_splat(kernel, loop_float(kernel, ELEMENT_F32, 0x1.8p23), run->lanes);
    Value start = loop_bitcast(kernel, ELEMENT_I32, origin);
    for (int part = 0; part < run->vectors * height; part++) {
        int vector = part / height;
        int half = part % height;
        for (int turn = 0; turn * instruction->depth < run->group; turn++) {
            int element = first + (turn * instruction->depth) + (half * run->layout.depth);
            Value operand = code_operand(run, vector, element);
            for (int row = 0; row < tile->rows; row += height) {
                sums[row] = loop_dot(kernel, instruction, lefts[row].codes[turn], operand,
                                     turn ? sums[row] : start);
            }
        }
        GroupFactors right = {code_group_factors(run, vector, first, half).scale};
        for (int row = 0; row < tile->rows; row += height) {
            Value sum = loop_bitcast(kernel, ELEMENT_F32, sums[row]);
            add_to_state(tile, ((row + half) * run->vectors) + vector,
                         loop_binary(kernel, OP_SUBTRACT, sum, origin), lefts[row].factors, right);
        }
    }
    if (corrects) {
        correct_by_columns(tile, first, height);
    }
}

static void multiply_unpacked_floats(TileRun *tile) {
    CodeRun *run = &tile->run;
    Lowering *lowering = run->microtile->lowering;
    const Node *stage = run->microtile->plan->stage;
    const Expr *floats = stage->folds.items[0].item->operands[0];
    const Expr *element = lower_for(lowering, expr_size(run->pool, stage->tile.depth));
    Value *operands = NEW_ARRAY(run->kernel->arena, Value, run->vectors);
    for (int vector = 0; vector < run->vectors; vector++) {
        operands[vector] = code_unpacked_floats(run, vector, element);
    }
    for (int i = 0; i < tile->points->count; i++) {
        Value left = lower_expr(lowering, left_at(tile, floats, i / run->vectors, element));
        Value before = get_state(tile, i, false);
        set_state(tile, i, false,
                  multiply_add(run->kernel, left, operands[i % run->vectors], before));
    }
    lower_end(lowering);
}

// A panel that is used once is fetched a little ahead. Otherwise the first tile of a group fetches
// the next block.
static void prefetch(TileRun *tile) {
    CodeRun *run = &tile->run;
    const Microtile *microtile = run->microtile;
    const Contraction *plan = microtile->plan;
    if (plan->group == 1 || tile->rows == 1) {
        int64_t bytes = (int64_t)quantized_step_bytes(plan->stage) * plan->stage->tile.columns;
        code_run_prefetch(run, ceil_divide(2 * (int64_t)plan->prefetch_bytes, bytes), 1);
        return;
    }
    lower_if(microtile->lowering, expr_less(run->pool, microtile->place, expr_size(run->pool, 1)));
    code_run_prefetch(run, tiling_points(&plan->steps), 2);
    lower_end(microtile->lowering);
}

static TileRun start_tile(const Microtile *microtile, const Points *points) {
    const Contraction *plan = microtile->plan;
    int rows = points->count * plan->lanes / plan->stage->tile.columns;
    bool is_unpacked = plan->quantized.unpacked_vectors && rows > 1;
    TileRun tile = {code_run(microtile, is_unpacked ? CODES_FROM_SCRATCH : CODES_FROM_WORDS),
                    points, rows};
    Kernel *kernel = tile.run.kernel;
    tile.by_columns = is_unpacked && goes_by_columns(&kernel->target, tile.run.layout.instruction);
    tile.spills = !tile.by_columns && rows >= plan->quantized.spilled_rows;
    int count = (int)round_up(rows, tile.run.pairs ? 2 : 1) * tile.run.vectors;
    tile.states = NEW_ARRAY(kernel->arena, Value, count);
    for (int i = 0; i < count; i++) {
        tile.states[i] = i < points->count ? points->items[i].states[0]
                                           : loop_variable(kernel, zeros(&tile.run, ELEMENT_F32));
    }
    return tile;
}

void quantized_multiply(const Microtile *microtile, const Points *points) {
    const Contraction *plan = microtile->plan;
    TileRun tile = start_tile(microtile, points);
    CodeRun *run = &tile.run;
    for (int i = 0; tile.spills && i < points->count; i++) {
        set_state(&tile, i, true, get_state(&tile, i, false));
    }
    pairs_transpose(run->kernel, tile.states, run->pairs ? tile.rows : 0, run->vectors);
    int loops = tiling_open(microtile->lowering, &plan->steps, microtile->k_block, run->steps);
    if (plan->prefetched && !tile.by_columns) {
        prefetch(&tile);
    }
    if (run->way == CODES_FROM_SCRATCH && !run->layout.instruction) {
        multiply_unpacked_floats(&tile);
    } else {
        for (int first = 0; first < plan->stage->tile.depth; first += run->group) {
            (tile.by_columns ? multiply_by_columns : multiply_group)(&tile, first);
        }
    }
    tiling_close(microtile->lowering, loops);
    pairs_transpose(run->kernel, tile.states, run->pairs ? tile.rows : 0, run->vectors);
    for (int i = 0; tile.spills && i < points->count; i++) {
        set_state(&tile, i, false, get_state(&tile, i, true));
    }
}
