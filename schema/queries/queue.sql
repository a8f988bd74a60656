-- Jobs, their leases, and the builds that wait for them.

-- JOB_ADD: input, target, compiler, kind, cost
INSERT INTO jobs (input, target, compiler, kind, cost) VALUES (?1, ?2, ?3, ?4, ?5);

-- JOB_FIND: input, target, compiler, kind
SELECT id FROM jobs WHERE input = ?1 AND target = ?2 AND compiler = ?3 AND kind = ?4;

-- JOB_REVIVE: job. It runs again if it failed, or if anything that it made is gone.
UPDATE jobs SET state = 'waiting', lost_leases = 0
WHERE id = ?1 AND (state = 'failed' OR state = 'done' AND (
    NOT EXISTS (SELECT 1 FROM blobs WHERE digest = jobs.output) OR
    EXISTS (SELECT 1 FROM plan_executables JOIN jobs AS part ON part.id = job
            WHERE shard = ?1 AND NOT EXISTS (SELECT 1 FROM blobs WHERE digest = part.input))));

-- JOB_NEED: build, job
INSERT OR IGNORE INTO build_jobs (build, job) VALUES (?1, ?2);

-- JOB_ENQUEUE: build, job
INSERT OR IGNORE INTO queue SELECT ?1, cost, id FROM jobs WHERE id = ?2 AND state != 'done';

-- SHARD_PARTS: shard. None unless it is done.
SELECT job FROM plan_executables
WHERE shard = ?1 AND (SELECT state FROM jobs WHERE id = ?1) = 'done';

-- SHARD_FORGET_PARTS: shard
DELETE FROM plan_executables WHERE shard = ?1;

-- SHARD_ADD_PART: shard, position, job, name, line
INSERT INTO plan_executables VALUES (?1, ?2, ?3, ?4, ?5);

-- PLANS_OF_BUILD: build
SELECT position, recipe, target, compiler FROM build_plans JOIN builds ON id = build WHERE id = ?1;

-- PLAN_SET_SHARD: build, position, shard
UPDATE build_plans SET shard = ?3 WHERE build = ?1 AND position = ?2;

-- BUILD_PIN: build, compiler
UPDATE builds SET compiler = ?2, turn = 0 WHERE id = ?1 AND state = 'building';

-- BUILD_FORGET_JOBS: build
DELETE FROM build_jobs WHERE build = ?1;

-- BUILD_DEQUEUE: build
DELETE FROM queue WHERE build = ?1;

-- NEXT_JOB: compiler, owner. The longest job of the build whose turn it is.
SELECT jobs.id, builds.id, kind = 'shard', target, jobs.compiler, input, source
FROM builds INDEXED BY builds_in_flight JOIN jobs ON jobs.id = (
    SELECT job FROM queue JOIN jobs AS queued ON queued.id = job
    WHERE queue.build = builds.id AND queued.state = 'waiting' ORDER BY queue.cost DESC LIMIT 1)
WHERE builds.state = 'building' AND builds.compiler = ?1 AND owner = ?2
ORDER BY turn LIMIT 1;

-- BUILD_TAKE_TURN: build
UPDATE builds SET turn = 1 + (SELECT max(turn) FROM builds WHERE state = 'building') WHERE id = ?1;

-- LEASE_GIVE: job, lease, coordinator, expires, build, worker, time
UPDATE jobs SET state = 'leased', lease = ?2, coordinator = ?3, expires = ?4, build = ?5,
                worker = ?6, started = ?7
WHERE id = ?1;

-- LEASE_FIND: lease
SELECT id, build, kind = 'shard', target, compiler FROM jobs WHERE lease = ?1;

-- LEASE_RENEW: lease, expires
UPDATE jobs SET expires = ?2 WHERE lease = ?1;

-- LEASES_RENEW_ALL: coordinator, expires
UPDATE jobs SET expires = ?2 WHERE lease IS NOT NULL AND coordinator = ?1;

-- LEASES:
SELECT lease, coordinator, expires, lost_leases, id, worker FROM jobs WHERE lease IS NOT NULL;

