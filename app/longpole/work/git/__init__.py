"""Worktrees for attempts, and the plan's branch."""
