// Matrix products, Einsum and determinants.
#include <ctype.h>
#include <string.h>

#include "compiler/import/decompose/contraction.h"
#include "compiler/import/onnx/broadcast.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/product.h"
#include "compiler/import/onnx/reduction.h"
#include "compiler/import/onnx/shape.h"

// The labels of a batch are its axes' numbers.
enum { LABEL_ROW = MAX_RANK, LABEL_INNER, LABEL_COLUMN };

static Shape batch_of(Shape shape) {
    return shape_part(shape, 0, shape.rank - 2);
}

// Stretches the tensor over the batch, unless it has none, and lists its labels.
static Tensor *over_batch(const Call *call, Tensor *tensor, Shape batch, Integers own,
                          Integers *labels) {
    Shape shape = tensor->shape;
    call_require(call, shape.rank > 0, "a single number is not a matrix");
    int rank = shape.rank > 2 ? batch.rank : 0;
    *labels = integers_join(call->arena, integers_range(call->arena, 0, rank),
                            shape.rank > 1 ? own : INTEGERS(LABEL_INNER));
    return shape.rank > 2 ? broadcast_to(call, tensor,
                                         shape_join(call, batch,
                                                    shape_part(shape, shape.rank - 2, shape.rank)))
                          : tensor;
}

static Tensor *multiply_matrices(const Call *call, Tensor *lhs, Tensor *rhs, const Expr *padding,
                                 ElementType type) {
    (void)padding;
    Shape batch = broadcast_shapes(call, batch_of(lhs->shape), batch_of(rhs->shape));
    Integers labels = integers_range(call->arena, 0, batch.rank);
    if (lhs->shape.rank > 1) {
        PUSH(call->arena, &labels, LABEL_ROW);
    }
    if (rhs->shape.rank > 1) {
        PUSH(call->arena, &labels, LABEL_COLUMN);
    }
    Integers lhs_labels;
    Integers rhs_labels;
    lhs = over_batch(call, lhs, batch, INTEGERS(LABEL_ROW, LABEL_INNER), &lhs_labels);
    rhs = over_batch(call, rhs, batch, INTEGERS(LABEL_INNER, LABEL_COLUMN), &rhs_labels);
    return build_contraction(call->builder, (Array){lhs}, lhs_labels, (Array){rhs}, rhs_labels,
                             labels, type)
        .real;
}

Product product_of_matrices(int rhs_rank) {
    return (Product){multiply_matrices, rhs_rank > 1 ? rhs_rank - 1 : -1};
}

static Tensor *scaled(const Call *call, Tensor *tensor, double factor) {
    ExprPool *pool = call->pool;
    const Expr *x = WIDEN(own_element(call, tensor));
    const Expr *wide = element_is_float(x->type) || factor == 1 ? x : CONVERT(ELEMENT_F64, x);
    return graph_map(call->graph, tensor->shape, CONVERT(x->type, TIMES(wide, factor)));
}

// Of the first two inputs, as MatMul, Gemm and FusedMatMul take them.
static void translate_product(Call *call) {
    const Value *sides[] = {call_value(call, 0), call_value(call, 1)};
    for (int i = 0; i < 2; i++) {
        int rank = sides[i]->tensor->shape.rank;
        if (call_integer(call, i ? "transBatchB" : "transBatchA", 0) && rank > 2) {
            Tensor *moved = shape_move_axis(call, sides[i]->tensor, 0, rank - 2);
            sides[i] = call_value_of(call, moved);
        }
        if (call_integer(call, i ? "transB" : "transA", 0)) {
            sides[i] = shape_transpose_matrices(call, sides[i]);
        }
    }
    Product product = product_of_matrices(sides[1]->tensor->shape.rank);
    Tensor *result = product_of_values(call, &product, sides[0], sides[1]);
    result = scaled(call, result, call_real(call, "alpha", 1));
    double beta = call_real(call, "beta", 1);
    if (call_tensor(call, 2) && beta != 0) {
        result = broadcast_apply(call, OP_ADD, result, scaled(call, call_tensor(call, 2), beta));
    }
    call_return(call, build_convert(call->builder, result, sides[0]->tensor->type));
}

static void translate_gemm(Call *call) {
    call_ranked(call, 0, 2, 2);
    call_ranked(call, 1, 2, 2);
    translate_product(call);
}

// Einsum's labels are its letters, and the axes of the ellipsis are those just below this.
enum { ELLIPSIS_END = 'A', LABEL_COUNT = 'z' + 1 };

// Reads a term, whose ellipsis stands for `spare` axes.
static Integers parse_term(const Call *call, const char *at, const char *end, int spare) {
    Integers labels = {0};
    for (bool elided = false; at < end; at++) {
        if (!elided && end - at >= 3 && strncmp(at, "...", 3) == 0) {
            labels = integers_join(call->arena, labels,
                                   integers_range(call->arena, ELLIPSIS_END - spare, ELLIPSIS_END));
            elided = true;
            at += 2;
        } else if (*at != ' ') {
            call_require(call, isascii(*at) && isalpha(*at), "the equation is malformed");
            PUSH(call->arena, &labels, (unsigned char)*at);
        }
    }
    return labels;
}

typedef struct {
    Integers *terms; // by input
    Integers result;
    int uses[LABEL_COUNT];
    const Expr *sizes[LABEL_COUNT];
} Equation;

