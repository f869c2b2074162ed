"""Decides how the users of one machine take turns on its GPUs."""
