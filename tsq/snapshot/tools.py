"""Stands in for `mv`, `cp`, `rm` and their like, when a snapshot job uses one on a link of tsq's.

Each would act on the link itself, where the job means the directory or the file that it leads to.
`stand_ins.py` has the scripts that come here, as `python -m tsq.snapshot.tools PLACE TOOL ...`.
"""

import os
import subprocess
import sys
from collections.abc import Sequence

from tsq.snapshot import use
from tsq.snapshot.copy import Copy, is_within

# For each tool that only reads through links: its flag to follow those that it is given, and its
# flag to follow all.
FOLLOW = {
    "cp": ("-H", "-L"),
    "du": ("-H", "-L"),
    "find": ("-H", "-L"),
    "rsync": ("-L", "-L"),
    "tar": ("-h", "-h"),
}
CHANGERS = ("mkdir", "mv", "rm", "rmdir")


def _original_of(copy: Copy, word: str) -> str | None:
    """Return the work tree's path for a name in one of the copy's own directories."""
    directory, name = os.path.split(word.rstrip("/"))
    inside = os.path.realpath(word if name in (".", "..") else directory)
    if word.startswith("-") or not name or not is_within(inside, copy.real_top_of_copy):
        return None
    original = copy.top + inside.removeprefix(copy.real_top_of_copy)
    return original if name in (".", "..") else f"{original}/{name}"


def _is_a_link(copy: Copy, path: str) -> bool:
    inside = copy.inside(path)
    return os.path.islink(inside) and os.path.normpath(os.readlink(inside)) == path


def _is_a_directory(copy: Copy, path: str) -> bool:
    return os.path.isdir(copy.inside(path)) and not os.path.islink(copy.inside(path))


def _following_links(copy: Copy, tool: str, words: list[str]) -> list[str]:
    sources = words[:-1] if tool in ("cp", "rsync") else words
    paths = [path for word in sources if (path := _original_of(copy, word))]
    directories = [path for path in paths if _is_a_directory(copy, path)]
    links = copy.contents().links if directories else ()
    if any(is_within(link, directory) for link in links for directory in directories):
        flag = FOLLOW[tool][1]
    elif any(_is_a_link(copy, path) for path in paths):
        flag = FOLLOW[tool][0]
    else:
        return words
    # The last flag wins, but `find` takes this one only first.
    place = 0 if tool == "find" else [*words, "--"].index("--")
    return [*words[:place], flag, *words[place:]]


def _may_be_made(copy: Copy, path: str) -> bool:
    """Return whether a name that is new in the copy can be made in the work tree instead."""
    if os.path.lexists(copy.inside(path)) or not os.path.isdir(os.path.dirname(path)):
        return False
    # What the job has deleted in the copy may still be in the work tree, and must not come back.
    was_there = copy.name_of(path) or path in copy.original_directories
    return not (os.path.lexists(path) and (was_there or path in copy.read_ledger().links))


def _in_work_tree(copy: Copy, tool: str, words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the words with the work tree's paths for links, and the paths that may change."""
    translated, touched = list(words), list[str]()
    for place, word in enumerate(words):
        top, rest = word.rstrip("/"), ""
        while tool == "mkdir" and "/" in top[1:] and not os.path.lexists(os.path.dirname(top)):
            top, rest = os.path.dirname(top), f"/{os.path.basename(top)}{rest}"
        is_a_mode = tool == "mkdir" and words[place - 1 : place] == ["-m"]
        if is_a_mode or (path := _original_of(copy, top)) is None:
            continue
        is_the_target = tool == "mv" and place == len(words) - 1
        all_else_is_moved = is_the_target and all(
            each[0] in "-/" for each in translated[:-1] if each
        )
        if all_else_is_moved and _is_a_directory(copy, path) and os.path.isdir(path):
            touched += [f"{path}/{os.path.basename(source)}" for source in touched]
        elif ((tool == "mkdir" or all_else_is_moved) and _may_be_made(copy, path)) or (
            _is_a_link(copy, path) and not (is_the_target and not all_else_is_moved)
        ):
            touched.append(path)
        else:
            continue
        translated[place] = path + rest + "/" * word.endswith("/")
    return translated, touched


def _change(copy: Copy, program: str, words: list[str]) -> int:
    tool = os.path.basename(program)
    paths = (_original_of(copy, word) for word in words)
    # The links below such a directory go with it. A delivery repeats that in the work tree.
    moves_a_directory = tool != "mkdir" and any(p and _is_a_directory(copy, p) for p in paths)
    notes = use.deliver(copy, leaving=None) if moves_a_directory else []
    translated, touched = _in_work_tree(copy, tool, words)
    status = subprocess.call([program, *translated], close_fds=False)
    for path in touched:
        if os.path.lexists(path):
            copy.link(path)
        elif _is_a_link(copy, path):
            os.unlink(copy.inside(path))
    notes += use.deliver(copy, leaving=None) if moves_a_directory else []
    for note in notes:
        print(f"tsq: {note}", file=sys.stderr)
    return status


def main(place: str, program: str, *words: str) -> int:
    copy, tool = Copy.at(place), os.path.basename(program)
    if copy and tool in CHANGERS:
        try:
            return _change(copy, program, list(words))
        except OSError as error:
            print(f"tsq: cannot repeat this {tool} in the work tree: {error}", file=sys.stderr)
            return 1
    arguments = _following_links(copy, tool, list(words)) if copy else words
    return subprocess.call([program, *arguments], close_fds=False)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
