-- A row of `tasks` as the JSON of a `Task`. Several are read for each one that starts, and `concat` is the cheapest way.
concat('[', n, ',', to_json(id), ',', terms, ',"', status, '",', unmet, ',', dead, ',[', array_to_string(rank, ','),
    '],"', lane, '",', coalesce(to_json(due_at), 'null'), ',', place, ',', tally, ']')
