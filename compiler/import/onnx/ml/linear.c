// Linear models.
#include "compiler/import/onnx/ml/scores.h"
#include "compiler/import/onnx/operators.h"

static void prepare_classifier(Draft *draft) {
    int classes = scores_prepare_labels(draft);
    Numbers intercepts = draft_numbers(draft, "intercepts");
    int rows = intercepts.count ? intercepts.count : classes;
    call_require(draft->call, rows == classes || (rows == 1 && classes == 2),
                 "it has %d intercepts for %d classes", rows, classes);
    draft_transposed(draft, "coefficients", draft_numbers(draft, "coefficients"), rows);
    draft_vector(draft, "intercepts", intercepts);
}

static void prepare_regressor(Draft *draft) {
    int64_t targets = call_integer(draft->call, "targets", 1);
    draft_transposed(draft, "coefficients", draft_numbers(draft, "coefficients"), targets);
    draft_vector(draft, "intercepts", draft_optional(draft, "intercepts", targets));
}

static Tensor *linear_scores(const Call *call) {
    Tensor *features = scores_features(call);
    Tensor *coefficients = prepared_table(call, "coefficients", 2);
    return scores_product(call, features, coefficients,
                          prepared_table_if_any(call, "intercepts", 1));
}

static void translate_classifier(Call *call) {
    Transform transform = scores_transform_of(call);
    Tensor *scores = linear_scores(call);
    bool is_single = expr_is(scores->shape.dims[1], 1) &&
                     expr_is(prepared_table(call, "labels", 1)->shape.dims[0], 2);
    Tensor *chosen = is_single ? scores_above(call, scores, 0) : scores_best(call, scores);
    scores_return_classes(call, chosen,
                          is_single ? scores_of_both(call, scores, transform, 1)
                                    : scores_transform(call, scores, transform));
}

static void translate_regressor(Call *call) {
    call_return(call, scores_transform(call, linear_scores(call), scores_transform_of(call)));
}

const Operator ONNX_LINEAR_OPS[] = {
    {"ai.onnx.ml.LinearClassifier", "N", translate_classifier, .prepare = prepare_classifier,
     .attributes = "classlabels_ints:I classlabels_strings:S coefficients:F intercepts:F "
                   "multi_class:i post_transform:s"},
    {"ai.onnx.ml.LinearRegressor", "N", translate_regressor, .prepare = prepare_regressor,
     .attributes = "coefficients:F intercepts:F post_transform:s targets:i"},
    {0},
};
