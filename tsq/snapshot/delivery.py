"""Takes what jobs have written in a copy to the work tree, where it would be without a snapshot.

Other jobs may be running in the copy, so nothing is taken out of it until the last has ended. A
new file gets a second name in the work tree where that is possible, and is copied otherwise.
"""

import contextlib
import filecmp
import itertools
import os
import shutil
import stat
import subprocess
from collections.abc import Iterator

from tsq.linux import files
from tsq.snapshot.copy import Contents, Copy, Delivered, Ledger, is_within, stamp

_PIECE = 1 << 20


def _free_name(path: str, label: str) -> str:
    """Return a name beside this one that nothing has, as in `model.older.pt`."""
    stem, extension = os.path.splitext(path)
    labels = (f"{label}{number}" if number > 1 else label for number in itertools.count(1))
    names = (f"{stem}.{each}{extension}" for each in labels)
    return next(name for name in names if not os.path.lexists(name))


def _born_at(path: str) -> int:
    """Return when a file was made, or 0 if that is not known. Python's own `stat` cannot tell."""
    with contextlib.suppress(OSError, ValueError):
        printed = subprocess.run(["stat", "--format=%.9W", path], capture_output=True).stdout
        return int(printed.replace(b".", b"").replace(b",", b""))
    return 0


def _begin_alike(one: str, other: str, size: int) -> bool:
    with open(one, "rb") as first, open(other, "rb") as second:
        for start in range(0, size, _PIECE):
            length = min(_PIECE, size - start)
            if first.read(length) != second.read(length):
                return False
    return True


def _files_below(directory: str) -> Iterator[str]:
    for parent, subdirectories, names in os.walk(directory):
        yield from (f"{parent}/{name}" for name in names)
        yield from filter(os.path.islink, (f"{parent}/{name}" for name in subdirectories))


