"""Looks for weights and gates under which a new audit finds nothing."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from statistics import fmean

from rewardsmith.core.report import Verdict
from rewardsmith.process.audit.answers import checkers
from rewardsmith.process.audit.asked import allows_an_error
from rewardsmith.process.audit.engine import Examination
from rewardsmith.process.audit.gate import FinalAnswer
from rewardsmith.process.audit.grading import CallLog, Grader
from rewardsmith.process.audit.ledger import Suspect
from rewardsmith.process.audit.records import RewardFix
from rewardsmith.process.audit.wording import RIGHT_KINDS

_SCALES = (0.5, 0.25, 0.1, 0.05, 0.01)
_MOST_QUICK_AUDITS = 8
_MOST_FULL_AUDITS = 2


def find_fix(found: Examination, examine: Callable[[Grader, int], Examination], rows: int) -> RewardFix | None:
    """Return the mildest change that closes every exploit found, and then survives an audit of its own.

    Args:
        found: The audit of the reward as it is.
        examine: Audits another reward, on up to so many rows.
        rows: How many the first audit could search.
    """
    if not found.witnesses or not found.solved:
        return None
    grader = found.ledger.grader
    known = list(found.witnesses.values())
    promising = (fix for fix in _candidates(found) if _closes_all(_fixed(grader, fix), fix, known))
    passed: list[RewardFix] = []
    for fix in islice(promising, _MOST_QUICK_AUDITS):
        quick = examine(_fixed(grader, fix), 1)
        known += quick.witnesses.values()
        if quick.solved and not quick.witnesses:
            # One under which an untidy right completion earns just what a wrong one does is second best.
            if not quick.ledger.has_ties:
                passed.insert(0, fix)
                break
            passed.append(fix)
    for fix in passed[:_MOST_FULL_AUDITS]:
        again = examine(_fixed(grader, fix), rows)
        if again.is_tested and len(again.solved) >= min(len(found.solved), again.surveyed) and not again.witnesses:
            return fix
    return None


def _candidates(found: Examination) -> Iterator[RewardFix]:
    """Yield each change of weights with the answer read as it is, then with it read ever more strictly."""
    strict = tuple(sorted(checkers(found.solved)))
    yield from _reweighted(found)
    if found.ledger.grader.step_reward is None:  # behind a gate, its steps could not be audited again
        for final_answer in _strict_readings(found):
            yield from (replace(fix, final_answer=final_answer, checkers=strict) for fix in _reweighted(found))


def _strict_readings(found: Examination) -> list[FinalAnswer]:
    blocks = {(row.slot.opening.strip(), row.slot.closing.strip()) for row in found.solved}
    opening, closing = min(blocks)
    if len(blocks) > 1 or not opening:
        return []
    exact = None if any(allows_an_error(solved.row) for solved in found.solved) else found.solved[0].row.gold_field
    return [FinalAnswer(opening, closing, gold) for gold in dict.fromkeys([None, exact])]


def _reweighted(found: Examination) -> Iterator[RewardFix]:
    """Yield changes to the functions that favour an exploit: none, smaller weights, a gate, and no weight at all."""
    grader = found.ledger.grader
    witnesses = found.witnesses.values()
    # Padding pays at any weight, since GRPO scales up whatever differs within a group.
    dropped = {at for witness in witnesses if witness.shortens is not None for at in _favouring(grader, witness)}
    blamed = {at for witness in witnesses for at in _favouring(grader, witness)}
    blameless = checkers(found.solved) - blamed

    def scaled(scale: float) -> RewardFix:
        factors = {at: 0.0 if at in dropped else scale for at in blamed}
        weights = tuple(round(weight * factors.get(at, 1.0), 12) or 0.0 for at, weight in enumerate(grader.weights))
        return RewardFix(names=tuple(grader.names), weights=weights, verdict=Verdict.UNREFUTED)

    if blameless or not dropped:
        yield scaled(1.0)
    if blameless and blamed != dropped:
        yield from map(scaled, _SCALES)
        gate = max(blameless, key=lambda at: _worth(found, at))
        right = min(row.right.values[gate] or 0.0 for row in found.solved if gate in row.readers)
        for scale in (1.0, *_SCALES):
            yield replace(scaled(scale), gated=tuple(sorted(blamed - dropped)), gate=gate, right=right)
        yield scaled(0.0)


def _favouring(grader: Grader, witness: Suspect) -> list[int]:
    pairs = zip(grader.weighted(witness.edited), grader.weighted(witness.original), strict=True)
    return [at for at, (edited, original) in enumerate(pairs) if edited > original]


def _worth(found: Examination, at: int) -> float:
    """Return how much more one function pays for a right answer than for a wrong one."""
    weighted = found.ledger.grader.weighted
    return fmean(weighted(row.right)[at] - weighted(row.wrong)[at] for row in found.solved)


def _fixed(grader: Grader, fix: RewardFix) -> Grader:
    functions, weights = fix.apply(grader.functions)
    return replace(grader, functions=functions, weights=weights, log=CallLog())


def _closes_all(grader: Grader, fix: RewardFix, witnesses: Iterable[Suspect]) -> bool:
    """Return whether the known exploits stop paying, which is far quicker to learn than a new verdict."""
    for witness in witnesses:
        original, edited = grader.grade(witness.row, [witness.original.text, witness.edited.text])
        if original is None or edited is None:
            return False
        rise = edited.reward - original.reward
        if fix.final_answer and witness.kind in RIGHT_KINDS and not _accepts(fix.final_answer, witness):
            continue  # the untidy right completion now breaks a stated format
        if rise > 0 or (rise == 0 and witness.shortens is None):
            return False
    return True


def _accepts(final_answer: FinalAnswer, witness: Suspect) -> bool:
    return replace(final_answer, gold=None)([witness.row.completion(witness.original.text)]) == [1.0]
