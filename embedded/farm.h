// The farm inside this process: a coordinator on a private socket, which starts a worker only when
// there is something to compile.
#pragma once

#include "artifacts/client.h"
#include "artifacts/reference.h"
#include "artifacts/store.h"

enum { DEFAULT_LEASE_SECONDS = 10, DEFAULT_WORKER_WAIT_SECONDS = 600 };

typedef struct Embedded Embedded;

// Opens the store under CROFT_HOME, and starts nothing. Close it even if this fails.
Status embedded_open(Embedded **embedded, Error *error);
void embedded_close(Embedded *embedded);
Store *embedded_store(Embedded *embedded);

// Starts the coordinator.
Status embedded_serve(Embedded *embedded, FarmAddress *address, Error *error);
// These start the worker early, so that it is ready when the build comes: the second, only if the
// source is new.
void embedded_start_worker(Embedded *embedded);
void embedded_expect_source(Embedded *embedded, const Digest *source);
// Fails if the worker could not start, or has ended.
Status embedded_check_worker(Embedded *embedded, Error *error);
// Lets the worker leave while this process goes on.
void embedded_dismiss_worker(Embedded *embedded);

// The build that a reference stands for. It reads the store, so that running what is cached starts
// no server.
Status embedded_find_manifest(const Reference *reference, Digest *manifest, Error *error);
