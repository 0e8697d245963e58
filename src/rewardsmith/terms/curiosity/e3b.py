"""Exploration via elliptical episodic bonuses (Henaff and others, 2022)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rewardsmith.core.errors import check_range
from rewardsmith.terms.curiosity.feature_memories import Ellipses
from rewardsmith.terms.curiosity.learned import Learned
from rewardsmith.terms.curiosity.models import InverseDynamics
from rewardsmith.terms.curiosity.steps import Steps

if TYPE_CHECKING:
    from rewardsmith.terms.curiosity.networks import Networks


@dataclass(eq=False, kw_only=True)
class E3B(Learned):
    """Pays `φ(s')ᵀ C⁻¹ φ(s')`, where `C = ridge * I + Σ φ φᵀ` over the episode's earlier states.

    φ is learned by inverse dynamics. It can change the optimal policy. See `Learned` for the other arguments.

    Args:
        ridge: The regulariser λ.
    """

    ridge: float = 0.1
    learning_rate: float = 3e-4
    name: str = "e3b"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.ridge = check_range(self.ridge, "ridge", above=True)

    def _assemble(self, networks: Networks) -> None:
        self._model = InverseDynamics(networks)

    def _open(self, num_envs: int) -> None:
        self._episode = Ellipses(num_envs, self._model.phi.width, self.ridge)

    def _episodic(self, steps: Steps) -> np.ndarray:
        return self._model.recall(self._episode, steps)
