"""A GPU-aware job queue. Start with `tsq.Queue`, or with `tsq.Executor` to run functions."""

__version__ = "0.1.0"
__all__ = [
    "Executor",
    "Future",
    "Gpu",
    "Job",
    "JobError",
    "Queue",
    "TsqError",
    "UsageError",
    "User",
    "WaitTimeout",
]

_MODULES = {
    "Executor": "api.executor",
    "Future": "api.futures",
    "Gpu": "client.read.gpus",
    "Job": "api.records",
    "Queue": "api.queue",
    "User": "client.read.gpus",
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tsq.api.executor import Executor
    from tsq.api.futures import Future
    from tsq.api.queue import Queue
    from tsq.api.records import Job
    from tsq.client.read.gpus import Gpu, User
    from tsq.core.errors import JobError, TsqError, UsageError, WaitTimeout
else:

    def __getattr__(name: str) -> object:
        # Every command imports this package, and most need a fraction of the API.
        if name not in __all__:
            raise AttributeError(f"module 'tsq' has no attribute {name!r}")
        import importlib

        return getattr(importlib.import_module(f"tsq.{_MODULES.get(name, 'core.errors')}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
