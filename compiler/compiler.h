// The two jobs of the compiler. Both are pure: the same input gives the same bytes anywhere.
#pragma once

#include "artifacts/plan.h"
#include "artifacts/target.h"
#include "compiler/graph/graph.h"

// Receives each IR as text, for `croft dump`. Compiling takes a NULL one.
typedef struct {
    // Whether to print what the pass or stage called `name` produced.
    bool (*wants)(void *context, const char *name);
    void (*receive)(void *context, const char *name, Bytes text);
    void *context;
} Listener;

static inline bool listener_wants(const Listener *listener, const char *name) {
    return listener && listener->wants(listener->context, name);
}

// Records that replace the cost model's schedules: see schedule/settings.h.
typedef struct {
    // The record for the executable with this text, or NULL. One that does not apply to it is an
    // error, which schedule_plan foretells.
    const char *(*find)(void *context, Bytes executable);
    void *context;
} StoredSchedules;

typedef struct {
    Plan plan;
    Bytes *executables; // the canonical text of each of plan.executables
    Digest *keys;       // of each one's text without a stored record
} Shard;

// Runs the passes, which use up `graph`. The shard lives in the graph's arena. A listener hears
// "import", the name of each pass, and "plan". `stored` may be NULL. An executable that takes a
// record from it has that record in its text, and so has another digest and other variants.
Status compiler_shard(Graph *graph, const Target *target, const StoredSchedules *stored,
                      const Listener *listener, Shard *shard, Error *error);
// The names that compiler_shard tells a listener, in order; NULL past the last.
const char *compiler_pass_name(const Target *target, int number);
