#include "artifacts/backup.h"

#include <sys/stat.h>
#include <unistd.h>

#include "artifacts/chunk_store.h"
#include "artifacts/signing_key.h"
#include "base/partial.h"
#include "base/stopwatch.h"

// A transaction's snapshot is taken by its first read.
static Transaction take_snapshot(Database *database) {
    Transaction transaction = transaction_begin(database, TRANSACTION_READ);
    SELECT_INTEGER(database, QUERY_VERSION);
    return transaction;
}

static Status copy_key(const Store *store, Database *index, const char *folder, Error *error) {
    SCOPED(OwnedSigner) signer = NULL;
    Digest secret;
    TRY(signing_key_load(store, index, &signer, &secret, error));
    Path path;
    TRY(path_format(&path, error, "%s/" STORE_SIGNING_KEY, folder));
    return file_create(path.text, (Bytes){secret.bytes, DIGEST_BYTES}, 0600, error);
}

// Until the caller releases `objects`, S3 keeps all that the copies name.
static Status copy_databases(Store *store, const char *folder, FileLock *objects, Error *error) {
    SCOPED(BorrowedDatabase) index = NULL;
    SCOPED(BorrowedDatabase) holder = NULL;
    SCOPED(BorrowedDatabase) weights = NULL;
    TRY(database_borrow(store->index, &index, error));
    TRY(database_borrow(store->index, &holder, error));
    TRY(database_borrow(store->weights, &weights, error));
    TRY(chunk_store_hold_objects(store, objects, error));
    // While the index is locked, no build is added, no chunk deleted and no key changed: all agree.
    SCOPED(Transaction) lock = transaction_begin(holder, TRANSACTION_WRITE);
    SCOPED(Transaction) index_snapshot = take_snapshot(index);
    SCOPED(Transaction) weights_snapshot = take_snapshot(weights);
    TRY(copy_key(store, index, folder, error));
    TRY(transaction_commit(&lock, error));
    TRY(database_status(index, error));
    TRY(database_status(weights, error));

    Path path;
    TRY(path_format(&path, error, "%s/" STORE_INDEX, folder));
    TRY(database_copy(index, path.text, error));
    Transaction_release(&index_snapshot);
    TRY(path_format(&path, error, "%s/" STORE_WEIGHTS, folder));
    return database_copy(weights, path.text, error);
}

static Status mark_as_backup(Store *copy, double time, Error *error) {
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(copy->index, &index, error));
    if (!store_has_farm_table(index)) {
        return database_status(index, error);
    }
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_DURABLE);
    EXECUTE(index, QUERY_FARM_MARK_BACKUP, time);
    return transaction_commit(&transaction, error);
}

static Status check_blobs(DatabasePool *pool, Error *error) {
    SCOPED(BorrowedDatabase) database = NULL;
    TRY(database_borrow(pool, &database, error));
    SCOPED(Buffer) packed = {0};
    for (int64_t id = 0;;) {
        SCOPED(Rows) next = SELECT(database, QUERY_BLOB_AFTER, id);
        if (!rows_next(&next)) {
            return database_status(database, error);
        }
        id = rows_integer(&next, 0);
        Digest digest = rows_digest(&next, 1);
        buffer_clear(&packed);
        TRY(blob_get_packed(database, &digest, &packed, error));
    }
}

static Status gather_blobs(Store *copy, Error *error) {
    TRY(chunk_store_absorb(copy, error));
    TRY(check_blobs(copy->index, error));
    return check_blobs(copy->weights, error);
}

static Status finish_copy(const char *folder, double time, Error *error) {
    SCOPED(Store) copy = {.skips_migrations = true};
    TRY(store_open_folder(&copy, folder, error));
    TRY(mark_as_backup(&copy, time, error));
    Status status = gather_blobs(&copy, error);
    return status == STATUS_NOT_FOUND || status == STATUS_DAMAGED
               ? error_prefix(error, "cannot back up a farm with missing or damaged data (run "
                                     "`croft verify` first)")
               : status;
}

static Status write_backup(Store *store, const char *home, Error *error) {
    Path whole;
    TRY(path_format(&whole, error, "%s/" STORE_FOLDER, home));
    if (file_exists(whole.text)) {
        return FAIL(error, STATUS_CONFLICT, "%s already holds a farm: back up to a new folder",
                    home);
    }
    TRY(file_make_folders(home, error));
    SCOPED(Partial) partial = {0};
    TRY(partial_begin(whole.text, &partial, error));
    const char *folder = partial.result.text;
    if (mkdir(folder, 0700) != 0) {
        return error_from_errno(error, "cannot write in %s", home);
    }
    SCOPED(FileLock) objects = {0};
    double time = time_now();
    TRY(copy_databases(store, folder, &objects, error));
    TRY(finish_copy(folder, time, error));
    return partial_publish(&partial, whole.text, error);
}

Status store_back_up(Store *store, const char *home, Error *error) {
    bool is_new = !file_exists(home);
    Status status = write_backup(store, home, error);
    if (status != STATUS_OK && is_new) {
        rmdir(home);
    }
    return status;
}
