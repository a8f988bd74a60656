// Weighs the ways to run a contraction on a CPU: its columns, its register tile, and what it packs.
#pragma once

#include "compiler/cpu/schedule/machine.h"
#include "compiler/passes/look_ups.h"

// How a weight is packed for the product that has the most rows, and so for the others too.
typedef struct {
    int64_t rows;
    int columns;        // of a panel; 0 if each product chooses for itself
    const Expr *extent; // of the dimension that is cut into panels
} SharedPacking;

typedef struct {
    Graph *graph;
    const Machine *machine;
    const Target *target;
    // By tensor id: the block that defines it and, if that is a loop's, the one that has the loop.
    const Block **homes;
    Block **outsides;
    const SharedPacking *packings; // NULL, or by the id of a weight
    PackedMatrices *packed;        // so far
} Packer;

// One way to run a contraction.
typedef struct {
    int column; // the dimension
    const Expr *left, *right;
    uint32_t row_dimensions;
    int64_t rows;
    int64_t fitted_rows; // a static number that divides the rows, the typical number of a few, or 0

    Tile tile;
    int shared_panel; // if not 0, the columns of a panel, of which the tile may take several
    bool spare_panel; // shared panels end in one of zeros, so that more widths of tile fit them
    // If not 0, each run of so many of a panel's columns lies with the same run of all other
    // panels. A tile then reads several streams from memory, and the next tile goes on with each.
    int stream_columns;
    bool packs;
    bool hoists;   // the right factor is the same in each trip of a loop, and is packed before it
    bool picks;    // it is picked from a stack of weights, all of which are packed ahead
    bool reused;   // one of those, or it is the same in each call
    bool wasteful; // it would copy in every call what few rows use
    double cycles;
} Choice;

// False if the node is no contraction, or runs better with no tile. `best` starts as {0}.
bool pack_choose(const Packer *packer, const Node *node, Choice *best);

// Whether columns of this extent, cut into such panels, lie in memory as the packing's do.
bool packing_serves(SharedPacking packing, const Expr *extent);
// The largest tensor that a factor reads. NULL if it is no weight, nor picked from some.
const Tensor *largest_weight(ExprPool *pool, const Expr *factor);

const Expr *without_conversions(const Expr *factor);
// Whether the factor is a load, converted or not, that runs along `counter` in memory.
bool is_contiguous_load(ExprPool *pool, const Expr *factor, const Expr *counter);
