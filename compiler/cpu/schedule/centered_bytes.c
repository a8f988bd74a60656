#include "compiler/cpu/schedule/centered_bytes.h"

#include "base/integer.h"
#include "compiler/cpu/schedule/left_block.h"

enum { WORD_BYTES = 4, MOST_PAIR = 128, EXCESS_STEPS = 2 };

// The words of an entry of the list.
enum {
    ENTRY_BYTES, // four of the left factor
    ENTRY_STEP,
    ENTRY_ROW,
    ENTRY_KEEPS, // all ones if the entry before it is of the same row, and else 0
    ENTRY_WORDS,
};

// Where things lie in the microtile's `excess`, in words. At 0, each row has the sums that its
// columns start from.
typedef struct {
    int64_t spare;   // room for one vector
    int64_t offsets; // for each row, what the 128 in the right factor takes from its sums
    int64_t count;   // of entries
    int64_t entries, end;
} Places;

static Places places_of(const Contraction *plan) {
    int64_t rows = plan->group * plan->stage->tile.rows;
    Places places = {rows * plan->stage->tile.columns};
    places.offsets = places.spare + plan->lanes;
    places.count = places.offsets + rows;
    places.entries = round_up(places.count + 1, ENTRY_WORDS);
    places.end =
        places.entries + (rows * (plan->left.length / WORD_BYTES) * EXCESS_STEPS * ENTRY_WORDS);
    return places;
}

int64_t centered_scratch_bytes(const Contraction *plan) {
    return places_of(plan).end * WORD_BYTES;
}

const MatrixInstruction *centered_instruction(const Target *target) {
    return matrix_instruction_find(target, ELEMENT_I8, ELEMENT_U8, ELEMENT_I16);
}

bool is_centered_tile(const Node *stage) {
    const Expr *item = stage->tile.depth == WORD_BYTES ? stage->folds.items[0].item : NULL;
    return item && item->type == ELEMENT_I32 && item->operands[0]->operands[0]->type == ELEMENT_I16;
}

const Expr *centered_left(const Expr *factor, const Expr **byte) {
    *byte = factor->operands[0]->operands[0];
    return factor->operands[1];
}

static bool has_offset(const Contraction *plan) {
    return plan->stage->folds.items[0].item->operands[1]->op == OP_SUBTRACT;
}

static Value with_number(Kernel *kernel, Op op, Value a, int64_t number) {
    return loop_binary(kernel, op, a, loop_integer(kernel, a->type, number));
}

// Adds each pair of 16-bit integers to its sum.
static Value add_pairs(Kernel *kernel, Value pairs, Value sums) {
    const MatrixInstruction *instruction =
        matrix_instruction_find(&kernel->target, ELEMENT_I16, ELEMENT_I16, ELEMENT_I32);
    Value ones = loop_splat(kernel, loop_integer(kernel, ELEMENT_I16, 1), instruction->depth);
    return loop_dot(kernel, instruction, ones, pairs, sums);
}

Value centered_dot(Kernel *kernel, Value left, Value right, Value sums) {
    Value zeros = loop_splat(kernel, loop_integer(kernel, ELEMENT_I16, 0), 2 * sums->lanes);
    left = loop_bitcast(kernel, ELEMENT_I8, left);
    return add_pairs(
        kernel, loop_dot(kernel, centered_instruction(&kernel->target), left, right, zeros), sums);
}

static Value load_words(const Microtile *microtile, Value address, int64_t offset, int lanes) {
    Kernel *kernel = microtile->lowering->kernel;
    return loop_load(kernel, microtile->excess, with_number(kernel, OP_ADD, address, offset), NULL,
                     lanes);
}

static void store_words(const Microtile *microtile, Value address, int64_t offset, Value words) {
    Kernel *kernel = microtile->lowering->kernel;
    words = loop_convert(kernel, ELEMENT_I32, words);
    loop_store(kernel, microtile->excess, with_number(kernel, OP_ADD, address, offset), NULL,
               words);
}

static Value sum_of_lanes(Kernel *kernel, Value vector) {
    for (int half = vector->lanes / 2; half > 0; half /= 2) {
        int picks[MAX_LANES];
        for (int i = 0; i < 2 * half; i++) {
            picks[i] = i;
        }
        Value low = loop_shuffle(kernel, vector, NULL, picks, half);
        vector = loop_binary(kernel, OP_ADD, low,
                             loop_shuffle(kernel, vector, NULL, picks + half, half));
    }
    return vector;
}

