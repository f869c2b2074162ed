"""Runs until the daemon closes the pipe on which it names the jobs that could start now."""

import json
import os
import select
import sys
import time

from tsq.client import connection
from tsq.core.errors import TsqError
from tsq.home.paths import Home
from tsq.linux.process import set_name
from tsq.protocol import verbs
from tsq.search.steering import Steering

_SHORTEST_PAUSE = 0.2
_PAUSE_FOR_A_SECOND_OF_WORK = 20


def main() -> None:
    set_name("tsq-search")
    home, orders = Home(), int(sys.argv[1])
    steering = Steering(home)
    wanted: list[int] = []
    unread, pause = b"", 0.0
    while True:
        if select.select([orders], [], [], pause)[0]:
            if not (data := os.read(orders, 1 << 16)):
                return
            *lines, unread = (unread + data).split(b"\n")
            wanted = json.loads(lines[-1]) if lines else wanted
        began = time.process_time()
        stops = steering.stops()
        pause = max(_SHORTEST_PAUSE, _PAUSE_FOR_A_SECOND_OF_WORK * (time.process_time() - began))
        choices = steering.choices(wanted)
        if choices or stops:
            # Unlike `ask`, this never starts a daemon that someone has just stopped.
            request = connection.encode(verbs.STEER({"choices": choices, "stops": stops}), None)
            try:
                connection.exchange(home, request, connection.PATIENCE, lambda: True)
            except connection.OlderDaemon:
                raise
            except TsqError:
                time.sleep(1)  # The disk is full, or the daemon has gone. It is decided anew.


main()
