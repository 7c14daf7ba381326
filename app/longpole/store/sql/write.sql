-- Everything that a board can change. Each step selects from `p`, so none happens unless the plan's row is updated.
--
-- Rows come a column at a time, which Postgres parses in a quarter of the time of JSON objects. A column of nulls
-- comes as one NULL, which it pads to full length. An update finds its row in a subquery, since for a join the
-- planner might scan the table.
WITH
-- [text]
text AS MATERIALIZED ({task_text}),
-- [first]
checks AS MATERIALIZED (SELECT at, CASE
-- [keys] A request with one of these Idempotency-Keys has been answered.
    WHEN EXISTS (SELECT FROM longpole.replies WHERE key = ANY (%(keys)s::text[])) THEN 'key_used'
-- [carried] The board was not read for this transaction, which assumed the time.
    WHEN at NOT BETWEEN %(now)s::timestamptz AND %(latest)s::timestamptz THEN 'conflict'
-- [unregistered] These agents were taken to be so. The lock on the table keeps them so: see `locks.new_agent`.
    WHEN EXISTS (
        SELECT FROM longpole.agents WHERE name = ANY (ARRAY(SELECT json_array_elements_text(%(agents)s::json)))
        FOR KEY SHARE
    ) THEN 'conflict'
-- [text]
    WHEN NOT (SELECT complete FROM text) THEN 'text_incomplete'
-- [first]
    WHEN true THEN 'written' END AS result FROM longpole.now),
-- [resources] Lock the plan and then these, and raise each version that is still the one that was read. If only some
-- are, nothing else is written, and raising them has cost other boards a read at most.
resources AS (
    INSERT INTO longpole.resources AS old
    SELECT key COLLATE "C", value::bigint + 1 FROM json_each_text(%(resources)s::json)
    WHERE (SELECT result FROM checks) = 'written' AND EXISTS (
        SELECT FROM longpole.plans WHERE key = %(key)s::bigint AND version = %(version)s::bigint FOR NO KEY UPDATE)
    ORDER BY starts_with(key, 'agent'), 1 -- the order of locks.py
    ON CONFLICT (name) DO UPDATE SET version = excluded.version WHERE old.version + 1 = excluded.version
    RETURNING 1),
-- [first]
p AS (
    UPDATE longpole.plans SET (
        control, state, policy, max_running, priority, workspace, token_budget, revision, version, running, offering,
        due_at, pools, has_paths, lanes, ledger, kept_until
    ) = (SELECT
        control, state, policy, max_running, priority, workspace, token_budget, revision, version, running, offering,
        due_at, pools, has_paths, lanes, ledger, kept_until
    FROM json_populate_record(NULL::longpole.plans, %(plan)s::json))
    WHERE key = %(key)s::bigint AND version = %(version)s::bigint AND (SELECT result FROM checks) = 'written'
-- [resources]
        AND (SELECT count(*) FROM resources) = %(resource_count)s::int
-- [first]
    RETURNING key)
-- [further] A large write takes several statements, and the first has updated the plan.
p AS (SELECT %(key)s::bigint AS key)

-- [moved]
, moved AS (
    UPDATE longpole.tasks old SET
        status = r.status, unmet = r.unmet, dead = r.dead, lane = r.lane, due_at = r.due_at, tally = r.tally
    FROM p, (SELECT
        unnest(%(moved.n)s::int[]) AS n,
        json_array_elements_text(%(moved.status)s::json) AS status,
        unnest(%(moved.unmet)s::int[]) AS unmet,
        unnest(%(moved.dead)s::int[]) AS dead,
        json_array_elements_text(%(moved.lane)s::json) AS lane,
        unnest(%(moved.due_at)s::timestamptz[]) AS due_at,
        string_to_table(%(moved.tally)s, chr(10), 'null')::json AS tally) r
    WHERE old.ctid = (SELECT ctid FROM longpole.tasks WHERE plan = p.key AND n = r.n))

