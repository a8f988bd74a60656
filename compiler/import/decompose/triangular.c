#include "compiler/import/decompose/triangular.h"

#include "compiler/import/decompose/elementwise.h"
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/reduction.h"

// How a matrix is rearranged, in the order of the fields.
typedef struct {
    bool transposed, rows_reversed, columns_reversed, conjugated;
} Arrangement;

static Number conjugate(ExprPool *pool, Number number) {
    return number_apply(pool, FUNCTION_CONJUGATE, number, number);
}

static Array arrange(Builder *builder, Array matrix, Arrangement how, ElementType type) {
    ExprPool *pool = builder->pool;
    Shape shape = shape_of(builder->graph, matrix.real->shape.rank, matrix.real->shape.dims);
    int rows = shape.rank - 2;
    int columns = shape.rank - 1;
    shape.dims[rows] = matrix.real->shape.dims[how.transposed ? columns : rows];
    shape.dims[columns] = matrix.real->shape.dims[how.transposed ? rows : columns];
    const Expr **position = build_indices(builder, shape);
    const Expr *row = position[rows];
    const Expr *column = position[columns];
    row = how.rows_reversed ? SUBTRACT(expr_plus(pool, shape.dims[rows], -1), row) : row;
    column =
        how.columns_reversed ? SUBTRACT(expr_plus(pool, shape.dims[columns], -1), column) : column;
    position[rows] = how.transposed ? column : row;
    position[columns] = how.transposed ? row : column;
    Number value = build_read_array(builder, matrix, position);
    value.real = expr_convert(pool, type, value.real);
    return build_map_array(builder, shape, how.conjugated ? conjugate(pool, value) : value);
}

// The element of the matrix that belongs to the batch at `position`.
static Number element_at(Builder *builder, Array matrix, const Expr *const *position,
                         const Expr *row, const Expr *column) {
    int rank = matrix.real->shape.rank;
    const Expr **moved = build_position_with(builder, rank, position, rank - 2, row);
    moved[rank - 1] = column;
    return build_read_array(builder, matrix, moved);
}

// A loop that fills a matrix like `like`, one line along `axis` at a time.
static OpenLoop begin_filling(Builder *builder, Array like, int axis, Array *filled) {
    Shape shape = like.real->shape;
    Array zeros = {build_zeros(builder, like.real->type, shape)};
    zeros.imaginary = like.imaginary ? build_zeros(builder, like.real->type, shape) : NULL;
    OpenLoop loop = build_loop_begin(builder, shape.dims[axis], tensors_of_array(builder, zeros));
    *filled = (Array){loop.carried.items[0], like.imaginary ? loop.carried.items[1] : NULL};
    return loop;
}

static Array end_filling(Builder *builder, const OpenLoop *loop, int axis, Array line) {
    const Expr **position = build_indices(builder, line.real->shape);
    position[axis] = loop->counter;
    TensorList parts = tensors_of_array(builder, line);
    for (int i = 0; i < parts.count; i++) {
        parts.items[i] = build_place(builder, loop->carried.items[i], parts.items[i], position);
    }
    parts = build_loop_end(builder, loop, parts);
    return (Array){parts.items[0], line.imaginary ? parts.items[1] : NULL};
}

// `target` less the sum over `steps` of `a` times `b`, at each point of `line`.
static Array residual(Builder *builder, Shape line, Shape steps, Number target, Number a,
                      Number b) {
    ExprPool *pool = builder->pool;
    Array sums = build_sum(builder, line, steps, number_apply(pool, FUNCTION_MULTIPLY, a, b));
    Number sum = build_read_array(builder, sums, build_indices(builder, line));
    return build_map_array(builder, line, number_apply(pool, FUNCTION_SUBTRACT, target, sum));
}

