-- What changed from one build to another. Each query takes the two builds.

-- DIFF_EXECUTABLES: those of the second that the first lacks
SELECT json_object('name', name, 'line', min(line), 'digest', lower(hex(digest)),
                   'targets', json_group_array(DISTINCT target))
FROM build_executables
WHERE build = ?2 AND digest NOT IN (SELECT digest FROM build_executables WHERE build = ?1)
GROUP BY digest ORDER BY min(line), name, digest;

-- DIFF_TENSORS:
SELECT json_object(
    'name', name,
    'change', CASE WHEN count(*) = 1 THEN iif(max(later), 'added', 'removed')
                   WHEN name GLOB '#file/*' THEN 'contents'
                   WHEN min(type) != max(type) THEN 'type' ELSE 'values' END,
    'type_before', max(iif(later, NULL, type)), 'type', max(iif(later, type, NULL)),
    'bytes', max(iif(later, bytes, NULL)))
FROM (SELECT *, 0 AS later FROM weight_tensors
      WHERE weights = (SELECT weights FROM builds WHERE id = ?1)
      UNION ALL SELECT *, 1 FROM weight_tensors
      WHERE weights = (SELECT weights FROM builds WHERE id = ?2))
GROUP BY name HAVING count(*) = 1 OR min(digest) != max(digest) OR min(type) != max(type)
ORDER BY name;

-- DIFF_BUILDS:
SELECT json_object(
    'from', first.name || '@' || first.id, 'to', second.name || '@' || second.id,
    'source_changed', json(iif(first.source = second.source, 'false', 'true')),
    'compiler_changed', json(iif(first.compiler = second.compiler, 'false', 'true')),
    'quantize_changed', json(iif(first.quantize IS second.quantize, 'false', 'true')),
    'quantize_before', first.quantize, 'quantize', second.quantize,
    'targets_added', (SELECT json_group_array(target) FROM (
        SELECT target FROM build_plans WHERE build = ?2
        EXCEPT SELECT target FROM build_plans WHERE build = ?1)),
    'targets_removed', (SELECT json_group_array(target) FROM (
        SELECT target FROM build_plans WHERE build = ?1
        EXCEPT SELECT target FROM build_plans WHERE build = ?2)))
FROM builds AS first, builds AS second WHERE first.id = ?1 AND second.id = ?2;

-- DIFF_LABELS:
SELECT json_object('key', key, 'before', max(iif(build = ?1, value, NULL)),
                   'after', max(iif(build = ?2, value, NULL)))
FROM labels WHERE build IN (?1, ?2) AND ?1 != ?2
GROUP BY key HAVING count(*) = 1 OR min(value) != max(value) ORDER BY key;

-- DIFF_MISSES: An executable that the first build has too was new to an earlier one.
SELECT json_object(
    'name', name, 'line', min(line), 'target', target, 'digest', lower(hex(digest)),
    'reason', iif(cause = 'new executable' AND EXISTS (
                      SELECT 1 FROM build_jobs WHERE build = ?1 AND job = listed.job),
                  (SELECT cause FROM misses WHERE build = ?2 AND job = listed.job), cause))
FROM build_executables AS listed JOIN miss_causes USING (build, job)
WHERE build = ?2 AND other = ?1 GROUP BY job ORDER BY min(plan_position), min(position);

-- DIFF_LATENCY:
SELECT json_object(
    'hardware', second.hardware, 'threads', second.threads, 'target', second.target,
    'function', second.function, 'before_ms', first.median_ms, 'after_ms', second.median_ms,
    'slowdown_percent', slowdown_percent, 'slower_kernel', json(kernel))
FROM last_measurements AS first JOIN last_measurements AS second USING (setting)
JOIN comparisons ON earlier = first.id AND later = second.id
WHERE first.build = ?1 AND second.build = ?2 ORDER BY setting;

-- BUILD_LINES: one build
SELECT lines FROM builds WHERE id = ?1;
