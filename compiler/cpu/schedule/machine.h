// The machine model of a CPU: all that its schedules assume of the hardware. Cache sizes are
// budgets that the processors of each level meet, not those of any one machine.
#pragma once

#include "artifacts/target.h"
#include "compiler/graph/graph.h"

enum { CACHE_LINE_BYTES = 64, MAX_LANES = 16, MAX_INTERLEAVE = 4 };
enum { MAX_STREAMS = 4 }; // that any model may ask for

typedef struct {
    int vector_bytes;
    int registers;
    bool cheap_masks;
    bool fused_multiply_add;
    int64_t cache_bytes; // of the second level, that one operand may fill
    // Each row of a register tile keeps a vector of its next elements: see lane_loads.h.
    bool rows_in_lanes;
    // Each row of a register tile may need a general register for its address, and rows that lie
    // whole pages apart must all fit one set of the first level of cache.
    int tile_rows;
    int multiplies, loads; // that start in a cycle
    // Multiply-adds that are under way at once: those that start in a cycle, times their latency.
    int multiply_adds;
    int byte_window_vectors;  // of channels, that a block of windows over bytes takes
    int additions;            // independent sums that hide the latency of an addition
    int prefetch_bytes;       // how far ahead of its use a stream is fetched
    int streams;              // memory gives more when one thread reads so many places at once
    int run_bytes;            // and in runs at least this long
    int64_t last_cache_bytes; // an operand that is read again and again mostly stays, up to this
    // In cycles:
    double step_cycles;      // for a register tile's loop to count and fetch ahead
    double streamed_cycles;  // for a vector to come in from memory
    double scattered_cycles; // for an element that is stored alone
    // In rough instructions:
    int parallel_cost;   // less work than this stays on the calling thread
    int task_cost;       // the work that a thread takes at a time
    int unrolled_cost;   // the most that an unrolled loop should come to
    int division_cost;   // of a vector of positions
    int horizontal_cost; // of folding a vector's lanes into one
} Machine;

const Machine *machine_of(const Target *target);
// Whether a node's lanes have 64 bits and not 32: it has such a fold, or a result of f64.
bool has_wide_lanes(const Node *node);
int machine_lanes(const Machine *machine, const Node *node);
// For how many vectors at once to work out a formula with these parts. That is more than one if it
// is a long chain, which alone would leave the processor waiting.
int machine_interleave(const ExprList *parts);
// The most rows of a register tile that is this many vectors wide, and the cycles of one step of
// one.
int machine_tile_rows(const Machine *machine, const Node *node, int vectors);
double machine_tile_cycles(const Machine *machine, int rows, int vectors);
// The same for a tile that multiplies its rows in pairs: see paired_bytes.h.
int machine_paired_rows(const Machine *machine, int vectors);
double machine_paired_cycles(const Machine *machine, int rows, int vectors);
// Whether tiles one row shorter are worth their code, as a way to fit any number of rows.
bool machine_mixes_heights(const Machine *machine, int rows, int vectors, int64_t steps);
// Into how many equal streams to cut so many steps, if there are registers for `most`.
int machine_streams(int64_t steps, int64_t most);
