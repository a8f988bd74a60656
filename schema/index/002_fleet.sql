-- Runners, the tests that they run and what they measure; and what explains a build's history.

-- The tensors that each list of weights names. They stay when the list is collected.
CREATE TABLE weight_tensors (
    weights BLOB NOT NULL,
    name TEXT NOT NULL,
    type TEXT NOT NULL,
    bytes INTEGER NOT NULL,
    digest BLOB NOT NULL,     -- see manifest_weight_digest
    PRIMARY KEY (weights, name)
) STRICT, WITHOUT ROWID;
CREATE INDEX weight_tensors_by_digest ON weight_tensors (digest);

-- One row for each start of `croft runner`.
CREATE TABLE runners (
    session BLOB PRIMARY KEY, -- secret
    name TEXT NOT NULL,
    device TEXT NOT NULL,
    hardware TEXT NOT NULL,
    offers TEXT NOT NULL,     -- the target of its device
    forced TEXT NOT NULL,     -- the one target that it runs, or ''
    threads INTEGER NOT NULL,
    labels TEXT NOT NULL,     -- JSON
    version TEXT NOT NULL,
    who TEXT NOT NULL,
    seen REAL NOT NULL,
    expires REAL NOT NULL,    -- it has gone after this
    kind TEXT AS (json_array(hardware, offers, forced, threads))
) STRICT;
CREATE INDEX runners_by_name ON runners (name);
CREATE INDEX runners_by_expiry ON runners (expires);

CREATE TABLE tests (
    id INTEGER PRIMARY KEY,
    build INTEGER NOT NULL,
    baseline INTEGER,
    job TEXT NOT NULL,        -- JSON: its function, the types of its inputs, and how to time it
    promote TEXT,             -- the tag to move if it passes,
    promote_from INTEGER,     -- unless that has left this build meanwhile
    state TEXT NOT NULL DEFAULT 'running', -- running, passed, failed or abandoned
    promoted INTEGER NOT NULL DEFAULT 0,
    who TEXT NOT NULL,
    created REAL NOT NULL,
    expires REAL NOT NULL,    -- it is abandoned unless its client asks after it by then
    request TEXT UNIQUE
) STRICT;
CREATE INDEX tests_by_build ON tests (build);
CREATE INDEX tests_running ON tests (expires) WHERE state = 'running';

-- A test has one run for each kind of runner. Any runner of the kind that has the labels takes it.
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    test INTEGER NOT NULL,
    kind TEXT NOT NULL,
    labels TEXT NOT NULL,     -- JSON
    hardware TEXT NOT NULL,
    threads INTEGER NOT NULL,
    runner TEXT NOT NULL,     -- the name of the one that took it; before that, of one that could
    session BLOB,
    state TEXT NOT NULL DEFAULT 'waiting', -- waiting, running or done
    tries INTEGER NOT NULL DEFAULT 0,
    failure TEXT
) STRICT;
CREATE INDEX runs_by_test ON runs (test);
CREATE INDEX runs_open ON runs (kind) WHERE state != 'done';

-- Messages whose attachments are a test's inputs (as run 0) and each run's results. They go when
-- the test ends.
CREATE TABLE test_tensors (
    test INTEGER NOT NULL,
    run INTEGER NOT NULL,
    message BLOB NOT NULL,
    UNIQUE (test, run)
) STRICT;

-- A run measures its build, and the baseline if there is one.
CREATE TABLE measurements (
    id INTEGER PRIMARY KEY,
    run INTEGER NOT NULL,
    of_baseline INTEGER NOT NULL,
    build INTEGER NOT NULL,
    time REAL NOT NULL,
    target TEXT NOT NULL,
    median_ms REAL NOT NULL,
    min_ms REAL NOT NULL,
    memory_bytes INTEGER NOT NULL,
    UNIQUE (run, of_baseline)
) STRICT;
CREATE INDEX measurements_by_build ON measurements (build);

