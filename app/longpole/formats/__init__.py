"""Plan files. `reading` picks one of the `readers`, which fills an outline, and `assembly` makes tasks of that."""
