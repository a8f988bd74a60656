// The CPU's schedule for any stage: its domain as a nest of loops over small blocks of points.
#pragma once

#include "compiler/cpu/schedule/folding.h"
#include "compiler/cpu/schedule/vectors.h"

enum { MAX_TRANSPOSED_LOADS = 4, MAX_SEGMENTS = 12 };

// A block is `rows` points along `row_dimension`. With vectors across the domain it is also
// `columns` vectors wide; with vectors across the steps, each row has that many states.
typedef struct {
    Node *stage;

    Vectors vectors;
    int row_dimension; // -1 if there is none
    int rows, columns;
    int64_t row_spacing; // long rows are taken far apart, so that each is a stream from memory
    uint32_t unrolled;   // dimensions that a block covers whole
    ExprList transposed; // loads that are read along the rows, and turned in registers
    uint32_t prefetched; // those of them that are fetched ahead
    bool interleaved;    // the instructions of a map's points take turns: see machine_interleave
    bool always_masked;  // every vector has a mask, so the last of a row needs no code of its own
    bool has_interior;   // windows that lie inside their image have code of their own
    bool walks;          // its steps end early: see walk.h
    Unrolling unrolling; // of the steps
    Shape blocks;        // how many there are along each dimension
    double block_cost;
    // The last dimension's blocks run in several loops, which end at these, so that most need not
    // test which side of a concatenation or a padding they are on.
    int64_t segment_ends[MAX_SEGMENTS];
    int segment_count;
} Nest;

Nest nest_plan(Graph *graph, const Machine *machine, Node *stage, Chooser *chooser);
int nest_block_extent(const Nest *nest, int dimension);
// Emits one tile of the nest's blocks.
void nest_emit(Lowering *lowering, const Nest *nest, const Tiling *tiling, const Expr *tile);

// The blocks, from the position of their first point.
void nest_emit_reduction(Lowering *lowering, const Nest *nest, const Expr **origin);
void nest_emit_transposition(Lowering *lowering, const Nest *nest, const Expr **origin);
// Transposes as many vectors as each has lanes, in place.
void transpose_vectors(Kernel *kernel, Value *vectors, int lanes);
// A copy of `indices` in which `offset` is added to one of them.
const Expr **nest_shifted(Lowering *lowering, const Node *stage, const Expr *const *indices,
                          int dimension, const Expr *offset);
