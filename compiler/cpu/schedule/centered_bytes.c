#include "compiler/cpu/schedule/centered_bytes.h"

#include "base/integer.h"
#include "compiler/cpu/schedule/left_block.h"

enum {
    WORD_BYTES = 4,
    SIGN = 128,
    OUTLIER_SHARE = 10, // a list is faster while no more than one word in so many is on it
    FLAG_BYTES = 8,     // that are searched at once
};

// The words of an entry of the list. The first two are its halves: see half_of.
enum {
    ENTRY_STEP = 2,
    ENTRY_ROW,
    ENTRY_KEEPS, // all ones if the entry before it is of the same row, and else 0
    ENTRY_WORDS,
};

// Where things lie in the microtile's `words`. At 0, each row has the sums of its outliers.
typedef struct {
    int64_t centers, offsets; // one for each row
    int64_t count;            // of entries, or -1 if the block is wide
    int64_t entries;          // or the wide block, where each row has its two halves in turn
    int64_t end;
    int64_t flags; // in the left block's own memory: a bit for each word that is an outlier
} Places;

static int64_t flag_bits(const Contraction *plan) {
    return round_up(plan->lanes, 8);
}

static Places places_of(const Contraction *plan) {
    int64_t rows = plan->group * plan->stage->tile.rows;
    Places places = {rows * plan->stage->tile.columns};
    places.offsets = places.centers + rows;
    places.count = places.offsets + rows;
    places.entries = round_up(places.count + 1, CACHE_LINE_BYTES / WORD_BYTES);
    places.end = places.entries + (2 * rows * plan->left.pitch / WORD_BYTES);
    places.flags = plan->left.end - plan->left.offset + (places.end * WORD_BYTES);
    return places;
}

