// A rollout raises a stage's share step by step, and then moves the tag. All of its state is in
// the index. At each step it waits for the stage's devices to take the build, lets them run it for
// a while, and then asks each to report once more (the roll call).
#pragma once

#include "coordinator/stages.h"
#include "coordinator/state.h"

enum { STAGE_LIMIT = 20 };

typedef struct {
    double shares[STAGE_LIMIT]; // they rise, and the last is 100
    int share_count;
    double soak_seconds;
    double silence_seconds; // after which a device that is overdue counts against the build
    double update_seconds;  // the same, for one that has not taken it
    double max_failures_percent, max_slowdown_percent;
    // A JSON list of the names of the tokens whose devices count; "[]" for all.
    char reports_from[1024];
} RolloutPlan;

// From an object with "shares" and the other fields' names.
Status rollout_plan_read(json_t *json, RolloutPlan *plan, Error *error);
json_t *rollout_plan_json(const RolloutPlan *plan);

// As in the table `rollouts`. A stage `began`, then `settled` when all its devices had the build,
// and `called` the roll after the soak. A time that has not come is 0.
typedef struct {
    int64_t id;
    const char *name, *tag, *who;
    int64_t build, earlier;
    RolloutPlan plan;
    int stage;
    double created, began, settled, called;
    int64_t devices, updated;
} Rollout;

// What the housekeeping thread keeps between rounds. Start it as {0}.
typedef struct {
    double look_at, write_at; // on the stopwatch
    double last_clock, last_now;
    double listening_since; // since when the coordinator has been able to hear devices
    Digest news;
    Status last_status;
} FleetWatch;

// A served coordinator's round: it writes the heartbeats, advances each rollout, and wakes the
// devices' polls if a tag or stage has changed. `clock` is the stopwatch. It logs a failure.
void fleet_watch_round(FleetWatch *watch, Coordinator *coordinator, Database *index, double clock,
                       double now);
