// The long poll. Each request reports the device's status, and each reply has a signed answer for
// each reference. The farm holds the reply back while it would be the same as the last.
#include <math.h>
#include <string.h>

#include "base/random.h"
#include "base/stopwatch.h"
#include "follower/state.h"
#include "runner/cache/asking.h"
#include "runner/cache/identity.h"

enum {
    WAIT_SECONDS = 30,
    SILENCE_SECONDS = WAIT_SECONDS + 15,
    // Latency is the mean of between one and two times this many of the last requests.
    WINDOW_REQUESTS = 1000,
};

static const double USAGE_LOOK_SECONDS = 1;

// A track of the farm's, and what was last reported of it.
typedef struct {
    Track *track;
    Usage usage, window_start, window_middle;
    MoveOrder last_move;
} Entry;

typedef struct {
    Follower *follower;
    const FollowOptions *options;
    Arena arena;
    LIST(Entry) entries;
    OpenClient client;
    DeviceIdentity identity;
    DigestText mark;   // of the last reply; "" to be answered at once
    unsigned revision; // of the follower, at the last report
    double look_at_usage_at;
    bool is_interrupted;
    Error warned;
} Reporter;

static void Reporter_release(Reporter *reporter) {
    OpenClient_release(&reporter->client);
    Arena_release(&reporter->arena);
}

static Usage ask_usage(const Reporter *reporter, const Entry *entry) {
    const FollowHooks *hooks = &reporter->options->hooks;
    return hooks->usage ? hooks->usage(hooks->context, entry->track->number) : (Usage){0};
}

static bool is_ending(const Reporter *reporter) {
    return reporter->is_interrupted || reporter->follower->stopping;
}

// A build's first failure is reported at once, and later ones with the next poll.
static bool has_news(void *context) {
    Reporter *reporter = context;
    Error unused;
    reporter->is_interrupted |=
        interruption_check(&reporter->options->hooks.interruption, &unused) != STATUS_OK;
    if (stopwatch_seconds() >= reporter->look_at_usage_at) {
        reporter->look_at_usage_at = stopwatch_seconds() + USAGE_LOOK_SECONDS;
        FOR_EACH (entry, reporter->entries) {
            if (ask_usage(reporter, entry).failures > 0 && entry->usage.failures == 0) {
                reporter->follower->revision++;
            }
        }
    }
    return is_ending(reporter) || reporter->revision != reporter->follower->revision;
}

static json_t *describe_usage(const Reporter *reporter, Entry *entry) {
    Usage usage = ask_usage(reporter, entry);
    if (usage.build != entry->usage.build || usage.requests < entry->usage.requests) {
        entry->window_start = entry->window_middle = (Usage){0};
    }
    entry->usage = usage;
    if (usage.requests - entry->window_middle.requests >= WINDOW_REQUESTS) {
        entry->window_start = entry->window_middle;
        entry->window_middle = usage;
    }
    int64_t requests = usage.requests - entry->window_start.requests;
    double seconds = usage.seconds - entry->window_start.seconds;
    return usage.build
               ? json_pack("{s:I, s:I, s:I, s:f}", "build", (json_int_t)usage.build, "requests",
                           (json_int_t)usage.requests, "failures", (json_int_t)usage.failures,
                           "latency_ms", requests > 0 ? 1e3 * seconds / (double)requests : 0)
               : json_object();
}

static json_t *describe_entry(const Reporter *reporter, Entry *entry) {
    const Track *track = entry->track;
    pthread_mutex_lock(&reporter->follower->mutex);
    TrackStatus status = track->status;
    PullReport taken = track->taken;
    pthread_mutex_unlock(&reporter->follower->mutex);
    int64_t build =
        taken.build ? taken.build : pull_kept_build(&track->request, reporter->options->url);
    json_t *report =
        json_pack("{s:s, s:I, s:s, s:I, s:b, s:o}", "reference",
                  reference_text(&track->request.reference).text, "build", (json_int_t)build,
                  "target", taken.target.text, "coming", (json_int_t)status.coming, "failed",
                  status.failed, "error", json_of_text(status.error.text));
    json_object_update_new(report, describe_usage(reporter, entry));
    return report;
}

static Question question_of(const Reporter *reporter, const Entry *entry) {
    const BuildRequest *request = &entry->track->request;
    return (Question){&request->cache, reporter->client, reporter->options->url,
                      &request->reference};
}