-- [begun]
, begun AS (
    INSERT INTO longpole.attempts (
        plan, task, serial, number, started_at, seen_at, expires_at, lease_seconds, why, agent, actor, parent,
        delegated, ended_at, ending, report, tokens, tokens_so_far, cost, progress, progress_at, topic, output,
        evidence, error)
    SELECT p.key,
        unnest(%(begun.task)s::int[]),
        unnest(%(begun.serial)s::int[]),
        unnest(%(begun.number)s::bigint[]),
        unnest(%(begun.started_at)s::timestamptz[]),
        unnest(%(begun.seen_at)s::timestamptz[]),
        unnest(%(begun.expires_at)s::timestamptz[]),
        unnest(%(begun.lease_seconds)s::float8[]),
        json_array_elements_text(%(begun.why)s::json),
        json_array_elements_text(%(begun.agent)s::json),
        json_array_elements_text(%(begun.actor)s::json),
        unnest(%(begun.parent)s::int[]),
        string_to_table(%(begun.delegated)s, chr(10), 'null')::json,
        unnest(%(begun.ended_at)s::timestamptz[]),
        json_array_elements_text(%(begun.ending)s::json),
        json_array_elements_text(%(begun.report)s::json),
        unnest(%(begun.tokens)s::bigint[]),
        unnest(%(begun.tokens_so_far)s::bool[]),
        unnest(%(begun.cost)s::float8[]),
        json_array_elements_text(%(begun.progress)s::json),
        unnest(%(begun.progress_at)s::timestamptz[]),
        json_array_elements_text(%(begun.topic)s::json),
        json_array_elements_text(%(begun.output)s::json),
        json_array_elements_text(%(begun.evidence)s::json),
        json_array_elements_text(%(begun.error)s::json)
    FROM p)

-- [attempts] A board does not read the last four back whole, so what is stored stays, unless there is new evidence.
, attempts AS (
    UPDATE longpole.attempts old SET
        seen_at = r.seen_at, expires_at = r.expires_at, lease_seconds = r.lease_seconds, ended_at = r.ended_at,
        ending = r.ending, report = r.report, tokens = r.tokens, tokens_so_far = r.tokens_so_far, cost = r.cost,
        progress = r.progress, progress_at = r.progress_at, topic = coalesce(old.topic, r.topic),
        output = coalesce(old.output, r.output), evidence = coalesce(r.evidence, old.evidence),
        error = coalesce(old.error, r.error)
    FROM p, (SELECT
        unnest(%(attempts.task)s::int[]) AS task,
        unnest(%(attempts.serial)s::int[]) AS serial,
        unnest(%(attempts.seen_at)s::timestamptz[]) AS seen_at,
        unnest(%(attempts.expires_at)s::timestamptz[]) AS expires_at,
        unnest(%(attempts.lease_seconds)s::float8[]) AS lease_seconds,
        unnest(%(attempts.ended_at)s::timestamptz[]) AS ended_at,
        json_array_elements_text(%(attempts.ending)s::json) AS ending,
        json_array_elements_text(%(attempts.report)s::json) AS report,
        unnest(%(attempts.tokens)s::bigint[]) AS tokens,
        unnest(%(attempts.tokens_so_far)s::bool[]) AS tokens_so_far,
        unnest(%(attempts.cost)s::float8[]) AS cost,
        json_array_elements_text(%(attempts.progress)s::json) AS progress,
        unnest(%(attempts.progress_at)s::timestamptz[]) AS progress_at,
        json_array_elements_text(%(attempts.topic)s::json) AS topic,
        json_array_elements_text(%(attempts.output)s::json) AS output,
        json_array_elements_text(%(attempts.evidence)s::json) AS evidence,
        json_array_elements_text(%(attempts.error)s::json) AS error) r
    WHERE old.ctid = (SELECT ctid FROM longpole.attempts WHERE plan = p.key AND task = r.task AND serial = r.serial))

