#define XXH_INLINE_ALL

#include "artifacts/store.h"

#include <errno.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <xxhash.h>

#include "artifacts/chunk.h"

enum { INDEX_PAGE_BYTES = 4096, WEIGHTS_PAGE_BYTES = 65536 };

bool store_exists(const char *home) {
    Path path;
    Error ignored;
    return path_format(&path, &ignored, "%s/" STORE_FOLDER "/" STORE_INDEX, home) == STATUS_OK &&
           file_exists(path.text);
}

// SQLite's log needs memory that all of its users share, which two machines do not have.
static Status check_local(const char *folder, Error *error) {
    static const struct {
        uint32_t type;
        const char *name;
    } SHARED[] = {
        {0x6969, "NFS"},        {0x517b, "SMB"},        {0xff534d42, "SMB"},
        {0xfe534d42, "SMB"},    {0x5346414f, "AFS"},    {0x6b414653, "AFS"},
        {0x00c36400, "CephFS"}, {0x0bd00bd0, "Lustre"}, {0x47504653, "GPFS"},
        {0x19830326, "BeeGFS"}, {0xaad7aaea, "PanFS"},  {0x01161970, "GFS2"},
        {0x7461636f, "OCFS2"},
    };
    struct statfs disk = {0};
    statfs(folder, &disk);
    for (size_t i = 0; i < COUNT_OF(SHARED); i++) {
        if ((uint32_t)disk.f_type == SHARED[i].type) {
            return FAIL(error, STATUS_UNSUPPORTED,
                        "%s is on %s, and a network file system would corrupt a farm's databases: "
                        "set CROFT_HOME to a folder on a local disk, and move any farm there",
                        folder, SHARED[i].name);
        }
    }
    return STATUS_OK;
}

static Status refuse_lost(const char *folder, const char *file, Error *error) {
    return FAIL(error, STATUS_DAMAGED,
                "%s has lost its %s: replace the folder with a backup, or move the folder away to "
                "start an empty farm",
                folder, file);
}

// The index is made first, and whole. So it is looked at last, in case that is happening now.
static Status check_index(const char *folder, Error *error) {
    static const char *const OTHERS[] = {STORE_WEIGHTS, STORE_SIGNING_KEY, STORE_INDEX "-wal"};
    Path path;
    bool was_used = false;
    for (size_t i = 0; i < COUNT_OF(OTHERS); i++) {
        TRY(path_format(&path, error, "%s/%s", folder, OTHERS[i]));
        was_used |= file_exists(path.text);
    }
    TRY(path_format(&path, error, "%s/" STORE_INDEX, folder));
    struct stat facts;
    bool is_lost = stat(path.text, &facts) == 0 ? facts.st_size == 0 : was_used && errno == ENOENT;
    return is_lost ? refuse_lost(folder, STORE_INDEX, error) : STATUS_OK;
}

static bool is_empty_or_missing(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 ? facts.st_size == 0 : errno == ENOENT;
}

// It is made when it is first needed, so only the index can tell that it is lost.
static Status check_weights(const Store *store, Error *error) {
    if (!is_empty_or_missing(database_pool_path(store->weights)) ||
        !file_exists(database_pool_path(store->index))) {
        return STATUS_OK;
    }
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(store->index, &index, error));
    bool is_needed = SELECT_INTEGER(index, QUERY_ANY_CHUNK_IS_LIVE);
    TRY(database_status(index, error));
    // Another process may have made it meanwhile.
    return is_needed && is_empty_or_missing(database_pool_path(store->weights))
               ? refuse_lost(store->folder.text, STORE_WEIGHTS, error)
               : STATUS_OK;
}

