// A model that multiplies a dynamic number of rows by its weights wants other kernels for one row
// than for thousands. So its nodes are copied once for each bucket of row counts, and the plan
// picks a copy at each call. Later passes fit each copy to its bucket.
#pragma once

#include "compiler/passes/passes.h"

// The calls with up to `most_rows` that no earlier bucket takes. With 1, the sizes become static.
typedef struct {
    int64_t most_rows;
    int64_t typical_rows; // what its kernels are chosen for
} RowBucket;

// Copies whole blocks, for the rows that most of their weights are multiplied by.
Pass pass_specialize;
// Copies single products whose rows are other than those: the logits of each text's last token.
Pass pass_specialize_products;
