"""What a replica has in memory: whole plans, what their attempts hold, and the queue over all of them."""
