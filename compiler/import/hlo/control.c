// Loops, branches, composites, tuples and tokens.
#include <string.h>

#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/hlo/hlo.h"
#include "compiler/import/mlir/parser.h"

// `(%name = %initial, ...) : types cond {...} do {...}`, where both regions use the names.
static void parse_while(Parser *parser, Operation *op) {
    LIST(Bytes) names = {0};
    parser_expect(parser, "(");
    while (parser_more(parser, names.count, ")")) {
        PUSH(parser->arena, &names, parse_value_name(parser));
        parser_expect(parser, "=");
        parse_operand(parser, op);
    }
    TypeList types = parser_accept(parser, ":") ? parse_types(parser) : (TypeList){0};
    parser_apply_types(parser, op, types, types);
    if (parser_accept(parser, "attributes")) {
        parse_dictionary(parser, &op->attributes);
    }
    for (int region = 0; region < 2 && !parser->failed; region++) {
        ArgumentList arguments = {0};
        for (int i = 0; i < names.count && i < types.count; i++) {
            PUSH(parser->arena, &arguments,
                 (Argument){names.items[i], parser_new_value(parser, types.items[i], NULL)});
        }
        parser_expect(parser, region ? "do" : "cond");
        parse_region(parser, op, arguments);
    }
}

static bool verify_while(const Operation *op) {
    Arena *arena = op->module->arena;
    TypeList types = mlir_value_types(arena, op->operands);
    const Type *verdict = mlir_tensor_type(arena, (Integers){0}, hlo_element(op, ELEMENT_I1));
    return hlo_check_region(op, "the condition", op->regions.items[0], types,
                            (TypeList){&verdict, 1}) &&
           hlo_check_region(op, "the body", op->regions.items[1], types, types) &&
           hlo_verify_identity(op);
}

static TensorList translate_while(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    TensorList initial = importer_all_operands(importer, op);
    Block *outer = builder->graph->block;
    Block *condition = build_enter_block(builder, initial);
    condition->yields = importer_region(importer, op, op->regions.items[0], condition->parameters);
    builder->graph->block = outer;
    OpenLoop loop = build_loop_while(builder, condition, initial);
    TensorList yields = importer_region(importer, op, op->regions.items[1], loop.carried);
    return build_loop_end(builder, &loop, yields);
}

static bool check_branches(const Operation *op) {
    TypeList results = mlir_value_types(op->module->arena, op->results);
    REQUIRE(op->regions.count > 0, "it must have a branch");
    for (int i = 0; i < op->regions.count; i++) {
        CHECK(hlo_check_region(op, arena_format(op->module->arena, "branch %d", i),
                               op->regions.items[i], (TypeList){0}, results));
    }
    return true;
}

static bool verify_if(const Operation *op) {
    return hlo_check_scalar(op, 0, BOOLEANS) && check_branches(op);
}

static bool verify_case(const Operation *op) {
    CHECK(hlo_check_scalar(op, 0, INTEGERS));
    REQUIRE(mlir_types_equal(hlo_operand(op, 0)->element, hlo_element(op, ELEMENT_I32)),
            "its index must be i32");
    return check_branches(op);
}

// Within an expression, every branch is computed and one is selected.
static TensorList select_branches(Importer *importer, const Operation *op, Tensor *index,
                                  TensorList arguments) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    int last = op->regions.count - 1;
    TensorList chosen = importer_region(importer, op, op->regions.items[last], arguments);
    for (int branch = 0; branch < last; branch++) {
        TensorList own = importer_region(importer, op, op->regions.items[branch], arguments);
        const Expr *taken = IS(build_read(builder, index, NULL), branch);
        for (int i = 0; i < chosen.count; i++) {
            Shape shape = chosen.items[i]->shape;
            const Expr **position = build_indices(builder, shape);
            chosen.items[i] = graph_map(builder->graph, shape,
                                        SELECT(taken, build_read(builder, own.items[i], position),
                                               build_read(builder, chosen.items[i], position)));
        }
    }
    return chosen;
}

// Whether a branch's result can have the shape of the first branch's, in terms of older symbols.
static bool shapes_can_meet(ExprPool *pool, Shape first, Shape other, int symbol_count) {
    ExprList parts = {0};
    expr_list_parts(pool, first.dims, first.rank, &parts);
    bool possible = true;
    FOR_EACH (part, parts) {
        possible &= (*part)->op != OP_SYMBOL || (*part)->value < symbol_count;
    }
    for (int i = 0; i < first.rank; i++) {
        possible &= !expr_is(EQUAL(first.dims[i], other.dims[i]), 0);
    }
    return possible;
}

static TensorList build_branches(Importer *importer, const Operation *op, const Expr *number,
                                 TensorList arguments) {
    Builder *builder = importer->builder;
    Graph *graph = builder->graph;
    Block *outer = graph->block;
    int symbol_count = graph->symbol_count;
    Node *node = graph_node(graph, NODE_CASE);
    node->size = number;
    bool meet = true;
    FOR_EACH (region, op->regions) {
        Block *block = build_enter_block(builder, (TensorList){0});
        PUSH(importer->arena, &node->blocks, block);
        TensorList yields = importer_region(importer, op, *region, arguments);
        for (int i = 0; i < yields.count; i++) {
            if (node->blocks.count == 1) {
                node_add_result(graph, node, yields.items[i]->type, yields.items[i]->shape);
            }
            Shape shape = node->results.items[i]->shape;
            meet &= shapes_can_meet(importer->pool, shape, yields.items[i]->shape, symbol_count);
            PUSH(importer->arena, &block->yields, build_conform(builder, yields.items[i], shape));
        }
    }
    graph->block = outer;
    if (!meet && importer->module->report.status == STATUS_OK) {
        return importer_unsupported(
            importer, op, "%s whose results' shapes depend on the branch: pad them to one",
            op->name);
    }
    return tensors_range(node->results, 0, node->results.count);
}

