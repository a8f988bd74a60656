// LHLO. Most of its operations are MHLO's, with one more operand for each result, and are checked
// and translated as those.
#include <string.h>

#include "compiler/import/buffers/lowering.h"
#include "compiler/import/decompose/formula.h"

bool lhlo_owns(const Operation *op) {
    const Dialect *dialect = mlir_find_dialect(op->name);
    return dialect && dialect->tables[0] == LHLO_OPS;
}

static bool takes_buffers(const Region *region) {
    return region->arguments.count && region->arguments.items[0]->type->memory;
}

static bool check_buffer_arguments(const Operation *op, const Region *region) {
    FOR_EACH (argument, region->arguments) {
        const Memory *memory = (*argument)->type->memory;
        REQUIRE(memory && memory->contents, "its region must take only buffers of known rank");
    }
    return true;
}

// Runs a region whose first arguments hold `inputs`, and returns what it leaves in the others.
static bool run_region(Lowering *lowering, const Operation *op, const Region *region,
                       MlirValueList inputs, MlirValueList *outputs) {
    MlirValueList arguments = region->arguments;
    for (int i = 0; i < arguments.count; i++) {
        const Type *type = arguments.items[i]->type;
        REQUIRE(i >= inputs.count ||
                    mlir_types_agree(type->memory->contents, inputs.items[i]->type),
                "argument %d of its region is %s, but must hold %s", i, type_text(op, type),
                type_text(op, inputs.items[i]->type));
        lowering_allocate(lowering, arguments.items[i], i < inputs.count ? inputs.items[i] : NULL);
    }
    CHECK(lowering_inline(lowering, op, region));
    for (int i = inputs.count; i < arguments.count; i++) {
        PUSH(lowering->editor.arena, outputs, lowering_read(lowering, arguments.items[i]));
    }
    return true;
}

// Gives `copy` a region that returns what this one writes to its last `output_count` arguments.
static bool lower_computation(Lowering *lowering, const Operation *op, Operation *copy,
                              const Region *region, int output_count) {
    Editor *editor = &lowering->editor;
    CHECK(check_buffer_arguments(op, region));
    Region *outer = edit_open_region(editor, copy);
    for (int i = 0; i < region->arguments.count - output_count; i++) {
        PUSH(editor->arena, &editor->region->arguments,
             edit_value(editor, region->arguments.items[i]->type->memory->contents));
    }
    MlirValueList outputs = {0};
    bool lowered = run_region(lowering, op, region, editor->region->arguments, &outputs);
    edit_named(editor, "mhlo.return", outputs);
    editor->region = outer;
    return lowered;
}

// The MHLO operation `name` on all but the last `output_count` buffers, with no results yet.
static Operation *start_operation(Lowering *lowering, const Operation *op, const char *name,
                                  int output_count) {
    if (output_count < 1 || output_count > op->operands.count || op->results.count) {
        mlir_invalid(op, "it must have no results, and end with the buffers that it writes");
        return NULL;
    }
    if (!lowering_check_buffers(op, 0, op->operands.count)) {
        return NULL;
    }
    MlirValueList inputs =
        lowering_read_operands(lowering, op, 0, op->operands.count - output_count);
    Operation *copy = edit_named(&lowering->editor, name, inputs);
    copy->attributes = op->attributes;
    FOR_EACH (region, op->regions) {
        if (!takes_buffers(*region)) {
            lowering_copy_region(lowering, copy, *region);
        } else if (!lower_computation(lowering, op, copy, *region,
                                      strstr(name, "reduce") ? output_count : 1)) {
            return NULL;
        }
    }
    return copy;
}

static bool lower_as(Lowering *lowering, const Operation *op, const char *name, int output_count) {
    Operation *copy = start_operation(lowering, op, name, output_count);
    for (int i = op->operands.count - output_count; copy && i < op->operands.count; i++) {
        lowering_write(lowering, op->operands.items[i],
                       edit_add_result(&lowering->editor, copy, lowering_contents(op, i)));
    }
    return copy != NULL;
}

static const char *mhlo_name(const Operation *op) {
    return arena_format(op->module->arena, "mhlo%s", strchr(op->name, '.'));
}

bool lhlo_lower_plain(Lowering *lowering, const Operation *op) {
    const OpDefinition *definition = mlir_find_definition(mhlo_name(op));
    if (!definition || definition->results == ANY_COUNT) {
        edit_unsupported(&lowering->editor, "in LHLO: write the function in StableHLO");
        return false;
    }
    return lower_as(lowering, op, mhlo_name(op), definition->results);
}