-- LEASE_LOSE: lease, when it expires, 1 if its worker fell silent. Nothing if it was just renewed.
UPDATE jobs SET state = 'waiting', lease = NULL, lost_leases = lost_leases + ?3
WHERE lease = ?1 AND expires = ?2;

-- JOB_END: job, state, seconds, output, demands
UPDATE jobs SET state = ?2, lease = NULL, seconds = ?3, output = ?4, demands = ?5 WHERE id = ?1;

-- JOB_SET_SCHEDULES: job, report
UPDATE jobs SET schedules = ?2 WHERE id = ?1;

-- JOB_CREDIT: build, job
UPDATE build_jobs SET fresh = 1 WHERE build = ?1 AND job = ?2;

-- JOB_WAITERS: job
SELECT build FROM queue WHERE job = ?1;

-- JOB_DEQUEUE: job
DELETE FROM queue WHERE job = ?1;

-- JOB_BLAME: build, job. What the build calls a compile job, and the line that it came from.
SELECT name, line, target FROM build_plans JOIN plan_executables USING (shard)
WHERE build = ?1 AND job = ?2 LIMIT 1;

-- BUILD_END: build, state, time, failure, manifest
UPDATE builds SET state = ?2, finished = ?3, failure = ?4, manifest = ?5
WHERE id = ?1 AND state = 'building';

-- BUILDS_IN_FLIGHT:
SELECT id, owner, compiler, turn, created FROM builds WHERE state = 'building';

-- BUILD_DRAINED: owner. One that waits for nothing, and is not published yet.
SELECT id FROM builds
WHERE state = 'building' AND owner = ?1 AND NOT EXISTS (SELECT 1 FROM queue WHERE build = id)
LIMIT 1;

-- UNNAMED_BUILDS_ENDED: A trial shows that a team's runner may time its kernels, so it stays while
-- that runner tunes.
SELECT id, owner, finished FROM builds WHERE id < 0 AND state != 'building' AND NOT EXISTS (
    SELECT 1 FROM runs JOIN runners USING (session)
    WHERE runs.state != 'done' AND phase IS NOT NULL AND prefix != '' AND covers(prefix, made_for));

-- BUILD_FORGET_PLANS: build
DELETE FROM build_plans WHERE build = ?1;

-- BUILD_DELETE: build
DELETE FROM builds WHERE id = ?1;

-- LAST_COMPILER:
SELECT compiler FROM jobs ORDER BY id DESC LIMIT 1;

-- MAKERS_OF_BLOB: digest. The jobs that made it for ready builds, each with its plan's shard job.
SELECT jobs.id, plan.shard, jobs.compiler, source
FROM jobs CROSS JOIN build_jobs ON build_jobs.job = jobs.id
CROSS JOIN builds ON builds.id = build_jobs.build
CROSS JOIN build_plans AS plan ON plan.build = builds.id
WHERE output = ?1 AND builds.state = 'ready' AND (plan.shard = jobs.id OR EXISTS (
    SELECT 1 FROM plan_executables WHERE shard = plan.shard AND job = jobs.id));

-- BUILD_WAITS: build
SELECT 1 FROM queue WHERE build = ?1 LIMIT 1;

-- BUILD_WAITS_FOR_SHARD: build
SELECT 1 FROM queue JOIN jobs ON id = job WHERE queue.build = ?1 AND kind = 'shard' LIMIT 1;

-- JOB_DEQUEUE_FROM: build, job
DELETE FROM queue WHERE build = ?1 AND job = ?2;

-- OTHERS_DRAINED: owner. Whether another coordinator has a build to publish.
SELECT 1 FROM builds
WHERE state = 'building' AND owner != ?1 AND NOT EXISTS (SELECT 1 FROM queue WHERE build = id)
LIMIT 1;

-- LOAD: owner. Its builds in flight, and how many of their jobs wait and are leased.
SELECT count(DISTINCT builds.id), count(DISTINCT iif(jobs.state = 'waiting', job, NULL)),
       count(DISTINCT iif(jobs.state = 'leased', job, NULL))
FROM builds LEFT JOIN queue ON queue.build = builds.id LEFT JOIN jobs ON jobs.id = job
WHERE builds.state = 'building' AND owner = ?1;
