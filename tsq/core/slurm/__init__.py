"""Slurm's options, states and answers."""