// A bit for each 32 of the vector, which is set where those are not 0.
static Value nonzero_words(Kernel *kernel, Value vector) {
    Value set = with_number(kernel, OP_NOT_EQUAL, loop_regroup(kernel, ELEMENT_I32, vector), 0);
    Value bits = loop_binary(kernel, OP_SHIFT_LEFT, loop_convert(kernel, ELEMENT_U32, set),
                             loop_ramp(kernel, ELEMENT_U32, set->lanes));
    return sum_of_lanes(kernel, bits);
}

// One row, as it is split.
typedef struct {
    const Microtile *microtile;
    Kernel *kernel;
    Places places;
    Value place; // in the block
    Value count; // the variable that counts entries
    Value first; // the number of its first entry
} Row;

// Variables for what is left of the first and the second element of each pair, in i16.
typedef struct {
    Value first, second;
} Pairs;

// Takes as much from the pairs as cannot saturate, and returns it as bytes.
static Value take_safe_part(Kernel *kernel, Pairs rest) {
    Value first = loop_get(kernel, rest.first);
    Value second = loop_get(kernel, rest.second);
    Value low =
        with_number(kernel, OP_MINIMUM, with_number(kernel, OP_MAXIMUM, first, INT8_MIN), INT8_MAX);
    Value most =
        loop_binary(kernel, OP_SUBTRACT, loop_integer(kernel, ELEMENT_I16, MOST_PAIR), low);
    Value least = with_number(kernel, OP_SUBTRACT, most, 2L * MOST_PAIR);
    Value high =
        loop_binary(kernel, OP_MAXIMUM, second, with_number(kernel, OP_MAXIMUM, least, INT8_MIN));
    high = loop_binary(kernel, OP_MINIMUM, high, with_number(kernel, OP_MINIMUM, most, INT8_MAX));
    loop_set(kernel, rest.first, loop_binary(kernel, OP_SUBTRACT, first, low));
    loop_set(kernel, rest.second, loop_binary(kernel, OP_SUBTRACT, second, high));
    low = with_number(kernel, OP_AND, low, UINT8_MAX);
    high = with_number(kernel, OP_SHIFT_LEFT, high, 8);
    return loop_regroup(kernel, ELEMENT_U8, loop_binary(kernel, OP_OR, low, high));
}

// Lists each word of the bytes that is not 0. The first is at `step`.
static void list_words(const Row *row, Value bytes, Value step) {
    Kernel *kernel = row->kernel;
    Value zero = loop_index(kernel, 0);
    store_words(row->microtile, zero, row->places.spare, loop_regroup(kernel, ELEMENT_I32, bytes));
    Value bits = nonzero_words(kernel, bytes);
    Value unlisted = loop_variable(kernel, bits);
    Value first = loop_get(kernel, row->count);
    Value end = loop_binary(
        kernel, OP_ADD, first,
        loop_convert(kernel, ELEMENT_INDEX, loop_unary(kernel, OP_POPULATION_COUNT, bits)));
    loop_set(kernel, row->count, end);
    Value number = loop_for(kernel, first, end, loop_index(kernel, 1));
    bits = loop_get(kernel, unlisted);
    Value top = with_number(kernel, OP_XOR, loop_unary(kernel, OP_LEADING_ZEROS, bits), 31);
    Value bit = loop_binary(kernel, OP_SHIFT_LEFT, loop_integer(kernel, bits->type, 1), top);
    loop_set(kernel, unlisted, loop_binary(kernel, OP_XOR, bits, bit));
    top = loop_convert(kernel, ELEMENT_INDEX, top);
    Value words[ENTRY_WORDS] = {[ENTRY_ROW] = row->place};
    words[ENTRY_BYTES] = load_words(row->microtile, top, row->places.spare, 1);
    words[ENTRY_STEP] = loop_binary(kernel, OP_ADD, step, top);
    Value follows = loop_binary(kernel, OP_LESS, row->first, number);
    words[ENTRY_KEEPS] = loop_unary(kernel, OP_NEGATE, loop_convert(kernel, ELEMENT_I32, follows));
    Value entry = with_number(kernel, OP_MULTIPLY, number, ENTRY_WORDS);
    for (int i = 0; i < ENTRY_WORDS; i++) {
        store_words(row->microtile, entry, row->places.entries + i, words[i]);
    }
    loop_end(kernel);
}

