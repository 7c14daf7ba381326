"""Git: worktrees for attempts, the plan's branch, and the queue that merges one into the other."""
