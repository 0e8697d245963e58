"""Step counters: numbers that move by the same amount at every step, whatever the agent does."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rewardsmith.sim.gym.heap.places import Place, PlaceName
from rewardsmith.sim.gym.heap.tracker import Tracker
from rewardsmith.sim.gym.tracing import NUMBERS


class Clock:
    """One live step counter, met at the start of an episode."""

    def __init__(self, place: Place, tick: float) -> None:
        self.place, self.tick = place, tick
        self._readings = [place.get()]

    def at(self, time: int) -> Any:
        """Return the reading after `time` steps. Floats are summed as the env sums them, round-off included."""
        readings = self._readings
        if type(self.tick) is int:
            return readings[0] + time * self.tick
        while len(readings) <= time:
            readings.append(readings[-1] + self.tick)
        return readings[time]

    def set(self, time: int) -> None:
        self.place.set(self.at(time))


def clocks_of(tracker: Tracker, ticks: Mapping[PlaceName, float]) -> list[Clock]:
    """Return the counters of an env that has just been reset."""
    places = [place for place in tracker.episode.variables if place.name in ticks]
    return [Clock(place, ticks[place.name]) for place in places if type(place.get()) in NUMBERS]


def period_of(seen: np.ndarray) -> int | None:
    """Return after how many rows the rows repeat, if they vary and do so at least twice over."""
    if len(seen) < 2 or not np.ptp(seen, axis=0).any():
        return None
    round_off = 1e-5 * np.ptp(seen, axis=0)
    returns = np.flatnonzero((np.abs(seen[1 : len(seen) // 2 + 1] - seen[0]) <= round_off).all(axis=1)) + 1
    return next((int(lag) for lag in returns if (np.abs(seen[lag:] - seen[:-lag]) <= round_off).all()), None)
