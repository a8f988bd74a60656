// Support vector machines, as LIBSVM fits them: a classifier for each pair of classes, and a vote.
#include "compiler/import/decompose/reduction.h"
#include "compiler/import/decompose/special.h"
#include "compiler/import/onnx/ml/scores.h"
#include "compiler/import/onnx/operators.h"

typedef enum { KERNEL_LINEAR, KERNEL_POLYNOMIAL, KERNEL_RADIAL, KERNEL_SIGMOID } SvmKernel;

// The entries of kernel_params.
enum { GAMMA, OFFSET, DEGREE, KERNEL_PARAMETERS };

enum { MAX_SWEEPS = 100 };

static void prepare_support(Draft *draft, int64_t vectors) {
    draft_transposed(draft, "support_vectors", draft_numbers(draft, "support_vectors"), vectors);
    Numbers given = draft_optional(draft, "kernel_params", KERNEL_PARAMETERS);
    static const float ZEROS[KERNEL_PARAMETERS];
    draft_vector(draft, "kernel_params",
                 given.count ? given : (Numbers){ELEMENT_F32, ZEROS, KERNEL_PARAMETERS});
}

// Pairs are in the order (0, 1), (0, 2) ... (1, 2) ...
static int64_t pair_number(int64_t classes, int64_t first, int64_t second) {
    return (first * ((2 * classes) - first - 3) / 2) + second - 1;
}

// The file has a row for each other class that a vector meets. The table has a column for each
// pair, so that one product gives them all.
static void prepare_pairs(Draft *draft, Numbers counts, int64_t vectors, int64_t pairs) {
    int64_t classes = counts.count;
    Numbers given = draft_exactly(draft, "coefficients", (classes - 1) * vectors);
    float *table =
        draft_table(draft, "coefficients", (TensorType){ELEMENT_F32, 2, {vectors, pairs}});
    int64_t vector = 0;
    for (int64_t own = 0; own < classes; own++) {
        for (int64_t end = vector + numbers_integer(counts, own); vector < end; vector++) {
            for (int64_t row = 0; row < classes - 1; row++) {
                int64_t pair =
                    row < own ? pair_number(classes, row, own) : pair_number(classes, own, row + 1);
                table[(vector * pairs) + pair] =
                    (float)numbers_real(given, (row * vectors) + vector);
            }
        }
    }
}

static void prepare_classifier(Draft *draft) {
    const Call *call = draft->call;
    int64_t classes = scores_prepare_labels(draft);
    Numbers counts = draft_optional(draft, "vectors_per_class", classes);
    int64_t vectors = 0;
    for (int i = 0; i < counts.count; i++) {
        int64_t count = numbers_integer(counts, i);
        call_require(call, count >= 0 && count <= MAX_TABLE_ELEMENTS - vectors,
                     "vectors_per_class holds %lld, which is out of range", (long long)count);
        vectors += count;
    }
    if (vectors == 0) {
        draft_transposed(draft, "coefficients", draft_numbers(draft, "coefficients"), classes);
        Numbers offsets = draft_numbers(draft, "rho");
        offsets.count = offsets.count > 0;
        draft_vector(draft, "rho", offsets);
        return;
    }
    call_require(call, classes > 1, "it must have two classes or more");
    int64_t pairs = classes * (classes - 1) / 2;
    draft_vector(draft, "rho", draft_exactly(draft, "rho", pairs));
    prepare_support(draft, vectors);
    prepare_pairs(draft, counts, vectors, pairs);
    Numbers slopes = draft_optional(draft, "prob_a", pairs);
    draft_vector(draft, "prob_a", slopes);
    draft_vector(draft, "prob_b", draft_exactly(draft, "prob_b", slopes.count));
}

static void prepare_regressor(Draft *draft) {
    int64_t vectors = call_integer(draft->call, "n_supports", 0);
    draft_take(draft, "n_supports");
    if (vectors) {
        prepare_support(draft, vectors);
    }
    draft_transposed(draft, "coefficients",
                     vectors ? draft_exactly(draft, "coefficients", vectors)
                             : draft_numbers(draft, "coefficients"),
                     1);
    draft_vector(draft, "rho", draft_exactly(draft, "rho", 1));
}

