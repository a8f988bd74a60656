#include "coordinator/queue.h"

#include <stdio.h>
#include <string.h>

#include "artifacts/message.h"
#include "artifacts/recipe.h"
#include "base/integer.h"
#include "base/random.h"

// Every other job waits for its shard job, so those go first.
static const int64_t SHARD_COST = INT64_MAX;

typedef LIST(int64_t) Ids;

// Read whole, since the caller then changes the tables that they came from.
static Ids read_ids(Arena *arena, Rows rows) {
    Ids ids = {0};
    while (rows_next(&rows)) {
        PUSH(arena, &ids, rows_integer(&rows, 0));
    }
    return ids;
}

static int64_t find_or_add_job(Database *index, const Digest *input, const char *target,
                               const Digest *compiler, const char *kind, int64_t cost) {
    int64_t job = SELECT_INTEGER(index, QUERY_JOB_FIND, input, target, compiler, kind);
    if (job) {
        return job;
    }
    EXECUTE(index, QUERY_JOB_ADD, input, target, compiler, kind, cost);
    return database_last_row(index);
}

static void need_alone(Database *index, int64_t build, int64_t job) {
    EXECUTE(index, QUERY_JOB_REVIVE, job);
    EXECUTE(index, QUERY_JOB_NEED, build, job);
    EXECUTE(index, QUERY_JOB_ENQUEUE, build, job);
}

static void need_parts(Database *index, int64_t build, int64_t shard) {
    SCOPED(Arena) arena = {0};
    Ids parts = read_ids(&arena, SELECT(index, QUERY_SHARD_PARTS, shard));
    FOR_EACH (part, parts) {
        need_alone(index, build, *part);
    }
}

void queue_need_job(Database *index, int64_t build, int64_t job) {
    need_alone(index, build, job);
    need_parts(index, build, job);
}

void queue_plan_build(Database *index, int64_t build) {
    SCOPED(Rows) plans = SELECT(index, QUERY_PLANS_OF_BUILD, build);
    while (rows_next(&plans)) {
        Digest recipe = rows_digest(&plans, 1);
        Digest compiler = rows_digest(&plans, 3);
        int64_t shard =
            find_or_add_job(index, &recipe, rows_text(&plans, 2), &compiler, "shard", SHARD_COST);
        EXECUTE(index, QUERY_PLAN_SET_SHARD, build, rows_integer(&plans, 0), shard);
        queue_need_job(index, build, shard);
    }
}

void queue_repin_build(Database *index, int64_t build, const Digest *compiler) {
    if (EXECUTE(index, QUERY_BUILD_PIN, build, compiler)) {
        EXECUTE(index, QUERY_BUILD_DEQUEUE, build);
        EXECUTE(index, QUERY_BUILD_FORGET_JOBS, build);
        queue_plan_build(index, build);
    }
}

bool queue_abort_build(Database *index, int64_t build, const char *state, const Error *cause,
                       double now) {
    SCOPED(Json) json = json_of_error(cause);
    char *failure = json_dumps(json, JSON_COMPACT);
    EXECUTE(index, QUERY_BUILD_DEQUEUE, build);
    bool ended = EXECUTE(index, QUERY_BUILD_END, build, state, now, failure, NO_DIGEST);
    free(failure);
    return ended;
}

void queue_delete_build(Database *index, int64_t build) {
    EXECUTE(index, QUERY_BUILD_DEQUEUE, build);
    EXECUTE(index, QUERY_BUILD_FORGET_JOBS, build);
    EXECUTE(index, QUERY_BUILD_FORGET_PLANS, build);
    EXECUTE(index, QUERY_BUILD_DELETE, build);
}

int64_t queue_add_unnamed_build(Database *index, const Digest *compiler, int64_t owner,
                                const Digest *source, double now) {
    // Small enough to be exact wherever JSON is read as doubles.
    int64_t build = -1 - (random_integer() >> 11);
    EXECUTE(index, QUERY_BUILD_ADD, build, NO_TEXT, compiler, owner, now, "farm", NO_TEXT, source,
            NO_DIGEST, NO_TEXT, NO_TEXT);
    return build;
}

