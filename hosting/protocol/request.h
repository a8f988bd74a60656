// An inference request of the Open Inference Protocol, with Triton's extensions for binary tensors
// and for classification.
//
//   body = JSON {bytes of each input that has a binary_data_size, in the order of "inputs"}
#pragma once

#include "base/arena_start.h"
#include "base/value.h"
#include "hosting/protocol/interface.h"

// The header that says where the JSON of a body ends, if tensors follow it.
#define JSON_LENGTH_HEADER "Inference-Header-Content-Length"

// Of the JSON, not counting the inputs' data.
enum { REQUEST_ENVELOPE_LIMIT_BYTES = 1 << 20 };

typedef struct {
    int port;
    bool is_binary;
    int64_t classes; // 0, or how many of the greatest elements stand for each last axis
} WantedOutput;

// Start it as {0}, and do not move it.
typedef struct {
    ArenaStart start;
    Arena arena;
    json_t *json;
    json_t *id;               // in `json`; NULL if there is none
    LIST(NamedTensor) inputs; // in the model's order; they suit its ports
    LIST(WantedOutput) outputs;
} InferenceRequest;

// `json_length` is the header's text, or NULL. The request may point into `body`.
Status inference_request_parse(const Interface *interface, Bytes body, const char *json_length,
                               InferenceRequest *request, Error *error);
void InferenceRequest_release(InferenceRequest *request);
