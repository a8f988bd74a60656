// The CPU's schedule for a matrix product or a convolution that pass_pack gave a register tile.
//
// Its domain is batch dimensions, then row dimensions, then the columns. The left factor is the
// same along a row, and the right one down a column. A panel is one register tile's columns.
#pragma once

#include "compiler/cpu/schedule/machine.h"
#include "compiler/cpu/schedule/tiling.h"

typedef struct {
    Node *stage;
    const Machine *machine;
    int lanes;
    int first_row; // the first of the row dimensions
    const Expr *rows, *columns;
    const Expr *row_tiles;
    // If not NULL, only so many tiles have their full height, and the rest are one row shorter.
    const Expr *tall_tiles;
    int64_t group; // register tiles that share a part of a panel while it is in cache
    Tiling steps;  // into those parts
    Shape blocks;  // the batch, the groups and the panels
    double block_cost;
    const Expr *prefetched; // the right factor's load, if its next part is worth fetching early
    int lone_streams;       // if not 0, a dynamic number of rows has code of its own for being 1
    bool ragged; // the last panel runs past the columns, into the padding that packing gave it
    int64_t scratch_bytes;
} Contraction;

int contraction_first_row(const Node *stage);
// The load that the right factor starts from, or NULL.
const Expr *contraction_right_load(const Node *stage);
// With `shared`, its blocks are for several threads.
Contraction contraction_plan(Graph *graph, const Machine *machine, Node *stage, bool shared);
// Its sums are kept at `scratch_offset`.
void contraction_emit(Lowering *lowering, const Contraction *plan, const Tiling *tiling,
                      const Expr *tile, const Expr *scratch_offset);
