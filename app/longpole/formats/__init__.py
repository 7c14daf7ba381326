"""Plan files. `reading.read` is the way in: `recognition` picks a reader, and `assembly` makes tasks of its outline."""
