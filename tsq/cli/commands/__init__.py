"""One module for each command of tsq, named after it."""
