// libzip reads each entry's source only as it closes the archive, and in the order in which they
// were added. So a source takes its blob then, from a batch that has them in that order.
#include <string.h>
#include <time.h>
#include <zip.h>

#include "artifacts/batch_reader.h"
#include "base/integer.h"
#include "base/partial.h"
#include "runner/cache/bundle.h"

typedef struct {
    const BundleContents *contents;
    Arena arena;
    zip_t *archive;
    BatchReader reader;
    Buffer blob; // of the entry that is being written
    size_t read_bytes;
    int64_t done_bytes, total_bytes; // of weights
    Status fetched;
    Error *error;
} Writer;

typedef struct {
    Writer *writer;
    const BatchBlob *blob;
} Entry;

static void Writer_release(Writer *writer) {
    if (writer->archive) {
        zip_discard(writer->archive);
    }
    BatchReader_release(&writer->reader);
    Buffer_release(&writer->blob);
    Arena_release(&writer->arena);
}

static zip_int64_t fetch(const Entry *entry) {
    Writer *writer = entry->writer;
    buffer_clear(&writer->blob);
    writer->read_bytes = 0;
    writer->fetched = batch_read(&writer->reader, &writer->blob, writer->error);
    writer->done_bytes += entry->blob->chunk_bytes;
    if (writer->contents->progress && entry->blob->chunk_bytes) {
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

static bool add_blob(Writer *writer, const BatchBlob *blob) {
    const char *name =
        arena_format(&writer->arena, BUNDLE_BLOBS "%s", digest_text(&blob->digest).text);
    Entry *entry = NEW(&writer->arena, Entry);
    *entry = (Entry){writer, blob};
    writer->total_bytes += blob->chunk_bytes;
    return add_entry(writer->archive, name,
                     zip_source_function(writer->archive, serve_entry, entry), !blob->chunk_bytes);
}

static bool add_entries(Writer *writer) {
    Bytes text = writer->contents->signed_manifest;
    zip_source_t *manifest = zip_source_buffer(writer->archive, text.data, text.size, 0);
    bool added = add_entry(writer->archive, BUNDLE_MANIFEST, manifest, true);
    FOR_EACH (blob, writer->reader.rest.blobs) {
        added = added && add_blob(writer, blob);
    }
    return added;
}

static Status choose_blobs(Writer *writer) {
    const BundleContents *contents = writer->contents;
    Arena *arena = &writer->arena;
    DigestList wanted = {0};
    if (contents->with_source) {
        PUSH(arena, &wanted, contents->manifest->source);
    }
    FOR_EACH (target, contents->manifest->targets) {
        FOR_EACH (function, target->functions) {
            PUSH(arena, &wanted, function->plan);
            FOR_EACH (variant, function->variants) {
                PUSH(arena, &wanted, *variant);
            }
        }
    }
    FOR_EACH (weight, contents->manifest->weights) {
        FOR_EACH (chunk, weight->chunks) {
            PUSH(arena, &wanted, *chunk);
        }
    }
    digest_list_sort(&wanted);
    Batch all;
    TRY(batch_of_manifest(arena, contents->signed_manifest, &all, writer->error));
    writer->reader = (BatchReader){contents->client, batch_choose(arena, &all, &wanted)};
    return STATUS_OK;
}

Status bundle_write(const char *path, const BundleContents *contents, Error *error) {
    SCOPED(Partial) partial = {0};
    TRY(partial_begin(path, &partial, error));
    SCOPED(Writer) writer = {contents, .error = error};
    TRY(choose_blobs(&writer));
    zip_error_t cause;
    zip_error_init(&cause);
    zip_source_t *file = zip_source_file_create(partial.result.text, 0, -1, &cause);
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
    return partial_publish(&partial, path, error);
}
