"""Writes the scripts that come first on a snapshot job's PATH, and lead to `tools.py`."""

import os
import shlex
import shutil

from tsq.home import programs
from tsq.snapshot.copy import Copy
from tsq.snapshot.tools import TOOLS

DIRECTORY = "tsq-tools"

# A loop may run a tool very many times, so only the calls that may concern a link start a Python.
# The last word of a cp or an mv is only where things go, if it is a directory and there is no -t.
_SCRIPT = """#!/bin/sh
case {tool}:$PWD/ in ln:* | tar:* | du:{copy}/* | find:{copy}/* | ls:{copy}/*)
    exec {helper} {program} "$@"
esac
start=$PWD left=$#
for word do
    left=$((left - 1)) directory=${{word%/}}
    case $word in -t | -[!-]*t | --target*) left=-1 ;; esac
    case $word in -*) continue ;; esac
    case {tool}:$left in cp:0 | mv:0) [ -d "$word" ] && continue ;; esac
    [ {tool} = cp ] && [ -d "$word" ] && exec {helper} {program} "$@"
    if [ {tool} = mkdir ]; then
        [ -e "$word" ] && continue
    elif [ ! -L "$directory" ] && [ ! -d "$word" ]; then
        continue
    fi
    [ -L "$directory" ] && directory=$directory.is-a-link
    until [ -d "$directory" ]; do
        case $directory in
            ?*/*) directory=${{directory%/*}} ;;
            /*) directory=/ ;;
            *) directory=. ;;
        esac
    done
    CDPATH= cd -P -- "$directory" 2>/dev/null && found=$PWD/ && cd -- "$start" || continue
    case $found in {copy}/*) exec {helper} {program} "$@" ;; esac
done
exec {program} "$@"
"""


def write(copy: Copy, directory: str, search_path: str) -> str:
    """Write the scripts into a new directory, and return the PATH that has it first."""
    # A job that a snapshot job has added inherits that one's.
    others = ":".join(each for each in search_path.split(":") if not each.endswith(DIRECTORY))
    os.makedirs(directory, exist_ok=True)
    for tool in TOOLS:
        if program := shutil.which(tool, path=others):
            script = _SCRIPT.format(
                tool=tool,
                program=shlex.quote(program),
                copy=shlex.quote(copy.real_top_of_copy),
                helper=shlex.join(programs.command("tsq.snapshot.tools", copy.place)),
            )
            with open(
                os.open(f"{directory}/{tool}", os.O_WRONLY | os.O_CREAT, 0o700), "wb"
            ) as file:
                file.write(os.fsencode(script))
    return f"{directory}:{others}"
