// Works out a model's rotary frequencies, under each way to stretch them over a longer context.
#pragma once

#include "compiler/import/language/config.h"

// Beside transformers' rope parameters: a number that each frequency is divided by, as llama.cpp
// stores Llama 3's, and one that the sines and cosines are multiplied by.
#define ROPE_DIVISORS "#divisors"
#define ROPE_MAGNITUDE "#magnitude"

// Adds the weights of RotaryKind to a decoder that has its head size, and sets its rotary scales.
Status frequencies_add(Arena *arena, const Config *config, Decoder *decoder);
