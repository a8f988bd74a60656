#include "runner/trust.h"

#include <stdio.h>

static Path own_key_path(const Cache *cache, const FarmKey *key) {
    char name[sizeof(DigestText) + 16];
    snprintf(name, sizeof name, "%s.embedded", digest_text(key).text);
    return cache_path(cache, CACHE_KEYS, name);
}

static bool is_pinned(const Cache *cache, const FarmKey *key) {
    return file_exists(cache_digest_path(cache, CACHE_KEYS, key).text);
}

Status trust_pin(const Cache *cache, const FarmKey *key, Error *error) {
    return file_replace(cache_digest_path(cache, CACHE_KEYS, key).text, (Bytes){0}, 0666, error);
}

Status trust_farm_manifest(const Cache *cache, Bytes manifest, const char *url, Error *error) {
    FarmKey key;
    TRY(signed_verify(MANIFEST_KIND, manifest, &key, error));
    if (!url) {
        Path own = own_key_path(cache, &key);
        return file_exists(own.text) ? STATUS_OK : file_replace(own.text, (Bytes){0}, 0666, error);
    }
    if (is_pinned(cache, &key)) {
        return STATUS_OK;
    }
    SCOPED(Arena) arena = {0};
    CacheNames pinned = cache_list(cache, CACHE_KEYS, &arena);
    FOR_EACH (name, pinned) {
        FarmKey other;
        if (digest_parse(*name, &other)) {
            return FAIL(error, STATUS_FORBIDDEN,
                        "the build is signed by a key that this device does not trust. If the "
                        "owner of %s confirms that it is the farm's, run `croft trust %s`",
                        url, digest_text(&key).text);
        }
    }
    return trust_pin(cache, &key, error);
}

Status trust_bundle_manifest(const Cache *cache, Bytes manifest, const char *path, Error *error) {
    FarmKey key;
    if (signed_verify(MANIFEST_KIND, manifest, &key, error) != STATUS_OK) {
        return error_prefix(error, "%s", path);
    }
    if (is_pinned(cache, &key) || file_exists(own_key_path(cache, &key).text)) {
        return STATUS_OK;
    }
    return FAIL(error, STATUS_FORBIDDEN,
                "%s is signed by a key that this device does not trust. If `croft key` prints the "
                "same on your farm, run `croft trust %s`",
                path, digest_text(&key).text);
}
