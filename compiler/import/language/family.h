// The families of language models that croft builds graphs for, and what their files call each
// weight.
#pragma once

#include "base/error.h"

// Who wrote a model's files.
typedef enum { ORIGIN_TRANSFORMERS, ORIGIN_GGUF, ORIGIN_COUNT } Origin;

// Which layers attend to a window, where a model's settings do not list them.
typedef enum {
    WINDOW_NOWHERE,
    WINDOW_EVERYWHERE,
    WINDOW_IN_LAST_LAYERS, // from max_window_layers on
    WINDOW_ALTERNATING,    // in all but the last of each sliding_window_pattern layers
} WindowRule;

typedef struct {
    // As config.json's model_type, and as a GGUF's architecture. The latter is NULL where llama.cpp
    // writes the family as another.
    const char *names[ORIGIN_COUNT];
    // A JSON object, with the value that transformers gives each setting that a model leaves out.
    const char *defaults;
    WindowRule window;
    // NULL, or the model_type of a model that also sees, and has this one as its text_config.
    const char *multimodal;

    bool permuted;         // llama.cpp reorders queries and keys, so that neighbours turn together
    bool head_norms;       // each head of the queries and the keys has an RMS norm
    bool output_norms;     // so have the results of attention and of the feed-forward network
    bool norms_add_one;    // to their weights; llama.cpp adds it when it writes them
    bool scales_embedding; // by the root of its width
    bool local_rotary;     // the layers with a window have rotary frequencies of their own
    bool experts;
    // A GGUF does not hold the scale of attention's scores. Models of this many layers take it from
    // the width over the number of heads, and others from the size of a head.
    int layers_scaled_by_width;
} Family;

// STATUS_UNSUPPORTED, with the names that there are, if no family has this one.
Status family_find(Origin origin, const char *name, const Family **family, Error *error);

typedef enum {
    PART_EMBEDDING,
    PART_FINAL_NORM,
    PART_LOGITS,
    // The rest are in each layer.
    PART_ATTENTION_NORM,
    PART_QUERY,
    PART_KEY,
    PART_VALUE,
    PART_QUERY_KEY_VALUE,
    PART_QUERY_NORM,
    PART_KEY_NORM,
    PART_ATTENTION_OUTPUT,
    PART_ATTENTION_OUTPUT_NORM,
    PART_NETWORK_NORM,
    PART_NETWORK_INPUT_NORM, // takes its place where there are output norms
    PART_NETWORK_OUTPUT_NORM,
    PART_ROUTER,
    // The four parts of a feed-forward network, and then the same of all experts, stacked.
    PART_GATE,
    PART_UP,
    PART_GATE_UP,
    PART_DOWN,
    PART_EXPERT_GATE,
    PART_EXPERT_UP,
    PART_EXPERT_GATE_UP,
    PART_EXPERT_DOWN,
} Part;

typedef struct {
    char text[96];
} PartName;

// `suffix` is "weight" or "bias".
PartName part_name(Origin origin, Part part, int layer, const char *suffix);
