"""Every way that one action in one state can go, over random draws and over time."""

import itertools
import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from rewardsmith.core.observations import map_leaves, observation_key
from rewardsmith.gymtools.episode import close_rewards
from rewardsmith.sim.enumeration import (
    NotEnumerable,
    Rewards,
)
from rewardsmith.sim.gym.enumeration.assumptions import AssumptionFailed
from rewardsmith.sim.gym.enumeration.draws import Points
from rewardsmith.sim.gym.enumeration.instrumented_env import NEVER, InstrumentedEnv
from rewardsmith.sim.gym.heap.tracker import Snapshot
from rewardsmith.sim.gym.tracing import plain

Changes = list[tuple[int, Rewards]]

_MAX_BRANCHES = 512
_MAX_TIMES = 5000
_MAX_CROSSINGS = 50  # of thresholds on a step count with no limit
_CHEAP_STEPS = 12_000  # a guess tries every step count that may matter until it has taken so many steps


@dataclass(frozen=True, slots=True)
class End:
    """A state that only marks an episode's end."""

    observation: Hashable


class Timed(NamedTuple):
    """A state of which the step count is a part.

    Attributes:
        held: Whether it lies past a cut-off that the learner bootstraps over, where the count stands still. One
            that shows a cycle goes round it.
    """

    snapshot: Snapshot
    time: int
    held: bool = False


class Outcome(NamedTuple):
    """One result of an action.

    Attributes:
        changes: Each time at which the rewards change, and what they become.
        truncated: Whether it cuts the episode off, before any time limit.
        seen: In a strict model, the hash of the observation.
    """

    state: Hashable
    rewards: Rewards
    changes: tuple[tuple[int, Rewards], ...] = ()
    truncated: bool = False
    seen: int = 0


class _Result(NamedTuple):
    """One step. `reached` is `None` if nothing follows it."""

    obs: Any
    rewards: Rewards
    terminated: bool
    truncated: bool
    reached: Snapshot | None
    seen: int

    def goes_like(self, other: "_Result") -> bool:
        return self[2:] == other[2:]


def snapshot_of(state: Any) -> Snapshot:
    return state.snapshot if type(state) is Timed else state


def seen_hash(obs: Any) -> int:
    return hash(observation_key(map_leaves(plain, obs)))


def _is_among_jumps(jump: np.ndarray, first: Rewards, changes: Changes) -> bool:
    """Return whether the clock makes such a change in the rewards before the cut-off too."""
    jumps = np.diff([first, *(rewards for _, rewards in changes)], axis=0)
    return bool(np.isclose(jumps, jump, rtol=1e-6, atol=1e-12).all(axis=1).any())


