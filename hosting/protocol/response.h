// The response to an inference request, which has the same form: see request.h.
#pragma once

#include "hosting/protocol/request.h"

// `results` has an entry for each of the model's outputs, and needs only those that are wanted.
// `json_bytes` is where the body's JSON ends, or 0 if no output is binary.
Status inference_response_encode(const Interface *interface, const InferenceRequest *request,
                                 const NamedTensor *results, Buffer *body, size_t *json_bytes,
                                 Error *error);
// Whether that takes only microseconds.
bool inference_response_is_brief(const InferenceRequest *request, const NamedTensor *results);
