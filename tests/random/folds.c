// Reductions and contractions, and the chains of them that models are made of.
#include <inttypes.h>
#include <math.h>

#include "base/integer.h"
#include "tests/random/generator.h"

// Rounding errors of a sum partly cancel.
static Term sum_of(Term result, double terms, double bound, double error) {
    return summed(result, terms * bound, terms * error, sqrt(terms) + 1);
}

// So that a sum of them stays finite in a 16-bit float.
static bool can_sum(Term term, double terms) {
    return term.type.element != ELEMENT_F16 || terms * term.bound < 10000;
}

// Bit N of `mask` asks to fold dimension N.
static Term reduce(Generator *generator, Term term, const char *name, unsigned mask,
                   double initial) {
    TensorType type = {term.type.element};
    int64_t dims[MAX_RANK];
    for (int i = 0; i < term.type.rank; i++) {
        if (mask >> i & 1) {
            dims[i - type.rank] = i;
        } else {
            type.dims[type.rank++] = term.type.dims[i];
        }
    }
    const char *details = TEXT("%s {dimensions = %s}", combiner(generator, name, type.element),
                               array_text(generator, dims, term.type.rank - type.rank));
    Term operands[] = {term, scalar(generator, type.element, initial)};
    return emit(generator, "reduce", operands, 2, details, type);
}

// Undoes the loss of dimension `place` by a reduction.
static Term spread(Generator *generator, Term term, TensorType type, int place) {
    int64_t places[MAX_RANK];
    for (int i = 0; i < term.type.rank; i++) {
        places[i] = i + (i >= place);
    }
    return broadcast(generator, term, type, places);
}

Term move_reduce(Generator *generator, Term term) {
    if (term.type.rank == 0) {
        return term;
    }
    int place = below(generator, term.type.rank);
    unsigned mask = 1U << place;
    mask |= chance(generator, 40) ? (unsigned)below(generator, 1 << term.type.rank) : 0;
    double terms = 1;
    for (int i = 0; i < term.type.rank; i++) {
        terms *= mask >> i & 1 ? (double)extent(generator, term.type.dims[i]) : 1;
    }
    Term result;
    if (term.type.element != ELEMENT_I1 && can_sum(term, terms) && chance(generator, 60)) {
        result = sum_of(reduce(generator, term, "add", mask, 0), terms, term.bound, term.error);
    } else {
        bool greatest = chance(generator, 60);
        result = reduce(generator, term, greatest ? "maximum" : "minimum", mask, greatest ? 0 : 5);
    }
    if (mask == 1U << place && chance(generator, 30)) {
        return binary(generator, "maximum", term, spread(generator, result, term.type, place));
    }
    return result;
}

Term below_peak(Generator *generator, Term term) {
    int last = term.type.rank - 1;
    Term peak =
        spread(generator, reduce(generator, term, "maximum", 1U << last, 0), term.type, last);
    return summed(binary(generator, "subtract", term, peak), 2 * term.bound, 2 * term.error, 1);
}

