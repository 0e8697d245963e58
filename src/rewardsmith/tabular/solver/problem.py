"""One task on a layout, and the Bellman update that judges a guess at its values."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rewardsmith.tabular.solver.layout import EPSILON, OutcomeLists, magnitude
from rewardsmith.tabular.solver.soft import choose, prior_rows, soft_sweep


@dataclass(frozen=True)
class Update:
    """The Bellman update of the values `before`.

    Attributes:
        residual: The largest change of any value.
        round_off: A bound on the update's rounding error.
    """

    before: np.ndarray
    q: np.ndarray
    values: np.ndarray
    policy: np.ndarray
    residual: float
    round_off: float


@dataclass(frozen=True)
class BellmanProblem:
    """What to solve, in the layout's numbering.

    Attributes:
        rewards: Expected rewards, with minus infinity at barred actions.
        tolerance: The error in the values that is accepted.
        check: Sees each policy before Newton's method evaluates it, and may raise.
    """

    layout: OutcomeLists
    rewards: np.ndarray
    gamma: float
    tolerance: float
    beta: float | None = None
    prior: np.ndarray | None = None
    check: Callable[[Update], None] = lambda _: None

    def update(self, before: np.ndarray) -> Update:
        q = self.layout.back_up(self.rewards, self.gamma, before)
        values, policy = choose(q, self.beta, self.prior)
        round_off = self.layout.round_off(before)
        if self.beta is not None:  # the soft maximum also rounds in proportion to the action values that it mixes
            mixed = np.abs(q, where=policy > 0, out=np.zeros_like(q)) * policy
            round_off += (self.layout.widest + q.shape[1] + 8) * EPSILON * magnitude(np.einsum("sa->s", mixed))
        return Update(before, q, values, policy, magnitude(values - before[:-1]), round_off)

    def sweep(self, values: np.ndarray, backwards: bool) -> None:
        """Update every state's value in turn."""
        layout = self.layout
        if self.beta is None:
            layout.sweep(self.rewards, self.gamma, values, backwards)
        else:
            softness = prior_rows(self.prior, layout.n_actions), self.beta, np.empty((2, layout.n_actions))
            soft_sweep(layout.lists, self.rewards, self.gamma, values, *layout.span(backwards), *softness)

    def target(self, round_off: float) -> float:
        """Return the residual that proves the tolerance, or failing that the least that rounding allows."""
        return max(self.tolerance * (1 - self.gamma) - round_off, round_off)

    def settled(self, update: Update) -> bool:
        return not update.residual > self.target(update.round_off)

    def lower_bound(self) -> np.ndarray:
        """Return values that no Bellman update lowers. Sweeps from there follow the news from the ends."""
        values = np.full(self.layout.n_states + 1, min(choose(self.rewards)[0].min(), 0.0) / (1 - self.gamma))
        values[-1] = 0
        return values
