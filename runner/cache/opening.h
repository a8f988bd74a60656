// From an operand to a build that is ready to run: a bundle, or a reference, which is pulled if the
// device lacks it or is behind.
#pragma once

#include "runner/cache/pull.h"

typedef struct {
    const char *url; // of the farm; NULL for the embedded one
    // These two are NULL if there is no farm to turn to. `manifest` comes in as the one that the
    // device has, and leaves as the farm's.
    Status (*ask)(void *context, const BuildRequest *request, Digest *manifest, Error *error);
    Status (*pull)(void *context, const BuildRequest *request, Error *error);
    // Unless it is NULL, it hears why a build is not brought up to date.
    void (*warn)(void *context, const PulledBuild *build, const Error *error);
    void *context;
} FarmAccess;

typedef struct {
    FarmAccess farm;
    // Reads what the caller needs of the build. If it finds files missing or damaged, the build is
    // pulled, and it is called again.
    Status (*load)(void *context, PulledBuild *build, Error *error);
    void *context;
} Opener;

// Fills in request->reference. If the farm fails, it takes what was pulled before.
Status build_open(BuildRequest *request, const char *operand, const Opener *opener,
                  PulledBuild *build, Error *error);

// Whether the device has the reference from a farm or a bundle. The embedded farm never takes the
// place of those by itself.
bool build_came_from_elsewhere(const BuildRequest *request, Record *record);
// STATUS_CONFLICT if the embedded farm, which `farm` asks, has another manifest for the
// reference.
Status build_check_name_clash(const BuildRequest *request, const FarmAccess *farm,
                              const Digest *manifest, Error *error);

// Checks and decodes a bundle's manifest, and fills in request->reference. It chooses no target.
Status build_open_bundle(BuildRequest *request, const char *path, PulledBuild *build, Error *error);
// Serves as FarmAccess.ask for a farm that is another process, whose silence it does not bear long,
// unless the address says how long.
Status build_ask_farm(const FarmAddress *address, const BuildRequest *request, Digest *manifest,
                      Error *error);
