#include "registry/succession.h"

#include <inttypes.h>
#include <string.h>

#include "base/integer.h"
#include "registry/artifact.h"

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
        return FAIL(error, STATUS_CONFLICT, "%s holds the model %s, and held %s before",
                    address->text, next.name, last->name);
    }
    if (taken->was_meant && !is_meant) {
        return FAIL(error, STATUS_CONFLICT,
                    "%s holds %s@%" PRId64 ", which was pushed to another tag: `croft push` it to "
                    "this one",
                    address->text, next.name, build);
    }
    bool is_forward = leads_forward(taken, &next, answer->order);
    if (!is_forward && next.tag[0] && strcmp(next.tag, last->tag) != 0) {
        return FAIL(error, STATUS_CONFLICT,
                    "%s holds %s@%" PRId64 ", which is no newer than builds that it has held, and "
                    "%s@%" PRId64
                    " did not come from %s:%s. To go back, move that tag to %s@%" PRId64
                    " and push it; once devices have seen that, roll it back and push it again",
                    address->text, next.name, build, last->name, last->build, next.name, next.tag,
                    last->name, last->build);
    }
    if (!is_forward) {
        return FAIL(error, STATUS_CONFLICT,
                    "%s holds %s@%" PRId64 " by an older move than that to %s@%" PRId64
                    ". To go back, move one tag on the farm, and push that tag each time",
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
