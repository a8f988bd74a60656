#include "artifacts/signing_key.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "artifacts/manifest.h"
#include "base/random.h"

// The columns of QUERY_FARM_KEY.
enum { FARM_KEY, FARM_EARLIER_KEYS };

static Rows select_farm_key(Database *index) {
    return store_has_farm_table(index) ? SELECT(index, QUERY_FARM_KEY) : (Rows){index};
}

bool signing_key_expected(Database *index, FarmKey *key) {
    SCOPED(Rows) farm = select_farm_key(index);
    if (rows_next(&farm) && rows_bytes(&farm, FARM_KEY).size > 0) {
        *key = rows_digest(&farm, FARM_KEY);
        return true;
    }
    // A store of format 1 has it only in its manifests.
    SCOPED(Rows) last = SELECT(index, QUERY_LAST_MANIFEST);
    if (!rows_next(&last)) {
        return false;
    }
    Digest digest = rows_digest(&last, 0);
    SCOPED(Buffer) manifest = {0};
    Error none;
    return blob_get(index, &digest, &manifest, &none) == STATUS_OK &&
           signed_read_key(MANIFEST_KIND, buffer_bytes(&manifest), key, &none) == STATUS_OK;
}

// A new key waits here until the index names it. Without `key`, it is the farm's present one.
static Status key_path(const Store *store, const FarmKey *key, Path *path, Error *error) {
    return path_format(path, error, "%s/" STORE_SIGNING_KEY "%s%s", store->folder.text,
                       key ? "." : "", key ? digest_text(key).text : "");
}

static Status finish_change(const Store *store, const FarmKey *key, Error *error) {
    Path waiting;
    Path path;
    TRY(key_path(store, key, &waiting, error));
    TRY(key_path(store, NULL, &path, error));
    if (!file_exists(waiting.text)) {
        return STATUS_OK;
    }
    return rename(waiting.text, path.text) == 0 || errno == ENOENT
               ? file_sync(store->folder.text, error)
               : error_from_errno(error, "cannot replace %s", path.text);
}

static Status refuse_key(const Path *path, const char *fault, Error *error) {
    return FAIL(error, STATUS_DAMAGED,
                "the farm's signing key, %s, is %s: copy it from a backup. If you have none, run "
                "`croft key --replace` on this machine, and then `croft trust KEY` on each device",
                path->text, fault);
}

static Status make_first_key(const Path *path, Error *error) {
    Digest secret = random_digest();
    Status status = file_create(path->text, (Bytes){secret.bytes, DIGEST_BYTES}, 0600, error);
    file_give_to_folder_owner(path->text);
    return status == STATUS_CONFLICT ? STATUS_OK : status;
}

Status signing_key_load(const Store *store, Database *index, Signer **signer, Digest *secret,
                        Error *error) {
    FarmKey expected;
    bool known = signing_key_expected(index, &expected);
    TRY(database_status(index, error));
    Path path;
    TRY(key_path(store, NULL, &path, error));
    TRY(known ? finish_change(store, &expected, error) : STATUS_OK);
    if (!file_exists(path.text)) {
        TRY(known ? refuse_key(&path, "missing", error) : make_first_key(&path, error));
    }
    SCOPED(Buffer) bytes = {0};
    TRY(file_read(path.text, &bytes, error));
    if (bytes.size != DIGEST_BYTES) {
        return refuse_key(&path, "damaged", error);
    }
    SCOPED(Rows) farm = select_farm_key(index);
    SCOPED(OwnedSigner) loaded = NULL;
    const char *earlier_keys = rows_next(&farm) ? rows_text(&farm, FARM_EARLIER_KEYS) : NULL;
    TRY(database_status(index, error));
    TRY(signer_create(buffer_bytes(&bytes), earlier_keys, &loaded, error));
    FarmKey found = signer_key(loaded);
    if (known && !digest_equal(&found, &expected)) {
        return refuse_key(&path, "damaged, or is not the one that signed its builds", error);
    }
    if (secret) {
        memcpy(secret->bytes, bytes.data, DIGEST_BYTES);
    }
    *signer = loaded;
    loaded = NULL;
    return STATUS_OK;
}

void signing_key_note(Database *index, const Signer *signer) {
    FarmKey key = signer_key(signer);
    EXECUTE(index, QUERY_FARM_NOTE_KEY, &key);
}

static Status sign_again(Database *index, int64_t build, const Digest *old, const Signer *signer,
                         double now, Error *error) {
    SCOPED(Buffer) bytes = {0};
    Status status = blob_get(index, old, &bytes, error);
    // No device can have such a build with any key, and `verify` reports it.
    if (status == STATUS_NOT_FOUND || status == STATUS_DAMAGED) {
        return STATUS_OK;
    }
    TRY(status);
    SCOPED(Json) json = NULL;
    TRY(signed_read_json(MANIFEST_KIND, buffer_bytes(&bytes), &json, error));
    buffer_clear(&bytes);
    TRY(signer_sign(signer, MANIFEST_KIND, json, &bytes, error));
    Digest digest;
    TRY(blob_put_plain(index, buffer_bytes(&bytes), now, &digest, error));
    EXECUTE(index, QUERY_BUILD_SET_MANIFEST, build, &digest);
    return STATUS_OK;
}

static Status sign_all_again(Database *index, const Signer *signer, double now, Error *error) {
    for (int64_t build = 0;;) {
        SCOPED(Rows) next = SELECT(index, QUERY_MANIFEST_AFTER, build);
        if (!rows_next(&next)) {
            return database_status(index, error);
        }
        build = rows_integer(&next, 0);
        Digest manifest = rows_digest(&next, 1);
        Rows_release(&next);
        TRY(sign_again(index, build, &manifest, signer, now, error));
    }
}

Status signing_key_change(const Store *store, Transaction *transaction, const Signer *old,
                          double now, FarmKey *key, Error *error) {
    Database *index = transaction->database;
    Digest secret = random_digest();
    Bytes secret_bytes = {secret.bytes, DIGEST_BYTES};
    SCOPED(OwnedSigner) signer = NULL;
    TRY(signer_create(secret_bytes, NULL, &signer, error));
    *key = signer_key(signer);
    SCOPED(Buffer) earlier_keys = {0};
    TRY(old ? signer_hand_over(old, key, &earlier_keys, error) : STATUS_OK);
    OwnedSigner_release(&signer);
    TRY(signer_create(secret_bytes, (const char *)earlier_keys.data, &signer, error));
    EXECUTE(index, QUERY_FARM_SET_KEY, key, (const char *)earlier_keys.data);
    TRY(sign_all_again(index, signer, now, error));
    Path waiting;
    TRY(key_path(store, key, &waiting, error));
    TRY(file_create(waiting.text, secret_bytes, 0600, error));
    file_give_to_folder_owner(waiting.text);
    TRY(transaction_commit(transaction, error));
    return finish_change(store, key, error);
}
