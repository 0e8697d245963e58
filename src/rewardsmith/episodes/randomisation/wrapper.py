"""Domain randomisation: named attributes of an env, redrawn for each episode."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.types import Info, Obs, Options
from rewardsmith.episodes.randomisation.attributes import get_attribute, reset_with
from rewardsmith.gymtools.workers import AnyEnv, wrap_each
from rewardsmith.gymtools.wrappers import wrapper_generator


def randomize(env: AnyEnv, attributes: Mapping[str, object] | None = None, /, **named: object) -> AnyEnv:
    """Return `env` with the named attributes redrawn before each reset.

    The draws follow the seed given to `reset`, and its `info["randomized"]` holds them. What the env's
    constructor derives from them, such as CartPole's `total_mass` or a table, follows: the constructor is run again,
    unless the env has a method `rewardsmith_derive` to call instead. A MuJoCo model's derived constants follow too.

    The constructor's arguments come from `gym.make`, `EzPickle` or the attributes that store them. An attribute is
    replaced only if a run with the old values reproduces it. A `cached_property` is cleared, and other caches are
    looked for by brief random play on copies. What only MuJoCo's compiler derives is taken from the env's `fullpath` or
    `MjSpec`, and a field that MuJoCo cannot safely change is an error.

    Args:
        env: A Gymnasium env or vector env, or a Stable-Baselines3 `VecEnv`. A vector env changes in place.
        attributes: How to draw each attribute of the env or its wrappers. Names may be dotted, as
            `"model.body_mass"` is. A tuple `(low, high)` is a uniform range, drawn for each element of an array.
            A list or `range` holds equally likely choices. A Gymnasium space is sampled. A function takes a NumPy
            generator and returns the value.
        **named: More attributes, such as `gravity=(5, 15)`.
    """
    if not isinstance(attributes, Mapping | None):
        raise RewardsmithError(f"attributes must be a dict, such as {{'gravity': (5, 15)}}, not {attributes!r:.80}.")
    return wrap_each(env, partial(Randomize, attributes={**(attributes or {}), **named}))


class Randomize(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """One env whose attributes are redrawn for each episode. See `randomize`."""

    def __init__(self, env: gym.Env, attributes: Mapping[str, object]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, attributes=attributes)
        gym.Wrapper.__init__(self, env)
        if not attributes:
            raise RewardsmithError("There is nothing to randomize. Name an attribute, as in gravity=(5, 15).")
        self._draws = {path: _sampler(path, rule, get_attribute(env, path)) for path, rule in attributes.items()}
        self._generator = wrapper_generator(self, None)

    def reset(self, *, seed: int | None = None, options: Options = None) -> tuple[Obs, Info]:
        if seed is not None:
            self._generator = wrapper_generator(self, seed)
        drawn = {path: draw(self._generator) for path, draw in self._draws.items()}
        obs, info = reset_with(self.env, drawn, seed, options)
        return obs, {**info, "randomized": drawn}


def _sampler(path: str, rule: object, current: Any) -> Callable[[np.random.Generator], object]:
    if isinstance(rule, gym.Space):
        return partial(_sample, copy.deepcopy(rule))
    if isinstance(rule, list | range) and len(rule):
        return partial(_choose, rule)
    if isinstance(rule, tuple) and _is_range(rule):
        return partial(_uniform, rule[0], rule[1], np.shape(current) or None)
    if callable(rule):
        return rule
    raise RewardsmithError(
        f"Cannot draw {path!r} from {rule!r:.80}. Give a finite range (low, high), a list of choices, a Gymnasium "
        "space, or a function of a NumPy generator."
    )


def _is_range(rule: tuple[Any, ...]) -> bool:
    try:
        low, high = rule
        return bool(np.all(np.isfinite(low) & np.isfinite(high) & np.less_equal(low, high)))
    except (TypeError, ValueError):
        return False


def _sample(space: gym.Space, generator: np.random.Generator) -> object:
    space.seed(int(generator.integers(2**31)))
    return space.sample()


def _choose(choices: list[object] | range, generator: np.random.Generator) -> object:
    return choices[generator.integers(len(choices))]


def _uniform(
    low: float | np.ndarray, high: float | np.ndarray, shape: tuple[int, ...] | None, generator: np.random.Generator
) -> object:
    return generator.uniform(low, high, shape)
