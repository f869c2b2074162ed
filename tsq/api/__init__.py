"""The public Python API. With `call/`, it is nearly all that tsq-api ships.

It holds no index, protocol or runner. `link.py` has the client do that work, in this process or in
the `tsq` command's.
"""
