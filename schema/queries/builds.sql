-- Submitting and publishing builds, and moving tags.

-- BUILD_OF_REQUEST: request
SELECT id FROM builds WHERE request = ?1;

-- BUILD_NEXT_ID:
SELECT max(1, 1 + coalesce(max(id), 0), (SELECT epoch FROM farm)) FROM builds;

-- ANY_BUILD:
SELECT 1 FROM builds WHERE id > 0 LIMIT 1;

-- BUILD_ADD: id, name, compiler, owner, time, submitter, request, source, weights, tags, lines
INSERT INTO builds (id, name, state, compiler, owner, created, submitter, request, source, weights,
                    wanted_tags, lines)
VALUES (?1, ?2, 'building', ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11);

-- BUILD_SET_QUANTIZE: build, format
UPDATE builds SET quantize = ?2 WHERE id = ?1;

-- LABEL_ADD: build, key, value
INSERT INTO labels VALUES (?1, ?2, ?3);

-- WEIGHT_CHUNK_ADD: weights, chunk
INSERT OR IGNORE INTO weight_chunks VALUES (?1, ?2);

-- WEIGHT_TENSOR_ADD: weights, name, type, bytes, digest
INSERT OR IGNORE INTO weight_tensors VALUES (?1, ?2, ?3, ?4, ?5);

-- BUILD_TO_REBUILD: build
SELECT json_object(
           'name', name, 'source', lower(hex(source)), 'weights', lower(hex(weights)),
           'lines', json(lines), 'quantize', quantize,
           'labels', (SELECT json_group_object(key, value) FROM labels WHERE build = ?1),
           'targets', (SELECT json_group_array(target) FROM (
               SELECT target FROM build_plans WHERE build = ?1
               GROUP BY target ORDER BY min(position))))
FROM builds WHERE id = ?1;

-- RECIPES_OF_BUILD: build
SELECT function, recipe FROM build_plans WHERE build = ?1 AND hardware = ''
GROUP BY function ORDER BY min(position);

-- PLAN_ADD: build, position, target, function, recipe
INSERT INTO build_plans (build, position, target, function, recipe) VALUES (?1, ?2, ?3, ?4, ?5);

-- BUILD_STATE: build, name or NULL
SELECT state, manifest, compiler, coalesce(name, '') FROM builds
WHERE id = ?1 AND (?2 IS NULL OR name = ?2);

-- BUILD_STATUS: build
SELECT json_object(
    'build', id, 'name', name, 'state', state, 'failure', json(failure), 'lines', json(lines),
    'compile_seconds', finished - created,
    'jobs', (SELECT count(*) FROM build_jobs WHERE build = ?1),
    'jobs_left', (SELECT count(*) FROM queue WHERE build = ?1),
    'executables', (SELECT max((SELECT count(*) FROM plan_executables WHERE shard = plan.shard))
                    FROM build_plans AS plan WHERE build = ?1),
    'saved_seconds', (SELECT total(seconds) FROM build_jobs JOIN jobs ON jobs.id = job
                      WHERE build_jobs.build = ?1 AND NOT fresh AND state = 'done'),
    'schedules', json((SELECT max(schedules) FROM build_plans AS plan JOIN jobs ON jobs.id = shard
                       WHERE plan.build = ?1 AND ?1 < 0)),
    'compiled', compiled, 'cached', variants - compiled)
FROM builds, (SELECT coalesce(sum(fresh), 0) AS compiled, count(*) AS variants
              FROM build_jobs JOIN jobs ON jobs.id = job
              WHERE build_jobs.build = ?1 AND kind = 'compile' AND state = 'done')
WHERE id = ?1;

-- BUILD_TO_PUBLISH: build
SELECT name, source, compiler, weights, lines FROM builds WHERE id = ?1 AND weights IS NOT NULL;

-- PLANS_TO_PUBLISH: build
SELECT build_plans.target, function, shard, output, hardware
FROM build_plans JOIN jobs ON jobs.id = shard WHERE build_plans.build = ?1 ORDER BY position;

-- BUILD_UNPUBLISH: build. Only for the transaction that published it.
UPDATE builds SET state = 'building', manifest = NULL WHERE id = ?1;

-- BUILD_SET_TAGGING: build, force, do its tags wait for its client
UPDATE builds SET force = ?2, tags_wait = ?3 WHERE id = ?1;

-- BUILD_TAGGING: build
SELECT name, submitter, force, tags_wait FROM builds WHERE id = ?1 AND name IS NOT NULL;

-- TAGS_WANTED: build. A tag does not go back to an older build by itself.
SELECT value FROM builds, json_each(wanted_tags)
WHERE builds.id = ?1 AND NOT EXISTS (
    SELECT 1 FROM tags WHERE tags.name = builds.name AND tag = value AND tags.build >= ?1);

-- NEWEST_BUILD: name. Tuning an older build does not make it the newest.
SELECT id FROM builds WHERE name = ?1 AND state = 'ready' AND NOT EXISTS (
    SELECT 1 FROM builds AS later
    WHERE later.name = ?1 AND later.id > builds.tuned_from AND later.state = 'ready'
      AND coalesce(later.tuned_from, later.id) > builds.tuned_from)
ORDER BY id DESC LIMIT 1;

-- LAST_BUILD: name
SELECT id, state FROM builds WHERE name = ?1 ORDER BY id DESC LIMIT 1;

-- TAG_FIND: name, tag
SELECT build, move FROM tags WHERE name = ?1 AND tag = ?2;

-- TAG_EARLIER: move
SELECT earlier.build, earlier.earlier
FROM tag_moves AS move JOIN tag_moves AS earlier ON earlier.id = move.earlier WHERE move.id = ?1;

-- TAG_MOVE_OF_REQUEST: request
SELECT build FROM tag_moves WHERE request = ?1;

-- TAG_LAST_MOVE: name, tag. It may have set or ended a stage.
SELECT max(id) FROM tag_moves WHERE name = ?1 AND tag = ?2;

-- TAG_MOVE_ADD: name, tag, build, earlier, cause, who, time, request, a stage's share, its labels
-- or NULL if there is no stage
INSERT INTO tag_moves (name, tag, build, earlier, cause, who, time, request, share, labels)
VALUES (?1, ?2, ?3, nullif(?4, 0), ?5, ?6, ?7, ?8, iif(?10 IS NULL, NULL, ?9), nullif(?10, ''));

-- TAG_DELETE: name, tag
DELETE FROM tags WHERE name = ?1 AND tag = ?2;

-- TAG_SET: name, tag, build, move
INSERT OR REPLACE INTO tags VALUES (?1, ?2, ?3, ?4);

-- PULL_ADD: build, time, who, device, target, downloaded bytes, tag or '' or NULL
INSERT INTO pulls SELECT id, ?2, ?3, ?4, ?5, ?6, nullif(?7, '') FROM builds
WHERE id = ?1 AND name IS NOT NULL;
