"""The client's half of each change to jobs that exist, or to the queue.

The daemon does all that a request says or nothing, and files are deleted only once it has. What
only a full disk or an unusual case needs is imported where it is used, to keep the rest quick.
"""
