"""Tables as plain text."""

from collections.abc import Collection, Sequence


def aligned(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> str:
    """Cells must already be one printable line each. `right` holds the numbers of the columns of figures."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def padded(number: int, cell: str) -> str:
        return cell.rjust(widths[number]) if number in right else cell.ljust(widths[number])

    return "\n".join("  ".join(padded(*each) for each in enumerate(row)).rstrip() for row in rows)
