"""Puts an edited reward on a `Simulator`."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.observations import flat_features
from rewardsmith.core.types import Batch
from rewardsmith.fix.paying.reward import TERM_NAME, EditedReward, Memory
from rewardsmith.fix.paying.signals import StepSignal, StepSource, observed_in_many
from rewardsmith.sim.protocol import BatchStep, Simulator, States
from rewardsmith.terms.fitted import numbers_of


class _EditedStates(NamedTuple):
    inner: States
    memory: Memory
    time: np.ndarray


class _SimulatedStep(StepSource):
    xp = np

    def __init__(self, names: Sequence[str], actions: Batch, step: BatchStep) -> None:
        self._names, self._actions, self._observations = names, actions, step.observations
        self.terms = np.asarray(step.rewards, float)
        self.reward, self.terminated = self.terms.sum(axis=1), np.asarray(step.terminated, bool)

    def logged(self, signal: StepSignal) -> np.ndarray:
        return self.terms[:, self._names.index(signal.path[-1])]

    def observed(self, signal: StepSignal) -> np.ndarray:
        return signal.of_observations(self._numbers)

    def action(self, index: int) -> np.ndarray:
        return flat_features(self._actions)[:, index]

    @cached_property
    def _numbers(self) -> np.ndarray:
        return numbers_of(self._observations)


class EditedSimulator:
    """A simulator with one more term, `"fix"`: the edited reward less its own. Its states hold the edits' memory."""

    def __init__(self, simulator: Simulator, reward: EditedReward) -> None:
        self._simulator, self._reward, self._names = simulator, reward, list(simulator.term_names)
        for name, signal in reward.signals.items():
            if signal.source in ("computed", "success", "inner") or not set(signal.path[-1:]) <= set(self._names):
                raise RewardsmithError(
                    f"This fix reads {name!r}, and the simulator's terms are: {', '.join(self._names)}. Wrap the "
                    "simulator that was audited."
                )
        self.observation_space, self.action_space = simulator.observation_space, simulator.action_space
        self.term_names: Sequence[str] = [*self._names, TERM_NAME]
        self.time_limit = simulator.time_limit
        self.step_seconds = getattr(simulator, "step_seconds", None)
        self.observation_names = getattr(simulator, "observation_names", ())
        self.reseed = self._reseeded if getattr(simulator, "reseed", None) else None

    def reset(self, seeds: Sequence[int]) -> tuple[States, Batch]:
        inner, observations = self._simulator.reset(seeds)
        memory = self._reward.begin(np.zeros(len(seeds)), observed_in_many(self._reward.signals, observations))
        return _EditedStates(inner, memory, np.zeros(len(seeds), int)), observations

    def step(self, states: States, actions: Batch) -> BatchStep:
        step = self._simulator.step(states.inner, actions)
        source, time = _SimulatedStep(self._names, actions, step), states.time + 1
        values, truncated = source.read(self._reward.signals), time == (self.time_limit or -1)
        memory, change = self._reward.step(np, states.memory, values, source.terminated, truncated)
        rewards = np.column_stack([source.terms, change + np.zeros(len(time))])
        return step._replace(states=_EditedStates(step.states, memory, time), rewards=rewards)

    def select(self, states: States, rows: np.ndarray) -> States:
        memory = tuple(cell[rows] for cell in states.memory)
        return _EditedStates(self._simulator.select(states.inner, rows), memory, states.time[rows])

    def _reseeded(self, states: States, seeds: Sequence[int]) -> States:
        return states._replace(inner=self._simulator.reseed(states.inner, seeds))  # type: ignore[attr-defined]
