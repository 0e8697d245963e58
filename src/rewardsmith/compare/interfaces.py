"""Whether a policy learned in a variant's env can be scored in the task's, and the wrappers that it needs there."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, takewhile
from typing import Any

import gymnasium as gym
import numpy as np

from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.observations import copied, observation_key
from rewardsmith.core.types import Action, EnvStep
from rewardsmith.gymtools.actions import list_actions
from rewardsmith.gymtools.episode import random_policy
from rewardsmith.gymtools.runner import reset_env
from rewardsmith.gymtools.wrappers import layers
from rewardsmith.shaping.single import ShapedEnv

PROBE_SEED = 2**31 - 1  # which no run is likely to have
_WALK_STEPS = 200
_TRIED_ACTIONS = 16
_HELD_STEPS = 32  # enough to see through a delay or some noise
_REPEATS = 4
_ROUND_OFF = 1e-5  # of float32
_PASS_ACTIONS_ON = (ShapedEnv, gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)


class Translated(gym.Wrapper):
    """The task, taking a variant's actions. Only the wrappers' `action` is used, so none can touch the reward.

    Args:
        task: The task's env.
        variant: An env of the variant, which gives up its wrappers.
        depths: Which of its layers to take, counted from the outside.
    """

    def __init__(self, task: gym.Env, variant: gym.Env, depths: Sequence[int]) -> None:
        found: list[Any] = list(layers(variant))
        self._task, self._wrappers = task, [found[depth] for depth in depths]
        self._variant, self._inners = variant, [wrapper.env for wrapper in self._wrappers]
        for wrapper, inner in zip(self._wrappers, [*self._wrappers[1:], task], strict=True):
            wrapper.env = inner
        super().__init__(self._wrappers[0])

    def step(self, action: Action) -> EnvStep:
        for wrapper in self._wrappers:
            action = wrapper.action(action)
        return self._task.step(action)

    def give_back(self) -> None:
        """Put the wrappers back in the variant's env."""
        for wrapper, inner in zip(self._wrappers, self._inners, strict=True):
            wrapper.env = inner

    def close(self) -> None:
        self.give_back()
        self._variant.close()
        self._task.close()


def random_steps(env: gym.Env) -> Iterator[EnvStep]:
    """Yield a short seeded walk, in which each episode's first observation comes as a step that pays nothing."""
    policy = random_policy(env.action_space, PROBE_SEED)
    with suppress(Exception):  # the runs will report an env that fails
        yield env.reset(seed=PROBE_SEED)[0], 0.0, False, False, {}
        for _ in range(_WALK_STEPS):
            yield (step := env.step(policy(None)))
            if any(step[2:4]):
                yield env.reset()[0], 0.0, False, False, {}


def added_action_wrappers(env: gym.Env, task: gym.Env) -> tuple[int, ...]:
    """Return the depths of the wrappers that give a variant's actions another meaning than the task's.

    One that acts at random or from memory, such as `StickyAction`, only disturbs training, and is not among them.
    """
    own, needed = _recoding_wrappers(env), _recoding_wrappers(task)
    pairs = zip(reversed(own.values()), reversed(needed.values()), strict=False)
    common = len(list(takewhile(lambda pair: type(pair[0]) is type(pair[1]), pairs)))
    return tuple(own)[: len(own) - common]


def check_spaces(name: str, env: gym.Env, task: gym.Env, tabular: bool) -> None:
    """Refuse a variant whose observations or actions have another layout than the task's."""
    for kind in ("observation", "action"):
        own, needed = getattr(env, f"{kind}_space"), getattr(task, f"{kind}_space")
        if not _fits(own, needed, same_dtype=tabular and kind == "observation"):
            raise RewardsmithError(
                f"The variant {name!r} has the {kind} space {own} of {own.dtype}, but the task has {needed} of "
                f"{needed.dtype}, so its policy could not be scored. Give the task the same {kind} wrappers."
            )


def check_actions(name: str, env: gym.Env, task: gym.Env) -> None:
    """Refuse a variant in which a held action reaches the innermost env otherwise than it does in the task."""
    wrappers = [layer for side in (env, task) for layer in layers(side) if isinstance(layer, gym.Wrapper)]
    if all(type(wrapper) in _PASS_ACTIONS_ON for wrapper in wrappers):
        return
    for action in _some_actions(env.action_space):
        own, needed = _arrivals(env, action), _arrivals(task, action)
        if own is None or needed is None or own.shape[1] != needed.shape[1]:
            continue
        leeway = own.std(axis=0) + needed.std(axis=0) + _ROUND_OFF * (1 + np.abs(needed).max(axis=0))
        if (np.abs(own.mean(axis=0) - needed.mean(axis=0)) > leeway).any():
            raise RewardsmithError(
                f"The action {action!r} is changed or repeated otherwise in the variant {name!r} than in the task, so "
                "its policy could not be scored. Give the task the same action wrappers, or make the variant's a "
                "gymnasium.ActionWrapper around the task's, which scoring then applies too."
            )


