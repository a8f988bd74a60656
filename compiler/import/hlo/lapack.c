// The custom calls that JAX writes for solve, inv, det and cholesky. Where sizes are dynamic, more
// operands follow with the results' shapes, which these ignore.
#include <string.h>

#include "base/integer.h"
#include "compiler/import/decompose/elementwise.h"
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/lu.h"
#include "compiler/import/decompose/triangular.h"
#include "compiler/import/hlo/hlo.h"

// The place of one of LAPACK's options among the letters that it may be.
static int option(const Operation *op, const char *name, const char *letters) {
    const char *holder =
        mlir_has(op, "mhlo.backend_config") ? "mhlo.backend_config" : "backend_config";
    const Attribute *found =
        mlir_find(mlir_attribute(op, holder, ATTRIBUTE_DICTIONARY)->entries, name);
    for (int i = 0; found && found->kind == ATTRIBUTE_INTEGER && letters[i]; i++) {
        if (found->integer == letters[i]) {
            return i;
        }
    }
    mlir_invalid(op, "the option %s must be the code of one of the letters %s", name, letters);
    return 0;
}

static bool check_counts(const Operation *op, int operands, int results) {
    REQUIRE(op->operands.count >= operands && op->results.count == results,
            "it must have at least %d operands, and %d results", operands, results);
    return true;
}

// That a result has an i32 for each matrix, or `length` of them.
static bool check_integers(const Operation *op, int result, bool is_list, int64_t length) {
    Integers dims = integers_copy(op->module->arena, operand_type(op, 0)->dims);
    dims.count -= is_list ? 1 : 2;
    if (is_list) {
        dims.items[dims.count - 1] = length;
    }
    return mlir_check_result(op, result, dims, scalar_type(op, ELEMENT_I32));
}

// XLA's own call counts pivots from 0, and gives the rows' order in place of a status.
static bool is_from_xla(const Operation *op) {
    return strcmp(hlo_call_target(op), "LuDecomposition") == 0;
}

bool hlo_verify_lu(const Operation *op) {
    CHECK(check_counts(op, 1, 3) && mlir_check_kind(op, 0, INEXACT));
    Integers dims = operand_type(op, 0)->dims;
    REQUIRE(dims.count >= 2, "operand 0 must have at least 2 dimensions");
    int64_t rows = dims.items[dims.count - 2];
    int64_t columns = dims.items[dims.count - 1];
    bool is_static = rows != DYNAMIC_SIZE && columns != DYNAMIC_SIZE;
    return mlir_check_result_type(op, 0, operand_type(op, 0)) &&
           check_integers(op, 1, true, is_static ? smaller(rows, columns) : DYNAMIC_SIZE) &&
           check_integers(op, 2, is_from_xla(op), rows);
}

// LAPACK's status: the first entry of the diagonal that is at fault, counted from 1; or else 0.
static Tensor *first_fault(Builder *builder, Array factors, bool must_be_positive) {
    ExprPool *pool = builder->pool;
    Shape shape = factors.real->shape;
    Shape batch = shape_part(shape, 0, shape.rank - 2);
    const Expr *length = MINIMUM(shape.dims[batch.rank], shape.dims[batch.rank + 1]);
    Shape steps = shape_of(builder->graph, 1, &length);
    const Expr **at = build_indices(builder, batch);
    at[batch.rank] = at[batch.rank + 1] = build_steps(builder, steps)[0];
    Number entry = build_read_array(builder, factors, at);
    const Expr *fails = must_be_positive ? NOT(ABOVE(entry.real, 0)) : IS(entry.real, 0);
    fails = entry.imaginary && !must_be_positive ? AND(fails, IS(entry.imaginary, 0)) : fails;
    const Expr *number = expr_convert(pool, ELEMENT_I32, expr_plus(pool, at[batch.rank], 1));
    const Expr *none = CONSTANT(number, INT32_MAX);
    Tensor *firsts =
        graph_reduce(builder->graph, batch, steps, OP_MINIMUM, none, SELECT(fails, number, none));
    number = build_element(builder, firsts);
    return graph_map(builder->graph, batch,
                     SELECT(EQUAL(number, none), CONSTANT(number, 0), number));
}

TensorList hlo_translate_lu(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    Array matrix = importer_array(importer, op, 0);
    Factorization lu = build_lu(builder, matrix);
    lu.factors.real = build_convert(builder, lu.factors.real, matrix.real->type);
    TensorList results = tensors_of_array(builder, lu.factors);
    const Expr *pivot = PLUS(build_element(builder, lu.pivots), !is_from_xla(op));
    PUSH(importer->arena, &results, graph_map(builder->graph, lu.pivots->shape, pivot));
    PUSH(importer->arena, &results,
         is_from_xla(op) ? lu.order : first_fault(builder, lu.factors, false));
    return results;
}

bool hlo_verify_potrf(const Operation *op) {
    CHECK(check_counts(op, 1, 2) && hlo_check_square(op));
    option(op, "uplo", "UL");
    return mlir_check_result_type(op, 0, operand_type(op, 0)) && check_integers(op, 1, false, 0);
}

// The other triangle keeps the matrix's elements.
TensorList hlo_translate_potrf(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    bool lower = option(op, "uplo", "UL");
    Array matrix = importer_array(importer, op, 0);
    Array factor = build_cholesky(builder, matrix, lower);
    Shape shape = factor.real->shape;
    const Expr **at = build_indices(builder, shape);
    const Expr *is_other = LESS(at[shape.rank - 1 - lower], at[shape.rank - 2 + lower]);
    Number kept = build_read_array(builder, matrix, at);
    Number entry = number_select(pool, is_other, kept, build_read_array(builder, factor, at));
    TensorList results = tensors_of_array(builder, build_map_array(builder, shape, entry));
    PUSH(importer->arena, &results, first_fault(builder, factor, true));
    return results;
}

static TriangularSystem system_of(const Operation *op) {
    int transposition = option(op, "trans_x", "NTC");
    TriangularSystem system = {.transposed = transposition > 0, .conjugated = transposition > 1};
    system.left_side = option(op, "side", "RL");
    system.lower = option(op, "uplo", "UL");
    system.unit_diagonal = option(op, "diag", "NU");
    return system;
}

bool hlo_verify_trsm(const Operation *op) {
    return check_counts(op, 2, 1) && hlo_check_triangular_system(op, system_of(op).left_side);
}

// Older versions of JAX pass a factor too, which is always 1.
TensorList hlo_translate_trsm(Importer *importer, const Operation *op) {
    return tensors_of_array(importer->builder,
                            build_triangular_solve(importer->builder,
                                                   importer_array(importer, op, 0),
                                                   importer_array(importer, op, 1), system_of(op)));
}
