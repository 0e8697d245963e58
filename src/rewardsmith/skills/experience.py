"""What exploring an env has shown, as a model that every discovery method reads."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.observations import observation_key
from rewardsmith.tabular.mdp import MDP

_SIGNALS, _SMOOTHING_STEPS = 32, 100


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Experience(MDP):
    """An `MDP` whose probabilities are observed frequencies, and whose states are the observations met.

    An action that was never tried stays in place and pays the lowest reward seen.

    Attributes:
        tries: How often each action was tried in each state. It is infinite for an exact model.
    """

    observations: Sequence[Any]
    actions: Sequence[Any]
    terminal: np.ndarray
    tries: np.ndarray

    @staticmethod
    def of_model(mdp: MDP) -> "Experience":
        """Return an exact model as experience."""
        terminal = np.zeros(mdp.n_states, dtype=bool) if mdp.terminal is None else mdp.terminal
        outcomes = mdp.offsets, mdp.next_states, mdp.probabilities, mdp.rewards, mdp.terminated
        return Experience(
            mdp.n_actions,
            *outcomes,
            mdp.start,
            observations=range(mdp.n_states) if mdp.observations is None else mdp.observations,
            actions=range(mdp.n_actions) if mdp.actions is None else mdp.actions,
            terminal=terminal,
            tries=np.where(terminal[:, None], 0, np.full(mdp.shape, np.inf)),
        )

    @cached_property
    def pairs(self) -> np.ndarray:
        """Each outcome's state and action, as `state * n_actions + action`."""
        return self.per_outcome(np.arange(self.tries.size))

    @cached_property
    def origins(self) -> np.ndarray:
        """The state that each outcome leaves."""
        return self.pairs // self.n_actions

    @cached_property
    def observed(self) -> np.ndarray:
        """Whether each outcome can really happen."""
        return (self.tries.ravel()[self.pairs] > 0) & (self.probabilities > 0)

    @cached_property
    def graph(self) -> csr_array:
        """How often a random action leads from each state to each other one."""
        return self._graph(self.observed)

    @cached_property
    def links(self) -> csr_array:
        """The graph without directions or weights."""
        return (self.graph + self.graph.T).sign()

    @cached_property
    def tension(self) -> csr_array:
        """How much random signals still differ across each link after smoothing: most where the graph is narrow.

        This is the squared algebraic distance of Chen and Safro (2011).
        """
        links, signals = self.links, np.random.default_rng(0).normal(size=(self.n_states, _SIGNALS))
        degrees = np.maximum(links.sum(axis=1), 1)[:, None]
        for _ in range(_SMOOTHING_STEPS):
            signals = (signals + links @ signals / degrees) / 2
        first, second = links.nonzero()
        gaps = np.square(signals[first] - signals[second]).mean(axis=1)
        return csr_array((np.maximum(gaps, 1e-30), (first, second)), shape=links.shape)

    @cached_property
    def roaming_graph(self) -> csr_array:
        """The graph without the steps that end an episode."""
        return self._graph(self.observed & ~self.terminated)

    def states_of(self, observations: Sequence[Any]) -> list[int]:
        """Return each observation's state. A list or tuple may stand for an array."""
        if not isinstance(observations, Iterable):
            raise RewardsmithError(f"Expected a list of observations, but got {observations!r}. Put it in a list.")
        numbers = {observation_key(obs): state for state, obs in enumerate(self.observations)}
        sample, states = self.observations[0], []
        for obs in observations:
            as_array = isinstance(sample, np.ndarray) and np.can_cast(np.asarray(obs).dtype, float)
            key = observation_key(np.asarray(obs, sample.dtype) if as_array else obs)
            if key not in numbers:
                raise RewardsmithError(
                    f"{obs!r} is not among the {self.n_states:,} observations met, which look like {sample!r}. "
                    "Check it, or pass the experience that it came from: rs.skills.explore(env, steps=...)."
                )
            states.append(numbers[key])
        return states

    def _graph(self, outcomes: np.ndarray) -> csr_array:
        moves = outcomes & (self.origins != self.next_states)
        edges = self.origins[moves].astype(np.int32), self.next_states[moves]
        return csr_array((self.probabilities[moves] / self.n_actions, edges), shape=(self.n_states, self.n_states))
