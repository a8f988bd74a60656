// Reads the GGUF container, versions 2 and 3. All numbers are little-endian.
//
//   file   = "GGUF" version:u32 tensors:u64 keys:u64 (text type:u32 value){keys} tensor{tensors}
//            padding data
//   tensor = name:text rank:u32 size:u64{rank} type:u32 offset:u64     (the innermost size first)
//   text   = length:u64 bytes
//   value  = number | text | type:u32 length:u64 value{length}
#pragma once

#include <jansson.h>

#include "compiler/import/language/decoder.h"

enum {
    GGUF_MAX_TENSORS = 1 << 16,
    GGUF_MAX_KEYS = 1 << 16,
    GGUF_MAX_VALUES = 1 << 22, // in all of a file's arrays
    GGUF_MAX_HEADER_BYTES = 256 << 20,
};

typedef struct {
    json_t *metadata;            // an object, by key
    LIST(DecoderWeight) tensors; // their data lies in the file
} Gguf;

bool gguf_is_file(Bytes file);
// Start `gguf` as {0}, and release it after a failure too.
Status gguf_read(Arena *arena, Bytes file, Gguf *gguf, Error *error);
void Gguf_release(Gguf *gguf);
