// TOSA's operations that move elements about, and resize.
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/tosa/tosa.h"

static int result_rank(const Operation *op) {
    return result_type(op, 0)->dims.count;
}

static Tensor *input_of(Importer *importer, const Operation *op) {
    return importer_tensor(importer, op, 0);
}

static bool verify_pad(const Operation *op) {
    return tosa_verify(op) && tosa_check_shape(op, 1, "padding", 2 * result_rank(op));
}

static Tensor *move_pad(Importer *importer, const Operation *op) {
    const Expr **margins = tosa_shape(importer, op, 1, "padding");
    Padding padding[MAX_RANK];
    for (int i = 0; i < result_rank(op); i++, margins += 2) {
        padding[i] = (Padding){margins[0], margins[1], expr_size(importer->pool, 1)};
    }
    const Expr *value =
        tosa_parameter(importer, op, 2, "quantization_info.input_zp", tosa_result_element(op));
    return build_pad(importer->builder, input_of(importer, op), padding, value);
}

static bool verify_reshape(const Operation *op) {
    return tosa_verify(op) && tosa_check_shape(op, 1, "new_shape", result_rank(op));
}

// One size may be -1, and is then whatever the others leave.
static Tensor *move_reshape(Importer *importer, const Operation *op) {
    ExprPool *pool = importer->pool;
    Tensor *input = input_of(importer, op);
    Shape shape = {result_rank(op), tosa_shape(importer, op, 1, "new_shape")};
    int open = -1;
    for (int i = 0; i < shape.rank; i++) {
        open = open < 0 && expr_is(shape.dims[i], -1) ? i : open;
        shape.dims[i] =
            open == i ? expr_size(pool, 1) : build_valid_size(importer->builder, shape.dims[i]);
    }
    if (open >= 0) {
        shape.dims[open] = DIVIDE(shape_count(pool, input->shape), shape_count(pool, shape));
    }
    return build_reshape(importer->builder, input, shape);
}

static Tensor *move_reverse(Importer *importer, const Operation *op) {
    int64_t axis = mlir_integer(op, "axis");
    return build_reverse(importer->builder, input_of(importer, op), INTEGER_LIST(axis));
}

static Tensor *move_dim(Importer *importer, const Operation *op) {
    Shape one = build_shape(importer->builder, INTEGER_LIST(1));
    return tosa_map(importer, op, one, input_of(importer, op)->shape.dims[mlir_integer(op, "axis")])
        .items[0];
}

static bool verify_slice(const Operation *op) {
    return tosa_verify(op) && tosa_check_shape(op, 1, "start", result_rank(op)) &&
           tosa_check_shape(op, 2, "size", result_rank(op));
}

// A size of -1 reaches to the end.
static Tensor *move_slice(Importer *importer, const Operation *op) {
    ExprPool *pool = importer->pool;
    Tensor *input = input_of(importer, op);
    const Expr **starts = tosa_shape(importer, op, 1, "start");
    Shape shape = {result_rank(op), tosa_shape(importer, op, 2, "size")};
    for (int i = 0; i < shape.rank; i++) {
        const Expr *rest = SUBTRACT(input->shape.dims[i], starts[i]);
        shape.dims[i] =
            build_valid_size(importer->builder, expr_is(shape.dims[i], -1) ? rest : shape.dims[i]);
        build_check(importer->builder,
                    AND(LESS_EQUAL(expr_size(pool, 0), starts[i]), LESS_EQUAL(shape.dims[i], rest)),
                    "a slice of size {0} from {1} is outside a dimension of size {2}",
                    EXPRS(shape.dims[i], starts[i], input->shape.dims[i]));
    }
    return build_slice(importer->builder, input, shape, starts, NULL);
}

static bool verify_tile(const Operation *op) {
    return tosa_verify(op) && tosa_check_shape(op, 1, "multiples", result_rank(op));
}

static Tensor *move_tile(Importer *importer, const Operation *op) {
    ExprList counts = {tosa_shape(importer, op, 1, "multiples"), result_rank(op)};
    return build_tile(importer->builder, input_of(importer, op),
                      build_valid_shape(importer->builder, counts));
}

