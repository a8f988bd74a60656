-- The chunks of weights. The table has the columns of the index's `blobs`, so one set of queries
-- serves both.
CREATE TABLE blobs (
    id INTEGER PRIMARY KEY,
    digest BLOB NOT NULL UNIQUE,
    plain_bytes INTEGER NOT NULL,
    packed_bytes INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    stored REAL NOT NULL,
    packed BLOB NOT NULL
) STRICT;

-- A row shares its page with the start of its chunk, so listing the table would read gigabytes.
CREATE INDEX blobs_in_brief ON blobs (digest, packed_bytes, stored);

-- Objects in S3. The row in `blobs` of a chunk that has one has an empty `packed`.
CREATE TABLE objects (
    url TEXT PRIMARY KEY,
    chunk BLOB UNIQUE, -- NULL while it is being written, and once it is to be deleted
    begun REAL         -- NULL once it is to be deleted
) STRICT;

CREATE TRIGGER chunk_deleted AFTER DELETE ON blobs BEGIN
    UPDATE objects SET chunk = NULL, begun = NULL WHERE chunk = old.digest;
END;
