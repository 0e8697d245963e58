"""Watches an enumeration grow, and gives it up as soon as it shows that it will not end."""

import pickle
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from rewardsmith.core.budget import NO_TIME_LIMIT, Budget
from rewardsmith.core.observations import flat_features, observation_key, stack
from rewardsmith.gymtools.actions import count_values
from rewardsmith.sim.enumeration import NotEnumerable
from rewardsmith.sim.gym.enumeration.assumptions import AssumptionFailed
from rewardsmith.sim.gym.enumeration.instrumented_env import InstrumentedEnv
from rewardsmith.sim.gym.enumeration.outcomes import End, Outcomes, snapshot_of
from rewardsmith.sim.gym.heap.freezer import Kept

_FIRST_REVIEW = 2048  # states
_MANY_STATES = 16_000
_VERY_MANY_STATES = 50_000
_MANY_STEPS = 100_000
_FULL_STATE_STEPS = 30_000  # beyond which the full state is taken not to fit
_STATES_PER_OBSERVATION = 30  # beyond which they are mostly the memory of an episode
_LONG_SHARE = 0.2  # of the time
_WIDE_FRONTIER = 0.1  # of the states; in a maze or on a plane it is far less
_MEMORY = 1.2e9
_UNTIMED_SECONDS = 20  # of estimated work, after which states that still multiply are given up if no clock will end it
_SECONDS_PER_OUTCOME = 5e-5  # to keep it, beyond the env's step
_SLOW_STEP = 1e-3  # estimated seconds, at which it could take minutes to reach the first review
_SECONDS_PER_BYTE = 1e-8  # of a snapshot, to save and restore it


class EnumerationLimits:
    """Judges a graph by its `states` and their `observations`, which the graph goes on adding to."""

    def __init__(
        self, env: InstrumentedEnv, outcomes: Outcomes, budget: Budget, states: list[Any], observations: list[Any]
    ) -> None:
        self._env, self._outcomes, self._budget = env, outcomes, budget
        self._states, self._observations = states, observations
        self._reviewed, self._next_draws_check = 0, env.steps + _MANY_STEPS
        self._room, self._most_waiting = budget.max_states, 0
        self._remembers: str | None = None
        possible = count_values(env.runner.env.observation_space)
        self._promised = possible if possible <= budget.max_states else 0

    def check(self, expanded: int, outcomes: int, actions: int) -> str | None:
        """With so many states expanded into so many outcomes, return why the rest will take long, if it will.

        Raises:
            NotEnumerable: If it cannot be finished.
        """
        env, count = self._env, len(self._states)
        if env.assumptions.full_state and env.steps > _FULL_STATE_STEPS:
            env.assumptions.full_state = env.assumptions.every_time = False
            raise AssumptionFailed
        if env.steps > env.assumptions.max_steps:
            raise NotEnumerable(f"its states were still multiplying at {count:,}")
        due = count >= max(_FIRST_REVIEW, 3 * self._reviewed)
        if due or not expanded:
            self._measure_room(actions)
        if not expanded and env.assumptions.profile.seldom_repeats and self._is_slow():
            raise NotEnumerable("its states seldom repeat, and are slow to list")
        if due:
            self._reviewed = count
            self._review(outcomes)
        if env.steps > self._next_draws_check:
            self._next_draws_check *= 2
            is_random = outcomes > expanded * actions
            hidden = is_random and min(count, _MANY_STATES) > 2 * self._distinct_observations()
            if hidden or (self._outcomes.sampled and env.steps > 2 * _MANY_STEPS):
                raise NotEnumerable("its random steps are too many to follow one by one")
        if count > self._room:
            raise NotEnumerable(self._remembers or f"it has more than {self._room:,} states")
        if self._budget.spent(f"Enumerating states: {count:,}"):
            raise NotEnumerable(self._remembers or f"time ran out after {count:,} states")
        if self._far_from_done(count - expanded):
            reason = self._remembers or f"its states were still multiplying at {count:,}"
            work = env.steps * (env.assumptions.profile.step_seconds + _SECONDS_PER_OUTCOME)
            if self._budget.seconds >= NO_TIME_LIMIT and work > _UNTIMED_SECONDS:
                raise NotEnumerable(reason)
            return reason
        return self._remembers

    def _measure_room(self, actions: int) -> None:
        size = 400 + 60 * actions + 2 * len(pickle.dumps(self._observations[-1])) + _size(self._states[-1])
        self._room = min(self._budget.max_states, int(_MEMORY / size))

    def _is_slow(self) -> bool:
        return self._env.assumptions.profile.step_seconds + _SECONDS_PER_BYTE * _size(self._states[-1]) > _SLOW_STEP

    def _review(self, outcomes: int) -> None:
        """Make the costly checks."""
        self._env.check(thoroughly=True)
        count = len(self._states)
        if count >= 0.6 * outcomes and self._looks_continuous():  # few steps lead to a known state
            raise NotEnumerable("its states are continuous")
        if not _MANY_STATES < count < _VERY_MANY_STATES or self._env.assumptions.timed:
            return
        if _STATES_PER_OBSERVATION * self._distinct_observations() < _MANY_STATES:
            self._remembers = f"it remembers too much of each episode, most of it in {self._most_varied()!r}"
            if self._env.assumptions.strict and self._env.assumptions.converted:
                raise NotEnumerable(self._remembers)

    def _far_from_done(self, waiting: int) -> bool:
        self._most_waiting = max(self._most_waiting, waiting)
        count = len(self._states)
        exploding = self._reviewed > _MANY_STATES and waiting > _WIDE_FRONTIER * count
        long = exploding or count > _VERY_MANY_STATES or self._budget.gone > _LONG_SHARE
        return long and count > self._promised and waiting > 0.9 * self._most_waiting

    def _most_varied(self) -> str:
        """Return the name of the variable that takes the most values."""
        snapshots: list[Sequence[Hashable]] = [
            snapshot_of(state) for state in self._states[::7] if type(state) is not End
        ]
        places = self._env.tracker.saver.places
        counts = [len({snapshot[number] for snapshot in snapshots}) for number in range(len(places))]
        return places[int(np.argmax(counts))].name.key

    def _distinct_observations(self) -> int:
        return len(set(map(observation_key, self._observations[:_MANY_STATES])))

    def _looks_continuous(self) -> bool:
        """Return whether some fraction that is observed hardly ever repeats."""
        features = flat_features(stack(self._observations[-1000:]))
        features = features[:, (features != features.round()).any(axis=0)]
        return any(len(np.unique(column)) > 300 for column in features.T)


def _size(frozen: Any) -> int:
    """Return about how many bytes a snapshot takes."""
    if type(frozen) is Kept:
        return 56 + _size(frozen.key)
    if isinstance(frozen, tuple | frozenset):
        return 56 + sum(map(_size, frozen))
    return 48 + len(frozen) if isinstance(frozen, bytes) else 12
