-- The first holders of `h`, by name. Those of an agent have no `sizes` or `ends`.
(SELECT json_agg(json_build_object(
    'plan', (SELECT id FROM longpole.plans WHERE key = o.plan),
    'task', (SELECT id FROM longpole.tasks WHERE plan = o.plan AND n = o.task),
    'units', coalesce(o.units, 1), 'until', coalesce(o.until, 0)))
 FROM unnest(h.plans[:{IDS_SHOWN}], h.tasks[:{IDS_SHOWN}], h.sizes[:{IDS_SHOWN}], h.ends[:{IDS_SHOWN}])
    AS o (plan, task, units, until))
