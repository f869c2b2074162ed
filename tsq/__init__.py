"""A GPU-aware job queue. Start with `tsq.Queue`, or with `tsq.Executor` to run functions."""

from tsq.version import __version__ as __version__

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
    "Gpu": "api.records",
    "Job": "api.records",
    "JobError": "api.records",
    "Queue": "api.queue",
    "User": "api.records",
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tsq.api.executor import Executor
    from tsq.api.futures import Future
    from tsq.api.queue import Queue
    from tsq.api.records import Gpu, Job, JobError, User
    from tsq.core.errors import TsqError, UsageError, WaitTimeout
else:

    def __getattr__(name: str) -> object:
        # Every command imports this package, and most need a fraction of the API.
        if name not in __all__:
            raise AttributeError(f"module 'tsq' has no attribute {name!r}")
        import importlib

        return getattr(importlib.import_module(f"tsq.{_MODULES.get(name, 'core.errors')}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
