"""Terminal output that every command shares."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn


def console(stderr: bool = False) -> Console:
    """Return a console that prints users' text as it is, never as markup."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def plain_text(view: RenderableType) -> str:
    """Return a view as text without colour."""
    text = io.StringIO()
    Console(file=text, width=100, markup=False, emoji=False, highlight=False, color_system=None).print(view)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Yield a function `(what is happening, fraction done)` that draws a bar on stderr, if that is a terminal."""
    screen = console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal) as progress:
        bar = progress.add_task("Starting", total=1)
        yield lambda stage, fraction: progress.update(bar, description=stage, completed=min(fraction, 0.99))
