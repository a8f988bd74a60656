// The queue of compile jobs, and the builds that wait for them. A job is stored once for its key,
// however many builds need it. All of these run inside the caller's transaction.
#pragma once

#include "artifacts/plan.h"
#include "artifacts/store.h"

// Makes the build wait for each job that it needs and that is not done. It may be called again.
void queue_plan_build(Database *index, int64_t build);
// The same for one job, and for all that follows from it.
void queue_need_job(Database *index, int64_t build, int64_t job);
// Starts the build again, whole, for the workers of another compiler.
void queue_repin_build(Database *index, int64_t build, const Digest *compiler);
// Ends a build that is in flight as "failed" or "cancelled". Returns whether it was in flight.
bool queue_abort_build(Database *index, int64_t build, const char *state, const Error *cause,
                       double now);
void queue_delete_build(Database *index, int64_t build);
// A build with no name and no plans, for jobs that no submission asked for. Returns its id.
int64_t queue_add_unnamed_build(Database *index, const Digest *compiler, int64_t owner,
                                const Digest *source, double now);

typedef struct {
    int64_t id;
    int64_t build; // whose turn it is, or was when the job was leased
    bool shard;
    TargetText target;
    Digest compiler;
    Digest input;  // queue_next only
    Digest source; // queue_next only
} Job;

// The costliest waiting job of the build that has waited longest for a worker, so that a small
// build does not starve behind a large one. It only reads.
bool queue_next(Database *index, const Digest *compiler, int64_t owner, Job *job);
// `expires` is on the stopwatch. Returns the lease, which is a secret.
int64_t queue_lease(Database *index, const Job *job, const char *worker, int64_t coordinator,
                    double expires, double now);
// False if the lease has ended.
bool queue_find_lease(Database *index, int64_t lease, Job *job);

// What a shard job made.
typedef struct {
    Plan plan;
    // For each executable, NULL or a target with fewer features that gives the same code. It is
    // then compiled for that one, so that the targets of one level share it.
    const char **targets;
    const char *schedules; // JSON: the report on a tuned recipe, or NULL
} ShardResult;

// The caller has put the output's blobs. `made` is a shard job's, and `demands` a compile job's.
void queue_finish_job(Database *index, const Job *job, const Digest *output,
                      const ShardResult *made, const char *demands, double seconds);
// Fails the builds that wait for the job, and no others. The next build to need it tries again.
void queue_fail_job(Database *index, int64_t job, const Error *cause, double now);
