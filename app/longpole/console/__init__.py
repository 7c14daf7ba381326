"""What the command line and `work` both say to a person at a terminal."""
