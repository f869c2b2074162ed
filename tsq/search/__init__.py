"""The controller: a process beside the daemon that steers the queue's searches.

It keeps nothing that the index and the curves do not have, so it may die at any time. All jobs of a
search exist from its add on, and the controller only fills in their parameters or stops them.
"""
