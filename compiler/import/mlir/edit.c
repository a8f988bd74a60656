#include "compiler/import/mlir/edit.h"

#include <stdio.h>

static const OpDefinition CREATE_CELL = {"create_cell"};
static const OpDefinition READ_CELL = {"read_cell"};
static const OpDefinition WRITE_CELL = {"write_cell"};

// How a cell passes through the operations that may write one in their regions: as one more result,
// which the regions from `first_writer` on yield. A loop and its regions also take it.
typedef struct {
    const char *name;
    bool loops;
    int first_writer;
} Passage;

static const Passage PASSAGES[] = {
    {"stablehlo.while", true, 1}, {"scf.for", true}, {"scf.while", true},
    {"stablehlo.case"},           {"stablehlo.if"},  {"scf.if"},
    {"scf.index_switch"},
};

Editor edit_start(const Operation *function) {
    Region *body = NEW(function->module->arena, Region);
    return (Editor){function->module, function->module->arena, body, body, function};
}

bool edit_enter(Editor *editor, const Operation *op) {
    Report *report = &editor->module->report;
    editor->origin = op;
    editor->depth++;
    if (report->status == STATUS_OK &&
        (editor->depth > MAX_CALL_DEPTH || ++editor->operation_count > MAX_OPERATIONS)) {
        report_add(report, STATUS_TOO_LARGE, op->at, NULL,
                   "with its calls inlined, the function is past the limit of %d operations, "
                   "nested %d deep",
                   MAX_OPERATIONS, MAX_CALL_DEPTH);
    }
    return report->status == STATUS_OK;
}

void edit_leave(Editor *editor, const Operation *outer) {
    editor->origin = outer;
    editor->depth--;
}

void edit_unsupported(Editor *editor, const char *format, ...) {
    char message[ERROR_MESSAGE_BYTES / 4];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    report_add(&editor->module->report, STATUS_UNSUPPORTED, editor->origin->at, NULL,
               "unsupported %s %s", editor->origin->name, message);
}

MlirValue *edit_value(Editor *editor, const Type *type) {
    MlirValue *value = NEW(editor->arena, MlirValue);
    *value = (MlirValue){.type = type, .id = editor->value_count++};
    return value;
}

MlirValue *edit_add_result(Editor *editor, Operation *op, const Type *type) {
    MlirValue *value = edit_value(editor, type);
    value->op = op;
    PUSH(editor->arena, &op->results, value);
    return value;
}

Operation *edit_operation(Editor *editor, const OpDefinition *definition, MlirValueList operands) {
    const Operation *origin = editor->origin;
    Operation *op = NEW(editor->arena, Operation);
    *op = (Operation){editor->module, definition,       origin->name, origin->at,
                      origin->place,  origin->location, origin->id};
    FOR_EACH (operand, operands) {
        PUSH(editor->arena, &op->operands, *operand);
    }
    editor->module->traits |= definition ? definition->traits : 0;
    PUSH(editor->arena, &editor->region->operations, op);
    return op;
}

Operation *edit_named(Editor *editor, const char *name, MlirValueList operands) {
    return edit_operation(editor, mlir_find_definition(name), operands);
}

MlirValue *edit_result(Editor *editor, const OpDefinition *definition, MlirValueList operands,
                       const Type *type) {
    return edit_add_result(editor, edit_operation(editor, definition, operands), type);
}

Region *edit_open_region(Editor *editor, Operation *op) {
    Region *outer = editor->region;
    editor->region = NEW(editor->arena, Region);
    PUSH(editor->arena, &op->regions, editor->region);
    return outer;
}

MlirValue *edit_cell(Editor *editor, MlirValue *initial) {
    return edit_result(editor, &CREATE_CELL, VALUES(initial), initial->type);
}

MlirValue *edit_read(Editor *editor, MlirValue *cell) {
    return edit_result(editor, &READ_CELL, VALUES(cell), cell->type);
}

void edit_write(Editor *editor, MlirValue *cell, MlirValue *value) {
    edit_operation(editor, &WRITE_CELL, VALUES(cell, value));
}

typedef struct {
    Editor *editor;
    // By id: what a cell holds now, and what a read of one came to.
    MlirValue **contents;
    const void **listed_by; // for a cell, the last list of written cells that it is in
} Promotion;

// Lists the cells that the region writes and that exist outside it.
static void list_written(Promotion *promotion, const Region *region, const void *list_name,
                         MlirValueList *cells) {
    FOR_EACH (each, region->operations) {
        MlirValue *cell = (*each)->definition == &WRITE_CELL ? (*each)->operands.items[0] : NULL;
        if (cell && promotion->contents[cell->id] && promotion->listed_by[cell->id] != list_name) {
            promotion->listed_by[cell->id] = list_name;
            PUSH(promotion->editor->arena, cells, cell);
        }
        FOR_EACH (inner, (*each)->regions) {
            list_written(promotion, *inner, list_name, cells);
        }
    }
}

