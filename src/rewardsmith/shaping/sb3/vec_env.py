"""Shaping for a Stable-Baselines3 `VecEnv`."""

from collections.abc import Iterator

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from rewardsmith.core.term import Term
from rewardsmith.core.types import Batch
from rewardsmith.gymtools.sb3_hooks import HookedVecEnv
from rewardsmith.shaping.assumptions import Assumption
from rewardsmith.shaping.learner_hook import check_calling_learner
from rewardsmith.shaping.potential_changes import PotentialWatch
from rewardsmith.shaping.vector import ShapingHook, keep_final_observations


class ShapedVecEnv(HookedVecEnv):
    """A `VecEnv` with terms added to its rewards. See `rs.shape`."""

    _hook: ShapingHook

    def __init__(self, venv: VecEnv, terms: object) -> None:
        super().__init__(venv, ShapingHook(terms, venv.observation_space, venv.action_space, venv.num_envs))
        self.shaper = self._hook.shaper
        if self.terms:
            keep_final_observations(venv)

    @property
    def terms(self) -> dict[str, Term]:
        """The live terms, by their names in `info["reward_terms"]`."""
        return self.shaper.terms

    def changed_potentials(self, forget: bool) -> set[str]:
        """Name the potentials that have changed since the first call, or the last to `forget`."""
        if forget or self._hook.watch is None:
            self._hook.watch = PotentialWatch(self.terms.values())
        return self._hook.watch.changed

    def reset(self) -> Batch:
        check_calling_learner()
        return super().reset()

    def step_async(self, actions: np.ndarray) -> None:
        if self._hook.watch:
            self._hook.watch.leave()
        super().step_async(actions)


def wrappers(env: VecEnv) -> Iterator[VecEnvWrapper]:
    """Yield a `VecEnv`'s wrappers, from the outside in."""
    while isinstance(env, VecEnvWrapper):
        yield env
        env = env.venv


def shaping_wrappers(env: VecEnv) -> list[ShapedVecEnv]:
    """Return those of its wrappers that add terms."""
    return [layer for layer in wrappers(env) if isinstance(layer, ShapedVecEnv) and layer.terms]


def env_assumptions(env: VecEnv) -> list[Assumption]:
    """Return what each term assumes, whether it shapes the `VecEnv` or the envs inside it."""
    found = [Assumption.of(term) for layer in shaping_wrappers(env) for term in layer.terms.values()]
    if env.has_attr("shaping_assumptions"):
        found += [term for terms in env.env_method("shaping_assumptions") for term in terms]
    return found
