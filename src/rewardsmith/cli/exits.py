"""How a command ends: what it prints, what it keeps off standard output, and its exit code."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from rewardsmith.compare.result import Comparison
    from rewardsmith.core.record import Record
    from rewardsmith.core.report import Report

MISTAKE = 2
INTERRUPTED = 130
_BY_VERDICT = {"safe": 0, "unrefuted": 0, "unsafe": 1, "inconclusive": 3}


def print_report(report: "Record | Comparison", as_json: bool) -> None:
    from rewardsmith.report.terminal import print_out, show
    from rewardsmith.report.views import document_of

    if as_json:
        print_out(report.to_json())
    else:
        show(document_of(report, for_page=False))


def exit_for(report: "Report") -> typer.Exit:
    """Return the exit of any audit. An exploit counts even if the audit was interrupted."""
    is_cut_short = report.finding("interrupted") is not None and report.verdict != "unsafe"
    return typer.Exit(INTERRUPTED if is_cut_short else _BY_VERDICT[report.verdict])


@contextmanager
def prints_to_stderr() -> Iterator[None]:
    """Send whatever the user's code prints, from Python, C or a child process, to stderr."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
