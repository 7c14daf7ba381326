"""Which ready tasks start, in what order, and on which agent."""
