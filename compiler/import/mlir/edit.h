// Builds a new body for a function, for the steps that turn one form of a program into another.
//
// What it builds may hold cells: variables that are read and written anywhere, also from within
// loops and branches. edit_finish turns them into plain values.
#pragma once

#include "compiler/import/mlir/importer.h"

// Start it with edit_start.
typedef struct {
    Module *module;
    Arena *arena;
    Region *body;
    Region *region;          // where new operations go
    const Operation *origin; // whose name and place they take
    int value_count;
    int operation_count;
    int depth;
} Editor;

Editor edit_start(const Operation *function);
// Bracket the copying of an operation. False if work has stopped, or goes past a limit.
bool edit_enter(Editor *editor, const Operation *op);
void edit_leave(Editor *editor, const Operation *outer);
// Reports "unsupported ..." at the origin.
void edit_unsupported(Editor *editor, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

MlirValue *edit_value(Editor *editor, const Type *type);
MlirValue *edit_add_result(Editor *editor, Operation *op, const Type *type);
// These append an operation, with a copy of `operands`.
Operation *edit_operation(Editor *editor, const OpDefinition *definition, MlirValueList operands);
Operation *edit_named(Editor *editor, const char *name, MlirValueList operands);
MlirValue *edit_result(Editor *editor, const OpDefinition *definition, MlirValueList operands,
                       const Type *type);
// Adds a region to `op`, where new operations then go. Returns where they went before.
Region *edit_open_region(Editor *editor, Operation *op);

MlirValue *edit_cell(Editor *editor, MlirValue *initial);
MlirValue *edit_read(Editor *editor, MlirValue *cell);
void edit_write(Editor *editor, MlirValue *cell, MlirValue *value);

// Ends the body by returning `results`, and removes its cells.
void edit_finish(Editor *editor, MlirValueList results);
// `function` with the finished body, and with the type that this has.
Operation edit_function(Editor *editor, const Operation *function);

#define VALUES(...)                                \
    ((MlirValueList){(MlirValue *[]){__VA_ARGS__}, \
                     sizeof((MlirValue *[]){__VA_ARGS__}) / sizeof(MlirValue *)})
