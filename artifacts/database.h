// SQLite: pools of connections, transactions, and the statements of schema/queries/.
//
// Every write is in a write transaction. A failure sticks to its connection: later statements do
// nothing and find no rows, until database_status or transaction_commit reports it.
#pragma once

#include "base/digest.h"
#include "schema/schema.h"

typedef struct Database Database; // one connection, for one thread at a time
typedef struct DatabasePool DatabasePool;

typedef struct {
    const char *const *migrations;
    int page_bytes;
    bool skips_migrations; // a file of an older format is left in it
} DatabaseFormat;

// Opens nothing yet. Any thread may use the pool, and other processes the file.
Status database_pool_create(const char *path, const DatabaseFormat *format, DatabasePool **pool,
                            Error *error);
// All connections are back by now.
void database_pool_destroy(DatabasePool *pool);
const char *database_pool_path(const DatabasePool *pool);
// The size of the file and its write-ahead log.
int64_t database_pool_bytes(const DatabasePool *pool);

typedef Database *BorrowedDatabase;

// Waits for a free connection. The first one makes the file or migrates it; a file from a newer
// release is refused, and left as it is.
Status database_borrow(DatabasePool *pool, Database **database, Error *error);
void BorrowedDatabase_release(Database **database);

// Reports the failure that stuck, and clears it.
Status database_status(Database *database, Error *error);
// The failure that stuck, which is the cause of whatever followed it; or else `status`.
Status database_outcome(Database *database, Status status, Error *error);

typedef enum {
    TRANSACTION_READ,
    TRANSACTION_WRITE,   // a power cut may undo it, whole: for work that can be done again
    TRANSACTION_DURABLE, // on disk when it is committed, and so is all that came before it
} TransactionKind;

typedef struct {
    Database *database; // NULL once it has ended
    bool writes;
} Transaction;

Transaction transaction_begin(Database *database, TransactionKind kind);
Status transaction_commit(Transaction *transaction, Error *error);
// Undoes one that was not committed.
void Transaction_release(Transaction *transaction);

typedef struct {
    enum { PARAMETER_INTEGER, PARAMETER_REAL, PARAMETER_TEXT, PARAMETER_BYTES } kind;
    int64_t integer;
    double real;
    const void *data; // NULL stands for SQL's NULL
    size_t size;
} Parameter;

Parameter parameter_of_integer(int64_t value);
Parameter parameter_of_real(double value);
Parameter parameter_of_text(const char *value);
Parameter parameter_of_bytes(Bytes value);
Parameter parameter_of_digest(const Digest *value);

#define PARAMETER(value)                 \
    _Generic((value),                    \
        bool: parameter_of_integer,      \
        int: parameter_of_integer,       \
        int64_t: parameter_of_integer,   \
        double: parameter_of_real,       \
        char *: parameter_of_text,       \
        const char *: parameter_of_text, \
        Bytes: parameter_of_bytes,       \
        Digest *: parameter_of_digest,   \
        const Digest *: parameter_of_digest)(value)

#define NO_TEXT ((const char *)0)
#define NO_DIGEST ((const Digest *)0)

#define PARAMETERS_1(a, ...) PARAMETER(a) __VA_OPT__(, PARAMETERS_2(__VA_ARGS__))
#define PARAMETERS_2(a, ...) PARAMETER(a) __VA_OPT__(, PARAMETERS_3(__VA_ARGS__))
#define PARAMETERS_3(a, ...) PARAMETER(a) __VA_OPT__(, PARAMETERS_4(__VA_ARGS__))
#define PARAMETERS_4(a, ...) PARAMETER(a) __VA_OPT__(, PARAMETERS_5(__VA_ARGS__))
#define PARAMETERS_5(a, ...) PARAMETER(a) __VA_OPT__(, PARAMETERS_6(__VA_ARGS__))
#define PARAMETERS_6(a, ...) PARAMETER(a) __VA_OPT__(, PARAMETERS_7(__VA_ARGS__))
#define PARAMETERS_7(a, ...) PARAMETER(a) __VA_OPT__(, PARAMETERS_8(__VA_ARGS__))
#define PARAMETERS_8(a, ...) PARAMETER(a) __VA_OPT__(, PARAMETERS_9(__VA_ARGS__))
#define PARAMETERS_9(a, ...) PARAMETER(a) __VA_OPT__(, PARAMETERS_10(__VA_ARGS__))
#define PARAMETERS_10(a, ...) PARAMETER(a) __VA_OPT__(, PARAMETER(__VA_ARGS__))

enum { MAX_PARAMETERS = 11 };

// Item N is the statement's ?N.
#define PARAMETERS(...) \
    ((const Parameter[MAX_PARAMETERS + 1]){{0} __VA_OPT__(, PARAMETERS_1(__VA_ARGS__))})

// The result of a statement. A connection runs each statement once at a time, and the texts and
// bytes of its parameters must outlive the rows.
typedef struct {
    Database *database;
    struct sqlite3_stmt *statement; // NULL after a failure, or the last row
} Rows;

Rows database_select(Database *database, Query query, const Parameter *parameters);
#define SELECT(database, query, ...) database_select((database), (query), PARAMETERS(__VA_ARGS__))

bool rows_next(Rows *rows);
// NULL reads as 0, as a NULL text or as a digest of zeros. A text lasts until the next row.
int64_t rows_integer(const Rows *rows, int column);
double rows_real(const Rows *rows, int column);
const char *rows_text(const Rows *rows, int column);
Bytes rows_bytes(const Rows *rows, int column);
Digest rows_digest(const Rows *rows, int column);
void Rows_release(Rows *rows);

// Returns how many rows it changed.
int64_t database_execute(Database *database, Query query, const Parameter *parameters);
#define EXECUTE(database, query, ...) database_execute((database), (query), PARAMETERS(__VA_ARGS__))

// The first column of the first row, or 0.
int64_t database_integer(Database *database, Query query, const Parameter *parameters);
#define SELECT_INTEGER(database, query, ...) \
    database_integer((database), (query), PARAMETERS(__VA_ARGS__))

int64_t database_last_row(Database *database);
// Reads part of `packed` of a row of `blobs` straight into `to`. Call it while that row is
// selected.
void database_read_packed(Database *database, int64_t row, int64_t offset, uint8_t *to,
                          size_t size);

struct sqlite3;

// Gives a connection that is in no pool the SQL function covers(PREFIX, NAME): see prefix_covers.
bool database_define_covers(struct sqlite3 *handle);

// Moves the write-ahead log into the database, and gives its room back to the file system.
void database_empty_log(Database *database);
// Gives some free pages back to the file system. Returns whether there are more.
bool database_shrink(Database *database);
// Writes a consistent copy to a new file, while others go on writing.
Status database_copy(Database *database, const char *path, Error *error);
