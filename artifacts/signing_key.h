// A farm's private key. It lies in a file beside the index, which knows its public half, so a key
// that is lost or damaged is never taken for a new farm's.
#pragma once

#include "artifacts/signing.h"
#include "artifacts/store.h"

// Whether the farm has a key yet, and then which. It reads no file.
bool signing_key_expected(Database *index, FarmKey *key);
// Reads the file and checks it. A farm that has no key yet gets one. `secret` may be NULL.
Status signing_key_load(const Store *store, Database *index, Signer **signer, Digest *secret,
                        Error *error);
// Has the index remember the signer's key, inside the caller's transaction.
void signing_key_note(Database *index, const Signer *signer);

// Gives the farm a new key, and signs the manifest of each ready build with it, in one transaction
// that the caller has begun and this commits. Devices follow if `old` is not NULL.
Status signing_key_change(const Store *store, Transaction *transaction, const Signer *old,
                          double now, FarmKey *key, Error *error);
