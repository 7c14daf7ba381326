"""JSON and YAML: reading their values, and changing one without touching the rest of the text."""
