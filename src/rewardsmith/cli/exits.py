"""Exit codes, and the standard output that a command keeps for its result."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

UNSAFE = 1
MISTAKE = 2
INTERRUPTED = 130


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
