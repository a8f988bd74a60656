// Keeps a device on the builds that some references resolve to, and reports its status to the farm.
// One thread holds a long poll, which also carries the reports. Each reference has a thread that
// pulls, so a device that is busy or stuck still reports.
#pragma once

#include "base/text_list.h"
#include "runner/cache/pull.h"

typedef struct {
    Reference reference;
    // Both are NULL for a reference of the farm at `url`. Any other source is asked at each
    // interval: `manifest` comes in as the one that the device has, and leaves as the source's.
    Status (*ask)(void *context, const BuildRequest *request, Digest *manifest, Error *error);
    Status (*pull)(void *context, const BuildRequest *request, PullReport *report, Error *error);
    void *context;
    // Unless it is NULL, the source names the build, and this is the reference after each `ask`.
    const Reference *named;
} Followed;

// Totals for the build that is being served. They leave out requests that were the client's fault.
typedef struct {
    int64_t build;
    int64_t requests, failures;
    double seconds; // that those requests took
} Usage;

// `number` is a reference's place in the list. Calls may come from several threads at once.
typedef struct {
    void *context;
    // After the first pull, and each that switched. If it fails, the build counts as one that does
    // not load, and is tried again later. The farm is told the message.
    Status (*switched)(void *context, int number, const PullReport *report, Error *error);
    // Once for each new error, after which following goes on.
    void (*failed)(void *context, int number, const Error *error);
    // NULL unless the caller serves requests.
    Usage (*usage)(void *context, int number);
    bool starts_from_cache; // `switched` is first called with what the device has, if anything
    Interruption interruption;
} FollowHooks;

typedef struct {
    const char *url; // of the farm; NULL if each reference has its own `ask`
    LIST(Followed) references;
    // Its device is only described. Each pull opens its own, by the next two.
    const BuildRequest *request;
    const char *device_name;
    DeviceOptions device_options;
    // The flags with which `croft pull --try` opens that device.
    TextList device_flags;
    double interval_seconds;
    FollowHooks hooks;
} FollowOptions;

// Returns STATUS_OK once it is interrupted. It fails only on a permanent error, such as a wrong URL
// or token.
Status follow(const FollowOptions *options, Error *error);
