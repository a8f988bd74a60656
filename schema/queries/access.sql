-- Tokens, and the audit log.

-- TOKEN_FIND: digest, time
SELECT name, scope, revoked IS NOT NULL, coalesce(expires <= ?2, 0) FROM tokens WHERE digest = ?1;

-- TOKEN_NEXT_ID:
SELECT 1 + coalesce(max(id), 0) FROM tokens;

-- TOKEN_ADD: id, digest, name, scope, time, seconds or 0
INSERT INTO tokens (id, digest, name, scope, created, expires)
VALUES (?1, ?2, ?3, ?4, ?5, ?5 + nullif(?6, 0));

-- TOKEN_MATCHES: an id or a name, and the digest of a secret
SELECT id, name FROM tokens
WHERE CAST(id AS TEXT) = ?1 OR name = ?1 AND revoked IS NULL OR digest = ?2;

-- TOKEN_REVOKE: id, time
UPDATE tokens SET revoked = coalesce(revoked, ?2) WHERE id = ?1;

-- TOKEN_LIST: time
SELECT json_object(
    'id', id, 'name', name, 'scope', scope, 'created', iso_time(created),
    'expires', iso_time(expires),
    'state', CASE WHEN revoked IS NOT NULL THEN 'revoked' WHEN expires <= ?1 THEN 'expired'
                  ELSE 'active' END)
FROM tokens ORDER BY id;

-- AUDIT_ADD: time, who, action, subject
INSERT INTO audit (time, who, action, subject) VALUES (?1, ?2, ?3, ?4);

-- AUDIT_LIST: since, limit
SELECT json_object('time', iso_time(time), 'who', who, 'action', action, 'subject', subject)
FROM audit WHERE time >= ?1 ORDER BY id DESC LIMIT ?2;
