// A model as a decoder: which of its ports is which, and a call that continues some sequences. The
// ports have the names that ONNX Runtime GenAI and Optimum give them.
#pragma once

#include "runner/library/generate/kv_cache.h"

typedef struct DecoderInput DecoderInput;

// Start it as {0}.
typedef struct {
    Arena arena;
    CroftModel *model;
    DecoderInput *roles; // for each input
    CacheTypes cache_types;
    int logits; // the number of that result
    int64_t vocabulary;
    bool appends; // its cache comes back longer; otherwise each token is written at its position
    bool has_mask;
    bool takes_long_context;
    CroftTensor *inputs, *results;
    bool *donated;
} Decoder;

// The part of a call for one row of the cache.
typedef struct {
    const int32_t *tokens;
    int64_t past; // how many positions of the row come before them
    bool long_context;
} DecoderRow;

typedef struct {
    KvCache *cache; // with room for the new tokens
    const DecoderRow *rows;
    int row_count;
    int64_t length; // of each row's tokens
    bool wants_logits;
} DecoderCall;

// STATUS_INVALID, with the reason, if the model is no decoder.
Status decoder_open(Decoder *decoder, CroftModel *model, Error *error);
// Whether one call can continue rows of different lengths. It may call the model to find out.
bool decoder_shares_calls(Decoder *decoder);
// The logits stay on the device, as [rows, positions, vocabulary], until the next call.
Status decoder_call(Decoder *decoder, const DecoderCall *call, const CroftTensor **logits,
                    Error *error);
void Decoder_release(Decoder *decoder);
