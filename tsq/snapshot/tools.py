"""Stands in for `mv`, `cp`, `ls` and their like, when a snapshot job uses one on a link of tsq's.

Each would act on the link itself, where the job means the directory or the file that it leads to.
`stand_ins.py` has the scripts that come here, as `python -m tsq.snapshot.tools PLACE TOOL ...`.
"""

import os
import re
import subprocess
import sys

from tsq.snapshot import links, use
from tsq.snapshot.copy import Copy, is_within

# Each tool that reads through links, with its flag to follow those that it is given, and its flag
# to follow all.
_FOLLOW = {
    "cp": ("-H", "-L"),
    "du": ("-H", "-L"),
    "grep": ("", "-R"),
    "ls": ("-L", "-L"),
    "rsync": ("-L", "-L"),
    "stat": ("-L", ""),
    "tar": ("-h", "-h"),
}
# These are given the work tree's own paths.
_CHANGERS = ("mkdir", "mv", "rm", "rmdir", "gzip", "gunzip", "xz", "bzip2", "zstd")
TOOLS = (*_FOLLOW, *_CHANGERS, "find", "ln")


def _with_target_last(words: list[str]) -> list[str]:
    """Spell `mv -t DIR a b` as `mv a b DIR`."""
    for place, word in enumerate(words):
        rest = words[place + 1 :]
        if word.startswith("--target-directory="):
            return [*words[:place], *rest, word.partition("=")[2] + "/"]
        if re.fullmatch(r"-[a-zA-Z]*t|--target-directory", word) and rest:
            other_flags = [word[:-1]] if re.fullmatch(r"-[a-zA-Z]+t", word) else []
            return [*words[:place], *other_flags, *rest[1:], rest[0] + "/"]
    return words


def _with_flag(words: list[str], flag: str) -> list[str]:
    """Add a flag after the others, since the last one wins."""
    place = [*words, "--"].index("--")
    return [*words[:place], *filter(None, [flag]), *words[place:]]


