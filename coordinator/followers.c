#include "coordinator/followers.h"

#include <inttypes.h>
#include <string.h>

#include "artifacts/plan.h"
#include "artifacts/store.h"

enum { NAMED_DEVICES = 8, LISTED_BREAKAGES = 8 };

bool device_has_variant(const Manifest *manifest, const char *offers, const char *forced) {
    Target offered;
    Error unused;
    bool found = false;
    if (target_parse(offers, &offered, &unused) == STATUS_OK) {
        FOR_EACH (built, manifest->targets) {
            found |= !built->hardware && target_fits(&built->demands, &offered, NULL) &&
                     (!forced[0] || strcmp(forced, target_text(&built->target).text) == 0);
        }
    }
    return found;
}

// Every target's plan of a function has the same inputs and results, so the first target's serve.
typedef struct {
    Manifest manifest;
    LIST(Plan) plans;
    int64_t plan_format;
} Interface;

static Status read_interface(Database *index, int64_t build, Arena *arena, Interface *interface,
                             Error *error) {
    TRY(build_read_manifest(index, build, arena, &interface->manifest, error));
    const ManifestTargets *targets = &interface->manifest.targets;
    for (int i = 0; targets->count > 0 && i < targets->items[0].functions.count; i++) {
        SCOPED(Buffer) bytes = {0};
        Plan plan;
        TRY(blob_get(index, &targets->items[0].functions.items[i].plan, &bytes, error));
        TRY(plan_decode(arena, buffer_bytes(&bytes), &plan, error));
        PUSH(arena, &interface->plans, plan);
        interface->plan_format = plan_format(buffer_bytes(&bytes));
    }
    return STATUS_OK;
}

static const char *port_text(Arena *arena, const PlanPort *port) {
    return arena_format(arena, "%s%s%s", port->name, port->name[0] ? "=" : "",
                        tensor_type_text(&port->type).text);
}

// Whether they differ at most in static sizes that have become dynamic.
static bool port_covers(const PlanPort *new, const PlanPort *old) {
    bool covers = strcmp(new->name, old->name) == 0 && new->type.element == old->type.element &&
                  new->type.rank == old->type.rank;
    for (int i = 0; covers && i < old->type.rank; i++) {
        covers = new->type.dims[i] == DYNAMIC_SIZE || new->type.dims[i] == old->type.dims[i];
    }
    return covers;
}

// These three describe the first difference, or return NULL.
static const char *compare_ports(Arena *arena, const char *noun, const PlanPort *old, int old_count,
                                 const PlanPort *new, int new_count, bool may_widen) {
    for (int i = 0; i < old_count || i < new_count; i++) {
        if (may_widen && i < old_count && i < new_count && port_covers(&new[i], &old[i])) {
            continue;
        }
        const char *before = i < old_count ? port_text(arena, &old[i]) : "absent";
        const char *after = i < new_count ? port_text(arena, &new[i]) : "absent";
        if (strcmp(before, after) != 0) {
            return arena_format(arena, "%s %d was %.200s, and would be %.200s", noun, i, before,
                                after);
        }
    }
    return NULL;
}

static const char *compare_plans(Arena *arena, const Plan *old, const Plan *new) {
    const char *difference = compare_ports(arena, "input", old->inputs.items, old->inputs.count,
                                           new->inputs.items, new->inputs.count, true);
    // The sizes of results may become dynamic only along with an input's.
    bool widened = false;
    for (int i = 0; !difference && i < old->inputs.count; i++) {
        widened |= !port_covers(&old->inputs.items[i], &new->inputs.items[i]);
    }
    return difference ? difference
                      : compare_ports(arena, "result", old->results.items, old->results.count,
                                      new->results.items, new->results.count, widened);
}

static const Plan *find_plan(const Interface *interface, const char *function) {
    FOR_EACH (plan, interface->plans) {
        if (strcmp(plan->function, function) == 0) {
            return plan;
        }
    }
    return NULL;
}

static const char *compare_interfaces(Arena *arena, const Interface *old, const Interface *new) {
    FOR_EACH (plan, old->plans) {
        const Plan *other = find_plan(new, plan->function);
        const char *difference =
            other ? compare_plans(arena, plan, other) : "the new build lacks this function";
        if (difference) {
            return arena_format(arena, "function %.200s: %s", plan->function, difference);
        }
    }
    // A caller that names no function gets `main`, or the only one.
    bool had_default = old->plans.count == 1 && !find_plan(old, "main");
    return had_default && new->plans.count > 1
               ? arena_format(arena,
                              "%.200s would no longer be the only function, so callers would have "
                              "to name it",
                              old->plans.items[0].function)
               : NULL;
}

