// SHA-256, the name of everything that is stored.
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

enum { DIGEST_BYTES = 32 };

typedef struct {
    uint8_t bytes[DIGEST_BYTES];
} Digest;

typedef struct {
    char text[(2 * DIGEST_BYTES) + 1];
} DigestText;

Digest digest_of(Bytes bytes);
bool digest_equal(const Digest *a, const Digest *b);
// For qsort and bsearch, over anything that starts with a Digest.
int digest_compare(const void *a, const void *b);
DigestText digest_text(const Digest *digest);
// Takes exactly 64 lower-case hex digits.
bool digest_parse(const char *text, Digest *digest);
// The same, with STATUS_INVALID for any other text, and for NULL.
Status digest_read(const char *text, Digest *digest, Error *error);

typedef LIST(Digest) DigestList;

// Sorts the list, and drops repeats.
void digest_list_sort(DigestList *list);
bool digest_list_has(const DigestList *sorted, const Digest *digest);
