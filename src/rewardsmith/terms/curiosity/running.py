"""Running averages over time steps."""

import numpy as np

from rewardsmith.terms.curiosity.steps import Steps


class RunningMean:
    """The mean of every value so far."""

    def __init__(self) -> None:
        self._total = self._count = 0.0

    def __call__(self, values: np.ndarray, steps: Steps, counts: np.ndarray | None = None) -> np.ndarray | float:
        """Return the mean as of each row's time step, that step included. A value may be a sum of `counts` others."""
        if self._count and not steps.learning:
            return self._total / self._count
        if len(steps.bounds) == 2:  # one time step, as in every call from an env
            state = self._total + values.sum().item(), self._count + (len(values) if counts is None else counts.sum())
            steps.learn(self.restore, state)
            return state[0] / state[1]
        ends = steps.bounds[1:]
        totals = self._total + values.cumsum(dtype=np.float64)[ends - 1]
        sizes = self._count + (ends if counts is None else counts.cumsum()[ends - 1])
        steps.learn(self.restore, (totals[-1], sizes[-1]))
        return (totals / sizes).repeat(ends - steps.bounds[:-1])

    def state(self) -> tuple[float, float]:
        return self._total, self._count

    def restore(self, state: tuple[float, float]) -> None:
        self._total, self._count = map(float, state)


def ratio(values: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
    """Return `values / scale`, with 0 wherever the scale is 0."""
    if isinstance(scale, float):
        return values / (scale or np.inf)
    return values / np.where(scale > 0, scale, np.inf)
