// tm_tensor: the operations that torch-mlir writes beside linalg's, for what a loop nest cannot
// say.
#include "compiler/import/decompose/attention.h"
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/reduction.h"
#include "compiler/import/decompose/scan.h"
#include "compiler/import/decompose/sorting.h"
#include "compiler/import/linalg/linalg.h"

static void parse_operation(Parser *parser, Operation *op) {
    parse_structured_operands(parser, op);
    if (op->definition->regions) {
        parse_region(parser, op, (ArgumentList){0});
    }
    parse_arrow_results(parser, op);
}

// Checks that all operands are tensors of real numbers, and that the results are like the outputs.
static bool check_operands(const Operation *op, int input_count) {
    CHECK(nest_check_operands(op, input_count));
    for (int i = 0; i < op->operands.count; i++) {
        CHECK(mlir_check_kind(op, i, BOOLEANS | INTEGERS | FLOATS));
    }
    return true;
}

static bool check_dimension(const Operation *op) {
    return mlir_check_axis(op, "dimension", mlir_integer(op, "dimension"),
                           operand_type(op, 0)->dims.count);
}

// That the body takes two elements of each of the first `count` operands, and yields `result`.
static bool check_body(const Operation *op, int count, const Type *result) {
    TypeList arguments = {0};
    for (int i = 0; i < 2 * count; i++) {
        PUSH(op->module->arena, &arguments, operand_type(op, i / 2)->element);
    }
    return mlir_check_region(op, "its body", op->regions.items[0], arguments,
                             (TypeList){&result, 1});
}

static bool verify_scan(const Operation *op) {
    Integers dims = {0};
    mlir_integer(op, "inclusive");
    CHECK(check_operands(op, 1) && check_dimension(op) && mlir_check_same_shape(op, 0, 2, &dims) &&
          mlir_check_same_element(op, 0, 1) && mlir_check_same_element(op, 0, 2));
    REQUIRE(operand_type(op, 2)->dims.count == dims.count - 1,
            "its accumulator must have one dimension less than its input");
    return check_body(op, 1, operand_type(op, 0)->element);
}

// The accumulator ends as the last combination, if there is one.
static TensorList translate_scan(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    Tensor *input = importer_tensor(importer, op, 0);
    int axis = (int)mlir_integer(op, "dimension");
    ExprList body = {0};
    if (!importer_pairwise(importer, op, op->regions.items[0], true, &body)) {
        return (TensorList){0};
    }
    Op kind = body.items[0]->op;
    bool is_known =
        kind == OP_ADD || kind == OP_MULTIPLY || kind == OP_MAXIMUM || kind == OP_MINIMUM;
    if (!mlir_integer(op, "inclusive") || !is_known ||
        body.items[0] != build_combiner(builder, kind, input->type, 1).items[0]) {
        return importer_unsupported(importer, op,
                                    "scan: use an inclusive sum, product, minimum or maximum");
    }
    TensorList results = tensors_of(builder, build_cumulative(builder, input, axis, kind, false));

    Shape rest = build_shape_without(builder, input->shape, axis);
    const Expr **indices = build_indices(builder, rest);
    const Expr *last = expr_plus(pool, input->shape.dims[axis], -1);
    const Expr *position[MAX_LOOPS];
    for (int i = 0; i < input->shape.rank; i++) {
        position[i] = i == axis ? last : indices[i - (i > axis)];
    }
    Tensor *accumulator = build_conform(builder, importer_tensor(importer, op, 2), rest);
    const Expr *total = build_read(builder, results.items[0], position);
    PUSH(importer->arena, &results,
         graph_map(builder->graph, rest,
                   SELECT(LESS(expr_size(pool, 0), last), total,
                          build_read(builder, accumulator, indices))));
    return results;
}

static bool verify_sort(const Operation *op) {
    Integers dims = {0};
    return check_operands(op, 0) && check_dimension(op) &&
           mlir_check_same_shape(op, 0, op->operands.count, &dims) &&
           check_body(op, op->operands.count, scalar_type(op, ELEMENT_I1));
}

static TensorList sort_by_body(Importer *importer, const Operation *op, TensorList tensors) {
    ExprList precedes = {0};
    if (!importer_pairwise(importer, op, op->regions.items[0], true, &precedes)) {
        return (TensorList){0};
    }
    return build_sort(importer->builder, tensors, (int)mlir_integer(op, "dimension"),
                      precedes.items[0]);
}

static TensorList translate_sort(Importer *importer, const Operation *op) {
    return sort_by_body(importer, op, importer_all_operands(importer, op));
}

static bool verify_top_k(const Operation *op) {
    Integers dims = {0};
    CHECK(check_operands(op, 1) && check_dimension(op) && mlir_check_same_shape(op, 1, 2, &dims) &&
          mlir_check_same_element(op, 0, 1) && mlir_check_kind(op, 2, INTEGERS));
    REQUIRE(dims.count == operand_type(op, 0)->dims.count,
            "its outputs must have its input's rank");
    return check_body(op, 1, scalar_type(op, ELEMENT_I1));
}

