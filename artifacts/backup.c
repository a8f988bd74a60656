#include "artifacts/backup.h"

#include <sys/stat.h>

#include "artifacts/chunk_store.h"
#include "base/partial.h"

// A transaction's snapshot is taken by its first read.
static Transaction take_snapshot(Database *database) {
    Transaction transaction = transaction_begin(database, TRANSACTION_READ);
    SELECT_INTEGER(database, QUERY_VERSION);
    return transaction;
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
    // While the index is locked, no build is added and no chunk deleted: the snapshots agree.
    SCOPED(Transaction) lock = transaction_begin(holder, TRANSACTION_WRITE);
    SCOPED(Transaction) index_snapshot = take_snapshot(index);
    SCOPED(Transaction) weights_snapshot = take_snapshot(weights);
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

static Status copy_key(const Store *store, const char *folder, Error *error) {
    Path path;
    TRY(path_format(&path, error, "%s/" STORE_SIGNING_KEY, store->folder.text));
    if (!file_exists(path.text)) {
        return STATUS_OK;
    }
    SCOPED(Buffer) key = {0};
    TRY(file_read(path.text, &key, error));
    TRY(path_format(&path, error, "%s/" STORE_SIGNING_KEY, folder));
    return file_create(path.text, buffer_bytes(&key), 0600, error);
}

static Status copy_objects(const char *folder, Error *error) {
    SCOPED(Store) copy = {0};
    TRY(store_open_folder(&copy, folder, error));
    Status status = chunk_store_absorb(&copy, error);
    return status == STATUS_NOT_FOUND || status == STATUS_DAMAGED
               ? error_prefix(error, "a chunk is lost, so run `croft verify` first")
               : status;
}

Status store_back_up(Store *store, const char *home, Error *error) {
    Path whole;
    TRY(path_format(&whole, error, "%s/" STORE_FOLDER, home));
    if (file_exists(whole.text)) {
        return FAIL(error, STATUS_CONFLICT, "%s holds a store already: name a new folder", home);
    }
    TRY(file_make_folders(home, error));
    SCOPED(Partial) partial = {0};
    TRY(partial_begin(whole.text, &partial, error));
    const char *folder = partial.result.text;
    if (mkdir(folder, 0700) != 0) {
        return error_from_errno(error, "cannot write in %s", home);
    }
    SCOPED(FileLock) objects = {0};
    TRY(copy_databases(store, folder, &objects, error));
    TRY(copy_objects(folder, error));
    TRY(copy_key(store, folder, error));
    return partial_publish(&partial, whole.text, error);
}
