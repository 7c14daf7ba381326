-- The text that goes out with `tasks`. `list` is a JSON array of a `TaskText` for each, up to the first past `room`.
-- `complete` says that nothing is left to read: no task, output or prerequisite, and no milestone to look through.
WITH RECURSIVE so_far (done, bytes, complete, item) AS (
    SELECT 0, 0::bigint, true, NULL::text
    UNION ALL
    SELECT done + 1, bytes + octet_length(one.item), one.complete, one.item FROM so_far, LATERAL (
        SELECT complete, (
-- [prerequisites_only]
            prerequisites
-- [text]
            SELECT json_build_array(title, description, meta, notes,
                (SELECT json_build_array(title, description) FROM longpole.plan_specs WHERE plan = %(key)s::bigint),
                prerequisites
-- [groups_and_error]
                , ARRAY(
                    WITH RECURSIVE g (depth, n) AS (
                        SELECT 0, w.n
                        UNION ALL
                        SELECT depth + 1, above.n FROM g, LATERAL (
                            SELECT n FROM longpole.specs WHERE plan + 0 = %(key)s::bigint AND id = (
                                SELECT terms->>'group' FROM longpole.tasks WHERE plan = %(key)s::bigint AND n = g.n)
                            OFFSET 0) above
                        WHERE depth < {GROUP_DEPTH})
                    SELECT (SELECT json_build_array(title, description) FROM longpole.specs
                            WHERE plan = %(key)s::bigint AND n = g.n)
                    FROM g WHERE depth > 0),
                (SELECT error FROM longpole.attempts
                 WHERE plan = %(key)s::bigint AND task = w.n AND parent IS NULL AND error IS NOT NULL
                 ORDER BY serial DESC LIMIT 1)
-- [text]
            ) FROM longpole.specs WHERE plan = %(key)s::bigint AND n = w.n
-- []
        )::text AS item
        FROM (SELECT (%(tasks)s::int[])[done + 1] AS n) w, LATERAL (
            SELECT coalesce(json_agg(json_build_array(
                    depends_on, id, milestone, serial, size, CASE WHEN ahead THEN output END)), '[]') AS prerequisites,
                count(*) <= {PREREQUISITES} AND bool_or(milestone OR NOT ahead) IS NOT TRUE AS complete
            FROM (
                -- The first outputs come along, which only saves a call of `task_context.outputs`.
                SELECT *, sum(size) OVER (ROWS UNBOUNDED PRECEDING) <= 2 * {INPUT_BYTES} AS ahead
                FROM (SELECT depends_on FROM longpole.effective_edges WHERE plan = %(key)s::bigint AND task = w.n
                      ORDER BY depends_on LIMIT {PREREQUISITES} + 1) e
                CROSS JOIN LATERAL (
                    SELECT id, terms->'milestone' IS NOT NULL AS milestone, (tally->>'current')::int AS serial
                    FROM longpole.tasks WHERE plan = %(key)s::bigint AND n = depends_on OFFSET 0) t
                LEFT JOIN LATERAL (
                    SELECT output, octet_length(output) AS size FROM longpole.attempts
                    WHERE plan = %(key)s::bigint AND task = depends_on AND serial = t.serial OFFSET 0) a ON true
            ) each) found
        OFFSET 0) one
    WHERE done < cardinality(%(tasks)s::int[]) AND bytes <= %(room)s::bigint)
SELECT concat('[', string_agg(item, ','), ']') AS list, bool_and(complete) AND max(bytes) <= %(room)s::bigint AS complete
FROM so_far
