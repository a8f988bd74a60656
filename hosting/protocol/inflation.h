// A request's body that came compressed.
#pragma once

#include "base/buffer.h"

// Hears how many more bytes are about to be used, and may refuse them.
typedef Status RoomMaker(void *context, int64_t bytes, Error *error);

// `encoding` is a Content-Encoding: gzip or deflate.
Status body_inflate(const char *encoding, Bytes packed, RoomMaker *make_room, void *context,
                    Buffer *plain, Error *error);
