-- Reading history. Each HISTORY_ query finds the builds that pass one filter through an index,
-- newest first, and HISTORY_ROW applies all of the filters.

-- HISTORY_ALL: prefix
SELECT id FROM builds WHERE id > 0 AND covers(?1, name) ORDER BY id DESC;

-- HISTORY_BY_NAME: name
SELECT id FROM builds WHERE name = ?1 ORDER BY id DESC;

-- HISTORY_BY_LABEL: key, value
SELECT build FROM labels WHERE key = ?1 AND value = ?2 ORDER BY build DESC;

-- HISTORY_BY_DIGEST: digest
SELECT build_jobs.build FROM jobs JOIN build_jobs ON job = jobs.id WHERE input = ?1 OR output = ?1
UNION SELECT id FROM weight_chunks JOIN builds USING (weights) WHERE chunk = ?1
UNION SELECT id FROM weight_tensors JOIN builds USING (weights)
      WHERE lower(hex(digest)) = lower(hex(?1))
UNION SELECT id FROM builds WHERE source = ?1
ORDER BY 1 DESC;

-- HISTORY_ROW: build, name or NULL, labels as a JSON object, since, prefix
SELECT json_object(
    'build', id, 'name', name, 'state', state,
    'tags', (SELECT json_group_array(tag) FROM tags WHERE build = ?1),
    'labels', (SELECT json_group_object(key, value) FROM labels WHERE build = ?1),
    'created', iso_time(created), 'submitter', submitter)
FROM builds
WHERE id = ?1 AND name = coalesce(?2, name) AND covers(?5, name) AND created >= ?4 AND NOT EXISTS (
    SELECT 1 FROM json_each(?3) AS wanted WHERE NOT EXISTS (
        SELECT 1 FROM labels
        WHERE build = ?1 AND labels.key = wanted.key AND labels.value = wanted.value));

-- PARSE_DATE: text
SELECT unixepoch(?1) WHERE ?1 GLOB '[0-9][0-9][0-9][0-9]-*';

-- SHOW_BUILD: build
SELECT json_object(
    'source', lower(hex(source)), 'compiler', lower(hex(compiler)), 'quantize', quantize,
    'targets', (SELECT json_group_array(target) FROM (
        SELECT target FROM build_plans WHERE build = ?1 GROUP BY target ORDER BY min(position))))
FROM builds WHERE id = ?1;

-- SHOW_PLANS: build
SELECT json_object(
    'target', plan.target, 'hardware', nullif(hardware, ''), 'function', function,
    'plan', nullif(lower(hex(output)), ''),
    'worker', worker, 'started', started, 'seconds', seconds,
    'cached', json(iif(fresh, 'false', 'true')),
    'executables', (SELECT json_group_array(json(executable)) FROM (
        SELECT json_object(
            'name', name, 'line', line, 'digest', lower(hex(part.input)),
            'variant', nullif(lower(hex(part.output)), ''), 'demands', part.demands,
            'worker', part.worker, 'started', part.started, 'seconds', part.seconds,
            'cached', json(iif(used.fresh, 'false', 'true')),
            'miss', (SELECT cause FROM misses WHERE build = ?1 AND job = part.id)) AS executable
        FROM plan_executables AS listed JOIN jobs AS part ON part.id = listed.job
        JOIN build_jobs AS used ON used.build = ?1 AND used.job = part.id
        WHERE listed.shard = plan.shard ORDER BY listed.position)))
FROM build_plans AS plan JOIN jobs ON jobs.id = plan.shard
JOIN build_jobs ON build_jobs.build = ?1 AND build_jobs.job = plan.shard
WHERE plan.build = ?1 ORDER BY plan.position;

-- SHOW_TAG_MOVES: build
SELECT json_object('tag', tag, 'cause', cause, 'share', share, 'labels', labels, 'who', who,
                   'time', iso_time(time))
FROM tag_moves WHERE build = ?1 ORDER BY id DESC LIMIT 100;

-- SHOW_PULLS: build
SELECT json_object('time', iso_time(time), 'who', who, 'device', device, 'target', target,
                   'downloaded_bytes', downloaded_bytes)
FROM pulls WHERE build = ?1 ORDER BY rowid DESC LIMIT 100;

-- SHOW_WEIGHTS: build
SELECT json_object('name', tensor.name, 'type', type, 'bytes', bytes, 'digest', lower(hex(digest)))
FROM builds JOIN weight_tensors AS tensor USING (weights) WHERE id = ?1 ORDER BY tensor.name;
