"""The version of this tsq. A client and a daemon work together only if theirs are equal."""

__version__ = "0.2.0"


def is_newer(version: str) -> bool:
    """Return whether that version is later than this one."""
    return _numbers(version) > _numbers(__version__)


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdecimal()]