static bool verify_transpose(const Operation *op) {
    CHECK(tosa_verify(op));
    Integers order = mlir_integers(op, "perms");
    return mlir_check_length(op, "perms", order, result_rank(op)) &&
           mlir_check_axes(op, "perms", order, result_rank(op));
}

static Tensor *move_transpose(Importer *importer, const Operation *op) {
    return build_transpose(importer->builder, input_of(importer, op), mlir_integers(op, "perms"));
}

// The shape [batches, rows, channels] of the rows that the indices pick.
static Shape picked_shape(Importer *importer, const Operation *op) {
    Shape values = input_of(importer, op)->shape;
    Shape indices = importer_tensor(importer, op, 1)->shape;
    const Expr *batches = build_equal_size(importer->builder, values.dims[0], indices.dims[0]);
    return shape_of(importer->builder->graph, 3,
                    (const Expr *[]){batches, indices.dims[1], values.dims[2]});
}

static const Expr **picked_position(Importer *importer, const Operation *op, const Expr **at) {
    const Expr *row = build_read(importer->builder, importer_tensor(importer, op, 1), at);
    return build_position_with(importer->builder, 3, at, 1,
                               expr_convert(importer->pool, ELEMENT_INDEX, row));
}

static Tensor *move_gather(Importer *importer, const Operation *op) {
    Shape shape = picked_shape(importer, op);
    return build_view(importer->builder, input_of(importer, op), shape,
                      picked_position(importer, op, build_indices(importer->builder, shape)));
}

// The rows are written in order, so that a repeated index gives the same result everywhere.
static Tensor *move_scatter(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    Shape shape = picked_shape(importer, op);
    Tensor *rows = build_conform(builder, importer_tensor(importer, op, 2), shape);
    Shape domain = build_shape_without(builder, shape, 1);
    Shape steps = shape_of(builder->graph, 1, shape.dims + 1);
    const Expr **indices = build_indices(builder, domain);
    const Expr *at[] = {indices[0], build_steps(builder, steps)[0], indices[1]};
    const Expr *value = build_read(builder, rows, at);
    Node *node = build_scatter_node(builder, tensors_of(builder, input_of(importer, op)),
                                    picked_position(importer, op, at), (ExprList){&value, 1});
    node->domain = domain;
    node->steps = steps;
    return node->results.items[0];
}

static bool is_bilinear(const Operation *op) {
    return mlir_choice(op, "mode", "NEAREST_NEIGHBOR BILINEAR") == 1;
}

static bool verify_resize(const Operation *op) {
    CHECK(tosa_verify(op) && tosa_check_shape(op, 1, "scale", 4) &&
          tosa_check_shape(op, 2, "offset", 2) && tosa_check_shape(op, 3, "border", 2));
    is_bilinear(op);
    REQUIRE(operand_type(op, 0)->element->number == result_type(op, 0)->element->number,
            "its result and its input must be both floats or both integers");
    return true;
}

// Where the elements of a resized dimension lie: `past` parts in `unit` after neighbour 0.
typedef struct {
    const Expr *size;
    const Expr *neighbours[2];
    const Expr *past, *unit;
} Sampling;

static Sampling sampling_of(Importer *importer, const Operation *op, int number) {
    ExprPool *pool = importer->pool;
    const Expr *const *scale = tosa_shape(importer, op, 1, "scale") + (2 * (size_t)number);
    const Expr *offset = tosa_shape(importer, op, 2, "offset")[number];
    const Expr *border = tosa_shape(importer, op, 3, "border")[number];
    const Expr *zero = expr_size(pool, 0);
    build_check(importer->builder, AND(LESS(zero, scale[0]), LESS(zero, scale[1])),
                "a scale is {0} / {1}, and both must be positive", EXPRS(scale[0], scale[1]));
    const Expr *last = expr_plus(pool, input_of(importer, op)->shape.dims[number + 1], -1);
    const Expr *reach = ADD(SUBTRACT(MULTIPLY(last, scale[0]), offset), border);
    Sampling sampling = {
        build_valid_size(importer->builder, expr_plus(pool, DIVIDE(reach, scale[1]), 1))};
    const Expr *place =
        ADD(MULTIPLY(expr_counter(pool, OP_INDEX, number + 1, sampling.size), scale[1]), offset);
    for (int i = 0; i < 2; i++) {
        sampling.neighbours[i] =
            MAXIMUM(MINIMUM(expr_plus(pool, DIVIDE(place, scale[0]), i), last), zero);
    }
    sampling.past = expr_remainder(pool, place, scale[0]);
    sampling.unit = scale[0];
    return sampling;
}

