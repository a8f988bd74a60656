// How each block format chooses the numbers that stand for a block of floats.
#pragma once

#include "compiler/graph/block_format.h"

BlockRounding round_q8_0, round_q4_0, round_q4_k;

// Sets `codes` from -127 to 127, and returns their scale.
float round_to_int8(const float *values, int64_t count, int8_t *codes);