// The variant is how many operands there are for each output.
static bool lower_variadic(Lowering *lowering, const Operation *op) {
    return lower_as(lowering, op, mhlo_name(op), op->operands.count / op->definition->variant);
}

static bool lower_scatter(Lowering *lowering, const Operation *op) {
    return lower_as(lowering, op, "mhlo.scatter", 1);
}

static bool lower_constant(Lowering *lowering, const Operation *op) {
    return lower_as(lowering, op, "mhlo.constant", 1);
}

bool lhlo_lower_copy(Lowering *lowering, const Operation *op) {
    return lower_as(lowering, op, "mhlo.copy", 1);
}

static bool lower_dot(Lowering *lowering, const Operation *op) {
    return lower_as(lowering, op,
                    mlir_has(op, "dot_dimension_numbers") ? "mhlo.dot_general" : "mhlo.dot", 1);
}

static bool lower_part(Lowering *lowering, const Operation *op) {
    CHECK(lowering_check_buffers(op, 0, 1));
    REQUIRE(lowering_contents(op, 0)->element->number == KIND_COMPLEX,
            "operand 0 is %s, but must hold complex numbers", type_text(op, operand_type(op, 0)));
    return lower_as(lowering, op, mhlo_name(op), 1);
}

// An output may keep a reduced dimension, with size 1.
static bool lower_reduce(Lowering *lowering, const Operation *op) {
    int count = op->operands.count / 3;
    Operation *copy = start_operation(lowering, op, "mhlo.reduce", count);
    CHECK(copy);
    Integers input = lowering_contents(op, 0)->dims;
    Integers dims =
        integers_except(lowering->editor.arena, input.count, mlir_integers(op, "dimensions"));
    FOR_EACH (axis, dims) {
        *axis = input.items[*axis];
    }
    for (int i = op->operands.count - count; i < op->operands.count; i++) {
        const Type *output = lowering_contents(op, i);
        int64_t elements = mlir_element_count(output->dims);
        bool reshaped = output->dims.count != dims.count && elements == mlir_element_count(dims) &&
                        elements >= 0;
        MlirValue *result = edit_add_result(
            &lowering->editor, copy,
            reshaped ? mlir_tensor_type(lowering->editor.arena, dims, output->element) : output);
        lowering_write(lowering, op->operands.items[i],
                       reshaped ? view_reinterpret(lowering, result, output) : result);
    }
    return true;
}

static TensorList translate_misfit(Importer *importer, const Operation *op) {
    Node *node = graph_node(importer->builder->graph, NODE_ASSERT);
    node->guard = expr_boolean(importer->pool, false);
    node->name = arena_format(
        importer->arena, "%s: %s and %s do not have the shapes of a linear system", op->name,
        type_text(op, operand_type(op, 0)), type_text(op, operand_type(op, 1)));
    return importer_operands(importer, op, 1, 1);
}

// LHLO has no rule on the sizes of a system, so one that does not fit is valid, and fails its call.
static bool lower_triangular_solve(Lowering *lowering, const Operation *op) {
    static const OpDefinition MISFIT = {"misfit", 2, 1, .translate = translate_misfit};
    Operation *copy = start_operation(lowering, op, "mhlo.triangular_solve", 1);
    CHECK(copy);
    Integers a = lowering_contents(op, 0)->dims;
    Integers b = lowering_contents(op, 1)->dims;
    if (a.count >= 2 && a.count == b.count &&
        !mlir_sizes_agree(a.items[a.count - 1],
                          b.items[b.count - 1 - (mlir_integer(op, "left_side") != 0)])) {
        copy->definition = &MISFIT;
    }
    lowering_write(lowering, op->operands.items[2],
                   edit_add_result(&lowering->editor, copy, lowering_contents(op, 1)));
    return true;
}

static int64_t bytes_of(const Type *tensor) {
    return mlir_element_count(tensor->dims) * ((tensor->element->bits + 7) / 8);
}

static bool lower_bitcast(Lowering *lowering, const Operation *op) {
    CHECK(lowering_check_buffers(op, 0, 2));
    const Type *result = lowering_contents(op, 1);
    REQUIRE(bytes_of(result) >= 0 && bytes_of(lowering_contents(op, 0)) == bytes_of(result),
            "its buffers must have static shapes, and the same number of bytes");
    MlirValue *source = lowering_read(lowering, op->operands.items[0]);
    lowering_write(lowering, op->operands.items[1], view_reinterpret(lowering, source, result));
    return true;
}

static bool lower_fusion(Lowering *lowering, const Operation *op) {
    REQUIRE(op->regions.items[0]->arguments.count == 0, "its region must take no arguments");
    return lowering_inline(lowering, op, op->regions.items[0]);
}

