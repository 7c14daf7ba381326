-- Everything that a board can want, as the JSON of a `reads.Rows`.
--
-- Each lookup is a subquery that gives one text, since a join that passes rows up to `json_agg` takes three times
-- the steps. Expressions such as `plan + 0` choose an index: see tables.py.
SELECT concat('{"version":', json_build_array(p.key, p.version), ',"now":', (SELECT to_json(at) FROM longpole.now),

-- [plan]
',"plan":', to_json(p),

-- [tasks]
',"tasks":[', array_to_string(ARRAY(
    SELECT (SELECT {task} FROM longpole.tasks WHERE plan = p.key AND n = v)
    FROM unnest(%(tasks)s::int[]) AS v), ','), ']',

-- [ids]
',"ids":[', array_to_string(ARRAY(
    SELECT (SELECT (SELECT {task} FROM longpole.tasks WHERE plan = p.key AND n = s.n)
            FROM longpole.specs s WHERE plan + 0 = p.key AND id = v)
    FROM json_array_elements_text(%(ids)s::json) AS v), ','), ']',

-- [down]
',"down":[', array_to_string(ARRAY(
    SELECT concat('[', array_to_string(ARRAY(
        SELECT (SELECT {task} FROM longpole.tasks WHERE plan = p.key AND n = task)
        FROM longpole.effective_edges WHERE plan + 0 = p.key AND depends_on + 0 = v), ','), ']')
    FROM unnest(%(down)s::int[]) AS v), ','), ']',

-- [down_ahead] The same for a task that may need it later: only its first dependents, with null for a large one.
',"down_ahead":[', array_to_string(ARRAY(
    SELECT concat('[', array_to_string(ARRAY(
        SELECT (SELECT {task} FROM longpole.tasks WHERE plan = p.key AND n = task
                AND pg_column_size(terms) < 2000 AND pg_column_compression(terms) IS NULL)
        FROM longpole.effective_edges WHERE plan + 0 = p.key AND depends_on + 0 = v
        LIMIT %(few)s::int), ',', 'null'), ']')
    FROM unnest(%(down_ahead)s::int[]) AS v), ','), ']',

-- [up]
',"up":[', array_to_string(ARRAY(
    SELECT concat('[', array_to_string(ARRAY(
        SELECT (SELECT {task} FROM longpole.tasks WHERE plan = p.key AND n = depends_on)
        FROM longpole.effective_edges WHERE plan = p.key AND task = v), ','), ']')
    FROM unnest(%(up)s::int[]) AS v), ','), ']',

-- [specs]
',"specs":[', array_to_string(ARRAY(
    SELECT (SELECT to_json(s) FROM longpole.specs s WHERE plan = p.key AND n = v)
    FROM unnest(%(specs)s::int[]) AS v), ','), ']',

-- [attempts] Only the message of `done_elsewhere` needs evidence. Another attempt would write this cut one back.
',"attempts":[', array_to_string(ARRAY(
    SELECT attempt FROM unnest(%(attempts)s::int[], %(serials)s::int[]) AS w (v, first), LATERAL (
        SELECT json_build_array(
            task, serial, number, started_at, seen_at, expires_at, lease_seconds, why, agent, actor, parent,
            delegated, ended_at, ending, report, tokens, tokens_so_far, cost, progress, progress_at,
            NULL::text, NULL::text, CASE WHEN ending = 'done_elsewhere' THEN left(evidence, 500) END,
            right(error, 500)) AS attempt
        FROM longpole.attempts WHERE plan = p.key AND task = v AND serial >= first OFFSET 0) a), ','), ']',

-- [lanes] The head of each lane, and whether there may be more. A task can have megabytes of paths, so this goes
-- from task to task and stops past a size. The first is the last of the page before, so it reads at least two.
',"lanes":[', array_to_string(ARRAY(
    SELECT (
        WITH RECURSIVE head (count, bytes, next, task) AS (
            SELECT 0, 0, translate(l.value->>1, '[]', '{}')::float8[], NULL::text COLLATE "C"
            UNION ALL
            SELECT count + 1, bytes + octet_length(t.task), t.rank || 0::float8, t.task FROM head, LATERAL (
                SELECT rank, {task} AS task FROM longpole.tasks
                WHERE plan + 1 = p.key + 1 AND status = 'ready' AND lane = l.key AND rank >= head.next
                ORDER BY rank LIMIT 1) t
            WHERE count < %(page)s::int AND (bytes <= {DISPATCH_BYTES} OR count < 2))
        SELECT concat('["', l.key, '",[', string_agg(task, ','), '],',
            to_json(max(count) = %(page)s::int OR max(bytes) > {DISPATCH_BYTES}), ']')
        FROM head)
    FROM json_each(coalesce(%(lanes)s::json, p.lanes)) l), ','), ']',

-- [statuses]
',"statuses":[', array_to_string(ARRAY(
    SELECT concat('[', array_to_string(ARRAY(
        SELECT {task} FROM longpole.tasks WHERE plan + 0 = p.key AND status = v->>0 AND n + 0 >= (v->>1)::int
        ORDER BY n + 0 LIMIT (v->>2)::int), ','), ']')
    FROM json_array_elements(%(statuses)s::json) AS v), ','), ']',

-- [due]
',"due":[', array_to_string(ARRAY(
    SELECT {task} FROM longpole.tasks WHERE plan + 2 = p.key + 2 AND due_at <= %(now)s::timestamptz), ','), ']',
',"next_due":', coalesce((
    SELECT to_json(due_at) FROM longpole.tasks WHERE plan + 2 = p.key + 2 AND due_at > %(now)s::timestamptz
    ORDER BY due_at LIMIT 1), 'null'),

-- [agents]
',"agents":[', array_to_string(ARRAY(
    SELECT (SELECT to_json(a) FROM longpole.agents a WHERE name = v)
    FROM json_array_elements_text(%(agents)s::json) AS v), ','), ']',

-- [roster]
',"roster":[', array_to_string(ARRAY(SELECT to_json(a) FROM longpole.agents a), ','), ']',

-- [capacity]
',"capacity":', coalesce((
    SELECT json_object_agg(name, capacity) FROM json_array_elements_text(%(capacity)s::json) AS v,
    LATERAL (SELECT * FROM longpole.pools WHERE name = v LIMIT 1) c), '{}'),

-- [versions]
',"versions":', (
    SELECT json_object_agg(v, coalesce((SELECT version FROM longpole.resources WHERE name = v), 0))
    FROM json_array_elements_text(%(versions)s::json) AS v),

-- [held] `ended` are the attempts that this transaction ends, which the database does not know yet.
',"held":[', array_to_string(ARRAY(
    SELECT json_build_array(v, h.units, h.total, {holders}, coalesce(h.own, '[]'))
    FROM json_array_elements_text(%(held)s::json) AS v, LATERAL (
        SELECT sum(units) AS units, count(*) AS total, array_agg(plan) AS plans, array_agg(task) AS tasks,
            array_agg(units) AS sizes, array_agg(until) AS ends,
            json_agg(ARRAY[task, serial, units]) FILTER (WHERE plan = p.key) AS own
        FROM (SELECT * FROM longpole.holdings WHERE name || '' = v
                AND (plan <> p.key OR task::bigint << 32 | serial <> ALL (%(ended)s::bigint[]))
            ORDER BY until) soonest) h
    WHERE h.total > 0), ','), ']',

-- [rivals] The other plans whose kept places may come before this plan's tasks, best first.
',"rivals":[', array_to_string(ARRAY(
    SELECT concat('[', to_json(o.id), ',', o.key, ',', o.priority, ',', to_json(o.workspace), ',', o.ledger->'kept', ',[',
        array_to_string(ARRAY(
            SELECT (SELECT {task} FROM longpole.tasks WHERE plan = o.key AND n = (v->>'task')::int)
            FROM json_array_elements(o.ledger->'kept') AS v), ','), ']]')
    FROM longpole.plans o
    WHERE o.kept_until > (SELECT at FROM longpole.now) AND o.offering IS TRUE AND o.key <> p.key
        AND o.priority + 0 >= p.priority
        AND (o.pools && p.pools OR o.has_paths AND p.has_paths AND o.workspace = p.workspace)
    ORDER BY o.priority + 0 DESC, (o.ledger->'kept'->0->>'since')::float8, o.key LIMIT 16), ','), ']',

-- [busy] The same for agents.
',"busy":[', array_to_string(ARRAY(
    SELECT json_build_array(v, h.total, h.total, {holders}, coalesce(h.own, '[]'))
    FROM json_array_elements_text(%(busy)s::json) AS v, LATERAL (
        SELECT count(*) AS total, array_agg(plan) AS plans, array_agg(task) AS tasks,
            NULL::int[] AS sizes, NULL::float8[] AS ends,
            json_agg(ARRAY[task, serial, 1]) FILTER (WHERE plan = p.key) AS own
        FROM longpole.attempts WHERE agent = v AND ending IS NULL AND parent IS NULL
            AND (plan <> p.key OR task::bigint << 32 | serial <> ALL (%(ended)s::bigint[]))) h
    WHERE h.total > 0), ','), ']',

-- [taken]
',"taken":', to_json(ARRAY(SELECT name FROM longpole.holdings LIMIT %(most)s::int)),

-- [slice] This and the next two read a whole plan, a slice at a time.
',"slice":[', array_to_string(ARRAY(
    SELECT {task} FROM longpole.tasks WHERE plan = p.key AND n BETWEEN %(first)s::int AND %(last)s::int), ','), ']',

-- [milestones]
',"milestones":', to_json(ARRAY(
    SELECT n FROM longpole.tasks
    WHERE plan = p.key AND n BETWEEN %(first)s::int AND %(last)s::int AND terms->'milestone' IS NOT NULL)),

-- [pairs]
',"pairs":', (
    SELECT json_build_array(json_agg(task), json_agg(depends_on)) FROM longpole.effective_edges
    WHERE plan = p.key AND task BETWEEN %(first)s::int AND %(last)s::int),

-- []
'}') FROM longpole.plans p WHERE id = %(id)s
