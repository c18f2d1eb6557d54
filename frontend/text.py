"""Text from users and bundles, made safe to print."""


def printable(text: str) -> str:
    """Control characters, and bytes of a file name that are not text, are written as their escapes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
