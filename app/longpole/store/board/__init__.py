"""Loading the part of a plan that a transaction needs, and saving what it changed."""
