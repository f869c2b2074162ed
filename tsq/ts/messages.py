"""Words the front end's errors and warnings as task-spooler does."""

import os
import sys

from tsq.core.errors import TsqError
from tsq.core.text import inert


class Refusal(TsqError):
    """An error that task-spooler's server would have sent."""

    def __init__(self, text: str) -> None:
        super().__init__(f"Error in the request: {text}")


def warn(text: str) -> None:
    print(f"{os.path.basename(sys.argv[0])}: {inert(text)}", file=sys.stderr)
