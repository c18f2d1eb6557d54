"""Text from users and bundles, made safe to print, to store and to compare."""

import os
import re


def printable(text: str) -> str:
    """Control characters, and bytes of a file name that are not text, are written as their escapes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def stored_path(path: str | os.PathLike[str]) -> str:
    """JSON and Parquet hold only UTF-8, so other bytes of a name become `\\xNN`."""
    return os.fsencode(path).decode(errors="backslashreplace")


def real_path(stored: str) -> str:
    """The inverse of `stored_path`."""
    return os.fsdecode(
        re.sub(rb"\\x([89a-f][0-9a-f])", lambda match: bytes.fromhex(match[1].decode()), stored.encode())
    )


def loosely(name: str) -> str:
    """In any case, and with `_` or `-` for spaces."""
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").split())
