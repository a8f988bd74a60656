#include "runner/cache/record.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/stopwatch.h"
#include "runner/cache/headroom.h"

typedef struct {
    char text[17];
} ChoiceText;

Digest record_farm_name(const char *url) {
    Bytes text = bytes_of_text(url ? url : "");
    text.size -= text.size && text.data[text.size - 1] == '/';
    return digest_of(text);
}

// A name may be too long for a file once it has a tag, and some file systems refuse a colon.
static ChoiceText choice_text(const char *tag, int64_t build) {
    char choice[NAME_LIMIT_BYTES + 32];
    snprintf(choice, sizeof choice, "%s@%" PRId64, tag, build);
    Digest digest = digest_of(bytes_of_text(choice));
    ChoiceText text = {0};
    memcpy(text.text, digest_text(&digest).text, sizeof text.text - 1);
    return text;
}

// A file's name has "~" for each slash of a model's.
static ModelName replace_letter(ModelName name, char old, char new) {
    for (char *found = NULL; (found = strchr(name.text, old));) {
        *found = new;
    }
    return name;
}

static Path record_path(const Cache *cache, const Reference *reference, const char *kind,
                        char *prefix, size_t prefix_bytes) {
    ModelName model;
    snprintf(model.text, sizeof model.text, "%s", reference->name);
    model = replace_letter(model, '/', '~');
    char name[400];
    snprintf(name, sizeof name, "%s+%s+%s", model.text, kind,
             choice_text(reference->tag, reference->build).text);
    snprintf(prefix, prefix_bytes, "%s+%s+", model.text, kind);
    return cache_path(cache, CACHE_RECORDS, name);
}

ModelName record_model(const RecordFile *file) {
    ModelName model;
    snprintf(model.text, sizeof model.text, "%.*s", (int)strcspn(file->name, "+"), file->name);
    return replace_letter(model, '~', '/');
}

static Status read_record(const Path *path, Record *record, Error *error) {
    SCOPED(Buffer) text = {0};
    TRY(file_read(path->text, &text, error));
    char *rest = (char *)text.data;
    Digest *digests[] = {&record->manifest, &record->previous, &record->farm};
    for (size_t i = 0; i < COUNT_OF(digests); i++) {
        if (!rest || !digest_parse(strsep(&rest, " "), digests[i]) || !rest) {
            return cache_report_damage(path, error);
        }
    }
    record->build = strtoll(rest, NULL, 10);
    return STATUS_OK;
}

Status record_find(const Cache *cache, const Reference *reference, const char *kind, Record *record,
                   Error *error) {
    char prefix[NAME_LIMIT_BYTES + 32];
    Path path = record_path(cache, reference, kind, prefix, sizeof prefix);
    Status status = read_record(&path, record, error);
    if (status != STATUS_NOT_FOUND || !reference->build) {
        return status;
    }
    SCOPED(Arena) arena = {0};
    CacheNames names = cache_list(cache, CACHE_RECORDS, &arena);
    FOR_EACH (name, names) {
        Error ignored;
        path = cache_path(cache, CACHE_RECORDS, *name);
        if (strncmp(*name, prefix, strlen(prefix)) == 0 &&
            read_record(&path, record, &ignored) == STATUS_OK &&
            record->build == reference->build) {
            return STATUS_OK;
        }
    }
    return status;
}

Status record_list_all(const Cache *cache, Arena *arena, RecordFiles *files, CacheNames *damaged,
                       Error *error) {
    CacheNames names = cache_list(cache, CACHE_RECORDS, arena);
    FOR_EACH (name, names) {
        const char *choice = strrchr(*name, '+');
        if (!choice) {
            continue; // it is still being written
        }
        Path path = cache_path(cache, CACHE_RECORDS, *name);
        RecordFile file = {.name = *name};
        Status status = read_record(&path, &file.record, error);
        if (status == STATUS_OK) {
            struct stat facts = {0};
            stat(path.text, &facts);
            file.numbered = strcmp(choice + 1, choice_text("", file.record.build).text) == 0;
            file.switched_seconds =
                (double)facts.st_mtim.tv_sec + ((double)facts.st_mtim.tv_nsec * 1e-9);
            PUSH(arena, files, file);
        } else if (status == STATUS_DAMAGED) {
            PUSH(arena, damaged, *name);
        } else if (status != STATUS_NOT_FOUND) {
            return status;
        }
    }
    return STATUS_OK;
}

