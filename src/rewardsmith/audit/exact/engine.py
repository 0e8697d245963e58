"""Explores, solves and confirms, spending on a proof only while no exploit is in sight."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from rewardsmith.adapters.model.explorer import Explorer
from rewardsmith.adapters.model.knowledge import NotEnumerable
from rewardsmith.audit.evidence import Evidence, Problem, Steps
from rewardsmith.audit.exact.comparison import Comparison
from rewardsmith.audit.exact.planning import Plan
from rewardsmith.audit.exact.real_runs import RealRuns
from rewardsmith.audit.exact.witnesses import confirm
from rewardsmith.audit.mirror import without_twin
from rewardsmith.audit.subject import SHAPED, TASK, Recipe
from rewardsmith.core.budget import Budget
from rewardsmith.tabular.distances import epic_distance, starc_distance
from rewardsmith.tabular.solver.undiscounted import EndlessError

_EFFORTS = (30_000, 120_000)  # steps after which no further start is taken up: at first, and for a proof
_FEW_STATES = 500
_CHECKED_SEEDS = 6
_MAX_STEPS_KEPT = 400_000
_MAX_STATES_FOR_DISTANCES = 200_000


@dataclass
class ModelEvidence(Evidence):
    """What the models of an env's worlds show."""

    comparisons: list[Comparison] = field(default_factory=list)
    one_layout: bool = False

    def steps(self) -> Steps | None:
        before = np.cumsum([0, *(len(comparison.model.rewards) for comparison in self.comparisons)])
        kept, parts, first = self.comparisons[: np.searchsorted(before, _MAX_STEPS_KEPT)], [], 0
        for comparison in kept:
            mdp = comparison.model.mdp
            source = mdp.per_outcome(np.arange(mdp.n_states))
            real = ~mdp.terminal[source]  # type: ignore[index]
            columns = source + first, mdp.next_states + first, mdp.terminated, comparison.model.usual_rewards
            parts.append((*(column[real] for column in columns), comparison.task_values()[~mdp.terminal]))  # type: ignore[operator]
            first += mdp.n_states
        if not parts:
            return None
        observations = [obs for comparison in kept for obs in comparison.model.mdp.observations or ()]
        source, target, terminated, rewards, values = map(np.concatenate, zip(*parts, strict=True))
        return Steps(observations, source, target, terminated, rewards, values, True, self.one_layout)

    def safe_weight(self, bonus: np.ndarray) -> float | None:
        weight = math.inf
        try:
            for comparison in self.comparisons:
                weight = comparison.safe_weight(bonus, weight)
        except EndlessError:
            return None
        return weight

    def regret_at(self, weight: float) -> float:
        return self.averaged([comparison.regrets_at(weight) for comparison in self.comparisons])

    def distances(self) -> dict[str, float]:
        if not self.comparisons or self.comparisons[0].model.mdp.n_states > _MAX_STATES_FOR_DISTANCES:
            return {}
        model, gamma = self.comparisons[0].model, self.comparisons[0].problem.gamma
        rewards = model.usual_rewards[:, TASK], model.usual_rewards[:, SHAPED]
        try:
            return {
                "epic": epic_distance(model.mdp, *rewards, gamma),
                "starc": starc_distance(model.mdp, *rewards, gamma),
            }
        except EndlessError:  # at gamma 1, a random walk that cannot end has no value
            return {}

    def averaged(self, per_start: list[np.ndarray]) -> float:
        weights = np.concatenate([comparison.weights for comparison in self.comparisons])
        return float(np.concatenate(per_start) @ weights / weights.sum())


def run_exact(problem: Problem, evidence: ModelEvidence, patient: bool) -> None:
    """Fill in `evidence`, which holds what is known if the audit is interrupted.

    Raises:
        NotEnumerable: If not even one start can be explored in full. Unless `patient`, a long memory is reason enough.
    """
    budget = problem.budget.until(0.9 if patient else 0.6)
    if alone := without_twin(problem):
        small = replace(budget, max_states=min(_FEW_STATES, budget.max_states))
        with suppress(NotEnumerable):  # in a small env, compare the two at every step all the same
            _run(problem, evidence, problem.recipe, small, patient)
            if "incomplete" not in dict(evidence.cautions):  # a later layout may be a large one
                return
    _run(problem, evidence, alone or problem.recipe, budget, patient)


def _run(problem: Problem, evidence: ModelEvidence, recipe: Recipe, budget: Budget, patient: bool) -> None:
    explorer = Explorer(recipe, problem.traits, problem.bootstraps, problem.seed, budget)
    explorer.known.patient = patient
    try:
        explorer.explore(_EFFORTS[0])
        _judge(explorer, problem, evidence)
        if not evidence.witness and not (explorer.finished and not _skipped_checks(explorer)):
            explorer.be_thorough()
            explorer.explore(_EFFORTS[1])
            _judge(explorer, problem, evidence)
    except NotEnumerable as reason:
        if not evidence.comparisons:
            raise
        evidence.proved = False
        evidence.cautions.append(("incomplete", f"The checks that a proof needs were not finished: {reason}."))
    except KeyboardInterrupt:
        evidence.proved = False
        if not evidence.comparisons:
            evidence.coverage = f"{explorer.bench.steps if explorer.bench else 0:,} steps, of a model left unfinished."
        raise
    finally:
        explorer.close()