class _Call:
    """One run of a tool. A *path* here is the work tree's, for a name in the copy."""

    def __init__(self, copy: Copy, program: str) -> None:
        self._copy, self._program, self._tool = copy, program, os.path.basename(program)

    def _run(self, words: list[str], cwd: str | None = None) -> int:
        status = subprocess.call([self._program, *words], close_fds=False, cwd=cwd)
        return 128 - status if status < 0 else status  # As a shell reports a signal.

    def _deliver(self) -> None:
        for note in use.deliver(self._copy, leaving=None):
            print(f"tsq: {note}", file=sys.stderr)

    def _path_of(self, word: str) -> str | None:
        """Return None unless the word is a name in one of the copy's own directories."""
        directory, name = os.path.split(word.rstrip("/"))
        inside = os.path.realpath(word if name in (".", "..") else directory)
        if word.startswith("-") or not name or not is_within(inside, self._copy.real_top_of_copy):
            return None
        path = self._copy.top + inside.removeprefix(self._copy.real_top_of_copy)
        return path if name in (".", "..") else f"{path}/{name}"

    def _is_a_link(self, path: str | None) -> bool:
        inside = self._copy.inside(path) if path else ""
        return os.path.islink(inside) and os.path.normpath(os.readlink(inside)) == path

    def _is_a_directory(self, path: str | None) -> bool:
        inside = self._copy.inside(path) if path else ""
        return os.path.isdir(inside) and not os.path.islink(inside)

    def _has_links_below(self, words: list[str]) -> bool:
        directories = [path for word in words if self._is_a_directory(path := self._path_of(word))]
        found = self._copy.contents().links if directories else ()
        return any(is_within(link, str(each)) for link in found for each in directories)

    def _update_links(self, paths: list[str]) -> None:
        for path in paths:
            if self._is_a_link(path) and not os.path.lexists(path):
                os.unlink(self._copy.inside(path))
        if self._tool not in ("mkdir", "mv", "rm", "rmdir"):  # It has made files under new names.
            directories = sorted({os.path.dirname(path) for path in paths})
            links.link_new_names(self._copy, directories, set(self._copy.read_ledger().given_up))
        for path in filter(os.path.lexists, paths):
            self._copy.link(path)

    def _follow(self, sources: list[str], words: list[str]) -> list[str]:
        given, every = _FOLLOW[self._tool]
        is_recursive = any(
            re.fullmatch(r"-[a-zA-Z]*r[a-zA-Z]*|--recursive", each) for each in words
        )
        if (self._tool != "grep" or is_recursive) and self._has_links_below(sources):
            return _with_flag(words, every)
        is_given_one = any(self._is_a_link(self._path_of(word)) for word in sources)
        return _with_flag(words, given) if is_given_one else words

    def read(self, words: list[str]) -> int:
        is_of_this_directory = not any(os.path.lexists(word) for word in words)
        sources = ["."] if is_of_this_directory else words[:-1] if self._tool == "rsync" else words
        words = self._follow(sources, words)
        if self._tool == "tar":  # Or it would put a new directory in the place of a link.
            words = _with_flag(words, "--keep-directory-symlink")
        return self._run(words)

    def copy(self, words: list[str]) -> int:
        """Run `cp`, which refuses to copy a directory onto a link to one."""
        *rest, target = _with_target_last(words)
        path = self._path_of(target)
        if self._is_a_link(path):
            target = str(path) + "/" * target.endswith("/")
        flags = [word for word in self._follow(rest, rest) if word.startswith("-")]
        sources = [word for word in rest if not word.startswith("-")]
        onto_links = [
            word
            for word in filter(os.path.isdir, sources if self._is_a_directory(path) else ())
            if self._is_a_link(f"{path}/{os.path.basename(word.rstrip('/'))}")
        ]
        if not onto_links:
            return self._run([*self._follow(rest, rest), target])
        others = [word for word in sources if word not in onto_links]
        status = self._run([*flags, *onto_links, str(path)])
        return max(status, self._run([*flags, *others, target]) if others else 0)

    def find(self, words: list[str]) -> int:
        """Search the work tree itself. `find -L` would follow the user's links too."""
        starts = [word for word in words if os.path.isdir(word)] or ["."]
        here = self._path_of(".")
        has_links = any(self._is_a_link(self._path_of(word)) for word in starts)
        if not (has_links or self._has_links_below(starts)):
            return self._run(words)
        self._deliver()
        status = self._run([self._copy.outside(word) for word in words], cwd=here)
        links.drop_dead_links(self._copy, self._copy.contents())
        return status

    def link(self, words: list[str]) -> int:
        """Run `ln`, so that what it makes leads to the work tree and outlasts the copy."""
        return self._run([*map(self._copy.outside, words[:-1]), *words[-1:]])

    def _may_be_made(self, path: str) -> bool:
        """Return whether a name that is new in the copy can be made in the work tree instead."""
        copy = self._copy
        if os.path.lexists(copy.inside(path)) or not os.path.isdir(os.path.dirname(path)):
            return False
        # What the job has deleted in the copy may still be in the work tree. It must stay gone.
        was_there = copy.name_of(path) or path in copy.original_directories
        return not (os.path.lexists(path) and (was_there or path in copy.read_ledger().links))

    def _for_mkdir(self, word: str) -> tuple[str, str | None]:
        """Return the word to use, and the path that is new if it is made in the work tree."""
        top, below = word.rstrip("/"), ""
        while "/" in top[1:] and not os.path.lexists(os.path.dirname(top)):
            top, below = os.path.dirname(top), f"/{os.path.basename(top)}{below}"
        path = self._path_of(top)
        return (path + below, path) if path and self._may_be_made(path) else (word, None)

    def _translate(self, words: list[str]) -> tuple[list[str], list[str]]:
        """Return the words with paths in place of links, and the paths that may change."""
        translated, touched = [], list[str]()
        for before, word in zip(["", *words], words, strict=False):
            path = self._path_of(word)
            if self._tool == "mkdir" and before != "-m":
                word, path = self._for_mkdir(word)
            elif path and self._is_a_link(path):
                word = path + "/" * word.endswith("/")
            else:
                path = None
            translated.append(word)
            touched += filter(None, [path])
        return translated, touched

    def _translate_mv(self, words: list[str]) -> tuple[list[str], list[str]]:
        *rest, target = _with_target_last(words)
        translated, touched = self._translate(rest)
        path = self._path_of(target)
        comes_from_the_copy = any(map(self._path_of, translated))
        if path is None or comes_from_the_copy:
            return [*translated, target], touched
        if self._is_a_directory(path) and os.path.isdir(path):
            touched += [f"{path}/{os.path.basename(word.rstrip('/'))}" for word in translated]
        elif self._is_a_link(path) or self._may_be_made(path):
            touched.append(path)
        else:
            return [*translated, target], touched
        return [*translated, path + "/" * target.endswith("/")], touched

    def change(self, words: list[str]) -> int:
        # The links below a directory go with it. A delivery repeats that in the work tree.
        paths = map(self._path_of, words)
        moves_a_directory = self._tool != "mkdir" and any(map(self._is_a_directory, paths))
        if moves_a_directory:
            self._deliver()
        translated, touched = (self._translate_mv if self._tool == "mv" else self._translate)(words)
        status = self._run(translated)
        if moves_a_directory:
            self._deliver()
        self._update_links(touched)
        return status


def main(place: str, program: str, *words: str) -> int:
    copy, tool = Copy.at(place), os.path.basename(program)
    if copy is None or (tool in ("cp", "mv") and not words):
        return subprocess.call([program, *words], close_fds=False)
    call = _Call(copy, program)
    special = {"cp": call.copy, "find": call.find, "ln": call.link}
    run = special.get(tool, call.change if tool in _CHANGERS else call.read)
    try:
        return run(list(words))
    except OSError as error:
        print(f"tsq: cannot repeat this {tool} in the work tree: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
