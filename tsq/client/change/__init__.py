"""The client's half of each change to jobs that exist, or to the queue."""
