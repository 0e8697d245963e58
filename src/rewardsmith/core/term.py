"""The protocol that every reward term follows."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from rewardsmith.core.transitions import Transitions


class Term(ABC):
    """An addition to the reward, written on batches.

    An adapter calls `bind` once, `begin` for the envs that start an episode, and then for each step `score`
    followed by `update`. A step's batch holds each env at most once.

    Attributes:
        name: The term's key in `info["reward_terms"]`.
        keeps_optimal_policy: Whether adding the term provably leaves the best behaviour unchanged.
        gamma: The discount that this guarantee assumes, if it assumes one.
    """

    name: str = "term"
    keeps_optimal_policy: bool = False
    gamma: float | None = None

    def bind(self, observation_space: Any, action_space: Any, num_envs: int) -> None:  # noqa: B027
        """Prepare for `num_envs` envs that each have these Gymnasium spaces."""

    def begin(self, obs: Any, envs: np.ndarray) -> None:  # noqa: B027
        """Start an episode in each of `envs`, whose first observations are the batch `obs`."""

    @abstractmethod
    def score(self, batch: Transitions) -> np.ndarray:
        """Return each row's weighted bonus as float64. Scoring twice gives the same answer."""

    def update(self, batch: Transitions) -> None:  # noqa: B027
        """Move the term's own state past the batch that was just scored."""
