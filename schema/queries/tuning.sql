-- Tuning: trials, timings, winners, and the plans that builds make of them.

-- TUNING_RUN_ADD: test, kind, labels, hardware, threads, runner, phase, part
INSERT INTO runs (test, kind, labels, hardware, threads, runner, phase, part)
VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8);

-- RUNNERS_OF_KIND: kind, labels as JSON, time, test
SELECT count(*) FROM runners
WHERE covers(prefix, (SELECT name FROM tests JOIN builds ON builds.id = build WHERE tests.id = ?4))
  AND kind = ?1 AND expires > ?3 AND NOT EXISTS (
    SELECT 1 FROM json_each(?2) WHERE value NOT IN (SELECT value FROM json_each(labels)));

-- RUN_SET_REPORT: run, report
UPDATE runs SET report = ?2 WHERE id = ?1;

-- TUNING_REPORTS: test. One for each kind of runner.
SELECT json_patch(json_object(
    'runner', max(runner), 'hardware', hardware, 'failure', max(failure),
    'measured', (SELECT count(*) FROM timings
                 WHERE test = ?1 AND timings.hardware = runs.hardware
                   AND target = (SELECT max(report ->> 'target') FROM runs AS other
                                 WHERE test = ?1 AND other.kind = runs.kind)),
    'saved_share', (SELECT total(most) FROM (
        SELECT max(report ->> 'saved_share') AS most FROM runs AS other
        WHERE test = ?1 AND other.kind = runs.kind GROUP BY phase))),
    coalesce(max(report -> 'outcome'), '{}'))
FROM runs WHERE test = ?1 AND phase IS NOT NULL GROUP BY kind, labels ORDER BY min(id);

-- TRIAL_INHERIT: trial, build
UPDATE builds SET (weights, lines, made_for) = (SELECT weights, lines, name FROM builds WHERE id = ?2)
WHERE id = ?1;

-- TIMING_PUT: key, target, hardware, test, the timing as JSON
INSERT INTO timings VALUES (?1, ?2, ?3, ?5 ->> 'schedule', ?5 ->> 'outcome', ?5 ->> 'default_ms',
                            ?5 ->> 'ms', ?4)
ON CONFLICT DO UPDATE SET outcome = excluded.outcome, default_ms = excluded.default_ms,
                          ms = excluded.ms;

-- TIMINGS_OF_KEY: key, target, hardware, test
SELECT json_object('schedule', schedule, 'outcome', outcome, 'default_ms', default_ms, 'ms', ms,
                   'earlier', test != ?4)
FROM timings WHERE (key, target, hardware) = (?1, ?2, ?3);

-- WINNER_PUT: key, the winner as JSON, time
INSERT OR REPLACE INTO winners
VALUES (?1, ?2 ->> 'target', ?2 ->> 'hardware', ?2 ->> 'name', ?2 ->> 'schedule',
        ?2 ->> 'default_ms', ?2 ->> 'ms', ?2 ->> 'share', ?3);

-- WINNERS: key, target and hardware; or NULL for all
SELECT json_object('hardware', hardware, 'target', target, 'name', name, 'key', lower(hex(key)),
                   'schedule', schedule, 'default_ms', default_ms, 'ms', ms, 'share', share)
FROM (SELECT * FROM winners WHERE (key, target, hardware) = (?1, ?2, ?3)
      UNION ALL SELECT * FROM winners WHERE ?1 IS NULL)
ORDER BY hardware, target, name, key;

-- BUILD_INHERIT_WINNERS: build, the one that it rebuilds, the hardware to tune anew as JSON
INSERT INTO build_winners
SELECT ?1, target, hardware, key, name, schedule, default_ms, ms FROM build_winners
WHERE build = ?2 AND hardware NOT IN (SELECT value FROM json_each(?3));

