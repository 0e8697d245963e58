"""A finite Markov decision process, stored as outcome lists."""

from collections.abc import Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class MDP:
    """A finite model. Action `a` in state `s` has the outcomes `offsets[i]:offsets[i + 1]`, `i = s * n_actions + a`.

    Every pair has at least one outcome, and outcomes may share a next state. Nothing follows a terminated one.

    Attributes:
        n_actions: The number of actions, the same in every state.
        offsets: Where each pair's outcomes begin (int64).
        next_states: Each outcome's state (int32).
        probabilities: Each outcome's probability.
        rewards: Each outcome's reward.
        terminated: Whether each outcome ends the episode.
        start: The probability of starting in each state.
        observations: Each state's observation, for a model of an env.
        actions: Each action as the env takes it, for a model of an env.
    """

    n_actions: int
    offsets: np.ndarray
    next_states: np.ndarray
    probabilities: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    start: np.ndarray
    observations: Sequence[Any] | None = None
    actions: Sequence[Any] | None = None

    @property
    def n_states(self) -> int:
        return len(self.start)

    @staticmethod
    def from_env(env: Any, **options: Any) -> "MDP":
        """Build the model of a Gymnasium env, wrappers included, by stepping it.

        Takes the options of `rewardsmith.adapters.env_model.mdp_from_env`.
        """
        return resolve_name("rewardsmith.adapters.env_model:mdp_from_env")(env, **options)
