"""Follows the files that a job writes: those of its trackers, its redirected output and the rest.

A file is the job's only on `evidence`. `followers` read the ones that hold figures, `claims` shows
whether another job writes one too, and `tracker` brings these together for the runner.
"""
