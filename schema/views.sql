-- All that `croft query` can see. docs/history.md describes each view. They last only as long as a
-- query's own connection, and so change with no migration. "farm." stands for the index.
--
-- A token with a prefix sees the rows whose `name` that covers: see limit_view in coordinator/query.c.

CREATE TEMP VIEW builds AS
SELECT id AS build, name, state, submitter,
       strftime('%Y-%m-%dT%H:%M:%SZ', created, 'unixepoch') AS created,
       finished - created AS seconds,
       (SELECT count(*) FROM farm.build_jobs AS used JOIN farm.jobs ON jobs.id = job
        WHERE used.build = made.id AND kind = 'compile' AND fresh) AS compiled,
       (SELECT count(*) FROM farm.build_jobs AS used JOIN farm.jobs ON jobs.id = job
        WHERE used.build = made.id AND kind = 'compile' AND NOT fresh AND state = 'done') AS cached,
       lower(hex(source)) AS source, lower(hex(compiler)) AS compiler,
       failure ->> 'message' AS failure
FROM farm.builds AS made WHERE id > 0;

CREATE TEMP VIEW labels AS
SELECT build, name, key, value FROM farm.labels JOIN farm.builds ON id = build;

CREATE TEMP VIEW tag_moves AS
SELECT id AS move, name, tag, build, cause, who,
       strftime('%Y-%m-%dT%H:%M:%SZ', time, 'unixepoch') AS time, share, labels
FROM farm.tag_moves;

CREATE TEMP VIEW tags AS
SELECT placed.name, placed.tag, placed.build, cause, who, time
FROM farm.tags AS placed JOIN temp.tag_moves USING (move);

CREATE TEMP VIEW stages AS
SELECT name, tag, build, share, nullif(labels, '') AS labels FROM farm.stages;

CREATE TEMP VIEW rollouts AS
SELECT id AS rollout, name, tag, build, earlier AS earlier_build, state,
       plan ->> ('$.shares[' || stage || ']') AS share, reason, who,
       strftime('%Y-%m-%dT%H:%M:%SZ', created, 'unixepoch') AS created,
       strftime('%Y-%m-%dT%H:%M:%SZ', ended, 'unixepoch') AS ended
FROM farm.rollouts;

CREATE TEMP VIEW fleet AS
SELECT device, name, iif(tag IN ('', '@'), NULL, tag) AS tag, build, target, state,
       strftime('%Y-%m-%dT%H:%M:%SZ', seen, 'unixepoch') AS last_seen, error, last_error, coming,
       nullif(hardware, '') AS hardware, nullif(labels, '') AS labels,
       nullif(version, '') AS version, who, requests, failures, latency_ms
FROM farm.device_states;

CREATE TEMP VIEW executables AS
SELECT listed.build, made.name, listed.target, function, listed.name AS executable,
       lower(hex(digest)) AS digest, nullif(lower(hex(output)), '') AS variant,
       (SELECT cause FROM farm.misses WHERE build = listed.build AND job = listed.job) AS miss,
       worker, seconds
FROM farm.build_executables AS listed JOIN farm.builds AS made ON made.id = listed.build
JOIN farm.jobs ON jobs.id = job WHERE made.id > 0;

CREATE TEMP VIEW weights AS
SELECT id AS build, made.name, tensor.name AS weight, type, bytes, lower(hex(digest)) AS digest
FROM farm.builds AS made JOIN farm.weight_tensors AS tensor USING (weights)
WHERE id > 0 AND tensor.name NOT GLOB '#file/*';

CREATE TEMP VIEW files AS
SELECT id AS build, made.name, substr(tensor.name, 7) AS file, bytes, lower(hex(digest)) AS digest
FROM farm.builds AS made JOIN farm.weight_tensors AS tensor USING (weights)
WHERE id > 0 AND tensor.name GLOB '#file/*';

CREATE TEMP VIEW pulls AS
SELECT device, name, tag, build, target, who, downloaded_bytes,
       strftime('%Y-%m-%dT%H:%M:%SZ', time, 'unixepoch') AS time