Status store_open(Store *store, const char *home, Error *error) {
    Path folder;
    TRY(path_format(&folder, error, "%s/" STORE_FOLDER, home));
    TRY(file_make_folders(home, error));
    // Whoever can write here can make devices run code, and whoever can read has the models.
    if (mkdir(folder.text, 0700) != 0 && errno != EEXIST) {
        return error_from_errno(error, "cannot make the folder %s", folder.text);
    }
    TRY(check_local(folder.text, error));
    TRY(check_index(folder.text, error));
    TRY(store_open_folder(store, folder.text, error));
    return check_weights(store, error);
}

Status store_open_folder(Store *store, const char *folder, Error *error) {
    TRY(path_format(&store->folder, error, "%s", folder));
    DatabaseFormat index = {INDEX_MIGRATIONS, INDEX_PAGE_BYTES, store->skips_migrations};
    DatabaseFormat weights = {WEIGHTS_MIGRATIONS, WEIGHTS_PAGE_BYTES, store->skips_migrations};
    Path path;
    TRY(path_format(&path, error, "%s/" STORE_INDEX, folder));
    TRY(database_pool_create(path.text, &index, &store->index, error));
    TRY(path_format(&path, error, "%s/" STORE_WEIGHTS, folder));
    TRY(database_pool_create(path.text, &weights, &store->weights, error));
    return buckets_create(&store->buckets, error);
}

void Store_release(Store *store) {
    database_pool_destroy(store->index);
    database_pool_destroy(store->weights);
    buckets_destroy(store->buckets);
    store->index = store->weights = NULL;
    store->buckets = NULL;
}

bool store_has_farm_table(Database *index) {
    return SELECT_INTEGER(index, QUERY_VERSION) > 1;
}

// Seeded by the digest, so that a damaged index cannot pass one blob off as another.
int64_t blob_checksum(const PackedBlob *blob) {
    return (int64_t)XXH3_64bits_withSeed(blob->packed.data, blob->packed.size,
                                         XXH3_64bits(blob->digest.bytes, DIGEST_BYTES));
}

void blob_put(Database *database, const PackedBlob *blob, double now) {
    size_t plain_bytes = 0;
    Error unused;
    chunk_plain_size(blob->packed, &plain_bytes, &unused);
    EXECUTE(database, QUERY_BLOB_PUT, &blob->digest, (int64_t)plain_bytes, blob_checksum(blob), now,
            blob->packed);
}

Status blob_put_plain(Database *database, Bytes plain, double now, Digest *digest, Error *error) {
    SCOPED(Buffer) packed = {0};
    TRY(chunk_pack(plain, 1, &packed, error));
    *digest = digest_of(plain);
    blob_put(database, &(PackedBlob){*digest, buffer_bytes(&packed)}, now);
    return STATUS_OK;
}

bool blob_find(Database *database, const Digest *digest, BlobSizes *sizes) {
    SCOPED(Rows) rows = SELECT(database, QUERY_BLOB_FIND, digest);
    bool found = rows_next(&rows);
    *sizes = found ? (BlobSizes){rows_integer(&rows, 0), rows_integer(&rows, 1)} : (BlobSizes){0};
    return found;
}

static Status find_row(Rows *rows, const Digest *digest, Error *error) {
    if (!rows_next(rows)) {
        TRY(database_status(rows->database, error));
        return FAIL(error, STATUS_NOT_FOUND, "the farm has no blob %s", digest_text(digest).text);
    }
    return STATUS_OK;
}

static Status read_row(const Rows *row, BlobSlice slice, Buffer *packed, Error *error) {
    uint8_t *added = buffer_extend(packed, (size_t)slice.bytes);
    TRY(buffer_status(packed, error));
    database_read_packed(row->database, rows_integer(row, 0), slice.offset, added,
                         (size_t)slice.bytes);
    return database_status(row->database, error);
}

Status blob_get_slice(Database *database, const Digest *digest, BlobSlice slice, Buffer *packed,
                      Error *error) {
    SCOPED(Rows) rows = SELECT(database, QUERY_BLOB_READ, digest);
    TRY(find_row(&rows, digest, error));
    return read_row(&rows, slice, packed, error);
}

