#include "hosting/protocol/inflation.h"

#include <strings.h>
#define ZLIB_CONST
#include <zlib.h>

enum { STEP_BYTES = 256 << 10, EITHER_HEADER = 32 };

typedef z_stream Inflater;

static void Inflater_release(Inflater *inflater) {
    inflateEnd(inflater);
}

Status body_inflate(const char *encoding, Bytes packed, RoomMaker *make_room, void *context,
                    Buffer *plain, Error *error) {
    if (strcasecmp(encoding, "gzip") != 0 && strcasecmp(encoding, "deflate") != 0) {
        return FAIL(error, STATUS_INVALID, "a Content-Encoding must be gzip or deflate");
    }
    SCOPED(Inflater) inflater = {.next_in = packed.data, .avail_in = (uInt)packed.size};
    int outcome = inflateInit2(&inflater, MAX_WBITS + EITHER_HEADER);
    while (outcome == Z_OK) {
        TRY(make_room(context, STEP_BYTES, error));
        inflater.next_out = buffer_extend(plain, STEP_BYTES);
        TRY(buffer_status(plain, error));
        inflater.avail_out = STEP_BYTES;
        outcome = inflate(&inflater, Z_NO_FLUSH);
        plain->size -= inflater.avail_out;
        plain->data[plain->size] = 0;
    }
    if (outcome == Z_MEM_ERROR) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    return outcome == Z_STREAM_END && inflater.avail_in == 0
               ? STATUS_OK
               : FAIL(error, STATUS_INVALID, "the body is not %s, or is cut short", encoding);
}
