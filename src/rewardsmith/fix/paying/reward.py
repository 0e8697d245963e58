"""A reward with its edits, as pure functions of a step."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rewardsmith.core.errors import check_gamma, check_time_limit
from rewardsmith.fix.paying.edits import Array, EditKind, EpisodeEnds, Namespace, Scalars, TermEdit
from rewardsmith.fix.paying.signals import StepSignal
from rewardsmith.gymtools.info_keys import FIX_TERM

Memory = tuple[Array, ...]
"""What each edit remembers of an episode so far."""

TERM_NAME = FIX_TERM  # what the edits add to the reward is logged under this name


@dataclass(frozen=True)
class EditedReward:
    """Plain data that says what each step pays. It keeps no state: the caller holds the `Memory`.

    Attributes:
        signals: Where each number that the edits need comes from. `StepSource.read` gives their values.
        gamma: The learner's discount.
        time_limit: How the learner treats a truncation.
        clipped: The terms whose sum the env clips at zero. Their new weights stay inside that clip, unless it is
            lifted.
        observation_keys: The keys that lead to each array of an observation, and whether it holds text.
        bonus: The names of the terms that the audit added to the env, with `bonus=`.
        terms_take_obs: Whether the user's `terms` function takes the observation before `info`.
        old_methods: Whether the env has the old Gym interface, though it is a `gymnasium.Env`.
    """

    edits: tuple[TermEdit, ...]
    signals: Mapping[str, StepSignal] = field(default_factory=dict, repr=False)
    gamma: float = 0.99
    time_limit: str = "bootstrap"
    clipped: tuple[str, ...] = ()
    observation_keys: tuple[tuple[tuple[str | int, ...], bool], ...] = field(default=(), repr=False)
    bonus: tuple[str, ...] = ()
    terms_take_obs: bool = False
    old_methods: bool = False

    @property
    def has_potential(self) -> bool:
        """Whether it is right only for its `gamma` and `time_limit`."""
        return any(edit.kind is EditKind.POTENTIAL for edit in self.edits)

    @property
    def lifts_clip(self) -> bool:
        """Whether an edit takes a stream out of the clipped sum. The clip would then hide the costs that stay."""
        edits = (edit for edit in self.edits if edit.replaces and edit.term in self.clipped)
        return any(edit.kind is not EditKind.WEIGHT or edit.offset for edit in edits)

    def needs(self, *sources: str) -> bool:
        return any(signal.source in sources for signal in self.signals.values())

    def check(self) -> None:
        """Raise `ValueError` or `LookupError` if the data is damaged, so that it does not fail during training."""
        check_gamma(self.gamma)
        check_time_limit(self.time_limit)
        for number, signal in enumerate(self.signals.values()):
            is_whole = bool(signal.function) == (signal.source == "fitted") and math.isfinite(signal.scale)
            if not is_whole or not set(signal.less) <= set(list(self.signals)[:number]):
                raise ValueError(f"a signal is not whole: {signal}")
        _, change = self.step(Scalars, self.begin(0.0, {}), dict.fromkeys(self.signals, 1.0), False, False)
        if not math.isfinite(change):
            raise ValueError("a number is not finite")

    def begin(self, zeros: Array, observed: Mapping[str, Array]) -> Memory:
        """Return the memory of new episodes, given a zero for each and the signals that their resets show."""
        return tuple([zeros + edit.first_memory(observed.get(edit.reads)) for edit in self.edits])

    def step(
        self, xp: Namespace, memory: Memory, values: Mapping[str, Array], terminated: Array, truncated: Array
    ) -> tuple[Memory, Array]:
        """Return the next memory, and what to add to the env's own reward."""
        ending = EpisodeEnds(terminated, terminated | truncated if self.time_limit == "end" else terminated)
        pairs = zip(self.edits, memory, strict=True)
        steps = [edit.step(xp, cell, values[edit.reads], ending, self.gamma) for edit, cell in pairs]
        return tuple([cell for cell, _ in steps]), self.change(xp, [unit for _, unit in steps], values, ending)

    def change(self, xp: Namespace, units: Sequence[Array], values: Mapping[str, Array], ending: EpisodeEnds) -> Array:
        """Return what to add to the env's own reward, given what each edit pays at a weight of 1."""
        inside = outside = 0.0
        for edit, unit in zip(self.edits, units, strict=True):
            written = values[edit.term] if edit.replaces else 0.0
            paid = edit.payment(xp, unit, written, ending)
            if edit.replaces and edit.term in self.clipped:
                inside = inside + (paid - written)
            else:
                outside = outside + (paid - written)
        if self.clipped:
            total = sum(values[name] for name in self.clipped)
            edited = total + inside if self.lifts_clip else _at_least_zero(xp, total + inside)
            outside = outside + (edited - _at_least_zero(xp, total))
        return outside


def _at_least_zero(xp: Namespace, values: Array) -> Array:
    return xp.where(values > 0, values, 0.0 * values)
