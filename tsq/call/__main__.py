"""`python -m tsq.call FUNCTION KEY`. The caller's own `__main__` is unpacked into this one."""

import sys

from tsq.call import worker

sys.exit(worker.main(sys.argv[2]))
