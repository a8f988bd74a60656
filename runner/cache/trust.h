// Whose builds a device accepts.
#pragma once

#include "artifacts/signing.h"
#include "runner/cache/cache.h"

// Makes the cache `own` trust what `shared` does, from now on. Both lie in one home, as
// `shared_path` from the folder of `own` tells.
Status trust_share(const Cache *own, const Cache *shared, const char *shared_path, Error *error);

// The caller holds the lock.
Status trust_pin(const Cache *cache, const FarmKey *key, Error *error);

// A document as artifacts/signing.h describes it, and where it came from.
typedef struct {
    const char *kind;
    Bytes bytes;
    const char *url;    // of its farm; NULL for the embedded one, which needs no pin, or a bundle
    const char *bundle; // its path, or NULL
} SignedDocument;

// Checks the signature, and that the key is pinned, or was handed over to by one that is, or is
// that of the first farm of a device that has never pinned any. It writes nothing.
Status trust_check(const Cache *cache, const SignedDocument *document, Error *error);
// The same, and then pins that key and withdraws those that it replaces. The caller holds the lock.
Status trust_adopt(const Cache *cache, const SignedDocument *document, Error *error);
