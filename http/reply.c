// Replies: whole ones, streams, and ranges of either. A stream holds about as much as its peer
// takes in a quarter of a second, so all streams together hold what the network carries in that
// time.
#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/integer.h"
#include "base/stopwatch.h"
#include "http/exchange.h"

static const double SEGMENT_SECONDS = 0.25;

enum {
    LEAST_SEGMENT_BYTES = 128 << 10,
    LARGE_SEGMENT_BYTES = 4 << 20, // a peer that takes these gets whatever its stream reads
    SEGMENT_GROWTH = 4,
    // Buffers on the way make any peer look fast for this much, so until then segments do not grow.
    BUFFERED_BYTES = 512 << 10,
    // While streams hold less than this, a new one starts with a large segment.
    TRUSTING_BYTES = 24 << 20,
    BLOCK_BYTES = 128 << 10,
    RESUMABLE_BYTES = 8 << 10,
    SPOOLED_BYTES = 1 << 20,
};

void http_add_reply_header(HttpExchange *exchange, const char *name, const char *value) {
    buffer_append(&exchange->reply.headers, name, strlen(name) + 1);
    buffer_append(&exchange->reply.headers, value, strlen(value) + 1);
}

// Takes "bytes=FIRST-" and "bytes=FIRST-LAST". A server may ignore any other form.
static bool parse_range(const char *text, int64_t *first, int64_t *last) {
    static const char UNIT[] = "bytes=";
    if (!text || strncmp(text, UNIT, strlen(UNIT)) != 0 || !isdigit((uint8_t)text[strlen(UNIT)])) {
        return false;
    }
    char *end = NULL;
    *first = strtoll(text + strlen(UNIT), &end, 10);
    if (*end++ != '-') {
        return false;
    }
    *last = isdigit((uint8_t)*end) ? strtoll(end, &end, 10) : INT64_MAX;
    return !*end && *last >= *first;
}

// Narrows a reply of all its bytes to the range that was asked for.
static void choose_range(HttpExchange *exchange, const char *tag) {
    Reply *reply = &exchange->reply;
    char text[128];
    snprintf(text, sizeof text, "\"%s\"", tag);
    http_add_reply_header(exchange, MHD_HTTP_HEADER_ETAG, text);
    http_add_reply_header(exchange, MHD_HTTP_HEADER_ACCEPT_RANGES, "bytes");
    const char *condition = http_header(exchange, MHD_HTTP_HEADER_IF_RANGE);
    int64_t first = 0;
    int64_t last = 0;
    if (!parse_range(http_header(exchange, MHD_HTTP_HEADER_RANGE), &first, &last) ||
        (condition && strcmp(condition, text) != 0)) {
        return;
    }
    last = smaller(last, reply->bytes - 1);
    if (first > last) {
        snprintf(text, sizeof text, "bytes */%" PRId64, reply->bytes);
        reply->code = MHD_HTTP_RANGE_NOT_SATISFIABLE;
        reply->bytes = 0;
    } else {
        snprintf(text, sizeof text, "bytes %" PRId64 "-%" PRId64 "/%" PRId64, first, last,
                 reply->bytes);
        reply->code = MHD_HTTP_PARTIAL_CONTENT;
        reply->first = first;
        reply->bytes = last - first + 1;
    }
    http_add_reply_header(exchange, MHD_HTTP_HEADER_CONTENT_RANGE, text);
}

static void begin_reply(HttpExchange *exchange, int code, const char *type, int64_t bytes) {
    exchange->reply.code = code;
    exchange->reply.bytes = bytes;
    http_add_reply_header(exchange, MHD_HTTP_HEADER_CONTENT_TYPE, type);
    http_add_reply_header(exchange, "X-Content-Type-Options", "nosniff");
}

static void count_segment(HttpExchange *exchange) {
    Reply *reply = &exchange->reply;
    exchange->server->segment_bytes += (int64_t)reply->segment.size - reply->counted_bytes;
    reply->counted_bytes = (int64_t)reply->segment.size;
}

// Past the memory that the service allows, it waits for its peer in a file. If that cannot be
// written, it stays in memory.
static void hold_large_reply(HttpExchange *exchange) {
    Reply *reply = &exchange->reply;
    count_segment(exchange);
    if (exchange->server->segment_bytes > exchange->server->service.reply_bytes) {
        reply->spool = exchange_spool(exchange, buffer_bytes(&reply->segment));
    }
    if (reply->spool >= 0) {
        Buffer_release(&reply->segment);
        count_segment(exchange);
    }
}

void http_reply(HttpExchange *exchange, int code, const char *type, Buffer *body) {
    Reply *reply = &exchange->reply;
    begin_reply(exchange, code, type, (int64_t)body->size);
    reply->segment = *body;
    *body = (Buffer){0};
    if (code == MHD_HTTP_OK && reply->bytes > RESUMABLE_BYTES &&
        strcmp(exchange->method, MHD_HTTP_METHOD_GET) == 0) {
        Digest digest = digest_of(buffer_bytes(&reply->segment));
        choose_range(exchange, digest_text(&digest).text);
    }
    if (reply->bytes > SPOOLED_BYTES) {
        hold_large_reply(exchange);
    }
}

