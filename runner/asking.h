// Asking a farm what a reference stands for, so that nothing between the two can hold the device on
// an old build, or send it back to one, unnoticed.
#pragma once

#include "artifacts/client.h"
#include "artifacts/reference.h"
#include "runner/cache.h"

typedef struct {
    const Cache *cache;
    Client *client;
    const char *url; // of a farm that is not the embedded one
    const Reference *reference;
    int64_t *epoch; // unless it is NULL, asking_poll sets it to the farm's, which a restore changes
} Question;

// Both fail unless a key that the device trusts has signed the answer for this very request, and it
// is no earlier than the last move that the device took.

// Replaces `manifest` with the digest of the farm's. It writes nothing.
Status asking_poll(const Question *question, Digest *manifest, Error *error);
// Appends the manifest, follows a change of key, and notes the move. It takes the lock.
Status asking_take(const Question *question, Buffer *manifest, Error *error);

// The next answer for each tag is then taken, however early.
void asking_forget_moves(const Cache *cache);
