// The table of back ends: one row for each family of targets. The rest of the compiler reads a
// target's row, and never asks which family it is.
#pragma once

#include "compiler/passes/specialize.h"
#include "compiler/schedule/schedule.h"

// What the passes that join nodes into kernels may make, and what that gains.
typedef struct {
    // Bindings of a kernel after fusing, merging and grouping, unless the target has a limit.
    int fused_bindings, merged_bindings, grouped_bindings;
    // If more than that, those of a product of integers with its many scales and zero points.
    int requantized_bindings;
    // Doing this much work a few times over costs less than a dispatch.
    int64_t free_work;
    // Padding is checked once for a whole tile, and not at each read.
    bool pads_tiles;
    // The most that a fold with no identity, such as an argmax, may cost for each step.
    int most_ordered_fold_cost;
    // A product stores runs of at least so many neighbouring columns, or takes no epilogue.
    int least_epilogue_run;
    // The memory for what lies between the stages of one row, and whether its size must be static.
    int64_t row_bytes;
    bool static_rows;
    // NULL, or whether a node runs well as a stage of a kernel with this many rows.
    bool (*suits_rows)(Graph *graph, const Target *target, const Node *node, const Expr *rows);
} FusionLimits;

// How one class of device is compiled for, whatever its instructions.
typedef struct {
    const NamedPass *passes;      // after the general ones; the list ends in {0}
    const RowBucket *row_buckets; // by rising number of rows; the list ends in {0}
    FusionLimits fusion;
    // Kernels that touch different memory run at the same time.
    bool overlaps_kernels;
    Scheduler *schedule;
} Pipeline;

extern const Pipeline CPU_PIPELINE, GPU_PIPELINE;

typedef enum { EMITTER_LLVM, EMITTER_SPIRV } EmitterKind;

typedef struct {
    const Pipeline *pipeline;
    EmitterKind emitter;
    InstructionSet (*instructions)(const Target *target);
} Backend;

const Backend *backend_of(const Target *target);
const Pipeline *pipeline_of(const Target *target);

// A form that an emitter gives a kernel in, by the name that a Listener hears, and the ending of
// its file.
typedef struct {
    const char *stage;
    const char *ending;
} Listing;

// Those of a target's emitter, in order. The last is "variant", and then comes {0}.
const Listing *backend_listings(const Target *target);
