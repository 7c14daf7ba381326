"""The outline that readers fill, and the rules that turn it into tasks whatever the format."""
