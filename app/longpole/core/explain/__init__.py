"""Why each task was or was not chosen, now or in a past round."""
