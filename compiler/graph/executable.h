// An executable: one fused kernel in canonical form, with no names, locations or weights.
#pragma once

#include "compiler/graph/graph.h"

typedef enum {
    CONTROL_FOR,   // what follows runs `value` times, which `symbol` counts from 0
    CONTROL_WHILE, // it runs for as long as `value` holds
    CONTROL_IF,    // it runs if `value` holds
    CONTROL_END,   // of the innermost of those three that is open
    CONTROL_LET,   // from here on, `symbol` stands for what `value` is now
} ControlKind;

// The control flow of an executable that is a whole loop. Its stages run one after another, have no
// rows, and may read what any of them wrote.
typedef struct {
    ControlKind kind;
    int stage;                  // the number of stages before it
    const Expr *value, *symbol; // the constant 0 where there is none
} Control;

typedef LIST(Control) Controls;

// Its stages are flattened compute or scatter nodes: they hold loads and no reads, and store
// values[N] into results[N] at position[0] where the guard holds. Guards make every access safe.
//
// The stages run in order for each of `rows`, which are independent. Where there are several
// stages, dimension 0 of every domain is the row (even if its extent is 1), and a stage reads only
// what earlier stages wrote for the same row. A single stage has 1 row, and no such dimension.
//
// On a CPU, stages may be tiled contractions. Then dimensions 0 and 1 together are the row, `rows`
// is the extent of the first, and a right factor is the same all along the second.
typedef struct {
    Graph *graph; // owns the expressions; its body lists the stages
    const Expr *rows;
    Controls controls; // CPU only
    // Tensors of rank 1, whose ids count up through `bindings` and then `locals`. A binding's size
    // is 0 unless it is bound in segments; a local's is its size for one row.
    TensorList bindings;
    TensorList locals;
    int scalar_count; // symbols 0 and up are the dispatch's scalars
    // NULL, or the record that replaces the cost model's schedule: see schedule/settings.h.
    const char *schedule;
} Executable;

// How many dimensions of each stage are the row: 0, 1 or 2.
int stages_row_rank(Node *const *stages, int count);
// Whether a stage stores into the tensor. A scatter updates its results in place.
bool executable_writes(const Executable *executable, const Tensor *tensor);
// How many consecutive views hold a binding: all but the last are `binding_bytes` long. It is more
// than 1 only where a tensor is past the target's limit.
int executable_segments(const Tensor *binding, int64_t binding_bytes);

void executable_print(const Executable *executable, Buffer *text);
Status executable_parse(Arena *arena, Bytes text, Executable *executable, Error *error);