// Both queries of jobs start with these columns.
static bool read_job(Rows *rows, Job *job) {
    if (!rows_next(rows)) {
        return false;
    }
    *job = (Job){rows_integer(rows, 0), rows_integer(rows, 1), rows_integer(rows, 2) != 0,
                 .compiler = rows_digest(rows, 4)};
    snprintf(job->target.text, sizeof job->target.text, "%s", rows_text(rows, 3));
    return true;
}

bool queue_next(Database *index, const Digest *compiler, int64_t owner, Job *job) {
    SCOPED(Rows) rows = SELECT(index, QUERY_NEXT_JOB, compiler, owner);
    if (!read_job(&rows, job)) {
        return false;
    }
    job->input = rows_digest(&rows, 5);
    job->source = rows_digest(&rows, 6);
    return true;
}

int64_t queue_lease(Database *index, const Job *job, const char *worker, int64_t coordinator,
                    double expires, double now) {
    int64_t lease = random_integer();
    EXECUTE(index, QUERY_LEASE_GIVE, job->id, lease, coordinator, expires, job->build, worker, now);
    EXECUTE(index, QUERY_BUILD_TAKE_TURN, job->build);
    return lease;
}

bool queue_find_lease(Database *index, int64_t lease, Job *job) {
    SCOPED(Rows) rows = SELECT(index, QUERY_LEASE_FIND, lease);
    return read_job(&rows, job);
}

// A worker may name a target only if it has no more features than the shard's own.
static TargetText part_target(const Job *shard, const char *named) {
    Target own;
    Target least;
    Error ignored;
    bool fits = named && target_parse(shard->target.text, &own, &ignored) == STATUS_OK &&
                target_parse(named, &least, &ignored) == STATUS_OK &&
                target_fits(&least, &own, NULL);
    return fits ? target_text(&least) : shard->target;
}

static void add_parts(Database *index, const Job *shard, const ShardResult *made) {
    const Plan *plan = &made->plan;
    EXECUTE(index, QUERY_JOB_SET_SCHEDULES, shard->id, made->schedules);
    EXECUTE(index, QUERY_SHARD_FORGET_PARTS, shard->id);
    for (int i = 0; i < plan->executables.count; i++) {
        const PlanExecutable *executable = &plan->executables.items[i];
        int64_t job =
            find_or_add_job(index, &executable->digest, part_target(shard, made->targets[i]).text,
                            &shard->compiler, "compile", executable->cost);
        EXECUTE(index, QUERY_SHARD_ADD_PART, shard->id, i, job, executable->name, executable->line);
    }
    SCOPED(Arena) arena = {0};
    Ids builds = read_ids(&arena, SELECT(index, QUERY_JOB_WAITERS, shard->id));
    FOR_EACH (build, builds) {
        need_parts(index, *build, shard->id);
    }
}

void queue_finish_job(Database *index, const Job *job, const Digest *output,
                      const ShardResult *made, const char *demands, double seconds) {
    EXECUTE(index, QUERY_JOB_END, job->id, "done", seconds, output, demands);
    EXECUTE(index, QUERY_JOB_CREDIT, job->build, job->id);
    if (job->shard) {
        add_parts(index, job, made);
    }
    EXECUTE(index, QUERY_JOB_DEQUEUE, job->id);
}

// An executable has no names or lines of its own, so each build tells the failure in its terms.
static void blame(Database *index, int64_t build, int64_t job, Error *failure) {
    SCOPED(Rows) rows = SELECT(index, QUERY_JOB_BLAME, build, job);
    if (!rows_next(&rows)) {
        return;
    }
    error_prefix(failure, "cannot compile %s for %s", rows_text(&rows, 0), rows_text(&rows, 2));
    int line = (int)rows_integer(&rows, 1);
    if (line > 0) {
        error_prefix(failure, RECIPE_SOURCE_PATH ":%d:1: error", line);
        failure->located = true;
    }
}

void queue_fail_job(Database *index, int64_t job, const Error *cause, double now) {
    EXECUTE(index, QUERY_JOB_END, job, "failed", 0.0, NO_DIGEST, NO_TEXT);
    SCOPED(Arena) arena = {0};
    Ids builds = read_ids(&arena, SELECT(index, QUERY_JOB_WAITERS, job));
    FOR_EACH (build, builds) {
        Error failure = *cause;
        blame(index, *build, job, &failure);
        queue_abort_build(index, *build, "failed", &failure, now);
    }
}
