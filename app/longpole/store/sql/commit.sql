-- Ends a batch of calls: checks what it assumed, writes its rows, and reads the text of the tasks that go out.
WITH checks AS MATERIALIZED (
    SELECT at,
        (SELECT stamp FROM longpole.commits ORDER BY version DESC LIMIT 1) IS NOT DISTINCT FROM %(stamp)s::bigint AS newest,
        at BETWEEN %(now)s::timestamptz AND %(latest)s::timestamptz AS timely,
        ARRAY(SELECT key FROM longpole.replies WHERE key = ANY (%(keys)s::text[])) AS used,
        ARRAY(SELECT key FROM unnest(%(plans)s::bigint[]) key
            WHERE NOT pg_try_advisory_xact_lock_shared({LOCKS}, (key % 2147483647)::int + 1)) AS locked
    FROM longpole.now),

-- Every other write selects from this row, so without it nothing is written. Of two replicas that try for the same
-- version, the second waits for the lock and then finds the row.
commit AS (
    INSERT INTO longpole.commits (version, stamp, plans, tasks, edges, whole, shared)
    SELECT %(version)s::bigint + 1, %(new_stamp)s::bigint, %(plans)s::bigint[], %(tasks)s::bigint[], %(edges)s::bigint[],
        %(whole)s::bigint[], %(shared)s::bool
    FROM checks
    WHERE %(writes)s::bool AND newest AND timely AND used = '{}' AND locked = '{}'
        AND pg_advisory_xact_lock({LOCKS}, -1) IS NOT NULL
    ON CONFLICT DO NOTHING RETURNING version),

{rows}

-- A task is named here by one number: see `commits.task_number`.
SELECT json_build_array(at, newest AND (NOT %(writes)s::bool OR EXISTS (SELECT FROM commit)), timely, used, locked,
    ARRAY(SELECT (
        SELECT json_build_array(title, description, meta, notes) FROM longpole.specs
        WHERE plan = t >> 20 AND n = (t & 1048575)::int) FROM unnest(%(specs)s::bigint[]) t),
    ARRAY(SELECT (
        SELECT json_build_array(title, description) FROM longpole.plan_specs
        WHERE plan = p) FROM unnest(%(plan_specs)s::bigint[]) p),
    ARRAY(SELECT (
        SELECT output FROM longpole.attempts WHERE plan = t >> 20 AND task = (t & 1048575)::int AND parent IS NULL
        ORDER BY serial DESC LIMIT 1) FROM unnest(%(outputs)s::bigint[]) t),
    ARRAY(SELECT (
        SELECT error FROM longpole.attempts WHERE plan = t >> 20 AND task = (t & 1048575)::int AND parent IS NULL
            AND error IS NOT NULL
        ORDER BY serial DESC LIMIT 1) FROM unnest(%(errors)s::bigint[]) t))
FROM checks
