-- What others have committed since a version, as the JSON of a `loading.News`. The task runs of sql/tasks.sql come last.
WITH known AS MATERIALIZED (
    SELECT FROM longpole.commits WHERE version = %(version)s::bigint AND stamp = %(stamp)s::bigint),

newer AS MATERIALIZED (SELECT c.* FROM known, longpole.commits c WHERE version > %(version)s::bigint),

-- A task is named here by one number: see `commits.task_number`.
wanted AS (
    SELECT number >> 20 AS plan, (number & 1048575)::int AS first, (number & 1048575)::int AS last, bool_or(edges) AS edges
    FROM (SELECT unnest(tasks), false FROM newer UNION ALL SELECT unnest(edges), true FROM newer) named (number, edges)
    GROUP BY number),

keys AS (SELECT DISTINCT unnest(plans) AS key FROM newer)

SELECT concat('[', concat_ws(',',
    (SELECT to_json(at) FROM longpole.now),
    coalesce((SELECT json_build_array(version, stamp) FROM longpole.commits ORDER BY version DESC LIMIT 1), '[]'),
    to_json(EXISTS (SELECT FROM known)),
    to_json(EXISTS (SELECT FROM newer WHERE shared)),
    to_json(ARRAY(SELECT key FROM keys)),
    to_json(ARRAY(SELECT unnest(whole) FROM newer)),
    to_json(ARRAY(SELECT p FROM longpole.plans p WHERE key = ANY (ARRAY(SELECT key FROM keys)) ORDER BY key)),
    to_json(ARRAY(SELECT t FROM longpole.turns t WHERE EXISTS (SELECT FROM newer) AND version > %(version)s::bigint)),
    to_json(ARRAY(SELECT s FROM known, longpole.spends s WHERE version > %(version)s::bigint ORDER BY at)),
    ({tasks})), ']')
