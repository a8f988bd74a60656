#include "compiler/cpu/schedule/quantized.h"

#include "base/integer.h"
#include "compiler/cpu/schedule/code_operands.h"

// Unpacked operands take this share of the cache. Integers are used up four times as fast as
// floats, so their block stays in the first level.
enum { FLOATS_CACHE_SHARE = 2, INTEGERS_CACHE_SHARE = 12 };

static const BlockFormat *format_of(const Node *stage, int side) {
    QuantizedElement factor;
    return expr_as_quantized(stage->folds.items[0].item->operands[side], &factor) ? factor.format
                                                                                  : NULL;
}

bool is_quantized_tile(const Node *stage) {
    return stage->tile.depth && format_of(stage, 1);
}

int quantized_tile_rows(const Machine *machine, int vectors) {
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
    return (int)round_up(stage->tile.depth * format_of(stage, 1)->bits / 8, 4);
}

int64_t quantized_choose(ExprPool *pool, Contraction *plan, const Machine *machine,
                         Chooser *chooser) {
    Tile tile = plan->stage->tile;
    int vectors = tile.columns / plan->lanes;
    const BlockFormat *left = format_of(plan->stage, 0);
    QuantizedTile *own = &plan->quantized;
    if (tile.rows > 1 && choose_flag(chooser, "unpack", plan->group > 1)) {
        int groups = tile.depth / code_group_length(pool, plan->stage);
        own->unpacked_vectors =
            left ? (tile.depth * left->bits / WORD_BITS) + (2 * groups) : tile.depth;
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
    code_run_unpack(&run);
    tiling_close(lowering, loops + 1);
}

// A tile at one run.
typedef struct {
    CodeRun run;
    const Points *points;
    int rows;
    bool spills; // its states are in scratch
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
                   : loop_get(run->kernel, tile->points->items[point].states[0]);
}

static void set_state(const TileRun *tile, int point, bool spilled, Value value) {
    const CodeRun *run = &tile->run;
    if (spilled) {
        loop_store(run->kernel, run->microtile->sums, spill_address(run, point), NULL, value);
    } else {
        loop_set(run->kernel, tile->points->items[point].states[0], value);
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
    const Expr *codes = run->left.code;
    for (int row = 0; row < tile->rows; row++) {
        Value left = lower_left(tile, instruction ? codes->operands[0] : floats, row, element);
        if (instruction) {
            left = loop_load(kernel, kernel->memories.items[codes->tensor->id], left, NULL,
                             instruction->depth);
        }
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

static void multiply_group(TileRun *tile, int first) {
    CodeRun *run = &tile->run;
    Kernel *kernel = run->kernel;
    Value *sums = (run->layout.instruction ? sum_integers : sum_floats)(tile, first);
    GroupFactors *factors = NEW_ARRAY(kernel->arena, GroupFactors, run->vectors);
    for (int i = 0; i < tile->points->count; i++) {
        int row = i / run->vectors;
        if (row == 0) {
            factors[i] = code_group_factors(run, i, first);
        }
        GroupFactors right = factors[i % run->vectors];
        Value sum = loop_convert(kernel, ELEMENT_F32, sums[i]);
        Value scale = lower_left(tile, run->left.scale, row, first);
        Value offset = lower_left(tile, run->left.offset, row, first);
        if (offset && !right.correction) {
            sum = multiply_add(kernel, sum, scale ? scale : loop_float(kernel, ELEMENT_F32, 1),
                               offset);
        } else if (scale) {
            sum = loop_binary(kernel, OP_MULTIPLY, sum, scale);
        }
        Value state = get_state(tile, i, tile->spills);
        state = right.scale ? multiply_add(kernel, sum, right.scale, state)
                            : loop_binary(kernel, OP_ADD, sum, state);
        state = right.correction ? multiply_add(kernel, right.correction, offset, state) : state;
        set_state(tile, i, tile->spills, state);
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

void quantized_multiply(const Microtile *microtile, const Points *points) {
    const Contraction *plan = microtile->plan;
    int rows = points->count * plan->lanes / plan->stage->tile.columns;
    bool is_unpacked = plan->quantized.unpacked_vectors && rows > 1;
    TileRun tile = {code_run(microtile, is_unpacked ? CODES_FROM_SCRATCH : CODES_FROM_WORDS),
                    points, rows, rows >= plan->quantized.spilled_rows};
    for (int i = 0; tile.spills && i < points->count; i++) {
        set_state(&tile, i, true, get_state(&tile, i, false));
    }
    int loops = tiling_open(microtile->lowering, &plan->steps, microtile->k_block, tile.run.steps);
    if (plan->prefetched) {
        prefetch(&tile);
    }
    if (is_unpacked && !tile.run.layout.instruction) {
        multiply_unpacked_floats(&tile);
    } else {
        for (int first = 0; first < plan->stage->tile.depth; first += tile.run.group) {
            multiply_group(&tile, first);
        }
    }
    tiling_close(microtile->lowering, loops);
    for (int i = 0; tile.spills && i < points->count; i++) {
        set_state(&tile, i, false, get_state(&tile, i, true));
    }
}
