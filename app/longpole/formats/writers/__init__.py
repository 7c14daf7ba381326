"""Plans as files for other tools, and progress written into the file that a plan came from."""
