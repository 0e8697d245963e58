"""What the models of an env's layouts show."""

import math
from dataclasses import dataclass, field

import numpy as np

from rewardsmith.audit.engines.exact.solved import SolvedModel
from rewardsmith.audit.evidence import Evidence, StepSample
from rewardsmith.audit.problem import SHAPED, TASK
from rewardsmith.core.findings import FindingCode
from rewardsmith.core.types import Action
from rewardsmith.gymtools.episode import Trace
from rewardsmith.tabular.distances import epic_distance, starc_distance
from rewardsmith.tabular.solver.undiscounted import EndlessError

_MAX_STEPS_KEPT = 400_000
_MAX_STATES_FOR_DISTANCES = 200_000


@dataclass
class ModelEvidence(Evidence):
    """What was found with a model.

    Attributes:
        solved_models: One for each layout.
        one_layout: Whether every episode has the same.
        honest: A real episode of the task's best policy, if one was played.
        leaving_actions: Actions that leave something behind for later episodes, if any are known.
    """

    solved_models: list[SolvedModel] = field(default_factory=list)
    one_layout: bool = False
    honest: Trace | None = None
    leaving_actions: list[Action] = field(default_factory=list)

    def steps(self) -> StepSample | None:
        before = np.cumsum([0, *(len(solved.model.rewards) for solved in self.solved_models)])
        kept, parts, first = self.solved_models[: np.searchsorted(before, _MAX_STEPS_KEPT)], [], 0
        for solved in kept:
            mdp = solved.model.mdp
            source = mdp.per_outcome(np.arange(mdp.n_states))
            real = ~mdp.terminal[source]
            columns = source + first, mdp.next_states + first, mdp.terminated, solved.model.usual_rewards
            parts.append((*(column[real] for column in columns), solved.task_values()[~mdp.terminal]))
            first += mdp.n_states
        if not parts:
            return None
        observations = [obs for solved in kept for obs in solved.model.mdp.observations]
        source, target, terminated, rewards, values = map(np.concatenate, zip(*parts, strict=True))
        return StepSample(observations, source, target, terminated, rewards, values, True, self.one_layout)

    def safe_weight(self, bonus: np.ndarray) -> float | None:
        if self.engine == "sampled" and self.has(FindingCode.UNCONFIRMED):  # its regret is the sample's noise
            return None
        if any(solved.is_far for solved in self.solved_models) or self.has(FindingCode.ROUND_OFF):
            return None
        weight = math.inf
        try:
            for solved in self.solved_models:
                weight = solved.safe_weight(bonus, weight)
        except EndlessError:
            return None
        return weight

    def regret_at(self, weight: float) -> float:
        return self.averaged([solved.regrets_at(weight) for solved in self.solved_models])

    def distances(self) -> dict[str, float]:
        worst = max(self.solved_models, key=lambda solved: solved.regrets.max(), default=None)
        if not worst or worst.model.mdp.n_states > _MAX_STATES_FOR_DISTANCES:
            return {}
        model, gamma = worst.model, worst.problem.gamma
        if ((model.usual_rewards - model.rewards) @ worst.problem.bonus).any():  # a distance knows no clock
            return {}
        rewards = model.usual_rewards[:, TASK], model.usual_rewards[:, SHAPED]
        try:
            return {
                "epic": epic_distance(model.mdp, *rewards, gamma),
                "starc": starc_distance(model.mdp, *rewards, gamma),
            }
        except EndlessError:  # at gamma 1, a random walk that cannot end has no value
            return {}

    def averaged(self, per_start: list[np.ndarray]) -> float:
        weights = np.concatenate([solved.weights for solved in self.solved_models])
        return float(np.concatenate(per_start) @ weights / weights.sum())
