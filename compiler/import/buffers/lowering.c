// Walks a function over buffers, and writes one over tensors in which each buffer is a cell.
#include "compiler/import/buffers/lowering.h"

static bool has_trait(const Operation *op, unsigned trait) {
    return op->definition && (op->definition->traits & trait);
}

Binding *lowering_binding(const Lowering *lowering, const MlirValue *value) {
    return &lowering->frame[value->id];
}

MlirValue *lowering_read(Lowering *lowering, const MlirValue *value) {
    const Binding *binding = lowering_binding(lowering, value);
    if (!binding->storage) {
        return binding->value;
    }
    return binding->cast ? view_read(lowering, binding)
                         : edit_read(&lowering->editor, binding->storage->cell);
}

MlirValueList lowering_read_operands(Lowering *lowering, const Operation *op, int first,
                                     int count) {
    MlirValueList values = {0};
    for (int i = first; i < first + count; i++) {
        PUSH(lowering->editor.arena, &values, lowering_read(lowering, op->operands.items[i]));
    }
    return values;
}

void lowering_write(Lowering *lowering, const MlirValue *buffer, MlirValue *contents) {
    const Binding *binding = lowering_binding(lowering, buffer);
    const Type *type = buffer->type->memory->contents;
    binding->storage->written = true;
    if (!mlir_types_agree(contents->type, type)) {
        const Operation *op = lowering->editor.origin;
        mlir_invalid(op, "%s cannot hold %s", type_text(op, buffer->type),
                     type_text(op, contents->type));
    } else if (binding->cast) {
        view_write(lowering, binding, contents);
    } else {
        edit_write(&lowering->editor, binding->storage->cell, contents);
    }
}

Storage *lowering_allocate(Lowering *lowering, const MlirValue *buffer, MlirValue *initial) {
    Editor *editor = &lowering->editor;
    if (!initial) {
        initial = edit_add_result(editor, edit_named(editor, "tensor.empty", (MlirValueList){0}),
                                  buffer->type->memory->contents);
    }
    Storage *storage = NEW(editor->arena, Storage);
    storage->cell = edit_cell(editor, initial);
    *lowering_binding(lowering, buffer) = (Binding){.storage = storage};
    return storage;
}

const Type *lowering_contents(const Operation *op, int operand) {
    return operand_type(op, operand)->memory->contents;
}

bool lowering_check_buffers(const Operation *op, int first, int count) {
    for (int i = first; i < first + count; i++) {
        const Memory *memory = operand_type(op, i)->memory;
        REQUIRE(memory && memory->contents, "operand %d is %s, but must be a buffer of known rank",
                i, type_text(op, operand_type(op, i)));
    }
    return true;
}

static bool any_is_buffer(MlirValueList values) {
    FOR_EACH (value, values) {
        if ((*value)->type->memory) {
            return true;
        }
    }
    return false;
}

static bool needs_lowering(const Operation *op) {
    bool needs = has_trait(op, TRAIT_BUFFERS) || lhlo_owns(op) || any_is_buffer(op->results);
    FOR_EACH (region, op->regions) {
        needs |= any_is_buffer((*region)->arguments);
        for (int i = 0; i < (*region)->operations.count && !needs; i++) {
            needs = needs_lowering((*region)->operations.items[i]);
        }
    }
    return needs;
}

static void lower_operation(Lowering *lowering, const Operation *op);

bool lowering_inline(Lowering *lowering, const Operation *op, const Region *region) {
    int count = region->operations.count;
    bool ends = count > 0 && has_trait(region->operations.items[count - 1], TRAIT_TERMINATOR);
    for (int i = 0; i < count - ends; i++) {
        lower_operation(lowering, region->operations.items[i]);
    }
    CHECK(op->module->report.status == STATUS_OK);
    REQUIRE(ends, "a region must end with a terminator");
    return true;
}

void lowering_copy_region(Lowering *lowering, Operation *copy, const Region *region) {
    Editor *editor = &lowering->editor;
    Region *outer = edit_open_region(editor, copy);
    if (any_is_buffer(region->arguments)) {
        edit_unsupported(editor, "whose region takes buffers: write it over tensors");
    }
    FOR_EACH (argument, region->arguments) {
        MlirValue *value = edit_value(editor, (*argument)->type);
        *lowering_binding(lowering, *argument) = (Binding){value};
        PUSH(editor->arena, &editor->region->arguments, value);
    }
    FOR_EACH (op, region->operations) {
        lower_operation(lowering, *op);
    }
    editor->region = outer;
}

static void copy_operation(Lowering *lowering, const Operation *op) {
    Editor *editor = &lowering->editor;
    if (any_is_buffer(op->operands) || any_is_buffer(op->results)) {
        edit_unsupported(editor, "on buffers: write it over tensors, or in LHLO");
        return;
    }
    Operation *copy = edit_operation(editor, op->definition,
                                     lowering_read_operands(lowering, op, 0, op->operands.count));
    copy->attributes = op->attributes;
    FOR_EACH (region, op->regions) {
        lowering_copy_region(lowering, copy, *region);
    }
    FOR_EACH (result, op->results) {
        *lowering_binding(lowering, *result) =
            (Binding){edit_add_result(editor, copy, (*result)->type)};
    }
}

// The callee, if the operation calls a function over buffers.
static const Operation *callee_to_inline(const Operation *op) {
    const Attribute *name = has_trait(op, TRAIT_CALL) ? mlir_find(op->attributes, "callee") : NULL;
    const Operation *callee =
        name && name->text ? mlir_find_function(op->module, name->text) : NULL;
    return callee && needs_lowering(callee) ? callee : NULL;
}

