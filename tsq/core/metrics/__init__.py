"""Reads a job's output for its figures. A wrong figure is far worse than none.

`layout` works out where the parts of a line are, with the help of `masks`, `counters`, `pairs`,
`words` and `tables`. `reader` follows the lines, with their headings and tables, and `steps` says
at which step each figure stands.

All patterns here see a line's *shape*, in which every digit is a 0. One print statement gives few
shapes, so each is worked out only once, and a line's figures are then cut out by their places.
"""
