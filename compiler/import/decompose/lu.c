// Crout's order: each step finishes one column and one row with two matrix-vector products, and
// writes nothing else. The loop works on matrices of rank 3.
#include "compiler/import/decompose/lu.h"

#include "compiler/import/decompose/elementwise.h"
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/movement.h"
#include "compiler/import/decompose/reduction.h"
#include "compiler/import/decompose/triangular.h"

enum { BATCH, ROWS, COLUMNS };

#define AT(builder, array, ...) build_read_array((builder), (array), (const Expr *[]){__VA_ARGS__})

// One row or one column of each matrix.
static Shape line_along(Builder *builder, Shape matrices, int axis) {
    return build_shape_plus(builder, shape_part(matrices, 0, 1), matrices.dims[axis]);
}

static const Expr *row_at(Builder *builder, Tensor *rows, const Expr *batch) {
    return expr_convert(builder->pool, ELEMENT_INDEX, build_read(builder, rows, &batch));
}

// For each matrix, the first row from `step` on whose entry is the largest.
static Tensor *find_pivots(Builder *builder, Array column, const Expr *step) {
    ExprPool *pool = builder->pool;
    Shape batch = shape_part(column.real->shape, 0, 1);
    Shape rows = shape_part(column.real->shape, 1, 2);
    const Expr *row = build_steps(builder, rows)[0];
    Number entry = AT(builder, column, build_indices(builder, batch)[0], row);
    const Expr *size =
        entry.imaginary ? ADD(ABS(entry.real), ABS(entry.imaginary)) : ABS(entry.real);
    size = SELECT(LESS(row, step), CONSTANT(size, -1), size);
    Tensor *most = graph_reduce(builder->graph, batch, rows, OP_MAXIMUM, CONSTANT(size, 0), size);
    const Expr *is_most = build_is_extreme(pool, size, build_element(builder, most));
    const Expr *last = expr_convert(pool, ELEMENT_I32, expr_plus(pool, rows.dims[0], -1));
    return graph_reduce(builder->graph, batch, rows, OP_MINIMUM, last,
                        SELECT(is_most, expr_convert(pool, ELEMENT_I32, row), last));
}

// A line of the matrix, less what the earlier steps take from it: its own first entries times the
// matrix's first rows, or the first columns times those entries.
static Array reduced(Builder *builder, Array matrix, Array line, int axis, const Expr *step) {
    ExprPool *pool = builder->pool;
    Shape shape = line.real->shape;
    Shape steps = shape_of(builder->graph, 1, &step);
    const Expr **at = build_indices(builder, shape);
    const Expr *earlier = build_steps(builder, steps)[0];
    Number factor = axis == ROWS ? AT(builder, matrix, at[0], at[1], earlier)
                                 : AT(builder, matrix, at[0], earlier, at[1]);
    Number term = number_apply(pool, FUNCTION_MULTIPLY, factor, AT(builder, line, at[0], earlier));
    Number sum = build_read_array(builder, build_sum(builder, shape, steps, term), at);
    Number own = build_read_array(builder, line, at);
    Number rest = number_apply(pool, FUNCTION_SUBTRACT, own, sum);
    return build_map_array(builder, shape, number_select(pool, LESS(at[1], step), own, rest));
}

static Array placed(Builder *builder, Array whole, Array part, const Expr *const *position) {
    whole.real = build_place(builder, whole.real, part.real, position);
    if (whole.imaginary) {
        whole.imaginary = build_place(builder, whole.imaginary, part.imaginary, position);
    }
    return whole;
}

// The same, but never fused: a product must find a column in consecutive memory, and must not be
// part of the search for pivots, which has one thread for each matrix.
static Array stored(Builder *builder, Array line) {
    Shape shape = line.real->shape;
    Array room = {build_zeros(builder, line.real->type, shape)};
    room.imaginary = line.imaginary ? room.real : NULL;
    return placed(builder, room, line, build_indices(builder, shape));
}

// The finished column: with the pivot's row in the step's place, and the rows below divided by it.
static Array finished_column(Builder *builder, Array column, Tensor *pivots, const Expr *step) {
    ExprPool *pool = builder->pool;
    const Expr **at = build_indices(builder, column.real->shape);
    const Expr *pivot = row_at(builder, pivots, at[0]);
    Number top = AT(builder, column, at[0], pivot);
    Number own = build_read_array(builder, column, at);
    own = number_select(pool, EQUAL(at[1], pivot), AT(builder, column, at[0], step), own);
    own = number_select(pool, EQUAL(at[1], step), top, own);
    const Expr *is_zero =
        top.imaginary ? AND(IS(top.real, 0), IS(top.imaginary, 0)) : IS(top.real, 0);
    Number share = number_apply(pool, FUNCTION_DIVIDE, own, top);
    return build_map_array(builder, column.real->shape,
                           number_select(pool, AND(LESS(step, at[1]), NOT(is_zero)), share, own));
}

static Tensor *swapped_order(Builder *builder, Tensor *order, Tensor *pivots, const Expr *step) {
    ExprPool *pool = builder->pool;
    const Expr **at = build_indices(builder, order->shape);
    const Expr *pivot = row_at(builder, pivots, at[0]);
    const Expr *own = build_element(builder, order);
    const Expr *raised = build_read(builder, order, (const Expr *[]){at[0], pivot});
    const Expr *lowered = build_read(builder, order, (const Expr *[]){at[0], step});
    own = SELECT(EQUAL(at[1], pivot), lowered, own);
    return graph_map(builder->graph, order->shape, SELECT(EQUAL(at[1], step), raised, own));
}

