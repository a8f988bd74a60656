-- All of a farm but its weights. Times are seconds since 1970, and digests are 32 bytes.

-- Sources, recipes, lists of weights, plans, executables, variants and manifests.
CREATE TABLE blobs (
    id INTEGER PRIMARY KEY,
    digest BLOB NOT NULL UNIQUE, -- of the plain bytes
    plain_bytes INTEGER NOT NULL,
    packed_bytes INTEGER NOT NULL,
    checksum INTEGER NOT NULL,   -- of `packed`, to find damage without unpacking
    stored REAL NOT NULL,
    packed BLOB NOT NULL
) STRICT;

-- A named build is never deleted. An unnamed one only gets jobs done, for `croft run FILE` or for a
-- repair: it has a negative id, and goes away once it has ended.
CREATE TABLE builds (
    id INTEGER PRIMARY KEY,
    name TEXT,
    state TEXT NOT NULL,      -- building, ready, failed, cancelled or collected
    compiler BLOB NOT NULL,   -- only workers with this identity take its jobs
    owner INTEGER NOT NULL,   -- the embedded coordinator that it lives and dies with, or 0
    turn INTEGER NOT NULL DEFAULT 0, -- the build with the lowest gets the next worker
    created REAL NOT NULL,
    finished REAL,
    submitter TEXT NOT NULL,
    request TEXT,             -- the client's key, so that a retry finds the first try's build
    source BLOB,
    weights BLOB,             -- the digest of its list of weights
    manifest BLOB,
    failure TEXT,             -- JSON
    wanted_tags TEXT,         -- JSON
    lines TEXT                -- JSON: see Manifest.lines
) STRICT;
CREATE INDEX builds_by_name ON builds (name, id);
CREATE INDEX builds_in_flight ON builds (turn) WHERE state = 'building';
CREATE UNIQUE INDEX builds_by_request ON builds (request) WHERE request IS NOT NULL;
CREATE INDEX builds_by_source ON builds (source) WHERE source IS NOT NULL;
CREATE INDEX builds_by_manifest ON builds (manifest) WHERE manifest IS NOT NULL;
CREATE INDEX builds_by_weights ON builds (weights) WHERE weights IS NOT NULL;

CREATE TABLE labels (
    build INTEGER NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (build, key)
) STRICT, WITHOUT ROWID;
CREATE INDEX labels_by_value ON labels (key, value);

-- The chunks that each list of weights names.
CREATE TABLE weight_chunks (
    weights BLOB NOT NULL,
    chunk BLOB NOT NULL,
    PRIMARY KEY (weights, chunk)
) STRICT, WITHOUT ROWID;
CREATE INDEX weight_chunks_by_chunk ON weight_chunks (chunk);

-- A shard job turns a recipe into a plan, and a compile job an executable into a variant. The key
-- is (input, target, compiler, kind), and a job that is done is the cache's entry for it, for as
-- long as its output is in `blobs`.
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    input BLOB NOT NULL,
    target TEXT NOT NULL,
    compiler BLOB NOT NULL,
    kind TEXT NOT NULL,       -- shard, compile or recheck
    cost INTEGER NOT NULL,    -- a guess at its time
    state TEXT NOT NULL DEFAULT 'waiting', -- waiting, leased, done or failed
    lease INTEGER,            -- secret; NULL unless it is leased
    coordinator INTEGER,      -- that gave the lease
    expires REAL,             -- on the machine's monotonic clock
    lost_leases INTEGER NOT NULL DEFAULT 0,
    build INTEGER,            -- whose turn it was leased on
    worker TEXT,
    started REAL,
    seconds REAL,
    output BLOB,
    demands TEXT,             -- a variant's
    UNIQUE (input, target, compiler, kind)
) STRICT;
CREATE UNIQUE INDEX jobs_by_lease ON jobs (lease) WHERE lease IS NOT NULL;
CREATE INDEX jobs_by_output ON jobs (output) WHERE output IS NOT NULL;

-- The executables of the plan that a shard job made, in its order.
CREATE TABLE plan_executables (
    shard INTEGER NOT NULL,
    position INTEGER NOT NULL,
    job INTEGER NOT NULL,
    name TEXT NOT NULL,
    line INTEGER NOT NULL,    -- of the canonical source
    PRIMARY KEY (shard, position)
) STRICT, WITHOUT ROWID;

-- A build has one plan for each target and function.
CREATE TABLE build_plans (
    build INTEGER NOT NULL,
    position INTEGER NOT NULL,
    target TEXT NOT NULL,
    function TEXT NOT NULL,
    recipe BLOB NOT NULL,
    shard INTEGER,
    PRIMARY KEY (build, position)
) STRICT, WITHOUT ROWID;

-- Every job that a build is made of.
CREATE TABLE build_jobs (
    build INTEGER NOT NULL,
    job INTEGER NOT NULL,
    fresh INTEGER NOT NULL DEFAULT 0, -- it ran for this build; otherwise it was cached
    PRIMARY KEY (build, job)
) STRICT, WITHOUT ROWID;
CREATE INDEX build_jobs_by_job ON build_jobs (job);

-- Those that it still waits for.
CREATE TABLE queue (
    build INTEGER NOT NULL,
    cost INTEGER NOT NULL,
    job INTEGER NOT NULL,
    PRIMARY KEY (build, cost DESC, job)
) STRICT, WITHOUT ROWID;
CREATE INDEX queue_by_job ON queue (job);

CREATE TABLE tag_moves (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    tag TEXT NOT NULL,
    build INTEGER NOT NULL,
    earlier INTEGER,          -- the move that a rollback goes back to
    cause TEXT NOT NULL,      -- submit, tag, test or rollback
    who TEXT NOT NULL,
    time REAL NOT NULL,
    request TEXT UNIQUE
) STRICT;
CREATE INDEX tag_moves_by_build ON tag_moves (build);

CREATE TABLE tags (
    name TEXT NOT NULL,
    tag TEXT NOT NULL,
    build INTEGER NOT NULL,
    move INTEGER NOT NULL,
    PRIMARY KEY (name, tag)
) STRICT, WITHOUT ROWID;
CREATE INDEX tags_by_build ON tags (build);

CREATE TABLE pulls (
    build INTEGER NOT NULL,
    time REAL NOT NULL,
    who TEXT NOT NULL,
    device TEXT NOT NULL,
    target TEXT NOT NULL,
    downloaded_bytes INTEGER NOT NULL
) STRICT;
CREATE INDEX pulls_by_build ON pulls (build);

CREATE TABLE tokens (
    id INTEGER PRIMARY KEY,
    digest BLOB NOT NULL UNIQUE, -- of the secret, which is not kept
    name TEXT NOT NULL,
    scope TEXT NOT NULL,
    created REAL NOT NULL,
    expires REAL,
    revoked REAL
) STRICT;

CREATE TABLE audit (
    id INTEGER PRIMARY KEY,
    time REAL NOT NULL,
    who TEXT NOT NULL,
    action TEXT NOT NULL,
    subject TEXT NOT NULL
) STRICT;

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
