"""Any Gymnasium env as a `Simulator`. Its states are snapshots where those were verified, and otherwise histories."""

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from rewardsmith.core.budget import Budget
from rewardsmith.core.observations import copied, stack, unstack
from rewardsmith.core.types import Action, Batch, Obs
from rewardsmith.gymtools.episode import Policy, play, replay, scripted
from rewardsmith.gymtools.rng import get_state, global_generators, reseed_all, set_states
from rewardsmith.gymtools.runner import Runner, env_error
from rewardsmith.gymtools.sources import EnvSource, env_factory
from rewardsmith.gymtools.thumbnails import kept_copy
from rewardsmith.sim.enumeration import Enumeration
from rewardsmith.sim.gym.clocks import clocks_of
from rewardsmith.sim.gym.enumeration.assumptions import Assumptions
from rewardsmith.sim.gym.enumeration.backend import GymEnumeration, WithoutTwin
from rewardsmith.sim.gym.enumeration.explorer import Explorer
from rewardsmith.sim.gym.heap.tracker import Tracker
from rewardsmith.sim.gym.profile import EnvProfile, profile_env
from rewardsmith.sim.protocol import BatchStep, Cursor, Segment


class _History(NamedTuple):
    """How a state was reached: an earlier history, these actions, and then perhaps a new seed for the draws."""

    earlier: "_History | None"
    actions: Sequence[Action]
    draws_seed: int | None = None

    def parts(self) -> Iterator["_History"]:
        chain, part = [], self
        while part.earlier:
            chain.append(part)
            part = part.earlier
        return reversed(chain)

    def all_actions(self) -> list[Action]:
        return [action for part in self.parts() for action in part.actions]


@dataclass(eq=False, slots=True)
class _State:
    """A state. Its snapshot is only a shortcut, which holds while `saved_by` is the live env's `saver`.

    Attributes:
        held_from: The number of steps after which the step counters stand still, or only go round their cycle.
    """

    seed: int
    history: _History
    time: int = 0
    held_from: int | None = None
    snapshot: tuple[Any, ...] = ()
    saved_by: object = None