// Stores a vector of bytes less their center at `address`, and lists its excess. Returns the sum of
// each pair, plus 128.
static Value split_vector(const Row *row, Value bytes, Value center, Value address, Value step) {
    Kernel *kernel = row->kernel;
    const Memory *block = row->microtile->left;
    Value centers = loop_convert(kernel, ELEMENT_U8, center);
    loop_store(kernel, block, address, NULL, loop_binary(kernel, OP_SUBTRACT, bytes, centers));
    // With 128 added, what fits a signed byte has nothing in its upper one.
    Value lift =
        loop_binary(kernel, OP_SUBTRACT, loop_integer(kernel, ELEMENT_I16, MOST_PAIR), center);
    Value pairs = loop_regroup(kernel, ELEMENT_I16, bytes);
    Value first = loop_binary(kernel, OP_ADD, with_number(kernel, OP_AND, pairs, UINT8_MAX), lift);
    Value second =
        loop_binary(kernel, OP_ADD, with_number(kernel, OP_SHIFT_RIGHT_LOGICAL, pairs, 8), lift);
    Value both =
        with_number(kernel, OP_SUBTRACT, loop_binary(kernel, OP_ADD, first, second), MOST_PAIR);
    Value all = loop_binary(kernel, OP_OR, loop_binary(kernel, OP_OR, first, second), both);
    Value exceeding = nonzero_words(kernel, with_number(kernel, OP_AND, all, ~UINT8_MAX));
    loop_if(kernel, with_number(kernel, OP_NOT_EQUAL, exceeding, 0));
    Pairs rest = {loop_variable(kernel, with_number(kernel, OP_SUBTRACT, first, MOST_PAIR))};
    rest.second = loop_variable(kernel, with_number(kernel, OP_SUBTRACT, second, MOST_PAIR));
    loop_store(kernel, block, address, NULL, take_safe_part(kernel, rest));
    Value zero = loop_index(kernel, 0);
    Value most = loop_index(kernel, EXCESS_STEPS);
    loop_for(kernel, zero, most, loop_index(kernel, 1));
    list_words(row, take_safe_part(kernel, rest), step);
    Value left = loop_get(kernel, rest.first);
    left = nonzero_words(kernel, loop_binary(kernel, OP_OR, left, loop_get(kernel, rest.second)));
    loop_continue_if(kernel, with_number(kernel, OP_NOT_EQUAL, left, 0));
    loop_end(kernel);
    loop_end(kernel);
    return both;
}

static void split_row(Row row, const Expr *place, bool is_copied) {
    const Microtile *microtile = row.microtile;
    Lowering *lowering = microtile->lowering;
    Kernel *kernel = row.kernel;
    ExprPool *pool = lowering->pool;
    const Contraction *plan = microtile->plan;
    const LeftBlock *block = &plan->left;
    const Expr **indices = left_block_indices(microtile, place);
    Value center = lower_expr(lowering, expr_substitute(pool, block->center, (Bindings){indices}));
    Value zeros = loop_splat(kernel, loop_integer(kernel, ELEMENT_I32, 0), plan->lanes);
    row.place = lower_expr(lowering, place);
    row.first = loop_get(kernel, row.count);
    Value sums = loop_variable(kernel, zeros);
    const Expr *vector = lower_for(lowering, expr_size(pool, block->length / block->lanes));
    const Expr *first = expr_times(pool, vector, block->lanes);
    Value address =
        lower_expr(lowering, expr_add(pool, expr_times(pool, place, block->pitch), first));
    Value bytes = is_copied ? loop_load(kernel, microtile->left, address, NULL, block->lanes)
                            : left_block_read(microtile, indices, &first, block->lanes);
    Value step = lower_expr(lowering, expr_times(pool, vector, plan->lanes));
    Value pairs = split_vector(&row, bytes, center, address, step);
    if (has_offset(plan)) {
        loop_set(kernel, sums, add_pairs(kernel, pairs, loop_get(kernel, sums)));
    }
    lower_end(lowering);
    if (has_offset(plan)) {
        Value sum = with_number(kernel, OP_SUBTRACT, sum_of_lanes(kernel, loop_get(kernel, sums)),
                                block->length / 2 * MOST_PAIR);
        store_words(microtile, row.place, row.places.offsets,
                    with_number(kernel, OP_MULTIPLY, sum, INT8_MIN));
    }
    // Each panel writes over the starts of those rows that have entries.
    Value starts = with_number(kernel, OP_MULTIPLY, row.place, plan->stage->tile.columns);
    for (int column = 0; column < plan->stage->tile.columns; column += plan->lanes) {
        store_words(microtile, starts, column, zeros);
    }
}

