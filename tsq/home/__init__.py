"""The queue's directory, and how processes find one another through it."""
