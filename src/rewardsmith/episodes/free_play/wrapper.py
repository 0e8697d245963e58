"""Free play: unscored steps at the start of each episode."""

from collections.abc import Sequence
from functools import partial

import gymnasium as gym
import numpy as np

from rewardsmith.core.errors import RewardsmithError, check_count, checked_reward
from rewardsmith.core.types import Action, EnvStep, Info, Obs, Options
from rewardsmith.episodes.free_play.restart import Restarter
from rewardsmith.gymtools.autoreset import SB3Step, VectorStep
from rewardsmith.gymtools.info_keys import UNSCORED
from rewardsmith.gymtools.step_counters import FoundCounter, always_ends_at, find_counters, named_counters
from rewardsmith.gymtools.time_limits import UncountedSteps, ran_out_of_time
from rewardsmith.gymtools.vector_hooks import VectorHook, with_hook
from rewardsmith.gymtools.workers import AnyEnv, env_kind, wrap_each
from rewardsmith.gymtools.wrappers import Role, has_role, layers
from rewardsmith.shaping.learner_hook import check_calling_learner

PHASE, WITHHELD, STEPS_LEFT = "phase", "withheld_reward", "play_steps_left"
PLAY, SCORED = "play", "scored"
_PLAY_LABEL, _SCORED_LABEL = {PHASE: PLAY}, {PHASE: SCORED, WITHHELD: 0.0}
_PHASES = np.array([SCORED, PLAY], object)
NO_RESTART_IN_CURRICULUM = (
    "Free play cannot restart the episodes of a curriculum that swaps envs or moves the start. "
    "Set the tasks by attributes or options, or put rs.free_play in each task's env factory."
)
_RESTART_AFTER_PLAY = "Pass from_start=True, so that the scored phase is a whole episode."
_NAME_COUNTERS = 'Or name the attributes to hold still in play, as in counters=["t"] or counters=[].'
_EQUAL_CUTS = 8  # so many first truncations at one step are no coincidence


def free_play(env: AnyEnv, steps: int, *, from_start: bool = False, counters: Sequence[str] | None = None) -> AnyEnv:
    """Return `env` with each episode opened by `steps` steps in which the agent acts but every reward is zero.

    Play uses up neither a `TimeLimit` nor the env's own count of steps, and episode statistics inside it count the
    scored phase alone. An ending during play restarts the env in the same world, and play goes on. Shaping, inside or
    outside, pays nothing in play and keeps its guarantee.

    Each `info` gains `"phase"` (`"play"` or `"scored"`) and `"withheld_reward"`. A play step's also has
    `"play_steps_left"`, and says whether the env `"restarted"`.

    A counter is a number that steps move one way, and that ends the episode when it is moved on. One that only some
    actions move, and that terminates, is part of the world, as fuel is. A restart repeats the episode's `reset`, after
    rewinding the env's random generators and the global ones. List an attribute that is no part of the world in the
    class's `rewardsmith_ignore`. A natively vectorised env is rebuilt from single envs.

    Args:
        env: A Gymnasium env or vector env, or a Stable-Baselines3 `VecEnv`. A vector env changes in place.
        steps: The number of play steps.
        from_start: Whether to restart when play ends, so that the scored phase begins from the start state.
        counters: The attributes in which the env counts its steps, such as `["t"]` or `["game.frame"]`. By default
            they are found by experiments on a copy of the env.

    Returns:
        An env of the same kind. Reset it before stepping.

    Raises:
        RewardsmithError: If `steps` is negative or fractional, if a restart changes the world, or if the env has a
            clock that play cannot stop.
    """
    wrap = partial(FreePlay, steps=check_count(steps, "steps", minimum=0), from_start=from_start, counters=counters)
    if env_kind(env) == "single":
        return wrap(env)
    return with_hook(wrap_each(env, partial(wrap, labels=False)), _Phases())


