// Who a device is to its farms: CROFT_DEVICE_NAME or its host's name, CROFT_DEVICE_LABELS, and a
// secret in its cache, by which a farm tells it from any other machine that claims the same name.
#pragma once

#include "artifacts/answer.h"
#include "runner/cache/pulled.h"

typedef struct {
    char name[DEVICE_NAME_LIMIT_BYTES + 1];
    DigestText key; // of the secret and the name; "" if the cache has no secret
    Asker asker;
} DeviceIdentity;

// Gives the cache a secret, unless it has one or the disk does not allow it.
void identity_create(const Cache *cache);
// It writes nothing. STATUS_USAGE if the labels cannot be read.
Status identity_read(const Cache *cache, DeviceIdentity *identity, Error *error);
// The device and its hardware, as the routes that take its reports want them.
json_t *identity_describe(const DeviceIdentity *identity, const BuildRequest *request);

// An error's message as a farm takes it: short, and on one line.
typedef struct {
    char text[400];
} ReportedError;

ReportedError reported_error(const Error *error);
