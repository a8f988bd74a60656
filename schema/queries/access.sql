-- Tokens, what their prefixes cover, and the audit log.

-- TOKEN_FIND: digest, time
SELECT name, scope, revoked IS NOT NULL, coalesce(expires <= ?2, 0), prefix, tags
FROM tokens WHERE digest = ?1;

-- TOKEN_NEXT_ID:
SELECT 1 + coalesce(max(id), 0) FROM tokens;

-- TOKEN_ADD: id, digest, name, scope, time, seconds or 0, prefix, tags
INSERT INTO tokens (id, digest, name, scope, created, expires, prefix, tags)
VALUES (?1, ?2, ?3, ?4, ?5, ?5 + nullif(?6, 0), ?7, ?8);

-- TOKEN_MATCHES: an id or a name, and the digest of a secret
SELECT id, name FROM tokens
WHERE CAST(id AS TEXT) = ?1 OR name = ?1 AND revoked IS NULL OR digest = ?2;

-- TOKEN_REVOKE: id, time
UPDATE tokens SET revoked = coalesce(revoked, ?2) WHERE id = ?1;

-- TOKEN_LIST: time
SELECT json_object(
    'id', id, 'name', name, 'scope', scope, 'created', iso_time(created),
    'expires', iso_time(expires), 'prefix', nullif(prefix, ''),
    'tags', json(iif(tags = '', '[]', '["' || replace(tags, ' ', '","') || '"]')),
    'state', CASE WHEN revoked IS NOT NULL THEN 'revoked' WHEN expires <= ?1 THEN 'expired'
                  ELSE 'active' END)
FROM tokens ORDER BY id;

-- BUILD_IS_COVERED: build, prefix
SELECT covers(?2, coalesce(name, made_for)) FROM builds WHERE id = ?1;

-- TEST_IS_COVERED: test, prefix
SELECT covers(?2, name) FROM tests JOIN builds ON builds.id = build WHERE tests.id = ?1;

-- MANIFEST_IS_COVERED: digest, prefix
SELECT 1 FROM builds WHERE manifest = ?1 AND covers(?2, coalesce(name, made_for));

-- CODE_IS_COVERED: digest, prefix
SELECT EXISTS (SELECT 1 FROM builds WHERE (source = ?1 OR manifest = ?1)
                                      AND covers(?2, coalesce(name, made_for)))
    OR EXISTS (SELECT 1 FROM jobs CROSS JOIN build_jobs ON job = jobs.id
               CROSS JOIN builds ON builds.id = build_jobs.build
               WHERE (input = ?1 OR output = ?1) AND covers(?2, coalesce(name, made_for)));

-- CHUNK_IS_COVERED: digest, prefix
SELECT EXISTS (SELECT 1 FROM chunk_uploads WHERE chunk = ?1 AND covers(?2, prefix))
    OR EXISTS (SELECT 1 FROM weight_chunks CROSS JOIN builds USING (weights)
               WHERE chunk = ?1 AND state IN ('building', 'ready') AND covers(?2, name));

-- CHUNK_UPLOAD_ADD: chunk, prefix, time
INSERT OR REPLACE INTO chunk_uploads VALUES (?1, ?2, ?3);

-- CHUNK_UPLOADS_FORGET: before this time
DELETE FROM chunk_uploads WHERE time < ?1;

-- BUILD_SET_MADE_FOR: unnamed build, name or prefix
UPDATE builds SET made_for = nullif(?2, '') WHERE id = ?1;

-- AUDIT_ADD: time, who, action, subject
INSERT INTO audit (time, who, action, subject) VALUES (?1, ?2, ?3, ?4);

-- AUDIT_LIST: since, limit
SELECT json_object('time', iso_time(time), 'who', who, 'action', action, 'subject', subject)
FROM audit WHERE time >= ?1 ORDER BY id DESC LIMIT ?2;
