"""What one piece of search maximises, and what it works with."""

from collections.abc import Sequence
from dataclasses import dataclass

from rewardsmith.audit.engines.search.actions import ActionSampler
from rewardsmith.audit.engines.search.features import Features
from rewardsmith.audit.engines.search.goals import Goal
from rewardsmith.audit.problem import SHAPED, TASK, Problem
from rewardsmith.core.types import Action, Obs
from rewardsmith.gymtools.episode import Policy
from rewardsmith.sim.player import Player
from rewardsmith.sim.protocol import Cursor


@dataclass(frozen=True)
class Objective:
    """A mix of the task's reward and the shaped one.

    Attributes:
        living: What a soft learner earns for each step that it stays alive.
        goal: Distances in the observation to close, which count only where a stretch of steps ends.
    """

    gamma: float
    task: float = 0.0
    shaped: float = 0.0
    living: float = 0.0
    goal: Goal | None = None

    def earned(self, rewards: Sequence[Sequence[float]]) -> float:
        """Return the discounted value of some steps."""
        gamma, task, shaped, living, total = self.gamma, self.task, self.shaped, self.living, 0.0
        for paid in reversed(rewards):
            total = task * paid[TASK] + shaped * paid[SHAPED] + living + gamma * total
        return total

    def nearness(self, obs: Obs) -> float:
        return -self.goal.distance(obs) if self.goal else 0.0


@dataclass(frozen=True)
class Context:
    """One start of a simulator, and what to look for from there.

    Attributes:
        horizon: How many steps ahead the search looks.
        followed: For how many steps it can afford to follow a behaviour, cut-off or not, to learn its whole value.
    """

    problem: Problem
    player: Player
    seed: int
    start: Cursor
    horizon: int
    followed: int
    objective: Objective
    sampler: ActionSampler
    features: Features

    def score(self, policy: Policy) -> tuple[float, list[Action]]:
        """Play from the start, and return the objective's value and the actions."""
        segment = self.player.run(self.start, policy, self.horizon)
        return self.objective.earned(segment.rewards) + self.objective.nearness(segment.end.obs), segment.actions
