// Brings a build from a farm to a device, ready to run. Any number of processes may pull and run
// in one home at once, and one that is killed leaves each reference on a whole build.
#pragma once

#include "runner/download.h"
#include "runner/pulled.h"

typedef struct {
    int64_t build;
    TargetText target; // "reference" for the reference device
    int64_t downloaded_bytes;
} PullReport;

// Checks the manifest's signature, fetches what is missing or damaged, runs the initializers, and
// then switches the reference to the build. A bundle's reference is its model's name.
Status pull_build(const BuildRequest *request, const PullSource *source, PullReport *report,
                  Error *error);
// Gets the source's manifest and the trust of the device for it, and decodes it into `build`.
Status pull_manifest(const BuildRequest *request, const PullSource *source, Buffer *manifest,
                     PulledBuild *build, Error *error);
// Appends the farm's manifest for the reference, unchecked.
Status pull_fetch_manifest(Client *client, const Reference *reference, Buffer *manifest,
                           Error *error);
// Replaces `manifest` with the digest of the farm's. If that is the same, the farm sends nothing.
Status pull_poll_manifest(Client *client, const Reference *reference, Digest *manifest,
                          Error *error);
// What records call the farm at `url`, which is NULL for the embedded one.
Digest pull_farm_name(const char *url);
