"""Snapshots: copies of a git work tree, in which jobs run as if they were in the original."""
