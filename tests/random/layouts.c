// Operations that move elements about.
#include <math.h>
#include <string.h>

#include "base/integer.h"
#include "tests/random/generator.h"

static const int64_t COUNTING[MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};

static TensorType with_dimension(TensorType type, int place, int64_t size) {
    memmove(type.dims + place + 1, type.dims + place, (size_t)(type.rank++ - place) * sizeof size);
    type.dims[place] = size;
    return type;
}

static TensorType without_dimension(TensorType type, int place) {
    memmove(type.dims + place, type.dims + place + 1,
            (size_t)(--type.rank - place) * sizeof(int64_t));
    return type;
}

Term move_transpose(Generator *generator, Term term) {
    int64_t order[MAX_RANK];
    memcpy(order, COUNTING, sizeof order);
    shuffle(generator, order, term.type.rank);
    return emit(generator, "transpose", &term, 1,
                TEXT("{permutation = %s}", array_text(generator, order, term.type.rank)),
                permuted(&term.type, order));
}

// Merges and splits static dimensions a few times.
Term move_reshape(Generator *generator, Term term) {
    TensorType type = term.type;
    for (int edits = 1 + below(generator, 3); edits > 0 && type.rank > 0; edits--) {
        int place = below(generator, type.rank);
        int64_t size = type.dims[place];
        if (size > 0 && place > 0 && type.dims[place - 1] > 0 && chance(generator, 60)) {
            type.dims[place - 1] *= size;
            type = without_dimension(type, place);
        } else if (size > 0 && type.rank < MAX_TERM_RANK) {
            int64_t factor = 1 + below(generator, size);
            while (size % factor != 0) {
                factor--;
            }
            type.dims[place] /= factor;
            type = with_dimension(type, place + below(generator, 2), factor);
        }
    }
    return reshape(generator, term, type);
}

Term move_broadcast(Generator *generator, Term term) {
    if (term.type.rank == MAX_TERM_RANK) {
        return term;
    }
    int place = below(generator, term.type.rank + 1);
    int64_t room = MAX_ELEMENTS / element_count(generator, &term.type);
    int64_t size = pick_shape(generator, term.type.element, 1, room).dims[0];
    int64_t places[MAX_RANK];
    for (int i = 0; i < term.type.rank; i++) {
        places[i] = i + (i >= place);
    }
    return broadcast(generator, term, with_dimension(term.type, place, size), places);
}

Term move_slice(Generator *generator, Term term) {
    TensorType type = term.type;
    int64_t bounds[3][MAX_RANK]; // starts, limits and strides
    for (int i = 0; i < type.rank; i++) {
        int64_t size = type.dims[i];
        bool cut = size > 0 && chance(generator, 60);
        bounds[0][i] = cut ? below(generator, (size + 1) / 2) : 0;
        bounds[1][i] = cut ? size - below(generator, size - bounds[0][i]) : size;
        bounds[2][i] = cut && chance(generator, 30) ? 2 + below(generator, 2) : 1;
        type.dims[i] = cut ? ceil_divide(bounds[1][i] - bounds[0][i], bounds[2][i]) : size;
    }
    if (!is_static(&type)) {
        Term operands[4] = {term};
        for (int i = 0; i < 3; i++) {
            operands[i + 1] = sizes_of(generator, bounds[i], type.rank);
        }
        return emit(generator, "real_dynamic_slice", operands, 4, "", type);
    }
    const char *details = TEXT("{start_indices = %s, limit_indices = %s, strides = %s}",
                               array_text(generator, bounds[0], type.rank),
                               array_text(generator, bounds[1], type.rank),
                               array_text(generator, bounds[2], type.rank));
    return emit(generator, "slice", &term, 1, details, type);
}

