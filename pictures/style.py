"""What the charts share: their colours, and how they show users' text."""

BLUE, PALE_BLUE, ORANGE, GREY, PALE_GREY = "#1f66c1", "#8db8ea", "#e0a23c", "#7d8590", "#b9bec6"


def plain(text: str) -> str:
    """Matplotlib reads what lies between dollar signs as mathematics."""
    return "".join(filter(str.isprintable, text)).replace("$", r"\$")