// Replaces the segment with the one after it.
static Status read_segment(HttpExchange *exchange, Error *error) {
    Reply *reply = &exchange->reply;
    reply->segment_offset += (int64_t)reply->segment.size;
    buffer_clear(&reply->segment);
    int64_t wanted =
        smaller(reply->room_bytes, reply->first + reply->bytes - reply->segment_offset);
    TRY(reply->stream.read(reply->stream.context, reply->segment_offset, wanted, &reply->segment,
                           error));
    TRY(buffer_status(&reply->segment, error));
    if (reply->room_bytes < LARGE_SEGMENT_BYTES &&
        (int64_t)reply->segment.capacity > 2 * reply->room_bytes + 1) {
        Buffer kept = {0};
        buffer_append(&kept, reply->segment.data,
                      (size_t)smaller((int64_t)reply->segment.size, reply->room_bytes));
        Buffer_release(&reply->segment);
        reply->segment = kept;
    }
    count_segment(exchange);
    reply->segment_read = stopwatch_seconds();
    return buffer_status(&reply->segment, error);
}

Status http_reply_with_stream(HttpExchange *exchange, const char *type, const HttpStream *stream,
                              Error *error) {
    Reply *reply = &exchange->reply;
    begin_reply(exchange, MHD_HTTP_OK, type, stream->bytes);
    choose_range(exchange, stream->tag);
    reply->stream = *stream;
    exchange->wait.pool = &exchange->server->bulk_work;
    reply->segment_offset = reply->first;
    // Counted beforehand, so that streams that begin together do not all find room.
    reply->counted_bytes = smaller(reply->bytes, LARGE_SEGMENT_BYTES);
    bool trusted =
        atomic_fetch_add(&exchange->server->segment_bytes, reply->counted_bytes) < TRUSTING_BYTES;
    reply->room_bytes = trusted ? LARGE_SEGMENT_BYTES : LEAST_SEGMENT_BYTES;
    return reply->bytes > 0 ? read_segment(exchange, error) : STATUS_OK;
}

static void read_next_segment(Task *task) {
    HttpExchange *exchange = (HttpExchange *)task;
    Reply *reply = &exchange->reply;
    double rate = (double)reply->segment.size / (stopwatch_seconds() - reply->segment_read);
    bool proven =
        reply->segment_offset + (int64_t)reply->segment.size - reply->first > BUFFERED_BYTES;
    double most =
        (double)smaller((proven ? SEGMENT_GROWTH : 1) * reply->room_bytes, LARGE_SEGMENT_BYTES);
    reply->room_bytes = (int64_t)fmax(LEAST_SEGMENT_BYTES, fmin(rate * SEGMENT_SECONDS, most));
    // A peer that asks for the rest is told the cause.
    Error ignored;
    reply->failed = read_segment(exchange, &ignored) != STATUS_OK;
    exchange_resume(exchange);
}

static ssize_t take_block(void *context, uint64_t position, char *block, size_t most) {
    HttpExchange *exchange = context;
    Reply *reply = &exchange->reply;
    if (reply->failed) {
        return MHD_CONTENT_READER_END_WITH_ERROR;
    }
    int64_t start = reply->first + (int64_t)position - reply->segment_offset;
    int64_t bytes = smaller((int64_t)most, (int64_t)reply->segment.size - start);
    if (bytes <= 0) {
        return exchange_hand_over(exchange, read_next_segment) ? 0
                                                               : MHD_CONTENT_READER_END_WITH_ERROR;
    }
    memcpy(block, reply->segment.data + start, (size_t)bytes);
    exchange->server->sent_bytes += bytes;
    return bytes;
}

static struct MHD_Response *create_response(HttpExchange *exchange) {
    Reply *reply = &exchange->reply;
    if (reply->stream.read && (int64_t)reply->segment.size < reply->bytes) {
        return microhttpd.create_response_from_callback((uint64_t)reply->bytes, BLOCK_BYTES,
                                                        take_block, exchange, NULL);
    }
    exchange->server->sent_bytes += reply->bytes;
    if (reply->spool < 0) {
        const uint8_t *start =
            buffer_bytes(&reply->segment).data + reply->first - reply->segment_offset;
        return microhttpd.create_response_from_buffer((size_t)reply->bytes, (void *)start,
                                                      MHD_RESPMEM_PERSISTENT);
    }
    struct MHD_Response *response = microhttpd.create_response_from_fd_at_offset64(
        (uint64_t)reply->bytes, reply->spool, (uint64_t)reply->first);
    reply->spool = response ? -1 : reply->spool;
    return response;
}

enum MHD_Result reply_send(HttpExchange *exchange) {
    const Reply *reply = &exchange->reply;
    struct MHD_Response *response = reply->headers.failed ? NULL : create_response(exchange);
    if (!response) {
        return MHD_NO;
    }
    const char *end = buffer_text(&reply->headers) + reply->headers.size;
    for (const char *name = buffer_text(&reply->headers); name < end;) {
        const char *value = name + strlen(name) + 1;
        microhttpd.add_response_header(response, name, value);
        name = value + strlen(value) + 1;
    }
    enum MHD_Result result =
        microhttpd.queue_response(exchange->connection, (unsigned)reply->code, response);
    microhttpd.destroy_response(response);
    return result;
}

void reply_release(HttpExchange *exchange) {
    Reply *reply = &exchange->reply;
    Buffer_release(&reply->headers);
    Buffer_release(&reply->segment);
    exchange->server->segment_bytes -= reply->counted_bytes;
    if (reply->spool >= 0) {
        close(reply->spool);
    }
    *reply = (Reply){.spool = -1};
}
