// Copies a build from a farm to a registry. It reads from the farm only the layers that the
// repository is not known to have.
#pragma once

#include "artifacts/client.h"
#include "artifacts/reference.h"
#include "registry/address.h"

typedef struct {
    const FarmAddress *farm;
    Client *client;
    const Reference *reference;
    const RegistryAddress *address;
    // Unless it is NULL, the calling thread calls it as weights go.
    void (*progress)(int64_t done_bytes, int64_t total_bytes);
} PushOrder;

typedef struct {
    int64_t build;
    Digest digest; // of the OCI manifest
    int layers;
    int64_t uploaded_bytes, downloaded_bytes;
    Error warning; // why some devices that follow the tag will refuse this; or STATUS_OK
} PushReport;

// The tag moves last, so a push that is cut off changes nothing that a device sees.
Status registry_push(const PushOrder *order, PushReport *report, Error *error);