Status record_list(const Cache *cache, Arena *arena, RecordFiles *files, Error *error) {
    return record_list_all(cache, arena, files, &(CacheNames){0}, error);
}

DigestList record_manifests(Arena *arena, const RecordFiles *files) {
    DigestList manifests = {0};
    FOR_EACH (file, *files) {
        PUSH(arena, &manifests, file->record.manifest);
        PUSH(arena, &manifests, file->record.previous);
    }
    digest_list_sort(&manifests);
    return manifests;
}

static Path hold_path(const Cache *cache, const Digest *manifest, const ManifestTarget *target) {
    const char *hardware = target ? target->hardware : NULL;
    char text[2 * sizeof(TargetText)];
    snprintf(text, sizeof text, "%s%s%s", target ? target_text(&target->target).text : "reference",
             hardware ? " " : "", hardware ? hardware : "");
    Digest digest = digest_of(bytes_of_text(text));
    char name[2 * sizeof(DigestText)];
    snprintf(name, sizeof name, "%s+%.16s", digest_text(manifest).text, digest_text(&digest).text);
    return cache_path(cache, CACHE_HOLDS, name);
}

bool hold_exists(const Cache *cache, const Digest *manifest, const ManifestTarget *target) {
    return file_exists(hold_path(cache, manifest, target).text);
}

DigestList hold_read(const Cache *cache, const Digest *manifest, const ManifestTarget *target,
                     Arena *arena) {
    SCOPED(Buffer) contents = {0};
    Error ignored;
    file_read(hold_path(cache, manifest, target).text, &contents, &ignored);
    int count = (int)(contents.size / sizeof(Digest));
    DigestList objects = {arena_copy(arena, contents.data, contents.size), count, count};
    digest_list_sort(&objects);
    return objects;
}

// A pull that finds all in place writes nothing.
static Status write_if_changed(const Cache *cache, const Path *path, Bytes contents, Error *error) {
    SCOPED(Buffer) old = {0};
    if (file_read(path->text, &old, error) == STATUS_OK && old.size == contents.size &&
        memcmp(buffer_text(&old), contents.data, old.size) == 0) {
        return STATUS_OK;
    }
    return headroom_replace_file(cache, path, contents, error);
}

Status hold_write(const Cache *cache, const Digest *manifest, const ManifestTarget *target,
                  const DigestList *objects, Error *error) {
    Path path = hold_path(cache, manifest, target);
    Bytes contents = {(const uint8_t *)objects->items, (size_t)objects->count * sizeof(Digest)};
    return write_if_changed(cache, &path, contents, error);
}

static Status write_record(const Cache *cache, const Path *path, const Record *record,
                           Error *error) {
    SCOPED(Buffer) text = {0};
    buffer_format(&text, "%s %s %s %" PRId64 "\n", digest_text(&record->manifest).text,
                  digest_text(&record->previous).text, digest_text(&record->farm).text,
                  record->build);
    TRY(buffer_status(&text, error));
    return write_if_changed(cache, path, buffer_bytes(&text), error);
}

void record_note_use(const Cache *cache, const Reference *reference, const char *kind) {
    enum { GRAIN_SECONDS = 3600 }; // so that most starts write nothing
    if (!reference->build) {
        return;
    }
    Path path = record_path(cache, reference, kind, NULL, 0);
    struct stat facts;
    if (stat(path.text, &facts) == 0 && time_now() - (double)facts.st_mtim.tv_sec > GRAIN_SECONDS) {
        utimensat(AT_FDCWD, path.text, NULL, 0);
    }
}

void record_remove(const Cache *cache, const Reference *reference, const char *kind) {
    unlink(record_path(cache, reference, kind, NULL, 0).text);
}

Status record_switch(const Cache *cache, const Reference *reference, const char *kind,
                     Record record, Error *error) {
    Path path = record_path(cache, reference, kind, NULL, 0);
    Record old = {0};
    if (read_record(&path, &old, error) != STATUS_OK) {
        old.previous = old.manifest = record.manifest;
    }
    // A build has another manifest once the farm has changed its key.
    bool is_same = digest_equal(&old.manifest, &record.manifest) ||
                   (old.build == record.build && digest_equal(&old.farm, &record.farm));
    record.previous = is_same ? old.previous : old.manifest;
    return write_record(cache, &path, &record, error);
}
