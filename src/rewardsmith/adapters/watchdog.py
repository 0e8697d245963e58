"""Turns an env call that never returns, or that ends the process, into an error."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from rewardsmith.adapters.runner import Runner
from rewardsmith.adapters.sources import describe_error
from rewardsmith.core.budget import Budget
from rewardsmith.core.errors import RewardsmithError

_TICK = 0.5


class _Stuck(BaseException):
    """Passes through the `except Exception` of the env's code and of ours."""


@contextmanager
def supervised(budget: Budget) -> Iterator[None]:
    """Raise a `RewardsmithError` if the env hangs or calls `sys.exit`, whose code 0 would read as a pass."""
    try:
        with _no_hangs(budget):
            yield
    except SystemExit as error:
        raise RewardsmithError(
            f"The env tried to end the process: {describe_error(error)} End the episode instead."
        ) from error


@contextmanager
def _no_hangs(budget: Budget) -> Iterator[None]:
    """Raise if one `reset` or `step` takes a quarter of the budget. It needs the main thread's alarm signal."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not (on_main_thread and hasattr(signal, "SIGALRM") and signal.getsignal(signal.SIGALRM) == signal.SIG_DFL):
        yield
        return
    call: FrameType | None = None
    since, seconds = 0.0, max(2.0, budget.seconds / 4)

    def look(_: int, frame: FrameType | None) -> None:
        nonlocal call, since
        while frame and not (
            frame.f_code.co_name in ("step", "reset") and isinstance(frame.f_locals.get("self"), Runner)
        ):
            frame = frame.f_back
        if frame is None or frame is not call:
            call, since = frame, time.monotonic()
        elif time.monotonic() - since > seconds:
            raise _Stuck(f"one call to {frame.f_code.co_name} has run for {seconds:g} s")

    signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, _TICK, _TICK)
    try:
        yield
    except _Stuck as stuck:
        raise RewardsmithError(
            f"The env hangs: {describe_error(stuck).removeprefix('_Stuck: ')} Make that call return or, if the env "
            "is only slow, allow more with seconds= (--seconds)."
        ) from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