Term move_pad(Generator *generator, Term term) {
    TensorType type = term.type;
    int64_t low[MAX_RANK] = {0};
    int64_t high[MAX_RANK] = {0};
    int64_t interior[MAX_RANK] = {0};
    for (int i = 0; i < type.rank; i++) {
        int64_t size = type.dims[i];
        if (size >= 0 && chance(generator, 60) && element_count(generator, &type) < MAX_ELEMENTS) {
            low[i] = below(generator, 5) - (size > 2);
            high[i] = below(generator, 4) - (size > 2);
            interior[i] = chance(generator, 20) ? 1 + below(generator, 2) : 0;
            type.dims[i] += low[i] + high[i] + (interior[i] * larger(size - 1, 0));
        }
    }
    Term operands[] = {term, scalar(generator, type.element, below(generator, 3))};
    const char *details =
        TEXT("{edge_padding_low = %s, edge_padding_high = %s, interior_padding = %s}",
             array_text(generator, low, type.rank), array_text(generator, high, type.rank),
             array_text(generator, interior, type.rank));
    return emit(generator, "pad", operands, 2, details, type);
}

Term move_concatenate(Generator *generator, Term term) {
    int place = term.type.rank > 0 ? below(generator, term.type.rank) : 0;
    if (term.type.rank == 0 || term.type.dims[place] == DYNAMIC_SIZE ||
        element_count(generator, &term.type) > MAX_ELEMENTS / 2) {
        return term;
    }
    Term parts[4];
    int count = 2 + below(generator, 3);
    int own = below(generator, count);
    TensorType type = term.type;
    type.dims[place] = 0;
    for (int i = 0; i < count; i++) {
        TensorType part = term.type;
        if (i != own && chance(generator, 50)) {
            part.dims[place] = pick_size(generator, part.dims[place]);
        }
        parts[i] = i == own ? term : companion(generator, part);
        type.dims[place] += part.dims[place];
    }
    return emit(generator, "concatenate", parts, count, TEXT("{dimension = %d : i64}", place),
                type);
}

// Takes the part of `longer` that has the type's shape, from `start` along dimension `place` on.
static Term slice_back(Generator *generator, Term longer, TensorType type, int place, int64_t start,
                       int64_t stride) {
    int64_t starts[MAX_RANK] = {0};
    int64_t strides[MAX_RANK];
    for (int i = 0; i < type.rank; i++) {
        strides[i] = i == place ? stride : 1;
    }
    starts[place] = start;
    Term operands[4] = {longer, sizes_of(generator, starts, type.rank)};
    operands[3] = sizes_of(generator, strides, type.rank);
    Term span =
        binary(generator, "multiply", sizes_of(generator, type.dims, type.rank), operands[3]);
    operands[2] = binary(generator, "add", operands[1], span);
    return emit(generator, "real_dynamic_slice", operands, 4, "", type);
}

// Changes a dynamic size, does some work at that size, and changes it back.
Term move_resize(Generator *generator, Term term) {
    TensorType type = term.type;
    int place = 0;
    while (place < type.rank && type.dims[place] != DYNAMIC_SIZE) {
        place++;
    }
    if (place == type.rank) {
        return term;
    }
    int way = below(generator, 3);
    int64_t added = pick_size(generator, 20);
    Term other;
    if (way == 0) {
        Term count = scalar(generator, ELEMENT_I32, 1);
        count = reshape(generator, count, (TensorType){ELEMENT_I32, 1, {1}});
        for (int i = 0; i < type.rank; i++) {
            count = binary(generator, "multiply", count, sizes_of(generator, &type.dims[i], 1));
        }
        other = emit(generator, "dynamic_reshape", (Term[]){term, count}, 2, "",
                     (TensorType){type.element, 1, {DYNAMIC_SIZE}});
    } else {
        TensorType part = type;
        part.dims[place] = added;
        Term parts[] = {companion(generator, part), term, companion(generator, type)};
        other = emit(generator, "concatenate", parts, way + 1,
                     TEXT("{dimension = %d : i64}", place), type);
    }
    other = chance(generator, 50) ? move_unary(generator, other) : other;
    other = chance(generator, 50) ? move_reverse(generator, other) : other;
    if (chance(generator, 30)) {
        PUSH(&generator->arena, &generator->results, other);
    }
    return way == 0 ? reshape(generator, other, type)
                    : slice_back(generator, other, type, place, below(generator, added + 1), way);
}

