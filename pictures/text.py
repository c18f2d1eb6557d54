"""Users' text in a chart."""


def plain(text: str) -> str:
    """Matplotlib reads what lies between dollar signs as mathematics."""
    return "".join(filter(str.isprintable, text)).replace("$", r"\$")
