"""The names that `import tsq` offers."""

from tsq.client.gpus import Gpu, User
from tsq.client.jobs import Job
from tsq.client.queue import Queue
from tsq.core.errors import TsqError, UsageError, WaitTimeout

__all__ = ["Gpu", "Job", "Queue", "TsqError", "UsageError", "User", "WaitTimeout"]
