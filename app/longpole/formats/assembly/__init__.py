"""The outline that readers fill, and the rules that make tasks of it whatever the format."""
