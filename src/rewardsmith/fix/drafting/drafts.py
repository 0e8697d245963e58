"""Drafts the edits that may fix a reward, with those likeliest to teach first. Their weights are settled afterwards."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from rewardsmith.core.findings import FindingCode
from rewardsmith.fix.drafting.choices import Choices
from rewardsmith.fix.drafting.costs import missing_costs
from rewardsmith.fix.drafting.endings import penalty_for, prize_for
from rewardsmith.fix.drafting.roles import Situation, TermRole
from rewardsmith.fix.drafting.weights import Draft, Knob, rounded
from rewardsmith.fix.ledger import TermLedger
from rewardsmith.fix.paying.edits import EditKind, TermEdit
from rewardsmith.fix.subjects.anatomy import TASK
from rewardsmith.fix.subjects.base import FixSubject

_STYLES = 3
_OTHER_SIZES = {"larger": 3.0, "smaller": 1 / 3}
_LEAST_SHARE = 0.1  # of its teaching weight, that an edit may be turned down to
_MOST_OF_A_FIT = 3  # times its fitted weight, that a missing cost may be turned up to
_SLIGHT = 0.1  # of its regret: a bad episode that loses by less has a term to thank
# What it costs to take a weight to zero, where doubling the prize costs 1.
_COST_OF_A_SUSPECT, _COST_OF_A_GUIDE, _COST_OF_ANOTHER = 0.5, 3.0, 20.0
_MISSING_COST = (FindingCode.COST_LEFT_OUT, FindingCode.UNPAID_SIDE_EFFECT)


class Drafter:
    """Drafts edits from what a ledger shows."""

    def __init__(self, subject: FixSubject, ledger: TermLedger) -> None:
        self._report, self._ledger, self._situation = subject.report, ledger, Situation(ledger)
        self._choices = Choices(subject, self._situation)
        self._choices_for = cache(self._choices.of)

    def drafts(self) -> Iterator[Draft]:
        """Yield each draft. The later ones take longer to make, and keep less of the user's reward."""
        situation, has_task = self._situation, self._ledger.anatomy.task is not None
        lacks_cost = any(self._report.finding(code) for code in _MISSING_COST)
        guides_nowhere = all(role is TermRole.CONSTANT for role in situation.roles.values())
        if has_task and (self._report.finding(FindingCode.CLIPPING) or guides_nowhere):
            yield self._the_task_with([])
        if lacks_cost:
            yield from self._with_missing_costs
        for style in range(_STYLES):
            yield self._converted(self.suspects, style)
        turned_down = [self._knob(self._choices.reweighted(term)) for term in self.suspects]
        yield self._completed("weights", turned_down, may_outbid=False)
        if has_task or situation.includes_task:
            fitted = [edit for term in self.suspects for edit in self._choices.fitted_potential(term)]
            yield from (self._the_task_with(fitted), self._the_task_with([]))
        if not (situation.includes_task or lacks_cost):
            yield from self._with_missing_costs

    def resized(self) -> Iterator[Draft]:
        """Yield the first style at other sizes, for training runs to choose among."""
        for name, factor in _OTHER_SIZES.items():
            yield replace(self._converted(self.suspects, 0, factor), name=name)

    @cached_property
    def suspects(self) -> list[str]:
        """The terms to edit: each stream that competes with a sparse task, and whatever a bad episode still wins by."""
        ledger, situation = self._ledger, self._situation
        suspects = [term for term in situation.roles if situation.needs_a_guide and situation.is_stream(term)]
        edits: list[TermEdit] = []
        unit, enough = self._converted([], 0).unit, math.inf  # so the term with most blame is always one
        while others := [term for term in situation.roles if all(edit.term != term for edit in edits)]:
            values = ledger.values(edits)
            good, bad = ledger.pairs(values)
            leads, regrets = values[good] - values[bad], unit * (ledger.task_returns[good] - ledger.task_returns[bad])
            worst = (leads - _SLIGHT * regrets).argmin()
            gains = {term: np.diff(ledger.returns(ledger[term])[[good[worst], bad[worst]]])[0] for term in others}
            term = max(gains, key=gains.__getitem__)
            if leads[worst] >= enough * regrets[worst] or gains[term] <= 0:
                break
            suspects = list(dict.fromkeys([*suspects, term]))
            draft, enough = self._converted(suspects, 0), _SLIGHT
            unit, edits = draft.unit, list(map(_at_its_lowest, draft.knobs))
        return [term for term in situation.roles if term in suspects]

    def _converted(self, suspects: Sequence[str], style: int, factor: float = 1.0) -> Draft:
        """Return the draft in which each suspect gets its choice of this number, or its last."""
        edits = [self._choices_for(term)[: style + 1][-1] for term in suspects]
        return self._completed(f"style {style}", [self._knob(edit, factor) for edit in edits])

    def _knob(self, edit: TermEdit, factor: float = 1.0) -> Knob:
        if edit.kind is EditKind.WEIGHT:
            return Knob(edit, 0.0, edit.weight, _COST_OF_A_SUSPECT)
        weight = rounded(factor * edit.weight)
        return Knob(replace(edit, weight=weight), _LEAST_SHARE * weight, weight, _COST_OF_A_GUIDE / weight)

    def _completed(self, name: str, knobs: Sequence[Knob], may_outbid: bool = True) -> Draft:
        """Add a prize and a penalty, as far as they are needed."""
        situation = self._situation
        prize, unit = prize_for(situation, [knob.edit for knob in knobs], may_outbid)
        penalty = penalty_for(situation, list(map(_at_its_lowest, [*knobs, *prize])), unit)
        edited = {knob.edit.term for knob in knobs}
        knobs = [*knobs, *(knob for knob in (*prize, *penalty) if knob.edit.term not in edited)]
        others = [term for term in situation.roles if all(knob.edit.term != term for knob in knobs)]
        spare = [Knob(self._choices.reweighted(term), 0.0, 1.0, _COST_OF_ANOTHER) for term in others]
        return Draft(name, knobs, spare, unit, self._staying if penalty else None)

    @cached_property
    def _staying(self) -> np.ndarray | None:
        """The weights on each step's reward that give what a beginner gains by going on, rather than failing."""
        situation = self._situation
        if situation.needs_a_guide or not situation.beginner.any() or (self._ledger.task[situation.way] < 0).all():
            return None
        failures, beginner = situation.failures, situation.beginner
        return situation.lifetime * beginner / beginner.sum() - failures / failures.sum()

    @cached_property
    def _with_missing_costs(self) -> list[Draft]:
        return [
            Draft("rescaled" if any(edit.replaces for edit in edits) else "costs", list(map(_loose, edits)))
            for edits in missing_costs(self._ledger, may_rescale=not self._situation.includes_task)
        ]

    def _the_task_with(self, guides: Sequence[TermEdit]) -> Draft:
        dropped = [term for term in self._situation.roles if all(edit.term != term for edit in guides)]
        edits = [*guides, *(TermEdit(term, EditKind.WEIGHT, 0.0) for term in dropped)]
        if not self._situation.includes_task:
            edits.append(TermEdit(TASK, EditKind.COST, 1.0))
        return Draft(f"the task with {len(guides)} guides", list(map(Knob.fixed, edits)))


def _loose(edit: TermEdit) -> Knob:
    """Return a fitted weight that may yet be moved, since a fit that is close can still rank some pair wrongly."""
    low, high = sorted((0.0, _MOST_OF_A_FIT * edit.weight))
    return Knob(edit, low, high, 1 / (abs(edit.weight) or 1.0))


def _at_its_lowest(knob: Knob) -> TermEdit:
    """Return an edit as if its weight had been settled: a term that is only turned down may go altogether."""
    return replace(knob.edit, weight=0.0) if knob.edit.replaces and not knob.low else knob.edit
