// Structured control flow, and cf.assert.
#include "compiler/import/decompose/formula.h"
#include "compiler/import/linalg/linalg.h"

// Within an expression, a loop of up to this many passes is written out.
enum { MAX_UNROLLED = 256, BOUND_COUNT = 3 };

static void parse_for(Parser *parser, Operation *op) {
    static const char *const BEFORE[BOUND_COUNT] = {"=", "to", "step"};
    Bytes counter = parse_value_name(parser);
    for (int i = 0; i < BOUND_COUNT; i++) {
        parser_expect(parser, BEFORE[i]);
        parse_operand(parser, op);
    }
    if (parser->failed) {
        return;
    }
    ArgumentList arguments = {0};
    PUSH(parser->arena, &arguments,
         (Argument){counter, parser_new_value(parser, operand_type(op, 0), NULL)});
    ArgumentList carried =
        parser_accept(parser, "iter_args") ? parse_assignments(parser, op) : (ArgumentList){0};
    FOR_EACH (argument, carried) {
        PUSH(parser->arena, &arguments, *argument);
    }
    parse_arrow_results(parser, op);
    if (parser_accept(parser, ":")) {
        parse_operand_type(parser, op, 0);
    }
    parse_region_ending(parser, op, arguments, "scf.yield");
}

static TypeList types_from(Arena *arena, MlirValueList values, int first) {
    return mlir_value_types(arena, (MlirValueList){values.items + first, values.count - first});
}

static bool check_results(const Operation *op, TypeList types) {
    Arena *arena = op->module->arena;
    TypeList results = mlir_value_types(arena, op->results);
    REQUIRE(mlir_type_lists_agree(results, types), "its results are %s, but must be %s",
            mlir_types_text(arena, results), mlir_types_text(arena, types));
    return true;
}

static bool verify_for(const Operation *op) {
    Arena *arena = op->module->arena;
    REQUIRE(op->operands.count >= BOUND_COUNT, "it must have two bounds and a step");
    for (int i = 0; i < BOUND_COUNT; i++) {
        const Type *type = operand_type(op, i);
        REQUIRE(type->kind == TYPE_SCALAR && mlir_is_integer(type) &&
                    mlir_types_equal(type, operand_type(op, 0)),
                "its bounds and its step must be integers of one type");
    }
    TypeList carried = types_from(arena, op->operands, BOUND_COUNT);
    return check_results(op, carried) &&
           mlir_check_region(op, "its body", op->regions.items[0],
                             types_from(arena, op->operands, BOUND_COUNT - 1), carried);
}

const Expr *scf_pass_count(Builder *builder, const Expr *lower, const Expr *upper,
                           const Expr *step) {
    ExprPool *pool = builder->pool;
    build_check(builder, LESS(expr_size(pool, 0), step),
                "a loop's step is {0}, but must be positive", (ExprList){&step, 1});
    return DIVIDE(expr_plus(pool, ADD(SUBTRACT(upper, lower), step), -1), step);
}

static TensorList run_pass(Importer *importer, const Operation *op, const Expr *counter,
                           TensorList carried) {
    Builder *builder = importer->builder;
    counter = expr_convert(importer->pool, operand_type(op, 0)->stored, counter);
    TensorList arguments = tensors_of(builder, build_scalar(builder, counter));
    tensors_append(builder, &arguments, carried);
    return importer_region(importer, op, op->regions.items[0], arguments);
}

static TensorList translate_for(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    const Expr *bounds[BOUND_COUNT];
    for (int i = 0; i < BOUND_COUNT; i++) {
        bounds[i] = linalg_signed_size(importer, op, i);
    }
    const Expr *step = bounds[2];
    const Expr *count = scf_pass_count(builder, bounds[0], bounds[1], step);
    TensorList carried = importer_operands(importer, op, BOUND_COUNT, op->results.count);
    if (expr_is_constant(count) && count->value <= (importer->scalar ? MAX_UNROLLED : 1)) {
        for (int64_t pass = 0; pass < count->value; pass++) {
            carried = run_pass(importer, op, ADD(bounds[0], expr_times(pool, step, pass)), carried);
        }
        return carried;
    }
    OpenLoop loop = build_loop_begin(builder, count, carried);
    const Expr *counter = ADD(bounds[0], MULTIPLY(loop.counter, step));
    return build_loop_end(builder, &loop, run_pass(importer, op, counter, loop.carried));
}

static void parse_condition(Parser *parser, Operation *op) {
    parse_operand_list(parser, op, "()");
    parse_dictionary(parser, &op->attributes);
    parse_operands(parser, op);
    for (int i = 1; i < op->operands.count; i++) {
        parser_expect(parser, i == 1 ? ":" : ",");
        parse_operand_type(parser, op, i);
    }
}

static bool verify_while(const Operation *op) {
    Arena *arena = op->module->arena;
    TypeList operands = mlir_value_types(arena, op->operands);
    TypeList verdict = {0};
    PUSH(arena, &verdict, scalar_type(op, ELEMENT_I1));
    FOR_EACH (result, op->results) {
        PUSH(arena, &verdict, (*result)->type);
    }
    return mlir_check_region(op, "its first region", op->regions.items[0], operands, verdict) &&
           mlir_check_region(op, "its second region", op->regions.items[1],
                             mlir_value_types(arena, op->results), operands);
}

