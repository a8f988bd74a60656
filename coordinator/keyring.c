#include "coordinator/keyring.h"

static Status find_or_load(Keyring *keyring, const Store *store, Database *index,
                           const Signer **signer, Error *error) {
    FarmKey expected;
    bool known = signing_key_expected(index, &expected);
    FOR_EACH (loaded, keyring->signers) {
        FarmKey key = signer_key(*loaded);
        if (!known || digest_equal(&key, &expected)) {
            *signer = *loaded;
            return database_status(index, error);
        }
    }
    Signer *loaded = NULL;
    TRY(signing_key_load(store, index, &loaded, NULL, error));
    PUSH(&keyring->arena, &keyring->signers, loaded);
    *signer = loaded;
    return STATUS_OK;
}

Status keyring_signer(Keyring *keyring, const Store *store, Database *index, const Signer **signer,
                      Error *error) {
    pthread_mutex_lock(&keyring->mutex);
    Status status = find_or_load(keyring, store, index, signer, error);
    pthread_mutex_unlock(&keyring->mutex);
    return status;
}

void Keyring_release(Keyring *keyring) {
    FOR_EACH (signer, keyring->signers) {
        OwnedSigner_release(signer);
    }
    Arena_release(&keyring->arena);
}
