// `croft host`: a server of models on this device, which speaks the Open Inference Protocol over
// HTTP. It knows no farm: its caller pulls builds, and says when to load them.
#pragma once

#include "runner/library/private.h"

typedef struct Hosting Hosting;

// Its texts outlive the server.
typedef struct {
    CroftDevice *device;  // with no farm
    const Target *forced; // NULL for the best target that was pulled
    const char *function; // NULL for each model's default
    int model_count;
    const char *listen;      // ADDRESS:PORT
    const char *key;         // NULL if there is none, and then the address must be a loopback one
    const char *key_source;  // for messages: where a key is set
    const char *certificate; // PEM, as is the private key; NULL for plain HTTP
    const char *private_key;
    int64_t max_batch_rows; // requests are joined up to so many; one alone may have more
    int64_t queue_requests; // that a model holds, waiting or running
} HostingOptions;

// It answers at once, and is ready when every model has a build. Sets `started`, even if it fails.
Status hosting_start(const HostingOptions *options, Hosting **started, Error *error);
const char *hosting_url(const Hosting *hosting);

// Loads `source`, which is a pulled reference or a bundle, as model `number`, and runs its sample.
// Only then do new requests go to it. It returns once the build before it has answered its own. If
// it fails, that one stays. A reference that has not moved is left as it is. One thread at a time
// loads a model. No message holds a tensor's value.
Status hosting_load(Hosting *hosting, int number, const char *source, Error *error);
// Counts a new error in following the model's reference, for the metrics.
void hosting_count_trouble(Hosting *hosting, int number);

// Of a model's present build, since it was loaded. Requests that their clients got wrong, or that
// were turned away, are in none of the counts.
typedef struct {
    int64_t build; // 0 if there is none yet
    bool batches;
    int64_t requests;
    int64_t failures; // among those
    double seconds;   // for each request, the time of the call that answered it
} HostedUsage;

HostedUsage hosting_usage(Hosting *hosting, int number);

// Answers the requests that it has, refusing others meanwhile. `hosting` may be NULL.
void hosting_stop(Hosting *hosting);
