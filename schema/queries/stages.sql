-- Stages and rollouts.

-- STAGE_FIND: name, tag
SELECT build, share, labels, canaries FROM stages WHERE name = ?1 AND tag = ?2;

-- STAGE_SET: name, tag, build, share, labels, canaries
INSERT OR REPLACE INTO stages VALUES (?1, ?2, ?3, ?4, ?5, ?6);

-- STAGE_DELETE: name, tag
DELETE FROM stages WHERE name = ?1 AND tag = ?2;

-- STAGE_LIST: model or NULL, the token's prefix
SELECT json_object('name', name, 'tag', tag, 'build', build, 'share', share, 'labels', labels)
FROM stages WHERE name = coalesce(?1, name) AND covers(?2, name);

-- FLEET_NEWS: It differs whenever some tag's devices may have something to hear.
SELECT json_array((SELECT max(id) FROM tag_moves), (SELECT hex(key) FROM farm),
                  (SELECT total(called) FROM rollouts WHERE state = 'running'));

-- ROLLOUT_OF_REQUEST: request
SELECT id FROM rollouts WHERE request = ?1;

-- ROLLOUT_OF_TAG: name, tag. The one that is running.
SELECT id, CAST(1000 * called AS INTEGER) FROM rollouts
WHERE name = ?1 AND tag = ?2 AND state = 'running';

-- ROLLOUT_ADD: name, tag, build, earlier, plan, who, time, request
INSERT INTO rollouts (name, tag, build, earlier, plan, who, created, began, request)
VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?7, ?8);

-- ROLLOUTS_RUNNING:
SELECT id, name, tag, build, earlier, plan, stage, who, created, began, settled, called, devices,
       updated
FROM rollouts WHERE state = 'running';

-- ROLLOUT_NOTE: id, stage, settled or 0, called or 0, devices, updated
UPDATE rollouts SET settled = nullif(?3, 0), called = nullif(?4, 0), devices = ?5, updated = ?6
WHERE id = ?1 AND stage = ?2 AND state = 'running';

-- ROLLOUT_STEP: id, time
UPDATE rollouts SET stage = stage + 1, began = ?2, settled = NULL WHERE id = ?1;

-- ROLLOUT_END: name, tag, state, reason or NULL, time
UPDATE rollouts SET state = ?3, reason = ?4, ended = ?5
WHERE name = ?1 AND tag = ?2 AND state = 'running';

-- ROLLOUT_OVERTAKE: name, tag, the build that all devices now get, cause, who, time
UPDATE rollouts
SET state = iif(build = ?3, 'done', 'cancelled'), ended = ?6,
    reason = iif(build = ?3, NULL, ?5 || CASE ?4 WHEN 'rollback' THEN ' rolled it back'
                                                 WHEN 'delete' THEN ' deleted the tag'
                                                 ELSE ' moved the tag to build ' || ?3 END)
WHERE name = ?1 AND tag = ?2 AND state = 'running';

-- ROLLOUT_DEVICES: name, tag, due since, the tokens that count as JSON.
-- The columns are those of coordinator/rollout_survey.c.
SELECT iif(hardware = '', offers, hardware) || iif(forced = '', '', ', ' || forced), offers, device,
       asker, build, coming, blamed, error, heard, due, requests, latency_ms, earlier_build,
       earlier_ms
FROM device_states WHERE name = ?1 AND tag = ?2 AND due >= ?3
  AND (?4 = '[]' OR who IN (SELECT value FROM json_each(?4)))
ORDER BY 1, 2;

-- ROLLOUT_LIST: id or 0, model or NULL, tag or NULL, the token's prefix, how many
SELECT json_object(
    'rollout', id, 'name', name, 'tag', tag, 'build', build, 'earlier_build', earlier,
    'state', state, 'stage', stage + 1, 'stages', plan -> 'shares',
    'share', plan ->> ('$.shares[' || stage || ']'), 'devices', devices, 'updated', updated,
    'reason', reason, 'who', who, 'created', iso_time(created), 'ended', iso_time(ended))
FROM rollouts
WHERE id BETWEEN ?1 AND iif(?1, ?1, 1 << 62) AND name = coalesce(?2, name)
  AND tag = coalesce(?3, tag) AND covers(?4, name)
ORDER BY id DESC LIMIT ?5;
