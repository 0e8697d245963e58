"""Steps an env from any state, at any step count and with any random draws, and checks what that rests on."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from rewardsmith.gymtools.rng import generator_behind, get_state, global_generators, moved, set_states
from rewardsmith.gymtools.runner import Runner, Step
from rewardsmith.sim.enumeration import NotEnumerable
from rewardsmith.sim.gym.clocks import Clock, clocks_of
from rewardsmith.sim.gym.enumeration.assumptions import AssumptionFailed, Assumptions
from rewardsmith.sim.gym.enumeration.draws import Draws, Points
from rewardsmith.sim.gym.enumeration.swaps import GeneratorSwap
from rewardsmith.sim.gym.enumeration.unread import UnreadVariables, can_replace
from rewardsmith.sim.gym.heap.code import CallTracer
from rewardsmith.sim.gym.heap.tracker import Snapshot, Tracker
from rewardsmith.sim.gym.tracing import NUMBERS, Traced, Usage, sample_of

NEVER = 1 << 60
_CHECKED_RESETS, _RESET_COST = 16, 4  # a guess checks its first resets, and then takes one for so many steps
_CROSSING_ERROR = 1e-6  # in steps


@dataclass(frozen=True)
class Origin:
    """How to reset: with a seed, or with a value for each random draw."""

    seed: int | None = None
    points: Points | None = None


class EnvRaised(Exception):
    """The env's own code raised the exception that is this one's cause."""


class InstrumentedEnv:
    """A runner whose state can be read and set.

    Each episode is the first of a newly made env. When a check fails, the assumptions are corrected and
    `AssumptionFailed` is raised.

    Attributes:
        layout: What is fixed for the current episode. A state is valid under one layout.
        steps: How many steps have been taken.
        step_calls: What steps have called, if that is logged.
        reset_calls: What resets have called.
        unseen: The objects met in states whose insides cannot be saved, in words.
    """

    layout: Hashable
    unread: UnreadVariables

    def __init__(self, runner: Runner, assumptions: Assumptions, logs_calls: bool) -> None:
        self.runner, self.assumptions, self.draws = runner, assumptions, Draws()
        runner.checks_sharing = assumptions.strict
        self.tracker = Tracker(runner, assumptions.profile.variables, exact=assumptions.strict)
        self.steps = self._resets = 0
        self.clocks: list[Clock] = []
        self.step_calls, self.reset_calls = CallTracer(), CallTracer()
        self.unseen: set[str] = set()
        self.checks_every_step = assumptions.strict
        self._logs_calls = logs_calls
        self._new_env = self.tracker.between_episodes(hooks=False)
        self._as_made = self._new_env.save()
        self._rngs = self.tracker.generators() if assumptions.profile.fresh_resets else []
        self._rngs_as_made = list(map(get_state, self._rngs))
        self._swap: GeneratorSwap | None = None
        self._untracked: list[Any] = []
        self._untracked_states: list[Any] = []

    def begin(self, origin: Origin) -> Any:
        """Reset as if the env were new, and return the observation. It then runs as usual."""
        self.make_new()
        return self.take_in(self.reset(origin))

    def make_new(self) -> None:
        self.release()
        self._new_env.restore(self._as_made)
        set_states(self._rngs, self._rngs_as_made)

    def reset(self, origin: Origin) -> Any:
        if origin.points is None:
            return self._call(self.reset_calls, self.runner.reset, origin.seed)
        draws = Draws()
        draws.follow(origin.points)
        return self.reset_drawing(draws, origin.seed)[0]

    def reset_drawing(self, draws: Draws, seed: Any) -> tuple[Any, bool]:
        """Reset with scripted generators. Return the observation, and whether the env made no generator of its own."""
        swap = GeneratorSwap(self.tracker, draws, resetting=True)
        draws.rewind()
        try:
            obs = self._call(self.reset_calls, self.runner.reset, seed)
            held = [place.get() for place in self.tracker.lasting.variables if not place.name.depth]
            made = [value for value in held if generator_behind(value) and draws.in_place_of(value) is not value]
            return obs, not swap.replaced() and not made
        finally:
            swap.undo()

    def take_in(self, obs: Any) -> Any:
        """Find the layout, the clocks and the unread variables of the episode that has just begun."""
        assumptions, tracker = self.assumptions, self.tracker
        self._resets += 1
        due = self.checks_every_step or self._resets < _CHECKED_RESETS or tracker.check_is_due(_RESET_COST)
        if due and (changed := tracker.changed_by_reset()):
            self._learn(changed, tracker.variables.by_reset)
        unread = assumptions.unread()
        tracker.begin_episode(unread | assumptions.profile.ticks.keys())
        places = [place for place in tracker.apart if place.name in unread]
        if kept := {place.name for place in places if not can_replace(sample_of(place.get()), assumptions.strict)}:
            assumptions.read |= kept
            raise AssumptionFailed
        self.clocks = clocks_of(tracker, assumptions.profile.ticks)
        if stopped := {place.name for place in tracker.apart} - unread - {clock.place.name for clock in self.clocks}:
            self._not_clocks(*stopped)
        self.unread = UnreadVariables(places, tracker, assumptions)
        start = self.snapshot()[: len(tracker.saver.places)] if assumptions.starts_apart else None
        self.layout = tracker.layout, start, *(clock.at(0) for clock in self.clocks)
        return obs

    def snapshot(self) -> Snapshot:
        saver = self.tracker.saver
        try:
            snapshot = saver.save() + self.unread.kinds()
        except RecursionError:
            raise NotEnumerable("its state is nested too deeply to save") from None
        if saver.freezer.unseen and not self.unseen:
            self.unseen = saver.unsaved()
        return snapshot

    def take_over(self) -> None:
        """Put in the scripted generators, after `begin` and before `step`."""
        self._untracked = [*global_generators(), *self.tracker.generators()]
        self._untracked_states = list(map(get_state, self._untracked))
        used = sorted(self.assumptions.untracked_rngs)
        self.draws.untracked = [self._untracked[number] for number in used if number < len(self._untracked)]
        self._swap = GeneratorSwap(self.tracker, self.draws)

    def release(self) -> None:
        """Take out the scripted generators and the stand-ins."""
        if self._swap:
            self._swap.undo()
            self.unread.note_totals()
            self.unread.put_first()
            for clock in self.clocks:
                clock.set(0)
        self._swap, self.draws.untracked = None, ()

    def load(self, state: Snapshot) -> None:
        self.tracker.saver.restore(state)
        self.unread.put_stand_ins(state)

    def step(self, state: Snapshot, time: int, action: Any, trace_clock: bool) -> Step:
        """Take one step on the current branch of the draws. `snapshot()` then gives the state reached.

        Raises:
            EnvRaised: If the env raised, for no reason that a check explains.
        """
        self.steps += 1
        self.load(state)
        usage = self._clock_usage = Usage()
        for clock in self.clocks:
            clock.place.set(Traced(clock.at(time), clock.tick, usage) if trace_clock else clock.at(time))
        for log in self.unread.logs:
            log.begin_step(time, usage if self.clocks else log._usage)
        self.draws.rewind()
        try:
            result = self._call(
                self.step_calls, self.runner.step, action.copy() if type(action) is np.ndarray else action
            )
        except EnvRaised:
            self.check(thoroughly=True)
            raise
        if not (result[2] or result[3]):
            self._check_clocks(time + 1, trace_clock)
            for log in self.unread.logs:
                log.end_step()
        return result

    def step_plainly(self, state: Snapshot, time: int, action: Any) -> None:
        """Repeat a step that raised, with real values in place of the stand-ins."""
        self.tracker.saver.restore(state)
        self.unread.put_first()
        for clock in self.clocks:
            clock.set(time)
        self.draws.follow(self.draws.points())
        self._call(self.step_calls, self.runner.step, action)

    def check(self, thoroughly: bool = False) -> None:
        """Check that the last step, and saving its state, broke no assumption."""
        if self.unread.learn_reads():
            raise AssumptionFailed
        due = thoroughly or self.checks_every_step or self.tracker.check_is_due() or self.tracker.switch_moved()
        if due and (changed := self.tracker.changed()):
            self._learn(changed, self.tracker.variables.by_step)
        if due and self._swap and (replaced := self._swap.replaced()):
            raise NotEnumerable(f"its steps put a new random generator in {replaced[0].name}")
        if thoroughly and self._swap:
            unknown = moved(self._untracked, self._untracked_states) - self.assumptions.untracked_rngs
            if unknown:
                self.assumptions.untracked_rngs |= unknown
                raise AssumptionFailed

    def give_up_stand_ins(self) -> NoReturn:
        """Give up the stand-ins, a kind at a time, because the env's code rejected one."""
        assumptions = self.assumptions
        if self.unread.places:
            assumptions.read |= self.unread.containers() or {place.name for place in self.unread.places}
        elif self.clocks and not assumptions.timed:
            assumptions.timed = True
        elif assumptions.enumerates_draws:
            assumptions.enumerates_draws = False
        else:
            raise NotEnumerable("a step raised an error that did not repeat")
        raise AssumptionFailed

    def next_time(self, time: int) -> int | None:
        """Return the next time at which the last step could go differently, or `None` if that might be any."""
        if self._clock_usage.read:
            return None
        soonest = NEVER
        for gap in self._clock_usage.crossings:
            if -_CROSSING_ERROR < gap < NEVER:
                soonest = min(soonest, time + max(1, math.ceil(gap - _CROSSING_ERROR)))
        return soonest

    def drew_untracked(self) -> bool:
        """Return whether the last step drew from a generator that is not scripted."""
        if not self.draws.untracked:
            return False
        after = list(map(get_state, self.draws.untracked))
        self.draws.rewind()
        return bool(moved(self.draws.untracked, after))

    def _call(self, log: CallTracer, function: Callable[[Any], Any], argument: Any) -> Any:
        try:
            return log.run(function, argument) if self._logs_calls else function(argument)
        except Exception as error:
            raise EnvRaised from error

    def _learn(self, changed: set[Any], known: set[Any]) -> NoReturn:
        if changed <= known:
            raise NotEnumerable(f"{min(changed)} changes in a way that cannot be saved")
        known |= changed
        raise AssumptionFailed

    def _check_clocks(self, time: int, traced: bool) -> None:
        for clock in self.clocks:
            reading = clock.place.get()
            if traced:
                reading = sample_of(reading) if type(reading) is Traced and reading.slope == clock.tick else None
            if type(reading) not in NUMBERS or reading != clock.at(time):
                self._not_clocks(clock.place.name)

    def _not_clocks(self, *names: Any) -> NoReturn:
        for name in names:
            del self.assumptions.profile.ticks[name]
        raise AssumptionFailed
