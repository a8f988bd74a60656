// reduce, reduce_window and select_and_scatter.
#include "compiler/import/decompose/reduction.h"
#include "compiler/import/hlo/hlo.h"
#include "compiler/import/mlir/parser.h"

static const WindowNames REDUCE_WINDOW_NAMES = {"window_strides", "base_dilations",
                                                "window_dilations"};
static const WindowNames SELECT_NAMES = {"window_strides"};

// Makes the body that `applies NAME` stands for.
static void add_plain_body(Parser *parser, Operation *op, const char *name, const char *at) {
    if (op->operands.count != 2 || op->operands.items[0]->type->kind != TYPE_TENSOR) {
        parser_fail_at(parser, STATUS_INVALID, at, "`applies` takes one tensor to reduce");
        return;
    }
    Arena *arena = parser->arena;
    const Type *scalar = mlir_single_type(arena, op->operands.items[0]->type->element);
    Region *body = NEW(arena, Region);
    Operation *applied = parser_new_operation(parser, name, at);
    Operation *terminator = parser_new_operation(parser, "stablehlo.return", at);
    for (int i = 0; i < 2; i++) {
        PUSH(arena, &body->arguments, parser_new_value(parser, scalar, NULL));
        PUSH(arena, &applied->operands, body->arguments.items[i]);
    }
    applied->place = op->place;
    parser_add_result(parser, applied, scalar);
    PUSH(arena, &terminator->operands, applied->results.items[0]);
    PUSH(arena, &body->operations, applied);
    PUSH(arena, &body->operations, terminator);
    PUSH(arena, &op->regions, body);
}

// `reducer(%state, %item) (%state, %item) {...}`: a pair for each input.
static void parse_reducer(Parser *parser, Operation *op) {
    ArgumentList states = {0};
    ArgumentList items = {0};
    parser_expect(parser, "reducer");
    while (parser_accept(parser, "(")) {
        PUSH(parser->arena, &states, parse_argument(parser, NULL));
        parser_expect(parser, ",");
        PUSH(parser->arena, &items, parse_argument(parser, NULL));
        parser_expect(parser, ")");
    }
    FOR_EACH (item, items) {
        PUSH(parser->arena, &states, *item);
    }
    parse_region(parser, op, states);
}

static void parse_reduce(Parser *parser, Operation *op) {
    Operation initial = {0};
    while (parser_accept(parser, "(")) {
        parse_operand(parser, op);
        parser_expect(parser, "init");
        parser_expect(parser, ":");
        parse_operand(parser, &initial);
        parser_expect(parser, ")");
        parser_accept(parser, ",");
    }
    FOR_EACH (value, initial.operands) {
        PUSH(parser->arena, &op->operands, *value);
    }
    if (parser_accept(parser, "applies")) {
        const char *at = parser_here(parser);
        add_plain_body(parser, op, parse_word(parser), at);
    }
    parser_expect(parser, "across");
    parser_expect(parser, "dimensions");
    parser_expect(parser, "=");
    parser_add_entry(parser, &op->attributes, "dimensions", parse_bare_attribute(parser));
    parse_dictionary(parser, &op->attributes);
    parse_signature(parser, op);
    if (!op->regions.count) {
        parse_reducer(parser, op);
    }
}

static bool check_operand_counts(const Operation *op) {
    REQUIRE(op->results.count > 0 && op->operands.count == 2 * op->results.count,
            "it must have an input, an initial value and a result for each of one or more tensors");
    return true;
}

bool hlo_check_reduction(const Operation *op, int count, const Region *body, Integers most) {
    TypeList types = mlir_value_types(op->module->arena, op->operands);
    return hlo_check_combiner(op, body, (TypeList){types.items, count},
                              (TypeList){types.items + count, count}, most);
}

// Each result has this shape, and the element that the body gives it.
static bool check_results(const Operation *op, const Region *body, Integers dims) {
    for (int i = 0; i < op->results.count; i++) {
        CHECK(mlir_check_result(op, i, dims, mlir_region_yields(body).items[i]->type->element));
    }
    return true;
}

static bool verify_reduce(const Operation *op) {
    Integers input = {0};
    CHECK(check_operand_counts(op) && mlir_check_same_shape(op, 0, op->results.count, &input));
    Integers axes = mlir_integers(op, "dimensions");
    CHECK(mlir_check_axes(op, "dimensions", axes, input.count));
    Integers dims = {0};
    for (int i = 0; i < input.count; i++) {
        if (integers_find(axes, i) < 0) {
            PUSH(op->module->arena, &dims, input.items[i]);
        }
    }
    return hlo_check_reduction(op, op->results.count, op->regions.items[0], dims) &&
           check_results(op, op->regions.items[0], dims);
}

static bool is_elementwise(const Region *body) {
    for (int i = 0; i < body->operations.count - 1; i++) {
        const Operation *op = body->operations.items[i];
        if (!op->definition || !op->definition->kinds) {
            return false;
        }
        FOR_EACH (operand, op->operands) {
            if ((*operand)->id < body->arguments.items[0]->id) {
                return false;
            }
        }
    }
    return true;
}

