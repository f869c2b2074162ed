"""Answers each line of stdin, which names the cards to skip, with a scan.

It names each card before it touches it, so that the daemon knows which one hung or crashed it.
"""

import json
import os
import signal
import sys

from tsq.linux.process import die_with_parent, set_name
from tsq.probe.nvml import Session


def main() -> None:
    set_name("tsq-probe")
    die_with_parent()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # In case it has died already.
    # The driver's libraries may print, and must not do so into the answers.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    def say(**message: object) -> None:
        answers.write(json.dumps(message) + "\n")

    session = Session(say)
    for line in sys.stdin:
        scan = session.scan(**json.loads(line))
        cards = [
            card._asdict() | {"processes": [each._asdict() for each in card.processes]}
            for card in scan.cards
        ]
        # A released daemon may be reading, so the key keeps its first name.
        say(snapshot=scan._asdict() | {"cards": cards})
        if session.is_spent:
            return


if __name__ == "__main__":
    main()