-- BUILD_SET_TUNING: build, the one that it rebuilds, the hardware to tune anew as JSON
UPDATE builds SET takes_winners = ?3, tuned_from = (
    SELECT coalesce(tuned_from, id) FROM builds WHERE id = ?2 AND ?3 != '[]')
WHERE id = ?1;

-- BUILD_TAKE_WINNERS: build. A tuned plan may have executables that the general one lacks.
INSERT OR IGNORE INTO build_winners
SELECT ?1, used.target, winners.hardware, used.key, winners.name, schedule, default_ms, ms
FROM (SELECT target, hardware, recipe AS key FROM build_plans WHERE build = ?1
      UNION SELECT plan.target, hardware, input FROM build_plans AS plan
      JOIN plan_executables USING (shard) JOIN jobs ON jobs.id = job WHERE plan.build = ?1) AS used
CROSS JOIN winners USING (key, target) JOIN builds ON builds.id = ?1
WHERE schedule != '' AND used.hardware IN ('', winners.hardware)
  AND (takes_winners IS NULL OR winners.hardware IN (SELECT value FROM json_each(takes_winners)));

-- BUILD_DROP_UNUSED_WINNERS: build. Another decision of a pass may have replaced their kernels.
DELETE FROM build_winners
WHERE build = ?1 AND key NOT IN (SELECT recipe FROM build_plans WHERE build = ?1)
  AND (target, hardware, lower(hex(key))) NOT IN (
    SELECT plan.target, hardware,
           coalesce(sharded.schedules -> 'keys' ->> ('$."' || lower(hex(part.input)) || '"'),
                    lower(hex(part.input)))
    FROM build_plans AS plan JOIN jobs AS sharded ON sharded.id = plan.shard
    JOIN plan_executables USING (shard) JOIN jobs AS part ON part.id = job
    WHERE plan.build = ?1 AND hardware != '');

-- TUNED_PLANS_WANTED: build. Each general plan for each hardware that has winners, and its tuned
-- recipe so far.
SELECT plan.target, wanted.hardware, plan.function, plan.recipe,
       (SELECT recipe FROM build_plans WHERE (build, target, hardware, function) =
                                             (?1, plan.target, wanted.hardware, plan.function))
FROM (SELECT DISTINCT target, hardware FROM build_winners WHERE build = ?1) AS wanted
JOIN build_plans AS plan ON plan.build = ?1 AND plan.target = wanted.target AND plan.hardware = ''
ORDER BY wanted.hardware, plan.position;

-- BUILD_SCHEDULES: build, target, hardware
SELECT key, schedule FROM build_winners WHERE (build, target, hardware) = (?1, ?2, ?3) ORDER BY key;

-- TUNED_PLAN_PUT: build, target, hardware, function, recipe
INSERT OR REPLACE INTO build_plans (build, position, target, hardware, function, recipe)
SELECT ?1, coalesce(max(iif((target, hardware, function) = (?2, ?3, ?4), position, NULL)),
                    max(position) + 1), ?2, ?3, ?4, ?5
FROM build_plans WHERE build = ?1;

-- SHOW_WINNERS: build
SELECT json_object('hardware', hardware, 'target', target, 'name', name, 'key', lower(hex(key)),
                   'schedule', schedule, 'default_ms', default_ms, 'ms', ms,
                   'gain', round(default_ms / ms, 2))
FROM build_winners WHERE build = ?1 ORDER BY hardware, target, ms - default_ms, key;

-- DIFF_WINNERS: two builds
SELECT json_object(
    'hardware', hardware, 'target', target, 'name', name, 'key', lower(hex(key)),
    'before', max(iif(build = ?1, schedule, NULL)), 'after', max(iif(build = ?2, schedule, NULL)),
    'gain', max(iif(build = ?2, round(default_ms / ms, 2), NULL)))
FROM build_winners WHERE build IN (?1, ?2) AND ?1 != ?2 GROUP BY hardware, target, key
HAVING count(*) = 1 OR min(schedule) != max(schedule) ORDER BY hardware, target, name, key;
