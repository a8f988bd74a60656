// Asking a farm what a reference stands for, so that nothing between the two can hold the device on
// an old build, or send it back to one, unnoticed.
#pragma once

#include "artifacts/answer.h"
#include "artifacts/client.h"
#include "artifacts/reference.h"
#include "runner/cache/cache.h"

typedef struct {
    const Cache *cache;
    Client *client;
    const char *url; // of a farm that is not the embedded one
    const Reference *reference;
    bool for_others; // it wants the tag's own build, whichever share this device is in
} Question;

// Both fail unless a key that the device trusts has signed the answer for this very request, and it
// is no earlier than the last move that the device took.

// Replaces `manifest` with the digest of the farm's. It writes nothing.
Status asking_poll(const Question *question, Digest *manifest, Error *error);
// Appends the manifest, follows a change of key, and notes the move. It takes the lock.
Status asking_take(const Question *question, Buffer *manifest, Error *error);

// For an answer that comes another way, such as in a long poll.
typedef struct {
    Digest nonce;
    Asker asker;
    // Read it before asking, since another process may take a later answer meanwhile.
    MoveOrder last_move;
} Expectation;

// All zeros if the device has taken none, or its note is damaged.
MoveOrder asking_last_move(const Question *question);
// Makes the same checks of a reply. It writes nothing.
Status asking_check(const Question *question, const Expectation *expected, Bytes reply,
                    Arena *arena, Answer *answer, Error *error);

// The next answer for each tag is then taken, however early.
void asking_forget_moves(const Cache *cache);
