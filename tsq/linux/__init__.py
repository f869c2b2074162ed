"""Locks, files and processes. Knows nothing of jobs."""