class GymSimulator:
    """The backend for envs that know nothing of rewardsmith. It makes its env when first reset, and pickles without.

    Args:
        make_runner: Makes the env.
        profile: What probing it found.
        term_names: The name of each reward that a step gives.
        twin: If the runner steps a second env for the first reward, how to do without it.
    """

    time_limit: int | None = None

    def __init__(
        self,
        make_runner: Callable[[], Runner],
        profile: EnvProfile,
        term_names: Sequence[str],
        twin: WithoutTwin | None = None,
    ) -> None:
        self._make_runner, self._twin, self.profile = make_runner, twin, profile
        self.observation_space, self.action_space = profile.observation_space, profile.action_space
        self.term_names, self.step_seconds = term_names, profile.step_seconds
        self.reseed = self._reseeded if profile.draws else None
        self._live: _LiveEnv | None = None

    @classmethod
    def of(cls, env: EnvSource, seed: int = 0) -> Self:
        """Return a simulator of a copy of an env, whose one term is `"reward"`."""
        make_runner = partial(Runner, env_factory(env))
        with closing(make_runner()) as runner:
            return cls(make_runner, profile_env(runner, seed), ("reward",))

    @property
    def replays(self) -> bool:
        return not (self._live or self).profile.restorable

    @property
    def runner(self) -> Runner:
        """The env that is being stepped."""
        return self._env.runner

    def reset(self, seeds: Sequence[int]) -> tuple[list[_State], Batch]:
        states = [_State(seed, _History(None, ())) for seed in seeds]
        return states, stack([self._env.reset(state) for state in states])

    def step(self, states: list[_State], actions: Batch) -> BatchStep:
        segments = []
        for row, action in enumerate(unstack(actions)):
            segment = self.run(Cursor(states, row, None, states[row].time), scripted([action]), 1, keep=True)
            is_cut_off = segment.truncated and not segment.terminated
            segments.append(self.without_limit(segment.end) if is_cut_off else segment)
        return BatchStep(
            [segment.end.states[0] for segment in segments],
            stack([segment.end.obs for segment in segments]),
            np.array([segment.rewards[0] for segment in segments]),
            np.array([segment.terminated for segment in segments]),
        )

    def select(self, states: list[_State], rows: np.ndarray) -> list[_State]:
        return [states[row] for row in rows]

    def run(self, cursor: Cursor, policy: Policy, steps: int, *, keep: bool, watch: bool = False) -> Segment:
        return self._env.run(cursor.states[cursor.row], cursor.obs, policy, steps, keep, watch)

    def without_limit(self, cut_off: Cursor) -> Segment:
        state = cut_off.states[cut_off.row]
        *earlier, last = state.history.all_actions()
        before = _State(state.seed, _History(_History(None, ()), earlier), len(earlier), held_from=len(earlier))
        usual = self._env.run(before, None, scripted([last]), 1, keep=True, watch=False)
        if not self.profile.clock_paid or not usual.rewards:
            return usual
        # Holding the counters changes what any step pays, so the difference would say nothing about the cut-off.
        real = self._env.run(replace(before, held_from=None), None, scripted([last]), 1, keep=False, watch=False)
        return usual._replace(rewards=real.rewards)

    def enumerate(self, *, bootstraps: bool, seed: int, budget: Budget) -> Enumeration:
        quick = self._twin.make_runner if self._twin and self._twin.pays_alike() else self._make_runner
        assumptions = Assumptions(copy.deepcopy(self.profile), timed=self.profile.clock_shown)
        explorer = Explorer(quick, assumptions, bootstraps=bootstraps, seed=seed, budget=budget)
        return GymEnumeration(explorer, self._make_runner, self._twin)

    def close(self) -> None:
        if self._live:
            self._live.runner.close()
        self._live = None

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return GymSimulator, (self._make_runner, self.profile, self.term_names)

    @property
    def _env(self) -> "_LiveEnv":
        self._live = self._live or _LiveEnv(self._make_runner, copy.deepcopy(self.profile))
        return self._live

    def _reseeded(self, states: list[_State], seeds: Sequence[int]) -> list[_State]:
        return [self._env.reseeded(state, seed) for state, seed in zip(states, seeds, strict=True)]


