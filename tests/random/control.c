// Loops and branches. Their bodies keep values small and exact, so that any number of trips does.
#include "tests/random/generator.h"

// Row `counter` of the stack, with a first dimension of 1; or the stack with that row replaced.
static Term access_row(Generator *generator, Term stack, Term counter, const Term *replacement) {
    TensorType row = stack.type;
    row.dims[0] = 1;
    Term operands[MAX_RANK] = {stack};
    int count = 1;
    if (replacement) {
        operands[count++] = reshape(generator, *replacement, row);
    }
    for (int i = 0; i < row.rank; i++) {
        operands[count++] = i == 0 ? counter : scalar(generator, ELEMENT_I32, 0);
    }
    if (replacement) {
        return emit(generator, "dynamic_update_slice", operands, count, "", stack.type);
    }
    return emit(generator, "dynamic_slice", operands, count,
                TEXT("{slice_sizes = %s}", array_text(generator, row.dims, row.rank)), row);
}

// Writes a few operations that keep the term's type. A loop's counter may pick a layer of weights.
static Term churn(Generator *generator, Term term, const Term *counter) {
    ElementType element = term.type.element;
    int64_t width = term.type.rank > 0 ? term.type.dims[term.type.rank - 1] : 0;
    if (width > 0 && width <= 128 && element_info(element)->bits >= 32 && chance(generator, 60)) {
        TensorType matrix = {element, 2, {width, width}};
        TensorType layers = {element, 3, {1 + below(generator, 5), width, width}};
        bool layered = counter && chance(generator, 50);
        Term weights = argument(generator, layered ? layers : matrix, 70);
        if (layered) {
            weights = reshape(generator, access_row(generator, weights, *counter, NULL), matrix);
        }
        term = made_small(generator, matrix_product(generator, term, weights));
    }
    Move *const moves[] = {move_binary,  move_binary, move_select,
                           move_reverse, move_update, move_scatter};
    for (int count = below(generator, 3); count > 0; count--) {
        Move *move = moves[below(generator, COUNT_OF(moves))];
        term = made_small(generator, move(generator, term));
    }
    if (generator->depth == 1 && chance(generator, 25)) {
        Term inner =
            chance(generator, 50) ? move_while(generator, term) : move_case(generator, term);
        term = tensor_type_equal(&inner.type, &term.type) ? inner : term;
    }
    return term;
}

// Row `counter` of the stack joins the state, and a row of the stack is overwritten, as in a scan.
static void exchange_row(Generator *generator, Term counter, Term *state, Term *stack) {
    Term taken = reshape(generator, access_row(generator, *stack, counter, NULL), state->type);
    Term mixed = binary(generator, "maximum", *state, taken);
    *stack = access_row(generator, *stack, counter, chance(generator, 50) ? &mixed : state);
    *state = mixed;
}

enum { COUNTER, STATE, OTHER, CARRIED_COUNT };

static void open_region(Generator *generator, const Term *initial, Term *parameters) {
    buffer_format(&generator->body, "  ^bb0(");
    for (int i = 0; i < CARRIED_COUNT; i++) {
        parameters[i] = rounded(new_term(generator, initial[i].type), 7, 0, 0);
        buffer_format(&generator->body, "%%v%d: %s%s", parameters[i].number,
                      type_text(generator, &initial[i].type), i == OTHER ? "):\n" : ", ");
    }
}

static void write_loop_body(Generator *generator, const Term *initial, const char *types) {
    Term carried[CARRIED_COUNT];
    open_region(generator, initial, carried);
    Term before = carried[STATE];
    bool stacked = carried[OTHER].type.rank > before.type.rank;
    if (stacked) {
        exchange_row(generator, carried[COUNTER], &carried[STATE], &carried[OTHER]);
    } else if (chance(generator, 70)) {
        carried[STATE] = carried[OTHER];
        carried[OTHER] = before;
    }
    Term state = churn(generator, carried[STATE], &carried[COUNTER]);
    Term counter = binary(generator, "add", carried[COUNTER], scalar(generator, ELEMENT_I32, 1));
    buffer_format(&generator->body, "  stablehlo.return %%v%d, %%v%d, %%v%d : %s\n", counter.number,
                  state.number, carried[OTHER].number, types);
}

Term move_while(Generator *generator, Term term) {
    if (element_count(generator, &term.type) > 4000 || term.type.rank >= MAX_TERM_RANK) {
        return term;
    }
    int trips = below(generator, 6);
    TensorType other = term.type;
    if (is_static(&other) && trips > 0 && chance(generator, 60)) {
        other = (TensorType){other.element, other.rank + 1, {trips}};
        for (int i = 0; i < term.type.rank; i++) {
            other.dims[i + 1] = term.type.dims[i];
        }
    }
    Term initial[CARRIED_COUNT] = {scalar(generator, ELEMENT_I32, 0)};
    initial[STATE] = made_small(generator, term);
    initial[OTHER] = made_small(generator, companion(generator, other));
    Term limit = scalar(generator, ELEMENT_I32, trips);
    if (chance(generator, 40)) {
        Term wanted = index_argument(generator, limit.type, trips + 1);
        limit = binary(generator, "minimum", limit, wanted);
    }
    Term results[] = {rounded(new_term(generator, term.type), 7, 0, 0), {0}};
    results[1] = rounded(new_term(generator, other), 7, 0, 0);
    const char *types =
        TEXT("tensor<i32>, %s, %s", type_text(generator, &term.type), type_text(generator, &other));
    buffer_format(
        &generator->body,
        "  %%trips%1$d, %%v%1$d, %%v%2$d = \"stablehlo.while\"(%%v%3$d, %%v%4$d, %%v%5$d) ({\n",
        results[0].number, results[1].number, initial[COUNTER].number, initial[STATE].number,
        initial[OTHER].number);
    Term carried[CARRIED_COUNT];
    open_region(generator, initial, carried);
    Term again = compare(generator, chance(generator, 70) || trips == 0 ? "LT" : "LE",
                         carried[COUNTER], limit);
    buffer_format(&generator->body, "  stablehlo.return %%v%d : tensor<i1>\n  }, {\n",
                  again.number);
    generator->depth++;
    write_loop_body(generator, initial, types);
    generator->depth--;
    buffer_format(&generator->body, "  }) : (%1$s) -> (%1$s)\n", types);
    int first = below(generator, 2);
    if (generator->depth == 0) {
        PUSH(&generator->arena, &generator->pool, results[first]);
    }
    return results[!first];
}

Term move_case(Generator *generator, Term term) {
    int count = 1 + below(generator, 3);
    Term choice = index_argument(generator, (TensorType){ELEMENT_I32}, count);
    term = made_small(generator, term);
    Term result = rounded(new_term(generator, term.type), 7, 0, 0);
    const char *type = type_text(generator, &term.type);
    buffer_format(&generator->body, "  %%v%d = \"stablehlo.case\"(%%v%d) ({\n", result.number,
                  choice.number);
    generator->depth++;
    for (int i = 0; i < count; i++) {
        Term yielded = churn(generator, term, NULL);
        buffer_format(&generator->body, "  stablehlo.return %%v%d : %s\n  }%s", yielded.number,
                      type, i + 1 < count ? ", {\n" : "");
    }
    generator->depth--;
    buffer_format(&generator->body, ") : (tensor<i32>) -> %s\n", type);
    return result;
}
