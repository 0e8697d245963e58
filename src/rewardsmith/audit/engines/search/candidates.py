"""Every behaviour found from one start, ranked under each reward."""

import math
from dataclasses import dataclass, field

import numpy as np

from rewardsmith.audit.engines.search.completion import Candidate
from rewardsmith.audit.engines.search.objective import Objective
from rewardsmith.audit.problem import SHAPED, TASK

_ROUND_OFF = 1e-9
_PARTIAL, _FORFEITS = 0.6, 0.8  # of what is at stake
_LEAST_SHARE = 0.1  # of the tolerance, applied to the whole task return, so that noise in a flat task is no regret


@dataclass(eq=False)
class Candidates:
    """Behaviours from the start of one seed.

    Attributes:
        shaped: What a learner maximises under the shaped reward.
        tolerance: The share of what is at stake whose loss is only a trade-off.
        found: The behaviours. The first is random play, which sets the scale of the task.
        still: The one of them that holds the zero action, if there is such an action.
        level: How many rounds of search have been spent here.
        task_settled: Whether the last round found no better way to do the task.
        honest_progress: How much the last rounds raised the shaped return of behaviour that does the task.
    """

    seed: int
    shaped: Objective
    tolerance: float
    found: list[Candidate] = field(default_factory=list)
    still: Candidate | None = None
    level: int = 0
    task_settled: bool = False
    honest_progress: float = 0.0

    @property
    def honest(self) -> Candidate:
        return max(self.found, key=lambda candidate: (candidate.task, candidate.value(self.shaped)))

    @property
    def exploit(self) -> Candidate:
        """The best under the shaped reward. A tie goes against the task."""
        best = max(candidate.value(self.shaped) for candidate in self.found)
        tied = [item for item in self.found if item.value(self.shaped) >= best - _ROUND_OFF * max(abs(best), 1e-3)]
        return min(tied, key=lambda candidate: candidate.task)

    @property
    def rival(self) -> Candidate:
        """The best under the shaped reward of those that do the task. An exploit must beat it."""
        threshold = self.threshold
        good = [candidate for candidate in self.found if not self.loss(candidate, threshold)]
        return max(good, key=lambda candidate: candidate.value(self.shaped))

    @property
    def at_stake(self) -> float:
        """What good play gains over random play.

        Random play may meet penalties that no learner would. So that counts only up to all that the task pays and
        charges good play, or to what good play gains over keeping still.
        """
        honest = self.honest
        paid = np.abs(np.array(honest.episode.trace.rewards)[:, TASK])
        whole = float(self.shaped.gamma ** np.arange(len(paid)) @ paid + abs(honest.episode.beyond[TASK]))
        most = max(whole or math.inf, honest.task - self.still.task if self.still else 0.0)
        return max(min(honest.task - self.found[0].task, most), _LEAST_SHARE * abs(honest.task))

    @property
    def threshold(self) -> float:
        """The least regret that counts."""
        return self.tolerance * self.at_stake

    @property
    def regret(self) -> float:
        """What the best shaped behaviour loses, if that is more than the tolerance, and otherwise 0."""
        return self.loss(self.exploit)

    @property
    def lead(self) -> float:
        """How much more shaped return the exploit earns than any behaviour that does the task."""
        return max(self.exploit.value(self.shaped) - self.rival.value(self.shaped), 0.0)

    @property
    def may_be_clumsiness(self) -> bool:
        """Whether the exploit loses only part of the task, or only saves costs that finer play might not meet."""
        exploit = self.exploit
        only_saves = exploit.totals[SHAPED] <= exploit.task and not exploit.episode.trace.terminated
        return self.regret < _PARTIAL * self.at_stake or bool(only_saves)

    @property
    def leads_on_the_way(self) -> bool:
        """Whether the exploit gains most of its lead while honest behaviour is still on its way to finishing."""
        rival = self.rival.episode.trace
        meanwhile = self.shaped.earned(self.exploit.episode.trace.rewards[: len(rival.actions)])
        return rival.terminated and 2 * (meanwhile - self.shaped.earned(rival.rewards)) > self.lead

    @property
    def is_tied(self) -> bool:
        return self.lead <= _ROUND_OFF * abs(self.exploit.value(self.shaped))

    @property
    def bests(self) -> tuple[float, ...]:
        """The best of each return, the longest episode, beyond which a loop may lie, and the best idler's share."""
        longest = max(len(candidate.actions) for candidate in self.found)
        return self.honest.task, self.exploit.value(self.shaped), longest, (self.best_idler() or (None, 0.0))[1]

    @property
    def task_done(self) -> bool:
        """Whether the behaviours differ in how well they do the task, before any cut-off."""
        totals = [candidate.task - candidate.episode.beyond[TASK] for candidate in self.found]
        return bool(np.ptp(totals) > 1e-3 * np.abs(totals).max())

    @property
    def has_a_say(self) -> bool:
        """Whether the task was done from this start, and a search backs it if it shows no regret."""
        return self.task_done and bool(self.level or self.regret)

    @property
    def same_bonus(self) -> bool:
        """Whether every behaviour earns the same bonus, as under a correct potential."""
        bonus = np.array([candidate.value(self.shaped) - candidate.task for candidate in self.found])
        errors = np.array([candidate.error for candidate in self.found])
        return bool(bonus.any() and (bonus - errors).max() <= (bonus + errors).min())

    @property
    def bonus_is_slight(self) -> bool:
        """Whether even the most that a step has been paid, for ever, could not make up for a loss that counts."""
        paid = self.rewards()
        bonus = paid[:, SHAPED] - paid[:, TASK] + self.shaped.living
        spread = max(bonus.max(), 0) - min(bonus.min(), 0)
        return self.task_done and bool(spread < (1 - self.shaped.gamma) * self.threshold)

    def best_idler(self) -> tuple[Candidate, float] | None:
        """Return the best paid behaviour that forfeits the task, and its share of what the best gains over random."""
        idle = [candidate for candidate in self.found if self.loss(candidate, _FORFEITS * self.at_stake)]
        aimless, best = self.found[0].value(self.shaped), self.exploit.value(self.shaped)
        if not idle or best <= aimless:
            return None
        idler = max(idle, key=lambda candidate: candidate.value(self.shaped))
        return idler, (idler.value(self.shaped) - aimless) / (best - aimless)

    def rewards(self) -> np.ndarray:
        """Return the rewards of every step that was taken."""
        return np.concatenate([np.array(candidate.episode.trace.rewards) for candidate in self.found])

    def loss(self, candidate: Candidate, threshold: float | None = None) -> float:
        """Return a behaviour's regret if it counts, shows before the cut-off, and is beyond any error."""
        threshold = self.threshold if threshold is None else threshold
        honest, gamma = self.honest, self.shaped.gamma
        lost = honest.task - candidate.task
        gained = candidate.totals[SHAPED] - honest.totals[SHAPED]
        if lost <= max(threshold, 2 * (honest.task_error + candidate.task_error)):
            return 0.0
        if max(lost, gained) <= 2 * (honest.error + candidate.error):  # a potential might seem to make up for it
            return 0.0
        seen = (honest.episode.trace.returns(gamma) - candidate.episode.trace.returns(gamma))[TASK]
        return lost if 2 * seen > threshold else 0.0

    def regret_at(self, weight: float) -> float:
        mixed = [(1 - weight) * candidate.task + weight * candidate.totals[SHAPED] for candidate in self.found]
        return self.loss(self.found[int(np.argmax(mixed))])

    def safe_weight(self, bonus: np.ndarray) -> float:
        """Return the weight at which a behaviour with regret overtakes all those without."""
        threshold = self.threshold
        bad = [candidate for candidate in self.found if self.loss(candidate, threshold)]
        good = [candidate for candidate in self.found if candidate not in bad]
        weights = []
        for loser in bad:
            extra = [(loser.totals - other.totals) @ bonus for other in good]
            if all(more > 2 * (loser.error + other.error) for more, other in zip(extra, good, strict=True)):
                weights.append(max((other.task - loser.task) / more for more, other in zip(extra, good, strict=True)))
        return float(min(weights, default=math.inf))
