// Unpacks an ONNX file's protocol buffer.
#pragma once

#include <onnx.pb-c.h>

#include "base/arena.h"
#include "base/buffer.h"

// The message lives in the arena. A tensor's `raw` is not set: `raw_offset` and `raw_bytes` say
// where in the file it lies. A file that is cut short, malformed or nested too deep is refused.
Status onnx_unpack(Arena *arena, Bytes file, Onnx__Model **message, Error *error);
// The same, for only what the file says about itself.
Status onnx_unpack_declared(Arena *arena, Bytes file, Onnx__DeclaredModel **message, Error *error);
