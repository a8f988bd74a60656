// All that the graph of a language model depends on. As JSON, it is the model's canonical source:
//
//   {"decoder": MODEL_TYPE, SETTING: VALUE..., "windows": [SIZE...],
//    "weights": {NAME: [ELEMENT_TYPE or BLOCK_FORMAT, SIZE...]...}}
//
// It has no tokenizer, context length or rotary frequency, so models that differ only in those and
// in their weights' values share their kernels.
#pragma once

#include "compiler/graph/block_format.h"
#include "compiler/import/language/family.h"

enum {
    MAX_DECODER_LAYERS = 1024,
    MAX_DECODER_SIZE = 1 << 24, // of any axis of a weight
    MAX_HEADS = 4096,           // also of the size of one
    MAX_EXPERTS = 4096,
    MAX_WEIGHT_RANK = 3,
};

// A model has the first of these, and at most one of the others.
typedef enum {
    ROTARY_USUAL,
    ROTARY_LOCAL, // for the layers with a window
    ROTARY_LONG,  // for sequences past the context that the model was first trained for
    ROTARY_COUNT,
} RotaryKind;

// The name of the weight that has the angle of each pair of features at position 1.
const char *rotary_weight_name(RotaryKind kind);

typedef struct {
    const char *name;
    const BlockFormat *format; // NULL if it is plain floats
    TensorType type;           // of its values
    Bytes data;                // none in a canonical source
} DecoderWeight;

typedef struct {
    const Family *family;
    bool from_gguf;
    int64_t width, heads, kv_heads, head_size;
    double epsilon;                          // of its norms
    double attention_scale;                  // of scores
    double attention_cap, logit_cap;         // what tanh keeps those within; 0 for no limit
    double rotary_scale, local_rotary_scale; // of the sines and cosines
    bool gelu;                               // or else SiLU
    int64_t chosen_experts;                  // for each token
    bool normalizes_experts;                 // the shares of those add up to 1
    bool half_cache;                         // keys and values are kept in f16
    bool rounds_activations; // for float weights too, as those are to be rounded to blocks
    // For each layer: how many keys a query sees, its own among them; 0 for all before it.
    LIST(int64_t) windows;
    LIST(DecoderWeight) weights;
} Decoder;

// How the bytes of a weight are typed in a build: for a block format, as rows of ui8.
TensorType decoder_stored_type(const DecoderWeight *weight);

bool decoder_is_source(Bytes file);
// It sorts the weights by name.
Status decoder_write(Arena *arena, Decoder *decoder, Bytes *source, Error *error);
// Checks each setting's range. decoder_import checks that they and the weights fit each other.
Status decoder_read(Arena *arena, Bytes source, Decoder *decoder, Error *error);
