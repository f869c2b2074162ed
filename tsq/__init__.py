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
    "Executor": "client.executor",
    "Future": "client.futures",
    "Gpu": "client.gpus",
    "Job": "client.jobs",
    "Queue": "client.queue",
    "User": "client.gpus",
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tsq.client.executor import Executor
    from tsq.client.futures import Future
    from tsq.client.gpus import Gpu, User
    from tsq.client.jobs import Job
    from tsq.client.queue import Queue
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