Term move_argmax(Generator *generator, Term term) {
    if (term.type.rank == 0 || !is_static(&term.type) || term.type.element == ELEMENT_I1) {
        return term;
    }
    term = made_exact(generator, term);
    int place = below(generator, term.type.rank);
    TensorType type = {term.type.element};
    for (int i = 0; i < term.type.rank; i++) {
        type.dims[type.rank] = term.type.dims[i];
        type.rank += i != place;
    }
    Term positions = emit(generator, "iota", NULL, 0, TEXT("{iota_dimension = %d : i64}", place),
                          retyped(term.type, ELEMENT_I32));
    Term least = scalar(generator, type.element, -100);
    Term first = scalar(generator, ELEMENT_I32, 0);
    Term result = new_term(generator, retyped(type, ELEMENT_I32));
    const char *item = type_text(generator, &least.type);
    buffer_format(
        &generator->body,
        "  %%best%1$d, %%v%1$d = \"stablehlo.reduce\"(%%v%2$d, %%v%3$d, %%v%4$d, %%v%5$d) ({\n"
        "  ^bb0(%%a: %6$s, %%i: tensor<i32>, %%b: %6$s, %%j: tensor<i32>):\n"
        "    %%above = stablehlo.compare GT, %%a, %%b : (%6$s, %6$s) -> tensor<i1>\n"
        "    %%same = stablehlo.compare EQ, %%a, %%b : (%6$s, %6$s) -> tensor<i1>\n"
        "    %%before = stablehlo.compare LT, %%i, %%j : (tensor<i32>, tensor<i32>) -> tensor<i1>\n"
        "    %%tie = stablehlo.and %%same, %%before : tensor<i1>\n"
        "    %%wins = stablehlo.or %%above, %%tie : tensor<i1>\n"
        "    %%c = stablehlo.select %%above, %%a, %%b : tensor<i1>, %6$s\n"
        "    %%k = stablehlo.select %%wins, %%i, %%j : tensor<i1>, tensor<i32>\n"
        "    stablehlo.return %%c, %%k : %6$s, tensor<i32>\n"
        "  }) {dimensions = array<i64: %7$d>} : (%8$s, %9$s, %6$s, tensor<i32>) -> (%10$s, "
        "%11$s)\n",
        result.number, term.number, positions.number, least.number, first.number, item, place,
        type_text(generator, &term.type), type_text(generator, &positions.type),
        type_text(generator, &type), type_text(generator, &result.type));
    return result;
}

// How a window slides along one dimension.
typedef struct {
    int64_t sizes[MAX_RANK], strides[MAX_RANK], base_dilations[MAX_RANK], dilations[MAX_RANK];
    const char *padding;
    int count;
} Sliding;

// Adds a dimension of `size` to the window, and returns the number of places that it takes there.
static int64_t slide(Generator *generator, Sliding *sliding, int64_t size, bool moves) {
    static const int SIZES[] = {1, 1, 2, 3, 3, 3, 3, 5};
    int i = sliding->count++;
    sliding->sizes[i] = moves ? SIZES[below(generator, COUNT_OF(SIZES))] : 1;
    sliding->strides[i] = moves && chance(generator, 30) ? 2 + chance(generator, 20) : 1;
    sliding->base_dilations[i] = 1 + (moves && chance(generator, 8));
    sliding->dilations[i] = 1 + (moves && chance(generator, 12));
    int64_t reach = (sliding->sizes[i] - 1) * sliding->dilations[i];
    int64_t low = chance(generator, 60) ? reach / 2 : below(generator, reach + 1);
    int64_t high = chance(generator, 70) ? reach - low : below(generator, reach + 1);
    sliding->padding =
        TEXT("%s%s[%" PRId64 ", %" PRId64 "]", i ? sliding->padding : "", i ? ", " : "", low, high);
    int64_t padded = (size > 0 ? ((size - 1) * sliding->base_dilations[i]) + 1 : 0) + low + high;
    int64_t places = padded > reach ? ((padded - reach - 1) / sliding->strides[i]) + 1 : 0;
    return moves ? places : size;
}

Term move_window(Generator *generator, Term term) {
    if (term.type.rank == 0 || element_info(term.type.element)->bits == 16) {
        return term;
    }
    TensorType type = term.type;
    Sliding sliding = {0};
    double terms = 1;
    for (int i = 0; i < type.rank; i++) {
        bool moves = type.dims[i] > 0 && terms < 9 && chance(generator, 60);
        type.dims[i] = slide(generator, &sliding, type.dims[i], moves);
        terms *= (double)sliding.sizes[i];
    }
    bool adds = type.element != ELEMENT_I1 && chance(generator, 50);
    const char *details =
        TEXT("%s {window_dimensions = %s, window_strides = %s, base_dilations = %s, "
             "window_dilations = %s, padding = dense<[%s]> : tensor<%dx2xi64>}",
             combiner(generator, adds ? "add" : "maximum", type.element),
             array_text(generator, sliding.sizes, type.rank),
             array_text(generator, sliding.strides, type.rank),
             array_text(generator, sliding.base_dilations, type.rank),
             array_text(generator, sliding.dilations, type.rank), sliding.padding, type.rank);
    Term operands[] = {term, scalar(generator, type.element, adds ? 0 : -2)};
    Term result = emit(generator, "reduce_window", operands, 2, details, type);
    return adds ? sum_of(result, terms, term.bound, term.error) : result;
}

