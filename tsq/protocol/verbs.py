"""The table of requests. Each verb has the type of its arguments and of its answer.

A client sends one with `ask(home, KILL({...}))`, and `daemon/requests/` has a handler for each.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Generic, TypeVar

    from tsq.protocol import messages as m

    Asked = TypeVar("Asked")
    Answer = TypeVar("Answer")
else:  # `tsq add` cannot afford to import `typing`.

    class _TakesTypes:
        def __class_getitem__(cls, types):
            return cls

    Generic, Asked, Answer = _TakesTypes, None, None


class Question(Generic[Answer]):
    """A verb with its arguments, ready to be asked."""

    def __init__(self, verb: str, arguments: object, changes: bool) -> None:
        self.verb, self.arguments, self.changes = verb, arguments, changes


class Verb(Generic[Asked, Answer]):
    def __init__(self, name: str, *, changes: bool = True, changes_jobs: bool = False) -> None:
        self.name = name
        # Such a request carries an id, so that the daemon does it once however often it is sent.
        self.changes = changes
        # The daemon first takes in every ending, as the client may have seen one, and then gives
        # the request a transaction of its own.
        self.changes_jobs = changes_jobs

    def __call__(self, arguments: Asked) -> Question[Answer]:
        return Question(self.name, arguments, self.changes)


ADD: Verb[m.Add, m.Added] = Verb("add")

EDIT: Verb[m.Edit, m.Edited] = Verb("edit", changes_jobs=True)
KILL: Verb[m.Kill, m.Changed] = Verb("kill", changes_jobs=True)
REQUEUE: Verb[m.Requeue, m.Changed] = Verb("requeue", changes_jobs=True)
RETRY: Verb[m.Retry, m.Changed] = Verb("retry", changes_jobs=True)
HOLD: Verb[m.Change, m.Changed] = Verb("hold", changes_jobs=True)
RELEASE: Verb[m.Change, m.Changed] = Verb("release", changes_jobs=True)
URGENT: Verb[m.Change, m.Changed] = Verb("urgent", changes_jobs=True)
SWAP: Verb[m.Selection, m.Nothing] = Verb("swap", changes_jobs=True)
REMOVE: Verb[m.Remove, m.Removed] = Verb("remove", changes_jobs=True)
STEER: Verb[m.Steer, m.Nothing] = Verb("steer", changes_jobs=True)

CONFIGURE: Verb[m.Configure, m.Nothing] = Verb("configure")
CONFIGURE_GROUP: Verb[m.ConfigureGroup, m.Nothing] = Verb("configure_group")
SWITCH_GPUS: Verb[m.SwitchGpus, m.Nothing] = Verb("switch_gpus")

GPUS: Verb[m.Gpus, m.GpuReport] = Verb("gpus", changes=False)
CLAIM: Verb[m.Claim, m.Claimed] = Verb("claim", changes=False)
PING: Verb[m.Nothing, m.Nothing] = Verb("ping", changes=False)