class _LiveEnv:
    """One env, put into whichever state is asked for. When a shortcut proves wrong, it gives that up and goes on."""

    def __init__(self, make_runner: Callable[[], Runner], profile: EnvProfile) -> None:
        self._make_runner, self.profile = make_runner, profile
        self.runner = make_runner()
        self.runner.fresh_resets = profile.fresh_resets
        self._surveyed: object = None
        self._current: _State | None = None
        self._episode: tuple[object, int] | None = None  # the saver and the seed of the last reset
        self._unchecked_steps = 0

    def reset(self, state: _State) -> Obs:
        """Reset for real, to the start of a state's episode."""
        runner, profile = self.runner, self.profile
        runner.before_twin = None if profile.shared_draws else _do_nothing
        obs = play(runner, state.seed, scripted([]), 0).latest
        if self._surveyed is not runner.env:
            self._surveyed, self._tracker = runner.env, Tracker(runner, profile.variables)
        self._tracker.learn_reset()
        self._clocks = clocks_of(self._tracker, profile.ticks)
        shared = global_generators()
        own = [generator for generator in self._tracker.generators() if all(generator is not item for item in shared)]
        self._generators = (own if profile.draws else []) + (shared if profile.shared_draws else [])
        if self._episode != (self._tracker.saver, state.seed):
            self._episode = self._tracker.saver, state.seed
        if not state.time and not state.history.earlier:
            self._keep(state)
        return obs

    def reseeded(self, state: _State, seed: int) -> _State:
        self._load(state)
        reseed_all(self._generators, seed)
        return self._keep(replace(state, history=_History(state.history, (), seed)))

    def run(self, state: _State, obs: Obs, policy: Policy, steps: int, keep: bool, watch: bool) -> Segment:
        self.runner.checks_sharing = watch  # too slow for every trial, but the episodes that are kept must be right
        self._load(state)
        self._current = None
        step, permitted, held_from, first = self.runner.step, self.runner.permitted, state.held_from, obs
        actions: list[Action] = []
        rewards, observations = [], []
        terminated = truncated = False
        while len(actions) < steps and not (terminated or truncated) and (action := policy(obs)) is not None:
            actions.append(action := permitted(action))
            try:
                if held_from is not None:
                    self._hold_clocks(held_from, state.time + len(actions) - 1)
                obs, paid, terminated, truncated = step(action if type(action) is int else copied(action))
            except Exception as error:
                if held_from is not None:  # the env need not work past its limit
                    del actions[-1]
                    truncated = True
                    break
                self._give_up_a_shortcut(error, state, actions)
                return self.run(state, first, scripted(actions, policy), steps, keep, watch)
            truncated = truncated and held_from is None
            rewards.append(paid)
            if watch:
                observations.append(kept_copy(obs))
        self._unchecked_steps += len(actions)
        time, states = state.time + len(actions), None
        if keep:
            states = [self._keep(_State(state.seed, _History(state.history, actions), time, held_from))]
        return Segment(actions, rewards, observations, terminated, truncated, Cursor(states, 0, copied(obs), time))

    def _keep(self, state: _State) -> _State:
        """Note that the env is in this state."""
        if self.profile.restorable:
            state.snapshot = self._tracker.saver.save(), *map(get_state, self._generators)
            state.saved_by = self._episode
        self._current = state
        return state

    def _load(self, state: _State) -> None:
        if state is self._current:
            return
        if self._episode and self.profile.restorable:
            self._check_snapshots()
        if state.saved_by is not None and state.saved_by is self._episode:
            self._tracker.saver.restore(state.snapshot[0])
            set_states(self._generators, state.snapshot[1:])
            return
        self.reset(state)
        time = itertools.count()
        for part in state.history.parts():
            for action in part.actions:
                if (now := next(time)) >= (state.time if state.held_from is None else state.held_from):
                    self._hold_clocks(state.held_from or 0, now)
                self.runner.step(copied(action))
            if part.draws_seed is not None:
                reseed_all(self._generators, part.draws_seed)
        self._keep(state)

    def _hold_clocks(self, held_from: int, time: int) -> None:
        period = self.profile.period_past(held_from + 1)
        for clock in self._clocks:
            clock.set(time % period if period else max(0, held_from - 1))

    def _check_snapshots(self) -> None:
        """Now and then, look for changes that snapshots leave out. From then on they include those."""
        steps, self._unchecked_steps = self._unchecked_steps, 0
        if self._tracker.check_is_due(steps) and (changed := self._tracker.changed()):
            self.profile.restorable = not changed <= self.profile.variables.by_step
            self.profile.variables.by_step |= changed
            self._begin_again()

    def _give_up_a_shortcut(self, error: Exception, state: _State, later: list[Action]) -> None:
        """Report the env's error if a new env repeats it. Otherwise a shortcut of ours caused it."""
        actions, profile = [*state.history.all_actions(), *later], self.profile
        with closing(self._make_runner()) as runner:
            replay(runner, state.seed, actions)
        if not profile.shared_draws:
            profile.draws = profile.shared_draws = True
        elif profile.restorable:
            profile.restorable = False
        else:
            raise env_error(error, state.seed, actions) from error
        self._begin_again()

    def _begin_again(self) -> None:
        self.runner.rebuild()
        self._episode = self._current = None


def _do_nothing() -> None:
    """A twin that shares no generator needs nothing done between its step and the env's."""
