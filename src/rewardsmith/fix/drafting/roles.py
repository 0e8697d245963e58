"""Tells, from the episodes, how the task is finished and what part each term plays."""

from enum import Enum, auto
from functools import cached_property

import numpy as np

from rewardsmith.fix.ledger import TermLedger
from rewardsmith.fix.paying.signals import StepSignal
from rewardsmith.fix.subjects.anatomy import END

_GOOD_END = "(a good end)"
_STANDS_OUT = 3  # a prize is so many times what any other step pays
_RARELY = 0.25  # of an honest episode's steps
_SELDOM_VARIES = 0.05  # of random play's steps: such a task needs a guide
_PERSISTENT = 0.5  # the correlation between one step's value and the next
_ROOM_TO_RISE = 0.3  # of its range: a term that starts nearer its top asks for something to be kept, and not reached
_STEADY = 0.3  # of its mean, which nine steps in ten are paid
_TRICKLE = 0.02  # of a term's largest value
_CLIFF = 0.4  # of a term's range


class TermRole(Enum):
    """What a term pays for."""

    ENDING = auto()  # only for how an episode ends
    CONSTANT = auto()  # for being alive
    LEVEL = auto()  # for how far along the agent is, such as nearness
    UPKEEP = auto()  # for keeping something as it starts, such as balance
    CHARGE = auto()  # against something that the agent can avoid, such as torque
    EVENT = auto()  # now and then, such as for a pickup
    UNSTEADY = auto()  # often, but not while the agent stays as it is: perhaps for progress


