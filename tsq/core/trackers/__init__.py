"""Readers of the files that trainers write. Each is given bytes, as the reader of a log is.

They need none of the trackers' own libraries, which take seconds to import and change often.
"""
