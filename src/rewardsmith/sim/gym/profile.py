"""Guesses how an env keeps its state, from a few random episodes. A proof checks each guess again."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rewardsmith.core.compat import ENV_GENERATOR, TIME_LIMIT_STEPS
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.observations import copied, flat_features, observation_key, stack
from rewardsmith.core.types import Space
from rewardsmith.gymtools.episode import Policy, Trace, close_rewards, play, play_on, random_policy, replay, scripted
from rewardsmith.gymtools.rng import get_state, global_generators, moved, set_states
from rewardsmith.gymtools.runner import Runner
from rewardsmith.sim.gym.clocks import clocks_of, period_of
from rewardsmith.sim.gym.cost import count_calls, step_seconds
from rewardsmith.sim.gym.heap.code import CallTracer, CodeScope, name_of
from rewardsmith.sim.gym.heap.kinds import package_of
from rewardsmith.sim.gym.heap.places import PlaceName
from rewardsmith.sim.gym.heap.survey import Survey, root_place
from rewardsmith.sim.gym.heap.tracker import ChangingPlaces, Tracker
from rewardsmith.sim.gym.tracing import NUMBERS

_EPISODES = 4
_MAX_EPISODES = 40  # where episodes are too short to show a step counter
_STEPS = 100
_NEW_SHARE = 0.8
_LOGGED_STEPS = 10
_LONGEST_PERIOD, _PERIOD_SECONDS = 400, 0.5  # of a cycle, in steps; and the estimated work of looking for one
_STEPS_PER_SNAPSHOT = 8
_STEPS_AFTER_RESTORING = 25
_TIME_LIMIT_COUNTER = PlaceName("TimeLimit", TIME_LIMIT_STEPS)
_FOREIGN_SIMULATORS = ("Box2D", "pybullet")  # restoring half of their state could crash the process


@dataclass
class EnvProfile:
    """What probing found.

    Attributes:
        step_seconds: About how long a step takes.
        seldom_repeats: Whether nearly every observation of random play was a new one.
        variables: The places that steps and resets change.
        ticks: The step counters, and how far each moves in a step.
        clock_shown: Whether the observation shows a step counter.
        clock_paid: Whether a step counter moves the rewards of ordinary steps, as an index into prices does.
        clock_period: After how many steps a counter that is shown looks the same again, as the hour of the day does.
        pays_late_alike: Whether the same hours of a later cycle pay the same, though the time limit has passed.
        draws: Whether steps draw random numbers.
        shared_draws: Whether they may draw from a generator that other copies of the env share.
        restorable: Whether a restored snapshot went on exactly as the original had.
        unsaved: The objects that the env holds and a snapshot cannot, in words.
        fresh_resets: Whether an episode depends on those before it, so that each needs a new env.
        stale: If the rewards do, the variables that carry that over, where they are known.
    """

    observation_space: Space
    action_space: Space
    step_seconds: float = 0.0
    seldom_repeats: bool = False
    variables: ChangingPlaces = field(default_factory=ChangingPlaces)
    ticks: dict[PlaceName, float] = field(default_factory=dict)
    clock_shown: bool = False
    clock_paid: bool = False
    clock_period: int | None = None
    pays_late_alike: bool = False
    draws: bool = False
    shared_draws: bool = False
    restorable: bool = True
    unsaved: list[str] = field(default_factory=list)
    fresh_resets: bool = False
    stale: list[str] | None = None

    def period_past(self, limit: int) -> int | None:
        """Return the cycle that the count goes round past a cut-off after so many steps, if the env can take it all."""
        period = self.clock_period
        return period if period and (period <= limit or self.pays_late_alike) else None


def profile_env(runner: Runner, seed: int) -> EnvProfile:
    """Probe a new runner. It is left fit for use."""
    return _Probe(runner, seed).run()


class _Probe:
    def __init__(self, runner: Runner, seed: int) -> None:
        self._runner, self._seed, self._profile = (
            runner,
            seed,
            EnvProfile(runner.env.observation_space, runner.env.action_space),
        )
        self._policy: Policy = random_policy(runner.env.action_space, seed)
        self._changes: dict[PlaceName, set[float]] = {}

    def run(self) -> EnvProfile:
        runner, profile = self._runner, self._profile
        calls = CallTracer()
        calls.run(play, runner, self._seed, self._policy, _LOGGED_STEPS)
        profile.variables.functions = set(map(name_of, calls.code()))
        runner.rebuild()
        self._tracker = Tracker(runner, profile.variables)
        traces: list[Trace] = []
        while len(traces) < _EPISODES or (len(traces) < _MAX_EPISODES and _ordinary_steps(traces) < _STEPS):
            traces.append(self._watch_episode(self._seed + len(traces)))
        self._find_clocks(traces[0])
        observed = [obs for trace in traces for obs in trace.observations[1:]][:_STEPS]
        profile.seldom_repeats = len(set(map(observation_key, observed))) > _NEW_SHARE * _STEPS
        longest = max(traces, key=lambda trace: len(trace.actions))
        self._check_repeatable(traces[0], longest)
        if profile.fresh_resets:
            longest = replay(runner, longest.seed, longest.actions)
        profile.clock_shown = self._shows_clock(longest)
        profile.clock_paid = self._pays_by_clock(longest)
        profile.unsaved = self._unsaved()
        profile.restorable = self._restores(longest)
        while not profile.restorable and self._tracker.learn_step():  # that check itself changed something new
            runner.rebuild()
            self._tracker = Tracker(runner, profile.variables)
            profile.restorable = self._restores(longest)
        if not profile.restorable:
            runner.rebuild()
        profile.step_seconds = self._step_seconds(longest)
        if profile.clock_shown and profile.restorable:
            profile.clock_period = period_of(self._seen_at_each_time(longest))
        if profile.clock_period:
            profile.pays_late_alike = self._pays_alike_later(longest, profile.clock_period)
        return profile

    def _begin(self, seed: int) -> Trace:
        if self._runner.fresh_resets:
            self._runner.rebuild()
            self._tracker = Tracker(self._runner, self._profile.variables)
        trace = play(self._runner, seed, scripted([]), 0)
        self._tracker.learn_reset()
        return trace

    def _watch_episode(self, seed: int) -> Trace:
        trace, tracker = self._begin(seed), self._tracker
        own = [place.get() for place in tracker.generator_places() if place.name.key == ENV_GENERATOR]
        generators = [*global_generators(), *tracker.generators()]
        states = list(map(get_state, generators))
        while len(trace.actions) < _STEPS and not (trace.terminated or trace.truncated):
            readings = [(place, place.get()) for place in tracker.saver.places if not place.name.depth]
            play_on(self._runner, trace, self._policy, len(trace.actions) + 1)
            if not (trace.terminated or trace.truncated):
                for place, old in readings:
                    self._changes.setdefault(place.name, set()).add(_difference(place.get(), old))
            if (found := tracker.learn_step()) and len(trace.actions) > 1:  # these stood still until now
                self._changes.update({name: {0} for name in found})
        used = [generators[number] for number in moved(generators, states)]
        self._profile.draws |= bool(used)
        self._profile.shared_draws |= any(all(generator is not mine for mine in own) for generator in used)
        return trace

    def _find_clocks(self, trace: Trace) -> None:
        ticks = self._profile.ticks
        if _TIME_LIMIT_COUNTER in self._profile.variables.by_step:
            self._changes[_TIME_LIMIT_COUNTER] = {1}
        for name, seen in self._changes.items():
            tick = min(seen, key=lambda value: len(repr(value)))  # the one without round-off
            if tick and all(math.isclose(other, tick, rel_tol=1e-6) for other in seen):
                ticks[name] = tick
        # A count that no reset clears, such as a normaliser's, is not the episode's clock.
        before = self._start_values(trace.seed)
        play_on(self._runner, Trace(trace.seed), scripted(trace.actions), 2)
        for name, _ in before - self._start_values(trace.seed):
            ticks.pop(name, None)

    def _check_repeatable(self, first: Trace, other: Trace) -> None:
        """Replay two episodes, now that others have come between."""
        runner, profile = self._runner, self._profile
        for trace in (first, other):
            again = replay(runner, trace.seed, trace.actions)
            if not (again.looks_like(trace) and again.pays_like(trace)):
                break
        else:
            return
        used = self._start_values(first.seed)
        runner.fresh_resets = profile.fresh_resets = True
        if again.looks_like(trace):
            profile.stale = sorted({name.key for name, _ in self._start_values(first.seed) - used})
        again = replay(runner, first.seed, first.actions)
        if not again.looks_like(first) or not again.pays_like(first):
            raise RewardsmithError(
                f"Two new copies of the env, each given reset(seed={first.seed}) and the same actions, gave different "
                f"{'rewards' if again.looks_like(first) else 'observations'}, so no episode could be replayed. Draw "
                "random numbers from self.np_random, and clear in reset whatever a global or a class keeps between "
                "episodes."
            )

    def _start_values(self, seed: int) -> set[tuple[PlaceName, Any]]:
        self._begin(seed)
        saver = self._tracker.saver
        try:
            return {(place.name, value) for place, value in zip(saver.places, saver.save(), strict=True)}
        except RecursionError:
            return set()

    def _shows_clock(self, trace: Trace) -> bool:
        if not self._profile.ticks:
            return False
        for time in {1, len(trace.actions) // 2, len(trace.actions) - 1}:
            later = self._begin(trace.seed)
            for clock in clocks_of(self._tracker, self._profile.ticks):
                clock.set(time)
            try:
                play_on(self._runner, later, scripted(trace.actions), 1)
            except RewardsmithError:
                continue  # the env expects a history of that length
            if observation_key(later.observations[1]) != observation_key(trace.observations[1]):
                return True
        return False

    def _seen_at_each_time(self, trace: Trace) -> np.ndarray:
        """Take an episode's first step at each count, and return the numbers that it shows."""
        self._begin(trace.seed)
        clocks, saver = clocks_of(self._tracker, self._profile.ticks), self._tracker.saver
        generators = [*global_generators(), *self._tracker.generators()]
        snapshot, rng_states, seen = saver.save(), list(map(get_state, generators)), []
        with suppress(Exception):  # the count may be an index into data that runs out
            for time in range(min(2 * _LONGEST_PERIOD, int(_PERIOD_SECONDS / self._profile.step_seconds))):
                saver.restore(snapshot)
                set_states(generators, rng_states)
                for clock in clocks:
                    clock.set(time)
                seen.append(flat_features(stack([self._runner.step(copied(trace.actions[0]))[0]]))[0])
        self._runner.rebuild()
        return np.array(seen)

    def _pays_alike_later(self, trace: Trace, period: int) -> bool:
        """Play an episode again one cycle later, short of its last step, and take no notice of a cut-off."""
        self._tracker = Tracker(self._runner, self._profile.variables)  # of the rebuilt env
        self._begin(trace.seed)
        for clock in clocks_of(self._tracker, self._profile.ticks):
            clock.set(period)
        is_alike = False
        with suppress(Exception):  # the env may refuse to step past its limit
            steps = [self._runner.step(copied(action))[1:3] for action in trace.actions[:-1]]
            is_alike = all(
                close_rewards(paid, before) and not ends
                for (paid, ends), before in zip(steps, trace.rewards, strict=False)
            )
        self._runner.rebuild()
        return is_alike

    def _pays_by_clock(self, trace: Trace) -> bool:
        """Play an episode again with its counters one step behind, short of any cut-off."""
        if self._profile.ticks.keys() <= {_TIME_LIMIT_COUNTER} or len(trace.actions) < 3:
            return False
        behind, actions = self._begin(trace.seed), scripted(trace.actions)
        clocks = clocks_of(self._tracker, self._profile.ticks)
        play_on(self._runner, behind, actions, 1)
        for clock in clocks:
            clock.set(0)
        with suppress(RewardsmithError):  # the env may check its count against its history
            play_on(self._runner, behind, actions, len(trace.actions) - 1)
        return behind.rewards != trace.rewards[: len(behind.rewards)]

    def _step_seconds(self, trace: Trace) -> float:
        """Return the cost of a step or, where it is more, of a step's share of the snapshots in a search."""
        if not self._profile.restorable:
            self._tracker = Tracker(self._runner, self._profile.variables)  # of the rebuilt env
        self._begin(trace.seed)
        actions, saver = trace.actions[:_LOGGED_STEPS], self._tracker.saver
        calls = count_calls(lambda: play_on(self._runner, Trace(trace.seed), scripted(actions), len(actions)))
        saving = count_calls(lambda: saver.restore(saver.save())) if self._profile.restorable else 0
        calls_per_step = max(calls / len(actions), saving / _STEPS_PER_SNAPSHOT)
        return step_seconds(calls_per_step, self._tracker.episode.anchors, len(actions))

    def _unsaved(self) -> list[str]:
        held = Survey([root_place(self._runner)], scope=CodeScope(only=()))
        return sorted(set(held.blind_spots))

    def _restores(self, original: Trace) -> bool:
        """Go back to several points of an episode, after other actions, and see whether the rest repeats."""
        trace = self._begin(original.seed)
        runner, saver = self._runner, self._tracker.saver
        if any(package_of(type(item)).startswith(_FOREIGN_SIMULATORS) for item in self._tracker.episode.anchors):
            return False
        generators = [*global_generators(), *self._tracker.generators()]
        points = []
        actions = scripted(original.actions)
        try:
            for time in sorted({len(original.actions) * quarter // 4 for quarter in range(4)}):
                play_on(runner, trace, actions, time)
                points.append((time, saver.save(), list(map(get_state, generators))))
            for time, snapshot, rng_states in points:
                for script in (original.actions[::-1][:3], original.actions[time:]):
                    saver.restore(snapshot)
                    set_states(generators, rng_states)
                    rest = Trace(trace.seed, original.observations[time : time + 1])
                    play_on(runner, rest, scripted(script), _STEPS_AFTER_RESTORING)
                end = time + len(rest.actions)
                expected = Trace(trace.seed, original.observations[time : end + 1], [], original.rewards[time:end])
                if not rest.looks_like(expected) or not rest.pays_like(expected):
                    return False
        except Exception:  # these same steps have run without restoring, so it is the restoring that fails
            return False
        return True


def _ordinary_steps(traces: list[Trace]) -> int:
    return sum(len(trace.actions) - 1 for trace in traces)


def _difference(new: Any, old: Any) -> float:
    if type(old) is type(new) is int:  # it may be too large for NumPy, as a bitboard is
        return new - old
    return np.subtract(new, old).item() if type(old) in NUMBERS and type(new) in NUMBERS else 0
