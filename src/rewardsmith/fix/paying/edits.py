"""The edits, and what each pays.

The arithmetic is pure, and uses only operators and `xp.where`. So `xp` may be NumPy, PyTorch or `jax.numpy`, for a
batch of envs, or `Scalars`, for one.
"""

import math
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any, TypeAlias

Array: TypeAlias = Any
"""A number or a flag for each env, in any array library. For one env it is a plain Python value."""

Namespace: TypeAlias = Any
"""That library's module."""

UNSET = math.inf  # in a memory: the first step's value is to be the mark


class Scalars:
    """The namespace for one env. Plain numbers are many times quicker than arrays of one."""

    @staticmethod
    def where(condition: bool, one: float, other: float) -> float:
        return one if condition else other


class EditKind(StrEnum):
    """What an edit pays, for a signal `x`. Each equals its name in lower case, as text."""

    WEIGHT = auto()  # x - offset
    POTENTIAL = auto()  # γ·Φ(next) - Φ(now), where Φ = x - offset until the episode is over
    DIFFERENCE = auto()  # the rise of x, and its fall as a charge
    BEST = auto()  # the rise of the best x so far
    PROGRESS = auto()  # the rise of the best running total of x so far
    ONCE = auto()  # x, but a positive x only so many times
    PRIZE = auto()  # 1 the first time that x is positive
    PENALTY = auto()  # 1 if the episode terminates while x is not positive
    COST = auto()  # x
    COST_OF_CHANGE = auto()  # x less its last value
    COST_OF_MOVEMENT = auto()  # the size of that

    def __repr__(self) -> str:
        return repr(self.value)


_ADDITIONS = (EditKind.PRIZE, EditKind.PENALTY, EditKind.COST, EditKind.COST_OF_CHANGE, EditKind.COST_OF_MOVEMENT)


@dataclass(slots=True)
class EpisodeEnds:
    """Which episodes a step terminates, and after which the learner sees no future."""

    terminated: Array
    over: Array


@dataclass(frozen=True)
class TermEdit:
    """A change to one term, or a new term.

    Attributes:
        term: The name of the term that it replaces or adds.
        kind: What it pays.
        weight: What that is multiplied by.
        signal: The name of the number that it reads: the term itself, unless this says otherwise.
        offset: The level that counts as zero.
        start: What the signal is taken to be at a reset, if that cannot be observed. By default the first step tells.
        times: How often a `"once"` edit pays.
        keeps_end: Whether the term is paid as written on a step that terminates, since it holds a prize or a penalty.
    """

    term: str
    kind: EditKind
    weight: float
    signal: str = ""
    offset: float = 0.0
    start: float | None = None
    times: int = 1
    keeps_end: bool = False

    @property
    def reads(self) -> str:
        return self.signal or self.term

    @property
    def replaces(self) -> bool:
        """Whether the term as written is taken out of the reward."""
        return self.kind not in _ADDITIONS

    @property
    def remembers_signal(self) -> bool:
        """Whether it compares its signal with an earlier value."""
        return self.kind in _REMEMBER_THE_SIGNAL

    def first_memory(self, observed: Array | None) -> Array:
        """Return what it remembers at a reset, given the signal's value there if that is known."""
        if not self.remembers_signal:
            return 0.0
        if observed is not None:
            return observed
        return UNSET if self.start is None else self.start

    def step(
        self, xp: Namespace, memory: Array, value: Array, ending: EpisodeEnds, gamma: float
    ) -> tuple[Array, Array]:
        """Return the next memory, and what the step pays at a weight of 1."""
        kind, nothing = self.kind, 0.0 * value
        if kind in _REMEMBER_THE_SIGNAL:
            memory = xp.where(memory == UNSET, value, memory)
        match kind:
            case EditKind.WEIGHT | EditKind.COST:
                return memory, value - self.offset
            case EditKind.POTENTIAL:
                return value, xp.where(ending.over, nothing, gamma * (value - self.offset)) - (memory - self.offset)
            case EditKind.DIFFERENCE:
                return value, xp.where(ending.terminated, nothing, value - memory)
            case EditKind.BEST:
                best = xp.where(value > memory, value, memory)
                return best, xp.where(ending.terminated, nothing, best - memory)
            case EditKind.PROGRESS:
                lead = memory + value  # the memory is how far the total is below its best
                return xp.where(lead < 0, lead, nothing), xp.where(lead < 0, nothing, lead)
            case EditKind.ONCE:
                counts = (value > 0) & (memory < self.times)
                return xp.where(counts, memory + 1, memory), xp.where(counts | (value < 0), value, nothing)
            case EditKind.PRIZE:
                won = xp.where(value > 0, nothing + 1, memory)
                return won, won - memory
            case EditKind.PENALTY:
                return memory, xp.where(ending.terminated & (value <= 0), nothing + 1, nothing)
            case EditKind.COST_OF_CHANGE:
                return value, value - memory
            case EditKind.COST_OF_MOVEMENT:
                return value, abs(value - memory)

    def payment(self, xp: Namespace, unit: Array, written: Array, ending: EpisodeEnds) -> Array:
        """Return what the term now pays, given what `step` gave and the term as written."""
        paid = self.weight * unit
        if not self.keeps_end:
            return paid
        settles = paid if self.kind is EditKind.POTENTIAL else 0.0 * paid
        return xp.where(ending.terminated, settles + written, paid)


_REMEMBER_THE_SIGNAL = (
    EditKind.POTENTIAL,
    EditKind.DIFFERENCE,
    EditKind.BEST,
    EditKind.COST_OF_CHANGE,
    EditKind.COST_OF_MOVEMENT,
)
