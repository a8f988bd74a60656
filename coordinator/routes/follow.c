// A watcher's long poll. It reports the device's status, and gets a signed answer for each of its
// references. The `mark` is a hash of those answers, like an ETag: the reply waits until it differs
// from the one that the device sent.
#include <math.h>
#include <string.h>

#include "coordinator/answering.h"
#include "coordinator/devices.h"
#include "coordinator/long_poll.h"
#include "coordinator/stages.h"

enum { LONGEST_INTERVAL_SECONDS = 86400 };

typedef struct {
    json_t *json; // in the request's body, where the id of its row waits between looks
    Reference reference;
    FollowReport report;
    Heartbeat heartbeat;
    bool is_allowed;
    FoundBuild build; // that it stands for; or else why there is none:
    json_t *failure;
} Entry;

typedef struct {
    Request *request;
    DeviceReport device;
    const char *mark, *nonce;
    double wait_seconds, interval_seconds;
    LIST(Entry) entries;
} Poll;

static void Poll_release(Poll *poll) {
    FOR_EACH (entry, poll->entries) {
        json_decref(entry->failure);
    }
}

static Status read_entry(const Request *request, Entry *entry, Error *error) {
    const char *reference = NULL;
    FollowReport *report = &entry->report;
    *report = (FollowReport){.target = "", .error = ""};
    json_int_t build = 0;
    json_int_t coming = 0;
    json_int_t requests = -1;
    json_int_t failures = 0;
    int failed = 0;
    double latency_ms = 0;
    TRY(json_read(entry->json, "what the device follows", error,
                  "{s:s, s?I, s?I, s?s, s?s, s?b, s?I, s?I, s?F}", "reference", &reference, "build",
                  &build, "coming", &coming, "target", &report->target, "error", &report->error,
                  "failed", &failed, "requests", &requests, "failures", &failures, "latency_ms",
                  &latency_ms));
    TRY(reference_parse(reference, &entry->reference, error));
    TRY(text_check("the target", report->target, TEXT_LIMIT_BYTES, error));
    TRY(text_check("the error", report->error, ERROR_LIMIT_BYTES, error));
    if (build < 0 || coming < 0 || requests < -1 || failures < 0 || latency_ms < 0) {
        return FAIL(error, STATUS_INVALID, "a device's report has a negative number");
    }
    report->name = entry->reference.name;
    report->tag = follow_tag(entry->reference.tag, entry->reference.build != 0);
    report->build = build;
    report->coming = coming;
    report->failed = failed;
    entry->heartbeat = (Heartbeat){
        .build = build, .requests = requests, .failures = failures, .latency_ms = latency_ms};
    entry->is_allowed = access_check_name(&request->identity, report->name, error) == STATUS_OK;
    entry->failure = entry->is_allowed ? NULL : json_of_error(error);
    return STATUS_OK;
}

static Status read_poll(Poll *poll, Error *error) {
    Request *request = poll->request;
    json_t *follows = NULL;
    TRY(json_read(request->body.json, "the poll", error, "{s:o, s:s, s:s, s:F, s?F}", "follows",
                  &follows, "nonce", &poll->nonce, "mark", &poll->mark, "wait_seconds",
                  &poll->wait_seconds, "interval_seconds", &poll->interval_seconds));
    poll->interval_seconds = fmax(0, fmin(poll->interval_seconds, LONGEST_INTERVAL_SECONDS));
    TRY(digest_read(poll->nonce, &(Digest){0}, error));
    TRY(device_report_read(request, "reference", &poll->device, error));
    size_t count = json_array_size(follows);
    if (count == 0 || count > FOLLOW_LIMIT) {
        return FAIL(error, STATUS_INVALID,
                    "a device can follow from 1 to %d references in one request", FOLLOW_LIMIT);
    }
    poll->entries.items = NEW_ARRAY(&request->arena, Entry, count);
    for (size_t i = 0; i < count; i++) {
        Entry *entry = &poll->entries.items[poll->entries.count++];
        entry->json = json_array_get(follows, i);
        TRY(read_entry(request, entry, error));
    }
    return STATUS_OK;
}

static void write_changes(Poll *poll) {
    Request *request = poll->request;
    SCOPED(Transaction) transaction = transaction_begin(request->index, TRANSACTION_WRITE);
    // A watcher hangs up to send a newer report, which may have been written already.
    if (http_has_hung_up(request->exchange)) {
        return;
    }
    KnownDevice known = device_claim(request, &poll->device);
    FOR_EACH (entry, poll->entries) {
        if (entry->is_allowed && !entry->heartbeat.follow) {
            entry->heartbeat.follow =
                follow_write(request, known.id, &poll->device, &entry->report, false);
        }
    }
    // A full disk must not keep a device from hearing of a rollback.
    Error ignored;
    if (transaction_commit(&transaction, &ignored) != STATUS_OK) {
        FOR_EACH (entry, poll->entries) {
            entry->heartbeat.follow = 0;
        }
    }
}

