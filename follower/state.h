// What the threads of a follower share.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "follower/follower.h"
#include "runner/cache/identity.h"

// What the farm is told about one reference.
typedef struct {
    int64_t coming; // the build that it is pulling or cannot take; or 0
    bool failed;    // that build is to blame, and not the link to the farm
    ReportedError error;
} TrackStatus;

typedef struct Follower Follower;

// One reference. The follower's mutex guards all from `has_news` on.
typedef struct {
    Follower *follower;
    const Followed *followed;
    int number;
    BuildRequest request; // its device is only described
    pthread_t thread;
    bool has_thread;

    bool has_news;
    bool is_answered; // the next three hold
    Digest newest;
    int64_t newest_build, epoch;
    PullReport taken; // the last that the caller has switched to
    TrackStatus status;
    Error warned;
} Track;

struct Follower {
    const FollowOptions *options;
    LIST(Track) tracks;
    atomic_bool stopping;
    atomic_uint revision; // grows whenever there is something new to report
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    Error fatal;
};

// A wrong URL or token, or the like.
bool failure_is_permanent(Status status);
// Whether `error` differs from `last`, which it then replaces.
bool failure_is_new(Error *last, const Error *error);
// The interval, a little shortened at random, so that devices that started together drift apart.
double follower_pause_seconds(const Follower *follower);

// A thread for each track.
void *track_run(void *context);
// Tells the track's thread which build its reference now resolves to, or why that is unknown.
void track_hear(Track *track, const Digest *manifest, int64_t build, int64_t epoch);
void track_hear_failure(Track *track, const Error *error);

// Polls the farm for the tracks that are its own, until it is interrupted or the follower stops.
Status reporting_run(Follower *follower, Error *error);
