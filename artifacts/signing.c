#include "artifacts/signing.h"

#include <errno.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EARLIER_KEYS "earlier_keys"

struct Signer {
    EVP_PKEY *key;
    Buffer earlier_keys; // as text, since threads cannot share a JSON value
};

// It is two digests long, and spelled as they are.
typedef struct {
    Digest halves[2];
} Signature;

typedef struct {
    char text[2 * sizeof(DigestText)];
} SignatureText;

typedef struct {
    FarmKey key;
    Signature signature;
    Bytes json;
} Envelope;

static bool take_hex(const char **text, Digest *digest) {
    DigestText hex = {0};
    size_t length = strnlen(*text, sizeof hex.text - 1);
    memcpy(hex.text, *text, length);
    *text += length;
    return digest_parse(hex.text, digest);
}

static bool take_signature(const char **text, Signature *signature) {
    return take_hex(text, &signature->halves[0]) && take_hex(text, &signature->halves[1]);
}

static bool take_letter(const char **text, char letter) {
    return *(*text)++ == letter;
}

static Status open_envelope(const char *kind, Bytes bytes, Envelope *envelope, Error *error) {
    char magic[32];
    size_t length = (size_t)snprintf(magic, sizeof magic, "croft-%s ", kind);
    char line[512] = {0};
    if (bytes.size > 0) {
        memcpy(line, bytes.data, bytes.size < 256 ? bytes.size : 256);
    }
    if (strncmp(line, magic, length) != 0) {
        return FAIL(error, STATUS_DAMAGED, "this is not a signed %s", kind);
    }
    char *end = NULL;
    long version = strtol(line + length, &end, 10);
    if (version != SIGNED_VERSION) {
        return FAIL(error, STATUS_UNSUPPORTED,
                    "the %s has version %ld, and croft " CROFT_VERSION
                    " reads version %d: use a newer croft",
                    kind, version, SIGNED_VERSION);
    }
    const char *next = end;
    if (!take_letter(&next, ' ') || !take_hex(&next, &envelope->key) || !take_letter(&next, ' ') ||
        !take_signature(&next, &envelope->signature) || !take_letter(&next, '\n')) {
        return FAIL(error, STATUS_DAMAGED, "the %s has no signature", kind);
    }
    envelope->json = (Bytes){bytes.data + (next - line), bytes.size - (size_t)(next - line)};
    return STATUS_OK;
}

static Status verify(const char *kind, const FarmKey *key, const Signature *signature, Bytes bytes,
                     Error *error) {
    errno = 0;
    EVP_PKEY *public_key =
        EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, key->bytes, DIGEST_BYTES);
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool good = public_key && context &&
                EVP_DigestVerifyInit(context, NULL, NULL, NULL, public_key) == 1 &&
                EVP_DigestVerify(context, (const uint8_t *)signature, sizeof *signature, bytes.data,
                                 bytes.size) == 1;
    EVP_MD_CTX_free(context);
    EVP_PKEY_free(public_key);
    if (good) {
        return STATUS_OK;
    }
    error_set(error, STATUS_DAMAGED, "the %s has a bad signature", kind);
    return error_unless_no_memory(error);
}

Status signed_verify(const char *kind, Bytes document, FarmKey *key, Error *error) {
    Envelope envelope;
    TRY(open_envelope(kind, document, &envelope, error));
    *key = envelope.key;
    return verify(kind, key, &envelope.signature, envelope.json, error);
}

Status signed_read_key(const char *kind, Bytes document, FarmKey *key, Error *error) {
    Envelope envelope;
    TRY(open_envelope(kind, document, &envelope, error));
    *key = envelope.key;
    return STATUS_OK;
}

Status signed_read_json(const char *kind, Bytes document, json_t **json, Error *error) {
    Envelope envelope;
    TRY(open_envelope(kind, document, &envelope, error));
    char what[32];
    snprintf(what, sizeof what, "the %s", kind);
    return json_parse(envelope.json, what, json, error);
}

// What a key signs to name the next one. No JSON begins so.
typedef struct {
    char text[sizeof(DigestText) + 32];
} HandOver;

static HandOver hand_over_to(const FarmKey *next) {
    HandOver statement;
    snprintf(statement.text, sizeof statement.text, "croft-next-key %s", digest_text(next).text);
    return statement;
}

