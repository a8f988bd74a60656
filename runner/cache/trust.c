#include "runner/cache/trust.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "runner/cache/record.h"

static Path own_key_path(const Cache *cache, const FarmKey *key) {
    char name[sizeof(DigestText) + 16];
    snprintf(name, sizeof name, "%s.embedded", digest_text(key).text);
    return cache_path(cache, CACHE_KEYS, name);
}

static bool is_in(const Cache *cache, CacheArea area, const FarmKey *key) {
    return file_exists(cache_digest_path(cache, area, key).text);
}

static Status touch(const Path *path, Error *error) {
    return file_exists(path->text) ? STATUS_OK : file_replace(path->text, (Bytes){0}, 0666, error);
}

static Status remember(const Cache *cache, const FarmKey *key, Error *error) {
    TRY(file_make_folders(cache_path(cache, CACHE_KNOWN_KEYS, "").text, error));
    Path path = cache_digest_path(cache, CACHE_KNOWN_KEYS, key);
    return touch(&path, error);
}

Status trust_share(const Cache *own, const Cache *shared, const char *shared_path, Error *error) {
    static const CacheArea AREAS[] = {CACHE_KEYS, CACHE_KNOWN_KEYS};
    TRY(file_make_folders(own->folder, error));
    for (size_t i = 0; i < COUNT_OF(AREAS); i++) {
        Path link;
        Path target;
        TRY(file_make_folders(cache_path(shared, AREAS[i], "").text, error));
        TRY(path_format(&link, error, "%s/%s", own->folder, cache_area_name(AREAS[i])));
        TRY(path_format(&target, error, "%s/%s", shared_path, cache_area_name(AREAS[i])));
        if (symlink(target.text, link.text) != 0 && errno != EEXIST) {
            return error_from_errno(error, "cannot make %s", link.text);
        }
    }
    return STATUS_OK;
}

// The pin comes first: a key that is known and not pinned is a withdrawn one.
Status trust_pin(const Cache *cache, const FarmKey *key, Error *error) {
    Path path = cache_digest_path(cache, CACHE_KEYS, key);
    TRY(touch(&path, error));
    return remember(cache, key, error);
}

static bool lists_a_key(const Cache *cache, CacheArea area, Arena *arena) {
    CacheNames names = cache_list(cache, area, arena);
    bool found = false;
    FOR_EACH (name, names) {
        found |= digest_parse(*name, &(FarmKey){0});
    }
    return found;
}

// croft 0.1.0 kept no list of known keys, but what it pulled from a farm shows that it pinned one.
static Status find_whether_new(const Cache *cache, Arena *arena, bool *is_new, Error *error) {
    *is_new =
        !lists_a_key(cache, CACHE_KEYS, arena) && !lists_a_key(cache, CACHE_KNOWN_KEYS, arena);
    RecordFiles files = {0};
    TRY(*is_new ? record_list(cache, arena, &files, error) : STATUS_OK);
    Digest embedded = record_farm_name(NULL);
    Digest bundle = record_farm_name(RECORD_BUNDLE);
    FOR_EACH (file, files) {
        *is_new &= digest_equal(&file->record.farm, &embedded) ||
                   digest_equal(&file->record.farm, &bundle);
    }
    return STATUS_OK;
}

static Status refuse_unless_pinned(const Cache *cache, const SignedDocument *document,
                                   const FarmKey *key, bool withdrawn, Error *error) {
    // Another pull may have pinned this very key since it was looked for.
    if (is_in(cache, CACHE_KEYS, key)) {
        return STATUS_OK;
    }
    const char *standing = withdrawn ? "no longer trusts" : "does not trust";
    if (document->bundle) {
        return FAIL(error, STATUS_FORBIDDEN,
                    "%s is signed by a key that this device %s. If `croft key` on your farm prints "
                    "the key below, run `croft trust %s`",
                    document->bundle, standing, digest_text(key).text);
    }
    return FAIL(error, STATUS_FORBIDDEN,
                "the build is signed by a key that this device %s. If the owner of %s confirms "
                "that it is the farm's, run `croft trust %s`",
                standing, document->url, digest_text(key).text);
}

typedef enum { TRUSTED_AS_OWN, TRUSTED_AS_PINNED, TRUSTED_AS_NEW } Trust;

static Status judge(const Cache *cache, const SignedDocument *document, FarmKey *key, Trust *trust,
                    Error *error) {
    if (signed_verify(document->kind, document->bytes, key, error) != STATUS_OK) {
        return document->bundle ? error_prefix(error, "%s", document->bundle) : error->status;
    }
    *trust = TRUSTED_AS_OWN;
    if (document->bundle ? file_exists(own_key_path(cache, key).text) : !document->url) {
        return STATUS_OK;
    }
    *trust = TRUSTED_AS_PINNED;
    if (is_in(cache, CACHE_KEYS, key)) {
        return STATUS_OK;
    }
    *trust = TRUSTED_AS_NEW;
    if (is_in(cache, CACHE_KNOWN_KEYS, key)) {
        return refuse_unless_pinned(cache, document, key, true, error);
    }
    SCOPED(Arena) arena = {0};
    DigestList earlier = {0};
    TRY(signed_earlier_keys(document->kind, document->bytes, &arena, &earlier, error));
    // From the newest, since a key that is withdrawn vouches for none after it.
    FOR_EACH (other, earlier) {
        if (is_in(cache, CACHE_KEYS, other)) {
            return STATUS_OK;
        }
        if (is_in(cache, CACHE_KNOWN_KEYS, other)) {
            break;
        }
    }
    bool is_new = false;
    TRY(document->bundle ? STATUS_OK : find_whether_new(cache, &arena, &is_new, error));
    return is_new ? STATUS_OK : refuse_unless_pinned(cache, document, key, false, error);
}

Status trust_check(const Cache *cache, const SignedDocument *document, Error *error) {
    return judge(cache, document, &(FarmKey){0}, &(Trust){0}, error);
}

static Status withdraw_earlier_keys(const Cache *cache, const SignedDocument *document,
                                    Error *error) {
    SCOPED(Arena) arena = {0};
    DigestList earlier = {0};
    TRY(signed_earlier_keys(document->kind, document->bytes, &arena, &earlier, error));
    FOR_EACH (key, earlier) {
        Path path = cache_digest_path(cache, CACHE_KEYS, key);
        if (file_exists(path.text)) {
            TRY(remember(cache, key, error));
            TRY(unlink(path.text) == 0 || errno == ENOENT
                    ? STATUS_OK
                    : error_from_errno(error, "cannot remove %s", path.text));
        }
    }
    return STATUS_OK;
}

Status trust_adopt(const Cache *cache, const SignedDocument *document, Error *error) {
    FarmKey key;
    Trust trust = TRUSTED_AS_OWN;
    TRY(judge(cache, document, &key, &trust, error));
    if (trust == TRUSTED_AS_OWN) {
        Path own = own_key_path(cache, &key);
        return touch(&own, error);
    }
    // A pin of croft 0.1.0 is not yet among the known keys, and its disk may be full.
    Status status = trust_pin(cache, &key, error);
    TRY(trust == TRUSTED_AS_PINNED && status == STATUS_EXHAUSTED ? STATUS_OK : status);
    return withdraw_earlier_keys(cache, document, error);
}