static json_t *describe_device(Reporter *reporter, const Digest *nonce) {
    json_t *follows = json_array();
    FOR_EACH (entry, reporter->entries) {
        Question question = question_of(reporter, entry);
        entry->last_move = asking_last_move(&question);
        json_array_append_new(follows, describe_entry(reporter, entry));
    }
    json_t *report = identity_describe(&reporter->identity, reporter->options->request);
    json_object_update_new(
        report, json_pack("{s:o, s:o, s:s, s:i, s:f}", "follows", follows, "nonce",
                          json_of_digest(nonce), "mark", reporter->mark.text, "wait_seconds",
                          WAIT_SECONDS, "interval_seconds", reporter->options->interval_seconds));
    return report;
}

// Returns whether the reply is good for as long as the farm says nothing else.
static bool take_answer(Reporter *reporter, int number, const Message *reply, const Digest *nonce) {
    const Entry *entry = &reporter->entries.items[number];
    const json_t *outcome = json_array_get(json_object_get(reply->json, "follows"), (size_t)number);
    Error error;
    if (json_object_get(outcome, "error")) {
        json_read_error(json_object_get(outcome, "error"), &error);
        track_hear_failure(entry->track, &error);
        return true;
    }
    SCOPED(Arena) arena = {0};
    Question question = question_of(reporter, entry);
    Expectation expected = {*nonce, reporter->identity.asker, entry->last_move};
    Answer answer;
    if (asking_check(&question, &expected, reply->attachments.items[number], &arena, &answer,
                     &error) != STATUS_OK) {
        track_hear_failure(entry->track, &error);
        return false;
    }
    track_hear(entry->track, &answer.manifest,
               json_integer_value(json_object_get(outcome, "build")), answer.order.epoch);
    return true;
}

static Status poll_farm(Reporter *reporter, Error *error) {
    Digest nonce = random_digest();
    SCOPED(Message) reply = {0};
    TRY(client_post(reporter->client, "/v1/fleet/follow", describe_device(reporter, &nonce), &reply,
                    error));
    const char *mark = json_string_value(json_object_get(reply.json, "mark"));
    if (!mark || reply.attachments.count != reporter->entries.count) {
        return FAIL(error, STATUS_DAMAGED,
                    "the farm's reply does not cover every reference that this device follows");
    }
    bool is_good = true;
    for (int i = 0; i < reporter->entries.count; i++) {
        is_good &= take_answer(reporter, i, &reply, &nonce);
    }
    snprintf(reporter->mark.text, sizeof reporter->mark.text, "%s", is_good ? mark : "");
    return STATUS_OK;
}

// `has_failed`: the last report did not arrive, so news is no reason to hurry.
static void rest_until(Reporter *reporter, double until, bool has_failed) {
    while ((!has_news(reporter) || has_failed) && !is_ending(reporter) &&
           stopwatch_seconds() < until) {
        double next = stopwatch_seconds() + INTERRUPTION_POLL_SECONDS;
        struct timespec step = timespec_of_seconds(next < until ? next : until);
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &step, NULL);
    }
}

static Status report_once(Reporter *reporter, Error *error) {
    const FollowHooks *hooks = &reporter->options->hooks;
    double began = stopwatch_seconds();
    reporter->revision = reporter->follower->revision;
    Status status = poll_farm(reporter, error);
    if (failure_is_permanent(status)) {
        return status;
    }
    bool was_cut_short = status == STATUS_FAILED && has_news(reporter);
    bool has_failed = status != STATUS_OK && !was_cut_short;
    if (has_failed) {
        // So that the device learns at once when the farm is back, and tells it again.
        reporter->mark = (DigestText){""};
        began = stopwatch_seconds();
        if (failure_is_new(&reporter->warned, error)) {
            hooks->failed(hooks->context, reporter->entries.items[0].track->number, error);
        }
    } else if (status == STATUS_OK) {
        reporter->warned.status = STATUS_OK;
    }
    rest_until(reporter, began + follower_pause_seconds(reporter->follower), has_failed);
    return STATUS_OK;
}

Status reporting_run(Follower *follower, Error *error) {
    const FollowOptions *options = follower->options;
    SCOPED(Reporter) reporter = {follower, options};
    FOR_EACH (track, follower->tracks) {
        if (!track->followed->ask) {
            PUSH(&reporter.arena, &reporter.entries, (Entry){track});
        }
    }
    if (reporter.entries.count == 0) {
        rest_until(&reporter, INFINITY, true);
        return STATUS_OK;
    }
    TRY(identity_read(&options->request->cache, &reporter.identity, error));
    FarmAddress address = farm_address_from_environment(options->url);
    address.answer_seconds = SILENCE_SECONDS;
    address.patience_seconds = 0;
    address.interruption = (Interruption){has_news, &reporter};
    TRY(client_open(&address, &reporter.client, error));
    while (!is_ending(&reporter)) {
        TRY(report_once(&reporter, error));
    }
    return STATUS_OK;
}
