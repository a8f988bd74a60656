// A tag of an OCI registry, as a place to pull from, once or again and again.
#pragma once

#include "registry/artifact.h"
#include "runner/cache/pull.h"

// Start it as {0}. One thread at a time.
typedef struct {
    RegistryAddress address;
    Repository *repository;
    Web *web;
    Artifact artifact; // as the last question found it
    Digest accepted;   // the last artifact whose move the device has recorded
    // What the device calls the build: the model's name with the registry's tag, or with the
    // build's number if the address has a digest. It is known once a question has succeeded.
    Reference reference;
    void (*progress)(int64_t done_bytes, int64_t total_bytes); // see PullSource
} RegistrySource;

// Sends nothing yet.
Status registry_source_open(RegistrySource *source, const char *address, Error *error);
// Sets the reference to that of the last pull from this address, if there was one.
Status registry_source_recall(RegistrySource *source, const Cache *cache, Error *error);
void RegistrySource_release(RegistrySource *source);

// Sets `manifest` to the digest of the build's signed manifest, which it does not check. While the
// tag stays where it is, that takes one HEAD request. Each call gives the same interruption.
Status registry_source_ask(RegistrySource *source, Interruption interruption, Digest *manifest,
                           Error *error);
// Checks and records the move that the last question found, as a pull does first. A watcher needs
// that for a move to the build that it has too, or the registry could serve the moves before it.
Status registry_source_accept(RegistrySource *source, const Cache *cache, Error *error);
// pull_build, of what the last question found. It ignores the request's reference.
Status registry_source_pull(RegistrySource *source, const BuildRequest *request, PullReport *report,
                            Error *error);
