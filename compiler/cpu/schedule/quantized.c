#include "compiler/cpu/schedule/quantized.h"

#include "base/integer.h"

enum { WORD_BITS = 32 };

int stored_code_bits(const BlockFormat *format) {
    return format->bits <= 2 ? 2 : (int)round_up(format->bits, 4);
}

int codes_per_word(const BlockFormat *format) {
    return WORD_BITS / stored_code_bits(format);
}

// So one shift and one mask leave an instruction's codes, each in its own part of the lane.
static int shift_of(const BlockFormat *format, int depth, int number) {
    return (WORD_BITS / depth * (number % depth)) + (stored_code_bits(format) * (number / depth));
}

const Expr *code_shift(ExprPool *pool, const BlockFormat *format, int depth, const Expr *number) {
    const Expr *part = expr_remainder(pool, number, expr_size(pool, depth));
    const Expr *turn = expr_divide(pool, number, expr_size(pool, depth));
    part = expr_times(pool, part, shift_of(format, depth, 1));
    return expr_convert(
        pool, ELEMENT_I32,
        expr_add(pool, part, expr_times(pool, turn, shift_of(format, depth, depth))));
}

const MatrixInstruction *quantized_instruction(const Target *target, const BlockFormat *format) {
    const MatrixInstruction *found =
        matrix_instruction_find(target, ELEMENT_I8, ELEMENT_U8, ELEMENT_I32);
    // Each sum of 16 bits takes half of a run.
    int64_t largest_sum =
        (int64_t)LONGEST_CODE_RUN / 2 * -INT8_MIN * ((1 << stored_code_bits(format)) - 1);
    if (!found && largest_sum <= INT16_MAX) {
        found = matrix_instruction_find(target, ELEMENT_I8, ELEMENT_U8, ELEMENT_I16);
    }
    return found ? found : matrix_instruction_find(target, ELEMENT_I16, ELEMENT_I16, ELEMENT_I32);
}

int quantized_tile_rows(const Machine *machine, int vectors) {
    // Beside the sums: the words, their codes, an element of the left factor, and a mask or a
    // product.
    int registers = machine->registers - (2 * vectors) - 2;
    return (int)smaller(larger(registers / vectors, 1), machine->tile_rows);
}

bool is_quantized_tile(const Node *stage, QuantizedElement *right) {
    return stage->tile.depth && expr_as_quantized(stage->folds.items[0].item->operands[1], right) &&
           right->format;
}

bool offset_has_zero_point(const QuantizedElement *right) {
    return right->zero && expr_is_constant(right->zero) && !right->minimum;
}

// One run of a tile.
typedef struct {
    const Microtile *microtile;
    Kernel *kernel;
    const Points *points;
    int rows, vectors, lanes;
    const Expr *steps[MAX_LOOPS];
    QuantizedElement left, right;
} Run;

// The expression at a row, a vector of columns, and an element of the run.
static const Expr *at(Run *run, const Expr *expr, int row, int vector, const Expr *element) {
    run->steps[run->microtile->plan->stage->steps.rank - 1] = element;
    const Point *point = &run->points->items[(row * run->vectors) + vector];
    return expr_substitute(run->microtile->lowering->pool, expr,
                           (Bindings){point->indices, run->steps});
}

// A part of a factor that is the same throughout the run. NULL stays NULL.
static Value lower_shared(Run *run, const Expr *expr, int row, int vector) {
    Lowering *lowering = run->microtile->lowering;
    return expr ? lower_expr(lowering, at(run, expr, row, vector, expr_size(lowering->pool, 0)))
                : NULL;
}

static Value load_words(Run *run, int vector, const Expr *first) {
    const Expr *load = contraction_right_load(run->microtile->plan->stage);
    Value words = lower_expr(run->microtile->lowering, at(run, load, 0, vector, first));
    return loop_splat(run->kernel, words, run->lanes);
}