// As JAX writes it: a window as long as the dimension.
Term move_running_sum(Generator *generator, Term term) {
    int rank = term.type.rank;
    int place = rank > 0 ? below(generator, rank) : 0;
    int64_t size = term.type.dims[place];
    if (rank == 0 || size < 1 || size > 2000 || element_info(term.type.element)->bits < 32) {
        return term;
    }
    int64_t sizes[MAX_RANK];
    const char *padding = "";
    bool backward = chance(generator, 30);
    for (int i = 0; i < rank; i++) {
        sizes[i] = i == place ? size : 1;
        int64_t ends[] = {backward ? 0 : sizes[i] - 1, backward ? sizes[i] - 1 : 0};
        padding = TEXT("%s%s[%s]", padding, i ? ", " : "", list_text(generator, ends, 2));
    }
    const char *details =
        TEXT("%s {window_dimensions = %s, padding = dense<[%s]> : tensor<%dx2xi64>}",
             combiner(generator, "add", term.type.element), array_text(generator, sizes, rank),
             padding, rank);
    Term operands[] = {term, scalar(generator, term.type.element, 0)};
    return sum_of(emit(generator, "reduce_window", operands, 2, details, term.type), (double)size,
                  term.bound, term.error);
}

Term move_sort(Generator *generator, Term term) {
    if (term.type.rank == 0 || element_count(generator, &term.type) > 3000) {
        return term;
    }
    const char *item = type_text(generator, &(TensorType){term.type.element});
    const char *details = TEXT(
        "({ ^bb0(%%a: %1$s, %%b: %1$s): %%c = stablehlo.compare LT, %%a, %%b : (%1$s, %1$s) -> "
        "tensor<i1> stablehlo.return %%c : tensor<i1> }) {dimension = %2$d : i64}",
        item, below(generator, term.type.rank));
    return emit(generator, "sort", &term, 1, details, term.type);
}

static Term sum_of_products(Term result, Term a, Term b, double terms) {
    return sum_of(result, terms, a.bound * b.bound, (a.bound * b.error) + (b.bound * a.error));
}

// The first `batches` of each side's places are batch dimensions, and the next are contracted.
typedef struct {
    int batches, contracted;
    int64_t places[2][MAX_RANK];
} Pairing;

static Term dot(Generator *generator, Term a, Term b, const Pairing *pairing) {
    int paired = pairing->batches + pairing->contracted;
    TensorType type = permuted(&a.type, pairing->places[0]);
    double terms = 1;
    for (int i = pairing->batches; i < paired; i++) {
        terms *= (double)extent(generator, type.dims[i]);
    }
    type.rank = pairing->batches;
    const char *lists[2][2];
    for (int side = 0; side < 2; side++) {
        const TensorType *operand = side ? &b.type : &a.type;
        const int64_t *places = pairing->places[side];
        unsigned taken = 0;
        for (int i = 0; i < paired; i++) {
            taken |= 1U << places[i];
        }
        for (int i = 0; i < operand->rank; i++) {
            type.dims[type.rank] = operand->dims[i];
            type.rank += !(taken >> i & 1);
        }
        lists[side][0] = list_text(generator, places, pairing->batches);
        lists[side][1] = list_text(generator, places + pairing->batches, pairing->contracted);
    }
    if (element_info(type.element)->bits <= 16 &&
        (!can_sum(a, terms * b.bound) || chance(generator, 50))) {
        type.element = element_is_float(type.element) ? ELEMENT_F32 : ELEMENT_I32;
    }
    const char *details =
        TEXT("{dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [%s], "
             "rhs_batching_dimensions = [%s], lhs_contracting_dimensions = [%s], "
             "rhs_contracting_dimensions = [%s]>}",
             lists[0][0], lists[1][0], lists[0][1], lists[1][1]);
    return sum_of_products(emit(generator, "dot_general", (Term[]){a, b}, 2, details, type), a, b,
                           terms);
}

