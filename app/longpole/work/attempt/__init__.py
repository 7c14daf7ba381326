"""One attempt: its commands, what they are given, and what they leave."""
