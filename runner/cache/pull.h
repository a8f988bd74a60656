// Brings a build from a farm to a device, ready to run. Any number of processes may pull and run
// in one home at once, and one that is killed leaves each reference on a whole build.
#pragma once

#include "runner/cache/download.h"
#include "runner/cache/pulled.h"

typedef struct {
    int64_t build;
    TargetText target; // "reference" for the reference device
    int64_t downloaded_bytes;
    Reference reference;
} PullReport;

// Checks the manifest's signature, fetches what is missing or damaged, runs the initializers,
// tries a build that replaces another, and then switches the reference to it. A bundle's reference
// is its model's name.
Status pull_build(const BuildRequest *request, const PullSource *source, PullReport *report,
                  Error *error);
// Gets the source's manifest and the trust of the device for it, and decodes it into `build`.
Status pull_manifest(const BuildRequest *request, const PullSource *source, Buffer *manifest,
                     PulledBuild *build, Error *error);
// The number of the build that the device has for the reference from the farm at `url`; or 0.
int64_t pull_kept_build(const BuildRequest *request, const char *url);