int64_t centered_scratch_bytes(const Contraction *plan) {
    int64_t vectors = plan->group * plan->stage->tile.rows * plan->left.length / plan->left.lanes;
    return (places_of(plan).end * WORD_BYTES) + (vectors * flag_bits(plan) / 8) + FLAG_BYTES;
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

static Value filled(Kernel *kernel, ElementType type, int64_t number, int lanes) {
    return loop_splat(kernel, loop_integer(kernel, type, number), lanes);
}

static Value load_words(const Microtile *microtile, Value address, int64_t offset, int lanes) {
    Kernel *kernel = microtile->lowering->kernel;
    address = with_number(kernel, OP_ADD, address, offset);
    return loop_load(kernel, microtile->words, address, NULL, lanes);
}

static Value load_index(const Microtile *microtile, Value address, int64_t offset) {
    return loop_convert(microtile->lowering->kernel, ELEMENT_INDEX,
                        load_words(microtile, address, offset, 1));
}

static void store_words(const Microtile *microtile, Value address, int64_t offset, Value words) {
    Kernel *kernel = microtile->lowering->kernel;
    words = loop_convert(kernel, ELEMENT_I32, words);
    address = with_number(kernel, OP_ADD, address, offset);
    loop_store(kernel, microtile->words, address, NULL, words);
}

// Adds the products of a word of two 16-bit integers with each pair of `right` to its sum.
static Value wide_dot(Kernel *kernel, Value word, Value right, Value sums) {
    const MatrixInstruction *instruction =
        matrix_instruction_find(&kernel->target, ELEMENT_I16, ELEMENT_I16, ELEMENT_I32);
    return loop_dot(kernel, instruction, loop_regroup(kernel, ELEMENT_I16, word), right, sums);
}

static Value add_pairs(Kernel *kernel, Value pairs, Value sums) {
    return wide_dot(kernel, loop_integer(kernel, ELEMENT_I32, 0x10001), pairs, sums);
}

// Of unsigned bytes, as i16: half 0 is the first of each pair, and half 1 the second.
static Value half_of(Kernel *kernel, Value bytes, int half) {
    Value pairs = loop_regroup(kernel, ELEMENT_I16, bytes);
    return half ? with_number(kernel, OP_SHIFT_RIGHT_LOGICAL, pairs, 8)
                : with_number(kernel, OP_AND, pairs, UINT8_MAX);
}

static Value sum_of_lanes(Kernel *kernel, Value vector) {
    for (int half = vector->lanes / 2; half > 0; half /= 2) {
        int picks[MAX_LANES];
        for (int i = 0; i < 2 * half; i++) {
            picks[i] = i;
        }
        Value low = loop_shuffle(kernel, vector, NULL, picks, half);
        Value high = loop_shuffle(kernel, vector, NULL, picks + half, half);
        vector = loop_binary(kernel, OP_ADD, low, high);
    }
    return vector;
}

// --- Filling the block ---

// A bit for each word of which a 16-bit half has anything in its upper byte.
static Value flags_of(Kernel *kernel, const Contraction *plan, Value halves) {
    Value upper =
        loop_regroup(kernel, ELEMENT_I32, with_number(kernel, OP_AND, halves, ~UINT8_MAX));
    Value flags = with_number(kernel, OP_NOT_EQUAL, upper, 0);
    if (flags->lanes < flag_bits(plan)) {
        flags = loop_shuffle(kernel, flags, filled(kernel, ELEMENT_I1, 0, flags->lanes),
                             (int[]){0, 1, 2, 3, 4, 5, 6, 7}, (int)flag_bits(plan));
    }
    return loop_regroup(kernel, ELEMENT_U8, flags);
}

// Stores each byte less the center, wrapped, and the flags of the outliers.
static void center_row(const Microtile *microtile, const Expr *place, bool is_copied) {
    Lowering *lowering = microtile->lowering;
    Kernel *kernel = lowering->kernel;
    ExprPool *pool = lowering->pool;
    const Contraction *plan = microtile->plan;
    const LeftBlock *block = &plan->left;
    Places places = places_of(plan);
    const Expr **indices = left_block_indices(microtile, place);
    Value center = lower_expr(lowering, expr_substitute(pool, block->center, (Bindings){indices}));
    Value sums = loop_variable(kernel, filled(kernel, ELEMENT_I32, 0, plan->lanes));
    int64_t vectors = block->length / block->lanes;
    const Expr *vector = lower_for(lowering, expr_size(pool, vectors));
    const Expr *first = expr_times(pool, vector, block->lanes);
    Value address =
        lower_expr(lowering, expr_add(pool, expr_times(pool, place, block->pitch), first));
    Value bytes = is_copied ? loop_load(kernel, microtile->left, address, NULL, block->lanes)
                            : left_block_read(microtile, indices, &first, block->lanes);
    loop_store(kernel, microtile->left, address, NULL,
               loop_binary(kernel, OP_SUBTRACT, bytes, loop_convert(kernel, ELEMENT_U8, center)));
    // With 128 added, what fits a signed byte has nothing in its upper one.
    Value lowered = with_number(kernel, OP_SUBTRACT, center, SIGN);
    Value low = loop_binary(kernel, OP_SUBTRACT, half_of(kernel, bytes, 0), lowered);
    Value high = loop_binary(kernel, OP_SUBTRACT, half_of(kernel, bytes, 1), lowered);
    Value both = with_number(kernel, OP_SUBTRACT, loop_binary(kernel, OP_ADD, low, high), SIGN);
    Value flags = flags_of(kernel, plan,
                           loop_binary(kernel, OP_OR, loop_binary(kernel, OP_OR, low, high), both));
    const Expr *number = expr_add(pool, expr_times(pool, place, vectors), vector);
    address =
        lower_expr(lowering, expr_plus(pool, expr_times(pool, number, flags->lanes), places.flags));
    loop_store(kernel, microtile->left, address, NULL, flags);
    if (has_offset(plan)) {
        loop_set(kernel, sums, add_pairs(kernel, both, loop_get(kernel, sums)));
    }
    lower_end(lowering);

    Value row = lower_expr(lowering, place);
    store_words(microtile, row, places.centers, center);
    if (has_offset(plan)) {
        Value sum = sum_of_lanes(kernel, loop_get(kernel, sums));
        sum = with_number(kernel, OP_SUBTRACT, sum, block->length / 2 * SIGN);
        store_words(microtile, row, places.offsets, with_number(kernel, OP_MULTIPLY, sum, -SIGN));
    }
    // Each panel writes over the sums of those rows that have outliers.
    for (int column = 0; column < plan->stage->tile.columns; column += plan->lanes) {
        store_words(microtile, with_number(kernel, OP_MULTIPLY, row, plan->stage->tile.columns),
                    column, filled(kernel, ELEMENT_I32, 0, plan->lanes));
    }
}

// Stores `lanes` bytes of a row of the block as their two halves, unwrapped, so many words `apart`.
static void store_halves(const Microtile *microtile, Value row, Value from, Value to, int lanes,
                         int64_t apart) {
    Kernel *kernel = microtile->lowering->kernel;
    Places places = places_of(microtile->plan);
    Value center = load_words(microtile, row, places.centers, 1);
    Value bytes = loop_load(kernel, microtile->left, from, NULL, lanes);
    bytes = loop_binary(kernel, OP_ADD, bytes, loop_convert(kernel, ELEMENT_U8, center));
    center = loop_convert(kernel, ELEMENT_I16, center);
    for (int64_t half = 0; half < 2; half++) {
        Value centered =
            loop_binary(kernel, OP_SUBTRACT, half_of(kernel, bytes, (int)half), center);
        store_words(microtile, to, places.entries + (half * apart),
                    loop_regroup(kernel, ELEMENT_I32, centered));
    }
}

static void widen_block(const Microtile *microtile, Value rows) {
    Kernel *kernel = microtile->lowering->kernel;
    const LeftBlock *block = &microtile->plan->left;
    Value zero = loop_index(kernel, 0);
    Value row = loop_for(kernel, zero, rows, loop_index(kernel, 1));
    Value length = loop_index(kernel, block->length / WORD_BYTES);
    Value step = loop_for(kernel, zero, length, loop_index(kernel, microtile->plan->lanes));
    Value start = with_number(kernel, OP_MULTIPLY, row, block->pitch / WORD_BYTES);
    Value word = loop_binary(kernel, OP_ADD, start, step);
    store_halves(microtile, row, with_number(kernel, OP_MULTIPLY, word, WORD_BYTES),
                 loop_binary(kernel, OP_ADD, start, word), block->lanes, block->pitch / WORD_BYTES);
    loop_end(kernel);
    loop_end(kernel);
}

// Moves the word that has flag number `flag` from the block to an entry. `last_row` is a variable.
static void list_outlier(const Microtile *microtile, Value flag, Value number, Value last_row) {
    Lowering *lowering = microtile->lowering;
    Kernel *kernel = lowering->kernel;
    ExprPool *pool = lowering->pool;
    const Contraction *plan = microtile->plan;
    const Expr *dims[] = {expr_size(pool, plan->group * plan->stage->tile.rows),
                          expr_size(pool, plan->left.length / plan->left.lanes),
                          expr_size(pool, flag_bits(plan))};
    Shape flags = {COUNT_OF(dims), dims};
    const Expr **at =
        shape_position(pool, flags, lower_wrap_position(lowering, flag, shape_count(pool, flags)));
    const Expr *step = expr_add(pool, expr_times(pool, at[1], plan->lanes), at[2]);
    Value row = lower_expr(lowering, at[0]);
    const Expr *start = expr_times(pool, at[0], plan->left.pitch);
    Value address = lower_expr(lowering, expr_add(pool, start, expr_times(pool, step, WORD_BYTES)));
    Value entry = with_number(kernel, OP_MULTIPLY, number, ENTRY_WORDS);
    store_halves(microtile, row, address, entry, WORD_BYTES, 1);
    loop_store(kernel, microtile->left, address, NULL, filled(kernel, ELEMENT_U8, 0, WORD_BYTES));

    int64_t entries = places_of(plan).entries;
    Value keeps = loop_binary(kernel, OP_EQUAL, row, loop_get(kernel, last_row));
    keeps = loop_unary(kernel, OP_NEGATE, loop_convert(kernel, ELEMENT_I32, keeps));
    store_words(microtile, entry, entries + ENTRY_STEP, lower_expr(lowering, step));
    store_words(microtile, entry, entries + ENTRY_ROW, row);
    store_words(microtile, entry, entries + ENTRY_KEEPS, keeps);
    loop_set(kernel, last_row, row);
}

// Goes through `bytes` of flags, and returns how many are set.
static Value scan_flags(const Microtile *microtile, Value bytes, bool lists) {
    Lowering *lowering = microtile->lowering;
    Kernel *kernel = lowering->kernel;
    Value zero = loop_index(kernel, 0);
    Value count = loop_variable(kernel, zero);
    Value last_row = loop_variable(kernel, zero);
    Value byte = loop_for(kernel, zero, bytes, loop_index(kernel, FLAG_BYTES));
    Value address = with_number(kernel, OP_ADD, byte, places_of(microtile->plan).flags);
    Value flags = loop_load(kernel, microtile->left, address, NULL, FLAG_BYTES);
    flags = loop_regroup(kernel, ELEMENT_U64, flags);
    Value set = loop_convert(kernel, ELEMENT_INDEX, loop_unary(kernel, OP_POPULATION_COUNT, flags));
    Value first = loop_get(kernel, count);
    Value end = loop_binary(kernel, OP_ADD, first, set);
    loop_set(kernel, count, end);
    if (lists) {
        Value unlisted = loop_variable(kernel, flags);
        Value number = loop_for(kernel, first, end, loop_index(kernel, 1));
        flags = loop_get(kernel, unlisted);
        Value less = with_number(kernel, OP_SUBTRACT, flags, 1);
        loop_set(kernel, unlisted, loop_binary(kernel, OP_AND, flags, less));
        Value below = loop_binary(kernel, OP_AND, loop_unary(kernel, OP_NOT, flags), less);
        Value bit =
            loop_convert(kernel, ELEMENT_INDEX, loop_unary(kernel, OP_POPULATION_COUNT, below));
        list_outlier(microtile,
                     loop_binary(kernel, OP_ADD, with_number(kernel, OP_MULTIPLY, byte, 8), bit),
                     number, last_row);
        lower_end(lowering);
    }
    loop_end(kernel);
    return loop_get(kernel, count);
}

void centered_fill(const Microtile *microtile, const Expr *count, bool is_copied) {
    Lowering *lowering = microtile->lowering;
    Kernel *kernel = lowering->kernel;
    ExprPool *pool = lowering->pool;
    const Contraction *plan = microtile->plan;
    Places places = places_of(plan);
    const Expr *most = expr_size(pool, plan->group * plan->stage->tile.rows);
    center_row(microtile, lower_for_range(lowering, expr_size(pool, 0), count, 1, most), is_copied);
    lower_end(lowering);

    Value rows = lower_expr(lowering, count);
    Value bytes = with_number(kernel, OP_MULTIPLY, rows,
                              plan->left.length / plan->left.lanes * flag_bits(plan) / 8);
    loop_store(kernel, microtile->left, with_number(kernel, OP_ADD, bytes, places.flags), NULL,
               filled(kernel, ELEMENT_U8, 0, FLAG_BYTES));
    Value outliers = scan_flags(microtile, bytes, false);
    Value words = with_number(kernel, OP_MULTIPLY, rows, plan->left.length / WORD_BYTES);
    Value is_wide = loop_binary(kernel, OP_LESS, words,
                                with_number(kernel, OP_MULTIPLY, outliers, OUTLIER_SHARE));
    Value zero = loop_index(kernel, 0);
    store_words(microtile, zero, places.count,
                loop_select(kernel, is_wide, loop_index(kernel, -1), outliers));
    loop_if(kernel, is_wide);
    widen_block(microtile, rows);
    lower_else(lowering);
    scan_flags(microtile, bytes, true);
    lower_end(lowering);
}

// --- Multiplying ---

static Value load_count(const Microtile *microtile) {
    return load_index(microtile, loop_index(microtile->lowering->kernel, 0),
                      places_of(microtile->plan).count);
}

const Expr *centered_is_wide(const Microtile *microtile) {
    Value is_wide = with_number(microtile->lowering->kernel, OP_LESS, load_count(microtile), 0);
    return lower_wrap(microtile->lowering, ELEMENT_I1, is_wide);
}

// One step of vector number `vector` of the panel.
static Value load_right(const Microtile *microtile, int64_t vector, const Expr *step) {
    ExprPool *pool = microtile->lowering->pool;
    const Contraction *plan = microtile->plan;
    const Expr **indices = microtile_indices(microtile, expr_size(pool, 0),
                                             expr_size(pool, vector * plan->lanes), plan->lanes);
    return microtile_load_narrow(microtile, contraction_right_load(plan->stage), indices, &step,
                                 plan->lanes);
}

// A row's sums stay in registers from entry to entry, since a store and a load would take longer.
void centered_multiply_outliers(const Microtile *microtile) {
    Lowering *lowering = microtile->lowering;
    Kernel *kernel = lowering->kernel;
    const Contraction *plan = microtile->plan;
    int64_t entries = places_of(plan).entries;
    int64_t vectors = plan->stage->tile.columns / plan->lanes;
    Value *sums = NEW_ARRAY(kernel->arena, Value, vectors);
    for (int i = 0; i < vectors; i++) {
        sums[i] = loop_variable(kernel, filled(kernel, ELEMENT_I32, 0, plan->lanes));
    }
    Value end = with_number(kernel, OP_MULTIPLY, load_count(microtile), ENTRY_WORDS);
    Value zero = loop_index(kernel, 0);
    Value entry = loop_for(kernel, zero, end, loop_index(kernel, ENTRY_WORDS));
    Value halves[] = {load_words(microtile, entry, entries, 1), NULL};
    halves[1] = load_words(microtile, entry, entries + 1, 1);
    Value keeps = load_words(microtile, entry, entries + ENTRY_KEEPS, 1);
    const Expr *step = lower_wrap_position(
        lowering, load_index(microtile, entry, entries + ENTRY_STEP), plan->stage->steps.dims[0]);
    Value row = load_index(microtile, entry, entries + ENTRY_ROW);
    for (int64_t i = 0; i < vectors; i++) {
        Value right = load_right(microtile, i, step);
        Value sum = filled(kernel, ELEMENT_I32, 0, plan->lanes);
        for (int half = 0; half < 2; half++) {
            sum = wide_dot(kernel, halves[half], half_of(kernel, right, half), sum);
        }
        sum = loop_binary(kernel, OP_ADD, sum,
                          loop_binary(kernel, OP_AND, loop_get(kernel, sums[i]), keeps));
        loop_set(kernel, sums[i], sum);
        store_words(microtile, with_number(kernel, OP_MULTIPLY, row, plan->stage->tile.columns),
                    i * plan->lanes, sum);
    }
    lower_end(lowering);
}

// Half -1 is the whole word, in bytes.
static void multiply_half(const Microtile *microtile, const Points *points, const Expr *step,
                          int half) {
    Lowering *lowering = microtile->lowering;
    Kernel *kernel = lowering->kernel;
    ExprPool *pool = lowering->pool;
    const Contraction *plan = microtile->plan;
    int vectors = plan->stage->tile.columns / plan->lanes;
    int64_t pitch = plan->left.pitch / WORD_BYTES;
    Value *right = NEW_ARRAY(kernel->arena, Value, vectors);
    Value left = NULL;
    for (int i = 0; i < points->count; i++) {
        int64_t row = i / vectors;
        if (i % vectors == 0 && half < 0) {
            left = loop_bitcast(kernel, ELEMENT_I8, left_block_load(microtile, (int)row, step));
        } else if (i % vectors == 0) {
            const Expr *first =
                expr_add(pool, expr_times(pool, microtile->block_place, 2 * pitch), step);
            left = load_words(microtile, lower_expr(lowering, first),
                              places_of(plan).entries + (((2 * row) + half) * pitch), 1);
        }
        if (row == 0) {
            right[i] = load_right(microtile, i, step);
            right[i] = half < 0 ? right[i] : half_of(kernel, right[i], half);
        }
        Value sums = loop_get(kernel, points->items[i].states[0]);
        if (half < 0) {
            Value pairs =
                loop_dot(kernel, centered_instruction(&kernel->target), left, right[i % vectors],
                         filled(kernel, ELEMENT_I16, 0, 2 * plan->lanes));
            sums = add_pairs(kernel, pairs, sums);
        } else {
            sums = wide_dot(kernel, left, right[i % vectors], sums);
        }
        loop_set(kernel, points->items[i].states[0], sums);
    }
}

void centered_multiply(const Microtile *microtile, const Points *points, const Expr *step) {
    multiply_half(microtile, points, step, microtile->is_wide ? 0 : -1);
    if (microtile->is_wide) {
        multiply_half(microtile, points, step, 1);
    }
}

void centered_complete(const Microtile *microtile, const Points *points) {
    Kernel *kernel = microtile->lowering->kernel;
    const Contraction *plan = microtile->plan;
    int vectors = plan->stage->tile.columns / plan->lanes;
    Value place = lower_expr(microtile->lowering, microtile->block_place);
    Value first = with_number(kernel, OP_MULTIPLY, place, plan->stage->tile.columns);
    Value offset = NULL;
    for (int i = 0; i < points->count; i++) {
        if (has_offset(plan) && i % vectors == 0) {
            offset = load_words(microtile, place, places_of(plan).offsets + (i / vectors), 1);
        }
        Value added = load_words(microtile, first, (int64_t)i * plan->lanes, plan->lanes);
        added = offset ? loop_binary(kernel, OP_ADD, added, offset) : added;
        Value sums = points->items[i].states[0];
        loop_set(kernel, sums, loop_binary(kernel, OP_ADD, loop_get(kernel, sums), added));
    }
}