Term move_reverse(Generator *generator, Term term) {
    int64_t dims[MAX_RANK];
    int count = 0;
    for (int i = 0; i < term.type.rank; i++) {
        dims[count] = i;
        count += chance(generator, 60);
    }
    return emit(generator, "reverse", &term, 1,
                TEXT("{dimensions = %s}", array_text(generator, dims, count)), term.type);
}

static TensorType pick_window(Generator *generator, TensorType type) {
    for (int i = 0; i < type.rank; i++) {
        if (type.dims[i] > 0 && chance(generator, 60)) {
            type.dims[i] = chance(generator, 40) ? 1 : 1 + below(generator, type.dims[i]);
        }
    }
    return type;
}

static void add_starts(Generator *generator, const TensorType *type, Term *starts) {
    ElementType element = ELEMENT_INDEX;
    for (int i = 0; i < type->rank; i++) {
        starts[i] = i > 0 && chance(generator, 40)
                        ? scalar(generator, element, below(generator, 3))
                        : index_argument(generator, (TensorType){element},
                                         extent(generator, type->dims[i]));
        element = starts[i].type.element;
    }
}

Term move_dynamic_slice(Generator *generator, Term term) {
    if (!is_static(&term.type)) {
        return term;
    }
    TensorType type = pick_window(generator, term.type);
    Term operands[MAX_RANK] = {term};
    add_starts(generator, &term.type, operands + 1);
    return emit(generator, "dynamic_slice", operands, 1 + type.rank,
                TEXT("{slice_sizes = %s}", array_text(generator, type.dims, type.rank)), type);
}

Term move_update(Generator *generator, Term term) {
    Term operands[MAX_RANK] = {term, companion(generator, pick_window(generator, term.type))};
    add_starts(generator, &term.type, operands + 2);
    return emit(generator, "dynamic_update_slice", operands, 2 + term.type.rank, "", term.type);
}

// What a gather and a scatter have in common: windows of the operand at rows of indices.
typedef struct {
    Term indices;
    TensorType window;  // with every dimension of the operand
    TensorType windows; // all of them, with the rows as one more dimension
    const char *kept, *dropped, *indexed;
} Windows;

static bool pick_windows(Generator *generator, const TensorType *type, Windows *chosen) {
    if (type->rank == 0 || type->rank == MAX_TERM_RANK || tensor_type_bytes(type) <= 0) {
        return false;
    }
    int64_t order[MAX_RANK];
    memcpy(order, COUNTING, sizeof order);
    shuffle(generator, order, type->rank);
    int indexed = chance(generator, 70) ? 1 : 1 + below(generator, type->rank);
    chosen->window = chance(generator, 30) ? pick_window(generator, *type) : *type;
    for (int i = 0; i < indexed; i++) {
        int64_t *size = &chosen->window.dims[order[i]];
        *size = chance(generator, 75) ? 1 : 1 + below(generator, *size);
    }
    TensorType kept = {type->element};
    int64_t dropped[MAX_RANK];
    for (int i = 0; i < type->rank; i++) {
        if (chosen->window.dims[i] == 1 && chance(generator, 80)) {
            dropped[i - kept.rank] = i;
        } else {
            kept.dims[kept.rank++] = chosen->window.dims[i];
        }
    }
    int64_t room = smaller(MAX_ELEMENTS / element_count(generator, &kept), 1100);
    int64_t rows = pick_shape(generator, type->element, 1, room).dims[0];
    int place = chance(generator, 60) ? 0 : below(generator, kept.rank + 1);
    int64_t places[MAX_RANK];
    for (int i = 0; i < kept.rank; i++) {
        places[i] = i + (i >= place);
    }
    chosen->indices = index_argument(generator, (TensorType){ELEMENT_INDEX, 2, {rows, indexed}},
                                     type->dims[order[0]]);
    chosen->windows = with_dimension(kept, place, rows);
    chosen->kept = list_text(generator, places, kept.rank);
    chosen->dropped = list_text(generator, dropped, type->rank - kept.rank);
    chosen->indexed = list_text(generator, order, indexed);
    return true;
}

