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
