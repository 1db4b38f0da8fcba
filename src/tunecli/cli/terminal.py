"""Lines and tables for people. All text is plain: nothing in it is read as markup."""

from collections.abc import Container, Iterable, Sequence
from typing import TextIO

from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from tunecli.cli.formatting import printable


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit with the status 1, which here says that a check failed."""
        raise BrokenPipeError


class Terminal:
    def __init__(self, stream: TextIO) -> None:
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
        self.console = _Console(file=stream, markup=False, highlight=False, emoji=False)
        if not self.console.is_terminal:  # A pipe has no width to wrap at.
            self.console.width = 10_000

    @property
    def is_unicode(self) -> bool:
        return self.console.encoding.startswith("utf")

    def line(self, text: str = "", style: str = "") -> None:
        self.console.print(Text(printable(text), style), soft_wrap=True)

    def fields(self, rows: Iterable[tuple[str, str]]) -> None:
        """Labels with their values, indented. Those without a value are left out."""
        table = Table.grid(padding=(0, 2))
        table.add_column(style="dim", no_wrap=True)
        table.add_column(overflow="fold")
        for label, value in rows:
            if value:
                table.add_row(f"  {label}", printable(value))
        self.print(table)

    def table(
        self, headings: Sequence[str], rows: Iterable[Sequence[str]], text: Container[int] = ()
    ) -> None:
        self.print(table_of(headings, rows, text))

    def print(self, table: Table) -> None:
        for segments in self.console.render_lines(table, pad=False):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            self.console.print(line, soft_wrap=True)


def table_of(
    headings: Sequence[str], rows: Iterable[Sequence[str]], text: Container[int] = ()
) -> Table:
    """Columns not in `text` hold numbers. A column with nothing in it is left out."""
    cells = [list(map(printable, row)) for row in rows]
    kept = [n for n in range(len(headings)) if any(row[n] for row in cells)]
    table = Table(box=None, pad_edge=False, header_style="bold", show_header=any(headings))
    for n in kept:
        justify: JustifyMethod = "left" if n in text else "right"
        table.add_column(headings[n], justify=justify, overflow="fold", no_wrap=n not in text)
    for row in cells:
        table.add_row(*(row[n] for n in kept))
    return table
