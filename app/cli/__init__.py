"""The `longpole` command."""
