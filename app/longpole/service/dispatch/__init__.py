"""Handing out work and taking outcomes, from the request to its transaction."""
