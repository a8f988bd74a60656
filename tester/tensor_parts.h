// A test's tensors on their way through the farm. Their elements are laid end to end, each tensor
// at a multiple of 64 bytes, and cut into parts of CHUNK_BYTES. Their types travel apart.
#pragma once

#include "artifacts/message.h"
#include "base/file.h"
#include "base/host_tensor.h"

// An item is NULL where there is no tensor.
typedef LIST(const HostTensor *) TensorList;

// A list with each type's text, or null.
json_t *tensor_parts_types(TensorList tensors);
int64_t tensor_parts_count(TensorList tensors);

// Each moves one part, which is the message's only attachment.
typedef Status PartSender(void *context, int64_t number, Message *part, Error *error);
typedef Status PartFetcher(void *context, int64_t number, Message *part, Error *error);

Status tensor_parts_send(TensorList tensors, PartSender *send, void *context, Error *error);

// Start it as {0}.
typedef struct {
    TensorList tensors;
    MappedFile file;
    Arena arena;
} FetchedTensors;

// Writes the parts to a new file at `path`, and maps it. The caller removes it.
Status tensor_parts_fetch(const json_t *types, PartFetcher *fetch, void *context, const char *path,
                          FetchedTensors *fetched, Error *error);
void FetchedTensors_release(FetchedTensors *fetched);
