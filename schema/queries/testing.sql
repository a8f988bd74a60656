-- Runners, and the tests that they run.

-- RUNNER_REGISTER: session, description as JSON, who, time, expires, prefix
INSERT OR REPLACE INTO runners
VALUES (?1, ?2 ->> 'name', ?2 ->> 'device', ?2 ->> 'hardware', ?2 ->> 'offers', ?2 ->> 'forced',
        ?2 ->> 'threads', ?2 -> 'labels', ?2 ->> 'version', ?3, ?4, ?5, ?6);

-- RUNNER_RENEW: session, time, expires
UPDATE runners SET seen = ?2, expires = ?3 WHERE session = ?1;

-- RUNNERS_DROP_OLD: description as JSON, time, prefix. Its earlier starts, and any runner that has
-- been gone for a week. A name alone does not tell one device from another.
DELETE FROM runners
WHERE (name, hardware, forced, prefix) = (?1 ->> 'name', ?1 ->> 'hardware', ?1 ->> 'forced', ?3)
  AND expires < ?2 OR expires < ?2 - 7 * 86400;

-- RUNNER_FORGET: name, time, prefix
DELETE FROM runners WHERE name = ?1 AND expires <= ?2 AND covers(?3, prefix);

-- RUNNERS_NAMED: name, prefix
SELECT count(*) FROM runners WHERE name = ?1 AND covers(?2, prefix);

-- RUNNER_KINDS: time, the labels wanted, the runners whose kinds are left out, both as JSON, and
-- the model. One runner of each kind and of each set of those labels: one that is online if there
-- is any, and else the last to go. Earlier starts of a runner that is online do not count. The
-- runner inside `croft tune` is found only by its label.
WITH runners AS (SELECT * FROM main.runners WHERE covers(prefix, ?4))
SELECT name, offers, forced, kind, matched, hardware, threads, online, iso_time(seen)
FROM (SELECT *, row_number() OVER (PARTITION BY kind, matched, name GLOB 'tune:*'
                                   ORDER BY online DESC, iif(online, 0, seen) DESC, name) AS place
      FROM (SELECT *, expires > ?1 AS online,
                   (SELECT json_group_array(wanted.value) FROM json_each(?2) AS wanted
                    WHERE wanted.value IN (SELECT value FROM json_each(labels))) AS matched
            FROM runners
            WHERE expires > ?1 OR expires > ?1 - 7 * 86400 AND (name, hardware, forced) NOT IN (
                SELECT name, hardware, forced FROM runners WHERE expires > ?1)))
WHERE place = 1 AND (matched != '[]' OR ?2 = '[]' AND name NOT GLOB 'tune:*')
  AND kind NOT IN (SELECT kind FROM runners WHERE name IN (SELECT value FROM json_each(?3)))
ORDER BY device != 'cpu', name;

-- LABEL_UNMET: the same
WITH runners AS (SELECT * FROM main.runners WHERE covers(prefix, ?4))
SELECT value FROM json_each(?2) WHERE value NOT IN (
    SELECT held.value FROM runners, json_each(labels) AS held
    WHERE expires > ?1
      AND kind NOT IN (SELECT kind FROM runners WHERE name IN (SELECT value FROM json_each(?3))));

-- TEST_OF_REQUEST: request
SELECT id FROM tests WHERE request = ?1;

-- TEST_ADD: build, baseline or 0, job, tag to promote, where that is, who, time, expires, request
INSERT INTO tests (build, baseline, job, promote, promote_from, who, created, expires, request)
VALUES (?1, nullif(?2, 0), ?3, ?4, ?5, ?6, ?7, ?8, ?9);

-- RUN_ADD: test, kind, labels, hardware, threads, runner
INSERT INTO runs (test, kind, labels, hardware, threads, runner) VALUES (?1, ?2, ?3, ?4, ?5, ?6);

-- PART_PUT: test, run or 0, part, bytes
INSERT OR REPLACE INTO test_parts VALUES (?1, ?2, ?3, ?4);

