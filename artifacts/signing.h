// What a farm signs: manifests, and its answers to devices.
//
//   document = "croft-" KIND " " VERSION " " KEY " " SIGNATURE "\n" JSON
//
// KEY is an Ed25519 public key and SIGNATURE its signature of the JSON, both in hex. After a
// rotation the JSON has "earlier_keys", oldest first, each with its signature of the next.
#pragma once

#include "artifacts/message.h"

enum { SIGNED_VERSION = 1 };

// An Ed25519 public key. It has a digest's size, so digest_text, digest_parse and digest_equal
// serve for it too.
typedef Digest FarmKey;

// `kind` is "manifest" or "answer". The caller decides whether it trusts the key.
Status signed_verify(const char *kind, Bytes document, FarmKey *key, Error *error);
// These two do not check the document's signature.
Status signed_read_key(const char *kind, Bytes document, FarmKey *key, Error *error);
Status signed_read_json(const char *kind, Bytes document, json_t **json, Error *error);
// The keys that lead to the document's own, each of which has signed the next.
Status signed_earlier_keys(const char *kind, Bytes document, Arena *arena, DigestList *keys,
                           Error *error);

typedef struct Signer Signer;
typedef Signer *OwnedSigner;

// From the 32 bytes of an Ed25519 private key. `earlier_keys` is the text of that list, or NULL.
// Any thread may use it.
Status signer_create(Bytes secret, const char *earlier_keys, Signer **signer, Error *error);
void OwnedSigner_release(OwnedSigner *signer);
FarmKey signer_key(const Signer *signer);
// Sets the JSON's "earlier_keys", and appends the document.
Status signer_sign(const Signer *signer, const char *kind, json_t *json, Buffer *document,
                   Error *error);
// Appends the `earlier_keys` of the signer that follows this one.
Status signer_hand_over(const Signer *signer, const FarmKey *next, Buffer *earlier_keys,
                        Error *error);
