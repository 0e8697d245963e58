"""A document in the terminal, and the progress bar that every command shares."""

import io
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table as RichTable
from rich.text import Text

from rewardsmith.core.errors import RewardsmithError
from rewardsmith.report.document import Block, Code, Document, Lines, Paragraph, Pictures, Table

_VERDICT_COLOURS = {"unsafe": "red", "safe": "green", "unrefuted": "yellow", "inconclusive": "yellow"}
_STYLES = {"plain": "", "faint": "dim", "good": "green", "bad": "red"}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PIPE_WIDTH = 100


def show(document: Document, stderr: bool = False) -> None:
    """Print a document. A file or a pipe gets the text that `print(record)` gives."""
    screen = _console(stderr=stderr)
    if screen.is_terminal:
        screen.print(_rendered(document), crop=False)
    else:
        print_out(plain_text(document), stderr)


def print_out(text: str, stderr: bool = False) -> None:
    """Print a command's result. If its reader has left, as `head` does, the command still ends as it would have."""
    stream = sys.stderr if stderr else sys.stdout
    try:
        print(text, file=stream, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python would try again as it exits
        if not isinstance(error, BrokenPipeError):
            raise RewardsmithError(f"Cannot write the output: {error.strerror}. Send it elsewhere.") from error


def plain_text(document: Document) -> str:
    """Return a document as text without colour."""
    text = io.StringIO()
    _console(file=text, width=_PIPE_WIDTH, color_system=None).print(_rendered(document), crop=False)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Yield a function `(what is happening, fraction done)` that draws a bar on stderr, if that is a terminal."""
    screen = _console(stderr=True)
    if not screen.is_terminal:  # even a disabled bar ends with an empty line
        yield lambda stage, fraction: None
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=screen, transient=True) as progress:
        bar = progress.add_task("Starting", total=1)
        yield lambda stage, fraction: progress.update(bar, description=stage, completed=min(fraction, 0.99))


def _rendered(document: Document) -> RenderableType:
    top = _text(document.headline, "bold")
    if document.verdict:
        top = Text.assemble((document.verdict.upper(), f"bold {_VERDICT_COLOURS[document.verdict]}"), "  ", top)
    parts: list[RenderableType] = [top] if document.headline else []
    for section in document.sections:
        for block in section.blocks:
            if isinstance(block, Code):  # flush left and unbroken, to be pasted
                parts += ["", Text(_text(block.text).plain, overflow="ignore", no_wrap=True)]
            elif not isinstance(block, Pictures):
                parts.append(Padding(_block(block), (1, 0, 0, 2), expand=False))
    return Group(*parts)


def _block(block: Block) -> RenderableType:
    if isinstance(block, Paragraph):
        return _text(block.text, _STYLES[block.tone])
    if isinstance(block, Lines):
        grid = RichTable.grid(padding=(0, 1))
        grid.add_column(style="dim", min_width=8)
        grid.add_column(overflow="fold")
        for label, text in block.pairs:
            grid.add_row(_text(label), _text(text))
        return grid
    assert isinstance(block, Table)
    table = RichTable(box=None, header_style="dim", pad_edge=False)
    for heading in block.headings:
        table.add_column(_text(heading), overflow="fold")
    for number, row in enumerate(block.rows):
        table.add_row(*map(_text, row), style=_STYLES[block.tones[number]] if block.tones else None)
    return table


def _text(text: str, style: str = "") -> Text:
    """Return a user's text with no control character that a terminal would obey."""
    return Text(_CONTROL.sub(lambda match: repr(match[0])[1:-1], text), style)


def _console(**options: Any) -> Console:
    """Return a console that prints users' text as it is, never as markup."""
    return Console(markup=False, emoji=False, highlight=False, **options)
