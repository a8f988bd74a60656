// A standalone executable of IREE's HAL. Its function takes the push constants, as i32, and then
// the bindings that it reads, and returns those that it writes. Each subspan is a tensor of its
// own, so its offset is not used. One call does the work of all workgroups.
#include <string.h>

#include "compiler/import/buffers/lowering.h"

enum { MAX_PUSH_CONSTANTS = 1024, MAX_BINDINGS = 1 << 16 };

// The contents of `name(...)`, where they matter.
static void parse_clause(Parser *parser, Operation *op, const char *name) {
    if (mlir_word_number("set binding ordinal", name) >= 0) {
        parser_expect(parser, "(");
        parser_add_entry(parser, &op->attributes, name,
                         attribute_of_integer(parser, parse_integer(parser)));
        parser_expect(parser, ")");
        return;
    }
    const char *start = parser_here(parser);
    parser_skip_brackets(parser);
    Parser inside = *parser;
    inside.at = start;
    inside.end = parser->at;
    if (strcmp(name, "layout") == 0 &&
        (parser_find(&inside, "push_constants") || parser_find(&inside, "constants")) &&
        parser_accept(&inside, "=")) {
        parser_add_entry(parser, &op->attributes, "push_constants",
                         attribute_of_integer(parser, parse_integer(&inside)));
    }
}

// Any number of `name(...)`.
static void parse_clauses(Parser *parser, Operation *op) {
    for (;;) {
        const char *start = parser_here(parser);
        if (parser_peek(parser) < 'a' || parser_peek(parser) > 'z') {
            return;
        }
        const char *name = parse_word(parser);
        if (parser_peek(parser) != '(' || strcmp(name, "loc") == 0) {
            parser->at = start;
            return;
        }
        parse_clause(parser, op, name);
    }
}

// The name, and what follows it that does not change what the executable computes.
static void parse_heading(Parser *parser, Operation *op) {
    if (parser_peek(parser) != '@') {
        parse_word(parser);
    }
    parser_add_entry(parser, &op->attributes, "sym_name",
                     attribute_of_text(parser, ATTRIBUTE_STRING, parse_symbol(parser)));
    if (parser_accept(parser, ",")) {
        parser_expect(parser, "target");
        parser_expect(parser, "=");
        if (parser_peek(parser) == '<') {
            parser_skip_brackets(parser);
        } else {
            parse_attribute(parser);
        }
    }
    parse_clauses(parser, op);
    if (parser_accept(parser, "->")) {
        parse_result_types(parser);
    }
    if (parser_accept(parser, "attributes")) {
        parser_skip_brackets(parser);
    }
}

// Its region counts workgroups, which croft does for itself.
static void parse_export(Parser *parser, Operation *op) {
    parse_heading(parser, op);
    if (parser_peek(parser) == '{') {
        parser_skip_brackets(parser);
    }
    if (parser_accept(parser, "attributes")) {
        parser_skip_brackets(parser);
    }
}

static void give_push_constants(Parser *parser, const Operation *export, const Region *region) {
    Attribute *count = (Attribute *)mlir_find(export->attributes, "push_constants");
    const Attribute *wanted = mlir_find(export->attributes, "sym_name");
    FOR_EACH (each, region->operations) {
        Operation *op = *each;
        const Attribute *name = mlir_find(op->attributes, "sym_name");
        unsigned traits = op->definition ? op->definition->traits : 0;
        if ((traits & TRAIT_MODULE) && op->regions.count) {
            give_push_constants(parser, export, op->regions.items[0]);
        } else if ((traits & TRAIT_FUNCTION) && count && wanted && wanted->text && name &&
                   name->text && strcmp(name->text, wanted->text) == 0) {
            parser_add_entry(parser, &op->attributes, "push_constants", count);
        }
    }
}

// The variants of an executable compute the same, so only the first is kept.
static void parse_container(Parser *parser, Operation *op) {
    parse_heading(parser, op);
    parse_region(parser, op, (ArgumentList){0});
    Region *region = op->regions.items[0];
    for (int i = 0; i < region->operations.count; i++) {
        const Operation *inner = region->operations.items[i];
        if (strcmp(inner->name, "hal.executable.variant") == 0) {
            region->operations.count = i + 1;
        } else if (strcmp(inner->name, "hal.executable.export") == 0) {
            give_push_constants(parser, inner, region);
        }
    }
}

// `[N]`, or clauses that hold `ordinal(N)`.
static void parse_ordinal(Parser *parser, Operation *op) {
    if (parser_accept(parser, "[")) {
        parser_add_entry(parser, &op->attributes, "ordinal",
                         attribute_of_integer(parser, parse_integer(parser)));
        parser_expect(parser, "]");
    }
    parse_clauses(parser, op);
    if (parser_accept(parser, "upper_bound")) {
        parse_integer(parser);
    }
}

