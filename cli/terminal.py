"""An error's line on the terminal."""

import sys

from ..common.text import printable


def complain(message: str) -> None:
    print(f"dcformer: {printable(message)}", file=sys.stderr)
