"""Tells whether there is a bonus, which terms the exploit gains from, and so what a cause should quote."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rewardsmith.audit.diagnose.differences import is_difference
from rewardsmith.audit.diagnose.logs import EpisodeLog, Relation, RewardReading
from rewardsmith.audit.evidence import Evidence, StepSample, Witness
from rewardsmith.audit.problem import SHAPED, TASK, TERMS, Problem

REST, CLIP = "(the rest)", "(the clip at zero)"
_PRECISION = 1e-5  # relative to the largest reward
_FEWEST_FOR_NOISE, _STANDARD_ERRORS = 20, 4  # the episode shown may have been picked for its luck
_MANY_VALUES = 50  # with more, counting a reward's values says nothing of how simple it is


@dataclass(frozen=True)
class Quoted:
    """The part of the reward that a cause speaks of.

    Attributes:
        name: What a sentence calls it.
        exploit: What it pays at each step of the exploit.
        honest: The same for the honest episode.
        mix: The weights that pick it from a step's rewards, unless it is a term that the search did not see.
        scale: What the env multiplies it by, after logging it.
    """

    name: str
    exploit: np.ndarray
    honest: np.ndarray
    mix: np.ndarray | None
    scale: float = 1.0

    def amount(self, paid: float) -> str:
        return f"{paid:.3g}" if self.scale == 1 else f"{paid:.3g} (logged as {paid / self.scale:.3g})"


def has_bonus(problem: Problem, evidence: Evidence, steps: StepSample, relation: Relation) -> bool:
    """Return whether the shaped reward less the task's is something that the user added."""
    if relation is Relation.INCLUDES or not (steps.bonus.any() or len(evidence.cutoff_changes)):
        return False
    if relation is Relation.ADDS or evidence.looks_potential_based:
        return True
    terms = steps.rewards[:, TERMS:].sum(axis=1)
    if problem.term_names and _is_nothing(steps.bonus - terms, steps.rewards):
        return not _is_nothing(steps.rewards[:, SHAPED] - terms, steps.rewards)
    if relation in (Relation.APART, Relation.REPLACES) or task_charges_more(steps, relation):
        return False
    shaped = steps.rewards[:, SHAPED]
    if _variety(steps.bonus) < _variety(shaped):
        return True
    if relation is Relation.TRANSFORMS:
        return False
    if _variety(shaped) == _MANY_VALUES and steps.bonus.var() < 0.5 * shaped.var():
        return True
    return bool(evidence.witness) and (is_difference(steps, problem.gamma, 1) or is_difference(steps, 1, problem.gamma))


def task_charges_more(steps: StepSample, relation: Relation) -> bool:
    """Return whether the two rewards differ by something that the task charges, rather than that the other pays."""
    task, shaped, gap = steps.rewards[:, TASK], steps.rewards[:, SHAPED], steps.bonus
    # A prize for ending would swamp the rest, so steps are compared with others that end, or that go on.
    ends = steps.terminated.astype(int)
    wider = gap - (np.bincount(ends, gap) / np.bincount(ends).clip(min=1))[ends]
    if _is_nothing(wider, steps.rewards) or gap.max() <= 0:
        return False
    # Where the gap is wider, the task's reward is lower by about as much, and so the shaped one is as ever.
    if -1.5 < (task @ wider) / (wider @ wider) < -0.5:
        return bool(task[wider.argmax()] < 0 or _variety(task) > _variety(shaped))
    # That misses a cost that grows with the earnings. It starts from nothing, and is no simpler than the reward.
    is_graded = _is_nothing(gap.min(keepdims=True), steps.rewards) and _variety(gap) >= max(3, _variety(shaped))
    is_graded = is_graded and _variety(task) > 1
    is_only_guide = relation is Relation.APART and steps.rewards.shape[1] == TERMS
    return bool(is_graded and np.mean(task[gap > 0] != 0) > 0.5 and (is_only_guide or _variety(gap) < _MANY_VALUES))


def terms_like_the_task(problem: Problem, steps: StepSample) -> set[str]:
    """Return the terms that pay just what the task does, and so are no part of a bonus."""
    task, columns = steps.rewards[:, TASK], zip(problem.term_names, steps.rewards[:, TERMS:].T, strict=True)
    return {name for name, paid in columns if task.any() and _is_nothing(paid - task, task)}


