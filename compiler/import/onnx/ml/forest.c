// The three operators of tree ensembles: what each makes of the sums of its leaves.
#include "compiler/import/onnx/ml/forest.h"

#include "compiler/import/decompose/combiner.h"
#include "compiler/import/onnx/operators.h"

// How a classifier's leaves score its classes.
typedef enum {
    SCORES_FOR_EACH,
    // Two classes may have one score, which is that of the second, though the file says the first.
    SCORES_ONE_MARGIN,
    SCORES_ONE_PROBABILITY, // no leaf is negative, as in a random forest
} Scoring;

static Aggregate named_aggregate(const Call *call) {
    static const Aggregate AGGREGATES[] = {AGGREGATE_SUM, AGGREGATE_AVERAGE, AGGREGATE_MIN,
                                           AGGREGATE_MAX};
    return AGGREGATES[call_choice(call, "aggregate_function", "SUM|AVERAGE|MIN|MAX")];
}

static Aggregate numbered_aggregate(const Call *call) {
    return (Aggregate)call_within(call, "aggregate_function", AGGREGATE_SUM, 0, AGGREGATE_MAX);
}

static Scoring scoring_of(const Call *call, const Forest *forest) {
    bool is_single = forest->targets == 2;
    bool is_probability = scores_transform_of(call) != TRANSFORM_LOGISTIC;
    FOR_EACH (weight, forest->weights) {
        is_single &= weight->target == 0;
        is_probability &= weight->value >= 0;
    }
    if (!is_single) {
        return SCORES_FOR_EACH;
    }
    return is_probability ? SCORES_ONE_PROBABILITY : SCORES_ONE_MARGIN;
}

static void prepare_classifier(Draft *draft) {
    Forest forest = {.targets = scores_prepare_labels(draft), .aggregate = AGGREGATE_SUM};
    Numbers base = draft_numbers(draft, "base_values|base_values_as_tensor");
    call_require(draft->call, base.count <= 1 || base.count == forest.targets,
                 "base_values has %d entries for %d classes", base.count, forest.targets);
    forest_read_by_ids(draft, "class", &forest);
    Scoring scoring = scoring_of(draft->call, &forest);
    if (scoring != SCORES_FOR_EACH) {
        forest.targets = 1;
        base.count = base.count > 0;
    }
    draft_integer(draft, "scoring", scoring);
    draft_vector(draft, "base_values", base);
    forest_lay_out(draft, &forest);
}

static void prepare_regressor(Draft *draft) {
    Forest forest = {.targets = (int)call_positive(draft->call, "n_targets", 0),
                     .aggregate = named_aggregate(draft->call)};
    draft_vector(draft, "base_values",
                 draft_optional(draft, "base_values|base_values_as_tensor", forest.targets));
    forest_read_by_ids(draft, "target", &forest);
    forest_lay_out(draft, &forest);
}

static void prepare_ensemble(Draft *draft) {
    Forest forest = {.targets = (int)call_positive(draft->call, "n_targets", 0),
                     .aggregate = numbered_aggregate(draft->call)};
    forest_read_by_places(draft, &forest);
    forest_lay_out(draft, &forest);
}

static Tensor *raw_scores(const Call *call, Aggregate aggregate) {
    ExprPool *pool = call->pool;
    Tensor *sums = forest_walk(call, scores_features(call), aggregate);
    const Expr *x = own_element(call, sums);
    if (aggregate == AGGREGATE_AVERAGE) {
        x = WITH(DIVIDE, x, (double)prepared_integer(call, "count of trees", 1, INT32_MAX));
    } else if (aggregate != AGGREGATE_SUM) {
        const Expr *none = reduction_identity(pool, aggregate_op(aggregate), x->type);
        x = SELECT(EQUAL(x, none), CONSTANT(x, 0), x);
    }
    Tensor *base = prepared_table_if_any(call, "base_values", 1);
    if (base) {
        const Expr *target = build_indices(call->builder, sums->shape)[1];
        x = ADD(x, CONVERT(x->type, scores_per_column(call, base, sums->shape.dims[1], target)));
    }
    return graph_map(call->graph, sums->shape, x);
}

static void translate_classifier(Call *call) {
    Transform transform = scores_transform_of(call);
    Scoring scoring = (Scoring)prepared_integer(call, "scoring", 0, SCORES_ONE_PROBABILITY);
    Tensor *scores = raw_scores(call, AGGREGATE_SUM);
    if (scoring == SCORES_FOR_EACH) {
        Tensor *best = scores_best(call, scores);
        scores_return_classes(call, best, scores_transform(call, scores, transform));
        return;
    }
    double total = scoring == SCORES_ONE_PROBABILITY;
    Tensor *chosen = scores_above(call, scores, total / 2);
    scores_return_classes(call, chosen, scores_of_both(call, scores, transform, total));
}

static void translate_regressor(Call *call) {
    Tensor *scores = raw_scores(call, named_aggregate(call));
    scores = scores_transform(call, scores, scores_transform_of(call));
    call_return(call, build_convert(call->builder, scores, ELEMENT_F32));
}

static void translate_ensemble(Call *call) {
    Transform transform =
        (Transform)call_within(call, "post_transform", TRANSFORM_NONE, 0, TRANSFORM_PROBIT);
    Tensor *scores = raw_scores(call, numbered_aggregate(call));
    call_return_like_input(call, scores_transform(call, scores, transform));
}

#define NODE_ATTRIBUTES                                                          \
    "nodes_falsenodeids:I nodes_featureids:I nodes_missing_value_tracks_true:I " \
    "nodes_truenodeids:I "
#define OLDER_ATTRIBUTES                                                                          \
    NODE_ATTRIBUTES "base_values:F base_values_as_tensor:t3- nodes_hitrates:F "                   \
                    "nodes_hitrates_as_tensor:t3- nodes_modes:S nodes_nodeids:I nodes_treeids:I " \
                    "nodes_values:F nodes_values_as_tensor:t3- post_transform:s "

const Operator ONNX_FOREST_OPS[] = {
    {"ai.onnx.ml.TreeEnsemble", "F", translate_ensemble, .since = 5, .prepare = prepare_ensemble,
     .attributes = NODE_ATTRIBUTES
     "aggregate_function:i leaf_targetids:I leaf_weights:t membership_values:t n_targets:i "
     "nodes_falseleafs:I nodes_hitrates:t nodes_modes:t nodes_splits:t nodes_trueleafs:I "
     "post_transform:i tree_roots:I"},
    {"ai.onnx.ml.TreeEnsembleClassifier", "N", translate_classifier, .prepare = prepare_classifier,
     .attributes = OLDER_ATTRIBUTES
     "class_ids:I class_nodeids:I class_treeids:I class_weights:F class_weights_as_tensor:t3- "
     "classlabels_int64s:I classlabels_strings:S"},
    {"ai.onnx.ml.TreeEnsembleRegressor", "N", translate_regressor, .prepare = prepare_regressor,
     .attributes = OLDER_ATTRIBUTES
     "aggregate_function:s n_targets:i target_ids:I target_nodeids:I target_treeids:I "
     "target_weights:F target_weights_as_tensor:t3-"},
    {0},
};
