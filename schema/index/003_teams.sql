-- A prefix limits a token to the names that it covers: see prefix_covers. '' covers all.
ALTER TABLE tokens ADD COLUMN prefix TEXT NOT NULL DEFAULT '';
-- The only tags that it may move, with a space between two; '' for any.
ALTER TABLE tokens ADD COLUMN tags TEXT NOT NULL DEFAULT '';
-- That of its token. It tests no other models.
ALTER TABLE runners ADD COLUMN prefix TEXT NOT NULL DEFAULT '';
-- Who may read an unnamed build: those who may read this name. NULL leaves it to tokens with no
-- prefix.
ALTER TABLE builds ADD COLUMN made_for TEXT;

-- The chunks that tokens with a prefix have sent lately. Their builds may name those, and no chunk
-- that only another team has.
CREATE TABLE chunk_uploads (
    chunk BLOB NOT NULL,
    prefix TEXT NOT NULL,
    time REAL NOT NULL,
    PRIMARY KEY (chunk, prefix)
) STRICT, WITHOUT ROWID;
CREATE INDEX chunk_uploads_by_time ON chunk_uploads (time);