static const Passage *find_passage(const Operation *op) {
    for (size_t i = 0; i < COUNT_OF(PASSAGES); i++) {
        if (op->definition == mlir_find_definition(PASSAGES[i].name)) {
            return &PASSAGES[i];
        }
    }
    return NULL;
}

static void promote_region(Promotion *promotion, Region *region);

static void append_contents(Promotion *promotion, MlirValueList cells, MlirValueList *values) {
    FOR_EACH (cell, cells) {
        PUSH(promotion->editor->arena, values, promotion->contents[(*cell)->id]);
    }
}

static void pass_cells_through(Promotion *promotion, Operation *op, const Passage *passage,
                               MlirValueList cells) {
    Editor *editor = promotion->editor;
    MlirValueList before = {0};
    append_contents(promotion, cells, &before);
    if (passage->loops) {
        append_contents(promotion, cells, &op->operands);
    }
    for (int number = 0; number < op->regions.count; number++) {
        Region *region = op->regions.items[number];
        for (int i = 0; i < cells.count; i++) {
            MlirValue *start = before.items[i];
            if (passage->loops) {
                start = edit_value(editor, cells.items[i]->type);
                PUSH(editor->arena, &region->arguments, start);
            }
            promotion->contents[cells.items[i]->id] = start;
        }
        promote_region(promotion, region);
        int count = region->operations.count;
        if (number >= passage->first_writer && count > 0) {
            append_contents(promotion, cells, &region->operations.items[count - 1]->operands);
        }
    }
    FOR_EACH (cell, cells) {
        promotion->contents[(*cell)->id] = edit_add_result(editor, op, (*cell)->type);
    }
}

static void promote_within(Promotion *promotion, Operation *op) {
    const Passage *passage = find_passage(op);
    MlirValueList cells = {0};
    for (int i = 0; i < op->regions.count; i++) {
        list_written(promotion, op->regions.items[i], op, &cells);
        if (cells.count && (!passage || i < passage->first_writer)) {
            promotion->editor->origin = op;
            edit_unsupported(promotion->editor,
                             "that changes a buffer or a feed in this region: do that in the body "
                             "of a loop, or in a branch");
            return;
        }
    }
    pass_cells_through(promotion, op, passage ? passage : &(Passage){0}, cells);
}

static void promote_region(Promotion *promotion, Region *region) {
    int kept = 0;
    FOR_EACH (each, region->operations) {
        Operation *op = *each;
        FOR_EACH (operand, op->operands) {
            bool was_read = (*operand)->op && (*operand)->op->definition == &READ_CELL;
            *operand = was_read ? promotion->contents[(*operand)->id] : *operand;
        }
        if (op->definition == &CREATE_CELL) {
            promotion->contents[op->results.items[0]->id] = op->operands.items[0];
        } else if (op->definition == &READ_CELL) {
            promotion->contents[op->results.items[0]->id] =
                promotion->contents[op->operands.items[0]->id];
        } else if (op->definition == &WRITE_CELL) {
            promotion->contents[op->operands.items[0]->id] = op->operands.items[1];
        } else {
            if (op->regions.count) {
                promote_within(promotion, op);
            }
            region->operations.items[kept++] = op;
        }
    }
    region->operations.count = kept;
}

void edit_finish(Editor *editor, MlirValueList results) {
    editor->region = editor->body;
    edit_named(editor, "func.return", results);
    if (editor->module->report.status == STATUS_OK) {
        Promotion promotion = {editor, NEW_ARRAY(editor->arena, MlirValue *, editor->value_count),
                               NEW_ARRAY(editor->arena, const void *, editor->value_count)};
        promote_region(&promotion, editor->body);
    }
    editor->body->frame_size = editor->value_count + 1;
}

Operation edit_function(Editor *editor, const Operation *function) {
    Arena *arena = editor->arena;
    Type *type = NEW(arena, Type);
    *type = (Type){TYPE_FUNCTION, .members = mlir_value_types(arena, editor->body->arguments),
                   .results = mlir_value_types(arena, mlir_region_yields(editor->body))};
    Attribute *type_attribute = NEW(arena, Attribute);
    *type_attribute = (Attribute){ATTRIBUTE_TYPE, .type = type};
    Operation edited = *function;
    edited.attributes = (EntryList){0};
    edited.regions = (__typeof__(edited.regions)){0};
    PUSH(arena, &edited.regions, editor->body);
    PUSH(arena, &edited.attributes, (Entry){"function_type", type_attribute});
    FOR_EACH (entry, function->attributes) {
        if (mlir_word_number("sym_name sym_visibility", entry->name) >= 0) {
            PUSH(arena, &edited.attributes, *entry);
        }
    }
    return edited;
}