// Contracts the last dimension of `a` with the first of the matrix `b`.
Term matrix_product(Generator *generator, Term a, Term b) {
    Term result = dot(generator, a, b, &(Pairing){0, 1, {{a.type.rank - 1}, {0}}});
    return result.type.element == a.type.element ? result : a;
}

static Term with_epilogue(Generator *generator, Term term) {
    while (term.error == 0 && term.bound < 1e5 && element_info(term.type.element)->bits > 16 &&
           chance(generator, 55)) {
        term =
            chance(generator, 85) ? move_binary(generator, term) : move_function(generator, term);
    }
    return term;
}

Term move_dot(Generator *generator, Term term) {
    int rank = term.type.rank;
    if (rank == 0 || term.type.element == ELEMENT_I1) {
        return term;
    }
    Pairing pairing = {.contracted = rank > 1 && chance(generator, 15) ? 2 : 1};
    pairing.batches = chance(generator, 35) ? below(generator, rank - pairing.contracted + 1) : 0;
    int paired = pairing.batches + pairing.contracted;
    TensorType other = {term.type.element,
                        paired + (paired < MAX_TERM_RANK && chance(generator, 90))};
    for (int side = 0; side < 2; side++) {
        int count = side ? other.rank : rank;
        for (int i = 0; i < count; i++) {
            pairing.places[side][i] =
                side == 0 && i >= pairing.batches ? count - 1 - i + pairing.batches : i;
        }
        shuffle(generator, pairing.places[side], chance(generator, 40) ? count : 0);
    }
    int64_t elements = element_count(generator, &term.type);
    int64_t kept = elements;
    for (int i = 0; i < paired; i++) {
        int64_t size = term.type.dims[pairing.places[0][i]];
        other.dims[pairing.places[1][i]] = size;
        kept /= i < pairing.batches ? 1 : larger(extent(generator, size), 1);
    }
    if (other.rank > paired) {
        int64_t room = smaller(smaller(MAX_PRODUCTS / elements, MAX_ELEMENTS / kept), 1100);
        other.dims[pairing.places[1][paired]] =
            pick_shape(generator, other.element, 1, room).dims[0];
    }
    Term b = chance(generator, 75) ? argument(generator, other, 65) : companion(generator, other);
    if (chance(generator, 15)) {
        Pairing swapped = pairing;
        for (int i = 0; i < MAX_RANK; i++) {
            swapped.places[0][i] = pairing.places[1][i];
            swapped.places[1][i] = pairing.places[0][i];
        }
        return with_epilogue(generator, dot(generator, b, term, &swapped));
    }
    return with_epilogue(generator, dot(generator, term, b, &pairing));
}

// Where the two other dimensions and then the spatial ones lie: usually channels last or second.
static const char *pick_layout(Generator *generator, int rank, const char *letters, int style,
                               int64_t *places) {
    bool is_kernel = letters[0] == 'o';
    for (int i = 0; i < rank; i++) {
        int last[] = {is_kernel ? rank - 1 : 0, is_kernel ? rank - 2 : rank - 1};
        int channels_last = i < 2 ? last[i] : i - 1 - is_kernel;
        places[i] = style == 0 ? channels_last : i;
    }
    shuffle(generator, places, style == 2 ? rank : 0);
    char text[3 * MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) {
        text[2 * places[i]] = letters[i];
        text[(2 * places[i]) + 1] = places[i] == rank - 1 ? '\0' : ',';
    }
    return TEXT("[%s]", text);
}

