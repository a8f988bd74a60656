#include "tests/random/generator.h"

#include <inttypes.h>
#include <math.h>

#include "base/integer.h"

enum { SMALL_BOUND = 3, MODULUS = 7 };

static const struct {
    Move *move;
    int share;
} MOVES[] = {
    {move_binary, 14},       {move_unary, 4},       {move_function, 5}, {move_select, 4},
    {move_convert, 4},       {move_transpose, 6},   {move_reshape, 6},  {move_broadcast, 3},
    {move_slice, 4},         {move_pad, 3},         {move_reverse, 1},  {move_concatenate, 3},
    {move_dynamic_slice, 2}, {move_update, 2},      {move_gather, 3},   {move_scatter, 3},
    {move_reduce, 7},        {move_argmax, 1},      {move_window, 3},   {move_sort, 1},
    {move_dot, 9},           {move_convolution, 5}, {move_softmax, 2},  {move_normalize, 2},
    {move_attention, 2},     {move_while, 3},       {move_scale, 2},    {move_resize, 6},
    {move_running_sum, 1},   {move_case, 1},        {move_network, 4},
};

// --- Choices ---

int below(Generator *generator, int64_t count) {
    return random_below(&generator->random, count);
}

bool chance(Generator *generator, int percent) {
    return below(generator, 100) < percent;
}

int64_t pick_size(Generator *generator, int64_t limit) {
    static const int SIZES[] = {1,  1,  2,   2,   3,   3,   4,    5,    6,    7,  8,
                                9,  12, 15,  16,  17,  24,  31,   32,   33,   48, 64,
                                65, 96, 100, 128, 257, 512, 1025, 5000, 40001};
    int count = 1;
    while (count < (int)COUNT_OF(SIZES) && SIZES[count] <= limit) {
        count++;
    }
    return chance(generator, 1) ? 0 : SIZES[below(generator, count)];
}

ElementType pick_type(Generator *generator) {
    return chance(generator, 60) ? ELEMENT_F32 : (ElementType)below(generator, ELEMENT_F64 + 1);
}

void shuffle(Generator *generator, int64_t *numbers, int count) {
    for (int i = 1; i < count; i++) {
        int other = below(generator, i + 1);
        int64_t moved = numbers[i];
        numbers[i] = numbers[other];
        numbers[other] = moved;
    }
}

TensorType pick_shape(Generator *generator, ElementType element, int rank, int64_t limit) {
    TensorType type = {element, rank};
    for (int i = 0; i < rank; i++) {
        bool may_vary = generator->dynamic_size > 0 && generator->dynamic_size <= limit;
        type.dims[i] = may_vary && chance(generator, i == 0 ? 80 : 10)
                           ? DYNAMIC_SIZE
                           : pick_size(generator, limit);
        limit /= larger(extent(generator, type.dims[i]), 1);
    }
    shuffle(generator, type.dims, rank);
    return type;
}

// --- Types ---

int64_t extent(const Generator *generator, int64_t size) {
    return size == DYNAMIC_SIZE ? generator->dynamic_size : size;
}

// An empty dimension counts as 1, since a reduction may take it away.
int64_t element_count(const Generator *generator, const TensorType *type) {
    int64_t count = 1;
    for (int i = 0; i < type->rank; i++) {
        count *= larger(extent(generator, type->dims[i]), 1);
    }
    return count;
}

bool is_static(const TensorType *type) {
    return tensor_type_bytes(type) >= 0;
}

TensorType retyped(TensorType type, ElementType element) {
    type.element = element;
    return type;
}

TensorType permuted(const TensorType *type, const int64_t *order) {
    TensorType result = *type;
    for (int i = 0; i < type->rank; i++) {
        result.dims[i] = type->dims[order[i]];
    }
    return result;
}

const char *type_text(Generator *generator, const TensorType *type) {
    return TEXT("tensor<%s>", tensor_type_text(type).text);
}

