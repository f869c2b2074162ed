"""A GPU-aware job queue. Start with `tsq.Queue`."""

__version__ = "0.1.0"
__all__ = ["Gpu", "Job", "Queue", "TsqError", "UsageError", "User", "WaitTimeout"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tsq.client.api import Gpu, Job, Queue, TsqError, UsageError, User, WaitTimeout
else:

    def __getattr__(name: str) -> object:
        # Every command imports this package, and most need a fraction of the API.
        if name not in __all__:
            raise AttributeError(f"module 'tsq' has no attribute {name!r}")
        from tsq.client import api

        return getattr(api, name)
