// What the classifiers and regressors of ai.onnx.ml share: rows of features go in, and scores come
// out, with the label of each row's best class.
#pragma once

#include "compiler/import/onnx/ml/draft.h"
#include "compiler/import/onnx/shorthand.h"

// In the order of TreeEnsemble's numbers.
typedef enum {
    TRANSFORM_NONE,
    TRANSFORM_SOFTMAX,
    TRANSFORM_LOGISTIC,
    TRANSFORM_SOFTMAX_ZERO,
    TRANSFORM_PROBIT,
} Transform;

// Gives a classifier its table of labels, and returns how many it has.
int scores_prepare_labels(Draft *draft);

// The first input as a matrix. A vector is one row.
Tensor *scores_features(const Call *call);
void scores_check_features(const Call *call, const Tensor *rows, const Expr *count);
// Those rows in f32, times a matrix, plus `offsets`: NULL, one number, or one for each column.
Tensor *scores_product(const Call *call, Tensor *rows, Tensor *matrix, Tensor *offsets);
// An element of a vector that has one for each of `count` columns, or one for all.
const Expr *scores_per_column(const Call *call, Tensor *vector, const Expr *count,
                              const Expr *column);

// The attribute post_transform.
Transform scores_transform_of(const Call *call);
// As in ONNX Runtime, only the probit changes a single column.
Tensor *scores_transform(const Call *call, Tensor *scores, Transform transform);
// The scores of two classes, from a single column s that speaks for the second: the logistic of -s
// and of s, or else `total` - s and s.
Tensor *scores_of_both(const Call *call, Tensor *single, Transform transform, double total);

// These give a class's number for each row: that of the first of its largest scores, and 1 if its
// single score is above the threshold.
Tensor *scores_best(const Call *call, Tensor *scores);
Tensor *scores_above(const Call *call, Tensor *single, double threshold);
// Returns the labels of the chosen classes, and the scores in f32.
void scores_return_classes(Call *call, Tensor *chosen, Tensor *scores);
