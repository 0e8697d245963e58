"""The rows that a curiosity term measures, and what measuring them would change."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import wraps
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from rewardsmith.core.observations import take

Result = TypeVar("Result")


@dataclass(eq=False)
class Steps:
    """The transitions of one or more time steps, in time order.

    A method is written once, as if its memories changed as it read them. It asks for each change through
    `remember` or `learn`, which act at once on a rollout, and are put off while a single step is only scored.

    Attributes:
        first: Which rows start an episode.
        bounds: The row at which each time step starts, and then the number of rows.
        learning: Whether lifelong state is to change.
        deferred: The changes that were put off, or `None` to make each at once.
        training: Whether networks record gradients.
    """

    obs: Any
    action: Any
    next_obs: Any
    envs: np.ndarray
    first: np.ndarray
    bounds: np.ndarray
    learning: bool
    deferred: list[tuple[Callable[..., None], tuple[Any, ...]]] | None = None
    training: bool = False
    cache: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def unordered(cls, obs: Any, action: Any, next_obs: Any, envs: np.ndarray, training: bool = False) -> "Steps":
        """Return old transitions, taken out of their episodes. Measuring them changes nothing."""
        first, bounds = np.zeros(len(envs), bool), np.array([0, len(envs)])
        return cls(obs, action, next_obs, envs, first, bounds, learning=False, training=training)

    def __len__(self) -> int:
        return len(self.envs)

    def each(self) -> Iterator[slice]:
        """Yield the rows of each time step."""
        return (slice(*pair) for pair in pairwise(self.bounds.tolist()))

    def between(self, start: int, stop: int) -> "Steps":
        """Return the time steps from `start` up to `stop`."""
        bounds = self.bounds[start : stop + 1]
        rows = slice(bounds[0], bounds[-1])
        obs = None if self.obs is None else take(self.obs, rows)
        batches = obs, take(self.action, rows), take(self.next_obs, rows)
        return Steps(*batches, self.envs[rows], self.first[rows], bounds - bounds[0], self.learning)

    def remember(self, change: Callable[..., None], *arguments: Any) -> None:
        """Change episode state."""
        if self.deferred is None:
            change(*arguments)
        else:
            self.deferred.append((change, arguments))

    def learn(self, change: Callable[..., None], *arguments: Any) -> None:
        """Change lifelong state, unless the term is frozen."""
        if self.learning:
            self.remember(change, *arguments)


def once(method: Callable[[Any, Steps], Result]) -> Callable[[Any, Steps], Result]:
    """Compute a method once for each `Steps`, so that a bonus and its loss share one forward pass."""

    @wraps(method)
    def cached(owner: Any, steps: Steps) -> Result:
        key = id(owner), method.__name__
        if key not in steps.cache:
            steps.cache[key] = method(owner, steps)
        return steps.cache[key]

    return cached
