// OpenSSL's one-shot functions load its providers first, which costs a process milliseconds.
#define OPENSSL_SUPPRESS_DEPRECATED

#include "base/digest.h"

#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>

static const char HEX[] = "0123456789abcdef";

Digest digest_of(Bytes bytes) {
    Digest digest;
    SHA256_CTX context;
    SHA256_Init(&context);
    SHA256_Update(&context, bytes.data, bytes.size);
    SHA256_Final(digest.bytes, &context);
    return digest;
}

bool digest_equal(const Digest *a, const Digest *b) {
    return digest_compare(a, b) == 0;
}

int digest_compare(const void *a, const void *b) {
    return memcmp(a, b, DIGEST_BYTES);
}

DigestText digest_text(const Digest *digest) {
    DigestText hex = {0};
    for (size_t i = 0; i < DIGEST_BYTES; i++) {
        hex.text[2 * i] = HEX[digest->bytes[i] >> 4];
        hex.text[(2 * i) + 1] = HEX[digest->bytes[i] & 15];
    }
    return hex;
}

bool digest_parse(const char *text, Digest *digest) {
    size_t length = strspn(text, HEX);
    if (length != sizeof(DigestText) - 1 || text[length]) {
        return false;
    }
    for (size_t i = 0; i < DIGEST_BYTES; i++) {
        ptrdiff_t high = strchr(HEX, text[2 * i]) - HEX;
        ptrdiff_t low = strchr(HEX, text[(2 * i) + 1]) - HEX;
        digest->bytes[i] = (uint8_t)((high * 16) + low);
    }
    return true;
}

Status digest_read(const char *text, Digest *digest, Error *error) {
    return text && digest_parse(text, digest)
               ? STATUS_OK
               : FAIL(error, STATUS_INVALID, "a digest is 64 lower-case hex digits");
}

void digest_list_sort(DigestList *list) {
    if (!list->items) {
        return;
    }
    qsort(list->items, (size_t)list->count, sizeof(Digest), digest_compare);
    int kept = 0;
    FOR_EACH (digest, *list) {
        if (!kept || !digest_equal(digest, &list->items[kept - 1])) {
            list->items[kept++] = *digest;
        }
    }
    list->count = kept;
}

bool digest_list_has(const DigestList *sorted, const Digest *digest) {
    return sorted->items &&
           bsearch(digest, sorted->items, (size_t)sorted->count, sizeof(Digest), digest_compare);
}