class Delivery:
    """One pass over a copy. It changes the ledger as it goes, and may raise OSError."""

    def __init__(self, copy: Copy, ledger: Ledger) -> None:
        self._copy, self._ledger = copy, ledger
        self._given_up = set(ledger.given_up)
        self.notes: list[str] = []  # On files that could not simply take their place.

    def _shown(self, path: str) -> str:
        return os.path.relpath(path, self._copy.root)

    def _to_the_attic(self, path: str) -> None:
        place = self._copy.attic + path
        place = _free_name(place, "again") if os.path.lexists(place) else place
        os.makedirs(os.path.dirname(place), exist_ok=True)
        shutil.move(path, place)
        self.notes.append(f"the job replaced {self._shown(path)}, and the old one is {place}")

    # What jobs have done to tsq's links, they meant to do to what those lead to.

    def _repeat_moves(self, contents: Contents) -> set[str]:
        """Rename or copy in the work tree as jobs did with links. Return the paths moved away."""
        moved = {path: origin for path, origin in contents.links.items() if path != origin}
        staged: dict[str, str] = {}
        left: dict[str, str] = {}  # Where each origin that is moved away is meanwhile.
        # In two steps, since `b` may have gone to `c` and then `a` to `b`.
        for path, origin in moved.items():
            source = left.get(origin, origin)
            if os.path.lexists(source):
                staged[path] = _free_name(origin, "tsq-moving")
                if contents.links.get(origin) != origin and origin not in left:
                    os.rename(origin, staged[path])
                    left[origin] = staged[path]
                elif os.path.isdir(source):
                    shutil.copytree(source, staged[path], symlinks=True)
                else:
                    shutil.copy2(source, staged[path])
        for path, source in staged.items():
            if os.path.lexists(path):
                self._to_the_attic(path)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            shutil.move(source, path)
            os.unlink(self._copy.inside(path))
            self._copy.link(path)
            contents.links[path] = path
        return set(left)

    def _repeat_deletion(self, path: str) -> None:
        """Clear away what a link led to, but for what others have put there since."""
        # It was deleted after it was last seen, and after what has taken its place was made.
        deleted_after = max(self._ledger.linked_at, _born_at(self._copy.inside(path)))
        if os.path.islink(path) or not os.path.isdir(path):
            inside = self._copy.inside(path)
            is_saved_anew = os.path.isfile(inside) or os.path.islink(inside)
            if os.lstat(path).st_ctime_ns < deleted_after:
                (os.unlink if is_saved_anew else self._to_the_attic)(path)
            return
        below = list(_files_below(path))
        older = [each for each in below if os.lstat(each).st_ctime_ns < deleted_after]
        if not below:
            shutil.rmtree(path)
        for each in [path] if older and older == below else older:
            self._to_the_attic(each)

    def _repeat_changes_to_links(self, contents: Contents) -> None:
        moved_away = self._repeat_moves(contents)
        for path in set(self._ledger.links) - contents.links.keys() - moved_away:
            is_replaced = os.path.lexists(self._copy.inside(path))
            if os.path.lexists(path) and (is_replaced or is_within(path, self._copy.root)):
                self._repeat_deletion(path)
        self._ledger.links[:] = contents.links

    # Files

    def _put(self, path: str, destination: str) -> None:
        """Give the work tree this file of the copy, so that a reader sees all of it or none."""
        source = self._copy.inside(path)
        os.makedirs(os.path.dirname(destination), exist_ok=True)
        arriving = _free_name(destination, "tsq-arriving")
        try:
            if os.path.islink(source):
                os.symlink(self._copy.outside(os.readlink(source)), arriving)
            elif self._copy.is_the_users(path):  # With one file, later edits would reach the copy.
                shutil.copy2(source, arriving)
            else:
                try:
                    os.link(source, arriving)
                except OSError:  # The queue is on another filesystem.
                    shutil.copy2(source, arriving)
            os.rename(arriving, destination)
        finally:
            files.remove(arriving)

    def _append(self, path: str, start: int, end: int) -> None:
        with open(self._copy.inside(path), "rb") as source, open(path, "ab") as destination:
            source.seek(start)
            for at in range(start, end, _PIECE):
                destination.write(source.read(min(_PIECE, end - at)))

    def _last_known(self, path: str) -> Delivered | None:
        """Return how this file stood on both sides, when it was last delivered or was copied."""
        if path in self._ledger.delivered:
            return self._ledger.delivered[path]
        name = None if path in self._given_up else self._copy.name_of(path)
        if name in self._copy.manifest.rewritten:  # What tsq put in it must never replace it.
            return None
        original = self._copy.manifest.originals.get(name or "")
        return Delivered(original, path, original) if original else None

    def _has_only_grown(self, path: str, size: int, last: Delivered) -> bool:
        """Return whether jobs have added to the end of a file, as the work tree's has too."""
        old_size = last.written[0]
        if last.to != path or not 0 < old_size < size or not os.path.isfile(path):
            return False
        return last.is_appended_to or _begin_alike(self._copy.inside(path), path, old_size)

    def _settle_clash(self, path: str, status: os.stat_result) -> str:
        """Keep both versions of a file that two have changed. Return where the job's goes."""
        is_newer = status.st_mtime_ns >= os.lstat(path).st_mtime_ns
        if self._copy.is_the_users(path) or not is_newer or os.path.isdir(path):
            beside = _free_name(path, "snapshot")
            kept = f"the job's version is {self._shown(beside)}"
            destination = beside
        else:
            beside = _free_name(path, "older")
            os.rename(path, beside)
            kept = f"the other version is {self._shown(beside)}"
            destination = path
        self.notes.append(f"{self._shown(path)} was also changed in the work tree, so {kept}")
        return destination

    def _deliver_file(self, path: str, status: os.stat_result) -> None:
        last = self._last_known(path)
        destination = last.to if last else path
        source = self._copy.inside(path)
        is_appended_to = False
        is_plain = stat.S_ISREG(status.st_mode)
        if not os.path.lexists(destination):
            self._put(path, destination)
        elif os.path.samestat(status, os.lstat(destination)):
            pass  # They are one file.
        elif (last and last.is_untouched) or (not is_plain and os.path.islink(destination)):
            self._put(path, destination)
        elif is_plain and os.path.isfile(destination) and filecmp.cmp(source, destination, False):
            pass
        elif is_plain and last and self._has_only_grown(path, status.st_size, last):
            self._append(path, last.written[0], status.st_size)
            is_appended_to = True
        else:
            destination = self._settle_clash(path, status)
            self._put(path, destination)
        arrived = os.lstat(destination)
        shared_inode = status.st_ino if os.path.samestat(status, arrived) else None
        self._ledger.written[destination] = stamp(arrived)
        self._ledger.delivered[path] = Delivered(
            stamp(status), destination, stamp(arrived), is_appended_to, shared_inode
        )

    def _remove_emptied(self, directory: str) -> None:
        with contextlib.suppress(OSError):
            while not os.path.lexists(self._copy.inside(directory)):
                os.rmdir(directory)
                directory = os.path.dirname(directory)

    def _repeat_removals(self, contents: Contents) -> None:
        """Remove the outputs that jobs have since deleted or renamed, such as old checkpoints."""
        copied = (self._copy.root + name for name in self._copy.manifest.untracked)
        outputs = {*self._ledger.delivered, *(set(copied) - self._given_up)}
        for path in outputs - contents.files.keys():
            last = self._last_known(path)
            if self._copy.is_the_users(path) or last is None:
                continue
            if path not in contents.links and last.is_untouched:
                os.unlink(last.to)
                self._remove_emptied(os.path.dirname(last.to))
            self._ledger.delivered.pop(path, None)
            if self._copy.name_of(path):
                self._ledger.given_up.append(path)

    def _deliver_directories(self, contents: Contents) -> None:
        made = self._ledger.made_directories
        for path in sorted(set(made) - set(contents.directories), reverse=True):
            made.remove(path)
            with contextlib.suppress(OSError):
                os.rmdir(path)
        known = {*made, *self._copy.original_directories}
        for path in contents.directories:
            if path not in known:
                os.makedirs(path, exist_ok=True)
                made.append(path)

    def run(self) -> None:
        contents = self._copy.contents()
        self._repeat_changes_to_links(contents)
        self._repeat_removals(contents)
        self._deliver_directories(contents)
        for path, status in contents.files.items():
            last = self._ledger.delivered.get(path)
            is_delivered = last is not None and list(last.written) == stamp(status)
            if not (is_delivered or self._copy.is_as_copied(path, status)):
                try:
                    with self._copy.delivering(path):
                        self._deliver_file(path, status)
                except FileNotFoundError:
                    if os.path.lexists(self._copy.inside(path)):
                        raise  # Otherwise it was a temporary file of another job.


def replace_with_links(copy: Copy, ledger: Ledger) -> None:
    """Take the delivered outputs out of a copy in which no job runs, and link to them."""
    outputs = [path for path in ledger.delivered if not copy.is_the_users(path)]
    for path in outputs:
        files.remove(copy.inside(path))
        del ledger.delivered[path]
        if copy.name_of(path):
            ledger.given_up.append(path)
    made = set(ledger.made_directories)
    ledger.made_directories.clear()
    topmost = [path for path in (*outputs, *made) if os.path.dirname(path).rstrip("/") not in made]
    for path in topmost:
        if path in made:
            shutil.rmtree(copy.inside(path), ignore_errors=True)  # It follows no link.
        if os.path.lexists(path):
            copy.link(path)
