"""The backends, which are the places where an attempt can run: this machine, and Slurm."""
