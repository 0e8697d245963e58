"""A model's dynamics, arranged for the kernels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rewardsmith.tabular.mdp import MDP
from rewardsmith.tabular.solver import kernels
from rewardsmith.tabular.solver.kernels import kernel
from rewardsmith.tabular.solver.ordering import order_states

EPSILON = float(np.finfo(np.float64).eps)


@dataclass(frozen=True, eq=False)
class Layout:
    """Outcome lists in which every ending leads to one extra state. A value vector ends with that state's 0.

    Attributes:
        order: The model's number for each state here, unless they are the same.
        acyclic: Whether each state leads only to itself, to lower numbers and to the end.
    """

    n_actions: int
    offsets: np.ndarray
    successors: np.ndarray
    probabilities: np.ndarray
    order: np.ndarray | None = None
    acyclic: bool = False

    @property
    def n_states(self) -> int:
        return (len(self.offsets) - 1) // self.n_actions

    @property
    def deterministic(self) -> bool:
        return len(self.successors) == len(self.offsets) - 1

    @property
    def lists(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.offsets, self.successors, self.probabilities

    @cached_property
    def widest(self) -> int:
        """The most outcomes that any action has."""
        return 1 if self.deterministic else int(np.diff(self.offsets).max())

    @cached_property
    def longest_episode(self) -> float:
        """A bound on the mean length of an episode under any policy, where one sweep gives it."""
        if not self.acyclic:
            return np.inf
        steps = np.zeros(self.n_states + 1)
        kernels.sweep(*self.lists, np.ones((self.n_states, self.n_actions)), 1.0, steps, False)
        return float(steps.max())

    def inward(self, table: np.ndarray) -> np.ndarray:
        """Renumber a table's rows from the model's states to these."""
        return table if self.order is None else table.take(self.order, axis=0)

    def outward(self, table: np.ndarray) -> np.ndarray:
        """Renumber a table's rows from these states to the model's."""
        return table if self.order is None else table.take(self._ranks, axis=0)

    def back_up(self, rewards: np.ndarray, gamma: float, values: np.ndarray) -> np.ndarray:
        """Return the action values of one step followed by `values`."""
        q = np.empty(rewards.shape)
        kernels.back_up(*self.lists, rewards.ravel(), gamma, values, q.ravel())
        return q

    def round_off(self, values: np.ndarray) -> float:
        """Bound the rounding error of one Bellman update of `values`, at the actions that set the result."""
        return (self.widest + 4) * EPSILON * magnitude(values)

    def chain(self, policy: np.ndarray) -> "Layout":
        """Return the one-action layout of following `policy`: an action for each state, or probabilities."""
        if policy.ndim == 2:
            weights = np.repeat(policy.ravel(), np.diff(self.offsets.view(np.int64)))
            return Layout(1, self.offsets[:: self.n_actions].copy(), self.successors, self.probabilities * weights)
        rows = np.arange(0, len(self.offsets) - 1, self.n_actions) + policy
        room = min(self.widest * len(rows), len(self.successors))
        offsets, successors, weights = np.zeros(len(rows) + 1, np.uint64), np.empty(room, np.uint32), np.empty(room)
        kernels.gather_rows(*self.lists, rows, offsets, successors, weights)
        return Layout(1, offsets, successors[: offsets[-1]], weights[: offsets[-1]])

    @cached_property
    def _ranks(self) -> np.ndarray:
        return _inverse(self.order)[:-1]


def magnitude(values: np.ndarray) -> float:
    """Return the largest absolute entry, without a temporary array."""
    return float(max(values.max(), -values.min()))


def plain_layout(mdp: MDP) -> Layout:
    """Return the model under its own numbering, sharing its arrays where no outcome ends an episode."""
    successors = mdp.next_states.view(np.uint32)
    if mdp.terminated.any():
        successors = np.where(mdp.terminated, np.uint32(mdp.n_states), successors)
    return Layout(mdp.n_actions, mdp.offsets.view(np.uint64), successors, mdp.probabilities)


def ordered_layout(mdp: MDP) -> Layout:
    """Return the model renumbered for Gauss-Seidel sweeps. It is worked out once for all rewards."""
    if "layout" not in mdp._analyses:
        mdp._analyses["layout"] = _reorder(plain_layout(mdp))
    return mdp._analyses["layout"]


def _reorder(plain: Layout) -> Layout:
    order, acyclic = order_states(plain.offsets[:: plain.n_actions].copy(), plain.successors)
    ranks = _inverse(order)
    if plain.deterministic:
        successors = ranks.take(plain.successors.reshape(-1, plain.n_actions).take(order, axis=0).ravel())
        return Layout(plain.n_actions, plain.offsets, successors, plain.probabilities, order, acyclic)
    offsets, successors, probabilities = map(np.zeros_like, plain.lists)
    _renumber(*plain.lists, plain.n_actions, order, ranks, offsets, successors, probabilities)
    return Layout(plain.n_actions, offsets, successors, probabilities, order, acyclic)


def _inverse(order: np.ndarray) -> np.ndarray:
    """Return each state's position in `order`, and the end's."""
    ranks = np.full(len(order) + 1, len(order), np.uint32)
    ranks[order] = np.arange(len(order), dtype=np.uint32)
    return ranks


@kernel
def _renumber(
    offsets: np.ndarray,
    successors: np.ndarray,
    probabilities: np.ndarray,
    n_actions: int,
    order: np.ndarray,
    ranks: np.ndarray,
    new_offsets: np.ndarray,
    new_successors: np.ndarray,
    new_probabilities: np.ndarray,
) -> None:
    filled = 0
    for state in range(len(order)):
        for action in range(n_actions):
            row = order[state] * n_actions + action
            for outcome in range(offsets[row], offsets[row + 1]):
                new_successors[filled] = ranks[successors[outcome]]
                new_probabilities[filled] = probabilities[outcome]
                filled += 1
            new_offsets[state * n_actions + action + 1] = filled
