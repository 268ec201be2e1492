"""Plain text in aligned columns."""

from collections.abc import Collection, Sequence

from rich.cells import cell_len


def escape_control_characters(text: str) -> str:
    """Return `text` with escape sequences for its control characters, so that a terminal does not interpret them."""
    return "".join(
        character if character.isprintable() or character == "\n" else ascii(character)[1:-1] for character in text
    )


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def format_columns(rows: Sequence[Sequence[object]], right_aligned_columns: Collection[int] = ()) -> str:
    """Return `rows` as a table. The columns whose indices are in `right_aligned_columns` are right-aligned."""
    text_rows = [[escape_control_characters(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*text_rows, strict=True)]

    def pad_cell(column_index: int, cell: str) -> str:
        padding = " " * (widths[column_index] - cell_len(cell))
        return padding + cell if column_index in right_aligned_columns else cell + padding

    lines = []
    for row in text_rows:
        cells = [pad_cell(column_index, cell) for column_index, cell in enumerate(row)]
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)
