#include "follower/follower.h"

#include <string.h>

#include "base/random.h"
#include "follower/state.h"
#include "runner/cache/identity.h"

bool failure_is_permanent(Status status) {
    return status == STATUS_USAGE || status == STATUS_UNAUTHORIZED || status == STATUS_INVALID;
}

bool failure_is_new(Error *last, const Error *error) {
    // The cause of a failed connection has times in it, and so differs from try to try.
    bool is_new = error->status != last->status || (error->status != STATUS_UNREACHABLE &&
                                                    strcmp(error->message, last->message) != 0);
    *last = *error;
    return is_new;
}

double follower_pause_seconds(const Follower *follower) {
    return follower->options->interval_seconds *
           (0.75 + ((double)(random_integer() % 1000) / 4000));
}

static void Follower_release(Follower *follower) {
    pthread_mutex_lock(&follower->mutex);
    follower->stopping = true;
    pthread_cond_broadcast(&follower->changed);
    pthread_mutex_unlock(&follower->mutex);
    FOR_EACH (track, follower->tracks) {
        if (track->has_thread) {
            pthread_join(track->thread, NULL);
        }
    }
}

Status follow(const FollowOptions *options, Error *error) {
    SCOPED(Arena) arena = {0};
    SCOPED(Follower)
    follower = {options, .mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    if (options->url) {
        identity_create(&options->request->cache);
    }
    FOR_EACH (followed, options->references) {
        Track track = {&follower, followed, follower.tracks.count, *options->request};
        track.request.reference = followed->reference;
        PUSH(&arena, &follower.tracks, track);
    }
    FOR_EACH (track, follower.tracks) {
        int code = pthread_create(&track->thread, NULL, track_run, track);
        track->has_thread = code == 0;
        if (code != 0) {
            return FAIL(error, STATUS_EXHAUSTED, "cannot start a thread: %s", strerror(code));
        }
    }
    TRY(reporting_run(&follower, error));
    pthread_mutex_lock(&follower.mutex);
    *error = follower.fatal;
    pthread_mutex_unlock(&follower.mutex);
    return error->status;
}