const char *list_text(Generator *generator, const int64_t *numbers, int count) {
    const char *text = "";
    for (int i = 0; i < count; i++) {
        text = TEXT("%s%s%" PRId64, text, i ? ", " : "", numbers[i]);
    }
    return text;
}

const char *array_text(Generator *generator, const int64_t *numbers, int count) {
    return TEXT("array<i64%s%s>", count ? ": " : "", list_text(generator, numbers, count));
}

// --- Terms ---

Term new_term(Generator *generator, TensorType type) {
    return (Term){generator->next_number++, type};
}

static void mark_used(Generator *generator, Term term) {
    FOR_EACH (known, generator->pool) {
        known->used |= known->number == term.number;
    }
}

Term emit(Generator *generator, const char *name, const Term *operands, int count,
          const char *details, TensorType type) {
    Term result = new_term(generator, type);
    const char *names = "";
    const char *types = "";
    for (int i = 0; i < count; i++) {
        names = TEXT("%s%s%%v%d", names, i ? ", " : "", operands[i].number);
        types = TEXT("%s%s%s", types, i ? ", " : "", type_text(generator, &operands[i].type));
        if (operands[i].type.element == type.element) {
            result.bound = fmax(result.bound, operands[i].bound);
            result.error = fmax(result.error, operands[i].error);
        }
        mark_used(generator, operands[i]);
    }
    buffer_format(&generator->body, "  %%v%d = \"stablehlo.%s\"(%s) %s : (%s) -> %s\n",
                  result.number, name, names, details, types, type_text(generator, &type));
    return result;
}

const char *combiner(Generator *generator, const char *name, ElementType element) {
    const char *type = type_text(generator, &(TensorType){element});
    return TEXT("({ ^bb0(%%a: %s, %%b: %s): %%c = stablehlo.%s %%a, %%b : %s "
                "stablehlo.return %%c : %s })",
                type, type, name, type, type);
}

static double precision(ElementType element) {
    static const int DIGITS[] = {
        [ELEMENT_F16] = 11, [ELEMENT_BF16] = 8, [ELEMENT_F32] = 24, [ELEMENT_F64] = 53};
    return ldexp(1, DIGITS[element]);
}

Term rounded(Term term, double bound, double error, double roundings) {
    if (element_is_float(term.type.element)) {
        term.bound = fmax(bound, 1);
        term.error = error + (2 * roundings * term.bound / precision(term.type.element));
    }
    return term;
}

Term summed(Term term, double bound, double error, double roundings) {
    bool exact = error == 0 && bound <= precision(term.type.element);
    return rounded(term, bound, error, exact ? 0 : roundings);
}

Term argument(Generator *generator, TensorType type, int weight_percent) {
    Term term = new_term(generator, type);
    term.bound = SMALL_BOUND;
    term.fill = !element_is_float(type.element) && chance(generator, 40) ? FILL_ANY : FILL_SMALL;
    term.is_weight = is_static(&type) && chance(generator, weight_percent);
    PUSH(&generator->arena, &generator->arguments, term);
    return term;
}

Term index_argument(Generator *generator, TensorType type, int64_t bound) {
    static const ElementType TYPES[] = {ELEMENT_I32, ELEMENT_I32, ELEMENT_I32,
                                        ELEMENT_I64, ELEMENT_U32, ELEMENT_I16};
    ElementType element =
        type.element == ELEMENT_INDEX ? TYPES[below(generator, COUNT_OF(TYPES))] : type.element;
    Term term = new_term(generator, retyped(type, element));
    term.fill = FILL_INDICES;
    term.bound = (double)bound;
    PUSH(&generator->arena, &generator->arguments, term);
    return term;
}

Term scalar(Generator *generator, ElementType element, double value) {
    TensorType type = {element};
    const char *literal = TEXT("%.0f", element_is_signed(element) ? value : fabs(value));
    if (element_is_float(element)) {
        literal = TEXT("0x%0*" PRIX64, 2 * element_info(element)->bytes,
                       element_from_double(element, value));
    } else if (element == ELEMENT_I1) {
        literal = value != 0 ? "true" : "false";
    }
    Term term = emit(generator, "constant", NULL, 0,
                     TEXT("{value = dense<%s> : %s}", literal, type_text(generator, &type)), type);
    term.bound = isinf(value) ? 0 : fabs(value);
    return term;
}

