// The farm's signed answer to "which build is NAME:TAG?". It includes the request's random nonce,
// so no cache or proxy can replay it.
//
//   reply = answer "\n" [manifest]
#pragma once

#include "artifacts/signing.h"

#define ANSWER_KIND "answer"

// Of two moves of one tag, the later has the later epoch, or else the larger counter. A rollback is
// a move like any other, and a restore starts a later epoch.
typedef struct {
    int64_t epoch;
    int64_t counter; // 0 unless the reference names a tag
} MoveOrder;

static inline bool move_is_earlier(MoveOrder a, MoveOrder b) {
    return a.epoch != b.epoch ? a.epoch < b.epoch : a.counter < b.counter;
}

enum {
    DEVICE_NAME_LIMIT_BYTES = 256,
    LOT_DIGITS = 16,
    LABELS_LIMIT_BYTES = 256,
    FOLLOW_LIMIT = 64, // references in one long poll
};

// The device that asks, as far as staged rollouts need to know it: "LOT,LABEL,LABEL". The lot is a
// fixed random-looking number in hex, which decides whether a share includes the device. "" asks
// for the tag's own build.
typedef struct {
    char text[LOT_DIGITS + 1 + LABELS_LIMIT_BYTES + 1];
} Asker;

// `text` may be NULL.
Status asker_parse(const char *text, Asker *asker, Error *error);
// A device's label has ASCII letters, digits and ". _ - = : /".
Status label_check(const char *text, Error *error);

typedef struct {
    const char *reference;
    Digest manifest;
    MoveOrder order;
    Digest nonce;
    Asker asker; // signed too, so that no proxy can ask as another device
} Answer;

// Appends the start of a reply.
Status answer_encode(const Answer *answer, const Signer *signer, Buffer *reply, Error *error);
// STATUS_UNSUPPORTED if the reply is a bare manifest.
Status answer_split(Bytes reply, Bytes *document, Bytes *manifest, Error *error);
// Does not check the signature.
Status answer_decode(Arena *arena, Bytes document, Answer *answer, Error *error);
