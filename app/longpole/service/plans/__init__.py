"""Creating, editing, importing and steering plans."""
