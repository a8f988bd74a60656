#include "artifacts/database.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sqlite3.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "artifacts/reference.h"
#include "base/file.h"
#include "base/integer.h"

enum {
    POOL_CONNECTIONS = 8,
    // With the pauses of wait_for_lock, about a minute.
    LOCK_TRIES = 30000,
    SHRINK_STEP_BYTES = 64 << 20,
};

struct Database {
    sqlite3 *handle;
    DatabasePool *pool;
    Database *next_free;
    sqlite3_stmt *statements[QUERY_COUNT];
    bool durable;
    bool writing; // it has the pool's turn to write
    int failure;  // SQLite's code
    char failure_text[256];
};

struct DatabasePool {
    Path path;
    DatabaseFormat format;
    // This process's writers queue here, and the first of them waits for `turn`.
    pthread_mutex_t writer;
    // Before 3.51.3, SQLite can lose a transaction that is committed while another connection
    // checkpoints. So whoever writes or checkpoints, in any process, locks this file.
    int turn;
    // The database, to allocate its room. Closing it would drop SQLite's locks in the whole
    // process, so it stays open as long as the pool. Both are -1 until the first write.
    int file;
    pthread_mutex_t mutex;
    pthread_cond_t returned;
    Database *free;
    int borrowed;
    atomic_bool was_opened; // a file that is removed after that is not made again
};

// Returns whether all is still well.
static bool note(Database *database, int code) {
    if (code != SQLITE_OK && code != SQLITE_ROW && code != SQLITE_DONE && !database->failure) {
        database->failure = code;
        int cause = sqlite3_system_errno(database->handle);
        bool from_system = cause && (code == SQLITE_IOERR || code == SQLITE_CANTOPEN);
        snprintf(database->failure_text, sizeof database->failure_text, "%s",
                 from_system ? strerror(cause) : sqlite3_errmsg(database->handle));
    }
    return !database->failure;
}

static void run_text(Database *database, const char *sql) {
    if (!database->failure) {
        note(database, sqlite3_exec(database->handle, sql, NULL, NULL, NULL));
    }
}

static void set_pragma(Database *database, const char *name, int value) {
    char sql[64];
    snprintf(sql, sizeof sql, "PRAGMA %s = %d", name, value);
    run_text(database, sql);
}

Status database_status(Database *database, Error *error) {
    int code = database->failure;
    if (!code) {
        return STATUS_OK;
    }
    database->failure = 0;
    Status status = STATUS_FAILED;
    const char *advice = code == SQLITE_FULL ? ": run `croft gc` to free space" : "";
    if (code == SQLITE_FULL || code == SQLITE_NOMEM) {
        status = STATUS_EXHAUSTED;
    } else if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB) {
        status = STATUS_DAMAGED;
        advice = ": restore the farm from a backup";
    }
    return FAIL(error, status, "the farm's database %s: %s%s", database->pool->path.text,
                database->failure_text, advice);
}

Status database_outcome(Database *database, Status status, Error *error) {
    TRY(database_status(database, error));
    return status;
}

// SQLite's own handler sleeps for whole milliseconds, and another process's write takes less.
static int wait_for_lock(void *context, int tries) {
    (void)context;
    usleep((useconds_t)smaller(50 + (25 * (int64_t)tries), 2000));
    return tries < LOCK_TRIES;
}

static void note_system_failure(Database *database, int code) {
    if (!database->failure) {
        database->failure = errno == ENOSPC || errno == EDQUOT ? SQLITE_FULL : code;
        snprintf(database->failure_text, sizeof database->failure_text, "%s",
                 database->failure == SQLITE_IOERR ? strerror(errno)
                                                   : sqlite3_errstr(database->failure));
    }
}

static void begin_writing(Database *database) {
    DatabasePool *pool = database->pool;
    pthread_mutex_lock(&pool->writer);
    database->writing = true;
    if (pool->turn < 0) {
        char path[sizeof pool->path + 8];
        snprintf(path, sizeof path, "%s-lock", pool->path.text);
        pool->turn = file_open_shared(path);
    }
    if (pool->turn >= 0 && pool->file < 0) {
        pool->file = open(pool->path.text, O_RDWR | O_CLOEXEC);
    }
    if (pool->file < 0) {
        note_system_failure(database, SQLITE_IOERR);
    }
    for (int tries = 0; !database->failure && flock(pool->turn, LOCK_EX | LOCK_NB) != 0; tries++) {
        if (errno != EWOULDBLOCK) {
            note_system_failure(database, SQLITE_IOERR);
        } else if (!wait_for_lock(NULL, tries)) {
            note_system_failure(database, SQLITE_BUSY);
        }
    }
}

