"""What the front end says on stderr."""

import os
import sys

from tsq.core.errors import TsqError
from tsq.core.text import inert


class Refusal(TsqError):
    def __init__(self, text: str) -> None:
        super().__init__(f"Error in the request: {text}")


def warn(text: str) -> None:
    print(f"{os.path.basename(sys.argv[0])}: {inert(text)}", file=sys.stderr)