static Term pick_image(Generator *generator, ElementType element, int rank, const int64_t *places) {
    TensorType type = {element, rank};
    bool varies = generator->dynamic_size > 0 && generator->dynamic_size < 10;
    type.dims[places[0]] = varies ? DYNAMIC_SIZE : 1 + below(generator, 2);
    type.dims[places[1]] = larger(pick_size(generator, 70), 1);
    for (int i = 2; i < rank; i++) {
        type.dims[places[i]] = 1 + below(generator, rank == 3 ? 60 : 15 / (rank - 3));
    }
    Term image = argument(generator, type, 0);
    return chance(generator, 30) ? move_unary(generator, image) : image;
}

static bool is_image(Generator *generator, Term term, int rank, const int64_t *places) {
    bool suits = term.type.rank == rank && element_count(generator, &term.type) < 10000;
    for (int i = 1; suits && i < rank; i++) {
        suits = term.type.dims[places[i]] > 0;
    }
    return suits;
}

Term move_convolution(Generator *generator, Term term) {
    ElementType element = term.type.element == ELEMENT_I1 || term.type.element == ELEMENT_F16
                              ? ELEMENT_F32
                              : term.type.element;
    int rank = chance(generator, 80) ? 4 : 3 + (2 * chance(generator, 25));
    int style = chance(generator, 55) ? 0 : 1 + chance(generator, 30);
    int64_t places[3][MAX_RANK];
    const char *layouts[3];
    for (int i = 0; i < 3; i++) {
        layouts[i] = pick_layout(generator, rank, i == 1 ? "oi012" : "bf012", style, places[i]);
    }
    if (element != term.type.element || !is_image(generator, term, rank, places[0])) {
        term = pick_image(generator, element, rank, places[0]);
    }
    int64_t channels = term.type.dims[places[0][1]];
    int64_t groups =
        chance(generator, 20) ? channels : 1 + (channels % 2 == 0 && chance(generator, 15));
    TensorType kernel = {element, rank};
    TensorType type = {element, rank};
    Sliding sliding = {0};
    int windows_of_three = 0;
    int64_t terms = kernel.dims[places[1][1]] = channels / groups;
    type.dims[places[2][0]] = term.type.dims[places[0][0]];
    for (int i = 2; i < rank; i++) {
        type.dims[places[2][i]] = slide(generator, &sliding, term.type.dims[places[0][i]], true);
        terms *= kernel.dims[places[1][i]] = sliding.sizes[i - 2];
        // A spread input meets only some of the window at a time.
        windows_of_three += ceil_divide(sliding.sizes[i - 2], sliding.base_dilations[i - 2]) == 3;
    }
    int64_t room =
        smaller(3 * MAX_PRODUCTS / terms, MAX_ELEMENTS) / element_count(generator, &type);
    int64_t each =
        groups > 2 ? 1 + chance(generator, 15) : pick_size(generator, smaller(room, 130));
    type.dims[places[2][1]] = kernel.dims[places[1][0]] = groups * larger(each, 1);

    Term weights = argument(generator, kernel, 75);
    const char *details = TEXT(
        "{dimension_numbers = #stablehlo.conv<%sx%s->%s>, feature_group_count = %" PRId64 " : i64, "
        "batch_group_count = 1 : i64, window_strides = %s, lhs_dilation = %s, rhs_dilation = %s, "
        "padding = dense<[%s]> : tensor<%dx2xi64>}",
        layouts[0], layouts[1], layouts[2], groups,
        array_text(generator, sliding.strides, rank - 2),
        array_text(generator, sliding.base_dilations, rank - 2),
        array_text(generator, sliding.dilations, rank - 2), sliding.padding, rank - 2);
    Term result = emit(generator, "convolution", (Term[]){term, weights}, 2, details, type);
    result = sum_of_products(result, term, weights, (double)terms);
    if (element_is_float(element) && weights.is_weight && channels >= 16 && windows_of_three >= 2) {
        // Winograd's method may take it, which rounds whole numbers like any others.
        result = rounded(result, result.bound, result.error, sqrt((double)terms) + 1);
    }
    return with_epilogue(generator, result);
}

