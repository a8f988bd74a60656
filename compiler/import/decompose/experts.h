// A mixture of experts, in which a token reads only the weights of those that it chose. The tokens
// of a prompt are first sorted by expert, so that several share each reading of a weight.
//
// Tensors have the axes batch and token, and then one of features, of all experts, or of the
// chosen.
#pragma once

#include "compiler/import/decompose/builder.h"

// For each token, the experts with the highest scores, as i32. Of equal ones, the first counts.
Tensor *build_expert_choice(Builder *builder, Tensor *scores, int64_t count);
Tensor *build_chosen_scores(Builder *builder, Tensor *scores, Tensor *experts);
// The chosen experts' part of a softmax over all scores, or a softmax over their own.
Tensor *build_expert_shares(Builder *builder, Tensor *scores, Tensor *experts, bool among_chosen);

typedef struct {
    int64_t count;
    void *context;
    // The networks' results. `experts` is as in build_expert_product_begin.
    Tensor *(*run)(void *context, Tensor *inputs, Tensor *experts);
} Experts;

// For each token, the results of its experts times their shares, added up.
Tensor *build_mixture(Builder *builder, const Experts *networks, Tensor *hidden, Tensor *experts,
                      Tensor *shares);

// Rows times one matrix of a stack. The caller reads the weight and the bias at `place`.
typedef struct {
    Shape domain, steps;
    const Expr *input;
    const Expr *place[3]; // the expert, the output and the input
} ExpertProduct;

// `experts` has the i32 that picks a matrix, or is NULL if there is only one. Either its axes or
// those of the inputs' rows are the first ones of the other, and the result has a row for each
// point of those.
ExpertProduct build_expert_product_begin(Builder *builder, Tensor *inputs, Tensor *experts,
                                         int64_t expert_count, int64_t outputs);
// `bias` may be NULL.
Tensor *build_expert_product_end(Builder *builder, const ExpertProduct *product, const Expr *weight,
                                 const Expr *bias);