// In the older form, branch N takes operand N + 1, and writes the last operands by their names.
static bool lower_case(Lowering *lowering, const Operation *op) {
    Editor *editor = &lowering->editor;
    REQUIRE(op->operands.count > 0, "it must have an index");
    CHECK(lowering_check_buffers(op, 0, op->operands.count));
    MlirValue *index = lowering_read(lowering, op->operands.items[0]);
    bool is_boolean = index->type->element->number == KIND_BOOLEAN;
    Operation *copy = edit_named(editor, is_boolean ? "mhlo.if" : "mhlo.case", VALUES(index));
    for (int i = 0; i < op->regions.count; i++) {
        const Region *region = op->regions.items[i];
        if (region->arguments.count) {
            REQUIRE(region->arguments.count == 1 && i + 1 < op->operands.count &&
                        mlir_types_equal(region->arguments.items[0]->type, operand_type(op, i + 1)),
                    "branch %d must take operand %d, or nothing", i, i + 1);
            *lowering_binding(lowering, region->arguments.items[0]) =
                *lowering_binding(lowering, op->operands.items[i + 1]);
        }
        Region *outer = edit_open_region(editor, copy);
        CHECK(lowering_inline(lowering, op, region));
        edit_named(editor, "mhlo.return", (MlirValueList){0});
        editor->region = outer;
    }
    return true;
}

// Runs the condition on `state`, and appends its verdict to that.
static bool add_verdict(Lowering *lowering, const Operation *op, MlirValueList *state) {
    const Region *condition = op->regions.items[0];
    MlirValueList verdict = {0};
    CHECK(run_region(lowering, op, condition, *state, &verdict));
    PUSH(lowering->editor.arena, state,
         verdict.count ? verdict.items[0] : lowering_read(lowering, op->operands.items[0]));
    return true;
}

static void add_loop_region(Editor *editor, Operation *loop) {
    edit_open_region(editor, loop);
    FOR_EACH (operand, loop->operands) {
        PUSH(editor->arena, &editor->region->arguments, edit_value(editor, (*operand)->type));
    }
}

// The older form has a first and a last buffer for each value that it carries, and regions that
// take them. The newer one has only the buffer that its condition writes. The condition may write
// other buffers too, so it runs before the loop and at the end of each pass.
static bool lower_while(Lowering *lowering, const Operation *op) {
    Editor *editor = &lowering->editor;
    const Region *body = op->regions.items[1];
    int count = body->arguments.count / 2;
    REQUIRE(
        body->arguments.count == 2 * count && op->operands.count == (count ? 2 * count : 1) &&
            op->regions.items[0]->arguments.count == (count ? count + 1 : 0),
        "its regions must take a buffer for each value that it carries, and those that they write");
    CHECK(lowering_check_buffers(op, 0, op->operands.count) &&
          check_buffer_arguments(op, op->regions.items[0]) && check_buffer_arguments(op, body));
    MlirValueList state = lowering_read_operands(lowering, op, 0, count);
    CHECK(add_verdict(lowering, op, &state));
    Operation *loop = edit_named(editor, "mhlo.while", state);
    Region *outer = editor->region;
    add_loop_region(editor, loop);
    edit_named(editor, "mhlo.return", VALUES(editor->region->arguments.items[count]));
    add_loop_region(editor, loop);
    MlirValueList next = {0};
    CHECK(run_region(lowering, op, body, (MlirValueList){editor->region->arguments.items, count},
                     &next) &&
          add_verdict(lowering, op, &next));
    edit_named(editor, "mhlo.return", next);
    editor->region = outer;
    for (int i = 0; i <= count; i++) {
        MlirValue *result = edit_add_result(editor, loop, state.items[i]->type);
        if (i < count) {
            lowering_write(lowering, op->operands.items[count + i], result);
        }
    }
    return true;
}

static const Type TOKEN = {TYPE_TOKEN, "!mhlo.token"};

static MlirValue *new_token(Editor *editor) {
    return edit_add_result(editor, edit_named(editor, "mhlo.create_token", (MlirValueList){0}),
                           &TOKEN);
}

static bool lower_infeed(Lowering *lowering, const Operation *op) {
    Editor *editor = &lowering->editor;
    CHECK(lowering_check_buffers(op, 0, op->operands.count));
    MlirValue *token = new_token(editor);
    Operation *copy = edit_named(editor, "mhlo.infeed", VALUES(token));
    for (int i = 0; i < op->operands.count; i++) {
        lowering_write(lowering, op->operands.items[i],
                       edit_add_result(editor, copy, lowering_contents(op, i)));
    }
    edit_add_result(editor, copy, &TOKEN);
    return true;
}

