// Cuts a nest of loops into tiles of consecutive points.
#pragma once

#include "compiler/schedule/chooser.h"
#include "compiler/schedule/lower.h"

// A tile is one point of the dimensions before `split`, `length` points along that one, and all of
// those after it.
typedef struct {
    Shape shape;
    int split; // -1: there is one tile
    int64_t length;
    bool opens_when_empty; // its first tile is opened even if it has none
} Tiling;

Tiling tiling_whole(Shape shape);
// Tiles of about `points` points.
Tiling tiling_of(Shape shape, int64_t points);
// Decides on the points of a tile, up to `most`.
Tiling tiling_choose(ExprPool *pool, Chooser *chooser, const char *name, Tiling guess,
                     int64_t most);
const Expr *tiling_count(ExprPool *pool, const Tiling *tiling);
// How many points a full tile has, as expr_estimate sees it.
int64_t tiling_points(const Tiling *tiling);
// The position of a tile's first point.
const Expr **tiling_start(ExprPool *pool, const Tiling *tiling, const Expr *tile);

// Opens the loops over one tile, fills in the position, and returns how many loops to close.
int tiling_open(Lowering *lowering, const Tiling *tiling, const Expr *tile, const Expr **position);
// The same for only the first `rank` dimensions.
int tiling_open_outer(Lowering *lowering, const Tiling *tiling, const Expr *tile, int rank,
                      const Expr **position);
void tiling_close(Lowering *lowering, int loops);
