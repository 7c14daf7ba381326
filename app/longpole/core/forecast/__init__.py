"""Simulated runs of a plan: when it will finish, and which order finishes soonest."""
