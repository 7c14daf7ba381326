"""Where a plan's time, tokens and money went."""