void hal_add_push_constants(Lowering *lowering, int64_t count) {
    Editor *editor = &lowering->editor;
    if (count > MAX_PUSH_CONSTANTS) {
        mlir_invalid(editor->origin, "there are more than %d push constants, which is the limit",
                     MAX_PUSH_CONSTANTS);
        return;
    }
    while (lowering->push_constants.count < count) {
        PUSH(editor->arena, &lowering->push_constants,
             edit_value(editor, mlir_scalar_type(editor->arena, ELEMENT_I32)));
    }
}

static bool lower_push_constant(Lowering *lowering, const Operation *op) {
    Editor *editor = &lowering->editor;
    int64_t number = mlir_integer(op, "ordinal");
    int64_t count = mlir_integer_or(lowering->function, "push_constants", MAX_PUSH_CONSTANTS);
    REQUIRE(number >= 0 && number < count, "there is no push constant %" PRId64, number);
    hal_add_push_constants(lowering, number + 1);
    const Type *type = result_type(op, 0);
    const char *cast = type->number == KIND_FLOAT ? "arith.bitcast" : "arith.index_castui";
    Operation *copy = edit_named(editor, cast, VALUES(lowering->push_constants.items[number]));
    *lowering_binding(lowering, op->results.items[0]) =
        (Binding){edit_add_result(editor, copy, type)};
    return true;
}

static bool asks_for_count(const Region *body, int64_t dimension) {
    FOR_EACH (op, body->operations) {
        if (strcmp((*op)->name, "hal.interface.workgroup.count") == 0 &&
            mlir_integer(*op, "ordinal") == dimension) {
            return true;
        }
    }
    return false;
}

// The variant is the value: there is one workgroup, whose number is 0.
static bool lower_workgroup(Lowering *lowering, const Operation *op) {
    Editor *editor = &lowering->editor;
    if (!asks_for_count(lowering->function->regions.items[0], mlir_integer(op, "ordinal"))) {
        edit_unsupported(editor, "in a function that does not loop by the count of workgroups: use "
                                 "the executable from before it was distributed");
        return false;
    }
    Attribute *value = NEW(editor->arena, Attribute);
    *value = (Attribute){ATTRIBUTE_INTEGER, op->definition->variant};
    Operation *copy = edit_named(editor, "arith.constant", (MlirValueList){0});
    PUSH(editor->arena, &copy->attributes, (Entry){"value", value});
    *lowering_binding(lowering, op->results.items[0]) =
        (Binding){edit_add_result(editor, copy, result_type(op, 0))};
    return true;
}

// A buffer's type, and the `{%size, ...}` that may follow it, which become operands.
static const Type *parse_sized_type(Parser *parser, Operation *op) {
    const Type *type = parse_type(parser);
    if (parser_peek(parser) == '{') {
        parse_operand_list(parser, op, "{}");
    }
    return type;
}

static void parse_subspan(Parser *parser, Operation *op) {
    parse_clauses(parser, op);
    parse_dictionary(parser, &op->attributes);
    parser_expect(parser, ":");
    parser_add_result(parser, op, parse_sized_type(parser, op));
}

static Tensor *move_sized(Importer *importer, const Operation *op) {
    return build_conform(importer->builder, importer_tensor(importer, op, 0),
                         linalg_result_shape(importer, op, 1));
}

static bool lower_subspan(Lowering *lowering, const Operation *op) {
    static const OpDefinition SIZED = {"sized", ANY_COUNT, 1, .move = move_sized,
                                       .traits = TRAIT_SCALARS};
    Editor *editor = &lowering->editor;
    const Memory *memory = result_type(op, 0)->memory;
    int64_t set = mlir_integer_or(op, "set", 0);
    int64_t binding = mlir_integer(op, "binding");
    REQUIRE(memory && memory->contents, "its result must be a memref of known rank");
    REQUIRE(set >= 0 && set < MAX_BINDINGS && binding >= 0 && binding < MAX_BINDINGS,
            "its set and binding must each be from 0 to %d", MAX_BINDINGS - 1);
    if (editor->region != editor->body) {
        edit_unsupported(editor, "within a loop or branch: move it out");
        return false;
    }
    MlirValueList sizes = lowering_read_operands(lowering, op, 0, op->operands.count);
    MlirValue *first =
        edit_add_result(editor, edit_named(editor, "tensor.empty", sizes), memory->contents);
    MlirValue *argument = edit_value(editor, memory->contents);
    if (!memory->write_only) {
        Operation *sized = edit_operation(editor, &SIZED, VALUES(argument));
        FOR_EACH (size, sizes) {
            PUSH(editor->arena, &sized->operands, *size);
        }
        first = edit_add_result(editor, sized, memory->contents);
    }
    Storage *port = lowering_allocate(lowering, op->results.items[0], first);
    port->argument = argument;
    port->order = (set * MAX_BINDINGS) + binding;
    PUSH(editor->arena, &lowering->ports, port);
    for (int i = lowering->ports.count - 1;
         i > 0 && lowering->ports.items[i - 1]->order > port->order; i--) {
        lowering->ports.items[i] = lowering->ports.items[i - 1];
        lowering->ports.items[i - 1] = port;
    }
    return true;
}

