"""Markdown tables, padded to be readable in a terminal."""

from collections.abc import Iterable, Sequence


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Format `rows` under `header` with left-aligned columns."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)