Term splat(Generator *generator, TensorType type, double value) {
    return broadcast(generator, scalar(generator, type.element, value), type,
                     (int64_t[MAX_RANK]){0});
}

// The first argument of a dynamic function is there to give the size.
Term sizes_of(Generator *generator, const int64_t *dims, int rank) {
    Term sizes[MAX_RANK];
    for (int i = 0; i < rank; i++) {
        Term size = dims[i] == DYNAMIC_SIZE
                        ? emit(generator, "get_dimension_size", generator->arguments.items, 1,
                               "{dimension = 0 : i64}", (TensorType){ELEMENT_I32})
                        : scalar(generator, ELEMENT_I32, (double)dims[i]);
        sizes[i] = emit(generator, "reshape", &size, 1, "", (TensorType){ELEMENT_I32, 1, {1}});
    }
    return emit(generator, "concatenate", sizes, rank, "{dimension = 0 : i64}",
                (TensorType){ELEMENT_I32, 1, {rank}});
}

// Writes the operation `name`, or its dynamic form where the result's shape is not static.
static Term emit_shaped(Generator *generator, const char *name, Term term, const char *details,
                        TensorType type) {
    if (is_static(&type)) {
        return emit(generator, name, &term, 1, details, type);
    }
    Term operands[] = {term, sizes_of(generator, type.dims, type.rank)};
    return emit(generator, TEXT("dynamic_%s", name), operands, 2, details, type);
}

Term broadcast(Generator *generator, Term term, TensorType type, const int64_t *places) {
    const char *details =
        TEXT("{broadcast_dimensions = %s}", array_text(generator, places, term.type.rank));
    return emit_shaped(generator, "broadcast_in_dim", term, details, type);
}

Term reshape(Generator *generator, Term term, TensorType type) {
    return emit_shaped(generator, "reshape", term, "", type);
}

Term binary(Generator *generator, const char *name, Term a, Term b) {
    return emit(generator, name, (Term[]){a, b}, 2, "", a.type);
}

Term compare(Generator *generator, const char *direction, Term a, Term b) {
    const char *details =
        TEXT("{comparison_direction = #stablehlo<comparison_direction %s>}", direction);
    return emit(generator, "compare", (Term[]){a, b}, 2, details, retyped(a.type, ELEMENT_I1));
}

Term made_exact(Generator *generator, Term term) {
    return term.error > 0 ? argument(generator, term.type, 0) : term;
}

Term made_small(Generator *generator, Term term) {
    term = made_exact(generator, term);
    if (term.type.element == ELEMENT_I1 ||
        (element_is_float(term.type.element) && term.bound <= MODULUS)) {
        return term;
    }
    term = binary(generator, "remainder", term, splat(generator, term.type, MODULUS));
    term.bound = MODULUS;
    return term;
}

Term as_float(Generator *generator, Term term) {
    if (term.type.element == ELEMENT_F32 || term.type.element == ELEMENT_F64) {
        return term;
    }
    term = made_small(generator, term);
    return rounded(emit(generator, "convert", &term, 1, "", retyped(term.type, ELEMENT_F32)),
                   MODULUS, 0, 0);
}

// Keeps floats from growing until they overflow, or their tolerance hides faults.
static Term tamed(Generator *generator, Term term) {
    if (!element_is_float(term.type.element)) {
        return term;
    }
    bool noisy = term.error > (generator->depth > 0 ? 0 : 2e-3);
    bool large = term.bound > (element_info(term.type.element)->bits == 16 ? MODULUS : 3000);
    return noisy || large ? made_small(generator, term) : term;
}