-- [taken]
, taken AS (
    INSERT INTO longpole.holdings (plan, name, units, task, serial, until)
    SELECT p.key,
        json_array_elements_text(%(taken.name)s::json),
        unnest(%(taken.units)s::int[]),
        unnest(%(taken.task)s::int[]),
        unnest(%(taken.serial)s::int[]),
        unnest(%(taken.until)s::float8[])
    FROM p)

-- [ended]
, ended AS (
    DELETE FROM longpole.holdings WHERE ctid = ANY (ARRAY(
        SELECT h.ctid FROM p, unnest(%(ended.task)s::int[], %(ended.serial)s::int[]) AS r (task, serial), LATERAL (
            SELECT ctid FROM longpole.holdings WHERE plan = p.key AND task = r.task AND serial = r.serial
            OFFSET 0) h)))

-- [events]
, events AS (
    INSERT INTO longpole.events (plan, at, seq, tasks, events)
    SELECT p.key, %(now)s::timestamptz,
        unnest(%(events.seq)s::bigint[]),
        string_to_array(json_array_elements_text(%(events.tasks)s::json), chr(10)),
        string_to_table(%(events.events)s, chr(10), 'null')::json
    FROM p)

-- [rounds]
, rounds AS (
    INSERT INTO longpole.rounds (plan, at, number, records)
    SELECT p.key, %(now)s::timestamptz,
        unnest(%(rounds.number)s::bigint[]),
        string_to_table(%(rounds.records)s, chr(10), 'null')::json
    FROM p)

-- [replies]
, replies AS (
    INSERT INTO longpole.replies (at, key, part, request, last, reply)
    SELECT %(now)s::timestamptz,
        json_array_elements_text(%(replies.key)s::json),
        unnest(%(replies.part)s::int[]),
        json_array_elements_text(%(replies.request)s::json),
        unnest(%(replies.last)s::bool[]),
        json_array_elements_text(%(replies.reply)s::json)
    FROM p)

-- [reranked]
, reranked AS (
    UPDATE longpole.tasks old SET
        status = r.status, unmet = r.unmet, dead = r.dead, lane = r.lane, due_at = r.due_at, tally = r.tally,
        terms = r.terms, place = r.place, rank = r.rank
    FROM p, (SELECT
        unnest(%(reranked.n)s::int[]) AS n,
        json_array_elements_text(%(reranked.status)s::json) AS status,
        unnest(%(reranked.unmet)s::int[]) AS unmet,
        unnest(%(reranked.dead)s::int[]) AS dead,
        json_array_elements_text(%(reranked.lane)s::json) AS lane,
        unnest(%(reranked.due_at)s::timestamptz[]) AS due_at,
        string_to_table(%(reranked.tally)s, chr(10), 'null')::json AS tally,
        string_to_table(%(reranked.terms)s, chr(10), 'null')::json AS terms,
        string_to_table(%(reranked.place)s, chr(10), 'null')::json AS place,
        translate(string_to_table(%(reranked.rank)s, chr(10), 'null'), '[]', '{}')::float8[] AS rank) r
    WHERE old.ctid = (SELECT ctid FROM longpole.tasks WHERE plan = p.key AND n = r.n))

-- [new_tasks]
, new_tasks AS (
    INSERT INTO longpole.tasks (plan, n, id, terms, status, unmet, dead, rank, lane, due_at, place, tally)
    SELECT p.key,
        unnest(%(new_tasks.n)s::int[]),
        json_array_elements_text(%(new_tasks.id)s::json),
        string_to_table(%(new_tasks.terms)s, chr(10), 'null')::json,
        json_array_elements_text(%(new_tasks.status)s::json),
        unnest(%(new_tasks.unmet)s::int[]),
        unnest(%(new_tasks.dead)s::int[]),
        translate(string_to_table(%(new_tasks.rank)s, chr(10), 'null'), '[]', '{}')::float8[],
        json_array_elements_text(%(new_tasks.lane)s::json),
        unnest(%(new_tasks.due_at)s::timestamptz[]),
        string_to_table(%(new_tasks.place)s, chr(10), 'null')::json,
        string_to_table(%(new_tasks.tally)s, chr(10), 'null')::json
    FROM p)

