// The operators of ai.onnx.ml keep what they learned in attributes. Before a user's file becomes a
// source, each such node is a draft: its operator's `prepare` takes those attributes away, and
// gives it tables, which are stored as any other tensor is. Translation reads only the tables.
#pragma once

#include "compiler/import/onnx/ml/labels.h"

// No table has more elements.
enum { MAX_TABLE_ELEMENTS = 1 << 29 };

// The elements of an attribute, whichever way it holds them.
typedef struct {
    ElementType type;
    const void *data;
    int count;
    bool are_strings; // and `data` has their codes
} Numbers;

struct Draft {
    const Call *call; // it has no graph and no inputs: only the node's attributes, and failure
    OnnxFile *file;
    Onnx__Node *node;
    Labels *labels;
    // What its first input and its first output must stand for. NULL for plain numbers.
    const Meaning *takes, *gives;
};

double numbers_real(Numbers numbers, int64_t position);
int64_t numbers_integer(Numbers numbers, int64_t position);

// Removes an attribute from the node. NULL if it has none such.
const Onnx__Attribute *draft_take(Draft *draft, const char *name);
// Takes each of the attributes that '|' parts in `names`, of which one at most may have elements.
Numbers draft_numbers(Draft *draft, const char *names);
// The same, where there must be `count` elements.
Numbers draft_exactly(Draft *draft, const char *names, int64_t count);
// The same, or none.
Numbers draft_optional(Draft *draft, const char *names, int64_t count);

// Adds a table of zeros, and returns its memory.
void *draft_table(Draft *draft, const char *name, TensorType type);
// Adds a vector. Nothing is added if there are no numbers.
void draft_vector(Draft *draft, const char *name, Numbers numbers);
// Adds the transpose of a matrix of floats that has so many rows.
void draft_transposed(Draft *draft, const char *name, Numbers matrix, int64_t rows);
void draft_integer(Draft *draft, const char *name, int64_t value);

// What translation reads of those. A source is not trusted, so they check what they find.

// NULL if the node has none such. No size of a table is 0.
Tensor *prepared_table_if_any(const Call *call, const char *name, int rank);
Tensor *prepared_table(const Call *call, const char *name, int rank);
// As above, and converted.
Tensor *prepared_table_as(const Call *call, const char *name, int rank, ElementType type);
int64_t prepared_integer(const Call *call, const char *name, int64_t least, int64_t most);

// Prepares every node of a user's file whose data is loaded, and replaces strings by codes.
Status onnx_prepare(Model *model, Error *error);
