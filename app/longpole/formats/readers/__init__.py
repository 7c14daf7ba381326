"""One module a format, each filling an `Outline`, and the JSON and YAML that they share."""
