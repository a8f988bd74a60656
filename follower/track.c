// The thread that keeps one reference on its newest build.
#include <math.h>
#include <string.h>

#include "base/stopwatch.h"
#include "follower/state.h"
#include "follower/trial.h"

// Loading a build takes much more from a device than asking for it does.
static const double LONGEST_RETRY_SECONDS = 60;
static const double LONGEST_RETRIAL_SECONDS = 3600;

// The thread's own state.
typedef struct {
    Track *track;
    BuildRequest request;
    Digest newest; // and the next two, as they were at the last news
    int64_t newest_build, epoch;
    Digest taken; // the manifest that the caller has last switched to
    // A build that cannot be taken is tried less and less often, until the reference moves again.
    Digest failed;
    bool failed_to_load;
    double retry_at, retry_seconds;
} Puller;

static const FollowOptions *options_of(const Track *track) {
    return track->follower->options;
}

// The caller holds the mutex.
static void set_status(Track *track, const TrackStatus *status) {
    const TrackStatus *old = &track->status;
    if (old->coming != status->coming || old->failed != status->failed ||
        strcmp(old->error.text, status->error.text) != 0) {
        track->status = *status;
        track->follower->revision++;
    }
}

static void note_failure(Track *track, int64_t coming, bool of_build, const Error *error) {
    TrackStatus status = {coming, of_build, reported_error(error)};
    pthread_mutex_lock(&track->follower->mutex);
    bool is_new = failure_is_new(&track->warned, error);
    if (is_new || coming != track->status.coming || !track->status.error.text[0]) {
        set_status(track, &status);
    }
    pthread_mutex_unlock(&track->follower->mutex);
    const FollowHooks *hooks = &options_of(track)->hooks;
    if (is_new) {
        hooks->failed(hooks->context, track->number, error);
    }
}

// `taken` is NULL if the device has not switched.
static void note_success(Track *track, const PullReport *taken) {
    pthread_mutex_lock(&track->follower->mutex);
    if (taken) {
        track->taken = *taken;
        track->follower->revision++;
    }
    if (track->is_answered) {
        track->warned.status = STATUS_OK;
        set_status(track, &(TrackStatus){0});
    }
    pthread_mutex_unlock(&track->follower->mutex);
}

void track_hear(Track *track, const Digest *manifest, int64_t build, int64_t epoch) {
    pthread_mutex_lock(&track->follower->mutex);
    track->has_news = track->is_answered = true;
    track->newest = *manifest;
    track->newest_build = build;
    track->epoch = epoch;
    pthread_cond_broadcast(&track->follower->changed);
    pthread_mutex_unlock(&track->follower->mutex);
}

void track_hear_failure(Track *track, const Error *error) {
    pthread_mutex_lock(&track->follower->mutex);
    track->is_answered = false;
    pthread_mutex_unlock(&track->follower->mutex);
    note_failure(track, 0, false, error);
}

// All zeros if the device has none.
static Record find_record(const BuildRequest *request) {
    Record record;
    Error none;
    return record_find(&request->cache, &request->reference, build_request_kind(request), &record,
                       &none) == STATUS_OK
               ? record
               : (Record){0};
}

// A pull is also given up when its reference has gone back to the build that the device has.
static bool is_cancelled(void *context) {
    const Puller *puller = context;
    Track *track = puller->track;
    pthread_mutex_lock(&track->follower->mutex);
    bool went_back = !digest_equal(&track->newest, &puller->newest) &&
                     digest_equal(&track->newest, &puller->taken);
    pthread_mutex_unlock(&track->follower->mutex);
    return went_back || track->follower->stopping;
}

static Status try_build(void *context, const BuildRequest *request, const Digest *manifest,
                        Error *error) {
    Puller *puller = context;
    Status status = trial_run(&options_of(puller->track)->device_flags, request, manifest, error);
    puller->failed_to_load = status != STATUS_OK;
    return status;
}

static Status pull_from_source(const Puller *puller, PullReport *report, Error *error) {
    const FollowOptions *options = options_of(puller->track);
    const Followed *followed = puller->track->followed;
    BuildRequest request = puller->request;
    SCOPED(OpenDevice) device = NULL;
    if (request.device) {
        TRY(device_open(options->device_name, &options->device_options, &device, error));
        request.device = device;
    }
    if (followed->pull) {
        return followed->pull(followed->context, &request, report, error);
    }
    FarmAddress address = farm_address_from_environment(options->url);
    address.interruption = request.interruption;
    SCOPED(OpenClient) client = NULL;
    TRY(client_open(&address, &client, error));
    PullSource source = {&address, client, options->url};
    return pull_build(&request, &source, report, error);
}

static Status hand_over(Puller *puller, const PullReport *report, Error *error) {
    const FollowHooks *hooks = &options_of(puller->track)->hooks;
    Status status = hooks->switched(hooks->context, puller->track->number, report, error);
    puller->failed_to_load = status != STATUS_OK;
    TRY(status);
    note_success(puller->track, report);
    return STATUS_OK;
}

