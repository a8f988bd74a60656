#include "compiler/cpu/schedule/code_operands.h"

#include <limits.h>

#include "base/integer.h"
#include "compiler/cpu/schedule/pairs.h"
#include "compiler/cpu/schedule/quantized.h"

int code_group_length(ExprPool *pool, const Node *stage) {
    const Expr *steps[MAX_LOOPS] = {0};
    int length = stage->tile.depth;
    for (int side = 0; side < 2; side++) {
        QuantizedElement factor;
        if (!expr_as_quantized(stage->folds.items[0].item->operands[side], &factor) ||
            !factor.format) {
            continue;
        }
        const Expr *parts[] = {factor.scale, factor.zero, factor.minimum, factor.offset};
        for (size_t i = 0; i < COUNT_OF(parts); i++) {
            const Expr *halves[2];
            for (int half = 0; parts[i] && half < 2; half++) {
                steps[stage->steps.rank - 1] = expr_size(pool, half * stage->tile.depth / 2);
                halves[half] = expr_substitute(pool, parts[i], (Bindings){.steps = steps});
            }
            length = parts[i] && halves[0] != halves[1] ? stage->tile.depth / 2 : length;
        }
    }
    return length;
}

// How far from the first column of a load another one lies.
static int64_t column_distance(ExprPool *pool, const Node *stage, const Expr *load, int column) {
    const Expr *indices[MAX_LOOPS] = {0};
    const Expr *addresses[2];
    for (int i = 0; i < 2; i++) {
        indices[stage->domain.rank - 1] = expr_size(pool, i ? column : 0);
        addresses[i] = expr_substitute(pool, load->operands[0], (Bindings){indices});
    }
    return expr_estimate(expr_subtract(pool, addresses[1], addresses[0]));
}

static ExprList packed_loads(ExprPool *pool, const Expr *expr) {
    ExprList parts = {0};
    ExprList loads = {0};
    expr_list_parts(pool, &expr, 1, &parts);
    FOR_EACH (part, parts) {
        if ((*part)->op == OP_LOAD && (*part)->tensor->padded) {
            PUSH(expr_pool_arena(pool), &loads, *part);
        }
    }
    return loads;
}

// Where the instruction takes signed bytes, operands below 128 have room for that. 0 if they have
// not.
static int zero_to_subtract(const CodeRun *run) {
    const Expr *zero = code_zero(run->pool, &run->layout, &run->right);
    if (run->layout.instruction->right != ELEMENT_I8 || run->layout.is_signed ||
        run->right.minimum || !zero || !expr_is_constant(zero)) {
        return 0;
    }
    double value = element_to_double(ELEMENT_F32, (uint64_t)zero->value);
    return value > 0 && value <= INT8_MAX && value == (int)value ? (int)value : 0;
}

CodeRun code_run(const Microtile *microtile, CodeWay way) {
    const Node *stage = microtile->plan->stage;
    const Expr *const *factors = stage->folds.items[0].item->operands;
    CodeRun run = {microtile, microtile->lowering->pool, microtile->lowering->kernel};
    if (!expr_as_quantized(factors[0], &run.left) || !run.left.format) {
        run.left = (QuantizedElement){0};
    }
    expr_as_quantized(factors[1], &run.right);
    run.layout = code_layout(&run.kernel->target, &run.right, run.left.format);
    ExprList loads = packed_loads(run.pool, run.right.code);
    // The low plane is the wider one.
    int tile = stage->tile.columns;
    int low = column_distance(run.pool, stage, loads.items[loads.count - 1], tile) >
              column_distance(run.pool, stage, loads.items[0], tile);
    run.planes[0] = loads.items[low];
    run.planes[1] = loads.items[loads.count - 1 - low];
    run.group = code_group_length(run.pool, stage);
    run.lanes = microtile->plan->lanes;
    run.vectors = stage->tile.columns / run.lanes;
    run.way = way;
    const MatrixInstruction *instruction = run.layout.instruction;
    if (way != CODES_FROM_WORDS && instruction) {
        run.pairs =
            matrix_instruction_in_pairs(&run.kernel->target, instruction->left, instruction->right);
        run.subtracted = zero_to_subtract(&run);
    }
    return run;
}

const Expr *code_run_at(CodeRun *run, const Expr *expr, const Expr **indices, const Expr *element) {
    run->steps[run->microtile->plan->stage->steps.rank - 1] = element;
    return expr_substitute(run->pool, expr, (Bindings){indices, run->steps});
}

// A part of the right factor. NULL stays NULL.
static Value lower_part(CodeRun *run, const Expr *expr, int vector, int element) {
    if (!expr) {
        return NULL;
    }
    const Expr *zero = expr_size(run->pool, 0);
    const Expr **indices = microtile_indices(
        run->microtile, zero, expr_size(run->pool, (int64_t)vector * run->lanes), run->lanes);
    expr = code_run_at(run, expr, indices, expr_size(run->pool, element));
    return loop_splat(run->kernel, lower_expr(run->microtile->lowering, expr), run->lanes);
}

