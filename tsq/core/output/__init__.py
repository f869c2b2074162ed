"""What a job's log says."""
