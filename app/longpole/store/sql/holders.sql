-- The first holders of `h`, by name.
(SELECT json_agg(json_build_object(
    'plan', (SELECT id FROM longpole.plans WHERE key = o.plan),
    'task', (SELECT id FROM longpole.tasks WHERE plan = o.plan AND n = o.task)))
 FROM unnest(h.plans[:{IDS_SHOWN}], h.tasks[:{IDS_SHOWN}]) AS o (plan, task))