void centered_split_rows(const Microtile *microtile, const Expr *count, bool is_copied) {
    Lowering *lowering = microtile->lowering;
    Kernel *kernel = lowering->kernel;
    const Contraction *plan = microtile->plan;
    Value zero = loop_index(kernel, 0);
    Row row = {microtile, kernel, places_of(plan), .count = loop_variable(kernel, zero)};
    const Expr *most = expr_size(lowering->pool, plan->group * plan->stage->tile.rows);
    split_row(row, lower_for_range(lowering, expr_size(lowering->pool, 0), count, 1, most),
              is_copied);
    lower_end(lowering);
    store_words(microtile, zero, row.places.count, loop_get(kernel, row.count));
}

void centered_multiply_excess(const Microtile *microtile) {
    Lowering *lowering = microtile->lowering;
    Kernel *kernel = lowering->kernel;
    ExprPool *pool = lowering->pool;
    const Contraction *plan = microtile->plan;
    Places places = places_of(plan);
    int64_t vectors = plan->stage->tile.columns / plan->lanes;
    Value *sums = NEW_ARRAY(kernel->arena, Value, vectors);
    for (int i = 0; i < vectors; i++) {
        sums[i] = loop_variable(
            kernel, loop_splat(kernel, loop_integer(kernel, ELEMENT_I32, 0), plan->lanes));
    }
    Value zero = loop_index(kernel, 0);
    Value count = loop_convert(kernel, ELEMENT_INDEX, load_words(microtile, zero, places.count, 1));
    Value end = with_number(kernel, OP_MULTIPLY, count, ENTRY_WORDS);
    Value entry = loop_for(kernel, zero, end, loop_index(kernel, ENTRY_WORDS));
    Value words[ENTRY_WORDS];
    for (int i = 0; i < ENTRY_WORDS; i++) {
        words[i] = load_words(microtile, entry, places.entries + i, 1);
    }
    Value left = loop_regroup(kernel, ELEMENT_I8, words[ENTRY_BYTES]);
    const Expr *step =
        lower_wrap_position(lowering, loop_convert(kernel, ELEMENT_INDEX, words[ENTRY_STEP]),
                            plan->stage->steps.dims[0]);
    Value starts =
        with_number(kernel, OP_MULTIPLY, loop_convert(kernel, ELEMENT_INDEX, words[ENTRY_ROW]),
                    plan->stage->tile.columns);
    for (int64_t i = 0; i < vectors; i++) {
        const Expr **indices = microtile_indices(microtile, expr_size(pool, 0),
                                                 expr_size(pool, i * plan->lanes), plan->lanes);
        Value right = microtile_load_narrow(microtile, contraction_right_load(plan->stage), indices,
                                            &step, plan->lanes);
        Value sum = loop_binary(kernel, OP_AND, loop_get(kernel, sums[i]), words[ENTRY_KEEPS]);
        sum = centered_dot(kernel, left, right, sum);
        loop_set(kernel, sums[i], sum);
        store_words(microtile, starts, i * plan->lanes, sum);
    }
    lower_end(lowering);
}

void centered_start_sums(const Microtile *microtile, const Points *points) {
    Kernel *kernel = microtile->lowering->kernel;
    const Contraction *plan = microtile->plan;
    int vectors = plan->stage->tile.columns / plan->lanes;
    Value place = lower_expr(microtile->lowering, microtile->block_place);
    Value starts = with_number(kernel, OP_MULTIPLY, place, plan->stage->tile.columns);
    Value offset = NULL;
    for (int i = 0; i < points->count; i++) {
        Value sum = load_words(microtile, starts, (int64_t)i * plan->lanes, plan->lanes);
        if (has_offset(plan) && i % vectors == 0) {
            offset = load_words(microtile, place, places_of(plan).offsets + (i / vectors), 1);
        }
        loop_set(kernel, points->items[i].states[0],
                 offset ? loop_binary(kernel, OP_ADD, sum, offset) : sum);
    }
}
