// Garbage collection. It chooses what should go from a snapshot, holding no lock. It then deletes
// in small transactions, each of which checks again that nothing has come to need what it deletes.
// On a full disk, those fit in the store's reserve.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "artifacts/chunk_store.h"
#include "artifacts/reserve.h"
#include "coordinator/request.h"

enum {
    DELETE_BATCH = 64,
    DISK_FULL_BATCH = 8, // while the reserve is needed
    // A chunk that no build names yet is part of an upload, for this long.
    UPLOAD_SECONDS = 3600,
    DAY_SECONDS = 86400,
};

typedef struct {
    Digest digest;
    int32_t bytes;
    int32_t users; // live builds that name it
    double stored;
} Entry;

// The blobs of one database, in order of digest.
typedef struct {
    Database *database;
    Query is_live;
    LIST(Entry) entries;
} BlobTable;

typedef struct {
    int64_t id;
    const char *name;
    bool must_stay, goes;
} LiveBuild;

typedef struct {
    Request *request;
    json_int_t keep, keep_days, max_bytes;
    int dry_run;
    bool disk_full;
    BlobTable index, chunks;
    LIST(LiveBuild) builds;
    int64_t total_bytes, used_bytes, freed_bytes, freed_blobs;
    json_t *collected;
} Collection;

static void read_table(Collection *collection, BlobTable *table) {
    SCOPED(Rows) rows = SELECT(table->database, QUERY_BLOBS_BY_DIGEST);
    while (rows_next(&rows)) {
        Entry entry = {rows_digest(&rows, 0), (int32_t)rows_integer(&rows, 1), 0,
                       rows_real(&rows, 2)};
        PUSH(&collection->request->arena, &table->entries, entry);
        collection->total_bytes += entry.bytes;
    }
}

// `change` is 1 to count the build as a user of its blobs, and -1 to take that back.
static void count_uses(Collection *collection, int64_t build, int change) {
    SCOPED(Rows) rows = SELECT(collection->index.database, QUERY_BLOBS_OF_BUILD, build);
    while (rows_next(&rows)) {
        BlobTable *table = rows_integer(&rows, 1) ? &collection->chunks : &collection->index;
        Digest digest = rows_digest(&rows, 0);
        Entry *entry = table->entries.count == 0
                           ? NULL
                           : bsearch(&digest, table->entries.items, (size_t)table->entries.count,
                                     sizeof *entry, digest_compare);
        if (entry) {
            bool was_used = entry->users > 0;
            entry->users += change;
            collection->used_bytes += (int64_t)((entry->users > 0) - was_used) * entry->bytes;
        }
    }
}

static double keep_since(const Collection *collection) {
    return collection->request->now - ((double)collection->keep_days * DAY_SECONDS);
}

static void choose_builds(Collection *collection) {
    Database *index = collection->index.database;
    Arena *arena = &collection->request->arena;
    SCOPED(Transaction) snapshot = transaction_begin(index, TRANSACTION_READ);
    read_table(collection, &collection->index);
    read_table(collection, &collection->chunks);
    int64_t keep = collection->keep;
    SCOPED(Rows) rows = SELECT(index, QUERY_LIVE_BUILDS, keep, keep_since(collection));
    while (rows_next(&rows)) {
        LiveBuild build = {.id = rows_integer(&rows, 0), .must_stay = rows_integer(&rows, 1)};
        build.name = build.must_stay ? "" : arena_format(arena, "%s", rows_text(&rows, 3));
        build.goes = !build.must_stay && rows_integer(&rows, 2);
        PUSH(arena, &collection->builds, build);
        if (!build.goes) {
            count_uses(collection, build.id, 1);
        }
    }
    FOR_EACH (build, collection->builds) {
        if (collection->used_bytes > collection->max_bytes && !build->must_stay && !build->goes) {
            build->goes = true;
            count_uses(collection, build->id, -1);
        }
    }
}

// Returns how many things the next transaction may delete.
static int make_room_for_batch(const Collection *collection) {
    if (!collection->disk_full) {
        return DELETE_BATCH;
    }
    database_empty_log(collection->chunks.database);
    database_empty_log(collection->index.database);
    return DISK_FULL_BATCH;
}

static Status collect_batch(Collection *collection, int *next, Error *error) {
    Request *request = collection->request;
    Database *index = collection->index.database;
    int most = make_room_for_batch(collection);
    SCOPED(Transaction)
    transaction =
        transaction_begin(index, collection->dry_run ? TRANSACTION_READ : TRANSACTION_DURABLE);
    for (int taken = 0; *next < collection->builds.count && taken < most; ++*next) {
        const LiveBuild *build = &collection->builds.items[*next];
        taken += build->goes;
        if (build->goes &&
            (collection->dry_run || EXECUTE(index, QUERY_BUILD_COLLECT, build->id))) {
            char *reference = arena_format(&request->arena, "%s@%" PRId64, build->name, build->id);
            json_array_append_new(collection->collected, json_string(reference));
            if (!collection->dry_run) {
                EXECUTE(index, QUERY_AUDIT_ADD, request->now, request->identity.name, "collect",
                        reference);
            }
        }
    }
    return transaction_commit(&transaction, error);
}