Term move_gather(Generator *generator, Term term) {
    Windows chosen;
    if (!pick_windows(generator, &term.type, &chosen)) {
        return term;
    }
    const char *details = TEXT(
        "{dimension_numbers = #stablehlo.gather<offset_dims = [%s], collapsed_slice_dims = [%s], "
        "start_index_map = [%s], index_vector_dim = 1>, slice_sizes = %s}",
        chosen.kept, chosen.dropped, chosen.indexed,
        array_text(generator, chosen.window.dims, term.type.rank));
    return emit(generator, "gather", (Term[]){term, chosen.indices}, 2, details, chosen.windows);
}

Term move_scatter(Generator *generator, Term term) {
    Windows chosen;
    if (!pick_windows(generator, &term.type, &chosen)) {
        return term;
    }
    Term updates = companion(generator, chosen.windows);
    bool adds = element_info(term.type.element)->bits != 16 && chance(generator, 70);
    const char *details =
        TEXT("%s {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [%s], "
             "inserted_window_dims = [%s], scatter_dims_to_operand_dims = [%s], "
             "index_vector_dim = 1>}",
             combiner(generator, adds ? "add" : "maximum", term.type.element), chosen.kept,
             chosen.dropped, chosen.indexed);
    Term result =
        emit(generator, "scatter", (Term[]){term, chosen.indices, updates}, 3, details, term.type);
    double rows = (double)extent(generator, chosen.indices.type.dims[0]);
    return adds ? summed(result, term.bound + (rows * updates.bound),
                         term.error + (rows * updates.error), sqrt(rows) + 1)
                : result;
}

// Takes a window out, updates that, and puts it back.
static Term write_back(Generator *generator, Term term) {
    TensorType type = pick_window(generator, term.type);
    Term operands[MAX_RANK] = {term, term};
    add_starts(generator, &term.type, operands + 2);
    Term window =
        emit(generator, "dynamic_slice", operands + 1, 1 + type.rank,
             TEXT("{slice_sizes = %s}", array_text(generator, type.dims, type.rank)), type);
    for (int updates = 1 + below(generator, 2); updates > 0; updates--) {
        window = (chance(generator, 50) ? move_update : move_scatter)(generator, window);
    }
    if (chance(generator, 30)) {
        PUSH(&generator->arena, &generator->results, move_reduce(generator, window));
    }
    operands[1] = window;
    return emit(generator, "dynamic_update_slice", operands, 2 + type.rank, "", term.type);
}

Term move_state(Generator *generator, Term term) {
    static Move *const UPDATES[] = {move_update, move_scatter, move_while, move_case, write_back};
    Term state = argument(generator, term.type, 0);
    int place = 0;
    while (place < term.type.rank && term.type.dims[place] != DYNAMIC_SIZE) {
        place++;
    }
    if (place < term.type.rank) {
        Term longer = emit(generator, "concatenate", (Term[]){state, term}, 2,
                           TEXT("{dimension = %d : i64}", place), term.type);
        PUSH(&generator->arena, &generator->results, longer);
        return slice_back(generator, longer, term.type, place, 0, 2);
    }
    Term old = state;
    for (int updates = 1 + below(generator, 2); updates > 0; updates--) {
        state = UPDATES[below(generator, COUNT_OF(UPDATES))](generator, state);
    }
    PUSH(&generator->arena, &generator->results, state);
    return chance(generator, 30) ? old : state;
}
