"""How much time and room a job may take, and how it tells of its progress."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

Progress = Callable[[str, float], None]
NO_TIME_LIMIT = 1e7  # seconds. It is finite, so that shares of it are numbers


@dataclass(frozen=True)
class Budget:
    """Limits that run from when the budget is made.

    Attributes:
        seconds: The time that the whole job has.
        max_states: How many states it may list.
        progress: Told what is happening, and what fraction of the time has gone.
        share: The part of `seconds` after which this stage must stop.
    """

    seconds: float
    max_states: int
    progress: Progress | None = None
    share: float = 1.0
    began: float = field(default_factory=time.time)

    @property
    def deadline(self) -> float:
        """When this stage must stop, as `time.time()` counts."""
        return self.began + self.share * self.seconds

    @property
    def gone(self) -> float:
        """The share of `seconds` that has passed."""
        return (time.time() - self.began) / self.seconds

    def until(self, share: float) -> "Budget":
        """Return the budget of a stage that must leave time for others."""
        return replace(self, share=share * self.share)

    def leaving(self, share: float) -> "Budget":
        """Return a budget with at least this share of `seconds` still to come, even if an earlier stage overran."""
        return replace(self, began=max(self.began, time.time() - (self.share - share) * self.seconds))

    def spent(self, stage: str) -> bool:
        """Report progress, and return whether time is up."""
        if self.progress:
            self.progress(stage, self.gone)
        return self.gone > self.share