static Array lower_factor(Builder *builder, Array matrix) {
    ExprPool *pool = builder->pool;
    int columns = matrix.real->shape.rank - 1;
    Array factor = {0};
    OpenLoop loop = begin_filling(builder, matrix, columns, &factor);
    const Expr *diagonal = loop.counter;
    Shape line = build_shape_with(builder, matrix.real->shape, columns, expr_size(pool, 1));
    Shape steps = shape_of(builder->graph, 1, &diagonal);
    const Expr **at = build_indices(builder, line);
    const Expr *row = at[columns - 1];
    const Expr *step = build_steps(builder, steps)[0];
    Array rest = residual(builder, line, steps, element_at(builder, matrix, at, row, diagonal),
                          element_at(builder, factor, at, row, step),
                          conjugate(pool, element_at(builder, factor, at, diagonal, step)));

    const Expr *pivot = UNARY(SQRT, element_at(builder, rest, at, diagonal, at[columns]).real);
    const Expr *zero = CONSTANT(pivot, 0);
    const Expr *below = LESS(diagonal, row);
    Number value = build_read_array(builder, rest, at);
    value.real =
        SELECT(below, DIVIDE(value.real, pivot), SELECT(EQUAL(row, diagonal), pivot, zero));
    if (value.imaginary) {
        value.imaginary = SELECT(below, DIVIDE(value.imaginary, pivot), zero);
    }
    return end_filling(builder, &loop, columns, build_map_array(builder, line, value));
}

static void check_square(Builder *builder, Shape shape) {
    build_matching_size(builder, shape.dims[shape.rank - 2], shape.dims[shape.rank - 1],
                        "the matrix is {0}x{1}, but must be square");
}

Array build_cholesky(Builder *builder, Array matrix, bool lower) {
    ElementType type = matrix.real->type;
    Arrangement how = {.transposed = !lower, .conjugated = !lower};
    check_square(builder, matrix.real->shape);
    Array factor = lower_factor(builder, arrange(builder, matrix, how, element_widened(type)));
    return arrange(builder, factor, how, type);
}

// Forward substitution, for a lower triangle on the left.
static Array substitute(Builder *builder, Array a, Array b, bool unit_diagonal) {
    ExprPool *pool = builder->pool;
    int rows = b.real->shape.rank - 2;
    Array x = {0};
    OpenLoop loop = begin_filling(builder, b, rows, &x);
    const Expr *row = loop.counter;
    Shape line = build_shape_with(builder, b.real->shape, rows, expr_size(pool, 1));
    Shape steps = shape_of(builder->graph, 1, &row);
    const Expr **at = build_indices(builder, line);
    const Expr *column = at[rows + 1];
    const Expr *step = build_steps(builder, steps)[0];
    Array rest =
        residual(builder, line, steps, element_at(builder, b, at, row, column),
                 element_at(builder, a, at, row, step), element_at(builder, x, at, step, column));
    if (!unit_diagonal) {
        rest =
            build_map_array(builder, line,
                            number_apply(pool, FUNCTION_DIVIDE, build_read_array(builder, rest, at),
                                         element_at(builder, a, at, row, row)));
    }
    return end_filling(builder, &loop, rows, rest);
}

Array build_triangular_solve(Builder *builder, Array a, Array b, TriangularSystem system) {
    // x a = b is a' x' = b', and an upper triangle read backwards is a lower one.
    ElementType type = b.real->type;
    bool right = !system.left_side;
    bool transposed = system.transposed != right;
    bool upper = system.lower == transposed;
    a = arrange(builder, a, (Arrangement){transposed, upper, upper, system.conjugated},
                element_widened(type));
    b = arrange(builder, b, (Arrangement){right, upper}, element_widened(type));
    check_square(builder, a.real->shape);
    for (int i = 0; i < b.real->shape.rank - 1; i++) {
        build_equal_size(builder, a.real->shape.dims[i], b.real->shape.dims[i]);
    }
    Array x = substitute(builder, a, b, system.unit_diagonal);
    return arrange(builder, x, (Arrangement){right, upper && !right, upper && right}, type);
}
