"""The runner: one process for each attempt, which keeps its log, limits and usage, and ends it."""