static Tensor *squared_distances(const Call *call, Tensor *rows, Tensor *vectors) {
    ExprPool *pool = call->pool;
    Shape steps = shape_part(vectors->shape, 0, 1);
    scores_check_features(call, rows, steps.dims[0]);
    Shape domain = SHAPE(call, rows->shape.dims[0], vectors->shape.dims[1]);
    const Expr **at = build_indices(call->builder, domain);
    const Expr *step = build_steps(call->builder, steps)[0];
    const Expr *feature = CONVERT(ELEMENT_F32, READ(call, rows, at[0], step));
    const Expr *gap = SUBTRACT(feature, READ(call, vectors, step, at[1]));
    return graph_reduce(call->graph, domain, steps, OP_ADD, CONSTANT(gap, 0), MULTIPLY(gap, gap));
}

static Tensor *apply_kernel(const Call *call, Tensor *rows, Tensor *vectors) {
    ExprPool *pool = call->pool;
    SvmKernel kernel = (SvmKernel)call_choice(call, "kernel_type", "LINEAR|POLY|RBF|SIGMOID");
    Tensor *parameters = prepared_table_as(call, "kernel_params", 1, ELEMENT_F32);
    Tensor *sums = kernel == KERNEL_RADIAL ? squared_distances(call, rows, vectors)
                                           : scores_product(call, rows, vectors, NULL);
    const Expr *gamma = READ(call, parameters, SIZE(GAMMA));
    const Expr *scaled = MULTIPLY(own_element(call, sums), gamma);
    const Expr *shifted = ADD(scaled, READ(call, parameters, SIZE(OFFSET)));
    switch (kernel) {
    case KERNEL_LINEAR:
        break;
    case KERNEL_POLYNOMIAL:
        return graph_map(call->graph, sums->shape,
                         BINARY(POWER, shifted, READ(call, parameters, SIZE(DEGREE))));
    case KERNEL_RADIAL:
        return graph_map(call->graph, sums->shape, UNARY(EXP, NEGATE(scaled)));
    case KERNEL_SIGMOID:
        return graph_map(call->graph, sums->shape, UNARY(TANH, shifted));
    }
    return sums;
}

// With no support vectors, it is a linear model.
static Tensor *decisions_of(const Call *call) {
    Tensor *rows = scores_features(call);
    Tensor *vectors = prepared_table_if_any(call, "support_vectors", 2);
    if (vectors) {
        rows = apply_kernel(call, rows, build_convert(call->builder, vectors, ELEMENT_F32));
    }
    Tensor *coefficients = prepared_table(call, "coefficients", 2);
    return scores_product(call, rows, coefficients, prepared_table_if_any(call, "rho", 1));
}

// The element of `by_pair` for two classes, in either order.
static const Expr *read_pair(const Call *call, Tensor *by_pair, const Expr *row, const Expr *one,
                             const Expr *other, const Expr *classes) {
    ExprPool *pool = call->pool;
    const Expr *first = MINIMUM(one, other);
    const Expr *twice = MULTIPLY(first, SUBTRACT(expr_times(pool, classes, 2), first));
    const Expr *before = DIVIDE(SUBTRACT(twice, expr_times(pool, first, 3)), SIZE(2));
    return READ(call, by_pair, row, expr_plus(pool, ADD(before, MAXIMUM(one, other)), -1));
}

static Tensor *count_votes(const Call *call, Tensor *decisions, const Expr *classes) {
    ExprPool *pool = call->pool;
    Shape domain = SHAPE(call, decisions->shape.dims[0], classes);
    Shape steps = SHAPE(call, classes);
    const Expr **at = build_indices(call->builder, domain);
    const Expr *rival = build_steps(call->builder, steps)[0];
    const Expr *first_wins = ABOVE(read_pair(call, decisions, at[0], at[1], rival, classes), 0);
    const Expr *wins =
        SELECT(LESS(at[1], rival), first_wins, AND(LESS(rival, at[1]), NOT(first_wins)));
    return graph_reduce(call->graph, domain, steps, OP_ADD, expr_integer(pool, ELEMENT_I32, 0),
                        CONVERT(ELEMENT_I32, wins));
}

// --- Probabilities, by the second method of Wu, Lin and Weng (2004) ---
//
// They are the p that sums to 1 and has the least p Q p. The search stops far short of f32's
// precision, so only the same steps and the same rule for stopping give LIBSVM's numbers.

