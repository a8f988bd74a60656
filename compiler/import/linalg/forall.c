// scf.forall, whose passes are taken one after another.
#include <string.h>

#include "compiler/import/decompose/formula.h"
#include "compiler/import/linalg/linalg.h"

static const char *const BOUNDS[] = {"staticLowerBound", "staticUpperBound", "staticStep"};

static void add_uniform_list(Parser *parser, Operation *op, const char *name, int count,
                             int64_t value) {
    Attribute *list = attribute_create(parser, ATTRIBUTE_LIST);
    for (int i = 0; i < count; i++) {
        attribute_append(parser, list, attribute_of_integer(parser, value));
    }
    parser_add_entry(parser, &op->attributes, name, list);
}

static void parse_bounds(Parser *parser, Operation *op, int count) {
    static const char *const BEFORE[] = {"=", "to", "step"};
    if (parser_accept(parser, "in")) {
        add_uniform_list(parser, op, BOUNDS[0], count, 0);
        parse_mixed(parser, op, BOUNDS[1], "()");
        add_uniform_list(parser, op, BOUNDS[2], count, 1);
        return;
    }
    for (size_t i = 0; i < COUNT_OF(BOUNDS); i++) {
        parser_expect(parser, BEFORE[i]);
        parse_mixed(parser, op, BOUNDS[i], "()");
    }
}

// Turns the insertions of the body's `in_parallel` into plain ones, whose results it yields.
static void make_sequential(Parser *parser, Region *body, int counter_count) {
    Operation *last = body->operations.items[body->operations.count - 1];
    if (strcmp(last->name, "scf.forall.in_parallel") != 0 || last->regions.count != 1) {
        return;
    }
    Operation *yield = parser_new_operation(parser, "scf.yield", last->at);
    for (int i = counter_count; i < body->arguments.count; i++) {
        PUSH(parser->arena, &yield->operands, body->arguments.items[i]);
    }
    body->operations.count--;
    FOR_EACH (each, last->regions.items[0]->operations) {
        Operation *insertion = *each;
        bool inserts = strcmp(insertion->name, "tensor.parallel_insert_slice") == 0 &&
                       insertion->operands.count > 1 && insertion->results.count == 1;
        int shared = 0;
        while (inserts && shared < yield->operands.count &&
               body->arguments.items[counter_count + shared] != insertion->operands.items[1]) {
            shared++;
        }
        if (!inserts || shared == yield->operands.count) {
            parser_fail_at(parser, STATUS_INVALID, insertion->at,
                           "expected an insertion into one of shared_outs");
            return;
        }
        insertion->operands.items[1] = yield->operands.items[shared];
        yield->operands.items[shared] = insertion->results.items[0];
        PUSH(parser->arena, &body->operations, insertion);
    }
    PUSH(parser->arena, &body->operations, yield);
}

static void parse_forall(Parser *parser, Operation *op) {
    ArgumentList arguments = {0};
    parser_expect(parser, "(");
    while (parser_more(parser, arguments.count, ")")) {
        Bytes name = parse_value_name(parser);
        PUSH(parser->arena, &arguments,
             (Argument){name, parser_new_value(parser, linalg_index_type(parser->arena), NULL)});
    }
    int counter_count = arguments.count;
    parse_bounds(parser, op, counter_count);
    ArgumentList shared =
        parser_accept(parser, "shared_outs") ? parse_assignments(parser, op) : (ArgumentList){0};
    FOR_EACH (argument, shared) {
        PUSH(parser->arena, &arguments, *argument);
    }
    parse_arrow_results(parser, op);
    parse_region_ending(parser, op, arguments, "scf.yield");
    make_sequential(parser, op->regions.items[0], counter_count);
}

static void parse_insertions(Parser *parser, Operation *op) {
    parse_region(parser, op, (ArgumentList){0});
}

static bool verify_forall(const Operation *op) {
    Arena *arena = op->module->arena;
    int counter_count = op->regions.items[0]->arguments.count - op->results.count;
    int bound_count = 0;
    REQUIRE(counter_count <= MAX_LOOPS,
            "it has more than %d induction variables, which is the limit", MAX_LOOPS);
    for (size_t i = 0; i < COUNT_OF(BOUNDS); i++) {
        CHECK(mlir_check_length(op, BOUNDS[i], mixed_sizes(op, BOUNDS[i], &bound_count),
                                counter_count));
    }
    REQUIRE(op->operands.count == bound_count + op->results.count,
            "it must have a result for each of shared_outs");
    Operation bounds = *op;
    bounds.operands.count = bound_count;
    TypeList arguments = {0};
    for (int i = -counter_count; i < op->results.count; i++) {
        CHECK(i < 0 || mlir_check_result_type(op, i, operand_type(op, bound_count + i)));
        PUSH(arena, &arguments, i < 0 ? linalg_index_type(arena) : result_type(op, i));
    }
    return linalg_check_indices(&bounds, 0, bound_count) &&
           mlir_check_region(op, "its body", op->regions.items[0], arguments,
                             mlir_value_types(arena, op->results));
}

static TensorList translate_forall(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    int next = 0;
    const Expr **lower = mixed_values(importer, op, BOUNDS[0], &next, linalg_signed_size);
    const Expr **upper = mixed_values(importer, op, BOUNDS[1], &next, linalg_signed_size);
    const Expr **steps = mixed_values(importer, op, BOUNDS[2], &next, linalg_signed_size);
    Shape passes = {0};
    for (int i = 0; i < op->regions.items[0]->arguments.count - op->results.count; i++) {
        passes = build_shape_plus(
            builder, passes,
            MAXIMUM(scf_pass_count(builder, lower[i], upper[i], steps[i]), expr_size(pool, 0)));
    }
    OpenLoop loop = build_loop_begin(builder, shape_count(pool, passes),
                                     importer_operands(importer, op, next, op->results.count));
    const Expr **position = shape_position(pool, passes, loop.counter);
    TensorList arguments = {0};
    for (int i = 0; i < passes.rank; i++) {
        const Expr *counter =
            expr_convert(pool, ELEMENT_I64, ADD(lower[i], MULTIPLY(position[i], steps[i])));
        PUSH(importer->arena, &arguments, build_scalar(builder, counter));
    }
    tensors_append(builder, &arguments, loop.carried);
    return build_loop_end(builder, &loop,
                          importer_region(importer, op, op->regions.items[0], arguments));
}

const OpDefinition SCF_FORALL_OPS[] = {
    {"forall", ANY_COUNT, ANY_COUNT, 1, "* {}", verify_forall, translate_forall,
     .parse = parse_forall, .traits = TRAIT_SCALARS},
    {"forall.in_parallel", 0, 0, 1, "* {}", .parse = parse_insertions, .traits = TRAIT_TERMINATOR},
    {0},
};
