-- Runners check their own results, so the tests that are running cannot be finished.
UPDATE runs SET state = 'done', failure = 'the test was abandoned' WHERE state != 'done';
UPDATE tests SET state = 'abandoned', expires = 0 WHERE state = 'running';
DROP TABLE test_tensors;

-- A test's inputs and expected results (as run 0), and the results of the run that the others must
-- agree with, in the parts of tester/tensor_parts.h. They go when the test ends.
CREATE TABLE test_parts (
    test INTEGER NOT NULL,
    run INTEGER NOT NULL,
    part INTEGER NOT NULL,
    bytes BLOB NOT NULL,
    UNIQUE (test, run, part)
) STRICT;

-- JSON: the type of each result that the run left in test_parts, or null.
ALTER TABLE runs ADD COLUMN shared TEXT;
-- The distance of its results from the baseline's: see tolerance_drift.
ALTER TABLE runs ADD COLUMN drift REAL;

-- The tag that the pull followed; NULL if it named none, or was made by croft 0.1.0.
ALTER TABLE pulls ADD COLUMN tag TEXT;
-- `devices` in views.sql takes its place.
DROP VIEW last_pulls;

-- The devices that have pulled each tag, with the last build that each got by it.
CREATE TABLE followers (
    name TEXT NOT NULL,
    tag TEXT NOT NULL,
    device TEXT NOT NULL,
    who TEXT NOT NULL,
    offers TEXT NOT NULL,     -- the target of its device, or 'reference'
    forced TEXT NOT NULL,     -- the one target that it runs, or ''
    build INTEGER NOT NULL,
    plan_format INTEGER NOT NULL, -- the newest that its croft is known to read
    PRIMARY KEY (name, tag, device, who, offers, forced)
) STRICT, WITHOUT ROWID;

-- An earlier pull is taken to have followed each tag that was on its build at the time.
INSERT OR REPLACE INTO followers
SELECT stay.name, stay.tag, device, pulls.who, target, '', pulls.build, 1
FROM (SELECT *, lead(time) OVER (PARTITION BY name, tag ORDER BY id) AS until FROM tag_moves) AS stay
JOIN pulls ON pulls.build = stay.build
WHERE pulls.time >= stay.time AND (until IS NULL OR pulls.time < until)
  AND device NOT LIKE 'runner:%'
ORDER BY pulls.rowid;

-- 1 if its tags move even where that hurts their followers.
ALTER TABLE builds ADD COLUMN force INTEGER NOT NULL DEFAULT 0;
-- 1 while its tags wait for its client's word. Otherwise they move as it is published.
ALTER TABLE builds ADD COLUMN tags_wait INTEGER NOT NULL DEFAULT 0;
CREATE INDEX builds_whose_tags_wait ON builds (finished) WHERE tags_wait;
-- What --quantize said, as its recipes have it; NULL if it was not given.
ALTER TABLE builds ADD COLUMN quantize TEXT;

-- The builds that have a tag, or whose client has ten minutes to give them one.
CREATE VIEW tagged_builds AS
SELECT build FROM tags
UNION ALL SELECT id FROM builds WHERE tags_wait AND finished > unixepoch() - 600;

-- As before, except that a job may serve targets that have more features than its own.
DROP VIEW miss_causes;
CREATE VIEW miss_causes AS
SELECT used.build, used.job, other.id AS other,
       CASE WHEN EXISTS (SELECT 1 FROM build_jobs AS before
                         WHERE before.job = used.job AND before.build > 0
                           AND before.build < used.build AND before.fresh) THEN 'evicted'
            WHEN other.compiler != jobs.compiler THEN 'new compiler'
            WHEN NOT EXISTS (SELECT 1 FROM build_plans
                             WHERE build = other.id AND target = jobs.target)
             AND NOT EXISTS (SELECT 1 FROM build_plans AS plan
                             JOIN build_executables AS listed USING (target)
                             WHERE plan.build = other.id AND listed.build = used.build
                               AND listed.job = used.job) THEN 'new target'
            ELSE 'new executable' END AS cause
FROM build_jobs AS used JOIN jobs ON jobs.id = used.job, builds AS other
WHERE used.fresh AND jobs.kind = 'compile';