static Factorization eliminate(Builder *builder, Factorization state, const Expr *step) {
    Array matrix = state.factors;
    Shape down = line_along(builder, matrix.real->shape, ROWS);
    Shape across = line_along(builder, matrix.real->shape, COLUMNS);
    const Expr **i = build_indices(builder, down);
    const Expr **j = build_indices(builder, across);
    Array column = build_map_array(builder, down, AT(builder, matrix, i[0], i[1], step));
    column = reduced(builder, matrix, stored(builder, column), ROWS, step);
    column = stored(builder, column);
    Tensor *pivots = find_pivots(builder, column, step);
    const Expr *pivot = row_at(builder, pivots, j[0]);
    Array raised = build_map_array(builder, across, AT(builder, matrix, j[0], pivot, j[1]));
    raised = reduced(builder, matrix, raised, COLUMNS, step);
    Array lowered = build_map_array(builder, across, AT(builder, matrix, j[0], step, j[1]));
    column = finished_column(builder, column, pivots, step);

    matrix = placed(builder, matrix, lowered, (const Expr *[]){j[0], pivot, j[1]});
    matrix = placed(builder, matrix, raised, (const Expr *[]){j[0], step, j[1]});
    state.factors = placed(builder, matrix, column, (const Expr *[]){i[0], i[1], step});
    state.order = swapped_order(builder, state.order, pivots, step);
    state.pivots = build_place(builder, state.pivots, pivots, (const Expr *[]){i[0], step});
    return state;
}

static TensorList carried(Builder *builder, Factorization state) {
    TensorList tensors = tensors_of(builder, state.pivots);
    PUSH(builder->arena, &tensors, state.order);
    tensors_append(builder, &tensors, tensors_of_array(builder, state.factors));
    return tensors;
}

static Factorization state_of(TensorList tensors) {
    Array factors = {tensors.items[2], tensors.count > 3 ? tensors.items[3] : NULL};
    return (Factorization){factors, tensors.items[0], tensors.items[1]};
}

static Array widened_as(Builder *builder, Array array, Shape shape) {
    ElementType wide = element_widened(array.real->type);
    array.real = build_reshape(builder, build_convert(builder, array.real, wide), shape);
    array.imaginary = array.imaginary ? build_reshape(builder, array.imaginary, shape) : NULL;
    return array;
}

Factorization build_lu(Builder *builder, Array matrix) {
    ExprPool *pool = builder->pool;
    Shape shape = matrix.real->shape;
    Shape batch = shape_part(shape, 0, shape.rank - 2);
    const Expr *sizes[] = {shape_count(pool, batch), shape.dims[batch.rank],
                           shape.dims[batch.rank + 1]};
    Shape flat = shape_of(builder->graph, 3, sizes);
    const Expr *steps = MINIMUM(sizes[ROWS], sizes[COLUMNS]);
    Shape down = line_along(builder, flat, ROWS);
    Factorization state = {widened_as(builder, matrix, flat)};
    state.pivots = build_zeros(builder, ELEMENT_I32, build_shape_with(builder, down, 1, steps));
    state.order = graph_map(builder->graph, down,
                            expr_convert(pool, ELEMENT_I32, build_indices(builder, down)[1]));
    OpenLoop loop = build_loop_begin(builder, steps, carried(builder, state));
    state = eliminate(builder, state_of(loop.carried), loop.counter);
    state = state_of(build_loop_end(builder, &loop, carried(builder, state)));
    state.factors = widened_as(builder, state.factors, shape);
    state.pivots = build_reshape(builder, state.pivots, build_shape_plus(builder, batch, steps));
    state.order = build_reshape(builder, state.order, shape_part(shape, 0, shape.rank - 1));
    return state;
}

static Factorization factor_square(Builder *builder, Tensor *matrix) {
    Shape shape = matrix->shape;
    Shape square = build_shape_with(builder, shape, shape.rank - 1, shape.dims[shape.rank - 2]);
    return build_lu(builder, (Array){build_conform(builder, matrix, square)});
}

Tensor *build_determinant(Builder *builder, Tensor *matrix) {
    ExprPool *pool = builder->pool;
    Factorization lu = factor_square(builder, matrix);
    int last = lu.pivots->shape.rank - 1;
    const Expr **at = build_indices(builder, lu.pivots->shape);
    at[last + 1] = at[last];
    const Expr *entry = build_read(builder, lu.factors.real, at);
    const Expr *stays =
        EQUAL(build_element(builder, lu.pivots), expr_convert(pool, ELEMENT_I32, at[last]));
    Tensor *diagonal =
        graph_map(builder->graph, lu.pivots->shape, SELECT(stays, entry, NEGATE(entry)));
    return build_reduce_by(builder, diagonal, INTEGER_LIST(last), OP_MULTIPLY);
}

Tensor *build_inverse(Builder *builder, Tensor *matrix) {
    ExprPool *pool = builder->pool;
    Factorization lu = factor_square(builder, matrix);
    Shape shape = lu.factors.real->shape;
    const Expr *column = build_indices(builder, shape)[shape.rank - 1];
    const Expr *is_one =
        EQUAL(build_element(builder, lu.order), expr_convert(pool, ELEMENT_I32, column));
    Array x = {graph_map(builder->graph, shape, expr_convert(pool, lu.factors.real->type, is_one))};
    x = build_triangular_solve(
        builder, lu.factors, x,
        (TriangularSystem){.left_side = true, .lower = true, .unit_diagonal = true});
    return build_triangular_solve(builder, lu.factors, x, (TriangularSystem){.left_side = true})
        .real;
}