// To the left, or to the right if `bits` is negative.
static Value shifted(Kernel *kernel, Value words, int bits, bool is_signed) {
    Op right = is_signed ? OP_SHIFT_RIGHT_ARITHMETIC : OP_SHIFT_RIGHT_LOGICAL;
    return bits ? loop_binary(kernel, bits > 0 ? OP_SHIFT_LEFT : right, words,
                              loop_integer(kernel, words->type, bits > 0 ? bits : -bits))
                : words;
}

static Value masked(Kernel *kernel, Value words, uint32_t mask, int part_bits) {
    for (int width = part_bits; width < WORD_BITS; width *= 2) {
        mask |= mask << width;
    }
    return loop_binary(kernel, OP_AND, words, loop_constant(kernel, words->type, mask));
}

// The operands of the levels whose numbers start at bit `shift` of each part. Those in all four
// bytes are looked up together, however few a multiplication takes.
static Value unpack_levels(CodeRun *run, Value words, int shift) {
    Kernel *kernel = run->kernel;
    uint8_t operands[BLOCK_LEVELS];
    for (int i = 0; i < BLOCK_LEVELS; i++) {
        operands[i] = (uint8_t)(run->layout.format->levels[i] + run->layout.bias);
    }
    int within = shift % CHAR_BIT;
    words = masked(kernel, shifted(kernel, words, -within, false), BLOCK_LEVELS - 1, CHAR_BIT);
    Value bytes = loop_look_up(kernel, operands, loop_regroup(kernel, ELEMENT_U8, words));
    words = shifted(kernel, loop_regroup(kernel, words->type, bytes), within - shift, false);
    return masked(kernel, words, UINT8_MAX, WORD_BITS / run->layout.depth);
}

// The operands that one multiplication takes, each in its own part of a lane.
static Value unpack_fields(CodeRun *run, int vector, int element) {
    Kernel *kernel = run->kernel;
    const CodeLayout *layout = &run->layout;
    int part_bits = WORD_BITS / layout->depth;
    Value fields = NULL;
    for (int plane = 0; plane < MAX_PLANES && layout->planes[plane]; plane++) {
        int bits = layout->planes[plane];
        int number = element % (WORD_BITS / bits);
        int shift = (int)code_shift(run->pool, layout, plane, expr_size(run->pool, number))->value;
        Value words = lower_part(run, run->planes[plane], vector, element - number);
        if (layout->format->levels) {
            return unpack_levels(run, words, shift);
        }
        if (layout->is_signed && layout->depth == 1) {
            words = shifted(kernel, words, WORD_BITS - bits - shift, true);
            return shifted(kernel, words, bits - WORD_BITS, true);
        }
        int place = plane ? layout->planes[0] : 0;
        words = shifted(kernel, words, place - shift, false);
        words = masked(kernel, words, ((1U << bits) - 1) << place, part_bits);
        fields = fields ? loop_binary(kernel, OP_OR, fields, words) : words;
    }
    return fields;
}

// A minimum has to follow the scale, so then both are applied to each element.
static bool scales_each_float(const CodeRun *run) {
    return !run->layout.instruction && (run->right.minimum || run->way != CODES_FROM_WORDS);
}

static Value unpack_floats(CodeRun *run, int vector, int element) {
    Kernel *kernel = run->kernel;
    int first = element - (element % run->group);
    Value floats = loop_convert(kernel, ELEMENT_F32, unpack_fields(run, vector, element));
    Value zero = lower_part(run, code_zero(run->pool, &run->layout, &run->right), vector, first);
    floats = zero ? loop_binary(kernel, OP_SUBTRACT, floats, zero) : floats;
    Value scale = scales_each_float(run) ? lower_part(run, run->right.scale, vector, first) : NULL;
    if (!run->right.minimum) {
        return scale ? loop_binary(kernel, OP_MULTIPLY, floats, scale) : floats;
    }
    Value shift = loop_unary(kernel, OP_NEGATE, lower_part(run, run->right.minimum, vector, first));
    return loop_apply(kernel, OP_MULTIPLY_ADD, ELEMENT_F32, floats, scale, shift);
}

// Scratch has a run's operands, and then the places of each of its groups: those of its scale and
// its correction, for each half of the columns.
static Value scratch_address(CodeRun *run, int vector, const Expr *place) {
    ExprPool *pool = run->pool;
    const Contraction *plan = run->microtile->plan;
    const Expr **start = tiling_start(pool, &plan->steps, run->microtile->k_block);
    const Expr *step = expr_subtract(pool, shape_address(pool, plan->steps.shape, run->steps),
                                     shape_address(pool, plan->steps.shape, start));
    place = expr_add(pool, expr_times(pool, step, plan->quantized.unpacked_vectors), place);
    Tile tile = plan->stage->tile;
    int64_t first = plan->sum_count + ((int64_t)tile.rows * tile.columns);
    return lower_expr(run->microtile->lowering,
                      expr_plus(pool, expr_times(pool, place, tile.columns),
                                first + ((int64_t)vector * run->lanes)));
}

static Value load_scratch(CodeRun *run, int vector, const Expr *place) {
    return loop_load(run->kernel, run->microtile->sums, scratch_address(run, vector, place), NULL,
                     run->lanes);
}

