"""What an engine is asked."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np

from rewardsmith.core.budget import Budget
from rewardsmith.core.types import Action
from rewardsmith.gymtools.episode import Policy, Trace, scripted
from rewardsmith.sim.player import Player
from rewardsmith.sim.protocol import Simulator

TASK, SHAPED, TERMS = 0, 1, 2  # columns of a step's rewards: the task's, the audited one, and then each named term
_PATIENCE = 2.4  # times the usual time


@dataclass(frozen=True)
class Honest:
    """The user's own behaviour for the task.

    Attributes:
        new_policy: Makes a policy for one episode in a simulator, from any start.
        demonstrations: Lists of actions, by the seed of their start.
    """

    new_policy: Callable[[Simulator], Policy] | None = None
    demonstrations: Mapping[int, Sequence[Sequence[Action]]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Problem:
    """An audit's question.

    Attributes:
        simulator: Its rewards have the columns `TASK`, `SHAPED` and then the terms.
        bootstraps: Whether the learner values the state at a truncation.
        tolerance: The share of the task's return whose loss is only a trade-off, if the user gave one.
        steps: How many steps a search may take, if the user said.
        jobs: How many processes it may use.
        may_extend: Whether the user left the time to us.
    """

    simulator: Simulator
    gamma: float
    bootstraps: bool
    beta: float | None = None
    seed: int = 0
    budget: Budget
    honest: Honest = field(default_factory=Honest)
    tolerance: float | None = None
    steps: int | None = None
    jobs: int = 1
    may_extend: bool = False

    @property
    def time_limit(self) -> str:
        return "bootstrap" if self.bootstraps else "end"

    @property
    def search_budget(self) -> Budget:
        """The time for a search. Its steps are fixed, and take longer on a slow or busy machine."""
        return replace(self.budget, seconds=_PATIENCE * self.budget.seconds) if self.may_extend else self.budget

    @property
    def term_names(self) -> Sequence[str]:
        return self.simulator.term_names[TERMS:]

    @property
    def bonus(self) -> np.ndarray:
        """The weights that give the shaped reward less the task's."""
        return self.reward(SHAPED) - self.reward(TASK)

    def reward(self, column: int) -> np.ndarray:
        """Return the weights that pick one of a step's rewards."""
        return np.eye(len(self.simulator.term_names))[column]

    def repeats(self, trace: Trace) -> bool:
        """Return whether a newly made env pays an episode's rewards again."""
        with closing(Player(self.simulator)) as player:
            player.close()
            return player.play(trace.seed, scripted(trace.actions), len(trace.actions)).pays_like(trace)
