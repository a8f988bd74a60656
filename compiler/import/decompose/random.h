// The counter-based generators of Salmon and others, "Parallel random numbers: as easy as 1, 2, 3",
// with their bits laid out in a tensor as XLA lays them out.
#pragma once

#include "compiler/import/decompose/builder.h"

// `state` is a vector of 64-bit integers: the key, then the counter. Both return the next state,
// and then a tensor of this shape whose elements' bits are random.
TensorList build_threefry(Builder *builder, Tensor *state, ElementType type, Integers dims);
TensorList build_philox(Builder *builder, Tensor *state, ElementType type, Shape shape);
