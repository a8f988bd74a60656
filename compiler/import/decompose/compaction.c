// The flags are packed into words, so only the words' counts need a running sum.
#include "compiler/import/decompose/compaction.h"

#include "compiler/import/decompose/choice.h"
#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/last_axis.h"
#include "compiler/import/decompose/ranking.h"
#include "compiler/import/decompose/scan.h"
#include "compiler/import/decompose/sizes.h"

enum {
    // With fewer set than one in so many, a search for each beats a look at every flag.
    SPARSE = 24,
    LEAST_SEARCHED = 4096, // flags
};

typedef struct {
    Tensor *flags;
    Tensor *words;
    Tensor *totals; // of the flags that are set up to the end of each word
} Packed;

static Shape line_of(Builder *builder, const Expr *length) {
    return shape_of(builder->graph, 1, &length);
}

static const Expr *read_at(Builder *builder, Tensor *vector, const Expr *place) {
    place = expr_convert(builder->pool, ELEMENT_INDEX, place);
    return build_read(builder, vector, &place);
}

static void check_count(Builder *builder, const Expr *count) {
    ExprPool *pool = builder->pool;
    build_check(builder, LESS_EQUAL(count, expr_size(pool, INT32_MAX)),
                "the input has {0} elements, and this op's limit is 2^31", (ExprList){&count, 1});
}

Tensor *build_counting(Builder *builder, const Expr *count) {
    ExprPool *pool = builder->pool;
    check_count(builder, count);
    Shape line = line_of(builder, count);
    return graph_map(builder->graph, line,
                     expr_convert(pool, ELEMENT_I32, build_indices(builder, line)[0]));
}

static Packed pack_flags(Builder *builder, Tensor *flags) {
    ExprPool *pool = builder->pool;
    const Expr *length = flags->shape.dims[0];
    Shape words = line_of(builder, expr_ceil_divide(pool, length, WORD_BITS));
    Shape steps = line_of(builder, expr_size(pool, WORD_BITS));
    const Expr *bit = build_steps(builder, steps)[0];
    const Expr *place = ADD(expr_times(pool, build_indices(builder, words)[0], WORD_BITS), bit);
    const Expr *one =
        expr_convert(pool, ELEMENT_I32, AND(LESS(place, length), read_at(builder, flags, place)));
    Packed packed = {flags,
                     graph_reduce(builder->graph, words, steps, OP_OR, CONSTANT(one, 0),
                                  BINARY(SHIFT_LEFT, one, expr_convert(pool, ELEMENT_I32, bit)))};
    Tensor *counts = graph_map(builder->graph, words,
                               UNARY(POPULATION_COUNT, build_element(builder, packed.words)));
    packed.totals = build_cumulative(builder, counts, 0, OP_ADD, false);
    return packed;
}

// How many flags are set up to bit `bit` of a word, and in all the words before it.
static const Expr *set_up_to(Builder *builder, const Packed *packed, const Expr *word,
                             const Expr *bit) {
    ExprPool *pool = builder->pool;
    const Expr *from_bit = BINARY(SHIFT_RIGHT_LOGICAL, read_at(builder, packed->words, word), bit);
    return SUBTRACT(read_at(builder, packed->totals, word),
                    UNARY(POPULATION_COUNT, WITH(SHIFT_RIGHT_LOGICAL, from_bit, 1)));
}

// A flag's place is the number of places up to which too few are set. Bisection finds its word, and
// then its bit.
static Tensor *search_each(Builder *builder, const Packed *packed, const Expr *count) {
    ExprPool *pool = builder->pool;
    Bisection search =
        build_bisection(builder, line_of(builder, count), packed->words->shape.dims[0]);
    const Expr *rank = expr_convert(pool, ELEMENT_I32, build_indices(builder, search.domain)[0]);
    const Expr *too_few =
        LESS_EQUAL(read_at(builder, packed->totals, PLUS(search.tried, -1)), rank);
    const Expr *word = build_element(builder, build_bisection_end(builder, &search, too_few));
    const Expr *bit = CONSTANT(word, 0);
    for (int stride = WORD_BITS / 2; stride > 0; stride /= 2) {
        too_few = LESS_EQUAL(set_up_to(builder, packed, word, PLUS(bit, stride - 1)), rank);
        bit = SELECT(too_few, PLUS(bit, stride), bit);
    }
    return graph_map(builder->graph, search.domain, ADD(TIMES(word, WORD_BITS), bit));
}

// Over the words and their bits, so that each word is read once.
static Tensor *rank_bits(Builder *builder, const Packed *packed, bool only_set) {
    ExprPool *pool = builder->pool;
    Shape domain = build_shape_plus(builder, packed->words->shape, expr_size(pool, WORD_BITS));
    const Expr **at = build_indices(builder, domain);
    const Expr *bit = expr_convert(pool, ELEMENT_I32, at[1]);
    const Expr *set = set_up_to(builder, packed, at[0], bit);
    const Expr *flag =
        WITH(AND, BINARY(SHIFT_RIGHT_LOGICAL, read_at(builder, packed->words, at[0]), bit), 1);
    return graph_map(builder->graph, domain, PLUS(only_set ? MULTIPLY(set, flag) : set, -1));
}

static Tensor *scatter_all(Builder *builder, const Packed *packed, const Expr *count) {
    ExprPool *pool = builder->pool;
    Tensor *ranks = rank_bits(builder, packed, true);
    const Expr *own = shape_address(pool, ranks->shape, build_indices(builder, ranks->shape));
    Tensor *places = graph_map(builder->graph, ranks->shape, expr_convert(pool, ELEMENT_I32, own));
    const Expr *rank = expr_convert(pool, ELEMENT_INDEX, build_element(builder, ranks));
    return build_place(builder, build_zeros(builder, ELEMENT_I32, line_of(builder, count)), places,
                       &rank);
}

static Tensor *find_positions(Builder *builder, const Packed *packed, const Expr *count) {
    ExprPool *pool = builder->pool;
    const Expr *length = packed->flags->shape.dims[0];
    if (length->max < LEAST_SEARCHED) {
        return scatter_all(builder, packed, count);
    }
    Block *outer = builder->graph->block;
    Block *blocks[2];
    for (int sparse = 0; sparse < 2; sparse++) {
        blocks[sparse] = build_enter_block(builder, (TensorList){0});
        Tensor *positions = (sparse ? search_each : scatter_all)(builder, packed, count);
        PUSH(builder->arena, &blocks[sparse]->yields, positions);
    }
    builder->graph->block = outer;
    return build_choice(builder, LESS(expr_times(pool, count, SPARSE), length), blocks,
                        builder->graph->symbol_count)
        ->results.items[0];
}

Kept build_compaction(Builder *builder, Tensor *flags) {
    ExprPool *pool = builder->pool;
    const Expr *length = flags->shape.dims[0];
    check_count(builder, length);
    const Expr *place = build_indices(builder, flags->shape)[0];
    Packed packed = pack_flags(builder, flags);
    const Expr *words = packed.words->shape.dims[0];
    const Expr *last = read_at(builder, packed.totals, expr_plus(pool, words, -1));
    const Expr *count = build_read_count(
        builder,
        build_scalar(builder, SELECT(LESS(expr_size(pool, 0), words), last, CONSTANT(last, 0))));
    const Expr *width = expr_size(pool, WORD_BITS);
    Kept kept = {find_positions(builder, &packed, count)};
    kept.ranks =
        build_view(builder, rank_bits(builder, &packed, false), flags->shape,
                   (const Expr *[]){DIVIDE(place, width), expr_remainder(pool, place, width)});
    return kept;
}
