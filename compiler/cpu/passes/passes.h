// The passes that only a CPU has. cpu/pipeline.c lists them in order.
#pragma once

#include "compiler/passes/passes.h"

// Shortens the way from sums to bytes: one multiplier, tables, and cheaper rounding.
Pass pass_requantize;
// Has a pooling compute the short convolution that it reads.
Pass pass_pooled_products;
// Runs 3x3 convolutions with fewer products, unless their image has outliers.
Pass pass_winograd;
// Splits long reductions with few results, so that every thread has work.
Pass pass_split_for_threads;
// Chooses each contraction's register tile, and lays its operands out for it.
Pass pass_pack;
// Works out ahead what a layer of bytes needs for each channel.
Pass pass_byte_parameters;
// Turns weights and splits reductions, so that the other nodes load whole vectors.
Pass pass_vectors;
// Marks the loops that run as one kernel.
Pass pass_small_loops;