CREATE TABLE kernel_times (
    measurement INTEGER NOT NULL,
    position INTEGER NOT NULL,
    name TEXT NOT NULL,
    digest BLOB NOT NULL,
    line INTEGER NOT NULL,    -- of the submitted file
    dispatches REAL NOT NULL,
    ms REAL NOT NULL,         -- of all its dispatches in one call
    PRIMARY KEY (measurement, position)
) STRICT, WITHOUT ROWID;

-- Measurements can be compared if they have one setting.
CREATE VIEW settings AS
SELECT measurements.*, test, runner, hardware, threads, job ->> 'function' AS function,
       job ->> 'inputs' AS inputs,
       json_array(hardware, threads, target, job -> 'function', job -> 'inputs') AS setting
FROM measurements JOIN runs ON runs.id = run JOIN tests ON tests.id = test;

-- Each build's last measurement in each setting.
CREATE VIEW last_measurements AS
SELECT * FROM settings AS kept WHERE NOT EXISTS (
    SELECT 1 FROM settings WHERE build = kept.build AND setting = kept.setting AND id > kept.id);

-- For any two measurements, the kernel whose time grew most. An edit changes a kernel's digest and
-- line, so kernels are matched by name.
CREATE VIEW comparisons AS
SELECT earlier.id AS earlier, later.id AS later, earlier.median_ms AS earlier_ms,
       round(100 * (later.median_ms / earlier.median_ms - 1), 2) AS slowdown_percent,
       (SELECT json_object('name', name, 'line', line, 'more_ms', max(more_ms)) FROM (
            SELECT name, min(iif(measurement = later.id, line, NULL)) AS line,
                   sum(iif(measurement = later.id, ms, -ms)) AS more_ms
            FROM kernel_times WHERE measurement IN (earlier.id, later.id) GROUP BY name)
        WHERE more_ms > 0) AS kernel
FROM measurements AS earlier, measurements AS later;

-- Why each variant that was compiled for a build was not in the cache, seen from any other build.
CREATE VIEW miss_causes AS
SELECT used.build, used.job, other.id AS other,
       CASE WHEN EXISTS (SELECT 1 FROM build_jobs AS before
                         WHERE before.job = used.job AND before.build > 0
                           AND before.build < used.build AND before.fresh) THEN 'evicted'
            WHEN other.compiler != jobs.compiler THEN 'new compiler'
            WHEN NOT EXISTS (SELECT 1 FROM build_plans
                             WHERE build = other.id AND target = jobs.target) THEN 'new target'
            ELSE 'new executable' END AS cause
FROM build_jobs AS used JOIN jobs ON jobs.id = used.job, builds AS other
WHERE used.fresh AND jobs.kind = 'compile';

-- The same, seen from the model's last good build before it.
CREATE VIEW misses AS
SELECT used.build, used.job, coalesce((
    SELECT cause FROM miss_causes WHERE build = used.build AND job = used.job AND other = (
        SELECT id FROM builds AS before
        WHERE before.name = builds.name AND before.id < builds.id
          AND before.state IN ('ready', 'collected') ORDER BY id DESC LIMIT 1)),
    'first build') AS cause
FROM build_jobs AS used JOIN builds ON builds.id = used.build WHERE used.fresh;

-- The executables of each build's plans.
CREATE VIEW build_executables AS
SELECT plan.build, plan.target, plan.function, listed.name, listed.line, listed.job,
       jobs.input AS digest, plan.position AS plan_position, listed.position
FROM build_plans AS plan JOIN plan_executables AS listed USING (shard)
JOIN jobs ON jobs.id = listed.job;

-- The build of each model that each device pulled last, for each family of target. What a runner
-- pulls for a test is not what its machine runs.
CREATE VIEW last_pulls AS
SELECT max(pulls.rowid) AS pull, device, name, build, target, who, time
FROM pulls JOIN builds ON id = build WHERE device NOT LIKE 'runner:%'
GROUP BY device, who, name, substr(target, 1, 3);
