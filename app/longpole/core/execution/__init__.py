"""The life of a task: its statuses, attempts, leases and notes."""
