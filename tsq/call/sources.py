"""Hashes the source of what a call refers to by name, so that `once` notices an edit."""

import functools
import hashlib
import os
import sys
import sysconfig
import types

_INSTALLED = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")


def _file_of(module: types.ModuleType) -> str:
    return vars(module).get("__file__") or ""


def module_of(value: object) -> types.ModuleType | None:
    """Return the module that this is, or that defines this function or class."""
    if issubclass(type(value), types.ModuleType):  # `isinstance` would wake a lazy proxy.
        return value  # type: ignore[return-value]
    if issubclass(type(value), type | types.FunctionType):
        return sys.modules.get(str(value.__module__))
    return None


def _is_the_users_own(module: types.ModuleType) -> bool:
    path = _file_of(module)
    is_installed = path.startswith(sysconfig.get_path("stdlib")) or any(
        each in path for each in _INSTALLED
    )
    # What `__main__` defines is pickled whole, and a new tsq changes no result.
    is_left_out = module.__name__.partition(".")[0] in ("__main__", "tsq")
    return path.endswith(".py") and not is_installed and not is_left_out


@functools.lru_cache(maxsize=1024)
def _hash_of(path: str, *_what_changes_with_it: int) -> bytes:
    with open(path, "rb") as file:
        return hashlib.blake2b(file.read()).digest()


def digest(modules: set[types.ModuleType]) -> bytes:
    """Hash the files of these modules, and of the user's own modules that those have imported."""
    found = {each for each in modules if each.__name__ != "__main__"}
    to_follow = list(filter(_is_the_users_own, found))
    while to_follow:
        for imported in set(map(module_of, list(vars(to_follow.pop()).values()))):
            if imported and imported not in found and _is_the_users_own(imported):
                found.add(imported)
                to_follow.append(imported)
    hashes = []
    for path in map(_file_of, found):
        if path.endswith(".py") and os.path.isfile(path):
            status = os.stat(path)
            hashes.append(_hash_of(path, status.st_size, status.st_ctime_ns))
    return b"".join(sorted(hashes))
