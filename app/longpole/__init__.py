"""Longpole: a scheduling service for teams of AI agents."""
