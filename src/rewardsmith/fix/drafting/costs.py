"""Finds a cost that the task charges and the reward leaves out, as a few of the numbers that a step shows."""

from dataclasses import replace

import numpy as np

from rewardsmith.fix.ledger import TermLedger
from rewardsmith.fix.paying.edits import EditKind, TermEdit
from rewardsmith.fix.paying.signals import StepSignal
from rewardsmith.fix.subjects.anatomy import END, ONE
from rewardsmith.terms.fitted import numbers_of

_MOST_PARTS = 4
_MOST_PLACES = 50
_WORTH_A_PART = 0.7  # each must leave at most this share of the error
_CLOSE, _EXACT = 0.3, 1e-6  # errors, relative to the size of what is fitted
_KINDS = EditKind.COST, EditKind.COST_OF_CHANGE, EditKind.COST_OF_MOVEMENT


def missing_costs(ledger: TermLedger, rescale: bool) -> list[TermEdit] | None:
    """Return edits that bring the reward close to the task's, if a few do. `rescale` lets its own terms change too."""
    terms = [TermEdit(term, EditKind.WEIGHT, 1.0) for term in ledger.anatomy.terms if rescale]
    wanted = (ledger.task - ledger.reward)[ledger.real]
    parts = {edit: ledger.paid(edit)[ledger.real] for edit in (*terms, *_additions(ledger, wanted))}
    parts = {edit: column for edit, column in parts.items() if column.any()}
    chosen = [edit for edit in terms if edit in parts]
    weights, error = _fit(parts, chosen, wanted)
    for _ in range(_MOST_PARTS):
        if error < _EXACT:
            break
        # Of parts that fit alike, the first is the plainest.
        best = min(parts, key=lambda edit: round(_fit(parts, [*chosen, edit], wanted)[1], 7))
        if (trial := _fit(parts, [*chosen, best], wanted))[1] > _WORTH_A_PART * error and error < _CLOSE:
            break
        chosen, (weights, error) = [*chosen, best], trial
    if error > _CLOSE:
        return None
    digits = 6 if error < _EXACT else 3
    return [
        replace(edit, weight=float(f"{round(edit.replaces + weight, 9):.{digits}g}") + 0.0)
        for edit, weight in zip(chosen, weights.tolist(), strict=True)
    ]


def _fit(parts: dict[TermEdit, np.ndarray], chosen: list[TermEdit], wanted: np.ndarray) -> tuple[np.ndarray, float]:
    if not chosen or not wanted.any():
        return np.zeros(len(chosen)), float(wanted.any())
    design = np.column_stack([parts[edit] for edit in chosen])
    weights = np.linalg.lstsq(design, wanted)[0]
    return weights, float(np.linalg.norm(wanted - design @ weights) / np.linalg.norm(wanted))


def _additions(ledger: TermLedger, wanted: np.ndarray) -> list[TermEdit]:
    anatomy = ledger.anatomy
    places = _places(ledger, wanted)
    plain = [ONE, END, *([anatomy.task] if anatomy.task else []), *places]
    edits = [TermEdit(name, EditKind.COST, 1.0) for name in plain]
    edits += [TermEdit(name, EditKind.PRIZE, 1.0) for name in places]  # for what can be broken only once
    for kind in _KINDS:
        for name in (name for name in anatomy.hints if name not in plain):
            is_total = kind is EditKind.COST_OF_CHANGE and ledger.signals[name].source == "info"
            edits.append(TermEdit(name, kind, 1.0, start=_start(ledger, name) if is_total else None))
    return edits


def _start(ledger: TermLedger, name: str) -> float | None:
    """Return what a running total in `info` starts from, if the task is its rise and every episode agrees."""
    starts = (ledger[name] - ledger.task)[:, 0]
    return float(f"{starts[0]:.9g}") + 0.0 if np.allclose(starts, starts[0], atol=1e-9) else None


def _places(ledger: TermLedger, wanted: np.ndarray) -> list[str]:
    """Add a signal for each observation at which the two rewards part, if those are few."""
    if not any(ledger.signals[name].source == "obs" for name in ledger.anatomy.hints):
        return []
    reached = np.concatenate([numbers_of(episode.steps.next_obs) for episode in ledger.episodes])
    places = np.unique(reached[wanted != np.median(wanted)], axis=0).tolist()
    found = {f"(at {', '.join(f'{number:g}' for number in place)})": tuple(place) for place in places}
    if len(found) > _MOST_PLACES or not np.array_equal(places, np.round(places)):
        return []
    ledger.signals |= {name: StepSignal("place", point=point) for name, point in found.items()}
    return list(found)
