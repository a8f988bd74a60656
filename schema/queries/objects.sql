-- The chunks of weights.db whose bytes are in S3.

-- OBJECT_ANNOUNCE: url, time
INSERT INTO objects (url, begun) VALUES (?1, ?2);

-- OBJECT_ADD_CHUNK: digest, plain bytes, packed bytes, checksum, time
INSERT OR IGNORE INTO blobs (digest, plain_bytes, packed_bytes, checksum, stored, packed)
VALUES (?1, ?2, ?3, ?4, ?5, x'');

-- OBJECT_ADOPT: url, chunk
UPDATE objects SET chunk = ?2 WHERE url = ?1 AND begun IS NOT NULL;

-- OBJECT_CONDEMN: url
UPDATE objects SET begun = NULL WHERE url = ?1;

-- OBJECT_OF_CHUNK: chunk
SELECT url, checksum FROM objects JOIN blobs ON digest = chunk WHERE chunk = ?1;

-- OBJECTS_TO_DELETE: uploads that began before this time are given up; how many
UPDATE objects SET begun = NULL
WHERE rowid IN (SELECT rowid FROM objects WHERE chunk IS NULL AND coalesce(begun, 0) < ?1 LIMIT ?2)
RETURNING url;

-- OBJECT_FORGET: url
DELETE FROM objects WHERE url = ?1;

-- OBJECTS_IN_USE: how many
SELECT url, checksum, chunk FROM objects CROSS JOIN blobs ON digest = chunk LIMIT ?1;

-- OBJECT_ABSORB: chunk, packed
UPDATE blobs SET packed = ?2 WHERE digest = ?1;

-- OBJECTS_FORGET_LOOSE:
DELETE FROM objects WHERE chunk IS NULL;
