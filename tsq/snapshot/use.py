"""What a runner does to a copy before its job starts there, and after it has ended."""

import os
import time
from collections.abc import Iterable

from tsq.snapshot import links
from tsq.snapshot.copy import Contents, Copy, Ledger
from tsq.snapshot.delivery import Delivery, replace_with_links


def _note_links(copy: Copy, ledger: Ledger) -> Ledger:
    """Note the links as they are now, so that a job's deleting one can be told later."""
    linked_at = time.time_ns()
    return ledger._replace(links=list(copy.contents().links), linked_at=linked_at)


def _forget_what_is_missing(copy: Copy, contents: Contents, ledger: Ledger) -> None:
    """Take no file for deleted by a job if it was gone before. A cleaner may have been there."""
    copied = {copy.root + name for name in copy.manifest.untracked}
    missing = copied - contents.files.keys() - set(ledger.given_up)
    ledger.given_up.extend(path for path in missing if not copy.is_the_users(path))
    for path in ledger.delivered.keys() - contents.files.keys():
        del ledger.delivered[path]


def enter(
    copy: Copy, job: int, parents: list[Copy] | None, appended_to: Iterable[str]
) -> list[str]:
    """Let a job see the work tree's data as it is now. Return notes for its user.

    `parents` are the snapshots of the jobs that it waits for, or None if it waits for none.
    `appended_to` are files to which its shell will add lines, as the jobs of other snapshots may.
    """
    with copy.locked():
        ledger = copy.read_ledger()
        delivery = Delivery(copy, ledger)
        try:
            # What other jobs have changed so far must not be taken for the new state.
            if ledger.running:
                delivery.run()
            contents = copy.contents()
            _forget_what_is_missing(copy, contents, ledger)
            links.drop_dead_links(copy, contents)
            if parents is not None:
                links.give_up_outdated(copy, contents, ledger, parents)
            links.link_new_names(copy, contents.directories, set(ledger.given_up))
            for path in appended_to:
                directory = os.path.dirname(path)
                is_in_both = directory in contents.directories and os.path.isdir(directory)
                if is_in_both and not (os.path.lexists(path) or copy.name_of(path)):
                    copy.link(path)
            ledger = _note_links(copy, ledger._replace(running=sorted({*ledger.running, job})))
        finally:
            copy.write_ledger(ledger)
    return delivery.notes


def deliver(copy: Copy, leaving: int | None) -> list[str]:
    """Take what jobs have written to the work tree, and return notes for the user.

    `leaving` is a job that has ended.
    """
    if not os.path.isdir(copy.tree):
        return []
    with copy.locked():
        ledger = copy.read_ledger()
        ledger = ledger._replace(running=[job for job in ledger.running if job != leaving])
        delivery = Delivery(copy, ledger)
        began_at = time.time_ns()
        try:
            delivery.run()
            ledger = ledger._replace(linked_at=began_at)
            if not ledger.running:
                replace_with_links(copy, ledger)
        finally:
            copy.write_ledger(ledger)
    return delivery.notes
