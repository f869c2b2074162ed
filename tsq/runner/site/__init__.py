"""What runs in a job's own Python, which finds it on its PYTHONPATH."""
