"""Finds a cost that the task charges and the reward leaves out, as a few of the numbers that a step shows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rewardsmith.fix.drafting.weights import rounded
from rewardsmith.fix.ledger import TermLedger
from rewardsmith.fix.paying.edits import EditKind, TermEdit
from rewardsmith.fix.paying.signals import StepSignal
from rewardsmith.fix.subjects.anatomy import END, ONE
from rewardsmith.terms.fitted import numbers_of

_MOST_PARTS = 4
_MOST_PLACES = 50
_WORTH_A_PART = 0.7  # each must leave at most this share of the error
_CLOSE, _EXACT = 0.3, 1e-6  # errors, relative to the size of what is fitted
_SWAMPS = 1e4  # times the largest gap between the rewards: such a step's gap is mostly round-off
_NAMES = {EditKind.COST: "{}", EditKind.COST_OF_CHANGE: "(change in {})", EditKind.COST_OF_MOVEMENT: "(movement of {})"}


class _CostFit(NamedTuple):
    edits: tuple[TermEdit, ...]
    error: float


def missing_costs(ledger: TermLedger, may_rescale: bool) -> list[tuple[TermEdit, ...]]:
    """Return sets of edits that bring the reward close to the task's, with any that does so exactly first.

    `may_rescale` lets the reward's own terms change too.
    """
    gaps = ledger.task - ledger.reward
    steps = ledger.real & (np.abs(ledger.reward) <= _SWAMPS * np.abs(gaps[ledger.real]).max())
    own = [TermEdit(term, EditKind.WEIGHT, 1.0) for term in ledger.anatomy.terms if may_rescale]
    paid = {edit: ledger.paid(edit) for edit in (*own, *_additions(ledger, gaps[ledger.real]))}
    fits = []
    for rescaled in ([], own)[: 1 + may_rescale]:
        usable = [edit for edit in paid if edit in rescaled or not edit.replaces]
        fit = _few_parts({edit: paid[edit][steps] for edit in usable}, gaps[steps])
        if fit.error > _EXACT and not ledger.ends_early:
            parts = {edit: _beyond_luck(ledger, paid[edit], steps) for edit in usable}
            centred = _few_parts(parts, _beyond_luck(ledger, gaps, steps))
            fit = centred if centred.edits and centred.error < _WORTH_A_PART * fit.error else fit
        fits.append(fit)
    fits.sort(key=lambda fit: fit.error > _EXACT)
    return [fit.edits for fit in fits if fit.edits and fit.error < _CLOSE]


def _beyond_luck(ledger: TermLedger, paid: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Take out what every episode from a start gets at each time, such as a day's demand. No action changes that."""
    starts, left = np.array([episode.start for episode in ledger.episodes]), paid.copy()
    for rows in (starts == start for start in np.unique(starts)):
        left[rows] -= (paid * steps)[rows].sum(axis=0) / np.maximum(steps[rows].sum(axis=0), 1)
    return left[steps].round(12)


def _few_parts(parts: dict[TermEdit, np.ndarray], wanted: np.ndarray) -> _CostFit:
    """Fit the reward's own terms, and then add the part that helps most, while that is worth it."""
    parts = {edit: column for edit, column in parts.items() if column.any()}
    chosen = [edit for edit in parts if edit.replaces]
    weights, error = _fit(parts, chosen, wanted)
    for _ in range(min(_MOST_PARTS, len(parts))):
        if error < _EXACT:
            break
        # Of parts that fit alike, the first is the plainest.
        best = min(parts, key=lambda edit: round(_fit(parts, [*chosen, edit], wanted)[1], 7))
        if (trial := _fit(parts, [*chosen, best], wanted))[1] > _WORTH_A_PART * error and error < _CLOSE:
            break
        chosen, (weights, error) = [*chosen, best], trial
    edits = [
        replace(edit, weight=rounded(round(edit.replaces + weight, 9), 6 if error < _EXACT else 3))
        for edit, weight in zip(chosen, weights.tolist(), strict=True)
    ]
    return _CostFit(tuple(edits), error)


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
    for kind, title in _NAMES.items():
        for name in (name for name in anatomy.hints if name not in plain):
            is_total = kind is EditKind.COST_OF_CHANGE and ledger.signals[name].source == "info"
            start = _start(ledger, name) if is_total else None
            edits.append(TermEdit(title.format(name), kind, 1.0, name, start=start))
    return edits


def _start(ledger: TermLedger, name: str) -> float | None:
    """Return what a running total in `info` starts from, if the task is its rise and every episode agrees."""
    starts = (ledger[name] - ledger.task)[:, 0]
    return rounded(starts[0], 9) if np.allclose(starts, starts[0], atol=1e-9) else None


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
