"""The same work on tsq and on each peer that is installed. Run with `make bench`."""