// Integers are not divided by the unit: the result is scaled up instead.
static const Expr *weight_of(ExprPool *pool, const Sampling *sampling, int neighbour,
                             ElementType type) {
    const Expr *past = expr_convert(pool, type, sampling->past);
    const Expr *unit = expr_convert(pool, type, sampling->unit);
    if (element_is_float(type)) {
        past = DIVIDE(past, unit);
        unit = CONSTANT(unit, 1);
    }
    return neighbour ? past : SUBTRACT(unit, past);
}

static const Expr *nearest(ExprPool *pool, const Sampling *sampling) {
    return SELECT(LESS(expr_times(pool, sampling->past, 2), sampling->unit),
                  sampling->neighbours[0], sampling->neighbours[1]);
}

static Tensor *move_resize(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    Tensor *input = input_of(importer, op);
    Sampling rows = sampling_of(importer, op, 0);
    Sampling columns = sampling_of(importer, op, 1);
    Shape shape = build_shape_with(builder, input->shape, 1, rows.size);
    shape.dims[2] = columns.size;
    const Expr **position = build_indices(builder, shape);
    if (!is_bilinear(op)) {
        position[1] = nearest(pool, &rows);
        position[2] = nearest(pool, &columns);
        return tosa_map(importer, op, shape, build_read(builder, input, position)).items[0];
    }
    ElementType type = element_widened(tosa_result_element(op));
    const Expr *sum = NULL;
    for (int corner = 0; corner < 4; corner++) {
        position[1] = rows.neighbours[corner / 2];
        position[2] = columns.neighbours[corner % 2];
        const Expr *term = expr_convert(pool, type, build_read(builder, input, position));
        term = MULTIPLY(term, weight_of(pool, &rows, corner / 2, type));
        term = MULTIPLY(term, weight_of(pool, &columns, corner % 2, type));
        sum = sum ? ADD(sum, term) : term;
    }
    return tosa_map(importer, op, shape, sum).items[0];
}

#define MOVEMENT(name, signature, check, mover) \
    TOSA_OP(name, signature, ANY_REAL, check, NULL, .move = (mover), .traits = TRAIT_I48)

const OpDefinition TOSA_MOVEMENT_OPS[] = {
    MOVEMENT("pad", "=r *i | *r > =n", verify_pad, move_pad),
    MOVEMENT("reshape", "*r | 1i > =n", verify_reshape, move_reshape),
    MOVEMENT("reverse", "=r > =n", tosa_verify_with_axis, move_reverse),
    MOVEMENT("slice", "=r | 1i 1i > =n", verify_slice, move_slice),
    MOVEMENT("tile", "=r | 1i > =n", verify_tile, move_tile),
    MOVEMENT("transpose", "=r > =n", verify_transpose, move_transpose),
    MOVEMENT("gather", "3r 2i > 3n", tosa_verify, move_gather),
    MOVEMENT("scatter", "3r 2i 3r > 3n", tosa_verify, move_scatter),
    MOVEMENT("dim", "*n > 1i", tosa_verify_with_axis, move_dim),
    TOSA_OP("resize", "4n | 1i 1i 1i > 4n", REALS, verify_resize, NULL, .move = move_resize,
            .traits = TRAIT_I48),
    {"concat", ANY_COUNT, 1, 0, "% :types", mlir_verify_concatenation,
     .move = mlir_move_concatenation, .detail = "axis"},
    {0},
};
