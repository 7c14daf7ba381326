"""What the commands, `work` and the API's plain text say to a person at a terminal."""