-- PART_GET: test, run or 0, part
SELECT bytes FROM test_parts WHERE (test, run, part) = (?1, ?2, ?3);

-- RUN_NEXT: session, time, most tries. One that a runner still holds is lost to it, if it asks.
-- Runs that must agree go in turn, until one has passed and shared its results.
SELECT runs.id FROM runners JOIN runs ON runs.kind = runners.kind JOIN tests ON tests.id = test
WHERE runners.session = ?1 AND runners.expires > ?2
  AND covers(prefix, (SELECT name FROM builds WHERE id = tests.build))
  AND runs.state != 'done' AND tests.expires > ?2 AND tries < ?3
  AND (runs.state = 'waiting' OR runs.session = ?1 OR NOT EXISTS (
      SELECT 1 FROM runners AS holder WHERE holder.session = runs.session AND holder.expires > ?2))
  AND NOT EXISTS (SELECT 1 FROM json_each(runs.labels)
                  WHERE value NOT IN (SELECT value FROM json_each(runners.labels)))
  AND (SELECT count(*) FROM test_parts WHERE test = tests.id AND run = 0) >= job ->> 'parts'
  AND NOT EXISTS (SELECT 1 FROM runs AS other
                  WHERE test = tests.id AND other.kind = runs.kind AND other.phase < runs.phase
                    AND other.state != 'done')
  AND (NOT job ->> 'needs_agreement'
       OR EXISTS (SELECT 1 FROM runs AS other WHERE test = tests.id AND shared IS NOT NULL)
       OR runs.id = (SELECT min(id) FROM runs AS other WHERE test = tests.id AND state != 'done'))
ORDER BY runs.id LIMIT 1;

-- RUN_TAKE: run, session
UPDATE runs SET state = 'running', session = ?2, tries = tries + 1,
                runner = (SELECT name FROM runners WHERE session = ?2)
WHERE id = ?1;

-- RUN_JOB: run
SELECT json_set(
    job, '$.run', runs.id, '$.build', name || '@' || build,
    '$.phase', phase, '$.part', part,
    '$.sharers', (SELECT count(*) FROM runs AS other
                  WHERE test = tests.id AND (kind, labels, phase) = (runs.kind, runs.labels, runs.phase)),
    '$.spent_seconds', (SELECT total(most) FROM (
        SELECT max(report ->> 'seconds') AS most FROM runs AS other
        WHERE test = tests.id AND kind = runs.kind AND phase < runs.phase GROUP BY phase)),
    '$.baseline', (SELECT name || '@' || id FROM builds WHERE id = baseline),
    '$.agreed', json((SELECT json_object('run', id, 'runner', runner, 'results', json(shared))
                      FROM runs AS other WHERE test = tests.id AND shared IS NOT NULL)),
    '$.shares_results', json(iif(job ->> 'needs_agreement' AND (
        SELECT count(shared) = 0 AND sum(state != 'done') > 1
        FROM runs AS other WHERE test = tests.id), 'true', 'false')))
FROM runs JOIN tests ON tests.id = test JOIN builds ON builds.id = build WHERE runs.id = ?1;

-- RUN_HELD: run, session, time
SELECT test, build, baseline, phase IS NOT NULL, hardware FROM runs JOIN tests ON tests.id = test
WHERE runs.id = ?1 AND session = ?2 AND runs.state = 'running' AND expires > ?3;

-- RUNS_DROP_WORN: session, most tries. It asks for work, and so no longer has these.
UPDATE runs SET state = 'done', failure = tries || ' runners in a row stopped responding during it'
WHERE state != 'done' AND session = ?1 AND tries >= ?2;

-- RUNS_DROP_STRANDED: test, the time since which a runner must have been there, most tries
UPDATE runs SET state = 'done', failure = iif(tries >= ?3,
    tries || ' runners in a row stopped responding during it', 'no runner of its kind is still connected')