// What the outputs hold at first competes with the input.
static TensorList translate_top_k(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    int axis = (int)mlir_integer(op, "dimension");
    Tensor *input = importer_tensor(importer, op, 0);
    Tensor *values[] = {importer_tensor(importer, op, 1), input};
    Tensor *positions[] = {importer_tensor(importer, op, 2), NULL};
    positions[1] = graph_map(builder->graph, input->shape,
                             expr_convert(importer->pool, positions[0]->type,
                                          build_indices(builder, input->shape)[axis]));
    TensorList all = tensors_of(builder, build_concatenate(builder, (TensorList){values, 2}, axis));
    PUSH(importer->arena, &all, build_concatenate(builder, (TensorList){positions, 2}, axis));
    TensorList sorted = sort_by_body(importer, op, all);
    Shape kept = values[0]->shape;
    FOR_EACH (tensor, sorted) {
        *tensor = build_view(builder, *tensor, kept, build_indices(builder, kept));
    }
    return sorted;
}

static bool verify_scatter(const Operation *op) {
    mlir_integer(op, "unique_indices");
    CHECK(check_operands(op, 2) && mlir_check_kind(op, 1, INTEGERS) &&
          mlir_check_same_element(op, 0, 2));
    Integers starts = mlir_integers(op, "dimension_map");
    Integers indices = operand_type(op, 1)->dims;
    int rank = operand_type(op, 2)->dims.count;
    int window_rank = operand_type(op, 0)->dims.count - 1;
    REQUIRE(indices.count == 2 && indices.items[1] == starts.count,
            "its indices must have a column for each entry of dimension_map");
    REQUIRE(window_rank >= 0 && window_rank <= rank,
            "its updates must be a list of slices of its output");
    return mlir_check_axes(op, "dimension_map", starts, rank) &&
           check_body(op, 1, operand_type(op, 0)->element);
}

// Each update is a slice along the output's last dimensions.
static TensorList translate_scatter(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    Tensor *updates = importer_tensor(importer, op, 0);
    Tensor *output = importer_tensor(importer, op, 2);
    const Expr *arguments[] = {expr_leaf(importer->pool, OP_ITEM, output->type, 0),
                               expr_leaf(importer->pool, OP_STATE, output->type, 0)};
    ExprList body = {0};
    if (!importer_expressions(importer, op, op->regions.items[0], (ExprList){arguments, 2},
                              &body)) {
        return (TensorList){0};
    }
    int window_rank = updates->shape.rank - 1;
    SliceMap map = {integers_range(importer->arena, 1, 1 + window_rank),
                    integers_range(importer->arena, 0, output->shape.rank - window_rank),
                    .start_axes = mlir_integers(op, "dimension_map"), .vector_axis = 1};
    TensorList outputs = tensors_of(builder, output);
    return build_scatter(builder, outputs, importer_tensor(importer, op, 1),
                         tensors_of(builder, updates), &map, body,
                         mlir_integer(op, "unique_indices"));
}

enum { QUERY, KEY, VALUE, MASK };

static bool verify_attention(const Operation *op) {
    int inputs = op->operands.count - 1;
    REQUIRE(inputs == 3 || inputs == 4, "it takes a query, a key, a value and perhaps a mask");
    CHECK(check_operands(op, inputs) && mlir_check_kind(op, QUERY, FLOATS));
    int rank = operand_type(op, QUERY)->dims.count;
    for (int i = 0; i <= inputs; i++) {
        REQUIRE(rank >= 2 && operand_type(op, i)->dims.count == rank,
                "its operands must all have the same rank, of 2 or more");
        CHECK(i == MASK && inputs == 4 ? mlir_check_kind(op, i, BOOLEANS | FLOATS)
                                       : mlir_check_same_element(op, QUERY, i));
    }
    return true;
}

static TensorList translate_attention(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    AttentionOperands operands = {importer_tensor(importer, op, QUERY),
                                  importer_tensor(importer, op, KEY),
                                  importer_tensor(importer, op, VALUE), .softmax = SOFTMAX_DIVIDES};
    if (op->operands.count > MASK + 1) {
        Tensor *mask = build_conform(builder, importer_tensor(importer, op, MASK),
                                     build_score_shape(builder, &operands));
        *(mask->type == ELEMENT_I1 ? &operands.allowed : &operands.bias) =
            build_element(builder, mask);
    }
    return tensors_of(builder, build_attention(builder, &operands));
}

const OpDefinition TORCH_TENSOR_OPS[] = {
    {"attention", ANY_COUNT, 1, 0, "*", verify_attention, translate_attention,
     .parse = parse_operation},
    {"scan", 3, 2, 1, "{} dimension ( $dimension ) inclusive ( $inclusive ) *", verify_scan,
     translate_scan, .parse = parse_operation},
    {"scatter", 3, 1, 1, "{} unique_indices ( $unique_indices ) *", verify_scatter,
     translate_scatter, .parse = parse_operation},
    {"sort", ANY_COUNT, ANY_COUNT, 1, "{} dimension ( $dimension ) *", verify_sort, translate_sort,
     .parse = parse_operation},
    {"topk", 3, 2, 1, "{} dimension ( $dimension ) *", verify_top_k, translate_top_k,
     .parse = parse_operation},
    {"yield", ANY_COUNT, 0, 0, "{} % :operands", .traits = TRAIT_SCALARS | TRAIT_TERMINATOR},
    {0},
};
