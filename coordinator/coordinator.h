// The coordinator: an HTTP API over a store, on threads of its own. It never parses a model.
//
// A served one is the farm of many machines. An embedded one serves the process that started it,
// on a private socket. Any number of either may share a home: they share its cache and its jobs in
// flight, but an embedded one's builds go only to its own workers, and end with it.
#pragma once

#include <stdio.h>

#include "artifacts/store.h"

typedef struct Coordinator Coordinator;

// The texts outlive the coordinator.
typedef struct {
    Store *store;
    const char *listen;      // "ADDRESS:PORT"; NULL for an embedded one
    const char *certificate; // PEM, as is the key; NULL for plain HTTP
    const char *private_key;
    bool restored;   // the store is an earlier state of itself, though its files are the same
    bool signs_urls; // by which devices get chunks straight from S3
    Digest compiler; // of the workers that this process would start
    double lease_seconds;
    double worker_wait_seconds; // a build fails after this long with no worker at all
    FILE *log;                  // gets a line of JSON for each event; may be NULL
    // Called on any thread when there is work, so that an embedded one's workers can start then.
    void (*on_work)(void *context);
    void *context;
} CoordinatorOptions;

Status coordinator_start(const CoordinatorOptions *options, Coordinator **started, Error *error);
// Also releases one that failed to start.
void coordinator_stop(Coordinator *coordinator);

const char *coordinator_url(const Coordinator *coordinator);
// Where this machine's workers reach it, whatever its address and certificate.
const char *coordinator_private_url(const Coordinator *coordinator);
// A token for this process and its workers, which is stored nowhere. An embedded coordinator's has
// the scope "admin", and a served one's "work".
const char *coordinator_private_token(const Coordinator *coordinator);
// Makes a token with the scope "admin" and writes it to a file of mode 0600, unless that is there.
Status coordinator_write_admin_token(Coordinator *coordinator, const char *path, Error *error);
