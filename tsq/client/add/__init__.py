"""The client's half of adding jobs."""
