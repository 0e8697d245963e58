"""Self-supervised exploration via disagreement (Pathak and others, 2019)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rewardsmith.core.errors import check_count
from rewardsmith.terms.curiosity.learned import Learned
from rewardsmith.terms.curiosity.models import ForwardEnsemble
from rewardsmith.terms.curiosity.steps import Steps

if TYPE_CHECKING:
    from rewardsmith.terms.curiosity.networks import Networks


@dataclass(eq=False, kw_only=True)
class Disagreement(Learned):
    """Pays the variance of an ensemble's predictions of `φ(s')` from `φ(s)` and the action, for a fixed random φ.

    It can change the optimal policy. See `Learned` for the other arguments.

    Args:
        members: The size of the ensemble. Every member trains on every batch, on a sample of its own.
    """

    members: int = 5
    name: str = "disagreement"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.members = check_count(self.members, "members", minimum=2)

    def _assemble(self, networks: Networks) -> None:
        self._model = self._keep("samples", ForwardEnsemble(networks, self.members, self.seed))

    def _lifelong(self, steps: Steps) -> np.ndarray:
        predictions = self._model.predictions(steps)
        predictions -= predictions.mean(axis=0)
        return np.vecdot(predictions, predictions).mean(axis=0) / predictions.shape[2]
