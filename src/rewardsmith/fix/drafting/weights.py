"""Finds the weights nearest to a draft's under which every known bad episode clearly loses: a linear programme."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rewardsmith.fix.ledger import TermLedger
from rewardsmith.fix.paying.edits import EditKind, TermEdit

# A bad episode must lose by this share of its regret. A bare win would leave a learner nothing to climb.
MARGINS = (0.5, 0.2, 0.02)
_NUDGE = 1e-4
_SLACK = 0.1  # of the largest regret, that failing may gain a beginner


@dataclass(frozen=True)
class Knob:
    """An edit at the weight that should teach best, and how that weight may move.

    Attributes:
        cost: Of moving it by 1. The total is minimised.
    """

    edit: TermEdit
    low: float
    high: float
    cost: float = 1.0

    @classmethod
    def fixed(cls, edit: TermEdit) -> "Knob":
        return cls(edit, edit.weight, edit.weight)


@dataclass(frozen=True)
class Draft:
    """Edits whose weights are still to be settled.

    Attributes:
        name: What sets it apart from the others.
        spare: Terms that are not to blame, whose weights move only if nothing else will do.
        unit: What one unit of the task's return should be worth in the reward.
        staying: The weights on each step's reward that give what a beginner gains by not failing, if that matters.
    """

    name: str
    knobs: Sequence[Knob]
    spare: Sequence[Knob] = ()
    unit: float = 1.0
    staying: np.ndarray | None = None


def settled(
    ledger: TermLedger, draft: Draft, margins: Sequence[float] = MARGINS, only: tuple[int, int] | None = None
) -> tuple[TermEdit, ...] | None:
    """Return a draft's edits at the nearest weights that rank every pair rightly, or `only` one, if there are any."""
    for knobs in (draft.knobs, [*draft.knobs, *draft.spare])[: 1 + bool(draft.spare)]:
        edits = [knob.edit for knob in knobs]
        good, bad = ledger.pairs(ledger.values(edits)) if only is None else np.array(only)[:, None]
        regrets = draft.unit * (ledger.task_returns[good] - ledger.task_returns[bad])
        leads, slopes = _leads(ledger, edits, good, bad, draft.staying)
        scales = np.append(regrets, regrets.max())
        for margin in margins:
            # Only the first margins ask that staying alive pays, since no episode need show that it does not.
            wanted = np.append(margin * regrets, -_SLACK * regrets.max() if margin > MARGINS[-1] else leads[-1])
            if (moves := _least_moves(knobs, slopes / scales[:, None], (wanted - leads) / scales)) is not None:
                return _moved(ledger, knobs, moves, good, bad)
    return None


def as_drafted(draft: Draft) -> tuple[TermEdit, ...]:
    """Return a draft's edits at their own weights."""
    return tuple(knob.edit for knob in draft.knobs if not _changes_nothing(knob.edit))


def rounded(number: float, digits: int = 2) -> float:
    """Return a number with so many significant digits."""
    return float(f"{number:.{digits}g}") + 0.0


def _leads(
    ledger: TermLedger, edits: list[TermEdit], good: np.ndarray, bad: np.ndarray, staying: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each good episode's lead, and last that of staying alive, with how they move with each weight.

    They are linear in the weights, unless the reward is clipped.
    """

    def leads(trial: Sequence[TermEdit]) -> np.ndarray:
        values = ledger.worth(rewards := ledger.rewards(trial))
        return np.append(values[good] - values[bad], 0.0 if staying is None else (staying * rewards).sum())

    now = leads(edits)
    slopes = np.zeros((len(now), len(edits)))
    for number, edit in enumerate(edits):
        step = _NUDGE * (abs(edit.weight) or 1.0)
        nudged = [*edits[:number], replace(edit, weight=edit.weight - step), *edits[number + 1 :]]
        slopes[:, number] = (now - leads(nudged)) / step
    return now, slopes


def _least_moves(knobs: Sequence[Knob], gains: np.ndarray, needed: np.ndarray) -> np.ndarray | None:
    """Return the cheapest moves for which `gains @ moves >= needed`. Each is a rise less a fall."""
    if (needed <= 0).all():
        return np.zeros(len(knobs))
    if not knobs:
        return None
    from scipy.optimize import linprog  # slow to import

    rises = [(0, knob.high - knob.edit.weight) for knob in knobs]
    falls = [(0, knob.edit.weight - knob.low) for knob in knobs]
    result = linprog([knob.cost for knob in knobs] * 2, np.hstack([-gains, gains]), -needed, bounds=rises + falls)
    return result.x[: len(knobs)] - result.x[len(knobs) :] if result.success else None


def _moved(
    ledger: TermLedger, knobs: Sequence[Knob], moves: np.ndarray, good: np.ndarray, bad: np.ndarray
) -> tuple[TermEdit, ...]:
    """Return the edits that change something, with weights as round as the ranking allows."""
    for digits in (2, 3, 12):
        edits = [
            replace(knob.edit, weight=_rounded_on(knob.edit.weight + move, digits, move)) if move else knob.edit
            for knob, move in zip(knobs, moves.tolist(), strict=True)
        ]
        values = ledger.values(edits)
        if (values[good] > values[bad]).all():
            break
    return tuple(edit for edit in edits if not _changes_nothing(edit))


def _rounded_on(number: float, digits: int, direction: float) -> float:
    """Round on in the direction of the move, which is the safe side."""
    if abs(number) < 1e-9:
        return 0.0
    step = 10.0 ** (math.floor(math.log10(abs(number))) + 1 - digits)
    count = round(number / step, 6)
    return rounded(step * (math.ceil(count) if direction > 0 else math.floor(count)), 12)


def _changes_nothing(edit: TermEdit) -> bool:
    if not edit.replaces:
        return not edit.weight
    return edit.kind is EditKind.WEIGHT and edit.weight == 1 and not edit.offset
