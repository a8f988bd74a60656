// Walks a verified function and has each operation's definition translate it. Calls are inlined.
//
// A value is a list of real tensors: one for a tensor, two for a complex one, those of all its
// members for a tuple, and none for a token.
#pragma once

#include "compiler/import/mlir/dialect.h"

// After inlining. The depth counts calls and regions.
enum { MAX_OPERATIONS = 1000000, MAX_CALL_DEPTH = 200 };

typedef struct Caller Caller;

struct Importer {
    Builder *builder;
    ExprPool *pool;
    Arena *arena;
    Module *module;
    TensorList *values; // of the function in hand, by id
    int part;           // for a `move` function: 0 for the real parts, 1 for the imaginary ones
    bool scalar;        // within a region that must become an expression
    int loop_count;     // of the linalg operation whose body that is
    const Caller *caller;
    int depth;
    int operation_count;
};

// NULL if the module's report says why not.
Graph *mlir_import(Module *module, const Operation *function, Arena *arena);

TensorList importer_value(const Importer *importer, const MlirValue *value);
// The tensors of `count` operands together, in a new list.
TensorList importer_operands(Importer *importer, const Operation *op, int first, int count);
TensorList importer_all_operands(Importer *importer, const Operation *op);
Array importer_array(const Importer *importer, const Operation *op, int operand);
// A real operand, or the part in hand of a complex one.
Tensor *importer_tensor(const Importer *importer, const Operation *op, int operand);
// The shape that the operands share, leaving out those of rank 0 among others.
Shape importer_elementwise_domain(Importer *importer, const Operation *op);
// How many tensors stand for a value of this type.
int importer_part_count(Importer *importer, const Type *type);

// Translates a region of `op` into the current block, and returns what it yields.
TensorList importer_region(Importer *importer, const Operation *op, const Region *region,
                           TensorList arguments);
TensorList importer_call(Importer *importer, const Operation *op, const char *callee,
                         TensorList arguments);
// A region over single numbers, as an expression for each tensor that it yields. False, after
// reporting why, if there are none.
bool importer_expressions(Importer *importer, const Operation *op, const Region *region,
                          ExprList arguments, ExprList *results);
// The same, where half of the arguments are OP_STATEs and half OP_ITEMs: either the first half
// and the second, or alternately.
bool importer_pairwise(Importer *importer, const Operation *op, const Region *region,
                       bool alternating, ExprList *results);

// Reports "unsupported ...", and returns what a translation then returns. The walk goes on.
TensorList importer_unsupported(Importer *importer, const Operation *op, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