// The initial values, which follow `count` inputs. Older HLO allows them the shape of the result,
// with a body over whole tensors.
static bool initial_values(Importer *importer, const Operation *op, int count, const Region *body,
                           const Shape *result, ExprList *values) {
    TensorList tensors = importer_operands(importer, op, count, count);
    bool whole = result && is_elementwise(body);
    FOR_EACH (tensor, tensors) {
        if ((*tensor)->shape.rank && !(whole && shape_equal((*tensor)->shape, *result))) {
            importer_unsupported(importer, op, "%s over whole tensors: give its body rank 0",
                                 op->name);
            return false;
        }
    }
    *values = build_read_each(importer->builder, tensors,
                              result ? build_indices(importer->builder, *result) : NULL);
    return true;
}

static TensorList translate_reduce(Importer *importer, const Operation *op) {
    const Region *body = op->regions.items[0];
    Shape result = build_shape(importer->builder, result_type(op, 0)->dims);
    Combiner combiner = {0};
    ExprList initial = {0};
    if (!initial_values(importer, op, op->results.count, body, &result, &initial) ||
        !importer_pairwise(importer, op, body, false, &combiner)) {
        return (TensorList){0};
    }
    return build_reduce(importer->builder, importer_operands(importer, op, 0, op->results.count),
                        mlir_integers(op, "dimensions"), combiner, initial);
}

static bool check_windows(const Operation *op, WindowNames names, Integers input,
                          Integers *counts) {
    Integers sizes = mlir_integers(op, "window_dimensions");
    return mlir_check_length(op, "window_dimensions", sizes, input.count) &&
           mlir_check_at_least(op, "window_dimensions", sizes, 1) &&
           hlo_check_window(op, sizes, names, input, counts);
}

static Window *windows_of(Importer *importer, const Operation *op, WindowNames names) {
    WindowAttributes attributes =
        hlo_window_attributes(op, mlir_integers(op, "window_dimensions"), names);
    return hlo_windows(importer, &attributes);
}

static bool verify_reduce_window(const Operation *op) {
    Integers input = {0};
    Integers dims = {0};
    return check_operand_counts(op) && mlir_check_same_shape(op, 0, op->results.count, &input) &&
           check_windows(op, REDUCE_WINDOW_NAMES, input, &dims) &&
           hlo_check_reduction(op, op->results.count, op->regions.items[0],
                               mlir_integers(op, "window_dimensions")) &&
           check_results(op, op->regions.items[0], dims);
}

TensorList hlo_reduce_windows(Importer *importer, const Operation *op, int count,
                              const Region *body, const Window *windows) {
    Combiner combiner = {0};
    ExprList initial = {0};
    if (!initial_values(importer, op, count, body, NULL, &initial) ||
        !importer_pairwise(importer, op, body, false, &combiner)) {
        return (TensorList){0};
    }
    return build_reduce_window(importer->builder, importer_operands(importer, op, 0, count),
                               windows, combiner, initial);
}

static TensorList translate_reduce_window(Importer *importer, const Operation *op) {
    return hlo_reduce_windows(importer, op, op->results.count, op->regions.items[0],
                              windows_of(importer, op, REDUCE_WINDOW_NAMES));
}

static bool verify_select_and_scatter(const Operation *op) {
    Arena *arena = op->module->arena;
    const Type *operand = operand_type(op, 0);
    const Type *source = operand_type(op, 1);
    const Type *initial = operand_type(op, 2);
    Integers counts = {0};
    CHECK(mlir_check_same_element(op, 0, 1) && mlir_check_same_element(op, 0, 2));
    CHECK(check_windows(op, SELECT_NAMES, operand->dims, &counts));
    REQUIRE(mlir_shapes_agree(source->dims, counts), "the source is %s, but must be %s",
            type_text(op, source), type_text(op, mlir_tensor_type(arena, counts, source->element)));
    const Type *scalar = mlir_single_type(arena, operand->element);
    const Type *verdict = mlir_single_type(arena, scalar_type(op, ELEMENT_I1));
    return mlir_check_region(op, "the select region", op->regions.items[0],
                             (TypeList){(const Type *[]){scalar, scalar}, 2},
                             (TypeList){&verdict, 1}) &&
           hlo_check_combiner(op, op->regions.items[1], (TypeList){&source, 1},
                              (TypeList){&initial, 1}, (Integers){0}) &&
           check_results(op, op->regions.items[1], operand->dims);
}

static TensorList translate_select_and_scatter(Importer *importer, const Operation *op) {
    ExprList keeps = {0};
    Combiner combiner = {0};
    if (!importer_pairwise(importer, op, op->regions.items[0], false, &keeps) ||
        !importer_pairwise(importer, op, op->regions.items[1], false, &combiner)) {
        return (TensorList){0};
    }
    ExprList initial =
        build_read_each(importer->builder, importer_operands(importer, op, 2, 1), NULL);
    return build_select_and_scatter(importer->builder, importer_operands(importer, op, 0, 1),
                                    importer_operands(importer, op, 1, 1),
                                    windows_of(importer, op, SELECT_NAMES), keeps.items[0],
                                    combiner, initial);
}

const OpDefinition HLO_REDUCTION_OPS[] = {
    {"reduce", ANY_COUNT, ANY_COUNT, 1, "*", verify_reduce, translate_reduce,
     .parse = parse_reduce},
    {"reduce_window", ANY_COUNT, ANY_COUNT, 1, NULL, verify_reduce_window, translate_reduce_window},
    {"select_and_scatter", 3, 1, 2, NULL, verify_select_and_scatter, translate_select_and_scatter},
    {0},
};
