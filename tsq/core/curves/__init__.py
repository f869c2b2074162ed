"""A job's metrics through time.

Each source, such as the log or a tracker's file, fills a `collection` with `curve`s, which
`thinning` keeps within bounds. `choosing` picks the one curve that each metric's name stands for,
`attempts` joins those of a resumed job, and `alignment` reads one curve as of a point of another.
"""
