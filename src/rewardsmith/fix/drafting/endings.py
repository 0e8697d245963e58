"""Sizes the prize and the penalty. Finishing must be worth all that the guides pay, and failing must be no relief."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rewardsmith.fix.drafting.roles import Situation, TermRole
from rewardsmith.fix.drafting.weights import Knob, rounded
from rewardsmith.fix.paying.edits import EditKind, TermEdit
from rewardsmith.fix.subjects.anatomy import END

PRIZE, PENALTY = "prize", "penalty"
_GUIDES = (EditKind.POTENTIAL, EditKind.DIFFERENCE, EditKind.BEST)
_MOST_PRIZES, _MOST_PENALTIES = 30, 3  # times the task's worth: a prize that must be larger is outbidding a stream
_LEAST_PENALTY = 0.02  # of the task's worth
_TAKEN_BACK = 0.5  # of what the guides can pay. Without that, a learner lunges ahead and falls


def prize_for(situation: Situation, edits: Sequence[TermEdit], may_outbid: bool) -> tuple[list[Knob], float]:
    """Return the prize that goes with some edits, and what a unit of the task's return is then worth."""
    ledger, finishes = situation.ledger, situation.finishes
    stakes = [ledger.task_returns[good].max() - ledger.task_returns[bad].min() for good, bad in ledger.rankings]
    spread = float(np.ptp(ledger.values([]))) or 1.0
    if finishes is None:
        return [], 1.0 if situation.includes_task else 0.1 * spread / max(np.ptp(ledger.task_returns), *stakes)
    # A fitted potential has the range of the task's values, so the task's own reward already pays it back.
    guides = [edit for edit in edits if edit.kind in _GUIDES and not (situation.includes_task and _is_fitted(edit))]
    paid = max(float(np.median(ledger.rewards(_without_potentials(edits))[finishes])), 0.0)
    worth = max(paid, sum(_rise(situation, edit) for edit in guides)) or spread
    reach = float(np.mean((ledger.discounts * finishes)[situation.good].sum(axis=1))) or 1.0
    unit = 1.0 if situation.includes_task else worth * reach / float(np.mean(stakes))
    if situation.finish_signal is None:
        return [], unit
    charged = sum(_rise(situation, edit) for edit in guides if edit.kind is EditKind.POTENTIAL)
    extra = worth - paid + charged if guides or not situation.includes_task else 0.0
    return [_on_steps(situation, finishes, PRIZE, extra, _MOST_PRIZES * worth * may_outbid, worth)], unit


def penalty_for(situation: Situation, edits: Sequence[TermEdit], unit: float) -> list[Knob]:
    """Return a penalty for failing, as large as the costs that a beginner would escape or the pay it would keep."""
    ledger, failures = situation.ledger, situation.failures
    if not failures.any() or (situation.finishes is not None and situation.finish_signal is None):
        return []
    paid, size = _beside_the_task(situation, ledger.rewards(_without_potentials(edits))), 0.0
    if situation.beginner.any():
        size = -float(paid[situation.beginner].mean()) * situation.lifetime
    was_kept_alive = any(situation.roles.get(edit.term) in (TermRole.CONSTANT, TermRole.UPKEEP) for edit in edits)
    rises = [_rise(situation, edit) for edit in edits if edit.kind in (EditKind.DIFFERENCE, EditKind.BEST)]
    if situation.finishes is not None and (rises or was_kept_alive):
        kept = (paid * situation.way).sum(axis=1)[failures.any(axis=1)].max()
        size = max(size, float(kept), _TAKEN_BACK * sum(rises))
    worth, extra = unit * float(np.ptp(ledger.task_returns)), size + float(paid[failures].mean())
    extra = extra if extra > _LEAST_PENALTY * worth else 0.0
    return [_on_steps(situation, failures, PENALTY, -extra, -_MOST_PENALTIES * worth, -worth / 2)]


def _beside_the_task(situation: Situation, rewards: np.ndarray) -> np.ndarray:
    """Leave out the running costs of the task itself, which are as the user wants them."""
    return rewards - situation.ledger.task.clip(max=0) * situation.way if situation.includes_task else rewards


def _is_fitted(edit: TermEdit) -> bool:
    return edit.kind is EditKind.POTENTIAL and bool(edit.signal)


def _without_potentials(edits: Sequence[TermEdit]) -> list[TermEdit]:
    return [replace(edit, weight=0.0) if edit.kind is EditKind.POTENTIAL else edit for edit in edits]


def _rise(situation: Situation, edit: TermEdit) -> float:
    """Return how much a guide can pay, from where its signal counts as zero."""
    values = situation.ledger[edit.reads]
    zero = edit.offset if edit.kind is EditKind.POTENTIAL else np.median(values[:, 0])
    return edit.weight * max(float(values[situation.way].max() - zero), 0.0)


def _on_steps(situation: Situation, steps: np.ndarray, name: str, extra: float, most: float, size: float) -> Knob:
    """Return the knob that pays `extra` more on some steps, or up to `most` beyond. Moving it by `size` costs 1.

    It is the user's own term for those steps, if there is one.
    """
    ledger = situation.ledger
    for term, role in situation.roles.items():
        is_theirs = role is TermRole.ENDING and np.array_equal((ledger[term] * size > 0) & ledger.real, steps)
        if is_theirs and not (ledger[term] * size < 0).any() and term not in ledger.anatomy.blank.clipped:
            usual = float(np.median(ledger[term][steps]))
            weight = rounded(1 + extra / usual)
            return Knob(TermEdit(term, EditKind.WEIGHT, weight), weight, weight + most / usual, usual / size)
    name = f"added {name}" if name in ledger.signals else name
    if situation.finish_signal:
        edit = TermEdit(name, EditKind.PRIZE if size > 0 else EditKind.PENALTY, rounded(extra), situation.finish_signal)
    else:
        edit = TermEdit(name, EditKind.COST, rounded(extra), END)
    return Knob(edit, edit.weight + min(most, 0), edit.weight + max(most, 0), 1 / abs(size))
