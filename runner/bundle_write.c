// libzip reads each entry's source only as it closes the archive, so a source fetches its blob
// then.
#include <string.h>
#include <time.h>
#include <zip.h>

#include "artifacts/chunk.h"
#include "base/integer.h"
#include "runner/bundle.h"
#include "runner/cache.h"

typedef struct {
    const BundleContents *contents;
    Arena arena;
    zip_t *archive;
    Buffer blob; // of the entry that is being written
    size_t read_bytes;
    int64_t done_bytes, total_bytes; // of weights
    Status fetched;
    Error *error;
} Writer;

typedef struct {
    Writer *writer;
    Digest digest;
    int64_t chunk_bytes; // 0 for code, whose size is not known beforehand
} Entry;

static void Writer_release(Writer *writer) {
    if (writer->archive) {
        zip_discard(writer->archive);
    }
    Buffer_release(&writer->blob);
    Arena_release(&writer->arena);
}

static zip_int64_t fetch(const Entry *entry) {
    Writer *writer = entry->writer;
    buffer_clear(&writer->blob);
    writer->read_bytes = 0;
    writer->fetched =
        client_get_blob(writer->contents->client, &entry->digest, &writer->blob, writer->error);
    writer->done_bytes += entry->chunk_bytes;
    if (writer->contents->progress && entry->chunk_bytes) {
        writer->contents->progress(writer->done_bytes, writer->total_bytes);
    }
    return writer->fetched == STATUS_OK ? 0 : -1;
}

static zip_int64_t serve_entry(void *context, void *data, zip_uint64_t length,
                               zip_source_cmd_t command) {
    const Entry *entry = context;
    Writer *writer = entry->writer;
    if (command == ZIP_SOURCE_OPEN) {
        return fetch(entry);
    }
    if (command == ZIP_SOURCE_READ) {
        int64_t bytes = smaller((int64_t)length, (int64_t)(writer->blob.size - writer->read_bytes));
        memcpy(data, buffer_text(&writer->blob) + writer->read_bytes, (size_t)bytes);
        writer->read_bytes += (size_t)bytes;
        return bytes;
    }
    if (command == ZIP_SOURCE_STAT) {
        zip_stat_init(data);
        return sizeof(zip_stat_t);
    }
    if (command == ZIP_SOURCE_ERROR) {
        return zip_error_to_data(&(zip_error_t){.zip_err = ZIP_ER_READ}, data, length);
    }
    return command == ZIP_SOURCE_SUPPORTS ? ZIP_SOURCE_SUPPORTS_READABLE : 0;
}

// Takes over the source. Weights are stored, since deflate gains little on them and is slow.
static bool add_entry(zip_t *archive, const char *name, zip_source_t *source, bool deflated) {
    zip_int64_t index = source ? zip_file_add(archive, name, source, 0) : -1;
    if (index < 0) {
        zip_source_free(source);
        return false;
    }
    // Zip's times are local, so this one is the same in every zone.
    time_t fixed = mktime(&(struct tm){.tm_year = 80, .tm_mday = 2, .tm_isdst = -1});
    return zip_set_file_compression(archive, index, deflated ? ZIP_CM_DEFLATE : ZIP_CM_STORE, 0) ==
               0 &&
           zip_file_set_mtime(archive, index, fixed, 0) == 0;
}

static bool add_blob(Writer *writer, const Digest *digest, int64_t chunk_bytes) {
    const char *name = arena_format(&writer->arena, BUNDLE_BLOBS "%s", digest_text(digest).text);
    if (zip_name_locate(writer->archive, name, 0) >= 0) {
        return true;
    }
    Entry *entry = NEW(&writer->arena, Entry);
    *entry = (Entry){writer, *digest, chunk_bytes};
    writer->total_bytes += chunk_bytes;
    return add_entry(writer->archive, name,
                     zip_source_function(writer->archive, serve_entry, entry), !chunk_bytes);
}

static bool add_entries(Writer *writer) {
    const BundleContents *contents = writer->contents;
    zip_source_t *manifest = zip_source_buffer(writer->archive, contents->signed_manifest.data,
                                               contents->signed_manifest.size, 0);
    bool added = add_entry(writer->archive, BUNDLE_MANIFEST, manifest, true) &&
                 (!contents->with_source || add_blob(writer, &contents->manifest->source, 0));
    FOR_EACH (target, contents->manifest->targets) {
        FOR_EACH (function, target->functions) {
            added = added && add_blob(writer, &function->plan, 0);
            FOR_EACH (variant, function->variants) {
                added = added && add_blob(writer, variant, 0);
            }
        }
    }
    FOR_EACH (weight, contents->manifest->weights) {
        for (int i = 0; i < weight->chunks.count; i++) {
            int64_t bytes = smaller(weight->bytes - ((int64_t)i * CHUNK_BYTES), CHUNK_BYTES);
            added = added && add_blob(writer, &weight->chunks.items[i], bytes);
        }
    }
    return added;
}

Status bundle_write(const char *path, const BundleContents *contents, Error *error) {
    SCOPED(Writer) writer = {contents, .error = error};
    zip_error_t cause;
    zip_error_init(&cause);
    zip_source_t *file = zip_source_file_create(path, 0, -1, &cause);
    writer.archive = file ? zip_open_from_source(file, ZIP_CREATE | ZIP_TRUNCATE, &cause) : NULL;
    if (!writer.archive) {
        error_set(error, STATUS_FAILED, "cannot write %s: %s", path, zip_error_strerror(&cause));
        zip_source_free(file);
        zip_error_fini(&cause);
        return error->status;
    }
    if (!add_entries(&writer) || zip_close(writer.archive) != 0) {
        TRY(writer.fetched);
        return FAIL(error, STATUS_FAILED, "cannot write %s: %s", path,
                    zip_strerror(writer.archive));
    }
    writer.archive = NULL;
    TRY(file_sync(path, error));
    return file_sync(path_parent(path).text, error);
}