const OpDefinition HAL_OPS[] = {
    {"executable", 0, 0, 1, "*", .parse = parse_container, .traits = TRAIT_MODULE},
    {"executable.source", 0, 0, 1, "*", .parse = parse_container, .traits = TRAIT_MODULE},
    {"executable.variant", 0, 0, 1, "*", .parse = parse_container, .traits = TRAIT_MODULE},
    {"executable.export", 0, 0, ANY_COUNT, "*", .parse = parse_export, .traits = TRAIT_DECLARATION},
    LOWERED("interface.constant.load", 0, 1, 0, "* :result", lower_push_constant,
            .parse = parse_ordinal),
    LOWERED("interface.workgroup.id", 0, 1, 0, "* :result", lower_workgroup,
            .parse = parse_ordinal),
    LOWERED("interface.workgroup.count", 0, 1, 0, "* :result", lower_workgroup,
            .parse = parse_ordinal, .variant = 1),
    LOWERED("interface.binding.subspan", ANY_COUNT, 1, 0, "*", lower_subspan,
            .parse = parse_subspan),
    {0},
};

// The operands and attributes become those of tensor.extract_slice or tensor.insert_slice. The
// variant is the operand that is the buffer.
static void parse_access(Parser *parser, Operation *op) {
    static const char *const LISTS[] = {"offsets", "sizes", "strides"};
    parse_operands(parser, op);
    for (size_t i = 0; i < COUNT_OF(LISTS); i++) {
        parser_expect(parser, ",");
        parser_expect(parser, LISTS[i]);
        parser_expect(parser, "=");
        parse_mixed(parser, op, arena_format(parser->arena, "static_%s", LISTS[i]), "[]");
    }
    parse_dictionary(parser, &op->attributes);
    parser_expect(parser, ":");
    int count = op->operands.count;
    parse_sized_type(parser, op);
    parser_expect(parser, "->");
    const Type *last = parse_sized_type(parser, op);
    op->operands.count = count;
    if (!op->definition->variant) {
        parser_add_result(parser, op, last);
    }
}

static bool lower_access(Lowering *lowering, const Operation *op) {
    Editor *editor = &lowering->editor;
    int stores = op->definition->variant;
    REQUIRE(op->operands.count > stores, "it must have a binding");
    CHECK(lowering_check_buffers(op, stores, 1));
    Operation *copy = edit_named(editor, stores ? "tensor.insert_slice" : "tensor.extract_slice",
                                 lowering_read_operands(lowering, op, 0, op->operands.count));
    copy->attributes = op->attributes;
    if (stores) {
        lowering_write(lowering, op->operands.items[1],
                       edit_add_result(editor, copy, operand_type(op, 1)->memory->contents));
    } else {
        *lowering_binding(lowering, op->results.items[0]) =
            (Binding){edit_add_result(editor, copy, result_type(op, 0))};
    }
    return true;
}

static void parse_workload(Parser *parser, Operation *op) {
    (void)op;
    parser_expect(parser, ",");
    parse_integer(parser);
}

// Later versions of IREE call this dialect iree_tensor_ext.
const OpDefinition FLOW_OPS[] = {
    {"executable", 0, 0, 1, "*", .parse = parse_container, .traits = TRAIT_MODULE},
    {"executable.export", 0, 0, ANY_COUNT, "*", .parse = parse_export, .traits = TRAIT_DECLARATION},
    {"dispatch.workload.ordinal", 1, 1, 0, "% * :types", mlir_verify_identity,
     mlir_translate_identity, .parse = parse_workload, .traits = TRAIT_SCALARS},
    LOWERED("dispatch.tensor.load", ANY_COUNT, 1, 0, "*", lower_access, .parse = parse_access),
    LOWERED("dispatch.tensor.store", ANY_COUNT, 0, 0, "*", lower_access, .parse = parse_access,
            .variant = 1),
    {0},
};