Term companion(Generator *generator, TensorType type) {
    int start = below(generator, generator->pool.count + 1);
    for (int i = start; i < generator->pool.count && chance(generator, 90); i++) {
        if (tensor_type_equal(&generator->pool.items[i].type, &type)) {
            return tamed(generator, generator->pool.items[i]);
        }
    }
    if (chance(generator, 20)) {
        return splat(generator, type, below(generator, 5) - 1);
    }
    TensorType part = {type.element};
    int64_t places[MAX_RANK];
    int keep_percent = chance(generator, 50) ? 100 : 40;
    for (int i = 0; i < type.rank; i++) {
        if (chance(generator, keep_percent)) {
            places[part.rank] = i;
            part.dims[part.rank++] = type.dims[i];
        }
    }
    Term term = argument(generator, part, 40);
    return part.rank == type.rank ? term : broadcast(generator, term, type, places);
}

// --- The function ---

static Move *pick_move(Generator *generator) {
    int total = 0;
    for (size_t i = 0; i < COUNT_OF(MOVES); i++) {
        total += MOVES[i].share;
    }
    int chosen = 0;
    for (int left = below(generator, total); left >= MOVES[chosen].share; chosen++) {
        left -= MOVES[chosen].share;
    }
    return MOVES[chosen].move;
}

static Term pick_operand(Generator *generator) {
    TermList *pool = &generator->pool;
    if (pool->count == 0 || chance(generator, 4)) {
        static const int RANKS[] = {0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4};
        int rank = RANKS[below(generator, COUNT_OF(RANKS))];
        int64_t limit = chance(generator, 25) ? MAX_ELEMENTS : 2000;
        limit = chance(generator, 4) ? (int64_t)6 * MAX_ELEMENTS : limit;
        return argument(generator, pick_shape(generator, generator->usual_type, rank, limit), 5);
    }
    int number = chance(generator, 80) ? pool->count - 1 : below(generator, pool->count);
    return tamed(generator, pool->items[number]);
}

static const char *describe(Generator *generator, TermList terms, bool names, bool types) {
    const char *text = "";
    FOR_EACH (term, terms) {
        text = TEXT("%s%s%s%s%s", text, *text ? ", " : "", names ? TEXT("%%v%d", term->number) : "",
                    names && types ? ": " : "", types ? type_text(generator, &term->type) : "");
        if (names && types && term->is_weight) {
            text = TEXT("%s loc(\"weights.v%d\")", text, term->number);
        }
    }
    return text;
}

static void make_move(Generator *generator, Move *move) {
    Term term = move(generator, pick_operand(generator));
    term.used = false;
    PUSH(&generator->arena, &generator->pool, term);
}

void generate(Generator *generator, uint64_t seed) {
    generator->random.state = seed;
    generator->random.state = random_bits(&generator->random);
    generator->usual_type = pick_type(generator);
    if (chance(generator, 30)) {
        generator->dynamic_size = 1 + pick_size(generator, 300);
        argument(generator, (TensorType){ELEMENT_I8, 1, {DYNAMIC_SIZE}}, 0);
    }
    for (int moves = 1 + below(generator, 10); moves > 0; moves--) {
        make_move(generator, pick_move(generator));
    }
    if (chance(generator, 30)) {
        make_move(generator, move_state);
        for (int moves = below(generator, 3); moves > 0; moves--) {
            make_move(generator, pick_move(generator));
        }
    }
    FOR_EACH (term, generator->pool) {
        if (!term->used || chance(generator, 8)) {
            PUSH(&generator->arena, &generator->results, *term);
        }
    }
    const char *types = describe(generator, generator->results, false, true);
    buffer_format(&generator->text, "func.func @main(%s) -> (%s) {\n%s  return %s : %s\n}\n",
                  describe(generator, generator->arguments, true, true), types,
                  buffer_text(&generator->body),
                  describe(generator, generator->results, true, false), types);
}

void Generator_release(Generator *generator) {
    Buffer_release(&generator->body);
    Buffer_release(&generator->text);
    Arena_release(&generator->arena);
}
