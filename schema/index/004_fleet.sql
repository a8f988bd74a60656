-- A machine that has pulled. The first to claim a name keeps it, and others get it with a suffix.
CREATE TABLE devices (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL UNIQUE, -- the digest of its secret; 'token WHO NAME' if it showed none
    name TEXT NOT NULL UNIQUE
) STRICT;

-- What each device last said of each reference that it pulled or follows.
CREATE TABLE follows (
    id INTEGER PRIMARY KEY,
    device INTEGER NOT NULL,
    name TEXT NOT NULL,
    tag TEXT NOT NULL,        -- '' for NAME, and '@' for NAME@BUILD
    kind TEXT NOT NULL,       -- cpu, vulkan or reference
    who TEXT NOT NULL,
    offers TEXT NOT NULL,     -- the target of its device, or 'reference'
    forced TEXT NOT NULL,     -- the one target that it runs, or ''
    plan_format INTEGER NOT NULL, -- the newest that its croft is known to read
    build INTEGER,
    target TEXT,
    pulled REAL,
    asker TEXT NOT NULL DEFAULT '', -- see artifacts/answer.h
    hardware TEXT NOT NULL DEFAULT '',
    version TEXT NOT NULL DEFAULT '',
    coming INTEGER,           -- the build that it is pulling or cannot take
    failed INTEGER NOT NULL DEFAULT 0, -- 1 if that build is to blame for the error
    error TEXT,
    last_error TEXT,
    last_error_time REAL,
    report BLOB,              -- the digest of the watcher's report that this row came from
    UNIQUE (device, name, tag, kind)
) STRICT;
CREATE INDEX follows_by_tag ON follows (name, tag);

-- What changes at each of a watcher's polls. The rows are narrow, so that few pages are written.
CREATE TABLE heartbeats (
    follow INTEGER PRIMARY KEY,
    heard REAL NOT NULL,
    due REAL NOT NULL,        -- when the next poll should come; or when this one hung up
    build INTEGER NOT NULL,   -- that the next three are about
    requests INTEGER,
    failures INTEGER,
    latency_ms REAL,
    earlier_build INTEGER,    -- that it served before, and how fast
    earlier_ms REAL
) STRICT;

INSERT OR IGNORE INTO devices (key, name)
SELECT 'token ' || who || ' ' || device,
       iif(row_number() OVER (PARTITION BY device ORDER BY max(rowid) DESC) = 1, device,
           device || '~' || who)
FROM pulls WHERE device NOT LIKE 'runner:%' GROUP BY device, who;

CREATE TEMP VIEW old_pulls AS
SELECT max(pulls.rowid), devices.id AS device, builds.name, who, build, target, time,
       CASE WHEN target LIKE 'vulkan%' THEN 'vulkan' WHEN target = 'reference' THEN target
            ELSE 'cpu' END AS kind
FROM pulls JOIN builds ON builds.id = build
JOIN devices ON key = 'token ' || who || ' ' || pulls.device
GROUP BY devices.id, builds.name, kind;

INSERT OR REPLACE INTO follows (device, name, tag, kind, who, offers, forced, plan_format, build,
                                target, pulled)
SELECT devices.id, old.name, tag, kind, old.who, offers, forced, plan_format, old.build, target, time
FROM followers AS old JOIN devices ON key = 'token ' || old.who || ' ' || old.device
JOIN old_pulls ON old_pulls.device = devices.id AND old_pulls.name = old.name
 AND kind = CASE WHEN offers LIKE 'vulkan%' THEN 'vulkan' WHEN offers = 'reference' THEN offers
                 ELSE 'cpu' END
ORDER BY old.build;

INSERT INTO follows (device, name, tag, kind, who, offers, forced, plan_format, build, target, pulled)
SELECT device, name, '', kind, who, target, '', 1, build, target, time FROM old_pulls AS old
WHERE NOT EXISTS (SELECT 1 FROM follows WHERE (device, name, kind) = (old.device, old.name, old.kind));

DROP VIEW old_pulls;
DROP TABLE followers;

-- A build fails on a device once it has failed one request in a hundred. `blamed` is such a build,
-- or one that the device cannot take. A watcher is silent ten seconds after it was due.
CREATE VIEW device_states AS
SELECT *, CASE WHEN due IS NULL OR pulled > due + 10 THEN iif(error IS NULL, 'pulled', 'failing')
               WHEN unixepoch() > due + 10 THEN 'silent'
               WHEN error IS NOT NULL THEN 'failing'
               WHEN coming IS NOT NULL THEN 'updating' ELSE 'ok' END AS state
FROM (SELECT devices.name AS device, follows.name, tag, kind, who, offers, forced, hardware,
             version, asker, substr(asker, 18) AS labels, follows.build, target, coming, pulled,
             heard, due, max(coalesce(heard, 0), coalesce(pulled, 0)) AS seen, requests, failures,
             latency_ms, earlier_build, earlier_ms, last_error, last_error_time,
             iif(failed, coming, iif(100 * failures >= max(requests, 1), heartbeats.build, NULL))
                 AS blamed,
             coalesce(error, iif(100 * failures >= max(requests, 1),
                                 failures || ' of ' || requests || ' requests failed', NULL))
                 AS error
      FROM devices JOIN follows ON follows.device = devices.id
      LEFT JOIN heartbeats ON follow = follows.id);

-- A build that some of a tag's devices get in place of the tag's own: see coordinator/stages.h.
CREATE TABLE stages (
    name TEXT NOT NULL,
    tag TEXT NOT NULL,
    build INTEGER NOT NULL,
    share REAL NOT NULL,      -- percent
    labels TEXT NOT NULL,     -- with commas between
    canaries TEXT NOT NULL,   -- the same, of lots
    PRIMARY KEY (name, tag)
) STRICT, WITHOUT ROWID;

-- Both are NULL unless the move set a stage. The causes now include rollout, halt and delete.
ALTER TABLE tag_moves ADD COLUMN share REAL;
ALTER TABLE tag_moves ADD COLUMN labels TEXT;
CREATE INDEX tag_moves_by_tag ON tag_moves (name, tag);

DROP VIEW tagged_builds;
CREATE VIEW tagged_builds AS
SELECT build FROM tags
UNION ALL SELECT build FROM stages
UNION ALL SELECT id FROM builds WHERE tags_wait AND finished > unixepoch() - 600;

CREATE TABLE rollouts (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    tag TEXT NOT NULL,
    build INTEGER NOT NULL,
    earlier INTEGER NOT NULL, -- the build that the tag is on meanwhile
    plan TEXT NOT NULL,       -- JSON: see RolloutPlan
    stage INTEGER NOT NULL DEFAULT 0, -- a place in the plan's shares
    state TEXT NOT NULL DEFAULT 'running', -- running, done, halted or cancelled
    reason TEXT,
    who TEXT NOT NULL,
    created REAL NOT NULL,
    began REAL NOT NULL,      -- this stage
    settled REAL,             -- when all devices of this stage had the build
    called REAL,              -- the last roll call; it is this stage's if it is not before `settled`
    ended REAL,
    devices INTEGER NOT NULL DEFAULT 0, -- in this stage, and how many of them run the build
    updated INTEGER NOT NULL DEFAULT 0,
    request TEXT UNIQUE
) STRICT;
CREATE UNIQUE INDEX rollouts_running ON rollouts (name, tag) WHERE state = 'running';

-- As the view `weights` spells a digest, so that users' queries can use it.
DROP INDEX weight_tensors_by_digest;
CREATE INDEX weight_tensors_by_digest ON weight_tensors (lower(hex(digest)));