static Tensor *pairwise_probabilities(const Call *call, Tensor *decisions, Tensor *slopes) {
    ExprPool *pool = call->pool;
    const double least = 1e-7;
    Tensor *offsets = prepared_table_as(call, "prob_b", 1, ELEMENT_F32);
    const Expr *pair = build_indices(call->builder, decisions->shape)[1];
    const Expr *slope = CONVERT(ELEMENT_F32, READ(call, slopes, pair));
    const Expr *scaled = MULTIPLY(own_element(call, decisions), slope);
    const Expr *probability =
        special_logistic(pool, NEGATE(ADD(scaled, READ(call, offsets, pair))));
    return graph_map(call->graph, decisions->shape,
                     WITH(MINIMUM, WITH(MAXIMUM, probability, least), 1 - least));
}

// The probability that `rival` beats `own`.
static const Expr *loss_to(const Call *call, Tensor *probabilities, const Expr *row,
                           const Expr *own, const Expr *rival, const Expr *classes) {
    ExprPool *pool = call->pool;
    const Expr *first_wins = read_pair(call, probabilities, row, own, rival, classes);
    return SELECT(LESS(rival, own), first_wins, FROM(1, first_wins));
}

static Tensor *coupling_matrix(const Call *call, Tensor *probabilities, const Expr *classes) {
    ExprPool *pool = call->pool;
    Shape domain = SHAPE(call, probabilities->shape.dims[0], classes, classes);
    Shape steps = SHAPE(call, classes);
    const Expr **at = build_indices(call->builder, domain);
    const Expr *rival = build_steps(call->builder, steps)[0];
    const Expr *loss = loss_to(call, probabilities, at[0], at[1], rival, classes);
    const Expr *zero = CONSTANT(loss, 0);
    Tensor *diagonal = graph_reduce(call->graph, shape_part(domain, 0, 2), steps, OP_ADD, zero,
                                    SELECT(EQUAL(at[1], rival), zero, MULTIPLY(loss, loss)));
    const Expr *probability = read_pair(call, probabilities, at[0], at[1], at[2], classes);
    const Expr *across = MULTIPLY(probability, PLUS(probability, -1));
    return graph_map(call->graph, domain,
                     SELECT(EQUAL(at[1], at[2]), READ(call, diagonal, at[0], at[1]), across));
}

// What the search carries for each row and class.
enum { PROBABILITIES, GRADIENT, SWEEPS };

// p Q p, for each row.
static Tensor *objective_of(const Call *call, TensorList search) {
    ExprPool *pool = call->pool;
    const Expr *probability = own_element(call, search.items[PROBABILITIES]);
    Tensor *terms = graph_map(call->graph, search.items[PROBABILITIES]->shape,
                              MULTIPLY(probability, own_element(call, search.items[GRADIENT])));
    return build_reduce_by(call->builder, terms, INTEGER_LIST(1), OP_ADD);
}

// For each row, whether it is still far from its least.
static Tensor *unsettled_rows(const Call *call, TensorList search) {
    ExprPool *pool = call->pool;
    Shape shape = search.items[PROBABILITIES]->shape;
    Tensor *objective = objective_of(call, search);
    const Expr *least = READ(call, objective, build_indices(call->builder, shape)[0]);
    const Expr *gap = ABS(SUBTRACT(own_element(call, search.items[GRADIENT]), least));
    const Expr *is_far = LESS_EQUAL(CONSTANT(gap, 0.005 / (double)shape.dims[1]->value), gap);
    return build_reduce_by(call->builder, graph_map(call->graph, shape, is_far), INTEGER_LIST(1),
                           OP_MAXIMUM);
}

// Moves each class's probability in turn, in the rows that are not settled.
static TensorList sweep(const Call *call, Tensor *matrix, TensorList search) {
    ExprPool *pool = call->pool;
    Shape shape = search.items[PROBABILITIES]->shape;
    Tensor *unsettled = unsettled_rows(call, search);
    OpenLoop loop = build_loop_begin(call->builder, shape.dims[1], tensors_range(search, 0, 2));
    Tensor *objective = objective_of(call, loop.carried);
    const Expr **at = build_indices(call->builder, shape);
    const Expr *least = READ(call, objective, at[0]);
    const Expr *gap =
        SUBTRACT(least, READ(call, loop.carried.items[GRADIENT], at[0], loop.counter));
    const Expr *move = DIVIDE(gap, READ(call, matrix, at[0], loop.counter, loop.counter));
    move = SELECT(READ(call, unsettled, at[0]), move, CONSTANT(move, 0));
    const Expr *changes[] = {
        [PROBABILITIES] = SELECT(EQUAL(at[1], loop.counter), move, CONSTANT(move, 0)),
        [GRADIENT] = MULTIPLY(move, READ(call, matrix, at[0], loop.counter, at[1])),
    };
    TensorList moved = {0};
    for (int i = 0; i < 2; i++) {
        const Expr *sum = ADD(own_element(call, loop.carried.items[i]), changes[i]);
        PUSH(call->arena, &moved, graph_map(call->graph, shape, DIVIDE(sum, PLUS(move, 1))));
    }
    return build_loop_end(call->builder, &loop, moved);
}