static void end_writing(Database *database) {
    flock(database->pool->turn, LOCK_UN);
    database->writing = false;
    pthread_mutex_unlock(&database->pool->writer);
}

// The room that the transaction's pages will take in the file is allocated before it is committed.
// So a checkpoint succeeds even on a full disk, and gives the log's room back.
static void allocate_room(Database *database) {
    const DatabasePool *pool = database->pool;
    int64_t bytes = SELECT_INTEGER(database, QUERY_PAGES) * pool->format.page_bytes;
    struct stat facts;
    if (!database->failure && fstat(pool->file, &facts) == 0 && bytes > facts.st_size &&
        fallocate(pool->file, FALLOC_FL_KEEP_SIZE, facts.st_size, bytes - facts.st_size) != 0 &&
        (errno == ENOSPC || errno == EDQUOT)) {
        note_system_failure(database, SQLITE_FULL);
    }
}

static void covers(sqlite3_context *context, int count, sqlite3_value **values) {
    (void)count;
    const char *prefix = (const char *)sqlite3_value_text(values[0]);
    const char *name = (const char *)sqlite3_value_text(values[1]);
    sqlite3_result_int(context, prefix && prefix_covers(prefix, name ? name : ""));
}

bool database_define_covers(sqlite3 *handle) {
    return sqlite3_create_function(handle, "covers", 2, SQLITE_UTF8 | SQLITE_DETERMINISTIC, NULL,
                                   covers, NULL, NULL) == SQLITE_OK;
}

static void iso_time(sqlite3_context *context, int count, sqlite3_value **values) {
    (void)count;
    time_t seconds = (time_t)sqlite3_value_double(values[0]);
    struct tm parts;
    char text[64];
    if (sqlite3_value_type(values[0]) != SQLITE_NULL && gmtime_r(&seconds, &parts)) {
        int length = (int)strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", &parts);
        // NOLINTNEXTLINE(performance-no-int-to-ptr): SQLite's constant is such a cast.
        sqlite3_result_text(context, text, length, SQLITE_TRANSIENT);
    }
}

static int count_migrations(const DatabaseFormat *format) {
    int count = 0;
    while (format->migrations[count]) {
        count++;
    }
    return count;
}

static Status read_version(Database *database, int *version, Error *error) {
    *version = (int)SELECT_INTEGER(database, QUERY_VERSION);
    TRY(database_status(database, error));
    int known = count_migrations(&database->pool->format);
    if (*version > known || *version < 0) {
        return FAIL(error, STATUS_UNSUPPORTED,
                    "the farm's database %s has format %d, and croft " CROFT_VERSION
                    " reads up to format %d: use a newer croft",
                    database->pool->path.text, *version, known);
    }
    return STATUS_OK;
}

static Status migrate(Database *database, Error *error) {
    const DatabaseFormat *format = &database->pool->format;
    int version = 0;
    TRY(read_version(database, &version, error));
    if (!format->migrations[version] || (format->skips_migrations && version > 0)) {
        return STATUS_OK;
    }
    SCOPED(Transaction) transaction = transaction_begin(database, TRANSACTION_WRITE);
    TRY(read_version(database, &version, error));
    for (; format->migrations[version]; version++) {
        run_text(database, format->migrations[version]);
    }
    set_pragma(database, "user_version", version);
    return transaction_commit(&transaction, error);
}