static bool lower_outfeed(Lowering *lowering, const Operation *op) {
    Editor *editor = &lowering->editor;
    CHECK(lowering_check_buffers(op, 0, op->operands.count));
    MlirValueList operands = lowering_read_operands(lowering, op, 0, op->operands.count);
    PUSH(editor->arena, &operands, new_token(editor));
    edit_add_result(editor, edit_named(editor, "mhlo.outfeed", operands), &TOKEN);
    return true;
}

// The state is one number, with its least significant word first.
static TensorList translate_advance(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    Tensor *state = importer_tensor(importer, op, 0);
    const Expr **indices = build_indices(builder, state->shape);
    const Expr *first =
        build_read(builder, state, shape_position(pool, state->shape, expr_size(pool, 0)));
    const Expr *sum =
        ADD(first, expr_integer(pool, state->type, mlir_find(op->attributes, "delta")->integer));
    const Expr *second =
        ADD(build_read(builder, state, indices), expr_convert(pool, state->type, LESS(sum, first)));
    const Expr *is_first = EQUAL(shape_address(pool, state->shape, indices), expr_size(pool, 0));
    return tensors_of(builder,
                      graph_map(builder->graph, state->shape, SELECT(is_first, sum, second)));
}

static bool lower_random_state(Lowering *lowering, const Operation *op) {
    static const OpDefinition ADVANCE = {"advance", 1, 1, .translate = translate_advance};
    CHECK(lowering_check_buffers(op, 0, 1));
    const Type *type = lowering_contents(op, 0);
    int64_t words = mlir_element_count(type->dims);
    REQUIRE(mlir_types_equal(type->element, scalar_type(op, ELEMENT_U64)) &&
                (words == 1 || words == 2),
            "its state must be one or two ui64");
    mlir_attribute(op, "delta", ATTRIBUTE_INTEGER);
    MlirValue *state = lowering_read(lowering, op->operands.items[0]);
    Operation *copy = edit_operation(&lowering->editor, &ADVANCE, VALUES(state));
    copy->attributes = op->attributes;
    lowering_write(lowering, op->operands.items[0], edit_add_result(&lowering->editor, copy, type));
    return true;
}

#define CAST(name, kind, types)                                                           \
    LOWERED(name, ANY_COUNT, 1, 0, "* " types, view_lower_cast, .parse = view_parse_cast, \
            .variant = (kind))

const OpDefinition LHLO_OPS[] = {
    {"terminator", 0, 0, 0, "{}", .traits = TRAIT_TERMINATOR},
    LOWERED("constant", 1, 0, 0, NULL, lower_constant),
    LOWERED("const", 1, 0, 0, NULL, lower_constant),
    LOWERED("real", 2, 0, 0, NULL, lower_part),
    LOWERED("imag", 2, 0, 0, NULL, lower_part),
    LOWERED("dot", 3, 0, 0, NULL, lower_dot),
    LOWERED("bitcast", 2, 0, 0, NULL, lower_bitcast),
    LOWERED("triangular_solve", 3, 0, 0, NULL, lower_triangular_solve),
    LOWERED("reduce", ANY_COUNT, 0, 1, NULL, lower_reduce),
    LOWERED("scatter", 4, 0, 1, NULL, lower_scatter),
    LOWERED("reduce_window", ANY_COUNT, 0, 1, NULL, lower_variadic, .variant = 3),
    LOWERED("sort", ANY_COUNT, 0, 1, NULL, lower_variadic, .variant = 2),
    LOWERED("all_reduce", ANY_COUNT, 0, 1, NULL, lower_variadic, .variant = 2),
    LOWERED("all_gather", ANY_COUNT, 0, 0, NULL, lower_variadic, .variant = 2),
    LOWERED("all_to_all", ANY_COUNT, 0, 0, NULL, lower_variadic, .variant = 2),
    LOWERED("fusion", 0, 0, 1, NULL, lower_fusion),
    LOWERED("case", ANY_COUNT, 0, ANY_COUNT, NULL, lower_case),
    LOWERED("while", ANY_COUNT, 0, 2, NULL, lower_while),
    LOWERED("infeed", ANY_COUNT, 0, 0, NULL, lower_infeed),
    LOWERED("outfeed", ANY_COUNT, 0, 0, NULL, lower_outfeed),
    LOWERED("rng_get_and_update_state", 1, 0, 0, NULL, lower_random_state),
    CAST("static_memref_cast", CAST_STATIC, ":cast"),
    CAST("dynamic_memref_cast", CAST_DYNAMIC, ":cast"),
    CAST("reshape_memref_cast", CAST_RESHAPE, ":types"),
    {0},
};