static Value shifted(Kernel *kernel, Op op, Value words, int bits) {
    return bits ? loop_binary(kernel, op, words, loop_integer(kernel, words->type, bits)) : words;
}

static Value multiply_add(Kernel *kernel, Value a, Value b, Value c) {
    return loop_apply(kernel, OP_MULTIPLY_ADD, c->type, a, b, c);
}

static Value zeros(const Run *run, ElementType type) {
    int lanes = run->lanes * (WORD_BITS / element_info(type)->bits);
    return loop_splat(run->kernel, loop_integer(run->kernel, type, 0), lanes);
}

static bool keeps_states_in_scratch(const Microtile *microtile, const Points *points) {
    int vectors = microtile->plan->stage->tile.columns / microtile->plan->lanes;
    return points->count >= microtile->plan->spilled_rows * vectors;
}

static Value scratch_address(const Microtile *microtile, int point) {
    const Contraction *plan = microtile->plan;
    return loop_index(microtile->lowering->kernel,
                      plan->sum_count + ((int64_t)point * plan->lanes));
}

static Value load_state(const Microtile *microtile, int point) {
    return loop_load(microtile->lowering->kernel, microtile->sums,
                     scratch_address(microtile, point), NULL, microtile->plan->lanes);
}

void quantized_start(const Microtile *microtile, const Points *points) {
    Kernel *kernel = microtile->lowering->kernel;
    for (int i = 0; keeps_states_in_scratch(microtile, points) && i < points->count; i++) {
        loop_store(kernel, microtile->sums, scratch_address(microtile, i), NULL,
                   loop_get(kernel, points->items[i].states[0]));
    }
}

void quantized_finish(const Microtile *microtile, const Points *points) {
    for (int i = 0; keeps_states_in_scratch(microtile, points) && i < points->count; i++) {
        loop_set(microtile->lowering->kernel, points->items[i].states[0], load_state(microtile, i));
    }
}

// Adds a run's sums to a state, times `scale` if that is not NULL.
static void add_to_state(Run *run, int point, Value sums, Value scale) {
    Kernel *kernel = run->kernel;
    const Microtile *microtile = run->microtile;
    bool in_scratch = keeps_states_in_scratch(microtile, run->points);
    Value state = run->points->items[point].states[0];
    Value before = in_scratch ? load_state(microtile, point) : loop_get(kernel, state);
    Value after = scale ? multiply_add(kernel, sums, scale, before)
                        : loop_binary(kernel, OP_ADD, sums, before);
    if (in_scratch) {
        loop_store(kernel, microtile->sums, scratch_address(microtile, point), NULL, after);
    } else {
        loop_set(kernel, state, after);
    }
}

// The codes from number `first` of the run on that one instruction takes, as its right operand.
static Value unpack_integers(Run *run, const MatrixInstruction *instruction, int vector,
                             int first) {
    Kernel *kernel = run->kernel;
    const BlockFormat *format = run->right.format;
    int number = first % codes_per_word(format);
    uint32_t mask = 0;
    for (int i = 0; i < instruction->depth; i++) {
        mask |= ((1U << format->bits) - 1) << shift_of(format, instruction->depth, i);
    }
    Value words =
        load_words(run, vector, expr_size(run->microtile->lowering->pool, first - number));
    words = shifted(kernel, OP_SHIFT_RIGHT_LOGICAL, words,
                    shift_of(format, instruction->depth, number));
    words = loop_binary(kernel, OP_AND, words, loop_constant(kernel, words->type, mask));
    return loop_regroup(kernel, instruction->right, words);
}

static Value load_left_codes(Run *run, int row, int first, int count) {
    Lowering *lowering = run->microtile->lowering;
    const Expr *load = run->left.code;
    const Expr *address = at(run, load->operands[0], row, 0, expr_size(lowering->pool, first));
    return loop_load(run->kernel, run->kernel->memories.items[load->tensor->id],
                     lower_expr(lowering, address), NULL, count);
}

