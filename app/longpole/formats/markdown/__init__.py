"""What the Markdown readers share: blocks, fields, references to tasks, and order stated in sentences."""
