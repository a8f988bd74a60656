#include "runner/cache/bundle.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>
#include <zip.h>

#include "artifacts/chunk.h"
#include "base/file.h"

struct Bundle {
    pthread_mutex_t mutex; // guards the archive
    zip_t *archive;
    Path path;
};

typedef struct {
    char text[sizeof BUNDLE_BLOBS + sizeof(DigestText)];
} EntryName;

static EntryName blob_name(const Digest *digest) {
    EntryName name;
    snprintf(name.text, sizeof name.text, BUNDLE_BLOBS "%s", digest_text(digest).text);
    return name;
}

bool bundle_is_path(const char *text) {
    const char *ending = strrchr(text, '.');
    return ending && strcasecmp(ending, ".zip") == 0;
}

Status bundle_open(const char *path, Bundle **bundle, Error *error) {
    if (access(path, R_OK) != 0) {
        return error_from_errno(error, "cannot open %s", path);
    }
    *bundle = malloc(sizeof **bundle);
    if (!*bundle) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    int code = 0;
    errno = 0;
    **bundle = (Bundle){PTHREAD_MUTEX_INITIALIZER, zip_open(path, ZIP_RDONLY, &code)};
    if (!(*bundle)->archive) {
        zip_error_t cause;
        zip_error_init_with_code(&cause, code);
        error_set(error, STATUS_DAMAGED, "%s is not a bundle, or is cut short: %s", path,
                  zip_error_strerror(&cause));
        zip_error_fini(&cause);
        return error_unless_no_memory(error);
    }
    return path_format(&(*bundle)->path, error, "%s", path);
}

void OpenBundle_release(OpenBundle *bundle) {
    if (*bundle && (*bundle)->archive) {
        zip_discard((*bundle)->archive);
    }
    free(*bundle);
    *bundle = NULL;
}

const char *bundle_path(const Bundle *bundle) {
    return bundle->path.text;
}

static Status damaged(const Bundle *bundle, const char *name, const char *cause, Error *error) {
    return FAIL(error, STATUS_DAMAGED, "%s is damaged: %s: %s", bundle->path.text, name, cause);
}

static Status extract(const Bundle *bundle, const char *name, Buffer *contents, Error *error) {
    zip_stat_t facts;
    if (zip_stat(bundle->archive, name, 0, &facts) != 0) {
        return FAIL(error, STATUS_DAMAGED, "%s is not a complete bundle: it has no %s",
                    bundle->path.text, name);
    }
    if (facts.size > BLOB_LIMIT_BYTES) {
        return damaged(bundle, name, "it is larger than any that croft writes", error);
    }
    uint8_t *room = buffer_extend(contents, facts.size);
    TRY(buffer_status(contents, error));
    zip_file_t *file = zip_fopen_index(bundle->archive, facts.index, 0);
    if (!file) {
        return damaged(bundle, name, zip_strerror(bundle->archive), error);
    }
    bool whole = zip_fread(file, room, facts.size) == (zip_int64_t)facts.size;
    zip_fclose(file);
    return whole ? STATUS_OK : damaged(bundle, name, "it cannot be unpacked", error);
}

static Status read_entry(Bundle *bundle, const char *name, Buffer *contents, Error *error) {
    pthread_mutex_lock(&bundle->mutex);
    errno = 0;
    Status status = extract(bundle, name, contents, error);
    status = status == STATUS_OK ? status : error_unless_no_memory(error);
    pthread_mutex_unlock(&bundle->mutex);
    return status;
}

Status bundle_read_manifest(Bundle *bundle, Buffer *manifest, Error *error) {
    return read_entry(bundle, BUNDLE_MANIFEST, manifest, error);
}

Status bundle_read_blob(Bundle *bundle, const Digest *digest, Buffer *plain, Error *error) {
    EntryName name = blob_name(digest);
    size_t start = plain->size;
    TRY(read_entry(bundle, name.text, plain, error));
    Digest found = digest_of((Bytes){plain->data + start, plain->size - start});
    return digest_equal(&found, digest)
               ? STATUS_OK
               : damaged(bundle, name.text, "it is not what the farm signed", error);
}

bool bundle_has_blob(Bundle *bundle, const Digest *digest) {
    pthread_mutex_lock(&bundle->mutex);
    bool found = zip_name_locate(bundle->archive, blob_name(digest).text, 0) >= 0;
    pthread_mutex_unlock(&bundle->mutex);
    return found;
}

static bool has_target(Bundle *bundle, const ManifestTarget *target) {
    bool whole = true;
    FOR_EACH (function, target->functions) {
        whole = whole && bundle_has_blob(bundle, &function->plan);
        FOR_EACH (variant, function->variants) {
            whole = whole && bundle_has_blob(bundle, variant);
        }
    }
    return whole;
}

void bundle_keep_targets(Bundle *bundle, Manifest *manifest) {
    int kept = 0;
    FOR_EACH (target, manifest->targets) {
        if (has_target(bundle, target)) {
            manifest->targets.items[kept++] = *target;
        }
    }
    manifest->targets.count = kept;
}
