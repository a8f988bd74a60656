-- Transactions and blobs, in either database; and the cache, as it is read with no coordinator.

-- BEGIN_READ:
BEGIN;

-- BEGIN_WRITE:
BEGIN IMMEDIATE;

-- COMMIT:
COMMIT;

-- ROLLBACK:
ROLLBACK;

-- VERSION:
PRAGMA user_version;

-- PAGES:
PRAGMA page_count;

-- FREE_PAGES:
PRAGMA freelist_count;

-- BLOB_PUT: digest, plain bytes, checksum, time, packed
INSERT OR IGNORE INTO blobs (digest, plain_bytes, packed_bytes, checksum, stored, packed)
VALUES (?1, ?2, length(?5), ?3, ?4, ?5);

-- BLOB_FIND: digest
SELECT plain_bytes, packed_bytes FROM blobs WHERE digest = ?1;

-- BLOB_READ: digest
SELECT id, length(packed), checksum FROM blobs WHERE digest = ?1;

-- BLOB_DELETE: digest
DELETE FROM blobs WHERE digest = ?1;

-- CACHED_SHARD: recipe, target, compiler
SELECT id, output FROM jobs
WHERE input = ?1 AND target = ?2 AND compiler = ?3 AND kind = 'shard' AND output IS NOT NULL;

-- SHARD_VARIANTS: shard
SELECT output, demands FROM plan_executables JOIN jobs ON jobs.id = job
WHERE shard = ?1 ORDER BY position;
