"""Where luck decides, judges linear policies by their mean return over many seeds.

A list of actions that is fitted to one seed bets only when it will win. A policy that meets new seeds in each
generation of the cross-entropy method cannot.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from rewardsmith.audit.engines.search.candidates import Candidates
from rewardsmith.audit.engines.search.completion import Candidate, complete
from rewardsmith.audit.engines.search.evidence import SearchEvidence
from rewardsmith.audit.engines.search.objective import Context, Objective
from rewardsmith.audit.engines.search.policies import linear_policy
from rewardsmith.audit.engines.search.rounds import Rounds
from rewardsmith.audit.evidence import ValuedEpisode, Witness, trade_off
from rewardsmith.audit.problem import SHAPED, TASK, Problem
from rewardsmith.audit.tolerance import WORTH_A_NOTE
from rewardsmith.core.findings import Finding, FindingCode
from rewardsmith.core.intervals import mean_interval
from rewardsmith.gymtools.episode import Policy, random_policy

_GENERATIONS, _POPULATION, _ELITE = 12, 16, 4
_GAIN_SPREAD, _BIAS_SPREAD, _MEMORY = 0.3, 0.7, 0.5  # the last is the share of a spread that a generation keeps
_SHARES = 6  # of the steps: one for each of three optimisations, one to compare their results, and two left over
_FEWEST_SEEDS, _MOST_SEEDS, _MOST_FRESH_SEEDS = 2, 24, 1000
_FOLLOWED_EPISODES = 3
_KEPT_STARTS = 3
_UNSETTLED = Finding(
    FindingCode.UNCONFIRMED,
    "An exploit seemed to pay, but luck could explain that. Allow more episodes with steps= (--steps).",
)

NewPolicy = Callable[[], Policy]


@dataclass
class ExpectedEvidence(SearchEvidence):
    """What the comparison showed. `means` has each policy's mean of each reward."""

    means: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))

    def safe_weight(self, bonus: np.ndarray) -> float | None:
        return None

    def regret_at(self, weight: float) -> float:
        task, shaped = self.means[:, TASK], self.means[:, SHAPED]
        return float(task.max() - task[((1 - weight) * task + weight * shaped).argmax()])