// A device that never took the tag's present build may have one that is like the new one.
static bool has_alike(Database *index, int64_t build, const Interface *new) {
    SCOPED(Arena) arena = {0};
    Interface held = {0};
    Error unknown;
    return read_interface(index, build, &arena, &held, &unknown) == STATUS_OK &&
           !compare_interfaces(&arena, &held, new);
}

// The columns of QUERY_FOLLOWER_KINDS.
enum { KIND_BUILD, KIND_OFFERS, KIND_FORCED, KIND_PLAN_FORMAT, KIND_COUNT, KIND_DEVICES };

static const char *find_breakage(Database *index, Arena *arena, const Rows *kind,
                                 const Interface *old, const Interface *new,
                                 const char *difference) {
    const char *offers = rows_text(kind, KIND_OFFERS);
    const char *forced = rows_text(kind, KIND_FORCED);
    if (device_has_variant(&old->manifest, offers, forced) &&
        !device_has_variant(&new->manifest, offers, forced)) {
        return arena_format(arena, "the build is not compiled for %s", forced[0] ? forced : offers);
    }
    if (difference && !has_alike(index, rows_integer(kind, KIND_BUILD), new)) {
        return difference;
    }
    int64_t readable = rows_integer(kind, KIND_PLAN_FORMAT);
    if (old->plan_format <= readable && new->plan_format > readable) {
        return arena_format(arena,
                            "its croft is too old for this build (plan format %" PRId64
                            "): upgrade croft there, and run `croft pull` once",
                            new->plan_format);
    }
    return NULL;
}

// `members` is a JSON list of the ids of some of the tag's followers, or NULL for all.
static Status check_followers(Database *index, const TagMove *move, const char *members,
                              Error *error) {
    int64_t present = tag_find(index, move->name, move->tag).build;
    SCOPED(Rows)
    kinds = SELECT(index, QUERY_FOLLOWER_KINDS, move->name, move->tag, NAMED_DEVICES, members);
    if (!present || present == move->build || !rows_next(&kinds)) {
        return STATUS_OK;
    }
    SCOPED(Arena) arena = {0};
    Interface old = {0};
    Interface new = {0};
    if (read_interface(index, present, &arena, &old, error) != STATUS_OK ||
        read_interface(index, move->build, &arena, &new, error) != STATUS_OK) {
        return error_prefix(error,
                            "cannot check whether moving %s:%s would break the devices that follow "
                            "it (add --force to move it anyway)",
                            move->name, move->tag);
    }
    const char *difference = compare_interfaces(&arena, &old, &new);
    SCOPED(Buffer) breakages = {0};
    int64_t devices = 0;
    int listed = 0;
    do {
        const char *breakage = find_breakage(index, &arena, &kinds, &old, &new, difference);
        int64_t count = rows_integer(&kinds, KIND_COUNT);
        devices += breakage ? count : 0;
        if (breakage && listed < LISTED_BREAKAGES) {
            buffer_format(&breakages, "\n  %s%s: %s", rows_text(&kinds, KIND_DEVICES),
                          count > NAMED_DEVICES ? ", ..." : "", breakage);
            listed++;
        }
    } while (rows_next(&kinds));
    return devices == 0
               ? STATUS_OK
               : FAIL(error, STATUS_CONFLICT,
                      "%s:%s stays on build %" PRId64 ": %s@%" PRId64 " would break %" PRId64
                      " of the devices that follow it. Add --force to move it anyway%s",
                      move->name, move->tag, present, move->name, move->build, devices,
                      buffer_text(&breakages));
}

Status followers_check_move(Database *index, const TagMove *move, Error *error) {
    return check_followers(index, move, NULL, error);
}

Status followers_check_stage(Database *index, const TagMove *move, const Stage *stage,
                             Error *error) {
    SCOPED(Buffer) members = {0};
    buffer_format(&members, "[0");
    SCOPED(Rows) rows = SELECT(index, QUERY_FOLLOWER_ASKERS, move->name, move->tag);
    while (rows_next(&rows)) {
        if (stage_includes(stage, move->name, move->tag, rows_text(&rows, 1))) {
            buffer_format(&members, ",%" PRId64, rows_integer(&rows, 0));
        }
    }
    buffer_format(&members, "]");
    TRY(buffer_status(&members, error));
    return check_followers(index, move, buffer_text(&members), error);
}
