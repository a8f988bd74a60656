// The state of lowering one function, which the files of this folder share.
#pragma once

#include "compiler/import/buffers/buffers.h"
#include "compiler/import/linalg/linalg.h"
#include "compiler/import/mlir/edit.h"

// Memory with contents of its own.
typedef struct {
    MlirValue *cell;
    MlirValue *argument; // its first contents, if a caller may give them
    bool written;
    int64_t order; // among the function's arguments and results
} Storage;

// What a value of the source stands for: a plain value, or some of a storage.
typedef struct {
    MlirValue *value;
    Storage *storage;
    const Operation *cast; // that made it a view; NULL for the storage as it is
    MlirValueList layout;  // what that took besides the buffer
} Binding;

typedef struct {
    Editor editor;
    const Operation *function;
    Binding *frame; // by the id of a value of the function in hand
    LIST(Storage *) ports;
    MlirValueList push_constants;
} Lowering;

// The `detail` of an operation with TRAIT_BUFFERS. It runs once the counts hold, and returns false
// after reporting a fault.
typedef struct {
    bool (*lower)(Lowering *lowering, const Operation *op);
} Lowerer;

#define LOWERED(name, operands, results, regions, syntax, function, ...) \
    {name,                                                               \
     operands,                                                           \
     results,                                                            \
     regions,                                                            \
     syntax,                                                             \
     .traits = TRAIT_BUFFERS,                                            \
     .detail = &(const Lowerer){function},                               \
     __VA_ARGS__}

// lowering.c
Binding *lowering_binding(const Lowering *lowering, const MlirValue *value);
// What a buffer holds, and any other value itself.
MlirValue *lowering_read(Lowering *lowering, const MlirValue *value);
MlirValueList lowering_read_operands(Lowering *lowering, const Operation *op, int first, int count);
void lowering_write(Lowering *lowering, const MlirValue *buffer, MlirValue *contents);
// Binds `buffer` to new memory that holds `initial`, or zeros if that is NULL.
Storage *lowering_allocate(Lowering *lowering, const MlirValue *buffer, MlirValue *initial);
// Lowers all but the terminator into the editor's region. False if there was a fault.
bool lowering_inline(Lowering *lowering, const Operation *op, const Region *region);
// Gives `copy` a region like this one over plain values.
void lowering_copy_region(Lowering *lowering, Operation *copy, const Region *region);
// That `count` operands from `first` are buffers of known rank.
bool lowering_check_buffers(const Operation *op, int first, int count);
// The type of the tensor that such an operand holds.
const Type *lowering_contents(const Operation *op, int operand);

// lhlo.c: an operation of LHLO that has no row, and does what MHLO's of the same name does.
bool lhlo_owns(const Operation *op);
bool lhlo_lower_plain(Lowering *lowering, const Operation *op);
bool lhlo_lower_copy(Lowering *lowering, const Operation *op);

// views.c
bool view_lower_cast(Lowering *lowering, const Operation *op);
void view_parse_cast(Parser *parser, Operation *op);
MlirValue *view_read(Lowering *lowering, const Binding *view);
void view_write(Lowering *lowering, const Binding *view, MlirValue *contents);
// The same bytes as a tensor of this static type.
MlirValue *view_reinterpret(Lowering *lowering, MlirValue *contents, const Type *type);

typedef enum { CAST_STATIC, CAST_DYNAMIC, CAST_RESHAPE } CastKind;

// hal.c: gives the function at least this many.
void hal_add_push_constants(Lowering *lowering, int64_t count);