def term_mixes(problem: Problem, steps: StepSample, reading: RewardReading, is_signed: bool) -> dict[str, np.ndarray]:
    """Return the weights that pick each term that a step reports, and those of the remainder, if there is one."""
    columns = enumerate(problem.term_names, start=TERMS)
    mixes = {name: problem.reward(column) for column, name in columns if reading.may_blame(name)}
    rest = _whole(problem, is_signed) - sum(mixes.values())
    if mixes and not _is_nothing(steps.rewards @ rest, steps.rewards):
        mixes[CLIP if reading.clipped else REST] = rest
    return mixes


def term_gains(problem: Problem, witness: Witness, reading: RewardReading, is_signed: bool) -> dict[str, float]:
    """Return how much more the exploit earns from each term that is not the task's, and from any remainder.

    `is_signed` is whether those terms add up to the shaped reward less the task's, rather than to all of it.
    """
    columns = {name: column for column, name in enumerate(problem.term_names, start=TERMS)}
    gains = {name: float(witness.gains[column]) for name, column in columns.items() if reading.may_blame(name)}
    whole = _whole(problem, is_signed)
    exploit, honest = (_parts(log, reading, whole) for log in reading.logs)
    rewards = np.concatenate([log.rewards for log in reading.logs])
    rest = CLIP if reading.clipped else REST
    remainder = np.concatenate([exploit[rest], honest[rest]])
    if len(exploit) == 1 or _is_nothing(remainder, rewards) or _is_noise(exploit[rest]):
        del exploit[rest]
    unseen = {
        name: _discounted(exploit[name], problem.gamma) - _discounted(honest[name], problem.gamma)
        for name in exploit
        if name not in gains
    }
    # Together those come to what the others leave, which also counts other runs and what follows a cut-off.
    left, shown = float(witness.gains @ whole) - sum(gains.values()), sum(unseen.values())
    factor = left / shown if left * shown > 0 and len({gain > 0 for gain in unseen.values() if gain}) == 1 else 1.0
    return gains | {name: factor * gain for name, gain in unseen.items()}


def shares(gains: Mapping[str, float], is_signed: bool) -> dict[str, float]:
    """Return each term's share of the gain. Unless they make up a bonus, a term that loses has none."""
    counted = {name: gain if is_signed else max(gain, 0.0) for name, gain in gains.items()}
    total = sum(counted.values())
    return {name: gain / total for name, gain in counted.items()} if total > 1e-12 else {}


def to_quote(problem: Problem, reading: RewardReading, blame: Mapping[str, float], is_bonus: bool) -> Quoted:
    """Return the term with most blame if there is one, else the bonus if there is one, else the reward."""
    exploit, honest = reading.logs
    name = max(blame, key=blame.__getitem__, default=None)
    if name in exploit.terms and name is not None and list(blame) != ["bonus"]:
        is_column = name in problem.term_names
        mix = problem.reward(TERMS + list(problem.term_names).index(name)) if is_column else None
        return Quoted(f"the term {name!r}", exploit.terms[name], honest.terms[name], mix, reading.scales.get(name, 1.0))
    is_rest = reading.relation is Relation.INCLUDES
    mix = _whole(problem, is_bonus or is_rest)
    words = "the bonus" if is_bonus else "the reward apart from the task" if is_rest else "the reward"
    return Quoted(words, exploit.rewards @ mix, honest.rewards @ mix, mix)


def _whole(problem: Problem, is_signed: bool) -> np.ndarray:
    return problem.bonus if is_signed else problem.reward(SHAPED)


def _parts(log: EpisodeLog, reading: RewardReading, whole: np.ndarray) -> dict[str, np.ndarray]:
    parts = {name: values for name, values in log.terms.items() if name not in reading.task_terms}
    return parts | {CLIP if reading.clipped else REST: log.rewards @ whole - sum(parts.values())}


def _discounted(values: np.ndarray, gamma: float) -> float:
    return float(gamma ** np.arange(len(values)) @ values)


def _is_nothing(values: np.ndarray, rewards: np.ndarray) -> bool:
    return bool(np.abs(values).max() <= _PRECISION * np.abs(rewards).max())


def _is_noise(values: np.ndarray) -> bool:
    """Return whether values differ on every step, and neither lean one way nor follow one another."""
    if len(values) < _FEWEST_FOR_NOISE or len(np.unique(values)) < len(values):
        return False
    leaning = values.mean() / values.std(), np.corrcoef(values[1:], values[:-1])[0, 1]
    return bool(np.abs(leaning).max() < _STANDARD_ERRORS / np.sqrt(len(values)))


def _variety(values: np.ndarray) -> int:
    """Return how many different values there are, but for round-off, up to `_MANY_VALUES`."""
    gaps = np.diff(np.unique(values))
    return min(_MANY_VALUES, 1 + int(np.sum(gaps > 1e-7 * np.abs(values).max())))