-- [new_specs]
, new_specs AS (
    INSERT INTO longpole.specs (plan, n, id, created_at, title, description, meta, given, notes)
    SELECT p.key,
        unnest(%(new_specs.n)s::int[]),
        json_array_elements_text(%(new_specs.id)s::json),
        unnest(%(new_specs.created_at)s::timestamptz[]),
        json_array_elements_text(%(new_specs.title)s::json),
        json_array_elements_text(%(new_specs.description)s::json),
        json_array_elements_text(%(new_specs.meta)s::json),
        string_to_table(%(new_specs.given)s, chr(10), 'null')::json,
        string_to_table(%(new_specs.notes)s, chr(10), 'null')::json
    FROM p)

-- [specs]
, specs AS (
    UPDATE longpole.specs old SET
        title = r.title, description = r.description, meta = r.meta, given = r.given, notes = r.notes
    FROM p, (SELECT
        unnest(%(specs.n)s::int[]) AS n,
        json_array_elements_text(%(specs.title)s::json) AS title,
        json_array_elements_text(%(specs.description)s::json) AS description,
        json_array_elements_text(%(specs.meta)s::json) AS meta,
        string_to_table(%(specs.given)s, chr(10), 'null')::json AS given,
        string_to_table(%(specs.notes)s, chr(10), 'null')::json AS notes) r
    WHERE old.ctid = (SELECT ctid FROM longpole.specs WHERE plan = p.key AND n = r.n))

-- [unlinked]
, unlinked AS (
    UPDATE longpole.edges old SET
        revoked_in = %(revision)s::bigint, revoked_at = %(now)s::timestamptz, revoke_reason = r.reason
    FROM p, (SELECT
        unnest(%(unlinked.task)s::int[]) AS task,
        unnest(%(unlinked.depends_on)s::int[]) AS depends_on,
        json_array_elements_text(%(unlinked.reason)s::json) AS reason) r
    WHERE old.ctid = (
        SELECT ctid FROM longpole.edges WHERE plan = p.key AND task = r.task AND depends_on = r.depends_on
            AND revoked_in IS NULL))

-- [linked]
, linked AS (
    INSERT INTO longpole.edges (plan, added_in, added_at, task, depends_on, reason)
    SELECT p.key, %(revision)s::bigint, %(now)s::timestamptz,
        unnest(%(linked.task)s::int[]),
        unnest(%(linked.depends_on)s::int[]),
        json_array_elements_text(%(linked.reason)s::json)
    FROM p)

-- [past_edges]
, past_edges AS (
    INSERT INTO longpole.edges (
        plan, task, depends_on, added_in, added_at, reason, revoked_in, revoked_at, revoke_reason)
    SELECT p.key,
        unnest(%(past_edges.task)s::int[]),
        unnest(%(past_edges.depends_on)s::int[]),
        unnest(%(past_edges.added_in)s::bigint[]),
        unnest(%(past_edges.added_at)s::timestamptz[]),
        json_array_elements_text(%(past_edges.reason)s::json),
        unnest(%(past_edges.revoked_in)s::bigint[]),
        unnest(%(past_edges.revoked_at)s::timestamptz[]),
        json_array_elements_text(%(past_edges.revoke_reason)s::json)
    FROM p)

-- [first] The JSON of a `writes.Saved`.
SELECT concat('["', CASE WHEN result = 'written' AND NOT EXISTS (SELECT FROM p) THEN 'conflict' ELSE result END, '",',
    to_json(at),
-- [text]
    ',', (SELECT list FROM text),
-- [first]
    ']') FROM checks
-- [further]
SELECT FROM p
