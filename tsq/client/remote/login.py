"""Tells of this machine's directories and its Python. This process has the login's environment."""

import json
import os
import shutil
import subprocess
import sys
from typing import Any

from tsq.core.errors import TsqError
from tsq.home.paths import Home
from tsq.linux.machine import host_name

_ABOUT_PYTHON = """
import importlib.util, json, sys
has_tsq = bool(importlib.util.find_spec("tsq"))
print(json.dumps([sys.executable, sys.version_info[:2], sys.path[1:], has_tsq]))
"""


def directory(home: Home, *, path: str, must_exist: bool) -> str:
    """Return the absolute path of a directory, which may begin with `~` or hold a `{K}`."""
    absolute = os.path.realpath(os.path.expanduser(path))
    fixed = os.path.dirname(absolute.partition("{")[0]) if "{" in absolute else absolute
    if must_exist and not os.path.isdir(fixed):
        raise TsqError(
            f"{host_name()} has no directory {fixed}; send the code with --snapshot, "
            "or name its place with --cwd or with paths in [hosts]"
        )
    return absolute


def python(home: Home) -> dict[str, Any]:
    """Describe the Python that `python` starts here, which is to run a caller's functions."""
    if not (program := shutil.which("python") or shutil.which("python3")):
        raise TsqError(f"{host_name()} has no python on its PATH; activate one with its setup line")
    asked = subprocess.run([program, "-c", _ABOUT_PYTHON], capture_output=True, cwd="/")
    try:
        path, version, sys_path, has_tsq = json.loads(asked.stdout.splitlines()[-1])
    except (ValueError, IndexError):
        raise TsqError(f"{program} on {host_name()} does not work") from None
    if not has_tsq:
        raise TsqError(f"{path} on {host_name()} needs tsq-api to run functions; install it there")
    return {"path": path, "version": version, "sys_path": sys_path, "home": os.path.expanduser("~")}


def installation(home: Home) -> dict[str, str]:
    return {"program": sys.argv[0], "queue": home.path}
