"""An error's line on the terminal."""

import sys

from ..frontend.text import printable


def complain(message: str) -> None:
    print(f"dcformer: {printable(message)}", file=sys.stderr)
