"""The queries that do not go through the plans in memory, with one module for each subject."""
