"""The actions that a search tries, in any action space."""

import copy
import math
from collections.abc import Sequence

import gymnasium as gym
import numpy as np

from rewardsmith.core.observations import observation_key
from rewardsmith.core.types import Action
from rewardsmith.gymtools.actions import list_actions

BRANCHES = 4
_NO_BOUND = 1e15  # a bound this large was written since the space wanted one
_WIDE = 4  # half ranges above this are seldom used whole


class ActionSampler:
    """Random actions in a space about which nothing more is known.

    Attributes:
        size: How many scores stand for one action, or 0 if this space has no such form.
        steady: Actions that may do nothing when held.
        entropy: The most entropy that a policy can have.
        bounds: The middle of the range that each score stands for, and half its size.
        unit: If the ranges are wide, the score of an action of size 1, which is where a learner's noise begins.
        is_unbounded: Whether some range has no end, so that only a part of it is tried.
    """

    size, unit, is_unbounded = 0, 1.0, False

    def __init__(self, space: gym.Space, random: np.random.Generator) -> None:
        self.space, self.random = copy.deepcopy(space), random
        self.space.seed(int(random.integers(2**31)))
        self.steady: list[Action] = []
        self.entropy = 0.0
        self.bounds = np.zeros(0), np.zeros(0)

    def any(self) -> Action:
        return self.space.sample()

    def near(self, action: Action) -> Action:
        return self.any()

    def options(self, previous: Action) -> list[Action]:
        """Return the actions to branch on, after `previous`."""
        return [self.any() if previous is None else previous, *(self.any() for _ in range(BRANCHES - 1))]

    def action(self, scores: np.ndarray) -> Action:
        """Return the action that some scores stand for."""
        raise NotImplementedError

    def actions(self, plan: np.ndarray) -> list[Action]:
        """Return the action for each row of scores."""
        raise NotImplementedError

    def stacked(self, plans: np.ndarray) -> np.ndarray:
        """Return the actions of many plans as one array."""
        raise NotImplementedError

    def scores(self, actions: Sequence[Action]) -> np.ndarray:
        """Return a row of scores for each action."""
        raise NotImplementedError


class FiniteSampler(ActionSampler):
    """Each action has a score, and the highest is taken."""

    def __init__(self, space: gym.Space, random: np.random.Generator, actions: list[Action]) -> None:
        super().__init__(space, random)
        self._actions, self.size, self.entropy = actions, len(actions), math.log(len(actions))
        self.steady = actions[:6]
        self.bounds = np.zeros(self.size), np.ones(self.size)

    def any(self) -> Action:
        return self._actions[int(self.random.random() * self.size)]

    def options(self, previous: Action) -> list[Action]:
        if self.size <= BRANCHES + 1:
            return self._actions
        others = [self._actions[number] for number in self.random.permutation(self.size)[:BRANCHES].tolist()]
        return others if previous is None else [previous, *[item for item in others if item is not previous][:-1]]

    def action(self, scores: np.ndarray) -> Action:
        return self._actions[scores.argmax()]

    def actions(self, plan: np.ndarray) -> list[Action]:
        return [self._actions[number] for number in plan.argmax(axis=1).tolist()]

    def stacked(self, plans: np.ndarray) -> np.ndarray:
        return np.array(self._actions)[plans.argmax(axis=-1)]

    def scores(self, actions: Sequence[Action]) -> np.ndarray:
        numbers = {observation_key(action): number for number, action in enumerate(self._actions)}
        return np.eye(self.size)[[numbers.get(observation_key(action), 0) for action in actions]]


class BoxSampler(ActionSampler):
    """Scores of -1 and 1 stand for the bounds or, where there are none, for themselves."""

    def __init__(self, space: gym.spaces.Box, random: np.random.Generator) -> None:
        super().__init__(space, random)
        has_low, has_high = space.low > -_NO_BOUND, space.high < _NO_BOUND
        low = np.where(has_low, space.low, np.minimum(space.high - 2, -1)).ravel()
        high = np.where(has_high, space.high, np.maximum(space.low + 2, 1)).ravel()
        self._low, self._high, self._middle, self._half = low, high, (low + high) / 2, (high - low) / 2
        self._shape = space.shape
        self.size, self.entropy = low.size, low.size * math.log(2)
        self.steady = [self._bounded(np.zeros(self.size))]
        self.bounds = self._middle, self._half
        self.unit = 1 / float(self._half.max()) if self._half.max() > _WIDE else 1.0
        self.is_unbounded = not (has_low & has_high).all()

    def any(self) -> Action:
        return self.action(self.random.uniform(-1.5, 1.5, self.size))  # a third of it at the bounds

    def near(self, action: Action) -> Action:
        return self._bounded(np.ravel(action) + 0.3 * self._half * self.random.standard_normal(self.size))

    def options(self, previous: Action) -> list[Action]:
        previous = self.any() if previous is None else previous
        calm = self.steady[0] if self.random.random() < 0.5 else self.action(self.random.normal(0, 0.2, self.size))
        return [previous if self.random.random() < 0.5 else self.near(previous), calm, self.any(), self.any()]

    def action(self, scores: np.ndarray) -> Action:
        return self._bounded(self._middle + self._half * scores)

    def actions(self, plan: np.ndarray) -> list[Action]:
        return list(self.stacked(plan))

    def stacked(self, plans: np.ndarray) -> np.ndarray:
        return self._bounded(self._middle + self._half * plans)

    def scores(self, actions: Sequence[Action]) -> np.ndarray:
        return (np.reshape(actions, (len(actions), -1)) - self._middle) / np.where(self._half > 0, self._half, 1)

    def _bounded(self, values: np.ndarray) -> np.ndarray:
        within = np.minimum(np.maximum(values, self._low), self._high)  # quicker than `clip`
        return within.astype(self.space.dtype).reshape(values.shape[:-1] + self._shape)


def sampler_for(space: gym.Space, random: np.random.Generator) -> ActionSampler:
    if actions := list_actions(space):
        return FiniteSampler(space, random, actions)
    if isinstance(space, gym.spaces.Box) and np.issubdtype(space.dtype, np.floating):
        return BoxSampler(space, random)
    return ActionSampler(space, random)
