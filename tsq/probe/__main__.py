"""The probe: a process that scans the cards each time the daemon writes a line to its stdin.

A question is the arguments of `Session.scan` as JSON. The probe answers with lines of JSON, the
last of which is the scan. It names each card before it touches it, so that the daemon knows which
one made it hang or crash.
"""

import json
import os
import signal
import sys
from typing import Any

from tsq.core.gpu.cards import Scan
from tsq.linux.process import die_with_parent, set_name
from tsq.probe.nvml import Session

_STDOUT, _STDERR = 1, 2


def _as_json(scan: Scan) -> dict[str, Any]:
    cards = []
    for reading in scan.cards:
        processes = [process._asdict() for process in reading.processes]
        cards.append(reading._asdict() | {"processes": processes})
    return scan._asdict() | {"cards": cards}


def main() -> None:
    set_name("tsq-probe")
    die_with_parent()
    # If the daemon has died already, the first answer ends this process.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # The driver's libraries may print, and must not do so into the answers.
    answers = os.fdopen(os.dup(_STDOUT), "w", buffering=1)
    os.dup2(_STDERR, _STDOUT)

    def say(**message: object) -> None:
        answers.write(json.dumps(message) + "\n")

    session = Session(say)
    for question in sys.stdin:
        scan = session.scan(**json.loads(question))
        say(snapshot=_as_json(scan))
        if session.is_spent:
            return


if __name__ == "__main__":
    main()
