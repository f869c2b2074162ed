"""What the daemon does for each request. A module is named after its verb.

`handlers.py` has the table, and `parts.py` what a handler is given.
"""