static Tensor *couple(const Call *call, Tensor *probabilities, const Expr *classes) {
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    Tensor *matrix = coupling_matrix(call, probabilities, classes);
    Tensor *sums = build_reduce_by(builder, matrix, INTEGER_LIST(2), OP_ADD);
    const Expr *share = expr_float(pool, ELEMENT_F32, 1 / (double)classes->value);
    TensorList start = tensors_of(builder, graph_map(call->graph, sums->shape, share));
    PUSH(call->arena, &start,
         graph_map(call->graph, sums->shape, MULTIPLY(own_element(call, sums), share)));
    PUSH(call->arena, &start, build_zeros(builder, ELEMENT_I32, (Shape){0}));

    Block *outer = call->graph->block;
    Block *condition = build_enter_block(builder, start);
    Tensor *any = build_reduce_by(builder, unsettled_rows(call, condition->parameters),
                                  INTEGER_LIST(0), OP_MAXIMUM);
    const Expr *may_go_on =
        BELOW(own_element(call, condition->parameters.items[SWEEPS]), MAX_SWEEPS);
    PUSH(call->arena, &condition->yields,
         build_scalar(builder, AND(may_go_on, own_element(call, any))));
    call->graph->block = outer;

    OpenLoop loop = build_loop_while(builder, condition, start);
    TensorList next = {0};
    tensors_append(builder, &next, sweep(call, matrix, loop.carried));
    PUSH(call->arena, &next,
         build_scalar(builder, PLUS(own_element(call, loop.carried.items[SWEEPS]), 1)));
    return build_loop_end(builder, &loop, next).items[PROBABILITIES];
}

static void translate_classifier(Call *call) {
    Transform transform = scores_transform_of(call);
    Tensor *scores = decisions_of(call);
    if (!prepared_table_if_any(call, "support_vectors", 2)) {
        Tensor *best = scores_best(call, scores);
        scores_return_classes(call, best, scores_transform(call, scores, transform));
        return;
    }
    const Expr *classes = prepared_table(call, "labels", 1)->shape.dims[0];
    Tensor *chosen = scores_best(call, count_votes(call, scores, classes));
    Tensor *slopes = prepared_table_if_any(call, "prob_a", 1);
    if (slopes) {
        scores = couple(call, pairwise_probabilities(call, scores, slopes), classes);
    } else if (expr_is(classes, 2)) {
        scores = scores_of_both(call, scores, TRANSFORM_NONE, transform != TRANSFORM_NONE);
        transform = TRANSFORM_NONE;
    }
    scores_return_classes(call, chosen, scores_transform(call, scores, transform));
}

// ONNX Runtime reads no post_transform here.
static void translate_regressor(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *decisions = decisions_of(call);
    const Expr *x = own_element(call, decisions);
    call_return_map(call, decisions->shape,
                    call_integer(call, "one_class", 0)
                        ? SELECT(ABOVE(x, 0), CONSTANT(x, 1), CONSTANT(x, -1))
                        : x);
}

#define SHARED_ATTRIBUTES \
    "coefficients:F kernel_params:F kernel_type:s post_transform:s rho:F support_vectors:F "

const Operator ONNX_SVM_OPS[] = {
    {"ai.onnx.ml.SVMClassifier", "N", translate_classifier, .prepare = prepare_classifier,
     .attributes = SHARED_ATTRIBUTES "classlabels_ints:I classlabels_strings:S prob_a:F prob_b:F "
                                     "vectors_per_class:I"},
    {"ai.onnx.ml.SVMRegressor", "N", translate_regressor, .prepare = prepare_regressor,
     .attributes = SHARED_ATTRIBUTES "n_supports:i one_class:i"},
    {0},
};