-- One row, about the farm itself.
CREATE TABLE farm (
    key BLOB,                 -- the public half of signing.key; NULL until the farm has used one
    earlier_keys TEXT,        -- JSON: see artifacts/signing.h
    key_request TEXT,         -- of the last change of key, so that a retry changes nothing
    epoch INTEGER NOT NULL,   -- 0, or that of the last restore: see coordinator/restore.h
    file TEXT,                -- the identity of index.db, by which a copy knows that it is one
    copied REAL,              -- when `croft backup` made this copy
    restored REAL,
    restored_to REAL,         -- the time of the copy that it was restored from
    unserved INTEGER NOT NULL -- 1 if only embedded coordinators have seen the last restore
) STRICT;
INSERT INTO farm (epoch, unserved) VALUES (0, 0);

-- NULL unless a call was a generation.
ALTER TABLE measurements ADD COLUMN prompt_tokens_per_second REAL;
ALTER TABLE measurements ADD COLUMN new_tokens_per_second REAL;

-- As before, except that generations of different lengths are not compared.
DROP VIEW settings;
CREATE VIEW settings AS
SELECT measurements.*, test, runner, hardware, threads, job ->> 'function' AS function,
       job ->> 'inputs' AS inputs,
       json_array(hardware, threads, target, job -> 'function', job -> 'inputs',
                  job -> 'new_tokens') AS setting
FROM measurements JOIN runs ON runs.id = run JOIN tests ON tests.id = test;

-- A key is an executable's digest, or that of a recipe for the decisions of its passes. Each timing
-- is of one schedule, beside the cost model's in the same minute.
CREATE TABLE timings (
    key BLOB NOT NULL,
    target TEXT NOT NULL,
    hardware TEXT NOT NULL,
    schedule TEXT NOT NULL,
    outcome TEXT NOT NULL,    -- see tester/timings.h
    default_ms REAL NOT NULL,
    ms REAL NOT NULL,
    test INTEGER NOT NULL,    -- that timed it first
    PRIMARY KEY (key, target, hardware, schedule)
) STRICT, WITHOUT ROWID;
CREATE INDEX timings_by_test ON timings (test);

-- What each key was tuned to.
CREATE TABLE winners (
    key BLOB NOT NULL,
    target TEXT NOT NULL,
    hardware TEXT NOT NULL,
    name TEXT NOT NULL,
    schedule TEXT NOT NULL,   -- '' if none beat the cost model's
    default_ms REAL NOT NULL,
    ms REAL NOT NULL,
    share REAL NOT NULL,      -- of its model's time
    time REAL NOT NULL,
    PRIMARY KEY (key, target, hardware)
) STRICT, WITHOUT ROWID;

-- The winners that a build was made with, as they were then.
CREATE TABLE build_winners (
    build INTEGER NOT NULL,
    target TEXT NOT NULL,
    hardware TEXT NOT NULL,
    key BLOB NOT NULL,
    name TEXT NOT NULL,
    schedule TEXT NOT NULL,
    default_ms REAL NOT NULL,
    ms REAL NOT NULL,
    PRIMARY KEY (build, target, hardware, key)
) STRICT, WITHOUT ROWID;

-- JSON: the hardware whose stored winners it takes up; NULL for all.
ALTER TABLE builds ADD COLUMN takes_winners TEXT;
-- The submitted build that this one is a tuned form of, or NULL.
ALTER TABLE builds ADD COLUMN tuned_from INTEGER;
-- What the plan is tuned for, or ''.
ALTER TABLE build_plans ADD COLUMN hardware TEXT NOT NULL DEFAULT '';
-- JSON: what became of a tuned recipe's schedules.
ALTER TABLE jobs ADD COLUMN schedules TEXT;
-- A test that tunes has several runs of a kind, in phases: see artifacts/tuning.h. Those of one
-- phase share its work. `report` is JSON.
ALTER TABLE runs ADD COLUMN phase INTEGER;
ALTER TABLE runs ADD COLUMN part INTEGER;
ALTER TABLE runs ADD COLUMN report TEXT;