// The file appears with its settings and tables in place: SQLite does not wait for other processes
// when it changes the journal mode.
static Status create_file(DatabasePool *pool, Error *error) {
    Database memory = {.pool = pool};
    note(&memory, sqlite3_open(":memory:", &memory.handle));
    set_pragma(&memory, "page_size", pool->format.page_bytes);
    run_text(&memory, "PRAGMA auto_vacuum = INCREMENTAL");
    int version = 0;
    for (; pool->format.migrations[version]; version++) {
        run_text(&memory, pool->format.migrations[version]);
    }
    set_pragma(&memory, "user_version", version);
    sqlite3_int64 size = 0;
    uint8_t *image = memory.failure ? NULL : sqlite3_serialize(memory.handle, "main", &size, 0);
    note(&memory, image ? SQLITE_OK : SQLITE_NOMEM);
    sqlite3_close(memory.handle);
    if (!image) {
        return database_status(&memory, error);
    }
    // The file format's write and read versions: 2 means WAL.
    image[18] = image[19] = 2;
    Status status = file_create(pool->path.text, (Bytes){image, (size_t)size}, 0666, error);
    sqlite3_free(image);
    return status == STATUS_CONFLICT ? STATUS_OK : status;
}

static void close_connection(Database *database) {
    for (int query = 0; query < QUERY_COUNT; query++) {
        sqlite3_finalize(database->statements[query]);
    }
    sqlite3_close(database->handle);
    free(database);
}

static Status open_connection(DatabasePool *pool, Database **opened, Error *error) {
    if (!pool->was_opened && !file_exists(pool->path.text)) {
        TRY(create_file(pool, error));
    }
    // Even a reader makes files beside the database, and SQLite would report those as missing.
    Path folder = path_parent(pool->path.text);
    if (faccessat(AT_FDCWD, folder.text, W_OK, AT_EACCESS) != 0) {
        return error_from_errno(error, "the farm needs to write to %s", folder.text);
    }
    Database *database = calloc(1, sizeof *database);
    if (!database) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    database->pool = pool;
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX;
    if (note(database, sqlite3_open_v2(pool->path.text, &database->handle, flags, NULL))) {
        sqlite3_busy_handler(database->handle, wait_for_lock, NULL);
        sqlite3_create_function(database->handle, "iso_time", 1, SQLITE_UTF8, NULL, iso_time, NULL,
                                NULL);
        database_define_covers(database->handle);
    }
    Status status = migrate(database, error);
    run_text(database, "PRAGMA synchronous = NORMAL; PRAGMA secure_delete = OFF;"
                       "PRAGMA journal_size_limit = 134217728; PRAGMA temp_store = MEMORY");
    status = database_outcome(database, status, error);
    if (status == STATUS_OK) {
        *opened = database;
        pool->was_opened = true;
    } else {
        close_connection(database);
    }
    return status;
}

Status database_pool_create(const char *path, const DatabaseFormat *format, DatabasePool **pool,
                            Error *error) {
    *pool = malloc(sizeof **pool);
    if (!*pool) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    **pool = (DatabasePool){.format = *format,
                            .writer = PTHREAD_MUTEX_INITIALIZER,
                            .turn = -1,
                            .file = -1,
                            .mutex = PTHREAD_MUTEX_INITIALIZER,
                            .returned = PTHREAD_COND_INITIALIZER};
    return path_format(&(*pool)->path, error, "%s", path);
}

void database_pool_destroy(DatabasePool *pool) {
    while (pool && pool->free) {
        Database *database = pool->free;
        pool->free = database->next_free;
        close_connection(database);
    }
    if (pool && pool->turn >= 0) {
        close(pool->turn);
    }
    if (pool && pool->file >= 0) {
        close(pool->file);
    }
    free(pool);
}

const char *database_pool_path(const DatabasePool *pool) {
    return pool->path.text;
}

static int64_t file_bytes(const DatabasePool *pool, const char *suffix) {
    Path path;
    Error ignored;
    struct stat facts;
    return path_format(&path, &ignored, "%s%s", pool->path.text, suffix) == STATUS_OK &&
                   stat(path.text, &facts) == 0
               ? facts.st_size
               : 0;
}

int64_t database_pool_bytes(const DatabasePool *pool) {
    return file_bytes(pool, "") + file_bytes(pool, "-wal");
}

// `database` is NULL if it could not be opened.
static void give_back(DatabasePool *pool, Database *database) {
    pthread_mutex_lock(&pool->mutex);
    if (database) {
        database->failure = 0;
        database->next_free = pool->free;
        pool->free = database;
    }
    pool->borrowed--;
    pthread_cond_signal(&pool->returned);
    pthread_mutex_unlock(&pool->mutex);
}

