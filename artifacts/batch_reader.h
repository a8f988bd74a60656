// Reads the blobs of a batch in order. Where the farm signs URLs, chunks come straight from S3.
// What S3 does not deliver intact comes from the farm, which can tell an outage from damage.
#pragma once

#include "artifacts/batch.h"
#include "artifacts/client.h"
#include "artifacts/web.h"

// Start it as {client, batch}. The batch may be of any length, and the client serves nothing else
// meanwhile.
typedef struct {
    Client *client;
    Batch rest;
    Bytes packed; // of the last blob, until the next

    int awaited_blobs; // of the request to the farm that is open
    Json urls;         // of the first blobs of `rest`; null for one that the farm holds itself
    double stale_at;   // on the stopwatch
    Web *web;
    Buffer object;
} BatchReader;

// Appends the next blob's plain bytes, which it has checked against the digest.
Status batch_read(BatchReader *reader, Buffer *plain, Error *error);
void BatchReader_release(BatchReader *reader);