class Outcomes:
    """Works out outcomes under one layout.

    Attributes:
        horizon: The time limit, unless the step count is part of the state.
        limit_terminates: Whether the env reports that limit as a termination.
        observations: The observation of each state returned by the last call.
        points: In a strict model, draws that give each outcome returned by the last call.
        endings: In a strict model, what each episode's last step leaves behind, with that step's state and action.
        sampled: How many actions' outcomes were sampled.
    """

    def __init__(self, env: InstrumentedEnv, bootstraps: bool) -> None:
        self._env, self._assumptions, self._bootstraps = env, env.assumptions, bootstraps
        self._strict = env.assumptions.strict
        self.observations: dict[Hashable, Any] = {}
        self.points: dict[Outcome, Points] = {}
        self.endings: dict[Snapshot, tuple[Hashable, Any]] = {}
        self.horizon: int | None = None
        self.limit_terminates = False
        self.sampled = 0
        self._cutoff_rewards: set[tuple[Rewards, Rewards]] = set()
        self._cutoffs = self._changed_cutoffs = 0
        self._goes_round = False
        self._follow = self._timed if env.assumptions.timed else self._stationary

    @property
    def longest_episode(self) -> int:
        """After how many steps nothing more counts."""
        return self.horizon if self.horizon and (self.limit_terminates or not self._bootstraps) else NEVER

    def cutoff_changes(self) -> set[tuple[Rewards, Rewards]]:
        """Return pairs of a step's usual rewards and those that it pays when the time limit cuts it off."""
        # Where the clock is state, a few such steps are only the clock's usual work, such as a cooldown ending.
        return self._cutoff_rewards if 3 * self._changed_cutoffs >= self._cutoffs else set()

    def find_horizon(self, state: Snapshot, actions: list[Any]) -> None:
        """Move the clock on, from the first state, until the episode ends for no other reason."""
        self._state: Hashable = state
        for action in actions:
            self._env.draws.start(0)
            time = 0
            for _ in range(_MAX_TIMES):
                result = self._step(state, time, action, trace_clock=True)
                if result.terminated or result.truncated:
                    break
                time = self._env.next_time(time) or time + 1
                if time == NEVER:
                    return
            else:
                return
            if time > 0:
                self.horizon, self.limit_terminates = time + 1, result.terminated
                return
        self._count_time()

    def of(self, state: Hashable, action: Any) -> dict[Outcome, float]:
        """Return each outcome's probability."""
        env, draws = self._env, self._env.draws
        draws.start(None if self._assumptions.enumerates_draws else 0)
        self._state = state
        self.observations.clear()
        self.points.clear()
        found: dict[Outcome, float] = {}
        for branch in range(_MAX_BRANCHES):
            outcome = self._follow(state, action)
            if self._strict:
                self.points[outcome] = draws.points()
            probability, more = draws.advance()
            if probability is None or env.drew_untracked():
                break
            found[outcome] = found.get(outcome, 0.0) + probability
            if not more:
                if branch == 0 or math.isclose(sum(found.values()), 1.0, abs_tol=1e-9):
                    return found
                break
        return self._sample(state, action)

    def _sample(self, state: Hashable, action: Any) -> dict[Outcome, float]:
        if self._strict:
            raise NotEnumerable("its steps draw random numbers whose outcomes cannot be enumerated")
        self.sampled += 1
        found: dict[Outcome, float] = {}
        for _ in range(self._assumptions.samples):
            self._env.draws.start(self._env.steps)
            outcome = self._follow(state, action)
            found[outcome] = found.get(outcome, 0.0) + 1 / self._assumptions.samples
        if len({outcome.state for outcome in found if type(outcome.state) is not End}) == self._assumptions.samples:
            raise NotEnumerable("its random steps never lead to the same state twice")
        return found

    def _step(self, state: Snapshot, time: int, action: Any, trace_clock: bool) -> _Result:
        env = self._env
        obs, rewards, terminated, truncated = env.step(state, time, action, trace_clock)
        is_over = terminated or (truncated and not self._bootstraps)
        reached = env.snapshot() if self._strict or not is_over else None
        seen = 0
        if self._strict:
            seen = seen_hash(obs)
            if terminated or truncated:
                self.endings.setdefault(reached or (), (self._state, action))
        env.check()
        return _Result(obs, rewards, terminated, truncated, None if is_over else reached, seen)

    def _outcome(self, result: _Result, reached: Hashable, changes: Changes) -> Outcome:
        if reached is None:
            reached = End(observation_key(map_leaves(plain, result.obs)))
        self.observations[reached] = result.obs
        return Outcome(reached, result.rewards, tuple(changes), result.truncated and not result.terminated, result.seen)

    def _timed(self, state: Any, action: Any) -> Outcome:
        snapshot, time, held = state
        result = self._step(snapshot, time, action, trace_clock=False)
        reached = None if result.reached is None else Timed(result.reached, time if held else time + 1, held)
        is_cut_off = result.truncated and not result.terminated
        if result.reached is not None and (period := self._period(time, held, is_cut_off)):
            reached = Timed(result.reached, (time + 1) % period, held=True)
            return self._outcome(result._replace(truncated=is_cut_off and not held), reached, [])
        if is_cut_off and time > 0:
            before = self._step(snapshot, time - 1, action, trace_clock=False)
            if not before.truncated:
                self._cutoffs += 1
                if before.rewards != result.rewards and not self._assumptions.profile.clock_shown:
                    self._changed_cutoffs += 1
                    self._cutoff_rewards.add((before.rewards, result.rewards))
                if self._bootstraps and before.reached is not None and result.reached is not None:
                    # An env may clear things when it is cut off. But a term that saw the clock must go on from there.
                    shown = self._assumptions.profile.clock_shown
                    reached = Timed(result.reached if shown else before.reached, time - 1, held=True)
        return self._outcome(result, reached, [])

    def _period(self, time: int, held: bool, is_cut_off: bool) -> int | None:
        """Return the cycle that the count goes round after this step."""
        profile = self._assumptions.profile
        if is_cut_off and profile.period_past(time + 1):
            self._goes_round = True
        return profile.clock_period if self._goes_round and (held or is_cut_off) else None

    def _stationary(self, state: Any, action: Any) -> Outcome:
        env, assumptions = self._env, self._assumptions
        first = self._step(state, 0, action, trace_clock=not assumptions.every_time or self.horizon is None)
        if self.horizon == 1:
            self._count_time()
        outcome = self._outcome(first, first.reached, [])  # now, while the observation is still this step's
        if not env.clocks or not assumptions.checks_time:
            return outcome
        changes = self._changes_before_cutoff(state, action, first)
        if self.horizon is None or not (changes or self.limit_terminates or assumptions.checks_cutoff):
            return outcome
        if self._hurried() and not changes and not self._cutoff_rewards:
            return outcome
        usual = changes[-1][1] if changes else first.rewards
        final = self._step(state, self.horizon - 1, action, trace_clock=False)
        if not (final.terminated or final.truncated) or final.terminated != (first.terminated or self.limit_terminates):
            self._count_time()
        if not close_rewards(final.rewards, usual):
            is_usual_work = _is_among_jumps(np.subtract(final.rewards, usual), first.rewards, changes)
            changes.append((self.horizon - 1, final.rewards))
            if not (final.terminated or is_usual_work):
                self._cutoff_rewards.add((usual, final.rewards))
        return outcome._replace(changes=tuple(changes)) if changes else outcome

    def _changes_before_cutoff(self, state: Snapshot, action: Any, first: _Result) -> Changes:
        """Take the step again at each later count that could matter."""
        env, last = self._env, NEVER if self.horizon is None else self.horizon - 1
        traces = not self._assumptions.every_time or self.horizon is None
        time = env.next_time(0) if traces else 1
        if time is None:
            if not self._strict and (guessed := self._guessed_changes(state, action, first)) is not None:
                return guessed
            time = 1
        changes: Changes = []
        current = first.rewards
        for tries in itertools.count():
            if time >= last:
                break
            later = self._step(state, time, action, traces)
            is_same = later.goes_like(first) and later.rewards == current
            if self.horizon is None and (tries > _MAX_CROSSINGS or not is_same):
                raise NotEnumerable("its steps depend on a step count that no time limit bounds")
            if not later.goes_like(first):
                self._count_time()
            if later.rewards != current:
                changes.append((time, current := later.rewards))
            time = (traces and env.next_time(time)) or time + 1
        return changes

    def _guessed_changes(self, state: Snapshot, action: Any, first: _Result) -> Changes | None:
        """Guess from three step counts that the rewards are linear in the count, or return `None` to try them all."""
        last = (self.horizon or _MAX_TIMES) - 2
        if last < 4 or (self.horizon and not self._hurried()):
            return None
        times = (1, last // 2, last)
        steps = [self._step(state, time, action, trace_clock=True) for time in times]
        start, slope = np.array(first.rewards), (np.array(steps[-1].rewards) - first.rewards) / last
        if not all(step.goes_like(first) for step in steps) or (slope.any() and not self.horizon):
            return None
        if not np.allclose([step.rewards for step in steps], start + np.outer(times, slope), rtol=1e-12, atol=1e-14):
            return None
        if not slope.any():
            return []
        line = start + np.outer(np.arange(1, last), slope)
        return [*enumerate(map(tuple, line.tolist()), 1), (last, steps[-1].rewards)]

    def _hurried(self) -> bool:
        return not self._strict and self._env.steps > _CHEAP_STEPS

    def _count_time(self) -> NoReturn:
        self._assumptions.timed = True
        raise AssumptionFailed
