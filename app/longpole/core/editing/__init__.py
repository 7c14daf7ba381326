"""Changes that people and agents make to a plan."""
