"""`python -m tsq.call.run FUNCTION KEY`. The caller's own `__main__` is unpacked into this one.

multiprocessing runs this again in each process that it spawns, as it would the caller's script.
"""

from tsq.call import worker as _worker

if __name__ == "__main__":
    raise SystemExit(_worker.main(globals()))
if __name__ == "__mp_main__":
    _worker.define(globals())
