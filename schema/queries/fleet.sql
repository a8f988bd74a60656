-- Devices, and what they follow. A report is the JSON of coordinator/devices.c.

-- DEVICE_FIND: key
SELECT id, name FROM devices WHERE key = ?1;

-- DEVICE_ADOPT: key, the key that it had when it showed no secret
UPDATE devices SET key = ?1 WHERE key = ?2 AND NOT EXISTS (SELECT 1 FROM devices WHERE key = ?1);

-- DEVICE_CLAIM_NAME: key, name. It changes no row if the name is taken.
INSERT INTO devices (key, name) SELECT ?1, ?2 WHERE NOT EXISTS (SELECT 1 FROM devices WHERE name = ?2)
ON CONFLICT (key) DO UPDATE SET name = ?2;

-- FOLLOW_UNCHANGED: key, name, tag, kind, the digest of the report
SELECT follows.id FROM devices JOIN follows ON device = devices.id
WHERE key = ?1 AND follows.name = ?2 AND tag = ?3 AND kind = ?4 AND report = ?5;

-- FOLLOW_SET: device, name, tag, kind, who, report, its digest or NULL for a pull, time
INSERT INTO follows (device, name, tag, kind, who, offers, forced, plan_format, asker, hardware,
                     version, build, target, coming, failed, error, last_error, last_error_time,
                     report, pulled)
VALUES (?1, ?2, ?3, ?4, ?5, ?6 ->> 'offers', ?6 ->> 'forced', ?6 ->> 'plan_format', ?6 ->> 'asker',
        ?6 ->> 'hardware', ?6 ->> 'version', nullif(?6 ->> 'build', 0), nullif(?6 ->> 'target', ''),
        nullif(?6 ->> 'coming', 0), ?6 ->> 'failed', nullif(?6 ->> 'error', ''),
        nullif(?6 ->> 'error', ''), iif(?6 ->> 'error' = '', NULL, ?8), ?7, iif(?7 IS NULL, ?8, NULL))
ON CONFLICT DO UPDATE SET
    (who, offers, forced, plan_format, asker, hardware, version, build, coming, failed, error, report)
    = (excluded.who, excluded.offers, excluded.forced, excluded.plan_format, excluded.asker,
       excluded.hardware, excluded.version, excluded.build, excluded.coming, excluded.failed,
       excluded.error, excluded.report),
    target = coalesce(excluded.target, target), pulled = coalesce(excluded.pulled, pulled),
    last_error = coalesce(excluded.error, last_error),
    last_error_time = coalesce(excluded.last_error_time, last_error_time)
RETURNING id;

-- FOLLOW_UPGRADE: device, name, the plan format that it reads, whichever tag it follows
UPDATE follows SET plan_format = ?3 WHERE device = ?1 AND name = ?2 AND plan_format < ?3;

-- TAGS_ON_BUILD: build; or '' if it has none
SELECT coalesce(tag, '') FROM (SELECT 1) LEFT JOIN tags ON build = ?1;

-- FOLLOWER_ASKERS: name, tag
SELECT id, asker FROM follows WHERE name = ?1 AND tag = ?2;

-- FOLLOWER_KINDS: name, tag, how many devices of each kind to name, a JSON list of ids or NULL
SELECT build, offers, forced, plan_format, count(*),
       group_concat(iif(place <= ?3, device, NULL), ', ')
FROM (SELECT build, offers, forced, plan_format, devices.name AS device,
             row_number() OVER (PARTITION BY build, offers, forced, plan_format
                                ORDER BY devices.name) AS place
      FROM follows JOIN devices ON devices.id = device
      WHERE follows.name = ?1 AND tag = ?2 AND build IS NOT NULL
        AND (?4 IS NULL OR follows.id IN (SELECT value FROM json_each(?4))))
GROUP BY build, offers, forced, plan_format ORDER BY build DESC, offers, forced, plan_format;

-- HEARTBEAT_SET: follow, heard, due, build, requests or -1, failures, latency, fewest that count
INSERT INTO heartbeats (follow, heard, due, build, requests, failures, latency_ms)
SELECT id, ?2, ?3, ?4, nullif(?5, -1), iif(?5 < 0, NULL, ?6), iif(?5 > 0, ?7, NULL)
FROM follows WHERE id = ?1
ON CONFLICT DO UPDATE SET
    (heard, due, build, requests, failures, latency_ms)
    = (?2, ?3, ?4, excluded.requests, excluded.failures, excluded.latency_ms),
    earlier_build = iif(build != ?4 AND requests >= ?8, build, earlier_build),
    earlier_ms = iif(build != ?4 AND requests >= ?8, latency_ms, earlier_ms);

-- HEARTBEAT_END: follow, when that poll was heard, when the next is due
UPDATE heartbeats SET due = ?3 WHERE follow = ?1 AND heard = ?2;

-- FLEET_ROWS: model or NULL, the token's prefix, the first device. The columns: the row; its device.
SELECT json_object(
    'device', device, 'name', name, 'tag', iif(tag IN ('', '@'), NULL, tag), 'build', build,
    'target', target, 'state', state, 'last_seen', iso_time(seen), 'error', error,
    'coming', coming, 'hardware', nullif(hardware, ''), 'version', nullif(version, ''), 'who', who,
    'labels', json(iif(labels = '', '[]', '["' || replace(labels, ',', '","') || '"]')),
    'last_error', last_error, 'last_error_time', iso_time(last_error_time),
    'requests', requests, 'failures', failures, 'latency_ms', latency_ms), device
FROM device_states WHERE device >= ?3 AND name = coalesce(?1, name) AND covers(?2, name)
ORDER BY device, name, tag, kind;

-- FLEET_WORST_DEVICES: model or NULL, the token's prefix, a text to search for, how many
SELECT device FROM device_states
WHERE name = coalesce(?1, name) AND covers(?2, name)
  AND (?3 = '' OR instr(lower(device || ' ' || labels || ' ' || hardware || ' ' || state), lower(?3)))
GROUP BY device
ORDER BY min(CASE state WHEN 'failing' THEN 0 WHEN 'silent' THEN 1 WHEN 'updating' THEN 2 ELSE 3 END),
         device
LIMIT ?4;

-- FLEET_GROUPS: model or NULL, the token's prefix
SELECT json_object('name', name, 'tag', iif(tag IN ('', '@'), NULL, tag), 'build', build,
                   'state', state, 'devices', count(*))
FROM device_states WHERE name = coalesce(?1, name) AND covers(?2, name)
GROUP BY name, tag, build, state ORDER BY name, tag, build DESC, state LIMIT 2000;

-- FLEET_METRICS: The columns are those of coordinator/fleet_metrics.c.
SELECT device, name, tag, kind, build, target, state, hardware, labels, error, 1,
       CAST(seen AS INTEGER), requests, failures, latency_ms / 1000
FROM device_states;

-- FORGET_HEARTBEATS: device, the token's prefix
DELETE FROM heartbeats WHERE follow IN (
    SELECT follows.id FROM devices JOIN follows ON device = devices.id
    WHERE devices.name = ?1 AND covers(?2, follows.name));

-- FORGET_FOLLOWS: device, the token's prefix
DELETE FROM follows WHERE device = (SELECT id FROM devices WHERE name = ?1) AND covers(?2, name);

-- FORGET_DEVICE: device, unless it still follows something
DELETE FROM devices WHERE name = ?1 AND NOT EXISTS (SELECT 1 FROM follows WHERE device = devices.id);
