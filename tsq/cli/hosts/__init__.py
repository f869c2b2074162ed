"""`tsq -H`. `routing` decides where a command runs.

Most run on the host, in a `session` whose far end is `cli/serving.py`. Those that read or write
files here, or must outlast a cut, run here on a `Queue` of that host. `several` asks many at once.
"""
