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
    cause TEXT NOT NULL,      -- submit, tag or rollback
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
