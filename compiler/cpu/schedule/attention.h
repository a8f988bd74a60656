// Attention on a CPU. A thread takes a tile of queries and walks the keys in blocks: it scores a
// block, takes it into each query's running softmax, and adds up its values. Scratch holds the
// tile's queries and states and one block, whatever the number of keys.
//
// attention_plan.c plans a kernel. attention_prefill.c has the method for many queries,
// attention_decode.c the one for a few, and attention.c what they share.
#pragma once

#include "compiler/cpu/schedule/machine.h"
#include "compiler/graph/attention.h"
#include "compiler/schedule/schedule.h"

enum { MOST_ATTENTION_SUMS = 16, MOST_STAGED_MASKS = 2 };

// A matrix of f32 in scratch. Both count elements.
typedef struct {
    const Expr *start, *pitch;
} Panel;

typedef struct {
    const Node *stage;
    int lanes;
    bool decodes;
    int64_t block_keys;
    int group; // queries of a register tile
    // Its other side. Decoding: keys, and then vectors of channels. Otherwise, keys or channels.
    int score_tile, value_tile;
    int64_t most_groups; // of a tile
    const Expr *groups, *tile_groups, *query_tiles;
    bool keys_transposed, values_transposed; // in memory, neighbouring keys are neighbours
    bool prefetches;                         // the next block, where there are many queries
    // Parts of the score that lie along the keys in memory, and are transposed a block at a time.
    ExprList masks;

    Panel queries, sums, maxima, totals, scores;
    Panel keys, values, staged[MOST_STAGED_MASKS]; // not in decoding
    Panel spare;
    const Expr *bounds; // of i64: each group's first key and end
} CpuAttention;

Schedule cpu_attention_schedule(const Executable *executable, const Machine *machine,
                                Chooser *chooser);

// One tile, as it is being emitted.
typedef struct {
    Lowering *lowering;
    ExprPool *pool;
    Kernel *kernel;
    const CpuAttention *plan;
    const Memory *scratch, *bounds;
    const Expr *batch, *first_group, *groups;
} AttentionTile;

void attention_emit_tiles(Lowering *lowering, const Schedule *schedule);
void attention_emit_prefill(const AttentionTile *tile);
void attention_emit_decode(const AttentionTile *tile);

// The address of an element of row `line`.
const Expr *panel_at(const AttentionTile *tile, Panel panel, const Expr *line, const Expr *offset);
// The same panel from another row on.
Panel panel_from(const AttentionTile *tile, Panel panel, const Expr *row);
Value attention_load(const AttentionTile *tile, const Expr *address, int lanes);
void attention_store(const AttentionTile *tile, const Expr *address, Value value);
Value attention_splat(const AttentionTile *tile, double number);
// Sets the first `rows` of a panel.
void attention_fill(const AttentionTile *tile, Panel panel, const Expr *rows, double number);
// exp(score - maximum).
Value attention_weight(const AttentionTile *tile, Value score, Value maximum);
// Works a number out once. It lies below `extent`.
const Expr *attention_let(const AttentionTile *tile, const Expr *number, const Expr *extent);
// The number of a group's first query.
const Expr *attention_first_query(const AttentionTile *tile, const Expr *group);

// A point of one of the stage's expressions. What it does not depend on may be NULL.
typedef struct {
    const Expr *query, *key;
    const Expr *feature; // along the depth, or the channels
} AttentionPoint;

const Expr *attention_at(const AttentionTile *tile, const Expr *expr, AttentionPoint point);
// The same as a vector of f32, which is zero where the lowering's mask is false.
Value attention_vector(const AttentionTile *tile, const Expr *expr, AttentionPoint point);
// The load that a key or a value takes its elements from, or NULL.
const Expr *attention_source(ExprPool *pool, const Node *stage, const Expr *factor);

// Goes along `extent` elements: `width` vectors at a time, then the whole vectors that are left,
// and then one under the lowering's mask. The caller emits a body for each vector_loop_next.
typedef struct {
    const Expr *extent;
    int width;
    int phase;
    bool is_open;
    const Expr *first; // element of this body
    int count;         // its vectors
} VectorLoop;

bool vector_loop_next(const AttentionTile *tile, VectorLoop *loop);
// The first element of one of the body's vectors, and the element of each lane.
const Expr *vector_loop_start(const AttentionTile *tile, const VectorLoop *loop, int vector);
const Expr *vector_loop_lanes(const AttentionTile *tile, const VectorLoop *loop, int vector);

// Fetches what `factor` has at the place of vector `number` of a loop's body, once for each line.
void attention_prefetch(const AttentionTile *tile, const Expr *factor, const Expr *key,
                        const VectorLoop *loop, int number);
// Copies a query, a key or a value to `address`, in whole vectors. With `first_key`, the copy runs
// along `extent` keys from that one, and not along the features.
void attention_copy_row(const AttentionTile *tile, const Expr *expr, AttentionPoint point,
                        const Expr *first_key, const Expr *extent, const Expr *address);
// Each opens a loop over the rows of a group, and returns the row's query. The first runs past the
// last query, which then repeats, and the second stops there.
const Expr *attention_for_queries(const AttentionTile *tile, const Expr *group, const Expr **row);
const Expr *attention_for_results(const AttentionTile *tile, const Expr *group, const Expr **row);
// Copies a group's queries to the rows of a panel.
void attention_copy_queries(const AttentionTile *tile, const Expr *group, Panel panel);
// Stores the results of one query, whose sums are a row at `sums`.
void attention_store_row(const AttentionTile *tile, const Expr *query, const Expr *sums,
                         Value total, Value maximum);

// Keys from `first` on.
typedef struct {
    const Expr *first, *count;
} KeyBlock;

// Finds the keys that each group needs, and opens the loop over the blocks that hold any.
KeyBlock attention_for_blocks(const AttentionTile *tile);
// Opens a branch that is taken if a group needs some of the block, and returns those keys.
KeyBlock attention_if_needed(const AttentionTile *tile, const Expr *group, KeyBlock block);
// Key `number` of a block. Past the last key of all, that one repeats.
const Expr *attention_key(const AttentionTile *tile, KeyBlock block, const Expr *number);
