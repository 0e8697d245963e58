"""Methods that count visits, and need no networks.

- `Counts`: Count-based exploration (Strehl and Littman, 2008), with SimHash cells (Tang and others, 2017).
- `Recency`: The exploration bonus of Dyna-Q+ (Sutton, 1990).
"""

from dataclasses import dataclass

import numpy as np

from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.term import Weight
from rewardsmith.core.types import Space
from rewardsmith.terms.curiosity.base import Curiosity, Factor, check_size
from rewardsmith.terms.curiosity.memory.banks import LIFELONG_KEYS, CountTable, EpisodeVisits, recall_lifelong
from rewardsmith.terms.curiosity.memory.cells import Cells
from rewardsmith.terms.curiosity.steps import Timesteps

_MIXER = 0x5851F42D4C957F2D  # odd, so that multiplying by it maps no two keys to one


@dataclass(eq=False, kw_only=True)
class Counts(Curiosity):
    """Pays `weight / sqrt(N(s'))`, where N counts visits to the state reached, this one included.

    It can change the optimal policy, and needs no PyTorch. By default whole numbers and text count exactly, up to
    three real numbers fall in 20 bins each, and longer vectors and images go through SimHash with 32 bits.

    A number with no bounds is counted on an arcsinh scale around its first value, so true bounds explore better. N is
    taken as each step arrives, and the bonus is never normalised. There may be 1,024 `bits` or 100,000 `bins`.

    Args:
        episodic: Count within each env's episode, instead of over all envs and all time.
        bins: Cut each Box number's range into this many bins.
        bits: Count Box values by this many SimHash bits. More bits make smaller cells.
        exact: Count every distinct observation apart.
    """

    episodic: bool = False
    bins: int | None = None
    bits: int | None = None
    exact: bool = False
    name: str = "counts"

    def __post_init__(self) -> None:
        super().__post_init__()
        if [self.bins is not None, self.bits is not None, self.exact].count(True) > 1:
            raise RewardsmithError("bins, bits and exact are three ways to count. Give Counts at most one of them.")
        self.bins = None if self.bins is None else check_size(self.bins, "bins", 100_000)
        self.bits = None if self.bits is None else check_size(self.bits, "bits", 1024)
        self.reads_obs = self.episodic

    def _build(self, observation_space: Space, action_space: Space) -> None:
        self._cells = self._keep("cells", Cells(observation_space, self.seed, self.bins, self.bits, self.exact))
        self._counts = self._keep("tally", CountTable(1, LIFELONG_KEYS))

    def _open(self, num_envs: int) -> None:
        self._visits = EpisodeVisits(self._cells, num_envs)

    def _lifelong(self, steps: Timesteps) -> Factor:
        if self.episodic:
            return 1.0
        return 1 / np.sqrt(1 + recall_lifelong(self._counts, steps, self._cells.keys(steps.next_obs)))

    def _episodic(self, steps: Timesteps) -> Factor:
        return 1 / np.sqrt(self._visits(steps)) if self.episodic else 1.0


class Recency(Curiosity):
    """Pays `weight * sqrt(env steps since this action was last tried in this state)`, for a world that changes.

    An action that was never tried counts from the start of the run. Real-valued states and actions share cells as
    they do in `Counts`. It can change the optimal policy, never fades, and needs no PyTorch.

    Args:
        weight: Dyna-Q+'s κ: a number, or a function of the env steps taken so far.
        seed: As for `Curiosity`.
        name: The key in `info["reward_terms"]`.
    """

    name = "recency"

    def __init__(self, weight: Weight = 1e-3, *, seed: int = 0, name: str = "recency") -> None:
        super().__init__(weight, seed=seed, name=name)

    def _build(self, observation_space: Space, action_space: Space) -> None:
        self._states = self._keep("states", Cells(observation_space, self.seed))
        self._actions = self._keep("actions", Cells(action_space, self.seed))
        self._ages = self._keep("ages", _Ages())

    def _lifelong(self, steps: Timesteps) -> np.ndarray:
        pairs = self._states.keys(steps.obs) * _MIXER + self._actions.keys(steps.action)
        return np.sqrt(recall_lifelong(self._ages, steps, pairs))


class _Ages(CountTable):
    """How many env steps ago each key was written."""

    def __init__(self) -> None:
        super().__init__(1, LIFELONG_KEYS)
        self._now = 0

    def read(self, items: np.ndarray, banks: np.ndarray) -> np.ndarray:
        return self._now + 1 - super().read(items, banks)

    def write(self, items: np.ndarray, banks: np.ndarray) -> None:
        self._now += len(items)
        super().write(items, banks)

    def _written(self, old: int) -> int:
        return self._now

    def restore(self, state: list[np.ndarray]) -> None:
        super().restore(state)
        self._now = int(state[0][1].max(initial=0))
