"""The types of requests and replies, shared by every interface."""
