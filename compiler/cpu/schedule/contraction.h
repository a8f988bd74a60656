// The CPU's schedule for a matrix product or a convolution that pass_pack gave a register tile.
//
// Its domain is batch dimensions, then row dimensions, then the columns. The left factor is the
// same along a row, and the right one down a column. A panel is one register tile's columns.
#pragma once

#include "compiler/cpu/schedule/machine.h"
#include "compiler/cpu/schedule/tiling.h"

typedef struct {
    // It is worked out straight from the registers, with a copy of its code for each.
    bool direct;
    int together; // the registers whose instructions then take turns
    // Or else from the stored sums, for so many rows by vectors at a time.
    int rows, vectors;
    bool peels; // where panels are ragged, whole ones have code of their own
} Epilogue;

// Where the right factor is quantised in blocks.
typedef struct {
    int spilled_rows; // a tile of this many rows or more keeps its states in scratch
    int partial_sums; // a small one takes turns among this many sums of floats
    // If not 0, a group of tiles shares operands that are unpacked into scratch. Each step of the
    // loops has this many for each vector of columns, with the scales.
    int unpacked_vectors;
} QuantizedTile;

// Where the left factor is copied into scratch: see left_block.h.
typedef struct {
    const Expr *element; // NULL if it is not; else what is copied, with `runs` for steps
    Shape runs;          // a row, whose last dimension lies together in memory
    const Expr *center;  // NULL, or what is then taken from each byte: see centered_bytes.h
    // In elements: of a vector, of a row in whole vectors, and from one row to the next.
    int lanes;
    int64_t length, pitch;
    int64_t offset, end; // in bytes of scratch
} LeftBlock;

typedef struct {
    Node *stage; // with the register tile that was chosen
    int lanes;
    int first_row; // the first of the row dimensions
    const Expr *rows, *columns;
    const Expr *row_tiles;
    // If not NULL, only so many tiles have their full height, and the rest are one row shorter.
    const Expr *tall_tiles;
    int64_t group; // register tiles that share a block of the steps of a panel while it is in cache
    Tiling steps;  // into those blocks
    // Neighbouring panels that take each block of the steps in turn. A GEMV whose matrix is not
    // packed then reads long runs of a few of its rows.
    int64_t panel_group;
    Shape blocks; // the batch, the groups of rows and those of panels
    // The groups of rows come before the batch. In a grouped convolution the batch lies along a
    // row, and threads that shared it out would write the same cache lines.
    bool rows_first;
    double block_cost;
    int64_t least_task_blocks; // that a thread should take at a time
    const Expr *prefetched;    // the right factor's load, if its next block is worth fetching early
    int prefetch_bytes;        // ahead of its use, if it is used once
    int gemv_streams;          // if not 0, a dynamic number of rows has code of its own for being 1
    bool ragged; // the last panel runs past the columns, into the padding that packing gave it
    QuantizedTile quantized;
    LeftBlock left;
    Epilogue epilogue;
    int64_t sum_count; // the sums that it keeps in scratch; a quantised tile has its own after them
    int64_t scratch_bytes;
} Contraction;

// The load that the right factor starts from, or NULL.
const Expr *contraction_right_load(const Node *stage);
// With `shared`, its blocks are for several threads.
Contraction contraction_plan(Graph *graph, const Machine *machine, Node *stage, bool shared,
                             Chooser *chooser);
// Its sums are kept at `scratch_offset`.
void contraction_emit(Lowering *lowering, const Contraction *plan, const Tiling *tiling,
                      const Expr *tile, const Expr *scratch_offset);
