-- The rows that dispatches and outcomes write. An update finds its row in a subquery, since for a join the planner
-- might scan the table.
plans AS (
    UPDATE longpole.plans old SET
        control = r.control, state = r.state, policy = r.policy, max_running = r.max_running, priority = r.priority,
        workspace = r.workspace, token_budget = r.token_budget, revision = r.revision, version = r.version,
        running = r.running, pools = r.pools, has_paths = r.has_paths, ledger = r.ledger
    FROM commit, json_populate_recordset(NULL::longpole.plans, %(plan_rows)s::json) r
    WHERE old.ctid = (SELECT ctid FROM longpole.plans WHERE key = r.key)),

tasks AS (
    UPDATE longpole.tasks old SET
        status = r.status, due_at = r.due_at, tally = r.tally,
        terms = coalesce(r.terms, old.terms), measures = coalesce(r.measures, old.measures)
    FROM commit, json_populate_recordset(NULL::longpole.tasks, %(task_rows)s::json) r
    WHERE old.ctid = (SELECT ctid FROM longpole.tasks WHERE plan = r.plan AND n = r.n)),

begun AS (
    INSERT INTO longpole.attempts
    SELECT r.* FROM commit, json_populate_recordset(NULL::longpole.attempts, %(begun)s::json) r),

-- Memory may lack an attempt's topic, output, evidence and error, so the stored ones stay. Only new evidence replaces any.
attempts AS (
    UPDATE longpole.attempts old SET
        seen_at = r.seen_at, expires_at = r.expires_at, lease_seconds = r.lease_seconds, ended_at = r.ended_at,
        ending = r.ending, report = r.report, tokens = r.tokens, tokens_so_far = r.tokens_so_far, cost = r.cost,
        progress = r.progress, progress_at = r.progress_at, topic = coalesce(old.topic, r.topic),
        output = coalesce(old.output, r.output), evidence = coalesce(r.evidence, old.evidence),
        error = coalesce(old.error, r.error)
    FROM commit, json_populate_recordset(NULL::longpole.attempts, %(attempts)s::json) r
    WHERE old.ctid = (SELECT ctid FROM longpole.attempts WHERE plan = r.plan AND task = r.task AND serial = r.serial)),

events AS (
    INSERT INTO longpole.events (plan, seq, at, tasks, events, version)
    SELECT plan, seq, at, tasks, events, commit.version
    FROM commit, json_populate_recordset(NULL::longpole.events, %(events)s::json)),

rounds AS (
    INSERT INTO longpole.rounds
    SELECT r.* FROM commit, json_populate_recordset(NULL::longpole.rounds, %(rounds)s::json) r),

turns AS (
    INSERT INTO longpole.turns (workspace, pool, count, last, asked_at, version)
    SELECT workspace, pool, count, last, asked_at, commit.version
    FROM commit, json_populate_recordset(NULL::longpole.turns, %(turns)s::json)
    ON CONFLICT (workspace, pool) DO UPDATE
    SET count = excluded.count, last = excluded.last, asked_at = excluded.asked_at, version = excluded.version),

replies AS (
    INSERT INTO longpole.replies
    SELECT r.* FROM commit, json_populate_recordset(NULL::longpole.replies, %(replies)s::json) r)