WHERE test = ?1 AND state != 'done' AND NOT EXISTS (
    SELECT 1 FROM runners
    WHERE runners.kind = runs.kind AND expires > ?2 AND (tries < ?3 OR session = runs.session)
      AND covers(prefix, (SELECT name FROM tests JOIN builds ON builds.id = build WHERE tests.id = ?1))
      AND NOT EXISTS (SELECT 1 FROM json_each(runs.labels)
                      WHERE value NOT IN (SELECT value FROM json_each(runners.labels))));

-- RUN_END: run, failure or NULL, the types of what it shared or NULL, drift or a negative number
UPDATE runs SET state = 'done', failure = ?2, shared = ?3, drift = iif(?4 < 0, NULL, ?4)
WHERE id = ?1;

-- RUN_FAULT: test, run, failure
UPDATE runs SET failure = coalesce(failure, ?3) WHERE test = ?1 AND id = ?2;

-- MEASUREMENT_ADD: run, is it of the baseline, build, time, target, median, least, memory, and the
-- rates of a prompt's and of new tokens or 0
INSERT INTO measurements (run, of_baseline, build, time, target, median_ms, min_ms, memory_bytes,
                          prompt_tokens_per_second, new_tokens_per_second)
VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, nullif(?9, 0), nullif(?10, 0));

-- KERNEL_TIME_ADD: measurement, position, name, digest, line, dispatches, milliseconds
INSERT INTO kernel_times VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7);

-- TEST_RENEW: test, expires
UPDATE tests SET expires = ?2 WHERE id = ?1 AND state = 'running';

-- TEST_FIND: test. The last columns count its runs that are open, and those that failed.
SELECT tests.state, name, build, promote, promote_from,
       (SELECT count(*) FROM runs WHERE test = ?1 AND state != 'done'),
       (SELECT count(failure) FROM runs WHERE test = ?1)
FROM tests JOIN builds ON builds.id = build WHERE tests.id = ?1;

-- TEST_EXPIRED: time
SELECT id FROM tests WHERE state = 'running' AND expires < ?1 LIMIT 1;

-- TEST_END: test, state, was it promoted
UPDATE tests SET state = ?2, promoted = ?3, expires = 0 WHERE id = ?1;

-- TEST_DROP_RUNS: test
UPDATE runs SET state = 'done', failure = 'the test was abandoned'
WHERE test = ?1 AND state != 'done';

-- TEST_DROP_PARTS: test
DELETE FROM test_parts WHERE test = ?1;

-- TEST_STATUS: test
SELECT json_object(
    'test', id, 'build', build, 'baseline', baseline, 'state', state,
    'promoted', json(iif(promoted, 'true', 'false')),
    'open_runs', (SELECT count(*) FROM runs WHERE test = ?1 AND state != 'done'))
FROM tests WHERE id = ?1;

-- RUN_REPORTS: a test or 0, a build or 0
SELECT json_object(
    'run', runs.id, 'test', test, 'time', iso_time(created), 'runner', runner,
    'hardware', hardware, 'threads', threads, 'target', own.target,
    'passed', json(CASE WHEN failure IS NOT NULL THEN 'false'
                        WHEN tests.state IN ('passed', 'failed') THEN 'true' END),
    'failure', failure, 'median_ms', own.median_ms, 'min_ms', own.min_ms,
    'memory_bytes', own.memory_bytes, 'baseline', baseline, 'baseline_ms', other.median_ms,
    'prompt_tokens_per_second', own.prompt_tokens_per_second,
    'new_tokens_per_second', own.new_tokens_per_second,
    'drift', drift, 'slowdown_percent',
    (SELECT slowdown_percent FROM comparisons WHERE earlier = other.id AND later = own.id),
    'slower_kernel',
    json((SELECT kernel FROM comparisons WHERE earlier = other.id AND later = own.id)))
FROM tests JOIN runs ON test = tests.id
LEFT JOIN measurements AS own ON own.run = runs.id AND NOT own.of_baseline
LEFT JOIN measurements AS other ON other.run = runs.id AND other.of_baseline
WHERE tests.id = ?1 OR tests.build = ?2 AND phase IS NULL
ORDER BY tests.id DESC, runs.id LIMIT iif(?1, -1, 100);
