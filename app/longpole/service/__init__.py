"""Use cases: read from the store, ask the core, write back."""
