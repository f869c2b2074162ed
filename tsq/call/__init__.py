"""Runs a Python function as a job. All of this runs in the caller's own environment."""
