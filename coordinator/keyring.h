// The signing keys that a coordinator has loaded. Any coordinator of the home may change the
// farm's.
#pragma once

#include <pthread.h>

#include "artifacts/signing_key.h"

typedef struct {
    pthread_mutex_t mutex;
    Arena arena;
    LIST(OwnedSigner) signers; // a request may still be using an earlier one
} Keyring;

#define KEYRING_INITIALIZER {.mutex = PTHREAD_MUTEX_INITIALIZER}

// The signer of the key that `index` names. It lasts as long as the keyring.
Status keyring_signer(Keyring *keyring, const Store *store, Database *index, const Signer **signer,
                      Error *error);
void Keyring_release(Keyring *keyring);