static int pick_row_dimension(Generator *generator, Term term) {
    return chance(generator, 75) ? term.type.rank - 1 : below(generator, term.type.rank);
}

static Term softmax(Generator *generator, Term term, int place) {
    Term top = reduce(generator, term, "maximum", 1U << place, -INFINITY);
    Term lowered = binary(generator, "subtract", term, spread(generator, top, term.type, place));
    Term powers = emit(generator, "exponential", &lowered, 1, "", term.type);
    Term total = reduce(generator, powers, "add", 1U << place, 0);
    Term result = binary(generator, "divide", powers, spread(generator, total, term.type, place));
    double terms = (double)extent(generator, term.type.dims[place]);
    return rounded(result, 1, 4 * term.error, 12 + sqrt(terms));
}

Term move_softmax(Generator *generator, Term term) {
    if (term.type.rank == 0) {
        return term;
    }
    term = as_float(generator, term);
    return softmax(generator, term, pick_row_dimension(generator, term));
}

static Term spread_mean(Generator *generator, Term term, int place) {
    Term total = reduce(generator, term, "add", 1U << place, 0);
    double count = (double)larger(extent(generator, term.type.dims[place]), 1);
    Term mean = binary(generator, "divide", total, splat(generator, total.type, count));
    return spread(generator, mean, term.type, place);
}

// A layer norm. Its epsilon is 1, so that it does not magnify errors.
Term move_normalize(Generator *generator, Term term) {
    if (term.type.rank == 0) {
        return term;
    }
    term = as_float(generator, term);
    int place = pick_row_dimension(generator, term);
    Term centred = binary(generator, "subtract", term, spread_mean(generator, term, place));
    Term variance = spread_mean(generator, binary(generator, "multiply", centred, centred), place);
    variance = binary(generator, "add", variance, splat(generator, term.type, 1));
    Term scale = emit(generator, "rsqrt", &variance, 1, "", term.type);
    Term result = binary(generator, "multiply", centred, scale);
    double spread_bound = sqrt((double)extent(generator, term.type.dims[place]));
    result = rounded(result, fmax(term.bound, spread_bound), 4 * term.error, 8 + spread_bound);
    result.bound = fmax(spread_bound, 1);
    return result;
}

Term move_attention(Generator *generator, Term term) {
    if (term.type.rank != 3 || element_count(generator, &term.type) > 5000) {
        TensorType type = {ELEMENT_F32, 3, {1 + below(generator, 3)}};
        type.dims[1] = pick_shape(generator, ELEMENT_F32, 1, 70).dims[0];
        type.dims[2] = pick_size(generator, 64);
        term = argument(generator, type, 0);
    }
    term = made_small(generator, as_float(generator, term));
    TensorType type = term.type;
    int64_t rows = element_count(generator, &type) / larger(extent(generator, type.dims[2]), 1);
    type.dims[1] =
        pick_shape(generator, type.element, 1, smaller(MAX_ELEMENTS / rows, 130)).dims[0];
    Term keys = argument(generator, type, 0);
    Term values = argument(generator, type, 0);
    Term scores = dot(generator, term, keys, &(Pairing){1, 1, {{0, 2, 1}, {0, 2, 1}}});
    scores = binary(generator, "multiply", scores, splat(generator, scores.type, 0.125));
    scores = chance(generator, 50) ? move_select(generator, scores) : scores;
    Term weights = softmax(generator, scores, 2);
    Term result = dot(generator, weights, values, &(Pairing){1, 1, {{0, 2, 1}, {0, 1, 2}}});
    return rounded(result, values.bound, 2 * values.bound * weights.error, 12);
}