Status blob_get_packed(Database *database, const Digest *digest, Buffer *packed, Error *error) {
    SCOPED(Rows) rows = SELECT(database, QUERY_BLOB_READ, digest);
    TRY(find_row(&rows, digest, error));
    size_t size = (size_t)rows_integer(&rows, 1);
    TRY(read_row(&rows, (BlobSlice){0, (int64_t)size}, packed, error));
    const uint8_t *added = packed->data + packed->size - size;
    if (blob_checksum(&(PackedBlob){*digest, {added, size}}) != rows_integer(&rows, 2)) {
        return FAIL(error, STATUS_DAMAGED, "the blob %s is damaged", digest_text(digest).text);
    }
    return STATUS_OK;
}

Status blob_get(Database *database, const Digest *digest, Buffer *plain, Error *error) {
    SCOPED(Buffer) packed = {0};
    TRY(blob_get_packed(database, digest, &packed, error));
    return chunk_unpack(buffer_bytes(&packed), digest, plain, error);
}

Status blob_discard(Database *database, const Digest *digest, Error *error) {
    SCOPED(Transaction) transaction = transaction_begin(database, TRANSACTION_WRITE);
    EXECUTE(database, QUERY_BLOB_DELETE, digest);
    return transaction_commit(&transaction, error);
}

Status blob_keep(Database *database, const Digest *digest, Arena *arena, Bytes *bytes,
                 Error *error) {
    SCOPED(Buffer) plain = {0};
    TRY(blob_get(database, digest, &plain, error));
    *bytes = buffer_keep(&plain, arena);
    return STATUS_OK;
}

// Lists the plan, and then its variants.
static Status list_parts(Database *index, Rows *shard, Arena *arena, DigestList *parts,
                         Target *all_demands, Error *error) {
    if (!rows_next(shard)) {
        return FAIL(error, STATUS_NOT_FOUND, "the function is not compiled yet");
    }
    PUSH(arena, parts, rows_digest(shard, 1));
    SCOPED(Rows) rows = SELECT(index, QUERY_SHARD_VARIANTS, rows_integer(shard, 0));
    while (rows_next(&rows)) {
        if (!rows_text(&rows, 1)) {
            return FAIL(error, STATUS_NOT_FOUND, "a kernel is not compiled yet");
        }
        Target demands;
        TRY(target_parse(rows_text(&rows, 1), &demands, error));
        *all_demands = target_union(all_demands, &demands);
        PUSH(arena, parts, rows_digest(&rows, 0));
    }
    return STATUS_OK;
}

Status store_read_function(Store *store, const Digest *recipe, const Target *target,
                           const Digest *compiler, Arena *arena, StoredFunction *function,
                           Error *error) {
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(store->index, &index, error));
    TargetText text = target_text(target);
    SCOPED(Rows) shard = SELECT(index, QUERY_CACHED_SHARD, recipe, text.text, compiler);
    *function = (StoredFunction){.demands = target_least(target)};
    DigestList parts = {0};
    Status status = list_parts(index, &shard, arena, &parts, &function->demands, error);
    TRY(database_outcome(index, status, error));

    DigestList damaged = {0};
    Bytes *contents = NEW_ARRAY(arena, Bytes, parts.count);
    for (int i = 0; i < parts.count; i++) {
        Status read = blob_keep(index, &parts.items[i], arena, &contents[i], error);
        if (read == STATUS_DAMAGED) {
            PUSH(arena, &damaged, parts.items[i]);
        } else {
            TRY(read);
        }
    }
    Rows_release(&shard);
    FOR_EACH (digest, damaged) {
        TRY(blob_discard(index, digest, error));
    }
    function->plan = contents[0];
    function->variants = contents + 1;
    function->variant_count = parts.count - 1;
    return damaged.count == 0 ? STATUS_OK
                              : FAIL(error, STATUS_NOT_FOUND, "the cached function was damaged");
}
