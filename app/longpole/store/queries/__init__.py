"""The queries that do not go through a board, a module a subject."""
