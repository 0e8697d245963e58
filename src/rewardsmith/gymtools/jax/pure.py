"""What every kind of JAX env comes down to: two pure functions for one episode, which never reset by themselves."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

from rewardsmith.core.array_api import Array
from rewardsmith.core.observations import same_observations
from rewardsmith.core.types import Action, Info, Obs
from rewardsmith.gymtools.episode import random_policy
from rewardsmith.gymtools.jax.packing import KEYS, Packed, Packing, is_key, other_keys
from rewardsmith.gymtools.value_envs import Stepped, ValueEnv

NO_LIMIT = 2**30
_LARGEST_ENTRY = 256  # numbers in one entry of `info`
_STEPS_TO_SEE_DRAWS = 400


class PureEnv(ValueEnv):
    """A subclass gives `first` and `next`, for JAX to trace.

    Attributes:
        params: The env's parameters. They stay arguments, as in the user's own calls: a constant would be folded, and
            round otherwise.
    """

    params: Any = None

    @abstractmethod
    def first(self, key: Array, params: Any) -> tuple[Any, Obs, Info]:
        """Return a first state, its observation and its `info`."""

    @abstractmethod
    def next(self, state: Any, action: Action, params: Any, limited: Array) -> Stepped:
        """Take a step. Unless it is `limited`, no time limit cuts it off."""

    def start(self, seed: int) -> tuple[Packed, Obs, Info]:
        return jax.tree.map(np.asarray, self._start(np.uint32(seed % 2**32), self.params))

    def advance(self, state: Packed, action: Action) -> Stepped:
        action = jax.tree.map(_as_given, self.example_action, action)
        return jax.tree.map(np.asarray, self._advance(state, action, self.params))

    def compile(self) -> None:
        """Compile now, so that no step is taken for one that hangs."""
        self.advance(self.start(0)[0], self.example_action)

    @cached_property
    def example_action(self) -> Action:
        actions = gym.vector.utils.create_empty_array(self.action_space, 1)
        return jax.tree.map(lambda leaf: leaf[0].astype(jax.dtypes.canonicalize_dtype(leaf.dtype)), actions)

    @cached_property
    def example_step(self) -> Stepped:
        """The shapes and dtypes of a step. A first state may have others, such as a Python 0 for a float."""

        def stepped(params: Any) -> Stepped:
            state = self.first(jax.random.PRNGKey(0), params)[0]
            return self.next(state, jax.tree.map(jnp.asarray, self.example_action), params, jnp.array(True))

        return jax.eval_shape(stepped, self.params)

    @cached_property
    def packing(self) -> Packing:
        return Packing(self.example_step.state)

    @cached_property
    def is_random(self) -> bool:
        """Whether random play shows it. Many envs are handed a key that they do not use, or add noise of size 0."""
        policy, steps = random_policy(self.action_space, 0), 0
        while steps < _STEPS_TO_SEE_DRAWS:
            taken, draws = self._with_other_keys(steps, (policy(None) for _ in range(_STEPS_TO_SEE_DRAWS - steps)))
            if draws:
                return True
            steps += taken
        return False

    def learns_it_is_random(self, seed: int, actions: Sequence[Action]) -> bool:
        if self.is_random or not self._with_other_keys(seed, actions)[1]:
            return False
        vars(self)["is_random"] = True
        return True

    def _with_other_keys(self, seed: int, actions: Iterable[Action]) -> tuple[int, bool]:
        """Take each step of an episode twice. Return how many there were, and whether the keys made a difference."""
        state, steps = self.start(seed)[0], 0
        for steps, action in enumerate(actions, 1):
            step = self.advance(state, action)
            other = self.advance(state | {KEYS: other_keys(steps, len(state[KEYS]))}, action) if KEYS in state else step
            if not same_observations(*((item.state | {KEYS: 0}, *item[1:5]) for item in (step, other))):
                return steps, True
            if step.terminated or step.truncated:
                break
            state = step.state
        return steps, False

    @cached_property
    def _start(self) -> Callable[..., tuple[Packed, Obs, Info]]:
        def start(seed: Array, params: Any) -> tuple[Packed, Obs, Info]:
            state, obs, info = self.first(jax.random.PRNGKey(seed), params)
            obs = jax.tree.map(lambda leaf, like: jnp.asarray(leaf, like.dtype), obs, self.example_step.obs)
            return self.packing.pack(state), obs, info

        return jax.jit(start)

    @cached_property
    def _advance(self) -> Callable[..., Stepped]:
        def advance(state: Packed, action: Action, params: Any) -> Stepped:
            step = self.next(self.packing.unpack(state), action, params, jnp.array(True))
            return step._replace(state=self.packing.pack(step.state))

        return jax.jit(advance)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if not hasattr(PureEnv, name) or name in _SETTINGS}

    def __deepcopy__(self, memo: object) -> "PureEnv":
        return self


_SETTINGS = ("params", "time_limit", "has_wrappers")


def checked_step(state: Any, obs: Obs, reward: Array, terminated: Array, truncated: Array, info: Info) -> Stepped:
    """Return a step with one number for its reward and for each flag."""
    terminated, truncated = (jnp.asarray(flag, bool).reshape(()) for flag in (terminated, truncated))
    return Stepped(state, plain_obs(obs), jnp.asarray(reward, float).reshape(()), terminated, truncated, info)


def plain_obs(obs: Obs) -> Obs:
    return {key: plain_obs(part) for key, part in obs.items()} if isinstance(obs, Mapping) else obs


def small_entries(info: Mapping[str, Any], left_out: tuple[str, ...] = ()) -> Info:
    """Return the entries of `info` that a reader could use: a few numbers, or dicts of them."""
    found: Info = {}
    for key, value in info.items():
        if key in left_out or str(key).startswith(("rewardsmith_", "shaping/")):
            continue
        if isinstance(value, Mapping):
            found |= {key: inner} if (inner := small_entries(value)) else {}
        elif isinstance(value, int | float | np.generic | np.ndarray | jax.Array):
            array = jnp.asarray(value)
            found |= {key: array} if math.prod(array.shape) <= _LARGEST_ENTRY and not is_key(array) else {}
    return found


def space_of(example: Obs) -> gym.Space:
    if isinstance(example, dict):
        return gym.spaces.Dict({key: space_of(part) for key, part in example.items()})
    if isinstance(example, tuple):
        return gym.spaces.Tuple(map(space_of, example))
    return gym.spaces.Box(-np.inf, np.inf, example.shape, example.dtype if example.dtype.kind == "f" else np.float32)


def _as_given(example: np.ndarray, action: Action) -> np.ndarray:
    return np.asarray(action, example.dtype).reshape(example.shape)
