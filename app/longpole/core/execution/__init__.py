"""What happens once a task starts: its attempts, their leases and outcomes, and the statuses that follow."""