static void schedule_retry(Puller *puller, const Error *error) {
    bool again = digest_equal(&puller->newest, &puller->failed);
    double longest = puller->failed_to_load ? LONGEST_RETRIAL_SECONDS : LONGEST_RETRY_SECONDS;
    puller->retry_seconds = again ? fmin(2 * puller->retry_seconds, longest) : 1;
    puller->retry_at = stopwatch_seconds() + puller->retry_seconds;
    puller->failed = puller->newest;
    bool of_link = error->status == STATUS_UNREACHABLE || error->status == STATUS_UNAUTHORIZED;
    note_failure(puller->track, puller->newest_build, !of_link, error);
}

static void take_newest(Puller *puller) {
    Track *track = puller->track;
    if (!digest_equal(&puller->newest, &puller->failed)) {
        pthread_mutex_lock(&track->follower->mutex);
        set_status(track, &(TrackStatus){puller->newest_build});
        pthread_mutex_unlock(&track->follower->mutex);
    }
    PullReport report;
    Error error;
    puller->failed_to_load = false;
    if (pull_from_source(puller, &report, &error) == STATUS_OK &&
        hand_over(puller, &report, &error) == STATUS_OK) {
        puller->taken = find_record(&puller->request).manifest;
        puller->failed = (Digest){0};
        puller->retry_at = INFINITY;
    } else if (!is_cancelled(puller)) {
        schedule_retry(puller, &error);
    }
}

static void ask_source(Puller *puller) {
    Track *track = puller->track;
    Follower *follower = track->follower;
    Digest newest = find_record(&puller->request).manifest;
    Error error;
    Status status =
        track->followed->ask(track->followed->context, &puller->request, &newest, &error);
    if (status == STATUS_OK) {
        const Reference *named = track->followed->named;
        puller->request.reference = named ? *named : puller->request.reference;
        track_hear(track, &newest, 0, 0);
    } else if (failure_is_permanent(status)) {
        pthread_mutex_lock(&follower->mutex);
        follower->fatal = error;
        follower->stopping = true;
        pthread_mutex_unlock(&follower->mutex);
    } else if (!follower->stopping) {
        track_hear_failure(track, &error);
    }
}

// Returns whether the source has named a build.
static bool await_news(Puller *puller, double until) {
    Track *track = puller->track;
    Follower *follower = track->follower;
    pthread_mutex_lock(&follower->mutex);
    while (!track->has_news && !follower->stopping && stopwatch_seconds() < until) {
        struct timespec deadline =
            timespec_of_seconds(fmin(until, stopwatch_seconds() + LONGEST_RETRIAL_SECONDS));
        pthread_cond_clockwait(&follower->changed, &follower->mutex, CLOCK_MONOTONIC, &deadline);
    }
    // A restored farm has no record of this device's pull, until it pulls again.
    if (track->epoch != puller->epoch) {
        puller->taken = (Digest){0};
    }
    puller->newest = track->newest;
    puller->newest_build = track->newest_build;
    puller->epoch = track->epoch;
    track->has_news = false;
    bool is_answered = track->is_answered && !follower->stopping;
    pthread_mutex_unlock(&follower->mutex);
    return is_answered;
}

static void catch_up(Puller *puller) {
    Digest current = find_record(&puller->request).manifest;
    if (digest_equal(&puller->newest, &current) && digest_equal(&puller->newest, &puller->taken)) {
        puller->failed = (Digest){0};
        puller->retry_at = INFINITY;
        note_success(puller->track, NULL);
    } else if (!digest_equal(&puller->newest, &puller->failed) ||
               stopwatch_seconds() >= puller->retry_at) {
        take_newest(puller);
    }
}

static void start_from_cache(Puller *puller) {
    PullReport report = {find_record(&puller->request).build,
                         .reference = puller->request.reference};
    Error error;
    if (report.build && hand_over(puller, &report, &error) != STATUS_OK) {
        note_failure(puller->track, report.build, true, &error);
    }
}

void *track_run(void *context) {
    Track *track = context;
    Puller puller = {track, track->request, .retry_at = INFINITY};
    puller.request.interruption = (Interruption){is_cancelled, &puller};
    puller.request.trial = (BuildTrial){try_build, &puller};
    if (options_of(track)->hooks.starts_from_cache) {
        start_from_cache(&puller);
    }
    double ask_at = track->followed->ask ? 0 : INFINITY;
    while (!track->follower->stopping) {
        if (stopwatch_seconds() >= ask_at) {
            ask_source(&puller);
            ask_at = stopwatch_seconds() + follower_pause_seconds(track->follower);
        }
        if (await_news(&puller, fmin(ask_at, puller.retry_at))) {
            catch_up(&puller);
        }
        // With no answer there is nothing to try again.
        if (puller.retry_at <= stopwatch_seconds()) {
            puller.retry_at = stopwatch_seconds() + puller.retry_seconds;
        }
    }
    return NULL;
}
