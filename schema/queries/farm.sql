-- The farm's key, and its restores.

-- FARM_KEY:
SELECT key, earlier_keys FROM farm;

-- LAST_MANIFEST:
SELECT manifest FROM builds WHERE id > 0 AND state = 'ready' ORDER BY finished DESC LIMIT 1;

-- FARM_NOTE_KEY: key
UPDATE farm SET key = ?1 WHERE key IS NULL;

-- FARM_CLAIM_KEY_CHANGE: request or NULL. It changes no row if the request is the last one again.
UPDATE farm SET key_request = ?1 WHERE ?1 IS NULL OR key_request IS NOT ?1;

-- FARM_SET_KEY: key, earlier keys or NULL
UPDATE farm SET key = ?1, earlier_keys = ?2;

-- MANIFEST_AFTER: build
SELECT id, manifest FROM builds WHERE id > ?1 AND state = 'ready' ORDER BY id LIMIT 1;

-- BUILD_SET_MANIFEST: build, manifest
UPDATE builds SET manifest = ?2 WHERE id = ?1;

-- FARM_EPOCH:
SELECT epoch FROM farm;

-- FARM_ORIGIN:
SELECT file, unserved, coalesce(copied, (SELECT time FROM audit WHERE action != 'restore'
                                         ORDER BY id DESC LIMIT 1), 0)
FROM farm;

-- FARM_SET_FILE: its identity
UPDATE farm SET file = ?1;

-- FARM_MARK_BACKUP: time
UPDATE farm SET file = 'backup', copied = ?1;

-- FARM_START_EPOCH: time, that of the copy, is the coordinator an embedded one
UPDATE farm SET epoch = max(CAST(?1 * 1000 AS INTEGER), epoch + 1,
                            1 + coalesce((SELECT max(id) FROM builds), 0)),
                restored = ?1, restored_to = ?2, unserved = ?3, copied = NULL;

-- FARM_LOSSES:
SELECT iso_time(restored_to), epoch,
       (SELECT group_concat(name, ', ') FROM tokens
        WHERE revoked IS NULL AND coalesce(expires > restored, 1))
FROM farm;

-- FARM_RESTORE:
SELECT json_object('restored', iso_time(restored), 'restored_to', iso_time(restored_to))
FROM farm WHERE restored IS NOT NULL;
