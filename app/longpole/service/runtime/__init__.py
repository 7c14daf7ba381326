"""What a replica does besides answering: deadlines, notifications, metrics and memory."""