static void take_report(Poll *poll) {
    Request *request = poll->request;
    bool has_changed = false;
    FOR_EACH (entry, poll->entries) {
        if (entry->is_allowed) {
            entry->heartbeat.follow = follow_find_unchanged(request, &poll->device, &entry->report);
            has_changed |= !entry->heartbeat.follow;
        }
    }
    if (has_changed) {
        write_changes(poll);
    }
    double wait_seconds = fmax(0, fmin(poll->wait_seconds, LONGEST_WAIT_SECONDS));
    double gap = fmax(wait_seconds, poll->interval_seconds);
    FOR_EACH (entry, poll->entries) {
        entry->heartbeat.heard = request->poll.began;
        entry->heartbeat.due = request->poll.began + gap;
        json_object_set_new(entry->json, "row", json_integer(entry->heartbeat.follow));
        if (!request->poll.abandoned) {
            heartbeats_add(&request->coordinator->heartbeats, &entry->heartbeat);
        }
    }
}

// For a poll that ends before its time.
static void note_end(const Poll *poll, double due) {
    Request *request = poll->request;
    FOR_EACH (entry, poll->entries) {
        heartbeats_add(&request->coordinator->heartbeats,
                       &(Heartbeat){json_integer_value(json_object_get(entry->json, "row")),
                                    request->poll.began, due, .has_ended = true});
    }
}

// Returns the mark. A rollout's roll call changes it too.
static DigestText resolve_entries(Poll *poll) {
    Database *index = poll->request->index;
    SCOPED(Buffer) facts = {0};
    buffer_format(&facts, "%lld", (long long)SELECT_INTEGER(index, QUERY_FARM_EPOCH));
    FOR_EACH (entry, poll->entries) {
        const Reference *reference = &entry->reference;
        Error error;
        if (!entry->is_allowed) {
            continue;
        }
        if (stage_resolve(index, reference, &poll->device.asker, &entry->build, &error) !=
                STATUS_OK ||
            build_check_ready(&entry->build, &error) != STATUS_OK) {
            entry->failure = json_of_error(&error);
            buffer_format(&facts, " %s", error.message);
            continue;
        }
        SCOPED(Rows) rollout = SELECT(index, QUERY_ROLLOUT_OF_TAG, reference->name, reference->tag);
        buffer_format(&facts, " %s %lld", digest_text(&entry->build.manifest).text,
                      rows_next(&rollout) ? (long long)rows_integer(&rollout, 1) : 0);
    }
    Digest mark = digest_of(buffer_bytes(&facts));
    return digest_text(&mark);
}

static Status reply_with_answers(const Poll *poll, const char *mark, Error *error) {
    Request *request = poll->request;
    json_t *outcomes = json_array();
    request->reply.json = json_pack("{s:s, s:o}", "mark", mark, "follows", outcomes);
    FOR_EACH (entry, poll->entries) {
        SCOPED(Buffer) answer = {0};
        TRY(entry->failure ? STATUS_OK
                           : answer_append(request, &entry->reference, &entry->build, poll->nonce,
                                           &poll->device.asker, &answer, error));
        message_attach_copy(&request->reply, buffer_bytes(&answer));
        json_array_append_new(
            outcomes, entry->failure ? json_pack("{s:O}", "error", entry->failure)
                                     : json_pack("{s:I}", "build", (json_int_t)entry->build.id));
    }
    return STATUS_OK;
}

// Polls end together, on a whole second. libmicrohttpd walks through all waiting connections each
// time that it takes some up again, and for a large fleet that costs more than a reply does.
static double shorten_to_whole_second(double wait_seconds) {
    double now = stopwatch_seconds();
    return floor(now + fmin(wait_seconds, LONGEST_WAIT_SECONDS)) - now;
}

static Status handle_follow(Request *request, Error *error) {
    SCOPED(Poll) poll = {request};
    TRY(read_poll(&poll, error));
    bool has_only_tags = true;
    FOR_EACH (entry, poll.entries) {
        has_only_tags &= entry->reference.tag[0] != 0;
    }
    long_poll_look(request, has_only_tags ? EVENT_TAGS : EVENT_BUILDS,
                   shorten_to_whole_second(poll.wait_seconds));
    if (request->poll.looks == 1) {
        request_free_body(request);
        take_report(&poll);
    }
    if (request->poll.abandoned) {
        note_end(&poll, request->now);
        return STATUS_OK;
    }
    SCOPED(Transaction) transaction = transaction_begin(request->index, TRANSACTION_READ);
    DigestText mark = resolve_entries(&poll);
    if (!request->poll.last && strcmp(mark.text, poll.mark) == 0) {
        return long_poll_wait(request);
    }
    if (!request->poll.last) {
        note_end(&poll, request->now + poll.interval_seconds);
    }
    return reply_with_answers(&poll, mark.text, error);
}

const Route FOLLOW_ROUTES[] = {
    {"POST", "/v1/fleet/follow", handle_follow, SCOPE_READ, SMALL_BODY, .filters = true},
    {0},
};
