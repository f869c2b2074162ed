"""One process for each running job: its log, limits, usage and end."""