class Situation:
    """What a ledger shows of the task and the terms. Each mask has the ledger's shape.

    Attributes:
        good: The number of the best episode for the task, from each start.
        finishes: The steps at which the task is done, unless it is one that goes on paying.
        finish_signal: A signal that is first positive there, if there is one.
        way: The steps that neither end an episode nor finish the task.
        failures: Those that end an episode before its time, with the task not done.
        beginner: Those of random play on the way.
        roles: The role of each term that is not the task's.
    """

    def __init__(self, ledger: TermLedger) -> None:
        self.ledger = ledger
        self.good = np.array([good[ledger.task_returns[good].argmax()] for good, _ in ledger.rankings])
        done = ledger.task > 0 if ledger.pays_once else self._good_ends()
        self.finishes = done if done.any() else None
        self.finish_signal = self._signal_of(done) if done.any() else None
        self.way = ledger.ordinary & ~done
        self.failures = ledger.terminated & ~done.any(axis=1, keepdims=True) & ledger.ends_early
        self.beginner = self.way & ledger.aimless[:, None]
        editable = [term for term in ledger.anatomy.terms if term not in ledger.anatomy.task_terms]
        self.roles = {term: self._role(term) for term in editable}

    @property
    def includes_task(self) -> bool:
        """Whether the task's reward is a part of this one."""
        return bool(self.ledger.anatomy.task_terms)

    @cached_property
    def needs_a_guide(self) -> bool:
        """Whether the task's own reward tells a beginner next to nothing."""
        paid = self.ledger.task[self.beginner]
        return self.finishes is not None or bool(len(paid) and np.mean(paid != np.median(paid)) < _SELDOM_VARIES)

    @cached_property
    def honest_way(self) -> np.ndarray:
        """The steps on the way of the best episodes or, if those take only a step or two, of all."""
        chosen = np.isin(np.arange(len(self.way)), self.good) & (self.ledger.lengths > 2)
        return self.way & chosen[:, None] if chosen.any() else self.way

    @property
    def lifetime(self) -> float:
        """For how many steps a running cost is felt."""
        return min(1 / max(1 - self.ledger.gamma, 1e-9), float(self.ledger.lengths.max()))

    def is_stream(self, term: str) -> bool:
        """Return whether the term goes on paying some behaviour that forfeits the task."""
        late, paid = self._late_pay(term), self.ledger[term][self.way]
        return bool(len(late) and late.mean() > _TRICKLE * np.abs(paid).max(initial=0.0))

    def is_persistent(self, term: str) -> bool:
        """Return whether one step's value tells the next: in random play if it varies there, and else in any."""
        paid = self.ledger[term]
        for counted in (self.beginner, self.way):
            in_a_row = counted[:, 1:] & counted[:, :-1]
            now, later = paid[:, :-1][in_a_row], paid[:, 1:][in_a_row]
            if len(now) and np.ptp(now) and np.ptp(later):
                return bool(np.corrcoef(now, later)[0, 1] > _PERSISTENT)
        return True

    def has_a_cliff(self, term: str) -> bool:
        """Return whether a level is nothing until something is got hold of, and can be lost at a stroke."""
        paid = self.ledger[term]
        values, changes = paid[self.way], np.diff(paid)[self.ledger.real[:, 1:]]
        is_gated = np.mean(paid[self.beginner] == values.min()) > 0.5 if self.beginner.any() else True
        return bool(is_gated and changes.min(initial=0.0) < -_CLIFF * np.ptp(values))

    def holds_the_ending(self, term: str) -> bool:
        """Return whether a term holds the only prize or penalty: it pays at some ending what it never does before."""
        paid = self.ledger[term]
        usual, lasts = paid[self.way], paid[self.ledger.terminated]
        if self.includes_task or not len(usual) or not len(lasts) or self.roles[term] is TermRole.ENDING:
            return False
        return bool(lasts.max() > usual.max() + np.ptp(usual) / 2 or lasts.min() < usual.min() - np.ptp(usual) / 2)

    def _role(self, term: str) -> TermRole:
        """Judge by the steps on the way, and by the bad episode that the term favours most."""
        paid = self.ledger[term]
        values, honest = paid[self.way], paid[self.honest_way]
        if not values.any():
            return TermRole.ENDING
        if np.ptp(values) <= 1e-6 * np.abs(values).max():
            return TermRole.CONSTANT
        starts_high = np.median(paid[:, 0]) > values.max() - _ROOM_TO_RISE * np.ptp(honest)
        if values.max() <= 0:
            return TermRole.LEVEL if self.is_persistent(term) and not starts_high else TermRole.CHARGE
        late = self._late_pay(term)
        if len(late) and np.quantile(late, 0.1) > _STEADY * late.mean() > 0:
            return TermRole.UPKEEP if starts_high else TermRole.LEVEL
        return TermRole.EVENT if np.mean(honest > 0) <= _RARELY and not self.is_persistent(term) else TermRole.UNSTEADY

    def _late_pay(self, term: str) -> np.ndarray:
        """Return the second half of what it pays to the bad episode that gains most from it."""
        ledger = self.ledger
        returns = ledger.returns(ledger[term] * ~ledger.terminated)
        good, bad = ledger.pairs(ledger.task_returns)
        row = bad[(returns[bad] - returns[good]).argmax()]
        return ledger[term][row, ledger.lengths[row] // 2 : ledger.lengths[row] - 1]

    def _good_ends(self) -> np.ndarray:
        """Return the endings that the task asks for: those that it pays a prize for, or that stop its running cost.

        A score may do neither. Then they are those that the env marks as good, if every best episode ends so.
        """
        ledger = self.ledger
        lasts = ledger.task[self.good][ledger.terminated[self.good]]
        on_the_way = ledger.task[self.good][ledger.ordinary[self.good]].max(initial=0.0)
        if len(lasts) and ledger.ends_early:
            if lasts.max() > _STANDS_OUT * on_the_way:
                return ledger.terminated & (ledger.task > 0)
            if not on_the_way:
                return ledger.terminated & (ledger.task >= 1.5 * lasts.min())
            for name in () if self.includes_task else (*ledger.anatomy.flags, *ledger.anatomy.terms):
                marked = (ledger[name] > 0) & ledger.real
                if name != END and (marked <= ledger.terminated).all() and marked[self.good].any(axis=1).all():
                    return marked
        return np.zeros_like(ledger.terminated)

    def _signal_of(self, done: np.ndarray) -> str | None:
        ledger = self.ledger
        for name in (*ledger.anatomy.terms, *ledger.anatomy.flags):
            is_on = (ledger[name] > 0) & ledger.real
            if np.array_equal(is_on & (is_on.cumsum(axis=1) == 1), done):
                return name
        others, least = ledger.reward[ledger.terminated & ~done], ledger.reward[done].min()
        if (done <= ledger.terminated).all() and len(others) and others.max() < least:
            ledger.signals[_GOOD_END] = StepSignal("ending", above=float(f"{(others.max() + least) / 2:.3g}"))
            return _GOOD_END
        return None
