"""What workers ask for and report: rounds, inputs, outcomes and delegation."""