def check_observations(name: str, env: gym.Env, task: gym.Env) -> None:
    """Refuse wrappers under which a policy would be scored on other observations than it learned from."""
    if any(getattr(layer, "update_running_mean", False) and hasattr(layer, "obs_rms") for layer in layers(env)):
        raise RewardsmithError(
            f"The variant {name!r} normalises observations by running statistics, which the env that scores it would "
            "not share. Take NormalizeObservation out, and leave it to the learner: normalize_observations=True."
        )
    if env is task:
        return
    own, needed = ([part for part in layers(side) if isinstance(part, gym.ObservationWrapper)] for side in (env, task))
    own_names, needed_names = ([type(wrapper).__name__ for wrapper in side] for side in (own, needed))
    if own_names == needed_names:
        differ = any(map(_show_otherwise, own, needed))
    else:  # other starts alone are fair, as in a curriculum, and so is a wrapper that only watches
        differ = observation_key(reset_env(env, 0)) != observation_key(reset_env(task, 0))
    if differ:
        raise RewardsmithError(
            f"The variant {name!r} shows other observations than the task, so its policy could not be scored. Its "
            f"observation wrappers are {own_names}, and the task's are {needed_names}. Give both the same, set alike."
        )


def _show_otherwise(own: gym.ObservationWrapper, needed: gym.ObservationWrapper) -> bool:
    """Return whether two wrappers, neither of them noisy, show the same steps of the task differently."""
    inner, own.env = own.env, needed.env
    try:
        with suppress(Exception):  # the runs will report a wrapper that fails
            for obs, *_ in islice(random_steps(needed.env), _HELD_STEPS):
                first, second = (
                    {observation_key(side.observation(copied(obs))) for _ in range(_REPEATS)} for side in (own, needed)
                )
                if first != second:
                    return len(first) == len(second) == 1
        return False
    finally:
        own.env = inner


def _recoding_wrappers(env: gym.Env) -> dict[int, gym.ActionWrapper]:
    """Return, by depth, the action wrappers that give one answer for each action while the env stands still."""
    found = {}
    for depth, layer in enumerate(layers(env)):
        if isinstance(layer, gym.ActionWrapper):
            with suppress(Exception):  # `check_actions` judges one that cannot be asked
                reset_env(env, 0)
                actions = _some_actions(layer.action_space)
                asked = [*actions, *reversed(actions)] * _HELD_STEPS
                answers = {(observation_key(a), observation_key(layer.action(copied(a)))) for a in asked}
                if len(answers) == len(set(map(observation_key, actions))):
                    found[depth] = layer
    return found


def _some_actions(space: gym.Space) -> list[Action]:
    space.seed(0)
    listed = list_actions(space)
    return listed if listed and len(listed) <= 2 * _TRIED_ACTIONS else [space.sample() for _ in range(_TRIED_ACTIONS)]


def _arrivals(env: gym.Env, action: Action) -> np.ndarray | None:
    """Hold an action. Return, for each step, the last action that the innermost env got, and how many it got."""
    inner, got, rows = env.unwrapped, [], []
    step = inner.step

    def spy(arrived: Action) -> EnvStep:
        got.append(copied(arrived))
        return step(arrived)

    vars(inner)["step"] = spy
    try:
        with suppress(Exception):  # the runs will report an env that fails
            reset_env(env, 0)
            for _ in range(_HELD_STEPS):
                got.clear()
                ended = any(env.step(copied(action))[2:4])
                if got:
                    rows.append([*np.asarray(gym.spaces.flatten(inner.action_space, got[-1])).ravel(), len(got)])
                if ended:
                    env.reset()
    finally:
        vars(inner)["step"] = step
    return np.array(rows, dtype=float) if rows else None


def _fits(own: gym.Space, needed: gym.Space, same_dtype: bool) -> bool:
    """Return whether two spaces have one layout. Bounds may differ, but a table knows an array by its bytes."""
    if isinstance(own, gym.spaces.Dict) and isinstance(needed, gym.spaces.Dict):
        return set(own) == set(needed) and all(_fits(own[key], needed[key], same_dtype) for key in own)
    if isinstance(own, gym.spaces.Discrete):
        return own == needed
    return own.shape == needed.shape and (own.dtype == needed.dtype or not same_dtype)
