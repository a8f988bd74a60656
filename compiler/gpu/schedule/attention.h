// Attention on a GPU. A workgroup takes a tile of queries and walks the keys in blocks: it scores a
// block, takes it into each query's running softmax, and adds up its values.
//
// attention.c has the method for many queries, in which both products are tiled as a GEMM is,
// attention_matrices.c that for 16-bit floats, and attention_decode.c the one for a few queries.
#pragma once

#include "compiler/gpu/schedule/contraction.h"
#include "compiler/graph/attention.h"
#include "compiler/schedule/schedule.h"

// A kernel takes up to this many keys times their depth, within its limit of loop trips.
enum { GPU_KEY_ELEMENTS = 1 << 22 };

Schedule gpu_attention_schedule(const Executable *executable, const Target *target,
                                const GpuMachine *machine, Chooser *chooser);
Schedule gpu_decode_schedule(const Executable *executable, const GpuMachine *machine,
                             Chooser *chooser);
// False if the stage is not for cooperative matrices, or the chooser declines them.
bool gpu_matrix_attention_schedule(const Executable *executable, const Target *target,
                                   const GpuMachine *machine, Chooser *chooser, Schedule *schedule);

Memory *attention_local(Kernel *kernel, int64_t words);
// exp(score - maximum).
Value attention_weigh(Kernel *kernel, Value score, Value maximum);
// Finds the first key that any of `count` queries needs, and the end of those. It uses two words of
// `scratch` for each query, which are free again afterwards.
void attention_tile_bounds(Lowering *lowering, const Node *stage, const Memory *scratch,
                           const Expr *batch, const Expr *first_query, int count, Value bounds[2]);
// Opens the loop over the blocks that hold the keys from `first` to `end`, and returns the block.
const Expr *attention_for_range(Lowering *lowering, const Node *stage, int block_keys, Value first,
                                Value end);
