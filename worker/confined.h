// The inside of a sandbox: it gives up its privileges, and runs the jobs that arrive on a socket.
#pragma once

#include "base/buffer.h"

enum { CONFINED_SOCKET = 3 };

// Each way, a message follows its length.
typedef uint32_t FrameLength;

// Fills in the length, for which `wire` starts with room.
void confined_frame(Buffer *wire);
// Ends the process when the socket closes. It returns only if it could not start.
Status confined_serve(int64_t memory_bytes, Error *error);
