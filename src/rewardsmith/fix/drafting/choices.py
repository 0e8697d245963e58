"""The edits that suit each term, best first."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from rewardsmith.fix.drafting.roles import Situation, TermRole
from rewardsmith.fix.drafting.weights import rounded
from rewardsmith.fix.paying.edits import EditKind, TermEdit
from rewardsmith.fix.paying.signals import StepSignal, unused_name
from rewardsmith.fix.subjects.base import FixSubject

# A stream is felt on each of the steps that a learner's advantage spans. A rise is paid once, so it must be larger.
_TEACHING_SCALES = (10.0, 20.0, 30.0, 50.0, 100.0)
_MOST_FOR_COSTS = 30  # beyond that, the user's costs would count for too little
# The least that the guides should span in all, since a new network's values are off by about 1. A stage that a beginner
# seldom reaches must stand out further.
_LEAST_PAY, _LEAST_PAY_IN_STAGES = 3.0, 10.0
_OVER_THE_COSTS = 10  # the guides should be worth so many times what a beginner's fumbling costs
_FAINT = 0.1  # of what is at stake in the task
_FOLLOWS = 0.9  # a correlation
_UNAVOIDABLE = 0.3  # of its mean: a cost that never falls lower is one for being alive


class Choices:
    """Says how a term can lose its stream and keep its guidance."""

    def __init__(self, subject: FixSubject, situation: Situation) -> None:
        self._subject, self._situation, self._ledger = subject, situation, situation.ledger

    def of(self, term: str) -> list[TermEdit]:
        """Return the edits for a term, at the weights that should teach best."""
        return [replace(edit, keeps_end=self._situation.holds_the_ending(term)) for edit in self._of(term)]

    def reweighted(self, term: str) -> TermEdit:
        """Return the edit that only changes a term's weight, at its present one."""
        return TermEdit(term, EditKind.WEIGHT, 1.0, keeps_end=self._situation.holds_the_ending(term))

    def fitted_potential(self, term: str) -> list[TermEdit]:
        """Return a potential with the term's shape and the range of the task's values, if one can be fitted."""
        if (fit := self._subject.fitted(term, self._ledger)) is None:
            return []
        name = unused_name(f"(fitted to {term})", self._ledger.anatomy.terms)
        self._ledger.signals[name] = StepSignal("fitted", function=fit.function, words=fit.inputs)
        return [TermEdit(term, EditKind.POTENTIAL, 1.0, signal=name)]

    def _of(self, term: str) -> list[TermEdit]:
        situation, reweighted = self._situation, self.reweighted(term)
        role, values = situation.roles[term], self._ledger[term][situation.way]
        is_signed = values.min(initial=0.0) < 0 < values.max(initial=0.0)
        if role is TermRole.EVENT:
            return [self._once(term), *self._undoing(term), reweighted]
        if role is TermRole.UNSTEADY or (is_signed and role in (TermRole.LEVEL, TermRole.UPKEEP)):
            for_good = TermEdit(term, EditKind.PROGRESS, 1.0) if is_signed else self._once(term)
            if self._pays_for_change(term):
                return [*self._undoing(term), for_good]
            if role is TermRole.UNSTEADY and not situation.is_persistent(term):
                return [for_good, reweighted, *self._as_level(term)]
        if role in (TermRole.LEVEL, TermRole.UNSTEADY):
            return self._as_level(term)
        if role is TermRole.UPKEEP and situation.needs_a_guide:
            return [replace(reweighted, offset=rounded(values.max(), 3)), *self._as_level(term)]
        if role is TermRole.CONSTANT and situation.needs_a_guide:
            return [replace(reweighted, weight=0.0)]
        is_unavoidable = role is TermRole.CHARGE and values.max() < _UNAVOIDABLE * values.mean()
        return self._as_level(term) if role is TermRole.UPKEEP or is_unavoidable else [reweighted]

    def _as_level(self, term: str) -> list[TermEdit]:
        situation, paid = self._situation, self._ledger[term]
        start = rounded(float(np.median(paid[:, 0])), 3)
        if not situation.needs_a_guide:
            return [self._faint(term), TermEdit(term, EditKind.POTENTIAL, 1.0, offset=start, start=start)]
        # A potential is charged when an episode ends. Unless a prize can pay that back, its top must count as zero.
        zero = paid[situation.honest_way].min(initial=start) if situation.finish_signal else paid[situation.way].max()
        potential = TermEdit(term, EditKind.POTENTIAL, self._scale, offset=rounded(zero, 3), start=start)
        difference, best = (TermEdit(term, kind, self._scale) for kind in (EditKind.DIFFERENCE, EditKind.BEST))
        if self._subject.is_exact:  # a potential can be proved, and a table can learn it, since it needs no history
            return [potential, difference, best]
        # A learner that is charged for each slip never tries letting go.
        return [best if situation.has_a_cliff(term) else difference, best, potential]

    def _faint(self, term: str) -> TermEdit:
        """Return a term that pulls against a dense task, turned down until it can only break ties."""
        ledger = self._ledger
        good, bad = ledger.pairs(ledger.task_returns)
        returns, at_stake = ledger.returns(ledger[term]), (ledger.task_returns[good] - ledger.task_returns[bad]).max()
        most = (returns[bad] - returns[good]).max()
        is_known = self._situation.includes_task and most > _FAINT * at_stake  # otherwise the units may differ
        return replace(self.reweighted(term), weight=rounded(_FAINT * at_stake / most, 1) if is_known else 1.0)

    @cached_property
    def _scale(self) -> float:
        """What a level's rise is multiplied by."""
        situation, ledger = self._situation, self._ledger
        levels = [term for term, role in situation.roles.items() if role in (TermRole.LEVEL, TermRole.UNSTEADY)]
        charges = [term for term, role in situation.roles.items() if role is TermRole.CHARGE]
        rise = sum(ledger[term][situation.way].max() - np.median(ledger[term][:, 0]) for term in levels)
        costs = [-ledger[term][situation.beginner].mean() for term in charges if situation.beginner.any()]
        over_costs = min(_OVER_THE_COSTS * sum(costs) * situation.lifetime, _MOST_FOR_COSTS * rise)
        least = _LEAST_PAY_IN_STAGES if any(map(situation.has_a_cliff, levels)) else _LEAST_PAY
        span = sum(np.ptp(ledger[term][situation.way]) for term in levels)  # the few starts seen may all be high
        for scale in _TEACHING_SCALES:
            stands_out = self._subject.is_exact or scale * span >= least  # a table is indifferent to size
            if stands_out and scale * rise >= over_costs:
                break
        return scale

    def _once(self, term: str) -> TermEdit:
        times = ((self._ledger[term] > 0) & self._situation.way)[self._situation.good].sum(axis=1).max()
        return TermEdit(term, EditKind.ONCE, 1.0, times=max(int(times), 1))

    def _pays_for_change(self, term: str) -> bool:
        return bool(self._followed(term) or ((fit := self._subject.fitted(term, self._ledger)) and fit.of_change))

    def _undoing(self, term: str) -> list[TermEdit]:
        """Return edits that pay for the rise of what the term pays for, and charge for its fall."""
        ledger, way = self._ledger, self._situation.honest_way.copy()
        way[:, 0] = False  # the first step may only set the mark
        is_exact, followed = self._subject.is_exact, self._followed(term)
        fitted = self.fitted_potential(term) if is_exact or not followed else []
        rises = []
        for signal in [*followed, *(edit.signal for edit in fitted)]:
            rise = TermEdit(term, EditKind.DIFFERENCE, 1.0, signal=signal)
            written, now = ledger[term][way].sum(), ledger.paid(rise)[way].sum()
            rises += [replace(rise, weight=rounded(written / now))] if written > 0 and now > 0 else []
        if rises and not self._situation.includes_task:  # the task's values are not in this reward's units
            fitted = [
                replace(edit, weight=rises[-1].weight, offset=rounded(ledger[edit.signal][way].min(), 3))
                for edit in fitted
                if edit.signal == rises[-1].signal
            ]
        return [*fitted, *rises] if is_exact else [*rises, *fitted]

    def _followed(self, term: str) -> list[str]:
        """Return the number in `info` or the observation for whose rise the term pays, if there is one."""
        ledger, way = self._ledger, self._situation.way
        in_a_row = way[:, 1:] & way[:, :-1]
        paid, found = ledger[term][:, 1:][in_a_row], {}
        for name in ledger.anatomy.hints if len(paid) and np.ptp(paid) else ():
            for sign in (1.0, -1.0) if ledger.signals[name].source in ("info", "obs") else ():
                change = sign * np.diff(ledger[name])[in_a_row]
                forms = [form for form in (change, change.clip(min=0), 1.0 * (change > 0)) if np.ptp(form)]
                found[name, sign] = max((np.corrcoef(form, paid)[0, 1] for form in forms), default=0.0)
        name, sign = max(found, key=found.__getitem__, default=("", 0.0))
        if found.get((name, sign), 0.0) < _FOLLOWS:
            return []
        if sign > 0:
            return [name]
        negated = unused_name(f"-{name}", ledger.anatomy.terms)
        ledger.signals[negated] = replace(ledger.signals[name], scale=-1.0)
        return [negated]
