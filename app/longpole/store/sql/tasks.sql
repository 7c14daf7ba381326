-- The `wanted` runs of tasks, each as the JSON of a `loading._Run`: tasks, prerequisites if asked for, and live attempts.
SELECT concat('[', string_agg(concat('[', w.plan, ',[', t.tasks, '],',
    CASE WHEN w.edges THEN coalesce((
        SELECT json_object_agg(task, above) FROM (
            SELECT task, array_agg(depends_on) AS above FROM longpole.effective_edges
            WHERE plan = w.plan AND task BETWEEN w.first AND w.last GROUP BY task) e), '{}') ELSE 'null' END, ',',
    to_json(ARRAY(
        SELECT a FROM unnest(t.running) AS r (n), LATERAL (
            SELECT plan, task, serial, number, started_at, seen_at, expires_at, lease_seconds, why, agent, actor, parent,
                delegated, tokens, tokens_so_far, cost, progress, progress_at
            FROM longpole.attempts WHERE plan = w.plan AND task = r.n AND ending IS NULL OFFSET 0) a)), ']'), ','), ']')
FROM wanted w, LATERAL (
    SELECT array_agg(n) FILTER (WHERE status = 'running') AS running, string_agg(
        concat('[', n, ',', to_json(id), ',', terms, ',"', status, '",', coalesce(to_json(due_at), 'null'), ',', measures, ',',
            tally, ']'), ',' ORDER BY n) AS tasks
    FROM longpole.tasks WHERE plan = w.plan AND n BETWEEN w.first AND w.last) t
