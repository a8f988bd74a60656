// What the files of http/ share. An event thread owns an exchange, except while its connection is
// suspended: then one task does, the parking, or whoever it was lent to.
#pragma once

#include <stdatomic.h>

#include "http/budget.h"
#include "http/microhttpd.h"
#include "http/server.h"

enum { ENDPOINT_LIMIT = 2, SMALL_BYTES = 64 << 10 };

struct HttpServer {
    HttpService service;
    struct MHD_Daemon *daemons[ENDPOINT_LIMIT];
    int endpoint_count;
    Pool brief_work, bulk_work;
    Parking *parking;
    Budget budget;
    ParkingQueue short_of_memory;
    _Atomic int64_t segment_bytes; // that all streams and large replies hold
    _Atomic int64_t sent_bytes;
    atomic_bool stopping;
    pthread_mutex_t mutex; // guards `suspended`
    pthread_cond_t resumed;
    int suspended;
};

typedef struct {
    Buffer bytes;
    int64_t announced_bytes, received_bytes;
    double admitted; // on the stopwatch
    int spool;       // holds what has come of a slow body; or -1
    int spool_errno;
} Body;

typedef struct {
    int code;             // 0 until there is a reply
    Buffer headers;       // names and values, each with a zero after it
    int64_t first, bytes; // the part of the whole that is sent
    int spool;            // holds the whole of a large body; or -1
    HttpStream stream;    // its `read` is NULL unless more is to be read
    Buffer segment;       // of the stream, or the whole body
    int64_t segment_offset, counted_bytes;
    double segment_read; // on the stopwatch
    int64_t room_bytes;  // for the next segment
    bool failed;
} Reply;

struct HttpExchange {
    Parked wait; // first, so that a task is its exchange
    HttpServer *server;
    struct MHD_Connection *connection;
    const char *method, *path;
    enum { STAGE_ADMITTING, STAGE_RECEIVING, STAGE_HANDLING } stage;
    bool is_instant;
    void (*borrower)(HttpExchange *exchange); // see http_lend
    double busy_until; // it waits for memory until then; 0 if it has not begun to
    int64_t reserved_bytes;
    Body body;
    Reply reply;
    max_align_t state[];
};

// From an event thread's callback: suspends the connection, and has its pool call `run`, which ends
// with exchange_resume. False if the server is stopping.
bool exchange_hand_over(HttpExchange *exchange, void (*run)(Task *task));
void exchange_resume(HttpExchange *exchange);
// A file with no name that holds the bytes; or -1.
int exchange_spool(const HttpExchange *exchange, Bytes bytes);

// Makes room for a large body, before it is read and again if it was spooled. If there is no room
// yet, it parks the exchange.
Status body_make_room(HttpExchange *exchange, Error *error);
void body_receive(HttpExchange *exchange, Bytes part);
// Puts all of it in memory, unless it parks the exchange.
Status body_finish(HttpExchange *exchange, Error *error);
void Body_release(Body *body);

// From an event thread.
enum MHD_Result reply_send(HttpExchange *exchange);
// Also forgets a reply that was begun.
void reply_release(HttpExchange *exchange);