Status database_borrow(DatabasePool *pool, Database **database, Error *error) {
    pthread_mutex_lock(&pool->mutex);
    while (pool->borrowed == POOL_CONNECTIONS) {
        pthread_cond_wait(&pool->returned, &pool->mutex);
    }
    pool->borrowed++;
    *database = pool->free;
    if (pool->free) {
        pool->free = pool->free->next_free;
    }
    pthread_mutex_unlock(&pool->mutex);
    Status status = *database ? STATUS_OK : open_connection(pool, database, error);
    if (status != STATUS_OK) {
        give_back(pool, NULL);
    }
    return status;
}

void BorrowedDatabase_release(Database **database) {
    if (*database) {
        give_back((*database)->pool, *database);
    }
    *database = NULL;
}

Transaction transaction_begin(Database *database, TransactionKind kind) {
    bool writes = kind != TRANSACTION_READ;
    bool durable = kind == TRANSACTION_DURABLE;
    if (writes && durable != database->durable) {
        run_text(database, durable ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL");
        database->durable = database->failure ? database->durable : durable;
    }
    if (writes) {
        begin_writing(database);
    }
    EXECUTE(database, writes ? QUERY_BEGIN_WRITE : QUERY_BEGIN_READ);
    return (Transaction){database, writes};
}

Status transaction_commit(Transaction *transaction, Error *error) {
    Database *database = transaction->database;
    if (transaction->writes) {
        allocate_room(database);
    }
    EXECUTE(database, QUERY_COMMIT);
    Transaction_release(transaction);
    return database_status(database, error);
}

void Transaction_release(Transaction *transaction) {
    Database *database = transaction->database;
    if (database && database->handle && !sqlite3_get_autocommit(database->handle)) {
        sqlite3_exec(database->handle, QUERY_TEXTS[QUERY_ROLLBACK], NULL, NULL, NULL);
    }
    if (database && transaction->writes) {
        end_writing(database);
    }
    transaction->database = NULL;
}

Parameter parameter_of_integer(int64_t value) {
    return (Parameter){PARAMETER_INTEGER, .integer = value};
}

Parameter parameter_of_real(double value) {
    return (Parameter){PARAMETER_REAL, .real = value};
}

Parameter parameter_of_text(const char *value) {
    return (Parameter){PARAMETER_TEXT, .data = value};
}

Parameter parameter_of_bytes(Bytes value) {
    return (Parameter){PARAMETER_BYTES, .data = value.data, .size = value.size};
}

Parameter parameter_of_digest(const Digest *value) {
    return (Parameter){PARAMETER_BYTES, .data = value, .size = DIGEST_BYTES};
}

static int bind(sqlite3_stmt *statement, int number, const Parameter *parameter) {
    switch (parameter->kind) {
    case PARAMETER_INTEGER:
        return sqlite3_bind_int64(statement, number, parameter->integer);
    case PARAMETER_REAL:
        return sqlite3_bind_double(statement, number, parameter->real);
    case PARAMETER_TEXT:
        return sqlite3_bind_text(statement, number, parameter->data, -1, SQLITE_STATIC);
    case PARAMETER_BYTES:
        return sqlite3_bind_blob64(statement, number, parameter->data, parameter->size,
                                   SQLITE_STATIC);
    }
    return SQLITE_MISUSE;
}

Rows database_select(Database *database, Query query, const Parameter *parameters) {
    sqlite3_stmt **statement = &database->statements[query];
    if (!database->failure && !*statement) {
        note(database, sqlite3_prepare_v3(database->handle, QUERY_TEXTS[query], -1,
                                          SQLITE_PREPARE_PERSISTENT, statement, NULL));
    }
    if (!database->failure && !database->writing && !sqlite3_stmt_readonly(*statement)) {
        database->failure = SQLITE_MISUSE;
        snprintf(database->failure_text, sizeof database->failure_text,
                 "a write is outside a write transaction: %.80s", QUERY_TEXTS[query]);
    }
    int count = database->failure ? 0 : sqlite3_bind_parameter_count(*statement);
    for (int number = 1; number <= count; number++) {
        note(database, bind(*statement, number, &parameters[number]));
    }
    return (Rows){database, database->failure ? NULL : *statement};
}

bool rows_next(Rows *rows) {
    if (rows->statement && !rows->database->failure) {
        int code = sqlite3_step(rows->statement);
        if (note(rows->database, code) && code == SQLITE_ROW) {
            return true;
        }
    }
    Rows_release(rows);
    return false;
}

int64_t rows_integer(const Rows *rows, int column) {
    return sqlite3_column_int64(rows->statement, column);
}

double rows_real(const Rows *rows, int column) {
    return sqlite3_column_double(rows->statement, column);
}

const char *rows_text(const Rows *rows, int column) {
    return (const char *)sqlite3_column_text(rows->statement, column);
}

Bytes rows_bytes(const Rows *rows, int column) {
    const uint8_t *data = sqlite3_column_blob(rows->statement, column);
    return (Bytes){data, (size_t)sqlite3_column_bytes(rows->statement, column)};
}

Digest rows_digest(const Rows *rows, int column) {
    Digest digest = {0};
    const void *bytes = sqlite3_column_blob(rows->statement, column);
    if (bytes && sqlite3_column_bytes(rows->statement, column) == DIGEST_BYTES) {
        memcpy(digest.bytes, bytes, DIGEST_BYTES);
    }
    return digest;
}

void Rows_release(Rows *rows) {
    sqlite3_reset(rows->statement);
    rows->statement = NULL;
}

int64_t database_execute(Database *database, Query query, const Parameter *parameters) {
    SCOPED(Rows) rows = database_select(database, query, parameters);
    rows_next(&rows);
    return database->failure ? 0 : sqlite3_changes64(database->handle);
}

int64_t database_integer(Database *database, Query query, const Parameter *parameters) {
    SCOPED(Rows) rows = database_select(database, query, parameters);
    return rows_next(&rows) ? rows_integer(&rows, 0) : 0;
}

int64_t database_last_row(Database *database) {
    return sqlite3_last_insert_rowid(database->handle);
}

void database_read_packed(Database *database, int64_t row, int64_t offset, uint8_t *to,
                          size_t size) {
    sqlite3_blob *blob = NULL;
    if (note(database,
             sqlite3_blob_open(database->handle, "main", "blobs", "packed", row, 0, &blob))) {
        note(database, sqlite3_blob_read(blob, to, (int)size, (int)offset));
    }
    sqlite3_blob_close(blob);
}

void database_empty_log(Database *database) {
    begin_writing(database);
    // A long reader holds the log back. Then it stays as it is, and writers are not kept waiting.
    sqlite3_busy_timeout(database->handle, 100);
    if (!database->failure) {
        sqlite3_wal_checkpoint_v2(database->handle, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
    }
    sqlite3_busy_handler(database->handle, wait_for_lock, NULL);
    end_writing(database);
}

bool database_shrink(Database *database) {
    const DatabasePool *pool = database->pool;
    // Each page that moves goes through the log, with those that point to it.
    int64_t bytes = smaller(SHRINK_STEP_BYTES, file_room_bytes(pool->path.text) / 4);
    begin_writing(database);
    set_pragma(database, "incremental_vacuum", (int)larger(1, bytes / pool->format.page_bytes));
    bool more = SELECT_INTEGER(database, QUERY_FREE_PAGES) > 0;
    end_writing(database);
    database_empty_log(database);
    return more;
}

Status database_copy(Database *database, const char *path, Error *error) {
    sqlite3 *copy = NULL;
    int code = sqlite3_open(path, &copy);
    sqlite3_backup *backup =
        code == SQLITE_OK ? sqlite3_backup_init(copy, "main", database->handle, "main") : NULL;
    code = backup ? sqlite3_backup_step(backup, -1) : sqlite3_errcode(copy);
    sqlite3_backup_finish(backup);
    sqlite3_close(copy);
    return code == SQLITE_DONE ? STATUS_OK
                               : FAIL(error, STATUS_FAILED, "cannot copy %s to %s: %s",
                                      database->pool->path.text, path, sqlite3_errstr(code));
}