def _judge(explorer: Explorer, problem: Problem, evidence: ModelEvidence) -> None:
    problem.budget.spent("Solving")
    comparisons = [Comparison(world.model(), world.starts, problem) for world in explorer.worlds.values()]
    outcomes = [world.outcomes for world in explorer.worlds.values()]
    sampled, unlisted = any(item.sampled for item in outcomes), any(item.unlisted for item in outcomes)
    evidence.comparisons, evidence.engine, evidence.cautions = comparisons, "sampled" if sampled else "exact", []
    evidence.coverage = _coverage(explorer, sampled)
    evidence.one_layout = len(comparisons) == 1 and len(explorer.seeds) > 8
    if changes := sorted({change for item in outcomes for change in item.cutoff_changes()}):
        evidence.cutoff_changes = np.array(changes)
    evidence.task_counts_time = any(comparison.task_counts_time for comparison in comparisons)
    evidence.task_done = any(item.model.rewards[:, TASK].any() or item.honest.first.any() for item in comparisons)
    runs = RealRuns(explorer, comparisons)
    if any(comparison.certain.any() for comparison in comparisons):
        regret = evidence.averaged([item.regrets * item.certain for item in comparisons])
        witness = confirm(runs, comparisons, None if sampled else regret)
        if witness and problem.repeats(witness.exploit.trace) and problem.repeats(witness.honest.trace):
            evidence.witness = witness
        elif not runs.mismatch:
            text = f"The model has a regret of {regret:.3g}, which episodes in the real env did not confirm."
            evidence.cautions.append(("unconfirmed", text))
    elif not sampled:
        _check_model(runs, problem)
        no_regret = all(comparison.no_regret for comparison in comparisons)
        evidence.proved = no_regret and not (unlisted or runs.mismatch or _skipped_checks(explorer))
        evidence.cautions += _doubts(no_regret, unlisted, _skipped_checks(explorer))
    if runs.mismatch:
        if not evidence.witness and (explorer.known.thorough or not _skipped_checks(explorer)):
            evidence.comparisons, problem.traits.restorable = [], False
            raise NotEnumerable(f"it keeps state that could not be found (its model was wrong at {runs.mismatch})")
    elif not evidence.witness or problem.beta:
        evidence.potential_based = all(comparison.potential_based for comparison in comparisons)


def _doubts(no_regret: bool, unlisted: bool, skipped: bool) -> list[tuple[str, str]]:
    doubts = {
        "round_off": not no_regret
        and "The task's return is discounted to almost nothing, so that round-off hides any regret. Raise gamma.",
        "no_table": unlisted
        and "The steps are random, and no table `P` confirms their probabilities, so this is not taken as a proof.",
        "clock_unchecked": skipped and "Only some step counts were tried.",
    }
    return [(code, text) for code, text in doubts.items() if text]


def _check_model(runs: RealRuns, problem: Problem) -> None:
    """Play whole episodes, well and at random, in search of a step that the model gets wrong."""
    random = np.random.default_rng(problem.seed)
    for number, seed in enumerate(runs.explorer.seeds[:_CHECKED_SEEDS]):
        run = runs.run(seed, partial(_wandering, random=random, noise=(0.0, 1.0, 0.3)[number % 3]))
        if run and number < 3 and not problem.repeats(run.trace):
            runs.mismatch = runs.mismatch or f"a replay from reset(seed={seed})"


def _wandering(comparison: Comparison, random: np.random.Generator, noise: float) -> Plan:
    class Wandering(Plan):
        def action(self, state: int, time: int) -> int:
            at_random = random.random() < noise
            return int(random.integers(comparison.model.mdp.n_actions)) if at_random else best.action(state, time)

    best = comparison.exploit
    return Wandering(None, None, best.first, best.second, best.tie)


def _skipped_checks(explorer: Explorer) -> bool:
    return any(world.outcomes.skipped_checks for world in explorer.worlds.values())


def _coverage(explorer: Explorer, sampled: bool) -> str:
    worlds = explorer.worlds.values()
    states, starts = sum(len(world.states) for world in worlds), sum(len(world.starts) for world in worlds)
    seeds = explorer.seeds
    if explorer.all_starts:
        origin = "the only start" if starts == 1 else f"all {starts:,} starts"
    else:
        tried = f"seed {seeds[0]}" if len(seeds) == 1 else f"seeds {seeds[0]} to {seeds[-1]}"
        origin = f"the start of {tried}" if starts == 1 else f"{starts:,} starts, which include those of {tried}"
    layouts = f" in {len(worlds):,} layouts" if len(worlds) > 1 else ""
    if sampled:
        return f"{states:,} states{layouts} from {origin}, with {explorer.known.samples:,} samples of each random step."
    return f"All {states:,} states{layouts} that can be reached from {origin}."
