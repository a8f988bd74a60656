// The structured operations whose body is a region, those that only move elements, and softmax.

#include "compiler/import/decompose/reduction.h"
#include "compiler/import/decompose/softmax.h"
#include "compiler/import/linalg/linalg.h"

static void parse_generic(Parser *parser, Operation *op) {
    parse_structured_operands(parser, op);
    parse_region(parser, op, (ArgumentList){0});
    parse_arrow_results(parser, op);
}

// The body that `{ arith.addf }` stands for: it takes the inputs, after the output if it reduces.
static void add_short_body(Parser *parser, Operation *op, Operation *payload, bool reduces) {
    Region *region = NEW(parser->arena, Region);
    PUSH(parser->arena, &op->regions, region);
    FOR_EACH (operand, op->operands) {
        PUSH(parser->arena, &region->arguments,
             parser_new_value(parser, mlir_element((*operand)->type), NULL));
    }
    Operation *yield = parser_new_operation(parser, "linalg.yield", op->at);
    int inputs = region->arguments.count - 1;
    for (int i = reduces ? -1 : 0; i < inputs && inputs >= 0; i++) {
        PUSH(parser->arena, &payload->operands, region->arguments.items[i < 0 ? inputs : i]);
    }
    if (inputs >= 0) {
        parser_add_result(parser, payload, region->arguments.items[inputs]->type);
        yield->operands = payload->results;
    }
    payload->place = op->place;
    PUSH(parser->arena, &region->operations, payload);
    PUSH(parser->arena, &region->operations, yield);
}

// For map, reduce, transpose and broadcast, whose `detail` names their list of dimensions.
static void parse_destination_style(Parser *parser, Operation *op) {
    const char *list = op->definition->detail;
    bool has_body = op->definition->regions == 1;
    Operation *payload = NULL;
    if (has_body && parser_accept(parser, "{")) {
        const char *at = parser_here(parser);
        payload = parser_new_operation(parser, parse_word(parser), at);
        parse_dictionary(parser, &payload->attributes);
        parser_expect(parser, "}");
    }
    TypeList outputs = parse_structured_operands(parser, op);
    FOR_EACH (type, outputs) {
        parser_add_result(parser, op, *type);
    }
    if (list) {
        parser_expect(parser, list);
        parser_expect(parser, "=");
        parser_add_entry(parser, &op->attributes, list, parse_bare_attribute(parser));
    }
    parse_dictionary(parser, &op->attributes);
    if (payload) {
        add_short_body(parser, op, payload, list != NULL);
    } else if (has_body) {
        ArgumentList arguments = {0};
        parser_expect(parser, "(");
        while (parser_more(parser, arguments.count, ")")) {
            PUSH(parser->arena, &arguments, parse_argument(parser, NULL));
        }
        parse_region(parser, op, arguments);
    }
}

static bool check_body(const Operation *op, int argument_count) {
    TypeList arguments = {0};
    TypeList results = {0};
    for (int i = 0; i < argument_count; i++) {
        PUSH(op->module->arena, &arguments, mlir_element(operand_type(op, i)));
    }
    FOR_EACH (result, op->results) {
        PUSH(op->module->arena, &results, (*result)->type->element);
    }
    return mlir_check_region(op, "its body", op->regions.items[0], arguments, results);
}

static TensorList translate_with_body(Importer *importer, const Operation *op, LoopNest nest) {
    const Region *body = op->regions.items[0];
    const Number *elements = nest_arguments(importer, op);
    LoopNest arguments = {0};
    for (int i = 0; i < body->arguments.count; i++) {
        nest_yield(importer, &arguments, elements[i]);
    }
    int outer_count = importer->loop_count;
    importer->loop_count = nest.loop_count;
    bool inlined = importer_expressions(importer, op, body, arguments.body, &nest.body);
    importer->loop_count = outer_count;
    return inlined ? nest_translate(importer, op, &nest) : (TensorList){0};
}

static bool verify_generic(const Operation *op) {
    CHECK(nest_check_operands(op, ANY_COUNT));
    LoopNest nest = nest_of_attribute(op);
    EntryList iterators = mlir_attribute(op, "iterator_types", ATTRIBUTE_LIST)->entries;
    FOR_EACH (entry, iterators) {
        const char *type = entry->value->text;
        REQUIRE(type && mlir_word_number("parallel reduction window", type) >= 0,
                "each of iterator_types must be parallel or reduction");
    }
    nest.loop_count = iterators.count;
    return nest_check(op, &nest) && check_body(op, op->operands.count);
}

static TensorList translate_generic(Importer *importer, const Operation *op) {
    return translate_with_body(importer, op, nest_of_attribute(op));
}

// Before MLIR 22, the body did not take the output's element.
static bool verify_map(const Operation *op) {
    CHECK(nest_check_operands(op, ANY_COUNT));
    LoopNest nest = nest_elementwise(op);
    bool older = op->regions.items[0]->arguments.count < op->operands.count;
    return nest_check(op, &nest) && check_body(op, op->operands.count - older);
}

static TensorList translate_map(Importer *importer, const Operation *op) {
    return translate_with_body(importer, op, nest_elementwise(op));
}