class FreePlay(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """One env whose episodes open with free play. See `rs.free_play`.

    Inside a vector env it has no `labels`. Merging or copying each env's `info` is slow, so they are added afterwards.
    """

    def __init__(
        self,
        env: gym.Env,
        steps: int,
        from_start: bool = False,
        labels: bool = True,
        counters: Sequence[str] | None = None,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, steps=steps, from_start=from_start, labels=labels, counters=counters
        )
        gym.Wrapper.__init__(self, env)
        _check_inner_layers(env)
        self.free_play_steps = check_count(steps, "steps", minimum=0)
        self.from_start = from_start
        self._play_label, self._scored_label = (_PLAY_LABEL, _SCORED_LABEL) if labels else ({}, {})
        self._uncounted = UncountedSteps(env)
        self._restarter = Restarter(env, self._uncounted.observers)
        self._left: int | None = None
        self._goes_on = bool(self.free_play_steps) and not from_start  # a restart would put every counter back
        self._may_experiment = self._must_search = self._goes_on and counters is None
        self._options: Options = None
        if self._must_search:
            try:
                found = find_counters(env)
            except RewardsmithError:
                pass  # its reset may need options, so the first reset tries again, and reports any error
            else:
                self._hold(found)
        elif self._goes_on and counters is not None:
            self._uncounted.counters = named_counters(env, counters)
        self._cuts: list[int] = []
        self._longest, self._ties = 0, 0  # of the episodes that the env itself ended
        self._age = self._age_after_play = 0  # steps since the env was last reset

    def reset(self, *, seed: int | None = None, options: Options = None) -> tuple[Obs, Info]:
        self._uncounted.leave()
        self._options = options
        if self._must_search:
            try:
                found = find_counters(self.env, options)
            except RewardsmithError as error:
                raise RewardsmithError(f"{error} {_RESTART_AFTER_PLAY} {_NAME_COUNTERS}") from error
            self._hold(found)
        self._left, self._age = self.free_play_steps, 0
        if not self._left:
            obs, info = self.env.reset(seed=seed, options=options)
            return obs, {**info, **self._scored_label}
        obs, info = self._restarter.reset(seed, options)
        self._uncounted.enter()
        return obs, {**info, **self._play_label, WITHHELD: 0.0, STEPS_LEFT: self._left, **check_calling_learner()}

    def step(self, action: Action) -> EnvStep:
        self._age += 1
        if self._left == 0:
            obs, reward, terminated, truncated, info = self.env.step(action)
            if (terminated or truncated) and self._goes_on and self._ended_by_counter(terminated):
                raise RewardsmithError(
                    f"{type(self.unwrapped).__name__} ends episodes {self._age} steps after its reset, play included, "
                    f"and free play cannot find the counter to stop it. {_RESTART_AFTER_PLAY} Or use a TimeLimit."
                )
            return obs, reward, terminated, truncated, {**info, **self._scored_label}
        if self._left is None:
            raise RewardsmithError("The env has not been reset. Call reset() on it, after rs.free_play, before step().")
        obs, reward, terminated, truncated, info = self._uncounted.step(action)
        self._left = left = self._left - 1
        restarts = bool(terminated or truncated or (self.from_start and not left))
        info = dict(info)
        if restarts:
            obs, first_info = self._restarter.restart()
            info |= first_info  # so that an action mask, say, belongs to the observation
            self._age = 0
        info |= self._play_label
        info[STEPS_LEFT], info[UNSCORED], info["restarted"] = left, True, restarts
        info[WITHHELD] = checked_reward(reward)
        if "task_reward" in info:
            info["task_reward"] = 0.0  # as shaping outside free play reports it
        if not left:
            self._age_after_play = self._age
            self._uncounted.leave()
        return obs, 0.0, False, False, info

    def _hold(self, found: list[FoundCounter]) -> None:
        for counter in found:
            if counter.objection:
                raise RewardsmithError(
                    f"Play would use up {counter.name}, which counts steps towards a limit. {counter.objection}. "
                    f"{_RESTART_AFTER_PLAY} {_NAME_COUNTERS}"
                )
        self._uncounted.counters, self._must_search = [each.counter for each in found], False

    def _ended_by_counter(self, terminated: bool) -> bool:
        """Return whether this ending shows a time limit whose counter is not being held."""
        held = self._uncounted.counters
        if not self._age_after_play or (not terminated and ran_out_of_time(self.env)):
            return False
        is_first_cut = not terminated and not self._cuts
        if not terminated and len(self._cuts) < _EQUAL_CUTS:
            self._cuts.append(self._age)
            if not held and self._cuts == [self._age] * _EQUAL_CUTS:
                return True
        is_first = not self._longest
        if self._age >= self._longest:
            self._longest, self._ties = self._age, self._ties + 1 if self._age == self._longest else 0
        # A steady policy also ends its episodes alike, so each of these is only a reason to look.
        is_suspect = is_first or is_first_cut or (self._age == self._longest and self._ties == 1)
        return self._may_experiment and is_suspect and always_ends_at(self.env, self._age, held, self._options)


class _Phases(VectorHook):
    """Keeps play unpaid under any vector wrappers, and labels the phases in `info`."""

    def apply(self, step: VectorStep) -> None:
        if type(step) is SB3Step:
            self._label_each(step)
        else:
            self._label_all(step)

    def _label_each(self, step: SB3Step) -> None:
        for env, info in enumerate(step.info):
            if STEPS_LEFT in info:
                info[PHASE], step.rewards[env] = PLAY, 0
            else:
                info[PHASE], info[WITHHELD] = SCORED, 0.0
        for env in step.started.tolist():
            info = step.reset_infos[env]
            info |= _PLAY_LABEL if STEPS_LEFT in info else _SCORED_LABEL

    def _label_all(self, step: VectorStep) -> None:
        if (playing := step.unscored()) is not None:
            step.rewards = np.where(playing, 0, step.rewards)
        if "final_info" in step.info:
            _label(step.info["final_info"], step.info["_final_info"])
        rows = step.real
        if len(step.started):
            rows = rows.copy()
            rows[step.started] = True
        _label(step.info, rows)


def _label(info: Info, rows: np.ndarray) -> None:
    info[PHASE] = _PHASES.take(info.get(f"_{STEPS_LEFT}", np.zeros(len(rows), np.intp)))
    info.setdefault(WITHHELD, np.zeros(len(rows)))
    info[f"_{PHASE}"], info[f"_{WITHHELD}"] = rows.copy(), rows.copy()


def _check_inner_layers(env: gym.Env) -> None:
    if env.has_wrapper_attr("free_play_steps"):
        raise RewardsmithError("This env already has free play. Call rs.free_play once, on a new env.")
    if env.has_wrapper_attr("history_encoder"):
        raise RewardsmithError("The history would not show the phase. Add it last: add_history(rs.free_play(env, n)).")
    if env.has_wrapper_attr("fits_free_play") and not env.get_wrapper_attr("fits_free_play"):
        raise RewardsmithError(NO_RESTART_IN_CURRICULUM)
    if any(has_role(layer, Role.AUTORESETS) for layer in layers(env)):
        raise RewardsmithError("Autoreset would begin episodes without play. Apply it outside rs.free_play.")
