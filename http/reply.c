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

static const double PIECE_SECONDS = 0.25;

enum {
    LEAST_PIECE_BYTES = 128 << 10,
    LARGE_PIECE_BYTES = 4 << 20, // a peer that takes these gets whatever its stream reads
    PIECE_GROWTH = 4,
    // Buffers on the way make any peer look fast for this much, so until then pieces do not grow.
    BUFFERED_BYTES = 512 << 10,
    // While streams hold less than this, a new one starts with a large piece.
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

void http_reply(HttpExchange *exchange, int code, const char *type, Buffer *body) {
    Reply *reply = &exchange->reply;
    begin_reply(exchange, code, type, (int64_t)body->size);
    reply->piece = *body;
    *body = (Buffer){0};
    if (code == MHD_HTTP_OK && reply->bytes > RESUMABLE_BYTES &&
        strcmp(exchange->method, MHD_HTTP_METHOD_GET) == 0) {
        Digest digest = digest_of(buffer_bytes(&reply->piece));
        choose_range(exchange, digest_text(&digest).text);
    }
    // If that fails, the reply stays in memory.
    if (reply->bytes > SPOOLED_BYTES) {
        reply->spool = exchange_spool(exchange, buffer_bytes(&reply->piece));
    }
    if (reply->spool >= 0) {
        Buffer_release(&reply->piece);
    }
}

static void count_piece(HttpExchange *exchange) {
    Reply *reply = &exchange->reply;
    exchange->server->piece_bytes += (int64_t)reply->piece.size - reply->counted_bytes;
    reply->counted_bytes = (int64_t)reply->piece.size;
}

// Replaces the piece with the one after it.
static Status read_piece(HttpExchange *exchange, Error *error) {
    Reply *reply = &exchange->reply;
    reply->piece_offset += (int64_t)reply->piece.size;
    buffer_clear(&reply->piece);
    int64_t wanted = smaller(reply->room_bytes, reply->first + reply->bytes - reply->piece_offset);
    TRY(reply->stream.read(reply->stream.context, reply->piece_offset, wanted, &reply->piece,
                           error));
    TRY(buffer_status(&reply->piece, error));
    if (reply->room_bytes < LARGE_PIECE_BYTES &&
        (int64_t)reply->piece.capacity > 2 * reply->room_bytes + 1) {
        Buffer kept = {0};
        buffer_append(&kept, reply->piece.data,
                      (size_t)smaller((int64_t)reply->piece.size, reply->room_bytes));
        Buffer_release(&reply->piece);
        reply->piece = kept;
    }
    count_piece(exchange);
    reply->piece_read = stopwatch_seconds();
    return buffer_status(&reply->piece, error);
}

Status http_reply_with_stream(HttpExchange *exchange, const char *type, const HttpStream *stream,
                              Error *error) {
    Reply *reply = &exchange->reply;
    begin_reply(exchange, MHD_HTTP_OK, type, stream->bytes);
    choose_range(exchange, stream->tag);
    reply->stream = *stream;
    exchange->wait.pool = &exchange->server->bulk_work;
    reply->piece_offset = reply->first;
    // Counted beforehand, so that streams that begin together do not all find room.
    reply->counted_bytes = smaller(reply->bytes, LARGE_PIECE_BYTES);
    bool trusted =
        atomic_fetch_add(&exchange->server->piece_bytes, reply->counted_bytes) < TRUSTING_BYTES;
    reply->room_bytes = trusted ? LARGE_PIECE_BYTES : LEAST_PIECE_BYTES;
    return reply->bytes > 0 ? read_piece(exchange, error) : STATUS_OK;
}

static void read_next_piece(Task *task) {
    HttpExchange *exchange = (HttpExchange *)task;
    Reply *reply = &exchange->reply;
    double rate = (double)reply->piece.size / (stopwatch_seconds() - reply->piece_read);
    bool proven = reply->piece_offset + (int64_t)reply->piece.size - reply->first > BUFFERED_BYTES;
    double most =
        (double)smaller((proven ? PIECE_GROWTH : 1) * reply->room_bytes, LARGE_PIECE_BYTES);
    reply->room_bytes = (int64_t)fmax(LEAST_PIECE_BYTES, fmin(rate * PIECE_SECONDS, most));
    // A peer that asks for the rest is told the cause.
    Error ignored;
    reply->failed = read_piece(exchange, &ignored) != STATUS_OK;
    exchange_resume(exchange);
}

static ssize_t take_block(void *context, uint64_t position, char *block, size_t most) {
    HttpExchange *exchange = context;
    Reply *reply = &exchange->reply;
    if (reply->failed) {
        return MHD_CONTENT_READER_END_WITH_ERROR;
    }
    int64_t start = reply->first + (int64_t)position - reply->piece_offset;
    int64_t bytes = smaller((int64_t)most, (int64_t)reply->piece.size - start);
    if (bytes <= 0) {
        return exchange_hand_over(exchange, read_next_piece) ? 0
                                                             : MHD_CONTENT_READER_END_WITH_ERROR;
    }
    memcpy(block, reply->piece.data + start, (size_t)bytes);
    exchange->server->sent_bytes += bytes;
    return bytes;
}

static struct MHD_Response *create_response(HttpExchange *exchange) {
    Reply *reply = &exchange->reply;
    if (reply->stream.read && (int64_t)reply->piece.size < reply->bytes) {
        return microhttpd.create_response_from_callback((uint64_t)reply->bytes, BLOCK_BYTES,
                                                        take_block, exchange, NULL);
    }
    exchange->server->sent_bytes += reply->bytes;
    if (reply->spool < 0) {
        const uint8_t *start =
            buffer_bytes(&reply->piece).data + reply->first - reply->piece_offset;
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
    Buffer_release(&reply->piece);
    exchange->server->piece_bytes -= reply->counted_bytes;
    if (reply->spool >= 0) {
        close(reply->spool);
    }
    *reply = (Reply){.spool = -1};
}
