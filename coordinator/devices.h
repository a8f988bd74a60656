// The status that a device reports, after a pull and in each poll of a watcher. A device is
// identified by its secret, so it cannot overwrite another's rows.
#pragma once

#include "artifacts/answer.h"
#include "coordinator/request.h"

// The texts are the request's.
typedef struct {
    const char *name;             // that it claims
    const char *key, *tokens_key; // as in the table `devices`; they are the same with no secret
    const char *hardware, *offers, *forced, *version, *kind;
    int64_t plan_format;
    Asker asker;
} DeviceReport;

// `offers` stands in if the body has none.
Status device_report_read(Request *request, const char *offers, DeviceReport *device, Error *error);

// Its status for one reference: the build that it runs, and the one that it is pulling. 0 is none.
typedef struct {
    const char *name;
    const char *tag; // as in the table `follows`
    int64_t build, coming;
    const char *target, *error;
    bool failed;
} FollowReport;

const char *follow_tag(const char *tag, bool is_pinned);

typedef struct {
    int64_t id;
    const char *name; // under which it is listed
} KnownDevice;

// These two run inside the caller's transaction.

// Adds the device if it is new.
KnownDevice device_claim(Request *request, const DeviceReport *device);
// Returns the id of the row.
int64_t follow_write(Request *request, int64_t device_id, const DeviceReport *device,
                     const FollowReport *follow, bool is_pull);

// The id of the row, if that is just what a watcher's report would make it; or else 0.
int64_t follow_find_unchanged(Request *request, const DeviceReport *device,
                              const FollowReport *follow);