static void parse_result(const Call *call, const char *arrow, Equation *equation) {
    int spare = 0;
    while (spare < MAX_RANK && equation->uses[ELLIPSIS_END - spare - 1]) {
        spare++;
    }
    if (arrow) {
        equation->result = parse_term(call, arrow + 2, arrow + strlen(arrow), spare);
    }
    for (int label = 0; !arrow && label < LABEL_COUNT; label++) {
        if (label < ELLIPSIS_END ? equation->uses[label] > 0 : equation->uses[label] == 1) {
            PUSH(call->arena, &equation->result, label);
        }
    }
    for (int i = 0; i < equation->result.count; i++) {
        int64_t label = equation->result.items[i];
        call_require(call, equation->uses[label] && integers_find(equation->result, label) == i,
                     "the equation's result repeats a label, or has a new one");
    }
}

static Equation parse_equation(const Call *call) {
    const char *at = call_text(call, "equation", "");
    const char *arrow = strstr(at, "->");
    const char *end = arrow ? arrow : at + strlen(at);
    Equation equation = {NEW_ARRAY(call->arena, Integers, call->inputs.count)};
    for (int i = 0; i < call->inputs.count; i++) {
        const char *comma = memchr(at, ',', (size_t)(end - at));
        call_require(call, call_tensor(call, i) && (comma != NULL) == (i + 1 < call->inputs.count),
                     "the equation must have a term for each input");
        Shape shape = call_tensor(call, i)->shape;
        int letters = parse_term(call, at, comma ? comma : end, 0).count;
        Integers term = parse_term(call, at, comma ? comma : end, shape.rank - letters);
        call_require(call, term.count == shape.rank, "term %d does not fit rank %d", i, shape.rank);
        for (int axis = 0; axis < shape.rank; axis++) {
            const Expr **size = &equation.sizes[term.items[axis]];
            *size = *size ? broadcast_sizes(call, *size, shape.dims[axis]) : shape.dims[axis];
            equation.uses[term.items[axis]]++;
        }
        equation.terms[i] = term;
        at = comma ? comma + 1 : end;
    }
    parse_result(call, arrow, &equation);
    return equation;
}

// Those of `own` that the result, a later input or `others` has, once each.
static Integers needed_labels(const Call *call, const Equation *equation, Integers own,
                              Integers others) {
    Integers kept = {0};
    FOR_EACH (label, own) {
        bool needed = equation->uses[*label] || integers_find(equation->result, *label) >= 0 ||
                      integers_find(others, *label) >= 0;
        if (needed && integers_find(kept, *label) < 0) {
            PUSH(call->arena, &kept, *label);
        }
    }
    return kept;
}

// Takes the inputs in from left to right, and sums over a label once no later one has it.
static void translate_einsum(Call *call) {
    Equation equation = parse_equation(call);
    ElementType type = element_widened(call_tensor(call, 0)->type);
    Tensor *one = graph_map(call->graph, (Shape){0}, expr_integer(call->pool, type, 1));
    Tensor *result = one;
    Integers labels = {0};
    for (int i = 0; i < call->inputs.count; i++) {
        Integers term = equation.terms[i];
        Shape shape = {0};
        FOR_EACH (label, term) {
            shape = build_shape_plus(call->builder, shape, equation.sizes[*label]);
            equation.uses[*label]--;
        }
        Tensor *tensor = broadcast_to(call, call_tensor(call, i), shape);
        // A label that only this input has is summed first, and not for each product.
        Integers shared = needed_labels(call, &equation, term, labels);
        if (shared.count < term.count) {
            tensor = build_contraction(call->builder, (Array){one}, (Integers){0}, (Array){tensor},
                                       term, shared, type)
                         .real;
            term = shared;
        }
        if (i == 0 && call->inputs.count > 1) {
            result = tensor;
            labels = term;
            continue;
        }
        Integers both = integers_join(call->arena, labels, term);
        Integers kept = i + 1 < call->inputs.count
                            ? needed_labels(call, &equation, both, (Integers){0})
                            : equation.result;
        if (kept.count > MAX_RANK) {
            call_unsupported(call, "rank %d: the limit is %d", kept.count, MAX_RANK);
        }
        result = build_contraction(call->builder, (Array){result}, labels, (Array){tensor}, term,
                                   kept, type)
                     .real;
        labels = kept;
    }
    call_return(call, build_convert(call->builder, result, call_tensor(call, 0)->type));
}

// One column of Gaussian elimination with partial pivoting. `state` is the matrices, of rank 3, and
// the products of their pivots so far.
static TensorList eliminate(const Call *call, TensorList state, const Expr *column) {
    ExprPool *pool = call->pool;
    Tensor *matrix = state.items[0];
    Rows rows = rows_along(call, shape_part(matrix->shape, 0, 2), INTEGERS(1));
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
    Shape batch = batch_of(tensor->shape);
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

const Operator ONNX_MATRIX_OPS[] = {
    {"Det", "F", translate_determinant},
    {"Einsum", "N*", translate_einsum},
    {"Gemm", "NN|N", translate_gemm},
    {"MatMul", "NN", translate_product},
    {"com.microsoft.FusedMatMul", "FF", translate_product},
    {0},
};