FROM farm.pulls JOIN farm.builds ON id = build;

CREATE TEMP VIEW devices AS
SELECT known.name AS device, last.name, build, target, who,
       strftime('%Y-%m-%dT%H:%M:%SZ', time, 'unixepoch') AS time
FROM (SELECT device, name, build, target, who, max(pulled) AS time FROM farm.follows
      WHERE pulled IS NOT NULL AND build IS NOT NULL GROUP BY device, name, kind) AS last
JOIN farm.devices AS known ON known.id = last.device;

CREATE TEMP VIEW runners AS
SELECT name AS runner, device, hardware, offers, threads, labels, version, who,
       nullif(prefix, '') AS prefix,
       expires > (julianday() - 2440587.5) * 86400 AS online,
       strftime('%Y-%m-%dT%H:%M:%SZ', seen, 'unixepoch') AS seen
FROM farm.runners;

CREATE TEMP VIEW runs AS
SELECT run.id AS run, test, tests.build, name, runner, hardware, threads, target,
       iif(tests.state IN ('passed', 'failed'), run.failure IS NULL, NULL) AS passed, run.failure,
       median_ms, min_ms, memory_bytes, prompt_tokens_per_second, new_tokens_per_second,
       baseline, drift, who,
       strftime('%Y-%m-%dT%H:%M:%SZ', tests.created, 'unixepoch') AS time
FROM farm.runs AS run JOIN farm.tests ON tests.id = test
JOIN farm.builds AS made ON made.id = tests.build
LEFT JOIN farm.measurements AS measured ON measured.run = run.id AND NOT of_baseline
WHERE phase IS NULL;

CREATE TEMP VIEW kernel_times AS
SELECT run, build, made.name, runner, hardware, target, kernel.name AS executable,
       lower(hex(digest)) AS digest, line, dispatches, ms
FROM farm.kernel_times AS kernel JOIN farm.settings ON settings.id = measurement
JOIN farm.builds AS made ON made.id = build;

CREATE TEMP VIEW tuned_kernels AS
SELECT build, made.name, hardware, target, used.name AS executable, lower(hex(key)) AS digest,
       schedule, default_ms, ms, default_ms / ms AS gain
FROM farm.build_winners AS used JOIN farm.builds AS made ON made.id = build;

CREATE TEMP VIEW timings AS
SELECT hardware, target, lower(hex(key)) AS digest, schedule, outcome, default_ms, ms
FROM farm.timings;

-- Finding the kernel that grew is the slow part, so it is left until a row has passed the query's
-- conditions on the other columns.
CREATE TEMP VIEW latency AS
SELECT name, build, hardware, threads, target, function, inputs, median_ms, memory_bytes,
       prompt_tokens_per_second, new_tokens_per_second, earlier_build, earlier_ms,
       round(100 * (median_ms / earlier_ms - 1), 2) AS slowdown_percent,
       (SELECT kernel ->> 'name' FROM farm.comparisons
        WHERE earlier = earlier_id AND later = point.id) AS kernel,
       (SELECT kernel ->> 'line' FROM farm.comparisons
        WHERE earlier = earlier_id AND later = point.id) AS kernel_line,
       (SELECT kernel ->> 'more_ms' FROM farm.comparisons
        WHERE earlier = earlier_id AND later = point.id) AS kernel_more_ms
FROM (SELECT *, lag(id) OVER series AS earlier_id, lag(build) OVER series AS earlier_build,
             lag(median_ms) OVER series AS earlier_ms
      FROM (SELECT max(measured.id) AS id, name, build, setting, hardware, threads, target,
                   function, inputs, median_ms, memory_bytes, prompt_tokens_per_second,
                   new_tokens_per_second
            FROM farm.settings AS measured JOIN farm.builds AS made ON made.id = build
            GROUP BY name, setting, build)
      WINDOW series AS (PARTITION BY name, setting ORDER BY build)) AS point;
