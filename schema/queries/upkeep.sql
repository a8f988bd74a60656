-- Collecting and verifying. A build is live while it is in flight or ready.

-- BLOBS_BY_DIGEST:
SELECT digest, packed_bytes, stored FROM blobs ORDER BY digest;

-- BLOB_AFTER: id
SELECT id, digest FROM blobs WHERE id > ?1 ORDER BY id LIMIT 1;

-- INTEGRITY:
PRAGMA integrity_check(10);

-- LIVE_BUILDS: how many of a model's builds to keep, and since when to keep all. Those that can
-- best be spared come first. The columns: must it stay; is it past keeping.
SELECT id, state = 'building' OR id < 0 OR id IN (SELECT build FROM tagged_builds),
       rank > ?1 AND created < ?2 AND NOT fallback, name
FROM (SELECT id, name, state, created,
             row_number() OVER (PARTITION BY name, state
                                ORDER BY coalesce(tuned_from, id) DESC, id DESC) AS rank,
             id IN (SELECT earlier.build FROM tags JOIN tag_moves AS last ON last.id = move
                    JOIN tag_moves AS earlier ON earlier.id = last.earlier) AS fallback
      FROM builds WHERE state IN ('building', 'ready'))
ORDER BY 3 DESC, rank = 1 OR fallback, id;

-- READY_BUILD_AFTER: id
SELECT id, name FROM builds WHERE id > ?1 AND state = 'ready' ORDER BY id LIMIT 1;

-- BLOBS_OF_BUILD: build. The columns: the digest; is it a chunk; does a device need it.
SELECT source, 0, 1 FROM builds WHERE id = ?1
UNION ALL SELECT manifest, 0, 1 FROM builds WHERE id = ?1 AND manifest IS NOT NULL
UNION ALL SELECT weights, 0, 0 FROM builds WHERE id = ?1 AND weights IS NOT NULL
UNION ALL SELECT input, 0, 0 FROM build_jobs JOIN jobs ON jobs.id = job WHERE build_jobs.build = ?1
UNION ALL SELECT output, 0, 1 FROM build_jobs JOIN jobs ON jobs.id = job
          WHERE build_jobs.build = ?1 AND output IS NOT NULL
UNION ALL SELECT chunk, 1, 1 FROM builds JOIN weight_chunks USING (weights) WHERE id = ?1;

-- BUILD_COLLECT: build
UPDATE builds SET state = 'collected'
WHERE id = ?1 AND state = 'ready'
  AND NOT EXISTS (SELECT 1 FROM tagged_builds WHERE build = ?1);

-- BLOB_IS_LIVE: digest
SELECT EXISTS (SELECT 1 FROM builds WHERE (source = ?1 OR weights = ?1 OR manifest = ?1)
                                      AND +state IN ('building', 'ready'))
    OR EXISTS (SELECT 1 FROM jobs CROSS JOIN build_jobs ON job = jobs.id
               CROSS JOIN builds ON builds.id = build_jobs.build
               WHERE (input = ?1 OR output = ?1) AND builds.state IN ('building', 'ready'));

-- CHUNK_IS_LIVE: digest
SELECT 1 FROM weight_chunks CROSS JOIN builds USING (weights)
WHERE chunk = ?1 AND state IN ('building', 'ready') LIMIT 1;

-- ANY_CHUNK_IS_LIVE:
SELECT 1 FROM builds CROSS JOIN weight_chunks USING (weights)
WHERE state IN ('building', 'ready') LIMIT 1;

-- CHUNK_LAST_NAMED: digest. When the last build that names it was submitted.
SELECT max(created) FROM weight_chunks CROSS JOIN builds USING (weights) WHERE chunk = ?1;

-- FORGET_SHARD_PARTS: of shard jobs that no build names, and whose plan has gone.
DELETE FROM plan_executables WHERE shard IN (
    SELECT id FROM jobs
    WHERE kind = 'shard' AND lease IS NULL AND NOT EXISTS (SELECT 1 FROM build_jobs WHERE job = id)
      AND NOT EXISTS (SELECT 1 FROM blobs WHERE digest = output));

-- FORGET_JOBS: that nothing names, and whose output has gone.
DELETE FROM jobs
WHERE lease IS NULL AND NOT EXISTS (SELECT 1 FROM build_jobs WHERE job = id)
  AND NOT EXISTS (SELECT 1 FROM blobs WHERE digest = output)
  AND id NOT IN (SELECT job FROM plan_executables);

-- RECHECK_ADD: compiler, how many. A recheck is a compile job under another key.
INSERT INTO jobs (input, target, compiler, kind, cost)
SELECT input, target, compiler, 'recheck', cost FROM jobs
WHERE compiler = ?1 AND kind = 'compile' AND state = 'done'
  AND EXISTS (SELECT 1 FROM blobs WHERE digest = input)
ORDER BY random() LIMIT ?2
ON CONFLICT DO UPDATE SET state = iif(state = 'leased', state, 'waiting')
RETURNING id;

-- RECHECK_RESULTS: build
SELECT json_object(
    'executable', lower(hex(again.input)), 'target', again.target,
    'same', json(iif(again.output = first.output, 'true', 'false')),
    'first_worker', first.worker, 'worker', again.worker)
FROM build_jobs JOIN jobs AS again ON again.id = job
JOIN jobs AS first USING (input, target, compiler)
WHERE build_jobs.build = ?1 AND again.kind = 'recheck' AND again.state = 'done'
  AND first.kind = 'compile';