// The loops run over operand `whole`, and the operands on the other side lack `dimensions`.
static LoopNest nest_without_dimensions(const Operation *op, int whole) {
    Arena *arena = op->module->arena;
    LoopNest nest = {operand_type(op, whole)->dims.count};
    int inputs = op->operands.count - op->results.count;
    for (int i = 0; i < op->operands.count; i++) {
        bool lacks = (i < inputs) != (whole < inputs);
        Integers left_out = lacks ? mlir_integers(op, "dimensions") : (Integers){0};
        PUSH(arena, &nest.maps,
             nest_projection(arena, nest.loop_count,
                             integers_except(arena, nest.loop_count, left_out)));
    }
    return nest;
}

static bool check_dimensions(const Operation *op, int whole) {
    LoopNest nest = nest_without_dimensions(op, whole);
    return mlir_check_axes(op, "dimensions", mlir_integers(op, "dimensions"), nest.loop_count) &&
           nest_check(op, &nest);
}

static bool verify_reduce(const Operation *op) {
    return nest_check_operands(op, op->results.count) && check_dimensions(op, 0) &&
           check_body(op, op->operands.count);
}

static TensorList translate_reduce(Importer *importer, const Operation *op) {
    return translate_with_body(importer, op, nest_without_dimensions(op, 0));
}

static bool check_copy(const Operation *op) {
    return nest_check_operands(op, 1) && linalg_check_tensor(op, operand_type(op, 0), "input") &&
           mlir_check_same_element(op, 0, 1);
}

static TensorList translate_copy(Importer *importer, const Operation *op, LoopNest nest) {
    nest_yield(importer, &nest, nest_arguments(importer, op)[0]);
    return nest_translate(importer, op, &nest);
}

static bool verify_broadcast(const Operation *op) {
    return check_copy(op) && check_dimensions(op, 1);
}

static TensorList translate_broadcast(Importer *importer, const Operation *op) {
    return translate_copy(importer, op, nest_without_dimensions(op, 1));
}

static LoopNest transposing_nest(const Operation *op) {
    LoopNest nest = nest_elementwise(op);
    nest.maps.items[1] =
        nest_projection(op->module->arena, nest.loop_count, mlir_integers(op, "permutation"));
    return nest;
}

static bool verify_transpose(const Operation *op) {
    CHECK(check_copy(op));
    int rank = operand_type(op, 0)->dims.count;
    Integers order = mlir_integers(op, "permutation");
    CHECK(mlir_check_length(op, "permutation", order, rank) &&
          mlir_check_axes(op, "permutation", order, rank));
    LoopNest nest = transposing_nest(op);
    return nest_check(op, &nest);
}

static TensorList translate_transpose(Importer *importer, const Operation *op) {
    return translate_copy(importer, op, transposing_nest(op));
}

static bool verify_index(const Operation *op) {
    REQUIRE(mlir_integer(op, "dim") >= 0, "dim cannot be negative");
    return mlir_check_result_type(op, 0, linalg_index_type(op->module->arena));
}

static TensorList translate_index(Importer *importer, const Operation *op) {
    int64_t loop = mlir_integer(op, "dim");
    if (loop >= importer->loop_count) {
        mlir_invalid(op, "dim is %" PRId64 ", but it is inside only %d loops", loop,
                     importer->loop_count);
        return (TensorList){0};
    }
    return linalg_index_result(importer, op,
                               expr_leaf(importer->pool, OP_ITEM, ELEMENT_I64, (int)loop));
}

static bool verify_softmax(const Operation *op) {
    return check_copy(op) && mlir_check_kind(op, 0, FLOATS) &&
           mlir_check_result_type(op, 0, operand_type(op, 0)) &&
           mlir_check_axis(op, "dimension", mlir_integer(op, "dimension"),
                           operand_type(op, 0)->dims.count);
}

static TensorList translate_softmax(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    Tensor *input = importer_tensor(importer, op, 0);
    Tensor *shares =
        build_softmax(builder, input, INTEGER_LIST(mlir_integer(op, "dimension")), SOFTMAX_DIVIDES);
    return tensors_of(builder, build_convert(builder, shares, input->type));
}

const OpDefinition LINALG_GENERIC_OPS[] = {
    {"generic", ANY_COUNT, ANY_COUNT, 1, "*", verify_generic, translate_generic,
     .parse = parse_generic, .traits = TRAIT_SCALARS},
    {"map", ANY_COUNT, ANY_COUNT, 1, "*", verify_map, translate_map,
     .parse = parse_destination_style},
    {"reduce", ANY_COUNT, ANY_COUNT, 1, "*", verify_reduce, translate_reduce,
     .parse = parse_destination_style, .detail = "dimensions"},
    {"broadcast", 2, 1, ANY_COUNT, "*", verify_broadcast, translate_broadcast,
     .parse = parse_destination_style, .detail = "dimensions"},
    {"transpose", 2, 1, ANY_COUNT, "*", verify_transpose, translate_transpose,
     .parse = parse_destination_style, .detail = "permutation"},
    {"softmax", 2, 1, 0, "{} dimension ( $dimension ) *", verify_softmax, translate_softmax,
     .parse = parse_named_operation},
    {"index", 0, 1, 0, "$dim :result", verify_index, translate_index, .traits = TRAIT_SCALARS},
    {"yield", ANY_COUNT, 0, 0, "% {} :operands", .traits = TRAIT_SCALARS | TRAIT_TERMINATOR},
    {0},
};