static Status collect_builds(Collection *collection, Error *error) {
    for (int next = 0; next < collection->builds.count;) {
        TRY(collect_batch(collection, &next, error));
    }
    return STATUS_OK;
}

static bool is_being_uploaded(const Collection *collection, const Entry *chunk) {
    if (chunk->stored < collection->request->now - UPLOAD_SECONDS) {
        return false;
    }
    SCOPED(Rows) rows = SELECT(collection->index.database, QUERY_CHUNK_LAST_NAMED, &chunk->digest);
    return !rows_next(&rows) || rows_real(&rows, 0) < chunk->stored;
}

// What the compiler made stays as a cache, while it is young and there is room.
static bool is_spare(const Collection *collection, const BlobTable *table, const Entry *entry) {
    if (entry->users > 0) {
        return false;
    }
    if (table == &collection->chunks) {
        return !is_being_uploaded(collection, entry);
    }
    return entry->stored < keep_since(collection) ||
           collection->total_bytes - collection->freed_bytes > collection->max_bytes;
}

// Builds are submitted under the index's lock, so it is held for chunks too.
static Status sweep_batch(Collection *collection, BlobTable *table, int *next, Error *error) {
    Database *index = collection->index.database;
    TransactionKind kind = collection->dry_run ? TRANSACTION_READ : TRANSACTION_WRITE;
    int most = make_room_for_batch(collection);
    SCOPED(Transaction) outer = transaction_begin(index, kind);
    SCOPED(Transaction) inner = {0};
    if (table->database != index) {
        inner = transaction_begin(table->database, kind);
    }
    for (int looked = 0; *next < table->entries.count && looked < most; ++*next) {
        const Entry *entry = &table->entries.items[*next];
        looked += entry->users == 0;
        if (!is_spare(collection, table, entry) ||
            (!collection->dry_run && SELECT_INTEGER(index, table->is_live, &entry->digest))) {
            continue;
        }
        // A question that failed is no answer that the blob is unused.
        TRY(database_status(index, error));
        if (collection->dry_run || EXECUTE(table->database, QUERY_BLOB_DELETE, &entry->digest)) {
            collection->freed_bytes += entry->bytes;
            collection->freed_blobs++;
        }
    }
    TRY(inner.database ? transaction_commit(&inner, error) : STATUS_OK);
    return transaction_commit(&outer, error);
}

static Status sweep(Collection *collection, BlobTable *table, Error *error) {
    for (int next = 0; next < table->entries.count;) {
        TRY(sweep_batch(collection, table, &next, error));
    }
    return STATUS_OK;
}

static Status shrink(Database *database, Error *error) {
    database_empty_log(database);
    while (database_shrink(database)) {
    }
    return database_status(database, error);
}

// Forgetting jobs is one large transaction, so it comes once the blobs have made room.
static Status give_space_back(Collection *collection, Error *error) {
    Database *index = collection->index.database;
    TRY(shrink(collection->chunks.database, error));
    TRY(collection->disk_full ? shrink(index, error) : STATUS_OK);
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_WRITE);
    EXECUTE(index, QUERY_FORGET_SHARD_PARTS);
    EXECUTE(index, QUERY_FORGET_JOBS);
    TRY(transaction_commit(&transaction, error));
    return shrink(index, error);
}

static Status handle_collect(Request *request, Error *error) {
    Collection collection = {request, .max_bytes = INT64_MAX,
                             .index = {request->index, QUERY_BLOB_IS_LIVE}};
    TRY(json_read(request->body.json, "the request", error, "{s:I, s:I, s?I, s?b}", "keep",
                  &collection.keep, "keep_days", &collection.keep_days, "max_bytes",
                  &collection.max_bytes, "dry_run", &collection.dry_run));
    Store *store = request->store;
    SCOPED(FileLock) spending = {0};
    collection.disk_full = !collection.dry_run && reserve_is_needed(store);
    if (collection.disk_full) {
        reserve_spend(store, &spending);
    }
    SCOPED(BorrowedDatabase) weights = NULL;
    TRY(database_borrow(store->weights, &weights, error));
    collection.chunks = (BlobTable){weights, QUERY_CHUNK_IS_LIVE};
    choose_builds(&collection);
    TRY(database_status(weights, error));
    TRY(database_status(request->index, error));

    SCOPED(Json) collected = collection.collected = json_array();
    TRY(collect_builds(&collection, error));
    TRY(sweep(&collection, &collection.chunks, error));
    TRY(sweep(&collection, &collection.index, error));
    TRY(collection.dry_run ? STATUS_OK : give_space_back(&collection, error));
    BorrowedDatabase_release(&weights);
    TRY(collection.dry_run ? STATUS_OK
                           : chunk_store_sweep(store, request->now - UPLOAD_SECONDS, error));
    FileLock_release(&spending);
    reserve_refill(store);
    request->reply.json = json_pack("{s:O, s:I, s:I, s:I}", "builds", collected, "blobs",
                                    (json_int_t)collection.freed_blobs, "freed_bytes",
                                    (json_int_t)collection.freed_bytes, "kept_bytes",
                                    (json_int_t)(collection.total_bytes - collection.freed_bytes));
    return STATUS_OK;
}

const Route COLLECT_ROUTES[] = {
    {"POST", "/v1/gc", handle_collect, SCOPE_ADMIN, SMALL_BODY},
    {0},
};