static void store_scratch(CodeRun *run, int vector, int place, Value value) {
    if (value) {
        loop_store(run->kernel, run->microtile->sums,
                   scratch_address(run, vector, expr_size(run->pool, place)), NULL,
                   loop_regroup(run->kernel, ELEMENT_F32, value));
    }
}

static int group_place(const CodeRun *run, int element, int half) {
    return (run->microtile->plan->stage->tile.depth / run->layout.depth) +
           ((run->pairs ? 4 : 2) * (element / run->group)) + (2 * half);
}

Value code_unpacked_floats(CodeRun *run, int vector, const Expr *element) {
    return load_scratch(run, vector, element);
}

Value code_operand(CodeRun *run, int vector, int element) {
    if (!run->layout.instruction) {
        return unpack_floats(run, vector, element);
    }
    Value operand =
        run->way == CODES_FROM_SCRATCH
            ? load_scratch(run, vector, expr_size(run->pool, element / run->layout.depth))
            : unpack_fields(run, vector, element);
    operand = loop_regroup(run->kernel, run->layout.instruction->right, operand);
    return run->way == CODES_TO_SCRATCH && run->subtracted
               ? loop_binary(run->kernel, OP_SUBTRACT, operand,
                             loop_integer(run->kernel, operand->type, run->subtracted))
               : operand;
}

GroupFactors code_group_factors(CodeRun *run, int vector, int element, int half) {
    ExprPool *pool = run->pool;
    const Expr *scale = scales_each_float(run) ? NULL : run->right.scale;
    const Expr *correction = NULL;
    const Expr *zero = code_zero(pool, &run->layout, &run->right);
    if (run->left.offset && quantized_offset_factor(pool, zero, run->right.minimum) != zero) {
        correction = zero && scale ? expr_multiply(pool, zero, scale) : zero;
        if (run->right.minimum) {
            correction =
                correction ? expr_add(pool, correction, run->right.minimum) : run->right.minimum;
        }
    }
    if (run->way != CODES_FROM_SCRATCH) {
        Value scales = lower_part(run, scale, vector, element);
        return (GroupFactors){scales, lower_part(run, correction, vector, element)};
    }
    int place = group_place(run, element, half);
    Value scales = scale ? load_scratch(run, vector, expr_size(pool, place)) : NULL;
    return (GroupFactors){scales, correction ? load_scratch(run, vector, expr_size(pool, place + 1))
                                             : NULL};
}

static void store_operands(CodeRun *run, int vector, int element) {
    int place = element / run->layout.depth;
    Value first = code_operand(run, vector, element);
    if (!run->pairs) {
        store_scratch(run, vector, place, first);
        return;
    }
    Value second = code_operand(run, vector, element + run->layout.depth);
    for (int half = 0; half < 2; half++) {
        store_scratch(run, vector, place + half,
                      pairs_of_columns(run->kernel, first, second, half));
    }
}

static void store_group_factors(CodeRun *run, int vector, int element) {
    GroupFactors factors = code_group_factors(run, vector, element, 0);
    Value both[] = {factors.scale, factors.correction};
    for (int i = 0; i < (run->pairs ? 4 : 2); i++) {
        Value factor = both[i % 2];
        factor = factor && run->pairs ? pairs_spread_columns(run->kernel, factor, i / 2) : factor;
        store_scratch(run, vector, group_place(run, element, 0) + i, factor);
    }
}

void code_run_unpack(CodeRun *run) {
    int depth = run->pairs ? run->pairs->depth : run->layout.depth;
    for (int vector = 0; vector < run->vectors; vector++) {
        for (int i = 0; i < run->microtile->plan->stage->tile.depth; i += depth) {
            store_operands(run, vector, i);
            if (i % run->group == 0) {
                store_group_factors(run, vector, i);
            }
        }
    }
}

void code_run_prefetch(CodeRun *run, int64_t ahead, int level) {
    ExprPool *pool = run->pool;
    const Contraction *plan = run->microtile->plan;
    const Expr *zero = expr_size(pool, 0);
    const Expr **indices = microtile_indices(run->microtile, zero, zero, 1);
    int64_t runs = larger(shape_estimate(plan->steps.shape), 1);
    ExprList loads = packed_loads(pool, plan->stage->folds.items[0].item->operands[1]);
    FOR_EACH (load, loads) {
        int64_t panel = column_distance(pool, plan->stage, *load, plan->stage->tile.columns);
        int64_t vector = column_distance(pool, plan->stage, *load, run->lanes);
        const Expr *address = code_run_at(run, (*load)->operands[0], indices, zero);
        int64_t line = CACHE_LINE_BYTES / element_info((*load)->type)->bytes;
        for (int stream = 0; stream < (vector > run->lanes ? run->vectors : 1); stream++) {
            for (int64_t i = 0; i * runs < panel; i += line) {
                const Expr *later =
                    expr_plus(pool, address, (stream * vector) + (ahead * panel / runs) + i);
                loop_prefetch(run->kernel, run->kernel->memories.items[(*load)->tensor->id],
                              lower_expr(run->microtile->lowering, later), level);
            }
        }
    }
}
