"""The entry points of `tsq-ts` and `tsq-tsp`."""

import os
import sys

from tsq.console import run_command
from tsq.core.text import inert
from tsq.ts import arguments
from tsq.ts.actions import perform
from tsq.ts.spool import Spool
from tsq.ts.submit import submit
from tsq.version import __version__

_FAILURE = 255
_HELP = """\
usage: {program} [ACTION] | [-nfEmB] [-L LABEL] [-N SLOTS] [-d | -D ID] CMD...
Actions (ID may be left out at the end of the line):
  -l          list (the default)      -s ID   print its state
  -t ID       follow its log's end    -w ID   wait for it
  -c ID       follow its whole log    -k ID   send it SIGTERM
  -o ID       print its log's path    -r ID   remove it
  -p ID       print its pid           -u ID   move it forward
  -i ID       describe it             -U A-B  swap two jobs
  -S N        get or set the slots    -C      clear finished jobs
  -K          start a fresh queue     --home  print the tsq queue's directory
{dialect}See man tsq-ts."""
_FORK_HELP = """\
GPUs: -G N asks for some, -g LIST for these, and a last -g lists who has which.
Also: -W IDS, -O NAME, -T, -R, -q, -a ID, -F ID, -M json|tab
"""


def _run(fork: bool) -> int:
    call = arguments.parse(sys.argv[1:], fork)
    if call.action == "-h":
        program = os.path.basename(sys.argv[0])
        print(_HELP.format(program=program, dialect=_FORK_HELP if fork else ""))
        return 0
    if call.action == "-V":
        print(f"tsq {__version__}\nspeaking task-spooler {'2.0, the GPU fork' if fork else '1.0'}")
        return 0
    if call.action == "add":
        return submit(call, Spool())
    return perform(call, Spool())


def _fail(error: Exception) -> int:
    print(inert(str(error)), file=sys.stderr)
    return _FAILURE


def fork() -> int:
    """Run `tsq-ts`, which speaks the dialect of task-spooler's GPU fork."""
    return run_command(lambda: _run(fork=True), _fail)


def debian() -> int:
    """Run `tsq-tsp`, which speaks the dialect of Debian's task-spooler."""
    return run_command(lambda: _run(fork=False), _fail)
