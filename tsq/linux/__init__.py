"""Linux's locks, files, cgroups and processes. This package knows nothing of jobs."""
