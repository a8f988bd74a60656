// The operator Det.
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/reduction.h"
#include "compiler/import/onnx/shorthand.h"

// One column of Gaussian elimination with partial pivoting. `state` is the matrices, of rank 3, and
// the products of their pivots so far.
static TensorList eliminate(const Call *call, TensorList state, const Expr *column) {
    ExprPool *pool = call->pool;
    Tensor *matrix = state.items[0];
    Rows rows = rows_along(call, shape_part(matrix->shape, 0, 2), INTEGER_LIST(1));
    const Expr *size = ABS(READ(call, matrix, rows.inside[0], rows.inside[1], column));
    Tensor *pivots =
        rows_find(call, &rows, OP_MAXIMUM,
                  SELECT(LESS(rows.inside[1], column), CONSTANT(size, -1), size), false);
    const Expr **at = build_indices(call->builder, matrix->shape);
    const Expr *pivot = CONVERT(ELEMENT_INDEX, READ(call, pivots, at[0], SIZE(0)));
    const Expr *top = READ(call, matrix, at[0], pivot, column);
    const Expr *row = SELECT(EQUAL(at[1], pivot), column, at[1]);
    const Expr *factor =
        SELECT(IS(top, 0), top, DIVIDE(READ(call, matrix, at[0], row, column), top));
    const Expr *reduced = SUBTRACT(READ(call, matrix, at[0], row, at[2]),
                                   MULTIPLY(factor, READ(call, matrix, at[0], pivot, at[2])));
    TensorList next = tensors_of(call->builder, graph_map(call->graph, matrix->shape, reduced));
    const Expr *so_far =
        MULTIPLY(own_element(call, state.items[1]), SELECT(EQUAL(pivot, column), top, NEGATE(top)));
    PUSH(call->arena, &next, graph_map(call->graph, state.items[1]->shape, so_far));
    return next;
}

static void translate_determinant(Call *call) {
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    Tensor *tensor = call_ranked(call, 0, 2, MAX_RANK);
    Shape batch = shape_part(tensor->shape, 0, tensor->shape.rank - 2);
    const Expr *size = build_equal_size(builder, tensor->shape.dims[batch.rank],
                                        tensor->shape.dims[batch.rank + 1]);
    ElementType wide = element_widened(tensor->type);
    Shape flat = SHAPE(call, shape_count(pool, batch), size, size);
    TensorList state =
        tensors_of(builder, build_reshape(builder, build_convert(builder, tensor, wide), flat));
    PUSH(call->arena, &state,
         graph_map(call->graph, shape_part(flat, 0, 1), expr_float(pool, wide, 1)));
    OpenLoop loop = build_loop_begin(builder, size, state);
    state = build_loop_end(builder, &loop, eliminate(call, loop.carried, loop.counter));
    call_return(
        call, build_convert(builder, build_reshape(builder, state.items[1], batch), tensor->type));
}

const Operator ONNX_DETERMINANT_OPS[] = {
    {"Det", "F", translate_determinant},
    {0},
};
