"""A finite Markov decision process, stored as outcome lists."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from rewardsmith.core.errors import RewardsmithError, check_count, check_gamma
from rewardsmith.core.types import Action, Obs
from rewardsmith.tabular.arrays import TransitionTable, fields_from_arrays
from rewardsmith.tabular.checks import as_numbers, check_distributions, check_shape, check_sums, check_table, place

if TYPE_CHECKING:
    from rewardsmith.gymtools.sources import EnvSource

ROW_SUM_ERROR = 1e-12  # rows that are further than this from summing to 1 are rescaled
_OUTCOME_TYPES = {"next_states": np.int32, "probabilities": np.float64, "rewards": np.float64, "terminated": np.bool_}


@dataclass(frozen=True, eq=False, repr=False)
class MDP:
    """A finite model. Action `a` in state `s` has the outcomes `offsets[i]:offsets[i + 1]`, `i = s * n_actions + a`.

    Every pair has at least one outcome, and outcomes may share a next state. Nothing follows a terminated one.
    The solver remembers a model's structure, so do not write to its arrays.

    Attributes:
        n_actions: The number of actions, the same in every state.
        offsets: Where each pair's outcomes begin (int64).
        next_states: Each outcome's state (int32).
        probabilities: Each outcome's probability.
        rewards: Each outcome's reward.
        terminated: Whether each outcome ends the episode.
        start: The probability of starting in each state.
        observations: Each state's observation. By default it is the state's number.
        actions: Each action as the env takes it. By default it is the action's number.
        terminal: Which states only mark an episode's end; by default none. They pay nothing under any reward.
    """

    n_actions: int
    offsets: np.ndarray
    next_states: np.ndarray
    probabilities: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    start: np.ndarray
    observations: Sequence[Obs] = ()
    actions: Sequence[Action] = ()
    terminal: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=bool))
    _analyses: dict[str, Any] = field(default_factory=dict, init=False)  # shared by `with_rewards`

    def __post_init__(self) -> None:
        fields = vars(self)
        fields["n_actions"] = check_count(self.n_actions, "n_actions")
        fields["start"] = check_distributions(self.start, "start", (np.size(self.start),))
        for name, dtype in {"offsets": np.int64, **_OUTCOME_TYPES}.items():
            fields[name] = np.require(fields[name], dtype, ["C", "W"])
        fields["terminal"] = np.asarray(self.terminal if len(self.terminal) else np.zeros(self.n_states), dtype=bool)
        fields["observations"] = self.observations if len(self.observations) else range(self.n_states)
        fields["actions"] = self.actions if len(self.actions) else range(self.n_actions)
        self._check_lengths()
        outside = self.next_states.view(np.uint32) >= self.n_states  # a negative number is then a huge one
        self._refuse(outside, f"leads outside the {self.n_states} states. Number them from 0")
        self._check_probabilities()
        self._check_rewards()

    if not TYPE_CHECKING:  # which would then accept any attribute

        def __getattr__(self, name: str) -> np.ndarray:
            """Spread (S, A) rewards over the outcomes only on demand: it takes a third of a model's memory."""
            if name != "rewards":
                raise AttributeError(f"An MDP has no attribute {name!r}")
            return vars(self).setdefault(name, self.per_outcome(self.expected_rewards))

    def __repr__(self) -> str:
        return f"MDP({self.n_states} states, {self.n_actions} actions, {len(self.next_states)} outcomes)"

    @staticmethod
    def from_env(env: "EnvSource", **options: Any) -> "MDP":
        """Build the model of a Gymnasium env, wrappers included, by stepping it.

        Takes the options of `rewardsmith.sim.gym.to_mdp.mdp_from_env`.
        """
        from rewardsmith.sim.gym.to_mdp import mdp_from_env

        return mdp_from_env(env, **options)

    @staticmethod
    def from_arrays(
        P: TransitionTable, R: ArrayLike, terminal: ArrayLike | None = None, start: ArrayLike | None = None
    ) -> "MDP":
        """Build a model from transition and reward tables, which are copied.

        Rows that sum to within 1e-6 of 1 are rescaled. Any other fault is an error that names the state.

        Args:
            P: Transition probabilities: dense (S, A, S), or a SciPy sparse matrix (S * A, S) with row `s * A + a`.
            R: Rewards: (S, A), or (S, A, S) if they depend on the next state.
            terminal: The states that end an episode on arrival, as a boolean mask or a list of states.
                Their own rows of `P` are ignored, and they are worth 0.
            start: The start distribution or one start state. By default, uniform over non-terminal states.
        """
        fields, rewards = fields_from_arrays(P, R, terminal, start)
        return MDP(**fields).with_rewards(rewards)

    @property
    def n_states(self) -> int:
        return len(self.start)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of a table with one entry for each state and action."""
        return self.n_states, self.n_actions

    @property
    def deterministic(self) -> bool:
        """Whether every action has one outcome."""
        return len(self.next_states) == self.n_states * self.n_actions

    @cached_property
    def expected_rewards(self) -> np.ndarray:
        """Each action's mean reward, with shape (S, A)."""
        return self.expectation(self.rewards)

    def with_rewards(self, rewards: ArrayLike) -> "MDP":
        """Return a model with these dynamics and other rewards: one for each outcome, (S, A) or (S, A, S).

        The two models share their arrays and the solver's analysis of them.
        """
        table = as_numbers(rewards, "rewards")
        check_shape(table, "rewards", self.shape, (*self.shape, self.n_states), self.next_states.shape)
        if table.ndim == 3:
            pairs = np.arange(len(self.offsets) - 1)
            table = table.reshape(-1, self.n_states)[self.per_outcome(pairs), self.next_states]
        table, model = self.zero_at_terminal(table), copy.copy(self)
        for name in ("rewards", "expected_rewards"):  # each is worked out from the other when it is first read
            vars(model).pop(name, None)
        if table.ndim == 2:
            vars(model)["expected_rewards"] = check_table(table, "rewards", self.shape)
        else:
            vars(model)["rewards"] = table
            model._check_rewards()
        return model

    def shaped(self, potential: ArrayLike, gamma: float) -> "MDP":
        """Return the model with `gamma * Φ(s') - Φ(s)` added to its rewards. Φ is 0 once an episode has ended."""
        values = check_table(potential, "potential", (self.n_states,))
        return self.with_rewards(self.rewards + check_gamma(gamma) * self._arrivals(values) - self.per_outcome(values))

    def zero_at_terminal(self, table: np.ndarray) -> np.ndarray:
        """Return a copy of an (S, A) table, or of one number for each outcome, with 0 for the terminal states."""
        table = table.copy()
        if self.terminal.any():
            table[self.terminal if table.ndim == 2 else self.per_outcome(self.terminal)] = 0
        return table

    def per_outcome(self, table: np.ndarray) -> np.ndarray:
        """Repeat each entry of a table over states, or over states and actions, once for each of its outcomes."""
        stride = self.n_states * self.n_actions // table.size
        return np.repeat(table.ravel(), np.diff(self.offsets[::stride]))

    def outcomes_of(self, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return where each of these pairs' outcomes begin in a list of them all, and that list."""
        counts = np.diff(self.offsets)[pairs]
        offsets = np.concatenate([[0], np.cumsum(counts)])
        return offsets, np.repeat(self.offsets[pairs] - offsets[:-1], counts) + np.arange(offsets[-1])

    def expectation(self, per_outcome: np.ndarray) -> np.ndarray:
        """Average one number for each outcome into an (S, A) table."""
        if self.deterministic:
            return per_outcome.reshape(self.shape)
        return np.add.reduceat(self.probabilities * per_outcome, self.offsets[:-1]).reshape(self.shape)

    def next_values(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of `values` over each action's next states, counting 0 where the episode ends."""
        return self.expectation(self._arrivals(values))

    def _arrivals(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.terminated, 0.0, values[self.next_states])

    def _check_lengths(self) -> None:
        pairs = self.n_states * self.n_actions
        if self.offsets.shape != (pairs + 1,) or self.offsets[0] != 0:
            raise RewardsmithError(
                f"offsets must begin with 0 and have {pairs + 1} entries, one more than {self.n_states} states "
                f"(the length of start) times {self.n_actions} actions, but it has shape {self.offsets.shape}."
            )
        if self.offsets[-1] >= 2**31:
            raise RewardsmithError(f"A model holds under 2**31 outcomes, not {self.offsets[-1]:,}. Merge some states.")
        empty = self.offsets[1:] <= self.offsets[:-1]
        if empty.any():
            raise RewardsmithError(
                f"There is no outcome at {place(divmod(empty.argmax(), self.n_actions))}. "
                "Give it probabilities that sum to 1, or mark the state as terminal."
            )
        for name in _OUTCOME_TYPES:
            check_shape(getattr(self, name), name, (self.offsets[-1].item(),))
        check_shape(self.terminal, "terminal", (self.n_states,))

    def _check_probabilities(self) -> None:
        self._refuse(self.probabilities < 0, "has a negative probability. Probabilities must be at least 0")
        sums = np.add.reduceat(self.probabilities, self.offsets[:-1]).reshape(self.shape)
        check_sums(sums, "The transition distribution")
        if max(sums.max() - 1, 1 - sums.min()) > ROW_SUM_ERROR:
            vars(self)["probabilities"] = self.probabilities / self.per_outcome(sums)

    def _check_rewards(self) -> None:
        self._refuse(~np.isfinite(self.rewards), "has a NaN or infinite reward. Make every reward finite")

    def _refuse(self, outcomes: np.ndarray, fault: str) -> None:
        if outcomes.any():
            pair = np.searchsorted(self.offsets, outcomes.argmax(), side="right") - 1
            raise RewardsmithError(f"An outcome of {place(divmod(pair, self.n_actions))} {fault}.")
