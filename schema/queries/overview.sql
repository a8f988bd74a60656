-- What the dashboard shows. Each query reads a bounded part of history, however long that is.

-- OVERVIEW_BUILD: build
SELECT json_object('build', id, 'seconds', finished - created,
                   'compiled', count(iif(fresh, 1, NULL)),
                   'cached', count(iif(NOT fresh, 1, NULL)),
                   'test', (SELECT state FROM tests WHERE build = ?1 ORDER BY id DESC LIMIT 1))
FROM builds LEFT JOIN (SELECT fresh FROM build_jobs JOIN jobs ON jobs.id = job
                       WHERE build_jobs.build = ?1 AND kind = 'compile' AND state = 'done')
WHERE id = ?1;

-- OVERVIEW_QUEUE: prefix
SELECT json_object(
    'build', builds.id, 'name', name, 'submitter', submitter, 'created', iso_time(created),
    'jobs', (SELECT count(*) FROM build_jobs WHERE build = builds.id),
    'waiting', count(iif(jobs.state = 'waiting', 1, NULL)),
    'running', count(iif(jobs.state = 'leased', 1, NULL)))
FROM builds INDEXED BY builds_in_flight LEFT JOIN queue ON queue.build = builds.id
LEFT JOIN jobs ON jobs.id = job
WHERE builds.state = 'building' AND covers(?1, name)
GROUP BY builds.id ORDER BY created LIMIT 100;

-- OVERVIEW_WORKERS: since. Those that have a job, or did one of the last 5,000.
SELECT json_object('worker', worker, 'running', count(lease), 'jobs', count(*) - count(lease),
                   'seconds', total(seconds), 'last', iso_time(max(started)))
FROM jobs
WHERE id IN (SELECT id FROM jobs WHERE lease IS NOT NULL
             UNION SELECT * FROM (SELECT id FROM jobs ORDER BY id DESC LIMIT 5000))
  AND (lease IS NOT NULL OR state = 'done' AND started > ?1)
GROUP BY worker ORDER BY count(lease) > 0 DESC, max(started) DESC LIMIT 100;

-- OVERVIEW_RUNNERS: time, prefix
SELECT json_object(
    'runner', name, 'hardware', hardware, 'labels', json(labels),
    'state', CASE WHEN expires <= ?1 THEN 'offline'
                  WHEN session IN (SELECT session FROM runs
                                   WHERE state != 'done' AND session IS NOT NULL) THEN 'testing'
                  ELSE 'idle' END)
FROM runners WHERE covers(?2, prefix) OR covers(prefix, ?2) ORDER BY expires <= ?1, name LIMIT 1000;

-- OVERVIEW_MODELS: prefix. It steps from name to name through the index.
WITH RECURSIVE names(name) AS (
    SELECT min(name) FROM builds WHERE name >= ?1
    UNION ALL SELECT (SELECT min(name) FROM builds WHERE builds.name > names.name)
              FROM names WHERE name IS NOT NULL LIMIT 1000)
SELECT json_quote(name) FROM names WHERE name IS NOT NULL AND covers(?1, name);

-- OVERVIEW_LATENCY: name or NULL, prefix
SELECT json_object('name', name, 'build', build, 'hardware', hardware, 'threads', threads,
                   'target', target, 'function', function, 'inputs', json(inputs),
                   'median_ms', median_ms, 'memory_bytes', memory_bytes)
FROM last_measurements JOIN builds ON builds.id = build
WHERE build IN (SELECT * FROM (SELECT DISTINCT build FROM measurements WHERE ?1 IS NULL
                                 AND covers(?2, (SELECT name FROM builds WHERE id = build))
                               ORDER BY build DESC LIMIT 200)
                UNION SELECT * FROM (SELECT id FROM builds WHERE name = ?1
                                     ORDER BY id DESC LIMIT 200))
ORDER BY build, last_measurements.id;

-- DATABASE_BYTES:
SELECT (page_count - freelist_count) * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size;

-- CHUNK_BYTES: wherever the chunks are kept
SELECT coalesce(sum(packed_bytes), 0) FROM blobs;