static Value finish_integers(Run *run, int row, int vector, Value sums) {
    Kernel *kernel = run->kernel;
    if (sums->type == ELEMENT_I16) {
        const MatrixInstruction *widening =
            matrix_instruction_find(&kernel->target, ELEMENT_I16, ELEMENT_I16, ELEMENT_I32);
        Value ones = loop_splat(kernel, loop_integer(kernel, ELEMENT_I16, 1), widening->depth);
        sums = loop_dot(kernel, widening, ones, sums, zeros(run, ELEMENT_I32));
    }
    sums = loop_convert(kernel, ELEMENT_F32, sums);
    Value scale = lower_shared(run, run->left.scale, row, vector);
    scale = scale ? scale : loop_float(kernel, ELEMENT_F32, 1);
    Value offset = lower_shared(run, run->left.offset, row, vector);
    if (!offset || !run->right.zero) {
        return loop_binary(kernel, OP_MULTIPLY, sums, scale);
    }
    if (!offset_has_zero_point(&run->right)) {
        offset =
            loop_binary(kernel, OP_MULTIPLY, offset, lower_shared(run, run->right.zero, 0, vector));
    }
    return multiply_add(kernel, sums, scale, offset);
}

static void multiply_integers(Run *run, int length) {
    Kernel *kernel = run->kernel;
    const MatrixInstruction *instruction =
        quantized_instruction(&kernel->target, run->right.format);
    Value *sums = NEW_ARRAY(kernel->arena, Value, run->points->count);
    Value *codes = NEW_ARRAY(kernel->arena, Value, run->vectors);
    for (int i = 0; i < run->points->count; i++) {
        sums[i] = zeros(run, instruction->sum);
    }
    for (int first = 0; first < length; first += instruction->depth) {
        for (int vector = 0; vector < run->vectors; vector++) {
            codes[vector] = unpack_integers(run, instruction, vector, first);
        }
        for (int row = 0; row < run->rows; row++) {
            Value left = load_left_codes(run, row, first, instruction->depth);
            for (int vector = 0; vector < run->vectors; vector++) {
                Value *sum = &sums[(row * run->vectors) + vector];
                *sum = loop_dot(kernel, instruction, left, codes[vector], *sum);
            }
        }
    }
    for (int i = 0; i < run->points->count; i++) {
        int row = i / run->vectors;
        int vector = i % run->vectors;
        Value sum = finish_integers(run, row, vector, sums[i]);
        add_to_state(run, i, sum, lower_shared(run, run->right.scale, 0, vector));
        if (run->right.minimum) {
            Value offset = lower_shared(run, run->left.offset, row, vector);
            add_to_state(run, i, lower_shared(run, run->right.minimum, 0, vector), offset);
        }
    }
}

// Code `number` of each word, less its zero point. A minimum has to follow the scale, so then both
// are applied here, in one multiply-add.
static Value unpack_floats(Run *run, Value words, int vector, int number) {
    Kernel *kernel = run->kernel;
    const BlockFormat *format = run->right.format;
    int spare = WORD_BITS - format->bits;
    words = shifted(kernel, OP_SHIFT_LEFT, words, spare - shift_of(format, 1, number));
    words = shifted(kernel, format->is_signed ? OP_SHIFT_RIGHT_ARITHMETIC : OP_SHIFT_RIGHT_LOGICAL,
                    words, spare);
    Value codes = loop_convert(kernel, ELEMENT_F32, words);
    if (run->right.zero) {
        codes =
            loop_binary(kernel, OP_SUBTRACT, codes, lower_shared(run, run->right.zero, 0, vector));
    }
    if (!run->right.minimum) {
        return codes;
    }
    const Expr *shift = expr_unary(run->microtile->lowering->pool, OP_NEGATE, run->right.minimum);
    Value scale = lower_shared(run, run->right.scale, 0, vector);
    return multiply_add(kernel, codes, scale, lower_shared(run, shift, 0, vector));
}

