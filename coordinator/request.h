// A request as its handler sees it.
#pragma once

#include "coordinator/access.h"
#include "coordinator/route.h"
#include "coordinator/state.h"
#include "http/server.h"

// See coordinator/long_poll.h.
typedef struct {
    int looks;          // so far; once one has begun, with that one
    bool abandoned;     // the client has hung up
    bool last;          // for that reason, for the time, or since the coordinator is stopping
    bool found_nothing; // in this look
    double began;       // the time of day of the first look
    double deadline;    // on the stopwatch
    ParkingQueue *queue;
    unsigned wakes;
    WorkerGroup *group; // that it counts as an idle worker of; or NULL
} LongPoll;

struct Request {
    Coordinator *coordinator;
    Store *store; // the coordinator's
    const Route *route;
    HttpExchange *exchange;
    LongPoll poll;
    Arena arena;
    Identity identity;
    const char *operand; // what stood for the braces in the route's path
    const char *key;     // the same in each try of one request; may be NULL
    double now;
    Message body;
    Database *index; // borrowed for the handler, if the route says so

    // The handler fills in one of these. The reply is {} if it fills in neither.
    Message reply;
    Buffer raw;
    const char *raw_type;
    bool streams; // it has called http_reply_with_stream, and the arena lasts as long as that
};

// The value of a parameter in the URL; NULL if there is none.
const char *request_query(const Request *request, const char *key);
// The model of ?name=, or NULL for all. It fails if the token may not see that model.
Status request_query_model(const Request *request, const char **name, Error *error);
// Leaves `value` alone if there is no such parameter.
Status request_query_number(const Request *request, const char *key, double least, double most,
                            double *value, Error *error);
// The operand as the id of a build, a test or a run.
Status request_number(const Request *request, int64_t *number, Error *error);
// Takes memory from the budget that all requests share, until this one has its reply. It waits a
// while for it, so hold no database meanwhile.
Status request_reserve(Request *request, int64_t bytes, Error *error);
// Frees the body's attachments, and gives back all that was reserved: for a request that will wait.
void request_free_body(Request *request);
enum { TEXT_LIMIT_BYTES = 256, ERROR_LIMIT_BYTES = 512 };

// Users' text must be short, and free of control characters, which a terminal would obey.
Status text_check(const char *what, const char *text, size_t limit_bytes, Error *error);
// Parses the first column of the next row, or of each row that is left. A missing row is NULL.
json_t *rows_next_json(Rows *rows);
json_t *rows_json_list(Rows rows);
