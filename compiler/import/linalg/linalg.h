// The linalg dialect on tensors, and those that come with it: arith, math, complex, tensor, scf, cf
// and affine. A scalar is translated as a tensor of rank 0, and `index` is stored as i64.
#pragma once

#include "compiler/import/decompose/elementwise.h"
#include "compiler/import/decompose/movement.h"
#include "compiler/import/mlir/affine.h"
#include "compiler/import/mlir/common.h"
#include "compiler/import/mlir/parser.h"

extern const OpDefinition ARITH_OPS[];
extern const OpDefinition MATH_OPS[];
extern const OpDefinition COMPLEX_OPS[];
extern const OpDefinition AFFINE_OPS[];
extern const OpDefinition TENSOR_OPS[];
extern const OpDefinition TENSOR_SHAPE_OPS[];
extern const OpDefinition SCF_OPS[];
extern const OpDefinition SCF_FORALL_OPS[];
extern const OpDefinition CF_OPS[];
extern const OpDefinition INDEX_OPS[];
extern const OpDefinition UNDEFINED_OPS[];
extern const OpDefinition CONVERSION_OPS[];
extern const OpDefinition LINALG_GENERIC_OPS[];
extern const OpDefinition LINALG_NAMED_OPS[];
extern const OpDefinition LINALG_ELEMENTWISE_OPS[];
extern const OpDefinition LINALG_PACKING_OPS[];
extern const OpDefinition LINALG_SHAPE_OPS[];
extern const OpDefinition TORCH_TENSOR_OPS[];

// In a mixed list such as `[%size, 4]`, stands for the next operand.
#define MIXED_OPERAND INT64_MIN

// operands.c: the forms in which these dialects write sizes, positions and types.
// `[%a, 4]`, or with other brackets, as the attribute `name` and more operands.
void parse_mixed(Parser *parser, Operation *op, const char *name, const char *brackets);
const Type *linalg_index_type(Arena *arena);

// A mixed list, with DYNAMIC_SIZE for each operand. Counts those in `*operand_count`.
Integers mixed_sizes(const Operation *op, const char *name, int *operand_count);
bool linalg_check_tensor(const Operation *op, const Type *type, const char *what);
// That the operands from `first` on are `count` indices.
bool linalg_check_indices(const Operation *op, int first, int count);
// That they are one for each dynamic size of result 0.
bool linalg_check_dynamic_sizes(const Operation *op, int first);
bool linalg_check_element(const Operation *op, const Type *scalar, const Type *tensor);

// An operand of type index. A position may depend on data, and a size is read back if it does.
const Expr *linalg_position(Importer *importer, const Operation *op, int operand);
const Expr *linalg_signed_size(Importer *importer, const Operation *op, int operand);
const Expr *linalg_size(Importer *importer, const Operation *op, int operand);
typedef const Expr *IndexReader(Importer *importer, const Operation *op, int operand);
// A mixed list, whose operands start at `*next`, which moves past them.
const Expr **mixed_values(Importer *importer, const Operation *op, const char *name, int *next,
                          IndexReader *read);
// The shape of result 0, whose dynamic sizes are the operands from `first` on.
Shape linalg_result_shape(Importer *importer, const Operation *op, int first);
// The scalar that holds an expression of type index.
TensorList linalg_index_result(Importer *importer, const Operation *op, const Expr *value);

// arith.c: the signless integers of these dialects are stored as signed ones.
// Converts between any two types, and wraps integers. `is_signed` is how integers are read.
Number arith_cast(ExprPool *pool, ElementType type, Number x, bool is_signed);
// Applies a function to numbers of one type, where integers are read that way.
Number arith_apply(ExprPool *pool, Function function, Number x, Number y, bool is_signed);

// The loop nest that every structured operation is.
typedef struct {
    int loop_count;
    LIST(const AffineMap *) maps; // for each operand; the last are the outputs
    // What each real tensor of the outputs becomes. It sees their old elements as OP_STATEs, and as
    // OP_ITEMs the loops, as i64, and after MAX_LOOPS of those the elements of the inputs.
    ExprList body;
} LoopNest;

// structured.c
int nest_input_count(const Operation *op);
// Checks that the operands are inputs and then outputs, and that the results are like the outputs.
bool nest_check_operands(const Operation *op, int input_count);
// Checks the maps against the operands.
bool nest_check(const Operation *op, const LoopNest *nest);
// The map that keeps these loops.
const AffineMap *nest_projection(Arena *arena, int loop_count, Integers loops);

// Each operand is read where the loops are, and one of rank 0 is the same everywhere.
LoopNest nest_elementwise(const Operation *op);
// Takes the maps from the attribute `indexing_maps`.
LoopNest nest_of_attribute(const Operation *op);
// `ins(...) outs(...)`, with the attributes before and after. Returns the types of the outputs.
TypeList parse_structured_operands(Parser *parser, Operation *op);
// Those, and then `-> types`.
void parse_named_operation(Parser *parser, Operation *op);

// nest.c
// The leaves that stand for each operand's element in the body.
Number *nest_arguments(Importer *importer, const Operation *op);
void nest_yield(Importer *importer, LoopNest *nest, Number value);
TensorList nest_translate(Importer *importer, const Operation *op, const LoopNest *nest);

// named.c: named operations convert their inputs to the type of their result.
bool named_reads_signed(const Operation *op);
bool named_check_convertible(const Operation *op);
// Integers and floats follow arith. On i1, linalg's sum is `or` and its product `and`.
Number named_apply(ExprPool *pool, Function function, Number x, Number y, bool is_signed);

// scf.c: how many passes a loop takes; none if this is negative. Checks the step.
const Expr *scf_pass_count(Builder *builder, const Expr *lower, const Expr *upper,
                           const Expr *step);
