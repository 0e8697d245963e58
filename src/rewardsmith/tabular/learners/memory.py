"""Which row of a learner's tables each observation has, and what a row holds before any learning."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.observations import copied, leaves, observation_key
from rewardsmith.tabular.learners.tables import Tables

MAX_PAIRS = 50_000_000
_ENOUGH_TO_JUDGE = 2000  # distinct observations

Filler = Callable[[Tables, Any, Sequence[Any]], None]
"""Writes the starting content of some rows, given the tables, the rows and their observations."""


class Memory:
    """A learner's tables, and the observations of their rows.

    Args:
        observations: Each state's observation, or None if rows are added as observations are met.
        actions: Each action, as the env takes it.
        seed: Seeds the tables' generator.
    """

    def __init__(self, observations: Sequence[Any] | None, actions: Sequence[Any], seed: int) -> None:
        self.numbered = observations is not None
        self.observations: Any = [] if observations is None else observations
        self.actions = actions
        self._check_size(len(self.observations))
        self.tables = Tables.blank(len(self.observations), len(actions), seed)
        self._fillers: list[Filler] = []
        self._rows: dict[Hashable, int] = {}
        self._repeats = 0

    def row(self, obs: Any) -> int:
        """Return an observation's row, which is filled when it is first met."""
        row = self._rows.get(key := observation_key(obs))
        if row is not None:
            self._repeats += 1
            return row
        row = self._rows[key] = self._find_row(obs, key) if self.numbered else self._add_row(obs)
        for fill in self._fillers:
            fill(self.tables, [row], [obs])
        return row

    def on_new_row(self, fill: Filler) -> None:
        """Have `fill` called for each row when its observation is first met."""
        self._fillers.append(fill)

    def _find_row(self, obs: Any, key: Hashable) -> int:
        if isinstance(self.observations, range):
            if np.ndim(obs) == 0 and np.asarray(obs).item() in self.observations:
                return self.observations.index(int(obs))
        elif not self._rows:
            self._rows = {observation_key(known): row for row, known in enumerate(self.observations)}
            if len(self._rows) < len(self.observations):
                self._rows = {}
                raise RewardsmithError(
                    "Several states of this model share one observation, so an observation does not say how to act. "
                    "Read `policy` by state, or learn on the env itself."
                )
            if key in self._rows:
                return self._rows[key]
        raise RewardsmithError(f"The observation {obs!r} is outside the space or model that the learner was given.")

    def _add_row(self, obs: Any) -> int:
        rows = len(self.observations) + 1
        self._check_size(rows)
        if rows == _ENOUGH_TO_JUDGE and self._repeats < rows / 10 and _has_fractions(obs):
            raise RewardsmithError(
                "The observations are continuous and hardly ever repeat, so a table cannot learn from them. "
                "Wrap the env in gymnasium.wrappers.DiscretizeObservation, or use a neural learner such as 'ppo'."
            )
        self.observations.append(copied(obs))
        self.tables = self.tables.with_rows(q=rows, states=rows, pairs=rows)
        return rows - 1

    def _check_size(self, n_states: int) -> None:
        if n_states * len(self.actions) > MAX_PAIRS:
            raise RewardsmithError(
                f"{n_states:,} states with {len(self.actions):,} actions pass the limit of {MAX_PAIRS:,} table "
                "entries. Coarsen the observation, or use a neural learner."
            )


def _has_fractions(obs: Any) -> bool:
    arrays = (np.asarray(leaf) for _, leaf in leaves(obs))
    return any(array.dtype.kind == "f" and (array != array.round()).any() for array in arrays)