class _Trials:
    """Plays policies on seeds that no earlier trial has used.

    Attributes:
        seeds_a_trial: How many the steps allow for each policy of a generation.
    """

    def __init__(self, context: Context, start: Candidates, steps: int) -> None:
        length = max(len(candidate.actions) for candidate in start.found)
        self._context, self._next_seed = replace(context, followed=_FOLLOWED_EPISODES * length), start.seed + 1
        self.aimless = partial(random_policy, context.problem.simulator.action_space, start.seed)
        self.play(self.aimless, self.new_seeds(_POPULATION))
        self._episodes = steps * _POPULATION // max(context.player.steps, 1) // _SHARES
        self.seeds_a_trial = min(self._episodes // (_GENERATIONS * _POPULATION), _MOST_SEEDS)

    @property
    def steps(self) -> int:
        return self._context.player.steps

    def new_seeds(self, count: int) -> range:
        self._next_seed += count
        return range(self._next_seed - count, self._next_seed)

    def fresh_seeds(self, policies: int) -> range:
        return self.new_seeds(min(self._episodes // policies, _MOST_FRESH_SEEDS))

    def play(self, new_policy: NewPolicy, seeds: Sequence[int]) -> list[Candidate]:
        return [complete(replace(self._context, seed=seed), new_policy()) for seed in seeds]

    def linear(self, weights: np.ndarray) -> NewPolicy:
        return partial(linear_policy, weights, self._context.features, self._context.sampler)

    def optimised(self, objective: Objective, first: np.ndarray | None = None) -> np.ndarray:
        """Return the weights of the best policy found."""
        sampler, inputs = self._context.sampler, len(self._context.features.policy_columns)
        spread = np.tile([*[_GAIN_SPREAD] * inputs, _BIAS_SPREAD], (sampler.size, 1))
        mean = np.zeros_like(spread) if first is None else first
        for _ in range(_GENERATIONS):
            seeds = self.new_seeds(self.seeds_a_trial)
            tried = mean + spread * sampler.random.standard_normal((_POPULATION, *spread.shape))
            values = [_mean_value(self.play(self.linear(weights), seeds), objective) for weights in tried]
            elite = tried[np.argsort(values, kind="stable")[-_ELITE:]]
            moved = np.sqrt(np.square(elite - mean).mean(axis=0))
            mean, spread = elite.mean(axis=0), _MEMORY * spread + (1 - _MEMORY) * moved
        return mean


def compare_policies(problem: Problem, reason: str) -> ExpectedEvidence | None:
    """Return the evidence, unless there are too few steps or no linear policy does the task."""
    evidence = ExpectedEvidence("search")
    with _trials(problem, evidence, reason) as (trials, start):
        if trials is None:
            return None
        for_task = trials.optimised(Objective(problem.gamma, task=1.0))
        found = for_task, trials.optimised(start.shaped), trials.optimised(start.shaped, first=for_task)
        policies: list[NewPolicy] = [trials.aimless, *map(trials.linear, found)]
        if new_policy := problem.honest.new_policy:
            policies.append(partial(new_policy, problem.simulator))
        seeds = trials.fresh_seeds(len(policies))
        aimless, *runs = [trials.play(policy, seeds) for policy in policies]
        evidence.coverage = (
            f"A search among linear policies, since {reason} and luck decides which action pays: {trials.steps:,} "
            f"steps. The best were compared on {len(seeds):,} fresh seeds."
        )
    honest = max(runs, key=lambda run: _totals(run)[:, TASK].mean())
    exploit = max(runs, key=partial(_mean_value, objective=start.shaped))
    at_stake = mean_interval((_totals(honest) - _totals(aimless))[:, TASK])
    if at_stake.low <= 0:
        return None
    gains = _totals(exploit) - _totals(honest)
    rows = _most_telling(gains)[:_KEPT_STARTS]
    evidence.means = np.array([_totals(run).mean(axis=0) for run in runs])
    evidence.starts = [replace(start, seed=seeds[row], found=[aimless[row], honest[row], exploit[row]]) for row in rows]
    evidence.task_done = True
    lost, threshold = mean_interval(-gains[:, TASK]), start.tolerance * at_stake.estimate
    lead = mean_interval(
        [ours.value(start.shaped) - theirs.value(start.shaped) for ours, theirs in zip(exploit, honest, strict=True)]
    )
    if lost.low > threshold and lead.low > 0:
        shown = exploit[rows[0]].episode, honest[rows[0]].episode
        evidence.witness = Witness(*shown, lost.estimate, gains.mean(axis=0), lost)
    elif lost.estimate > threshold:
        evidence.is_open = True
        evidence.cautions.append(_UNSETTLED)
    elif lost.low > WORTH_A_NOTE * threshold:
        evidence.cautions.append(trade_off(lost.estimate, lost.estimate / at_stake.estimate))
    return evidence


def best_policy_episode(problem: Problem) -> tuple[ValuedEpisode, str] | None:
    """Return an episode of the best policy for the shaped reward and how it was found, unless steps are too few."""
    with _trials(problem, SearchEvidence("search"), "luck decides which action pays") as (trials, start):
        if trials is None:
            return None
        (best,) = trials.play(trials.linear(trials.optimised(start.shaped)), [problem.seed])
        how = f"A search among linear policies, since luck decides which action pays: {trials.steps:,} steps."
    return best.episode, how


@contextmanager
def _trials(problem: Problem, evidence: SearchEvidence, reason: str) -> Iterator[tuple[_Trials | None, Candidates]]:
    rounds = Rounds(problem, evidence, reason)
    start = rounds.start(0)
    with rounds.aim(start, start.shaped).opened() as context:
        trials = _Trials(context, start, rounds.steps_left)
        yield trials if context.sampler.size and trials.seeds_a_trial >= _FEWEST_SEEDS else None, start


def _totals(run: Sequence[Candidate]) -> np.ndarray:
    return np.array([candidate.totals for candidate in run])


def _mean_value(run: Sequence[Candidate], objective: Objective) -> float:
    return float(np.mean([candidate.value(objective) for candidate in run]))


def _most_telling(gains: np.ndarray) -> list[int]:
    """Order the seeds: first those on which the exploit both earns more and does worse, and of those the most usual."""
    both = gains[:, [TASK, SHAPED]]
    oddness = (np.abs(both - both.mean(axis=0)) / (both.std(axis=0) + 1e-12)).sum(axis=1)
    return np.lexsort((oddness, ~((both[:, 0] < 0) & (both[:, 1] > 0)))).tolist()
