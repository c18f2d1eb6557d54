"""Tables, and their Markdown."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..common.text import printable


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    names: int = 1  # how many columns, from the left, hold words and not figures


def figure(value: float | None, form: str) -> str:
    return "–" if value is None else format(value, form)


def markdown(parts: Iterable[Table | str]) -> str:
    """Markdown whose columns line up, so that it reads as well in a terminal as in a page."""
    return "\n\n".join(printable(part) if isinstance(part, str) else _lined_up(part) for part in parts)


def _lined_up(table: Table) -> str:
    cells = [[printable(cell).replace("|", "\\|") for cell in row] for row in (table.columns, *table.rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width if n < table.names else "-" * (width - 1) + ":" for n, width in enumerate(widths)])
    lines = (
        " | ".join(f"{cell:{'<' if n < table.names else '>'}{widths[n]}}" for n, cell in enumerate(row))
        for row in cells
    )
    return f"{printable(table.title)}\n\n" + "\n".join(f"| {line} |" for line in lines)