static void multiply_floats(Run *run, int length) {
    Lowering *lowering = run->microtile->lowering;
    ExprPool *pool = lowering->pool;
    Kernel *kernel = run->kernel;
    const Expr *left = run->microtile->plan->stage->folds.items[0].item->operands[0];
    int points = run->points->count;
    int count = codes_per_word(run->right.format);
    // A small tile takes turns among several sums, so as not to wait for each.
    int turns = (int)larger(run->microtile->plan->partial_sums / points, 1);
    Value *sums = NEW_ARRAY(kernel->arena, Value, (size_t)points * turns);
    Value *codes = NEW_ARRAY(kernel->arena, Value, run->vectors);
    for (int i = 0; i < points * turns; i++) {
        sums[i] = loop_variable(kernel, zeros(run, ELEMENT_F32));
    }
    const Expr *first =
        expr_times(pool, lower_for(lowering, expr_size(pool, length / count)), count);
    for (int number = 0; number < count; number++) {
        for (int vector = 0; vector < run->vectors; vector++) {
            codes[vector] = unpack_floats(run, load_words(run, vector, first), vector, number);
        }
        for (int i = 0; i < points; i++) {
            const Expr *element =
                at(run, left, i / run->vectors, 0, expr_plus(pool, first, number));
            Value factor = lower_expr(lowering, element);
            Value sum = sums[(number % turns * points) + i];
            loop_set(kernel, sum,
                     multiply_add(kernel, factor, codes[i % run->vectors], loop_get(kernel, sum)));
        }
    }
    lower_end(lowering);
    for (int i = 0; i < points; i++) {
        Value sum = loop_get(kernel, sums[i]);
        for (int turn = 1; turn < turns; turn++) {
            sum = loop_binary(kernel, OP_ADD, sum, loop_get(kernel, sums[(turn * points) + i]));
        }
        const Expr *scale = run->right.minimum ? NULL : run->right.scale;
        add_to_state(run, i, sum, lower_shared(run, scale, 0, i % run->vectors));
    }
}

static bool is_quantized_left(const Node *stage, QuantizedElement *left) {
    return expr_as_quantized(stage->folds.items[0].item->operands[0], left) && left->format;
}

void quantized_choose(Contraction *plan, const Machine *machine, Chooser *chooser) {
    int rows = plan->stage->tile.rows;
    int vectors = plan->stage->tile.columns / plan->lanes;
    // The sums of a run take as many registers as the states do.
    int guess = (int)larger((machine->registers - 4) / 2 / vectors, 1);
    plan->spilled_rows =
        choose_flag(chooser, "spill_states", rows >= guess) ? (int)smaller(guess, rows) : rows + 1;
    QuantizedElement left;
    if (!is_quantized_left(plan->stage, &left)) {
        plan->partial_sums =
            (int)choose_power_of_two(chooser, "partial_sums", machine->multiply_adds,
                                     (int64_t)rows * vectors, 2 * (int64_t)machine->multiply_adds);
    }
}

void quantized_multiply(const Microtile *microtile, const Points *points, const Expr **steps) {
    const Contraction *plan = microtile->plan;
    const Node *stage = plan->stage;
    int vectors = stage->tile.columns / plan->lanes;
    Run run = {microtile,  microtile->lowering->kernel, points, points->count / vectors, vectors,
               plan->lanes};
    for (int i = 0; i < plan->steps.shape.rank; i++) {
        run.steps[i] = steps[i];
    }
    is_quantized_tile(stage, &run.right);
    if (is_quantized_left(stage, &run.left)) {
        multiply_integers(&run, stage->tile.depth);
    } else {
        run.left = (QuantizedElement){0};
        multiply_floats(&run, stage->tile.depth);
    }
}