Status signed_earlier_keys(const char *kind, Bytes document, Arena *arena, DigestList *keys,
                           Error *error) {
    FarmKey next;
    SCOPED(Json) json = NULL;
    TRY(signed_read_key(kind, document, &next, error));
    TRY(signed_read_json(kind, document, &json, error));
    const json_t *list = json_object_get(json, EARLIER_KEYS);
    for (size_t i = json_array_size(list); i-- > 0;) {
        json_t *given = NULL;
        const char *text = NULL;
        TRY(json_read(json_array_get(list, i), "an earlier key", error, "{s:o, s:s}", "key", &given,
                      "signature", &text));
        FarmKey key;
        TRY(json_read_digest(given, &key, error));
        Signature signature = {0};
        take_signature(&text, &signature);
        TRY(verify("change of key", &key, &signature, bytes_of_text(hand_over_to(&next).text),
                   error));
        PUSH(arena, keys, key);
        next = key;
    }
    return STATUS_OK;
}

Status signer_create(Bytes secret, const char *earlier_keys, Signer **signer, Error *error) {
    EVP_PKEY *key = EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, secret.data, secret.size);
    *signer = key ? calloc(1, sizeof **signer) : NULL;
    if (!*signer) {
        EVP_PKEY_free(key);
        return FAIL(error, STATUS_DAMAGED, "it is not an Ed25519 private key");
    }
    (*signer)->key = key;
    buffer_format(&(*signer)->earlier_keys, "%s", earlier_keys ? earlier_keys : "[]");
    return buffer_status(&(*signer)->earlier_keys, error);
}

void OwnedSigner_release(OwnedSigner *signer) {
    if (*signer) {
        EVP_PKEY_free((*signer)->key);
        Buffer_release(&(*signer)->earlier_keys);
    }
    free(*signer);
    *signer = NULL;
}

FarmKey signer_key(const Signer *signer) {
    FarmKey key = {0};
    EVP_PKEY_get_raw_public_key(signer->key, key.bytes, &(size_t){DIGEST_BYTES});
    return key;
}

static Status sign(const Signer *signer, Bytes bytes, SignatureText *text, Error *error) {
    Signature signature;
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool good = context && EVP_DigestSignInit(context, NULL, NULL, NULL, signer->key) == 1 &&
                EVP_DigestSign(context, (uint8_t *)&signature, &(size_t){sizeof signature},
                               bytes.data, bytes.size) == 1;
    EVP_MD_CTX_free(context);
    if (!good) {
        return FAIL(error, STATUS_FAILED, "OpenSSL could not sign");
    }
    snprintf(text->text, sizeof text->text, "%s%s", digest_text(&signature.halves[0]).text,
             digest_text(&signature.halves[1]).text);
    return STATUS_OK;
}

static Status read_earlier_keys(const Signer *signer, json_t **list, Error *error) {
    return json_parse(buffer_bytes(&signer->earlier_keys), "the list of earlier keys", list, error);
}

Status signer_sign(const Signer *signer, const char *kind, json_t *json, Buffer *document,
                   Error *error) {
    SCOPED(Json) earlier = NULL;
    TRY(read_earlier_keys(signer, &earlier, error));
    json_object_del(json, EARLIER_KEYS);
    if (json_array_size(earlier) > 0) {
        json_object_set(json, EARLIER_KEYS, earlier);
    }
    SCOPED(Buffer) text = {0};
    TRY(json_append(json, &text, error));
    SignatureText signature;
    TRY(sign(signer, buffer_bytes(&text), &signature, error));
    FarmKey key = signer_key(signer);
    buffer_format(document, "croft-%s %d %s %s\n", kind, SIGNED_VERSION, digest_text(&key).text,
                  signature.text);
    buffer_append(document, text.data, text.size);
    return buffer_status(document, error);
}

Status signer_hand_over(const Signer *signer, const FarmKey *next, Buffer *earlier_keys,
                        Error *error) {
    SCOPED(Json) list = NULL;
    TRY(read_earlier_keys(signer, &list, error));
    SignatureText signature;
    TRY(sign(signer, bytes_of_text(hand_over_to(next).text), &signature, error));
    FarmKey key = signer_key(signer);
    json_t *item =
        json_pack("{s:o, s:s}", "key", json_of_digest(&key), "signature", signature.text);
    return json_append(json_array_append_new(list, item) == 0 ? list : NULL, earlier_keys, error);
}