// The first region runs before the loop and at the end of each pass, and its verdict is carried.
static TensorList translate_while(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    const Region *before = op->regions.items[0];
    TensorList initial = importer_region(importer, op, before, importer_all_operands(importer, op));
    Block *outer = builder->graph->block;
    Block *condition = build_enter_block(builder, initial);
    condition->yields = tensors_of(builder, condition->parameters.items[0]);
    builder->graph->block = outer;
    OpenLoop loop = build_loop_while(builder, condition, initial);
    TensorList next = importer_region(importer, op, op->regions.items[1],
                                      tensors_range(loop.carried, 1, initial.count - 1));
    TensorList results =
        build_loop_end(builder, &loop, importer_region(importer, op, before, next));
    return tensors_range(results, 1, initial.count - 1);
}

static void parse_if(Parser *parser, Operation *op) {
    parse_arrow_results(parser, op);
    parse_region_ending(parser, op, (ArgumentList){0}, "scf.yield");
    if (parser_accept(parser, "else")) {
        parse_region_ending(parser, op, (ArgumentList){0}, "scf.yield");
    } else {
        PUSH(parser->arena, &op->regions, NEW(parser->arena, Region));
        parser_end_region(parser, op, "scf.yield");
    }
}

static bool check_condition(const Operation *op) {
    REQUIRE(mlir_types_equal(operand_type(op, 0), scalar_type(op, ELEMENT_I1)),
            "its condition must be i1");
    return true;
}

static bool verify_if(const Operation *op) {
    return check_condition(op) && mlir_check_branches(op);
}

static TensorList translate_if(Importer *importer, const Operation *op) {
    return mlir_branches(importer, op, importer_tensor(importer, op, 0), (TensorList){0});
}

// The default is the first region, though it is written last.
static void parse_switch(Parser *parser, Operation *op) {
    parse_arrow_results(parser, op);
    Attribute *cases = attribute_create(parser, ATTRIBUTE_LIST);
    PUSH(parser->arena, &op->regions, NULL);
    while (parser_accept(parser, "case")) {
        attribute_append(parser, cases, attribute_of_integer(parser, parse_integer(parser)));
        parse_region_ending(parser, op, (ArgumentList){0}, "scf.yield");
    }
    parser_add_entry(parser, &op->attributes, "cases", cases);
    parser_expect(parser, "default");
    parse_region_ending(parser, op, (ArgumentList){0}, "scf.yield");
    op->regions.items[0] = op->regions.items[--op->regions.count];
}

static bool verify_switch(const Operation *op) {
    return linalg_check_indices(op, 0, 1) &&
           mlir_check_length(op, "cases", mlir_integers(op, "cases"), op->regions.count - 1) &&
           mlir_check_branches(op);
}

static TensorList translate_switch(Importer *importer, const Operation *op) {
    ExprPool *pool = importer->pool;
    const Expr *value = build_read(importer->builder, importer_tensor(importer, op, 0), NULL);
    Integers cases = mlir_integers(op, "cases");
    const Expr *number = expr_integer(pool, ELEMENT_I32, 0);
    for (int i = 0; i < cases.count; i++) {
        number = SELECT(EQUAL(value, expr_integer(pool, value->type, cases.items[i])),
                        expr_integer(pool, ELEMENT_I32, i + 1), number);
    }
    return mlir_branches(importer, op, build_scalar(importer->builder, number), (TensorList){0});
}

static void parse_execute(Parser *parser, Operation *op) {
    parse_arrow_results(parser, op);
    parser_accept(parser, "no_inline");
    parse_region(parser, op, (ArgumentList){0});
}

static TensorList translate_execute(Importer *importer, const Operation *op) {
    return importer_region(importer, op, op->regions.items[0], (TensorList){0});
}

const OpDefinition SCF_OPS[] = {
    {"for", ANY_COUNT, ANY_COUNT, 1, "* {}", verify_for, translate_for, .parse = parse_for,
     .traits = TRAIT_SCALARS},
    {"while", ANY_COUNT, ANY_COUNT, 2, "*", verify_while, translate_while,
     .parse = parse_while_loop, .traits = TRAIT_SCALARS},
    {"if", 1, ANY_COUNT, 2, "% * {}", verify_if, translate_if, .parse = parse_if,
     .traits = TRAIT_SCALARS},
    {"index_switch", 1, ANY_COUNT, ANY_COUNT, "% {} *", verify_switch, translate_switch,
     .parse = parse_switch, .traits = TRAIT_SCALARS},
    {"execute_region", 0, ANY_COUNT, 1, "* {}", mlir_check_branches, translate_execute,
     .parse = parse_execute, .traits = TRAIT_SCALARS},
    {"yield", ANY_COUNT, 0, 0, "{} % :operands", .traits = TRAIT_SCALARS | TRAIT_TERMINATOR},
    {"condition", ANY_COUNT, 0, 0, "*", .parse = parse_condition,
     .traits = TRAIT_SCALARS | TRAIT_TERMINATOR},
    {0},
};

static bool verify_assert(const Operation *op) {
    mlir_attribute(op, "msg", ATTRIBUTE_STRING);
    return check_condition(op);
}

// A kernel cannot fail, so an assertion about one element is not made.
static TensorList translate_assert(Importer *importer, const Operation *op) {
    ExprPool *pool = importer->pool;
    if (!importer->scalar) {
        const Expr *holds = linalg_signed_size(importer, op, 0);
        build_check(importer->builder,
                    holds->type == ELEMENT_I1 ? holds : LESS(expr_size(pool, 0), holds),
                    mlir_attribute(op, "msg", ATTRIBUTE_STRING)->text, (ExprList){0});
    }
    return (TensorList){0};
}

const OpDefinition CF_OPS[] = {
    {"assert", 1, 0, 0, "% , $msg {}", verify_assert, translate_assert, .traits = TRAIT_SCALARS},
    {0},
};