static bool inline_call(Lowering *lowering, const Operation *op, const Region *body) {
    Arena *arena = lowering->editor.arena;
    REQUIRE(mlir_type_lists_agree(mlir_value_types(arena, op->operands),
                                  mlir_value_types(arena, body->arguments)),
            "its operands are not what the function takes");
    Binding *outer = lowering->frame;
    Binding *inner = NEW_ARRAY(arena, Binding, body->frame_size);
    for (int i = 0; i < op->operands.count; i++) {
        inner[body->arguments.items[i]->id] = outer[op->operands.items[i]->id];
    }
    lowering->frame = inner;
    bool lowered = lowering_inline(lowering, op, body);
    lowering->frame = outer;
    CHECK(lowered);
    MlirValueList returned = mlir_region_yields(body);
    REQUIRE(mlir_type_lists_agree(mlir_value_types(arena, op->results),
                                  mlir_value_types(arena, returned)),
            "its results are not what the function returns");
    for (int i = 0; i < returned.count; i++) {
        outer[op->results.items[i]->id] = inner[returned.items[i]->id];
    }
    return true;
}

static void lower_operation(Lowering *lowering, const Operation *op) {
    const Operation *outer = lowering->editor.origin;
    if (edit_enter(&lowering->editor, op)) {
        const Operation *callee = callee_to_inline(op);
        if (callee) {
            inline_call(lowering, op, callee->regions.items[0]);
        } else if (has_trait(op, TRAIT_BUFFERS)) {
            if (mlir_verify_counts(op)) {
                ((const Lowerer *)op->definition->detail)->lower(lowering, op);
            }
        } else if (lhlo_owns(op) && !op->definition) {
            lhlo_lower_plain(lowering, op);
        } else if (has_trait(op, TRAIT_FUNCTION | TRAIT_MODULE)) {
            mlir_invalid(op, "it must be at the top level of a module");
        } else {
            copy_operation(lowering, op);
        }
    }
    edit_leave(&lowering->editor, outer);
}

static void bind_arguments(Lowering *lowering, MlirValueList arguments) {
    Editor *editor = &lowering->editor;
    FOR_EACH (argument, arguments) {
        const Memory *memory = (*argument)->type->memory;
        MlirValue *value =
            edit_value(editor, memory && memory->contents ? memory->contents : (*argument)->type);
        value->name = (*argument)->name;
        Storage *port = NEW(editor->arena, Storage);
        *lowering_binding(lowering, *argument) = (Binding){value};
        if (memory) {
            port = lowering_allocate(lowering, *argument, memory->write_only ? NULL : value);
        }
        port->argument = value;
        port->order = -1;
        PUSH(editor->arena, &lowering->ports, port);
    }
}

static void mark_used(const Region *region, bool *used) {
    FOR_EACH (op, region->operations) {
        FOR_EACH (operand, (*op)->operands) {
            used[(*operand)->id] = true;
        }
        FOR_EACH (inner, (*op)->regions) {
            mark_used(*inner, used);
        }
    }
}

static void choose_arguments(Lowering *lowering) {
    Editor *editor = &lowering->editor;
    bool *used = NEW_ARRAY(editor->arena, bool, editor->value_count);
    mark_used(editor->body, used);
    editor->body->arguments = lowering->push_constants;
    FOR_EACH (port, lowering->ports) {
        if (!(*port)->cell || used[(*port)->argument->id]) {
            PUSH(editor->arena, &editor->body->arguments, (*port)->argument);
        }
    }
}

static bool check_returned(const Operation *function, const Operation *op) {
    Arena *arena = op->module->arena;
    TypeList declared = mlir_function_type(function)->results;
    REQUIRE(mlir_type_lists_agree(mlir_value_types(arena, op->operands), declared),
            "the function is declared to return %s", mlir_types_text(arena, declared));
    return true;
}

static Operation lower_function(const Operation *function) {
    const Region *body = function->regions.items[0];
    Lowering lowering = {edit_start(function), function,
                         NEW_ARRAY(function->module->arena, Binding, body->frame_size)};
    Editor *editor = &lowering.editor;
    bind_arguments(&lowering, body->arguments);
    hal_add_push_constants(&lowering, mlir_integer_or(function, "push_constants", 0));
    if (!lowering_inline(&lowering, function, body)) {
        return *function;
    }
    const Operation *terminator = body->operations.items[body->operations.count - 1];
    check_returned(function, terminator);
    MlirValueList results =
        lowering_read_operands(&lowering, terminator, 0, terminator->operands.count);
    FOR_EACH (port, lowering.ports) {
        if ((*port)->written) {
            PUSH(editor->arena, &results, edit_read(editor, (*port)->cell));
        }
    }
    edit_finish(editor, results);
    choose_arguments(&lowering);
    return edit_function(editor, function);
}

void buffers_lower(Module *module) {
    // Calls are inlined from the source, so no function changes until all are lowered.
    Operation *lowered = NEW_ARRAY(module->arena, Operation, module->functions.count);
    for (int i = 0; i < module->functions.count; i++) {
        const Operation *function = module->functions.items[i];
        bool lowers = module->report.status == STATUS_OK && needs_lowering(function);
        lowered[i] = lowers ? lower_function(function) : *function;
    }
    for (int i = 0; i < module->functions.count; i++) {
        *module->functions.items[i] = lowered[i];
    }
}
