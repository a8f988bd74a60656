#include "registry/succession.h"

#include <inttypes.h>
#include <string.h>

#include "base/integer.h"
#include "registry/artifact.h"

#define JSON_FORM "{s:s, s:s, s:I, s:I, s:I, s:I, s:b}"

json_t *json_of_succession(const Succession *taken) {
    return json_pack(JSON_FORM, "name", taken->last.name, "tag", taken->last.tag, "build",
                     (json_int_t)taken->last.build, "epoch", (json_int_t)taken->order.epoch,
                     "counter", (json_int_t)taken->order.counter, "highest_build",
                     (json_int_t)taken->highest_build, "was_meant", taken->was_meant);
}

Succession json_read_succession(json_t *json) {
    const char *name = NULL;
    const char *tag = NULL;
    json_int_t build = 0;
    json_int_t epoch = 0;
    json_int_t counter = 0;
    json_int_t highest = 0;
    int was_meant = 0;
    if (json_unpack(json, JSON_FORM, "name", &name, "tag", &tag, "build", &build, "epoch", &epoch,
                    "counter", &counter, "highest_build", &highest, "was_meant", &was_meant) != 0) {
        return (Succession){0};
    }
    Succession taken = {{.build = build}, {epoch, counter}, highest, was_meant != 0};
    snprintf(taken.last.name, sizeof taken.last.name, "%s", name);
    snprintf(taken.last.tag, sizeof taken.last.tag, "%s", tag);
    return taken;
}

// Only moves of one tag of the farm can lead to a lower build. With no tag, or with another one,
// the build's number is all that tells the new from the old.
static bool leads_forward(const Succession *taken, const Reference *next, MoveOrder order) {
    bool is_timely = !next->tag[0] || !move_is_earlier(order, taken->order);
    if (next->tag[0] && strcmp(next->tag, taken->last.tag) == 0 && is_timely) {
        return true;
    }
    return next->build > taken->highest_build || (next->build == taken->last.build && is_timely);
}

Status succession_follow(Succession *taken, const RegistryAddress *address, const Answer *answer,
                         int64_t build, Error *error) {
    Reference next;
    TRY(reference_parse(answer->reference, &next, error));
    next.build = build;
    const Reference *last = &taken->last;
    Digest nonce = artifact_nonce(address->version);
    bool is_meant = digest_equal(&answer->nonce, &nonce);
    if (last->name[0] && strcmp(next.name, last->name) != 0) {
        return FAIL(error, STATUS_CONFLICT,
                    "%s now holds the model %s, but held %s before: push each model to its own tag",
                    address->text, next.name, last->name);
    }
    if (taken->was_meant && !is_meant) {
        return FAIL(error, STATUS_CONFLICT,
                    "%s holds %s@%" PRId64
                    ", which was copied from another registry tag: `croft push` it to this one",
                    address->text, next.name, build);
    }
    bool is_forward = leads_forward(taken, &next, answer->order);
    if (!is_forward && next.tag[0] && strcmp(next.tag, last->tag) != 0) {
        return FAIL(
            error, STATUS_CONFLICT,
            "%s holds %s@%" PRId64 ", which is no newer than an earlier build there. Devices go "
            "back only along one farm tag, and %s@%" PRId64
            " was not pushed from %s:%s. To go back, move that tag to %s@%" PRId64
            " and push it; once devices have pulled that, roll the tag back and push it again",
            address->text, next.name, build, last->name, last->build, next.name, next.tag,
            last->name, last->build);
    }
    if (!is_forward) {
        return FAIL(error, STATUS_CONFLICT,
                    "%s holds %s@%" PRId64 ", which would take devices back from %s@%" PRId64
                    " without a rollback on the farm. To go back, always push the same NAME:TAG, "
                    "and roll that tag back on the farm",
                    address->text, next.name, build, last->name, last->build);
    }
    if (next.tag[0] && move_is_earlier(taken->order, answer->order)) {
        taken->order = answer->order;
    }
    taken->last = next;
    taken->highest_build = larger(taken->highest_build, build);
    taken->was_meant = is_meant;
    return STATUS_OK;
}