TensorList hlo_branches(Importer *importer, const Operation *op, Tensor *index,
                        TensorList arguments) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    if (index->type == ELEMENT_I1) {
        const Expr *second = NOT(build_read(builder, index, NULL));
        index = graph_map(builder->graph, (Shape){0}, expr_convert(pool, ELEMENT_I32, second));
    }
    const Expr *number = build_known_value(builder, index, 0);
    if (number && expr_is_constant(number)) {
        bool inside = number->value >= 0 && number->value < op->regions.count;
        const Region *region = op->regions.items[inside ? number->value : op->regions.count - 1];
        return importer_region(importer, op, region, arguments);
    }
    if (importer->scalar) {
        return select_branches(importer, op, index, arguments);
    }
    return build_branches(importer, op, number ? number : build_read_back(builder, index, 0),
                          arguments);
}

static TensorList translate_branches(Importer *importer, const Operation *op) {
    return hlo_branches(importer, op, importer_tensor(importer, op, 0), (TensorList){0});
}

static bool verify_composite(const Operation *op) {
    const char *name = mlir_attribute(op, "name", ATTRIBUTE_STRING)->text;
    const char *dot = strchr(name, '.');
    REQUIRE(dot && dot > name && dot[1], "its name must have the form namespace.operation");
    return mlir_verify_call(op, "decomposition");
}

// jax.export wraps some of CHLO's operations, which croft has more direct forms of.
static TensorList translate_composite(Importer *importer, const Operation *op) {
    TensorList results = {0};
    const char *name = mlir_attribute(op, "name", ATTRIBUTE_STRING)->text;
    if (strncmp(name, "chlo.", strlen("chlo.")) == 0 &&
        hlo_translate_wrapped(importer, op, name, "composite_attributes", &results)) {
        return results;
    }
    return importer_call(importer, op, mlir_attribute(op, "decomposition", ATTRIBUTE_SYMBOL)->text,
                         importer_all_operands(importer, op));
}

static bool verify_tuple(const Operation *op) {
    Type tuple = {TYPE_TUPLE, .members = mlir_value_types(op->module->arena, op->operands)};
    return hlo_check_result_type(op, 0, &tuple);
}

static bool verify_get_member(const Operation *op) {
    const Type *tuple = hlo_operand(op, 0);
    int64_t index = mlir_integer(op, "index");
    REQUIRE(tuple->kind == TYPE_TUPLE && index >= 0 && index < tuple->members.count,
            "%s has no member %" PRId64, hlo_text(op, tuple), index);
    return hlo_check_result_type(op, 0, tuple->members.items[index]);
}

static TensorList translate_get_member(Importer *importer, const Operation *op) {
    TypeList members = hlo_operand(op, 0)->members;
    int64_t index = mlir_integer(op, "index");
    int first = 0;
    for (int i = 0; i < index; i++) {
        first += importer_part_count(importer, members.items[i]);
    }
    return tensors_range(importer_value(importer, op->operands.items[0]), first,
                         importer_part_count(importer, members.items[index]));
}

static bool verify_tokens(const Operation *op) {
    for (int i = 0; i < op->operands.count; i++) {
        REQUIRE(hlo_operand(op, i)->kind == TYPE_TOKEN, "operand %d must be a token", i);
    }
    REQUIRE(hlo_result(op, 0)->kind == TYPE_TOKEN, "its result must be a token");
    return true;
}

const OpDefinition HLO_CONTROL_OPS[] = {
    {"return", ANY_COUNT, 0, 0, "% {} :operands", .traits = TRAIT_ANY_TYPES | TRAIT_TERMINATOR},
    {"while", ANY_COUNT, ANY_COUNT, 2, "*", verify_while, translate_while, .parse = parse_while,
     .traits = TRAIT_ANY_TYPES},
    {"if", 1, ANY_COUNT, 2, NULL, verify_if, translate_branches, .traits = TRAIT_ANY_TYPES},
    {"case", 1, ANY_COUNT, ANY_COUNT, NULL, verify_case, translate_branches,
     .traits = TRAIT_ANY_TYPES},
    {"composite", ANY_COUNT, ANY_COUNT, 0, "$name % :types", verify_composite, translate_composite,
     .traits = TRAIT_ANY_TYPES | TRAIT_CALL},
    {"tuple", ANY_COUNT, 1, 0, "% :result", verify_tuple, hlo_translate_identity,
     .traits = TRAIT_ANY_TYPES},
    {"get_tuple_element", 1, 1, 0, "% [ $index ] :types", verify_get_member, translate_get_member,
     .traits = TRAIT_ANY_TYPES},
    {"create_token", 0, 1, 0, ":types", verify_tokens, hlo_translate_identity,
     .traits = TRAIT_ANY_TYPES},
    {"after_all", ANY_COUNT, 1, 0, "% :types", verify_tokens, hlo_translate_identity,
     .traits = TRAIT_ANY_TYPES},
    {"optimization_barrier", ANY_COUNT, ANY_COUNT, 0, "{} % :pairwise", hlo_verify_identity,
     hlo_translate_identity, .traits = TRAIT_ANY_TYPES},
    {"copy", 1, 1, 0, "% :types", hlo_verify_identity, hlo_translate_identity,
     .traits = TRAIT_ANY_TYPES},
    {0},
};
