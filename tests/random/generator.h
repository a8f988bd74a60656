// Writes a random StableHLO function from a seed.
//
// Float inputs are small whole numbers, so that most results are exact in any order of summation,
// and must match to the bit. Each value carries a bound on its size and on its rounding error: the
// error is the tolerance of a result, and only values without any reach a comparison or a cast.
#pragma once

#include "base/arena.h"
#include "base/element.h"
#include "tests/random.h"

enum { MAX_TERM_RANK = 5, MAX_ELEMENTS = 40000, MAX_PRODUCTS = 1500000 };

typedef enum {
    FILL_SMALL,
    FILL_ANY,     // integers of any size
    FILL_INDICES, // mostly from 0 to `bound`, and some far outside
} Fill;

// A value of the function. All dynamic sizes are equal.
typedef struct {
    int number;
    TensorType type;
    double bound, error; // of a float
    Fill fill;           // of an argument
    bool is_weight;
    bool used;
} Term;

typedef LIST(Term) TermList;

typedef struct {
    Arena arena;
    Random random;
    Buffer body;
    int next_number;
    int64_t dynamic_size; // the most that it may be; 0 if the function is static
    ElementType usual_type;
    int depth; // of regions
    TermList arguments, results;
    TermList pool; // what later operations may take
    Buffer text;   // the finished function
} Generator;

void generate(Generator *generator, uint64_t seed);
void Generator_release(Generator *generator);

// --- For the files that write operations ---

#define TEXT(...) arena_format(&generator->arena, __VA_ARGS__)

int below(Generator *generator, int64_t count);
bool chance(Generator *generator, int percent);
// An awkward size, no more than `limit` unless that is below 1. It is never dynamic.
int64_t pick_size(Generator *generator, int64_t limit);
ElementType pick_type(Generator *generator);
TensorType pick_shape(Generator *generator, ElementType element, int rank, int64_t limit);
void shuffle(Generator *generator, int64_t *numbers, int count);

int64_t extent(const Generator *generator, int64_t size);
int64_t element_count(const Generator *generator, const TensorType *type);
bool is_static(const TensorType *type);
TensorType retyped(TensorType type, ElementType element);
TensorType permuted(const TensorType *type, const int64_t *order);
const char *type_text(Generator *generator, const TensorType *type);
// "1, 2, 3", and the same as an attribute's value.
const char *list_text(Generator *generator, const int64_t *numbers, int count);
const char *array_text(Generator *generator, const int64_t *numbers, int count);

// Writes an operation in the generic syntax. `details` are its regions and attributes. The result
// has the largest bound and error of the operands of its element type.
Term emit(Generator *generator, const char *name, const Term *operands, int count,
          const char *details, TensorType type);
// A region that applies a binary operation to two scalars.
const char *combiner(Generator *generator, const char *name, ElementType element);
// Records the bound and error of a float that `roundings` operations of its own have made.
Term rounded(Term term, double bound, double error, double roundings);
// The same where the operations give whole numbers from whole numbers.
Term summed(Term term, double bound, double error, double roundings);
Term new_term(Generator *generator, TensorType type);
Term argument(Generator *generator, TensorType type, int weight_percent);
Term index_argument(Generator *generator, TensorType type, int64_t bound);
Term scalar(Generator *generator, ElementType element, double value);
Term splat(Generator *generator, TensorType type, double value);
Term sizes_of(Generator *generator, const int64_t *dims, int rank);
// Dimension N of the term becomes dimension places[N].
Term broadcast(Generator *generator, Term term, TensorType type, const int64_t *places);
Term reshape(Generator *generator, Term term, TensorType type);
Term binary(Generator *generator, const char *name, Term a, Term b);
Term compare(Generator *generator, const char *direction, Term a, Term b);
// A value of this type: an earlier one, an argument, a constant, or a broadcast.
Term companion(Generator *generator, TensorType type);
// The term, or a stand-in that has no error, or one that is also small.
Term made_exact(Generator *generator, Term term);
Term made_small(Generator *generator, Term term);
Term as_float(Generator *generator, Term term);

// Each writes operations on a term, and returns it unchanged if it does not suit them.
typedef Term Move(Generator *generator, Term term);

// elementwise.c
Move move_binary, move_unary, move_function, move_select, move_convert, move_scale;
// layouts.c
Move move_transpose, move_reshape, move_broadcast, move_slice, move_pad, move_concatenate,
    move_reverse, move_dynamic_slice, move_update, move_gather, move_scatter, move_resize;
// Returns a new argument that the term was appended to or that was updated, as a cache is.
Move move_state;
// folds.c
Move move_reduce, move_argmax, move_window, move_running_sum, move_sort, move_dot, move_convolution,
    move_softmax, move_normalize, move_attention;
// Takes the largest of each row off it: like a norm, but exact.
Term below_peak(Generator *generator, Term term);
Term matrix_product(Generator *generator, Term a, Term b);
// control.c
Move move_while, move_case;
// networks.c
Move move_network;
